/* Cuts a region into boxes of results that have the same taps inside the input. Each tap of a box
 * is a product with the input where it lies. */
#include "ops/convolution/conv_clipped.h"

#include "base/walk.h"
#include "ops/product/product.h"

enum {
    LONGEST_KERNEL = 15,
    LEAST_DEPTH = 32, /* of a tap, to repay loading and storing the sums */
    LEAST_BOX = 24    /* results on average, to repay fetching the weights again */
};

#define MOST_TAPS_INSIDE 0.8

/* Results along an axis that have the same taps inside the input. */
typedef struct stretch {
    sl_range results, taps;
} stretch;

/* The longest that starts at `result` and stays below `end`. */
static stretch stretch_at(const sl_slide *slide, int64_t result, int64_t end) {
    int64_t origin = result * slide->stride - slide->pad_before;
    stretch found = {{result, end - result},
                     sl_range_inside(origin, slide->dilation, slide->kernel, slide->input)};
    for (int64_t tap = 0; tap < slide->kernel; tap++) {
        int64_t at = origin + tap * slide->dilation;
        if (at < slide->input) { /* it has yet to enter the input, or to leave it */
            int64_t distance = (at < 0 ? 0 : slide->input) - at;
            found.results.count =
                sl_min(found.results.count, sl_divide_up(distance, slide->stride));
        }
    }
    return found;
}

typedef struct survey {
    double share_inside, box_size;
} survey;

static survey survey_boxes(const sl_geometry *geometry) {
    survey found = {1, 1};
    for (int axis = 2; axis < geometry->rank; axis++) {
        const sl_slide *slide = &geometry->axes[axis];
        int64_t inside = 0;
        int64_t stretches = 0;
        for (int64_t result = 0; result < slide->output; stretches++) {
            stretch next = stretch_at(slide, result, slide->output);
            inside += next.results.count * next.taps.count;
            result += next.results.count;
        }
        found.share_inside *= (double)inside / (double)(slide->output * slide->kernel);
        found.box_size *= (double)slide->output / (double)stretches;
    }
    return found;
}

bool sl_clipping_pays(const sl_conv *conv) {
    bool fits = conv->groups == 1 && conv->group_inputs >= LEAST_DEPTH;
    for (int axis = 2; axis < conv->geometry.rank; axis++) {
        const sl_slide *slide = &conv->geometry.axes[axis];
        fits = fits && slide->kernel <= LONGEST_KERNEL && slide->output > 0;
    }
    if (!fits) {
        return false;
    }
    survey found = survey_boxes(&conv->geometry);
    return found.share_inside <= MOST_TAPS_INSIDE && found.box_size >= LEAST_BOX;
}

/* The job's scratch has the offsets of a box's pixels, and then their sums. */
static size_t list_bytes(int64_t pixels) {
    return sl_round_up((size_t)pixels * sizeof(int64_t), SL_CACHE_LINE);
}

void sl_clipped_prepare(const sl_call *call, sl_work *work) {
    const sl_conv *conv = call->state;
    work->flops *= survey_boxes(&conv->geometry).share_inside;
    sl_conv_cut(call, call->inputs[1], SL_CONV_CLIPPED, work);
    int64_t pixels = sl_product_tile_rows(work, 1);
    size_t sums = (size_t)(pixels * sl_work_extent(work, 1)) * sizeof(float);
    work->scratch_bytes = sl_product_scratch_bytes(call, list_bytes(pixels) + sums);
}

/* A stretch of every axis, with one channel. */
typedef struct box {
    sl_region pixels;
    int64_t first_taps[SL_MAX_WINDOW_RANK], tap_counts[SL_MAX_WINDOW_RANK];
} box;

static void set_axis(const sl_job *job, int axis, int64_t result, box *at) {
    const sl_conv *conv = job->call->state;
    int64_t end = job->region.start[axis] + job->region.count[axis];
    stretch along = stretch_at(&conv->geometry.axes[axis], result, end);
    at->pixels.start[axis] = along.results.first;
    at->pixels.count[axis] = axis == 1 ? 1 : along.results.count;
    at->first_taps[axis] = along.taps.first;
    at->tap_counts[axis] = along.taps.count;
}

static bool next_box(const sl_job *job, box *at) {
    for (int axis = job->call->outputs[0]->rank - 1; axis >= 2; axis--) {
        int64_t next = at->pixels.start[axis] + at->pixels.count[axis];
        bool wraps = next == job->region.start[axis] + job->region.count[axis];
        set_axis(job, axis, wraps ? job->region.start[axis] : next, at);
        if (!wraps) {
            return true;
        }
    }
    return false;
}

