/* Reads a GraphProto, turning its initializers and Constant nodes into constants. */
#include <string.h>

#include "formats/onnx/reader.h"

/* GraphProto's fields. */
enum {
    NODE = 1,
    NAME = 2,
    INITIALIZER = 5,
    DOC_STRING = 10,
    INPUT = 11,
    OUTPUT = 12,
    SPARSE_INITIALIZER = 15
};

typedef struct definition {
    sl_id id;
    const sl_constant *constant;
} definition;

/* Fields come in any order, so some wait for the end. Inputs wait for the initializers that may
 * replace them. Constant nodes wait for the inputs, which they may not replace. */
typedef struct graph_reader {
    sl_onnx_reader *reader;
    sl_graph *graph;
    SL_LIST(sl_range) inputs;
    SL_LIST(definition) constant_nodes;
} graph_reader;

static sl_status read_initializer(graph_reader *self, const sl_field *field) {
    sl_onnx_reader *reader = self->reader;
    sl_range name = {0};
    const sl_constant *constant = NULL;
    sl_status status = field->key == SL_BYTES(INITIALIZER)
                           ? sl_onnx_read_tensor(reader, field->range, &name, &constant)
                           : sl_onnx_read_sparse_tensor(reader, field->range, &name, &constant);
    sl_id id = SL_NO_ID;
    sl_status naming = sl_onnx_intern(reader, self->graph, name, &id);
    if (id == SL_NO_ID) {
        status = sl_status_join(status, naming);
        return status ? status : sl_fail(SL_CODE_FORMAT, "an initializer has no name");
    }
    SL_TRY(sl_status_within(status, "initializer \"%s\"", self->graph->symbols.items[id].name));
    return sl_graph_add_constant(self->graph, id, constant);
}

/* The constant that one of a Constant node's plain attributes gives. */
static sl_status wrap_attribute(sl_onnx_reader *reader, const sl_attribute *value,
                                const sl_constant **constant) {
    sl_constant *made = NULL;
    SL_TRY(SL_NEW(reader->arena, made, 1));
    *constant = made;
    bool list = value->kind == SL_ATTRIBUTE_INTS || value->kind == SL_ATTRIBUTE_FLOATS;
    if (value->kind == SL_ATTRIBUTE_INT || value->kind == SL_ATTRIBUTE_INTS) {
        made->stored = SL_INT64;
        made->data = list ? value->integers : &value->integer;
    } else if (value->kind == SL_ATTRIBUTE_FLOAT || value->kind == SL_ATTRIBUTE_FLOATS) {
        made->stored = SL_FLOAT32;
        made->data = list ? value->reals : &value->real;
    } else {
        made->tensor.dtype = SL_STRING;
        return SL_OK;
    }
    int64_t count = (int64_t)value->count;
    SL_TRY(sl_tensor_make(made->stored, list ? 1 : 0, &count, &made->tensor));
    reader->outermost->weight_bytes += sl_tensor_bytes(&made->tensor);
    return SL_OK;
}

static const sl_attribute *value_of(const sl_node *node) {
    static const struct {
        const char *name;
        sl_attribute_kind kind;
    } forms[] = {
        {"value", SL_ATTRIBUTE_TENSOR},        {"sparse_value", SL_ATTRIBUTE_TENSOR},
        {"value_int", SL_ATTRIBUTE_INT},       {"value_ints", SL_ATTRIBUTE_INTS},
        {"value_float", SL_ATTRIBUTE_FLOAT},   {"value_floats", SL_ATTRIBUTE_FLOATS},
        {"value_string", SL_ATTRIBUTE_STRING}, {"value_strings", SL_ATTRIBUTE_OTHER},
    };
    const sl_attribute *value = NULL;
    size_t found = 0;
    for (size_t i = 0; i < node->attribute_count; i++) {
        const sl_attribute *each = &node->attributes[i];
        for (size_t k = 0; k < SL_COUNT_OF(forms); k++) {
            if (each->kind == forms[k].kind && strcmp(each->name, forms[k].name) == 0) {
                value = each;
                found++;
            }
        }
    }
    return found == 1 ? value : NULL;
}

static sl_status add_constant_node(graph_reader *self, const sl_node *node) {
    const sl_attribute *value = value_of(node);
    if (!value || node->input_count || node->output_count != 1 || node->outputs[0] == SL_NO_ID) {
        return sl_fail(SL_CODE_FORMAT, "must have one value, one output and no inputs");
    }
    definition defined = {.id = node->outputs[0]};
    if (value->kind == SL_ATTRIBUTE_TENSOR) {
        defined.constant = value->tensor;
    } else {
        SL_TRY(wrap_attribute(self->reader, value, &defined.constant));
    }
    sl_operator_use *use = &self->reader->outermost->constant_nodes;
    if (use->count++ == 0) {
        *use = (sl_operator_use){.name = node->type,
                                 .domain = "ai.onnx",
                                 .version = node->opset,
                                 .count = 1,
                                 .first_node = node->name,
                                 .supported = true};
    }
    return SL_APPEND(&self->reader->scratch, &self->constant_nodes, &defined);
}

