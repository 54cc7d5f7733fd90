/* MaxUnpool and Col2Im, which put what was taken from windows back into an image. */
#include <inttypes.h>
#include <string.h>

#include "base/walk.h"
#include "ops/convolution/geometry.h"
#include "ops/shapes.h"

static sl_status geometry_parse(sl_attributes *attributes, void *params) {
    return sl_geometry_parse(attributes, params);
}

enum {
    UNPOOL_INDICES = 1,
    UNPOOL_SHAPE
};

static sl_status unpool_parse(sl_attributes *attributes, void *params) {
    sl_geometry_params *geometry = params;
    SL_TRY(sl_geometry_parse(attributes, geometry));
    if (geometry->dilations.count || geometry->auto_pad != SL_PAD_EXPLICIT) {
        return sl_fail(SL_CODE_UNSUPPORTED, "dilations and automatic padding are not supported");
    }
    return SL_OK;
}

/* The least shape that pools to the input's. Unlike a pool's, it may have any rank. */
static sl_status unpooled_shape(const sl_call *call, int64_t *dims) {
    const sl_geometry_params *params = call->params;
    const sl_tensor *x = call->inputs[0];
    size_t axes = params->kernel_shape.count;
    if (axes + 2 != (size_t)x->rank || (params->strides.count && params->strides.count != axes) ||
        (params->pads.count && params->pads.count != 2 * axes)) {
        return sl_fail(SL_CODE_ARGUMENT, "the kernel, strides or pads do not fit the input, %s",
                       sl_tensor_text(x).text);
    }
    memcpy(dims, x->dims, sizeof x->dims);
    for (size_t i = 0; i < axes; i++) {
        int64_t stride = params->strides.count ? params->strides.items[i] : 1;
        int64_t pads =
            params->pads.count ? params->pads.items[i] + params->pads.items[axes + i] : 0;
        if (!sl_checked_multiply(x->dims[2 + i] - 1, stride, &dims[2 + i]) ||
            !sl_checked_add(dims[2 + i], params->kernel_shape.items[i] - pads, &dims[2 + i])) {
            return sl_fail(SL_CODE_UNSUPPORTED, "the output is too large");
        }
    }
    return SL_OK;
}

static sl_status unpool_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    sl_tensor indices = *x;
    indices.dtype = SL_INT64;
    int64_t dims[SL_MAX_RANK];
    int rank = x->rank;
    SL_TRY(sl_require_shape(call, UNPOOL_INDICES, "I", &indices));
    SL_TRY(unpooled_shape(call, dims));
    if (sl_input_of(call, UNPOOL_SHAPE)) {
        SL_TRY(SL_REQUIRE_SHAPE(call, UNPOOL_SHAPE, "output_shape", SL_INT64, rank));
        SL_TRY(sl_known_ints(call, UNPOOL_SHAPE, dims, &rank));
    }
    return sl_tensor_make(x->dtype, rank, dims, call->outputs[0]);
}

/* An index may point anywhere, so the output is not cut. */
static sl_status unpool_prepare(sl_call *call, sl_work *work) {
    (void)call;
    work->may_refuse = true;
    return SL_OK;
}

static sl_status unpool_run(const sl_job *job) {
    const sl_tensor *y = job->call->outputs[0];
    const int64_t *indices = job->inputs[UNPOOL_INDICES];
    int64_t size = (int64_t)sl_dtype_bytes(y->dtype);
    int64_t places = sl_tensor_count(y);
    int64_t count = sl_tensor_count(job->call->inputs[0]);
    memset(job->outputs[0], 0, sl_tensor_bytes(y));
    for (int64_t i = 0; i < count; i++) {
        int64_t index = indices[i];
        if (index < 0 || index >= places) {
            return sl_fail(SL_CODE_ARGUMENT, "index %" PRId64 " is outside the output, %s", index,
                           sl_tensor_text(y).text);
        }
        memcpy((char *)job->outputs[0] + index * size, (const char *)job->inputs[0] + i * size,
               (size_t)size);
    }
    return SL_OK;
}

enum {
    IMAGE_SHAPE = 1,
    BLOCK_SHAPE
};

/* The windows are those that would slide over the output. */
typedef struct fold_state {
    sl_geometry geometry;
    int64_t taps;
} fold_state;

static sl_status read_shapes(const sl_call *call, sl_tensor *image, sl_tensor *block) {
    int64_t dims[2][2 + SL_MAX_RANK] = {{1, 1}, {1, 1}};
    int axes = 0;
    SL_TRY(sl_known_ints(call, IMAGE_SHAPE, &dims[0][2], &axes));
    SL_TRY(SL_REQUIRE_SHAPE(call, BLOCK_SHAPE, "block_shape", SL_INT64, axes));
    SL_TRY(sl_known_ints(call, BLOCK_SHAPE, &dims[1][2], &axes));
    SL_TRY(sl_require_rank(2 + axes));
    SL_TRY(sl_tensor_make(SL_FLOAT32, 2 + axes, dims[0], image));
    return sl_tensor_make(SL_FLOAT32, 2 + axes, dims[1], block);
}

