/* Layer, RMS, instance, group and batch normalisation: by kernels for float32, else widened. */
#include "ops/normalize/normalize.h"

#include <inttypes.h>
#include <math.h>

#include "base/walk.h"
#include "ops/backward/batch_norm.h"
#include "ops/backward/normalize.h"
#include "ops/elementwise/program.h"
#include "ops/gradient.h"
#include "ops/normalize/batch_training.h"
#include "ops/normalize/normalize_pixels.h"
#include "ops/normalize/standardize.h"

typedef struct normalize_params {
    float epsilon;
    int64_t axis;     /* layer and RMS */
    int64_t groups;   /* group; 0 for instance, where each channel is one */
    bool centred;     /* layer, as opposed to RMS */
    bool per_element; /* batch: statistics for each position, not each channel */
    bool trains;      /* batch */
    float momentum;
} normalize_params;

typedef struct layer_state {
    int axis;        /* the first of those that make a row */
    bool expands[3]; /* for the scale and bias inputs: each row's part is copied to scratch */
} layer_state;

static sl_status require_floats(const sl_call *call) {
    for (size_t i = 0; i < call->input_count; i++) {
        if (call->inputs[i]) {
            SL_TRY(sl_require_types(call, i, SL_FLOATS));
        }
    }
    return SL_OK;
}

static bool has_kernel(const sl_call *call) {
    bool all = true;
    for (size_t i = 0; i < call->input_count; i++) {
        all &= !call->inputs[i] || call->inputs[i]->dtype == SL_FLOAT32;
    }
    return all;
}

static double cost_of(const sl_call *call, double passes) {
    double each = has_kernel(call) ? passes * SL_COST_PER_ELEMENT : SL_WIDENED_COST;
    return each * (double)sl_tensor_count(call->outputs[0]);
}

static sl_standardization standardization_of(const sl_call *call, sl_moments moments) {
    const normalize_params *params = call->params;
    return (sl_standardization){.mean = moments.mean,
                                .factor = 1 / sqrt(moments.variance + params->epsilon)};
}

static sl_status parse_epsilon(sl_attributes *attributes, void *params) {
    ((normalize_params *)params)->epsilon = sl_attribute_float(attributes, "epsilon", 1e-5F);
    return SL_OK;
}

static sl_status parse_stash_type(sl_attributes *attributes, void *params) {
    int64_t stash_type = sl_attribute_int(attributes, "stash_type", SL_FLOAT32);
    if (stash_type != SL_FLOAT32) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "attribute \"stash_type\" is %" PRId64 "; only 1 (float32) is supported",
                       stash_type);
    }
    return parse_epsilon(attributes, params);
}

static sl_status rms_parse(sl_attributes *attributes, void *params) {
    ((normalize_params *)params)->axis = sl_attribute_int(attributes, "axis", -1);
    return parse_stash_type(attributes, params);
}

static sl_status layer_parse(sl_attributes *attributes, void *params) {
    ((normalize_params *)params)->centred = true;
    return rms_parse(attributes, params);
}

/* Statistics have the stash type. */
static sl_dtype layer_type(const sl_call *call, size_t output) {
    return output == 0 ? sl_input_type(call, 0) : SL_FLOAT32;
}

