/* Walks the graph at known input shapes. Shape arithmetic is evaluated here and leaves no stage. */
#include "graph/jump.h"
#include "memory/extent.h"
#include "ops/call.h"
#include "plan/draft.h"

/* A plan is reused only if the contents that it rests on are this cheap to keep and compare. */
#define LARGEST_KEY SL_KIB

enum {
    PAGE_SYMBOLS = 256,
    FOLDING_ALLOWANCE = 8 << 20 /* see sl_call_fold; what is left over becomes steps */
};

/* Items are kept by symbol in pages, so that a short segment of a long graph is quick to plan. */
typedef struct page {
    sl_item *items[PAGE_SYMBOLS];
} page;

typedef struct walker {
    sl_draft *draft;
    sl_live *const *live;
    page **pages;
    SL_LIST(sl_id) made; /* by the segment's nodes */
    int64_t allowance;
} walker;

static const sl_symbol *symbol_of(const walker *at, sl_id id) {
    return &at->draft->planner->graph->symbols.items[id];
}

static sl_item *find_item(const walker *at, sl_id id) {
    const page *holder = at->pages[id / PAGE_SYMBOLS];
    return holder ? holder->items[id % PAGE_SYMBOLS] : NULL;
}

static sl_status name_item(walker *at, sl_id id, sl_item *item) {
    page **holder = &at->pages[id / PAGE_SYMBOLS];
    if (!*holder) {
        SL_TRY(SL_NEW(at->draft->arena, *holder, 1));
    }
    (*holder)->items[id % PAGE_SYMBOLS] = item;
    return SL_OK;
}

static sl_status add_item(walker *at, sl_id id, sl_item **item) {
    SL_TRY(SL_NEW(at->draft->arena, *item, 1));
    return name_item(at, id, *item);
}

static sl_kind kind_of(const walker *at, const sl_item *item) {
    return item && item->import ? at->draft->imports.items[item->import - 1].kind : SL_KIND_TENSOR;
}

/* Makes an import's contents part of what the plan holds for. */
static sl_status rest_on_contents(walker *at, sl_item *item) {
    sl_plan *plan = at->draft->plan;
    sl_plan_port *port = &at->draft->imports.items[item->import - 1];
    const sl_live *live = at->live[port->id];
    size_t bytes = sl_tensor_bytes(&item->tensor);
    item->known = live->data;
    if (live->in_file && live->data) {
        SL_TRY(sl_arena_allocate(at->draft->arena, 1, bytes, (void *)&item->known));
        SL_TRY(sl_extent_read(live->data, 0, (void *)item->known, bytes));
    }
    if (!item->known || bytes > LARGEST_KEY) {
        plan->reusable = false;
        return SL_OK;
    }
    return sl_arena_copy(&plan->arena, item->known, bytes, (void *)&port->contents);
}

static sl_status import(walker *at, sl_id id, sl_item *item) {
    sl_draft *draft = at->draft;
    item->tensor = at->live[id]->tensor;
    item->block->kind = SL_BLOCK_IMPORT;
    item->block->port = draft->imports.count;
    item->block->in_file = at->live[id]->in_file;
    sl_plan_port port = {.id = id,
                         .in_file = item->block->in_file,
                         .kind = at->live[id]->kind,
                         .tensor = item->tensor};
    SL_TRY(SL_APPEND(draft->arena, &draft->imports, &port));
    item->import = draft->imports.count;
    /* Knowing a few sizes or flags now keeps each shape or branch that follows from them from
     * ending a segment. */
    bool is_worth_knowing = symbol_of(at, id)->decides && port.kind == SL_KIND_TENSOR &&
                            !sl_dtype_is_float(item->tensor.dtype) && item->tensor.rank <= 1 &&
                            sl_tensor_count(&item->tensor) <= SL_MAX_RANK;
    return is_worth_knowing ? rest_on_contents(at, item) : SL_OK;
}

static void refer_to_constant(sl_id id, const sl_constant *constant, sl_item *item) {
    item->tensor = constant->tensor;
    sl_tensor_set_dense(&item->tensor);
    item->known = constant->data;
    bool large = !constant->data || sl_tensor_bytes(&item->tensor) > SL_SMALL_CONSTANT;
    *item->block = (sl_block){.kind = constant->data ? SL_BLOCK_FIXED : SL_BLOCK_WEIGHT,
                              .data = constant->data,
                              .constant = large ? constant : NULL,
                              .id = id};
}

static sl_status visit(walker *at, const sl_node *node, bool *ready);

/* The item for a symbol. One that this segment has not made is a constant, a view of one, or an
 * import. */
