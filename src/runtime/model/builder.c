/* The public graph builder. Compiling rewrites a graph, so each model gets a copy of the draft. */
#include <inttypes.h>
#include <string.h>

#include "base/options.h"
#include "base/value.h"
#include "runtime/model/model.h"

struct sl_builder {
    sl_runtime *runtime;
    sl_graph *draft;         /* its arena holds the builder too */
    SL_LIST(uint32_t) roles; /* by id; values past the end have none */
};

enum {
    IS_INPUT = 1 << 0,
    IS_OUTPUT = 1 << 1
};

/* Gives a borrowed node copies, in `arena`, of everything that it points to. */
static sl_status own_node(sl_arena *arena, sl_node *node) {
    SL_TRY(sl_arena_own_text(arena, &node->name));
    SL_TRY(sl_arena_own_text(arena, &node->type));
    SL_TRY(sl_arena_own_text(arena, &node->domain));
    SL_TRY(SL_OWN(arena, node->inputs, node->input_count));
    SL_TRY(SL_OWN(arena, node->outputs, node->output_count));
    SL_TRY(SL_OWN(arena, node->after, node->after_count));
    return sl_attributes_copy(node->attributes, node->attribute_count, arena, &node->attributes);
}

static sl_status add_node(sl_graph *graph, sl_node *node) {
    SL_TRY(SL_OWN(graph->arena, node, 1));
    SL_TRY(own_node(graph->arena, node));
    return sl_graph_add_node(graph, node);
}

/* Gives the constant's elements for the caller to fill. */
static sl_status add_constant(sl_graph *graph, sl_id id, const sl_tensor *tensor, void **elements) {
    sl_constant *constant = NULL;
    SL_TRY(SL_NEW(graph->arena, constant, 1));
    SL_TRY(sl_arena_allocate(graph->arena, 1, sl_tensor_bytes(tensor), (void *)elements));
    *constant = (sl_constant){.tensor = *tensor, .data = *elements, .stored = tensor->dtype};
    SL_TRY(sl_graph_add_constant(graph, id, constant));
    graph->weight_bytes += sl_tensor_bytes(tensor);
    return SL_OK;
}

static sl_status add_port(sl_graph *graph, uint32_t role, sl_id id, sl_port port) {
    static const char *const unnamed[SL_MAX_RANK];
    port.name = graph->symbols.items[id].name;
    port.dim_names = unnamed;
    SL_TRY(SL_OWN(graph->arena, port.dims, (size_t)sl_max(port.rank, 0)));
    __typeof__(graph->inputs) *ids = role == IS_INPUT ? &graph->inputs : &graph->outputs;
    __typeof__(graph->input_ports) *ports =
        role == IS_INPUT ? &graph->input_ports : &graph->output_ports;
    SL_TRY(SL_APPEND(graph->arena, ids, &id));
    sl_status status = SL_APPEND(graph->arena, ports, &port);
    ids->count = ports->count;
    return status;
}

/* Values are named in the same order, so they keep their ids. */
static sl_status copy_graph(const sl_graph *from, sl_graph *to) {
    for (size_t i = 0; i < from->symbols.count; i++) {
        const sl_constant *constant = from->symbols.items[i].constant;
        sl_id id = 0;
        SL_TRY(sl_graph_intern(to, from->symbols.items[i].name, &id));
        if (constant) {
            void *elements = NULL;
            SL_TRY(add_constant(to, id, &constant->tensor, &elements));
            memcpy(elements, constant->data, sl_tensor_bytes(&constant->tensor));
        }
    }
    for (size_t i = 0; i < from->nodes.count; i++) {
        SL_TRY(add_node(to, from->nodes.items[i]));
    }
    for (size_t i = 0; i < from->inputs.count; i++) {
        SL_TRY(add_port(to, IS_INPUT, from->inputs.items[i], from->input_ports.items[i]));
    }
    for (size_t i = 0; i < from->outputs.count; i++) {
        SL_TRY(add_port(to, IS_OUTPUT, from->outputs.items[i], from->output_ports.items[i]));
    }
    return SL_OK;
}

static sl_status make_graph(const sl_origin *origin, sl_runtime *runtime, sl_allocator *allocator,
                            sl_graph **graph) {
    (void)runtime;
    sl_graph *made = NULL;
    SL_TRY(sl_graph_create(allocator, &made));
    sl_status status = copy_graph(origin->data, made);
    if (status) {
        sl_graph_destroy(made);
        return status;
    }
    *graph = made;
    return SL_OK;
}

