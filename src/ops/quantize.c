/* Linear quantisation to integers of whole bytes, and back. */
#include <inttypes.h>
#include <math.h>

#include "base/walk.h"
#include "ops/pointwise.h"

enum {
    X,
    SCALE,
    ZERO_POINT
};

typedef struct quantize_params {
    int64_t axis;
    int64_t block;              /* elements along the axis that share a scale; 0 if not blocked */
    sl_dtype output, precision; /* SL_DTYPE_NONE to follow the inputs */
} quantize_params;

typedef struct quantize_state {
    sl_tensor scales; /* the shape of the scale and the zero point, with the output's rank */
    int axis;
    int64_t block; /* 1 if not blocked */
} quantize_state;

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
    (void)sl_attribute_int(attributes, "saturate", 1); /* only concerns 8-bit floats */
    SL_TRY(sl_parse_dtype(attributes, "precision", &((quantize_params *)params)->precision));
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
    quantize_state *state = call->state;
    const sl_tensor *x = call->inputs[X];
    const sl_tensor *scale = call->inputs[SCALE];
    const sl_tensor *zero = sl_input_of(call, ZERO_POINT);
    *state = (quantize_state){.block = 1};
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
    bool is_integer = sl_dtype_is_signed(quantized) || sl_dtype_is_unsigned(quantized);
    if (!is_integer || sl_dtype_bits(quantized) > 32 || !other_fits) {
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

static sl_status quantize_infer(sl_call *call) {
    SL_TRY(sl_require_types(call, X, SL_SIGNED_NUMBERS));
    SL_TRY(sl_require_types(call, SCALE, SL_SIGNED_NUMBERS));
    SL_TRY(check_types(call, quantize_type(call, 0), true));
    return align_scales(call);
}

static sl_status dequantize_infer(sl_call *call) {
    SL_TRY(sl_require_types(call, SCALE, SL_FLOATS));
    SL_TRY(check_types(call, call->inputs[X]->dtype, sl_dtype_is_float(dequantize_type(call, 0))));
    return align_scales(call);
}

static sl_layout linear_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == X ? SL_LAYOUT_ANY : SL_LAYOUT_DENSE;
}

static sl_status linear_prepare(sl_call *call, sl_work *work) {
    work->cost = SL_WIDENED_COST * (double)sl_tensor_count(call->outputs[0]);
    sl_work_divide_outer(work, 0);
    return SL_OK;
}

static void linear_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    const quantize_state *state = call->state;
    bool blocked = ((const quantize_params *)call->params)->block > 0;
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

/* A strip of each input, widened. */
typedef struct strip {
    int64_t count;
    sl_number values[3][SL_NUMBER_STRIP];
} strip;

typedef void strip_function(const sl_call *call, strip *numbers);

/* The quotient is rounded to `precision` first, since that decides which way a near half goes. NaN
 * gives the type's least value. */
static void quantize(strip *numbers, sl_dtype precision, sl_dtype quantized) {
    sl_number *x = numbers->values[X];
    for (int64_t i = 0; i < numbers->count; i++) {
        x[i].real /= numbers->values[SCALE][i].real;
    }
    sl_element narrow[SL_NUMBER_STRIP];
    sl_numbers_store(x, true, narrow, precision, 0, 1, numbers->count);
    sl_numbers_load(x, true, narrow, precision, 0, 1, numbers->count);
    double low = (double)(int64_t)sl_number_limit(quantized, false).integer;
    double high = (double)sl_number_limit(quantized, true).integer;
    for (int64_t i = 0; i < numbers->count; i++) {
        double level = rint(x[i].real) + numbers->values[ZERO_POINT][i].real;
        x[i].real = level > high ? high : level > low ? level : low;
    }
}

static void quantize_strip(const sl_call *call, strip *numbers) {
    const quantize_params *params = call->params;
    sl_dtype precision = first_of(params->precision, call->inputs[SCALE]->dtype);
    quantize(numbers, sl_dtype_is_float(precision) ? precision : SL_FLOAT64,
             call->outputs[0]->dtype);
}

static void dequantize_strip(const sl_call *call, strip *numbers) {
    (void)call;
    sl_number *x = numbers->values[X];
    for (int64_t i = 0; i < numbers->count; i++) {
        x[i].real =
            (x[i].real - numbers->values[ZERO_POINT][i].real) * numbers->values[SCALE][i].real;
    }
}

