/* Depthwise convolution and pooling, in register tiles of pixels by channels. */
#include "kernels/tile.h"
#include "kernels/variant.h"

typedef enum window_kind {
    DEPTHWISE,
    MAX_POOL,
    AVERAGE_POOL
} window_kind;

enum {
    SLIDING_RUN = 3 /* the width of most kernels */
};

/* A tile starts at a multiple of its width, so it lies within a panel or starts with one. */
INLINE const float *weights_of(const sl_window *window, int64_t channel) {
    int64_t panel = (int64_t)((uint64_t)channel / PANEL_WIDTH);
    return window->panels + panel * window->panel_stride + (channel - panel * PANEL_WIDTH);
}

/* Hides where a pointer came from, or gcc keeps a separate offset for every vector of a tile. */
INLINE const float *opaque(const float *pointer) {
    __asm__("" : "+r"(pointer));
    return pointer;
}

INLINE vec weight_of(const sl_window *window, const float *weights, int64_t vector, int64_t tap) {
    const float *row = opaque(weights + window->tap_rows[tap] * PANEL_WIDTH);
    const float *panel = row + vector / PANEL_VECTORS * window->panel_stride;
    return vec_load(panel + vector % PANEL_VECTORS * LANES);
}

INLINE vec add_value(window_kind kind, vec sum, vec value, vec weight) {
    return kind == DEPTHWISE ? vec_multiply_add(value, weight, sum)
                             : vec_combine(sum, value, kind == MAX_POOL);
}

/* Adds `run` taps that lie one `x_stride` apart. Each input is read once for all the pixels that
 * use it, and each pixel still takes its taps in order. */
INLINE void add_taps(window_kind kind, const sl_window *window, tile sums, tile_shape shape,
                     const float *x, const float *weights, int64_t tap, int run) {
    UNROLL
    for (int64_t v = 0; v < shape.vectors; v++) {
        vec factors[SLIDING_RUN] = {0};
        UNROLL
        for (int t = 0; t < run; t++) {
            if (kind == DEPTHWISE) {
                factors[t] = weight_of(window, weights, v, tap + t);
            }
        }
        UNROLL
        for (int i = 0; i < shape.rows + run - 1; i++) {
            const float *input = opaque(x + i * window->x_stride);
            vec value = vec_load_some(input + v * LANES, tile_lanes(shape, v));
            UNROLL
            for (int t = 0; t < run; t++) {
                if (i - t >= 0 && i - t < shape.rows) {
                    sums[i - t][v] = add_value(kind, sums[i - t][v], value, factors[t]);
                }
            }
        }
    }
}

INLINE void window_tile(window_kind kind, const sl_window *window, int64_t pixel, int64_t channel,
                        tile_shape shape, int run) {
    tile sums;
    tile_fill(sums, shape, kind == MAX_POOL ? -INFINITY : 0);
    const float *weights = kind == DEPTHWISE ? weights_of(window, channel) : NULL;
    int64_t origin = pixel * window->x_stride + channel;
    for (int64_t tap = 0; tap < window->tap_count; tap += run) {
        const float *x = opaque(window->x + (origin + window->tap_offsets[tap]));
        add_taps(kind, window, sums, shape, x, weights, tap, run);
    }
    if (kind == DEPTHWISE) {
        tile_finish(sums, shape, &window->finish, pixel, channel);
    } else if (kind == AVERAGE_POOL) {
        UNROLL
        for (int r = 0; r < shape.rows; r++) {
            UNROLL
            for (int v = 0; v < shape.vectors; v++) {
                sums[r][v] /= window->divisor;
            }
        }
    }
    tile_store(sums, shape, window->y + pixel * window->y_stride + channel, window->y_stride);
}

/* Every channel of a few pixels. */
INLINE void window_pixels(window_kind kind, const sl_window *window, int64_t pixel, int pixels,
                          int vectors, int run) {
    int64_t width = (int64_t)vectors * LANES;
    int64_t channel = 0;
    for (; channel + width <= window->channels; channel += width) {
        window_tile(kind, window, pixel, channel, (tile_shape){pixels, vectors, LANES}, run);
    }
    for (; channel < window->channels; channel += LANES) {
        int64_t lanes = sl_min(window->channels - channel, LANES);
        window_tile(kind, window, pixel, channel, (tile_shape){pixels, 1, lanes}, 1);
    }
}

/* Whether the taps come in runs that move on by one tap from each pixel to the next. */
static bool slides(const sl_window *window) {
    const int64_t *offsets = window->tap_offsets;
    if (window->tap_count % SLIDING_RUN != 0) {
        return false;
    }
    for (int64_t tap = 0; tap < window->tap_count; tap += SLIDING_RUN) {
        if (offsets[tap + 1] - offsets[tap] != window->x_stride ||
            offsets[tap + 2] - offsets[tap + 1] != window->x_stride) {
            return false;
        }
    }
    return true;
}

/* Eight sums cover the latency of two multiply-add units. */
INLINE void window_run(window_kind kind, const sl_window *window) {
    int64_t pixel = 0;
    if (kind == DEPTHWISE && window->pixels >= 4 && slides(window)) {
        for (; pixel + 6 <= window->pixels; pixel += 6) {
            window_pixels(kind, window, pixel, 6, 2, SLIDING_RUN);
        }
        if (pixel + 4 <= window->pixels) {
            window_pixels(kind, window, pixel, 4, 2, SLIDING_RUN);
            pixel += 4;
        }
    }
    for (; pixel + 4 <= window->pixels; pixel += 4) {
        window_pixels(kind, window, pixel, 4, 2, 1);
    }
    if (pixel + 2 <= window->pixels) {
        window_pixels(kind, window, pixel, 2, 4, 1);
        pixel += 2;
    }
    if (pixel < window->pixels) {
        window_pixels(kind, window, pixel, 1, 4, 1);
    }
}

void KERNEL(depthwise)(const sl_window *window) {
    window_run(DEPTHWISE, window);
}

void KERNEL(max_pool)(const sl_window *window) {
    window_run(MAX_POOL, window);
}

void KERNEL(average_pool)(const sl_window *window) {
    window_run(AVERAGE_POOL, window);
}
