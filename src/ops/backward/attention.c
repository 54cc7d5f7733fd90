/* For each block of queries, the weights P are computed again, and then:
 *
 *     dP = dY V'    dS = P (dP - sum(dP P))    dQ = scale dS K    dK += scale dS' Q    dV += P' dY
 *
 * One thread has a head of keys and all the queries that read it, so the sums have one order. */
#include "ops/backward/attention.h"

#include <math.h>
#include <string.h>

#include "base/subnormals.h"
#include "ops/backward/rows.h"
#include "ops/gradient.h"
#include "ops/product/product.h"
#include "ops/shapes.h"
#include "ops/transformer/heads.h"

/* All are [batch, heads, sequence, size]. The outputs are the gradients of the first four; the
 * mask's is not yet summed over the axes along which it is broadcast. */
enum {
    QUERIES,
    KEYS,
    VALUES,
    MASK,
    DY
};

enum {
    BLOCK = SL_HEAD_QUERIES,
    LINE_ELEMENTS = SL_CACHE_LINE / sizeof(float)
};

typedef struct backward_params {
    float scale;
    bool causal;
} backward_params;

static sl_status backward_parse(sl_attributes *attributes, void *params) {
    *(backward_params *)params =
        (backward_params){sl_attribute_float(attributes, "scale", 1),
                          sl_attribute_int(attributes, "is_causal", 0) != 0};
    return SL_OK;
}

/* Also describes the scores that it covers. Keys past its end are hidden. */
static sl_status check_mask(const sl_call *call, sl_tensor *scores) {
    const sl_tensor *mask = call->inputs[MASK];
    *scores = *call->inputs[QUERIES];
    scores->dims[3] =
        sl_min(mask->rank > 0 ? mask->dims[mask->rank - 1] : 0, call->inputs[KEYS]->dims[2]);
    if ((mask->dtype != SL_FLOAT32 && mask->dtype != SL_BOOL) || mask->rank == 0 ||
        !sl_tensor_broadcasts_to(mask, scores)) {
        return sl_fail(SL_CODE_ARGUMENT, "the mask %s does not fit the scores %s",
                       sl_tensor_text(mask).text, sl_tensor_text(scores).text);
    }
    return SL_OK;
}

static sl_status backward_infer(sl_call *call) {
    SL_TRY(sl_require_float32_of_rank(call, QUERIES, "the query", 4));
    SL_TRY(sl_require_float32_of_rank(call, VALUES, "the value", 4));
    SL_TRY(sl_require_types(call, DY, SL_FLOATS));
    const int64_t *q = call->inputs[QUERIES]->dims;
    const int64_t *v = call->inputs[VALUES]->dims;
    SL_TRY(SL_REQUIRE_SHAPE(call, KEYS, "the key", SL_FLOAT32, q[0], v[1], v[2], q[3]));
    SL_TRY(SL_REQUIRE_SHAPE(call, DY, "the gradient", SL_FLOAT32, q[0], q[1], q[2], v[3]));
    if (sl_tensor_count(call->inputs[VALUES]) == 0 || v[0] != q[0] || q[1] % v[1] != 0) {
        return sl_fail(SL_CODE_ARGUMENT, "the values %s are empty, or do not fit the queries %s",
                       sl_tensor_text(call->inputs[VALUES]).text,
                       sl_tensor_text(call->inputs[QUERIES]).text);
    }
    sl_tensor scores = {0};
    if (sl_input_of(call, MASK)) {
        SL_TRY(check_mask(call, &scores));
    } else if (sl_output_of(call, MASK)) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no mask to give the gradient of");
    }
    for (size_t i = QUERIES; i <= MASK; i++) {
        if (sl_output_of(call, i)) {
            *call->outputs[i] = i == MASK ? scores : *call->inputs[i];
        }
    }
    *(sl_head_shape *)call->state =
        (sl_head_shape){.queries = q[2], .keys = v[2], .depth = q[3], .width = v[3]};
    return SL_OK;
}

static sl_layout backward_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == QUERIES || input == DY ? SL_LAYOUT_ROWS : SL_LAYOUT_ANY;
}

/* Heads that were split from rows need no copy to be merged again. */
static void backward_arrange(sl_call *call) {
    for (size_t i = QUERIES; i <= VALUES; i++) {
        if (sl_output_of(call, i) && call->inputs[i]->strides[1] < call->inputs[i]->strides[2]) {
            sl_tensor_set_order(call->outputs[i], (const int[]){0, 2, 1, 3});
        }
    }
}

