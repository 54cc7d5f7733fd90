/* Takes Einsum apart: many operands into pairs, and a pair into views and a MatMul. It then has a
 * MatMul's packed and streamed weights, its epilogues and its place in attention. What is not a
 * product of matrices is left to Einsum's own row. */
#include "ops/product/einsum.h"

#include <math.h>
#include <string.h>

#include "ops/move/reshape.h"
#include "plan/specialise/stages.h"

enum {
    LEAST_COLUMNS = 8, /* with fewer, B's panels are mostly padding */
    MOST_LABELS = 2 * SL_MAX_RANK
};

typedef struct labels {
    uint8_t items[MOST_LABELS];
    int count;
} labels;

static void append(labels *list, uint8_t label) {
    list->items[list->count++] = label;
}

static labels joined(labels first, const labels *second) {
    for (int i = 0; i < second->count; i++) {
        append(&first, second->items[i]);
    }
    return first;
}

/* The first axis with a label, or -1. */
static int axis_of(const sl_subscripts *subscripts, uint8_t label) {
    const uint8_t *found = memchr(subscripts->labels, label, (size_t)subscripts->count);
    return found ? (int)(found - subscripts->labels) : -1;
}

typedef struct operand {
    sl_item *item;
    const sl_subscripts *subscripts;
} operand;

static int64_t length_in(operand x, uint8_t label) {
    int axis = axis_of(x.subscripts, label);
    return axis < 0 ? 1 : x.item->tensor.dims[axis];
}

static int64_t span_in(operand x, const labels *list) {
    int64_t span = 1;
    for (int i = 0; i < list->count; i++) {
        span *= length_in(x, list->items[i]);
    }
    return span;
}

/* Whether an operand has a label, other than to broadcast it to the other's. */
static bool spans(operand x, operand other, uint8_t label) {
    return axis_of(x.subscripts, label) >= 0 && length_in(x, label) >= length_in(other, label);
}

/* [outer..., depth] x [outer..., depth, columns]. The last outer label is the rows, if `has_rows`.
 * Depth and columns each become one axis. */
typedef struct product {
    operand a, b;
    labels outer, depth, columns;
    bool has_rows;
} product;

/* B's last axes that are kept and are its own, as far as they follow one another. */
static void find_columns(product *found, const sl_subscripts *output) {
    const sl_subscripts *b = found->b.subscripts;
    bool is_broken = true;
    for (int axis = 0; axis < b->count; axis++) {
        uint8_t label = b->labels[axis];
        bool is_long = length_in(found->b, label) > 1;
        if (axis_of(output, label) < 0 || spans(found->a, found->b, label)) {
            is_broken = is_broken || is_long;
        } else if (is_long) {
            found->columns.count = is_broken ? 0 : found->columns.count;
            append(&found->columns, label);
            is_broken = false;
        }
    }
}

/* In B's order. False if a weight would have to be copied to make them one axis. */
static bool find_depth(product *found, const sl_subscripts *output) {
    const sl_subscripts *b = found->b.subscripts;
    bool has_ended = false;
    for (int axis = 0; axis < b->count; axis++) {
        if (length_in(found->b, b->labels[axis]) == 1) {
            continue;
        }
        if (axis_of(output, b->labels[axis]) >= 0) {
            has_ended = found->depth.count > 0;
        } else if (has_ended && sl_item_is_constant(found->b.item)) {
            return false;
        } else {
            append(&found->depth, b->labels[axis]);
        }
    }
    return found->depth.count > 0;
}

/* Those along which B stands still come last, so that they share one matrix. */
static void find_outer(product *found, const sl_subscripts *output) {
    labels rows = {.count = 0};
    for (int axis = 0; axis < output->count; axis++) {
        uint8_t label = output->labels[axis];
        if (!memchr(found->columns.items, label, (size_t)found->columns.count)) {
            append(spans(found->b, found->a, label) ? &found->outer : &rows, label);
        }
    }
    found->outer = joined(found->outer, &rows);
    found->has_rows = rows.count > 0;
}

