/* A flag under a lock. */
#include "task/signal.h"

static void raise_as_task(sl_task *task, unsigned seat) {
    (void)seat;
    sl_signal_raise(SL_CONTAINER_OF(task, sl_signal, task));
}

void sl_signal_init(sl_signal *signal) {
    *signal = (sl_signal){.task.run = raise_as_task};
    sl_mutex_init(&signal->lock);
    sl_condition_init(&signal->changed);
}

void sl_signal_raise(sl_signal *signal) {
    sl_lock(&signal->lock);
    signal->is_raised = true;
    sl_wake_one(&signal->changed);
    sl_unlock(&signal->lock);
}

void sl_signal_await(sl_signal *signal) {
    sl_lock(&signal->lock);
    while (!signal->is_raised) {
        sl_wait(&signal->changed, &signal->lock, SL_NEVER);
    }
    sl_unlock(&signal->lock);
}
