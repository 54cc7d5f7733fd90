/* ONNX Runtime's MatMulNBits: float32 rows by a matrix of 2-, 4- or 8-bit integers in blocks. */
#include "base/walk.h"
#include "kernels/narrow.h"
#include "ops/operands.h"
#include "ops/product/matrices.h"
#include "ops/product/product.h"
#include "ops/support.h"

enum {
    A,
    B,
    SCALES,
    ZEROS,
    GROUP_INDICES,
    BIAS,
    INPUT_COUNT
};

enum {
    /* Up to here, widening each weight for each row costs less than storing it for all of them. */
    MOST_UNSHARED_ROWS = 2
};

typedef struct nbits_params {
    int64_t depth, columns, block;
    int bits;
} nbits_params;

static sl_status nbits_parse(sl_attributes *attributes, void *params) {
    nbits_params *nbits = params;
    int64_t bits = sl_attribute_int(attributes, "bits", 4);
    nbits->depth = sl_attribute_int(attributes, "K", 0);
    nbits->columns = sl_attribute_int(attributes, "N", 0);
    nbits->block = sl_attribute_int(attributes, "block_size", 0);
    (void)sl_attribute_int(attributes, "accuracy_level", 0); /* a floor, which float32 meets */
    int64_t sizes[] = {nbits->depth, nbits->columns, nbits->block};
    for (size_t i = 0; i < SL_COUNT_OF(sizes); i++) {
        if (sizes[i] < 1 || sizes[i] > INT32_MAX) {
            return sl_fail(SL_CODE_FORMAT,
                           "attributes \"K\", \"N\" and \"block_size\" must be from 1 to 2^31 - 1");
        }
    }
    if ((bits != 2 && bits != 4 && bits != 8) || nbits->block % SL_LEAST_BLOCK != 0) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "%" PRId64 " bits in blocks of %" PRId64
                       " are not supported; 2, 4 or 8 bits in blocks of a multiple of 16 are",
                       bits, nbits->block);
    }
    nbits->bits = (int)bits;
    if (sl_attribute_int(attributes, "weight_prepacked", 0) != 0) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "weights that are packed for a device are not supported");
    }
    return SL_OK;
}

static int64_t block_count(const nbits_params *params) {
    return sl_divide_up(params->depth, params->block);
}

static bool is_bytes(const sl_call *call, size_t input) {
    return call->inputs[input]->dtype == SL_UINT8;
}

/* The elements that B, the scales, the zero points or the bias have for each column. */
static int64_t column_length(const sl_call *call, size_t input) {
    const nbits_params *params = call->params;
    int64_t count = input == BIAS ? 1 : block_count(params) * (input == B ? params->block : 1);
    return is_bytes(call, input) ? sl_divide_up(count * params->bits, 8) : count;
}

/* Columns come first. Older files run the axes together. */
static sl_status check_shape(const sl_call *call, size_t input, const char *what) {
    const nbits_params *params = call->params;
    const sl_tensor *given = sl_input_of(call, input);
    if (!given) {
        return SL_OK;
    }
    int64_t length = column_length(call, input);
    int64_t count = sl_tensor_count(given);
    bool has_columns = given->rank > 1 && given->dims[0] == params->columns;
    bool has_blocks = given->rank == 3 && input == B && given->dims[1] == block_count(params);
    if (count % length != 0 || count / length != params->columns ||
        !(given->rank == 1 || (has_columns && (given->rank == 2 || has_blocks)))) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "%s is %s; it must have %" PRId64 " elements for each of %" PRId64
                       " columns",
                       what, sl_tensor_text(given).text, length, params->columns);
    }
    return SL_OK;
}

static sl_status check_types(const sl_call *call) {
    if (sl_input_of(call, GROUP_INDICES)) {
        return sl_fail(SL_CODE_UNSUPPORTED, "input g_idx is not supported");
    }
    for (size_t i = 0; i < call->input_count; i++) {
        const sl_tensor *given = call->inputs[i];
        sl_dtype wanted =
            given && (i == B || (i == ZEROS && is_bytes(call, i))) ? SL_UINT8 : SL_FLOAT32;
        if (given && given->dtype != wanted) {
            return sl_fail(SL_CODE_UNSUPPORTED, "input %zu is %s, where %s is supported", i,
                           sl_tensor_text(given).text, sl_dtype_name(wanted));
        }
    }
    return SL_OK;
}

static sl_status nbits_infer(sl_call *call) {
    const nbits_params *params = call->params;
    const sl_tensor *a = call->inputs[A];
    SL_TRY(check_types(call));
    if (a->rank == 0 || a->dims[a->rank - 1] != params->depth) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "A is %s; its last axis must have K = %" PRId64 " elements",
                       sl_tensor_text(a).text, params->depth);
    }
    SL_TRY(check_shape(call, B, "B"));
    SL_TRY(check_shape(call, SCALES, "the scale"));
    SL_TRY(check_shape(call, ZEROS, "the zero point"));
    SL_TRY(check_shape(call, BIAS, "the bias"));
    *call->outputs[0] = *a;
    call->outputs[0]->dims[a->rank - 1] = params->columns;
    return SL_OK;
}

static sl_layout nbits_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == A ? SL_LAYOUT_ROWS : input <= ZEROS ? SL_LAYOUT_PANELS : SL_LAYOUT_DENSE;
}