static bool find_product(operand a, operand b, const sl_subscripts *output, product *found) {
    *found = (product){.a = a, .b = b};
    find_columns(found, output);
    find_outer(found, output);
    if (!find_depth(found, output) || found->outer.count + !found->has_rows >= SL_MAX_RANK) {
        return false;
    }
    int64_t depth = span_in(b, &found->depth);
    int64_t columns = span_in(b, &found->columns);
    int64_t a_count = sl_tensor_count(&a.item->tensor);
    int64_t b_count = sl_tensor_count(&b.item->tensor);
    /* Elements are left over where there is a diagonal, or a sum over one operand alone. */
    return span_in(a, &found->depth) == depth && span_in(a, &found->outer) * depth == a_count &&
           span_in(b, &found->outer) * depth * columns == b_count &&
           (columns >= LEAST_COLUMNS || b_count <= a_count / LEAST_COLUMNS);
}

static bool has_diagonal(const sl_subscripts *subscripts) {
    bool has = false;
    for (int axis = 0; axis < subscripts->count; axis++) {
        has = has || axis_of(subscripts, subscripts->labels[axis]) != axis;
    }
    return has;
}

/* B is the weight; or else the operand with the output's last axis, so that no copy follows. */
static bool choose_product(const sl_stage *stage, const sl_equation *equation, product *found) {
    const sl_subscripts *output = &equation->output;
    operand x[] = {{stage->inputs[0], &equation->inputs[0]},
                   {stage->inputs[1], &equation->inputs[1]}};
    if (x[0].item->tensor.dtype != SL_FLOAT32 || has_diagonal(x[0].subscripts) ||
        has_diagonal(x[1].subscripts)) {
        return false;
    }
    bool has_weight = sl_item_is_constant(x[0].item) != sl_item_is_constant(x[1].item);
    bool b = has_weight
                 ? sl_item_is_constant(x[1].item)
                 : output->count == 0 || spans(x[1], x[0], output->labels[output->count - 1]);
    return find_product(x[!b], x[b], output, found) || find_product(x[b], x[!b], output, found);
}

/* These two leave `*item` as it is if they would change nothing. */
static sl_status reshape(sl_draft *draft, const sl_stage *stage, const sl_tensor *shape,
                         sl_item **item) {
    sl_item *input = *item;
    if (sl_tensor_same_dims(&input->tensor, shape)) {
        return SL_OK;
    }
    sl_call call = {.op = &sl_op_reshape_as};
    SL_TRY(sl_arena_copy(draft->arena, shape, sizeof *shape, (void *)&call.params));
    *item = NULL;
    return sl_stage_add_unary(draft, stage, call, input, item);
}

/* Puts the long axes in the order of `wanted`, which has them all. */
static sl_status permute(sl_draft *draft, const sl_stage *stage, operand x, const labels *wanted,
                         sl_item **item) {
    int sources[SL_MAX_RANK] = {0};
    bool moves = false;
    for (int axis = 0, next = 0; axis < x.subscripts->count; axis++) {
        sources[axis] = axis;
        if (x.item->tensor.dims[axis] > 1) {
            while (length_in(x, wanted->items[next]) == 1) {
                next++;
            }
            sources[axis] = axis_of(x.subscripts, wanted->items[next++]);
        }
        moves = moves || sources[axis] != axis;
    }
    *item = moves ? NULL : x.item;
    if (!moves) {
        return SL_OK;
    }
    sl_call call = {.op = &sl_op_permute};
    SL_TRY(sl_arena_copy(draft->arena, sources, sizeof sources, (void *)&call.params));
    return sl_stage_add_unary(draft, stage, call, x.item, item);
}

