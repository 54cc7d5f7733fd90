/* Evaluates a constant's recipe on a run of its elements. */
#include "memory/constant.h"

#include <assert.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX data is used as it is stored");

enum {
    STAGE_BYTES = 8192,
    LONGEST_VARINT = 10
}; /* the stage is on the stack */

static sl_span stored_span(const sl_constant *constant, int64_t first, int64_t count) {
    if (constant->varint_bytes) {
        return (sl_span){constant->file, constant->offset, constant->varint_bytes};
    }
    size_t size = sl_dtype_bytes(constant->stored);
    return (sl_span){constant->file, constant->offset + (uint64_t)first * size,
                     (uint64_t)count * size};
}

/* Narrower elements are read all at once, into the end of `to`. Widening from the start then never
 * overwrites one that is still to come. */
static sl_status read_converted(const sl_constant *constant, const sl_ring *ring, int64_t first,
                                int64_t count, char *to) {
    size_t stored_size = sl_dtype_bytes(constant->stored);
    size_t size = sl_dtype_bytes(constant->tensor.dtype);
    char *stored = stored_size <= size ? to + (size_t)count * (size - stored_size) : NULL;
    if (stored) {
        SL_TRY(sl_ring_read(ring, stored_span(constant, first, count), stored));
    }
    uint64_t stage[STAGE_BYTES / sizeof(uint64_t)];
    for (size_t done = 0; constant->stored != constant->tensor.dtype && done < (size_t)count;) {
        size_t part = sl_size_min((size_t)count - done, STAGE_BYTES / stored_size);
        if (stored) {
            memcpy(stage, stored + done * stored_size, part * stored_size);
        } else {
            sl_span span = stored_span(constant, first + (int64_t)done, (int64_t)part);
            SL_TRY(sl_ring_read(ring, span, stage));
        }
        sl_convert(to + done * size, constant->tensor.dtype, 1, stage, constant->stored, 1, part);
        done += part;
    }
    return SL_OK;
}

/* Decodes from the start of the range, since varints have no fixed width. */
static sl_status read_varints(const sl_constant *constant, const sl_ring *ring, int64_t first,
                              int64_t count, char *to) {
    int64_t size = (int64_t)sl_dtype_bytes(constant->tensor.dtype);
    unsigned char stage[STAGE_BYTES];
    int64_t index = 0;
    uint64_t value = 0;
    unsigned length = 0;
    for (uint64_t at = 0; at < constant->varint_bytes && index < first + count;) {
        size_t part = sl_size_min(constant->varint_bytes - at, sizeof stage);
        SL_TRY(sl_ring_read(ring, (sl_span){constant->file, constant->offset + at, part}, stage));
        at += part;
        for (size_t i = 0; i < part && index < first + count && length < LONGEST_VARINT; i++) {
            value |= (uint64_t)(stage[i] & 0x7f) << (7 * length++);
            if (stage[i] & 0x80) {
                continue;
            }
            if (index >= first) { /* the low bytes of `value` are the stored element */
                sl_convert(to + (index - first) * size, constant->tensor.dtype, 1, &value,
                           constant->stored, 1, 1);
            }
            index++;
            value = 0;
            length = 0;
        }
    }
    if (index < first + count) {
        return sl_fail(SL_CODE_FORMAT, "%s: a %s tensor holds too few elements",
                       constant->file->path, sl_tensor_text(&constant->tensor).text);
    }
    return SL_OK;
}

static void apply_scales(const sl_constant *constant, int64_t first, int64_t count, float *to) {
    assert(constant->tensor.dtype == SL_FLOAT32);
    int64_t slice = sl_tensor_span(&constant->tensor, 1, constant->tensor.rank);
    for (int64_t done = 0; done < count;) {
        int64_t index = (first + done) / slice;
        int64_t end = sl_min(count, (index + 1) * slice - first);
        for (float scale = constant->scales[index]; done < end; done++) {
            to[done] *= scale;
        }
    }
}

sl_status sl_constant_read_from(const sl_constant *constant, const sl_ring *ring, int64_t first,
                                int64_t count, void *to) {
    assert(first >= 0 && count >= 0 && first + count <= sl_tensor_count(&constant->tensor));
    if (constant->data) {
        size_t size = sl_dtype_bytes(constant->tensor.dtype);
        memcpy(to, (const char *)constant->data + (size_t)first * size, (size_t)count * size);
        return SL_OK;
    }
    SL_TRY(constant->varint_bytes ? read_varints(constant, ring, first, count, to)
                                  : read_converted(constant, ring, first, count, to));
    if (constant->scales) {
        apply_scales(constant, first, count, to);
    }
    return SL_OK;
}

sl_status sl_constant_read(const sl_constant *constant, int64_t first, int64_t count, void *to) {
    return sl_constant_read_from(constant, NULL, first, count, to);
}

const void *sl_constant_find(const sl_constant *constant, const sl_ring *ring, int64_t first,
                             int64_t count) {
    bool is_as_stored = !constant->data && !constant->varint_bytes && !constant->scales &&
                        constant->stored == constant->tensor.dtype;
    return is_as_stored ? sl_ring_find(ring, stored_span(constant, first, count)) : NULL;
}

sl_span sl_constant_span(const sl_constant *constant, int64_t first, int64_t count) {
    bool is_on_disk = !constant->data && !constant->file->memory;
    return is_on_disk ? stored_span(constant, first, count) : (sl_span){0};
}
