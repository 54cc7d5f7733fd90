/* Gather, GatherElements and GatherND. They differ only in how their axes line up. */
#include "ops/move/gather.h"

#include <inttypes.h>
#include <string.h>

#include "base/walk.h"
#include "ops/backward/gather.h"
#include "ops/backward/indexing.h"
#include "ops/operands.h"
#include "ops/support.h"

enum {
    DATA,
    INDICES,
    NO_AXIS = -1
};

enum {
    /* Below this, a system call for each slice costs more than reading the whole table. */
    LEAST_STORED_SLICE = 64,
    /* With so many tables before the picked axis, a band of them is a small part of the data. */
    AMPLE_TABLES = 64
};

static sl_status gather_parse(sl_attributes *attributes, void *params) {
    *(int64_t *)params = sl_attribute_int(attributes, "axis", 0);
    return SL_OK;
}

static sl_status gather_nd_parse(sl_attributes *attributes, void *params) {
    *(int64_t *)params = attributes->opset < 12 ? 0 : sl_attribute_int(attributes, "batch_dims", 0);
    return SL_OK;
}

static sl_status begin_output(sl_call *call, int rank) {
    SL_TRY(sl_require_indices(call, INDICES));
    *call->outputs[0] = *call->inputs[DATA];
    call->outputs[0]->rank = 0;
    return sl_require_rank(rank);
}

static void add_axis(sl_call *call, int data_axis, int index_axis) {
    sl_gather_state *state = call->state;
    sl_tensor *y = call->outputs[0];
    state->follows[DATA][y->rank] = data_axis;
    state->follows[INDICES][y->rank] = index_axis;
    y->dims[y->rank++] = index_axis == NO_AXIS ? call->inputs[DATA]->dims[data_axis]
                                               : call->inputs[INDICES]->dims[index_axis];
}

static sl_status misfit(const sl_call *call) {
    return sl_fail(SL_CODE_ARGUMENT, "the indices %s do not fit the data %s",
                   sl_tensor_text(call->inputs[INDICES]).text,
                   sl_tensor_text(call->inputs[DATA]).text);
}

static sl_status gather_infer(sl_call *call) {
    sl_gather_state *state = call->state;
    int rank = call->inputs[DATA]->rank;
    int index_rank = call->inputs[INDICES]->rank;
    SL_TRY(sl_resolve_axis(*(const int64_t *)call->params, rank, &state->first));
    SL_TRY(begin_output(call, rank - 1 + index_rank));
    state->depth = 1;
    for (int axis = 0; axis < state->first; axis++) {
        add_axis(call, axis, NO_AXIS);
    }
    for (int axis = 0; axis < index_rank; axis++) {
        add_axis(call, NO_AXIS, axis);
    }
    for (int axis = state->first + 1; axis < rank; axis++) {
        add_axis(call, axis, NO_AXIS);
    }
    return SL_OK;
}

static sl_status gather_elements_infer(sl_call *call) {
    sl_gather_state *state = call->state;
    const sl_tensor *data = call->inputs[DATA];
    const sl_tensor *indices = call->inputs[INDICES];
    SL_TRY(sl_resolve_axis(*(const int64_t *)call->params, data->rank, &state->first));
    SL_TRY(begin_output(call, data->rank));
    state->depth = 1;
    for (int axis = 0; axis < data->rank; axis++) {
        bool picked = axis == state->first;
        if (indices->rank != data->rank || (!picked && indices->dims[axis] > data->dims[axis])) {
            return misfit(call);
        }
        add_axis(call, picked ? NO_AXIS : axis, axis);
    }
    return SL_OK;
}

static sl_status gather_nd_infer(sl_call *call) {
    sl_gather_state *state = call->state;
    const sl_tensor *data = call->inputs[DATA];
    const sl_tensor *indices = call->inputs[INDICES];
    int64_t batch_rank = *(const int64_t *)call->params;
    if (batch_rank < 0 || batch_rank >= sl_min(data->rank, indices->rank)) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "batch_dims is %" PRId64 "; it must be below the ranks of %s and %s",
                       batch_rank, sl_tensor_text(data).text, sl_tensor_text(indices).text);
    }
    int64_t depth = indices->dims[indices->rank - 1];
    if (depth < 1 || depth > data->rank - batch_rank) {
        return misfit(call);
    }
    state->first = (int)batch_rank;
    state->depth = (int)depth;
    int rest = state->first + state->depth;
    SL_TRY(begin_output(call, indices->rank - 1 + data->rank - rest));
    for (int axis = 0; axis < indices->rank - 1; axis++) {
        if (axis < batch_rank && indices->dims[axis] != data->dims[axis]) {
            return misfit(call);
        }
        add_axis(call, axis < batch_rank ? axis : NO_AXIS, axis);
    }
    for (int axis = rest; axis < data->rank; axis++) {
        add_axis(call, axis, NO_AXIS);
    }
    return SL_OK;
}

