/* Goes down to every node and tensor of a model, and passes on all that lies between. */
#include <string.h>

#include "formats/onnx/writer.h"

typedef enum kind {
    OTHER,
    MODEL,
    TRAINING_INFO,
    FUNCTION,
    GRAPH,
    NODE,
    ATTRIBUTE,
    SPARSE_TENSOR,
    TENSOR
} kind;

/* The fields that lead to nodes or tensors, as onnx.proto numbers them. */
static const struct {
    kind outer;
    uint32_t number;
    kind inner;
} nesting[] = {
    {MODEL, 7, GRAPH},
    {MODEL, 20, TRAINING_INFO},
    {MODEL, 25, FUNCTION},
    {TRAINING_INFO, 1, GRAPH},
    {TRAINING_INFO, 2, GRAPH},
    {FUNCTION, 7, NODE},
    {FUNCTION, 11, ATTRIBUTE},
    {GRAPH, 1, NODE},
    {GRAPH, 5, TENSOR},
    {GRAPH, 15, SPARSE_TENSOR},
    {ATTRIBUTE, 5, TENSOR},
    {ATTRIBUTE, 6, GRAPH},
    {ATTRIBUTE, 10, TENSOR},
    {ATTRIBUTE, 11, GRAPH},
    {ATTRIBUTE, 22, SPARSE_TENSOR},
    {ATTRIBUTE, 23, SPARSE_TENSOR},
    {SPARSE_TENSOR, 1, TENSOR},
    {SPARSE_TENSOR, 2, TENSOR},
};

enum {
    IR_VERSION = 1, /* ModelProto */
    MODEL_OPSETS = 8,
    FUNCTION_OUTPUT = 5, /* FunctionProto */
    FUNCTION_OPSETS = 9,
    OPSET_DOMAIN = 1, /* OperatorSetIdProto */
    OPSET_VERSION = 2,
    INITIALIZER = 5, /* GraphProto */
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    TENSOR_NAME = 8, /* TensorProto */
    PORT_NAME = 1,   /* ValueInfoProto */
    PORT_TYPE = 2,
    TENSOR_TYPE = 1,  /* TypeProto */
    ELEMENT_TYPE = 1, /* TypeProto.Tensor */
    SHAPE = 2,
    DIMENSION = 1,      /* TensorShapeProto */
    DIMENSION_VALUE = 1 /* its Dimension */
};

enum {
    LAST_IR_WITH_LISTED_INITIALIZERS = 3, /* each had to be an input too */
    MAX_DEPTH = 2 * SL_ONNX_MAX_DEPTH + 8 /* an attribute and a graph for each level */
};

sl_status sl_onnx_find_field(sl_wire *wire, sl_range message, uint32_t key, sl_field *found) {
    *found = (sl_field){0};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(wire, &message, &field));
        *found = field.key == key ? field : *found;
    }
    return SL_OK;
}

sl_status sl_onnx_peek_field(sl_onnx_reader *reader, sl_range message, uint32_t key,
                             const char **text) {
    sl_field field;
    SL_TRY(sl_onnx_find_field(&reader->wire, message, key, &field));
    return sl_onnx_peek_name(reader, field.range, text);
}

/* Leaves `opset` alone if the default domain is not imported. */
static sl_status find_opset(sl_onnx_reader *reader, sl_range message, uint32_t key,
                            uint64_t *opset) {
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key != key) {
            continue;
        }
        const char *domain = NULL;
        SL_TRY(sl_onnx_peek_field(reader, field.range, SL_BYTES(OPSET_DOMAIN), &domain));
        if (!domain[0] || strcmp(domain, "ai.onnx") == 0) {
            SL_TRY(
                sl_onnx_find_field(&reader->wire, field.range, SL_VARINT(OPSET_VERSION), &field));
            *opset = field.value;
        }
    }
    return SL_OK;
}

static sl_status add_shape(sl_onnx_copy *copy, const sl_tensor *tensor) {
    sl_nested shape, dimension;
    SL_TRY(sl_emit_begin(copy, SL_BYTES(SHAPE), &shape));
    for (int axis = 0; axis < tensor->rank; axis++) {
        SL_TRY(sl_emit_begin(copy, SL_BYTES(DIMENSION), &dimension));
        sl_emit_number(copy, SL_VARINT(DIMENSION_VALUE), (uint64_t)tensor->dims[axis]);
        sl_emit_end(copy, &dimension);
    }
    sl_emit_end(copy, &shape);
    return SL_OK;
}

static sl_status add_input(sl_onnx_copy *copy, const sl_onnx_weight *weight) {
    sl_nested port, type, tensor;
    SL_TRY(sl_emit_begin(copy, SL_BYTES(GRAPH_INPUT), &port));
    sl_emit_text(copy, SL_BYTES(PORT_NAME), weight->name);
    SL_TRY(sl_emit_begin(copy, SL_BYTES(PORT_TYPE), &type));
    SL_TRY(sl_emit_begin(copy, SL_BYTES(TENSOR_TYPE), &tensor));
    sl_emit_number(copy, SL_VARINT(ELEMENT_TYPE), weight->tensor->dtype);
    SL_TRY(add_shape(copy, weight->tensor));
    sl_emit_end(copy, &tensor);
    sl_emit_end(copy, &type);
    sl_emit_end(copy, &port);
    return SL_OK;
}

