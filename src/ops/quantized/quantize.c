/* Linear quantisation to narrow integers and floats, and back. */
#include "ops/quantized/quantize.h"

#include <math.h>

#include "base/walk.h"
#include "ops/elementwise/pointwise.h"

enum {
    X,
    SCALE,
    ZERO_POINT
};

typedef struct quantize_params {
    int64_t axis;
    int64_t block;              /* elements along the axis that share a scale; 0 if not blocked */
    sl_dtype output, precision; /* SL_DTYPE_NONE to follow the inputs */
    sl_narrowing narrowing;
} quantize_params;

static sl_status dequantize_parse(sl_attributes *attributes, void *params) {
    quantize_params *quantize = params;
    quantize->axis = attributes->opset < 13 ? 1 : sl_attribute_int(attributes, "axis", 1);
    if (attributes->opset < 21) {
        return SL_OK;
    }
    quantize->block = sl_attribute_int(attributes, "block_size", 0);
    if (quantize->block < 0) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"block_size\" cannot be negative");
    }
    return sl_parse_dtype(attributes, "output_dtype", &quantize->output);
}

static sl_status quantize_parse(sl_attributes *attributes, void *params) {
    quantize_params *quantize = params;
    quantize->narrowing.overflows = sl_attribute_int(attributes, "saturate", 1) == 0;
    quantize->narrowing.infinity_is_nan = attributes->opset < 24;
    SL_TRY(sl_parse_dtype(attributes, "precision", &quantize->precision));
    return dequantize_parse(attributes, params);
}

static sl_dtype first_of(sl_dtype dtype, sl_dtype otherwise) {
    return dtype == SL_DTYPE_NONE ? otherwise : dtype;
}

static sl_dtype quantize_type(const sl_call *call, size_t output) {
    (void)output;
    const quantize_params *params = call->params;
    return first_of(params->output, first_of(sl_input_type(call, ZERO_POINT), SL_UINT8));
}

static sl_dtype dequantize_type(const sl_call *call, size_t output) {
    (void)output;
    return first_of(((const quantize_params *)call->params)->output, sl_input_type(call, SCALE));
}

static sl_status align_scales(sl_call *call) {
    const quantize_params *params = call->params;
    sl_linear_state *state = call->state;
    const sl_tensor *x = call->inputs[X];
    const sl_tensor *scale = call->inputs[SCALE];
    const sl_tensor *zero = sl_input_of(call, ZERO_POINT);
    *state = (sl_linear_state){.is_blocked = params->block > 0, .block = 1};
    bool single = scale->rank <= 1 && sl_tensor_count(scale) == 1;
    bool fits = !zero || (single ? sl_tensor_count(zero) == 1 : sl_tensor_same_dims(zero, scale));
    if (!single) {
        SL_TRY(sl_resolve_axis(params->axis, x->rank, &state->axis));
        state->block = sl_clamp(params->block, 1, SL_MAX_ELEMENTS);
        state->scales = *x;
        for (int axis = 0; params->block == 0 && axis < x->rank; axis++) {
            state->scales.dims[axis] = 1;
        }
        state->scales.dims[state->axis] = sl_divide_up(x->dims[state->axis], state->block);
        sl_tensor_set_dense(&state->scales);
        fits &= params->block ? sl_tensor_same_dims(scale, &state->scales)
                              : scale->rank == 1 && scale->dims[0] == x->dims[state->axis];
    }
    if (!fits) {
        return sl_fail(SL_CODE_ARGUMENT, "the scale %s or its zero point does not fit %s",
                       sl_tensor_text(scale).text, sl_tensor_text(x).text);
    }
    *call->outputs[0] = *x;
    call->outputs[0]->dtype = call->op->type(call, 0);
    return SL_OK;
}

/* Both sides' types; the zero point's is the quantised one. */
static sl_status check_types(const sl_call *call, sl_dtype quantized, bool other_fits) {
    bool has_levels = sl_dtype_levels(quantized).high > 0 ||
                      (sl_dtype_is_tiny_float(quantized) && quantized != SL_FLOAT8_E8M0);
    if (!has_levels || !other_fits) {
        return sl_fail(SL_CODE_UNSUPPORTED, "converting %s to %s is not supported",
                       sl_dtype_name(call->inputs[X]->dtype),
                       sl_dtype_name(call->op->type(call, 0)));
    }
    if (first_of(sl_input_type(call, ZERO_POINT), quantized) != quantized) {
        return sl_fail(SL_CODE_ARGUMENT, "the zero point is %s; it must be %s",
                       sl_tensor_text(call->inputs[ZERO_POINT]).text, sl_dtype_name(quantized));
    }
    return SL_OK;
}

static bool is_scale_type(sl_dtype dtype) {
    return dtype == SL_FLOAT32 || sl_dtype_is_half(dtype) || dtype == SL_FLOAT8_E8M0;
}

/* Without a float to say how, it divides as exactly as it can. */
static sl_dtype precision_of(const sl_call *call) {
    sl_dtype precision =
        first_of(((const quantize_params *)call->params)->precision, call->inputs[SCALE]->dtype);
    return sl_dtype_is_float(precision) ? precision : SL_FLOAT64;
}

