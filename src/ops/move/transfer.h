/* Internal operators that copy a tensor between memory and a file, a region at a time.
 *
 * Input and output have the same type and dimensions, and each has its own strides, without gaps.
 * Every axis can be cut. Their parameters are an sl_transfer. */
#ifndef SL_OPS_MOVE_TRANSFER_H
#define SL_OPS_MOVE_TRANSFER_H

#include "ops/op.h"

typedef struct sl_transfer {
    uint64_t offset; /* of element 0 in the extent, in bytes */
} sl_transfer;

extern const sl_op sl_op_read;  /* its input's address is that of an sl_extent */
extern const sl_op sl_op_write; /* its output's is */

/* Its input is `job.stored`, seen through the input's strides from `job.stored_offset` on. Those
 * may be any, and it needs no parameters. */
extern const sl_op sl_op_read_constant;

#endif
