/* Takes a tile's blocks through Winograd's transforms, and a GEMM for each point. */
#include "ops/convolution/winograd.h"

#include <string.h>

#include "kernels/narrow.h"
#include "kernels/winograd.h"
#include "ops/product/product.h"

enum {
    RESULTS = SL_WINOGRAD_RESULTS,
    SIDE = SL_WINOGRAD_SIDE,
    POINTS = SL_WINOGRAD_POINTS,
    TAPS = SL_WINOGRAD_TAPS * SL_WINOGRAD_TAPS,
    LINE = SL_CACHE_LINE / sizeof(float),

    /* More blocks share the weights' transform; fewer keep their points in the second cache. */
    AMPLE_BLOCKS = 56,
    FEW_BLOCKS = 16,
    INPUT_ELEMENTS = 256 * 1024,
    MOST_INPUTS = 1024, /* channels; bounds the scratch of FEW_BLOCKS */
    LEAST_CHANNELS = 16,
    PASS_DEPTH = 64, /* input channels whose weights are transformed at a time */

    /* The transforms of one vector, in multiply-adds of the GEMM. They are bound by the cache. */
    WEIGHT_COST = 240,
    INPUT_COST = 400,
    RESULT_COST = 300
};

/* It must promise this much, since the estimate is rough and the direct sum rounds less. */
#define LEAST_GAIN 1.25

static int64_t blocks_in(int64_t images, int64_t rows, int64_t columns) {
    return images * sl_divide_up(rows, RESULTS) * sl_divide_up(columns, RESULTS);
}

static int64_t most_blocks(const sl_conv *conv) {
    return sl_clamp(INPUT_ELEMENTS / (POINTS * conv->group_inputs), FEW_BLOCKS, AMPLE_BLOCKS);
}

static double gain(const sl_conv *conv) {
    const sl_slide *axes = conv->geometry.axes;
    double blocks = (double)blocks_in(axes[0].output, axes[2].output, axes[3].output);
    double per_block = POINTS + INPUT_COST / (double)conv->group_outputs +
                       RESULT_COST / (double)conv->group_inputs;
    double tiles = 1 + (blocks - 1) / (double)most_blocks(conv);
    double direct = TAPS * (double)axes[0].output * (double)axes[2].output * (double)axes[3].output;
    return direct / (blocks * per_block + (double)(int64_t)tiles * WEIGHT_COST);
}

bool sl_winograd_pays(const sl_conv *conv) {
    bool fits = conv->geometry.rank == 4 && conv->groups == 1 &&
                sl_min(conv->group_inputs, conv->group_outputs) >= LEAST_CHANNELS &&
                conv->group_inputs <= MOST_INPUTS;
    double results = (double)conv->geometry.axes[0].output;
    for (int axis = 2; fits && axis < conv->geometry.rank; axis++) {
        const sl_slide *slide = &conv->geometry.axes[axis];
        fits = slide->kernel == SL_WINOGRAD_TAPS && slide->stride == 1 && slide->dilation == 1;
        results *= (double)slide->output;
    }
    return fits && results > 0 && results <= (double)SL_MAX_ELEMENTS && gain(conv) >= LEAST_GAIN;
}

/* A job's scratch, as offsets in floats. The strides between points have a line to spare, or their
 * rows would all compete for the same sets of the cache. */
typedef struct layout {
    int64_t blocks, block_stride;
    int64_t inputs, input_stride;
    int64_t weights, weight_stride;
    int64_t sums, sum_stride;
    int64_t widened, end;
} layout;

/* It starts with a pixel of zeros, for the padding. */
static layout lay_out(const sl_call *call, int64_t blocks) {
    const sl_conv *conv = call->state;
    int64_t width = call->kernels->panel_width;
    int64_t pass = sl_min(conv->group_inputs, PASS_DEPTH) * width;
    layout at = {.blocks = blocks, .block_stride = sl_divide_up(conv->group_inputs, LINE) * LINE};
    at.input_stride = blocks * at.block_stride + LINE;
    at.weight_stride = sl_divide_up(pass, LINE) * LINE + LINE;
    at.sum_stride = sl_divide_up(blocks * width, LINE) * LINE + LINE;
    at.inputs = at.block_stride;
    at.weights = at.inputs + POINTS * at.input_stride;
    at.sums = at.weights + SIDE * at.weight_stride;
    at.widened = at.sums + POINTS * at.sum_stride;
    at.end = at.widened + (call->half_format == SL_PANELS_FLOAT32 ? 0 : TAPS * pass);
    return at;
}

