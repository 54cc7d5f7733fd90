/* Runs the passes in order. */
#include "graph/pass.h"

/* New constants may take this much, plus a multiple of those that the file brought into memory.
 * The multiple covers widening each one, and then scaling it. */
#define BASE_ROOM SL_MIB
#define ROOM_PER_BYTE 4

/* Each exposes constants to those after it. */
static sl_status (*const rewrites[])(sl_pass *pass) = {
    sl_pass_bypass_identities, sl_pass_cast_weights,     sl_pass_fold,
    sl_pass_fold_batch_norms,  sl_pass_fuse_layer_norms, sl_pass_fuse_gelus,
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

static sl_status run_passes(sl_pass *pass, bool *awaited) {
    const sl_graph *graph = pass->graph;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const sl_node *node = graph->nodes.items[i];
        if (!node->op) {
            return sl_node_blame(node, sl_fail(SL_CODE_UNSUPPORTED, "is not supported"));
        }
        for (size_t k = 0; k < node->after_count; k++) {
            awaited[node->after[k]] = true;
        }
    }
    SL_TRY(sl_pass_sort(pass));
    sl_pass_prune(pass);
    for (size_t i = 0; i < SL_COUNT_OF(rewrites); i++) {
        sl_arena_clear(pass->scratch);
        SL_TRY(rewrites[i](pass));
        sl_pass_prune(pass);
    }
    return SL_OK;
}

sl_status sl_graph_compile(sl_graph *graph, const sl_kernels *kernels) {
    sl_allocator *allocator = graph->arena->allocator;
    size_t awaited_bytes = (graph->symbols.count + 1) * sizeof(bool);
    bool *awaited = NULL;
    SL_TRY(sl_allocate_zeroed(allocator, awaited_bytes, (void *)&awaited));
    sl_arena scratch = {.allocator = allocator};
    sl_pass pass = {.graph = graph,
                    .kernels = kernels,
                    .scratch = &scratch,
                    .room = room_for(graph),
                    .awaited = awaited};
    sl_status status = run_passes(&pass, awaited);
    sl_arena_clear(&scratch);
    sl_release(allocator, awaited, awaited_bytes);
    return status;
}
