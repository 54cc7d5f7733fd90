/* State changes and the waiting list, in one atomic word. */
#include "device/event.h"

#include <assert.h>

_Static_assert(_Alignof(sl_task) > SL_EVENT_STATE_BITS, "a task's address has room for the state");

static sl_task *waiters_in(uintptr_t word) {
    return (sl_task *)(word & ~(uintptr_t)SL_EVENT_STATE_BITS); // NOLINT(performance-no-int-to-ptr)
}

void sl_event_schedule(sl_event *event) {
    assert(sl_event_query(event) == SL_EVENT_INITIAL);
    atomic_fetch_or_explicit(&event->word, SL_EVENT_SCHEDULED, memory_order_release);
}

void sl_event_complete(sl_event *event, bool succeeded) {
    uintptr_t word = atomic_exchange_explicit(
        &event->word, succeeded ? SL_EVENT_SUCCEEDED : SL_EVENT_FAILED, memory_order_acq_rel);
    assert((word & SL_EVENT_STATE_BITS) < SL_EVENT_SUCCEEDED);
    for (sl_task *task = waiters_in(word); task;) {
        sl_task *next = task->next;
        task->run(task, SL_NO_SEAT);
        task = next;
    }
}

bool sl_event_await(sl_event *event, sl_task *task) {
    uintptr_t word = atomic_load_explicit(&event->word, memory_order_acquire);
    while ((word & SL_EVENT_STATE_BITS) < SL_EVENT_SUCCEEDED) {
        task->next = waiters_in(word);
        if (atomic_compare_exchange_weak_explicit(&event->word, &word,
                                                  (uintptr_t)task | (word & SL_EVENT_STATE_BITS),
                                                  memory_order_acq_rel, memory_order_acquire)) {
            return true;
        }
    }
    return false;
}
