/* Depthwise convolution and pooling, in register tiles of pixels by channels. */
#include "kernels/tile.h"
#include "kernels/variant.h"

typedef enum window_kind {
    DEPTHWISE,
    MAX_POOL,
    AVERAGE_POOL
} window_kind;

/* A tile starts at a multiple of its width, so it lies within a panel or starts with one. */
INLINE const float *weights_of(const sl_window *window, int64_t channel, int64_t vector) {
    int64_t panel = (int64_t)((uint64_t)channel / PANEL_WIDTH) + vector / PANEL_VECTORS;
    int64_t column = (int64_t)((uint64_t)channel % PANEL_WIDTH) + vector % PANEL_VECTORS * LANES;
    return window->panels + panel * window->panel_stride + column;
}

INLINE void add_tap(window_kind kind, const sl_window *window, tile sums, tile_shape shape,
                    const float *x, int64_t channel, int64_t tap) {
    UNROLL
    for (int64_t v = 0; v < shape.vectors; v++) {
        vec weight = vec_repeat(0);
        if (kind == DEPTHWISE) {
            weight = vec_load(weights_of(window, channel, v) + window->tap_rows[tap] * PANEL_WIDTH);
        }
        UNROLL
        for (int64_t r = 0; r < shape.rows; r++) {
            vec value = vec_load_some(x + r * window->x_stride + v * LANES, tile_lanes(shape, v));
            sums[r][v] = kind == DEPTHWISE ? vec_multiply_add(value, weight, sums[r][v])
                                           : vec_combine(sums[r][v], value, kind == MAX_POOL);
        }
    }
}

INLINE void window_tile(window_kind kind, const sl_window *window, int64_t pixel, int64_t channel,
                        tile_shape shape) {
    tile sums;
    tile_fill(sums, shape, kind == MAX_POOL ? -INFINITY : 0);
    int64_t origin = pixel * window->x_stride + channel;
    for (int64_t tap = 0; tap < window->tap_count; tap++) {
        const float *x = window->x + (origin + window->tap_offsets[tap]);
        add_tap(kind, window, sums, shape, x, channel, tap);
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
                          int vectors) {
    int64_t width = (int64_t)vectors * LANES;
    int64_t channel = 0;
    for (; channel + width <= window->channels; channel += width) {
        window_tile(kind, window, pixel, channel, (tile_shape){pixels, vectors, LANES});
    }
    for (; channel < window->channels; channel += LANES) {
        int64_t lanes = sl_min(window->channels - channel, LANES);
        window_tile(kind, window, pixel, channel, (tile_shape){pixels, 1, lanes});
    }
}

/* Eight sums cover the latency of two multiply-add units. */
INLINE void window_run(window_kind kind, const sl_window *window) {
    int64_t pixel = 0;
    for (; pixel + 4 <= window->pixels; pixel += 4) {
        window_pixels(kind, window, pixel, 4, 2);
    }
    if (pixel + 2 <= window->pixels) {
        window_pixels(kind, window, pixel, 2, 4);
        pixel += 2;
    }
    if (pixel < window->pixels) {
        window_pixels(kind, window, pixel, 1, 4);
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
