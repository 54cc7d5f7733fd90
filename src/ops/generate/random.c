/* Random operators. Element i, counted in row-major order, is made from word i of a stream that can
 * be entered anywhere, so regions, threads, layouts and replays change no bit. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/walk.h"
#include "ops/elementwise/pointwise.h"
#include "ops/gradient.h"
#include "ops/shapes.h"

/* Word `index` of SplitMix64 (Steele, Lea and Flood) started at `key`. One word costs the same
 * wherever it is, which a generator of blocks would not for a channels-last tensor. */
static inline uint64_t word_at(uint64_t key, uint64_t index) {
    uint64_t z = key + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

/* A word's first `bits` bits, at most 53, as a number in [0, 1). */
static inline double fraction(uint64_t word, int bits) {
    return (double)(int64_t)(word >> (64 - bits)) * (1 / (double)(INT64_C(1) << bits));
}

typedef struct random_params {
    bool is_seeded;
    uint64_t seed;
    sl_dtype dtype; /* SL_DTYPE_NONE for the input's */
    sl_ints shape;
    int64_t samples;      /* that Multinomial draws for each row */
    double offset, scale; /* applied to a standard uniform or normal number */
} random_params;

/* Neighbouring seeds, or draws, get unrelated keys, and a seed is unrelated to the equal draw. */
static uint64_t key_of(const sl_job *job) {
    const random_params *params = job->call->params;
    return word_at(word_at(0, params->is_seeded), params->is_seeded ? params->seed : job->draw);
}

enum {
    RESULT,
    INDEX, /* the result as if it were row-major */
    SOURCE,
    MASK,
    OPERAND_COUNT
};

/* Up to SL_NUMBER_STRIP elements of one row of a region. */
typedef struct strip {
    const sl_job *job;
    uint64_t key;
    int64_t count;
    int64_t offset[OPERAND_COUNT], step[OPERAND_COUNT];
} strip;

static inline uint64_t word_of(const strip *at, int64_t i) {
    return word_at(at->key, (uint64_t)(at->offset[INDEX] + i * at->step[INDEX]));
}

static void load_source(const strip *at, sl_number *numbers) {
    sl_numbers_load(numbers, true, at->job->inputs[0], at->job->call->inputs[0]->dtype,
                    at->offset[SOURCE], at->step[SOURCE], at->count);
}

static void store_result(const strip *at, const sl_number *numbers) {
    sl_numbers_store(numbers, true, at->job->outputs[0], at->job->call->outputs[0]->dtype,
                     at->offset[RESULT], at->step[RESULT], at->count);
}

/* A row's `data`. */
typedef struct distribution {
    void (*sample)(const strip *at);
    double cost; /* of an element, in passes over one */
} distribution;

static sl_status random_prepare(sl_call *call, sl_work *work) {
    const distribution *row = call->op->data;
    work->cost = row->cost * SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[0]);
    sl_work_divide_outer(work, 0);
    return SL_OK;
}

static sl_status random_run(const sl_job *job) {
    const sl_call *call = job->call;
    const distribution *row = call->op->data;
    sl_tensor indices = *call->outputs[0];
    sl_tensor_set_dense(&indices);
    const sl_tensor *tensors[] = {call->outputs[0], &indices, sl_input_of(call, 0),
                                  sl_output_of(call, 1)};
    strip at = {.job = job, .key = key_of(job)};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, tensors, OPERAND_COUNT); more;
         more = sl_walk_next(&walk)) {
        for (int64_t first = 0; first < walk.length; first += SL_NUMBER_STRIP) {
            at.count = sl_min(SL_NUMBER_STRIP, walk.length - first);
            for (int i = 0; i < OPERAND_COUNT; i++) {
                at.offset[i] = walk.offset[i] + first * walk.step[i];
                at.step[i] = walk.step[i];
            }
            row->sample(&at);
        }
    }
    return SL_OK;
}

static int significand_bits(sl_dtype dtype) {
    switch (dtype) {
    case SL_FLOAT64: return 53;
    case SL_FLOAT32: return 24;
    case SL_FLOAT16: return 11;
    default: return 8;
    }
}

