/* Who reports an error at each async level, and what a failure leaves usable. */
#include "support/check.h"
#include "support/eager.h"
#include "support/lagging.h"

enum {
    LENGTH = 1 << 16
};

static const ramp plain = {LENGTH, 1, 0};
static desk the;
static lagging *device;
static sl_channel *channel;

static int open_desk(void **state) {
    (void)state;
    desk_open(&the, (sl_runtime_options){0}, (sl_channel_options){0});
    device = lagging_add(the.stage.runtime, (lagging_options){0}, NULL);
    channel = the.channel;
    return (int)code_of(lagging_add_operators(the.stage.runtime));
}

static int close_desk(void **state) {
    (void)state;
    desk_close(&the);
    return (int)lagging_destroy(device);
}

static sl_status misshape(sl_handle *output) {
    sl_handle three = put_ramp(channel, RAMP(3));
    sl_handle four = put_ramp(channel, RAMP(4));
    return try_apply(channel, (sl_apply){CALL("Add", three, four), .file = "a.py", .line = 7},
                     output);
}

static sl_status mistype(sl_handle *output) {
    sl_handle real = put_number(channel, 1);
    sl_handle integer = put_integers(channel, INTEGERS(1));
    return try_apply(channel, (sl_apply){CALL("Mul", real, integer)}, output);
}

static sl_status give_a_bad_attribute(sl_handle *output) {
    sl_handle vector = put_ramp(channel, plain);
    return try_apply(channel, (sl_apply){CALL("Softmax", vector), WITH({"axis", .integer = 5})},
                     output);
}

/* Only the worker can tell. */
static sl_status index_past_the_end(sl_handle *output) {
    sl_handle indices = APPLY(channel, "Expand", put_integers(channel, INTEGERS(LENGTH)),
                              put_integers(channel, INTEGERS(LENGTH)));
    sl_handle data = put_ramp(channel, plain);
    return try_apply(channel, (sl_apply){CALL("Gather", data, indices)}, output);
}

static sl_status misshape_by_data(sl_handle *output) {
    sl_handle places = APPLY(channel, "NonZero", put_ramp(channel, plain));
    sl_handle pair = put_integers(channel, INTEGERS(1, 2));
    return try_apply(channel, (sl_apply){CALL("Sub", places, pair)}, output);
}

static sl_status launch(const char *type, sl_handle *output) {
    sl_handle input = put_ramp(channel, plain);
    return try_apply(channel, (sl_apply){CALL(type, input), .domain = "test", .device = "lag"},
                     output);
}

static sl_status be_refused_by_the_device(sl_handle *output) {
    return launch("Refuse", output);
}

static sl_status break_the_device(sl_handle *output) {
    return launch("Break", output);
}

static const struct mistake {
    sl_status (*make)(sl_handle *output);
    sl_code code;
    const char *text;
    int reported_up_to_level;
} mistakes[] = {
    {misshape, SL_CODE_ARGUMENT, "Add, issued at a.py:7", 1},
    {mistype, SL_CODE_ARGUMENT, "Mul", 1},
    {give_a_bad_attribute, SL_CODE_ARGUMENT, "Softmax", 1},
    {index_past_the_end, SL_CODE_ARGUMENT, "Gather", 1},
    {misshape_by_data, SL_CODE_ARGUMENT, "Sub", 1},
    {be_refused_by_the_device, SL_CODE_DEVICE, "Refuse", 0},
    {break_the_device, SL_CODE_DEVICE, "Break", 0},
};

static void each_level_reports_its_errors_at_the_call_and_the_rest_later(void **state) {
    (void)state;
    for (int level = 0; level <= 2; level++) {
        CHANGE_SETTING(channel, async_level, level);
        for (const struct mistake *each = mistakes; each < mistakes + SL_COUNT_OF(mistakes);
             each++) {
            sl_handle output = 0;
            sl_status status = each->make(&output);
            if (level > each->reported_up_to_level) {
                assert_ok(status);
                status = try_get(channel, output);
            } else {
                assert_int_equal(output, 0);
            }
            assert_fails(status, each->code, each->text);
            assert_ok(sl_channel_sync(channel));
        }
    }
}