static sl_status add_initializers(sl_onnx_copy *copy, uint64_t ir_version) {
    for (size_t i = 0; i < copy->weight_count; i++) {
        if (!copy->weights[i].is_added) {
            continue;
        }
        sl_nested tensor;
        SL_TRY(sl_emit_begin(copy, SL_BYTES(INITIALIZER), &tensor));
        SL_TRY(sl_onnx_add_tensor(copy, i));
        sl_emit_end(copy, &tensor);
        if (ir_version <= LAST_IR_WITH_LISTED_INITIALIZERS) {
            SL_TRY(add_input(copy, &copy->weights[i]));
        }
    }
    return SL_OK;
}

static kind kind_of(kind outer, const sl_field *field) {
    for (size_t i = 0; i < SL_COUNT_OF(nesting); i++) {
        if (nesting[i].outer == outer && SL_BYTES(nesting[i].number) == field->key) {
            return nesting[i].inner;
        }
    }
    return OTHER;
}

/* An initializer that is listed as an input must stay too. */
static sl_status note_port(sl_onnx_copy *copy, kind outer, sl_field field) {
    if (outer == GRAPH &&
        (field.key == SL_BYTES(GRAPH_INPUT) || field.key == SL_BYTES(GRAPH_OUTPUT))) {
        SL_TRY(sl_onnx_find_field(&copy->reader.wire, field.range, SL_BYTES(PORT_NAME), &field));
    } else if (outer != FUNCTION || field.key != SL_BYTES(FUNCTION_OUTPUT)) {
        return SL_OK;
    }
    return sl_onnx_note_reader(copy, field.range);
}

static sl_status copy_nested(sl_onnx_copy *copy, kind inner, const sl_field *field,
                             sl_onnx_scope scope);

/* ONNX Runtime warns of one that nothing reads. */
static sl_status copy_initializer(sl_onnx_copy *copy, const sl_field *field, sl_onnx_scope scope) {
    sl_field name;
    bool is_unread = false;
    SL_TRY(sl_onnx_find_field(&copy->reader.wire, field->range, SL_BYTES(TENSOR_NAME), &name));
    SL_TRY(sl_onnx_is_unread_leftover(copy, name.range, &is_unread));
    return is_unread ? SL_OK : copy_nested(copy, TENSOR, field, scope);
}

static sl_status copy_fields(sl_onnx_copy *copy, kind outer, sl_range message,
                             sl_onnx_scope scope) {
    while (message.at < message.end) {
        uint64_t start = message.at;
        sl_field field;
        SL_TRY(sl_wire_next(&copy->reader.wire, &message, &field));
        kind inner = kind_of(outer, &field);
        if (inner == OTHER) {
            sl_emit_as_read(copy, (sl_range){start, message.at});
            SL_TRY(note_port(copy, outer, field));
        } else if (outer == GRAPH && inner == TENSOR) {
            SL_TRY(copy_initializer(copy, &field, scope));
        } else {
            SL_TRY(inner == NODE ? sl_onnx_copy_node(copy, &field, scope)
                                 : copy_nested(copy, inner, &field, scope));
        }
    }
    return outer == GRAPH && scope.is_outermost ? add_initializers(copy, scope.ir_version) : SL_OK;
}

/* Loading does not look at every graph, so it has not bounded their depth. */
static sl_status copy_nested(sl_onnx_copy *copy, kind inner, const sl_field *field,
                             sl_onnx_scope scope) {
    if (++scope.depth > MAX_DEPTH) {
        return sl_fail(SL_CODE_UNSUPPORTED, "graphs are nested past the limit of %d levels",
                       SL_ONNX_MAX_DEPTH);
    }
    scope.is_outermost = inner == TENSOR ? scope.is_outermost : inner == GRAPH && scope.depth == 1;
    scope.is_training |= inner == TRAINING_INFO;
    if (inner == FUNCTION) {
        SL_TRY(find_opset(&copy->reader, field->range, SL_BYTES(FUNCTION_OPSETS), &scope.opset));
    }
    sl_nested nested;
    SL_TRY(sl_emit_begin(copy, field->key, &nested));
    SL_TRY(inner == TENSOR ? sl_onnx_copy_tensor(copy, field->range, scope.is_outermost)
                           : copy_fields(copy, inner, field->range, scope));
    sl_emit_end(copy, &nested);
    return SL_OK;
}

sl_status sl_onnx_copy_attribute(sl_onnx_copy *copy, const sl_field *field, sl_onnx_scope scope) {
    return copy_nested(copy, ATTRIBUTE, field, scope);
}

sl_status sl_onnx_copy_model(sl_onnx_copy *copy) {
    sl_range whole = {0, copy->reader.wire.file->stamp.size};
    sl_field version;
    SL_TRY(sl_onnx_find_field(&copy->reader.wire, whole, SL_VARINT(IR_VERSION), &version));
    sl_onnx_scope scope = {.ir_version = version.value, .opset = 1};
    SL_TRY(find_opset(&copy->reader, whole, SL_BYTES(MODEL_OPSETS), &scope.opset));
    copy->next_size = 0;
    copy->model.size = copy->data.size = 0;
    return copy_fields(copy, MODEL, whole, scope);
}