/* With no more bits than the type holds, a number below 1 cannot be rounded up to it. */
static void sample_uniform(const strip *at) {
    const random_params *params = at->job->call->params;
    int bits = significand_bits(at->job->call->outputs[0]->dtype);
    sl_number numbers[SL_NUMBER_STRIP];
    for (int64_t i = 0; i < at->count; i++) {
        numbers[i].real = params->offset + params->scale * fraction(word_of(at, i), bits);
    }
    store_result(at, numbers);
}

/* Box and Muller's method. The radius takes 40 bits, so the tails reach 7.4 deviations. */
static double standard_normal(uint64_t word, bool is_float64) {
    double tail = 1 - fraction(word, 40);
    double angle = 2 * M_PI * fraction(word << 40, 24);
    return is_float64 ? sqrt(-2 * log(tail)) * cos(angle)
                      : sqrtf(-2 * logf((float)tail)) * cosf((float)angle);
}

static void sample_normal(const strip *at) {
    const random_params *params = at->job->call->params;
    bool is_float64 = at->job->call->outputs[0]->dtype == SL_FLOAT64;
    sl_number numbers[SL_NUMBER_STRIP];
    for (int64_t i = 0; i < at->count; i++) {
        numbers[i].real =
            params->offset + params->scale * standard_normal(word_of(at, i), is_float64);
    }
    store_result(at, numbers);
}

static void sample_bernoulli(const strip *at) {
    sl_number numbers[SL_NUMBER_STRIP];
    load_source(at, numbers);
    for (int64_t i = 0; i < at->count; i++) {
        numbers[i].real = fraction(word_of(at, i), 53) < numbers[i].real;
    }
    store_result(at, numbers);
}

static const distribution uniform = {sample_uniform, 8};
static const distribution normal = {sample_normal, 64};
static const distribution bernoulli = {sample_bernoulli, 8};

/* The attributes that all but Dropout have. */
static sl_status random_parse(sl_attributes *attributes, void *params) {
    random_params *random = params;
    const sl_attribute *seed = sl_attribute_find(attributes, "seed", SL_ATTRIBUTE_FLOAT);
    if (seed) {
        random->is_seeded = true;
        memcpy(&random->seed, &(double){seed->real}, sizeof random->seed);
    }
    return sl_parse_dtype(attributes, "dtype", &random->dtype);
}

static sl_status uniform_like_parse(sl_attributes *attributes, void *params) {
    random_params *random = params;
    random->offset = sl_attribute_float(attributes, "low", 0);
    random->scale = sl_attribute_float(attributes, "high", 1) - random->offset;
    return random_parse(attributes, params);
}

static sl_status normal_like_parse(sl_attributes *attributes, void *params) {
    random_params *random = params;
    random->offset = sl_attribute_float(attributes, "mean", 0);
    random->scale = sl_attribute_float(attributes, "scale", 1);
    return random_parse(attributes, params);
}

/* With no input to follow, the shape is required and the type defaults to float32. */
static sl_status parse_shape(sl_attributes *attributes, random_params *random) {
    random->dtype = random->dtype ? random->dtype : SL_FLOAT32;
    random->shape = sl_attribute_ints(attributes, "shape");
    if (!random->shape.items) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"shape\" is required");
    }
    return sl_require_rank((int64_t)random->shape.count);
}

static sl_status uniform_parse(sl_attributes *attributes, void *params) {
    SL_TRY(uniform_like_parse(attributes, params));
    return parse_shape(attributes, params);
}

static sl_status normal_parse(sl_attributes *attributes, void *params) {
    SL_TRY(normal_like_parse(attributes, params));
    return parse_shape(attributes, params);
}

static sl_dtype random_type(const sl_call *call, size_t output) {
    (void)output;
    const random_params *params = call->params;
    return params->dtype ? params->dtype : sl_input_type(call, 0);
}