static void a_failure_passes_to_what_is_computed_from_it_and_to_nothing_else(void **state) {
    (void)state;
    for (const struct mistake *each = mistakes; each < mistakes + SL_COUNT_OF(mistakes); each++) {
        sl_handle failed = 0;
        assert_ok(each->make(&failed));
        sl_handle later = APPLY(channel, "Neg", APPLY(channel, "Transpose", failed));
        sl_handle unrelated = APPLY(channel, "Neg", put_ramp(channel, plain));
        assert_ok(sl_channel_delete(channel, failed));
        assert_ok(sl_channel_drop(channel, later, NULL));
        assert_ok(sl_channel_swap_out(channel, later));
        assert_ok(sl_channel_swap_in(channel, later));
        assert_int_equal(settled_residence(channel, later), SL_RESIDENCE_FAILED);
        assert_fails(sl_channel_sync(channel), each->code, each->text);
        assert_ok(sl_channel_sync(channel));
        sl_loan *loan = NULL;
        assert_fails(sl_channel_borrow(channel, later, &(sl_array){0}, &loan), each->code,
                     each->text);
        assert_fails(try_get(channel, later), each->code, each->text);
        assert_true(holds_ramp(channel, unrelated, RAMP(LENGTH, -1)));
    }
}

static void sync_reports_failures_not_yet_seen_in_order_of_issue(void **state) {
    (void)state;
    sl_handle outputs[3];
    desk_hold(&the);
    assert_ok(index_past_the_end(&outputs[0])); /* it fails last */
    assert_ok(mistype(&outputs[1]));
    assert_ok(misshape(&outputs[2]));
    assert_fails(try_get(channel, outputs[1]), SL_CODE_ARGUMENT, "Mul");
    assert_ok(sl_channel_delete(channel, outputs[0]));
    stage_finish(&the.stage);
    assert_ok(sl_channel_wait(channel, 0, -1));
    assert_fails(sl_channel_sync(channel), SL_CODE_ARGUMENT, "Gather");
    assert_fails(sl_channel_close(channel), SL_CODE_ARGUMENT, "Add");
    assert_ok(sl_channel_close(channel));
}

static void level_one_does_not_wait_for_what_inference_has_checked(void **state) {
    (void)state;
    desk_hold(&the);
    CHANGE_SETTING(channel, async_level, 1);
    sl_handle negated = APPLY(channel, "Neg", put_ramp(channel, plain));
    assert_int_equal(info_of(channel, negated).residence, SL_RESIDENCE_PENDING);
    stage_finish(&the.stage);
    CHANGE_SETTING(channel, async_level, 0);
    assert_int_equal(info_of(channel, APPLY(channel, "Neg", negated)).residence,
                     SL_RESIDENCE_RESIDENT);
}

static void a_refused_update_leaves_its_target_alone(void **state) {
    (void)state;
    CHANGE_SETTING(channel, async_level, 1);
    sl_handle target = put_ramp(channel, plain);
    sl_handle index = put_integers(channel, INTEGERS(LENGTH));
    sl_apply gather = {CALL("Gather", target, index), .update = true};
    assert_fails(try_apply(channel, gather, &target), SL_CODE_ARGUMENT, "Gather");
    assert_true(holds_ramp(channel, target, plain));
}

static void update_or_keep(sl_handle target, sl_handle value) {
    sl_apply call = {CALL("OrElse", value, target), .domain = "sluice.training", .update = true};
    assert_ok(try_apply(channel, call, &target));
}

static void or_else_keeps_the_old_value_without_waiting_for_the_failure(void **state) {
    (void)state;
    const char *const devices[] = {"cpu", "lag"};
    for (size_t i = 0; i < SL_COUNT_OF(devices); i++) {
        sl_handle source = put_ramp(channel, plain);
        sl_handle target =
            apply_one(channel, (sl_apply){CALL("Neg", source), .device = devices[i]});
        assert_true(drop_now(channel, target));
        desk_hold(&the);
        sl_handle bad = 0;
        assert_ok(index_past_the_end(&bad));
        update_or_keep(target, bad);
        assert_int_equal(info_of(channel, bad).residence, SL_RESIDENCE_PENDING);
        assert_ok(sl_channel_delete(channel, bad));
        stage_finish(&the.stage);
        assert_true(holds_ramp(channel, target, RAMP(LENGTH, -1)));
        assert_fails(sl_channel_sync(channel), SL_CODE_ARGUMENT, "Gather");
        update_or_keep(target, source);
        assert_true(holds_ramp(channel, target, plain));
    }
}