static sl_status quantize_infer(sl_call *call) {
    SL_TRY(sl_require_types(call, X, SL_SIGNED_NUMBERS));
    SL_TRY(is_scale_type(sl_input_type(call, SCALE))
               ? SL_OK
               : sl_require_types(call, SCALE, SL_SIGNED_NUMBERS));
    SL_TRY(check_types(call, quantize_type(call, 0), true));
    SL_TRY(align_scales(call));
    ((sl_linear_state *)call->state)->precision = precision_of(call);
    return SL_OK;
}

static sl_status dequantize_infer(sl_call *call) {
    sl_dtype output = dequantize_type(call, 0);
    if (!is_scale_type(sl_input_type(call, SCALE))) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the scale cannot be %s",
                       sl_dtype_name(sl_input_type(call, SCALE)));
    }
    SL_TRY(check_types(call, call->inputs[X]->dtype,
                       output == SL_FLOAT32 || sl_dtype_is_half(output)));
    return align_scales(call);
}

static sl_layout linear_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == X ? SL_LAYOUT_ANY : SL_LAYOUT_DENSE;
}

/* Whether it is between float32 and a type that the kernels take. */
static bool has_kernel(const sl_call *call) {
    const sl_linear_state *state = call->state;
    bool quantizes = state->precision != SL_DTYPE_NONE;
    sl_dtype real = (quantizes ? call->inputs[X] : call->outputs[0])->dtype;
    sl_dtype level = (quantizes ? call->outputs[0] : call->inputs[X])->dtype;
    return real == SL_FLOAT32 && (level == SL_UINT8 || level == SL_INT8) &&
           (!quantizes || state->precision == SL_FLOAT32);
}

static sl_status linear_prepare(sl_call *call, sl_work *work) {
    double each = has_kernel(call) ? SL_COST_PER_ELEMENT : SL_WIDENED_COST;
    work->cost = each * (double)sl_tensor_count(call->outputs[0]);
    sl_work_divide_outer(work, 0);
    return SL_OK;
}

static void linear_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    const sl_linear_state *state = call->state;
    bool blocked = state->is_blocked;
    bool single = state->scales.rank == 0;
    if (input == X || (blocked && !single)) {
        *needed = *region;
    }
    if (input != X && !single) {
        int own = blocked ? state->axis : 0;
        int64_t end = region->start[state->axis] + region->count[state->axis];
        needed->start[own] = region->start[state->axis] / state->block;
        needed->count[own] = sl_divide_up(end, state->block) - needed->start[own];
    }
}

/* Part of a row of the output. The zero point goes as the scale does. */
typedef struct strip {
    int64_t count;
    char *y;
    const char *inputs[3];
    int64_t y_step, x_step, scale_step;
} strip;

typedef void strip_function(const sl_call *call, const strip *row);

/* As float32 or float64. A zero point that is left out is 0. */
static void load(const sl_call *call, const strip *row, size_t input, sl_dtype dtype, void *to) {
    static const uint8_t zero = 0;
    if (sl_input_of(call, input)) {
        sl_convert(to, dtype, 1, row->inputs[input], call->inputs[input]->dtype,
                   input == X ? row->x_step : row->scale_step, (size_t)row->count);
    } else {
        sl_convert(to, dtype, 1, &zero, SL_UINT8, 0, (size_t)row->count);
    }
}

static void round_to(sl_dtype precision, double *x, int64_t count) {
    sl_element narrow[SL_NUMBER_STRIP];
    sl_convert(narrow, precision, 1, x, SL_FLOAT64, 1, (size_t)count);
    sl_convert(x, SL_FLOAT64, 1, narrow, precision, 1, (size_t)count);
}

/* The quotient is rounded to its precision first, since that decides which way a near half goes.
 * NaN gives an integer type's least value. */
static void quantize_strip(const sl_call *call, const strip *row) {
    const quantize_params *params = call->params;
    sl_dtype precision = ((const sl_linear_state *)call->state)->precision;
    sl_dtype dtype = call->outputs[0]->dtype;
    double x[SL_NUMBER_STRIP];
    double other[SL_NUMBER_STRIP];
    load(call, row, X, SL_FLOAT64, x);
    load(call, row, SCALE, SL_FLOAT64, other);
    if (params->precision) {
        round_to(precision, x, row->count);
        round_to(precision, other, row->count);
    }
    for (int64_t i = 0; i < row->count; i++) {
        x[i] /= other[i];
    }
    round_to(precision, x, row->count);
    load(call, row, ZERO_POINT, SL_FLOAT64, other);
    sl_levels levels = sl_dtype_levels(dtype);
    double low = (double)levels.low;
    double high = (double)levels.high;
    for (int64_t i = 0; i < row->count; i++) {
        if (levels.high) {
            double level = rint(x[i]) + other[i];
            x[i] = level > high ? high : level > low ? level : low;
        } else if (other[i] != 0) { /* adding 0 would lose a zero's sign */
            x[i] += other[i];
        }
    }
    sl_convert_rounding(row->y, dtype, row->y_step, x, SL_FLOAT64, 1, (size_t)row->count,
                        params->narrowing);
}

