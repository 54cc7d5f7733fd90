/* Conversions between elements and the widest number. */
#include "numbers.h"

#include <math.h>
#include <string.h>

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

number load_number(const void *data, sl_dtype dtype, size_t index) {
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

bool is_float_type(sl_dtype dtype) {
    return dtype == SL_FLOAT32 || dtype == SL_FLOAT64 || dtype == SL_FLOAT16 ||
           dtype == SL_BFLOAT16;
}

static bool is_signed_type(sl_dtype dtype) {
    return dtype == SL_INT8 || dtype == SL_INT16 || dtype == SL_INT32 || dtype == SL_INT64;
}

bool is_storable_type(sl_dtype dtype) {
    return is_float_type(dtype) || is_signed_type(dtype) || dtype == SL_BOOL || dtype == SL_UINT8 ||
           dtype == SL_UINT16 || dtype == SL_UINT32 || dtype == SL_UINT64;
}

/* The 16-bit float with this many fraction bits. A fraction that rounds up carries into the
 * exponent, and from the largest exponent into infinity. */
static uint16_t narrow(double value, int fraction_bits) {
    int bias = (1 << (14 - fraction_bits)) - 1;
    int sign = signbit(value) ? 0x8000 : 0;
    int exponent = value == 0 || ilogb(value) < 1 - bias ? 1 - bias : ilogb(value);
    if (isnan(value) || exponent > bias) {
        int quiet = isnan(value) ? 1 << (fraction_bits - 1) : 0;
        return (uint16_t)(sign | (2 * bias + 1) << fraction_bits | quiet);
    }
    int significand = (int)nearbyint(ldexp(fabs(value), fraction_bits - exponent));
    return (uint16_t)(sign | (((exponent + bias - 1) << fraction_bits) + significand));
}

static bool store_integer(void *data, sl_dtype dtype, size_t index, number value) {
    size_t bits = 8 * sl_dtype_bytes(dtype);
    uint64_t most = dtype == SL_BOOL ? 1 : UINT64_MAX >> (64 - bits + is_signed_type(dtype));
    number least = is_signed_type(dtype) ? -(number)most - 1 : 0;
    number nearest = fminl(fmaxl(rintl(value), least), (number)most);
    uint64_t pattern = nearest < 0 ? (uint64_t)(int64_t)nearest : (uint64_t)nearest;
    switch (bits) {
    case 8: ((uint8_t *)data)[index] = (uint8_t)pattern; break;
    case 16: ((uint16_t *)data)[index] = (uint16_t)pattern; break;
    case 32: ((uint32_t *)data)[index] = (uint32_t)pattern; break;
    default: ((uint64_t *)data)[index] = pattern; break;
    }
    return nearest == value;
}

bool store_number(void *data, sl_dtype dtype, size_t index, number value) {
    switch (dtype) {
    case SL_FLOAT32: ((float *)data)[index] = (float)value; break;
    case SL_FLOAT64: ((double *)data)[index] = (double)value; break;
    case SL_FLOAT16: ((uint16_t *)data)[index] = narrow((double)value, 10); break;
    case SL_BFLOAT16: ((uint16_t *)data)[index] = narrow((double)value, 7); break;
    default: return store_integer(data, dtype, index, value);
    }
    return isinf(value) || !isinf(load_number(data, dtype, index));
}
