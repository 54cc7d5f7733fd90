/* ONNX's Attention operator: grouped heads, key-value caches, and causal and sliding masks. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/backward/attention.h"
#include "ops/gradient.h"
#include "ops/support.h"
#include "ops/transformer/heads.h"

enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK,
    PAST_KEYS,
    PAST_VALUES,
    KEY_COUNTS
};

/* The present keys and values are the outputs numbered as the KEYS and VALUES inputs are. */
enum {
    SCORES_OUTPUT = 3
};

/* What the scores output shows. */
typedef enum score_stage {
    STAGE_SCALED,
    STAGE_CAPPED,
    STAGE_MASKED,
    STAGE_WEIGHTS
} score_stage;

typedef struct multihead_params {
    int64_t query_heads, key_heads; /* 0 if not given */
    int64_t before, after;          /* how far a query sees from its own position; -1 for no end */
    bool has_scale;
    float scale, softcap;
    score_stage shown;
} multihead_params;

typedef struct multihead_state {
    sl_head_shape shape;
    int64_t batch, query_heads, key_heads, queries;
    int64_t past; /* keys */
    float scale;
    size_t head_bytes; /* of scratch; past and new keys are joined after them */
} multihead_state;

static sl_status read_int(sl_attributes *attributes, const char *name, int64_t least, int64_t most,
                          int64_t *value) {
    *value = sl_attribute_int(attributes, name, least);
    if (*value < least || *value > most) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"%s\" cannot be %" PRId64, name, *value);
    }
    return SL_OK;
}

static sl_status multihead_parse(sl_attributes *attributes, void *parsed) {
    multihead_params *params = parsed;
    int64_t shown = 0;
    SL_TRY(read_int(attributes, "q_num_heads", 0, SL_MAX_ELEMENTS, &params->query_heads));
    SL_TRY(read_int(attributes, "kv_num_heads", 0, SL_MAX_ELEMENTS, &params->key_heads));
    SL_TRY(read_int(attributes, "left_window_size", -1, INT64_MAX, &params->before));
    SL_TRY(read_int(attributes, "right_window_size", -1, INT64_MAX, &params->after));
    SL_TRY(read_int(attributes, "qk_matmul_output_mode", 0, STAGE_WEIGHTS, &shown));
    params->shown = (score_stage)shown;
    if (sl_attribute_int(attributes, "is_causal", 0) != 0) {
        params->after = 0;
    }
    params->has_scale = sl_attribute_find(attributes, "scale", SL_ATTRIBUTE_FLOAT) != NULL;
    params->scale = sl_attribute_float(attributes, "scale", 0);
    params->softcap = sl_attribute_float(attributes, "softcap", 0);
    /* Weights computed in float64 are rounded to float32 at once, so they differ only by that. */
    int64_t precision = sl_attribute_int(attributes, "softmax_precision", SL_FLOAT32);
    if (precision != SL_FLOAT32 && precision != SL_FLOAT64) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "attribute \"softmax_precision\" is %" PRId64
                       "; only 1 (float32) and 11 (float64) are supported",
                       precision);
    }
    return SL_OK;
}

/* A tensor as [batch, heads, sequence, size]. One of rank 3 has its heads in its last axis. */
static sl_tensor by_heads(const sl_tensor *tensor, int64_t heads) {
    sl_tensor view = *tensor;
    if (tensor->rank == 3) {
        view.rank = 4;
        view.dims[1] = heads;
        view.dims[2] = tensor->dims[1];
        view.dims[3] = tensor->dims[2] / heads;
        view.strides[1] = view.dims[3] * tensor->strides[2];
        view.strides[2] = tensor->strides[1];
        view.strides[3] = tensor->strides[2];
    }
    return view;
}

static sl_tensor shape_of(int64_t batch, int64_t heads, int64_t sequence, int64_t size) {
    return (sl_tensor){.dtype = SL_FLOAT32, .rank = 4, .dims = {batch, heads, sequence, size}};
}

