/* The loops of arithmetic and comparison, for each type that models compute in. */
#include "ops/elementwise/strips.h"

#include <string.h>

static inline void gather(char *restrict to, const char *from, int64_t step, int64_t count,
                          int64_t size) {
    for (int64_t i = 0; step == 0 && i < count; i++) {
        memcpy(to + i * size, from, (size_t)size);
    }
    for (int64_t i = 0; step != 0 && i < count; i++) {
        memcpy(to + i * size, from + i * step * size, (size_t)size);
    }
}

const void *sl_strip_fetch(sl_operand from, int64_t offset, int64_t step, int64_t count,
                           sl_number *buffer) {
    int64_t size = (int64_t)sl_dtype_bytes(from.tensor->dtype);
    const char *first = (const char *)from.data + offset * size;
    if (step == 1) {
        return first;
    }
    switch (size) { /* a constant size makes each memcpy one move */
    case 1: gather((char *)buffer, first, step, count, 1); break;
    case 2: gather((char *)buffer, first, step, count, 2); break;
    case 4: gather((char *)buffer, first, step, count, 4); break;
    default: gather((char *)buffer, first, step, count, 8); break;
    }
    return buffer;
}

#define EACH(result)                      \
    for (int64_t i = 0; i < count; i++) { \
        y[i] = (result);                  \
    }                                     \
    break

static void compute_words(sl_function function, uint32_t *y, const uint32_t *a, const uint32_t *b,
                          int64_t count) {
    switch (function) {
    case SL_ADD: EACH(a[i] + b[i]);
    case SL_SUBTRACT: EACH(a[i] - b[i]);
    default: EACH(a[i] * b[i]);
    }
}

static void compute_longs(sl_function function, uint64_t *y, const uint64_t *a, const uint64_t *b,
                          int64_t count) {
    switch (function) {
    case SL_ADD: EACH(a[i] + b[i]);
    case SL_SUBTRACT: EACH(a[i] - b[i]);
    default: EACH(a[i] * b[i]);
    }
}

static void compute_doubles(sl_function function, double *y, const double *a, const double *b,
                            int64_t count) {
    switch (function) {
    case SL_ADD: EACH(a[i] + b[i]);
    case SL_SUBTRACT: EACH(a[i] - b[i]);
    case SL_MULTIPLY: EACH(a[i] * b[i]);
    default: EACH(a[i] / b[i]);
    }
}

bool sl_strip_computes(sl_function function, sl_dtype dtype) {
    bool wraps = function == SL_ADD || function == SL_SUBTRACT || function == SL_MULTIPLY;
    if (sl_dtype_is_float(dtype)) {
        return dtype == SL_FLOAT64 && (wraps || function == SL_DIVIDE);
    }
    return wraps && sl_dtype_bytes(dtype) >= sizeof(uint32_t);
}

void sl_strip_compute(sl_function function, sl_dtype dtype, void *y, const void *a, const void *b,
                      int64_t count) {
    if (dtype == SL_FLOAT64) {
        compute_doubles(function, y, a, b, count);
    } else if (sl_dtype_bytes(dtype) == sizeof(uint32_t)) {
        compute_words(function, y, a, b, count);
    } else {
        compute_longs(function, y, a, b, count);
    }
}

#define RELATE(type, is) EACH(((const type *)a)[i] is((const type *)b)[i])

static void find_equal(sl_dtype dtype, uint8_t *restrict y, const void *a, const void *b,
                       int64_t count) {
    switch (dtype) {
    case SL_FLOAT32: RELATE(float, ==);
    case SL_FLOAT64: RELATE(double, ==);
    case SL_INT32: RELATE(int32_t, ==);
    default: RELATE(uint64_t, ==);
    }
}

static void find_less(sl_dtype dtype, uint8_t *restrict y, const void *a, const void *b,
                      int64_t count) {
    switch (dtype) {
    case SL_FLOAT32: RELATE(float, <);
    case SL_FLOAT64: RELATE(double, <);
    case SL_INT32: RELATE(int32_t, <);
    case SL_INT64: RELATE(int64_t, <);
    default: RELATE(uint64_t, <);
    }
}

static void find_at_most(sl_dtype dtype, uint8_t *restrict y, const void *a, const void *b,
                         int64_t count) {
    switch (dtype) {
    case SL_FLOAT32: RELATE(float, <=);
    case SL_FLOAT64: RELATE(double, <=);
    case SL_INT32: RELATE(int32_t, <=);
    case SL_INT64: RELATE(int64_t, <=);
    default: RELATE(uint64_t, <=);
    }
}

void sl_strip_compare(sl_relation relation, sl_dtype dtype, uint8_t *restrict y, const void *a,
                      const void *b, int64_t count) {
    switch (relation) {
    case SL_IS_EQUAL: find_equal(dtype, y, a, b, count); break;
    case SL_IS_LESS: find_less(dtype, y, a, b, count); break;
    case SL_IS_AT_MOST: find_at_most(dtype, y, a, b, count); break;
    }
}
