/* Softmax and its logarithm, with the lanes along a row. The order of every sum depends only on the
 * row's length. */
#include "kernels/functions.h"
#include "kernels/variant.h"

enum {
    /* Elements summed in float32 before the total moves to a double, which keeps the error of a
     * long row from growing with its length. */
    BLOCK = 64 * BATCH_LANES,
    /* Each pass over a row waits for the last one's sum. So a pass goes over several rows, which do
     * not wait for each other; as many as stay in the first cache. */
    MOST_ABREAST = 8,
    ELEMENTS_ABREAST = 4096
};

INLINE vec load_logits(const float *x, float scale, const float *mask, int64_t i, int64_t lanes) {
    vec logits = vec_load_some(x + i, lanes) * scale;
    return mask ? logits + vec_load_some(mask + i, lanes) : logits;
}

INLINE vec store_logits(float *y, const float *x, float scale, const float *mask, int64_t i,
                        int64_t lanes) {
    vec logits = load_logits(x, scale, mask, i, lanes);
    vec_store_some(y + i, logits, lanes);
    return logits;
}

/* Writes x * scale + mask to `y` and returns the largest. It may pass over a NaN, which reaches the
 * whole row through the sum. */
static float prepare_logits(float *y, const float *x, int64_t count, float scale,
                            const float *mask) {
    vec lowest = vec_repeat(-INFINITY);
    vec largest = lowest;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        largest = vec_at_least(largest, store_logits(y, x, scale, mask, i, LANES));
    }
    if (i < count) {
        vec rest = store_logits(y, x, scale, mask, i, count - i);
        largest = vec_at_least(largest, vec_select(vec_first(count - i), rest, lowest));
    }
    return vec_reduce(largest, true);
}

static bool has_nan(const float *x, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (isnan(x[i])) {
            return true;
        }
    }
    return false;
}

/* Replaces `count` vectors of `lanes` logits by their exponentials, and returns the sum. */
INLINE vec exponentiate(float *y, int count, int64_t lanes, float largest) {
    vec terms[BATCH];
    FOR_BATCH(i) {
        terms[i] = vec_load_some(y + i * LANES, lanes) - largest;
    }
    batch_exp_of_negative(terms, count);
    FOR_BATCH(i) {
        vec_store_some(y + i * LANES, terms[i], lanes);
    }
    return count == 1 ? vec_keep(vec_first(lanes), terms[0])
                      : (terms[0] + terms[1]) + (terms[2] + terms[3]);
}

static float exponentiate_block(float *y, int64_t count, float largest) {
    vec sum = vec_repeat(0);
    int64_t i = 0;
    for (; i + BATCH_LANES <= count; i += BATCH_LANES) {
        sum += exponentiate(y + i, BATCH, LANES, largest);
    }
    for (; i < count; i += LANES) {
        sum += exponentiate(y + i, 1, sl_min(count - i, LANES), largest);
    }
    return vec_reduce(sum, false);
}

/* A row that fits one vector, such as a few classes, stays in registers. Returns false, having
 * written nothing, if it has no largest term. */
static bool softmax_of_vector(float *y, const float *x, int64_t count, float scale,
                              const float *mask) {
    vec logits = load_logits(x, scale, mask, 0, count);
    vec lowest = vec_repeat(-INFINITY);
    float largest =
        vec_reduce(vec_at_least(lowest, vec_select(vec_first(count), logits, lowest)), true);
    if (largest == -INFINITY) {
        return false;
    }
    vec terms[BATCH] = {logits - largest};
    batch_exp_of_negative(terms, 1);
    float total = vec_reduce(vec_keep(vec_first(count), terms[0]), false);
    vec_store_some(y, terms[0] * (1 / total), count);
    return true;
}

static float exponentiate_row(float *y, int64_t count, float largest) {
    double total = 0;
    for (int64_t i = 0; i < count; i += BLOCK) {
        total += exponentiate_block(y + i, sl_min(count - i, BLOCK), largest);
    }
    return (float)total;
}