static sl_status view_as_matrices(sl_draft *draft, const sl_stage *stage, const product *found,
                                  bool is_b, sl_item **item) {
    operand x = is_b ? found->b : found->a;
    sl_tensor shape = {.dtype = SL_FLOAT32};
    for (int i = 0; i < found->outer.count - (is_b && found->has_rows); i++) {
        int64_t length = length_in(x, found->outer.items[i]);
        shape.dims[shape.rank++] = length;
    }
    if (!is_b && !found->has_rows) {
        shape.dims[shape.rank++] = 1;
    }
    shape.dims[shape.rank++] = span_in(x, &found->depth);
    labels order = joined(found->outer, &found->depth);
    if (is_b) {
        shape.dims[shape.rank++] = span_in(x, &found->columns);
        order = joined(order, &found->columns);
    }
    SL_TRY(permute(draft, stage, x, &order, item));
    return reshape(draft, stage, &shape, item);
}

/* Shows the MatMul's result as the Einsum's, and has the last stage make that in its place. */
static sl_status view_as_output(sl_draft *draft, const sl_stage *stage, const product *found,
                                const sl_subscripts *output, sl_item *item) {
    operand y = {stage->outputs[0], output};
    labels order = joined(found->outer, &found->columns);
    labels wanted = {.count = output->count};
    sl_subscripts made = {.count = output->count};
    sl_tensor shape = y.item->tensor;
    for (int axis = 0; axis < output->count; axis++) {
        wanted.items[axis] = output->labels[axis];
        made.labels[axis] = order.items[axis];
        shape.dims[axis] = length_in(y, order.items[axis]);
    }
    SL_TRY(reshape(draft, stage, &shape, &item));
    SL_TRY(permute(draft, stage, (operand){item, &made}, &wanted, &item));
    SL_TRY(reshape(draft, stage, &y.item->tensor, &item));
    y.item->producer = item->producer;
    y.item->producer->outputs[0] = y.item;
    y.item->producer->call.outputs[0] = &y.item->tensor;
    return SL_OK;
}

static sl_status multiply(sl_draft *draft, sl_stage *stage, const product *found,
                          const sl_subscripts *output) {
    sl_call call = {.op = sl_op_find(NULL, "MatMul", SL_NEWEST_OPSET),
                    .opset = SL_NEWEST_OPSET,
                    .input_count = 2,
                    .output_count = 1};
    sl_stage *matmul = NULL;
    SL_TRY(sl_stage_create(draft, stage, call, &matmul));
    SL_TRY(view_as_matrices(draft, stage, found, false, &matmul->inputs[0]));
    SL_TRY(view_as_matrices(draft, stage, found, true, &matmul->inputs[1]));
    SL_TRY(SL_NEW(draft->arena, matmul->outputs[0], 1));
    SL_TRY(sl_stage_infer(matmul));
    SL_TRY(sl_stage_add(draft, matmul));
    sl_stage_remove(stage);
    return view_as_output(draft, stage, found, output, matmul->outputs[0]);
}

/* Two of many operands, contracted before the rest. */
typedef struct pair {
    size_t first, second;
    sl_subscripts result;
    double
        cost; /* products, of the pair and then of the rest; infinite if there are too many axes */
} pair;

static pair weigh_pair(const sl_stage *stage, const sl_equation *equation, size_t first,
                       size_t second) {
    pair made = {.first = first, .second = second};
    double costs[] = {1, 1};
    for (int label = 0; label < SL_LABEL_COUNT; label++) {
        bool is_used[] = {false, axis_of(&equation->output, (uint8_t)label) >= 0};
        for (size_t i = 0; i < equation->input_count; i++) {
            is_used[i != first && i != second] |=
                axis_of(&equation->inputs[i], (uint8_t)label) >= 0;
        }
        for (size_t i = 0; i < 2; i++) {
            costs[i] *= is_used[i] ? (double)sl_einsum_length(&stage->call, label) : 1;
        }
        if (is_used[0] && is_used[1]) {
            if (made.result.count == SL_MAX_RANK) {
                return (pair){.cost = INFINITY};
            }
            made.result.labels[made.result.count++] = (uint8_t)label;
        }
    }
    made.cost = costs[0] + costs[1];
    return made;
}

