/* The table of element types, and conversion through the widest type of each class. */
#include "base/dtype.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

typedef enum type_class {
    OTHER,
    FLOAT,
    SIGNED,
    UNSIGNED
} type_class;

typedef struct type_row {
    const char *name;
    unsigned char bits;
    type_class class;
} type_row;

/* Types without a size are named only so that errors can name them. */
static const type_row types[] = {
    [SL_FLOAT32] = {"float32", 32, FLOAT},  [SL_UINT8] = {"uint8", 8, UNSIGNED},
    [SL_INT8] = {"int8", 8, SIGNED},        [SL_UINT16] = {"uint16", 16, UNSIGNED},
    [SL_INT16] = {"int16", 16, SIGNED},     [SL_INT32] = {"int32", 32, SIGNED},
    [SL_INT64] = {"int64", 64, SIGNED},     [SL_STRING] = {"string", 0, OTHER},
    [SL_BOOL] = {"bool", 8, OTHER},         [SL_FLOAT16] = {"float16", 16, FLOAT},
    [SL_FLOAT64] = {"float64", 64, FLOAT},  [SL_UINT32] = {"uint32", 32, UNSIGNED},
    [SL_UINT64] = {"uint64", 64, UNSIGNED}, [14] = {"complex64", 0, OTHER},
    [15] = {"complex128", 0, OTHER},        [SL_BFLOAT16] = {"bfloat16", 16, FLOAT},
    [17] = {"float8_e4m3fn", 0, OTHER},     [18] = {"float8_e4m3fnuz", 0, OTHER},
    [19] = {"float8_e5m2", 0, OTHER},       [20] = {"float8_e5m2fnuz", 0, OTHER},
    [SL_UINT4] = {"uint4", 4, UNSIGNED},    [SL_INT4] = {"int4", 4, SIGNED},
};

static type_row row_of(sl_dtype dtype) {
    bool listed = (size_t)dtype < SL_COUNT_OF(types) && types[dtype].name;
    return listed ? types[dtype] : (type_row){"unknown", 0, OTHER};
}

const char *sl_dtype_name(sl_dtype dtype) {
    return row_of(dtype).name;
}

size_t sl_dtype_bits(sl_dtype dtype) {
    return row_of(dtype).bits;
}

bool sl_dtype_is_float(sl_dtype dtype) {
    return row_of(dtype).class == FLOAT;
}

bool sl_dtype_is_signed(sl_dtype dtype) {
    return row_of(dtype).class == SIGNED;
}

bool sl_dtype_is_unsigned(sl_dtype dtype) {
    return row_of(dtype).class == UNSIGNED;
}

static float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float widen_half(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    uint32_t rest = (uint32_t)(half & 0x7fff) << 13;
    if ((half & 0x7c00) == 0x7c00) {
        return float_from_bits(sign | 0x7f800000 | rest);
    }
    return float_from_bits(sign | rest) * 0x1p112F; /* rebiases normals and subnormals alike */
}

/* Rounds once, to nearest even, to a 16-bit float with `fraction` stored bits. */
static uint16_t narrow(double value, int fraction) {
    int bias = (1 << (14 - fraction)) - 1;
    unsigned infinity = (unsigned)(2 * bias + 1) << fraction;
    unsigned sign = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value)) {
        return (uint16_t)(sign | infinity | (isnan(value) ? 1U << (fraction - 1) : 0));
    }
    int exponent = value == 0 ? 1 - bias : (int)sl_max(ilogb(value), 1 - bias);
    int64_t significand = llrint(ldexp(fabs(value), fraction - exponent));
    int64_t bits = ((int64_t)(exponent + bias - 1) << fraction) + significand;
    return (uint16_t)(sign | (unsigned)sl_min(bits, infinity));
}

static int64_t truncate_to_int(double value, bool is_unsigned) {
    if (isnan(value)) {
        return 0;
    }
    if (value >= 0x1p63) {
        return !is_unsigned ? INT64_MAX : value >= 0x1p64 ? -1 : (int64_t)(uint64_t)value;
    }
    return value < -0x1p63 ? INT64_MIN : (int64_t)value;
}

enum {
    BLOCK = 128
}; /* elements converted at a time: 2 KiB of stack */

#define EACH(statement)                            \
    for (int64_t i = 0; i < (int64_t)count; i++) { \
        statement;                                 \
    }                                              \
    break

