/* Reads elements of every type, and their statistics. */
#include "summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    SHOWN = 8 /* elements: a line's worth */
};

/* A long double holds every 64-bit integer on both supported processors. */
typedef long double number;

static float widen_half(uint16_t half) {
    int exponent = half >> 10 & 0x1f;
    int fraction = half & 0x3ff;
    float magnitude = exponent == 0   ? ldexpf((float)fraction, -24)
                      : exponent < 31 ? ldexpf((float)(fraction + 1024), exponent - 25)
                      : fraction      ? NAN
                                      : INFINITY;
    return half >> 15 ? -magnitude : magnitude;
}

static float widen_bfloat(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static int nibble(const uint8_t *bytes, size_t index) {
    return bytes[index / 2] >> (index % 2 * 4) & 0xf;
}

static number element(const void *data, sl_dtype dtype, size_t index) {
    switch (dtype) {
    case SL_FLOAT32: return ((const float *)data)[index];
    case SL_FLOAT64: return ((const double *)data)[index];
    case SL_FLOAT16: return widen_half(((const uint16_t *)data)[index]);
    case SL_BFLOAT16: return widen_bfloat(((const uint16_t *)data)[index]);
    case SL_BOOL: return ((const uint8_t *)data)[index] != 0;
    case SL_UINT4: return nibble(data, index);
    case SL_UINT8: return ((const uint8_t *)data)[index];
    case SL_UINT16: return ((const uint16_t *)data)[index];
    case SL_UINT32: return ((const uint32_t *)data)[index];
    case SL_UINT64: return ((const uint64_t *)data)[index];
    case SL_INT4: return (nibble(data, index) ^ 8) - 8;
    case SL_INT8: return ((const int8_t *)data)[index];
    case SL_INT16: return ((const int16_t *)data)[index];
    case SL_INT32: return ((const int32_t *)data)[index];
    case SL_INT64: return ((const int64_t *)data)[index];
    default: return NAN;
    }
}

/* Over the elements that are not NaN; NaN if there are none. */
typedef struct statistics {
    number min, max;
    double mean;
    size_t nan_count;
} statistics;

static statistics measure(const sl_value *value) {
    const void *data = sl_value_data(value);
    sl_dtype dtype = sl_value_dtype(value);
    size_t count = sl_value_count(value);
    statistics found = {.min = INFINITY, .max = -INFINITY};
    number sum = 0;
    for (size_t i = 0; i < count; i++) {
        number x = element(data, dtype, i);
        if (isnan(x)) {
            found.nan_count++;
            continue;
        }
        found.min = x < found.min ? x : found.min;
        found.max = x > found.max ? x : found.max;
        sum += x;
    }
    if (found.nan_count == count) {
        return (statistics){NAN, NAN, NAN, count};
    }
    found.mean = (double)(sum / (number)(count - found.nan_count));
    return found;
}

/* Significant digits: every one of an integer's; for a float, six or enough to read it back. */
static int digits(sl_dtype dtype, bool exact) {
    switch (dtype) {
    case SL_FLOAT16:
    case SL_BFLOAT16:
    case SL_FLOAT32: return exact ? 9 : 6;
    case SL_FLOAT64: return exact ? 17 : 6;
    default: return 20;
    }
}

void print_type(const sl_value *value) {
    printf("%s [", sl_dtype_name(sl_value_dtype(value)));
    for (int axis = 0; axis < sl_value_rank(value); axis++) {
        printf("%s%" PRId64, axis ? "," : "", sl_value_dims(value)[axis]);
    }
    putchar(']');
}

void print_elements(const sl_value *value) {
    sl_dtype dtype = sl_value_dtype(value);
    size_t count = sl_value_count(value);
    int shown = digits(dtype, false);
    printf("  [");
    for (size_t i = 0; i < count && i < SHOWN; i++) {
        printf("%s%.*Lg", i ? ", " : "", shown, element(sl_value_data(value), dtype, i));
    }
    printf("%s]\n", count > SHOWN ? ", ..." : "");
    if (count > 1) {
        statistics found = measure(value);
        printf("  min %.*Lg, max %.*Lg, mean %g", shown, found.min, shown, found.max, found.mean);
        if (found.nan_count) {
            printf(", %zu NaN", found.nan_count);
        }
        putchar('\n');
    }
}

void json_type(json *writer, const sl_value *value) {
    json_string(writer, "dtype", sl_dtype_name(sl_value_dtype(value)));
    json_open(writer, "shape", '[');
    for (int axis = 0; axis < sl_value_rank(value); axis++) {
        json_unsigned(writer, NULL, (uint64_t)sl_value_dims(value)[axis]);
    }
    json_close(writer, ']');
}

static void json_element(json *writer, const char *key, sl_dtype dtype, number x) {
    char text[48];
    (void)snprintf(text, sizeof text, "%.*Lg", digits(dtype, true), x);
    json_literal(writer, key, isfinite(x) ? text : "null");
}

void json_elements(json *writer, const sl_value *value) {
    sl_dtype dtype = sl_value_dtype(value);
    json_open(writer, "first", '[');
    for (size_t i = 0; i < sl_value_count(value) && i < SHOWN; i++) {
        json_element(writer, NULL, dtype, element(sl_value_data(value), dtype, i));
    }
    json_close(writer, ']');
    statistics found = measure(value);
    json_element(writer, "min", dtype, found.min);
    json_element(writer, "max", dtype, found.max);
    json_real(writer, "mean", found.mean, 9);
    json_unsigned(writer, "nan_count", found.nan_count);
}
