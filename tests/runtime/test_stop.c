/* Callbacks, stopping, and the ways in which a Runtime ends. */
#include <stdio.h>
#include <stdlib.h>

#include "base/os/thread.h"
#include "support/check.h"
#include "support/process.h"
#include "support/stage.h"

static stage the;

static void use_the_whole_api(answer *self, sl_run *run) {
    sl_model *model = the.models[STAGE_PRODUCT];
    sl_run *next = NULL;
    REQUIRE(!sl_run_wait(run, -1) && !sl_run_cancel(run));
    sl_value_release(sl_run_take_output(run, 0));
    REQUIRE(stage_stats(&the).runs == 1);
    REQUIRE(stage_computes_product(&the, model));
    REQUIRE(!stage_submit(&the, model, STAGE_PLAIN, self->context, &next) &&
            !sl_run_wait(next, -1));
    sl_run_release(next);
    sl_model_trim(model);
    REQUIRE(!sl_model_evict(model, NULL, NULL));
    REQUIRE(code_of(sl_runtime_stop(the.runtime, SL_STOP_DRAIN, NULL, NULL)) == SL_CODE_STATE);
    REQUIRE(!sl_resource_register(SL_SCOPE_THREAD, free, NULL, NULL));
}

/* Each of these calls takes one of the library's locks, so it hangs if the callback has it. */
static void a_callback_holds_no_lock_and_no_seat_and_may_call_the_api(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){.threads = 1, .max_active = 1});
    answer second = ANSWER_INITIALIZER;
    answer first = {.then = use_the_whole_api, .context = &second, .calls = LATCH_INITIALIZER};
    assert_ok(stage_submit(&the, the.models[STAGE_PRODUCT], STAGE_PLAIN, &first, NULL));
    assert_int_equal(answer_await(&second), SL_CODE_OK);
    assert_true(first.order < second.order);
    assert_ok(
        stage_run(&the, the.models[STAGE_HOOK], STAGE_PLAIN)); /* the refused stop did nothing */
    stage_close(&the);
}

static sl_run *unfinished;

static sl_status try_to_block(stage *self) {
    REQUIRE(code_of(stage_run(self, self->models[STAGE_PRODUCT], STAGE_PLAIN)) == SL_CODE_STATE);
    REQUIRE(code_of(sl_run_wait(unfinished, -1)) == SL_CODE_STATE);
    REQUIRE(code_of(sl_run_wait(unfinished, 0)) == SL_CODE_BUSY);
    REQUIRE(code_of(sl_runtime_stop(self->runtime, SL_STOP_CANCEL, NULL, NULL)) == SL_CODE_STATE);
    return stage_submit(self, self->models[STAGE_PRODUCT], STAGE_PLAIN, NULL, NULL);
}

static void try_to_block_in_deleter(void *done) {
    REQUIRE(!try_to_block(&the));
    latch_raise(done);
}

static bool try_to_block_when_asked(void *context) {
    (void)context;
    REQUIRE(!try_to_block(&the));
    return true;
}

static void blocking_where_it_could_deadlock_is_an_error(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){.max_active = 2});
    the.hook = try_to_block;
    assert_ok(stage_submit(&the, the.models[STAGE_PENDING], STAGE_PLAIN, NULL, &unfinished));
    assert_ok(stage_run(&the, the.models[STAGE_HOOK], STAGE_PLAIN));

    latch done = LATCH_INITIALIZER;
    sl_buffer *buffer = NULL;
    assert_ok(sl_buffer_wrap(the.runtime, 0, &done, 1, try_to_block_in_deleter, &done, &buffer));
    sl_buffer_release(buffer);
    latch_await(&done, 1);

    assert_ok(stage_submit(&the, the.models[STAGE_PENDING], STAGE_PLAIN, NULL, NULL));
    latch_await(&the.entered, 2);
    sl_run_options asking = {.interrupted = try_to_block_when_asked};
    assert_fails(stage_run(&the, the.models[STAGE_PRODUCT], asking), SL_CODE_CANCELLED,
                 "interrupted");
    stage_finish(&the);
    stage_finish(&the);
    sl_run_release(unfinished);
    stage_close(&the);
}