static sl_status reals_infer(sl_call *call) {
    const sl_tensor *like = sl_input_of(call, 0);
    sl_ints shape = ((const random_params *)call->params)->shape;
    sl_dtype dtype = random_type(call, 0);
    if (!sl_dtype_is_float(dtype)) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "the result would be %s; attribute \"dtype\" must name a float type",
                       sl_dtype_name(dtype));
    }
    return like ? sl_tensor_make(dtype, like->rank, like->dims, call->outputs[0])
                : sl_tensor_make(dtype, (int)shape.count, shape.items, call->outputs[0]);
}

static sl_status bernoulli_infer(sl_call *call) {
    SL_TRY(sl_require_types(call, 0, SL_FLOATS));
    *call->outputs[0] = *call->inputs[0];
    call->outputs[0]->dtype = random_type(call, 0);
    return SL_OK;
}

typedef struct dropout_state {
    sl_pointwise identity; /* first, where the pointwise functions look for it */
    double ratio;          /* 0 at inference */
} dropout_state;

static double ratio_of(const sl_call *call) {
    return ((const dropout_state *)call->state)->ratio;
}

static void scale_kept_floats(const strip *at, const uint8_t *kept, float scale) {
    const float *x = (const float *)at->job->inputs[0] + at->offset[SOURCE];
    float *y = (float *)at->job->outputs[0] + at->offset[RESULT];
    for (int64_t i = 0; i < at->count; i++) {
        y[i * at->step[RESULT]] = x[i * at->step[SOURCE]] * (float)kept[i] * scale;
    }
}

static void scale_kept_widened(const strip *at, const uint8_t *kept, double scale) {
    sl_number numbers[SL_NUMBER_STRIP];
    load_source(at, numbers);
    for (int64_t i = 0; i < at->count; i++) {
        numbers[i].real = numbers[i].real * kept[i] * scale;
    }
    store_result(at, numbers);
}

static void sample_dropout(const strip *at) {
    const sl_call *call = at->job->call;
    double ratio = ratio_of(call);
    uint64_t least_kept = (uint64_t)(ratio * 0x1p64);
    uint8_t kept[SL_NUMBER_STRIP];
    for (int64_t i = 0; i < at->count; i++) {
        kept[i] = word_of(at, i) >= least_kept;
    }
    if (call->outputs[0]->dtype == SL_FLOAT32) {
        scale_kept_floats(at, kept, (float)(1 / (1 - ratio)));
    } else {
        scale_kept_widened(at, kept, 1 / (1 - ratio));
    }
    if (sl_output_of(call, 1)) {
        sl_convert((uint8_t *)at->job->outputs[1] + at->offset[MASK], SL_BOOL, at->step[MASK], kept,
                   SL_BOOL, 1, (size_t)at->count);
    }
}

static const distribution dropout = {sample_dropout, 6};

static sl_status dropout_parse(sl_attributes *attributes, void *params) {
    random_params *random = params;
    if (attributes->opset < 12) { /* there is no training mode */
        (void)sl_attribute_float(attributes, "ratio", 0);
        return SL_OK;
    }
    const sl_attribute *seed = sl_attribute_find(attributes, "seed", SL_ATTRIBUTE_INT);
    random->is_seeded = seed != NULL;
    random->seed = seed ? (uint64_t)seed->integer : 0;
    return SL_OK;
}

static sl_dtype dropout_type(const sl_call *call, size_t output) {
    return output == 0 || call->opset < 10 ? sl_input_type(call, 0) : SL_BOOL;
}

static sl_status dropout_infer(sl_call *call) {
    dropout_state *state = call->state;
    const sl_tensor *ratio = sl_input_of(call, 1);
    SL_TRY(sl_require_types(call, 0, SL_FLOATS));
    SL_TRY(ratio ? sl_require_scalar(call, 1, ratio->dtype) : SL_OK);
    SL_TRY(sl_require_scalar(call, 2, SL_BOOL));
    *state = (dropout_state){.identity = sl_pointwise_identity};
    if (sl_input_of(call, 2) && sl_element_as_int(call->known[2], SL_BOOL, 0)) {
        state->ratio = ratio ? sl_element_as_double(call->known[1], ratio->dtype, 0) : 0.5;
    }
    if (!(state->ratio >= 0 && state->ratio < 1)) {
        return sl_fail(SL_CODE_ARGUMENT, "the ratio is %g; it must be at least 0 and below 1",
                       state->ratio);
    }
    sl_tensor *mask = sl_output_of(call, 1);
    if (mask) {
        *mask = *call->inputs[0];
        mask->dtype = dropout_type(call, 1);
    }
    return sl_infer_same(call);
}

