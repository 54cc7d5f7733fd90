/* The shapes, tiles and footprints of operators that reduce axes. */
#include "ops/reduce/reduction.h"

enum {
    /* Results whose terms lie side by side are read together: four cache lines of float32. With
     * fewer, every tile would draw the whole input through the cache. */
    NEIGHBOURS = 64
};

void sl_reduction_shape(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    sl_tensor *y = call->outputs[0];
    *y = *x;
    y->rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        bool reduced = sl_reduced_axes(call) >> axis & 1;
        if (!reduced || ((const sl_reduction_params *)call->params)->keeps_axes) {
            y->dims[y->rank++] = reduced ? 1 : x->dims[axis];
        }
    }
}

/* The output's axis for one of the input's that is not reduced. */
static int output_axis(const sl_call *call, int axis) {
    uint32_t before = sl_reduced_axes(call) & ((1U << axis) - 1);
    bool dropped = call->outputs[0]->rank < call->inputs[0]->rank;
    return dropped ? axis - __builtin_popcount(before) : axis;
}

void sl_reduction_footprint(const sl_call *call, size_t input, const sl_region *region,
                            sl_region *needed) {
    for (int axis = 0; input == 0 && axis < call->inputs[0]->rank; axis++) {
        if (!(sl_reduced_axes(call) >> axis & 1)) {
            needed->start[axis] = region->start[output_axis(call, axis)];
            needed->count[axis] = region->count[output_axis(call, axis)];
        }
    }
}

bool sl_reduction_walk(const sl_job *job, sl_walk *walk) {
    const sl_call *call = job->call;
    const sl_tensor *x = call->inputs[0];
    sl_tensor y = *x;
    sl_region region = {{0}, {0}};
    sl_reduction_footprint(call, 0, &job->region, &region);
    for (int axis = 0; axis < x->rank; axis++) {
        if (sl_reduced_axes(call) >> axis & 1) {
            y.dims[axis] = region.count[axis] = 1;
        } else {
            y.strides[axis] = call->outputs[0]->strides[output_axis(call, axis)];
        }
    }
    const sl_tensor *tensors[] = {&y, x};
    return sl_walk_begin(walk, &region, tensors, 2);
}

/* A few results can be much work, so grains are as fine as memory allows. */
static int64_t grain_of(const sl_call *call, int result_axis, bool is_innermost) {
    const sl_tensor *x = call->inputs[0];
    for (int axis = 0; axis < x->rank; axis++) {
        bool is_kept = !(sl_reduced_axes(call) >> axis & 1);
        if (is_kept && output_axis(call, axis) == result_axis && x->strides[axis] == 1) {
            return NEIGHBOURS;
        }
    }
    bool is_long = call->outputs[0]->dims[result_axis] >= SL_CACHE_LINE;
    return is_innermost && is_long ? SL_CACHE_LINE / 4 : 1;
}

void sl_reduction_divide(const sl_call *call, sl_work *work, double term_cost) {
    const sl_tensor *y = call->outputs[0];
    work->cost = term_cost * (double)sl_max(sl_tensor_count(call->inputs[0]), sl_tensor_count(y));
    int order[SL_MAX_RANK];
    sl_tensor_order(y, order);
    for (int i = 0; i < y->rank; i++) {
        sl_work_divide(work, order[i], grain_of(call, order[i], i == y->rank - 1));
    }
}
