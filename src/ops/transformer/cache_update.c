/* TensorScatter: a copy of a cache, with a run of each batch's positions replaced. */
#include <inttypes.h>

#include "ops/shapes.h"

enum {
    CACHE,
    UPDATE,
    STARTS
};

typedef struct update_params {
    int64_t axis;
    bool wraps;
} update_params;

static sl_status update_parse(sl_attributes *attributes, void *params) {
    static const char *const modes[] = {"linear", "circular", NULL};
    *(update_params *)params = (update_params){sl_attribute_int(attributes, "axis", -2),
                                               sl_attribute_choice(attributes, "mode", modes) == 1};
    return SL_OK;
}

/* The state is the axis of positions. */
static int axis_of(const sl_call *call) {
    return *(const int *)call->state;
}

static sl_status update_infer(sl_call *call) {
    sl_tensor wanted = *call->inputs[CACHE];
    SL_TRY(sl_resolve_axis(((const update_params *)call->params)->axis, wanted.rank, call->state));
    SL_TRY(sl_require_axes(call, UPDATE, "the update", wanted.rank));
    int axis = axis_of(call);
    if (axis == 0) {
        return sl_fail(SL_CODE_ARGUMENT, "the axis cannot be the batch's");
    }
    wanted.dims[axis] = sl_min(wanted.dims[axis], call->inputs[UPDATE]->dims[axis]);
    SL_TRY(sl_require_shape(call, UPDATE, "the update", &wanted));
    SL_TRY(SL_REQUIRE_SHAPE(call, STARTS, "write_indices", SL_INT64, wanted.dims[0]));
    return sl_infer_same(call);
}

static sl_status update_prepare(sl_call *call, sl_work *work) {
    work->may_refuse = sl_input_of(call, STARTS) != NULL;
    return sl_prepare_pointwise(call, work);
}

static void update_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    for (int axis = 0; axis < call->inputs[input]->rank; axis++) {
        if (input == CACHE || axis != axis_of(call)) {
            sl_follow_axis(needed, axis, region, axis);
        }
    }
}

/* Copies as much of a batch's update as falls in the region, when it starts at `start`. */
static void place(const sl_job *job, int64_t batch, int64_t start) {
    const sl_tensor *update = job->call->inputs[UPDATE];
    sl_tensor y = *job->call->outputs[0];
    int axis = axis_of(job->call);
    int64_t first = sl_max(job->region.start[axis], start);
    int64_t end = sl_min(sl_region_end(&job->region, axis), start + update->dims[axis]);
    if (first >= end) {
        return;
    }
    sl_region part = job->region;
    part.start[0] = batch;
    part.count[0] = 1;
    part.start[axis] = 0;
    part.count[axis] = y.dims[axis] = end - first;
    sl_tensor from = *update;
    from.dims[axis] = end - first;
    int64_t size = (int64_t)sl_dtype_bytes(y.dtype);
    sl_copy_region(job->call->kernels, &part, &y,
                   (char *)job->outputs[0] + first * y.strides[axis] * size, &from,
                   (const char *)job->inputs[UPDATE] + (first - start) * from.strides[axis] * size);
}

static sl_status update_run(const sl_job *job) {
    const sl_call *call = job->call;
    const sl_tensor *starts = sl_input_of(call, STARTS);
    bool wraps = ((const update_params *)call->params)->wraps;
    int64_t room = call->outputs[0]->dims[axis_of(call)];
    int64_t length = call->inputs[UPDATE]->dims[axis_of(call)];
    sl_copy_region(call->kernels, &job->region, call->outputs[0], job->outputs[0],
                   call->inputs[CACHE], job->inputs[CACHE]);
    for (int64_t batch = job->region.start[0]; batch < sl_region_end(&job->region, 0); batch++) {
        int64_t start =
            starts ? ((const int64_t *)job->inputs[STARTS])[batch * starts->strides[0]] : 0;
        start = wraps ? (start % room + room) % room : start;
        if (!wraps && (start < 0 || start > room - length)) {
            return sl_fail(SL_CODE_ARGUMENT,
                           "%" PRId64 " positions from %" PRId64 " do not fit a cache of %" PRId64,
                           length, start, room);
        }
        place(job, batch, start);
        place(job, batch, start - room);
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "TensorScatter",
    .since = 24,
    .min_inputs = 2,
    .max_inputs = 3,
    .params_size = sizeof(update_params),
    .state_size = sizeof(int),
    .parse = update_parse,
    .infer = update_infer,
    .layout = sl_layout_any,
    .prepare = update_prepare,
    .footprint = update_footprint,
    .run = update_run,
}};

SL_OP_FAMILY(cache_update, rows);
