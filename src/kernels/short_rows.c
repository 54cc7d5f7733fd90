/* Softmax of many short rows, such as the classes of each pixel. Each lane has a row. */
#include "kernels/functions.h"
#include "kernels/variant.h"

INLINE vec load_across(const float *from, int64_t stride, int64_t lanes) {
    if (stride == 1) {
        return vec_load_some(from, lanes);
    }
    if (lanes == LANES) {
        return vec_gather(from, stride);
    }
    vec x = vec_repeat(0);
    for (int64_t lane = 0; lane < lanes; lane++) {
        x[lane] = from[lane * stride];
    }
    return x;
}

INLINE void store_across(float *to, int64_t stride, vec x, int64_t lanes) {
    if (stride == 1) {
        vec_store_some(to, x, lanes);
        return;
    }
    for (int64_t lane = 0; lane < lanes; lane++) {
        to[lane * stride] = x[lane];
    }
}

/* The largest may pass over a NaN, which reaches the whole row through the sum. */
INLINE void soften_some(const sl_short_rows *rows, int64_t first, int64_t lanes) {
    const float *x = rows->x + first * rows->x_stride;
    vec terms[SL_SHORT_ROW];
    vec largest = vec_repeat(-INFINITY);
    for (int64_t k = 0; k < rows->length; k++) {
        terms[k] = load_across(x + k * rows->x_step, rows->x_stride, lanes);
        largest = vec_at_least(largest, terms[k]);
    }
    vec total = vec_repeat(0);
    for (int64_t k = 0; k < rows->length; k++) {
        vec batch[BATCH] = {terms[k] - largest};
        batch_exp_of_negative(batch, 1);
        terms[k] = batch[0];
        total += batch[0];
    }
    vec factor = 1 / total;
    float *y = rows->y + first * rows->y_stride;
    for (int64_t k = 0; k < rows->length; k++) {
        store_across(y + k * rows->y_step, rows->y_stride, terms[k] * factor, lanes);
    }
}

void KERNEL(short_softmax)(const sl_short_rows *rows) {
    const sl_short_rows copy = *rows; /* which the stores cannot alias */
    int64_t first = 0;
    for (; first + LANES <= copy.count; first += LANES) {
        soften_some(&copy, first, LANES);
    }
    if (first < copy.count) {
        soften_some(&copy, first, copy.count - first);
    }
}
