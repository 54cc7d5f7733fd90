/* MatMul and Gemm: by the GEMM kernel for float32, and as a plain contraction for other types. */
#include <math.h>

#include "ops/backward/matmul.h"
#include "ops/gradient.h"
#include "ops/operands.h"
#include "ops/product/contraction.h"
#include "ops/product/matrices.h"
#include "ops/product/product.h"
#include "ops/support.h"

typedef struct gemm_params {
    float alpha, beta;
    bool transposes_a, transposes_b;
} gemm_params;

/* Both operators come down to Y = alpha * A x B + beta * addend. */
typedef struct matmul_state {
    sl_matrices matrices;
    float alpha, beta;
    size_t addend; /* an input, or 0 */
    sl_tensor addend_view;
    bool staged; /* the kernel's finish cannot do it all, so sums go through scratch */
} matmul_state;

static bool has_kernel(const sl_call *call) {
    return call->inputs[0]->dtype == SL_FLOAT32;
}

static sl_status check_types(const sl_call *call) {
    SL_TRY(sl_require_types(call, 0, SL_NUMBERS));
    SL_TRY(sl_require_same_type(call, 1, 0));
    return sl_input_of(call, 2) ? sl_require_same_type(call, 2, 0) : SL_OK;
}

static sl_status matmul_infer(sl_call *call) {
    matmul_state *state = call->state;
    SL_TRY(check_types(call));
    return sl_matrices_infer(&state->matrices, call, 1);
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

static sl_status gemm_infer(sl_call *call) {
    const gemm_params *params = call->params;
    matmul_state *state = call->state;
    const sl_tensor *a = call->inputs[0];
    const sl_tensor *c = sl_input_of(call, 2);
    SL_TRY(check_types(call));
    if (!sl_dtype_is_float(a->dtype) &&
        (fmodf(params->alpha, 1) != 0 || (c && fmodf(params->beta, 1) != 0))) {
        return sl_fail(SL_CODE_UNSUPPORTED, "for integers, alpha and beta must be whole numbers");
    }
    if (call->inputs[1]->rank != 2 || (call->opset < 29 && a->rank != 2)) {
        return sl_matrices_mismatch(call, 1);
    }
    state->matrices.transposes_a = params->transposes_a;
    state->matrices.transposes_b = params->transposes_b;
    SL_TRY(sl_matrices_infer(&state->matrices, call, 1));
    const sl_tensor *y = call->outputs[0];
    if (c && !sl_tensor_broadcasts_to(c, y)) {
        return sl_fail(SL_CODE_ARGUMENT, "C is %s, which cannot be broadcast to %s",
                       sl_tensor_text(c).text, sl_tensor_text(y).text);
    }
    return SL_OK;
}

static sl_layout matmul_layout(const sl_call *call, size_t input) {
    const matmul_state *state = call->state;
    if (!has_kernel(call)) {
        return SL_LAYOUT_ANY;
    }
    if (input == 0) {
        return sl_matrices_layout_of_a(&state->matrices, call);
    }
    return input == 1 ? SL_LAYOUT_PANELS : SL_LAYOUT_DENSE;
}

static void matmul_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const matmul_state *state = call->state;
    *packing = sl_matrices_packing(&state->matrices, call, input);
    packing->takes_halves = true;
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
    return last == state->matrices.columns && sl_tensor_count(view) == last && state->beta == 1;
}

static void cut_product(sl_call *call, sl_work *work) {
    matmul_state *state = call->state;
    int axis = state->matrices.column_axis;
    sl_matrices_align(&state->matrices, call, 1);
    sl_matrices_cut(&state->matrices, call, 1, false, work);

    state->staged = state->alpha != 1 || (state->addend && !addend_is_row(state));
    int64_t columns = axis < 0 ? 1 : sl_work_extent(work, axis);
    int64_t sums = state->staged ? sl_product_tile_rows(work, axis) * columns : 0;
    work->scratch_bytes = sl_product_scratch_bytes(call, (size_t)sums * sizeof(float));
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
    sl_tensor a = sl_transposed_if(params->transposes_a, call->inputs[0]);
    sl_tensor b = sl_transposed_if(params->transposes_b, call->inputs[1]);
    sl_contraction product = {.factor_count = 2,
                              .terms = {.rank = 1, .dims = {state->matrices.depth}, .strides = {1}},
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
    state->alpha = params->alpha;
    take_fused_bias(call);
    if (sl_input_of(call, 2) && params->beta != 0) { /* as in BLAS, C is not read if beta is 0 */
        state->beta = params->beta;
        state->addend = 2;
        state->addend_view = *call->inputs[2];
    }
    cut_product(call, work);
    return SL_OK;
}

static void matmul_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    const matmul_state *state = call->state;
    if (input < 2) {
        sl_matrices_footprint(&state->matrices, call, input, region, needed);
    } else if (!sl_footprint_fused(call, input, region, needed)) {
        sl_footprint_pointwise(call, input, region, needed);
    }
}

