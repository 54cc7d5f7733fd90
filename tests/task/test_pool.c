/* The pool: seats, tasks, loops and guests. */
#include <sched.h>

#include "support/check.h"
#include "support/latch.h"
#include "support/process.h"
#include "task/pool.h"

enum {
    THREADS = 3,
    CALLERS = 8,
    MOST_TILES = 70
};

typedef struct job {
    sl_task task;
    sl_pool *pool;
    sl_guest guest;
    size_t tiles;
    int visits[MOST_TILES]; /* plain, so that the thread sanitizer checks the loop's ordering */
    latch started, gate, ended;
    pthread_t thread;
} job;

static void job_init(job *self, sl_pool *pool, void (*run)(sl_task *, unsigned)) {
    *self = (job){.task = {.run = run, .owner = &self->guest},
                  .pool = pool,
                  .started = LATCH_INITIALIZER,
                  .gate = LATCH_INITIALIZER,
                  .ended = LATCH_INITIALIZER};
    sl_guest_init(&self->guest);
}

static job *job_of(sl_task *task) {
    return SL_CONTAINER_OF(task, job, task);
}

static void note(sl_task *task, unsigned seat) {
    (void)seat;
    job_of(task)->thread = pthread_self();
    latch_raise(&job_of(task)->ended);
}

static void block(sl_task *task, unsigned seat) {
    latch_raise(&job_of(task)->started);
    latch_await(&job_of(task)->gate, 1);
    note(task, seat);
}

static void start(sl_pool *pool, unsigned threads) {
    sl_pool_init(pool, threads);
    assert_ok(sl_pool_start(pool));
}

/* No more than THREADS can be in here at once, if each has a seat below that to itself. */
static void count_tile(void *context, size_t index, unsigned seat) {
    static atomic_bool taken[THREADS];
    REQUIRE(seat < THREADS && sl_pool_is_computing());
    REQUIRE(!atomic_exchange_explicit(&taken[seat], true, memory_order_relaxed));
    ((job *)context)->visits[index]++;
    if (index % 16 == 0) {
        sched_yield();
    }
    atomic_store_explicit(&taken[seat], false, memory_order_relaxed);
}

static void loop_and_leave(sl_task *task, unsigned seat) {
    job *self = job_of(task);
    sl_pool_loop(self->pool, seat, task->owner, self->tiles, count_tile, self);
    for (size_t i = 0; i < MOST_TILES; i++) {
        REQUIRE(self->visits[i] == (i < self->tiles));
    }
    sl_pool_dismiss(self->pool, &self->guest);
}

static void *call_many_times(void *pool) {
    for (size_t tiles = 0; tiles <= MOST_TILES; tiles++) {
        job work;
        job_init(&work, pool, loop_and_leave);
        work.tiles = tiles;
        if (tiles % 3) {
            sl_pool_visit(pool, &work.guest, &work.task);
        } else {
            sl_pool_submit(pool, &work.task);
        }
        REQUIRE(sl_pool_await(pool, &work.guest, SL_NEVER) && !sl_pool_is_computing());
    }
    return NULL;
}

static void many_callers_share_the_seats_and_each_tile_runs_once(void **state) {
    (void)state;
    sl_pool pool;
    start(&pool, THREADS);
    pthread_t callers[CALLERS];
    for (size_t i = 0; i < CALLERS; i++) {
        assert_int_equal(pthread_create(&callers[i], NULL, call_many_times, &pool), 0);
    }
    for (size_t i = 0; i < CALLERS; i++) {
        pthread_join(callers[i], NULL);
    }
    assert_in_range(count_threads("sluice-pool"), 1, THREADS);
    sl_pool_stop(&pool);
    assert_int_equal(count_threads("sluice-pool"), 0);
}

static void meet(void *context, size_t index, unsigned seat) {
    (void)index, (void)seat;
    latch_raise(context);
    latch_await(context, THREADS);
}

