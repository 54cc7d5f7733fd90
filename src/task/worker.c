/* A thread, a queue and one alarm. */
#include "task/worker.h"

#include <stdio.h>

#include "base/lifetime.h"

/* NULL again once a task has stopped its own worker, which may be freed by then. */
static _Thread_local sl_worker *current;

void sl_worker_init(sl_worker *worker, const char *name) {
    sl_worker fresh = {.alarm_time = SL_NEVER};
    (void)snprintf(fresh.name, sizeof fresh.name, "%s", name); /* it may be the worker's own */
    *worker = fresh;
    sl_mutex_init(&worker->lock);
    sl_condition_init(&worker->changed);
}

sl_worker *sl_worker_current(void) {
    return current;
}

/* Waits for the next task. NULL when it is time to end. */
static sl_task *next_task(sl_worker *worker) {
    sl_lock(&worker->lock);
    sl_task *task = NULL;
    while (!task && (worker->tasks.first || !worker->stopping)) {
        if (worker->alarm_time != SL_NEVER && worker->alarm_time <= sl_now()) {
            task = worker->alarm;
            worker->alarm_time = SL_NEVER;
        } else if (worker->tasks.first) {
            task = sl_tasks_take(&worker->tasks, NULL);
        } else {
            sl_wait(&worker->changed, &worker->lock, worker->alarm_time);
        }
    }
    sl_unlock(&worker->lock);
    return task;
}

static void *worker_main(void *argument) {
    current = argument;
    for (sl_task *task; current && (task = next_task(current));) {
        task->run(task, SL_NO_SEAT);
    }
    return NULL;
}

static sl_status start(sl_worker *worker) {
    SL_ASSERT_HELD(&worker->lock);
    if (worker->stopping) {
        return sl_fail(SL_CODE_STATE, "the Runtime has shut down");
    }
    if (!worker->started) {
        SL_TRY(sl_thread_start(&worker->thread, worker->name, worker_main, worker));
        worker->started = true;
    }
    return SL_OK;
}

sl_status sl_worker_start(sl_worker *worker) {
    sl_lock(&worker->lock);
    sl_status status = start(worker);
    sl_unlock(&worker->lock);
    return status;
}

bool sl_worker_start_and_post(sl_worker *worker, sl_task *task) {
    sl_lock(&worker->lock);
    sl_status status = start(worker);
    bool posted = !status;
    if (posted) {
        sl_tasks_push(&worker->tasks, task);
        sl_wake_one(&worker->changed);
    }
    sl_unlock(&worker->lock);
    sl_status_release(status);
    return posted;
}

void sl_worker_post(sl_worker *worker, sl_task *task) {
    sl_lock(&worker->lock);
    sl_tasks_push(&worker->tasks, task);
    sl_wake_one(&worker->changed);
    sl_unlock(&worker->lock);
}

void sl_worker_set_alarm(sl_worker *worker, sl_task *task, int64_t time) {
    sl_lock(&worker->lock);
    worker->alarm = task;
    worker->alarm_time = time;
    sl_wake_one(&worker->changed);
    sl_unlock(&worker->lock);
}

void sl_worker_stop(sl_worker *worker) {
    sl_lock(&worker->lock);
    bool running = worker->started;
    worker->started = false;
    worker->stopping = true;
    sl_wake_one(&worker->changed);
    sl_unlock(&worker->lock);
    if (running && worker == current) {
        current = NULL;
        sl_lifetime_join_later(worker->thread);
    } else if (running) {
        sl_thread_join(worker->thread);
    }
}
