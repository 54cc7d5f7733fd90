/* Tells a file's parameters from its plain constants, by how they are used. */
#include <string.h>

#include "channel/routines/routine.h"
#include "graph/jump.h"
#include "train/module/module.h"

/* Exporters write -1e4, -1e9, the lowest float or minus infinity where attention is barred. */
#define MASKED (-1e4)

enum {
    REACHED = 1 << 0, /* by a gradient from some output */
    IN_LAYER = 1 << 1 /* it is, or is only rearranged into, a layer's weight or bias */
};

/* Operators with inputs that are settings, or that a result follows only in steps. Those that
 * shapes are inferred from need not be listed. A bit is set for each input that does learn. */
static const struct {
    const char *type;
    uint32_t learns;
} exceptions[] = {
    {"ArgMax", 0},
    {"ArgMin", 0},
    {"Attention", 0x37},
    {"BatchNormalization", 7},
    {"Bernoulli", 0},
    {"CastLike", 1},
    {"Ceil", 0},
    {"Clip", 1},
    {"DequantizeLinear", 0},
    {"Dropout", 1},
    {"DynamicQuantizeLinear", 0},
    {"Equal", 0},
    {"EyeLike", 0},
    {"Floor", 0},
    {"Greater", 0},
    {"GreaterOrEqual", 0},
    {"Hardmax", 0},
    {"IsInf", 0},
    {"IsNaN", 0},
    {"Less", 0},
    {"LessOrEqual", 0},
    {"MatMulNBits", 0x21},
    {"Multinomial", 0},
    {"NegativeLogLikelihoodLoss", 1},
    {"NonMaxSuppression", 0},
    {"NonZero", 0},
    {"OneHot", 0},
    {"Pad", 1},
    {"Pow", 1},
    {"QLinearConv", 0},
    {"QLinearMatMul", 0},
    {"QuantizeLinear", 0},
    {"RandomNormalLike", 0},
    {"RandomUniformLike", 0},
    {"Resize", 1},
    {"RoiAlign", 1},
    {"RotaryEmbedding", 1},
    {"Round", 0},
    {"Sign", 0},
    {"SoftmaxCrossEntropyLoss", 1},
};

static const char *const layers[] = {"BatchNormalization",
                                     "Conv",
                                     "ConvTranspose",
                                     "Einsum",
                                     "Gemm",
                                     "GroupNormalization",
                                     "InstanceNormalization",
                                     "LayerNormalization",
                                     "MatMul",
                                     "PRelu",
                                     "RMSNormalization"};

static bool is_layer(const sl_node *node) {
    bool is = false;
    for (size_t i = 0; i < SL_COUNT_OF(layers); i++) {
        is = is || sl_node_is(node, layers[i]);
    }
    return is;
}

static bool learns(const sl_node *node, size_t input) {
    if ((node->op->traits & SL_OP_SHAPE_ONLY) || sl_op_needs_contents(node->op, input)) {
        return false;
    }
    if (sl_node_is(node, "Cast")) {
        return sl_dtype_is_float((sl_dtype)sl_node_int(node, "to", SL_FLOAT32));
    }
    for (size_t i = 0; i < SL_COUNT_OF(exceptions); i++) {
        if (strcmp(node->op->name, exceptions[i].type) == 0) {
            return input < 32 && (exceptions[i].learns >> input & 1);
        }
    }
    return true;
}

/* A linear layer is often written as a product and a sum. */
static bool takes_weight(const sl_graph *graph, const sl_node *node, size_t input) {
    if (sl_node_is(node, "Add")) {
        const sl_node *other = graph->symbols.items[node->inputs[1 - input]].producer;
        return sl_node_is(other, "MatMul") || sl_node_is(other, "Conv");
    }
    return is_layer(node);
}

static void mark_inputs(const sl_graph *graph, const sl_node *node, unsigned char *marks) {
    unsigned after = 0;
    for (size_t i = 0; i < node->output_count; i++) {
        after |= node->outputs[i] == SL_NO_ID ? 0 : marks[node->outputs[i]];
    }
    const sl_jump *jump = sl_jump_of(node);
    if (jump) {
        after = jump->role == SL_JUMP_IF ? 0 : REACHED;
    }
    bool rearranges = node->op->view || sl_node_is(node, "Cast");
    for (size_t i = 0; (after & REACHED) && i < node->input_count; i++) {
        if (node->inputs[i] != SL_NO_ID && learns(node, i)) {
            bool in_layer = rearranges ? after & IN_LAYER : takes_weight(graph, node, i);
            marks[node->inputs[i]] |= REACHED | (in_layer ? IN_LAYER : 0);
        }
    }
}

/* It has two axes or more, and holds just zero and one other number that switches on or off. */
static sl_status is_mask(const sl_constant *constant, bool in_layer, bool *is) {
    sl_census census = {0};
    SL_TRY(constant->tensor.rank >= 2 ? sl_take_census(constant, &census) : SL_OK);
    double other = census.values[0] + census.values[1];
    *is = census.count == 2 && (census.values[0] == 0 || census.values[1] == 0) &&
          (other <= MASKED || (other == 1 && !in_layer));
    return SL_OK;
}

static sl_status choose(sl_initializer *each, unsigned mark) {
    const sl_tensor *tensor = &each->constant->tensor;
    if (each->role != SL_ROLE_CONSTANT || !(mark & REACHED) || tensor->rank == 0 ||
        sl_tensor_count(tensor) < (mark & IN_LAYER ? 1 : 2)) {
        return SL_OK;
    }
    bool masks = false;
    SL_TRY(is_mask(each->constant, mark & IN_LAYER, &masks));
    each->role = masks ? SL_ROLE_CONSTANT : SL_ROLE_PARAMETER;
    return SL_OK;
}

sl_status sl_module_choose_parameters(sl_loader *loader) {
    const sl_module *module = loader->module;
    const sl_graph *graph = module->graph;
    unsigned char *marks = NULL;
    SL_TRY(SL_NEW(loader->pass.scratch, marks, graph->symbols.count));
    for (size_t i = 0; i < graph->outputs.count; i++) {
        marks[graph->outputs.items[i]] = REACHED;
    }
    for (size_t i = graph->nodes.count; i-- > 0;) {
        mark_inputs(graph, graph->nodes.items[i], marks);
    }
    for (size_t i = 0; i < module->initializers.count; i++) {
        sl_initializer *each = &module->initializers.items[i];
        SL_TRY(choose(each, marks[each->id]));
    }
    return SL_OK;
}
