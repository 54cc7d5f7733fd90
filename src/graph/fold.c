/* Evaluates nodes whose inputs are constants and whose results are small. */
#include "graph/pass.h"
#include "ops/call.h"

static const void *known_contents(const sl_constant *constant) {
    return sl_tensor_bytes(&constant->tensor) <= SL_SMALL_CONSTANT ? constant->data : NULL;
}

/* Whether every input is a constant, and those that `infer` reads are in memory. */
static bool can_infer(const sl_pass *pass, const sl_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] == SL_NO_ID) {
            continue;
        }
        const sl_constant *constant = sl_pass_constant(pass, node->inputs[i]);
        bool read_by_infer = i < 32 && (node->op->shape_inputs >> i & 1);
        if (!constant || (read_by_infer && !known_contents(constant))) {
            return false;
        }
    }
    return true;
}

static sl_status make_call(sl_pass *pass, const sl_node *node, sl_call *call) {
    *call = (sl_call){.op = node->op,
                      .opset = node->opset,
                      .params = node->params,
                      .kernels = pass->kernels,
                      .input_count = node->input_count,
                      .output_count = node->output_count};
    SL_TRY(sl_call_allocate(call, pass->scratch));
    for (size_t i = 0; i < node->input_count; i++) {
        const sl_constant *constant = sl_pass_constant(pass, node->inputs[i]);
        if (constant) {
            call->inputs[i] = &constant->tensor;
            call->known[i] = known_contents(constant);
        }
    }
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] != SL_NO_ID) {
            SL_TRY(SL_NEW(pass->scratch, call->outputs[i], 1));
        }
    }
    return SL_OK;
}

/* Leaves `results` alone if the call is not one to fold. */
static sl_status evaluate(sl_pass *pass, sl_call *call, const void ***results) {
    SL_TRY(sl_call_infer(call));
    size_t bytes = 0;
    for (size_t i = 0; i < call->output_count; i++) {
        bytes += call->outputs[i] ? sl_tensor_bytes(call->outputs[i]) : 0;
    }
    if (!sl_call_can_fold(call) || !sl_pass_take_room(pass, bytes)) {
        return SL_OK;
    }
    return sl_call_fold(call, pass->scratch, &pass->allowance, results);
}

static sl_status fold_node(sl_pass *pass, sl_node *node) {
    sl_call call;
    SL_TRY(make_call(pass, node, &call));
    const void **results = NULL;
    sl_status status = evaluate(pass, &call, &results);
    if (sl_status_code(status) == SL_CODE_BUDGET || sl_status_code(status) == SL_CODE_SYSTEM) {
        return sl_node_blame(node, status);
    }
    if (status || !results) { /* a fault of the node's own is reported when it is planned or run */
        sl_status_release(status);
        return SL_OK;
    }

    sl_arena *arena = pass->graph->arena;
    sl_pass_detach(pass, node);
    for (size_t i = 0; i < call.output_count; i++) {
        if (call.outputs[i]) {
            sl_constant *constant = NULL;
            SL_TRY(SL_NEW(arena, constant, 1));
            constant->tensor = *call.outputs[i];
            constant->stored = constant->tensor.dtype;
            SL_TRY(sl_arena_copy(arena, results[i], sl_tensor_bytes(&constant->tensor),
                                 (void *)&constant->data));
            SL_TRY(sl_graph_add_constant(pass->graph, node->outputs[i], constant));
        }
    }
    return SL_OK;
}

sl_status sl_pass_fold(sl_pass *pass) {
    for (size_t i = 0; i < pass->graph->nodes.count; i++) {
        sl_node *node = pass->graph->nodes.items[i];
        if (can_infer(pass, node) && sl_pass_may_rewrite(pass, node)) {
            SL_TRY(fold_node(pass, node));
            sl_arena_clear(pass->scratch);
        }
    }
    return SL_OK;
}
