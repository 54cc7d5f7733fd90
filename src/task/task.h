/* A piece of work that can wait in a queue or on an event. */
#ifndef SL_TASK_TASK_H
#define SL_TASK_TASK_H

#include <limits.h>
#include <stddef.h>

#define SL_NO_SEAT UINT_MAX

/* It lives inside what it works on, so queueing allocates nothing and cannot fail. It is in one
 * queue at a time, and whoever calls `run` does not touch it afterwards. */
typedef struct sl_task sl_task;
struct sl_task {
    sl_task *next;
    void (*run)(sl_task *task, unsigned seat); /* SL_NO_SEAT outside the pool */
    const void *owner;                         /* the guest that may run it; see sl_guest */
};

/* First in, first out. Zero is empty. */
typedef struct sl_tasks {
    sl_task *first, *last;
} sl_tasks;

static inline void sl_tasks_push(sl_tasks *tasks, sl_task *task) {
    task->next = NULL;
    *(tasks->first ? &tasks->last->next : &tasks->first) = task;
    tasks->last = task;
}

/* Takes out the task after `previous`, or the first if that is NULL. */
static inline sl_task *sl_tasks_take(sl_tasks *tasks, sl_task *previous) {
    sl_task **place = previous ? &previous->next : &tasks->first;
    sl_task *task = *place;
    if (task) {
        *place = task->next;
        tasks->last = task->next ? tasks->last : previous;
    }
    return task;
}

#endif
