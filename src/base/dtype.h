/* Element types, and conversion between them. */
#ifndef SL_BASE_DTYPE_H
#define SL_BASE_DTYPE_H

#include <stdbool.h>

#include "sluice/value.h"

/* Bytes in one element; 0 for types that are not a whole number of bytes. Operators only ever see
 * types that are. */
static inline size_t sl_dtype_bytes(sl_dtype dtype) {
    return sl_dtype_bits(dtype) / 8;
}

bool sl_dtype_is_float(sl_dtype dtype);
bool sl_dtype_is_signed(sl_dtype dtype);   /* signed integers */
bool sl_dtype_is_unsigned(sl_dtype dtype); /* unsigned integers, not bool */

/* Converts `count` elements with the meaning of ONNX's Cast. Steps are in elements. Floats go to
 * integers by truncation, saturating at the ends of 64 bits, with NaN as 0; integers wrap. */
void sl_convert(void *to, sl_dtype to_type, int64_t to_step, const void *from, sl_dtype from_type,
                int64_t from_step, size_t count);

/* Element `index` of an array of any type. */
int64_t sl_element_as_int(const void *data, sl_dtype dtype, int64_t index);
double sl_element_as_double(const void *data, sl_dtype dtype, int64_t index);

#endif