static void hold_callbacks(answer *self, sl_run *run) {
    (void)self, (void)run;
    latch_raise(&the.entered);
    latch_await(&the.gate, 1);
}

enum {
    HELD,    /* its callback is running */
    ENDED,   /* its callback is queued */
    ACTIVE,  /* inside its operator */
    WAITING, /* for its turn */
    EVICT,
    REQUESTS
};

static answer replies[REQUESTS];

static void put_requests_in_every_phase(void) {
    stage_open(&the, (sl_runtime_options){.max_active = 1});
    for (size_t i = 0; i < REQUESTS; i++) {
        replies[i] =
            (answer){.then = i == HELD ? hold_callbacks : NULL, .calls = LATCH_INITIALIZER};
        sl_model *model = the.models[i == ACTIVE ? STAGE_PENDING : STAGE_HOOK];
        assert_ok(i == EVICT ? sl_model_evict(model, answer_record, &replies[i])
                             : stage_submit(&the, model, STAGE_PLAIN, &replies[i], NULL));
    }
    latch_await(&the.entered, 2);
}

/* Lets the work go on, once whoever ends the Runtime has had to wait for it. */
static void let_go_after(const char *waiter) {
    await_threads_asleep(waiter);
    assert_int_equal(count_threads(waiter), 1);
    stage_finish(&the);
    latch_raise(&the.gate);
}

static void require_all_answered(sl_stop_mode mode) {
    for (size_t i = 0; i < REQUESTS; i++) {
        bool cancelled = mode == SL_STOP_CANCEL && (i == ACTIVE || i == WAITING);
        REQUIRE(latch_count(&replies[i].calls) == 1);
        REQUIRE(replies[i].code == (cancelled ? SL_CODE_CANCELLED : SL_CODE_OK));
    }
}

static void assert_refuses_everything(void) {
    sl_model *model = the.models[STAGE_PRODUCT];
    temporary file = stage_file(STAGE_PRODUCT);
    assert_fails(stage_run(&the, model, STAGE_PLAIN), SL_CODE_STATE, "the Runtime has");
    assert_fails(stage_submit(&the, model, STAGE_PLAIN, NULL, NULL), SL_CODE_STATE,
                 "the Runtime has");
    assert_fails(sl_model_evict(model, NULL, NULL), SL_CODE_STATE, "the Runtime has");
    assert_fails(sl_model_load(the.runtime, file.path, NULL, &model), SL_CODE_STATE, "stopped");
    assert_fails(sl_runtime_load(the.runtime, &(sl_model_source){.path = file.path}, 1, NULL, NULL,
                                 NULL, &model),
                 SL_CODE_STATE, "the Runtime has");
    assert_int_equal(remove(file.path), 0);
}

static void *stop_and_check(void *mode) {
    REQUIRE(!sl_runtime_stop(the.runtime, *(sl_stop_mode *)mode, NULL, NULL));
    require_all_answered(*(sl_stop_mode *)mode);
    return NULL;
}

static void a_blocking_stop_returns_after_every_callback(void **state) {
    (void)state;
    for (sl_stop_mode mode = SL_STOP_DRAIN; mode <= SL_STOP_CANCEL; mode++) {
        put_requests_in_every_phase();
        sl_thread thread;
        await_threads_asleep("sluice");
        assert_ok(sl_thread_start(&thread, "stopper", stop_and_check, &mode));
        let_go_after("stopper");
        sl_thread_join(thread);
        assert_refuses_everything();
        stage_close(&the);
    }
}

static void a_stop_with_a_callback_returns_at_once_and_is_answered_last(void **state) {
    (void)state;
    for (sl_stop_mode mode = SL_STOP_DRAIN; mode <= SL_STOP_CANCEL; mode++) {
        put_requests_in_every_phase();
        answer stops[2] = {ANSWER_INITIALIZER, ANSWER_INITIALIZER};
        assert_ok(sl_runtime_stop(the.runtime, SL_STOP_DRAIN, answer_record, &stops[0]));
        assert_ok(sl_runtime_stop(the.runtime, mode, answer_record, &stops[1]));
        assert_refuses_everything();
        let_go_after("sluice-callback");
        assert_int_equal(answer_await(&stops[1]), SL_CODE_OK);
        require_all_answered(mode);
        for (size_t i = 0; i < REQUESTS; i++) {
            assert_true(replies[i].order < stops[0].order);
        }
        stage_close(&the);
    }
}

