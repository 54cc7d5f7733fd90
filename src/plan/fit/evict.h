/* Rewrites that keep a tensor out of memory while it is not being used. None changes a bit of it.
 * Each takes a linked draft and leaves it linked. */
#ifndef SL_PLAN_FIT_EVICT_H
#define SL_PLAN_FIT_EVICT_H

#include "plan/draft.h"

/* Writing a byte to a disk and reading it back takes about as long as this many GEMM flops: a
 * nanosecond and a half, of one core's 100 GFLOP/s. */
#define SL_SPILL_COST_PER_BYTE 150.0

/* Computes each export of more than `bytes` bytes in the arena, and writes it to a file. */
sl_status sl_evict_exports(sl_draft *draft, size_t bytes);

/* Reads each plain weight of more than `bytes` bytes into the arena, where it can go in bands; or
 * leaves it in its file, for a step that only picks from it. */
sl_status sl_evict_weights(sl_draft *draft, size_t bytes);

/* Whether a block has a way back: it can be recomputed, or spilled. */
bool sl_block_can_be_evicted(const sl_draft *draft, const sl_block *block);

/* Gives a block's users from step `from` on a new copy of it, got back the cheaper way just before
 * the first of them. */
sl_status sl_evict_block(sl_draft *draft, sl_block *block, uint32_t from);

/* All that the first two could move out of the way. */
size_t sl_evictable_bytes(const sl_draft *draft);

#endif
