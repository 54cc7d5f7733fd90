/* The fused attention operator. */
#include "ops/transformer/attention.h"

#include <math.h>
#include <string.h>

#include "base/walk.h"
#include "ops/support.h"
#include "ops/transformer/heads.h"

enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK
};

static sl_status mismatch(const sl_call *call) {
    return sl_fail(SL_CODE_ARGUMENT, "queries %s, keys %s and values %s do not fit together",
                   sl_tensor_text(call->inputs[QUERIES]).text,
                   sl_tensor_text(call->inputs[KEYS]).text,
                   sl_tensor_text(call->inputs[VALUES]).text);
}

static sl_status attention_infer(sl_call *call) {
    const sl_attention_params *params = call->params;
    SL_TRY(sl_require_float32(call));
    sl_tensor y = {.dtype = SL_FLOAT32};
    const int64_t *matrices[MASK];
    for (int i = QUERIES; i <= VALUES; i++) {
        sl_tensor batch = *call->inputs[i];
        if (batch.rank < 2) {
            return mismatch(call);
        }
        batch.rank -= 2;
        matrices[i] = call->inputs[i]->dims + batch.rank;
        SL_TRY(sl_status_within(sl_tensor_broadcast(&y, &batch), "batch axes"));
    }
    sl_head_shape shape = {.queries = matrices[QUERIES][0],
                           .keys = matrices[VALUES][0],
                           .depth = matrices[QUERIES][1],
                           .width = matrices[VALUES][1]};
    if (matrices[KEYS][params->keys_transposed] != shape.keys ||
        matrices[KEYS][!params->keys_transposed] != shape.depth) {
        return mismatch(call);
    }
    y.dims[y.rank++] = matrices[QUERIES][0];
    y.dims[y.rank++] = shape.keys;
    const sl_tensor *mask = sl_input_of(call, MASK);
    if (mask && !sl_tensor_broadcasts_to(mask, &y)) {
        return sl_fail(SL_CODE_ARGUMENT, "the mask is %s, which cannot be broadcast to %s",
                       sl_tensor_text(mask).text, sl_tensor_text(&y).text);
    }
    y.dims[y.rank - 1] = shape.width;
    *call->outputs[0] = y;
    *(sl_head_shape *)call->state = shape;
    return SL_OK;
}

static sl_layout attention_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == QUERIES ? SL_LAYOUT_ROWS : SL_LAYOUT_ANY;
}

static void attention_arrange(sl_call *call) {
    sl_tensor *y = call->outputs[0];
    sl_tensor outer = *call->inputs[QUERIES];
    if (outer.rank == y->rank) {
        int order[SL_MAX_RANK];
        outer.rank--;
        sl_tensor_order(&outer, order);
        order[outer.rank] = outer.rank;
        sl_tensor_set_order(y, order);
    }
}

static sl_status attention_prepare(sl_call *call, sl_work *work) {
    const sl_tensor *y = call->outputs[0];
    sl_head_prepare(call->kernels, call->state, sl_tensor_span(y, 0, y->rank - 1), work);
    for (int axis = 0; axis < y->rank - 2; axis++) {
        sl_work_divide(work, axis, 1);
    }
    /* Last, since every part of a head packs its keys and values again. */
    sl_work_divide(work, y->rank - 2, SL_HEAD_QUERIES);
    return SL_OK;
}

static void attention_footprint(const sl_call *call, size_t input, const sl_region *region,
                                sl_region *needed) {
    const sl_tensor *tensor = call->inputs[input];
    int whole_axes = input == KEYS || input == VALUES ? 2 : 1;
    sl_footprint_pointwise(call, input, region, needed);
    for (int axis = (int)sl_max(tensor->rank - whole_axes, 0); axis < tensor->rank; axis++) {
        needed->start[axis] = 0;
        needed->count[axis] = tensor->dims[axis];
    }
}

typedef struct weighing {
    const sl_attention_params *params;
    sl_head_matrix mask; /* a row for each query; the data may be NULL */
} weighing;

