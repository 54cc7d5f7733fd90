/* Two operands of one type, a strip at a time and without widening, in loops that the compiler
 * vectorises. */
#ifndef SL_OPS_ELEMENTWISE_STRIPS_H
#define SL_OPS_ELEMENTWISE_STRIPS_H

#include "ops/elementwise/pointwise.h"

/* `count` elements from `offset` on, side by side: where they lie, or else in `buffer`. */
const void *sl_strip_fetch(sl_operand from, int64_t offset, int64_t step, int64_t count,
                           sl_number *buffer);

/* Whether sl_strip_compute takes a function and a type. */
bool sl_strip_computes(sl_function function, sl_dtype dtype);

/* `y` may be an operand. */
void sl_strip_compute(sl_function function, sl_dtype dtype, void *y, const void *a, const void *b,
                      int64_t count);

typedef enum sl_relation {
    SL_IS_EQUAL,
    SL_IS_LESS,
    SL_IS_AT_MOST
} sl_relation;

/* For float32, float64, int32, int64 and uint64. */
void sl_strip_compare(sl_relation relation, sl_dtype dtype, uint8_t *restrict y, const void *a,
                      const void *b, int64_t count);

#endif
