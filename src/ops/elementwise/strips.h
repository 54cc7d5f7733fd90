/* Operands of any stride, a strip at a time and side by side, as the plain kernels take them. */
#ifndef SL_OPS_ELEMENTWISE_STRIPS_H
#define SL_OPS_ELEMENTWISE_STRIPS_H

#include "base/walk.h"
#include "ops/elementwise/pointwise.h"

/* How many elements fit a buffer of SL_NUMBER_STRIP numbers. */
static inline int64_t sl_strip_length(sl_dtype dtype) {
    return (int64_t)(SL_NUMBER_STRIP * sizeof(sl_number) / sl_dtype_bytes(dtype));
}

/* `count` elements from `offset` on, side by side: where they lie, or else in `buffer`. */
const void *sl_strip_fetch(sl_operand from, int64_t offset, int64_t step, int64_t count,
                           sl_number *buffer);

/* That, for the strip at `first` in the row of a walk's operand. A row's strips are taken in order
 * and with one buffer, in which an element that is repeated stays. */
const void *sl_strip_next(sl_operand from, const sl_walk *walk, size_t operand, int64_t first,
                          int64_t count, sl_number *buffer);

/* The type in which the plain kernel gives a function's results for `dtype`, or SL_DTYPE_NONE. */
sl_dtype sl_strip_type(sl_plain function, sl_dtype dtype);

#endif
