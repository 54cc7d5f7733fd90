/* MatMul and Gemm: by the GEMM kernel for float32, and as a plain contraction for other types. */
#include <math.h>

#include "ops/contraction.h"
#include "ops/operands.h"
#include "ops/product.h"
#include "ops/support.h"

typedef struct gemm_params {
    float alpha, beta;
    bool transposes_a, transposes_b;
} gemm_params;

/* Both operators come down to Y = alpha * A x B + beta * addend. */
typedef struct matmul_state {
    int64_t depth, columns;
    int column_axis; /* -1 when B is a vector */

    /* These broadcast to the output, and give where each of its rows starts in an operand. */
    sl_tensor a_rows, b_panels;

    float alpha, beta;
    size_t addend; /* an input, or 0 */
    sl_tensor addend_view;
    bool staged; /* the kernel's finish cannot do it all, so sums go through scratch */
} matmul_state;

static sl_status mismatch(const sl_call *call) {
    return sl_fail(SL_CODE_ARGUMENT, "%s and %s cannot be multiplied as matrices",
                   sl_tensor_text(call->inputs[0]).text, sl_tensor_text(call->inputs[1]).text);
}

static bool has_kernel(const sl_call *call) {
    return call->inputs[0]->dtype == SL_FLOAT32;
}

static sl_status check_types(const sl_call *call) {
    SL_TRY(sl_require_types(call, 0, SL_NUMBERS));
    SL_TRY(sl_require_same_type(call, 1, 0));
    return sl_input_of(call, 2) ? sl_require_same_type(call, 2, 0) : SL_OK;
}

static sl_tensor batch_of(const sl_tensor *operand) {
    sl_tensor batch = *operand;
    batch.rank = (int)sl_max(operand->rank - 2, 0);
    return batch;
}

static sl_status matmul_infer(sl_call *call) {
    matmul_state *state = call->state;
    const sl_tensor *a = call->inputs[0];
    const sl_tensor *b = call->inputs[1];
    SL_TRY(check_types(call));
    if (a->rank == 0 || b->rank == 0 || a->dims[a->rank - 1] != b->dims[sl_max(b->rank - 2, 0)]) {
        return mismatch(call);
    }
    sl_tensor y = batch_of(a);
    sl_tensor b_batch = batch_of(b);
    SL_TRY(sl_status_within(sl_tensor_broadcast(&y, &b_batch), "batch axes"));
    if (a->rank > 1) {
        y.dims[y.rank++] = a->dims[a->rank - 2];
    }
    state->depth = a->dims[a->rank - 1];
    state->columns = b->rank > 1 ? b->dims[b->rank - 1] : 1;
    state->column_axis = b->rank > 1 ? y.rank : -1;
    if (b->rank > 1) {
        y.dims[y.rank++] = state->columns;
    }
    *call->outputs[0] = y;
    return SL_OK;
}

static sl_status gemm_parse(sl_attributes *attributes, void *params) {
    gemm_params *gemm = params;
    gemm->alpha = sl_attribute_float(attributes, "alpha", 1);
    gemm->beta = sl_attribute_float(attributes, "beta", 1);
    gemm->transposes_a = sl_attribute_int(attributes, "transA", 0) != 0;
    gemm->transposes_b = sl_attribute_int(attributes, "transB", 0) != 0;
    if (attributes->opset < 7) { /* it only permits what later opsets always do */
        (void)sl_attribute_int(attributes, "broadcast", 0);
    }
    return SL_OK;
}

/* Swaps the last two axes, if there are two. */
static sl_tensor transposed_if(bool transposes, const sl_tensor *tensor) {
    sl_tensor view = *tensor;
    int last = tensor->rank - 1;
    for (int i = 0; transposes && last > 0 && i < 2; i++) {
        view.dims[last - i] = tensor->dims[last - 1 + i];
        view.strides[last - i] = tensor->strides[last - 1 + i];
    }
    return view;
}

static bool transposes_a(const sl_call *call) {
    const gemm_params *params = call->params;
    return params->transposes_a && call->inputs[0]->rank > 1;
}

static sl_status gemm_infer(sl_call *call) {
    const gemm_params *params = call->params;
    matmul_state *state = call->state;
    sl_tensor a = transposed_if(params->transposes_a, call->inputs[0]);
    sl_tensor b = transposed_if(params->transposes_b, call->inputs[1]);
    const sl_tensor *c = sl_input_of(call, 2);
    SL_TRY(check_types(call));
    if (!sl_dtype_is_float(a.dtype) &&
        (fmodf(params->alpha, 1) != 0 || (c && fmodf(params->beta, 1) != 0))) {
        return sl_fail(SL_CODE_UNSUPPORTED, "for integers, alpha and beta must be whole numbers");
    }
    bool ranks_fit = b.rank == 2 && (call->opset < 29 ? a.rank == 2 : a.rank > 0);
    if (!ranks_fit || a.dims[a.rank - 1] != b.dims[0]) {
        return mismatch(call);
    }
    state->depth = b.dims[0];
    state->columns = b.dims[1];
    state->column_axis = a.rank - 1;
    sl_tensor *y = call->outputs[0];
    *y = a;
    y->dims[state->column_axis] = state->columns;
    if (c && !sl_tensor_broadcasts_to(c, y)) {
        return sl_fail(SL_CODE_ARGUMENT, "C is %s, which cannot be broadcast to %s",
                       sl_tensor_text(c).text, sl_tensor_text(y).text);
    }
    return SL_OK;
}

