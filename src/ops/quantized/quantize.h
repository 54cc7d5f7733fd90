/* What planning needs to know of the operators of linear quantisation. */
#ifndef SL_OPS_QUANTIZED_QUANTIZE_H
#define SL_OPS_QUANTIZED_QUANTIZE_H

#include "ops/op.h"

/* The state of QuantizeLinear and DequantizeLinear, once inferred. */
typedef struct sl_linear_state {
    /* The shape of the scale and the zero point, with the output's rank; rank 0 for just one. */
    sl_tensor scales;
    int axis;
    bool is_blocked;
    int64_t block;      /* 1 if not blocked */
    sl_dtype precision; /* of QuantizeLinear's division */
} sl_linear_state;

/* QuantizeLinear with one scale, and no attributes. */
sl_call sl_quantize_call(void);

extern const sl_op *const sl_op_dynamic_quantize;

/* Internal: a few numbers, found by many threads, that give DynamicQuantizeLinear the same scale
 * and zero point as the input would. */
extern const sl_op sl_op_ranges;

#endif
