/* Layer, RMS, instance and batch normalisation. */
#include <inttypes.h>
#include <math.h>

#include "base/walk.h"
#include "ops/support.h"

typedef struct normalize_params {
    float epsilon;
    int64_t axis;     /* layer and RMS */
    bool centred;     /* layer, as opposed to RMS */
    bool per_element; /* batch: statistics for each position, not each channel */
} normalize_params;

typedef struct layer_state {
    int axis;        /* the first of those that make a row */
    bool expands[3]; /* for the scale and bias inputs: each row's part is copied to scratch */
} layer_state;

static sl_status parse_epsilon(sl_attributes *attributes, void *params) {
    ((normalize_params *)params)->epsilon = sl_attribute_float(attributes, "epsilon", 1e-5F);
    return SL_OK;
}

static sl_status rms_parse(sl_attributes *attributes, void *params) {
    ((normalize_params *)params)->axis = sl_attribute_int(attributes, "axis", -1);
    int64_t stash_type = sl_attribute_int(attributes, "stash_type", SL_FLOAT32);
    if (stash_type != SL_FLOAT32) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "attribute \"stash_type\" is %" PRId64 "; only 1 (float32) is supported",
                       stash_type);
    }
    return parse_epsilon(attributes, params);
}

static sl_status layer_parse(sl_attributes *attributes, void *params) {
    ((normalize_params *)params)->centred = true;
    return rms_parse(attributes, params);
}

static sl_status layer_infer(sl_call *call) {
    const normalize_params *params = call->params;
    layer_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    SL_TRY(sl_require_float32(call));
    SL_TRY(sl_resolve_axis(params->axis, x->rank, &state->axis));
    for (size_t i = 1; i < call->input_count; i++) {
        if (call->inputs[i] && !sl_tensor_broadcasts_to(call->inputs[i], x)) {
            return sl_fail(SL_CODE_ARGUMENT, "the %s is %s, which cannot be broadcast to %s",
                           i == 1 ? "scale" : "bias", sl_tensor_text(call->inputs[i]).text,
                           sl_tensor_text(x).text);
        }
    }
    sl_tensor statistic = *x;
    for (int axis = state->axis; axis < x->rank; axis++) {
        statistic.dims[axis] = 1;
    }
    for (size_t i = 1; i < call->output_count; i++) {
        if (!call->outputs[i]) {
            continue;
        }
        if (sl_tensor_count(x) == 0 && sl_tensor_count(&statistic) > 0) {
            return sl_fail(SL_CODE_ARGUMENT, "the rows of %s are empty, so they have no statistics",
                           sl_tensor_text(x).text);
        }
        *call->outputs[i] = statistic;
    }
    return sl_infer_same(call);
}

static sl_layout layer_layout(const sl_call *call, size_t input) {
    const layer_state *state = call->state;
    bool one_axis = state->axis == call->inputs[0]->rank - 1;
    return input == 0 && one_axis ? SL_LAYOUT_ROWS : SL_LAYOUT_DENSE;
}

/* The part of `tensor` that lines up with one row of `x`. */
static sl_tensor row_part(const sl_tensor *tensor, const sl_tensor *x, int axis) {
    sl_tensor part = *tensor;
    for (int own = 0; own < axis - (x->rank - tensor->rank); own++) {
        part.dims[own] = 1;
    }
    return part;
}

static sl_status layer_prepare(sl_call *call, sl_work *work) {
    layer_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    int64_t count = sl_tensor_span(x, state->axis, x->rank);
    for (size_t i = 1; i < 3; i++) {
        const sl_tensor *input = sl_input_of(call, i);
        if (input) { /* one as large as the output may be in the output's memory */
            sl_tensor part = row_part(input, x, state->axis);
            state->expands[i] = sl_tensor_count(&part) != count || sl_tensor_same_dims(input, x);
        }
        if (state->expands[i]) {
            work->scratch_bytes = i * (size_t)count * sizeof(float);
        }
    }
    work->cost = 2 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(x);
    sl_work_divide_outer(work, ~0U << state->axis);
    return SL_OK;
}

