/* Sums of products of any type, as Einsum defines them. Sums take their terms in row-major
 * order, so regions cannot change them. They are float64 or 64-bit integers; but float32 where two
 * such factors are matrices, for the GEMM kernel. */
#ifndef SL_OPS_PRODUCT_CONTRACTION_H
#define SL_OPS_PRODUCT_CONTRACTION_H

#include "base/walk.h"
#include "ops/op.h"

enum {
    SL_MOST_FACTORS = SL_WALK_OPERANDS - 2 /* a walk also holds the output and the addend */
};

/* Output 0 = alpha * (the sum over `terms` of the product of the first inputs) + beta * addend. */
typedef struct sl_contraction {
    size_t factor_count;
    sl_tensor terms; /* the axes that are summed over, row-major */

    /* Each factor's own strides, along the output's axes and along those of `terms`. Both
     * broadcast, and have a length of 1 where the factor has no such axis. */
    sl_tensor kept[SL_MOST_FACTORS], summed[SL_MOST_FACTORS];

    double alpha, beta; /* whole numbers, if the output holds integers */
    size_t addend;      /* an input that broadcasts to the output, or 0 */
} sl_contraction;

void sl_contraction_cut(const sl_contraction *contraction, sl_work *work);
void sl_contraction_run(const sl_contraction *contraction, const sl_job *job);

#endif