static void dequantize_strip(const sl_call *call, const strip *row) {
    float x[SL_NUMBER_STRIP];
    float other[SL_NUMBER_STRIP];
    load(call, row, X, SL_FLOAT32, x);
    if (sl_input_of(call, ZERO_POINT)) {
        load(call, row, ZERO_POINT, SL_FLOAT32, other);
        call->kernels->binary(SL_SUBTRACT, x, x, 1, other, 1, row->count);
    }
    load(call, row, SCALE, SL_FLOAT32, other);
    call->kernels->binary(SL_MULTIPLY, x, x, 1, other, 1, row->count);
    sl_convert(row->y, call->outputs[0]->dtype, row->y_step, x, SL_FLOAT32, 1, (size_t)row->count);
}

/* For a row without gaps, that has one scale. */
static void convert_by_kernel(const sl_call *call, const strip *row) {
    float scale = (float)sl_element_as_double(row->inputs[SCALE], call->inputs[SCALE]->dtype, 0);
    bool is_signed = call->inputs[X]->dtype == SL_INT8 || call->outputs[0]->dtype == SL_INT8;
    const void *point = row->inputs[ZERO_POINT];
    int32_t zero = !point ? 0 : is_signed ? *(const int8_t *)point : *(const uint8_t *)point;
    void *y = row->y;
    const void *x = row->inputs[X];
    if (call->outputs[0]->dtype == SL_FLOAT32) {
        call->kernels->dequantize(y, x, row->count, is_signed, zero, scale);
    } else {
        call->kernels->quantize(y, x, row->count, is_signed, zero, scale);
    }
}

/* `scales` broadcasts to the output, and starts `offset` elements into the scale and zero point. */
static void convert_region(const sl_job *job, const sl_region *region, const sl_tensor *scales,
                           int64_t offset) {
    const sl_call *call = job->call;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[X], scales};
    sl_walk walk;
    if (!sl_walk_begin(&walk, region, tensors, 3)) {
        return;
    }
    strip row = {.y_step = walk.step[0], .x_step = walk.step[1], .scale_step = walk.step[2]};
    bool by_kernel = row.y_step == 1 && row.x_step == 1 && row.scale_step == 0 && has_kernel(call);
    strip_function *convert =
        by_kernel ? convert_by_kernel : *(strip_function *const *)call->op->data;
    do {
        for (int64_t first = 0; first < walk.length; first += row.count) {
            row.count = by_kernel ? walk.length : sl_min(SL_NUMBER_STRIP, walk.length - first);
            row.y = (char *)job->outputs[0] + (walk.offset[0] + first * row.y_step) *
                                                  (int64_t)sl_dtype_bytes(tensors[0]->dtype);
            for (size_t i = X; i <= ZERO_POINT && sl_input_of(call, i); i++) {
                int64_t at = i == X ? walk.offset[1] + first * row.x_step
                                    : offset + walk.offset[2] + first * row.scale_step;
                row.inputs[i] = (const char *)job->inputs[i] +
                                at * (int64_t)sl_dtype_bytes(call->inputs[i]->dtype);
            }
            convert(call, &row);
        }
    } while (sl_walk_next(&walk));
}

static sl_status linear_run(const sl_job *job) {
    const sl_linear_state *state = job->call->state;
    if (state->block == 1) {
        convert_region(job, &job->region, &state->scales, 0);
        return SL_OK;
    }
    int axis = state->axis;
    sl_tensor scales = state->scales;
    scales.dims[axis] = 1;
    sl_region part = job->region;
    int64_t end = part.start[axis] + part.count[axis];
    for (; part.start[axis] < end; part.start[axis] += part.count[axis]) {
        int64_t block = part.start[axis] / state->block;
        part.count[axis] = sl_min((block + 1) * state->block, end) - part.start[axis];
        convert_region(job, &part, &scales, block * scales.strides[axis]);
    }
    return SL_OK;
}

#define LINEAR(op_name, function)                                                               \
    .name = (op_name), .since = 10, .min_inputs = 2, .max_inputs = 3,                           \
    .params_size = sizeof(quantize_params), .state_size = sizeof(sl_linear_state),              \
    .data = &(strip_function *const){function}, .layout = linear_layout,                        \
    .arrange = sl_arrange_like_input, .prepare = linear_prepare, .footprint = linear_footprint, \
    .run = linear_run

static const sl_op rows[] = {
    {LINEAR("QuantizeLinear", quantize_strip), .parse = quantize_parse, .type = quantize_type,
     .infer = quantize_infer},
    {LINEAR("DequantizeLinear", dequantize_strip), .parse = dequantize_parse,
     .type = dequantize_type, .infer = dequantize_infer},
};

SL_OP_FAMILY(quantize, rows);

sl_call sl_quantize_call(void) {
    static const quantize_params params = {.axis = 1};
    return (sl_call){.op = &rows[0],
                     .opset = SL_NEWEST_OPSET,
                     .params = &params,
                     .input_count = 3,
                     .output_count = 1};
}
