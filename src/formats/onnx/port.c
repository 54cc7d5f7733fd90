/* Reads the declaration of a graph's input or output: a ValueInfoProto. */
#include <limits.h>

#include "formats/onnx/reader.h"

enum {
    VALUE_NAME = 1, /* ValueInfoProto */
    VALUE_TYPE = 2,
    TYPE_TENSOR = 1, /* TypeProto */
    TYPE_SEQUENCE = 4,
    TYPE_MAP = 5,
    TYPE_OPAQUE = 7,
    TYPE_SPARSE_TENSOR = 8,
    TYPE_OPTIONAL = 9,
    ITEM_TYPE = 1,           /* TypeProto.Sequence and TypeProto.Optional */
    TENSOR_ELEMENT_TYPE = 1, /* TypeProto.Tensor */
    TENSOR_SHAPE = 2,
    SHAPE_DIM = 1, /* TensorShapeProto */
    DIM_VALUE = 1, /* TensorShapeProto.Dimension */
    DIM_PARAM = 2
};

static sl_status read_dim(sl_onnx_reader *reader, sl_range message, int64_t *size,
                          const char **name) {
    *size = -1;
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key == SL_VARINT(DIM_VALUE)) {
            *size = sl_max((int64_t)field.value, -1);
            *name = NULL;
        } else if (field.key == SL_BYTES(DIM_PARAM)) {
            *size = -1;
            SL_TRY(sl_onnx_keep_name(reader, field.range, name));
            *name = **name ? *name : NULL;
        }
    }
    return SL_OK;
}

static sl_status read_shape(sl_onnx_reader *reader, sl_range message, sl_port *port) {
    sl_field field;
    size_t rank = 0;
    for (sl_range rest = message; rest.at < rest.end && rank < INT_MAX;) {
        SL_TRY(sl_wire_next(&reader->wire, &rest, &field));
        rank += field.key == SL_BYTES(SHAPE_DIM);
    }
    int64_t *dims = NULL;
    const char **names = NULL;
    SL_TRY(SL_NEW(reader->arena, dims, rank));
    SL_TRY(SL_NEW(reader->arena, names, rank));
    for (size_t axis = 0; message.at < message.end && axis < rank;) {
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key == SL_BYTES(SHAPE_DIM)) {
            SL_TRY(read_dim(reader, field.range, &dims[axis], &names[axis]));
            axis++;
        }
    }
    port->rank = (int)rank;
    port->dims = dims;
    port->dim_names = names;
    return SL_OK;
}

static sl_status read_tensor_type(sl_onnx_reader *reader, sl_range message, sl_port *port) {
    sl_range shape = {0};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key == SL_VARINT(TENSOR_ELEMENT_TYPE)) {
            port->dtype = sl_dtype_from_onnx(field.value);
        } else if (field.key == SL_BYTES(TENSOR_SHAPE)) {
            SL_TRY(sl_wire_keep_once(&field, &shape));
        }
    }
    return shape.end ? read_shape(reader, shape, port) : SL_OK;
}

static sl_status find_item_type(sl_onnx_reader *reader, sl_range message, sl_range *type) {
    *type = (sl_range){0};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        SL_TRY(field.key == SL_BYTES(ITEM_TYPE) ? sl_wire_keep_once(&field, type) : SL_OK);
    }
    return SL_OK;
}

/* An optional may hold a sequence, and that tensors. Any other nesting is SL_KIND_OTHER. */
static sl_status read_type(sl_onnx_reader *reader, sl_range message, sl_port *port) {
    sl_range tensor = {0};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        bool is_outer = port->kind == SL_KIND_TENSOR;
        switch (field.key) {
        case SL_BYTES(TYPE_TENSOR): SL_TRY(sl_wire_keep_once(&field, &tensor)); break;
        case SL_BYTES(TYPE_SEQUENCE):
            port->kind = is_outer ? SL_KIND_SEQUENCE : SL_KIND_OTHER;
            SL_TRY(find_item_type(reader, field.range, &message));
            break;
        case SL_BYTES(TYPE_OPTIONAL):
            port->kind = is_outer ? port->kind : SL_KIND_OTHER;
            port->optional = true;
            SL_TRY(find_item_type(reader, field.range, &message));
            break;
        case SL_BYTES(TYPE_MAP):
        case SL_BYTES(TYPE_OPAQUE):
        case SL_BYTES(TYPE_SPARSE_TENSOR): port->kind = SL_KIND_OTHER; break;
        default: break;
        }
    }
    return read_tensor_type(reader, tensor, port);
}

sl_status sl_onnx_read_port(sl_onnx_reader *reader, sl_range message, sl_graph *graph, sl_id *id,
                            sl_port *port) {
    sl_range name = {0}, type = {0};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key == SL_BYTES(VALUE_NAME)) {
            name = field.range;
        } else if (field.key == SL_BYTES(VALUE_TYPE)) {
            SL_TRY(sl_wire_keep_once(&field, &type));
        }
    }
    SL_TRY(sl_onnx_intern(reader, graph, name, id));
    if (*id == SL_NO_ID) {
        return sl_fail(SL_CODE_FORMAT, "an input or output of the graph has no name");
    }
    *port = (sl_port){.name = graph->symbols.items[*id].name, .rank = -1};
    return read_type(reader, type, port);
}
