/* LinearAttention, a token at a time. Each head's state stays in scratch, as float32, whatever the
 * types of the inputs. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/shapes.h"

enum {
    QUERY,
    KEY,
    VALUE,
    PAST,
    DECAY,
    RATE
};

enum {
    Y,
    PRESENT,
    TRAJECTORY
};

typedef struct linear_params {
    int64_t query_heads, key_heads, state_heads;
    bool decays, corrects; /* the gated and the delta rule */
    float scale;           /* 0 to follow the keys' size */
} linear_params;

typedef struct linear_state {
    int64_t key_size, value_size;
    int64_t readers; /* heads of the output for each of the state */
    int64_t decays;  /* for each head of the state: 1, or the keys' size */
} linear_state;

static sl_status linear_parse(sl_attributes *attributes, void *params) {
    static const char *const rules[] = {"gated_delta", "gated", "delta", "linear", NULL};
    linear_params *linear = params;
    int rule = sl_attribute_choice(attributes, "update_rule", rules);
    int64_t queries = sl_attribute_int(attributes, "q_num_heads", 0);
    int64_t keys = sl_attribute_int(attributes, "kv_num_heads", 0);
    int64_t values = attributes->opset >= 29 ? sl_attribute_int(attributes, "v_num_heads", 0) : 0;
    (void)sl_attribute_int(attributes, "chunk_size", 0); /* a hint */
    *linear = (linear_params){.query_heads = queries,
                              .key_heads = keys,
                              .state_heads = values ? values : keys,
                              .decays = rule < 2,
                              .corrects = rule % 2 == 0,
                              .scale = sl_attribute_float(attributes, "scale", 0)};
    if (queries < 1 || keys < 1 || values < 0 || queries % keys != 0 ||
        (values && (queries != keys || values % keys != 0))) {
        return sl_fail(SL_CODE_FORMAT,
                       "%" PRId64 " query, %" PRId64 " key and %" PRId64
                       " value heads cannot be grouped",
                       queries, keys, linear->state_heads);
    }
    return SL_OK;
}

static sl_dtype linear_type(const sl_call *call, size_t output) {
    return sl_input_type(call, output != Y && sl_input_of(call, PAST) ? PAST : QUERY);
}

static sl_status head_size(const sl_call *call, size_t input, const char *name, int64_t heads,
                           int64_t *size) {
    const sl_tensor *tensor = call->inputs[input];
    SL_TRY(sl_require_axes(call, input, name, 3));
    if (tensor->dims[2] == 0 || tensor->dims[2] % heads != 0) {
        return sl_fail(SL_CODE_ARGUMENT, "%s is %s, which is not %" PRId64 " heads", name,
                       sl_tensor_text(tensor).text, heads);
    }
    *size = tensor->dims[2] / heads;
    return SL_OK;
}

static sl_status check_sequence(const sl_call *call, size_t input, const char *name,
                                int64_t width) {
    const sl_tensor *query = call->inputs[QUERY];
    return SL_REQUIRE_SHAPE(call, input, name, query->dtype, query->dims[0], query->dims[1], width);
}

static int64_t width_of(const sl_call *call, size_t input) {
    const sl_tensor *tensor = sl_input_of(call, input);
    return tensor && tensor->rank == 3 ? tensor->dims[2] : 0;
}

static sl_status check_gates(const sl_call *call, linear_state *state) {
    const linear_params *params = call->params;
    int64_t heads = params->state_heads;
    if (params->decays != (sl_input_of(call, DECAY) != NULL) ||
        params->corrects != (sl_input_of(call, RATE) != NULL)) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "a gated rule, and no other, takes decay; a delta rule, and no other, beta");
    }
    state->decays = width_of(call, DECAY) / heads == state->key_size ? state->key_size : 1;
    SL_TRY(check_sequence(call, DECAY, "decay", heads * state->decays));
    return check_sequence(call, RATE, "beta", width_of(call, RATE) == 1 ? 1 : heads);
}

static sl_status check_types(const sl_call *call) {
    for (size_t i = 0; i < call->input_count; i++) {
        if (call->inputs[i]) {
            SL_TRY(sl_require_types(call, i, SL_FLOATS));
        }
        if (sl_input_type(call, i) == SL_FLOAT64) {
            return sl_fail(SL_CODE_UNSUPPORTED, "float64 is not supported");
        }
    }
    return SL_OK;
}