/* Runs a GEMM by way of scratch, then scales it and applies the addend and the finish. */
static void multiply_staged(const sl_job *job, const sl_gemm *gemm, int64_t panels,
                            int64_t addend_offset, int64_t addend_stride) {
    const matmul_state *state = job->call->state;
    const sl_finish *finish = &gemm->finish;
    float *sums = sl_product_scratch(job);
    sl_gemm bare = *gemm;
    bare.c = sums;
    bare.c_stride = gemm->columns;
    bare.finish = (sl_finish){0};
    sl_product_multiply(job, &bare, panels, 0);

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
static bool run_early_pass(const sl_job *job, sl_gemm *gemm, int64_t panels, int64_t offset) {
    const matmul_state *state = job->call->state;
    const sl_depth_pass *pass = job->pass;
    gemm->a += pass->first;
    gemm->partial = pass->first > 0 ? pass->sums + offset : NULL;
    gemm->partial_stride = gemm->c_stride;
    if (pass->first + pass->count == state->matrices.depth) {
        return false;
    }
    gemm->c = pass->sums + offset;
    gemm->finish = (sl_finish){0};
    sl_product_multiply(job, gemm, panels,
                        sl_product_following(job, gemm, state->matrices.column_axis));
    return true;
}

static void multiply_by_kernel(const sl_job *job) {
    const sl_call *call = job->call;
    const matmul_state *state = call->state;
    const sl_matrices *matrices = &state->matrices;
    int64_t depth = job->pass ? job->pass->count : matrices->depth;
    sl_gemm gemm = {.tap_count = 1, .tap_depth = depth};
    int64_t column = 0;
    sl_region rows = sl_matrices_rows(matrices, &job->region, &column, &gemm.columns);
    int64_t skipped = (column - job->first_panel * call->kernels->panel_width) * depth;
    int64_t matrix_size = sl_panels_size(call->kernels, depth, matrices->columns);

    const sl_tensor *tensors[] = {call->outputs[0], &matrices->a_rows, &matrices->b_numbers,
                                  state->addend ? &state->addend_view : NULL};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &rows, tensors, 4); more; more = sl_walk_next(&walk)) {
        gemm.rows = walk.step[2] == 0 ? walk.length : 1; /* those that share one B */
        gemm.a_stride = walk.step[1];
        gemm.c_stride = walk.step[0];
        for (int64_t i = 0; i < walk.length; i += gemm.rows) {
            int64_t offset = walk.offset[0] + i * walk.step[0];
            gemm.a = (const float *)job->inputs[0] + (walk.offset[1] + i * walk.step[1]);
            int64_t panels = (walk.offset[2] + i * walk.step[2]) * matrix_size + skipped;
            gemm.c = (float *)job->outputs[0] + offset;
            gemm.finish = sl_product_finish(job, state->staged ? 0 : state->addend, column, offset,
                                            gemm.c_stride);
            if (job->pass && run_early_pass(job, &gemm, panels, offset)) {
                continue;
            }
            if (state->staged) {
                multiply_staged(job, &gemm, panels, walk.offset[3] + i * walk.step[3],
                                walk.step[3]);
            } else {
                sl_product_multiply(job, &gemm, panels,
                                    sl_product_following(job, &gemm, matrices->column_axis));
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

static void matmul_gradient(sl_backward *b) {
    const matmul_state *state = b->call->state;
    sl_product_gradient(b, &state->matrices, 1, 1);
}

static void gemm_gradient(sl_backward *b) {
    const gemm_params *params = b->call->params;
    const matmul_state *state = b->call->state;
    sl_product_gradient(b, &state->matrices, params->alpha, params->beta);
}

static const sl_op rows[] = {
    {
        .name = "MatMul",
        .since = 1,
        .min_inputs = 2,
        .max_inputs = 2,
        .traits = SL_OP_FINISHES | SL_OP_IN_FLOAT32,
        .state_size = sizeof(matmul_state),
        .infer = matmul_infer,
        .layout = matmul_layout,
        .packing = matmul_packing,
        .prepare = matmul_prepare,
        .footprint = matmul_footprint,
        .run = matmul_run,
        .gradient = matmul_gradient,
    },
    {
        .name = "Gemm",
        .since = 1,
        .min_inputs = 2,
        .max_inputs = 3,
        .traits = SL_OP_FINISHES | SL_OP_IN_FLOAT32,
        .params_size = sizeof(gemm_params),
        .state_size = sizeof(matmul_state),
        .parse = gemm_parse,
        .infer = gemm_infer,
        .layout = matmul_layout,
        .packing = matmul_packing,
        .prepare = gemm_prepare,
        .footprint = matmul_footprint,
        .run = matmul_run,
        .gradient = gemm_gradient,
    },
};

SL_OP_FAMILY(matmul, rows);
