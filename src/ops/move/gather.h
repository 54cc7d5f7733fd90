/* Gather, for operators that are built on it. */
#ifndef SL_OPS_MOVE_GATHER_H
#define SL_OPS_MOVE_GATHER_H

#include "memory/derivation.h"
#include "ops/op.h"

typedef struct sl_gather_state {
    int first, depth;            /* the data's axes that one tuple of indices picks along */
    int follows[2][SL_MAX_RANK]; /* the axis of each input that moves with an output axis */
} sl_gather_state;

extern const sl_op *const sl_op_gather; /* its parameter is the axis, an int64_t */

static inline int64_t sl_index_at(const void *indices, sl_dtype dtype, int64_t at) {
    return dtype == SL_INT64 ? ((const int64_t *)indices)[at] : ((const int32_t *)indices)[at];
}

/* GatherBlockQuantized is a Gather from a table that is dequantised as it is read. */
extern const sl_op *const sl_op_gather_blocks;

/* It points into itself, so it must not move. */
typedef struct sl_block_table {
    sl_weight_derivation how;
    sl_tensor tensor;
    int64_t axis; /* to gather along */

    sl_constant levels, zeros;
    sl_file memories[2]; /* of those two, if they are packed and in memory */
    uint8_t middle;      /* the zero point, if there is none */
} sl_block_table;

/* Checks a node's data, scales and zero points, which may be NULL, and describes their table. The
 * three must outlast it, and their elements must be in memory or unchanged in their files. */
sl_status sl_block_table_make(const void *params, const sl_constant *data,
                              const sl_constant *scales, const sl_constant *zeros,
                              sl_block_table *table);

#endif
