/* Joins element-wise stages into programs, and makes each program the epilogue of the stage before
 * it. Every function is still applied in the graph's order, so fusing changes no bit. */
#include "plan/fuse/terms.h"

/* Rewrites a stage as one term, if its row can say it as a formula. */
static sl_status to_term(sl_draft *draft, sl_stage *stage) {
    const sl_op *op = stage->call.op;
    sl_term term = {.result = stage->outputs[0]};
    if (!op->formula || !op->formula(&stage->call, &term.formula)) {
        return SL_OK;
    }
    term.a = stage->inputs[term.formula.a];
    term.b = term.formula.function < SL_BINARY_COUNT ? stage->inputs[term.formula.b] : NULL;
    /* From here on, `readers` counts uses by terms, which need not be the node's own. */
    for (size_t i = 0; i < stage->call.input_count; i++) {
        if (stage->inputs[i]) {
            stage->inputs[i]->readers--;
        }
    }
    term.a->readers++;
    if (term.b) {
        term.b->readers++;
    }
    stage->call.op = NULL;
    return SL_APPEND(draft->arena, &stage->terms, &term);
}

/* The producer of an input that only this stage reads, element for element. */
static sl_stage *sole_source(const sl_stage *stage, const sl_item *input) {
    bool same_shape = sl_tensor_same_dims(&input->tensor, &stage->outputs[0]->tensor);
    sl_stage *source = input->producer;
    bool is_sole = same_shape && source && (source->fusable || source->joinable) &&
                   source->device == stage->device &&
                   input->readers == sl_terms_count_uses(&stage->terms, input);
    return is_sole ? source : NULL;
}

static bool fits_with(const sl_stage *stage, const sl_stage *source) {
    sl_term_inputs inputs = {.count = 0};
    sl_terms_list_inputs(&stage->terms, &inputs);
    sl_terms_list_inputs(&source->terms, &inputs);
    return stage->terms.count + source->terms.count <= SL_PROGRAM_LENGTH &&
           inputs.count - 1 <= SL_PROGRAM_INPUTS; /* the source's result is no longer one */
}

static sl_stage *find_program_to_join(const sl_stage *stage) {
    sl_term_inputs inputs = {.count = 0};
    sl_terms_list_inputs(&stage->terms, &inputs);
    for (size_t i = 0; i < inputs.count; i++) {
        sl_stage *source = sole_source(stage, inputs.items[i]);
        if (source && !source->call.op && fits_with(stage, source)) {
            return source;
        }
    }
    return NULL;
}

static sl_status join_programs(sl_draft *draft, sl_stage *stage) {
    for (sl_stage *source; (source = find_program_to_join(stage));) {
        for (size_t i = 0; i < stage->terms.count; i++) {
            SL_TRY(SL_APPEND(draft->arena, &source->terms, &stage->terms.items[i]));
        }
        stage->terms = source->terms;
        source->removed = true;
    }
    return SL_OK;
}

static bool can_take_epilogue(const sl_stage *stage) {
    const sl_call *call = &stage->call;
    bool can = stage->fusable && call->op && call->op->prepare && stage->terms.count == 0;
    for (size_t i = 1; can && i < call->output_count; i++) {
        can = !stage->outputs[i];
    }
    return can;
}

/* The latest such stage, whose output is the likeliest to be in cache. */
static sl_stage *find_head(const sl_stage *stage) {
    sl_term_inputs inputs = {.count = 0};
    sl_terms_list_inputs(&stage->terms, &inputs);
    sl_stage *head = NULL;
    for (size_t i = 0; i < inputs.count; i++) {
        sl_stage *source = sole_source(stage, inputs.items[i]);
        if (source && can_take_epilogue(source) && (!head || source->position > head->position)) {
            head = source;
        }
    }
    return head;
}

/* Whether `item` has one element for each column of the stage's output. */
static bool is_bias(const sl_stage *stage, const sl_item *item) {
    const sl_tensor *output = &stage->outputs[0]->tensor;
    int axis = stage->call.op->traits & SL_OP_CHANNELS ? 1 : output->rank - 1;
    int own = axis - (output->rank - item->tensor.rank);
    return axis >= 0 && own >= 0 && item->tensor.dims[own] == output->dims[axis] &&
           sl_tensor_count(&item->tensor) == output->dims[axis];
}

static bool is_made_by(const sl_terms *terms, const sl_item *item) {
    for (size_t i = 0; i < terms->count; i++) {
        if (terms->items[i].result == item) {
            return true;
        }
    }
    return false;
}

/* Takes a term into the kernel, which adds a bias, then a residual, and then clamps. */
static bool finish_with(sl_stage *stage, const sl_term *term) {
    sl_fused *fused = &stage->call.fused;
    const sl_item *sum = stage->outputs[0];
    if (fused->clamps) {
        return false;
    }
    if (term->formula.function == SL_CLAMP) {
        *fused = (sl_fused){.clamps = true, .low = term->formula.alpha, .high = term->formula.beta};
        return true;
    }
    sl_item *other = term->a == sum ? term->b : term->a;
    if (term->formula.function != SL_ADD || stage->residual || is_made_by(&stage->terms, other)) {
        return false;
    }
    if (!stage->bias && !sl_input_of(&stage->call, 2) && is_bias(stage, other)) {
        stage->bias = other;
        return true;
    }
    stage->residual = sl_tensor_same_dims(&other->tensor, &sum->tensor) ? other : NULL;
    return stage->residual != NULL;
}

static bool finish_with_next_term(sl_stage *stage) {
    sl_terms *terms = &stage->terms;
    const sl_item *sum = stage->outputs[0];
    if (sl_terms_count_uses(terms, sum) != 1) {
        return false;
    }
    size_t at = 0;
    while (terms->items[at].a != sum && terms->items[at].b != sum) {
        at++;
    }
    if (!finish_with(stage, &terms->items[at])) {
        return false;
    }
    stage->outputs[0] = terms->items[at].result;
    for (terms->count--; at < terms->count; at++) {
        terms->items[at] = terms->items[at + 1];
    }
    return true;
}

/* The head moves down to the program's position, where the program's other inputs are ready. */
static void attach(sl_stage *stage, sl_stage *head) {
    sl_stage fused = *head;
    fused.terms = stage->terms;
    fused.position = stage->position;
    head->removed = true;
    *stage = fused;
    while ((stage->call.op->traits & SL_OP_FINISHES) && finish_with_next_term(stage)) {
    }
}

sl_status sl_draft_fuse_elementwise(sl_draft *draft) {
    sl_stage **stages = draft->stages.items;
    for (size_t i = 0; i < draft->stages.count; i++) {
        if (!stages[i]->removed && (stages[i]->fusable || stages[i]->joinable)) {
            SL_TRY(to_term(draft, stages[i]));
        }
    }
    for (size_t i = 0; i < draft->stages.count; i++) {
        if (!stages[i]->call.op) {
            SL_TRY(join_programs(draft, stages[i]));
        }
    }
    for (size_t i = 0; i < draft->stages.count; i++) {
        sl_stage *head = !stages[i]->removed && !stages[i]->call.op ? find_head(stages[i]) : NULL;
        if (head) {
            attach(stages[i], head);
        }
    }
    return SL_OK;
}
