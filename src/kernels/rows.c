/* Kernels that reduce a row: sum and normalisation. The order of every sum depends only on the
 * row's length. */
#include "kernels/variant.h"
#include "kernels/vector.h"

enum {
    CHAINS = 4, /* independent sums, to hide the latency of adding */
    GROUP = CHAINS * LANES,
    /* Elements summed in float32 before the total moves to a double, which keeps the error of a
     * long row from growing with its length. */
    BLOCK = 64 * GROUP
};

INLINE vec add_term(vec sum, vec x, bool squares) {
    return squares ? vec_multiply_add(x, x, sum) : sum + x;
}

INLINE float sum_block(const float *x, int64_t count, float centre, bool squares) {
    vec sums[CHAINS] = {0};
    int64_t i = 0;
    for (; i + GROUP <= count; i += GROUP) {
        UNROLL
        for (int64_t j = 0; j < CHAINS; j++) {
            sums[j] = add_term(sums[j], vec_load(x + i + j * LANES) - centre, squares);
        }
    }
    for (; i < count; i += LANES) {
        int64_t lanes = sl_min(count - i, LANES);
        vec term = vec_keep(vec_first(lanes), vec_load_some(x + i, lanes) - centre);
        sums[0] = add_term(sums[0], term, squares);
    }
    return vec_reduce((sums[0] + sums[1]) + (sums[2] + sums[3]), false);
}

/* The sum of `x - centre`, or of its squares. */
INLINE double sum_row(const float *x, int64_t count, float centre, bool squares) {
    double total = 0;
    for (int64_t i = 0; i < count; i += BLOCK) {
        total += sum_block(x + i, sl_min(count - i, BLOCK), centre, squares);
    }
    return total;
}

float KERNEL(sum)(const float *x, int64_t count) {
    return (float)sum_row(x, count, 0, false);
}

INLINE void normalize_some(const sl_normalize *row, int64_t i, int64_t lanes) {
    vec y = (vec_load_some(row->x + i, lanes) - row->mean) * row->inverse_deviation;
    if (row->scale) {
        y *= vec_load_some(row->scale + i, lanes);
    }
    if (row->bias) {
        y += vec_load_some(row->bias + i, lanes);
    }
    vec_store_some(row->y + i, y, lanes);
}

void KERNEL(normalize)(sl_normalize *row) {
    int64_t count = row->count;
    row->mean = row->centred ? (float)(sum_row(row->x, count, 0, false) / (double)count) : 0;
    double variance = sum_row(row->x, count, row->mean, true) / (double)count;
    row->inverse_deviation = 1 / sqrtf((float)variance + row->epsilon);

    const sl_normalize copy = *row; /* which the stores cannot alias */
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        normalize_some(&copy, i, LANES);
    }
    if (i < count) {
        normalize_some(&copy, i, count - i);
    }
}
