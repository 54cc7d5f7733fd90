/* An event: something that ends once, and the tasks that wait for it. Lock-free. */
#ifndef SL_DEVICE_EVENT_H
#define SL_DEVICE_EVENT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "task/task.h"

/* States only move forward. */
typedef enum sl_event_state {
    SL_EVENT_INITIAL,
    SL_EVENT_SCHEDULED, /* its work is on a stream, or with an asynchronous operator */
    SL_EVENT_SUCCEEDED,
    SL_EVENT_FAILED
} sl_event_state;

/* The state in the low two bits, and the list of waiting tasks in the rest. They share a word so
 * that a task either joins the list before the end or sees the end: no wake-up can be lost. */
typedef struct sl_event {
    atomic_uintptr_t word;
} sl_event;

enum {
    SL_EVENT_STATE_BITS = 3
};

static inline void sl_event_init(sl_event *event) {
    atomic_init(&event->word, SL_EVENT_INITIAL);
}

static inline sl_event_state sl_event_query(const sl_event *event) {
    return (sl_event_state)(atomic_load_explicit(&event->word, memory_order_acquire) &
                            SL_EVENT_STATE_BITS);
}

/* At most once, and before it is completed. */
void sl_event_schedule(sl_event *event);

/* Exactly once. Runs the waiting tasks on this thread, without a seat, so they must be brief. */
void sl_event_complete(sl_event *event, bool succeeded);

/* Makes `task` run when the event ends. If it already has, returns false and leaves `task` alone.
 */
bool sl_event_await(sl_event *event, sl_task *task);

#endif