/* One row's scale or bias, which starts `offset` elements into that input. */
static const float *row_operand(const sl_job *job, size_t input, int64_t offset) {
    const sl_call *call = job->call;
    const layer_state *state = call->state;
    if (!sl_input_of(call, input)) {
        return NULL;
    }
    const float *data = (const float *)job->inputs[input] + offset;
    if (!state->expands[input]) {
        return data;
    }
    sl_tensor from = row_part(call->inputs[input], call->outputs[0], state->axis);
    sl_tensor to = row_part(call->outputs[0], call->outputs[0], state->axis);
    sl_region whole = sl_region_whole(&to);
    float *expanded = (float *)job->scratch + (int64_t)(input - 1) * sl_tensor_count(&to);
    sl_copy_region(call->kernels, &whole, &to, expanded, &from, data);
    return expanded;
}

static sl_region row_starts(const sl_job *job, int first_axis) {
    sl_region rows = job->region;
    for (int axis = first_axis; axis < job->call->outputs[0]->rank; axis++) {
        rows.count[axis] = 1;
    }
    return rows;
}

static sl_status layer_run(const sl_job *job) {
    const sl_call *call = job->call;
    const normalize_params *params = call->params;
    const layer_state *state = call->state;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[0], call->inputs[1],
                                  sl_input_of(call, 2)};
    float *means = sl_output_of(call, 1) ? job->outputs[1] : NULL;
    float *inverse_deviations = sl_output_of(call, 2) ? job->outputs[2] : NULL;
    sl_normalize row = {.count = sl_tensor_span(tensors[0], state->axis, tensors[0]->rank),
                        .epsilon = params->epsilon,
                        .centred = params->centred};
    sl_region rows = row_starts(job, state->axis);
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &rows, tensors, 4); more; more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t offset = walk.offset[0] + i * walk.step[0];
            row.y = (float *)job->outputs[0] + offset;
            row.x = (const float *)job->inputs[0] + walk.offset[1] + i * walk.step[1];
            row.scale = row_operand(job, 1, walk.offset[2] + i * walk.step[2]);
            row.bias = row_operand(job, 2, walk.offset[3] + i * walk.step[3]);
            call->kernels->normalize(&row);
            if (means) {
                means[offset / row.count] = row.mean;
            }
            if (inverse_deviations) {
                inverse_deviations[offset / row.count] = row.inverse_deviation;
            }
        }
    }
    return SL_OK;
}

/* Fails unless every input after the first has the dimensions of `wanted`. */
static sl_status check_coefficients(const sl_call *call, const sl_tensor *wanted) {
    for (size_t i = 1; i < call->input_count; i++) {
        if (!sl_tensor_same_dims(call->inputs[i], wanted)) {
            return sl_fail(SL_CODE_ARGUMENT, "input %zu is %s; the channels of %s need %s", i,
                           sl_tensor_text(call->inputs[i]).text,
                           sl_tensor_text(call->inputs[0]).text, sl_tensor_text(wanted).text);
        }
    }
    return SL_OK;
}

static void channel_footprint(const sl_call *call, size_t input, const sl_region *region,
                              sl_region *needed) {
    if (input == 0) {
        *needed = *region;
    } else if (call->outputs[0]->rank > 1) {
        needed->start[0] = region->start[1];
        needed->count[0] = region->count[1];
    }
}

static sl_status instance_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    SL_TRY(sl_require_float32(call));
    if (x->rank < 3) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "the input is %s; it needs a batch, channels and a spatial axis",
                       sl_tensor_text(x).text);
    }
    sl_tensor channels = {.dtype = SL_FLOAT32, .rank = 1, .dims = {x->dims[1]}};
    SL_TRY(check_coefficients(call, &channels));
    return sl_infer_same(call);
}