static void loop_until_all_meet(sl_task *task, unsigned seat) {
    sl_pool_loop(job_of(task)->pool, seat, NULL, THREADS, meet, &job_of(task)->started);
    note(task, seat);
}

static void a_loop_gets_every_idle_seat_also_from_sleeping_workers(void **state) {
    (void)state;
    sl_pool pool;
    start(&pool, THREADS);
    for (int round = 0; round < 20; round++) {
        job work;
        job_init(&work, &pool, loop_until_all_meet);
        sl_pool_submit(&pool, &work.task);
        latch_await(&work.ended, 1);
        if (round % 2) {
            await_threads_asleep("sluice-pool");
        }
    }
    sl_pool_stop(&pool);
}

static void a_guest_works_on_its_own_thread_and_a_loop_waits_for_no_busy_seat(void **state) {
    (void)state;
    sl_pool pool;
    start(&pool, 2);
    job other, mine, looping;
    job_init(&other, &pool, block);
    job_init(&mine, &pool, note);
    job_init(&looping, &pool, loop_and_leave);
    looping.tiles = MOST_TILES;
    sl_pool_submit(&pool, &other.task);
    latch_await(&other.started, 1);

    sl_pool_visit(&pool, &mine.guest, &mine.task);
    assert_true(pthread_equal(mine.thread, pthread_self()));
    assert_false(sl_pool_await(&pool, &mine.guest, sl_now()));
    sl_pool_visit(&pool, &looping.guest, &looping.task);
    assert_true(sl_pool_await(&pool, &looping.guest, 0));
    latch_raise(&other.gate);
    sl_pool_stop(&pool);
}

static job strangers;

static void submit_a_strangers_task(sl_task *task, unsigned seat) {
    (void)seat;
    sl_pool_submit(job_of(task)->pool, &strangers.task);
}

static void a_guest_gives_up_its_seat_to_others_work_without_doing_it(void **state) {
    (void)state;
    sl_pool pool;
    start(&pool, 1);
    job mine;
    job_init(&mine, &pool, submit_a_strangers_task);
    job_init(&strangers, &pool, note);
    sl_pool_visit(&pool, &mine.guest, &mine.task);
    latch_await(&strangers.ended, 1);
    assert_false(pthread_equal(strangers.thread, pthread_self()));
    sl_pool_stop(&pool);
}

static void a_stop_runs_what_is_queued_but_not_what_was_withdrawn(void **state) {
    (void)state;
    sl_pool pool;
    start(&pool, 1);
    job first, queued[4];
    job_init(&first, &pool, block);
    sl_pool_submit(&pool, &first.task);
    latch_await(&first.started, 1);
    for (size_t i = 0; i < 4; i++) {
        job_init(&queued[i], &pool, note);
        sl_pool_visit(&pool, &queued[i].guest, &queued[i].task); /* no seat, so it is queued */
        assert_true(i != 2 || sl_pool_withdraw(&pool, &queued[2].task));
    }
    assert_true(sl_pool_withdraw(&pool, &queued[0].task));
    assert_false(sl_pool_withdraw(&pool, &queued[0].task));
    assert_false(sl_pool_withdraw(&pool, &first.task));
    latch_raise(&first.gate);
    sl_pool_stop(&pool);
    for (size_t i = 0; i < 4; i++) {
        assert_int_equal(latch_count(&queued[i].ended), i % 2);
    }
    assert_fails(sl_pool_start(&pool), SL_CODE_STATE, "shut down");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(many_callers_share_the_seats_and_each_tile_runs_once),
        cmocka_unit_test(a_loop_gets_every_idle_seat_also_from_sleeping_workers),
        cmocka_unit_test(a_guest_works_on_its_own_thread_and_a_loop_waits_for_no_busy_seat),
        cmocka_unit_test(a_guest_gives_up_its_seat_to_others_work_without_doing_it),
        cmocka_unit_test(a_stop_runs_what_is_queued_but_not_what_was_withdrawn),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
