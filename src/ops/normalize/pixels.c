/* Moments are taken over blocks of pixels, and merged in float64 in a fixed order. */
#include "ops/normalize/pixels.h"

#include <string.h>

enum {
    LINE_CHANNELS = SL_CACHE_LINE / sizeof(float),
    BLOCK_PIXELS = 16, /* few enough streams for the prefetcher, and ways for the cache */
    DOUBLES = 4,       /* of scratch for each channel, as are the floats */
    FLOATS = 7
};

/* A tile passes over every pixel, so there are no more tiles than the threads need. */
void sl_pixels_cut(int64_t grain, sl_work *work) {
    sl_work_limit(work, 1, sl_divide_up(LINE_CHANNELS, grain) * grain, INT64_MAX);
    sl_work_even_out(work);
    work->scratch_bytes =
        (size_t)sl_work_extent(work, 1) * (DOUBLES * sizeof(double) + FLOATS * sizeof(float));
}

sl_pixels sl_pixels_of(const sl_job *job, int64_t rows) {
    int64_t channels = job->region.count[1];
    double *doubles = job->scratch;
    float *floats = (float *)(doubles + DOUBLES * channels);
    return (sl_pixels){.image = {.rows = rows,
                                 .columns = channels,
                                 .stride = job->call->outputs[0]->dims[1],
                                 .means = floats,
                                 .squares = floats + channels,
                                 .factors = floats + 2 * channels,
                                 .biases = floats + 3 * channels,
                                 .dy_sums = floats + 4 * channels,
                                 .dy_products = floats + 5 * channels,
                                 .dy_factors = floats + 6 * channels},
                       .means = doubles,
                       .squares = doubles + channels,
                       .dy_sums = doubles + 2 * channels,
                       .dy_products = doubles + 3 * channels};
}

static void merge(const sl_pixels *all, const sl_normalize_columns *block, int64_t seen) {
    double share = (double)block->rows / (double)(seen + block->rows);
    double weight = share * (double)seen;
    for (int64_t c = 0; c < block->columns; c++) {
        double shift = block->means[c] - all->means[c];
        all->means[c] += shift * share;
        all->squares[c] += block->squares[c] + shift * shift * weight;
    }
    for (int64_t c = 0; block->dy && c < block->columns; c++) { /* centred on 0, until the end */
        all->dy_sums[c] += block->dy_sums[c];
        all->dy_products[c] += block->dy_products[c] + (double)block->means[c] * block->dy_sums[c];
    }
}

void sl_pixels_measure(const sl_kernels *kernels, const sl_pixels *pixels) {
    const sl_normalize_columns *image = &pixels->image;
    memset(pixels->means, 0, (size_t)image->columns * DOUBLES * sizeof(double));
    sl_normalize_columns block = *image;
    for (int64_t seen = 0; seen < image->rows; seen += block.rows) {
        block.x = image->x + seen * image->stride;
        block.dy = image->dy ? image->dy + seen * image->stride : NULL;
        block.rows = sl_min(BLOCK_PIXELS, image->rows - seen);
        kernels->measure_columns(&block);
        merge(pixels, &block, seen);
    }
    for (int64_t c = 0; image->dy && c < image->columns; c++) {
        pixels->dy_products[c] -= pixels->means[c] * pixels->dy_sums[c];
    }
}

sl_layout sl_pixels_gradient_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == 1 ? SL_LAYOUT_DENSE : SL_LAYOUT_CHANNELS_LAST;
}

void sl_pixels_gradient_arrange(sl_call *call) {
    sl_tensor_set_channels_last(call->outputs[0]);
}