/* False if no pair saves work, which also keeps its result from being needlessly large. */
static bool choose_pair(const sl_stage *stage, const sl_equation *equation, pair *best) {
    double whole = 1;
    for (int label = 0; label < SL_LABEL_COUNT; label++) {
        whole *= (double)sl_max(sl_einsum_length(&stage->call, label), 1);
    }
    *best = (pair){.cost = INFINITY};
    for (size_t second = 1; second < equation->input_count; second++) {
        for (size_t first = 0; first < second; first++) {
            pair tried = weigh_pair(stage, equation, first, second);
            *best = tried.cost < best->cost ? tried : *best;
        }
    }
    return best->cost < 1.5 * whole;
}

static sl_status take_apart(sl_draft *draft, sl_stage *stage);

static sl_status add_einsum(sl_draft *draft, const sl_stage *model, const sl_equation *equation,
                            sl_item *const *inputs, sl_item *output) {
    sl_call call = model->call;
    call.input_count = equation->input_count;
    sl_stage *stage = NULL;
    SL_TRY(sl_arena_copy(&draft->plan->arena, equation, sizeof *equation, (void *)&call.params));
    SL_TRY(sl_stage_create(draft, model, call, &stage));
    memcpy(stage->inputs, inputs, call.input_count * sizeof(sl_item *));
    for (size_t i = 0; i < call.input_count; i++) {
        stage->inputs[i]->readers++;
    }
    stage->outputs[0] = output;
    output->producer = stage;
    SL_TRY(sl_stage_infer(stage));
    return take_apart(draft, stage); /* it has fewer operands, so this ends */
}

static sl_status split(sl_draft *draft, sl_stage *stage, sl_equation rest, const pair *chosen) {
    sl_equation two = {
        {rest.inputs[chosen->first], rest.inputs[chosen->second]}, chosen->result, 2};
    sl_item *factors[] = {stage->inputs[chosen->first], stage->inputs[chosen->second]};
    sl_item *inputs[SL_MOST_FACTORS] = {0};
    memcpy(inputs, stage->inputs, rest.input_count * sizeof(sl_item *));
    SL_TRY(SL_NEW(draft->arena, inputs[chosen->first], 1));
    SL_TRY(add_einsum(draft, stage, &two, factors, inputs[chosen->first]));
    rest.inputs[chosen->first] = chosen->result;
    rest.input_count--;
    rest.inputs[chosen->second] = rest.inputs[rest.input_count];
    inputs[chosen->second] = inputs[rest.input_count];
    sl_stage_remove(stage);
    return add_einsum(draft, stage, &rest, inputs, stage->outputs[0]);
}

static bool is_to_take_apart(const sl_stage *stage) {
    bool is = stage->call.op == sl_op_einsum && stage->fusable && stage->call.input_count > 1;
    for (size_t i = 0; is && i < stage->call.input_count; i++) {
        is = sl_tensor_count(&stage->inputs[i]->tensor) > 0;
    }
    return is;
}

static sl_status take_apart(sl_draft *draft, sl_stage *stage) {
    if (!is_to_take_apart(stage)) {
        return sl_stage_keep(draft, stage);
    }
    sl_equation equation = sl_einsum_spelled_out(&stage->call);
    pair chosen;
    product found;
    if (equation.input_count > 2 && choose_pair(stage, &equation, &chosen)) {
        return split(draft, stage, equation, &chosen);
    }
    if (equation.input_count == 2 && choose_product(stage, &equation, &found)) {
        return multiply(draft, stage, &found, &equation.output);
    }
    return sl_stage_keep(draft, stage);
}

sl_status sl_draft_take_einsums_apart(sl_draft *draft) {
    for (size_t i = 0; i < draft->stages.count; i++) {
        if (is_to_take_apart(draft->stages.items[i])) {
            return sl_stages_rewrite(draft, take_apart);
        }
    }
    return SL_OK;
}
