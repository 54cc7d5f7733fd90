/* Finds group normalisation as PyTorch exports it:
 *
 *     Reshape(InstanceNormalization(Reshape(x, [N, groups, -1])), the shape of x)
 *
 * As one operator it can take a convolution's result where it lies, which Reshape has to copy. */
#include "ops/normalize/normalize.h"
#include "plan/specialise/stages.h"

static bool is_reshape(const sl_stage *stage) {
    return stage && stage->fusable &&
           stage->call.op == sl_op_find(NULL, "Reshape", SL_NEWEST_OPSET);
}

/* The normalisation in the pattern that ends with `last`, or NULL. */
static sl_stage *match(const sl_stage *last) {
    sl_stage *middle = last->call.op->view ? sl_private_producer(last->inputs[0], 1) : NULL;
    if (!middle || !sl_is_instance_normalization(&middle->call) || !is_reshape(last)) {
        return NULL;
    }
    const sl_stage *first = sl_private_producer(middle->inputs[0], 1);
    if (!is_reshape(first)) {
        return NULL;
    }
    const sl_tensor *x = &first->inputs[0]->tensor;
    const sl_tensor *grouped = &first->outputs[0]->tensor;
    bool matches = x->rank >= 3 && sl_tensor_count(x) > 0 &&
                   sl_tensor_same_dims(x, &last->outputs[0]->tensor) &&
                   x->dims[0] == grouped->dims[0] && x->dims[1] % grouped->dims[1] == 0;
    return matches ? middle : NULL;
}

/* The fused stage takes the place of the last, and the others' counts as a reader. */
static sl_status replace(sl_draft *draft, sl_stage *last, sl_stage *middle) {
    sl_stage *first = middle->inputs[0]->producer;
    sl_call call = middle->call;
    sl_stage *fused = NULL;
    SL_TRY(sl_normalize_by_groups(&call, &draft->plan->arena));
    SL_TRY(sl_stage_create(draft, middle, call, &fused));
    for (size_t i = 0; i < call.input_count; i++) {
        fused->inputs[i] = i == 0 ? first->inputs[0] : middle->inputs[i];
    }
    fused->outputs[0] = last->outputs[0];
    fused->position = last->position;
    first->removed = middle->removed = true;
    *last = *fused;
    return sl_stage_infer(last);
}

sl_status sl_draft_fuse_groups(sl_draft *draft) {
    for (size_t i = 0; i < draft->stages.count; i++) {
        sl_stage *last = draft->stages.items[i];
        sl_stage *middle = last->removed ? NULL : match(last);
        if (middle) {
            SL_TRY(sl_node_blame(middle->node, replace(draft, last, middle)));
        }
    }
    return SL_OK;
}
