/* Copies a TensorProto, with new elements or with its own in a new place. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "formats/onnx/writer.h"

enum {
    DIMS = 1, /* TensorProto */
    DATA_TYPE = 2,
    FLOAT_DATA = 4,
    INT64_DATA = 7,
    NAME = 8,
    RAW_DATA = 9,
    UINT64_DATA = 11,
    EXTERNAL_DATA = 13,
    DATA_LOCATION = 14,
    LOCATION_EXTERNAL = 1,
    ENTRY_KEY = 1, /* StringStringEntryProto */
    ENTRY_VALUE = 2
};

/* Smaller tensors may be shapes, which other programs look for only in the model's own file. */
#define LEAST_EVICTED SL_KIB

/* Large external tensors start on a page, so that they can be mapped. */
#define LEAST_PAGED SL_MIB
#define PAGE_BYTES (4 * SL_KIB)

/* The elements of a weight, or else the bytes of a span. */
typedef struct elements {
    const sl_onnx_weight *weight;
    sl_span span; /* its `bytes` are set for both */
    bool is_external;
} elements;

static elements elements_of(const sl_onnx_weight *weight) {
    return (elements){.weight = weight, .span.bytes = sl_tensor_bytes(weight->tensor)};
}

static sl_status add_entry(sl_onnx_copy *copy, const char *key, const char *value) {
    sl_nested entry;
    SL_TRY(sl_emit_begin(copy, SL_BYTES(EXTERNAL_DATA), &entry));
    sl_emit_text(copy, SL_BYTES(ENTRY_KEY), key);
    sl_emit_text(copy, SL_BYTES(ENTRY_VALUE), value);
    sl_emit_end(copy, &entry);
    return SL_OK;
}

static sl_status add_count(sl_onnx_copy *copy, const char *key, uint64_t count) {
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRIu64, count);
    return add_entry(copy, key, text);
}

static sl_status refer_to_data(sl_onnx_copy *copy, uint64_t bytes) {
    copy->has_data = true;
    sl_output_align(&copy->data, bytes >= LEAST_PAGED ? PAGE_BYTES : SL_CACHE_LINE, 0);
    SL_TRY(add_entry(copy, "location", copy->data_name));
    SL_TRY(add_count(copy, "offset", copy->data.size));
    SL_TRY(add_count(copy, "length", bytes));
    sl_emit_number(copy, SL_VARINT(DATA_LOCATION), LOCATION_EXTERNAL);
    return SL_OK;
}

static bool is_evicted(const sl_onnx_copy *copy, uint64_t bytes) {
    return copy->evicts && bytes >= LEAST_EVICTED;
}

static sl_status write_elements(sl_onnx_copy *copy, elements from) {
    sl_output *to = &copy->model;
    if (from.is_external || is_evicted(copy, from.span.bytes)) {
        to = &copy->data;
        SL_TRY(refer_to_data(copy, from.span.bytes));
    } else {
        sl_emit_number(copy, SL_BYTES(RAW_DATA), from.span.bytes);
    }
    if (from.weight) {
        return sl_output_elements(to, copy->source, (size_t)(from.weight - copy->weights),
                                  from.span.bytes);
    }
    sl_output_copy(to, from.span);
    return SL_OK;
}

static sl_status find_external(sl_onnx_copy *copy, const sl_tensor_proto *proto, sl_span *span) {
    const sl_tensor *tensor = &proto->tensor;
    bool has_size = sl_dtype_bytes(tensor->dtype) != 0 && tensor->rank <= SL_MAX_RANK;
    SL_TRY(has_size ? sl_tensor_check(tensor) : SL_OK);
    sl_external external;
    SL_TRY(sl_onnx_find_external(&copy->reader, proto->message,
                                 has_size ? sl_tensor_packed_bytes(tensor) : 0, &external));
    bool runs_to_end = !has_size && external.length == 0;
    *span = (sl_span){external.file, external.offset,
                      runs_to_end ? external.file->stamp.size - external.offset : external.length};
    return SL_OK;
}

/* Leaves `found` zeroed if the tensor can stay as it is. */
static sl_status find_elements(sl_onnx_copy *copy, const sl_tensor_proto *proto, bool is_outermost,
                               elements *found) {
    const char *name = "";
    SL_TRY(is_outermost ? sl_onnx_peek_name(&copy->reader, proto->name, &name) : SL_OK);
    bool is_as_raw = proto->contiguous && !sl_tensor_proto_has_varints(proto) &&
                     proto->tensor.dtype != SL_STRING;
    uint32_t index = 0;
    if (sl_names_find(&copy->by_name, name, &index)) {
        *found = elements_of(&copy->weights[index]);
    } else if (proto->external) {
        SL_TRY(find_external(copy, proto, &found->span));
    } else if (is_as_raw && is_evicted(copy, proto->bytes)) {
        found->span = (sl_span){copy->reader.wire.file, proto->range.at, proto->bytes};
    }
    found->is_external = proto->external;
    return SL_OK;
}

static bool tells_of_elements(uint32_t number) {
    return (number >= FLOAT_DATA && number <= INT64_DATA) ||
           (number >= RAW_DATA && number <= UINT64_DATA) || number == EXTERNAL_DATA ||
           number == DATA_LOCATION;
}

sl_status sl_onnx_copy_tensor(sl_onnx_copy *copy, sl_range message, bool is_outermost) {
    sl_tensor_proto proto;
    elements found = {0};
    SL_TRY(sl_tensor_proto_scan(&copy->reader.wire, message, &proto));
    SL_TRY(find_elements(copy, &proto, is_outermost, &found));
    if (!found.weight && !found.span.file) {
        sl_emit_as_read(copy, message);
        return SL_OK;
    }
    while (message.at < message.end) {
        uint64_t start = message.at;
        sl_field field;
        SL_TRY(sl_wire_next(&copy->reader.wire, &message, &field));
        if (!tells_of_elements(field.key >> 3)) {
            sl_emit_as_read(copy, (sl_range){start, message.at});
        }
    }
    return write_elements(copy, found);
}

sl_status sl_onnx_add_tensor(sl_onnx_copy *copy, size_t weight) {
    const sl_onnx_weight *added = &copy->weights[weight];
    for (int axis = 0; axis < added->tensor->rank; axis++) {
        sl_emit_number(copy, SL_VARINT(DIMS), (uint64_t)added->tensor->dims[axis]);
    }
    sl_emit_number(copy, SL_VARINT(DATA_TYPE), added->tensor->dtype);
    sl_emit_text(copy, SL_BYTES(NAME), added->name);
    return write_elements(copy, elements_of(added));
}