static void *release_and_check(void *unused) {
    stage_release_handles(&the);
    require_all_answered(SL_STOP_DRAIN);
    return unused;
}

static void the_last_release_waits_for_work_in_flight_and_ends_the_threads(void **state) {
    (void)state;
    put_requests_in_every_phase();
    await_threads_asleep("sluice");
    sl_thread thread;
    assert_ok(sl_thread_start(&thread, "closer", release_and_check, NULL));
    let_go_after("closer");
    sl_thread_join(thread);
    assert_int_equal(count_threads("sluice"), 0);
    stage_close(&the);
}

static void *run_pending(void *model) {
    return stage_run(&the, model, STAGE_PLAIN);
}

static void *release_handles(void *unused) {
    stage_release_handles(&the);
    return unused;
}

static void every_handle_may_be_released_under_a_blocking_run(void **state) {
    (void)state;
    for (int round = 0; round < 20; round++) {
        stage_open(&the, (sl_runtime_options){0});
        sl_thread caller, closer;
        assert_ok(sl_thread_start(&caller, "caller", run_pending, the.models[STAGE_PENDING]));
        latch_await(&the.entered, 1);
        assert_ok(sl_thread_start(&closer, "closer", release_handles, NULL));
        await_threads_asleep("closer");
        stage_finish(&the);
        void *status = NULL;
        pthread_join(caller, &status);
        assert_ok(status);
        sl_thread_join(closer);
        stage_close(&the);
    }
}

static sl_status release_in_operator(stage *self) {
    latch_await(&self->gate, 1);
    stage_release_handles(self);
    latch_raise(&self->entered);
    return SL_OK;
}

static void release_in_callback(answer *self, sl_run *run) {
    (void)self, (void)run;
    release_in_operator(&the);
}

static void release_in_deleter(void *context) {
    release_in_operator(context);
}

static void the_last_handle_may_go_in_an_operator_a_callback_or_a_deleter(void **state) {
    (void)state;
    for (int round = 0; round < 30; round++) {
        stage_open(&the, (sl_runtime_options){0});
        the.hook = round % 3 == 0 ? release_in_operator : NULL;
        answer first = {.then = round % 3 == 1 ? release_in_callback : NULL,
                        .calls = LATCH_INITIALIZER};
        answer second = ANSWER_INITIALIZER;
        sl_buffer *buffer = NULL;
        assert_ok(sl_buffer_wrap(the.runtime, 0, &the, 1,
                                 round % 3 == 2 ? release_in_deleter : NULL, &the, &buffer));
        assert_ok(stage_submit(&the, the.models[STAGE_HOOK], STAGE_PLAIN, &first, NULL));
        assert_ok(stage_submit(&the, the.models[STAGE_PRODUCT], STAGE_PLAIN, &second, NULL));
        sl_buffer_release(buffer);
        latch_raise(&the.gate);
        latch_await(&the.entered, 1);
        assert_int_equal(answer_await(&first), SL_CODE_OK);
        assert_int_equal(answer_await(&second), SL_CODE_OK);
        if (round % 2) {
            sl_teardown(); /* races with the Runtime's ending itself */
        } else {
            await_no_threads("sluice");
        }
        assert_int_equal(count_threads("sluice"), 0);
        stage_close(&the);
    }
}

static void *tear_down_and_check(void *unused) {
    sl_teardown();
    require_all_answered(SL_STOP_CANCEL);
    return unused;
}

static void teardown_cancels_answers_and_leaves_handles_that_give_errors(void **state) {
    (void)state;
    put_requests_in_every_phase();
    await_threads_asleep("sluice");
    sl_thread thread;
    assert_ok(sl_thread_start(&thread, "teardown", tear_down_and_check, NULL));
    let_go_after("teardown");
    sl_thread_join(thread);
    assert_refuses_everything();
    assert_fails(sl_runtime_stop(the.runtime, SL_STOP_DRAIN, answer_record, NULL), SL_CODE_STATE,
                 "shut down");
    assert_int_equal(count_threads("sluice"), 0);
    stage_close(&the);
}

