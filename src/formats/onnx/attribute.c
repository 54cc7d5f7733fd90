/* Reads an AttributeProto. */
#include <string.h>

#include "formats/onnx/reader.h"

/* AttributeProto's fields. */
enum {
    NAME = 1,
    FLOAT = 2,
    INT = 3,
    STRING = 4,
    TENSOR = 5,
    GRAPH = 6,
    FLOATS = 7,
    INTS = 8,
    STRINGS = 9,
    TYPE = 20,
    REFERENCE = 21,
    SPARSE_TENSOR = 22
};

/* For each AttributeType that we read, the field that holds its value. */
static const uint32_t field_of_type[] = {
    [1] = FLOAT,  [2] = INT,  [3] = STRING,  [4] = TENSOR,        [5] = GRAPH,
    [6] = FLOATS, [7] = INTS, [8] = STRINGS, [11] = SPARSE_TENSOR};

typedef struct outline {
    uint32_t chosen; /* the field that holds the value; 0 if it is none that we read */
    sl_range name, string, tensor, sparse_tensor, graph;
    sl_range reference; /* to an attribute of a function, so it has no value of its own */
    uint64_t integer;
    uint32_t real_bits;
} outline;

static sl_status note_value(const sl_field *field, outline *found) {
    switch (field->key) {
    case SL_BYTES(NAME): found->name = field->range; break;
    case SL_FIXED32(FLOAT): found->real_bits = (uint32_t)field->value; break;
    case SL_VARINT(INT): found->integer = field->value; break;
    case SL_BYTES(REFERENCE): found->reference = field->range; break;
    case SL_BYTES(STRING): found->string = field->range; break;
    case SL_BYTES(TENSOR): return sl_wire_keep_once(field, &found->tensor);
    case SL_BYTES(GRAPH): return sl_wire_keep_once(field, &found->graph);
    case SL_BYTES(SPARSE_TENSOR): return sl_wire_keep_once(field, &found->sparse_tensor);
    default: break;
    }
    return SL_OK;
}

static sl_status scan(sl_wire *wire, sl_range message, outline *found) {
    uint64_t type = 0;
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(wire, &message, &field));
        SL_TRY(note_value(&field, found));
        type = field.key == SL_VARINT(TYPE) ? field.value : type;
        if (field.key >> 3 >= FLOAT && field.key >> 3 <= STRINGS) {
            found->chosen = field.key >> 3; /* the oldest files give no type */
        }
    }
    if (type) {
        found->chosen = type < SL_COUNT_OF(field_of_type) ? field_of_type[type] : 0;
    }
    return SL_OK;
}

static sl_status read_list(sl_onnx_reader *reader, sl_range message, uint32_t key, sl_dtype dtype,
                           sl_attribute *attribute) {
    sl_numbers counted = {.key = key, .dtype = dtype};
    SL_TRY(sl_wire_gather_numbers(&reader->wire, message, &counted));
    sl_numbers numbers = {.key = key, .dtype = dtype, .capacity = counted.count};
    SL_TRY(sl_arena_allocate(reader->arena, numbers.capacity, sl_dtype_bytes(dtype),
                             (void *)&numbers.items));
    attribute->count = numbers.capacity;
    if (dtype == SL_INT64) {
        attribute->kind = SL_ATTRIBUTE_INTS;
        attribute->integers = numbers.items;
    } else {
        attribute->kind = SL_ATTRIBUTE_FLOATS;
        attribute->reals = numbers.items;
    }
    return sl_wire_gather_numbers(&reader->wire, message, &numbers);
}

static sl_status read_strings(sl_onnx_reader *reader, sl_range message, sl_attribute *attribute) {
    SL_LIST(const char *) strings = {0};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key != SL_BYTES(STRINGS)) {
            continue;
        }
        const char *text = NULL;
        SL_TRY(sl_onnx_keep_text(reader, field.range, &text));
        if (strlen(text) != sl_range_size(field.range)) {
            return SL_OK; /* binary, so no operator reads the list */
        }
        SL_TRY(SL_APPEND(reader->arena, &strings, &text));
    }
    attribute->kind = SL_ATTRIBUTE_STRINGS;
    attribute->strings = strings.items;
    attribute->count = strings.count;
    return SL_OK;
}

static sl_status read_subgraph(sl_onnx_reader *reader, sl_range message, sl_attribute *attribute) {
    SL_TRY(sl_onnx_descend(reader, &attribute->graph));
    attribute->kind = SL_ATTRIBUTE_GRAPH;
    sl_status status = sl_onnx_read_graph(reader, message, attribute->graph);
    reader->depth--;
    return status;
}

/* Outside a function it is of no kind, so its node is refused. */
static sl_status follow_reference(sl_onnx_reader *reader, sl_range range, sl_attribute *attribute) {
    const sl_onnx_call *call = reader->call;
    const char *own_name = attribute->name;
    const char *wanted = NULL;
    SL_TRY(sl_onnx_peek_name(reader, range, &wanted));
    attribute->name = call ? NULL : own_name;
    for (size_t i = 0; call && !attribute->name && i < call->given_count; i++) {
        if (strcmp(call->given[i].name, wanted) == 0) {
            *attribute = call->given[i];
            attribute->name = own_name;
        }
    }
    return attribute->kind == SL_ATTRIBUTE_GRAPH
               ? sl_fail(SL_CODE_UNSUPPORTED, "a graph is passed to a function, as \"%s\"", wanted)
               : SL_OK;
}

sl_status sl_onnx_read_attribute(sl_onnx_reader *reader, sl_range message,
                                 sl_attribute *attribute) {
    outline found = {0};
    SL_TRY(scan(&reader->wire, message, &found));
    SL_TRY(sl_onnx_keep_name(reader, found.name, &attribute->name));
    if (sl_range_size(found.reference) > 0) {
        return follow_reference(reader, found.reference, attribute);
    }
    sl_range unused_name;
    switch (found.chosen) {
    case FLOAT:
        attribute->kind = SL_ATTRIBUTE_FLOAT;
        memcpy(&attribute->real, &found.real_bits, sizeof attribute->real);
        return SL_OK;
    case INT:
        attribute->kind = SL_ATTRIBUTE_INT;
        attribute->integer = (int64_t)found.integer;
        return SL_OK;
    case STRING: /* one with a zero byte in it is binary, and must not pass for its first part */
        SL_TRY(sl_onnx_keep_text(reader, found.string, &attribute->string));
        if (strlen(attribute->string) == sl_range_size(found.string)) {
            attribute->kind = SL_ATTRIBUTE_STRING;
        }
        return SL_OK;
    case TENSOR:
        attribute->kind = SL_ATTRIBUTE_TENSOR;
        return sl_onnx_read_tensor(reader, found.tensor, &unused_name, &attribute->tensor);
    case SPARSE_TENSOR:
        attribute->kind = SL_ATTRIBUTE_TENSOR;
        return sl_onnx_read_sparse_tensor(reader, found.sparse_tensor, &unused_name,
                                          &attribute->tensor);
    case GRAPH: return read_subgraph(reader, found.graph, attribute);
    case FLOATS: return read_list(reader, message, SL_FIXED32(FLOATS), SL_FLOAT32, attribute);
    case INTS: return read_list(reader, message, SL_VARINT(INTS), SL_INT64, attribute);
    case STRINGS: return read_strings(reader, message, attribute);
    default: return SL_OK;
    }
}
