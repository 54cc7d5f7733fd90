/* Attention over heads, with additive masks, a causal window and keys that end early. */
#include <math.h>
#include <string.h>

#include "ops/operands.h"
#include "ops/support.h"
#include "ops/transformer/heads.h"
#include "ops/transformer/transformer.h"

enum {
    QUERIES = SL_ATTEND_QUERIES,
    KEYS = SL_ATTEND_KEYS,
    VALUES = SL_ATTEND_VALUES,
    MASK = SL_ATTEND_MASK,
    BIAS = SL_ATTEND_BIAS,
    PAST = SL_ATTEND_PAST,
    LAST = SL_ATTEND_LAST,
    SINKS = SL_ATTEND_SINKS
};

typedef struct masked_state {
    sl_head_shape room; /* for scratch: one more key than there are, for the sink */
    int64_t queries, keys, past;
    int64_t sharing; /* heads of queries to one of keys */
    float scale;
} masked_state;

static sl_status check_types(const sl_call *call) {
    for (size_t i = 0; i < call->input_count; i++) {
        const sl_tensor *input = call->inputs[i];
        sl_dtype wanted = i == LAST ? SL_INT32 : SL_FLOAT32;
        if (input && i != PAST && input->dtype != wanted) {
            return sl_fail(SL_CODE_UNSUPPORTED, "an input is %s; only %s is supported",
                           sl_tensor_text(input).text, sl_dtype_name(wanted));
        }
    }
    return SL_OK;
}

static sl_status check_heads(const sl_call *call) {
    const sl_tensor *q = call->inputs[QUERIES];
    const sl_tensor *k = call->inputs[KEYS];
    const sl_tensor *v = call->inputs[VALUES];
    sl_tensor keys = *v;
    keys.dims[3] = q->dims[3];
    if (q->rank != 4 || v->rank != 4 || !sl_tensor_same_dims(k, &keys) ||
        v->dims[0] != q->dims[0] || v->dims[1] == 0 || q->dims[1] % v->dims[1] != 0) {
        return sl_fail(SL_CODE_ARGUMENT, "queries %s, keys %s and values %s do not fit together",
                       sl_tensor_text(q).text, sl_tensor_text(k).text, sl_tensor_text(v).text);
    }
    return SL_OK;
}

/* Where keys may end early, a bias need only reach that far, which `run` checks. */
static sl_status check_addend(const sl_call *call, size_t input) {
    const sl_tensor *addend = sl_input_of(call, input);
    if (!addend) {
        return SL_OK;
    }
    sl_tensor scores = *call->inputs[QUERIES];
    scores.dims[3] = sl_input_of(call, LAST) ? addend->dims[3] : call->inputs[KEYS]->dims[2];
    if (addend->rank != 4 || addend->dims[3] != scores.dims[3] ||
        !sl_tensor_broadcasts_to(addend, &scores)) {
        return sl_fail(SL_CODE_ARGUMENT, "the attention bias is %s, but the scores are %s",
                       sl_tensor_text(addend).text, sl_tensor_text(&scores).text);
    }
    return SL_OK;
}

static sl_status check_count(const sl_tensor *input, const char *name, int64_t count) {
    if (input && sl_tensor_count(input) != count) {
        return sl_fail(SL_CODE_ARGUMENT, "%s is %s; it must have %" PRId64 " elements", name,
                       sl_tensor_text(input).text, count);
    }
    return SL_OK;
}

static sl_status masked_infer(sl_call *call) {
    const sl_masked_attention_params *params = call->params;
    const int64_t *q = call->inputs[QUERIES]->dims;
    const int64_t *v = call->inputs[VALUES]->dims;
    const sl_tensor *past = sl_input_of(call, PAST);
    SL_TRY(check_types(call));
    SL_TRY(check_heads(call));
    SL_TRY(check_addend(call, MASK));
    SL_TRY(check_addend(call, BIAS));
    SL_TRY(check_count(sl_input_of(call, LAST), "seqlens_k", q[0]));
    SL_TRY(check_count(sl_input_of(call, SINKS), "head_sink", q[1]));
    *(masked_state *)call->state = (masked_state){
        .room = {.queries = q[2], .keys = v[2] + 1, .depth = q[3], .width = v[3]},
        .queries = q[2],
        .keys = v[2],
        .past = past && past->rank >= 2 ? past->dims[past->rank - 2] : 0,
        .sharing = q[1] / v[1],
        .scale = params->scale != 0 ? params->scale : 1 / sqrtf((float)sl_max(q[3], 1))};
    sl_tensor y;
    SL_TRY(sl_tensor_make(SL_FLOAT32, 4, (int64_t[]){q[0], q[2], q[1], v[3]}, &y));
    return sl_tensor_make(SL_FLOAT32, 3, (int64_t[]){q[0], q[2], q[1] * v[3]}, call->outputs[0]);
}