static sl_status check_types(const sl_call *call) {
    for (size_t i = 0; i < call->input_count; i++) {
        const sl_tensor *input = call->inputs[i];
        sl_dtype wanted = i == KEY_COUNTS ? SL_INT64 : SL_FLOAT32;
        if (input && input->dtype != wanted && !(i == MASK && input->dtype == SL_BOOL)) {
            return sl_fail(SL_CODE_UNSUPPORTED, "input %zu is %s; only %s%s is supported", i,
                           sl_tensor_text(input).text, sl_dtype_name(wanted),
                           i == MASK ? " or bool" : "");
        }
    }
    return SL_OK;
}

static sl_status mismatch(const sl_call *call, const char *reason) {
    return sl_fail(SL_CODE_ARGUMENT, "queries %s, keys %s and values %s %s",
                   sl_tensor_text(call->inputs[QUERIES]).text,
                   sl_tensor_text(call->inputs[KEYS]).text,
                   sl_tensor_text(call->inputs[VALUES]).text, reason);
}

static sl_status measure_heads(sl_call *call) {
    const multihead_params *params = call->params;
    multihead_state *state = call->state;
    int rank = call->inputs[QUERIES]->rank;
    if (rank < 3 || rank > 4 || call->inputs[KEYS]->rank != rank ||
        call->inputs[VALUES]->rank != rank) {
        return mismatch(call, "must all have rank 3 or all have rank 4");
    }
    sl_tensor views[MASK];
    for (int i = QUERIES; i <= VALUES; i++) {
        const sl_tensor *input = call->inputs[i];
        int64_t heads = i == QUERIES ? params->query_heads : params->key_heads;
        if (rank == 3 ? heads == 0 || input->dims[2] % heads != 0
                      : heads != 0 && heads != input->dims[1]) {
            return mismatch(call, "do not match \"q_num_heads\" and \"kv_num_heads\"");
        }
        views[i] = by_heads(input, heads);
    }
    const int64_t *q = views[QUERIES].dims;
    const int64_t *v = views[VALUES].dims;
    sl_tensor keys = shape_of(q[0], v[1], v[2], q[3]);
    if (!sl_tensor_same_dims(&views[KEYS], &keys) || v[0] != q[0] ||
        (v[1] == 0 ? q[1] != 0 : q[1] % v[1] != 0)) {
        return mismatch(call, "do not fit together");
    }
    *state =
        (multihead_state){.shape = {.queries = q[2], .keys = v[2], .depth = q[3], .width = v[3]},
                          .batch = q[0],
                          .query_heads = q[1],
                          .key_heads = v[1],
                          .queries = q[2]};
    state->scale = params->has_scale ? params->scale : 1 / sqrtf((float)sl_max(q[3], 1));
    return SL_OK;
}

static sl_status expect(const sl_tensor *input, const char *name, const sl_tensor *wanted) {
    if (!sl_tensor_same_dims(input, wanted)) {
        return sl_fail(SL_CODE_ARGUMENT, "%s is %s; it must be %s", name,
                       sl_tensor_text(input).text, sl_tensor_text(wanted).text);
    }
    return SL_OK;
}

static sl_status measure_cache(sl_call *call) {
    multihead_state *state = call->state;
    const sl_tensor *keys = sl_input_of(call, PAST_KEYS);
    const sl_tensor *values = sl_input_of(call, PAST_VALUES);
    const sl_tensor *counts = sl_input_of(call, KEY_COUNTS);
    if (!keys != !values || (keys && counts)) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "past_key and past_value go together, and not with nonpad_kv_seqlen");
    }
    if (counts) {
        sl_tensor wanted = {.dtype = SL_INT64, .rank = 1, .dims = {state->batch}};
        return expect(counts, "nonpad_kv_seqlen", &wanted);
    }
    if (!keys) {
        return SL_OK;
    }
    state->past = keys->rank == 4 ? keys->dims[2] : 0;
    state->shape.keys += state->past;
    sl_tensor wanted = shape_of(state->batch, state->key_heads, state->past, state->shape.depth);
    SL_TRY(expect(keys, "past_key", &wanted));
    wanted.dims[3] = state->shape.width;
    return expect(values, "past_value", &wanted);
}