static sl_status item_for(walker *at, sl_id id, sl_item **item) {
    *item = id == SL_NO_ID ? NULL : find_item(at, id);
    if (id == SL_NO_ID || *item) {
        return SL_OK;
    }
    const sl_symbol *symbol = symbol_of(at, id);
    if (symbol->is_weight_view) {
        bool ready = true;
        SL_TRY(sl_node_blame(symbol->producer, visit(at, symbol->producer, &ready)));
        *item = find_item(at, id);
        return SL_OK;
    }
    SL_TRY(add_item(at, id, item));
    SL_TRY(SL_NEW(at->draft->arena, (*item)->block, 1));
    if (at->live[id]) {
        return import(at, id, *item);
    }
    sl_plan *plan = at->draft->plan;
    refer_to_constant(id, symbol->constant ? symbol->constant : symbol->fallback, *item);
    return symbol->fallback ? SL_APPEND(&plan->arena, &plan->fallbacks, &id) : SL_OK;
}

/* Gets an item's contents if they exist before the segment runs. */
static sl_status learn(walker *at, sl_item *item) {
    if (item->import) {
        return rest_on_contents(at, item);
    }
    if (item->producer) {
        return SL_OK;
    }
    void *contents = NULL;
    SL_TRY(sl_arena_allocate(at->draft->arena, 1, sl_tensor_bytes(&item->tensor), &contents));
    item->known = contents;
    SL_TRY(sl_constant_read(item->block->constant, 0, sl_tensor_count(&item->tensor), contents));
    return sl_file_verify(item->block->constant->file);
}

/* Fills the stage's inputs. `ready` ends up false if a shape depends on contents not yet computed.
 */
static sl_status gather_inputs(walker *at, sl_stage *stage, bool *ready) {
    const sl_node *node = stage->node;
    for (size_t i = 0; i < node->input_count; i++) {
        SL_TRY(item_for(at, node->inputs[i], &stage->inputs[i]));
        sl_item *item = stage->inputs[i];
        if (!item) {
            continue;
        }
        if (kind_of(at, item) != SL_KIND_TENSOR) { /* the run passes it on, or refuses it */
            *ready = false;
            return SL_OK;
        }
        if (i < 32 && (node->op->shape_inputs >> i & 1) && !item->known) {
            SL_TRY(learn(at, item));
            *ready = *ready && item->known;
        }
        stage->call.inputs[i] = &item->tensor;
        stage->call.known[i] = item->known;
    }
    return SL_OK;
}

static sl_status create_outputs(walker *at, sl_stage *stage) {
    const sl_node *node = stage->node;
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] != SL_NO_ID) {
            SL_TRY(add_item(at, node->outputs[i], &stage->outputs[i]));
            stage->call.outputs[i] = &stage->outputs[i]->tensor;
            SL_TRY(SL_APPEND(at->draft->arena, &at->made, &node->outputs[i]));
        }
    }
    return sl_call_infer(&stage->call);
}

static sl_status fold(walker *at, sl_stage *stage, bool *folded) {
    const void **results = NULL;
    SL_TRY(sl_call_fold(&stage->call, at->draft->arena, &at->allowance, &results));
    *folded = results != NULL;
    for (size_t i = 0; results && i < stage->call.output_count; i++) {
        if (stage->outputs[i]) {
            stage->outputs[i]->known = results[i];
        }
    }
    return SL_OK;
}

