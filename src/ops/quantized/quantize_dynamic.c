/* DynamicQuantizeLinear, and the search for a large input's range that plans put before it. */
#include <math.h>

#include "base/walk.h"
#include "ops/quantized/quantize.h"
#include "ops/support.h"

enum {
    X,
    SCALE,
    ZERO_POINT
};

static sl_dtype dynamic_type(const sl_call *call, size_t output) {
    (void)call;
    return output == SCALE ? SL_FLOAT32 : SL_UINT8;
}

static sl_status dynamic_infer(sl_call *call) {
    SL_TRY(sl_require_float32(call));
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) {
            *call->outputs[i] = i == X ? *call->inputs[X] : (sl_tensor){0};
            call->outputs[i]->dtype = dynamic_type(call, i);
        }
    }
    return SL_OK;
}

/* Every result depends on the whole input, so there are no cuts. */
static sl_status dynamic_prepare(sl_call *call, sl_work *work) {
    work->cost = 2 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[0]);
    return SL_OK;
}

static sl_status dynamic_run(const sl_job *job) {
    const sl_kernels *kernels = job->call->kernels;
    int64_t count = sl_tensor_count(job->call->inputs[X]);
    float low = 0;
    float high = 0;
    kernels->range(job->inputs[X], count, &low, &high);
    float scale = high == low ? 1 : (high - low) / UINT8_MAX;
    uint8_t zero = (uint8_t)rintf(fminf(fmaxf(-low / scale, 0), UINT8_MAX));
    kernels->quantize(job->outputs[X], job->inputs[X], count, false, zero, scale);
    if (sl_output_of(job->call, SCALE)) {
        *(float *)job->outputs[SCALE] = scale;
    }
    if (sl_output_of(job->call, ZERO_POINT)) {
        *(uint8_t *)job->outputs[ZERO_POINT] = zero;
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "DynamicQuantizeLinear",
    .since = 11,
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 3,
    .traits = SL_OP_RUNS_EMPTY,
    .type = dynamic_type,
    .infer = dynamic_infer,
    .prepare = dynamic_prepare,
    .footprint = sl_footprint_pointwise,
    .run = dynamic_run,
}};

SL_OP_FAMILY(quantize_dynamic, rows);

const sl_op *const sl_op_dynamic_quantize = rows;

/* The input is cut into slabs along one axis, and row i of the output is the range of slab i. */
enum {
    SLAB_ELEMENTS = 16384, /* the least that is worth a thread's time */
    MOST_SLABS = 64
};

static sl_status ranges_infer(sl_call *call) {
    int64_t slabs = sl_clamp(sl_tensor_count(call->inputs[X]) / SLAB_ELEMENTS, 1, MOST_SLABS);
    *call->outputs[0] = (sl_tensor){.dtype = SL_FLOAT32, .rank = 2, .dims = {slabs, 2}};
    return SL_OK;
}

/* The outermost axis in memory that is long enough, or else the longest. */
static sl_status ranges_prepare(sl_call *call, sl_work *work) {
    const sl_tensor *x = call->inputs[X];
    int order[SL_MAX_RANK];
    sl_tensor_order(x, order);
    int *axis = call->state;
    *axis = order[0];
    for (int i = 1; i < x->rank && x->dims[*axis] < call->outputs[0]->dims[0] / 4; i++) {
        *axis = x->dims[order[i]] > x->dims[*axis] ? order[i] : *axis;
    }
    work->cost = SL_COST_PER_ELEMENT * (double)sl_tensor_count(x);
    sl_work_divide(work, 0, 1);
    return SL_OK;
}

static void ranges_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    int axis = *(const int *)call->state;
    int64_t length = call->inputs[input]->dims[axis];
    int64_t slabs = call->outputs[0]->dims[0];
    needed->start[axis] = region->start[0] * length / slabs;
    needed->count[axis] =
        (region->start[0] + region->count[0]) * length / slabs - needed->start[axis];
}

static void find_range(const sl_job *job, const sl_region *slab, float *range) {
    range[0] = range[1] = 0;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, slab, job->call->inputs, 1); more;
         more = sl_walk_next(&walk)) {
        int64_t run = walk.step[0] == 1 ? walk.length : 1;
        for (int64_t i = 0; i < walk.length; i += run) {
            float low = 0;
            float high = 0;
            job->call->kernels->range((const float *)job->inputs[X] + walk.offset[0] +
                                          i * walk.step[0],
                                      run, &low, &high);
            range[0] = low < range[0] ? low : range[0];
            range[1] = high > range[1] ? high : range[1];
        }
    }
}

static sl_status ranges_run(const sl_job *job) {
    int64_t end = job->region.start[0] + job->region.count[0];
    for (sl_region row = {{job->region.start[0]}, {1}}; row.start[0] < end; row.start[0]++) {
        sl_region slab = sl_region_whole(job->call->inputs[X]);
        ranges_footprint(job->call, X, &row, &slab);
        find_range(job, &slab, (float *)job->outputs[0] + 2 * row.start[0]);
    }
    return SL_OK;
}

const sl_op sl_op_ranges = {
    .name = "Ranges",
    .domain = "sluice",
    .min_inputs = 1,
    .max_inputs = 1,
    .state_size = sizeof(int),
    .infer = ranges_infer,
    .layout = sl_layout_any,
    .prepare = ranges_prepare,
    .footprint = ranges_footprint,
    .run = ranges_run,
};
