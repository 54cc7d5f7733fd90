/* Moves element-wise arithmetic on a weight into the weight's recipe, so that whatever reads the
 * result can take it from the file a piece at a time. */
#include "graph/pass.h"
#include "memory/derivation.h"
#include "ops/call.h"
#include "ops/quantized/quantize.h"

/* Each derivation that a read goes through takes stack. This covers Cast, Sub, Mul and Cast. */
enum {
    MOST_DERIVATIONS = 4,
    MOST_INPUTS = 3
};

/* A node whose inputs are all constants, inferred. */
typedef struct match {
    sl_call call;
    const sl_constant *inputs[MOST_INPUTS];
    sl_tensor output;
} match;

static bool can_be_source(const sl_constant *constant) {
    int depth = 0;
    for (const sl_constant *each = constant; each->derivation; each = each->derivation->source) {
        depth++;
    }
    return depth < MOST_DERIVATIONS && sl_tensor_count(&constant->tensor) > 0;
}

/* The types whose arithmetic is float32's, rounded. */
static bool computes_as_float32(sl_dtype dtype) {
    return dtype == SL_FLOAT32 || sl_dtype_is_half(dtype);
}

static bool spans(const sl_tensor *operand, const sl_tensor *tensor, int axis) {
    int own = axis - (tensor->rank - operand->rank);
    return own >= 0 && operand->dims[own] > 1;
}

/* False unless the axes that the operand spans are next to each other. */
static bool spread_by_broadcast(const sl_constant *operand, const sl_tensor *tensor,
                                sl_spread *spread) {
    int first = tensor->rank;
    int end = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (spans(&operand->tensor, tensor, axis)) {
            first = (int)sl_min(first, axis);
            end = axis + 1;
        }
    }
    *spread = sl_spread_along(operand, sl_tensor_span(tensor, end, tensor->rank));
    return sl_tensor_span(tensor, first, end) == sl_tensor_count(&operand->tensor);
}

static bool derive_arithmetic(const match *found, sl_change_kind kind, sl_weight_derivation *how) {
    bool commutes = kind == SL_CHANGE_ADD || kind == SL_CHANGE_MULTIPLY;
    size_t side = commutes && !sl_tensor_same_dims(&found->inputs[0]->tensor, &found->output);
    *how = (sl_weight_derivation){.source = found->inputs[side], 1, {{.kind = kind}}};
    /* Operands are not read ahead, so a second whole weight is better left to the operator. */
    const sl_constant *operand = found->inputs[1 - side];
    bool is_minor = operand->data || !sl_tensor_same_dims(&operand->tensor, &found->output);
    return is_minor && computes_as_float32(found->output.dtype) &&
           sl_tensor_same_dims(&how->source->tensor, &found->output) &&
           spread_by_broadcast(operand, &found->output, &how->changes[0].operand);
}

static sl_spread spread_of_scales(const match *found, const sl_constant *values) {
    const sl_linear_state *state = found->call.state;
    const sl_tensor *tensor = &found->output;
    if (state->scales.rank == 0) {
        return sl_spread_along(values, sl_tensor_count(tensor));
    }
    return state->is_blocked
               ? sl_spread_in_blocks(values, tensor, state->axis, state->block)
               : sl_spread_along(values, sl_tensor_span(tensor, state->axis + 1, tensor->rank));
}

static bool derive_dequantized(const match *found, sl_weight_derivation *how) {
    *how = (sl_weight_derivation){.source = found->inputs[0]};
    if (found->inputs[2]) {
        how->changes[how->change_count++] =
            (sl_change){SL_CHANGE_SUBTRACT, spread_of_scales(found, found->inputs[2])};
    }
    how->changes[how->change_count++] =
        (sl_change){SL_CHANGE_MULTIPLY, spread_of_scales(found, found->inputs[1])};
    return true;
}