static sl_status keep(walker *at, const sl_stage *made) {
    sl_draft *draft = at->draft;
    const sl_node *node = made->node;
    sl_stage *stage = NULL;
    SL_TRY(sl_arena_copy(draft->arena, made, sizeof *made, (void *)&stage));
    stage->position = draft->stages.count;
    stage->fusable = node->after_count == 0 && !(node->op->traits & SL_OP_OPAQUE);
    for (size_t i = 0; i < node->input_count; i++) {
        if (stage->inputs[i]) {
            stage->inputs[i]->readers++;
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        if (stage->outputs[i]) {
            stage->outputs[i]->producer = stage;
        }
    }
    if (node->after_count > 0) {
        SL_TRY(SL_NEW(draft->arena, stage->after, node->after_count));
    }
    for (size_t i = 0; i < node->after_count; i++) {
        sl_item *earlier = find_item(at, node->after[i]);
        if (earlier && earlier->producer) { /* anything else exists before the segment starts */
            earlier->producer->fusable = false;
            stage->after[i] = earlier;
        }
    }
    return SL_APPEND(draft->arena, &draft->stages, &stage);
}

static sl_status visit(walker *at, const sl_node *node, bool *ready) {
    sl_draft *draft = at->draft;
    sl_stage stage = {.node = node,
                      .call = {.op = node->op,
                               .opset = node->opset,
                               .params = node->params,
                               .kernels = draft->planner->kernels,
                               .input_count = node->input_count,
                               .output_count = node->output_count}};
    SL_TRY(sl_call_allocate(&stage.call, draft->arena));
    SL_TRY(SL_NEW(draft->arena, stage.inputs, node->input_count + node->output_count));
    stage.outputs = stage.inputs + node->input_count;
    SL_TRY(gather_inputs(at, &stage, ready));
    if (!*ready) {
        return SL_OK;
    }
    SL_TRY(create_outputs(at, &stage));
    bool folds = node->after_count == 0 && sl_call_can_fold(&stage.call);
    SL_TRY(folds ? fold(at, &stage, &folds) : SL_OK);
    return folds ? SL_OK : keep(at, &stage);
}

/* Goes on along the way that a jump takes, if that is known. Its targets become other names for its
 * values, so a branch is fused and laid out with the nodes around it. */
static sl_status follow(walker *at, const sl_node *node, bool *ready) {
    const sl_jump *jump = sl_jump_of(node);
    *ready = jump && sl_jump_is_of_branch(jump);
    if (!*ready) {
        return SL_OK;
    }
    sl_item *item = NULL;
    for (size_t i = 0; *ready && i < node->input_count; i++) {
        SL_TRY(item_for(at, node->inputs[i], &item));
        *ready = kind_of(at, item) == SL_KIND_TENSOR;
    }
    if (*ready && item && jump->role == SL_JUMP_IF) { /* which is then its only input */
        SL_TRY(item->known ? SL_OK : learn(at, item));
        *ready = item->known != NULL;
    }
    if (!*ready) {
        return SL_OK;
    }
    size_t *position = &at->draft->plan->end_node;
    SL_TRY(sl_jump_choose(jump, item ? &item->tensor : NULL, item ? item->known : NULL, position));
    const sl_id *targets = sl_jump_targets(at->draft->planner->graph, *position);
    for (size_t i = 0; jump->role != SL_JUMP_IF && i < node->input_count; i++) {
        SL_TRY(name_item(at, targets[i], find_item(at, node->inputs[i])));
        SL_TRY(SL_APPEND(at->draft->arena, &at->made, &targets[i]));
    }
    return SL_OK;
}

static sl_status advance(walker *at, const sl_node *node, bool *ready) {
    if (node->op->traits & SL_OP_CONTROL) {
        return follow(at, node, ready);
    }
    return symbol_of(at, node->outputs[0])->is_weight_view ? SL_OK : visit(at, node, ready);
}

static sl_status export(walker *at, sl_id id) {
    sl_draft *draft = at->draft;
    sl_item *item = NULL;
    SL_TRY(item_for(at, id, &item));
    if (!item) {
        return sl_fail(SL_CODE_FORMAT, "an output of the graph has no name");
    }
    item->readers++;
    SL_TRY(SL_APPEND(draft->arena, &draft->export_ids, &id));
    return SL_APPEND(draft->arena, &draft->exports, &item);
}

static sl_status find_exports(walker *at) {
    const sl_graph *graph = at->draft->planner->graph;
    const sl_plan *plan = at->draft->plan;
    for (size_t i = 0; plan->is_last && i < graph->outputs.count; i++) {
        SL_TRY(export(at, graph->outputs.items[i]));
    }
    for (size_t i = 0; !plan->is_last && i < at->made.count; i++) {
        const sl_symbol *symbol = symbol_of(at, at->made.items[i]);
        if (symbol->needed_until > plan->end_node && !symbol->is_weight_view) {
            SL_TRY(export(at, at->made.items[i]));
        }
    }
    return SL_OK;
}

sl_status sl_draft_specialise(sl_draft *draft, sl_live *const *live) {
    const sl_graph *graph = draft->planner->graph;
    sl_plan *plan = draft->plan;
    walker at = {.draft = draft, .live = live, .allowance = FOLDING_ALLOWANCE};
    SL_TRY(SL_NEW(draft->arena, at.pages, graph->symbols.count / PAGE_SYMBOLS + 1));
    bool ready = true;
    for (plan->end_node = plan->first_node; plan->end_node < graph->nodes.count; plan->end_node++) {
        const sl_node *node = graph->nodes.items[plan->end_node];
        SL_TRY(sl_node_blame(node, advance(&at, node, &ready)));
        if (!ready) {
            break;
        }
    }
    plan->is_last = ready;
    return find_exports(&at);
}
