/* Gradients through the C API: from two threads, and while the channel ends. */
#include "support/check.h"
#include "support/eager.h"

enum {
    LENGTH = 1 << 13, /* too long to be computed on the caller */
    ROUNDS = 50
};

static desk the;
static sl_channel *channel;
static sl_handle weight; /* a parameter, whose ramp has slope 1 */

static int open_desk(void **state) {
    (void)state;
    desk_open(&the, (sl_runtime_options){0}, (sl_channel_options){0});
    channel = the.channel;
    weight = put_ramp(channel, RAMP(LENGTH, 1));
    MUST(sl_gradient_require(channel, weight, true));
    return 0;
}

static int close_desk(void **state) {
    (void)state;
    desk_close(&the);
    return 0;
}

/* Its gradient is 2 x. */
static sl_handle square_of(sl_channel *on, sl_handle x) {
    return APPLY(on, "MatMul", x, x);
}

static sl_handle gradient_of(sl_handle parameter) {
    sl_handle gradient = 0;
    MUST(sl_gradient_get(channel, parameter, &gradient));
    return gradient;
}

static void a_kept_tape_is_unwound_again_with_another_seed(void **state) {
    (void)state;
    sl_handle loss = square_of(channel, weight);
    sl_handle three = APPLY(channel, "Squeeze", put_number(channel, 3));
    sl_backward_options options = {.size = sizeof options, .gradient = three, .retain_graph = true};
    assert_int_equal(gradient_of(weight), 0);
    assert_ok(sl_gradient_backward(channel, loss, &options));
    assert_ok(sl_gradient_backward(channel, loss, NULL));
    assert_fails(sl_gradient_backward(channel, loss, NULL), SL_CODE_STATE, "taken already");
    assert_true(holds_ramp(channel, gradient_of(weight), RAMP(LENGTH, 8)));
    assert_ok(sl_gradient_set(channel, weight, 0));
    assert_int_equal(gradient_of(weight), 0);
}

static void *descend(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        sl_handle loss = square_of(channel, weight);
        MUST(sl_gradient_backward(channel, loss, NULL));
        MUST(sl_channel_delete(channel, loss));
    }
    return unused;
}

static void two_threads_add_to_one_gradient_while_a_third_records_nothing(void **state) {
    (void)state;
    pthread_t threads[2];
    assert_true(sl_gradient_record(false));
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, descend, NULL), 0);
    }
    sl_status refusal = sl_gradient_backward(channel, square_of(channel, weight), NULL);
    for (size_t i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
    }
    assert_false(sl_gradient_record(true));
    assert_fails(refusal, SL_CODE_ARGUMENT, "not computed from a parameter");
    assert_true(holds_ramp(channel, gradient_of(weight), RAMP(LENGTH, 2 * 2 * ROUNDS)));
}

static void closing_frees_a_live_tape(void **state) {
    (void)state;
    assert_ok(sl_runtime_set_memory(the.stage.runtime, 0));
    size_t used = stage_stats(&the.stage).memory_used;
    sl_channel *own = open_channel(the.stage.runtime, (sl_channel_options){0});
    sl_handle parameter = put_ramp(own, RAMP(LENGTH, 1));
    assert_ok(sl_gradient_require(own, parameter, true));
    assert_ok(sl_gradient_backward(own, square_of(own, parameter), NULL));
    sl_handle loss = square_of(own, advance(own, "Mul", APPLY(own, "Relu", parameter), parameter));
    assert_ok(sl_channel_close(own));
    assert_fails(sl_gradient_backward(own, loss, NULL), SL_CODE_STATE, "closed");
    assert_fails(sl_gradient_get(own, parameter, &loss), SL_CODE_STATE, "closed");
    sl_channel_release(own);
    assert_int_equal(stage_stats(&the.stage).memory_used, used);
}

/* Goes on until the channel is closed under it. */
static void *descend_until_closed(void *started) {
    sl_status status = SL_OK;
    while (!status) {
        sl_handle loss = 0;
        status = try_apply(channel, (sl_apply){CALL("MatMul", weight, weight)}, &loss);
        status = status ? status : sl_gradient_backward(channel, loss, NULL);
        latch_raise(started);
    }
    REQUIRE(sl_status_code(status) == SL_CODE_STATE);
    sl_status_release(status);
    return NULL;
}

static void closing_ends_the_threads_that_are_unwinding(void **state) {
    (void)state;
    latch rounds = LATCH_INITIALIZER;
    pthread_t threads[2];
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, descend_until_closed, &rounds), 0);
    }
    latch_await(&rounds, ROUNDS);
    assert_ok(sl_channel_close(channel));
    for (size_t i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_desk, close_desk)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_kept_tape_is_unwound_again_with_another_seed),
        TEST(two_threads_add_to_one_gradient_while_a_third_records_nothing),
        TEST(closing_frees_a_live_tape),
        TEST(closing_ends_the_threads_that_are_unwinding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
