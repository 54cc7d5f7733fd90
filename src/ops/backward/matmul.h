/* The gradients of MatMul and Gemm. */
#ifndef SL_OPS_BACKWARD_MATMUL_H
#define SL_OPS_BACKWARD_MATMUL_H

#include "ops/product/matrices.h"

/* For Y = alpha * A x B + beta * C. */
void sl_product_gradient(sl_backward *b, const sl_matrices *matrices, float alpha, float beta);

#endif
