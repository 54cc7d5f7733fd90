/* The device queue: admission, order, deadlines and cancelling. */
#include <sched.h>
#include <stdio.h>

#include "base/numbers.h"
#include "support/check.h"
#include "support/process.h"
#include "support/stage.h"

static stage the;

/* Starts a run of STAGE_BLOCK or STAGE_PENDING, and waits until it is inside its operator. */
static void occupy(stage_kind kind, answer *reply) {
    size_t entered = latch_count(&the.entered);
    assert_ok(stage_submit(&the, the.models[kind], STAGE_PLAIN, reply, NULL));
    latch_await(&the.entered, entered + 1);
}

static sl_status submit(sl_run_options options, answer *reply, sl_run **run) {
    return stage_submit(&the, the.models[STAGE_HOOK], options, reply, run);
}

static void a_run_has_an_id_at_once_and_one_callback_with_its_context(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){.max_active = 1});
    occupy(STAGE_PENDING, NULL);
    answer replies[2] = {ANSWER_INITIALIZER, ANSWER_INITIALIZER};
    sl_run *runs[2];
    uint64_t ids[2];
    for (size_t i = 0; i < 2; i++) {
        assert_ok(
            stage_submit(&the, the.models[STAGE_PRODUCT], STAGE_PLAIN, &replies[i], &runs[i]));
        ids[i] = sl_run_id(runs[i]);
    }
    assert_true(ids[0] != 0 && ids[0] != ids[1]);
    assert_fails(sl_run_wait(runs[0], 0.001), SL_CODE_BUSY, "not ended");
    assert_null(sl_run_take_output(runs[0], 0));
    stage_finish(&the);
    for (size_t i = 0; i < 2; i++) {
        assert_ok(sl_run_wait(runs[i], -1));
        assert_false(sl_run_cancel(runs[i]));
        sl_value *y = sl_run_take_output(runs[i], 0);
        assert_true(*(float *)sl_value_data(y) == STAGE_WIDTH - 1);
        assert_null(sl_run_take_output(runs[i], 0));
        sl_value_release(y);
        sl_run_release(runs[i]);
        assert_int_equal(answer_await(&replies[i]), SL_CODE_OK);
        assert_int_equal(replies[i].run_id, ids[i]);
        assert_string_equal(replies[i].thread, "sluice-callback");
    }
    assert_int_equal(count_threads("sluice-cpu"), 1);
    stage_close(&the);
}

static sl_status fail_hook(stage *self) {
    (void)self;
    return sl_status_create(SL_CODE_DEVICE, "on purpose");
}

static void a_failed_run_is_called_back_and_a_refused_one_is_not(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){0});
    the.hook = fail_hook;
    answer failed = ANSWER_INITIALIZER;
    answer refused = ANSWER_INITIALIZER;
    assert_ok(submit(STAGE_PLAIN, &failed, NULL));
    assert_fails(submit((sl_run_options){.executor = "none"}, &refused, NULL), SL_CODE_ARGUMENT,
                 "no executor");
    assert_fails(submit((sl_run_options){.timeout = -1}, &refused, NULL), SL_CODE_ARGUMENT, "");
    stage_close(&the);
    assert_int_equal(failed.code, SL_CODE_DEVICE);
    assert_int_equal(latch_count(&refused.calls), 0);
}

static void a_long_run_holds_up_no_run_load_or_evict(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){0});
    answer slow = ANSWER_INITIALIZER;
    answer quick = ANSWER_INITIALIZER;
    answer evicted = ANSWER_INITIALIZER;
    occupy(STAGE_BLOCK, &slow);
    temporary file = stage_file(STAGE_PRODUCT);
    sl_model *model = NULL;
    assert_ok(sl_runtime_load(the.runtime, &(sl_model_source){.path = file.path}, 1, NULL, NULL,
                              NULL, &model));
    assert_ok(stage_submit(&the, model, STAGE_PLAIN, &quick, NULL));
    assert_ok(sl_model_evict(model, answer_record, &evicted));
    assert_int_equal(answer_await(&quick), SL_CODE_OK);
    assert_int_equal(answer_await(&evicted), SL_CODE_OK);
    assert_int_equal(latch_count(&slow.calls), 0);
    latch_raise(&the.gate);
    sl_model_release(model);
    stage_close(&the);
    assert_int_equal(remove(file.path), 0);
}

enum {
    RANKED = 7
};

