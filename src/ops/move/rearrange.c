/* Compress, ReverseSequence and CenterCropPad, which copy slices of their input to new places. */
#include <inttypes.h>
#include <string.h>

#include "ops/backward/parts.h"
#include "ops/backward/spread.h"
#include "ops/operands.h"
#include "ops/support.h"

/* Copies a region of the output from a view of input 0 whose element 0 lies at `offset`. */
static void copy_from(const sl_job *job, const sl_region *region, sl_tensor view, int64_t offset) {
    const sl_tensor *y = job->call->outputs[0];
    const char *from = (const char *)job->inputs[0] + offset * (int64_t)sl_dtype_bytes(y->dtype);
    for (int axis = 0; axis < y->rank; axis++) {
        view.dims[axis] = y->dims[axis];
    }
    sl_copy_region(job->call->kernels, region, y, job->outputs[0], &view, from);
}

typedef struct compress_params {
    bool flattens;
    int64_t axis;
} compress_params;

static sl_status compress_parse(sl_attributes *attributes, void *params) {
    const sl_attribute *axis = sl_attribute_find(attributes, "axis", SL_ATTRIBUTE_INT);
    *(compress_params *)params = (compress_params){!axis, axis ? axis->integer : 0};
    return SL_OK;
}

static sl_tensor compress_source(const sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    sl_tensor flat = {.dtype = x->dtype, .rank = 1, .dims = {sl_tensor_count(x)}, .strides = {1}};
    return ((const compress_params *)call->params)->flattens ? flat : *x;
}

/* The state is the axis. */
static sl_status compress_infer(sl_call *call) {
    const sl_tensor *condition = call->inputs[1];
    const uint8_t *flags = call->known[1];
    sl_tensor *y = call->outputs[0];
    int *axis = call->state;
    *y = compress_source(call);
    SL_TRY(sl_require_types(call, 1, SL_BOOLS));
    SL_TRY(sl_resolve_axis(((const compress_params *)call->params)->axis, y->rank, axis));
    if (condition->rank != 1) {
        return sl_fail(SL_CODE_ARGUMENT, "the condition is %s; it must be a list",
                       sl_tensor_text(condition).text);
    }
    int64_t kept = 0;
    for (int64_t i = 0; i < condition->dims[0]; i++) {
        kept += flags[i] != 0;
    }
    for (int64_t i = y->dims[*axis]; i < condition->dims[0]; i++) {
        SL_TRY(flags[i] ? sl_resolve_index(&i, y, *axis) : SL_OK);
    }
    y->dims[*axis] = kept;
    return SL_OK;
}

/* TopK lists the kept places in order, and unlike NonZero has a shape that is known at once. */
static void compress_gradient(sl_backward *b) {
    const sl_tensor *x = b->call->inputs[0];
    int axis = *(const int *)b->call->state;
    sl_ref flags = sl_ref_cast(b, sl_saved_input(b, 1), SL_INT32);
    sl_ref kept[2];
    (void)SL_ISSUE_WITH(b, "TopK", .outputs = kept, .output_count = 2,
                        SL_REFS(flags, sl_ref_ints(b, &b->call->outputs[0]->dims[axis], 1)));
    int64_t length = compress_source(b->call).dims[axis];
    sl_ref dx = sl_ref_spread(b, sl_seed(b, 0), axis, length, kept[1], 0);
    sl_give(b, 0, sl_ref_reshape(b, dx, x->dims, x->rank));
}

static sl_layout compress_layout(const sl_call *call, size_t input) {
    bool flattens = ((const compress_params *)call->params)->flattens;
    return input == 0 && !flattens ? SL_LAYOUT_ANY : SL_LAYOUT_DENSE;
}

static sl_status compress_prepare(sl_call *call, sl_work *work) {
    work->cost += SL_COST_PER_ELEMENT * (double)call->inputs[1]->dims[0];
    sl_work_divide_outer(work, 1U << *(const int *)call->state);
    return SL_OK;
}

static void compress_footprint(const sl_call *call, size_t input, const sl_region *region,
                               sl_region *needed) {
    for (int axis = 0; input == 0 && axis < call->outputs[0]->rank; axis++) {
        if (axis != *(const int *)call->state) {
            needed->start[axis] = region->start[axis];
            needed->count[axis] = region->count[axis];
        }
    }
}

