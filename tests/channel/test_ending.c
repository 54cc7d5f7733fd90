/* Closing, releasing, stopping, forking and exiting, with work queued. */
#include <string.h>
#include <unistd.h>

#include "support/check.h"
#include "support/eager.h"

enum {
    LENGTH = 1 << 17
};

static const ramp plain = {LENGTH, 1, 0};
static desk the;
static sl_channel *channel;

static int open_desk(void **state) {
    (void)state;
    desk_open(&the, (sl_runtime_options){0}, (sl_channel_options){0});
    channel = the.channel;
    return 0;
}

static int close_desk(void **state) {
    (void)state;
    desk_close(&the);
    await_no_threads("sluice");
    return 0;
}

static sl_status count_call(stage *self) {
    latch_raise(&self->gate);
    return SL_OK;
}

/* Holds the worker. The stage's gate is raised if the result is computed. */
static sl_handle queue_work(void) {
    the.stage.hook = count_call;
    desk_hold(&the);
    sl_handle input = APPLY(channel, "Neg", put_ramp(channel, RAMP(LENGTH, -1)));
    return apply_one(channel, (sl_apply){CALL("Hook", input), .domain = "stage"});
}

static void *close_channel(void *unused) {
    pthread_setname_np(pthread_self(), "closer");
    latch_raise(&the.stage.entered);
    MUST(sl_channel_close(channel));
    REQUIRE(latch_count(&the.stage.gate) == 1);
    return unused;
}

static void every_close_waits_for_the_queue_and_later_calls_fail(void **state) {
    (void)state;
    sl_handle result = queue_work();
    pthread_t threads[2];
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, close_channel, NULL), 0);
    }
    latch_await(&the.stage.entered, 3);
    await_threads_asleep("closer");
    stage_finish(&the.stage);
    for (size_t i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
    }
    await_no_threads("sluice-chan");
    assert_fails(try_get(channel, result), SL_CODE_STATE, "closed");
    assert_fails(sl_channel_delete(channel, result), SL_CODE_STATE, "closed");
    assert_fails(sl_channel_sync(channel), SL_CODE_STATE, "closed");
    assert_ok(sl_channel_close(channel));
}

static void releasing_gives_back_all_memory_and_files(void **state) {
    (void)state;
    assert_ok(sl_runtime_set_memory(the.stage.runtime, 0));
    size_t used = stage_stats(&the.stage).memory_used;
    size_t descriptors = count_descriptors();
    sl_channel *own = open_channel(the.stage.runtime, (sl_channel_options){0});
    for (int64_t length = 1; length <= LENGTH; length *= 4) {
        sl_handle input = put_ramp(own, RAMP(length, 1));
        sl_handle result = advance(own, "Neg", APPLY(own, "Abs", input), 0);
        assert_ok(sl_channel_drop(own, result, NULL));
        assert_ok(sl_channel_swap_out(own, input));
        APPLY(own, "Not", APPLY(own, "NonZero", input));
    }
    sl_channel_release(own);
    assert_int_equal(stage_stats(&the.stage).memory_used, used);
    assert_int_equal(count_descriptors(), descriptors);
}

static void a_loan_outlasts_its_tensor_its_channel_and_the_runtimes_handle(void **state) {
    sl_handle tensor = APPLY(channel, "Abs", put_ramp(channel, plain));
    sl_array array;
    sl_loan *loan = NULL;
    assert_ok(sl_channel_borrow(channel, tensor, &array, &loan));
    assert_ok(sl_channel_swap_out(channel, tensor));
    assert_false(drop_now(channel, tensor));
    desk_close(&the);
    assert_true(ramp_matches(plain, array.data));
    sl_loan_release(loan);
    await_no_threads("sluice");
    open_desk(state);
}

static void release_channel(void *released) {
    sl_channel_release(channel);
    latch_raise(released);
}

static void release_inside_a_deleter(bool closes_first) {
    static float element;
    latch released = LATCH_INITIALIZER;
    sl_channel *other = open_channel(the.stage.runtime, (sl_channel_options){0});
    sl_array array = {.shape.dtype = SL_FLOAT32, .data = &element};
    assert_ok(sl_channel_wrap(other, &array, release_channel, &released, &(sl_handle){0}));
    queue_work();
    if (closes_first) {
        stage_finish(&the.stage);
        assert_ok(sl_channel_close(channel));
    }
    the.channel = NULL;
    sl_channel_release(other);
    latch_await(&released, 1);
    if (!closes_first) {
        stage_finish(&the.stage);
    }
    latch_await(&the.stage.gate, 1);
}

static void a_release_inside_a_deleter_returns_at_once_and_the_queue_still_runs(void **state) {
    (void)state;
    release_inside_a_deleter(false);
}

static void a_closed_channel_can_be_released_inside_a_deleter(void **state) {
    (void)state;
    release_inside_a_deleter(true);
}