sl_status sl_builder_load(const sl_builder *builder, const sl_model_options *options,
                          sl_model **model) {
    if (!builder || !model) {
        return sl_fail(SL_CODE_ARGUMENT, "loading needs a builder and a place for the model");
    }
    sl_origin origin = {.label = "graph", .make = make_graph, .data = builder->draft};
    return sl_model_create(builder->runtime, &origin, options, model);
}

sl_status sl_builder_create(sl_runtime *runtime, sl_builder **builder) {
    if (!runtime || !builder) {
        return sl_fail(SL_CODE_ARGUMENT, "a builder needs a Runtime and a place to go");
    }
    sl_graph *draft = NULL;
    sl_builder *made = NULL;
    SL_TRY(sl_graph_create(&runtime->heap.lasting, &draft));
    sl_status status = SL_NEW(draft->arena, made, 1);
    if (status) {
        sl_graph_destroy(draft);
        return status;
    }
    *made = (sl_builder){.runtime = runtime, .draft = draft};
    sl_runtime_hold(runtime);
    *builder = made;
    return SL_OK;
}

void sl_builder_release(sl_builder *builder) {
    if (builder) {
        sl_runtime *runtime = builder->runtime;
        sl_graph_destroy(builder->draft);
        sl_runtime_drop(runtime);
    }
}

static sl_status find_value(sl_builder *builder, const char *name, sl_id *id) {
    if (!builder || !name || !name[0]) {
        return sl_fail(SL_CODE_ARGUMENT, "a value needs a builder and a name");
    }
    return sl_graph_intern(builder->draft, name, id);
}

static uint32_t roles_of(const sl_builder *builder, sl_id id) {
    return id < builder->roles.count ? builder->roles.items[id] : 0;
}

static sl_status check_undefined(const sl_builder *builder, sl_id id) {
    const sl_symbol *symbol = &builder->draft->symbols.items[id];
    if (symbol->producer || symbol->constant || (roles_of(builder, id) & IS_INPUT)) {
        return sl_fail(SL_CODE_FORMAT, "value \"%s\" is defined twice", symbol->name);
    }
    return SL_OK;
}

static sl_status give_role(sl_builder *builder, uint32_t role, sl_id id, sl_port port) {
    for (uint32_t none = 0; builder->roles.count <= id;) {
        SL_TRY(SL_APPEND(builder->draft->arena, &builder->roles, &none));
    }
    SL_TRY(add_port(builder->draft, role, id, port));
    builder->roles.items[id] |= role;
    return SL_OK;
}

static sl_status check_shape(sl_dtype dtype, int rank, const int64_t *dims) {
    if (rank < -1 || rank > SL_MAX_RANK || (rank > 0 && !dims)) {
        return sl_fail(SL_CODE_ARGUMENT, "needs a rank of -1 to %d, and its dimensions",
                       SL_MAX_RANK);
    }
    sl_tensor smallest = {.dtype = dtype, .rank = rank < 0 ? 0 : rank};
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] < -1) {
            return sl_fail(SL_CODE_ARGUMENT, "has a dimension of %" PRId64, dims[axis]);
        }
        smallest.dims[axis] = dims[axis] < 0 ? 1 : dims[axis];
    }
    return sl_tensor_check(&smallest);
}

sl_status sl_builder_add_input(sl_builder *builder, const char *name, sl_dtype dtype, int rank,
                               const int64_t *dims) {
    sl_id id = 0;
    SL_TRY(find_value(builder, name, &id));
    SL_TRY(check_undefined(builder, id));
    SL_TRY(sl_status_within(check_shape(dtype, rank, dims), "input \"%s\"", name));
    return give_role(builder, IS_INPUT, id, (sl_port){.dtype = dtype, .rank = rank, .dims = dims});
}

sl_status sl_builder_add_output(sl_builder *builder, const char *name) {
    sl_id id = 0;
    SL_TRY(find_value(builder, name, &id));
    if (roles_of(builder, id) & IS_OUTPUT) {
        return sl_fail(SL_CODE_FORMAT, "value \"%s\" is an output already", name);
    }
    return give_role(builder, IS_OUTPUT, id, (sl_port){.rank = -1});
}