/* With a cap above 1, some of the runs are admitted, and wait for the only seat instead. */
static void check_order(unsigned cap, double ageing, const size_t expected[RANKED]) {
    static const int priorities[RANKED] = {5, 0, 5, -3, 0, 9, -3};
    stage_open(&the, (sl_runtime_options){.threads = 1, .max_active = cap, .ageing = ageing});
    occupy(STAGE_BLOCK, NULL);
    answer replies[RANKED];
    for (size_t i = 0; i < RANKED; i++) {
        replies[i] = (answer)ANSWER_INITIALIZER;
        assert_ok(submit((sl_run_options){.priority = priorities[i]}, &replies[i], NULL));
        await_threads_asleep("sluice"); /* which takes a millisecond at the least */
    }
    latch_raise(&the.gate);
    stage_close(&the);
    for (size_t i = 1; i < RANKED; i++) {
        assert_int_equal(replies[expected[i]].order, replies[expected[i - 1]].order + 1);
    }
}

static void waiting_runs_go_by_priority_with_ties_in_order(void **state) {
    (void)state;
    check_order(1, 1e6, (size_t[]){3, 6, 1, 4, 0, 2, 5});
}

static void admitted_runs_without_a_seat_give_way_to_more_urgent_ones(void **state) {
    (void)state;
    check_order(4, 1e6, (size_t[]){3, 6, 1, 4, 0, 2, 5});
}

static void a_run_that_has_waited_long_enough_is_not_passed(void **state) {
    (void)state;
    check_order(1, 1e-6, (size_t[]){0, 1, 2, 3, 4, 5, 6});
}

static void assert_load(unsigned active, unsigned waiting) {
    await_threads_asleep("sluice");
    assert_int_equal(stage_stats(&the).runs_active, active);
    assert_int_equal(stage_stats(&the).runs_waiting, waiting);
}

static void active_runs_are_capped_and_a_full_queue_refuses(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){.threads = 1, .max_active = 3, .max_waiting = 2});
    sl_model *model = the.models[STAGE_PENDING];
    for (int i = 0; i < 5; i++) {
        assert_ok(stage_submit(&the, model, STAGE_PLAIN, NULL, NULL));
    }
    answer refused = ANSWER_INITIALIZER;
    assert_fails(submit(STAGE_PLAIN, &refused, NULL), SL_CODE_BUSY, "the queue is full");
    assert_fails(stage_run(&the, model, STAGE_PLAIN), SL_CODE_BUSY, "the queue is full");
    assert_load(3, 2);
    assert_int_equal(latch_count(&the.entered), 3);
    stage_finish(&the);
    latch_await(&the.entered, 4);
    assert_load(3, 1);
    assert_ok(stage_submit(&the, model, STAGE_PLAIN, NULL, NULL));
    for (size_t finished = 1; finished < 6; finished++) {
        latch_await(&the.entered, finished + 1);
        stage_finish(&the);
    }
    stage_close(&the);
    assert_int_equal(latch_count(&refused.calls), 0);
}

static void *run_pending_at_priority_0(void *unused) {
    (void)unused;
    return stage_run(&the, the.models[STAGE_PENDING], STAGE_PLAIN);
}

static void a_blocking_run_waits_its_turn_among_the_submitted(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){.max_active = 1, .ageing = 1e6});
    occupy(STAGE_PENDING, NULL);
    pthread_t caller;
    assert_int_equal(pthread_create(&caller, NULL, run_pending_at_priority_0, NULL), 0);
    while (stage_stats(&the).runs_waiting == 0) {
        sched_yield();
    }
    answer before = ANSWER_INITIALIZER;
    answer after = ANSWER_INITIALIZER;
    assert_ok(submit((sl_run_options){.priority = 1}, &after, NULL));
    assert_ok(submit((sl_run_options){.priority = -1}, &before, NULL));
    stage_finish(&the);
    latch_await(&the.entered, 2);
    assert_load(1, 1);
    assert_int_equal(latch_count(&before.calls), 1);
    assert_int_equal(latch_count(&after.calls), 0);
    stage_finish(&the);
    void *status = NULL;
    pthread_join(caller, &status);
    assert_ok(status);
    stage_close(&the);
}

static bool always(void *context) {
    (void)context;
    return true;
}