static sl_status release_own_channel(stage *self) {
    sl_channel_release(channel);
    return count_call(self);
}

static void a_channel_can_be_released_inside_its_own_operator(void **state) {
    (void)state;
    queue_work();
    the.stage.hook = release_own_channel;
    the.channel = NULL;
    stage_finish(&the.stage);
    latch_await(&the.stage.gate, 1);
}

static void in_a_deleter(void (*deleter)(void *context), void *context) {
    static char byte;
    sl_buffer *buffer = NULL;
    MUST(sl_buffer_wrap(the.stage.runtime, 0, &byte, 1, deleter, context, &buffer));
    sl_buffer_release(buffer);
}

static void *tear_down(void *unused) {
    pthread_setname_np(pthread_self(), "ender");
    latch_raise(&the.stage.entered);
    sl_teardown();
    return unused;
}

static void release_during_product(void *ender, const sl_observed *step) {
    if (strcmp(step->type, "MatMul") != 0 || strcmp(step->node, "call") != 0) {
        return;
    }
    in_a_deleter(release_channel, &the.stage.gate);
    latch_await(&the.stage.gate, 1);
    if (ender) {
        REQUIRE(pthread_create(ender, NULL, tear_down, NULL) == 0);
        latch_await(&the.stage.entered, 1);
        await_threads_asleep("ender");
    }
}

/* A teardown begins too, on a new thread, unless `ender` is NULL. */
static void release_during_a_modules_call(pthread_t *ender) {
    sl_observer observer = {sizeof observer, ender, .operator_start = release_during_product};
    channel = open_channel(the.stage.runtime, (sl_channel_options){.observer = &observer});
    temporary file = stage_file(STAGE_PRODUCT);
    sl_module *module = NULL;
    assert_ok(sl_module_load(channel, file.path, NULL, &module));
    assert_int_equal(unlink(file.path), 0);
    sl_named_tensor input = {"x", put_noise(channel, INTEGERS(1, STAGE_WIDTH), 1)};
    sl_module_call call = {sizeof call, &input, .input_count = 1};
    assert_fails(sl_module_run(module, &call, &(sl_handle){0}), SL_CODE_STATE, "closed");
    sl_module_release(module);
}

static void a_release_inside_a_deleter_refuses_a_modules_call_that_has_begun(void **state) {
    (void)state;
    release_during_a_modules_call(NULL);
}

static void a_teardown_waits_for_a_release_that_was_left_to_the_worker(void **state) {
    (void)state;
    pthread_t ender;
    release_during_a_modules_call(&ender);
    pthread_join(ender, NULL);
}

static void release_once_teardown_waits(void *released) {
    latch_await(&the.stage.entered, 1);
    await_threads_asleep("ender");
    release_channel(released);
}

/* By then the teardown has found no work in progress, and waits only for the deleter. */
static void a_teardown_waits_for_a_release_that_a_deleter_begins_meanwhile(void **state) {
    (void)state;
    for (size_t round = 0; round < 20; round++) { /* the worker may be quick enough by chance */
        the.channel = NULL;
        in_a_deleter(release_once_teardown_waits, &the.stage.gate);
        pthread_t ender;
        assert_int_equal(pthread_create(&ender, NULL, tear_down, NULL), 0);
        pthread_join(ender, NULL);
        close_desk(NULL);
        open_desk(NULL);
    }
}

static void release_at_end(void *released, const sl_observed *step) {
    if (strcmp(step->node, "compute") == 0) {
        latch_await(&the.stage.entered, 1);
        release_channel(released);
    }
}

static void a_channel_can_be_released_by_its_observer_on_the_worker(void **state) {
    (void)state;
    sl_observer observer = {sizeof observer, &the.stage.gate, .operator_end = release_at_end};
    channel = open_channel(the.stage.runtime, (sl_channel_options){.observer = &observer});
    APPLY(channel, "Neg", put_ramp(channel, plain));
    latch_raise(&the.stage.entered);
    latch_await(&the.stage.gate, 1);
}

static void stop_with_work_queued(sl_stop_mode mode) {
    answer stopped = ANSWER_INITIALIZER;
    sl_handle earlier = APPLY(channel, "Neg", put_ramp(channel, plain));
    assert_true(drop_now(channel, earlier));
    sl_handle result = queue_work();
    assert_ok(sl_runtime_stop(the.stage.runtime, mode, answer_record, &stopped));
    assert_fails(try_apply(channel, (sl_apply){CALL("Neg", earlier)}, &(sl_handle){0}),
                 SL_CODE_STATE, "stopped");
    assert_int_equal(latch_count(&stopped.calls), 0);
    stage_finish(&the.stage);
    assert_int_equal(answer_await(&stopped), SL_CODE_OK);
    assert_int_equal(latch_count(&the.stage.gate), mode == SL_STOP_DRAIN);
    assert_int_equal(code_of(try_get(channel, result)),
                     mode == SL_STOP_DRAIN ? SL_CODE_OK : SL_CODE_CANCELLED);
    assert_true(holds_ramp(channel, earlier, RAMP(LENGTH, -1)));
}

