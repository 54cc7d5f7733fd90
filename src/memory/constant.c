/* Evaluates a constant's recipe on a run of its elements. */
#include "memory/constant.h"

#include <assert.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "ONNX data is used as it is stored");

enum {
    STAGE_BYTES = 8192,
    LONGEST_VARINT = 10
}; /* the stage is on the stack */

static sl_status read_converted(const sl_constant *constant, int64_t first, int64_t count,
                                char *to) {
    size_t stored_size = sl_dtype_bytes(constant->stored);
    size_t size = sl_dtype_bytes(constant->tensor.dtype);
    uint64_t offset = constant->offset + (uint64_t)first * stored_size;
    if (constant->stored == constant->tensor.dtype) {
        return sl_file_read(constant->file, offset, to, (size_t)count * size);
    }
    uint64_t stage[STAGE_BYTES / sizeof(uint64_t)];
    for (size_t done = 0; done < (size_t)count;) {
        size_t part = sl_size_min((size_t)count - done, STAGE_BYTES / stored_size);
        SL_TRY(
            sl_file_read(constant->file, offset + done * stored_size, stage, part * stored_size));
        sl_convert(to + done * size, constant->tensor.dtype, 1, stage, constant->stored, 1, part);
        done += part;
    }
    return SL_OK;
}

/* Decodes from the start of the range, since varints have no fixed width. */
static sl_status read_varints(const sl_constant *constant, int64_t first, int64_t count, char *to) {
    int64_t size = (int64_t)sl_dtype_bytes(constant->tensor.dtype);
    unsigned char stage[STAGE_BYTES];
    int64_t index = 0;
    uint64_t value = 0;
    unsigned length = 0;
    for (uint64_t at = 0; at < constant->varint_bytes && index < first + count;) {
        size_t part = sl_size_min(constant->varint_bytes - at, sizeof stage);
        SL_TRY(sl_file_read(constant->file, constant->offset + at, stage, part));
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

sl_status sl_constant_read(const sl_constant *constant, int64_t first, int64_t count, void *to) {
    assert(first >= 0 && count >= 0 && first + count <= sl_tensor_count(&constant->tensor));
    if (constant->data) {
        size_t size = sl_dtype_bytes(constant->tensor.dtype);
        memcpy(to, (const char *)constant->data + (size_t)first * size, (size_t)count * size);
        return SL_OK;
    }
    SL_TRY(constant->varint_bytes ? read_varints(constant, first, count, to)
                                  : read_converted(constant, first, count, to));
    if (constant->scales) {
        apply_scales(constant, first, count, to);
    }
    return SL_OK;
}
