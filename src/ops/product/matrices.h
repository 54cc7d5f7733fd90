/* The shapes of a product of two operands, as MatMul and Gemm take them, whatever their types. */
#ifndef SL_OPS_PRODUCT_MATRICES_H
#define SL_OPS_PRODUCT_MATRICES_H

#include "ops/op.h"

/* As NumPy's matmul has them, once the operands have been transposed where that is asked for. */
typedef struct sl_matrices {
    bool transposes_a, transposes_b;
    int64_t depth, columns;
    int column_axis; /* of the output; -1 when B is a vector */

    /* These broadcast to the output, and give where each of its rows starts in A, and the number of
     * its matrix of B. Set by sl_matrices_align. */
    sl_tensor a_rows, b_numbers;
} sl_matrices;

/* Swaps the last two axes, if there are two. */
sl_tensor sl_transposed_if(bool transposes, const sl_tensor *tensor);

/* Input 0 is A, and input `b` is B. */
sl_status sl_matrices_mismatch(const sl_call *call, size_t b);

/* `transposes_a` and `transposes_b` must be set. Output 0 gets its dimensions, and A's type. */
sl_status sl_matrices_infer(sl_matrices *matrices, sl_call *call, size_t b);

sl_layout sl_matrices_layout_of_a(const sl_matrices *matrices, const sl_call *call);
sl_packing sl_matrices_packing(const sl_matrices *matrices, const sl_call *call, size_t b);

/* Once strides are settled. */
void sl_matrices_align(sl_matrices *matrices, const sl_call *call, size_t b);

/* Sets the cost and the cuts. */
void sl_matrices_cut(const sl_matrices *matrices, const sl_call *call, size_t b, bool copies_a,
                     sl_work *work);

/* Of input 0, or else of B. */
void sl_matrices_footprint(const sl_matrices *matrices, const sl_call *call, size_t input,
                           const sl_region *region, sl_region *needed);

/* A region without its columns, which are given apart. */
sl_region sl_matrices_rows(const sl_matrices *matrices, const sl_region *region, int64_t *column,
                           int64_t *columns);

#endif
