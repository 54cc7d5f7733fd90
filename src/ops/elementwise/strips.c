/* Gathers strips, and says which types the plain kernel takes. */
#include "ops/elementwise/strips.h"

#include <string.h>

static inline void gather(char *restrict to, const char *from, int64_t step, int64_t count,
                          int64_t size) {
    for (int64_t i = 0; step == 0 && i < count; i++) {
        memcpy(to + i * size, from, (size_t)size);
    }
    for (int64_t i = 0; step != 0 && i < count; i++) {
        memcpy(to + i * size, from + i * step * size, (size_t)size);
    }
}

const void *sl_strip_fetch(sl_operand from, int64_t offset, int64_t step, int64_t count,
                           sl_number *buffer) {
    int64_t size = (int64_t)sl_dtype_bytes(from.tensor->dtype);
    const char *first = (const char *)from.data + offset * size;
    if (step == 1) {
        return first;
    }
    switch (size) { /* a constant size makes each memcpy one move */
    case 1: gather((char *)buffer, first, step, count, 1); break;
    case 2: gather((char *)buffer, first, step, count, 2); break;
    case 4: gather((char *)buffer, first, step, count, 4); break;
    default: gather((char *)buffer, first, step, count, 8); break;
    }
    return buffer;
}

const void *sl_strip_next(sl_operand from, const sl_walk *walk, size_t operand, int64_t first,
                          int64_t count, sl_number *buffer) {
    int64_t step = walk->step[operand];
    return step == 0 && first > 0
               ? buffer
               : sl_strip_fetch(from, walk->offset[operand] + first * step, step, count, buffer);
}

sl_dtype sl_strip_type(sl_plain function, sl_dtype dtype) {
    if (function == SL_PLAIN_NONE) {
        return SL_DTYPE_NONE;
    }
    bool ignores_sign =
        function <= SL_PLAIN_MULTIPLY || function == SL_PLAIN_NEGATE || function >= SL_PLAIN_AND;
    switch (dtype) {
    case SL_UINT8:
    case SL_INT32:
    case SL_INT64:
    case SL_FLOAT64: return dtype;
    case SL_INT8: return ignores_sign ? SL_UINT8 : SL_DTYPE_NONE;
    case SL_UINT32: return ignores_sign ? SL_INT32 : SL_DTYPE_NONE;
    case SL_UINT64: return ignores_sign ? SL_INT64 : SL_DTYPE_NONE;
    default: return SL_DTYPE_NONE;
    }
}
