/* Removes the nodes and constants that no output needs, and counts the readers of the rest. */
#include "graph/pass.h"

static void count_reads(sl_graph *graph, const sl_id *ids, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (ids[i] != SL_NO_ID) {
            graph->symbols.items[ids[i]].readers++;
        }
    }
}

static bool is_needed(const sl_graph *graph, const sl_node *node) {
    bool needed = node->op->traits & SL_OP_OPAQUE;
    for (size_t i = 0; !needed && i < node->output_count; i++) {
        needed = node->outputs[i] != SL_NO_ID && graph->symbols.items[node->outputs[i]].readers;
    }
    return needed;
}

void sl_pass_prune(sl_pass *pass) {
    sl_graph *graph = pass->graph;
    for (size_t id = 0; id < graph->symbols.count; id++) {
        graph->symbols.items[id].readers = 0;
    }
    count_reads(graph, graph->outputs.items, graph->outputs.count);
    for (size_t i = graph->nodes.count; i-- > 0;) {
        sl_node *node = graph->nodes.items[i];
        if (is_needed(graph, node)) {
            count_reads(graph, node->inputs, node->input_count);
            count_reads(graph, node->after, node->after_count);
        } else {
            sl_pass_detach(pass, node);
        }
    }

    size_t kept = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        if (graph->nodes.items[i]->output_count) {
            graph->nodes.items[kept++] = graph->nodes.items[i];
        }
    }
    graph->nodes.count = kept;
    for (size_t id = 0; id < graph->symbols.count; id++) {
        sl_symbol *symbol = &graph->symbols.items[id];
        symbol->constant = symbol->readers ? symbol->constant : NULL;
    }
}
