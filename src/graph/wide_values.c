/* Finds values whose last axis is longer than 1, before any shape is known. */
#include "graph/pass.h"

static bool is_one_of(const sl_node *node, const char *const *types) {
    while (*types && !sl_node_is(node, *types)) {
        types++;
    }
    return *types != NULL;
}

static bool is_wide_table(const sl_pass *pass, const bool *wide, sl_id id) {
    const sl_constant *constant = sl_pass_constant(pass, id);
    return constant && constant->tensor.rank >= 2 && wide[id];
}

/* False is always safe, so this need only cover what usually leads up to a pattern. */
static bool makes_wide_value(const sl_pass *pass, const bool *wide, const sl_node *node) {
    static const char *const widest_input[] = {"Add", "Sub", "Mul", "Div", "Concat", NULL};
    static const char *const first_input[] = {"LayerNormalization", "Cast", "Relu", "Gelu", NULL};
    if (is_one_of(node, widest_input) && node->opset >= 7) {
        bool any = false;
        for (size_t i = 0; !any && i < node->input_count; i++) {
            any = wide[node->inputs[i]];
        }
        return any;
    }
    if (sl_node_is(node, "MatMul")) {
        return is_wide_table(pass, wide, node->inputs[1]);
    }
    if (sl_node_is(node, "Gather")) {
        return sl_node_int(node, "axis", 0) == 0 && is_wide_table(pass, wide, node->inputs[0]);
    }
    return is_one_of(node, first_input) && wide[node->inputs[0]];
}

sl_status sl_pass_find_wide_values(sl_pass *pass, const bool **wide) {
    const sl_graph *graph = pass->graph;
    bool *found = NULL;
    SL_TRY(SL_NEW(pass->scratch, found, graph->symbols.count));
    for (size_t id = 0; id < graph->symbols.count; id++) {
        const sl_constant *constant = graph->symbols.items[id].constant;
        found[id] = constant && constant->tensor.rank > 0 &&
                    constant->tensor.dims[constant->tensor.rank - 1] > 1;
    }
    for (size_t i = 0; i < graph->input_ports.count; i++) { /* a run checks declared sizes */
        const sl_port *port = &graph->input_ports.items[i];
        found[graph->inputs.items[i]] = port->rank > 0 && port->dims[port->rank - 1] > 1;
    }
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const sl_node *node = graph->nodes.items[i];
        found[node->outputs[0]] = makes_wide_value(pass, found, node);
    }
    *wide = found;
    return SL_OK;
}
