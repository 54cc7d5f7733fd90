/* Depthwise convolution and pooling, in register tiles of pixels by channels. */
#include "kernels/tile.h"
#include "kernels/variant.h"

typedef enum window_kind {
    DEPTHWISE,
    MAX_POOL,
    AVERAGE_POOL
} window_kind;

enum {
    SLIDING_RUN = 3 /* the width of most kernels; wider ones go in threes and twos */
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

/* `line` is what sliding_line gives, or 0 to take the taps one by one. */
INLINE void window_tile(window_kind kind, const sl_window *window, int64_t pixel, int64_t channel,
                        tile_shape shape, int64_t line) {
    tile sums;
    tile_fill(sums, shape, kind == MAX_POOL ? -INFINITY : 0);
    const float *weights = kind == DEPTHWISE ? weights_of(window, channel) : NULL;
    int64_t origin = pixel * window->x_stride + channel;
    for (int64_t tap = 0, left = line; tap < window->tap_count;) {
        const float *x = opaque(window->x + (origin + window->tap_offsets[tap]));
        int run = line == 0 ? 1 : left == 2 || left == 4 ? 2 : SLIDING_RUN;
        if (run == 1) {
            add_taps(kind, window, sums, shape, x, weights, tap, 1);
        } else if (run == 2) {
            add_taps(kind, window, sums, shape, x, weights, tap, 2);
        } else {
            add_taps(kind, window, sums, shape, x, weights, tap, SLIDING_RUN);
        }
        tap += run;
        left = left == run ? line : left - run;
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
                          int vectors, int64_t line) {
    int64_t width = (int64_t)vectors * LANES;
    int64_t channel = 0;
    for (; channel + width <= window->channels; channel += width) {
        window_tile(kind, window, pixel, channel, (tile_shape){pixels, vectors, LANES}, line);
    }
    for (; channel < window->channels; channel += LANES) {
        int64_t lanes = sl_min(window->channels - channel, LANES);
        window_tile(kind, window, pixel, channel, (tile_shape){pixels, 1, lanes}, 0);
    }
}

/* If the taps come in equal lines that move on by one tap from each pixel to the next, how many
 * each line has. Otherwise 1 or less. */
static int64_t sliding_line(const sl_window *window) {
    const int64_t *offsets = window->tap_offsets;
    int64_t line = 1;
    while (line < window->tap_count && offsets[line] - offsets[line - 1] == window->x_stride) {
        line++;
    }
    for (int64_t first = line; first < window->tap_count; first += line) {
        for (int64_t tap = first + 1; tap < first + line; tap++) {
            if (tap == window->tap_count || offsets[tap] - offsets[tap - 1] != window->x_stride) {
                return 0;
            }
        }
    }
    return line;
}

/* Eight sums cover the latency of two multiply-add units. */
INLINE void window_run(window_kind kind, const sl_window *window) {
    int64_t pixel = 0;
    int64_t line = kind == DEPTHWISE && window->pixels >= 4 ? sliding_line(window) : 0;
    if (line > 1) {
        for (; pixel + 6 <= window->pixels; pixel += 6) {
            window_pixels(kind, window, pixel, 6, 2, line);
        }
        if (pixel + 4 <= window->pixels) {
            window_pixels(kind, window, pixel, 4, 2, line);
            pixel += 4;
        }
    }
    for (; pixel + 4 <= window->pixels; pixel += 4) {
        window_pixels(kind, window, pixel, 4, 2, 0);
    }
    if (pixel + 2 <= window->pixels) {
        window_pixels(kind, window, pixel, 2, 4, 0);
        pixel += 2;
    }
    if (pixel < window->pixels) {
        window_pixels(kind, window, pixel, 1, 4, 0);
    }
}

void KERNEL(depthwise)(const sl_window *window) {
    window_run(DEPTHWISE, window);
}

/* If its pixels have few channels and lie end to end, a pool's run is as one pixel of them all. */
static sl_window flattened(const sl_window *window) {
    sl_window flat = *window;
    if (flat.channels < LANES && flat.x_stride == flat.channels && flat.y_stride == flat.channels) {
        flat.channels *= flat.pixels;
        flat.pixels = 1;
    }
    return flat;
}

void KERNEL(max_pool)(const sl_window *window) {
    const sl_window flat = flattened(window);
    window_run(MAX_POOL, &flat);
}

void KERNEL(average_pool)(const sl_window *window) {
    const sl_window flat = flattened(window);
    window_run(AVERAGE_POOL, &flat);
}
