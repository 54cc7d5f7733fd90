/* Arithmetic and comparison in the types that have no `vec`. Each function and type is made a
 * constant around one plain loop, which the compiler then vectorises. */
#include "kernels/variant.h"
#include "kernels/vector.h"

INLINE int64_t load_integer(sl_dtype dtype, const void *from, int64_t i) {
    switch (dtype) {
    case SL_UINT8: return ((const uint8_t *)from)[i];
    case SL_INT32: return ((const int32_t *)from)[i];
    default: return ((const int64_t *)from)[i];
    }
}

INLINE void store_integer(sl_dtype dtype, void *to, int64_t i, uint64_t x) {
    switch (dtype) {
    case SL_UINT8: ((uint8_t *)to)[i] = (uint8_t)x; break;
    case SL_INT32: ((uint32_t *)to)[i] = (uint32_t)x; break;
    default: ((uint64_t *)to)[i] = x; break;
    }
}

/* The processor traps on the least number over -1, and divides faster in 32 bits. */
INLINE uint64_t divide(sl_dtype dtype, int64_t a, int64_t b) {
    if (b == -1) {
        return 0 - (uint64_t)a;
    }
    return (uint64_t)(dtype == SL_INT64 ? a / b : (int32_t)a / (int32_t)b);
}

INLINE uint64_t apply_to_integers(sl_plain function, sl_dtype dtype, int64_t a, int64_t b) {
    switch (function) {
    case SL_PLAIN_ADD: return (uint64_t)a + (uint64_t)b;
    case SL_PLAIN_SUBTRACT: return (uint64_t)a - (uint64_t)b;
    case SL_PLAIN_MULTIPLY: return (uint64_t)a * (uint64_t)b;
    case SL_PLAIN_DIVIDE: return divide(dtype, a, b);
    case SL_PLAIN_MINIMUM: return (uint64_t)(a < b ? a : b);
    case SL_PLAIN_MAXIMUM: return (uint64_t)(a > b ? a : b);
    case SL_PLAIN_NEGATE: return 0 - (uint64_t)a;
    case SL_PLAIN_ABSOLUTE: return a < 0 ? 0 - (uint64_t)a : (uint64_t)a;
    case SL_PLAIN_SIGN: return (uint64_t)((a > 0) - (a < 0));
    case SL_PLAIN_AND: return (uint64_t)a & (uint64_t)b;
    case SL_PLAIN_OR: return (uint64_t)a | (uint64_t)b;
    default: return (uint64_t)a ^ (uint64_t)b;
    }
}

INLINE double apply_to_reals(sl_plain function, double a, double b) {
    switch (function) {
    case SL_PLAIN_ADD: return a + b;
    case SL_PLAIN_SUBTRACT: return a - b;
    case SL_PLAIN_MULTIPLY: return a * b;
    case SL_PLAIN_DIVIDE: return a / b;
    case SL_PLAIN_MINIMUM: return ((a < b) | (bool)isnan(a)) ? a : b;
    case SL_PLAIN_MAXIMUM: return ((a > b) | (bool)isnan(a)) ? a : b;
    case SL_PLAIN_NEGATE: return -a;
    case SL_PLAIN_ABSOLUTE: return fabs(a);
    default: return isnan(a) ? a : a == 0 ? 0 : copysign(1, a);
    }
}

typedef struct operands {
    void *y;
    const void *a, *b;
    int64_t count;
} operands;

INLINE void map_integers(sl_plain function, sl_dtype dtype, operands all) {
    for (int64_t i = 0; i < all.count; i++) {
        int64_t a = load_integer(dtype, all.a, i);
        store_integer(dtype, all.y, i,
                      apply_to_integers(function, dtype, a, load_integer(dtype, all.b, i)));
    }
}

INLINE void map(sl_plain function, sl_dtype dtype, operands all) {
    switch (dtype) {
    case SL_UINT8: map_integers(function, SL_UINT8, all); break;
    case SL_INT32: map_integers(function, SL_INT32, all); break;
    case SL_INT64: map_integers(function, SL_INT64, all); break;
    default:
        for (int64_t i = 0; function < SL_PLAIN_AND && i < all.count; i++) {
            ((double *)all.y)[i] =
                apply_to_reals(function, ((const double *)all.a)[i], ((const double *)all.b)[i]);
        }
    }
}

void KERNEL(plain)(sl_plain function, sl_dtype dtype, void *y, const void *a, const void *b,
                   int64_t count) {
    operands all = {y, a, b, count};
    switch (function) {
    case SL_PLAIN_ADD: map(SL_PLAIN_ADD, dtype, all); break;
    case SL_PLAIN_SUBTRACT: map(SL_PLAIN_SUBTRACT, dtype, all); break;
    case SL_PLAIN_MULTIPLY: map(SL_PLAIN_MULTIPLY, dtype, all); break;
    case SL_PLAIN_DIVIDE: map(SL_PLAIN_DIVIDE, dtype, all); break;
    case SL_PLAIN_MINIMUM: map(SL_PLAIN_MINIMUM, dtype, all); break;
    case SL_PLAIN_MAXIMUM: map(SL_PLAIN_MAXIMUM, dtype, all); break;
    case SL_PLAIN_NEGATE: map(SL_PLAIN_NEGATE, dtype, all); break;
    case SL_PLAIN_ABSOLUTE: map(SL_PLAIN_ABSOLUTE, dtype, all); break;
    case SL_PLAIN_SIGN: map(SL_PLAIN_SIGN, dtype, all); break;
    case SL_PLAIN_AND: map(SL_PLAIN_AND, dtype, all); break;
    case SL_PLAIN_OR: map(SL_PLAIN_OR, dtype, all); break;
    case SL_PLAIN_XOR: map(SL_PLAIN_XOR, dtype, all); break;
    case SL_PLAIN_NONE: break;
    }
}

#define HOLDS(type)                                                          \
    (relation == SL_IS_EQUAL  ? ((const type *)a)[i] == ((const type *)b)[i] \
     : relation == SL_IS_LESS ? ((const type *)a)[i] < ((const type *)b)[i]  \
                              : ((const type *)a)[i] <= ((const type *)b)[i])

#define EACH(result)                      \
    for (int64_t i = 0; i < count; i++) { \
        y[i] = (result);                  \
    }                                     \
    break

INLINE void relate(sl_relation relation, sl_dtype dtype, uint8_t *y, const void *a, const void *b,
                   int64_t count) {
    switch (dtype) {
    case SL_FLOAT32: EACH(HOLDS(float));
    case SL_FLOAT64: EACH(HOLDS(double));
    case SL_UINT8: EACH(HOLDS(uint8_t));
    case SL_INT32: EACH(HOLDS(int32_t));
    case SL_INT64: EACH(HOLDS(int64_t));
    default: EACH(HOLDS(uint64_t));
    }
}

void KERNEL(compare)(sl_relation relation, sl_dtype dtype, uint8_t *y, const void *a, const void *b,
                     int64_t count) {
    switch (relation) {
    case SL_IS_EQUAL: relate(SL_IS_EQUAL, dtype, y, a, b, count); break;
    case SL_IS_LESS: relate(SL_IS_LESS, dtype, y, a, b, count); break;
    case SL_IS_AT_MOST: relate(SL_IS_AT_MOST, dtype, y, a, b, count); break;
    }
}