static void a_stop_drains_the_queue_and_leaves_tensors_readable(void **state) {
    (void)state;
    stop_with_work_queued(SL_STOP_DRAIN);
}

static void a_stop_that_cancels_fails_what_is_queued(void **state) {
    (void)state;
    stop_with_work_queued(SL_STOP_CANCEL);
}

static void use_in_child(sl_handle inherited, sl_loan *loan, const void *lent) {
    sl_status status = try_get(channel, inherited);
    REQUIRE(strstr(sl_status_message(status), "fork") && code_of(status) == SL_CODE_STATE);
    REQUIRE(code_of(sl_channel_sync(channel)) == SL_CODE_STATE);
    REQUIRE(ramp_matches(plain, lent));
    sl_loan_release(loan);
    sl_channel *own = open_channel(the.stage.runtime, (sl_channel_options){0});
    REQUIRE(code_of(try_get(own, inherited)) == SL_CODE_ARGUMENT);
    sl_handle swapped = APPLY(own, "Neg", put_ramp(own, plain));
    MUST(sl_channel_swap_out(own, swapped));
    REQUIRE(settled_residence(own, swapped) == SL_RESIDENCE_ON_DISK);
    REQUIRE(holds_ramp(own, swapped, RAMP(LENGTH, -1)));
    sl_channel_release(own);
    MUST(sl_channel_close(channel));
    close_desk(NULL);
}

static void after_a_fork_old_channels_fail_in_the_child_and_new_ones_work(void **state) {
    (void)state;
    sl_handle swapped = put_ramp(channel, plain);
    assert_ok(sl_channel_swap_out(channel, swapped));
    sl_array array;
    sl_loan *loan = NULL;
    assert_ok(sl_channel_borrow(channel, put_ramp(channel, plain), &array, &loan));
    sl_handle result = queue_work();
    await_threads_asleep("sluice");
    pid_t child = fork();
    if (child == 0) {
        limit_child_life();
        if (!UNDER_THREAD_SANITIZER) { /* which cannot start threads after such a fork */
            use_in_child(swapped, loan, array.data);
        }
        _exit(0);
    }
    int status = await_child(child);
    stage_finish(&the.stage);
    sl_loan_release(loan);
    assert_int_equal(status, 0);
    assert_ok(try_get(channel, result));
    assert_true(holds_ramp(channel, swapped, plain));
}

/* Before a leak check, which would not look for the live tensors' failures in mapped pages. */
static void exit_with_thread_count(void *unused) {
    (void)unused;
    _exit((int)count_threads("sluice"));
}

static void *keep_issuing(void *unused) {
    sl_handle tensor = put_ramp(channel, plain);
    for (;;) {
        sl_status_release(
            try_apply(channel, (sl_apply){CALL("Tanh", tensor), .update = true}, &tensor));
        latch_raise(&the.stage.entered);
    }
    return unused;
}

/* The resource is older than the Runtime, so it ends after it. */
static int leave_work_at_exit(void) {
    limit_child_life();
    MUST(sl_resource_register(SL_SCOPE_GLOBAL, exit_with_thread_count, NULL, NULL));
    open_desk(NULL);
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, keep_issuing, NULL) == 0);
    latch_await(&the.stage.entered, 500);
    return 1;
}

static void exit_ends_the_worker_while_another_thread_fills_the_queue(void **state) {
    (void)state;
    char output[200];
    assert_int_equal(run_self("exit", output, sizeof output), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_desk, close_desk)

int main(int count, char **arguments) {
    if (count == 2 && strcmp(arguments[1], "exit") == 0) {
        return leave_work_at_exit();
    }
    const struct CMUnitTest tests[] = {
        TEST(every_close_waits_for_the_queue_and_later_calls_fail),
        TEST(releasing_gives_back_all_memory_and_files),
        TEST(a_loan_outlasts_its_tensor_its_channel_and_the_runtimes_handle),
        TEST(a_release_inside_a_deleter_returns_at_once_and_the_queue_still_runs),
        TEST(a_closed_channel_can_be_released_inside_a_deleter),
        TEST(a_channel_can_be_released_inside_its_own_operator),
        TEST(a_release_inside_a_deleter_refuses_a_modules_call_that_has_begun),
        TEST(a_teardown_waits_for_a_release_that_was_left_to_the_worker),
        TEST(a_teardown_waits_for_a_release_that_a_deleter_begins_meanwhile),
        TEST(a_channel_can_be_released_by_its_observer_on_the_worker),
        TEST(a_stop_drains_the_queue_and_leaves_tensors_readable),
        TEST(a_stop_that_cancels_fails_what_is_queued),
        TEST(after_a_fork_old_channels_fail_in_the_child_and_new_ones_work),
        TEST(exit_ends_the_worker_while_another_thread_fills_the_queue),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
