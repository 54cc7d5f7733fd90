/* TopK. Results are always sorted, equal ones by index, and NaN counts as the largest. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/walk.h"
#include "ops/backward/indexing.h"
#include "ops/reduce/ranking.h"

typedef struct top_params {
    int64_t axis;
    int64_t k; /* before opset 10 */
    bool largest;
} top_params;

/* The smaller key is the better. */
typedef struct candidate {
    uint64_t key;
    int64_t index;
} candidate;

static sl_status top_parse(sl_attributes *attributes, void *params) {
    top_params *top = params;
    *top = (top_params){.axis = sl_attribute_int(attributes, "axis", -1), .largest = true};
    if (attributes->opset < 10) {
        top->k = sl_attribute_int(attributes, "k", -1);
    } else if (attributes->opset >= 11) {
        top->largest = sl_attribute_int(attributes, "largest", 1) != 0;
        (void)sl_attribute_int(attributes, "sorted", 1); /* 0 permits any order */
    }
    return SL_OK;
}

/* The state is the axis. */
static int axis_of(const sl_call *call) {
    return *(const int *)call->state;
}

static sl_status top_infer(sl_call *call) {
    const top_params *params = call->params;
    const sl_tensor *x = call->inputs[0];
    SL_TRY(sl_require_types(call, 0, SL_NUMBERS));
    SL_TRY(sl_require_scalar(call, 1, SL_INT64));
    SL_TRY(sl_resolve_axis(params->axis, x->rank, call->state));
    int64_t k = sl_input_of(call, 1) ? sl_element_as_int(call->known[1], SL_INT64, 0) : params->k;
    if (k < 0 || k > x->dims[axis_of(call)]) {
        return sl_fail(SL_CODE_ARGUMENT, "k is %" PRId64 ", which does not fit axis %d of %s", k,
                       axis_of(call), sl_tensor_text(x).text);
    }
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) {
            *call->outputs[i] = *x;
            call->outputs[i]->dtype = sl_type_values_and_indices(call, i);
            call->outputs[i]->dims[axis_of(call)] = k;
        }
    }
    return SL_OK;
}

static sl_status top_prepare(sl_call *call, sl_work *work) {
    int64_t k = call->outputs[0]->dims[axis_of(call)];
    work->cost =
        SL_COST_PER_ELEMENT * (4 + log2((double)k)) * (double)sl_tensor_count(call->inputs[0]);
    work->scratch_bytes = (size_t)k * sizeof(candidate);
    sl_work_divide_outer(work, 1U << axis_of(call));
    return SL_OK;
}

static void top_footprint(const sl_call *call, size_t input, const sl_region *region,
                          sl_region *needed) {
    if (input == 0) {
        *needed = *region;
        needed->count[axis_of(call)] = call->inputs[0]->dims[axis_of(call)];
    }
}

static bool is_worse(candidate a, candidate b) {
    return ((unsigned __int128)a.key << 64 | (uint64_t)a.index) >
           ((unsigned __int128)b.key << 64 | (uint64_t)b.index);
}

/* Puts `entry` in place of the root of a heap whose root is its worst. */
static void replace_root(candidate *heap, int64_t count, candidate entry) {
    int64_t at = 0;
    for (int64_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], entry)) {
            break;
        }
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = entry;
}

/* A key that at least `k` of these are as good as: the worst of the best of `k` groups. */
static uint64_t bound_of(const sl_number *keys, int64_t count, int64_t k) {
    int64_t size = count / k;
    uint64_t bound = size == 0 ? UINT64_MAX : 0;
    for (const sl_number *group = keys; group < keys + k * size; group += size) {
        uint64_t best = UINT64_MAX;
        for (int64_t i = 0; i < size; i++) {
            best = group[i].integer < best ? group[i].integer : best;
        }
        bound = best > bound ? best : bound;
    }
    return bound;
}

/* Offers a strip of keys to the heap. Most are sifted out first, without a branch to mispredict. */
static void offer(candidate *heap, int64_t k, const sl_number *keys, int64_t count, int64_t first) {
    uint64_t bound = first == 0 ? bound_of(keys, count, k) : heap[0].key;
    uint16_t places[SL_NUMBER_STRIP] = {0};
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        places[kept] = (uint16_t)i;
        kept += keys[i].integer <= bound;
    }
    for (int64_t i = 0; i < kept; i++) {
        candidate entry = {keys[places[i]].integer, first + places[i]};
        if (is_worse(heap[0], entry)) {
            replace_root(heap, k, entry);
        }
    }
}