/* Each element is written to the next free place, which it keeps if its flag is set: a branch would
 * be mispredicted. Returns how many were kept. */
static inline int64_t keep_elements(const sl_job *job, int64_t step, int64_t length, int64_t size) {
    const uint8_t *flags = job->inputs[1];
    const char *x = job->inputs[0];
    char *y = job->outputs[0];
    int64_t room = job->region.count[0];
    int64_t y_step = job->call->outputs[0]->strides[0];
    int64_t kept = 0;
    for (int64_t i = 0; i < length && kept < room; i++) {
        memcpy(y + kept * y_step * size, x + i * step * size, (size_t)size);
        kept += flags[i] != 0;
    }
    return kept;
}

/* Copies each run of neighbours at once. */
static int64_t keep_slices(const sl_job *job, sl_tensor x, int axis, int64_t length) {
    const uint8_t *flags = job->inputs[1];
    int64_t room = job->region.count[axis];
    sl_region run = job->region;
    for (int64_t first = 0; first < length; first++) {
        int64_t count = 0;
        while (first + count < length && run.start[axis] + count < room && flags[first + count]) {
            count++;
        }
        if (count > 0) {
            run.count[axis] = count;
            copy_from(job, &run, x, (first - run.start[axis]) * x.strides[axis]);
            run.start[axis] += count;
            first += count;
        }
    }
    return run.start[axis];
}

static sl_status compress_run(const sl_job *job) {
    int axis = *(const int *)job->call->state;
    sl_tensor x = compress_source(job->call);
    int64_t length = sl_min(job->call->inputs[1]->dims[0], x.dims[axis]);
    int64_t kept = 0;
    switch (x.rank == 1 ? sl_dtype_bytes(x.dtype)
                        : 0) { /* a constant size makes a memcpy one move */
    case 4: kept = keep_elements(job, x.strides[0], length, 4); break;
    case 8: kept = keep_elements(job, x.strides[0], length, 8); break;
    default: kept = keep_slices(job, x, axis, length); break;
    }
    return kept == job->region.count[axis]
               ? SL_OK
               : sl_fail(SL_CODE_ARGUMENT, "the input changed during the run");
}

/* The params are the time axis, 0 or 1. The batch axis is the other. */
static sl_status reverse_parse(sl_attributes *attributes, void *params) {
    int64_t time = sl_attribute_int(attributes, "time_axis", 0);
    int64_t batch = sl_attribute_int(attributes, "batch_axis", 1);
    if ((time != 0 && time != 1) || batch != 1 - time) {
        return sl_fail(SL_CODE_FORMAT, "of time_axis and batch_axis, one must be 0 and one 1");
    }
    *(int *)params = (int)time;
    return SL_OK;
}

static int time_axis(const sl_call *call) {
    return *(const int *)call->params;
}

static sl_status reverse_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    const sl_tensor *lengths = call->inputs[1];
    SL_TRY(sl_require_types(call, 1, SL_SIGNED));
    if (x->rank < 2 || lengths->rank != 1 || lengths->dims[0] != x->dims[1 - time_axis(call)]) {
        return sl_fail(SL_CODE_ARGUMENT, "the lengths %s do not fit the batch of %s",
                       sl_tensor_text(lengths).text, sl_tensor_text(x).text);
    }
    return sl_infer_same(call);
}

static sl_status reverse_prepare(sl_call *call, sl_work *work) {
    work->may_refuse = true;
    sl_work_divide_outer(work, 1U << time_axis(call));
    return SL_OK;
}

static void reverse_footprint(const sl_call *call, size_t input, const sl_region *region,
                              sl_region *needed) {
    if (input == 0) {
        *needed = *region;
    } else {
        needed->start[0] = region->start[1 - time_axis(call)];
        needed->count[0] = region->count[1 - time_axis(call)];
    }
}

static sl_status reverse_run(const sl_job *job) {
    const sl_tensor *x = job->call->inputs[0];
    const sl_tensor *lengths = job->call->inputs[1];
    int time = time_axis(job->call);
    int batch = 1 - time;
    sl_tensor backwards = *x;
    backwards.strides[time] *= -1;
    sl_region part = job->region;
    part.count[batch] = 1;
    for (int64_t i = 0; i < job->region.count[batch]; i++, part.start[batch]++) {
        int64_t length = sl_element_as_int(job->inputs[1], lengths->dtype,
                                           part.start[batch] * lengths->strides[0]);
        if (length < 0 || length > x->dims[time]) {
            return sl_fail(SL_CODE_ARGUMENT, "a length of %" PRId64 " does not fit axis %d of %s",
                           length, time, sl_tensor_text(x).text);
        }
        part.start[time] = 0;
        part.count[time] = length;
        copy_from(job, &part, backwards, sl_max(length - 1, 0) * x->strides[time]);
        part.start[time] = length;
        part.count[time] = x->dims[time] - length;
        copy_from(job, &part, *x, 0);
    }
    return SL_OK;
}