static bool dropout_formula(const sl_call *call, sl_formula *formula) {
    return ratio_of(call) == 0 && !sl_output_of(call, 1) && sl_pointwise_formula(call, formula);
}

/* The mask lies as the result does, so that both are written in order. */
static void dropout_arrange(sl_call *call) {
    sl_tensor *mask = sl_output_of(call, 1);
    sl_arrange_like_input(call);
    if (mask) {
        memcpy(mask->strides, call->outputs[0]->strides, sizeof mask->strides);
    }
}

static sl_status dropout_prepare(sl_call *call, sl_work *work) {
    return ratio_of(call) > 0 ? random_prepare(call, work) : sl_pointwise_prepare(call, work);
}

static sl_status dropout_run(const sl_job *job) {
    const sl_call *call = job->call;
    if (ratio_of(call) > 0) {
        return random_run(job);
    }
    const sl_tensor *mask = sl_output_of(call, 1);
    if (mask) {
        sl_element kept;
        sl_numbers_store(&(sl_number){.integer = 1}, false, &kept, mask->dtype, 0, 1, 1);
        sl_fill_region(call->kernels, &job->region, mask, job->outputs[1], &kept);
    }
    sl_operand x = sl_operand_input(job, 0);
    return sl_pointwise_apply(call->state, job, x, x);
}

/* Dropping the same elements of the gradient needs no saved mask. */
static void dropout_gradient(sl_backward *b) {
    const random_params *params = b->call->params;
    sl_ref dy = sl_seed(b, 0);
    if (ratio_of(b->call) > 0) {
        sl_attribute_spec seed = sl_int_spec("seed", (int64_t)params->seed);
        dy = SL_ISSUE_WITH(b, "Dropout", .attributes = &seed, .attribute_count = params->is_seeded,
                           .draws_again = true,
                           SL_REFS(dy, sl_ref_number(b, SL_FLOAT64, ratio_of(b->call)),
                                   sl_ref_number(b, SL_BOOL, 1)));
    }
    sl_give(b, 0, dy);
}

static sl_status multinomial_parse(sl_attributes *attributes, void *params) {
    random_params *random = params;
    SL_TRY(random_parse(attributes, params));
    random->dtype = random->dtype ? random->dtype : SL_INT32;
    random->samples = sl_attribute_int(attributes, "sample_size", 1);
    return random->dtype == SL_INT32 || random->dtype == SL_INT64
               ? SL_OK
               : sl_fail(SL_CODE_FORMAT, "attribute \"dtype\" must be int32 or int64");
}

static sl_status multinomial_infer(sl_call *call) {
    const random_params *params = call->params;
    SL_TRY(sl_require_types(call, 0, SL_FLOATS));
    SL_TRY(sl_require_axes(call, 0, "the input", 2));
    int64_t dims[] = {call->inputs[0]->dims[0], params->samples};
    return sl_tensor_make(params->dtype, 2, dims, call->outputs[0]);
}

static sl_status multinomial_prepare(sl_call *call, sl_work *work) {
    work->cost = 8 * work->cost + 2 * SL_WIDENED_COST * (double)sl_tensor_count(call->inputs[0]);
    work->scratch_bytes = (size_t)call->inputs[0]->dims[1] * sizeof(sl_number);
    work->may_refuse = true;
    sl_work_divide(work, 0, 1);
    return SL_OK;
}

static void multinomial_footprint(const sl_call *call, size_t input, const sl_region *region,
                                  sl_region *needed) {
    (void)call;
    (void)input;
    sl_follow_axis(needed, 0, region, 0);
}

