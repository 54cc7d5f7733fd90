/* The calls that take a plan between half precision and float32. Each has one input. */
#ifndef SL_OPS_ELEMENTWISE_CAST_H
#define SL_OPS_ELEMENTWISE_CAST_H

#include "ops/op.h"

/* A Cast to float32, float16 or bfloat16. */
sl_call sl_cast_call(sl_dtype to);

/* Rounds float32 to the values that float16 or bfloat16 can hold. */
sl_call sl_nearest_half_call(sl_dtype half);

/* The type that a call of Cast or CastLike gives; SL_DTYPE_NONE for other operators. */
sl_dtype sl_cast_target(const sl_call *call);

#endif