sl_status sl_builder_add_constant(sl_builder *builder, const char *name, const sl_value *value) {
    sl_id id = 0;
    SL_TRY(find_value(builder, name, &id));
    SL_TRY(check_undefined(builder, id));
    if (!value || value->kind != SL_KIND_TENSOR ||
        (!value->data && sl_tensor_count(&value->tensor) > 0)) {
        return sl_fail(SL_CODE_ARGUMENT, "constant \"%s\" needs a tensor with its elements", name);
    }
    void *elements = NULL;
    SL_TRY(add_constant(builder->draft, id, &value->tensor, &elements));
    if (value->data) {
        sl_value_gather(value, elements);
    }
    return SL_OK;
}

static sl_status read_attributes(const sl_node_spec *spec, sl_arena *scratch, sl_node *node) {
    size_t room = sl_size_min(spec->attribute_count, SL_MAX_ATTRIBUTES);
    sl_constant *constants = NULL;
    SL_TRY(SL_NEW(scratch, constants, room));
    SL_TRY(SL_NEW(scratch, node->attributes, room));
    node->attribute_count = room;
    return sl_attributes_read_specs(spec->attributes, spec->attribute_count, node->attributes,
                                    constants);
}

static sl_status read_names(sl_graph *draft, const char *const *names, size_t count,
                            sl_arena *scratch, sl_id **ids) {
    if (count > 0 && !names) {
        return sl_fail(SL_CODE_ARGUMENT, "a list of %zu values has no array", count);
    }
    SL_TRY(SL_NEW(scratch, *ids, count));
    for (size_t i = 0; i < count; i++) {
        SL_TRY(sl_graph_intern(draft, names[i] ? names[i] : "", &(*ids)[i]));
    }
    return SL_OK;
}

static sl_status read_edges(sl_builder *builder, const sl_node_spec *spec, sl_arena *scratch,
                            sl_node *node) {
    SL_TRY(read_names(builder->draft, spec->inputs, node->input_count, scratch, &node->inputs));
    SL_TRY(read_names(builder->draft, spec->outputs, node->output_count, scratch, &node->outputs));
    SL_TRY(read_names(builder->draft, spec->after, node->after_count, scratch, &node->after));
    for (size_t i = 0; i < node->output_count; i++) {
        SL_TRY(node->outputs[i] == SL_NO_ID ? SL_OK : check_undefined(builder, node->outputs[i]));
    }
    for (size_t i = 0; i < node->after_count; i++) {
        if (node->after[i] == SL_NO_ID) {
            return sl_fail(SL_CODE_ARGUMENT, "control edge %zu names no value", i);
        }
    }
    return SL_OK;
}

static sl_status read_node(sl_builder *builder, const sl_node_spec *spec, sl_arena *scratch,
                           sl_node *node) {
    if (node->opset < 0) {
        return sl_fail(SL_CODE_ARGUMENT, "an opset cannot be negative");
    }
    if (node->placed) {
        SL_TRY(sl_runtime_reach_device(builder->runtime, spec->device, &node->device));
    }
    SL_TRY(read_attributes(spec, scratch, node));
    return read_edges(builder, spec, scratch, node);
}

sl_status sl_builder_add_node(sl_builder *builder, const sl_node_spec *node) {
    sl_node_spec spec;
    SL_TRY(sl_options_read(&spec, sizeof spec, node));
    if (!builder || !spec.type || !spec.type[0]) {
        return sl_fail(SL_CODE_ARGUMENT, "a node needs a builder and an operator");
    }
    if (spec.output_count == 0 || !spec.outputs || !spec.outputs[0] || !spec.outputs[0][0]) {
        return sl_fail(SL_CODE_ARGUMENT, "a %s node needs a first output", spec.type);
    }
    bool is_onnx = !spec.domain || !spec.domain[0] || strcmp(spec.domain, "ai.onnx") == 0;
    int default_opset = is_onnx ? SL_NEWEST_OPSET : 1;
    sl_node borrowed = {.name = spec.name && spec.name[0] ? spec.name : spec.outputs[0],
                        .type = spec.type,
                        .domain = is_onnx ? "" : spec.domain,
                        .opset = spec.opset ? spec.opset : default_opset,
                        .input_count = spec.input_count,
                        .output_count = spec.output_count,
                        .after_count = spec.after_count,
                        .placed = spec.device && spec.device[0]};
    sl_arena scratch = {.allocator = builder->draft->arena->allocator};
    sl_status status = read_node(builder, &spec, &scratch, &borrowed);
    status = status ? status : add_node(builder->draft, &borrowed);
    sl_arena_clear(&scratch);
    return sl_node_blame(&borrowed, status);
}
