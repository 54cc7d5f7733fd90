/* Checks of arithmetic and comparison in other types, against numbers too wide to round or wrap. */
#include "kernels/harness.h"

enum {
    LONGEST = 139 /* past two vectors of bytes and a tail */
};

static const struct type {
    sl_dtype dtype;
    int64_t size;
    bool is_real;
} types[] = {{SL_UINT8, 1, false},  {SL_INT32, 4, false},  {SL_INT64, 8, false},
             {SL_FLOAT64, 8, true}, {SL_UINT64, 8, false}, {SL_FLOAT32, 4, true}};

enum {
    ARITHMETIC_TYPES = 4 /* the first of those */
};

static __int128 integer_at(const struct type *type, const void *x, int64_t i) {
    switch (type->dtype) {
    case SL_UINT8: return ((const uint8_t *)x)[i];
    case SL_INT32: return ((const int32_t *)x)[i];
    case SL_INT64: return ((const int64_t *)x)[i];
    default: return ((const uint64_t *)x)[i];
    }
}

static double real_at(const struct type *type, const void *x, int64_t i) {
    return type->size == 8 ? ((const double *)x)[i] : ((const float *)x)[i];
}

/* Any bits, and at two places in three a special value. */
static void *random_elements(const struct type *type, int64_t count, bool may_be_zero) {
    static const double reals[] = {0, -0.0, 1.5, -1.5, INFINITY, -INFINITY, NAN};
    uint64_t top = UINT64_C(1) << (8 * type->size - 1);
    const uint64_t integers[] = {0, 1, 7, UINT64_MAX, UINT64_MAX - 6, top, top - 1};
    char *x = random_bytes(count * type->size);
    for (int64_t i = 0; i < count; i++) {
        int64_t pick = random_below(10);
        char *element = x + i * type->size;
        if (pick < 7 && type->dtype == SL_FLOAT32) {
            memcpy(element, &(float){(float)reals[pick]}, sizeof(float));
        } else if (pick < 7) {
            memcpy(element, type->is_real ? (const void *)&reals[pick] : &integers[pick],
                   (size_t)type->size);
        }
        if (!may_be_zero && !type->is_real && integer_at(type, x, i) == 0) {
            *element = 3;
        }
    }
    return x;
}

static __int128 integer_reference(sl_plain function, __int128 a, __int128 b) {
    switch (function) {
    case SL_PLAIN_ADD: return a + b;
    case SL_PLAIN_SUBTRACT: return a - b;
    case SL_PLAIN_MULTIPLY: return a * b;
    case SL_PLAIN_DIVIDE: return b ? a / b : 0;
    case SL_PLAIN_MINIMUM: return b < a ? b : a;
    case SL_PLAIN_MAXIMUM: return b < a ? a : b;
    case SL_PLAIN_NEGATE: return -a;
    case SL_PLAIN_ABSOLUTE: return a < 0 ? -a : a;
    case SL_PLAIN_SIGN: return a < 0 ? -1 : a != 0;
    case SL_PLAIN_AND: return a & b;
    case SL_PLAIN_OR: return a | b;
    default: return a ^ b;
    }
}

static double real_reference(sl_plain function, double a, double b) {
    switch (function) {
    case SL_PLAIN_ADD: return a + b;
    case SL_PLAIN_SUBTRACT: return a - b;
    case SL_PLAIN_MULTIPLY: return a * b;
    case SL_PLAIN_DIVIDE: return a / b;
    case SL_PLAIN_MINIMUM: return isunordered(a, b) ? NAN : b < a ? b : a;
    case SL_PLAIN_MAXIMUM: return isunordered(a, b) ? NAN : b < a ? a : b;
    case SL_PLAIN_NEGATE: return -a;
    case SL_PLAIN_ABSOLUTE: return fabs(a);
    default: return a < 0 ? -1 : a > 0 ? 1 : a;
    }
}

static void check_plain(const sl_kernels *kernels, sl_plain function, const struct type *type,
                        int64_t count) {
    void *a = random_elements(type, count, true);
    const void *b = random_elements(type, count, function != SL_PLAIN_DIVIDE);
    char *y = random_bytes(count * type->size);
    kernels->plain(function, type->dtype, y, a, b, count);
    for (int64_t i = 0; i < count; i++) {
        if (type->is_real) {
            double expected = real_reference(function, real_at(type, a, i), real_at(type, b, i));
            double actual = real_at(type, y, i);
            expect_true(isnan(expected) ? isnan(actual) : actual == expected, "a real is exact");
        } else {
            __int128 whole =
                integer_reference(function, integer_at(type, a, i), integer_at(type, b, i));
            expect_true(memcmp(y + i * type->size, &whole, (size_t)type->size) == 0,
                        "an integer has the low bits");
        }
    }
    kernels->plain(function, type->dtype, a, a, b, count);
    expect_true(type->is_real || memcmp(a, y, (size_t)(count * type->size)) == 0,
                "it works in place");
}

static void plain_arithmetic_is_exact_and_wraps(const sl_kernels *kernels) {
    for (const struct type *type = types; type < types + ARITHMETIC_TYPES; type++) {
        sl_plain last = type->is_real ? SL_PLAIN_SIGN : SL_PLAIN_XOR;
        for (sl_plain function = SL_PLAIN_ADD; function <= last; function++) {
            for (int64_t count = LONGEST; count >= 0; count -= 1 + count / 8) {
                begin_case("function %d, type %d, count %d", function, type->dtype, (int)count);
                check_plain(kernels, function, type, count);
            }
        }
    }
}

static bool holds(sl_relation relation, const struct type *type, const void *a, const void *b,
                  int64_t i) {
    bool is_less = type->is_real ? real_at(type, a, i) < real_at(type, b, i)
                                 : integer_at(type, a, i) < integer_at(type, b, i);
    bool is_equal = type->is_real ? real_at(type, a, i) == real_at(type, b, i)
                                  : integer_at(type, a, i) == integer_at(type, b, i);
    return (is_less && relation != SL_IS_EQUAL) || (is_equal && relation != SL_IS_LESS);
}

static void comparisons_know_signs_and_nan(const sl_kernels *kernels) {
    for (const struct type *type = types; type < types + SL_COUNT_OF(types); type++) {
        for (sl_relation relation = SL_IS_EQUAL; relation <= SL_IS_AT_MOST; relation++) {
            for (int64_t count = LONGEST; count >= 0; count -= 1 + count / 8) {
                begin_case("relation %d, type %d, count %d", relation, type->dtype, (int)count);
                const void *a = random_elements(type, count, true);
                const void *b = random_elements(type, count, true);
                uint8_t *y = random_bytes(count);
                kernels->compare(relation, type->dtype, y, a, b, count);
                for (int64_t i = 0; i < count; i++) {
                    expect_true(y[i] == holds(relation, type, a, b, i), "the flag is right");
                }
            }
        }
    }
}

const kernel_check plain_checks[] = {
    KERNEL_CHECK(plain_arithmetic_is_exact_and_wraps),
    KERNEL_CHECK(comparisons_know_signs_and_nan),
    {0},
};
