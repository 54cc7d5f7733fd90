/* An internal view of a tensor of any rank as a product's operand. A vector stays as it is. */
#ifndef SL_OPS_PRODUCT_MATRIX_VIEW_H
#define SL_OPS_PRODUCT_MATRIX_VIEW_H

#include "ops/op.h"

typedef struct sl_matrix_view_params {
    bool batch_inside; /* the input is [rows, batch..., columns] */
    bool transposed;   /* then rows and columns change places */
} sl_matrix_view_params;

extern const sl_op sl_op_matrix_view;

#endif
