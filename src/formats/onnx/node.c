/* Reads a NodeProto. */
#include <string.h>

#include "formats/onnx/reader.h"

/* NodeProto's fields. */
enum {
    INPUT = 1,
    OUTPUT = 2,
    NAME = 3,
    OP_TYPE = 4,
    ATTRIBUTE = 5,
    DOMAIN = 7,
    OVERLOAD = 8
};

/* Reads what identifies the node, and counts the items of its lists. */
static sl_status read_header(sl_onnx_reader *reader, sl_range message, sl_node *node,
                             sl_range *overload) {
    *node = (sl_node){.name = "", .type = "", .domain = ""};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        switch (field.key) {
        case SL_BYTES(INPUT): node->input_count++; break;
        case SL_BYTES(OUTPUT): node->output_count++; break;
        case SL_BYTES(ATTRIBUTE): node->attribute_count++; break;
        case SL_BYTES(NAME): SL_TRY(sl_onnx_keep_name(reader, field.range, &node->name)); break;
        case SL_BYTES(OP_TYPE): SL_TRY(sl_onnx_keep_name(reader, field.range, &node->type)); break;
        case SL_BYTES(DOMAIN): SL_TRY(sl_onnx_keep_name(reader, field.range, &node->domain)); break;
        case SL_BYTES(OVERLOAD): *overload = field.range; break;
        default: break;
        }
    }
    if (!node->type[0]) {
        return sl_fail(SL_CODE_FORMAT, "node \"%s\" names no operator", node->name);
    }
    node->domain = strcmp(node->domain, "ai.onnx") == 0 ? "" : node->domain;
    uint32_t opset = 0; /* stays so if the domain is not imported, which binding reports */
    if (!reader->call || !sl_names_find(&reader->call->function->opsets, node->domain, &opset)) {
        sl_names_find(&reader->opsets, node->domain, &opset);
    }
    node->opset = (int)opset;
    return SL_OK;
}

/* The counts start again from zero, and `room` holds their limits: the file may change under us. */
static sl_status read_lists(sl_onnx_reader *reader, sl_range message, sl_graph *graph,
                            sl_node *node) {
    const sl_node room = *node;
    node->input_count = node->output_count = node->attribute_count = 0;
    SL_TRY(SL_NEW(reader->arena, node->inputs, room.input_count + room.output_count));
    node->outputs = node->inputs + room.input_count;
    if (room.attribute_count) {
        SL_TRY(SL_NEW(reader->arena, node->attributes, room.attribute_count));
    }
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key == SL_BYTES(INPUT) && node->input_count < room.input_count) {
            SL_TRY(sl_onnx_intern(reader, graph, field.range, &node->inputs[node->input_count]));
            node->input_count++;
        } else if (field.key == SL_BYTES(OUTPUT) && node->output_count < room.output_count) {
            SL_TRY(sl_onnx_intern(reader, graph, field.range, &node->outputs[node->output_count]));
            node->output_count++;
        } else if (field.key == SL_BYTES(ATTRIBUTE) &&
                   node->attribute_count < room.attribute_count) {
            sl_attribute *attribute = &node->attributes[node->attribute_count];
            SL_TRY(sl_onnx_read_attribute(reader, field.range, attribute));
            node->attribute_count += attribute->name != NULL;
        }
    }
    return SL_OK;
}

sl_status sl_onnx_read_node(sl_onnx_reader *reader, sl_range message, sl_graph *graph,
                            sl_node *node) {
    sl_range overload = {0};
    SL_TRY(read_header(reader, message, node, &overload));
    sl_status status = read_lists(reader, message, graph, node);
    for (size_t i = 0; !node->name[0] && i < node->output_count; i++) {
        if (node->outputs[i] != SL_NO_ID) {
            node->name = graph->symbols.items[node->outputs[i]].name;
        }
    }
    node->name = node->name[0] ? node->name : node->type;
    status = status ? status : sl_onnx_resolve_call(reader, node, overload);
    /* Naming each enclosing node as well would bury the cause. */
    return reader->depth == 0 ? sl_node_blame(node, status) : status;
}