static sl_layout matmul_layout(const sl_call *call, size_t input) {
    if (!has_kernel(call)) {
        return SL_LAYOUT_ANY;
    }
    return input == 0 ? SL_LAYOUT_ROWS : SL_LAYOUT_PANELS;
}

static sl_layout gemm_layout(const sl_call *call, size_t input) {
    if (!has_kernel(call)) {
        return SL_LAYOUT_ANY;
    }
    if (input == 0) {
        return transposes_a(call) ? SL_LAYOUT_COLUMNS : SL_LAYOUT_ROWS;
    }
    return input == 1 ? SL_LAYOUT_PANELS : SL_LAYOUT_DENSE;
}

static void matmul_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const matmul_state *state = call->state;
    sl_tensor view = *call->inputs[input];
    if (view.rank == 1) {
        view.dims[view.rank] = 1;
        view.strides[view.rank++] = 1;
    }
    int batch_rank = view.rank - 2;
    int matrix_rank = call->inputs[0]->rank > 1 ? 2 : 1; /* in the output */
    *packing = (sl_packing){.view = view,
                            .batch_rank = batch_rank,
                            .output_axis = state->column_axis,
                            .batch_axis = state->column_axis + 1 - matrix_rank - batch_rank,
                            .resumes = sl_tensor_span(&view, 0, batch_rank) == 1};
}

static void gemm_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const gemm_params *params = call->params;
    *packing = (sl_packing){.view = transposed_if(params->transposes_b, call->inputs[input]),
                            .output_axis = call->outputs[0]->rank - 1,
                            .resumes = true};
}

/* Leaves the depth out of the operands, and lines up what remains with the output's axes. */
static void align_operands(sl_call *call, const sl_tensor *a) {
    matmul_state *state = call->state;
    state->a_rows = *a;
    state->a_rows.dims[a->rank - 1] = 1;
    state->a_rows.rank -= state->column_axis < 0;

    sl_tensor *b = &state->b_panels;
    *b = batch_of(call->inputs[1]);
    sl_tensor_set_dense(b);
    for (int axis = 0; axis < b->rank; axis++) {
        b->strides[axis] *= sl_panels_size(call->kernels, state->depth, state->columns);
    }
    for (int added = b->rank == 0 ? 0 : 1 + (a->rank > 1); added > 0; added--) {
        b->dims[b->rank++] = 1;
    }
}

static void take_fused_bias(sl_call *call) {
    matmul_state *state = call->state;
    const sl_tensor *y = call->outputs[0];
    state->beta = 1;
    state->addend = call->fused.bias;
    state->addend_view = (sl_tensor){.rank = y->rank > 0, .strides = {1}};
    state->addend_view.dims[0] = y->rank > 0 ? y->dims[y->rank - 1] : 1;
}

static bool addend_is_row(const matmul_state *state) {
    const sl_tensor *view = &state->addend_view;
    int64_t last = view->rank > 0 ? view->dims[view->rank - 1] : 1;
    return last == state->columns && sl_tensor_count(view) == last && state->beta == 1;
}

static void cut_product(sl_call *call, sl_work *work) {
    matmul_state *state = call->state;
    int64_t count = sl_tensor_count(call->outputs[0]);
    int64_t weights = sl_tensor_count(call->inputs[1]);
    work->flops = 2 * (double)count * (double)state->depth;
    /* With few rows the time goes into reading the weights. */
    work->cost = work->flops + SL_COST_PER_ELEMENT * (double)(count + weights);
    sl_product product = {
        .column_axis = state->column_axis,
        .column_grain = call->kernels->panel_width,
        .row_elements = state->depth,
        .heavy_weights = sl_tensor_count(&state->b_panels) == 1 &&
                         weights > sl_tensor_count(call->inputs[0]) + count,
    };
    sl_product_cut(&product, work);

    state->staged = state->alpha != 1 || (state->addend && !addend_is_row(state));
    int64_t columns = state->column_axis < 0 ? 1 : sl_work_extent(work, state->column_axis);
    int64_t per_row = state->staged ? columns : 0;
    work->scratch_bytes =
        (size_t)(sl_product_tile_rows(work, state->column_axis) * per_row) * sizeof(float);
}

