/* Makes the tables that a module is run from: each node's attributes, and each value's role and
 * last reader. */
#include "base/value.h"
#include "graph/jump.h"
#include "train/module/module.h"

enum {
    RATIO_INPUT_OPSET = 12
};

static sl_status make_spec(sl_arena *arena, const sl_attribute *from, sl_attribute_spec *spec) {
    *spec = (sl_attribute_spec){.name = from->name, .count = from->count};
    switch (from->kind) {
    case SL_ATTRIBUTE_INT: spec->integer = from->integer; return SL_OK;
    case SL_ATTRIBUTE_FLOAT: spec->kind = SL_SPEC_FLOAT, spec->real = from->real; return SL_OK;
    case SL_ATTRIBUTE_STRING:
        spec->kind = SL_SPEC_STRING, spec->string = from->string;
        return SL_OK;
    case SL_ATTRIBUTE_INTS:
        spec->kind = SL_SPEC_INTS, spec->integers = from->integers;
        return SL_OK;
    case SL_ATTRIBUTE_FLOATS: spec->kind = SL_SPEC_FLOATS, spec->reals = from->reals; return SL_OK;
    case SL_ATTRIBUTE_STRINGS:
        spec->kind = SL_SPEC_STRINGS, spec->strings = from->strings;
        return SL_OK;
    default: break;
    }
    if (from->kind != SL_ATTRIBUTE_TENSOR || !from->tensor->data) {
        return sl_fail(SL_CODE_UNSUPPORTED, "a module cannot have its attribute \"%s\"",
                       from->name);
    }
    sl_value value = sl_value_over(&from->tensor->tensor, (void *)from->tensor->data);
    spec->kind = SL_SPEC_TENSOR;
    return sl_arena_copy(arena, &value, sizeof value, (void *)&spec->tensor);
}

/* Only a newer Dropout can train, and that takes its ratio as an input. */
static sl_status find_ratio(sl_loader *loader, sl_node *node, sl_id *ratio) {
    const sl_attribute *given = sl_node_attribute(node, "ratio");
    *ratio = node->input_count > 1 ? node->inputs[1] : SL_NO_ID;
    if (node->opset >= RATIO_INPUT_OPSET || !given) {
        return SL_OK;
    }
    sl_constant constant = {.data = &given->real, .stored = SL_FLOAT32};
    SL_TRY(sl_tensor_make(SL_FLOAT32, 0, NULL, &constant.tensor));
    return sl_pass_add_constant(&loader->pass, "ratio", &constant, ratio);
}

static sl_status make_step(sl_loader *loader, sl_node *node, sl_step_spec *step) {
    sl_module *module = loader->module;
    sl_arena *arena = module->graph->arena;
    module->widest =
        sl_size_max(module->widest, sl_size_max(node->input_count, node->output_count));
    if (sl_jump_of(node)) {
        return SL_OK;
    }
    if (node->params != node && sl_op_find(node->domain, node->type, node->opset) != node->op) {
        return sl_fail(SL_CODE_UNSUPPORTED, "cannot be issued on a channel");
    }
    if (sl_node_is(node, "Dropout")) {
        return find_ratio(loader, node, &step->ratio);
    }
    sl_attribute_spec *specs = NULL;
    SL_TRY(SL_NEW(arena, specs, node->attribute_count + 1));
    for (size_t i = 0; i < node->attribute_count; i++) {
        SL_TRY(make_spec(arena, &node->attributes[i], &specs[i]));
    }
    specs[node->attribute_count] = (sl_attribute_spec){.name = "training_mode", .integer = 1};
    *step = (sl_step_spec){specs, node->attribute_count, SL_NO_ID};
    return SL_OK;
}

static void note_uses(uint32_t *last_readers, const sl_id *ids, size_t count, uint32_t index) {
    for (size_t i = 0; i < count; i++) {
        if (ids[i] != SL_NO_ID) {
            last_readers[ids[i]] = index;
        }
    }
}

sl_status sl_module_make_tables(sl_loader *loader) {
    sl_module *module = loader->module;
    sl_graph *graph = module->graph;
    SL_TRY(SL_NEW(graph->arena, module->steps, graph->nodes.count));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        sl_node *node = graph->nodes.items[i];
        SL_TRY(sl_node_blame(node, make_step(loader, node, &module->steps[i])));
    }
    SL_TRY(SL_NEW(graph->arena, module->handles, graph->symbols.count));
    SL_TRY(SL_NEW(graph->arena, module->roles, graph->symbols.count));
    SL_TRY(SL_NEW(graph->arena, module->last_readers, graph->symbols.count));
    for (uint32_t i = 0; i < graph->nodes.count; i++) {
        const sl_node *node = graph->nodes.items[i];
        note_uses(module->last_readers, node->outputs, node->output_count, i);
        note_uses(module->last_readers, node->inputs, node->input_count, i);
    }
    note_uses(module->last_readers, graph->outputs.items, graph->outputs.count, UINT32_MAX);
    for (size_t i = 0; i < module->initializers.count; i++) {
        const sl_initializer *each = &module->initializers.items[i];
        module->roles[each->id] = (unsigned char)each->role;
    }
    module->info = (sl_module_info){.inputs = graph->input_ports.items,
                                    .input_count = graph->input_ports.count,
                                    .outputs = graph->output_ports.items,
                                    .output_count = graph->output_ports.count};
    return SL_NEW(graph->arena, module->info.state, module->initializers.count);
}
