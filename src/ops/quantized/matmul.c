/* Matrix products of 8-bit integers: MatMulInteger, QLinearMatMul, and ONNX Runtime's
 * MatMulIntegerToFloat and QGemm. */
#include "base/walk.h"
#include "ops/product/matrices.h"
#include "ops/product/product.h"
#include "ops/quantized/operands.h"
#include "ops/support.h"

enum {
    MOST_COLUMNS = 4096 /* in a tile: each has a zero point and a scale in scratch */
};

/* What a walk over the output's rows moves through. */
enum {
    Y,
    A,
    B,
    A_ZERO,
    A_SCALE,
    B_ZERO,
    B_SCALE,
    OFFSET,
    OPERAND_COUNT
};

typedef struct qgemm_params {
    float alpha;
    bool transposes_a, transposes_b;
} qgemm_params;

typedef struct integer_state {
    sl_matrices matrices;
    float alpha;
    sl_tensor
        views[OFFSET - A_ZERO]; /* of the zero points and scales; they broadcast to the output */

    /* In scratch. */
    size_t staged, row_zeros, column_zeros, column_floats, sums;
} integer_state;

static sl_status qgemm_parse(sl_attributes *attributes, void *params) {
    qgemm_params *gemm = params;
    gemm->alpha = sl_attribute_float(attributes, "alpha", 1);
    gemm->transposes_a = sl_attribute_int(attributes, "transA", 0) != 0;
    gemm->transposes_b = sl_attribute_int(attributes, "transB", 0) != 0;
    return SL_OK;
}

/* A zero point or a scale is single, or has one element for each row of A or column of B. */
static sl_status align_parameter(sl_call *call, int place, size_t input) {
    integer_state *state = call->state;
    const sl_matrices *matrices = &state->matrices;
    sl_tensor *view = &state->views[place - A_ZERO];
    *view = (sl_tensor){0};
    if (sl_role_is_single(call, input)) {
        return SL_OK;
    }
    bool of_rows = place < B_ZERO;
    sl_tensor lines =
        of_rows ? sl_transposed_if(matrices->transposes_a, call->inputs[0])
                : sl_transposed_if(matrices->transposes_b, call->inputs[sl_roles_of(call)->b]);
    lines.dims[sl_max(lines.rank - (of_rows ? 1 : 2), 0)] = 1;
    *view = *call->inputs[input];
    if (of_rows && view->rank == 1) {
        view->dims[view->rank++] = 1;
    }
    if (!sl_tensor_broadcasts_to(view, &lines)) {
        return sl_fail(
            SL_CODE_ARGUMENT, "input %zu is %s; it must have one element, or one for each %s",
            input, sl_tensor_text(call->inputs[input]).text, of_rows ? "row of A" : "column of B");
    }
    if (of_rows && matrices->column_axis < 0) { /* the output has no axis for a vector */
        view->rank--;
    } else if (!of_rows && call->inputs[0]->rank == 1 && view->rank > 1) {
        view->rank--;
        view->dims[view->rank - 1] = view->dims[view->rank];
    }
    sl_tensor_set_dense(view);
    return SL_OK;
}

static sl_status infer_product(sl_call *call) {
    integer_state *state = call->state;
    const sl_roles *roles = sl_roles_of(call);
    SL_TRY(sl_matrices_infer(&state->matrices, call, roles->b));
    call->outputs[0]->dtype = sl_quantized_type(call, 0);
    SL_TRY(align_parameter(call, A_ZERO, roles->a_zero));
    SL_TRY(align_parameter(call, A_SCALE, roles->a_scale));
    SL_TRY(align_parameter(call, B_ZERO, roles->b_zero));
    return align_parameter(call, B_SCALE, roles->b_scale);
}

static sl_status matmul_infer(sl_call *call) {
    integer_state *state = call->state;
    state->alpha = 1;
    SL_TRY(sl_quantized_check(call));
    return infer_product(call);
}

