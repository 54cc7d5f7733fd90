/* Convolution in groups so small that a vector of results covers several. Each lane picks the
 * inputs of its own group from one vector of the input. */
#include "kernels/tile.h"
#include "kernels/variant.h"

/* Where a vector of results finds its inputs and its weights. */
typedef struct source {
    int64_t first, count; /* input channels, from those of the window's first group */
    vec_mask picks;       /* each lane's first input among them */
    const float *weights;
} source;

static source source_of(const sl_window *window, int64_t channel) {
    int64_t size = window->group_outputs;
    int64_t from = window->first_in_group + channel;
    source found = {.first = from / size * window->group_inputs,
                    .weights = window->panels + channel / PANEL_WIDTH * window->panel_stride +
                               channel % PANEL_WIDTH};
    int64_t lanes = sl_min(window->channels - channel, LANES);
    for (int64_t lane = 0, place = from % size; lane < lanes; lane++, place++) {
        if (place == size) {
            place = 0;
            found.count += window->group_inputs;
        }
        found.picks[lane] = (int32_t)found.count;
    }
    found.count += window->group_inputs;
    return found;
}

INLINE void add_tap(const sl_window *window, tile sums, tile_shape shape, const source *sources,
                    int64_t pixel, int64_t tap) {
    const float *x = window->x + (pixel * window->x_stride + window->tap_offsets[tap]);
    tile inputs;
    UNROLL
    for (int r = 0; r < shape.rows; r++) {
        UNROLL
        for (int v = 0; v < shape.vectors; v++) {
            const float *first = x + r * window->x_stride + sources[v].first;
            inputs[r][v] = vec_load_some(first, sources[v].count);
        }
    }
    int64_t row = window->tap_rows[tap] * window->group_inputs;
    for (int32_t i = 0; i < window->group_inputs; i++, row++) {
        UNROLL
        for (int v = 0; v < shape.vectors; v++) {
            vec weight = vec_load(sources[v].weights + row * PANEL_WIDTH);
            vec_mask picks = sources[v].picks + i;
            UNROLL
            for (int r = 0; r < shape.rows; r++) {
                sums[r][v] = vec_multiply_add(vec_pick(inputs[r][v], picks), weight, sums[r][v]);
            }
        }
    }
}

INLINE void group_tile(const sl_window *window, const source *sources, int64_t pixel,
                       int64_t channel, tile_shape shape) {
    tile sums;
    tile_fill(sums, shape, 0);
    for (int64_t tap = 0; tap < window->tap_count; tap++) {
        add_tap(window, sums, shape, sources, pixel, tap);
    }
    tile_finish(sums, shape, &window->finish, pixel, channel);
    tile_store(sums, shape, window->y + pixel * window->y_stride + channel, window->y_stride);
}

/* Every pixel of some vectors of channels, whose weights so stay in the first cache. */
INLINE void group_channels(const sl_window *window, int64_t channel, int vectors, int64_t lanes) {
    source sources[TILE_VECTORS];
    UNROLL
    for (int64_t v = 0; v < vectors; v++) {
        sources[v] = source_of(window, channel + v * LANES);
    }
    int64_t pixel = 0;
    for (; vectors < TILE_VECTORS && pixel + 4 <= window->pixels; pixel += 4) {
        group_tile(window, sources, pixel, channel, (tile_shape){4, vectors, lanes});
    }
    for (; pixel < window->pixels; pixel++) {
        group_tile(window, sources, pixel, channel, (tile_shape){1, vectors, lanes});
    }
}

void KERNEL(small_groups)(const sl_window *window) {
    const sl_window copy = *window; /* which the stores cannot alias */
    int64_t lanes = LANES;
    int64_t channel = 0;
    for (; copy.pixels < 4 && channel + 4 * lanes <= copy.channels; channel += 4 * lanes) {
        group_channels(&copy, channel, 4, LANES);
    }
    for (; channel + 2 * lanes <= copy.channels; channel += 2 * lanes) {
        group_channels(&copy, channel, 2, LANES);
    }
    for (; channel < copy.channels; channel += lanes) {
        group_channels(&copy, channel, 1, sl_min(copy.channels - channel, LANES));
    }
}