/* Bands of the output read bands of the data only along the axes before the picked one, and only if
 * those are outermost. */
static sl_layout pick_layout(const sl_call *call, size_t input) {
    const sl_gather_state *state = call->state;
    const sl_tensor *data = call->inputs[DATA];
    bool has_bands =
        sl_tensor_span(data, 0, state->first) >= AMPLE_TABLES && sl_tensor_is_dense(data);
    return input == DATA && !has_bands ? SL_LAYOUT_PICKED : SL_LAYOUT_ANY;
}

/* A table of long rows, such as embeddings, stays in its file. */
static sl_layout gather_layout(const sl_call *call, size_t input) {
    const sl_gather_state *state = call->state;
    const sl_tensor *data = call->inputs[DATA];
    size_t slice = (size_t)sl_tensor_span(data, 1, data->rank) * sl_dtype_bytes(data->dtype);
    bool by_row = state->first == 0 && slice >= LEAST_STORED_SLICE && sl_tensor_is_dense(data);
    return input == DATA && by_row ? SL_LAYOUT_STORED : pick_layout(call, input);
}

static sl_status gather_prepare(sl_call *call, sl_work *work) {
    work->may_refuse = true;
    return sl_prepare_pointwise(call, work);
}

static void gather_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    const int *follows = ((const sl_gather_state *)call->state)->follows[input];
    for (int axis = 0; axis < call->outputs[0]->rank; axis++) {
        if (follows[axis] != NO_AXIS) {
            needed->start[follows[axis]] = region->start[axis];
            needed->count[follows[axis]] = region->count[axis];
        }
    }
}

/* An input with the output's axes, standing still along those that it does not follow. */
static sl_tensor along_output(const sl_call *call, size_t input) {
    const int *follows = ((const sl_gather_state *)call->state)->follows[input];
    sl_tensor view = *call->outputs[0];
    for (int axis = 0; axis < view.rank; axis++) {
        view.strides[axis] =
            follows[axis] == NO_AXIS ? 0 : call->inputs[input]->strides[follows[axis]];
    }
    return view;
}

/* Adds to `offset` the place in the data that the tuple of indices at `at` picks. */
static inline sl_status pick(const sl_job *job, int64_t at, int64_t *offset) {
    const sl_gather_state *state = job->call->state;
    const sl_tensor *data = job->call->inputs[DATA];
    const sl_tensor *indices = job->call->inputs[INDICES];
    for (int i = 0; i < state->depth; i++) {
        int axis = state->first + i;
        int64_t place = i == 0 ? at : at + i * indices->strides[indices->rank - 1];
        int64_t index = sl_index_at(job->inputs[INDICES], indices->dtype, place);
        SL_TRY(sl_resolve_index(&index, data, axis));
        *offset += index * data->strides[axis];
    }
    return SL_OK;
}

/* Elements that are consecutive in both the data and the output, and not yet copied. */
typedef struct transfer {
    int64_t to, from, count;
} transfer;

static inline sl_status flush(const sl_job *job, transfer pending, int64_t size, bool rehearses) {
    if (pending.count == 0) {
        return SL_OK;
    }
    if (rehearses) {
        sl_file_expect(
            sl_constant_span(job->stored, job->stored_offset + pending.from, pending.count));
        return SL_OK;
    }
    char *to = (char *)job->outputs[0] + pending.to * size;
    if (job->stored) {
        return sl_constant_read(job->stored, job->stored_offset + pending.from, pending.count, to);
    }
    const char *from = (const char *)job->inputs[DATA] + pending.from * size;
    if (pending.count * size == sizeof(float)) { /* one move, for the commonest scattered case */
        memcpy(to, from, sizeof(float));
    } else {
        memcpy(to, from, (size_t)(pending.count * size));
    }
    return SL_OK;
}

