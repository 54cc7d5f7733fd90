/* Shapes, cuts and footprints of matrix products. */
#include "ops/product/matrices.h"

#include "ops/product/product.h"

sl_tensor sl_transposed_if(bool transposes, const sl_tensor *tensor) {
    sl_tensor view = *tensor;
    int last = tensor->rank - 1;
    for (int i = 0; transposes && last > 0 && i < 2; i++) {
        view.dims[last - i] = tensor->dims[last - 1 + i];
        view.strides[last - i] = tensor->strides[last - 1 + i];
    }
    return view;
}

sl_status sl_matrices_mismatch(const sl_call *call, size_t b) {
    return sl_fail(SL_CODE_ARGUMENT, "%s and %s cannot be multiplied as matrices",
                   sl_tensor_text(call->inputs[0]).text, sl_tensor_text(call->inputs[b]).text);
}

static sl_tensor batch_of(const sl_tensor *operand) {
    sl_tensor batch = *operand;
    batch.rank = (int)sl_max(operand->rank - 2, 0);
    return batch;
}

sl_status sl_matrices_infer(sl_matrices *matrices, sl_call *call, size_t b) {
    sl_tensor left = sl_transposed_if(matrices->transposes_a, call->inputs[0]);
    sl_tensor right = sl_transposed_if(matrices->transposes_b, call->inputs[b]);
    if (left.rank == 0 || right.rank == 0 ||
        left.dims[left.rank - 1] != right.dims[sl_max(right.rank - 2, 0)]) {
        return sl_matrices_mismatch(call, b);
    }
    sl_tensor y = batch_of(&left);
    sl_tensor b_batch = batch_of(&right);
    SL_TRY(sl_status_within(sl_tensor_broadcast(&y, &b_batch), "batch axes"));
    if (left.rank > 1) {
        y.dims[y.rank++] = left.dims[left.rank - 2];
    }
    matrices->depth = left.dims[left.rank - 1];
    matrices->columns = right.rank > 1 ? right.dims[right.rank - 1] : 1;
    matrices->column_axis = right.rank > 1 ? y.rank : -1;
    if (right.rank > 1) {
        y.dims[y.rank++] = matrices->columns;
    }
    *call->outputs[0] = y;
    return SL_OK;
}

sl_layout sl_matrices_layout_of_a(const sl_matrices *matrices, const sl_call *call) {
    return matrices->transposes_a && call->inputs[0]->rank > 1 ? SL_LAYOUT_COLUMNS : SL_LAYOUT_ROWS;
}

sl_packing sl_matrices_packing(const sl_matrices *matrices, const sl_call *call, size_t b) {
    sl_tensor view = sl_transposed_if(matrices->transposes_b, call->inputs[b]);
    if (view.rank == 1) {
        view.dims[view.rank] = 1;
        view.strides[view.rank++] = 1;
    }
    int batch_rank = view.rank - 2;
    int matrix_rank = call->inputs[0]->rank > 1 ? 2 : 1; /* in the output */
    return (sl_packing){.view = view,
                        .batch_rank = batch_rank,
                        .output_axis = matrices->column_axis,
                        .batch_axis = matrices->column_axis + 1 - matrix_rank - batch_rank,
                        .resumes = sl_tensor_span(&view, 0, batch_rank) == 1};
}

/* Leaves the depth out of the operands, and lines up what remains with the output's axes. */
void sl_matrices_align(sl_matrices *matrices, const sl_call *call, size_t b) {
    int rank = call->inputs[0]->rank;
    matrices->a_rows = sl_transposed_if(matrices->transposes_a, call->inputs[0]);
    matrices->a_rows.dims[rank - 1] = 1;
    matrices->a_rows.rank -= matrices->column_axis < 0;

    sl_tensor *numbers = &matrices->b_numbers;
    *numbers = batch_of(call->inputs[b]);
    sl_tensor_set_dense(numbers);
    for (int added = numbers->rank == 0 ? 0 : 1 + (rank > 1); added > 0; added--) {
        numbers->dims[numbers->rank++] = 1;
    }
}

void sl_matrices_cut(const sl_matrices *matrices, const sl_call *call, size_t b, bool copies_a,
                     sl_work *work) {
    int64_t count = sl_tensor_count(call->outputs[0]);
    int64_t weights = sl_tensor_count(call->inputs[b]);
    work->flops = 2 * (double)count * (double)matrices->depth;
    /* With few rows the time goes into reading the weights. */
    work->cost = work->flops + SL_COST_PER_ELEMENT * (double)(count + weights);
    /* 8-bit weights take a quarter of the room of the floats that the product is among. */
    int64_t weights_to_a_float = sl_dtype_bytes(call->inputs[b]->dtype) == 1 ? 4 : 1;
    sl_product product = {
        .column_axis = matrices->column_axis,
        .column_grain = call->kernels->panel_width,
        .row_elements = matrices->depth,
        .heavy_weights = sl_tensor_count(&matrices->b_numbers) == 1 &&
                         weights / weights_to_a_float > sl_tensor_count(call->inputs[0]) + count,
        .copies_input = copies_a,
    };
    sl_product_cut(&product, work);
}

static void narrow(sl_region *needed, int axis, const sl_region *region, int output_axis) {
    needed->start[axis] = region->start[output_axis];
    needed->count[axis] = region->count[output_axis];
}

void sl_matrices_footprint(const sl_matrices *matrices, const sl_call *call, size_t input,
                           const sl_region *region, sl_region *needed) {
    const sl_tensor *operand = call->inputs[input];
    if (operand->rank == 1) {
        return;
    }
    int rank = call->outputs[0]->rank;
    int batch_rank = rank - (call->inputs[0]->rank > 1) - (matrices->column_axis >= 0);
    int missing = batch_rank - (operand->rank - 2);
    for (int axis = 0; axis < operand->rank - 2; axis++) {
        if (operand->dims[axis] != 1) {
            narrow(needed, axis, region, axis + missing);
        }
    }
    if (input == 0) {
        narrow(needed, operand->rank - 2 + matrices->transposes_a, region, batch_rank);
    } else {
        narrow(needed, operand->rank - 1 - matrices->transposes_b, region, rank - 1);
    }
}

sl_region sl_matrices_rows(const sl_matrices *matrices, const sl_region *region, int64_t *column,
                           int64_t *columns) {
    int axis = matrices->column_axis;
    sl_region rows = *region;
    *column = axis < 0 ? 0 : rows.start[axis];
    *columns = axis < 0 ? 1 : rows.count[axis];
    if (axis >= 0) {
        rows.count[axis] = 1;
    }
    return rows;
}