/* A mask's last axis is never broadcast: keys past its end are hidden. */
static sl_status check_mask(const sl_tensor *mask, const sl_tensor *scores) {
    sl_tensor covered = *scores;
    covered.dims[3] = mask->rank > 0 ? sl_min(mask->dims[mask->rank - 1], scores->dims[3]) : 1;
    if (mask->rank == 0 || !sl_tensor_broadcasts_to(mask, &covered)) {
        return sl_fail(SL_CODE_ARGUMENT, "attn_mask is %s, which cannot be broadcast to %s",
                       sl_tensor_text(mask).text, sl_tensor_text(scores).text);
    }
    return SL_OK;
}

static sl_status multihead_infer(sl_call *call) {
    const multihead_state *state = call->state;
    const sl_head_shape *shape = &state->shape;
    SL_TRY(check_types(call));
    SL_TRY(measure_heads(call));
    SL_TRY(measure_cache(call));
    sl_tensor outputs[] = {
        shape_of(state->batch, state->query_heads, state->queries, shape->width),
        shape_of(state->batch, state->key_heads, shape->keys, shape->depth),
        shape_of(state->batch, state->key_heads, shape->keys, shape->width),
        shape_of(state->batch, state->query_heads, state->queries, shape->keys),
    };
    if (sl_input_of(call, MASK)) {
        SL_TRY(check_mask(call->inputs[MASK], &outputs[SCORES_OUTPUT]));
    }
    SL_TRY(sl_tensor_check(&outputs[0]));
    for (size_t i = 0; i < SL_COUNT_OF(outputs); i++) {
        if (sl_output_of(call, i)) {
            SL_TRY(sl_tensor_check(&outputs[i]));
            if ((state->query_heads == 0 || shape->width == 0) &&
                sl_tensor_count(&outputs[i]) > 0) {
                return sl_fail(SL_CODE_UNSUPPORTED,
                               "output %zu is not supported with no query heads or empty values",
                               i);
            }
            *call->outputs[i] = outputs[i];
        }
    }
    if (call->inputs[QUERIES]->rank == 3) {
        sl_tensor *y = call->outputs[0];
        y->rank = 3;
        y->dims[1] = state->queries;
        y->dims[2] = state->query_heads * shape->width;
    }
    return SL_OK;
}

static sl_layout multihead_layout(const sl_call *call, size_t input) {
    (void)call;
    if (input == KEY_COUNTS) {
        return SL_LAYOUT_DENSE;
    }
    return input == QUERIES ? SL_LAYOUT_ROWS : SL_LAYOUT_ANY;
}

/* Heads nested inside the sequence, as they usually are in the queries, need no copy to merge. */
static void multihead_arrange(sl_call *call) {
    const sl_tensor *q = call->inputs[QUERIES];
    if (q->rank == 4 && q->strides[1] < q->strides[2]) {
        sl_tensor_set_order(call->outputs[0], (const int[]){0, 2, 1, 3});
    }
}

static sl_status multihead_prepare(sl_call *call, sl_work *work) {
    multihead_state *state = call->state;
    const sl_head_shape *shape = &state->shape;
    bool merged = call->outputs[0]->rank == 3;
    sl_head_prepare(call->kernels, shape, state->batch * state->query_heads * state->queries, work);
    work->may_refuse = sl_input_of(call, KEY_COUNTS) != NULL;
    state->head_bytes = work->scratch_bytes;
    if (state->past > 0) {
        int64_t joined = shape->keys * (shape->depth + shape->width);
        work->scratch_bytes += (size_t)joined * sizeof(float);
    }
    sl_work_divide(work, 0, 1);
    sl_work_divide(work, merged ? 2 : 1, merged ? shape->width : 1);
    sl_work_divide(work, merged ? 1 : 2, SL_HEAD_QUERIES);
    return SL_OK;
}

