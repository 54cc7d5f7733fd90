/* A tile of sums held in registers, and how it is finished and stored. */
#ifndef SL_KERNELS_TILE_H
#define SL_KERNELS_TILE_H

#include "kernels/kernels.h"
#include "kernels/vector.h"

enum {
    TILE_ROWS = SL_GEMM_ROWS,
    TILE_VECTORS = 4
};

typedef struct tile_shape {
    int rows, vectors;  /* constants wherever a tile is used */
    int64_t last_lanes; /* in use in the last vector of each row */
} tile_shape;

typedef vec tile[TILE_ROWS][TILE_VECTORS];

INLINE int64_t tile_lanes(tile_shape shape, int64_t vector) {
    return vector == shape.vectors - 1 ? shape.last_lanes : LANES;
}

INLINE void tile_fill(tile sums, tile_shape shape, float value) {
    UNROLL
    for (int r = 0; r < shape.rows; r++) {
        UNROLL
        for (int v = 0; v < shape.vectors; v++) {
            sums[r][v] = vec_repeat(value);
        }
    }
}

INLINE void tile_add(tile sums, tile_shape shape, const float *from, int64_t stride) {
    UNROLL
    for (int64_t r = 0; r < shape.rows; r++) {
        UNROLL
        for (int64_t v = 0; v < shape.vectors; v++) {
            sums[r][v] += vec_load_some(from + r * stride + v * LANES, tile_lanes(shape, v));
        }
    }
}

/* `row` and `column` place the tile in the whole result. */
INLINE void tile_finish(tile sums, tile_shape shape, const sl_finish *finish, int64_t row,
                        int64_t column) {
    if (finish->bias) {
        tile_add(sums, shape, finish->bias + column, 0);
    }
    if (finish->residual) {
        int64_t stride = finish->residual_stride;
        tile_add(sums, shape, finish->residual + row * stride + column, stride);
    }
    if (finish->clamps) {
        vec low = vec_repeat(finish->low);
        vec high = vec_repeat(finish->high);
        UNROLL
        for (int r = 0; r < shape.rows; r++) {
            UNROLL
            for (int v = 0; v < shape.vectors; v++) {
                sums[r][v] = vec_clamp(sums[r][v], low, high);
            }
        }
    }
}

INLINE void tile_store(tile sums, tile_shape shape, float *to, int64_t stride) {
    UNROLL
    for (int64_t r = 0; r < shape.rows; r++) {
        UNROLL
        for (int64_t v = 0; v < shape.vectors; v++) {
            vec_store_some(to + r * stride + v * LANES, sums[r][v], tile_lanes(shape, v));
        }
    }
}

#endif