static sl_status to_float_infer(sl_call *call) {
    const integer_state *state = call->state;
    const sl_roles *roles = sl_roles_of(call);
    if (!sl_role_is_single(call, roles->a_scale) && call->inputs[roles->a_scale]->rank == 1) {
        return sl_fail(SL_CODE_UNSUPPORTED, "a list of scales for A is not supported");
    }
    SL_TRY(matmul_infer(call));
    const sl_tensor *bias = sl_role(call, roles->bias);
    if (bias && (bias->rank != 1 || bias->dims[0] != state->matrices.columns)) {
        return sl_fail(SL_CODE_ARGUMENT, "the bias is %s; it must list %" PRId64 " columns",
                       sl_tensor_text(bias).text, state->matrices.columns);
    }
    return SL_OK;
}

static sl_status qgemm_infer(sl_call *call) {
    const qgemm_params *params = call->params;
    integer_state *state = call->state;
    const sl_roles *roles = sl_roles_of(call);
    SL_TRY(sl_quantized_check(call));
    if (call->inputs[0]->rank != 2 || call->inputs[roles->b]->rank != 2) {
        return sl_matrices_mismatch(call, roles->b);
    }
    state->alpha = params->alpha;
    state->matrices.transposes_a = params->transposes_a;
    state->matrices.transposes_b = params->transposes_b;
    SL_TRY(infer_product(call));
    const sl_tensor *c = sl_role(call, roles->offset);
    if (c && !sl_tensor_broadcasts_to(c, call->outputs[0])) {
        return sl_fail(SL_CODE_ARGUMENT, "C is %s, which cannot be broadcast to %s",
                       sl_tensor_text(c).text, sl_tensor_text(call->outputs[0]).text);
    }
    return SL_OK;
}

static sl_layout matmul_layout(const sl_call *call, size_t input) {
    const integer_state *state = call->state;
    if (input == 0) {
        return sl_matrices_layout_of_a(&state->matrices, call);
    }
    return input == sl_roles_of(call)->b ? SL_LAYOUT_PANELS : SL_LAYOUT_DENSE;
}

static void matmul_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const integer_state *state = call->state;
    *packing = sl_matrices_packing(&state->matrices, call, input);
    packing->format = call->kernels->integer_format;
    packing->resumes = packing->resumes && sl_sums_fit_output(call);
}

static int64_t group_of(const sl_call *call) {
    return sl_panel_group(call->kernels->integer_format);
}

static sl_status matmul_prepare(sl_call *call, sl_work *work) {
    integer_state *state = call->state;
    sl_matrices *matrices = &state->matrices;
    int axis = matrices->column_axis;
    sl_matrices_align(matrices, call, sl_roles_of(call)->b);
    sl_matrices_cut(matrices, call, sl_roles_of(call)->b, true, work);
    if (axis >= 0) {
        sl_work_limit(work, axis, 1, MOST_COLUMNS);
    }
    int64_t rows = sl_product_tile_rows(work, axis);
    int64_t columns = axis < 0 ? 1 : sl_work_extent(work, axis);
    state->staged = sl_reserve_words(work, rows * sl_divide_up(matrices->depth, group_of(call)));
    state->row_zeros = sl_reserve_words(work, rows);
    state->column_zeros = sl_reserve_words(work, columns);
    state->column_floats = sl_reserve_words(work, columns);
    state->sums = sl_reserve_words(work, sl_sums_fit_output(call) ? 0 : rows * columns);
    return SL_OK;
}

static void matmul_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    const integer_state *state = call->state;
    if (input == 0 || input == sl_roles_of(call)->b) {
        sl_matrices_footprint(&state->matrices, call, input, region, needed);
    } else if (input == sl_roles_of(call)->offset) {
        sl_footprint_pointwise(call, input, region, needed);
    }
}

/* Some rows that share a matrix of B, and the job's columns. */
typedef struct block {
    int64_t rows, column, columns;
    int64_t at[OPERAND_COUNT];
    const int64_t *row_steps;
} block;