/* A region of the output as [batch, heads, queries]. */
static sl_region region_by_heads(const sl_call *call, const sl_region *region) {
    const multihead_state *state = call->state;
    sl_region heads = *region;
    if (call->outputs[0]->rank == 3) {
        heads.start[1] = region->start[2] / state->shape.width;
        heads.count[1] = region->count[2] / state->shape.width;
        heads.start[2] = region->start[1];
        heads.count[2] = region->count[1];
    }
    return heads;
}

static void multihead_footprint(const sl_call *call, size_t input, const sl_region *region,
                                sl_region *needed) {
    const multihead_state *state = call->state;
    const sl_tensor *tensor = call->inputs[input];
    sl_region part = region_by_heads(call, region);
    if (input == MASK) {
        for (int axis = 0; axis < tensor->rank - 1; axis++) {
            if (tensor->dims[axis] != 1) {
                needed->start[axis] = part.start[axis + 4 - tensor->rank];
                needed->count[axis] = part.count[axis + 4 - tensor->rank];
            }
        }
        return;
    }
    needed->start[0] = part.start[0];
    needed->count[0] = part.count[0];
    if (input == KEY_COUNTS) {
        return;
    }
    int64_t sharing = input == QUERIES ? 1 : state->query_heads / state->key_heads;
    int head_axis = tensor->rank == 3 ? 2 : 1;
    int64_t head_size = tensor->dims[head_axis] / (state->query_heads / sharing);
    needed->start[head_axis] = part.start[1] / sharing * head_size;
    needed->count[head_axis] =
        sl_divide_up(part.start[1] + part.count[1], sharing) * head_size - needed->start[head_axis];
    if (input == QUERIES) {
        needed->start[3 - head_axis] = part.start[2];
        needed->count[3 - head_axis] = part.count[2];
    }
}

/* One query head of one batch item. */
typedef struct place {
    const sl_job *job;
    int64_t item, head;
    int64_t position; /* of query 0 among the keys */
    int64_t visible;  /* keys from here on are padding */
    int64_t reach;    /* the keys that the queries at hand have scores for */
} place;

static int64_t head_offset(const sl_tensor *view, int64_t item, int64_t head) {
    return item * sl_tensor_stride_in(view, 4, 0) + head * sl_tensor_stride_in(view, 4, 1);
}

/* No key from here on is seen by this query, or by an earlier one. */
static int64_t end_of_keys(const place *at, int64_t query) {
    int64_t after = ((const multihead_params *)at->job->call->params)->after;
    int64_t position = at->position + query;
    bool hides = after >= 0 && after < at->visible - position;
    return hides ? sl_max(position + after + 1, 0) : at->visible;
}

/* What is added to a query's scores. Returns false if it hides every key. */
static bool make_bias(const place *at, int64_t query, float *bias) {
    const sl_call *call = at->job->call;
    const multihead_params *params = call->params;
    const sl_tensor *mask = sl_input_of(call, MASK);
    int64_t position = at->position + query;
    int64_t first = params->before < 0 || params->before > position ? 0 : position - params->before;
    int64_t end = end_of_keys(at, query);
    int64_t offset = 0;
    int64_t step = 0;
    if (mask) {
        end = sl_min(end, mask->dims[mask->rank - 1]);
        offset = head_offset(mask, at->item, at->head) + query * sl_tensor_stride_in(mask, 4, 2);
        step = sl_tensor_stride_in(mask, 4, 3);
    }
    bool any = false;
    for (int64_t key = 0; key < at->reach; key++) {
        float value = key >= first && key < end ? 0 : -INFINITY;
        if (mask && value == 0) {
            const void *data = at->job->inputs[MASK];
            if (mask->dtype == SL_FLOAT32) {
                value = ((const float *)data)[offset + key * step];
            } else if (((const uint8_t *)data)[offset + key * step] == 0) {
                value = -INFINITY;
            }
        }
        bias[key] = value;
        any |= value != -INFINITY;
    }
    return any;
}

static void show(const place *at, score_stage stage, int64_t query, const float *row) {
    const sl_call *call = at->job->call;
    const multihead_params *params = call->params;
    const sl_tensor *scores = sl_output_of(call, SCORES_OUTPUT);
    if (scores && params->shown == stage) {
        int64_t offset = head_offset(scores, at->item, at->head) + query * scores->strides[2];
        memcpy((float *)at->job->outputs[SCORES_OUTPUT] + offset, row,
               (size_t)scores->dims[3] * sizeof(float));
    }
}