static sl_status read_node(graph_reader *self, sl_range message) {
    sl_node node;
    SL_TRY(sl_check_node_count(++self->reader->node_count));
    SL_TRY(sl_onnx_read_node(self->reader, message, self->graph, &node));
    if (!node.domain[0] && strcmp(node.type, "Constant") == 0) {
        return sl_node_blame(&node, add_constant_node(self, &node));
    }
    sl_node *kept = NULL;
    SL_TRY(SL_NEW(self->graph->arena, kept, 1));
    *kept = node;
    return sl_node_blame(kept, sl_graph_add_node(self->graph, kept));
}

static sl_status read_output(graph_reader *self, sl_range message) {
    sl_graph *graph = self->graph;
    sl_id id = SL_NO_ID;
    sl_port port;
    SL_TRY(sl_onnx_read_port(self->reader, message, graph, &id, &port));
    SL_TRY(SL_APPEND(graph->arena, &graph->outputs, &id));
    return SL_APPEND(graph->arena, &graph->output_ports, &port);
}

static sl_status add_input(const graph_reader *self, sl_id id, const sl_port *port) {
    sl_graph *graph = self->graph;
    sl_symbol *symbol = &graph->symbols.items[id];
    if (!symbol->constant) {
        SL_TRY(SL_APPEND(graph->arena, &graph->inputs, &id));
        return SL_APPEND(graph->arena, &graph->input_ports, port);
    }
    if (self->reader->depth > 0 || !self->reader->may_override ||
        sl_constant_is_placeholder(symbol->constant)) {
        return SL_OK;
    }
    symbol->fallback = symbol->constant;
    symbol->constant = NULL;
    SL_TRY(SL_APPEND(graph->arena, &graph->overridable, &id));
    return SL_APPEND(graph->arena, &graph->overridable_ports, port);
}

static sl_status finish(graph_reader *self) {
    sl_graph *graph = self->graph;
    for (size_t i = 0; i < self->inputs.count; i++) {
        sl_id id = SL_NO_ID;
        sl_port port;
        SL_TRY(sl_onnx_read_port(self->reader, self->inputs.items[i], graph, &id, &port));
        SL_TRY(add_input(self, id, &port));
    }
    for (size_t i = 0; i < self->constant_nodes.count; i++) {
        const definition *each = &self->constant_nodes.items[i];
        SL_TRY(sl_graph_add_constant(graph, each->id, each->constant));
    }
    return SL_OK;
}

static sl_status read_text(const graph_reader *self, sl_range range, const char **text) {
    return self->reader->depth == 0 ? sl_onnx_keep_text(self->reader, range, text) : SL_OK;
}

static sl_status read_field(graph_reader *self, const sl_field *field) {
    sl_model_info *about = &self->graph->about;
    switch (field->key) {
    case SL_BYTES(NAME): return read_text(self, field->range, &about->graph_name);
    case SL_BYTES(DOC_STRING): return read_text(self, field->range, &about->graph_description);
    case SL_BYTES(NODE): return read_node(self, field->range);
    case SL_BYTES(INITIALIZER):
    case SL_BYTES(SPARSE_INITIALIZER): return read_initializer(self, field);
    case SL_BYTES(INPUT): return SL_APPEND(&self->reader->scratch, &self->inputs, &field->range);
    case SL_BYTES(OUTPUT): return read_output(self, field->range);
    default: return SL_OK;
    }
}

sl_status sl_onnx_read_graph(sl_onnx_reader *reader, sl_range message, sl_graph *graph) {
    graph_reader self = {.reader = reader, .graph = graph};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        SL_TRY(read_field(&self, &field));
    }
    return finish(&self);
}

sl_status sl_onnx_read_nodes(sl_onnx_reader *reader, sl_range message, uint32_t key,
                             sl_graph *graph) {
    graph_reader self = {.reader = reader, .graph = graph};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        SL_TRY(field.key == key ? read_node(&self, field.range) : SL_OK);
    }
    return finish(&self);
}

sl_status sl_onnx_descend(sl_onnx_reader *reader, sl_graph **graph) {
    if (reader->depth == SL_ONNX_MAX_DEPTH) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "graphs and functions are nested past the limit of %d levels",
                       SL_ONNX_MAX_DEPTH);
    }
    SL_TRY(SL_NEW(reader->arena, *graph, 1));
    (*graph)->arena = reader->arena;
    reader->depth++;
    return SL_OK;
}