/* Leaves the best `k` of the line at `offset` in the job's scratch, as a heap; unless it stops. */
static bool select_best(const sl_job *job, int64_t offset, int64_t k) {
    const sl_tensor *x = job->call->inputs[0];
    uint64_t flip = ((const top_params *)job->call->params)->largest ? UINT64_MAX : 0;
    bool real = sl_dtype_is_float(x->dtype);
    bool is_signed = sl_dtype_is_signed(x->dtype);
    int64_t length = x->dims[axis_of(job->call)];
    int64_t step = x->strides[axis_of(job->call)];
    candidate *heap = job->scratch;
    for (int64_t i = 0; i < k; i++) {
        heap[i] = (candidate){UINT64_MAX, length}; /* worse than any */
    }
    sl_number strip[SL_NUMBER_STRIP];
    for (int64_t first = 0; first < length; first += SL_NUMBER_STRIP) {
        int64_t count = sl_min(SL_NUMBER_STRIP, length - first);
        if (!sl_job_goes_on(job, count)) {
            return false;
        }
        sl_numbers_load(strip, real, job->inputs[0], x->dtype, offset + first * step, step, count);
        for (int64_t i = 0; i < count; i++) {
            strip[i].integer = sl_rank_key(strip[i], real, is_signed) ^ flip;
        }
        offer(heap, k, strip, count, first);
    }
    return true;
}

static void top_of_line(const sl_job *job, int64_t y_offset, int64_t x_offset) {
    const sl_call *call = job->call;
    const sl_tensor *y = call->outputs[0];
    int axis = axis_of(call);
    int64_t size = (int64_t)sl_dtype_bytes(y->dtype);
    candidate *heap = job->scratch;
    if (!select_best(job, x_offset, y->dims[axis])) {
        return;
    }
    for (int64_t place = y->dims[axis] - 1; place >= 0; place--) {
        int64_t to = y_offset + place * y->strides[axis];
        int64_t from = x_offset + heap[0].index * call->inputs[0]->strides[axis];
        memcpy((char *)job->outputs[0] + to * size, (const char *)job->inputs[0] + from * size,
               (size_t)size);
        if (sl_output_of(call, 1)) {
            ((int64_t *)job->outputs[1])[to] = heap[0].index;
        }
        replace_root(heap, place, heap[place]);
    }
}

static sl_status top_run(const sl_job *job) {
    const sl_tensor *tensors[] = {job->call->outputs[0], job->call->inputs[0]};
    sl_region lines = job->region;
    lines.count[axis_of(job->call)] = 1;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &lines, tensors, 2); more; more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            top_of_line(job, walk.offset[0] + i * walk.step[0], walk.offset[1] + i * walk.step[1]);
        }
    }
    return SL_OK;
}

/* If the indices were not asked for, they are found again. */
static void top_gradient(sl_backward *b) {
    int axis = axis_of(b->call);
    sl_ref found[2] = {0, sl_saved_output(b, 1)};
    if (!sl_output_of(b->call, 1)) {
        bool largest = ((const top_params *)b->call->params)->largest;
        sl_ref k = sl_ref_ints(b, &b->call->outputs[0]->dims[axis], 1);
        (void)SL_ISSUE_WITH(b, "TopK", SL_REFS(sl_saved_input(b, 0), k), .outputs = found,
                            .output_count = 2,
                            SL_SPECS(sl_int_spec("axis", axis), sl_int_spec("largest", largest)));
    }
    sl_give_picked(b, found[1], axis);
}

#define TOP(first_opset, inputs)                                                            \
    .name = "TopK", .since = (first_opset), .min_inputs = (inputs), .max_inputs = (inputs), \
    .max_outputs = 2, .params_size = sizeof(top_params), .state_size = sizeof(int),         \
    .parse = top_parse, .type = sl_type_values_and_indices, .infer = top_infer,             \
    .layout = sl_layout_first_only, .prepare = top_prepare, .footprint = top_footprint,     \
    .run = top_run, .gradient = top_gradient

static const sl_op rows[] = {{TOP(1, 1)}, {TOP(10, 2), .shape_inputs = 1 << 1}};

SL_OP_FAMILY(top, rows);