static sl_status instance_prepare(sl_call *call, sl_work *work) {
    work->cost = 3 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[0]);
    sl_work_divide_outer(work, ~0U << 2);
    return SL_OK;
}

static sl_status instance_run(const sl_job *job) {
    const sl_call *call = job->call;
    const normalize_params *params = call->params;
    const sl_tensor *y = call->outputs[0];
    const sl_region *region = &job->region;
    const float *scale = job->inputs[1];
    const float *bias = job->inputs[2];
    sl_normalize row = {
        .count = sl_tensor_span(y, 2, y->rank), .epsilon = params->epsilon, .centred = true};
    for (int64_t n = region->start[0]; n < region->start[0] + region->count[0]; n++) {
        for (int64_t c = region->start[1]; c < region->start[1] + region->count[1]; c++) {
            int64_t offset = (n * y->dims[1] + c) * row.count;
            row.x = (const float *)job->inputs[0] + offset;
            row.y = (float *)job->outputs[0] + offset;
            call->kernels->normalize(&row);
            call->kernels->binary(SL_MULTIPLY, row.y, row.y, 1, scale + c, 0, row.count);
            call->kernels->binary(SL_ADD, row.y, row.y, 1, bias + c, 0, row.count);
        }
    }
    return SL_OK;
}

static sl_status refuse_training(void) {
    return sl_fail(SL_CODE_UNSUPPORTED, "training mode is not supported");
}

static sl_status batch_parse(sl_attributes *attributes, void *params) {
    (void)sl_attribute_float(attributes, "momentum", 0); /* matters only in training */
    if (attributes->opset < 9) {
        ((normalize_params *)params)->per_element = sl_attribute_int(attributes, "spatial", 1) == 0;
    }
    bool trains = attributes->opset < 7 ? sl_attribute_int(attributes, "is_test", 0) == 0
                                        : sl_attribute_int(attributes, "training_mode", 0) != 0;
    return trains ? refuse_training() : parse_epsilon(attributes, params);
}

/* The state is the coefficients' shape, as it broadcasts to the input. */
static sl_status batch_infer(sl_call *call) {
    const normalize_params *params = call->params;
    const sl_tensor *x = call->inputs[0];
    SL_TRY(sl_require_float32(call));
    for (size_t i = 1; i < call->output_count; i++) {
        if (call->outputs[i]) {
            return refuse_training();
        }
    }
    if (x->rank == 0) {
        return sl_fail(SL_CODE_ARGUMENT, "the input is a scalar; it needs a batch axis");
    }
    sl_tensor *view = call->state;
    *view = (sl_tensor){.dtype = SL_FLOAT32, .rank = (int)sl_max(x->rank - 1, 1), .dims = {1}};
    for (int axis = 1; axis < x->rank; axis++) {
        view->dims[axis - 1] = axis == 1 || params->per_element ? x->dims[axis] : 1;
    }
    sl_tensor_set_dense(view);
    sl_tensor wanted = *view;
    wanted.rank = params->per_element ? view->rank : 1;
    SL_TRY(check_coefficients(call, &wanted));
    return sl_infer_same(call);
}

static sl_layout batch_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == 0 ? SL_LAYOUT_ANY : SL_LAYOUT_DENSE;
}

static sl_status batch_prepare(sl_call *call, sl_work *work) {
    work->scratch_bytes = 2 * sl_tensor_bytes(call->state);
    return sl_prepare_pointwise(call, work);
}

