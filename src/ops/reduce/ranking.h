/* Keys by which numbers of any type are sorted. */
#ifndef SL_OPS_REDUCE_RANKING_H
#define SL_OPS_REDUCE_RANKING_H

#include <math.h>

#include "ops/elementwise/pointwise.h"

/* An unsigned integer that is ordered as the number is, with NaN as the largest. */
static inline uint64_t sl_rank_key(sl_number x, bool real, bool is_signed) {
    const uint64_t sign = UINT64_C(1) << 63;
    if (!real) {
        return is_signed ? x.integer ^ sign : x.integer;
    }
    if (isnan(x.real)) {
        return UINT64_MAX;
    }
    /* Without a branch, which would be mispredicted. Both zeros give the same. */
    uint64_t negative = 0 - (x.integer >> 63);
    return sign + (((x.integer & ~sign) ^ negative) - negative);
}

#endif
