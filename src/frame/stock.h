/* Fills the replicas that a frame needs and no earlier run has left on their devices. */
#ifndef SL_FRAME_STOCK_H
#define SL_FRAME_STOCK_H

#include "device/device.h"

struct sl_frame;

/* Whoever holds `task` may touch it. */
typedef struct sl_stocking {
    sl_task task;
    sl_task *then;
    size_t next;       /* the plan's replicas before this one are full */
    bool has_claim;    /* to that one */
    int64_t sent;      /* of its elements */
    sl_marker *marker; /* follows the last piece, or is NULL */
} sl_stocking;

/* From a seat. Runs `then` on one when they are full, or the run has stopped. No thread waits. */
void sl_frame_stock(struct sl_frame *frame, sl_task *then, unsigned seat);

#endif
