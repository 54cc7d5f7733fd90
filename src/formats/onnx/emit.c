/* Writes protobuf's wire format to a copy's model file. */
#include <string.h>

#include "formats/onnx/writer.h"

static void put_varint(sl_output *output, uint64_t value) {
    unsigned char bytes[10];
    size_t count = 0;
    for (; value >= 0x80; value >>= 7) {
        bytes[count++] = (unsigned char)(value | 0x80);
    }
    bytes[count++] = (unsigned char)value;
    sl_output_put(output, bytes, count);
}

void sl_emit_number(sl_onnx_copy *copy, uint32_t key, uint64_t number) {
    put_varint(&copy->model, key);
    put_varint(&copy->model, number);
}

void sl_emit_text(sl_onnx_copy *copy, uint32_t key, const char *text) {
    sl_emit_number(copy, key, strlen(text));
    sl_output_text(&copy->model, text);
}

/* A short field is likely to be in the reader's window, and then costs no system call. */
void sl_emit_as_read(sl_onnx_copy *copy, sl_range fields) {
    sl_output *model = &copy->model;
    char bytes[256];
    if (model->is_open && !model->status && sl_range_size(fields) <= sizeof bytes) {
        model->status = sl_wire_copy(&copy->reader.wire, fields, bytes);
        sl_output_put(model, bytes, sl_range_size(fields));
    } else {
        sl_output_copy(model, (sl_span){copy->reader.wire.file, fields.at, sl_range_size(fields)});
    }
}

sl_status sl_emit_begin(sl_onnx_copy *copy, uint32_t key, sl_nested *nested) {
    *nested = (sl_nested){key, copy->next_size++, copy->model.size};
    if (nested->index == copy->sizes.count) {
        SL_TRY(SL_APPEND(copy->reader.arena, &copy->sizes, &(uint64_t){0}));
    }
    if (copy->model.is_open) {
        sl_emit_number(copy, key, copy->sizes.items[nested->index]);
    }
    return SL_OK;
}

/* In counting, it does not matter that the size comes last. */
void sl_emit_end(sl_onnx_copy *copy, const sl_nested *nested) {
    if (!copy->model.is_open) {
        copy->sizes.items[nested->index] = copy->model.size - nested->start;
        sl_emit_number(copy, nested->key, copy->sizes.items[nested->index]);
    }
}
