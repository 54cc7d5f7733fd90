/* Einsum, for the planner, which takes it apart. */
#ifndef SL_OPS_PRODUCT_EINSUM_H
#define SL_OPS_PRODUCT_EINSUM_H

#include "ops/product/contraction.h"

/* A label is a letter's code, or else the place of one of the ellipsis's axes, counted back from
 * its last. */
enum {
    SL_LABEL_COUNT = 'z' + 1
};

typedef struct sl_subscripts {
    uint8_t labels[SL_MAX_RANK];
    int count;
    bool has_ellipsis;
    int before_ellipsis; /* how many of the labels */
} sl_subscripts;

typedef struct sl_equation {
    sl_subscripts inputs[SL_MOST_FACTORS], output;
    size_t input_count;
} sl_equation;

extern const sl_op *const sl_op_einsum; /* its parameters are an sl_equation */

/* Of an inferred call: its equation with a label for every axis, and a label's length. */
sl_equation sl_einsum_spelled_out(const sl_call *call);
int64_t sl_einsum_length(const sl_call *call, int label);

#endif