static sl_status linear_infer(sl_call *call) {
    const linear_params *params = call->params;
    linear_state *state = call->state;
    const int64_t *dims = call->inputs[QUERY]->dims;
    SL_TRY(check_types(call));
    SL_TRY(head_size(call, QUERY, "the query", params->query_heads, &state->key_size));
    SL_TRY(head_size(call, VALUE, "the value", params->state_heads, &state->value_size));
    SL_TRY(check_sequence(call, KEY, "the key", params->key_heads * state->key_size));
    SL_TRY(check_sequence(call, VALUE, "the value", width_of(call, VALUE)));
    SL_TRY(check_gates(call, state));
    state->readers = params->query_heads / params->key_heads;

    int64_t shape[] = {dims[0], dims[1], params->state_heads, state->key_size, state->value_size};
    sl_dtype dtype = linear_type(call, PRESENT);
    sl_tensor carried;
    SL_TRY(sl_tensor_make(dtype, 4, (int64_t[]){dims[0], shape[2], shape[3], shape[4]}, &carried));
    SL_TRY(sl_require_shape(call, PAST, "past_state", &carried));
    if (sl_output_of(call, PRESENT)) {
        *call->outputs[PRESENT] = carried;
    }
    if (sl_output_of(call, TRAJECTORY)) {
        SL_TRY(sl_tensor_make(dtype, 5, shape, call->outputs[TRAJECTORY]));
    }
    *call->outputs[Y] = *call->inputs[VALUE];
    return sl_checked_multiply(width_of(call, VALUE), state->readers, &call->outputs[Y]->dims[2])
               ? SL_OK
               : sl_fail(SL_CODE_UNSUPPORTED, "the output is too large");
}

static sl_layout linear_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == PAST ? SL_LAYOUT_DENSE : SL_LAYOUT_ANY;
}

/* One head of the state of one sequence. The arrays are in scratch. */
typedef struct head {
    const sl_job *job;
    int64_t batch, number, token;
    int64_t rows, columns; /* of the matrix: the sizes of a key and a value */
    float *matrix;
    float *key, *decay;  /* an element for each row */
    float *value, *read; /* for each column */
} head;

static sl_status linear_prepare(sl_call *call, sl_work *work) {
    const linear_state *state = call->state;
    work->cost *= (double)state->key_size;
    work->scratch_bytes = (size_t)((state->key_size + 2) * (state->value_size + 2)) * sizeof(float);
    sl_work_divide(work, 0, 1);
    sl_work_divide(work, 2, state->readers * state->value_size);
    return SL_OK;
}

static void linear_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    (void)call;
    (void)input;
    sl_follow_axis(needed, 0, region, 0);
}

/* Loads part `part` of this token's row of an input. */
static void load(const head *at, size_t input, int64_t part, int64_t size, float *to) {
    const sl_tensor *tensor = at->job->call->inputs[input];
    int64_t offset = at->batch * tensor->strides[0] + at->token * tensor->strides[1] +
                     part * size * tensor->strides[2];
    sl_convert(to, SL_FLOAT32, 1,
               (const char *)at->job->inputs[input] +
                   offset * (int64_t)sl_dtype_bytes(tensor->dtype),
               tensor->dtype, tensor->strides[2], (size_t)size);
}

/* Stores part `part` of a whole output, if that is wanted. */
static void store(const head *at, size_t output, int64_t part, int64_t size, const float *from) {
    const sl_tensor *tensor = sl_output_of(at->job->call, output);
    if (tensor) {
        sl_convert((char *)at->job->outputs[output] +
                       part * size * (int64_t)sl_dtype_bytes(tensor->dtype),
                   tensor->dtype, 1, from, SL_FLOAT32, 1, (size_t)size);
    }
}

static void add_scaled(float *restrict y, float factor, const float *x, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        y[i] += factor * x[i];
    }
}

/* read = key x matrix */
static void look_up(const head *at) {
    memset(at->read, 0, (size_t)at->columns * sizeof(float));
    for (int64_t row = 0; row < at->rows; row++) {
        add_scaled(at->read, at->key[row], at->matrix + row * at->columns, at->columns);
    }
}

