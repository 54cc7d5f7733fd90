/* A worker: one named thread, its queue and its alarm. */
#include <signal.h>
#include <stdlib.h>

#include "sluice/lifetime.h"
#include "support/check.h"
#include "support/latch.h"
#include "support/process.h"
#include "task/worker.h"

typedef struct job {
    sl_task task;
    latch *done;
    size_t place; /* among those that raise `done`, from 1 */
    int64_t time;
    sl_worker *worker;
    bool takes_signals;
} job;

static void note(sl_task *task, unsigned seat) {
    job *self = SL_CONTAINER_OF(task, job, task);
    REQUIRE(seat == SL_NO_SEAT);
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    self->takes_signals = !sigismember(&blocked, SIGINT);
    self->time = sl_now();
    self->worker = sl_worker_current();
    self->place = latch_raise(self->done);
}

static void tasks_run_in_order_on_a_named_thread_and_a_stop_drops_none(void **state) {
    (void)state;
    sl_worker worker;
    latch done = LATCH_INITIALIZER;
    job jobs[200];
    sl_worker_init(&worker, "sluice-with-a-long-name");
    assert_int_equal(count_threads("sluice"), 0);
    assert_ok(sl_worker_start(&worker));
    assert_ok(sl_worker_start(&worker));
    assert_int_equal(count_threads("sluice-with-a-l"), 1);
    for (size_t i = 0; i < SL_COUNT_OF(jobs); i++) {
        jobs[i] = (job){.task.run = note, .done = &done};
        sl_worker_post(&worker, &jobs[i].task);
    }
    sl_worker_stop(&worker);
    for (size_t i = 0; i < SL_COUNT_OF(jobs); i++) {
        assert_int_equal(jobs[i].place, i + 1);
        assert_ptr_equal(jobs[i].worker, &worker);
        assert_false(jobs[i].takes_signals);
    }
    assert_null(sl_worker_current());
    assert_fails(sl_worker_start(&worker), SL_CODE_STATE, "shut down");
    assert_false(sl_worker_start_and_post(&worker, &jobs[0].task));
    assert_int_equal(count_threads("sluice"), 0);
}

static void an_alarm_replaces_the_last_is_never_early_and_holds_up_no_stop(void **state) {
    (void)state;
    sl_worker worker;
    latch done = LATCH_INITIALIZER;
    job late = {.task.run = note, .done = &done};
    job soon = late;
    int64_t in_an_hour = sl_now() + 3600000 * SL_MILLISECOND;
    sl_worker_init(&worker, "sluice-alarm");
    assert_ok(sl_worker_start(&worker));
    sl_worker_set_alarm(&worker, &late.task, in_an_hour);
    await_threads_asleep("sluice-alarm");
    int64_t time = sl_now() + 5 * SL_MILLISECOND;
    sl_worker_set_alarm(&worker, &soon.task, time);
    latch_await(&done, 1);
    sl_worker_set_alarm(&worker, &late.task, in_an_hour);
    sl_worker_stop(&worker);
    assert_true(soon.time >= time);
    assert_int_equal(latch_count(&done), 1);
}

static void stop_and_free_own_worker(sl_task *task, unsigned seat) {
    sl_worker *worker = sl_worker_current();
    sl_worker_stop(worker);
    free(worker);
    note(task, seat);
}

static void a_task_may_free_its_worker_and_teardown_joins_the_thread(void **state) {
    (void)state;
    latch done = LATCH_INITIALIZER;
    job jobs[3];
    for (size_t i = 0; i < SL_COUNT_OF(jobs); i++) {
        sl_worker *worker = malloc(sizeof *worker);
        REQUIRE(worker);
        sl_worker_init(worker, "sluice-stray");
        jobs[i] = (job){.task.run = stop_and_free_own_worker, .done = &done};
        assert_true(sl_worker_start_and_post(worker, &jobs[i].task));
    }
    latch_await(&done, SL_COUNT_OF(jobs));
    sl_teardown();
    assert_int_equal(count_threads("sluice"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tasks_run_in_order_on_a_named_thread_and_a_stop_drops_none),
        cmocka_unit_test(an_alarm_replaces_the_last_is_never_early_and_holds_up_no_stop),
        cmocka_unit_test(a_task_may_free_its_worker_and_teardown_joins_the_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