/* `scales` broadcasts to the output, and starts `offset` elements into the scale and zero point. */
static void convert_region(const sl_job *job, const sl_region *region, const sl_tensor *scales,
                           int64_t offset, strip *numbers) {
    const sl_call *call = job->call;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[X], scales};
    strip_function *convert = *(strip_function *const *)call->op->data;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, region, tensors, 3); more; more = sl_walk_next(&walk)) {
        for (int64_t first = 0; first < walk.length; first += SL_NUMBER_STRIP) {
            numbers->count = sl_min(SL_NUMBER_STRIP, walk.length - first);
            for (size_t i = X; i <= ZERO_POINT && sl_input_of(call, i); i++) {
                size_t operand = i == X ? 1 : 2;
                int64_t at =
                    (i == X ? 0 : offset) + walk.offset[operand] + first * walk.step[operand];
                sl_numbers_load(numbers->values[i], true, job->inputs[i], call->inputs[i]->dtype,
                                at, walk.step[operand], numbers->count);
            }
            convert(call, numbers);
            sl_numbers_store(numbers->values[X], true, job->outputs[0], tensors[0]->dtype,
                             walk.offset[0] + first * walk.step[0], walk.step[0], numbers->count);
        }
    }
}

static sl_status linear_run(const sl_job *job) {
    const quantize_state *state = job->call->state;
    strip numbers = {0}; /* a zero point that is left out stays 0 */
    if (state->block == 1) {
        convert_region(job, &job->region, &state->scales, 0, &numbers);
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
        convert_region(job, &part, &scales, block * scales.strides[axis], &numbers);
    }
    return SL_OK;
}

static sl_dtype dynamic_type(const sl_call *call, size_t output) {
    (void)call;
    return output == SCALE ? SL_FLOAT32 : SL_UINT8;
}

static sl_status dynamic_infer(sl_call *call) {
    SL_TRY(sl_require_float32(call));
    if (sl_tensor_count(call->inputs[X]) == 0) {
        return sl_fail(SL_CODE_ARGUMENT, "%s is empty, so it has no range",
                       sl_tensor_text(call->inputs[X]).text);
    }
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) {
            *call->outputs[i] = i == X ? *call->inputs[X] : (sl_tensor){0};
            call->outputs[i]->dtype = dynamic_type(call, i);
        }
    }
    return SL_OK;
}

/* Every result depends on the whole input, so there are no cuts. */
static sl_status dynamic_prepare(sl_call *call, sl_work *work) {
    work->cost = SL_WIDENED_COST * (double)sl_tensor_count(call->outputs[0]);
    return SL_OK;
}

static sl_status dynamic_run(const sl_job *job) {
    const float *x = job->inputs[X];
    int64_t count = sl_tensor_count(job->call->inputs[X]);
    float low = 0;
    float high = 0;
    for (int64_t i = 0; i < count; i++) {
        low = x[i] < low ? x[i] : low;
        high = x[i] > high ? x[i] : high;
    }
    float scale = high == low ? 1 : (high - low) / UINT8_MAX;
    float zero = rintf(fminf(fmaxf(-low / scale, 0), UINT8_MAX));
    strip numbers;
    for (int64_t i = 0; i < SL_NUMBER_STRIP; i++) {
        numbers.values[SCALE][i].real = scale;
        numbers.values[ZERO_POINT][i].real = zero;
    }
    for (int64_t first = 0; first < count; first += SL_NUMBER_STRIP) {
        numbers.count = sl_min(SL_NUMBER_STRIP, count - first);
        sl_numbers_load(numbers.values[X], true, x, SL_FLOAT32, first, 1, numbers.count);
        quantize(&numbers, SL_FLOAT32, SL_UINT8);
        sl_numbers_store(numbers.values[X], true, job->outputs[0], SL_UINT8, first, 1,
                         numbers.count);
    }
    if (sl_output_of(job->call, SCALE)) {
        *(float *)job->outputs[SCALE] = scale;
    }
    if (sl_output_of(job->call, ZERO_POINT)) {
        *(uint8_t *)job->outputs[ZERO_POINT] = (uint8_t)zero;
    }
    return SL_OK;
}

#define LINEAR(op_name, function)                                                               \
    .name = (op_name), .since = 10, .min_inputs = 2, .max_inputs = 3,                           \
    .params_size = sizeof(quantize_params), .state_size = sizeof(quantize_state),               \
    .data = &(strip_function *const){function}, .layout = linear_layout,                        \
    .arrange = sl_arrange_like_input, .prepare = linear_prepare, .footprint = linear_footprint, \
    .run = linear_run

static const sl_op rows[] = {
    {LINEAR("QuantizeLinear", quantize_strip), .parse = quantize_parse, .type = quantize_type,
     .infer = quantize_infer},
    {LINEAR("DequantizeLinear", dequantize_strip), .parse = dequantize_parse,
     .type = dequantize_type, .infer = dequantize_infer},
    {.name = "DynamicQuantizeLinear",
     .since = 11,
     .min_inputs = 1,
     .max_inputs = 1,
     .max_outputs = 3,
     .type = dynamic_type,
     .infer = dynamic_infer,
     .prepare = dynamic_prepare,
     .footprint = sl_footprint_pointwise,
     .run = dynamic_run},
};

SL_OP_FAMILY(quantize, rows);