/* Sets one factor of a contraction from an operand whose axis `depth` is summed over. If `stays`,
 * the output has an axis in that place. */
static void set_factor(sl_contraction *product, size_t factor, sl_tensor operand, int depth,
                       bool stays) {
    product->summed[factor] = product->terms;
    product->summed[factor].strides[0] = operand.strides[depth];
    operand.dims[depth] = 1;
    for (int axis = depth; !stays && axis < operand.rank - 1; axis++) {
        operand.dims[axis] = operand.dims[axis + 1];
        operand.strides[axis] = operand.strides[axis + 1];
    }
    operand.rank -= !stays;
    product->kept[factor] = operand;
}

/* Made when needed, so that the state of a float32 product stays small. */
static sl_contraction as_contraction(const sl_call *call) {
    static const gemm_params plain = {.alpha = 1};
    const gemm_params *params = call->op->parse ? call->params : &plain;
    const matmul_state *state = call->state;
    sl_tensor a = transposed_if(params->transposes_a, call->inputs[0]);
    sl_tensor b = transposed_if(params->transposes_b, call->inputs[1]);
    sl_contraction product = {.factor_count = 2,
                              .terms = {.rank = 1, .dims = {state->depth}, .strides = {1}},
                              .alpha = params->alpha,
                              .beta = params->beta,
                              .addend = sl_input_of(call, 2) && params->beta != 0 ? 2 : 0};
    set_factor(&product, 0, a, a.rank - 1, b.rank > 1);
    set_factor(&product, 1, b, (int)sl_max(b.rank - 2, 0), a.rank > 1 && b.rank > 1);
    return product;
}

static sl_status prepare_contraction(const sl_call *call, sl_work *work) {
    sl_contraction product = as_contraction(call);
    sl_contraction_cut(&product, work);
    return SL_OK;
}

static sl_status matmul_prepare(sl_call *call, sl_work *work) {
    if (!has_kernel(call)) {
        return prepare_contraction(call, work);
    }
    matmul_state *state = call->state;
    state->alpha = 1;
    align_operands(call, call->inputs[0]);
    take_fused_bias(call);
    cut_product(call, work);
    return SL_OK;
}

static sl_status gemm_prepare(sl_call *call, sl_work *work) {
    if (!has_kernel(call)) {
        return prepare_contraction(call, work);
    }
    const gemm_params *params = call->params;
    matmul_state *state = call->state;
    sl_tensor a = transposed_if(params->transposes_a, call->inputs[0]);
    state->alpha = params->alpha;
    align_operands(call, &a);
    take_fused_bias(call);
    if (sl_input_of(call, 2) && params->beta != 0) { /* as in BLAS, C is not read if beta is 0 */
        state->beta = params->beta;
        state->addend = 2;
        state->addend_view = *call->inputs[2];
    }
    cut_product(call, work);
    return SL_OK;
}

static void narrow(sl_region *needed, int axis, const sl_region *region, int output_axis) {
    needed->start[axis] = region->start[output_axis];
    needed->count[axis] = region->count[output_axis];
}

static void matmul_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    const sl_tensor *operand = call->inputs[input];
    if (sl_footprint_fused(call, input, region, needed) || operand->rank == 1) {
        return;
    }
    int rank = call->outputs[0]->rank;
    int batch_rank = rank - (call->inputs[0]->rank > 1) - (call->inputs[1]->rank > 1);
    int missing = batch_rank - (operand->rank - 2);
    for (int axis = 0; axis < operand->rank - 2; axis++) {
        if (operand->dims[axis] != 1) {
            narrow(needed, axis, region, axis + missing);
        }
    }
    if (input == 0) {
        narrow(needed, operand->rank - 2, region, batch_rank);
    } else {
        narrow(needed, operand->rank - 1, region, rank - 1);
    }
}

static void gemm_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed) {
    const gemm_params *params = call->params;
    int last = call->outputs[0]->rank - 1;
    if (input == 0) {
        for (int axis = 0; axis < last; axis++) {
            narrow(needed, axis == last - 1 && params->transposes_a ? last : axis, region, axis);
        }
    } else if (input == 1) {
        narrow(needed, !params->transposes_b, region, last);
    } else if (!sl_footprint_fused(call, input, region, needed)) {
        sl_footprint_pointwise(call, input, region, needed);
    }
}

