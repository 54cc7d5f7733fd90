/* GridSample, and AffineGrid, which makes grids for it. A grid lists its axes last first. */
#include <string.h>

#include "base/walk.h"
#include "ops/convolution/geometry.h"
#include "ops/elementwise/pointwise.h"
#include "ops/normalize/standardize.h"
#include "ops/shapes.h"
#include "ops/vision/taps.h"

typedef struct grid_params {
    bool aligns_corners; /* -1 and 1 are the outermost pixels' centres, not their edges */
    sl_tap_shape shape;
    sl_tap_padding padding;
} grid_params;

static sl_status affine_parse(sl_attributes *attributes, void *params) {
    ((grid_params *)params)->aligns_corners = sl_attribute_int(attributes, "align_corners", 0) != 0;
    return SL_OK;
}

static sl_status sample_parse(sl_attributes *attributes, void *params) {
    static const char *const old_modes[] = {"bilinear", "nearest", "bicubic", NULL};
    static const char *const modes[] = {"linear", "nearest", "cubic", NULL};
    static const char *const paddings[] = {"zeros", "border", "reflection", NULL};
    grid_params *grid = params;
    SL_TRY(affine_parse(attributes, params));
    grid->shape = (sl_tap_shape)sl_attribute_choice(attributes, "mode",
                                                    attributes->opset < 20 ? old_modes : modes);
    grid->padding = (sl_tap_padding)sl_attribute_choice(attributes, "padding_mode", paddings);
    if (grid->padding == SL_TAPS_MIRROR_AT_EDGES && grid->aligns_corners) {
        grid->padding = SL_TAPS_MIRROR_AT_CENTRES;
    }
    return SL_OK;
}

static sl_status sample_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    const sl_tensor *grid = call->inputs[1];
    SL_TRY(sl_require_float32(call));
    if (x->rank < 3 || x->rank > 2 + SL_MOST_IMAGE_AXES) {
        return sl_fail(x->rank < 3 ? SL_CODE_ARGUMENT : SL_CODE_UNSUPPORTED,
                       "the input is %s; it needs a batch, channels and 1 to 3 spatial axes",
                       sl_tensor_text(x).text);
    }
    if (grid->rank != x->rank || grid->dims[0] != x->dims[0] ||
        grid->dims[grid->rank - 1] != x->rank - 2) {
        return sl_fail(SL_CODE_ARGUMENT, "the grid is %s, which does not fit the input, %s",
                       sl_tensor_text(grid).text, sl_tensor_text(x).text);
    }
    *call->outputs[0] = *x;
    for (int axis = 2; axis < x->rank; axis++) {
        call->outputs[0]->dims[axis] = grid->dims[axis - 1];
    }
    return SL_OK;
}

static sl_layout sample_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == 0 ? SL_LAYOUT_CHANNELS_LAST : SL_LAYOUT_ANY;
}

static sl_status sample_prepare(sl_call *call, sl_work *work) {
    (void)call;
    int64_t pixels = sl_tensor_count(work->output) / work->output->dims[1];
    work->cost = 4 * work->cost + 8 * SL_WIDENED_COST * (double)pixels;
    sl_work_divide_outer(work, 1U << 1);
    return SL_OK;
}

static void sample_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    sl_follow_axis(needed, 0, region, 0);
    for (int axis = 2; input == 1 && axis < call->outputs[0]->rank; axis++) {
        sl_follow_axis(needed, axis - 1, region, axis);
    }
}

static void sample_pixel(const sl_job *job, int64_t image, const float *point, float *y) {
    const grid_params *params = job->call->params;
    const sl_tensor *x = job->call->inputs[0];
    int64_t step = job->call->inputs[1]->strides[x->rank - 1];
    sl_taps taps;
    sl_taps_begin(&taps, image, 1);
    for (int axis = 2; axis < x->rank; axis++) {
        float shifted = point[(x->rank - 1 - axis) * step] + 1;
        float size = (float)x->dims[axis];
        float position =
            params->aligns_corners ? shifted / 2 * (size - 1) : (shifted * size - 1) / 2;
        sl_taps_spread(&taps, x, axis, position, params->shape, params->padding);
    }
    memset(y, 0, (size_t)x->dims[1] * sizeof *y);
    sl_taps_add(&taps, job->inputs[0], y, x->dims[1]);
}