/* Adds one of a box's taps to `gemm.c`. The panels are deeper than that, so they go one by one. */
static void add_tap(const sl_job *job, const box *at, const int64_t *tap, sl_gemm gemm) {
    const sl_conv *conv = job->call->state;
    const sl_tensor *x = job->call->inputs[0];
    int64_t width = job->call->kernels->panel_width;
    int64_t row = 0;
    int64_t offset = at->pixels.start[0] * sl_tensor_stride_in(x, x->rank, 0);
    for (int axis = 2; axis < x->rank; axis++) {
        const sl_slide *slide = &conv->geometry.axes[axis];
        int64_t index = at->first_taps[axis] + tap[axis];
        int64_t place = at->pixels.start[axis] * slide->stride + index * slide->dilation;
        offset += (place - slide->pad_before) * sl_tensor_stride_in(x, x->rank, axis);
        row = row * slide->kernel + index;
    }
    gemm.a = (const float *)job->inputs[0] + offset;
    int64_t depth = conv->taps * conv->group_inputs;
    for (int64_t column = 0; column < job->region.count[1]; column += width) {
        sl_gemm part = gemm;
        part.columns = sl_min(width, job->region.count[1] - column);
        part.c += column;
        part.partial = gemm.partial ? part.c : NULL;
        int64_t panel = sl_conv_panels_at(job, job->region.start[1] + column, depth, false);
        int64_t next = column + width < job->region.count[1] ? depth * width : 0;
        sl_product_multiply(job, &part, panel + row * conv->group_inputs * width, next);
    }
}

/* Returns the sums, a row for each pixel; or NULL if the box has no taps. */
static const float *sum_box(const sl_job *job, const box *at) {
    const sl_conv *conv = job->call->state;
    const sl_tensor *x = job->call->inputs[0];
    int64_t steps[SL_MAX_WINDOW_RANK];
    for (int axis = 0; axis < x->rank; axis++) {
        const sl_slide *slide = &conv->geometry.axes[axis];
        steps[axis] = sl_min(slide->stride, slide->input) * sl_tensor_stride_in(x, x->rank, axis);
        if (at->tap_counts[axis] == 0) {
            return NULL;
        }
    }
    int64_t *offsets = sl_product_scratch(job);
    sl_gemm gemm = {.rows = sl_list_offsets(offsets, at->pixels.count, steps, x->rank),
                    .tap_count = 1,
                    .tap_depth = conv->group_inputs,
                    .row_offsets = offsets,
                    .partial_stride = job->region.count[1],
                    .c_stride = job->region.count[1]};
    gemm.c = (float *)offsets + list_bytes(gemm.rows) / sizeof(float);
    int64_t tap[SL_MAX_WINDOW_RANK] = {0};
    do {
        add_tap(job, at, tap, gemm);
        gemm.partial = gemm.c;
    } while (sl_next_index(tap, at->tap_counts, x->rank));
    return gemm.c;
}

/* Each run of pixels is a product of no depth that goes on from its sums. */
static void finish_box(const sl_job *job, const box *at, const float *sums, size_t bias) {
    const sl_tensor *y = job->call->outputs[0];
    sl_gemm gemm = {.columns = job->region.count[1],
                    .a = job->scratch,
                    .panels = job->scratch,
                    .partial = sums,
                    .partial_stride = job->region.count[1]};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &at->pixels, &y, 1); more; more = sl_walk_next(&walk)) {
        gemm.rows = walk.length;
        gemm.c = (float *)job->outputs[0] + walk.offset[0];
        gemm.c_stride = walk.step[0];
        gemm.finish =
            sl_product_finish(job, bias, job->region.start[1], walk.offset[0], gemm.c_stride);
        job->call->kernels->gemm(&gemm);
        gemm.partial = sums ? gemm.partial + walk.length * gemm.partial_stride : NULL;
    }
}

void sl_clipped_run(const sl_job *job, size_t bias) {
    box at = {0};
    for (int axis = 0; axis < job->call->outputs[0]->rank; axis++) {
        set_axis(job, axis, job->region.start[axis], &at);
    }
    at.tap_counts[1] = 1;
    do {
        finish_box(job, &at, sum_box(job, &at), bias);
    } while (next_box(job, &at));
}