static void weigh(const sl_head *head, const void *context, int64_t first, int64_t count) {
    const weighing *how = context;
    const sl_head_matrix *mask = &how->mask;
    bool gathers = mask->data && mask->column_stride != 1; /* one row of the mask at a time */
    sl_logits rows = {.count = gathers ? 1 : count,
                      .length = head->shape.keys,
                      .x_stride = head->score_stride,
                      .mask_stride = mask->row_stride,
                      .y_stride = head->score_stride,
                      .scale = how->params->scale};
    for (int64_t i = 0; i < count; i += rows.count) {
        const float *given = mask->data ? mask->data + (first + i) * mask->row_stride : NULL;
        for (int64_t key = 0; gathers && key < rows.length; key++) {
            head->spare_row[key] = given[key * mask->column_stride];
        }
        rows.mask = gathers ? head->spare_row : given;
        rows.x = rows.y = head->scores + i * head->score_stride;
        head->kernels->softmax_rows(&rows);
    }
    for (int64_t i = 0; how->params->zero_masked_rows && i < count; i++) {
        float *row = head->scores + i * head->score_stride;
        if (isnan(row[0])) { /* the terms share one sum, so they are all NaN or none is */
            memset(row, 0, (size_t)rows.length * sizeof(float));
        }
    }
}

/* The last two axes of an input, from `offset`. */
static sl_head_matrix matrix_at(const sl_job *job, size_t input, int64_t offset, bool transposed) {
    const sl_tensor *tensor = sl_input_of(job->call, input);
    if (!tensor) {
        return (sl_head_matrix){0};
    }
    return (sl_head_matrix){(const float *)job->inputs[input] + offset,
                            sl_tensor_stride_in(tensor, 2, transposed),
                            sl_tensor_stride_in(tensor, 2, !transposed)};
}

static sl_status attention_run(const sl_job *job) {
    const sl_call *call = job->call;
    const sl_attention_params *params = call->params;
    const sl_tensor *y = call->outputs[0];
    const sl_tensor *tensors[] = {y, call->inputs[QUERIES], call->inputs[KEYS],
                                  call->inputs[VALUES], sl_input_of(call, MASK)};
    sl_head head = sl_head_in(job->scratch, call->kernels, call->state);
    weighing how = {.params = params};
    int query_axis = y->rank - 2;
    sl_head_queries queries = {.first = job->region.start[query_axis],
                               .count = job->region.count[query_axis],
                               .q_stride = sl_tensor_stride_in(call->inputs[QUERIES], 2, 0),
                               .y_stride = y->strides[query_axis],
                               .weigh = weigh,
                               .context = &how};
    sl_region heads = job->region;
    heads.start[query_axis] = 0;
    heads.count[query_axis] = heads.count[query_axis + 1] = 1;

    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &heads, tensors, 5); more; more = sl_walk_next(&walk)) {
        const int64_t *offset = walk.offset + 1; /* of the inputs */
        const int64_t *step = walk.step + 1;
        for (int64_t i = 0; i < walk.length; i++) {
            if (i == 0 || step[KEYS] != 0) {
                sl_head_take_keys(&head, matrix_at(job, KEYS, offset[KEYS] + i * step[KEYS],
                                                   params->keys_transposed));
            }
            if (i == 0 || step[VALUES] != 0) {
                sl_head_take_values(
                    &head, matrix_at(job, VALUES, offset[VALUES] + i * step[VALUES], false));
            }
            how.mask = matrix_at(job, MASK, offset[MASK] + i * step[MASK], false);
            queries.q = (const float *)job->inputs[QUERIES] + offset[QUERIES] + i * step[QUERIES];
            queries.y = (float *)job->outputs[0] + walk.offset[0] + i * walk.step[0];
            sl_head_attend(&head, &queries);
        }
    }
    return SL_OK;
}

const sl_op sl_op_fused_attention = {
    .name = "Attention",
    .domain = "sluice",
    .min_inputs = 3,
    .max_inputs = 4,
    .params_size = sizeof(sl_attention_params),
    .state_size = sizeof(sl_head_shape),
    .infer = attention_infer,
    .layout = attention_layout,
    .arrange = attention_arrange,
    .prepare = attention_prepare,
    .footprint = attention_footprint,
    .run = attention_run,
};
