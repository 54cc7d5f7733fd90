/* Seats, the task queue and parallel loops, under one lock that is never held while computing. */
#include "task/pool.h"

#include <stdio.h>

/* Longer than the gap between two steps of a run. */
#define IDLE_SPIN (100 * SL_MICROSECOND)

/* Most waits between steps end within this, sooner than a system call could. */
#define GREEDY_SPIN (10 * SL_MICROSECOND)

/* Where there are more threads than CPUs no move helps, and this keeps moves from costing much. */
#define MOVE_INTERVAL (10 * SL_MILLISECOND)

/* While another thread is in the last tile of a loop, the next step is at most one tile away. */
#define TILE_SPIN (2 * SL_MILLISECOND)

enum {
    MAX_LANES = 32
}; /* 2 KiB of stack */

/* A share of a loop's tiles. Each seat starts on its own lane and then takes from the others, so
 * from one step to the next a thread tends to get the rows that are in its cache. */
typedef struct lane {
    _Alignas(SL_CACHE_LINE) atomic_size_t next;
    size_t end;
} lane;

/* Lives on its caller's stack. */
typedef struct loop {
    lane lanes[MAX_LANES];
    size_t lane_count;
    sl_tile_function *function;
    void *context;
    const void *owner;
    int cpu;        /* its caller's */
    bool is_narrow; /* each helper goes by the number of the vacancy that it fills */

    /* Under the pool's lock. */
    sl_link link;
    size_t vacancies; /* helpers it can still use; counted in the pool's demand */
    bool caller_sleeps;
    atomic_uint helpers; /* the caller may return as soon as it sees 0 */
} loop;

static _Thread_local bool computing;

static void *worker_main(void *argument);

void sl_pool_init(sl_pool *pool, unsigned threads) {
    *pool = (sl_pool){.threads = threads, .free_count = threads, .most_workers = threads};
    sl_mutex_init(&pool->lock);
    sl_condition_init(&pool->work_came);
    sl_condition_init(&pool->helper_left);
    sl_link_init(&pool->loops);
    for (unsigned i = 0; i < threads; i++) {
        pool->free_seats[i] = (unsigned char)(threads - 1 - i);
    }
}

unsigned sl_pool_limit_workers(sl_pool *pool, unsigned count) {
    sl_lock(&pool->lock);
    pool->most_workers = count;
    unsigned started = pool->worker_count;
    sl_unlock(&pool->lock);
    return started;
}

unsigned sl_pool_worker_count(sl_pool *pool) {
    sl_lock(&pool->lock);
    unsigned started = pool->worker_count;
    sl_unlock(&pool->lock);
    return started;
}

bool sl_pool_is_computing(void) {
    return computing;
}

static sl_status add_worker(sl_pool *pool) {
    SL_ASSERT_HELD(&pool->lock);
    char name[24];
    (void)snprintf(name, sizeof name, "sluice-pool-%u", pool->worker_count);
    SL_TRY(sl_thread_start(&pool->workers[pool->worker_count], name, worker_main, pool));
    pool->worker_count++;
    pool->starting++;
    return SL_OK;
}

/* Restores the invariant: a worker is on its way for each piece of work that has a free seat. */
static void summon(sl_pool *pool) {
    SL_ASSERT_HELD(&pool->lock);
    while (pool->starting + pool->spinning + pool->waking <
           sl_size_min(pool->demand, pool->free_count)) {
        if (pool->sleeping > 0) {
            pool->sleeping--;
            pool->waking++;
            sl_wake_one(&pool->work_came);
            continue;
        }
        if (pool->worker_count >= pool->most_workers || pool->stopping) {
            return;
        }
        sl_status refused = add_worker(pool);
        if (refused) { /* the workers we have will get to it */
            sl_status_release(refused);
            return;
        }
    }
}

static void publish_and_unlock(sl_pool *pool, size_t demand) {
    pool->demand += demand;
    summon(pool);
    atomic_fetch_add_explicit(&pool->news, 1, memory_order_relaxed);
    sl_unlock(&pool->lock);
}

static unsigned take_seat(sl_pool *pool) {
    SL_ASSERT_HELD(&pool->lock);
    computing = true;
    return pool->free_seats[--pool->free_count];
}

static void leave_seat(sl_pool *pool, unsigned seat) {
    SL_ASSERT_HELD(&pool->lock);
    computing = false;
    pool->free_seats[pool->free_count++] = (unsigned char)seat;
}

static void run_tiles(loop *work, unsigned seat) {
    for (size_t i = 0; i < work->lane_count; i++) {
        lane *from = &work->lanes[(seat + i) % work->lane_count];
        while (atomic_load_explicit(&from->next, memory_order_relaxed) < from->end) {
            size_t index = atomic_fetch_add_explicit(&from->next, 1, memory_order_relaxed);
            if (index < from->end) {
                work->function(work->context, index, seat);
            }
        }
    }
}

