/* What the attention pattern needs to know of Softmax. */
#ifndef SL_OPS_NORMALIZE_SOFTMAX_H
#define SL_OPS_NORMALIZE_SOFTMAX_H

#include "ops/op.h"

/* Whether an inferred call is a float32 Softmax over the last axis alone. */
bool sl_is_softmax_of_rows(const sl_call *call);

#endif