/* The only thread is taken. With a cap of 1 the runs wait in the queue, otherwise for a seat. */
static void check_ending_before_the_start(unsigned max_active) {
    stage_open(&the, (sl_runtime_options){.threads = 1, .max_active = max_active});
    occupy(STAGE_BLOCK, NULL);
    answer patient = ANSWER_INITIALIZER;
    answer late[2] = {ANSWER_INITIALIZER, ANSWER_INITIALIZER};
    answer cancelled = ANSWER_INITIALIZER;
    sl_run *run = NULL;
    assert_ok(submit((sl_run_options){.timeout = 3600}, &patient, NULL));
    assert_ok(submit((sl_run_options){.timeout = 0.03}, &late[0], NULL));
    assert_ok(submit((sl_run_options){.timeout = 0.01}, &late[1], NULL));
    assert_ok(submit(STAGE_PLAIN, &cancelled, &run));
    assert_int_equal(answer_await(&late[0]), SL_CODE_DEADLINE);
    assert_int_equal(answer_await(&late[1]), SL_CODE_DEADLINE);
    assert_true(sl_run_cancel(run));
    assert_fails(sl_run_wait(run, 0), SL_CODE_CANCELLED, "cancelled");
    assert_int_equal(answer_await(&cancelled), SL_CODE_CANCELLED);
    sl_run_release(run);

    sl_model *model = the.models[STAGE_HOOK];
    assert_fails(stage_run(&the, model, (sl_run_options){.timeout = 0.01}), SL_CODE_DEADLINE, "");
    assert_fails(stage_run(&the, model, (sl_run_options){.interrupted = always}), SL_CODE_CANCELLED,
                 "interrupted");
    latch_raise(&the.gate);
    assert_int_equal(answer_await(&patient), SL_CODE_OK);
    assert_int_equal(stage_stats(&the).runs, 7);
    stage_close(&the);
}

static void a_waiting_run_can_be_cancelled_and_time_out(void **state) {
    (void)state;
    check_ending_before_the_start(1);
}

static void a_run_without_a_seat_can_be_cancelled_and_time_out(void **state) {
    (void)state;
    check_ending_before_the_start(8);
}

static void a_cancelled_run_ends_only_once_its_operator_has(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){0});
    sl_run *run = NULL;
    assert_ok(stage_submit(&the, the.models[STAGE_PENDING], STAGE_PLAIN, NULL, &run));
    latch_await(&the.entered, 1);
    assert_true(sl_run_cancel(run));
    assert_load(1, 0);
    stage_finish(&the);
    assert_fails(sl_run_wait(run, -1), SL_CODE_CANCELLED, "cancelled");
    assert_null(sl_run_take_output(run, 0));
    sl_run_release(run);
    stage_close(&the);
}

static void *submit_and_cancel(void *unused) {
    for (int i = 0; i < 300; i++) {
        answer reply = ANSWER_INITIALIZER;
        sl_run *run = NULL;
        sl_run_options options = {.priority = i % 3, .timeout = i % 4 ? 0 : 1e-6 * i};
        REQUIRE(stage_submit(&the, the.models[i % 2], options, &reply, &run) == SL_OK);
        if (i % 5 == 0) {
            sched_yield();
        }
        bool cancelled = i % 3 && sl_run_cancel(run);
        sl_code code = code_of(sl_run_wait(run, -1));
        sl_run_release(run);
        REQUIRE(answer_await(&reply) == code && cancelled == (code == SL_CODE_CANCELLED));
    }
    return unused;
}

static void cancel_tells_the_truth_whenever_it_comes(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){.threads = 2, .max_active = 3});
    pthread_t threads[5];
    for (size_t i = 0; i < SL_COUNT_OF(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, submit_and_cancel, NULL), 0);
    }
    for (size_t i = 0; i < SL_COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    assert_int_equal(stage_stats(&the).runs, 1500);
    assert_load(0, 0);
    stage_close(&the);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_has_an_id_at_once_and_one_callback_with_its_context),
        cmocka_unit_test(a_failed_run_is_called_back_and_a_refused_one_is_not),
        cmocka_unit_test(a_long_run_holds_up_no_run_load_or_evict),
        cmocka_unit_test(waiting_runs_go_by_priority_with_ties_in_order),
        cmocka_unit_test(admitted_runs_without_a_seat_give_way_to_more_urgent_ones),
        cmocka_unit_test(a_run_that_has_waited_long_enough_is_not_passed),
        cmocka_unit_test(active_runs_are_capped_and_a_full_queue_refuses),
        cmocka_unit_test(a_blocking_run_waits_its_turn_among_the_submitted),
        cmocka_unit_test(a_waiting_run_can_be_cancelled_and_time_out),
        cmocka_unit_test(a_run_without_a_seat_can_be_cancelled_and_time_out),
        cmocka_unit_test(a_cancelled_run_ends_only_once_its_operator_has),
        cmocka_unit_test(cancel_tells_the_truth_whenever_it_comes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