static void load_ints(int64_t *to, const void *from, sl_dtype dtype, int64_t step, size_t count) {
    switch (dtype) {
    case SL_BOOL: EACH(to[i] = ((const uint8_t *)from)[i * step] != 0);
    case SL_UINT8: EACH(to[i] = ((const uint8_t *)from)[i * step]);
    case SL_INT8: EACH(to[i] = (int64_t)((const int8_t *)from)[i * step]);
    case SL_UINT16: EACH(to[i] = ((const uint16_t *)from)[i * step]);
    case SL_INT16: EACH(to[i] = ((const int16_t *)from)[i * step]);
    case SL_UINT32: EACH(to[i] = ((const uint32_t *)from)[i * step]);
    case SL_INT32: EACH(to[i] = ((const int32_t *)from)[i * step]);
    default: EACH(to[i] = ((const int64_t *)from)[i * step]);
    }
}

static void load_floats(double *to, const void *from, sl_dtype dtype, int64_t step, size_t count) {
    const uint16_t *halves = from;
    switch (dtype) {
    case SL_FLOAT16: EACH(to[i] = widen_half(halves[i * step]));
    case SL_BFLOAT16: EACH(to[i] = float_from_bits((uint32_t)halves[i * step] << 16));
    case SL_FLOAT32: EACH(to[i] = ((const float *)from)[i * step]);
    default: EACH(to[i] = ((const double *)from)[i * step]);
    }
}

static void store_ints(void *to, sl_dtype dtype, int64_t step, const int64_t *from, size_t count) {
    switch (dtype == SL_BOOL ? 0 : sl_dtype_bytes(dtype)) {
    case 0: EACH(((uint8_t *)to)[i * step] = from[i] != 0);
    case 1: EACH(((uint8_t *)to)[i * step] = (uint8_t)from[i]);
    case 2: EACH(((uint16_t *)to)[i * step] = (uint16_t)from[i]);
    case 4: EACH(((uint32_t *)to)[i * step] = (uint32_t)from[i]);
    default: EACH(((int64_t *)to)[i * step] = from[i]);
    }
}

static void store_floats(void *to, sl_dtype dtype, int64_t step, const double *from, size_t count) {
    switch (dtype) {
    case SL_FLOAT16: EACH(((uint16_t *)to)[i * step] = narrow(from[i], 10));
    case SL_BFLOAT16: EACH(((uint16_t *)to)[i * step] = narrow(from[i], 7));
    case SL_FLOAT32: EACH(((float *)to)[i * step] = (float)from[i]);
    default: EACH(((double *)to)[i * step] = from[i]);
    }
}

static void convert_block(void *to, sl_dtype to_type, int64_t to_step, const void *from,
                          sl_dtype from_type, int64_t from_step, size_t count) {
    int64_t ints[BLOCK];
    double floats[BLOCK];
    bool from_float = sl_dtype_is_float(from_type);
    if (from_float) {
        load_floats(floats, from, from_type, from_step, count);
    } else {
        load_ints(ints, from, from_type, from_step, count);
    }
    if (sl_dtype_is_float(to_type)) {
        for (size_t i = 0; !from_float && i < count; i++) {
            floats[i] = from_type == SL_UINT64 ? (double)(uint64_t)ints[i] : (double)ints[i];
        }
        store_floats(to, to_type, to_step, floats, count);
    } else {
        for (size_t i = 0; from_float && i < count; i++) {
            ints[i] = to_type == SL_BOOL ? floats[i] != 0
                                         : truncate_to_int(floats[i], to_type == SL_UINT64);
        }
        store_ints(to, to_type, to_step, ints, count);
    }
}

void sl_convert(void *to, sl_dtype to_type, int64_t to_step, const void *from, sl_dtype from_type,
                int64_t from_step, size_t count) {
    int64_t to_bytes = to_step * (int64_t)sl_dtype_bytes(to_type);
    int64_t from_bytes = from_step * (int64_t)sl_dtype_bytes(from_type);
    for (size_t done = 0; done < count; done += BLOCK) {
        convert_block((char *)to + (int64_t)done * to_bytes, to_type, to_step,
                      (const char *)from + (int64_t)done * from_bytes, from_type, from_step,
                      sl_size_min(count - done, BLOCK));
    }
}

int64_t sl_element_as_int(const void *data, sl_dtype dtype, int64_t index) {
    if (dtype == SL_INT64) { /* nearly every shape and index */
        return ((const int64_t *)data)[index];
    }
    int64_t value = 0;
    const char *element = (const char *)data + index * (int64_t)sl_dtype_bytes(dtype);
    convert_block(&value, SL_INT64, 1, element, dtype, 1, 1);
    return value;
}

double sl_element_as_double(const void *data, sl_dtype dtype, int64_t index) {
    double value = 0;
    const char *element = (const char *)data + index * (int64_t)sl_dtype_bytes(dtype);
    convert_block(&value, SL_FLOAT64, 1, element, dtype, 1, 1);
    return value;
}
