/* Describes calls to devices, and has those prepare them. Plans and channels both go through here.
 */
#ifndef SL_PLAN_LAUNCH_H
#define SL_PLAN_LAUNCH_H

#include "device/device.h"
#include "graph/graph.h"
#include "ops/user.h"

/* A node as users' operators and devices see it: without its shapes, and with a call's. */
sl_description sl_node_describe(const sl_node *node);
sl_status sl_operation_create(const sl_node *node, const sl_call *call, sl_arena *arena,
                              sl_operation **operation);

typedef struct sl_launch {
    const sl_operation *operation; /* NULL if the device does not take the call */
    size_t scratch_bytes;
    uint64_t unread; /* for these two, see sl_preparation */
    bool may_refuse;
} sl_launch;

static inline bool sl_launch_reads(const sl_launch *launch, size_t input) {
    return input >= 64 || !(launch->unread >> input & 1);
}

/* Whether a device may take a node, as far as that is known without types and shapes. */
bool sl_device_may_run(const sl_device *device, const sl_node *node);

/* Offers an inferred call: the node's own, or one of sl_op_program or sl_op_copy on its behalf.
 * `node` may be NULL for the last. The result is in `arena`. */
sl_status sl_launch_prepare(sl_device *device, const sl_node *node, const sl_call *call,
                            sl_arena *arena, sl_launch *launch);

#endif
