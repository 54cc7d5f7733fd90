/* Counts a constant's distinct values, and stops reading at the third. */
#include "train/module/module.h"

static void count_value(sl_census *census, double value) {
    for (size_t i = 0; i < census->count; i++) {
        if (census->values[i] == value) {
            return;
        }
    }
    if (census->count < SL_COUNT_OF(census->values)) {
        census->values[census->count++] = value;
    }
}

sl_status sl_take_census(const sl_constant *constant, sl_census *census) {
    double piece[2048];
    int64_t total = sl_tensor_count(&constant->tensor);
    *census = (sl_census){0};
    for (int64_t first = 0; first < total && census->count < SL_COUNT_OF(census->values);) {
        int64_t count = sl_min(total - first, SL_COUNT_OF(piece));
        SL_TRY(sl_constant_read(constant, first, count, piece));
        for (int64_t i = 0; i < count; i++) {
            count_value(census, sl_element_as_double(piece, constant->tensor.dtype, i));
        }
        first += count;
    }
    return SL_OK;
}