static sl_layout masked_layout(const sl_call *call, size_t input) {
    (void)call;
    switch (input) {
    case KEYS:
    case VALUES: return SL_LAYOUT_ANY;
    case PAST: return SL_LAYOUT_UNREAD;
    case LAST:
    case SINKS: return SL_LAYOUT_DENSE;
    default: return SL_LAYOUT_ROWS;
    }
}

static sl_status masked_prepare(sl_call *call, sl_work *work) {
    const masked_state *state = call->state;
    sl_head_prepare(call->kernels, &state->room, sl_tensor_span(call->inputs[QUERIES], 0, 3), work);
    work->may_refuse = sl_input_of(call, LAST) != NULL;
    sl_work_divide(work, 0, 1);
    /* With few queries the time goes into fetching keys, so heads that share them stay together. */
    int64_t heads = state->queries < SL_GEMM_ROWS ? state->sharing : 1;
    sl_work_divide(work, 2, heads * state->room.width);
    sl_work_divide(work, 1, SL_HEAD_QUERIES);
    return SL_OK;
}

/* A region of the output as [batch, heads, queries]. */
static sl_region region_by_heads(const masked_state *state, const sl_region *region) {
    int64_t width = state->room.width;
    return (sl_region){{region->start[0], region->start[2] / width, region->start[1]},
                       {region->count[0], region->count[2] / width, region->count[1]}};
}

static void masked_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    const masked_state *state = call->state;
    sl_region part = region_by_heads(state, region);
    int axes = input <= BIAS ? 3 : 0;
    if (input == KEYS || input == VALUES) {
        int64_t end = sl_divide_up(part.start[1] + part.count[1], state->sharing);
        part.start[1] /= state->sharing;
        part.count[1] = end - part.start[1];
        axes = 2;
    }
    for (int axis = 0; axis < axes; axis++) {
        if (call->inputs[input]->dims[axis] != 1) {
            needed->start[axis] = part.start[axis];
            needed->count[axis] = part.count[axis];
        }
    }
}

/* One head of one item. Only the keys from `skipped` on are packed, and the rest count from there.
 */
typedef struct place {
    const sl_job *job;
    int64_t item, head;
    int64_t skipped, keys;
    int64_t position; /* of query 0 */
    int64_t reach;    /* the keys that the queries at hand have scores for */
} place;

static const float *row_of(const place *at, size_t input, int64_t head, int64_t row) {
    const sl_tensor *tensor = sl_input_of(at->job->call, input);
    if (!tensor || sl_tensor_count(tensor) == 0) {
        return tensor ? at->job->inputs[input] : NULL;
    }
    return (const float *)at->job->inputs[input] + at->item * sl_tensor_stride_in(tensor, 4, 0) +
           head * sl_tensor_stride_in(tensor, 4, 1) + row * sl_tensor_stride_in(tensor, 4, 2);
}

/* Where the keys that a query sees end. */
static int64_t end_of_keys(const place *at, int64_t query) {
    const sl_masked_attention_params *params = at->job->call->params;
    const masked_state *state = at->job->call->state;
    bool hides = params->causal && state->queries > 1;
    return hides ? sl_min(at->position + query + 1, at->keys) : at->keys;
}

static void softmax_with_sink(const sl_head *head, float *scores, int64_t count, float sink) {
    memcpy(head->spare_row, scores, (size_t)count * sizeof(float));
    head->spare_row[count] = sink;
    head->kernels->softmax(head->spare_row, head->spare_row, count + 1, 1, NULL);
    memcpy(scores, head->spare_row, (size_t)count * sizeof(float));
}

/* Turns the products with `count` keys from `first` into weights. */
static void weigh_seen(const sl_head *head, const place *at, int64_t query, int64_t first,
                       int64_t count, float *scores) {
    const sl_call *call = at->job->call;
    const sl_masked_attention_params *params = call->params;
    const sl_kernels *kernels = head->kernels;
    const float *mask = row_of(at, MASK, at->head, query);
    const float *bias = row_of(at, BIAS, at->head, query);
    const float *addend = mask ? mask : bias;
    addend = addend ? addend + first : NULL;
    if (mask && bias) {
        kernels->binary(SL_ADD, head->spare_row, mask + first, 1, bias + first, 1, count);
        addend = head->spare_row;
    }
    float scale = ((const masked_state *)call->state)->scale;
    if (params->softcap > 0) {
        float inner = scale / params->softcap;
        kernels->binary(SL_MULTIPLY, scores, scores, 1, &inner, 0, count);
        kernels->unary(SL_TANH, scores, scores, count, 0, 0);
        scale = params->softcap;
    }
    const float *sinks = sl_input_of(call, SINKS) ? at->job->inputs[SINKS] : NULL;
    if (!sinks && !params->smooth) {
        kernels->softmax(scores, scores, count, scale, addend);
        return;
    }
    kernels->binary(SL_MULTIPLY, scores, scores, 1, &scale, 0, count);
    if (mask || bias) {
        kernels->binary(SL_ADD, scores, scores, 1, addend, 1, count);
    }
    softmax_with_sink(head, scores, count, sinks ? sinks[at->head] : 0);
}