/* Runs a GEMM by way of scratch, then scales it and applies the addend and the finish. */
static void multiply_staged(const sl_job *job, const sl_gemm *gemm, int64_t addend_offset,
                            int64_t addend_stride) {
    const matmul_state *state = job->call->state;
    const sl_finish *finish = &gemm->finish;
    float *sums = job->scratch;
    sl_gemm bare = *gemm;
    bare.c = sums;
    bare.c_stride = gemm->columns;
    bare.finish = (sl_finish){0};
    job->call->kernels->gemm(&bare);

    const float *addend = state->addend ? job->inputs[state->addend] : NULL;
    int64_t step = sl_tensor_stride_in(&state->addend_view, 1, 0);
    for (int64_t m = 0; m < gemm->rows; m++) {
        float *y = gemm->c + m * gemm->c_stride;
        for (int64_t n = 0; n < gemm->columns; n++) {
            float value = state->alpha * sums[m * gemm->columns + n];
            if (addend) {
                value += state->beta * addend[addend_offset + m * addend_stride + n * step];
            }
            y[n] = finish->residual ? value + finish->residual[m * finish->residual_stride + n]
                                    : value;
        }
        if (finish->clamps) {
            job->call->kernels->unary(SL_CLAMP, y, y, gemm->columns, finish->low, finish->high);
        }
    }
}

/* Runs a GEMM whose results start `offset` elements into the output, if it is not the last pass.
 * Either way, has it go on from the pass before. */
static bool run_early_pass(const sl_job *job, sl_gemm *gemm, int64_t offset) {
    const matmul_state *state = job->call->state;
    const sl_depth_pass *pass = job->pass;
    gemm->a += pass->first;
    gemm->partial = pass->first > 0 ? pass->sums + offset : NULL;
    gemm->partial_stride = gemm->c_stride;
    if (pass->first + pass->count == state->depth) {
        return false;
    }
    gemm->c = pass->sums + offset;
    gemm->finish = (sl_finish){0};
    job->call->kernels->gemm(gemm);
    return true;
}

static void multiply_by_kernel(const sl_job *job) {
    const sl_call *call = job->call;
    const matmul_state *state = call->state;
    int64_t depth = job->pass ? job->pass->count : state->depth;
    sl_gemm gemm = {.columns = 1, .tap_count = 1, .tap_depth = depth};
    sl_region rows = job->region;
    int64_t column = 0;
    if (state->column_axis >= 0) {
        column = rows.start[state->column_axis];
        gemm.columns = rows.count[state->column_axis];
        rows.count[state->column_axis] = 1;
    }
    int64_t skipped = (column - job->first_panel * call->kernels->panel_width) * depth;

    const sl_tensor *tensors[] = {call->outputs[0], &state->a_rows, &state->b_panels,
                                  state->addend ? &state->addend_view : NULL};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &rows, tensors, 4); more; more = sl_walk_next(&walk)) {
        gemm.rows = walk.step[2] == 0 ? walk.length : 1; /* those that share one B */
        gemm.a_stride = walk.step[1];
        gemm.c_stride = walk.step[0];
        for (int64_t i = 0; i < walk.length; i += gemm.rows) {
            int64_t offset = walk.offset[0] + i * walk.step[0];
            gemm.a = (const float *)job->inputs[0] + (walk.offset[1] + i * walk.step[1]);
            gemm.panels =
                (const float *)job->inputs[1] + (walk.offset[2] + i * walk.step[2] + skipped);
            gemm.c = (float *)job->outputs[0] + offset;
            gemm.finish = sl_product_finish(job, state->staged ? 0 : state->addend, column, offset,
                                            gemm.c_stride);
            if (job->pass && run_early_pass(job, &gemm, offset)) {
                continue;
            }
            if (state->staged) {
                multiply_staged(job, &gemm, walk.offset[3] + i * walk.step[3], walk.step[3]);
            } else {
                call->kernels->gemm(&gemm);
            }
        }
    }
}

static sl_status matmul_run(const sl_job *job) {
    if (has_kernel(job->call)) {
        multiply_by_kernel(job);
    } else {
        sl_contraction product = as_contraction(job->call);
        sl_contraction_run(&product, job);
    }
    return SL_OK;
}

static const sl_op rows[] = {
    {
        .name = "MatMul",
        .since = 1,
        .min_inputs = 2,
        .max_inputs = 2,
        .traits = SL_OP_FINISHES,
        .state_size = sizeof(matmul_state),
        .infer = matmul_infer,
        .layout = matmul_layout,
        .packing = matmul_packing,
        .prepare = matmul_prepare,
        .footprint = matmul_footprint,
        .run = matmul_run,
    },
    {
        .name = "Gemm",
        .since = 1,
        .min_inputs = 2,
        .max_inputs = 3,
        .traits = SL_OP_FINISHES,
        .params_size = sizeof(gemm_params),
        .state_size = sizeof(matmul_state),
        .parse = gemm_parse,
        .infer = gemm_infer,
        .layout = gemm_layout,
        .packing = gemm_packing,
        .prepare = gemm_prepare,
        .footprint = gemm_footprint,
        .run = matmul_run,
    },
};

SL_OP_FAMILY(matmul, rows);