/* The parts of the scratch. */
enum {
    TURNED_KEYS,   /* panels of K' */
    TURNED_VALUES, /* panels of V' */
    PLAIN_KEYS,    /* panels of K */
    KEY_SUMS,      /* dK' */
    VALUE_SUMS,    /* dV' */
    WEIGHTS,       /* P, for a block */
    SLOPES,        /* dP, then dS */
    BLOCK_PANELS,  /* of either */
    TURNED_BLOCK,  /* Q' or dY' */
    SPARE_ROW,
    PART_COUNT
};

static int64_t whole_lines(int64_t elements) {
    return sl_divide_up(elements, LINE_ELEMENTS) * LINE_ELEMENTS;
}

/* Of a row with an element for each key. The extra line keeps rows out of each other's sets. */
static int64_t stride_of(const sl_head_shape *shape) {
    return whole_lines(shape->keys) + LINE_ELEMENTS;
}

/* Sets where each part starts, and after those where the last ends. */
static void lay_out(const sl_call *call, int64_t *starts) {
    const sl_head_shape *shape = call->state;
    int64_t stride = stride_of(shape);
    const int64_t sizes[PART_COUNT] = {
        [TURNED_KEYS] = sl_panels_size(call->kernels, shape->depth, shape->keys),
        [TURNED_VALUES] = sl_panels_size(call->kernels, shape->width, shape->keys),
        [PLAIN_KEYS] = sl_panels_size(call->kernels, shape->keys, shape->depth),
        [KEY_SUMS] = shape->depth * stride,
        [VALUE_SUMS] = shape->width * stride,
        [WEIGHTS] = BLOCK * stride,
        [SLOPES] = BLOCK * stride,
        [BLOCK_PANELS] = sl_panels_size(call->kernels, BLOCK, shape->keys),
        [TURNED_BLOCK] = BLOCK * sl_max(shape->depth, shape->width),
        [SPARE_ROW] = stride};
    starts[0] = 0;
    for (int i = 0; i < PART_COUNT; i++) {
        starts[i + 1] = starts[i] + whole_lines(sizes[i]);
    }
}

static int64_t sharing_of(const sl_call *call) {
    return call->inputs[QUERIES]->dims[1] / call->inputs[KEYS]->dims[1];
}

static sl_status backward_prepare(sl_call *call, sl_work *work) {
    const sl_head_shape *shape = call->state;
    double scores = (double)sl_tensor_span(call->inputs[QUERIES], 0, 3) * (double)shape->keys;
    int64_t starts[PART_COUNT + 1];
    lay_out(call, starts);
    work->flops = 2 * scores * (double)(3 * shape->depth + 2 * shape->width);
    work->cost = work->flops + 8 * SL_COST_PER_ELEMENT * scores;
    work->scratch_bytes = (size_t)starts[PART_COUNT] * sizeof(float);
    sl_work_divide(work, 0, 1);
    sl_work_divide(work, 1, sharing_of(call));
    return SL_OK;
}

static void backward_footprint(const sl_call *call, size_t input, const sl_region *region,
                               sl_region *needed) {
    const sl_tensor *tensor = call->inputs[input];
    int missing = 4 - tensor->rank;
    for (int axis = missing; axis < 2; axis++) {
        int64_t sharing = axis == 1 && (input == KEYS || input == VALUES) ? sharing_of(call) : 1;
        if (tensor->dims[axis - missing] != 1) {
            needed->start[axis - missing] = region->start[axis] / sharing;
            needed->count[axis - missing] = sl_divide_up(region->count[axis], sharing);
        }
    }
}

/* A block of one head's queries. */
typedef struct block {
    const sl_job *job;
    const sl_kernels *kernels;
    const sl_head_shape *shape;
    float *parts[PART_COUNT];
    int64_t stride;
    int64_t item, head; /* of queries */
    int64_t first, rows;
    int64_t reach; /* no key from here on is seen by these rows */
} block;

static int64_t offset_in(const block *at, const sl_tensor *tensor, size_t operand, int64_t row) {
    int64_t head =
        operand == KEYS || operand == VALUES ? at->head / sharing_of(at->job->call) : at->head;
    return at->item * sl_tensor_stride_in(tensor, 4, 0) + head * sl_tensor_stride_in(tensor, 4, 1) +
           row * sl_tensor_stride_in(tensor, 4, 2);
}

