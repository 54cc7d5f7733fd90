/* The optimisers' updates, each one pass over float32 with PyTorch's order of operations.
 *
 * A row takes the tensor to update, a vector of numbers and up to two more tensors of the same
 * shape. It has one output, so that a channel can write it over the input; and it is opaque, so
 * that no step keeps the history of the one before. */
#include <math.h>
#include <string.h>

#include "base/walk.h"
#include "ops/gradient.h"
#include "ops/support.h"

enum {
    TARGET,
    NUMBERS,
    FIRST,
    SECOND,
    MOST_NUMBERS = 4
};

/* A row of elements. `y` may be any of the others, and one that is left out repeats `x`. */
typedef struct line {
    float *y;
    const float *x, *a, *b;
    const int64_t *step; /* of those four */
    int64_t length;
    float numbers[MOST_NUMBERS];
} line;

typedef float formula(float x, float a, float b, const float *numbers);

static inline void sweep(line at, formula *function) {
    const int64_t *step = at.step;
    if (step[0] == 1 && step[1] == 1 && step[2] == 1 && step[3] == 1) {
        for (int64_t i = 0; i < at.length; i++) {
            at.y[i] = function(at.x[i], at.a[i], at.b[i], at.numbers);
        }
        return;
    }
    for (int64_t i = 0; i < at.length; i++) {
        at.y[i * step[0]] =
            function(at.x[i * step[1]], at.a[i * step[2]], at.b[i * step[3]], at.numbers);
    }
}

static inline sl_status update(const sl_job *job, formula *function) {
    const sl_call *call = job->call;
    size_t a = call->input_count > FIRST ? FIRST : TARGET;
    size_t b = call->input_count > SECOND ? SECOND : TARGET;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[TARGET], call->inputs[a],
                                  call->inputs[b]};
    sl_walk walk;
    line at = {.step = walk.step};
    memcpy(at.numbers, job->inputs[NUMBERS], sl_tensor_bytes(call->inputs[NUMBERS]));
    for (bool more = sl_walk_begin(&walk, &job->region, tensors, SL_COUNT_OF(tensors)); more;
         more = sl_walk_next(&walk)) {
        at.y = (float *)job->outputs[0] + walk.offset[0];
        at.x = (const float *)job->inputs[TARGET] + walk.offset[1];
        at.a = (const float *)job->inputs[a] + walk.offset[2];
        at.b = (const float *)job->inputs[b] + walk.offset[3];
        at.length = walk.length;
        sweep(at, function);
    }
    return SL_OK;
}

/* Numbers: the factor. */
static inline float rescale(float x, float a, float b, const float *numbers) {
    (void)a, (void)b;
    return x * numbers[0];
}

/* Numbers: the weight of the sample, and a factor for it. */
static inline float average(float mean, float sample, float b, const float *numbers) {
    (void)b;
    return mean + numbers[0] * (numbers[1] * sample - mean);
}

/* Numbers: the weights of the mean and of the sample. */
static inline float average_square(float mean, float sample, float b, const float *numbers) {
    (void)b;
    return mean * numbers[0] + numbers[1] * sample * sample;
}

/* Numbers: the momentum and the weight decay. Without a parameter, the decay must be 0. */
static inline float momentum(float velocity, float gradient, float parameter,
                             const float *numbers) {
    return velocity * numbers[0] + (gradient + numbers[1] * parameter);
}

/* Numbers: the learning rate, the weight decay and Nesterov's momentum, which must be 0 without a
 * velocity. */
static inline float sgd_step(float parameter, float direction, float velocity,
                             const float *numbers) {
    return parameter - numbers[0] * (direction + numbers[1] * parameter + numbers[2] * velocity);
}

/* Numbers: what weight decay leaves, the step size, the root of the square's bias, and epsilon. */
static inline float adam_step(float parameter, float mean, float square, const float *numbers) {
    return parameter * numbers[0] - numbers[1] * mean / (sqrtf(square) / numbers[2] + numbers[3]);
}

static sl_status rescale_run(const sl_job *job) {
    return update(job, rescale);
}

static sl_status average_run(const sl_job *job) {
    return update(job, average);
}

static sl_status average_square_run(const sl_job *job) {
    return update(job, average_square);
}

static sl_status momentum_run(const sl_job *job) {
    return update(job, momentum);
}

static sl_status sgd_step_run(const sl_job *job) {
    return update(job, sgd_step);
}

static sl_status adam_step_run(const sl_job *job) {
    return update(job, adam_step);
}

static sl_status update_infer(sl_call *call) {
    int64_t count = *(const int64_t *)call->op->data;
    SL_TRY(sl_require_float32(call));
    for (size_t i = 0; i < call->input_count; i++) {
        const sl_tensor *input = call->inputs[i];
        if (!input) {
            return sl_fail(SL_CODE_ARGUMENT, "input %zu is left out", i);
        }
        if (i == NUMBERS && sl_tensor_count(input) != count) {
            return sl_fail(SL_CODE_ARGUMENT, "it takes %" PRId64 " numbers, not %s", count,
                           sl_tensor_text(input).text);
        }
        if (i != NUMBERS && !sl_tensor_same_dims(input, call->inputs[TARGET])) {
            return sl_fail(SL_CODE_ARGUMENT, "input %zu is %s; the tensor to update is %s", i,
                           sl_tensor_text(input).text, sl_tensor_text(call->inputs[TARGET]).text);
        }
    }
    return sl_infer_same(call);
}

static sl_layout update_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == NUMBERS ? SL_LAYOUT_DENSE : SL_LAYOUT_ANY;
}

static void update_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    if (input != NUMBERS) {
        sl_footprint_pointwise(call, input, region, needed);
    }
}

static sl_status update_prepare(sl_call *call, sl_work *work) {
    work->cost =
        (double)call->input_count * SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[0]);
    sl_work_divide_outer(work, 0);
    return SL_OK;
}

#define UPDATE(op_name, numbers, least, most, function)                                     \
    {                                                                                       \
        .name = (op_name), .domain = SL_TRAINING_DOMAIN, .since = 1, .min_inputs = (least), \
        .max_inputs = (most), .traits = SL_OP_IN_PLACE | SL_OP_OPAQUE,                      \
        .data = &(const int64_t){numbers}, .infer = update_infer, .layout = update_layout,  \
        .arrange = sl_arrange_like_input, .prepare = update_prepare,                        \
        .footprint = update_footprint, .run = (function)                                    \
    }

static const sl_op rows[] = {
    UPDATE("Rescale", 1, 2, 2, rescale_run),
    UPDATE("MovingAverage", 2, 3, 3, average_run),
    UPDATE("MovingSquare", 2, 3, 3, average_square_run),
    UPDATE("Velocity", 2, 3, 4, momentum_run),
    UPDATE("SgdStep", 3, 3, 4, sgd_step_run),
    UPDATE("AdamStep", 4, 4, 4, adam_step_run),
};

SL_OP_FAMILY(optimizers, rows);
