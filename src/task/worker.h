/* One named thread that runs tasks in order: a device's work thread, the releaser, callbacks. */
#ifndef SL_TASK_WORKER_H
#define SL_TASK_WORKER_H

#include "base/os/thread.h"
#include "task/task.h"

typedef struct sl_worker {
    char name[16]; /* immutable */

    sl_mutex lock; /* guards everything below */
    sl_condition changed;
    sl_tasks tasks;
    sl_task *alarm; /* runs once `alarm_time` has come */
    int64_t alarm_time;
    bool started, stopping;
    sl_thread thread;
} sl_worker;

/* Starts no thread. In a forked child, this is also how the parent's thread is forgotten. */
void sl_worker_init(sl_worker *worker, const char *name);

/* Starts the thread if it is not running. Call it before promising that a task will run. */
sl_status sl_worker_start(sl_worker *worker);

/* From any thread, once started. The task runs exactly once. */
void sl_worker_post(sl_worker *worker, sl_task *task);

/* Both at once. False, and the task is left alone, if the worker is stopped or cannot start. */
bool sl_worker_start_and_post(sl_worker *worker, sl_task *task);

/* Runs `task` at `time`, in place of any alarm set before. An alarm does not outlast a stop. */
void sl_worker_set_alarm(sl_worker *worker, sl_task *task, int64_t time);

/* Runs what is queued, then joins the thread. A task may stop its own worker, and even free it,
 * provided that nothing is queued behind it. */
void sl_worker_stop(sl_worker *worker);

/* The worker whose thread this is, or NULL. */
sl_worker *sl_worker_current(void);

#endif
