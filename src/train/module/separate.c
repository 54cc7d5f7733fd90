/* Undoes exporters' merging of equal initializers, which training would pull different ways. */
#include <stdio.h>
#include <string.h>

#include "train/module/module.h"

typedef struct separator {
    sl_loader *loader;
    sl_graph *graph;
    uint32_t *places; /* for each value so far: 1 + its place among the initializers, or 0 */
} separator;

/* Only those of the file's outermost graph are changed by saving. */
static bool is_outermost(const separator *self, const sl_node *node) {
    const sl_loader *loader = self->loader;
    return node->output_count && node->outputs[0] < loader->written_count &&
           loader->written[node->outputs[0]] == node;
}

static sl_status add_copy(separator *self, const sl_initializer *copy) {
    sl_module *module = self->loader->module;
    SL_TRY(SL_APPEND(self->graph->arena, &module->initializers, copy));
    if (!copy->reader) {
        self->places[copy->id] = (uint32_t)module->initializers.count;
    }
    return SL_OK;
}

static sl_status replace_identity(separator *self, sl_node *node, const sl_constant *constant) {
    sl_id id = node->outputs[0];
    sl_pass_detach(&self->loader->pass, node);
    self->graph->symbols.items[id].constant = constant;
    return add_copy(self, &(sl_initializer){.id = id, .constant = constant, .is_copy = true});
}

/* Nobody ties weights that are all one number: those are fresh scales and biases. */
static sl_status separate_if_filled(separator *self, sl_node *node) {
    if (!sl_node_is(node, "Identity") || !is_outermost(self, node) ||
        !self->places[node->inputs[0]]) {
        return SL_OK;
    }
    const sl_constant *constant = self->graph->symbols.items[node->inputs[0]].constant;
    sl_census census;
    SL_TRY(sl_take_census(constant, &census));
    return census.count == 1 && constant->tensor.rank > 0 ? replace_identity(self, node, constant)
                                                          : SL_OK;
}

/* The constant of floats that a value is, through any Identity nodes; or NULL. */
static const sl_constant *constant_behind(const sl_graph *graph, sl_id id) {
    const sl_symbol *symbol = &graph->symbols.items[id];
    while (!symbol->constant && sl_node_is(symbol->producer, "Identity")) {
        symbol = &graph->symbols.items[symbol->producer->inputs[0]];
    }
    return symbol->constant && sl_dtype_is_float(symbol->constant->tensor.dtype) ? symbol->constant
                                                                                 : NULL;
}

static sl_status skip_identity(separator *self, sl_node *node, size_t input) {
    const sl_symbol *symbol = &self->graph->symbols.items[node->inputs[input]];
    const sl_constant *constant = constant_behind(self->graph, node->inputs[input]);
    return constant && !symbol->constant && symbol->readers == 1 &&
                   is_outermost(self, symbol->producer)
               ? replace_identity(self, symbol->producer, constant)
               : SL_OK;
}

static sl_status rewire(separator *self, sl_node *node, size_t input, const sl_constant *constant) {
    sl_graph *graph = self->graph;
    const char *reader = graph->symbols.items[node->outputs[0]].name;
    size_t room = strlen(reader) + 64;
    char *name = NULL;
    SL_TRY(SL_NEW(self->loader->pass.scratch, name, room));
    int length =
        snprintf(name, room, "%s.running_%s", reader, input == SL_NORM_MEAN ? "mean" : "var");
    sl_id id = SL_NO_ID;
    for (unsigned suffix = 2; sl_names_find(&graph->ids, name, &id); suffix++) {
        (void)snprintf(name + length, room - (size_t)length, ".%u", suffix);
    }
    SL_TRY(sl_graph_intern(graph, name, &id));
    graph->symbols.items[node->inputs[input]].readers--;
    graph->symbols.items[id].constant = constant;
    node->inputs[input] = id;
    return add_copy(self, &(sl_initializer){id, constant, SL_ROLE_STATISTIC, true, reader, input});
}

static sl_status own_statistic(separator *self, sl_node *node, size_t input) {
    sl_id id = node->inputs[input];
    if (self->places[id] && self->graph->symbols.items[id].readers == 1) {
        self->loader->module->initializers.items[self->places[id] - 1].role = SL_ROLE_STATISTIC;
        return SL_OK;
    }
    const sl_constant *constant = constant_behind(self->graph, id);
    if (constant && is_outermost(self, node)) {
        return rewire(self, node, input, constant);
    }
    return self->loader->trainable
               ? sl_fail(SL_CODE_UNSUPPORTED,
                         "cannot be trained: its running statistic \"%s\" is %s",
                         self->graph->symbols.items[id].name,
                         constant ? "not an initializer of its own, and the node is in a function "
                                    "or a branch"
                                  : "computed, not an initializer")
               : SL_OK;
}

static sl_status each_statistic(separator *self,
                                sl_status (*visit)(separator *self, sl_node *node, size_t input)) {
    for (size_t i = 0; i < self->graph->nodes.count; i++) {
        sl_node *node = self->graph->nodes.items[i];
        if (!node->output_count || !sl_node_is(node, "BatchNormalization")) {
            continue;
        }
        if (node->opset != SL_NORM_OPSET && self->loader->trainable) {
            return sl_node_blame(node,
                                 sl_fail(SL_CODE_UNSUPPORTED, "cannot be trained with spatial=0"));
        }
        SL_TRY(sl_node_blame(node, visit(self, node, SL_NORM_MEAN)));
        SL_TRY(sl_node_blame(node, visit(self, node, SL_NORM_VARIANCE)));
    }
    sl_pass_prune(&self->loader->pass);
    return SL_OK;
}

sl_status sl_module_separate(sl_loader *loader) {
    const sl_module *module = loader->module;
    separator self = {loader, module->graph, NULL};
    SL_TRY(SL_NEW(loader->pass.scratch, self.places, self.graph->symbols.count));
    for (uint32_t i = 0; i < module->initializers.count; i++) {
        self.places[module->initializers.items[i].id] = i + 1;
    }
    for (size_t i = 0; i < self.graph->nodes.count; i++) {
        SL_TRY(separate_if_filled(&self, self.graph->nodes.items[i]));
    }
    SL_TRY(each_statistic(&self, skip_identity));
    return each_statistic(&self, own_statistic);
}