static const float *input_row(const block *at, size_t input, int64_t row) {
    return (const float *)at->job->inputs[input] +
           offset_in(at, at->job->call->inputs[input], input, row);
}

static float *output_row(const block *at, size_t output, int64_t row) {
    return (float *)at->job->outputs[output] +
           offset_in(at, at->job->call->outputs[output], output, row);
}

static void pack(const block *at, int part, sl_head_matrix from, int64_t rows, int64_t columns) {
    at->kernels->pack(&(sl_pack){.rows = rows,
                                 .columns = columns,
                                 .from = from.data,
                                 .row_stride = from.row_stride,
                                 .column_stride = from.column_stride,
                                 .panels = at->parts[part],
                                 .panel_stride = rows * at->kernels->panel_width});
}

static void begin_keys(const block *at) {
    const sl_head_shape *shape = at->shape;
    const int64_t *k = at->job->call->inputs[KEYS]->strides;
    const int64_t *v = at->job->call->inputs[VALUES]->strides;
    const float *keys = input_row(at, KEYS, 0);
    pack(at, TURNED_KEYS, (sl_head_matrix){keys, k[3], k[2]}, shape->depth, shape->keys);
    pack(at, PLAIN_KEYS, (sl_head_matrix){keys, k[2], k[3]}, shape->keys, shape->depth);
    pack(at, TURNED_VALUES, (sl_head_matrix){input_row(at, VALUES, 0), v[3], v[2]}, shape->width,
         shape->keys);
    memset(at->parts[KEY_SUMS], 0, (size_t)(shape->depth * at->stride) * sizeof(float));
    memset(at->parts[VALUE_SUMS], 0, (size_t)(shape->width * at->stride) * sizeof(float));
}

static void store_sums(const block *at, size_t output, int part) {
    const sl_tensor *to = sl_output_of(at->job->call, output);
    if (to) {
        at->kernels->transpose(output_row(at, output, 0), to->strides[2], at->parts[part],
                               at->stride, to->dims[3], to->dims[2]);
    }
}

/* Multiplies the block's rows of an input by panels that have a column for each key. */
static void score(const block *at, size_t input, int panels, int to) {
    const sl_tensor *tensor = at->job->call->inputs[input];
    at->kernels->gemm(&(sl_gemm){.rows = at->rows,
                                 .columns = at->reach,
                                 .tap_count = 1,
                                 .tap_depth = tensor->dims[3],
                                 .a = input_row(at, input, at->first),
                                 .a_stride = tensor->strides[2],
                                 .panels = at->parts[panels],
                                 .c = at->parts[to],
                                 .c_stride = at->stride});
}

/* Adds those rows, transposed, times a part that has a column for each key. */
static void accumulate(const block *at, size_t input, int factor, int sums) {
    const sl_tensor *tensor = at->job->call->inputs[input];
    at->kernels->transpose(at->parts[TURNED_BLOCK], BLOCK, input_row(at, input, at->first),
                           tensor->strides[2], at->rows, tensor->dims[3]);
    pack(at, BLOCK_PANELS, (sl_head_matrix){at->parts[factor], at->stride, 1}, at->rows, at->reach);
    at->kernels->gemm(&(sl_gemm){.rows = tensor->dims[3],
                                 .columns = at->reach,
                                 .tap_count = 1,
                                 .tap_depth = at->rows,
                                 .a = at->parts[TURNED_BLOCK],
                                 .a_stride = BLOCK,
                                 .panels = at->parts[BLOCK_PANELS],
                                 .partial = at->parts[sums],
                                 .partial_stride = at->stride,
                                 .c = at->parts[sums],
                                 .c_stride = at->stride});
}

/* The kernel takes panels to be as deep as the sum, so it is given one at a time. */
static void mix_keys(const block *at) {
    int64_t step = at->kernels->panel_width;
    for (int64_t column = 0; column < at->shape->depth; column += step) {
        at->kernels->gemm(&(sl_gemm){.rows = at->rows,
                                     .columns = sl_min(step, at->shape->depth - column),
                                     .tap_count = 1,
                                     .tap_depth = at->reach,
                                     .a = at->parts[SLOPES],
                                     .a_stride = at->stride,
                                     .panels = at->parts[PLAIN_KEYS] + column * at->shape->keys,
                                     .c = output_row(at, QUERIES, at->first) + column,
                                     .c_stride = at->job->call->outputs[QUERIES]->strides[2]});
    }
}