static void or_else_keeps_the_old_value_after_any_failure(void **state) {
    (void)state;
    sl_handle target = put_ramp(channel, plain);
    for (const struct mistake *each = mistakes; each < mistakes + SL_COUNT_OF(mistakes); each++) {
        sl_handle failed = 0;
        assert_ok(each->make(&failed));
        assert_int_equal(settled_residence(channel, failed), SL_RESIDENCE_FAILED);
        update_or_keep(target, failed);
        assert_fails(sl_channel_sync(channel), each->code, each->text);
        assert_true(holds_ramp(channel, target, plain));
    }
}

static void an_unknown_operator_or_device_is_reported_at_once(void **state) {
    (void)state;
    sl_handle one = put_number(channel, 1);
    sl_handle output = 0;
    assert_fails(try_apply(channel, (sl_apply){CALL("Nope", one)}, &output), SL_CODE_UNSUPPORTED,
                 "no operator \"Nope\"");
    assert_fails(try_apply(channel, (sl_apply){CALL("Neg", one), .domain = "other"}, &output),
                 SL_CODE_UNSUPPORTED, "no operator \"Neg\" (other");
    assert_int_not_equal(
        code_of(try_apply(channel, (sl_apply){CALL("Neg", one), .device = "nope"}, &output)),
        SL_CODE_OK);
    assert_ok(sl_channel_sync(channel));
}

static void the_wrong_number_of_inputs_or_outputs_is_a_failure_like_any_other(void **state) {
    (void)state;
    sl_handle one = put_number(channel, 1);
    sl_apply calls[] = {{.type = "Add"},
                        {CALL("Add", one)},
                        {CALL("Add", 0, one)},
                        {CALL("Reshape", 0, 0)},
                        {CALL("Neg", one, one)},
                        {CALL("Neg", one), .output_count = 3},
                        {CALL("OrElse", one), .domain = "sluice.training"},
                        {CALL("OrElse", 0, one), .domain = "sluice.training"},
                        {CALL("OrElse", one, 0), .domain = "sluice.training"},
                        {.type = "Hook", .domain = "stage"}};
    for (size_t i = 0; i < SL_COUNT_OF(calls); i++) {
        sl_handle outputs[3];
        assert_ok(try_apply(channel, calls[i], outputs));
        assert_int_not_equal(code_of(sl_channel_shape(channel, outputs[0], &(sl_shape){0})),
                             SL_CODE_OK);
    }
}

static void the_level_can_be_read_and_only_set_to_a_level(void **state) {
    (void)state;
    sl_channel_settings now = {.size = sizeof now};
    assert_ok(sl_channel_get_settings(channel, &now));
    assert_true(now.async_level == 2 && now.swap_enabled && now.drop_enabled);
    now.async_level = 3;
    assert_fails(sl_channel_set_settings(channel, &now), SL_CODE_ARGUMENT, "0, 1 or 2");
    CHANGE_SETTING(channel, async_level, 1);
    assert_ok(sl_channel_get_settings(channel, &now));
    assert_int_equal(now.async_level, 1);
}

static sl_status wait_inside(stage *self) {
    (void)self;
    return sl_channel_sync(channel);
}

static void an_operator_that_would_wait_for_its_own_channel_fails(void **state) {
    (void)state;
    the.stage.hook = wait_inside;
    sl_handle input = put_ramp(channel, RAMP(STAGE_WIDTH));
    sl_handle output = apply_one(channel, (sl_apply){CALL("Hook", input), .domain = "stage"});
    assert_fails(try_get(channel, output), SL_CODE_STATE, "Hook");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_desk, close_desk)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_level_reports_its_errors_at_the_call_and_the_rest_later),
        TEST(a_failure_passes_to_what_is_computed_from_it_and_to_nothing_else),
        TEST(sync_reports_failures_not_yet_seen_in_order_of_issue),
        TEST(level_one_does_not_wait_for_what_inference_has_checked),
        TEST(a_refused_update_leaves_its_target_alone),
        TEST(or_else_keeps_the_old_value_without_waiting_for_the_failure),
        TEST(or_else_keeps_the_old_value_after_any_failure),
        TEST(an_unknown_operator_or_device_is_reported_at_once),
        TEST(the_wrong_number_of_inputs_or_outputs_is_a_failure_like_any_other),
        TEST(the_level_can_be_read_and_only_set_to_a_level),
        TEST(an_operator_that_would_wait_for_its_own_channel_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