static sl_status layer_infer(sl_call *call) {
    const normalize_params *params = call->params;
    layer_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    SL_TRY(require_floats(call));
    SL_TRY(sl_resolve_axis(params->axis, x->rank, &state->axis));
    for (size_t i = 1; i < call->input_count; i++) {
        if (call->inputs[i] && !sl_tensor_broadcasts_to(call->inputs[i], x)) {
            return sl_fail(SL_CODE_ARGUMENT, "the %s is %s, which cannot be broadcast to %s",
                           i == 1 ? "scale" : "bias", sl_tensor_text(call->inputs[i]).text,
                           sl_tensor_text(x).text);
        }
    }
    sl_tensor statistic = *x;
    statistic.dtype = layer_type(call, 1);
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
    return sl_tensor_make(call->op->type(call, 0), x->rank, x->dims, call->outputs[0]);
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
    for (size_t i = 1; has_kernel(call) && i < 3; i++) {
        const sl_tensor *input = sl_input_of(call, i);
        if (input) { /* one as large as the output may be in the output's memory */
            sl_tensor part = row_part(input, x, state->axis);
            state->expands[i] = sl_tensor_count(&part) != count || sl_tensor_same_dims(input, x);
        }
        if (state->expands[i]) {
            work->scratch_bytes = i * (size_t)count * sizeof(float);
        }
    }
    work->cost = cost_of(call, 2);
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

static void store_statistics(const sl_job *job, int64_t row, float mean, float inverse_deviation) {
    if (sl_output_of(job->call, 1)) {
        ((float *)job->outputs[1])[row] = mean;
    }
    if (sl_output_of(job->call, 2)) {
        ((float *)job->outputs[2])[row] = inverse_deviation;
    }
}

static void layer_widened(const sl_job *job) {
    const sl_call *call = job->call;
    const sl_tensor *y = call->outputs[0];
    bool centred = ((const normalize_params *)call->params)->centred;
    int axis = ((const layer_state *)call->state)->axis;
    sl_region row = sl_group_first(&job->region, y->rank, ~0U << axis);
    do {
        sl_standardization how = standardization_of(call, sl_group_measure(job, &row, centred));
        how.scale = sl_operand_input(job, 1);
        how.bias = sl_input_of(call, 2) ? sl_operand_input(job, 2) : (sl_operand){0};
        sl_group_standardize(job, &row, &how);
        store_statistics(job, sl_region_offset(&row, y) / sl_tensor_span(y, axis, y->rank),
                         (float)how.mean, (float)how.factor);
    } while (sl_group_next(&job->region, y->rank, ~0U << axis, &row));
}

static void layer_by_kernel(const sl_job *job) {
    const sl_call *call = job->call;
    const normalize_params *params = call->params;
    const layer_state *state = call->state;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[0], call->inputs[1],
                                  sl_input_of(call, 2)};
    sl_normalize row = {.count = sl_tensor_span(tensors[0], state->axis, tensors[0]->rank),
                        .epsilon = params->epsilon,
                        .centred = params->centred};
    sl_region rows = sl_group_first(&job->region, tensors[0]->rank, ~(~0U << state->axis));
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &rows, tensors, 4); more; more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t offset = walk.offset[0] + i * walk.step[0];
            row.y = (float *)job->outputs[0] + offset;
            row.x = (const float *)job->inputs[0] + walk.offset[1] + i * walk.step[1];
            row.scale = row_operand(job, 1, walk.offset[2] + i * walk.step[2]);
            row.bias = row_operand(job, 2, walk.offset[3] + i * walk.step[3]);
            call->kernels->normalize(&row);
            store_statistics(job, offset / row.count, row.mean, row.inverse_deviation);
        }
    }
}

static sl_status layer_run(const sl_job *job) {
    (has_kernel(job->call) ? layer_by_kernel : layer_widened)(job);
    return SL_OK;
}

static void layer_gradient(sl_backward *b) {
    const normalize_params *params = b->call->params;
    sl_layer_gradient(b, ((const layer_state *)b->call->state)->axis, params->epsilon,
                      params->centred);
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

/* Computes a part of one channel, whose scale and bias are element `index` of inputs 1 and 2. */
static void standardize_channel(const sl_job *job, const sl_region *part, sl_moments moments,
                                int64_t index) {
    static const sl_tensor scalar = {.dtype = SL_FLOAT64};
    double scale = sl_element_as_double(job->inputs[1], job->call->inputs[1]->dtype, index);
    double bias = sl_element_as_double(job->inputs[2], job->call->inputs[2]->dtype, index);
    sl_standardization how = standardization_of(job->call, moments);
    how.factor *= scale;
    how.bias = (sl_operand){&scalar, &bias};
    sl_group_standardize(job, part, &how);
}

static sl_status group_parse(sl_attributes *attributes, void *params) {
    int64_t groups = sl_attribute_int(attributes, "num_groups", 0);
    if (groups < 1) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"num_groups\" must be given, and positive");
    }
    ((normalize_params *)params)->groups = groups;
    return parse_stash_type(attributes, params);
}