/* What the mask adds to a query's first `count` scores, or NULL. */
static const float *bias_of(const block *at, int64_t query, int64_t count) {
    const sl_tensor *mask = sl_input_of(at->job->call, MASK);
    float *bias = at->parts[SPARE_ROW];
    if (!mask) {
        return NULL;
    }
    int64_t step = sl_tensor_stride_in(mask, 4, 3);
    if (mask->dtype == SL_FLOAT32) {
        return sl_row_fetch(input_row(at, MASK, query), step, count, bias);
    }
    const uint8_t *keeps =
        (const uint8_t *)at->job->inputs[MASK] + offset_in(at, mask, MASK, query);
    static const float biases[] = {-INFINITY, 0};
    for (int64_t key = 0; key < count; key++) {
        bias[key] = biases[keeps[key * step] != 0];
    }
    return bias;
}

/* Turns a row's scores into P, and its dP into dS times the scale. */
static void weigh(const block *at, int64_t row) {
    const backward_params *params = at->job->call->params;
    const sl_kernels *kernels = at->kernels;
    const sl_tensor *of_mask = sl_output_of(at->job->call, MASK);
    int64_t query = at->first + row;
    float *weights = at->parts[WEIGHTS] + row * at->stride;
    float *slopes = at->parts[SLOPES] + row * at->stride;
    int64_t seen = params->causal ? sl_min(query + 1, at->reach) : at->reach;
    if (!kernels->softmax(weights, weights, seen, params->scale, bias_of(at, query, seen))) {
        seen = 0;
    }
    kernels->binary(SL_MULTIPLY, at->parts[SPARE_ROW], slopes, 1, weights, 1, seen);
    float total = kernels->sum(at->parts[SPARE_ROW], seen);
    kernels->binary(SL_SUBTRACT, slopes, slopes, 1, &total, 0, seen);
    kernels->binary(SL_MULTIPLY, slopes, slopes, 1, weights, 1, seen);
    if (of_mask) {
        float *to = output_row(at, MASK, query);
        memcpy(to, slopes, (size_t)seen * sizeof(float));
        memset(to + seen, 0, (size_t)(of_mask->dims[3] - seen) * sizeof(float));
    }
    kernels->binary(SL_MULTIPLY, slopes, slopes, 1, &params->scale, 0, seen);
    memset(weights + seen, 0, (size_t)(at->reach - seen) * sizeof(float));
    memset(slopes + seen, 0, (size_t)(at->reach - seen) * sizeof(float));
}

static void differentiate_head(block *at) {
    const sl_call *call = at->job->call;
    const sl_tensor *mask = sl_input_of(call, MASK);
    int64_t visible = mask ? mask->dims[mask->rank - 1] : at->shape->keys;
    bool causal = ((const backward_params *)call->params)->causal;
    for (at->first = 0; at->first < at->shape->queries; at->first += BLOCK) {
        at->rows = sl_min(BLOCK, at->shape->queries - at->first);
        at->reach = causal ? sl_min(at->first + at->rows, visible) : visible;
        score(at, QUERIES, TURNED_KEYS, WEIGHTS);
        score(at, DY, TURNED_VALUES, SLOPES);
        for (int64_t row = 0; at->reach > 0 && row < at->rows; row++) {
            weigh(at, row);
        }
        mix_keys(at);
        accumulate(at, QUERIES, SLOPES, KEY_SUMS);
        accumulate(at, DY, WEIGHTS, VALUE_SUMS);
    }
}

static sl_status backward_run(const sl_job *job) {
    const sl_region *region = &job->region;
    int64_t sharing = sharing_of(job->call);
    block at = {.job = job, .kernels = job->call->kernels, .shape = job->call->state};
    at.stride = stride_of(at.shape);
    int64_t starts[PART_COUNT + 1];
    lay_out(job->call, starts);
    for (int i = 0; i < PART_COUNT; i++) {
        at.parts[i] = (float *)job->scratch + starts[i];
    }
    unsigned before = sl_subnormals_flush(); /* a mask of -100 makes such weights */
    for (at.item = region->start[0]; at.item < sl_region_end(region, 0); at.item++) {
        for (at.head = region->start[1]; at.head < sl_region_end(region, 1); at.head++) {
            if (at.head % sharing == 0) {
                begin_keys(&at);
            }
            differentiate_head(&at);
            if (at.head % sharing == sharing - 1) {
                store_sums(&at, KEYS, KEY_SUMS);
                store_sums(&at, VALUES, VALUE_SUMS);
            }
        }
    }
    sl_subnormals_restore(before);
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "AttentionGradient",
    .domain = SL_TRAINING_DOMAIN,
    .since = 1,
    .min_inputs = 3,
    .max_inputs = 5,
    .max_outputs = 4,
    .params_size = sizeof(backward_params),
    .state_size = sizeof(sl_head_shape),
    .parse = backward_parse,
    .infer = backward_infer,
    .layout = backward_layout,
    .arrange = backward_arrange,
    .prepare = backward_prepare,
    .footprint = backward_footprint,
    .run = backward_run,
}};

