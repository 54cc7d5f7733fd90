/* Finds attention by what it computes, whichever exporter wrote it:
 *
 *     MatMul(guard(Softmax(scaled(MatMul(scaled(Q), scaled(K))) + mask)), V)
 *
 * Each scale, the mask and the guard against rows of NaN may be absent. Whatever reshapes the heads
 * around it is left alone, since those are views. */
#include <math.h>
#include <string.h>

#include "ops/call.h"
#include "ops/normalize/softmax.h"
#include "ops/transformer/attention.h"
#include "plan/draft.h"

enum {
    MOST_STAGES = 16
};

typedef struct match {
    sl_item *inputs[4]; /* Q, K, V and the mask */
    sl_attention_params params;
    sl_stage *stages[MOST_STAGES]; /* those that the fused one replaces */
    size_t stage_count;
} match;

static bool is(const sl_stage *stage, const char *name) {
    return stage && stage->fusable && !stage->removed && !stage->call.op->domain &&
           strcmp(stage->call.op->name, name) == 0;
}

static bool is_scalar(const sl_item *item, float *value) {
    if (!item->known || item->tensor.dtype != SL_FLOAT32 || sl_tensor_count(&item->tensor) != 1) {
        return false;
    }
    *value = *(const float *)item->known;
    return true;
}

static bool keeps_shape(const sl_stage *stage, size_t input) {
    return sl_tensor_same_dims(&stage->inputs[input]->tensor, &stage->outputs[0]->tensor);
}

static void absorb(match *found, sl_stage *stage) {
    found->stages[found->stage_count++] = stage;
}

/* Steps back over a multiplication or division by one ordinary number, if there is one. */
static sl_item *before_scale(match *found, sl_item *item) {
    sl_stage *stage = sl_private_producer(item, 1);
    bool divides = is(stage, "Div");
    for (size_t side = 0; (divides && side == 0) || (is(stage, "Mul") && side < 2); side++) {
        float factor = 0;
        if (!is_scalar(stage->inputs[1 - side], &factor) || !keeps_shape(stage, side)) {
            continue;
        }
        /* Far from 1, a factor is what keeps the product in range, so it must stay where it is. */
        if (fabsf(factor) >= 0x1p-12F && fabsf(factor) <= 0x1p12F) {
            found->params.scale *= divides ? 1 / factor : factor;
            absorb(found, stage);
            return stage->inputs[side];
        }
    }
    return item;
}

static bool match_product(match *found, sl_item *scores) {
    match tried = *found;
    sl_stage *product = sl_private_producer(before_scale(&tried, scores), 1);
    if (!is(product, "MatMul") || product->inputs[0]->tensor.rank < 2 ||
        product->inputs[1]->tensor.rank < 2) {
        return false;
    }
    absorb(&tried, product);
    tried.inputs[0] = before_scale(&tried, product->inputs[0]);
    tried.inputs[1] = before_scale(&tried, product->inputs[1]);
    *found = tried;
    return true;
}

static bool match_scores(match *found, sl_item *scores) {
    sl_stage *add = sl_private_producer(scores, 1);
    for (size_t side = 0; is(add, "Add") && side < 2; side++) {
        if (keeps_shape(add, side) && match_product(found, add->inputs[side])) {
            absorb(found, add);
            found->inputs[3] = add->inputs[1 - side];
            return true;
        }
    }
    return match_product(found, scores);
}

/* The Softmax behind `weights`, directly or through Where(IsNaN(p), 0, p). */
static sl_stage *match_softmax(match *found, const sl_item *weights) {
    sl_stage *stage = sl_private_producer(weights, 1);
    if (is(stage, "Where")) {
        sl_stage *test = sl_private_producer(stage->inputs[0], 1);
        float filler = 1;
        if (!is(test, "IsNaN") || test->inputs[0] != stage->inputs[2] ||
            !is_scalar(stage->inputs[1], &filler) || filler != 0 || !keeps_shape(stage, 2)) {
            return NULL;
        }
        absorb(found, stage);
        absorb(found, test);
        found->params.zero_masked_rows = true;
        stage = sl_private_producer(stage->inputs[2], 2);
    }
    return is(stage, "Softmax") && sl_is_softmax_of_rows(&stage->call) ? stage : NULL;
}

static bool match_attention(match *found, const sl_stage *last) {
    if (!is(last, "MatMul") || last->inputs[1]->tensor.rank < 2) {
        return false;
    }
    *found = (match){.params = {.scale = 1, .keys_transposed = true}};
    found->inputs[2] = last->inputs[1];
    sl_stage *softmax = match_softmax(found, last->inputs[0]);
    if (!softmax) {
        return false;
    }
    softmax->call.feeds_products = true; /* even if it stays apart */
    if (!match_scores(found, softmax->inputs[0])) {
        return false;
    }
    absorb(found, softmax);
    /* A product with a weight is a dense layer, and better served with its weight kept packed. */
    return !sl_item_is_constant(found->inputs[1]) && !sl_item_is_constant(found->inputs[2]) &&
           sl_tensor_count(&softmax->outputs[0]->tensor) > 0;
}

static sl_status replace(sl_draft *draft, sl_stage *stage, const match *found) {
    sl_call call = {.op = &sl_op_fused_attention,
                    .kernels = stage->call.kernels,
                    .input_count = found->inputs[3] ? 4 : 3,
                    .output_count = 1};
    SL_TRY(sl_call_allocate(&call, draft->arena));
    SL_TRY(sl_arena_copy(&draft->plan->arena, &found->params, sizeof found->params,
                         (void *)&call.params));
    SL_TRY(
        sl_arena_copy(draft->arena, found->inputs, sizeof found->inputs, (void *)&stage->inputs));
    for (size_t i = 0; i < call.input_count; i++) {
        call.inputs[i] = &found->inputs[i]->tensor;
    }
    call.outputs[0] = &stage->outputs[0]->tensor;
    stage->call = call;
    for (size_t i = 0; i < found->stage_count; i++) {
        found->stages[i]->removed = true;
    }
    return sl_call_infer(&stage->call);
}

sl_status sl_draft_fuse_attention(sl_draft *draft) {
    for (size_t i = 0; i < draft->stages.count; i++) {
        sl_stage *stage = draft->stages.items[i];
        match found;
        if (match_attention(&found, stage)) {
            SL_TRY(sl_node_blame(stage->node, replace(draft, stage, &found)));
        }
    }
    return SL_OK;
}