static void divide_row(float *y, int64_t count, float total) {
    int64_t whole = count / LANES * LANES;
    int64_t rest = count - whole;
    float factor = 1 / total;
    for (int64_t i = 0; i < whole; i += LANES) {
        vec_store(y + i, vec_load(y + i) * factor);
    }
    if (rest > 0) {
        vec_store_some(y + whole, vec_load_some(y + whole, rest) * factor, rest);
    }
}

bool KERNEL(softmax)(float *y, const float *x, int64_t count, float scale, const float *mask) {
    if (count > 0 && count <= LANES && softmax_of_vector(y, x, count, scale, mask)) {
        return true;
    }
    float largest = prepare_logits(y, x, count, scale, mask);
    bool has_term = largest != -INFINITY || has_nan(y, count);
    divide_row(y, count, exponentiate_row(y, count, largest));
    return has_term;
}

/* Takes in the exponentials of `count` vectors of `lanes` logits. Those that are 1 are counted
 * apart from the sum, where they would round away the small ones. */
INLINE void add_exponentials(vec *sum, vec *ones, const float *x, int count, int64_t lanes,
                             float largest) {
    vec terms[BATCH];
    FOR_BATCH(i) {
        vec logits = vec_load_some(x + i * LANES, lanes) - largest;
        *ones += vec_keep(vec_first(lanes) & (logits == 0), vec_repeat(1));
        terms[i] = vec_select(vec_first(lanes) & (logits != 0), logits, vec_repeat(-INFINITY));
    }
    batch_exp_of_negative(terms, count);
    *sum += count == 1 ? terms[0] : (terms[0] + terms[1]) + (terms[2] + terms[3]);
}

/* The sum of exp(x - largest), less 1. */
static double sum_but_one(const float *x, int64_t count, float largest) {
    double small = 0;
    double whole = -1;
    for (int64_t first = 0; first < count; first += BLOCK) {
        vec sum = vec_repeat(0);
        vec ones = vec_repeat(0);
        int64_t end = sl_min(first + BLOCK, count);
        int64_t i = first;
        for (; i + BATCH_LANES <= end; i += BATCH_LANES) {
            add_exponentials(&sum, &ones, x + i, BATCH, LANES, largest);
        }
        for (; i < end; i += LANES) {
            add_exponentials(&sum, &ones, x + i, 1, sl_min(end - i, LANES), largest);
        }
        small += vec_reduce(sum, false);
        whole += vec_reduce(ones, false);
    }
    return small + whole;
}

static void lower_row(float *y, int64_t count, float largest, float logarithm) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        vec_store(y + i, vec_load(y + i) - largest - logarithm);
    }
    if (i < count) {
        vec_store_some(y + i, vec_load_some(y + i, count - i) - largest - logarithm, count - i);
    }
}

static void take_abreast(const sl_logits *rows, int64_t first, int64_t count) {
    float *y = rows->y + first * rows->y_stride;
    int64_t length = rows->length;
    float largest[MOST_ABREAST];
    float totals[MOST_ABREAST];
    for (int64_t r = 0; r < count; r++) {
        const float *mask = rows->mask ? rows->mask + (first + r) * rows->mask_stride : NULL;
        largest[r] = prepare_logits(y + r * rows->y_stride, rows->x + (first + r) * rows->x_stride,
                                    length, rows->scale, mask);
    }
    for (int64_t r = 0; r < count; r++) {
        float *row = y + r * rows->y_stride;
        totals[r] = rows->takes_logarithm ? (float)sum_but_one(row, length, largest[r])
                                          : exponentiate_row(row, length, largest[r]);
    }
    for (int64_t r = 0; r < count; r++) {
        if (rows->takes_logarithm) {
            lower_row(y + r * rows->y_stride, length, largest[r], log1pf(totals[r]));
        } else {
            divide_row(y + r * rows->y_stride, length, totals[r]);
        }
    }
}

void KERNEL(softmax_rows)(const sl_logits *rows) {
    int64_t most = sl_clamp(ELEMENTS_ABREAST / sl_max(rows->length, 1), 1, MOST_ABREAST);
    for (int64_t first = 0; first < rows->count; first += most) {
        take_abreast(rows, first, sl_min(rows->count - first, most));
    }
}
