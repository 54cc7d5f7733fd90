/* The table of element types, and conversion through the widest type of each class. */
#include "base/dtype.h"

#include <math.h>
#include <string.h>

#include "base/floats.h"
#include "base/numbers.h"

typedef enum type_class {
    OTHER,
    FLOAT,
    SIGNED,
    UNSIGNED,
    TINY_FLOAT,
    TINY_SIGNED,
    TINY_UNSIGNED
} type_class;

typedef struct type_row {
    const char *name;
    unsigned char width;
    type_class class;
} type_row;

/* Types without a size are named only so that errors can name them. */
static const type_row types[] = {
    [SL_FLOAT32] = {"float32", 32, FLOAT},
    [SL_UINT8] = {"uint8", 8, UNSIGNED},
    [SL_INT8] = {"int8", 8, SIGNED},
    [SL_UINT16] = {"uint16", 16, UNSIGNED},
    [SL_INT16] = {"int16", 16, SIGNED},
    [SL_INT32] = {"int32", 32, SIGNED},
    [SL_INT64] = {"int64", 64, SIGNED},
    [SL_STRING] = {"string", 0, OTHER},
    [SL_BOOL] = {"bool", 8, OTHER},
    [SL_FLOAT16] = {"float16", 16, FLOAT},
    [SL_FLOAT64] = {"float64", 64, FLOAT},
    [SL_UINT32] = {"uint32", 32, UNSIGNED},
    [SL_UINT64] = {"uint64", 64, UNSIGNED},
    [14] = {"complex64", 0, OTHER},
    [15] = {"complex128", 0, OTHER},
    [SL_BFLOAT16] = {"bfloat16", 16, FLOAT},
    [SL_FLOAT8_E4M3FN] = {"float8_e4m3fn", 8, TINY_FLOAT},
    [SL_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 8, TINY_FLOAT},
    [SL_FLOAT8_E5M2] = {"float8_e5m2", 8, TINY_FLOAT},
    [SL_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 8, TINY_FLOAT},
    [SL_UINT4] = {"uint4", 4, TINY_UNSIGNED},
    [SL_INT4] = {"int4", 4, TINY_SIGNED},
    [SL_FLOAT4_E2M1] = {"float4_e2m1fn", 4, TINY_FLOAT},
    [SL_FLOAT8_E8M0] = {"float8_e8m0fnu", 8, TINY_FLOAT},
    [SL_UINT2] = {"uint2", 2, TINY_UNSIGNED},
    [SL_INT2] = {"int2", 2, TINY_SIGNED},
    [SL_FLOAT6_E2M3] = {"float6_e2m3fn", 6, TINY_FLOAT},
    [SL_FLOAT6_E3M2] = {"float6_e3m2fn", 6, TINY_FLOAT},
};

static type_row row_of(sl_dtype dtype) {
    bool listed = (size_t)dtype < SL_COUNT_OF(types) && types[dtype].name;
    return listed ? types[dtype] : (type_row){"unknown", 0, OTHER};
}

const char *sl_dtype_name(sl_dtype dtype) {
    return row_of(dtype).name;
}

size_t sl_dtype_bytes(sl_dtype dtype) {
    return (row_of(dtype).width + 7U) / 8;
}