static void weigh_row(const sl_head *head, const place *at, int64_t query, float *row) {
    int64_t window = ((const sl_masked_attention_params *)at->job->call->params)->window;
    int64_t end = end_of_keys(at, query);
    int64_t first = window > 0 ? sl_max(end - window, 0) : 0;
    weigh_seen(head, at, query, at->skipped + first, end - first, row + first);
    memset(row, 0, (size_t)first * sizeof(float));
    memset(row + end, 0, (size_t)(at->reach - end) * sizeof(float));
}

static void weigh(const sl_head *head, const void *context, int64_t first, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        weigh_row(head, context, first + i, head->scores + i * head->score_stride);
    }
}

static sl_status locate(const sl_job *job, int64_t item, place *at) {
    const masked_state *state = job->call->state;
    *at = (place){.job = job, .item = item, .keys = state->keys, .position = state->past};
    if (sl_input_of(job->call, LAST)) {
        int64_t last = ((const int32_t *)job->inputs[LAST])[item];
        for (size_t input = MASK; input <= BIAS; input++) {
            const sl_tensor *addend = job->call->inputs[input];
            at->keys = addend ? sl_min(at->keys, addend->dims[3]) : at->keys;
        }
        if (last < 0 || last >= at->keys) {
            return sl_fail(SL_CODE_ARGUMENT,
                           "seqlens_k holds %" PRId64 "; the cache or the bias has %" PRId64
                           " keys",
                           last, at->keys);
        }
        at->keys = last + 1;
        at->position = sl_first_position(last, state->queries);
    }
    int64_t window = ((const sl_masked_attention_params *)job->call->params)->window;
    at->skipped = window > 0 ? sl_max(end_of_keys(at, 0) - window, 0) : 0;
    at->keys -= at->skipped;
    at->position -= at->skipped;
    return SL_OK;
}

static sl_head_matrix matrix_of(const place *at, size_t input, int64_t head) {
    const sl_tensor *tensor = at->job->call->inputs[input];
    return (sl_head_matrix){row_of(at, input, head, at->skipped), tensor->strides[2],
                            tensor->strides[3]};
}

/* Regions start on whole blocks, so how far a block reaches does not depend on them. */
static void attend(const sl_head *head, place *at, int64_t first, int64_t end) {
    const sl_call *call = at->job->call;
    const sl_tensor *y = call->outputs[0];
    sl_head_queries queries = {.q = row_of(at, QUERIES, at->head, 0),
                               .y = (float *)at->job->outputs[0] + at->item * y->strides[0] +
                                    at->head * head->shape.width,
                               .q_stride = call->inputs[QUERIES]->strides[2],
                               .y_stride = y->strides[1],
                               .weigh = weigh,
                               .context = at};
    for (queries.first = first; queries.first < end; queries.first += SL_HEAD_QUERIES) {
        queries.count = sl_min(SL_HEAD_QUERIES, end - queries.first);
        at->reach = end_of_keys(at, queries.first + SL_HEAD_QUERIES - 1);
        queries.hidden = at->keys - at->reach;
        sl_head_attend(head, &queries);
    }
}

static sl_status masked_run(const sl_job *job) {
    const masked_state *state = job->call->state;
    sl_region part = region_by_heads(state, &job->region);
    sl_head head = sl_head_in(job->scratch, job->call->kernels, &state->room);
    for (int64_t item = part.start[0]; item < part.start[0] + part.count[0]; item++) {
        place at;
        SL_TRY(locate(job, item, &at));
        head.shape.keys = at.keys;
        for (at.head = part.start[1]; at.head < part.start[1] + part.count[1]; at.head++) {
            if (at.head == part.start[1] || at.head % state->sharing == 0) {
                sl_head_take_keys(&head, matrix_of(&at, KEYS, at.head / state->sharing));
                sl_head_take_values(&head, matrix_of(&at, VALUES, at.head / state->sharing));
            }
            attend(&head, &at, part.start[2], part.start[2] + part.count[2]);
        }
    }
    return SL_OK;
}

const sl_op sl_op_masked_attention = {
    .name = "MaskedAttention",
    .domain = "sluice",
    .min_inputs = 3,
    .max_inputs = SL_ATTEND_INPUTS,
    .params_size = sizeof(sl_masked_attention_params),
    .state_size = sizeof(masked_state),
    .infer = masked_infer,
    .layout = masked_layout,
    .prepare = masked_prepare,
    .footprint = masked_footprint,
    .run = masked_run,
};