static sl_status group_infer(sl_call *call) {
    int64_t groups = ((const normalize_params *)call->params)->groups;
    sl_channel_groups *state = call->state;
    const sl_tensor *x = call->inputs[0];
    SL_TRY(require_floats(call));
    if (x->rank < (groups ? 2 : 3)) {
        return sl_fail(SL_CODE_ARGUMENT, "the input is %s; it needs a batch%s",
                       sl_tensor_text(x).text,
                       groups ? " and channels" : ", channels and a spatial axis");
    }
    if (groups && x->dims[1] % groups != 0) {
        return sl_fail(SL_CODE_ARGUMENT, "the channels of %s do not make %" PRId64 " equal groups",
                       sl_tensor_text(x).text, groups);
    }
    bool shares = groups && call->opset < 21;
    state->size = groups ? x->dims[1] / groups : 1;
    state->sharing = shares ? state->size : 1;
    sl_tensor wanted = {.dtype = x->dtype, .rank = 1, .dims = {shares ? groups : x->dims[1]}};
    SL_TRY(check_coefficients(call, &wanted));
    return sl_infer_same(call);
}

static bool is_by_pixels(const sl_call *call) {
    return has_kernel(call) && sl_is_normalized_as_pixels(call->inputs[0]);
}

static sl_layout group_layout(const sl_call *call, size_t input) {
    return input == 0 && is_by_pixels(call) ? SL_LAYOUT_CHANNELS_LAST : SL_LAYOUT_DENSE;
}

static void group_arrange(sl_call *call) {
    if (is_by_pixels(call)) {
        sl_tensor_set_channels_last(call->outputs[0]);
    }
}

static sl_status group_prepare(sl_call *call, sl_work *work) {
    work->cost = cost_of(call, 3);
    if (is_by_pixels(call)) {
        sl_normalize_pixels_cut(call->state, work);
        return SL_OK;
    }
    sl_work_divide(work, 0, 1);
    sl_work_divide(work, 1, ((const sl_channel_groups *)call->state)->size);
    return SL_OK;
}

static void group_footprint(const sl_call *call, size_t input, const sl_region *region,
                            sl_region *needed) {
    int64_t sharing = ((const sl_channel_groups *)call->state)->sharing;
    channel_footprint(call, input, region, needed);
    if (input > 0) {
        needed->start[0] /= sharing;
        needed->count[0] = sl_divide_up(needed->count[0], sharing);
    }
}

static void group_by_kernel(const sl_job *job, const sl_region *group) {
    const sl_call *call = job->call;
    const sl_channel_groups *state = call->state;
    const sl_tensor *y = call->outputs[0];
    int64_t area = sl_tensor_span(y, 2, y->rank);
    int64_t offset = sl_region_offset(group, y);
    sl_normalize row = {.count = state->size * area,
                        .x = (const float *)job->inputs[0] + offset,
                        .y = (float *)job->outputs[0] + offset,
                        .epsilon = ((const normalize_params *)call->params)->epsilon,
                        .centred = true};
    call->kernels->normalize(&row);
    for (int64_t c = 0; c < state->size; c++) {
        int64_t index = (group->start[1] + c) / state->sharing;
        const float *scale = (const float *)job->inputs[1] + index;
        const float *bias = (const float *)job->inputs[2] + index;
        float *map = row.y + c * area;
        call->kernels->binary(SL_MULTIPLY, map, map, 1, scale, 0, area);
        call->kernels->binary(SL_ADD, map, map, 1, bias, 0, area);
    }
}

