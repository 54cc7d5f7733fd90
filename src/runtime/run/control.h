/* What a run does between its segments: jumps, and operators on sequences and optionals. */
#ifndef SL_RUNTIME_RUN_CONTROL_H
#define SL_RUNTIME_RUN_CONTROL_H

#include "ops/control.h"
#include "runtime/run/holder.h"

/* Carries out nodes from `*position` on, and moves that to the first one that a plan must compute.
 * `laps` counts each time that a loop goes round again. */
sl_status sl_control_advance(sl_holder *holder, size_t *position, uint64_t *laps);

/* A new tensor with room for its elements: in memory, if need be after spilling, or else a file. */
sl_status sl_control_create_tensor(sl_holder *holder, const sl_tensor *tensor, sl_carried **value);

/* Element `index` of an int32 or int64 tensor. */
sl_status sl_control_read_index(const sl_carried *tensor, int64_t index, int64_t *number);

/* SplitToSequence, where `sizes` may be NULL, and ConcatFromSequence. */
sl_status sl_control_split(sl_holder *holder, const sl_sequence_params *params,
                           const sl_carried *whole, const sl_carried *sizes, sl_carried **sequence);
sl_status sl_control_join(sl_holder *holder, const sl_sequence_params *params,
                          const sl_carried *sequence, sl_carried **whole);

#endif