static void weigh_row(const sl_head *head, const place *at, int64_t query, float *row) {
    const multihead_params *params = at->job->call->params;
    const multihead_state *state = at->job->call->state;
    const sl_kernels *kernels = head->kernels;
    int64_t keys = at->reach;
    kernels->binary(SL_MULTIPLY, row, row, 1, &state->scale, 0, keys);
    show(at, STAGE_SCALED, query, row);
    if (params->softcap > 0) {
        kernels->binary(SL_DIVIDE, row, row, 1, &params->softcap, 0, keys);
        kernels->unary(SL_TANH, row, row, keys, 0, 0);
        kernels->binary(SL_MULTIPLY, row, row, 1, &params->softcap, 0, keys);
    }
    show(at, STAGE_CAPPED, query, row);
    bool sees_any = true;
    if (sl_input_of(at->job->call, MASK) || params->before >= 0 || params->after >= 0 ||
        at->visible < keys) {
        sees_any = make_bias(at, query, head->spare_row);
        kernels->binary(SL_ADD, row, row, 1, head->spare_row, 1, keys);
    }
    show(at, STAGE_MASKED, query, row);
    if (!sees_any || !kernels->softmax(row, row, keys, 1, NULL)) {
        memset(row, 0, (size_t)keys * sizeof(float));
    }
    show(at, STAGE_WEIGHTS, query, row);
}

static void weigh(const sl_head *head, const void *context, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        weigh_row(head, context, first + i, head->scores + i * head->score_stride);
    }
}

/* Copies one head of an input of keys or values to dense rows. Returns where they end. */
static float *copy_head(const sl_job *job, size_t input, int64_t item, int64_t head, float *rows) {
    const multihead_state *state = job->call->state;
    if (!sl_input_of(job->call, input)) {
        return rows;
    }
    sl_tensor from = by_heads(job->call->inputs[input], state->key_heads);
    int64_t offset = head_offset(&from, item, head);
    from.dims[0] = from.dims[1] = 1;
    if (sl_tensor_count(&from) > 0) {
        sl_tensor to = from;
        sl_tensor_set_dense(&to);
        sl_region whole = sl_region_whole(&to);
        sl_copy_region(job->call->kernels, &whole, &to, rows, &from,
                       (const float *)job->inputs[input] + offset);
    }
    return rows + sl_tensor_count(&from);
}

/* One head's past and new keys or values as one matrix. If `presents`, they are also output. */
static sl_head_matrix join(const sl_job *job, size_t input, int64_t item, int64_t head,
                           bool presents) {
    const multihead_state *state = job->call->state;
    const sl_tensor *present = presents ? sl_output_of(job->call, input) : NULL;
    sl_tensor view = by_heads(job->call->inputs[input], state->key_heads);
    if (sl_tensor_count(&view) == 0 && state->past == 0) {
        return (sl_head_matrix){.data = job->inputs[input]};
    }
    if (state->past == 0) { /* also if it presents: the layout decides how a head is summed */
        if (present) {
            copy_head(job, input, item, head,
                      (float *)job->outputs[input] + head_offset(present, item, head));
        }
        return (sl_head_matrix){(const float *)job->inputs[input] + head_offset(&view, item, head),
                                view.strides[2], view.strides[3]};
    }
    float *spare = (float *)job->scratch + state->head_bytes / sizeof(float);
    spare += input == VALUES ? state->shape.keys * state->shape.depth : 0;
    float *rows = present ? (float *)job->outputs[input] + head_offset(present, item, head) : spare;
    float *after_past = copy_head(job, input + PAST_KEYS - KEYS, item, head, rows);
    copy_head(job, input, item, head, after_past);
    return (sl_head_matrix){rows, view.dims[3], 1};
}

