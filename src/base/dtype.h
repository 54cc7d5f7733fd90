/* Element types, and conversion between them. */
#ifndef SL_BASE_DTYPE_H
#define SL_BASE_DTYPE_H

#include <stdbool.h>

#include "sluice/value.h"

/* The bits that carry an element's value, which are all that an ONNX file keeps of it. */
size_t sl_dtype_width(sl_dtype dtype);

/* The types that have arithmetic. */
bool sl_dtype_is_float(sl_dtype dtype);
bool sl_dtype_is_signed(sl_dtype dtype);   /* signed integers */
bool sl_dtype_is_unsigned(sl_dtype dtype); /* unsigned integers, not bool */

/* Those that are only moved and converted: floats of up to 8 bits, and integers of fewer. */
bool sl_dtype_is_tiny_float(sl_dtype dtype);
bool sl_dtype_is_tiny_integer(sl_dtype dtype);

static inline bool sl_dtype_is_half(sl_dtype dtype) {
    return dtype == SL_FLOAT16 || dtype == SL_BFLOAT16;
}

typedef struct sl_levels {
    int64_t low, high;
} sl_levels;

/* The range of an integer type of up to 32 bits, tiny or not. Both ends are 0 for other types. */
sl_levels sl_dtype_levels(sl_dtype dtype);

/* Which power of two a float8_e8m0fnu takes. */
typedef enum sl_power {
    SL_POWER_ABOVE,
    SL_POWER_BELOW,
    SL_POWER_NEAREST
} sl_power;

/* How numbers become 8-bit floats. Zeroed, it is Cast's default. */
typedef struct sl_narrowing {
    bool overflows;       /* beyond the range is infinity or NaN, rather than the range's end */
    bool infinity_is_nan; /* in the types that have one zero, even if nothing else overflows */
    sl_power powers;
} sl_narrowing;

/* Converts `count` elements with the meaning of ONNX's Cast. Steps are in elements. Floats go to
 * integers by truncation, saturating at the ends of 64 bits, with NaN as 0; integers wrap. */
void sl_convert(void *to, sl_dtype to_type, int64_t to_step, const void *from, sl_dtype from_type,
                int64_t from_step, size_t count);
void sl_convert_rounding(void *to, sl_dtype to_type, int64_t to_step, const void *from,
                         sl_dtype from_type, int64_t from_step, size_t count,
                         sl_narrowing rounding);

/* Gives a byte to each of `count` elements of `width` bits, which are packed from the low bits up
 * and begin at bit `first_bit` of `from`. If that is 0, `to` may be `from`. */
void sl_unpack_bits(uint8_t *to, const uint8_t *from, size_t first_bit, size_t width, size_t count);

/* Element `index` of an array of any type. */
int64_t sl_element_as_int(const void *data, sl_dtype dtype, int64_t index);
double sl_element_as_double(const void *data, sl_dtype dtype, int64_t index);

#endif
