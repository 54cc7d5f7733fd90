/* Products with so few columns that a vector of them would be mostly empty. The lanes go along the
 * depth instead, and are summed at the end. */
#include "kernels/tile.h"
#include "kernels/variant.h"

/* The sums and a step's operands fit in sixteen registers. */
enum {
    ROWS = 4,
    COLUMNS = 3
};

typedef struct block {
    int64_t row, column;
    int rows, columns; /* constants wherever a block is used */
} block;

INLINE void add_step(vec sums[ROWS][COLUMNS], block at, const float *const *a, int64_t k,
                     const float *b, int64_t depth, int64_t lanes) {
    vec weights[COLUMNS];
    UNROLL
    for (int c = 0; c < at.columns; c++) {
        weights[c] = vec_load_some(b + c * depth, lanes);
    }
    UNROLL
    for (int r = 0; r < at.rows; r++) {
        vec x = vec_load_some(a[r] + k, lanes);
        UNROLL
        for (int c = 0; c < at.columns; c++) {
            sums[r][c] = vec_multiply_add(x, weights[c], sums[r][c]);
        }
    }
}

INLINE void multiply_block(const sl_gemm *gemm, block at) {
    const float *a[ROWS];
    UNROLL
    for (int r = 0; r < at.rows; r++) {
        int64_t row = at.row + r;
        a[r] = gemm->a + (gemm->row_offsets ? gemm->row_offsets[row] : row * gemm->a_stride);
    }
    int64_t run = gemm->tap_depth;
    int64_t depth = gemm->tap_count * run;
    const float *b = gemm->panels + at.column * depth;
    vec sums[ROWS][COLUMNS] = {0};
    for (int64_t tap = 0; tap < gemm->tap_count; tap++, b += run) {
        int64_t first = gemm->tap_offsets ? gemm->tap_offsets[tap] : 0;
        int64_t k = 0;
        for (; k + LANES <= run; k += LANES) {
            add_step(sums, at, a, first + k, b + k, depth, LANES);
        }
        if (k < run) {
            add_step(sums, at, a, first + k, b + k, depth, run - k);
        }
    }

    tile_shape shape = {at.rows, 1, at.columns};
    tile results;
    tile_fill(results, shape, 0);
    UNROLL
    for (int r = 0; r < at.rows; r++) {
        UNROLL
        for (int c = 0; c < at.columns; c++) {
            results[r][0][c] = vec_reduce(sums[r][c], false);
        }
    }
    tile_finish(results, shape, &gemm->finish, at.row, at.column);
    tile_store(results, shape, gemm->c + at.row * gemm->c_stride + at.column, gemm->c_stride);
}

INLINE void multiply_rows(const sl_gemm *gemm, int64_t row, int rows) {
    int64_t column = 0;
    for (; column + COLUMNS <= gemm->columns; column += COLUMNS) {
        multiply_block(gemm, (block){row, column, rows, COLUMNS});
    }
    if (gemm->columns - column == 2) {
        multiply_block(gemm, (block){row, column, rows, 2});
    } else if (column < gemm->columns) {
        multiply_block(gemm, (block){row, column, rows, 1});
    }
}

void KERNEL(slim_gemm)(const sl_gemm *gemm) {
    int64_t row = 0;
    for (; row + ROWS <= gemm->rows; row += ROWS) {
        multiply_rows(gemm, row, ROWS);
    }
    for (; row < gemm->rows; row++) {
        multiply_rows(gemm, row, 1);
    }
}