static void fill_vacancies(sl_pool *pool, loop *work, size_t count) {
    SL_ASSERT_HELD(&pool->lock);
    pool->demand -= count;
    work->vacancies -= count;
    if (work->vacancies == 0) {
        sl_link_remove(&work->link);
    }
}

/* A kernel may wake a worker on the CPU of the thread that woke it, and take a large part of a
 * second to part them. Only our own threads are moved, never a guest. */
static void step_aside(const loop *work) {
    static _Thread_local int64_t next_move;
    if (sl_current_cpu() == work->cpu && sl_now() >= next_move) {
        sl_leave_cpu(work->cpu);
        next_move = sl_now() + MOVE_INTERVAL;
    }
}

static void help(sl_pool *pool, loop *work, unsigned seat, bool is_worker) {
    seat = work->is_narrow ? (unsigned)work->vacancies : seat;
    fill_vacancies(pool, work, 1);
    atomic_fetch_add_explicit(&work->helpers, 1, memory_order_relaxed);
    sl_unlock(&pool->lock);
    if (is_worker) {
        step_aside(work);
    }
    run_tiles(work, seat);
    sl_lock(&pool->lock);
    fill_vacancies(pool, work, work->vacancies); /* every tile is claimed */
    if (work->caller_sleeps) {
        sl_wake_all(&pool->helper_left);
    }
    atomic_fetch_sub_explicit(&work->helpers, 1, memory_order_release);
}

/* Does one piece of `guest`'s work, or of anyone's if that is NULL, unlocking meanwhile. Tasks come
 * before loops: a branch of its own keeps a thread busy for longer than a share of a step. */
static bool work_once(sl_pool *pool, unsigned seat, const sl_guest *guest) {
    SL_ASSERT_HELD(&pool->lock);
    sl_task *previous = NULL;
    for (sl_task *task = pool->tasks.first; task; previous = task, task = task->next) {
        if (!guest || task->owner == guest) {
            sl_tasks_take(&pool->tasks, previous);
            pool->demand--;
            sl_unlock(&pool->lock);
            task->run(task, seat);
            sl_lock(&pool->lock);
            return true;
        }
    }
    SL_EACH_LINK(link, &pool->loops) {
        loop *work = SL_CONTAINER_OF(link, loop, link);
        if (!guest || work->owner == guest) {
            help(pool, work, seat, !guest);
            return true;
        }
    }
    return false;
}

/* One turn of a spin. On a busy machine, the thread that we wait for may be waiting for our CPU. */
static void spin_once(int64_t spun) {
    if (spun < GREEDY_SPIN) {
        sl_relax();
    } else {
        sl_yield();
    }
}

/* Unlocks, and spins until there is news (true) or none is likely soon. */
static bool spin_for_news(sl_pool *pool) {
    unsigned seen = atomic_load_explicit(&pool->news, memory_order_relaxed);
    sl_unlock(&pool->lock);
    int64_t start = sl_now();
    int64_t give_up = start + IDLE_SPIN;
    for (int64_t now = start; now < give_up; now = sl_now()) {
        if (atomic_load_explicit(&pool->news, memory_order_relaxed) != seen) {
            break;
        }
        if (atomic_load_explicit(&pool->loops_running, memory_order_relaxed) > 0) {
            give_up = sl_min(now + IDLE_SPIN, start + TILE_SPIN);
        }
        spin_once(now - start);
    }
    sl_lock(&pool->lock);
    return atomic_load_explicit(&pool->news, memory_order_relaxed) != seen;
}

static void sleep_until_summoned(sl_pool *pool) {
    pool->sleeping++;
    do {
        sl_wait(&pool->work_came, &pool->lock, SL_NEVER);
    } while (pool->waking == 0);
    pool->waking--;
}

static void *worker_main(void *argument) {
    sl_pool *pool = argument;
    sl_lock(&pool->lock);
    pool->starting--;
    for (bool hopeful = true;;) {
        if (pool->demand > 0 && pool->free_count > 0) {
            unsigned seat = take_seat(pool);
            while (work_once(pool, seat, NULL)) {
            }
            leave_seat(pool, seat);
            hopeful = true;
        } else if (pool->stopping) {
            break;
        } else if (hopeful && pool->spinning < pool->free_count) {
            pool->spinning++;
            hopeful = spin_for_news(pool);
            pool->spinning--;
        } else {
            sleep_until_summoned(pool);
            hopeful = true;
        }
    }
    sl_unlock(&pool->lock);
    return NULL;
}

sl_status sl_pool_start(sl_pool *pool) {
    sl_lock(&pool->lock);
    sl_status status = SL_OK;
    if (pool->stopping) {
        status = sl_fail(SL_CODE_STATE, "the Runtime has shut down");
    } else if (pool->worker_count == 0) {
        status = add_worker(pool);
    }
    sl_unlock(&pool->lock);
    return status;
}

