/* The device queue: which runs wait, which are active, and who goes next.
 *
 * The device's work thread only admits runs. They are planned and computed on the pool, so a long
 * one never holds up the queue. Everything here is under the Runtime's lock. */
#ifndef SL_RUNTIME_QUEUE_QUEUE_H
#define SL_RUNTIME_QUEUE_QUEUE_H

#include "base/link.h"
#include "sluice/run.h"
#include "task/worker.h"

typedef struct sl_queue {
    sl_runtime *runtime;
    sl_worker *worker;

    sl_link waiting; /* by turn, and in order of arrival where turns are equal */
    sl_link active;
    size_t waiting_count, active_count;
    int64_t next_deadline; /* no waiting run has an earlier one */

    sl_task review, alarm; /* both look over the waiting runs, on the work thread */
    bool review_posted;
} sl_queue;

/* In a forked child, this is also how the parent's runs are forgotten. */
void sl_queue_init(sl_queue *queue, sl_runtime *runtime, sl_worker *worker);

/* Accepts a run, or refuses it and changes nothing. A blocking run that need not wait is made
 * active at once, and `admitted` is set: its caller starts it. Any other is started by the work
 * thread. */
sl_status sl_queue_accept(sl_queue *queue, sl_run *run, bool *admitted);

/* For an active run that has found no memory, and holds none. It goes back to waiting, to be
 * started again, and is then no longer the caller's to touch. False if it has been stopped, or has
 * had the memory to itself, as it then will until it ends. */
bool sl_queue_step_back(sl_queue *queue, sl_run *run);

/* With the lock held: takes a run out, whether waiting or active, and makes way for the next. */
void sl_queue_remove(sl_queue *queue, sl_run *run);

/* With the lock held: has the work thread look again, since a waiting run may be able to go. */
void sl_queue_review(sl_queue *queue);

/* Cancels a run, and ends it if it has not started. Says whether it will end as cancelled. */
bool sl_queue_cancel(sl_queue *queue, sl_run *run, const char *reason);
void sl_queue_cancel_all(sl_queue *queue);

#endif