static sl_status fold_infer(sl_call *call) {
    fold_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    sl_tensor *y = call->outputs[0];
    sl_tensor block;
    sl_tensor windows;
    SL_TRY(sl_require_float32_of_rank(call, 0, "the input", 3));
    SL_TRY(read_shapes(call, y, &block));
    SL_TRY(sl_geometry_infer(call->params, y, &block, &state->geometry, &windows));
    SL_TRY(sl_tensor_check(&windows));
    state->taps = sl_tensor_count(&block);
    if (x->dims[1] % state->taps != 0 || x->dims[2] != sl_tensor_count(&windows)) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "the input is %s; the image has %" PRId64 " blocks of %" PRId64 " elements",
                       sl_tensor_text(x).text, sl_tensor_count(&windows), state->taps);
    }
    y->dims[0] = x->dims[0];
    y->dims[1] = x->dims[1] / state->taps;
    return SL_OK;
}

static sl_status fold_prepare(sl_call *call, sl_work *work) {
    work->cost += SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->inputs[0]);
    sl_work_divide(work, 0, 1);
    sl_work_divide(work, 1, 1);
    return SL_OK;
}

static void fold_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed) {
    int64_t taps = ((const fold_state *)call->state)->taps;
    if (input == 0) {
        sl_follow_axis(needed, 0, region, 0);
        needed->start[1] = region->start[1] * taps;
        needed->count[1] = region->count[1] * taps;
    }
}

/* Adds one tap of every window to the job's planes. */
static void add_tap(const sl_job *job, int64_t tap) {
    const fold_state *state = job->call->state;
    const sl_tensor *x = job->call->inputs[0];
    sl_tensor places = *job->call->outputs[0]; /* these two have an element for each window */
    sl_tensor columns = places;
    sl_region inside = job->region;
    int64_t to = 0;
    int64_t from = tap * x->strides[1];
    int64_t step = x->strides[2];
    columns.strides[0] = x->strides[0];
    columns.strides[1] = x->strides[1] * state->taps;
    for (int axis = places.rank - 1; axis >= 2; axis--) {
        const sl_slide *slide = &state->geometry.axes[axis];
        int64_t origin = tap % slide->kernel * slide->dilation - slide->pad_before;
        sl_range range = sl_range_inside(origin, slide->stride, slide->output, slide->input);
        if (range.count == 0) {
            return;
        }
        to += (origin + range.first * slide->stride) * places.strides[axis];
        from += range.first * step;
        inside.count[axis] = places.dims[axis] = columns.dims[axis] = range.count;
        places.strides[axis] *= range.count > 1 ? slide->stride : 1;
        columns.strides[axis] = step;
        step *= slide->output;
        tap /= slide->kernel;
    }
    float *y = job->outputs[0];
    const float *terms = job->inputs[0];
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &inside, (const sl_tensor *[]){&places, &columns}, 2);
         more; more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            y[to + walk.offset[0] + i * walk.step[0]] +=
                terms[from + walk.offset[1] + i * walk.step[1]];
        }
    }
}

static sl_status fold_run(const sl_job *job) {
    const sl_call *call = job->call;
    sl_fill_region(call->kernels, &job->region, call->outputs[0], job->outputs[0], &(float){0});
    for (int64_t tap = 0; tap < ((const fold_state *)call->state)->taps; tap++) {
        add_tap(job, tap);
    }
    return SL_OK;
}

static const sl_op rows[] = {
    {
        .name = "MaxUnpool",
        .since = 9,
        .min_inputs = 2,
        .max_inputs = 3,
        .shape_inputs = 1 << UNPOOL_SHAPE,
        .params_size = sizeof(sl_geometry_params),
        .parse = unpool_parse,
        .infer = unpool_infer,
        .prepare = unpool_prepare,
        .footprint = sl_footprint_whole,
        .run = unpool_run,
    },
    {
        .name = "Col2Im",
        .since = 18,
        .min_inputs = 3,
        .max_inputs = 3,
        .shape_inputs = 1 << IMAGE_SHAPE | 1 << BLOCK_SHAPE,
        .params_size = sizeof(sl_geometry_params),
        .state_size = sizeof(fold_state),
        .parse = geometry_parse,
        .infer = fold_infer,
        .layout = sl_layout_first_only,
        .prepare = fold_prepare,
        .footprint = fold_footprint,
        .run = fold_run,
    },
};

SL_OP_FAMILY(unpool, rows);
