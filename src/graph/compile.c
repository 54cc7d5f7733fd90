/* Runs the passes in order. */
#include "graph/pass.h"

/* New constants may take this much, plus a multiple of those that the file brought into memory.
 * The multiple covers widening each one, and then scaling it. */
#define BASE_ROOM SL_MIB
#define ROOM_PER_BYTE 4
#define WORK_PER_BYTE 8 /* of that room, in computing them */

/* Each exposes constants to those after it. */
static sl_status (*const rewrites[])(sl_pass *pass) = {
    sl_pass_bypass_identities,
    sl_pass_fuse_integer_products,
    sl_pass_delay_weight_transposes,
    sl_pass_cast_weights,
    sl_pass_fold,
    sl_pass_fold_batch_norms,
    sl_pass_fuse_layer_norms,
    sl_pass_fuse_gelus,
    sl_pass_fuse_softmaxes,
    sl_pass_derive_weights,
    sl_pass_derive_block_tables,
    sl_pass_widen_weights,
};

static size_t room_for(const sl_graph *graph) {
    size_t room = BASE_ROOM;
    for (size_t id = 0; id < graph->symbols.count; id++) {
        const sl_constant *constant = graph->symbols.items[id].constant;
        if (constant && constant->data) {
            room += ROOM_PER_BYTE * sl_tensor_bytes(&constant->tensor);
        }
    }
    return room;
}

static sl_status find_awaited(const sl_graph *graph, sl_arena *arena, const bool **found) {
    bool *awaited = NULL;
    SL_TRY(SL_NEW(arena, awaited, graph->symbols.count));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const sl_node *node = graph->nodes.items[i];
        for (size_t k = 0; k < node->after_count; k++) {
            awaited[node->after[k]] = true;
        }
    }
    *found = awaited;
    return SL_OK;
}

static sl_status run_pass(sl_pass *pass, sl_status (*function)(sl_pass *pass)) {
    sl_arena_clear(pass->scratch);
    sl_arena lasting = {.allocator = pass->scratch->allocator};
    sl_status status = find_awaited(pass->graph, &lasting, &pass->awaited);
    status = status ? status : function(pass);
    sl_arena_clear(&lasting);
    pass->awaited = NULL;
    SL_TRY(status);
    sl_pass_prune(pass);
    return SL_OK;
}

static sl_status run_passes(sl_pass *pass) {
    const sl_graph *graph = pass->graph;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const sl_node *node = graph->nodes.items[i];
        if (!node->op) {
            return sl_node_blame(node, sl_fail(SL_CODE_UNSUPPORTED, "is not supported"));
        }
    }
    SL_TRY(run_pass(pass, sl_pass_inline));
    pass->room = room_for(graph);
    pass->allowance = WORK_PER_BYTE * (int64_t)pass->room;
    for (size_t i = 0; i < SL_COUNT_OF(rewrites); i++) {
        SL_TRY(run_pass(pass, rewrites[i]));
    }
    return run_pass(pass, sl_pass_find_liveness);
}

sl_status sl_graph_compile(sl_graph *graph, const sl_kernels *kernels) {
    sl_arena scratch = {.allocator = graph->arena->allocator};
    sl_pass pass = {.graph = graph, .kernels = kernels, .scratch = &scratch};
    sl_status status = run_passes(&pass);
    sl_arena_clear(&scratch);
    return status;
}
