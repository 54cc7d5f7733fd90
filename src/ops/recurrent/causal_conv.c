/* CausalConvWithState: a depthwise convolution over each channel's past and then its input. */
#include "ops/elementwise/program.h"
#include "ops/shapes.h"

enum {
    X,
    WEIGHTS,
    BIAS,
    PAST
};

enum {
    Y,
    PRESENT
};

typedef struct causal_params {
    int64_t dilation;
    bool has_swish;
} causal_params;

static sl_status causal_parse(sl_attributes *attributes, void *params) {
    static const char *const activations[] = {"none", "silu", "swish", NULL};
    causal_params *causal = params;
    causal->has_swish = sl_attribute_choice(attributes, "activation", activations) != 0;
    causal->dilation = attributes->opset >= 29 ? sl_attribute_int(attributes, "dilation", 1) : 1;
    return causal->dilation > 0
               ? SL_OK
               : sl_fail(SL_CODE_FORMAT, "attribute \"dilation\" must be positive");
}

/* The state is the length of the past. */
static int64_t past_length(const sl_call *call) {
    return *(const int64_t *)call->state;
}

static sl_status causal_infer(sl_call *call) {
    SL_TRY(sl_require_float32_of_rank(call, X, "the input", 3));
    SL_TRY(sl_require_axes(call, WEIGHTS, "the weight", 3));
    const int64_t *dims = call->inputs[X]->dims;
    int64_t taps = sl_max(call->inputs[WEIGHTS]->dims[2], 1);
    SL_TRY(SL_REQUIRE_SHAPE(call, WEIGHTS, "the weight", SL_FLOAT32, dims[1], 1, taps));
    SL_TRY(SL_REQUIRE_SHAPE(call, BIAS, "the bias", SL_FLOAT32, dims[1]));
    if (!sl_checked_multiply(taps - 1, ((const causal_params *)call->params)->dilation,
                             call->state)) {
        return sl_fail(SL_CODE_ARGUMENT, "the dilated kernel is longer than 2^63");
    }
    sl_tensor past;
    SL_TRY(sl_tensor_make(SL_FLOAT32, 3, (int64_t[]){dims[0], dims[1], past_length(call)}, &past));
    SL_TRY(sl_require_shape(call, PAST, "past_state", &past));
    if (sl_output_of(call, PRESENT)) {
        *call->outputs[PRESENT] = past;
    }
    return sl_infer_same(call);
}

static sl_status causal_prepare(sl_call *call, sl_work *work) {
    work->cost *= 2 + (double)call->inputs[WEIGHTS]->dims[2];
    sl_work_divide_outer(work, 1U << 2);
    return SL_OK;
}

static void causal_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    (void)call;
    bool has_batch = input == X || input == PAST;
    sl_follow_axis(needed, has_batch, region, 1);
    if (has_batch) {
        sl_follow_axis(needed, 0, region, 0);
    }
}

/* One channel of one sequence. Positions count from the start of its past. */
typedef struct series {
    const float *past; /* NULL for zeros */
    const float *x;
    int64_t past_length;
} series;

static float sample_at(const series *from, int64_t position) {
    if (position >= from->past_length) {
        return from->x[position - from->past_length];
    }
    return from->past ? from->past[position] : 0;
}

static void convolve(const sl_job *job, const series *from, int64_t channel, float *restrict y) {
    const sl_call *call = job->call;
    int64_t length = call->inputs[X]->dims[2];
    int64_t taps = call->inputs[WEIGHTS]->dims[2];
    float bias = sl_input_of(call, BIAS) ? ((const float *)job->inputs[BIAS])[channel] : 0;
    for (int64_t t = 0; t < length; t++) {
        y[t] = bias;
    }
    for (int64_t tap = 0; tap < taps; tap++) {
        float weight = ((const float *)job->inputs[WEIGHTS])[channel * taps + tap];
        int64_t first = tap * ((const causal_params *)call->params)->dilation;
        int64_t delay = from->past_length - first;
        for (int64_t t = 0; t < sl_min(delay, length); t++) {
            y[t] += weight * sample_at(from, first + t);
        }
        for (int64_t t = delay; t < length; t++) {
            y[t] += weight * from->x[t - delay];
        }
    }
}

static void run_channel(const sl_job *job, int64_t batch, int64_t channel) {
    const sl_call *call = job->call;
    int64_t length = call->inputs[X]->dims[2];
    int64_t line = batch * call->inputs[X]->dims[1] + channel;
    series from = {.x = (const float *)job->inputs[X] + line * length,
                   .past_length = past_length(call)};
    if (sl_input_of(call, PAST) && from.past_length > 0) {
        from.past = (const float *)job->inputs[PAST] + line * from.past_length;
    }
    convolve(job, &from, channel, (float *)job->outputs[Y] + line * length);
    for (int64_t i = 0; sl_output_of(call, PRESENT) && i < from.past_length; i++) {
        ((float *)job->outputs[PRESENT])[line * from.past_length + i] =
            sample_at(&from, length + i);
    }
}

static sl_status causal_run(const sl_job *job) {
    static const sl_program swish = {
        .input_count = 1,
        .length = 2,
        .formulas = {{.function = SL_SIGMOID}, {.function = SL_MULTIPLY, .b = SL_PROGRAM_INPUTS}}};
    const sl_region *region = &job->region;
    for (int64_t batch = region->start[0]; batch < sl_region_end(region, 0); batch++) {
        for (int64_t channel = region->start[1]; channel < sl_region_end(region, 1); channel++) {
            run_channel(job, batch, channel);
        }
    }
    if (((const causal_params *)job->call->params)->has_swish) {
        const sl_tensor *y = job->call->outputs[Y];
        sl_program_run(&swish, job->call->kernels, region, y, job->outputs[Y], &y,
                       (const void *[]){job->outputs[Y]});
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "CausalConvWithState",
    .since = 27,
    .min_inputs = 2,
    .max_inputs = 4,
    .max_outputs = 2,
    .traits = SL_OP_RUNS_EMPTY,
    .params_size = sizeof(causal_params),
    .state_size = sizeof(int64_t),
    .parse = causal_parse,
    .infer = causal_infer,
    .prepare = causal_prepare,
    .footprint = causal_footprint,
    .run = causal_run,
}};

SL_OP_FAMILY(causal_conv, rows);
