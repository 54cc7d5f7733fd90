/* Turns a GatherBlockQuantized of weights into a Gather from a derived one, which reads just the
 * rows that it picks, of the data, the scales and the zero points. */
#include "graph/pass.h"
#include "ops/move/gather.h"

static bool is_unchanged(const sl_constant *constant) {
    return constant && (constant->data || (!constant->derivation && !constant->scales &&
                                           constant->stored == constant->tensor.dtype));
}

static sl_status rewrite(sl_pass *pass, sl_node *node) {
    const sl_constant *data = sl_pass_constant(pass, node->inputs[0]);
    const sl_constant *scales = sl_pass_constant(pass, node->inputs[2]);
    sl_id zeros_id = node->input_count > 3 ? node->inputs[3] : SL_NO_ID;
    const sl_constant *zeros = sl_pass_constant(pass, zeros_id);
    if (!is_unchanged(data) || data->data || !is_unchanged(scales) ||
        (zeros_id != SL_NO_ID && !is_unchanged(zeros))) {
        return SL_OK;
    }
    sl_graph *graph = pass->graph;
    sl_block_table *table = NULL;
    SL_TRY(SL_NEW(graph->arena, table, 1));
    sl_status status = sl_block_table_make(node->params, data, scales, zeros, table);
    if (status || data->varint_bytes || !sl_derivation_is_readable(&table->how)) {
        sl_status_release(status); /* a fault of the node's own is reported when it is planned */
        return SL_OK;
    }
    const sl_constant *values = NULL;
    sl_id inputs[] = {SL_NO_ID, node->inputs[1]};
    SL_TRY(sl_constant_derive(graph->arena, &table->how, &table->tensor, &values));
    SL_TRY(sl_pass_add_constant(pass, graph->symbols.items[node->inputs[0]].name, values, inputs));
    sl_attribute axis = {.name = "axis", .kind = SL_ATTRIBUTE_INT, .integer = table->axis};
    return sl_pass_replace(pass, node,
                           &(sl_node){.type = "Gather",
                                      .opset = 13,
                                      .inputs = inputs,
                                      .input_count = SL_COUNT_OF(inputs),
                                      .attributes = &axis,
                                      .attribute_count = 1});
}

sl_status sl_pass_derive_block_tables(sl_pass *pass) {
    for (size_t i = 0; i < pass->graph->nodes.count; i++) {
        sl_node *node = pass->graph->nodes.items[i];
        if (node->op == sl_op_gather_blocks && sl_pass_may_rewrite(pass, node)) {
            SL_TRY(rewrite(pass, node));
        }
    }
    return SL_OK;
}