static void decay(const head *at) {
    const sl_kernels *kernels = at->job->call->kernels;
    int64_t count = ((const linear_state *)at->job->call->state)->decays;
    int64_t each = at->rows / count * at->columns;
    load(at, DECAY, at->number, count, at->decay);
    kernels->unary(SL_EXP, at->decay, at->decay, count, 0, 0);
    for (int64_t i = 0; i < count; i++) {
        float *part = at->matrix + i * each;
        kernels->binary(SL_MULTIPLY, part, part, 1, &at->decay[i], 0, each);
    }
}

/* Leaves of the value only what the state does not yet give for the key. */
static void correct(const head *at) {
    float rate = 0;
    load(at, RATE, width_of(at->job->call, RATE) == 1 ? 0 : at->number, 1, &rate);
    look_up(at);
    for (int64_t i = 0; i < at->columns; i++) {
        at->value[i] = rate * (at->value[i] - at->read[i]);
    }
}

static void advance(const head *at) {
    const sl_call *call = at->job->call;
    const linear_params *params = call->params;
    int64_t readers = ((const linear_state *)call->state)->readers;
    int64_t key_head = at->number / (params->state_heads / params->key_heads);
    load(at, KEY, key_head, at->rows, at->key);
    load(at, VALUE, at->number, at->columns, at->value);
    if (params->decays) {
        decay(at);
    }
    if (params->corrects) {
        correct(at);
    }
    for (int64_t row = 0; row < at->rows; row++) {
        add_scaled(at->matrix + row * at->columns, at->key[row], at->value, at->columns);
    }
    int64_t place =
        (at->batch * call->outputs[Y]->dims[1] + at->token) * params->state_heads + at->number;
    store(at, TRAJECTORY, place, at->rows * at->columns, at->matrix);
    float scale = params->scale != 0 ? params->scale : 1 / sqrtf((float)at->rows);
    for (int64_t i = 0; i < readers; i++) {
        load(at, QUERY, key_head * readers + i, at->rows, at->key);
        look_up(at);
        call->kernels->binary(SL_MULTIPLY, at->read, at->read, 1, &scale, 0, at->columns);
        store(at, Y, place * readers + i, at->columns, at->read);
    }
}

static void run_head(head *at) {
    const sl_call *call = at->job->call;
    const sl_tensor *past = sl_input_of(call, PAST);
    int64_t size = at->rows * at->columns;
    int64_t place = at->batch * ((const linear_params *)call->params)->state_heads + at->number;
    if (past) {
        sl_convert(at->matrix, SL_FLOAT32, 1,
                   (const char *)at->job->inputs[PAST] +
                       place * size * (int64_t)sl_dtype_bytes(past->dtype),
                   past->dtype, 1, (size_t)size);
    } else {
        memset(at->matrix, 0, (size_t)size * sizeof(float));
    }
    int64_t tokens = call->outputs[Y]->dims[1];
    for (at->token = 0; at->token < tokens && sl_job_goes_on(at->job, size); at->token++) {
        advance(at);
    }
    store(at, PRESENT, place, size, at->matrix);
}

static sl_status linear_run(const sl_job *job) {
    const linear_state *state = job->call->state;
    const sl_region *region = &job->region;
    head at = {
        .job = job, .rows = state->key_size, .columns = state->value_size, .matrix = job->scratch};
    at.value = at.matrix + at.rows * at.columns;
    at.read = at.value + at.columns;
    at.key = at.read + at.columns;
    at.decay = at.key + at.rows;
    int64_t width = state->readers * state->value_size;
    for (at.batch = region->start[0]; at.batch < sl_region_end(region, 0); at.batch++) {
        for (at.number = region->start[2] / width; at.number < sl_region_end(region, 2) / width;
             at.number++) {
            run_head(&at);
        }
    }
    return SL_OK;
}

#define LINEAR_ATTENTION(first_opset, outputs)                                                  \
    .name = "LinearAttention", .since = (first_opset), .min_inputs = 3, .max_inputs = 6,        \
    .max_outputs = (outputs), .traits = SL_OP_RUNS_EMPTY, .params_size = sizeof(linear_params), \
    .state_size = sizeof(linear_state), .parse = linear_parse, .type = linear_type,             \
    .infer = linear_infer, .layout = linear_layout, .prepare = linear_prepare,                  \
    .footprint = linear_footprint, .run = linear_run

static const sl_op rows[] = {{LINEAR_ATTENTION(27, 2)}, {LINEAR_ATTENTION(29, 3)}};

SL_OP_FAMILY(linear_attention, rows);
