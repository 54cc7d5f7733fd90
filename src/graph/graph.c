/* Making graphs, and adding values and nodes to them. */
#include "graph/graph.h"

#include <string.h>

/* Functions that each call the next twice would otherwise fill any memory. This is some 150,000
 * nodes. */
#define MOST_INLINED (64 * SL_MIB)

sl_status sl_graph_create(sl_allocator *allocator, sl_graph **graph) {
    sl_arena arena = {.allocator = allocator};
    struct {
        sl_graph graph;
        sl_arena arena;
    } *made = NULL;
    SL_TRY(SL_NEW(&arena, made, 1));
    made->arena = arena;
    made->graph.arena = &made->arena;
    *graph = &made->graph;
    return SL_OK;
}

void sl_graph_destroy(sl_graph *graph) {
    if (!graph) {
        return;
    }
    for (size_t i = 0; i < graph->files.count; i++) {
        sl_file_close(graph->files.items[i]);
    }
    sl_arena_clear(graph->arena);
}

sl_status sl_graph_intern(sl_graph *graph, const char *name, sl_id *id) {
    if (!name[0]) {
        *id = SL_NO_ID;
        return SL_OK;
    }
    if (sl_names_find(&graph->ids, name, id)) {
        return SL_OK;
    }
    if (graph->symbols.count >= INT32_MAX) { /* the rest of the range is for passes to add to */
        return sl_fail(SL_CODE_UNSUPPORTED, "a graph has more than 2^31 values");
    }
    sl_id added = (sl_id)graph->symbols.count;
    sl_symbol symbol = {0};
    SL_TRY(sl_arena_copy(graph->arena, name, strlen(name), (void *)&symbol.name));
    SL_TRY(SL_APPEND(graph->arena, &graph->symbols, &symbol));
    SL_TRY(sl_names_set(&graph->ids, graph->arena, symbol.name, added));
    *id = added;
    return SL_OK;
}

static sl_status check_undefined(const sl_symbol *symbol) {
    if (symbol->producer || symbol->constant || symbol->fallback) {
        return sl_fail(SL_CODE_FORMAT, "value \"%s\" is defined twice", symbol->name);
    }
    return SL_OK;
}

sl_status sl_graph_add_node(sl_graph *graph, sl_node *node) {
    sl_status status = SL_OK;
    for (size_t i = 0; !status && i < node->output_count; i++) {
        if (node->outputs[i] != SL_NO_ID) {
            sl_symbol *symbol = &graph->symbols.items[node->outputs[i]];
            status = check_undefined(symbol);
            symbol->producer = status ? symbol->producer : node;
        }
    }
    status = status ? status : SL_APPEND(graph->arena, &graph->nodes, &node);
    for (size_t i = 0; status && i < node->output_count; i++) {
        sl_id id = node->outputs[i];
        if (id != SL_NO_ID && graph->symbols.items[id].producer == node) {
            graph->symbols.items[id].producer = NULL;
        }
    }
    return status;
}

sl_status sl_check_node_count(size_t count) {
    return count <= SL_MAX_NODES
               ? SL_OK
               : sl_fail(SL_CODE_UNSUPPORTED, "has more nodes than the limit of %d", SL_MAX_NODES);
}

sl_status sl_graph_check_inlined(const sl_graph *outermost, size_t more) {
    if (outermost->inlined_bytes + more > MOST_INLINED) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "its functions come to more than the limit of %zu MiB when they are inlined",
                       MOST_INLINED / SL_MIB);
    }
    return SL_OK;
}

sl_status sl_graph_add_constant(sl_graph *graph, sl_id id, const sl_constant *constant) {
    SL_TRY(check_undefined(&graph->symbols.items[id]));
    graph->symbols.items[id].constant = constant;
    return SL_OK;
}

sl_status sl_node_blame(const sl_node *node, sl_status status) {
    return sl_status_within(status, "node \"%s\" (%s)", node->name, node->type);
}
