/* The normalisations, for the planner's patterns. */
#ifndef SL_OPS_NORMALIZE_NORMALIZE_H
#define SL_OPS_NORMALIZE_NORMALIZE_H

#include "base/arena.h"
#include "ops/op.h"

bool sl_is_instance_normalization(const sl_call *call);

/* Makes such a call a GroupNormalization, with a group for each of its channels and the same scales
 * and biases. The new parameters are in `arena`; state and operands are left to the caller. */
sl_status sl_normalize_by_groups(sl_call *call, sl_arena *arena);

#endif