static int64_t blocks_in_tile(const sl_work *work) {
    return blocks_in(sl_work_extent(work, 0), sl_work_extent(work, 2), sl_work_extent(work, 3));
}

/* Cutting the blocks repeats the weights' transform, and cutting the channels the inputs'. */
void sl_winograd_prepare(const sl_call *call, sl_work *work) {
    const sl_conv *conv = call->state;
    int64_t width = call->kernels->panel_width;
    int64_t blocks = most_blocks(conv);
    work->cost = work->flops / gain(conv);
    bool shares_channels = conv->group_outputs >= 2 * width &&
                           blocks_in_tile(work) * INPUT_COST < conv->group_outputs * WEIGHT_COST;
    if (shares_channels) {
        sl_work_limit(work, 1, width, INT64_MAX);
    }
    sl_work_limit(work, 0, 1, INT64_MAX);
    sl_work_limit(work, 2, RESULTS, INT64_MAX);
    sl_work_limit(work, 3, RESULTS, blocks * RESULTS);
    blocks /= sl_divide_up(sl_work_extent(work, 3), RESULTS);
    sl_work_limit(work, 2, RESULTS, blocks * RESULTS);
    blocks /= sl_divide_up(sl_work_extent(work, 2), RESULTS);
    sl_work_limit(work, 0, 1, blocks);
    sl_work_limit(work, 1, width, INT64_MAX);
    sl_work_even_out(work);
    work->scratch_bytes = (size_t)lay_out(call, blocks_in_tile(work)).end * sizeof(float);
}

/* The first result of a job's block. */
typedef struct corner {
    int64_t image, row, column;
} corner;

static corner corner_of(const sl_region *region, int64_t block) {
    int64_t across = sl_divide_up(region->count[3], RESULTS);
    int64_t down = sl_divide_up(region->count[2], RESULTS);
    return (corner){region->start[0] + block / across / down,
                    region->start[2] + block / across % down * RESULTS,
                    region->start[3] + block % across * RESULTS};
}

static void transform_inputs(const sl_job *job, const layout *at) {
    const sl_conv *conv = job->call->state;
    const sl_slide *axes = conv->geometry.axes;
    int64_t channels = conv->group_inputs;
    float *scratch = job->scratch;
    memset(scratch, 0, (size_t)channels * sizeof(float));
    sl_winograd_inputs block = {.channels = channels, .point_stride = at->input_stride};
    for (int64_t i = 0; i < at->blocks; i++) {
        corner first = corner_of(&job->region, i);
        for (int pixel = 0; pixel < POINTS; pixel++) {
            int64_t row = first.row + pixel / SIDE - axes[2].pad_before;
            int64_t column = first.column + pixel % SIDE - axes[3].pad_before;
            bool inside = row >= 0 && row < axes[2].input && column >= 0 && column < axes[3].input;
            block.pixels[pixel] = scratch;
            if (inside) {
                int64_t place = (first.image * axes[2].input + row) * axes[3].input + column;
                block.pixels[pixel] = (const float *)job->inputs[0] + place * channels;
            }
        }
        block.points = scratch + at->inputs + i * at->block_stride;
        job->call->kernels->winograd_inputs(&block);
    }
}

/* Some input channels of the panel that starts at an output channel. */
typedef struct pass {
    int64_t channel, first, depth;
} pass;

static const char *tap_of(const sl_job *job, pass part, int64_t tap) {
    int64_t inputs = ((const sl_conv *)job->call->state)->group_inputs;
    int64_t offset = sl_conv_panels_at(job, part.channel, TAPS * inputs, false) +
                     (tap * inputs + part.first) * job->call->kernels->panel_width;
    return (const char *)job->inputs[1] + offset * sl_panel_element_bytes(job->call->half_format);
}