static sl_status centre_parse(sl_attributes *attributes, void *params) {
    *(sl_ints *)params = sl_attribute_ints(attributes, "axes");
    return SL_OK;
}

static sl_status centre_infer(sl_call *call) {
    sl_tensor *y = call->outputs[0];
    sl_int_list axes;
    sl_int_list lengths;
    uint32_t mask = 0;
    *y = *call->inputs[0];
    SL_TRY(sl_int_list_read(call, *(const sl_ints *)call->params, call->input_count, &axes));
    SL_TRY(sl_int_list_to_axes(&axes, y->rank, &mask));
    SL_TRY(sl_int_list_read(call, (sl_ints){0}, 1, &lengths));
    int count = axes.given ? axes.count : y->rank;
    if (lengths.count != count) {
        return sl_fail(SL_CODE_ARGUMENT, "the shape has %d lengths for %d axes", lengths.count,
                       count);
    }
    for (int i = 0; i < count; i++) {
        y->dims[axes.given ? axes.items[i] : i] = lengths.items[i];
    }
    return SL_OK;
}

/* Where the output's first element lies in the input. An odd one is cut or added at the end. */
static int64_t centre_shift(const sl_call *call, int axis) {
    return (call->inputs[0]->dims[axis] - call->outputs[0]->dims[axis]) / 2;
}

static void centre_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    const sl_tensor *x = call->inputs[0];
    for (int axis = 0; input == 0 && axis < x->rank; axis++) {
        int64_t start = region->start[axis] + centre_shift(call, axis);
        needed->start[axis] = sl_clamp(start, 0, x->dims[axis]);
        needed->count[axis] =
            sl_clamp(start + region->count[axis], 0, x->dims[axis]) - needed->start[axis];
    }
}

static sl_status centre_run(const sl_job *job) {
    const sl_call *call = job->call;
    const sl_tensor *x = call->inputs[0];
    sl_region inside = job->region;
    centre_footprint(call, 0, &job->region, &inside);
    int64_t offset = 0;
    bool pads = false;
    bool empty = false;
    for (int axis = 0; axis < x->rank; axis++) {
        inside.start[axis] -= centre_shift(call, axis);
        offset += centre_shift(call, axis) * x->strides[axis];
        pads |= inside.count[axis] < job->region.count[axis];
        empty |= inside.count[axis] == 0;
    }
    if (pads) {
        sl_fill_region(call->kernels, &job->region, call->outputs[0], job->outputs[0],
                       &(sl_element){.bits64 = 0});
    }
    if (!empty) {
        copy_from(job, &inside, *x, offset);
    }
    return SL_OK;
}

#define REARRANGES(op_name, first_opset) \
    .name = (op_name), .since = (first_opset), .min_inputs = 2, .max_inputs = 2

static const sl_op rows[] = {
    {REARRANGES("Compress", 9), .shape_inputs = 1 << 1, .params_size = sizeof(compress_params),
     .state_size = sizeof(int), .parse = compress_parse, .infer = compress_infer,
     .layout = compress_layout, .prepare = compress_prepare, .footprint = compress_footprint,
     .run = compress_run, .gradient = compress_gradient},
    {REARRANGES("ReverseSequence", 10), .params_size = sizeof(int), .parse = reverse_parse,
     .infer = reverse_infer, .layout = sl_layout_any, .prepare = reverse_prepare,
     .footprint = reverse_footprint, .run = reverse_run},
    {REARRANGES("CenterCropPad", 18), .shape_inputs = 1 << 1, .params_size = sizeof(sl_ints),
     .parse = centre_parse, .infer = centre_infer, .layout = sl_layout_first_only,
     .arrange = sl_arrange_like_input, .prepare = sl_prepare_pointwise,
     .footprint = centre_footprint, .run = centre_run},
};

SL_OP_FAMILY(rearrange, rows);