static void group_widened(const sl_job *job, const sl_region *group) {
    const sl_channel_groups *state = job->call->state;
    sl_moments moments = sl_group_measure(job, group, true);
    sl_region part = *group;
    part.count[1] = state->sharing;
    for (; part.start[1] < group->start[1] + state->size; part.start[1] += state->sharing) {
        standardize_channel(job, &part, moments, part.start[1] / state->sharing);
    }
}

static sl_status group_run(const sl_job *job) {
    const sl_call *call = job->call;
    if (is_by_pixels(call)) {
        sl_normalize_pixels(job, call->state, ((const normalize_params *)call->params)->epsilon);
        return SL_OK;
    }
    const sl_region *region = &job->region;
    sl_region group = *region;
    group.count[0] = 1;
    group.count[1] = ((const sl_channel_groups *)job->call->state)->size;
    for (; group.start[0] < region->start[0] + region->count[0]; group.start[0]++) {
        for (int64_t c = 0; c < region->count[1]; c += group.count[1]) {
            group.start[1] = region->start[1] + c;
            (has_kernel(job->call) ? group_by_kernel : group_widened)(job, &group);
        }
    }
    return SL_OK;
}

static void group_gradient(sl_backward *b) {
    sl_group_gradient(b, b->call->state, ((const normalize_params *)b->call->params)->epsilon);
}

static sl_status refuse_training(void) {
    return sl_fail(SL_CODE_UNSUPPORTED, "training needs opset 14 and \"training_mode\"");
}

static sl_status batch_parse(sl_attributes *attributes, void *params) {
    normalize_params *batch = params;
    batch->momentum = sl_attribute_float(attributes, "momentum", 0.9F);
    batch->per_element = attributes->opset < 9 && sl_attribute_int(attributes, "spatial", 1) == 0;
    batch->trains = attributes->opset < 7 ? sl_attribute_int(attributes, "is_test", 0) == 0
                                          : sl_attribute_int(attributes, "training_mode", 0) != 0;
    return batch->trains && attributes->opset < 14 ? refuse_training()
                                                   : parse_epsilon(attributes, params);
}