SL_OP_FAMILY(attention_gradient, rows);

static const int64_t heads_and_sequence_swapped[] = {0, 2, 1, 3};

static sl_ref split_heads(sl_backward *b, sl_ref x, const sl_tensor *shape, int64_t heads) {
    if (shape->rank == 4) {
        return x;
    }
    const int64_t dims[] = {shape->dims[0], shape->dims[1], heads, shape->dims[2] / heads};
    return sl_ref_transpose(b, sl_ref_reshape(b, x, dims, 4), heads_and_sequence_swapped, 4);
}

static sl_ref merge_heads(sl_backward *b, sl_ref x, const sl_tensor *shape) {
    return shape->rank == 4
               ? x
               : sl_ref_reshape(b, sl_ref_transpose(b, x, heads_and_sequence_swapped, 4),
                                shape->dims, 3);
}

/* What this call has that the operator above does not cover, or NULL. */
static const char *rarity_of(const sl_call *call, const sl_attention_form *form) {
    static const char *const inputs[] = {"past_key", "past_value", "nonpad_kv_seqlen"};
    static const char *const outputs[] = {"present_key", "present_value", "qk_matmul_output"};
    for (size_t i = 0; i < SL_COUNT_OF(inputs); i++) {
        if (sl_input_of(call, MASK + 1 + i)) {
            return inputs[i];
        }
        if (sl_output_of(call, 1 + i)) {
            return outputs[i];
        }
    }
    const sl_tensor *q = call->inputs[QUERIES];
    return q->dims[q->rank - 1] == 0 ? "queries of size 0" : form->rarity;
}

void sl_attention_gradient(sl_backward *b, const sl_attention_form *form) {
    const sl_call *call = b->call;
    const char *rarity = rarity_of(call, form);
    if (rarity) {
        sl_backward_fail(b, sl_fail(SL_CODE_UNSUPPORTED, "it has no gradient with %s", rarity));
        return;
    }
    const sl_tensor *mask = sl_input_of(call, MASK);
    if (sl_tensor_count(call->outputs[0]) == 0 || sl_tensor_count(call->inputs[KEYS]) == 0 ||
        (mask && sl_tensor_count(mask) == 0)) {
        for (size_t i = QUERIES; i <= MASK; i++) {
            sl_give(b, i, 0);
        }
        return;
    }
    sl_ref inputs[DY + 1];
    for (size_t i = QUERIES; i <= VALUES; i++) {
        int64_t heads = i == QUERIES ? form->query_heads : form->key_heads;
        inputs[i] = split_heads(b, sl_saved_input(b, i), call->inputs[i], heads);
    }
    inputs[MASK] = sl_saved_input(b, MASK);
    inputs[DY] = split_heads(b, sl_seed(b, 0), call->outputs[0], form->query_heads);
    sl_ref results[MASK + 1] = {0};
    SL_ISSUE_WITH(
        b, "AttentionGradient", .domain = SL_TRAINING_DOMAIN, .inputs = inputs,
        .input_count = SL_COUNT_OF(inputs),
        SL_SPECS(sl_float_spec("scale", form->scale), sl_int_spec("is_causal", form->causal)),
        .outputs = results, .output_count = sl_wants(b, MASK) ? MASK + 1 : MASK);
    for (size_t i = QUERIES; i <= VALUES; i++) {
        sl_give(b, i, merge_heads(b, results[i], call->inputs[i]));
    }
    if (mask) {
        const sl_tensor *q = call->inputs[QUERIES];
        sl_tensor scores = {.rank = 4,
                            .dims = {q->dims[0], form->query_heads, q->dims[q->rank - 2],
                                     mask->dims[mask->rank - 1]}};
        sl_give_summed(b, MASK, results[MASK], &scores);
    }
}
