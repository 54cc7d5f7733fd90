/* Makes nodes read past Identity, which exporters put on shared weights. */
#include "graph/pass.h"

/* One step is enough, since an earlier Identity's own input has been redirected already. An
 * Identity that makes a graph output keeps that reader, and so stays. */
sl_status sl_pass_bypass_identities(sl_pass *pass) {
    const sl_graph *graph = pass->graph;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        sl_node *node = graph->nodes.items[i];
        if (!sl_pass_may_rewrite(pass, node)) {
            continue;
        }
        for (size_t k = 0; k < node->input_count; k++) {
            sl_id id = node->inputs[k];
            const sl_node *source = id == SL_NO_ID ? NULL : graph->symbols.items[id].producer;
            if (source && sl_pass_matches(pass, source, "Identity")) {
                node->inputs[k] = source->inputs[0];
            }
        }
    }
    return SL_OK;
}