/* Turns logarithms of weights into running totals of the weights. Returns the last. */
static double accumulate_weights(sl_number *classes, int64_t count) {
    double peak = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        peak = fmax(peak, classes[i].real);
    }
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        classes[i].real = total += exp(classes[i].real - peak);
    }
    return total;
}

static int64_t first_above(const sl_number *totals, int64_t count, double point) {
    int64_t low = 0;
    for (int64_t high = count - 1; low < high;) {
        int64_t middle = (low + high) / 2;
        if (totals[middle].real > point) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    return low;
}

static sl_status multinomial_run(const sl_job *job) {
    const sl_tensor *x = job->call->inputs[0];
    const sl_tensor *y = job->call->outputs[0];
    uint64_t key = key_of(job);
    for (int64_t row = job->region.start[0]; row < sl_region_end(&job->region, 0); row++) {
        sl_numbers_load(job->scratch, true, job->inputs[0], x->dtype, row * x->dims[1], 1,
                        x->dims[1]);
        double total = accumulate_weights(job->scratch, x->dims[1]);
        if (!(total > 0)) {
            return sl_fail(SL_CODE_ARGUMENT,
                           "row %" PRId64 " has NaN, infinity or no possible class", row);
        }
        for (int64_t i = row * y->dims[1]; i < (row + 1) * y->dims[1]; i++) {
            double point = total * fraction(word_at(key, (uint64_t)i), 52);
            sl_number drawn = {.integer = (uint64_t)first_above(job->scratch, x->dims[1], point)};
            sl_numbers_store(&drawn, false, job->outputs[0], y->dtype, i, 1, 1);
        }
    }
    return SL_OK;
}

#define RANDOM(op_name, first_opset, inputs, row)                                              \
    .name = (op_name), .since = (first_opset), .min_inputs = (inputs), .max_inputs = (inputs), \
    .traits = SL_OP_RANDOM, .params_size = sizeof(random_params), .data = &(row),              \
    .type = random_type, .prepare = random_prepare, .run = random_run

#define REALS(op_name, inputs, row)                                                    \
    RANDOM(op_name, 1, inputs, row), .infer = reals_infer, .layout = sl_layout_unread, \
                                     .footprint = sl_footprint_unread

#define DROPOUT(first_opset, most)                                                               \
    .name = "Dropout", .since = (first_opset), .min_inputs = 1, .max_inputs = (most),            \
    .max_outputs = 2, .params_size = sizeof(random_params), .state_size = sizeof(dropout_state), \
    .data = &dropout, .parse = dropout_parse, .type = dropout_type, .infer = dropout_infer,      \
    .formula = dropout_formula, .layout = sl_layout_first_only, .arrange = dropout_arrange,      \
    .prepare = dropout_prepare, .footprint = sl_footprint_pointwise, .run = dropout_run,         \
    .gradient = dropout_gradient

static const sl_op rows[] = {
    {REALS("RandomUniform", 0, uniform), .parse = uniform_parse},
    {REALS("RandomUniformLike", 1, uniform), .parse = uniform_like_parse},
    {REALS("RandomNormal", 0, normal), .parse = normal_parse},
    {REALS("RandomNormalLike", 1, normal), .parse = normal_like_parse},
    {RANDOM("Bernoulli", 15, 1, bernoulli), .parse = random_parse, .infer = bernoulli_infer,
     .layout = sl_layout_any, .arrange = sl_arrange_like_input,
     .footprint = sl_footprint_pointwise},
    {.name = "Multinomial",
     .since = 7,
     .min_inputs = 1,
     .max_inputs = 1,
     .traits = SL_OP_RANDOM,
     .params_size = sizeof(random_params),
     .parse = multinomial_parse,
     .type = random_type,
     .infer = multinomial_infer,
     .prepare = multinomial_prepare,
     .footprint = multinomial_footprint,
     .run = multinomial_run},
    {DROPOUT(7, 1), .traits = SL_OP_IN_PLACE | SL_OP_REPORTS},
    {DROPOUT(12, 3), .traits = SL_OP_IN_PLACE | SL_OP_RANDOM, .shape_inputs = 1 << 1 | 1 << 2},
};

SL_OP_FAMILY(random, rows);