/* The step from column to column of a row-major tensor that broadcasts to the output. */
static int64_t column_step(const sl_tensor *view) {
    return view && view->rank > 0 && view->dims[view->rank - 1] > 1;
}

static sl_elements for_columns(const sl_job *job, const block *part, int place, size_t input) {
    const integer_state *state = job->call->state;
    return (sl_elements){input, part->at[place], column_step(&state->views[place - A_ZERO])};
}

/* Stages the rows of A for the job's part of the depth, and describes them. */
static sl_integer_gemm stage_rows(const sl_job *job, const block *part) {
    const sl_call *call = job->call;
    const integer_state *state = call->state;
    int64_t group = group_of(call);
    int64_t first = job->pass ? job->pass->first * group : 0;
    int64_t depth = state->matrices.depth - first;
    depth = job->pass ? sl_min(depth, job->pass->count * group) : depth;
    int64_t layers = sl_divide_up(depth, group);

    int32_t *zeros = sl_words_at(job, state->row_zeros);
    uint32_t *words = sl_words_at(job, state->staged);
    sl_read_zeros(
        job, 0, (sl_elements){sl_roles_of(call)->a_zero, part->at[A_ZERO], part->row_steps[A_ZERO]},
        part->rows, zeros);
    bool is_signed = call->inputs[0]->dtype == SL_INT8;
    const uint8_t *bytes = depth > 0 ? (const uint8_t *)job->inputs[0] + part->at[A] + first : NULL;
    for (int64_t row = 0; bytes && row < part->rows; row++) {
        call->kernels->stage(words + row * layers, bytes + row * part->row_steps[A], depth,
                             is_signed, zeros[row]);
    }
    return (sl_integer_gemm){.rows = part->rows,
                             .tap_count = 1,
                             .tap_depth = layers,
                             .a = words,
                             .a_stride = layers,
                             .a_zeros = zeros,
                             .a_zero_step = 1,
                             .a_bytes = is_signed || depth % 4 != 0 ? NULL : bytes,
                             .a_byte_stride = part->row_steps[A],
                             .accumulates = first > 0};
}

static void finish(const sl_job *job, const block *part, const sl_integer_gemm *gemm) {
    const sl_call *call = job->call;
    const integer_state *state = call->state;
    const sl_roles *roles = sl_roles_of(call);
    sl_rescale rescale =
        sl_rescale_columns(job, for_columns(job, part, B_SCALE, roles->b_scale), part->column,
                           part->columns, state->alpha, sl_words_at(job, state->column_floats));
    rescale.rows = part->rows;
    rescale.sums = gemm->c;
    rescale.sum_stride = gemm->c_stride;
    rescale.y_stride = part->row_steps[Y];
    if (!sl_role_is_single(call, roles->a_scale)) {
        rescale.row_scales = (const float *)job->inputs[roles->a_scale] + part->at[A_SCALE];
        rescale.row_scale_step = part->row_steps[A_SCALE];
    }
    if (sl_role(call, roles->offset)) {
        rescale.offsets = (const int32_t *)job->inputs[roles->offset] + part->at[OFFSET];
        rescale.offset_stride = part->row_steps[OFFSET];
        rescale.offset_step = column_step(call->inputs[roles->offset]);
    }
    sl_rescale_into_output(job, rescale, part->at[Y]);
}

