/* A task that wakes one thread, which has it on its stack. */
#ifndef SL_TASK_SIGNAL_H
#define SL_TASK_SIGNAL_H

#include "base/os/thread.h"
#include "task/task.h"

typedef struct sl_signal {
    sl_task task; /* raises it */
    sl_mutex lock;
    sl_condition changed;
    bool is_raised;
} sl_signal;

void sl_signal_init(sl_signal *signal);

/* Once, from any thread. The signal may be gone as soon as this returns. */
void sl_signal_raise(sl_signal *signal);
void sl_signal_await(sl_signal *signal);

#endif