static atomic_size_t accepted, answered;

static void count_answer(void *context, sl_run *run, sl_status status) {
    (void)context, (void)run, (void)status;
    answered++;
}

static void *submit_until_refused(void *started) {
    sl_submission submission = {.size = sizeof submission,
                                .inputs = &(sl_input){"x", the.x},
                                .input_count = 1,
                                .callback = count_answer};
    for (sl_code code = SL_CODE_OK; code != SL_CODE_STATE; latch_raise(started)) {
        code = code_of(sl_model_submit(the.models[STAGE_HOOK], &submission, NULL, NULL));
        accepted += code == SL_CODE_OK;
        sl_status_release(stage_run(&the, the.models[STAGE_HOOK], STAGE_PLAIN));
    }
    return NULL;
}

static void a_stop_or_teardown_that_races_with_submitters_drops_no_callback(void **state) {
    (void)state;
    for (size_t round = 0; round < 45; round++) {
        stage_open(&the, (sl_runtime_options){.max_waiting = 4});
        latch started = LATCH_INITIALIZER;
        sl_thread threads[3];
        for (size_t i = 0; i < 3; i++) {
            assert_ok(sl_thread_start(&threads[i], "submitter", submit_until_refused, &started));
        }
        latch_await(&started, round);
        if (round % 3 == 2) {
            sl_teardown();
        } else {
            assert_ok(sl_runtime_stop(the.runtime, (sl_stop_mode)(round % 3), NULL, NULL));
        }
        size_t answered_by_then = answered;
        for (size_t i = 0; i < 3; i++) {
            sl_thread_join(threads[i]);
        }
        assert_int_equal(answered_by_then, accepted);
        stage_close(&the);
        assert_int_equal(count_threads("sluice"), 0);
    }
}

/* So many that the threads spend their time between searching the registry and adding to it. */
enum {
    NAMES = 1000
};

static void *register_every_name(void *added) {
    latch_raise(&the.gate);
    latch_await(&the.gate, 4);
    for (int i = 0; i < NAMES; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "Op%d", i);
        sl_operator definition = {.size = sizeof definition, .name = name, .domain = "race"};
        sl_code code = code_of(sl_runtime_add_operator(the.runtime, &definition));
        REQUIRE(code == SL_CODE_OK || code == SL_CODE_ARGUMENT);
        *(atomic_int *)added += code == SL_CODE_OK;
        if (i % 100 == 0) { /* searches the same registry, without its lock */
            sl_run_options options = {.executor = name};
            REQUIRE(code_of(stage_run(&the, the.models[STAGE_HOOK], options)) == SL_CODE_ARGUMENT);
        }
    }
    return NULL;
}

static void of_threads_that_register_one_name_exactly_one_succeeds(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){0});
    atomic_int added = 0;
    sl_thread threads[4];
    for (size_t i = 0; i < 4; i++) {
        assert_ok(sl_thread_start(&threads[i], "registrar", register_every_name, &added));
    }
    for (size_t i = 0; i < 4; i++) {
        sl_thread_join(threads[i]);
    }
    assert_int_equal(added, NAMES);
    stage_close(&the);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_callback_holds_no_lock_and_no_seat_and_may_call_the_api),
        cmocka_unit_test(blocking_where_it_could_deadlock_is_an_error),
        cmocka_unit_test(a_blocking_stop_returns_after_every_callback),
        cmocka_unit_test(a_stop_with_a_callback_returns_at_once_and_is_answered_last),
        cmocka_unit_test(the_last_release_waits_for_work_in_flight_and_ends_the_threads),
        cmocka_unit_test(every_handle_may_be_released_under_a_blocking_run),
        cmocka_unit_test(the_last_handle_may_go_in_an_operator_a_callback_or_a_deleter),
        cmocka_unit_test(teardown_cancels_answers_and_leaves_handles_that_give_errors),
        cmocka_unit_test(a_stop_or_teardown_that_races_with_submitters_drops_no_callback),
        cmocka_unit_test(of_threads_that_register_one_name_exactly_one_succeeds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