static sl_status sample_run(const sl_job *job) {
    const sl_call *call = job->call;
    const sl_tensor *y = call->outputs[0];
    sl_tensor images = *y;
    sl_tensor points = *y;
    for (int axis = 0; axis < y->rank; axis++) {
        images.strides[axis] = axis == 0 ? call->inputs[0]->strides[0] : 0;
        points.strides[axis] = axis == 1 ? 0 : call->inputs[1]->strides[axis - (axis > 0)];
    }
    sl_region pixels = job->region;
    pixels.count[1] = 1;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &pixels, (const sl_tensor *[]){y, &images, &points}, 3);
         more; more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            sample_pixel(job, walk.offset[1] + i * walk.step[1],
                         (const float *)job->inputs[1] + (walk.offset[2] + i * walk.step[2]),
                         (float *)job->outputs[0] + (walk.offset[0] + i * walk.step[0]));
        }
    }
    return SL_OK;
}

static sl_status affine_infer(sl_call *call) {
    int64_t size[SL_MAX_RANK];
    int rank = 0;
    SL_TRY(sl_require_types(call, 0, SL_FLOATS));
    SL_TRY(sl_known_ints(call, 1, size, &rank));
    if (rank != 4 && rank != 5) {
        return sl_fail(SL_CODE_ARGUMENT, "the size lists %d axes; it needs 4 or 5", rank);
    }
    sl_dtype dtype = call->inputs[0]->dtype;
    SL_TRY(SL_REQUIRE_SHAPE(call, 0, "theta", dtype, size[0], rank - 2, rank - 1));
    memmove(&size[1], &size[2], (size_t)(rank - 2) * sizeof *size);
    size[rank - 1] = rank - 2;
    return sl_tensor_make(dtype, rank, size, call->outputs[0]);
}

static sl_layout affine_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == 0 ? SL_LAYOUT_DENSE : SL_LAYOUT_UNREAD;
}

static sl_status affine_prepare(sl_call *call, sl_work *work) {
    (void)call;
    work->cost = SL_WIDENED_COST * (double)sl_tensor_count(work->output);
    sl_work_divide_outer(work, 1U << (work->output->rank - 1));
    return SL_OK;
}

static double centre_of(int64_t index, int64_t size, bool aligns_corners) {
    return aligns_corners ? 2 * (double)index / (double)sl_max(size - 1, 1) - 1
                          : (2 * (double)index + 1) / (double)size - 1;
}

static sl_status affine_run(const sl_job *job) {
    const sl_tensor *y = job->call->outputs[0];
    bool aligns_corners = ((const grid_params *)job->call->params)->aligns_corners;
    int axes = y->rank - 2;
    uint32_t whole = 1U << (y->rank - 1);
    sl_region at = sl_group_first(&job->region, y->rank, whole);
    do {
        sl_number theta[SL_MOST_IMAGE_AXES * (SL_MOST_IMAGE_AXES + 1)];
        sl_number point[SL_MOST_IMAGE_AXES];
        int64_t count = axes * (axes + 1);
        sl_numbers_load(theta, true, job->inputs[0], y->dtype, at.start[0] * count, 1, count);
        for (int i = 0; i < axes; i++) {
            const sl_number *row = &theta[i * (axes + 1)];
            point[i] = row[axes];
            for (int k = 0; k < axes; k++) {
                point[i].real +=
                    row[k].real * centre_of(at.start[axes - k], y->dims[axes - k], aligns_corners);
            }
        }
        sl_numbers_store(point, true, job->outputs[0], y->dtype, sl_region_offset(&at, y), 1, axes);
    } while (sl_group_next(&job->region, y->rank, whole, &at));
    return SL_OK;
}

static const sl_op rows[] = {
    {
        .name = "GridSample",
        .since = 16,
        .min_inputs = 2,
        .max_inputs = 2,
        .params_size = sizeof(grid_params),
        .parse = sample_parse,
        .infer = sample_infer,
        .layout = sample_layout,
        .arrange = sl_arrange_channels_last,
        .prepare = sample_prepare,
        .footprint = sample_footprint,
        .run = sample_run,
    },
    {
        .name = "AffineGrid",
        .since = 20,
        .min_inputs = 2,
        .max_inputs = 2,
        .shape_inputs = 1 << 1,
        .params_size = sizeof(grid_params),
        .parse = affine_parse,
        .infer = affine_infer,
        .layout = affine_layout,
        .prepare = affine_prepare,
        .footprint = sl_footprint_whole,
        .run = affine_run,
    },
};

SL_OP_FAMILY(grid, rows);