/* y = x * factor + shift along one row of a walk over y, x and the coefficients. */
static void scale_row(const sl_job *job, const sl_walk *walk, const float *factors,
                      const float *shifts) {
    enum {
        BLOCK = 2048 /* stays in L1 between the two passes */
    };
    const sl_kernels *kernels = job->call->kernels;
    const int64_t *step = walk->step;
    float *y = (float *)job->outputs[0] + walk->offset[0];
    const float *x = (const float *)job->inputs[0] + walk->offset[1];
    factors += walk->offset[2];
    shifts += walk->offset[2];
    if (step[0] != 1 || step[1] != 1 || step[2] > 1) {
        for (int64_t i = 0; i < walk->length; i++) {
            y[i * step[0]] = x[i * step[1]] * factors[i * step[2]] + shifts[i * step[2]];
        }
        return;
    }
    for (int64_t i = 0; i < walk->length; i += BLOCK) {
        int64_t count = sl_min(walk->length - i, BLOCK);
        kernels->binary(SL_MULTIPLY, y + i, x + i, 1, factors + i * step[2], step[2], count);
        kernels->binary(SL_ADD, y + i, y + i, 1, shifts + i * step[2], step[2], count);
    }
}

static sl_status batch_run(const sl_job *job) {
    const sl_call *call = job->call;
    const normalize_params *params = call->params;
    const sl_tensor *view = call->state;
    const float *scale = job->inputs[1];
    const float *bias = job->inputs[2];
    const float *mean = job->inputs[3];
    const float *variance = job->inputs[4];
    float *factors = job->scratch;
    float *shifts = factors + sl_tensor_count(view);
    sl_region channels = sl_region_whole(view);
    channel_footprint(call, 1, &job->region, &channels);
    int64_t end = (channels.start[0] + channels.count[0]) * view->strides[0];
    for (int64_t i = channels.start[0] * view->strides[0]; i < end; i++) {
        factors[i] = scale[i] / sqrtf(variance[i] + params->epsilon);
        shifts[i] = bias[i] - mean[i] * factors[i];
    }

    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[0], view};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, tensors, 3); more;
         more = sl_walk_next(&walk)) {
        scale_row(job, &walk, factors, shifts);
    }
    return SL_OK;
}

static const sl_op rows[] = {
    {
        .name = "LayerNormalization",
        .since = 1, /* ONNX Runtime's optimiser writes it into older graphs too */
        .min_inputs = 2,
        .max_inputs = 3,
        .max_outputs = 3,
        .traits = SL_OP_IN_PLACE,
        .params_size = sizeof(normalize_params),
        .state_size = sizeof(layer_state),
        .parse = layer_parse,
        .infer = layer_infer,
        .layout = layer_layout,
        .prepare = layer_prepare,
        .footprint = sl_footprint_pointwise,
        .run = layer_run,
    },
    {
        .name = "RMSNormalization",
        .since = 23,
        .min_inputs = 2,
        .max_inputs = 2,
        .traits = SL_OP_IN_PLACE,
        .params_size = sizeof(normalize_params),
        .state_size = sizeof(layer_state),
        .parse = rms_parse,
        .infer = layer_infer,
        .layout = layer_layout,
        .prepare = layer_prepare,
        .footprint = sl_footprint_pointwise,
        .run = layer_run,
    },
    {
        .name = "InstanceNormalization",
        .since = 6,
        .min_inputs = 3,
        .max_inputs = 3,
        .traits = SL_OP_IN_PLACE,
        .params_size = sizeof(normalize_params),
        .parse = parse_epsilon,
        .infer = instance_infer,
        .prepare = instance_prepare,
        .footprint = channel_footprint,
        .run = instance_run,
    },
    {
        .name = "BatchNormalization",
        .since = 6,
        .min_inputs = 5,
        .max_inputs = 5,
        .max_outputs = 5,
        .traits = SL_OP_IN_PLACE,
        .params_size = sizeof(normalize_params),
        .state_size = sizeof(sl_tensor),
        .parse = batch_parse,
        .infer = batch_infer,
        .layout = batch_layout,
        .arrange = sl_arrange_like_input,
        .prepare = batch_prepare,
        .footprint = channel_footprint,
        .run = batch_run,
    },
};

SL_OP_FAMILY(normalize, rows);