/* A row of a walk whose elements each have one index of their own, from data in memory. */
static inline sl_status pick_elements(const sl_job *job, const sl_walk *walk, int64_t size) {
    const sl_tensor *data = job->call->inputs[DATA];
    int axis = ((const sl_gather_state *)job->call->state)->first;
    int64_t length = data->dims[axis];
    int64_t stride = data->strides[axis] * size;
    const void *indices = job->inputs[INDICES];
    sl_dtype index_type = job->call->inputs[INDICES]->dtype;
    char *to = (char *)job->outputs[0] + walk->offset[0] * size;
    const char *from = (const char *)job->inputs[DATA] + walk->offset[1] * size;
    const int64_t steps[] = {walk->step[0] * size, walk->step[1] * size, walk->step[2]};
    for (int64_t i = 0, count = walk->length, first = walk->offset[2]; i < count; i++) {
        int64_t index = sl_index_at(indices, index_type, first + i * steps[2]);
        if ((uint64_t)index >= (uint64_t)length) {
            SL_TRY(sl_resolve_index(&index, data, axis));
        }
        memcpy(to + i * steps[0], from + i * steps[1] + index * stride, (size_t)size);
    }
    return SL_OK;
}

static sl_status gather_elements(const sl_job *job, sl_walk *walk, int64_t size) {
    do {
        switch (size) { /* a constant size makes each memcpy one move */
        case 1: SL_TRY(pick_elements(job, walk, 1)); break;
        case 2: SL_TRY(pick_elements(job, walk, 2)); break;
        case 4: SL_TRY(pick_elements(job, walk, 4)); break;
        default: SL_TRY(pick_elements(job, walk, 8)); break;
        }
    } while (sl_walk_next(walk));
    return SL_OK;
}

static inline sl_status gather(const sl_job *job, bool rehearses) {
    const sl_call *call = job->call;
    sl_tensor data = along_output(call, DATA);
    sl_tensor indices = along_output(call, INDICES);
    const sl_tensor *tensors[] = {call->outputs[0], &data, &indices};
    int64_t size = (int64_t)sl_dtype_bytes(data.dtype);
    transfer pending = {0};
    sl_walk walk;
    bool more = sl_walk_begin(&walk, &job->region, tensors, 3);
    if (more && walk.step[2] != 0 && !job->stored &&
        ((const sl_gather_state *)call->state)->depth == 1) {
        return gather_elements(job, &walk, size);
    }
    for (; more; more = sl_walk_next(&walk)) {
        bool whole_row = walk.step[0] == 1 && walk.step[1] == 1 && walk.step[2] == 0;
        int64_t count = whole_row ? walk.length : 1;
        for (int64_t i = 0; i < walk.length; i += count) {
            transfer next = {walk.offset[0] + i * walk.step[0], walk.offset[1] + i * walk.step[1],
                             count};
            SL_TRY(pick(job, walk.offset[2] + i * walk.step[2], &next.from));
            if (next.to == pending.to + pending.count &&
                next.from == pending.from + pending.count) {
                pending.count += count;
            } else {
                SL_TRY(flush(job, pending, size, rehearses));
                pending = next;
            }
        }
    }
    return flush(job, pending, size, rehearses);
}

/* Rows that must come from the disk are all asked for before the first is read. */
static sl_status gather_run(const sl_job *job) {
    const sl_file *file = job->stored ? job->stored->file : NULL;
    SL_TRY(file && sl_file_has_left_cache(file) ? gather(job, true) : SL_OK);
    return gather(job, false);
}

#define GATHERS(op_name, first_opset)                                            \
    .name = (op_name), .since = (first_opset), .min_inputs = 2, .max_inputs = 2, \
    .params_size = sizeof(int64_t), .state_size = sizeof(sl_gather_state),       \
    .prepare = gather_prepare, .footprint = gather_footprint, .run = gather_run

static const sl_op rows[] = {
    {GATHERS("Gather", 1), .parse = gather_parse, .infer = gather_infer, .layout = gather_layout,
     .gradient = sl_gather_gradient},
    {GATHERS("GatherElements", 11), .parse = gather_parse, .infer = gather_elements_infer,
     .layout = pick_layout, .gradient = sl_gather_elements_gradient},
    {GATHERS("GatherND", 11), .parse = gather_nd_parse, .infer = gather_nd_infer,
     .layout = pick_layout, .gradient = sl_gather_nd_gradient},
};

SL_OP_FAMILY(gather, rows);

const sl_op *const sl_op_gather = rows;