static sl_status locate(const sl_job *job, int64_t item, place *at) {
    const multihead_state *state = job->call->state;
    *at = (place){.job = job, .item = item, .position = state->past, .visible = state->shape.keys};
    if (sl_input_of(job->call, KEY_COUNTS)) {
        at->visible = ((const int64_t *)job->inputs[KEY_COUNTS])[item];
        if (at->visible < 0 || at->visible > state->shape.keys) {
            return sl_fail(SL_CODE_ARGUMENT,
                           "nonpad_kv_seqlen holds %" PRId64 "; there are %" PRId64 " keys",
                           at->visible, state->shape.keys);
        }
        at->position = at->visible - state->queries;
    }
    return SL_OK;
}

/* Regions start on whole blocks, so how far a block reaches does not depend on them. */
static void attend(const sl_head *head, place *at, sl_head_queries queries) {
    bool shows = sl_output_of(at->job->call, SCORES_OUTPUT) != NULL;
    for (int64_t end = queries.first + queries.count; queries.first < end;
         queries.first += SL_HEAD_QUERIES) {
        queries.count = sl_min(SL_HEAD_QUERIES, end - queries.first);
        at->reach = shows ? head->shape.keys : end_of_keys(at, queries.first + SL_HEAD_QUERIES - 1);
        queries.hidden = head->shape.keys - at->reach;
        sl_head_attend(head, &queries);
    }
}

static sl_status multihead_run(const sl_job *job) {
    const sl_call *call = job->call;
    const multihead_state *state = call->state;
    sl_region part = region_by_heads(call, &job->region);
    sl_tensor q = by_heads(call->inputs[QUERIES], state->query_heads);
    sl_tensor y = by_heads(call->outputs[0], state->query_heads);
    int64_t sharing = state->query_heads / state->key_heads;
    sl_head head = sl_head_in(job->scratch, call->kernels, &state->shape);
    place at;
    sl_head_queries queries = {.first = part.start[2],
                               .count = part.count[2],
                               .q_stride = q.strides[2],
                               .y_stride = y.strides[2],
                               .weigh = weigh,
                               .context = &at};
    for (int64_t item = part.start[0]; item < part.start[0] + part.count[0]; item++) {
        SL_TRY(locate(job, item, &at));
        for (at.head = part.start[1]; at.head < part.start[1] + part.count[1]; at.head++) {
            bool leads = at.head % sharing == 0;
            if (leads || at.head == part.start[1]) {
                /* A cache head goes out with the first query of the first head that reads it. */
                bool presents = leads && queries.first == 0;
                sl_head_take_keys(&head, join(job, KEYS, item, at.head / sharing, presents));
                sl_head_take_values(&head, join(job, VALUES, item, at.head / sharing, presents));
            }
            queries.q = (const float *)job->inputs[QUERIES] + head_offset(&q, item, at.head);
            queries.y = (float *)job->outputs[0] + head_offset(&y, item, at.head);
            attend(&head, &at, queries);
        }
    }
    return SL_OK;
}

static void multihead_gradient(sl_backward *b) {
    const multihead_params *params = b->call->params;
    const multihead_state *state = b->call->state;
    const char *window = params->before >= 0 || params->after > 0 ? "a sliding window" : NULL;
    sl_attention_gradient(b,
                          &(sl_attention_form){.query_heads = state->query_heads,
                                               .key_heads = state->key_heads,
                                               .scale = state->scale,
                                               .causal = params->after == 0,
                                               .rarity = params->softcap > 0 ? "softcap" : window});
}

static const sl_op rows[] = {{
    .name = "Attention",
    .since = 23,
    .min_inputs = 3,
    .max_inputs = 7,
    .max_outputs = 4,
    .traits = SL_OP_RUNS_EMPTY,
    .params_size = sizeof(multihead_params),
    .state_size = sizeof(multihead_state),
    .parse = multihead_parse,
    .infer = multihead_infer,
    .layout = multihead_layout,
    .arrange = multihead_arrange,
    .prepare = multihead_prepare,
    .footprint = multihead_footprint,
    .run = multihead_run,
    .gradient = multihead_gradient,
}};

SL_OP_FAMILY(attention, rows);