static bool derive_quantized(const match *found, sl_weight_derivation *how) {
    static const sl_constant zero = {.tensor = {.dtype = SL_UINT8}, .data = "", .stored = SL_UINT8};
    sl_spread zeros = found->inputs[2] ? spread_of_scales(found, found->inputs[2])
                                       : sl_spread_along(&zero, sl_tensor_count(&found->output));
    *how = (sl_weight_derivation){
        found->inputs[0],
        2,
        {{SL_CHANGE_DIVIDE, spread_of_scales(found, found->inputs[1])}, {SL_CHANGE_ROUND, zeros}}};
    return ((const sl_linear_state *)found->call.state)->precision == SL_FLOAT32 &&
           computes_as_float32(how->source->tensor.dtype) &&
           sl_dtype_bytes(found->output.dtype) <= 2 &&
           sl_dtype_levels(found->output.dtype).high > 0;
}

/* One that the recipe's own conversion could not take, because it already has one. */
static bool derive_cast(const match *found, sl_weight_derivation *how) {
    *how = (sl_weight_derivation){.source = found->inputs[0]};
    sl_dtype from = how->source->tensor.dtype;
    return computes_as_float32(found->output.dtype) &&
           (from == SL_FLOAT32 || sl_dtype_bytes(from) <= 2);
}

static const char *const operators[] = {[SL_CHANGE_ADD] = "Add",
                                        [SL_CHANGE_SUBTRACT] = "Sub",
                                        [SL_CHANGE_MULTIPLY] = "Mul",
                                        [SL_CHANGE_DIVIDE] = "Div",
                                        "QuantizeLinear",
                                        "DequantizeLinear",
                                        "Cast",
                                        "CastLike"};

enum {
    QUANTIZE = SL_CHANGE_DIVIDE + 1,
    DEQUANTIZE,
    CAST,
    CAST_LIKE,
    OPERATOR_COUNT
};

static bool describe(const match *found, int kind, sl_weight_derivation *how) {
    if (!found->inputs[0] || (kind != CAST && !found->inputs[1])) {
        return false;
    }
    switch (kind) {
    case QUANTIZE: return derive_quantized(found, how);
    case DEQUANTIZE: return derive_dequantized(found, how);
    case CAST:
    case CAST_LIKE: return derive_cast(found, how);
    default: return derive_arithmetic(found, (sl_change_kind)kind, how);
    }
}

/* Leaves `found->call.op` NULL for a node that is no match, or has a fault of its own. */
static sl_status infer(sl_pass *pass, const sl_node *node, match *found) {
    for (size_t i = 0; i < node->input_count; i++) {
        found->inputs[i] = sl_pass_constant(pass, node->inputs[i]);
        if (node->inputs[i] != SL_NO_ID && !found->inputs[i]) {
            return SL_OK;
        }
    }
    sl_call call = {.op = node->op,
                    .opset = node->opset,
                    .params = node->params,
                    .kernels = pass->kernels,
                    .input_count = node->input_count,
                    .output_count = 1};
    SL_TRY(sl_call_allocate(&call, pass->scratch));
    for (size_t i = 0; i < node->input_count; i++) {
        call.inputs[i] = found->inputs[i] ? &found->inputs[i]->tensor : NULL;
    }
    call.outputs[0] = &found->output;
    sl_status status = sl_call_infer(&call);
    found->call = status ? (sl_call){0} : call;
    sl_status_release(status);
    return SL_OK;
}

static sl_status absorb(sl_pass *pass, sl_node *node, int kind) {
    match found = {0};
    SL_TRY(infer(pass, node, &found));
    sl_weight_derivation how;
    if (!found.call.op || sl_tensor_count(&found.output) == 0 || !describe(&found, kind, &how) ||
        !can_be_source(how.source) || !sl_derivation_is_readable(&how)) {
        return SL_OK;
    }
    const sl_constant *derived = NULL;
    SL_TRY(sl_constant_derive(pass->graph->arena, &how, &found.output, &derived));
    sl_id output = node->outputs[0];
    sl_pass_detach(pass, node);
    return sl_graph_add_constant(pass->graph, output, derived);
}

sl_status sl_pass_derive_weights(sl_pass *pass) {
    for (size_t i = 0; i < pass->graph->nodes.count; i++) {
        sl_node *node = pass->graph->nodes.items[i];
        bool reads_constant = node->input_count > 0 && sl_pass_constant(pass, node->inputs[0]);
        for (int kind = 0; reads_constant && kind < OPERATOR_COUNT; kind++) {
            if (sl_pass_matches_arithmetic(pass, node, operators[kind])) {
                SL_TRY(absorb(pass, node, kind));
            }
        }
    }
    return SL_OK;
}