static void nbits_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const nbits_params *params = call->params;
    const sl_tensor *given = call->inputs[input];
    *packing = (sl_packing){.view = *given,
                            .output_axis = call->outputs[0]->rank - 1,
                            .format = is_bytes(call, input) ? SL_PANELS_QUADS : SL_PANELS_FLOAT32,
                            .takes_halves = input == SCALES,
                            .follows = input != B};
    sl_tensor *view = &packing->view;
    int64_t column_stride = given->strides[0];
    if (given->rank == 1) {
        view->dims[0] = column_length(call, input);
        column_stride *= view->dims[0];
        view->rank++;
    }
    for (int axis = 1; axis < given->rank; axis++) {
        view->dims[axis - 1] = given->dims[axis];
        view->strides[axis - 1] = given->strides[axis];
    }
    view->dims[view->rank - 1] = params->columns;
    view->strides[view->rank - 1] = column_stride;
}

/* It goes by the shape alone, since the two kernels round differently. */
static bool has_few_rows(const sl_call *call) {
    const sl_tensor *a = call->inputs[A];
    return sl_tensor_span(a, 0, a->rank - 1) <= MOST_UNSHARED_ROWS;
}

static sl_status nbits_prepare(sl_call *call, sl_work *work) {
    const nbits_params *params = call->params;
    int64_t count = sl_tensor_count(call->outputs[0]);
    int64_t bytes = sl_tensor_count(call->inputs[B]);
    work->flops = 2 * (double)count * (double)params->depth;
    work->cost = work->flops + SL_COST_PER_ELEMENT * (double)(count + bytes);
    sl_product product = {
        .column_axis = call->outputs[0]->rank - 1,
        .column_grain = call->kernels->panel_width,
        .row_elements = params->depth,
        /* Threads that shared a panel would each widen it. */
        .heavy_weights = params->depth * params->columns > sl_tensor_count(call->inputs[A]) + count,
    };
    sl_product_cut(&product, work);
    int64_t floats = has_few_rows(call) ? sl_block_gemm_scratch(params->depth, params->block)
                                        : SL_WIDENED_ROWS * call->kernels->panel_width;
    work->scratch_bytes = (size_t)floats * sizeof(float);
    return SL_OK;
}

static void nbits_footprint(const sl_call *call, size_t input, const sl_region *region,
                            sl_region *needed) {
    int last = call->outputs[0]->rank - 1;
    if (input == A) {
        for (int axis = 0; axis < last; axis++) {
            needed->start[axis] = region->start[axis];
            needed->count[axis] = region->count[axis];
        }
    } else if (!sl_footprint_fused(call, input, region, needed)) {
        int64_t length = call->inputs[input]->rank == 1 ? column_length(call, input) : 1;
        needed->start[0] = region->start[last] * length;
        needed->count[0] = region->count[last] * length;
    }
}

/* An input's panels, from the job's first column on. */
static sl_panels panels_of(const sl_job *job, size_t input) {
    const sl_call *call = job->call;
    if (!sl_input_of(call, input)) {
        return (sl_panels){0};
    }
    sl_panel_format floats = input == SCALES ? call->half_format : SL_PANELS_FLOAT32;
    sl_panels panels = {.format = is_bytes(call, input) ? SL_PANELS_QUADS : floats};
    int64_t width = call->kernels->panel_width;
    int64_t first = job->region.start[call->outputs[0]->rank - 1] / width;
    panels.stride = sl_panel_rows(panels.format, column_length(call, input)) * width *
                    sl_panel_element_bytes(panels.format);
    panels.data = (const char *)job->inputs[input] +
                  (first - (input == B ? job->first_panel : 0)) * panels.stride;
    return panels;
}

static sl_status nbits_run(const sl_job *job) {
    const sl_call *call = job->call;
    const nbits_params *params = call->params;
    int last = call->outputs[0]->rank - 1;
    sl_narrow b = {.values = panels_of(job, B),
                   .bits = params->bits,
                   .block = params->block,
                   .scales = panels_of(job, SCALES),
                   .zeros = panels_of(job, ZEROS)};
    sl_region rows = job->region;
    sl_gemm gemm = {.columns = rows.count[last], .tap_count = 1, .tap_depth = params->depth};
    sl_tensor a_rows = *call->inputs[A];
    rows.count[last] = a_rows.dims[last] = 1;
    const sl_tensor *tensors[] = {call->outputs[0], &a_rows};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &rows, tensors, 2); more; more = sl_walk_next(&walk)) {
        gemm.rows = walk.length;
        gemm.a = (const float *)job->inputs[A] + walk.offset[1];
        gemm.a_stride = walk.step[1];
        gemm.c = (float *)job->outputs[0] + walk.offset[0];
        gemm.c_stride = walk.step[0];
        gemm.finish = sl_product_finish(job, sl_input_of(call, BIAS) ? BIAS : 0, rows.start[last],
                                        walk.offset[0], gemm.c_stride);
        if (has_few_rows(call)) {
            call->kernels->block_gemm(&gemm, &b, job->scratch);
        } else {
            call->kernels->narrow_gemm(&gemm, &b, job->scratch);
        }
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "MatMulNBits",
    .domain = "com.microsoft",
    .since = 1,
    .min_inputs = 3,
    .max_inputs = INPUT_COUNT,
    .traits = SL_OP_FINISHES,
    .params_size = sizeof(nbits_params),
    .parse = nbits_parse,
    .infer = nbits_infer,
    .layout = nbits_layout,
    .packing = nbits_packing,
    .prepare = nbits_prepare,
    .footprint = nbits_footprint,
    .run = nbits_run,
}};

SL_OP_FAMILY(quantized_nbits, rows);
