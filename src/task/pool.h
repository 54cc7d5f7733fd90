/* The Runtime's one pool: tasks and parallel loops, on at most `threads` threads at once.
 *
 * A thread computes only while it holds one of `threads` seats. Workers compete for seats with
 * guests, which are callers that lend their own thread to their own run. A seat's number indexes
 * per-thread scratch. Workers start when first needed, spin briefly when idle, and then sleep. */
#ifndef SL_TASK_POOL_H
#define SL_TASK_POOL_H

#include "base/link.h"
#include "base/os/thread.h"
#include "task/task.h"

enum {
    SL_MAX_THREADS = 256
};

typedef struct sl_pool {
    unsigned threads; /* immutable */

    sl_mutex lock; /* guards everything below */
    sl_condition work_came;
    sl_condition helper_left;
    sl_tasks tasks;
    sl_link loops;     /* those with tiles left to claim */
    size_t demand;     /* queued tasks, plus the helpers that loops can still use */
    unsigned starting; /* workers that have not yet looked for work */
    unsigned spinning;
    unsigned sleeping; /* and not summoned */
    unsigned waking;   /* summoned, and not yet awake */
    bool stopping;
    unsigned free_count, worker_count, most_workers;
    unsigned char free_seats[SL_MAX_THREADS]; /* a stack, so that warm scratch is reused */
    sl_thread workers[SL_MAX_THREADS];

    /* Hints for threads that spin, which read them without the lock. */
    _Alignas(SL_CACHE_LINE) atomic_uint news; /* changes whenever work is published */
    atomic_uint loops_running;
} sl_pool;

/* Starts no thread. In a forked child, this is also how the parent's pool is forgotten. */
void sl_pool_init(sl_pool *pool, unsigned threads);

/* No worker starts from now on if there are `count`, which is at least 1. Returns how many have. */
unsigned sl_pool_limit_workers(sl_pool *pool, unsigned count);
unsigned sl_pool_worker_count(sl_pool *pool);

/* Makes sure of one worker, so that every task submitted from now on will run. Fails once
 * the pool has been stopped. */
sl_status sl_pool_start(sl_pool *pool);

/* Runs what is queued, then joins the workers. Not from a seat. */
void sl_pool_stop(sl_pool *pool);

/* From any thread. The task runs exactly once, unless it is withdrawn. */
void sl_pool_submit(sl_pool *pool, sl_task *task);

/* Takes back a task that is waiting for a seat. False if it is not in the queue. */
bool sl_pool_withdraw(sl_pool *pool, sl_task *task);

typedef void sl_tile_function(void *context, size_t index, unsigned seat);

/* Calls `function` for each index below `count`, on the caller's `seat` and any that are idle, and
 * returns when all have ended. It never waits for a thread that has not joined in. */
void sl_pool_loop(sl_pool *pool, unsigned seat, const void *owner, size_t count,
                  sl_tile_function *function, void *context);

/* The same on at most `width` seats, fewer than the pool has, which `function` is given as numbers
 * below that. */
void sl_pool_loop_narrow(sl_pool *pool, unsigned width, const void *owner, size_t count,
                         sl_tile_function *function, void *context);

/* A caller that works only on tasks and loops whose `owner` is this guest, so that another run
 * cannot hold it up. */
typedef struct sl_guest {
    bool dismissed; /* under the pool's lock */
    sl_condition woken;
} sl_guest;

void sl_guest_init(sl_guest *guest);

/* Runs `first` and what follows from it, until the guest is dismissed or finds nothing to do. If no
 * seat is free, `first` is queued instead. */
void sl_pool_visit(sl_pool *pool, sl_guest *guest, sl_task *first);

/* Sleeps until the guest is dismissed (true) or the deadline passes. */
bool sl_pool_await(sl_pool *pool, sl_guest *guest, int64_t deadline);

/* From any thread. The guest may be gone as soon as this returns. */
void sl_pool_dismiss(sl_pool *pool, sl_guest *guest);

/* Whether the calling thread holds a seat in any pool. It must not block if so. */
bool sl_pool_is_computing(void);

#endif