static sl_winograd_weights weights_of(const sl_job *job, const layout *at, pass part) {
    const sl_call *call = job->call;
    int64_t width = call->kernels->panel_width;
    float *scratch = job->scratch;
    sl_winograd_weights weights = {
        .depth = part.depth, .points = scratch + at->weights, .point_stride = at->weight_stride};
    if (call->half_format == SL_PANELS_FLOAT32) {
        weights.taps = (const float *)tap_of(job, part, 0);
        weights.tap_stride = ((const sl_conv *)call->state)->group_inputs * width;
        return weights;
    }
    weights.taps = scratch + at->widened;
    weights.tap_stride = part.depth * width;
    for (int64_t tap = 0; tap < TAPS; tap++) {
        sl_narrow halves = {
            .values = {.format = call->half_format, .data = tap_of(job, part, tap)}};
        call->kernels->widen(&halves, 0, 0, part.depth,
                             scratch + at->widened + tap * weights.tap_stride);
    }
    return weights;
}

/* Adds a pass to the sums of every point. Meanwhile each GEMM fetches a share of `next`, which has
 * no depth if there is none. */
static void multiply(const sl_job *job, const layout *at, pass part, pass next, int64_t columns) {
    const sl_kernels *kernels = job->call->kernels;
    float *scratch = job->scratch;
    sl_winograd_weights weights = weights_of(job, at, part);
    int64_t share = next.depth * kernels->panel_width *
                    sl_panel_element_bytes(job->call->half_format) / (POINTS / TAPS);
    sl_gemm gemm = {.rows = at->blocks,
                    .columns = columns,
                    .tap_count = 1,
                    .tap_depth = part.depth,
                    .a_stride = at->block_stride,
                    .partial_stride = kernels->panel_width,
                    .c_stride = kernels->panel_width,
                    .upcoming_bytes = share};
    for (int point = 0; point < POINTS; point++) {
        if (point % SIDE == 0) {
            weights.row = point / SIDE;
            kernels->winograd_weights(&weights);
        }
        gemm.a = scratch + at->inputs + point * at->input_stride + part.first;
        gemm.panels = weights.points + point % SIDE * at->weight_stride;
        gemm.c = scratch + at->sums + point * at->sum_stride;
        gemm.partial = part.first > 0 ? gemm.c : NULL;
        gemm.upcoming =
            share ? tap_of(job, next, point / (POINTS / TAPS)) + point % (POINTS / TAPS) * share
                  : NULL;
        kernels->gemm(&gemm);
    }
}

static void transform_results(const sl_job *job, const layout *at, size_t bias, sl_range channels) {
    const sl_tensor *y = job->call->outputs[0];
    sl_winograd_results block = {.point_stride = at->sum_stride,
                                 .channels = channels.count,
                                 .row_stride = y->dims[3] * y->dims[1],
                                 .column_stride = y->dims[1]};
    for (int64_t i = 0; i < at->blocks; i++) {
        corner first = corner_of(&job->region, i);
        int64_t offset = (first.image * y->dims[2] + first.row) * block.row_stride +
                         first.column * block.column_stride + channels.first;
        block.points = (const float *)job->scratch + at->sums + i * job->call->kernels->panel_width;
        block.rows = sl_min(y->dims[2] - first.row, RESULTS);
        block.columns = sl_min(y->dims[3] - first.column, RESULTS);
        block.y = (float *)job->outputs[0] + offset;
        block.finish = sl_product_finish(job, bias, channels.first, offset, block.column_stride);
        job->call->kernels->winograd_results(&block);
    }
}

void sl_winograd_run(const sl_job *job, size_t bias) {
    const sl_region *region = &job->region;
    int64_t inputs = ((const sl_conv *)job->call->state)->group_inputs;
    int64_t width = job->call->kernels->panel_width;
    int64_t end = region->start[1] + region->count[1];
    int64_t depth = sl_divide_up(inputs, sl_divide_up(inputs, PASS_DEPTH));
    layout at = lay_out(job->call, blocks_in(region->count[0], region->count[2], region->count[3]));
    transform_inputs(job, &at);
    for (pass part = {region->start[1], 0, depth}, next; part.depth > 0; part = next) {
        bool ends_panel = part.first + part.depth == inputs;
        next.channel = ends_panel ? part.channel + width : part.channel;
        next.first = ends_panel ? 0 : part.first + part.depth;
        next.depth = next.channel < end ? sl_min(depth, inputs - next.first) : 0;
        sl_range channels = {part.channel, sl_min(width, end - part.channel)};
        multiply(job, &at, part, next, channels.count);
        if (ends_panel) {
            transform_results(job, &at, bias, channels);
        }
    }
}