static void multiply(const sl_job *job, const block *part) {
    const sl_call *call = job->call;
    const integer_state *state = call->state;
    const sl_roles *roles = sl_roles_of(call);
    sl_integer_gemm gemm = stage_rows(job, part);
    int64_t depth = gemm.tap_depth * group_of(call);
    int64_t skipped = (part->column - job->first_panel * call->kernels->panel_width) * depth;
    int64_t matrix_size = sl_panels_size(call->kernels, depth, state->matrices.columns);
    gemm.columns = part->columns;
    gemm.panels = (const uint8_t *)job->inputs[roles->b] + (part->at[B] * matrix_size + skipped);

    int32_t *zeros = sl_words_at(job, state->column_zeros);
    sl_read_zeros(job, roles->b, for_columns(job, part, B_ZERO, roles->b_zero), part->columns,
                  zeros);
    gemm.b_zeros = zeros;
    bool in_place = sl_sums_fit_output(call);
    gemm.c = in_place ? (int32_t *)job->outputs[0] + part->at[Y] : sl_words_at(job, state->sums);
    gemm.c_stride = in_place ? part->row_steps[Y] : part->columns;
    call->kernels->integer_gemm(&gemm);
    if (!job->pass || job->pass->first * group_of(call) + depth >= state->matrices.depth) {
        finish(job, part, &gemm);
    }
}

static sl_status matmul_run(const sl_job *job) {
    const sl_call *call = job->call;
    const integer_state *state = call->state;
    const sl_tensor *tensors[OPERAND_COUNT] = {call->outputs[0], &state->matrices.a_rows,
                                               &state->matrices.b_numbers};
    for (int place = A_ZERO; place < OFFSET; place++) {
        tensors[place] = &state->views[place - A_ZERO];
    }
    tensors[OFFSET] = sl_role(call, sl_roles_of(call)->offset);
    sl_walk walk;
    block part = {.row_steps = walk.step};
    sl_region rows = sl_matrices_rows(&state->matrices, &job->region, &part.column, &part.columns);
    for (bool more = sl_walk_begin(&walk, &rows, tensors, OPERAND_COUNT); more;
         more = sl_walk_next(&walk)) {
        part.rows = walk.step[B] == 0 ? walk.length : 1;
        for (int64_t i = 0; i < walk.length; i += part.rows) {
            for (int place = 0; place < OPERAND_COUNT; place++) {
                part.at[place] = walk.offset[place] + i * walk.step[place];
            }
            multiply(job, &part);
        }
    }
    return SL_OK;
}

#define PRODUCT(least, most, ...)                                                               \
    .min_inputs = (least), .max_inputs = (most), .state_size = sizeof(integer_state),           \
    .data = &(const sl_roles){__VA_ARGS__}, .type = sl_quantized_type, .layout = matmul_layout, \
    .packing = matmul_packing, .prepare = matmul_prepare, .footprint = matmul_footprint,        \
    .run = matmul_run

#define LINEAR_OPERANDS .a_scale = 1, .a_zero = 2, .b = 3, .b_scale = 4, .b_zero = 5

static const sl_op rows[] = {
    {
        .name = "MatMulInteger",
        .since = 10,
        .infer = matmul_infer,
        PRODUCT(2, 4, .b = 1, .a_zero = 2, .b_zero = 3),
    },
    {
        .name = "QLinearMatMul",
        .since = 10,
        .infer = matmul_infer,
        PRODUCT(8, 8, LINEAR_OPERANDS, .y_scale = 6, .y_zero = 7),
    },
    {
        .name = "MatMulIntegerToFloat",
        .domain = "com.microsoft",
        .since = 1,
        .infer = to_float_infer,
        PRODUCT(4, 7, .b = 1, .a_scale = 2, .b_scale = 3, .a_zero = 4, .b_zero = 5, .bias = 6),
    },
    {
        .name = "QGemm",
        .domain = "com.microsoft",
        .since = 1,
        .params_size = sizeof(qgemm_params),
        .parse = qgemm_parse,
        .infer = qgemm_infer,
        PRODUCT(6, 9, LINEAR_OPERANDS, .offset = 6, .y_scale = 7, .y_zero = 8),
    },
};

SL_OP_FAMILY(quantized_matmul, rows);

const sl_op sl_op_matmul_integer_cast = {
    .name = "MatMulIntegerCast",
    .domain = "sluice",
    .infer = matmul_infer,
    PRODUCT(2, 4, .b = 1, .a_zero = 2, .b_zero = 3, .casts = true),
};
