/* Conversion between element types, against IEEE 754 and the rules of ONNX's Cast. */
#include <math.h>

#include "base/dtype.h"
#include "support/check.h"

static uint16_t narrowed(double value, sl_dtype dtype) {
    uint16_t bits = 0;
    sl_convert(&bits, dtype, 1, &value, SL_FLOAT64, 1, 1);
    return bits;
}

static double widened(unsigned bits, sl_dtype dtype) {
    return sl_element_as_double(&(uint16_t){(uint16_t)bits}, dtype, 0);
}

/* A finite, positive value, from the definition of the format. */
static double defined(unsigned bits, int fraction, int bias) {
    unsigned exponent = bits >> fraction;
    unsigned rest = bits & ((1U << fraction) - 1);
    return exponent ? ldexp(rest + (1U << fraction), (int)exponent - bias - fraction)
                    : ldexp(rest, 1 - bias - fraction);
}

/* The tie above the largest value is the one that goes to infinity. */
static void check_format(sl_dtype dtype, int fraction, int bias, unsigned infinity) {
    for (unsigned bits = 0; bits < infinity; bits++) {
        double value = defined(bits, fraction, bias);
        double tie = (value + defined(bits + 1, fraction, bias)) / 2;
        assert_true(widened(bits, dtype) == value);
        assert_true(widened(bits | 0x8000, dtype) == -value);
        assert_int_equal(narrowed(-value, dtype), bits | 0x8000);
        assert_int_equal(narrowed(nextafter(tie, 0), dtype), bits);
        assert_int_equal(narrowed(tie, dtype), bits + bits % 2);
        assert_int_equal(narrowed(nextafter(tie, INFINITY), dtype), bits + 1);
    }
    assert_int_equal(narrowed(1e300, dtype), infinity);
    assert_true(widened(infinity, dtype) == INFINITY);
    assert_true(isnan(widened(narrowed(NAN, dtype), dtype)));
}

static void every_16_bit_float_widens_exactly_and_rounds_to_even(void **state) {
    (void)state;
    check_format(SL_FLOAT16, 10, 15, 0x7c00);
    check_format(SL_BFLOAT16, 7, 127, 0x7f80);
}

static void floats_truncate_and_saturate_into_integers(void **state) {
    (void)state;
    const float from[] = {2.9F, -2.9F, NAN, INFINITY, -INFINITY, 0x1p63F};
    int64_t to[6];
    sl_convert(to, SL_INT64, 1, from, SL_FLOAT32, 1, 6);
    assert_memory_equal(to, ((int64_t[]){2, -2, 0, INT64_MAX, INT64_MIN, INT64_MAX}), sizeof to);
    uint64_t large = 0;
    sl_convert(&large, SL_UINT64, 1, &from[5], SL_FLOAT32, 1, 1);
    assert_int_equal(large, UINT64_C(1) << 63);
    assert_true(sl_element_as_double(&large, SL_UINT64, 0) == 0x1p63);
}

static void integers_wrap_and_keep_all_their_bits(void **state) {
    (void)state;
    int8_t narrow[3];
    sl_convert(narrow, SL_INT8, 1, (int16_t[]){200, -129, 256}, SL_INT16, 1, 3);
    assert_memory_equal(narrow, ((int8_t[]){-56, 127, 0}), sizeof narrow);
    assert_int_equal(sl_element_as_int(narrow, SL_INT8, 0), -56);
    assert_int_equal(sl_element_as_int(narrow, SL_UINT8, 0), 200);
    assert_int_equal(sl_element_as_int(&(uint64_t){INT64_MAX}, SL_UINT64, 0), INT64_MAX);
}

static void only_zero_is_false(void **state) {
    (void)state;
    uint8_t to[4];
    sl_convert(to, SL_BOOL, 1, (float[]){0, -0.0F, 0.25F, NAN}, SL_FLOAT32, 1, 4);
    assert_memory_equal(to, ((uint8_t[]){0, 0, 1, 1}), sizeof to);
    sl_convert(to, SL_BOOL, 1, (int32_t[]){256, 0, -1, 0}, SL_INT32, 1, 4);
    assert_memory_equal(to, ((uint8_t[]){1, 0, 1, 0}), sizeof to);
}

static void steps_may_skip_and_run_backwards_over_long_arrays(void **state) {
    (void)state;
    int16_t from[300];
    float to[600] = {0};
    for (int i = 0; i < 300; i++) {
        from[i] = (int16_t)(i + 1);
    }
    sl_convert(to, SL_FLOAT32, 2, &from[299], SL_INT16, -1, 300);
    for (int i = 0; i < 600; i++) {
        assert_int_equal((int)to[i], i % 2 ? 0 : 300 - i / 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_16_bit_float_widens_exactly_and_rounds_to_even),
        cmocka_unit_test(floats_truncate_and_saturate_into_integers),
        cmocka_unit_test(integers_wrap_and_keep_all_their_bits),
        cmocka_unit_test(only_zero_is_false),
        cmocka_unit_test(steps_may_skip_and_run_backwards_over_long_arrays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