/* The state is the coefficients' shape, as it broadcasts to the input. */
static sl_status batch_infer(sl_call *call) {
    const normalize_params *params = call->params;
    const sl_tensor *x = call->inputs[0];
    SL_TRY(require_floats(call));
    for (size_t i = 1; !params->trains && i < call->output_count; i++) {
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
    return params->trains ? sl_batch_training_infer(call) : sl_infer_same(call);
}

static sl_layout batch_layout(const sl_call *call, size_t input) {
    const normalize_params *params = call->params;
    bool by_pixels = params->trains && sl_batch_training_is_tuned(call);
    return input > 0 ? SL_LAYOUT_DENSE : by_pixels ? SL_LAYOUT_CHANNELS_LAST : SL_LAYOUT_ANY;
}

static void batch_gradient(sl_backward *b) {
    const normalize_params *params = b->call->params;
    sl_batch_gradient(b, params->trains, params->epsilon, b->call->state);
}

static sl_status batch_prepare(sl_call *call, sl_work *work) {
    if (((const normalize_params *)call->params)->trains) {
        return sl_batch_training_prepare(call, work);
    }
    work->cost = cost_of(call, 1);
    work->scratch_bytes = 2 * sl_tensor_bytes(call->state);
    sl_work_divide_outer(work, 0);
    return SL_OK;
}

static void batch_widened(const sl_job *job) {
    const sl_call *call = job->call;
    int rank = call->outputs[0]->rank;
    uint32_t whole = ((const normalize_params *)call->params)->per_element ? 1 : ~(1U << 1);
    sl_region part = sl_group_first(&job->region, rank, whole);
    do {
        int64_t index = 0;
        for (int axis = 1; axis < rank; axis++) {
            index += part.start[axis] * sl_tensor_stride_in(call->state, rank, axis);
        }
        sl_moments moments = {sl_element_as_double(job->inputs[3], call->inputs[3]->dtype, index),
                              sl_element_as_double(job->inputs[4], call->inputs[4]->dtype, index)};
        standardize_channel(job, &part, moments, index);
    } while (sl_group_next(&job->region, rank, whole, &part));
}

static void batch_by_kernel(const sl_job *job) {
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

    static const sl_program scale_and_shift = {
        .input_count = 3,
        .length = 2,
        .formulas = {{.function = SL_MULTIPLY, .a = 0, .b = 1},
                     {.function = SL_ADD, .a = SL_PROGRAM_INPUTS, .b = 2}}};
    const sl_tensor *inputs[] = {call->inputs[0], view, view};
    const void *data[] = {job->inputs[0], factors, shifts};
    sl_program_run(&scale_and_shift, call->kernels, &job->region, call->outputs[0], job->outputs[0],
                   inputs, data);
}

static sl_status batch_run(const sl_job *job) {
    const normalize_params *params = job->call->params;
    if (params->trains) {
        return sl_batch_training_run(job, params->epsilon, params->momentum);
    }
    (has_kernel(job->call) ? batch_by_kernel : batch_widened)(job);
    return SL_OK;
}

#define NORMALIZES(op_name, first_opset, least, most, more_traits)                          \
    .name = (op_name), .since = (first_opset), .min_inputs = (least), .max_inputs = (most), \
    .traits = SL_OP_IN_PLACE | SL_OP_IN_FLOAT32 | (more_traits),                            \
    .params_size = sizeof(normalize_params)

#define BY_ROW                                                                       \
    .state_size = sizeof(layer_state), .infer = layer_infer, .layout = layer_layout, \
    .prepare = layer_prepare, .footprint = sl_footprint_pointwise, .run = layer_run, \
    .gradient = layer_gradient

#define BY_GROUP                                                                           \
    .state_size = sizeof(sl_channel_groups), .infer = group_infer, .layout = group_layout, \
    .arrange = group_arrange, .prepare = group_prepare, .footprint = group_footprint,      \
    .run = group_run, .gradient = group_gradient

/* ONNX Runtime's optimiser writes LayerNormalization into graphs of any opset. */
static const sl_op rows[] = {
    {NORMALIZES("LayerNormalization", 1, 2, 3, SL_OP_REPORTS), BY_ROW, .max_outputs = 3,
     .parse = layer_parse, .type = layer_type},
    {NORMALIZES("RMSNormalization", 23, 2, 2, 0), BY_ROW, .parse = rms_parse,
     .type = sl_type_of_second_input},
    {NORMALIZES("InstanceNormalization", 6, 3, 3, SL_OP_BANDS_ROW_MAJOR), BY_GROUP,
     .parse = parse_epsilon},
    {NORMALIZES("GroupNormalization", 18, 3, 3, SL_OP_BANDS_ROW_MAJOR), BY_GROUP,
     .parse = group_parse},
    {NORMALIZES("BatchNormalization", 6, 5, 5, SL_OP_REPORTS), .max_outputs = 5,
     .state_size = sizeof(sl_tensor), .parse = batch_parse, .type = sl_batch_training_type,
     .infer = batch_infer, .layout = batch_layout, .arrange = sl_arrange_like_input,
     .prepare = batch_prepare, .footprint = channel_footprint, .run = batch_run,
     .gradient = batch_gradient},
};

SL_OP_FAMILY(normalize, rows);

bool sl_is_instance_normalization(const sl_call *call) {
    return call->op->run == group_run && ((const normalize_params *)call->params)->groups == 0;
}

sl_status sl_normalize_by_groups(sl_call *call, sl_arena *arena) {
    normalize_params params = *(const normalize_params *)call->params;
    params.groups = call->inputs[0]->dims[1];
    call->opset = 18; /* which has a scale and a bias for each group */
    call->op = sl_op_find(NULL, "GroupNormalization", call->opset);
    return sl_arena_copy(arena, &params, sizeof params, (void *)&call->params);
}
