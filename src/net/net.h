/* The net scheduler: runs a frame's chains as a DAG, over the pool and the devices' streams.
 *
 * It is the mechanism, and an executor is the policy: the executor says when a chain is launched,
 * and the scheduler gets it to its device, makes it wait for its parents, runs or skips it, and
 * settles its event. No thread ever blocks here. */
#ifndef SL_NET_NET_H
#define SL_NET_NET_H

#include "frame/frame.h"
#include "sluice/executor.h"

/* One frame being run. Immutable while it runs, but for `unsettled` and the chains. */
typedef struct sl_schedule {
    sl_frame *frame;
    const sl_executor *executor;
    bool queue_ahead;
    sl_task *done; /* runs on a seat, exactly once, when no thread or stream is inside any more */

    /* Chains not yet counted off, plus threads inside. A thread counts off the chains that it has
     * ended only as it leaves, so the schedule outlives everyone who is inside it. */
    _Alignas(SL_CACHE_LINE) atomic_size_t unsettled;
} sl_schedule;

/* From a seat. It may run any part of the net, and `done`, before it returns. */
void sl_schedule_start(sl_schedule *schedule, unsigned seat);

/* Launches each chain as soon as its parents allow. */
extern const sl_executor sl_executor_async;

/* One chain at a time, in order: the reference. */
extern const sl_executor sl_executor_serial;

#endif