size_t sl_dtype_width(sl_dtype dtype) {
    return row_of(dtype).width;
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

bool sl_dtype_is_tiny_float(sl_dtype dtype) {
    return row_of(dtype).class == TINY_FLOAT;
}

bool sl_dtype_is_tiny_integer(sl_dtype dtype) {
    return row_of(dtype).class == TINY_SIGNED || row_of(dtype).class == TINY_UNSIGNED;
}

sl_levels sl_dtype_levels(sl_dtype dtype) {
    type_row row = row_of(dtype);
    bool is_signed = row.class == SIGNED || row.class == TINY_SIGNED;
    if (row.width > 32 || !(is_signed || row.class == UNSIGNED || row.class == TINY_UNSIGNED)) {
        return (sl_levels){0, 0};
    }
    int64_t count = INT64_C(1) << row.width;
    return is_signed ? (sl_levels){-count / 2, count / 2 - 1} : (sl_levels){0, count - 1};
}

static bool is_real(sl_dtype dtype) {
    return sl_dtype_is_float(dtype) || sl_dtype_is_tiny_float(dtype);
}

/* The value of an integer of up to 8 bits. */
static inline int32_t level_of(uint8_t code, sl_levels levels) {
    int32_t low = (int32_t)levels.low;
    return ((code - low) & (int32_t)(levels.high - levels.low)) + low;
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

static inline int64_t truncate_float32(float value) {
    return fabsf(value) < 0x1p63F ? (int64_t)value : truncate_to_int(value, false);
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
    sl_levels levels = sl_dtype_is_tiny_integer(dtype) ? sl_dtype_levels(dtype) : (sl_levels){0};
    switch (dtype) {
    case SL_UINT4:
    case SL_INT4:
    case SL_UINT2:
    case SL_INT2: EACH(to[i] = level_of(((const uint8_t *)from)[i * step], levels));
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

static void load_halves(double *to, const uint16_t *from, sl_dtype dtype, int64_t step,
                        size_t count) {
    uint16_t halves[BLOCK];
    float floats[BLOCK];
    for (int64_t i = 0; step != 1 && i < (int64_t)count; i++) {
        halves[i] = from[i * step];
    }
    sl_widen_halves(floats, step == 1 ? from : halves, dtype, count);
    for (size_t i = 0; i < count; i++) {
        to[i] = floats[i];
    }
}

static void load_floats(double *to, const void *from, sl_dtype dtype, int64_t step, size_t count) {
    switch (dtype) {
    case SL_FLOAT16:
    case SL_BFLOAT16: load_halves(to, from, dtype, step, count); break;
    case SL_FLOAT32: EACH(to[i] = ((const float *)from)[i * step]);
    case SL_FLOAT64: EACH(to[i] = ((const double *)from)[i * step]);
    default: EACH(to[i] = sl_widen_tiny_float(((const uint8_t *)from)[i * step], dtype));
    }
}

static void store_ints(void *to, sl_dtype dtype, int64_t step, const int64_t *from, size_t count) {
    int64_t mask = UINT8_MAX >> (8 - sl_size_min(sl_dtype_width(dtype), 8));
    switch (dtype == SL_BOOL ? 0 : sl_dtype_bytes(dtype)) {
    case 0: EACH(((uint8_t *)to)[i * step] = from[i] != 0);
    case 1: EACH(((uint8_t *)to)[i * step] = (uint8_t)(from[i] & mask));
    case 2: EACH(((uint16_t *)to)[i * step] = (uint16_t)from[i]);
    case 4: EACH(((uint32_t *)to)[i * step] = (uint32_t)from[i]);
    default: EACH(((int64_t *)to)[i * step] = from[i]);
    }
}

static void store_halves(uint16_t *to, sl_dtype dtype, int64_t step, const double *from,
                         size_t count) {
    uint16_t halves[BLOCK];
    float floats[BLOCK];
    floats[0] = 0; /* the compiler cannot tell that none is read if `count` is 0 */
    for (size_t i = 0; i < count; i++) {
        floats[i] = sl_round_to_odd(from[i]);
    }
    sl_narrow_to_halves(halves, dtype, floats, count);
    for (int64_t i = 0; i < (int64_t)count; i++) {
        to[i * step] = halves[i];
    }
}

static void store_floats(void *to, sl_dtype dtype, int64_t step, const double *from, size_t count,
                         sl_narrowing rounding) {
    switch (dtype) {
    case SL_FLOAT16:
    case SL_BFLOAT16: store_halves(to, dtype, step, from, count); break;
    case SL_FLOAT32: EACH(((float *)to)[i * step] = (float)from[i]);
    case SL_FLOAT64: EACH(((double *)to)[i * step] = from[i]);
    default: EACH(((uint8_t *)to)[i * step] = sl_narrow_to_tiny_float(from[i], dtype, rounding));
    }
}

static void convert_block(void *to, sl_dtype to_type, int64_t to_step, const void *from,
                          sl_dtype from_type, int64_t from_step, size_t count,
                          sl_narrowing rounding) {
    int64_t ints[BLOCK];
    double floats[BLOCK];
    bool from_float = is_real(from_type);
    if (from_float) {
        load_floats(floats, from, from_type, from_step, count);
    } else {
        load_ints(ints, from, from_type, from_step, count);
    }
    if (is_real(to_type)) {
        for (size_t i = 0; !from_float && i < count; i++) {
            floats[i] = from_type == SL_UINT64 ? (double)(uint64_t)ints[i] : (double)ints[i];
        }
        store_floats(to, to_type, to_step, floats, count, rounding);
    } else {
        for (size_t i = 0; from_float && i < count; i++) {
            ints[i] = to_type == SL_BOOL ? floats[i] != 0
                                         : truncate_to_int(floats[i], to_type == SL_UINT64);
        }
        store_ints(to, to_type, to_step, ints, count);
    }
}

static void widen_levels(float *restrict to, const uint8_t *restrict from, sl_levels levels,
                         size_t count) {
    for (size_t i = 0; i < count; i++) {
        to[i] = (float)level_of(from[i], levels);
    }
}

#define PAIR(from, to) ((int)(from) << 8 | (int)(to))
#define FROM(type) ((const type *)from)[i]

/* To int32 or uint8, by way of int32 where that holds a whole block: only then is it vectorised. */
static void truncate_floats(void *to, bool to_bytes, const float *from, size_t count) {
    int32_t whole[BLOCK];
    for (size_t done = 0; done < count; done += BLOCK, from += BLOCK) {
        size_t some = sl_size_min(count - done, BLOCK);
        int32_t any_far = 0;
        for (size_t i = 0; i < some; i++) {
            any_far |= !(fabsf(from[i]) < 0x1p31F);
        }
        for (size_t i = 0; i < some; i++) {
            whole[i] = any_far ? (int32_t)(uint32_t)truncate_float32(from[i]) : (int32_t)from[i];
        }
        for (size_t i = 0; to_bytes && i < some; i++) {
            ((uint8_t *)to)[done + i] = (uint8_t)whole[i];
        }
        for (size_t i = 0; !to_bytes && i < some; i++) {
            ((int32_t *)to)[done + i] = whole[i];
        }
    }
}

/* The pairs that masks, indices and pixels take. False for any other. */
static bool convert_plainly(void *to, sl_dtype to_type, const void *from, sl_dtype from_type,
                            size_t count) {
    uint8_t *flags = to;
    int64_t *longs = to;
    float *floats = to;
    switch (PAIR(from_type, to_type)) {
    case PAIR(SL_BOOL, SL_FLOAT32): EACH(floats[i] = (float)(FROM(uint8_t) != 0));
    case PAIR(SL_INT32, SL_FLOAT32): EACH(floats[i] = (float)FROM(int32_t));
    case PAIR(SL_INT64, SL_FLOAT32): EACH(floats[i] = (float)(double)FROM(int64_t));
    case PAIR(SL_FLOAT64, SL_FLOAT32): EACH(floats[i] = (float)FROM(double));
    case PAIR(SL_FLOAT32, SL_FLOAT64): EACH(((double *)to)[i] = FROM(float));
    case PAIR(SL_FLOAT32, SL_BOOL): EACH(flags[i] = FROM(float) != 0);
    case PAIR(SL_FLOAT16, SL_BOOL): EACH(flags[i] = (FROM(uint16_t) & 0x7fff) != 0);
    case PAIR(SL_BOOL, SL_FLOAT16): EACH(((uint16_t *)to)[i] = FROM(uint8_t) ? 0x3c00 : 0);
    case PAIR(SL_BOOL, SL_BOOL):
    case PAIR(SL_BOOL, SL_UINT8):
    case PAIR(SL_UINT8, SL_BOOL): EACH(flags[i] = FROM(uint8_t) != 0);
    case PAIR(SL_INT32, SL_BOOL): EACH(flags[i] = FROM(int32_t) != 0);
    case PAIR(SL_FLOAT32, SL_INT32):
    case PAIR(SL_FLOAT32, SL_UINT8): truncate_floats(to, to_type == SL_UINT8, from, count); break;
    case PAIR(SL_UINT8, SL_INT64): EACH(longs[i] = FROM(uint8_t));
    case PAIR(SL_INT64, SL_UINT8): EACH(flags[i] = (uint8_t)FROM(int64_t));
    case PAIR(SL_INT64, SL_BOOL): EACH(flags[i] = FROM(int64_t) != 0);
    case PAIR(SL_BOOL, SL_INT64): EACH(longs[i] = FROM(uint8_t) != 0);
    case PAIR(SL_INT32, SL_INT64): EACH(longs[i] = FROM(int32_t));
    case PAIR(SL_FLOAT32, SL_INT64): EACH(longs[i] = truncate_float32(FROM(float)));
    case PAIR(SL_INT64, SL_INT32): EACH(((uint32_t *)to)[i] = (uint32_t)FROM(int64_t));
    default: return false;
    }
    return true;
}

/* Those, and the pairs that weights and half-precision activations take. */
static bool convert_directly(void *to, sl_dtype to_type, const void *from, sl_dtype from_type,
                             size_t count) {
    if (from_type == SL_FLOAT32 && sl_dtype_is_half(to_type)) {
        sl_narrow_to_halves(to, to_type, from, count);
        return true;
    }
    if (convert_plainly(to, to_type, from, from_type, count)) {
        return true;
    }
    if (to_type != SL_FLOAT32) {
        return false;
    }
    if (from_type == SL_FLOAT32) {
        memmove(to, from, count * sizeof(float));
    } else if (sl_dtype_is_half(from_type)) {
        sl_widen_halves(to, from, from_type, count);
    } else if (sl_dtype_bytes(from_type) == 1 && sl_dtype_levels(from_type).high) {
        widen_levels(to, from, sl_dtype_levels(from_type), count);
    } else {
        return false;
    }
    return true;
}

void sl_convert_rounding(void *to, sl_dtype to_type, int64_t to_step, const void *from,
                         sl_dtype from_type, int64_t from_step, size_t count,
                         sl_narrowing rounding) {
    if (count == 0 ||
        (to_step == 1 && from_step == 1 && convert_directly(to, to_type, from, from_type, count))) {
        return;
    }
    int64_t to_bytes = to_step * (int64_t)sl_dtype_bytes(to_type);
    int64_t from_bytes = from_step * (int64_t)sl_dtype_bytes(from_type);
    for (size_t done = 0; done < count; done += BLOCK) {
        convert_block((char *)to + (int64_t)done * to_bytes, to_type, to_step,
                      (const char *)from + (int64_t)done * from_bytes, from_type, from_step,
                      sl_size_min(count - done, BLOCK), rounding);
    }
}

void sl_convert(void *to, sl_dtype to_type, int64_t to_step, const void *from, sl_dtype from_type,
                int64_t from_step, size_t count) {
    sl_convert_rounding(to, to_type, to_step, from, from_type, from_step, count, (sl_narrowing){0});
}

static void unpack_nibbles(uint8_t *restrict to, const uint8_t *restrict from, size_t pairs) {
    for (size_t i = 0; i < pairs; i++) {
        to[2 * i] = from[i] & 0xf;
        to[2 * i + 1] = from[i] >> 4;
    }
}

void sl_unpack_bits(uint8_t *to, const uint8_t *from, size_t first_bit, size_t width,
                    size_t count) {
    size_t done = width == 4 && first_bit == 0 && to != from ? count / 2 * 2 : 0;
    unpack_nibbles(to, from, done / 2);
    for (size_t i = count; i-- > done;) { /* backwards, so as to overwrite only what is done with */
        size_t bit = first_bit + i * width;
        unsigned bits =
            from[bit / 8] | (bit % 8 + width > 8 ? (unsigned)from[bit / 8 + 1] << 8 : 0);
        to[i] = (uint8_t)(bits >> bit % 8 & ((1U << width) - 1));
    }
}

int64_t sl_element_as_int(const void *data, sl_dtype dtype, int64_t index) {
    if (dtype == SL_INT64) { /* nearly every shape and index */
        return ((const int64_t *)data)[index];
    }
    int64_t value = 0;
    const char *element = (const char *)data + index * (int64_t)sl_dtype_bytes(dtype);
    convert_block(&value, SL_INT64, 1, element, dtype, 1, 1, (sl_narrowing){0});
    return value;
}

double sl_element_as_double(const void *data, sl_dtype dtype, int64_t index) {
    double value = 0;
    const char *element = (const char *)data + index * (int64_t)sl_dtype_bytes(dtype);
    convert_block(&value, SL_FLOAT64, 1, element, dtype, 1, 1, (sl_narrowing){0});
    return value;
}
