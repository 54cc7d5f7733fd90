/* Protobuf fields, decoded through a small window that jumps over what is not asked for. */
#include "formats/wire.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"

enum {
    ENCODING_MASK = 7,
    LONGEST_VARINT = 10
};

static sl_status damaged(uint64_t offset, const char *what) {
    return sl_fail(SL_CODE_FORMAT, "is damaged: %s at byte %" PRIu64, what, offset);
}

static sl_status overrun(const sl_wire *wire, const sl_range *message) {
    if (message->end == wire->file->stamp.size) {
        return sl_fail(SL_CODE_FORMAT,
                       "is truncated: it ends in mid-field after %" PRIu64
                       " bytes; download or export it again",
                       message->end);
    }
    return damaged(message->at, "a field runs past the end of its message");
}

/* Brings `bytes` bytes that lie within the file, and would fit, into the window. */
static sl_status peek(sl_wire *wire, uint64_t at, size_t bytes, const unsigned char **data) {
    if (at < wire->start || at + bytes > wire->start + wire->filled) {
        size_t wanted = sl_size_min(wire->file->stamp.size - at, sizeof wire->window);
        wire->filled = 0;
        SL_TRY(sl_file_read(wire->file, at, wire->window, wanted));
        wire->start = at;
        wire->filled = wanted;
    }
    *data = wire->window + (at - wire->start);
    return SL_OK;
}

sl_status sl_wire_copy(sl_wire *wire, sl_range range, void *to) {
    size_t bytes = sl_range_size(range);
    wire->bytes_seen += bytes;
    if (bytes == 0 || bytes > sizeof wire->window) {
        return sl_file_read(wire->file, range.at, to, bytes);
    }
    const unsigned char *data = NULL;
    SL_TRY(peek(wire, range.at, bytes, &data));
    memcpy(to, data, bytes);
    return SL_OK;
}

static sl_status take_varint(sl_wire *wire, sl_range *message, uint64_t *value) {
    size_t limit = sl_size_min(sl_range_size(*message), LONGEST_VARINT);
    const unsigned char *data = NULL;
    SL_TRY(peek(wire, message->at, limit, &data));
    *value = 0;
    for (size_t i = 0; i < limit; i++) {
        *value |= (uint64_t)(data[i] & 0x7f) << (7 * i);
        if (!(data[i] & 0x80)) {
            message->at += i + 1;
            wire->bytes_seen += i + 1;
            return SL_OK;
        }
    }
    return limit < LONGEST_VARINT ? overrun(wire, message)
                                  : damaged(message->at, "a number has no end");
}

static sl_status take_range(const sl_wire *wire, sl_range *message, uint64_t bytes,
                            sl_range *range) {
    if (bytes > sl_range_size(*message)) {
        return overrun(wire, message);
    }
    *range = (sl_range){message->at, message->at + bytes};
    message->at += bytes;
    return SL_OK;
}

/* 0 for a varint. */
static size_t fixed_width(uint32_t key) {
    switch (key & ENCODING_MASK) {
    case SL_FIXED32(0): return sizeof(uint32_t);
    case SL_FIXED64(0): return sizeof(uint64_t);
    default: return 0;
    }
}

sl_status sl_wire_next(sl_wire *wire, sl_range *message, sl_field *field) {
    uint64_t start = message->at;
    uint64_t key = 0;
    *field = (sl_field){0};
    SL_TRY(take_varint(wire, message, &key));
    if (key <= ENCODING_MASK || key > UINT32_MAX) {
        return damaged(start, "a field has an impossible number");
    }
    field->key = (uint32_t)key;
    uint64_t length = 0;
    sl_range fixed = {0};
    switch (key & ENCODING_MASK) {
    case SL_VARINT(0): return take_varint(wire, message, &field->value);
    case SL_BYTES(0):
        SL_TRY(take_varint(wire, message, &length));
        return take_range(wire, message, length, &field->range);
    case SL_FIXED32(0):
    case SL_FIXED64(0):
        SL_TRY(take_range(wire, message, fixed_width(field->key), &fixed));
        return sl_wire_copy(wire, fixed, &field->value);
    default: return damaged(start, "a field has an unknown encoding");
    }
}

sl_status sl_wire_keep_once(const sl_field *field, sl_range *kept) {
    if (kept->end) {
        return damaged(field->range.at, "a field that may appear once is repeated");
    }
    *kept = field->range;
    return SL_OK;
}

static void add_number(sl_numbers *numbers, uint64_t value) {
    if (numbers->count < numbers->capacity) {
        size_t size = sl_dtype_bytes(numbers->dtype);
        value = numbers->dtype == SL_BOOL ? value != 0 : value;
        memcpy((char *)numbers->items + numbers->count * size, &value, size);
    }
    numbers->count++;
}

static sl_status add_packed_fixed(sl_wire *wire, sl_range packed, sl_numbers *numbers) {
    size_t width = fixed_width(numbers->key);
    if (sl_range_size(packed) % width) {
        return damaged(packed.at, "an array ends in the middle of a number");
    }
    uint64_t count = sl_range_size(packed) / width;
    if (numbers->count < numbers->capacity) {
        packed.end = packed.at + sl_size_min(count, numbers->capacity - numbers->count) * width;
        SL_TRY(sl_wire_copy(wire, packed, (char *)numbers->items + numbers->count * width));
    }
    numbers->count += count;
    return SL_OK;
}

sl_status sl_wire_add_numbers(sl_wire *wire, const sl_field *field, sl_numbers *numbers) {
    if (field->key == numbers->key) {
        add_number(numbers, field->value);
    }
    if (field->key != SL_BYTES(numbers->key >> 3)) {
        return SL_OK;
    }
    if (fixed_width(numbers->key)) {
        return add_packed_fixed(wire, field->range, numbers);
    }
    for (sl_range packed = field->range; packed.at < packed.end;) {
        uint64_t value = 0;
        SL_TRY(take_varint(wire, &packed, &value));
        add_number(numbers, value);
    }
    return SL_OK;
}

sl_status sl_wire_gather_numbers(sl_wire *wire, sl_range message, sl_numbers *numbers) {
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(wire, &message, &field));
        SL_TRY(sl_wire_add_numbers(wire, &field, numbers));
    }
    return SL_OK;
}
