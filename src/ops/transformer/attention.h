/* Scaled dot-product attention as one internal operator.
 *
 *     Y = softmax(Q x K' * scale + mask) x V
 *
 * Q is [batch..., queries, depth], K is [batch..., keys, depth] and V is [batch..., keys, width].
 * Batch axes broadcast as in MatMul. The optional fourth input, a float32 mask, broadcasts to
 * [batch..., queries, keys]. Y nests its axes as Q does. */
#ifndef SL_OPS_TRANSFORMER_ATTENTION_H
#define SL_OPS_TRANSFORMER_ATTENTION_H

#include "ops/op.h"

/* The row has no `parse`: whoever makes the node supplies these. */
typedef struct sl_attention_params {
    float scale;
    bool keys_transposed;  /* K is [batch..., depth, keys] */
    bool zero_masked_rows; /* a row of probabilities that is NaN, for any reason, becomes zeros */
} sl_attention_params;

extern const sl_op sl_op_fused_attention;

#endif
