/* The transposes that are written without knowing a tensor's rank. */
#include "ops/product/matrix_view.h"

static sl_tensor permuted(const sl_call *call) {
    const sl_matrix_view_params *params = call->params;
    const sl_tensor *x = call->inputs[0];
    sl_tensor y = *x;
    int rows = x->rank - 2;
    for (int axis = 0; rows >= 0 && axis < x->rank; axis++) {
        int source = params->transposed && axis >= rows ? 2 * rows + 1 - axis : axis;
        if (params->batch_inside && source <= rows) {
            source = source == rows ? 0 : source + 1;
        }
        y.dims[axis] = x->dims[source];
        y.strides[axis] = x->strides[source];
    }
    return y;
}

static sl_status matrix_infer(sl_call *call) {
    *call->outputs[0] = permuted(call);
    return SL_OK;
}

static bool matrix_view(sl_call *call, size_t output, int64_t *offset) {
    *call->outputs[output] = permuted(call);
    *offset = 0;
    return true;
}

const sl_op sl_op_matrix_view = {
    .name = "MatrixView",
    .domain = "sluice",
    .min_inputs = 1,
    .max_inputs = 1,
    .params_size = sizeof(sl_matrix_view_params),
    .infer = matrix_infer,
    .view = matrix_view,
};