void sl_pool_stop(sl_pool *pool) {
    sl_lock(&pool->lock);
    pool->stopping = true;
    pool->waking += pool->sleeping;
    pool->sleeping = 0;
    unsigned count = pool->worker_count;
    pool->worker_count = 0;
    sl_wake_all(&pool->work_came);
    publish_and_unlock(pool, 0);
    for (unsigned i = 0; i < count; i++) {
        sl_thread_join(pool->workers[i]);
    }
}

void sl_pool_submit(sl_pool *pool, sl_task *task) {
    sl_lock(&pool->lock);
    sl_tasks_push(&pool->tasks, task);
    publish_and_unlock(pool, 1);
}

bool sl_pool_withdraw(sl_pool *pool, sl_task *task) {
    sl_lock(&pool->lock);
    sl_task *previous = NULL;
    sl_task *each = pool->tasks.first;
    for (; each && each != task; each = each->next) {
        previous = each;
    }
    if (each) {
        sl_tasks_take(&pool->tasks, previous);
        pool->demand--;
    }
    sl_unlock(&pool->lock);
    return each != NULL;
}

static void await_helpers(sl_pool *pool, loop *work) {
    int64_t start = sl_now();
    while (atomic_load_explicit(&work->helpers, memory_order_acquire) > 0) {
        int64_t spun = sl_now() - start;
        if (spun < TILE_SPIN) {
            spin_once(spun);
            continue;
        }
        sl_lock(&pool->lock);
        work->caller_sleeps = true;
        while (atomic_load_explicit(&work->helpers, memory_order_acquire) > 0) {
            sl_wait(&pool->helper_left, &pool->lock, SL_NEVER);
        }
        sl_unlock(&pool->lock);
    }
}

static void lead_loop(sl_pool *pool, unsigned seat, unsigned seats, const void *owner, size_t count,
                      sl_tile_function *function, void *context) {
    size_t width = sl_size_min(count, seats);
    if (width <= 1) {
        for (size_t i = 0; i < count; i++) {
            function(context, i, seat);
        }
        return;
    }
    loop work; /* no initialiser: most lanes stay unused */
    work.lane_count = sl_size_min(width, MAX_LANES);
    work.function = function;
    work.context = context;
    work.owner = owner;
    work.cpu = sl_current_cpu();
    work.is_narrow = seats < pool->threads;
    work.vacancies = width - 1;
    work.caller_sleeps = false;
    atomic_init(&work.helpers, 0);
    for (size_t i = 0; i < work.lane_count; i++) {
        atomic_init(&work.lanes[i].next, count * i / work.lane_count);
        work.lanes[i].end = count * (i + 1) / work.lane_count;
    }

    sl_lock(&pool->lock);
    sl_link_insert_before(&pool->loops, &work.link);
    atomic_fetch_add_explicit(&pool->loops_running, 1, memory_order_relaxed);
    publish_and_unlock(pool, work.vacancies);
    run_tiles(&work, seat);
    sl_lock(&pool->lock);
    fill_vacancies(pool, &work, work.vacancies);
    sl_unlock(&pool->lock);
    await_helpers(pool, &work);
    atomic_fetch_sub_explicit(&pool->loops_running, 1, memory_order_relaxed);
}

void sl_pool_loop(sl_pool *pool, unsigned seat, const void *owner, size_t count,
                  sl_tile_function *function, void *context) {
    lead_loop(pool, seat, pool->threads, owner, count, function, context);
}

void sl_pool_loop_narrow(sl_pool *pool, unsigned width, const void *owner, size_t count,
                         sl_tile_function *function, void *context) {
    assert(width < pool->threads);
    lead_loop(pool, 0, width, owner, count, function, context);
}

void sl_guest_init(sl_guest *guest) {
    guest->dismissed = false;
    sl_condition_init(&guest->woken);
}

void sl_pool_visit(sl_pool *pool, sl_guest *guest, sl_task *first) {
    sl_lock(&pool->lock);
    if (pool->free_count == 0 || pool->tasks.first) { /* it must not overtake those that wait */
        sl_tasks_push(&pool->tasks, first);
        publish_and_unlock(pool, 1);
        return;
    }
    unsigned seat = take_seat(pool);
    sl_unlock(&pool->lock);
    first->run(first, seat);
    sl_lock(&pool->lock);
    /* With none of its own work at hand, it keeps the seat only while nobody else has a use for it.
     */
    while (!guest->dismissed &&
           (work_once(pool, seat, guest) || (pool->demand == 0 && spin_for_news(pool)))) {
    }
    leave_seat(pool, seat);
    summon(pool);
    sl_unlock(&pool->lock);
}

bool sl_pool_await(sl_pool *pool, sl_guest *guest, int64_t deadline) {
    sl_lock(&pool->lock);
    while (!guest->dismissed && sl_wait(&guest->woken, &pool->lock, deadline)) {
    }
    bool dismissed = guest->dismissed;
    sl_unlock(&pool->lock);
    return dismissed;
}

void sl_pool_dismiss(sl_pool *pool, sl_guest *guest) {
    sl_lock(&pool->lock);
    guest->dismissed = true;
    sl_wake_one(&guest->woken);
    publish_and_unlock(pool, 0);
}
