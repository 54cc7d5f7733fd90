/* Reads the names and other strings of a model. */
#include <string.h>

#include "formats/onnx/reader.h"

/* StringStringEntryProto's fields. */
enum {
    KEY = 1,
    VALUE = 2
};

static sl_status check_name(const char *name, sl_range range) {
    if (strlen(name) != sl_range_size(range)) {
        return sl_fail(SL_CODE_FORMAT, "a name that begins \"%s\" contains a zero byte", name);
    }
    return SL_OK;
}

sl_status sl_onnx_peek_name(sl_onnx_reader *reader, sl_range range, const char **name) {
    size_t size = sl_range_size(range);
    if (size >= reader->text_capacity) {
        size_t capacity = sl_size_max(size + 1, 2 * reader->text_capacity);
        SL_TRY(SL_NEW(&reader->scratch, reader->text, capacity));
        reader->text_capacity = capacity;
    }
    SL_TRY(sl_wire_copy(&reader->wire, range, reader->text));
    reader->text[size] = '\0';
    *name = reader->text;
    return check_name(*name, range);
}

sl_status sl_onnx_keep_text(sl_onnx_reader *reader, sl_range range, const char **text) {
    *text = "";
    if (sl_range_size(range) == 0) {
        return SL_OK;
    }
    char *kept = NULL;
    SL_TRY(SL_NEW(reader->arena, kept, sl_range_size(range) + 1));
    *text = kept;
    return sl_wire_copy(&reader->wire, range, kept);
}

sl_status sl_onnx_keep_name(sl_onnx_reader *reader, sl_range range, const char **name) {
    SL_TRY(sl_onnx_keep_text(reader, range, name));
    return check_name(*name, range);
}

sl_status sl_onnx_intern(sl_onnx_reader *reader, sl_graph *graph, sl_range range, sl_id *id) {
    const char *name = NULL;
    SL_TRY(sl_onnx_peek_name(reader, range, &name));
    if (reader->call && sl_names_find(&reader->call->absent, name, id)) {
        return SL_OK;
    }
    return sl_graph_intern(graph, name, id);
}

sl_status sl_onnx_read_entry(sl_onnx_reader *reader, sl_range message, sl_range *key,
                             sl_range *value) {
    *key = *value = (sl_range){0};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key == SL_BYTES(KEY) || field.key == SL_BYTES(VALUE)) {
            *(field.key == SL_BYTES(KEY) ? key : value) = field.range;
        }
    }
    return SL_OK;
}
