/* Channels under a limit: evicting by themselves, slicing, refusing, and sharing the limit. */
#include <signal.h>
#include <sys/resource.h>

#include "support/check.h"
#include "support/eager.h"

#define LIMIT (6 * SL_MIB)

enum {
    LENGTH = 1 << 17,
    MANY = 40,         /* of that length are three times the limit */
    TOO_LONG = 1 << 21 /* elements, which are more than the limit */
};

static const ramp plain = {LENGTH, 1, 0};
static desk the;
static sl_channel *channel;

static void open_with(sl_runtime_options options) {
    desk_open(&the, options, (sl_channel_options){0});
    channel = the.channel;
}

static int open_desk(void **state) {
    (void)state;
    open_with((sl_runtime_options){.memory = LIMIT});
    return 0;
}

static int close_desk(void **state) {
    (void)state;
    desk_close(&the);
    return 0;
}

static void fill(sl_channel *on, sl_handle *tensors) {
    sl_handle root = put_ramp(on, plain);
    for (int i = 0; i < MANY; i++) {
        tensors[i] = APPLY(on, "Add", root, put_number(on, (float)i));
    }
}

static bool read_back_in_reverse(sl_channel *on, const sl_handle *tensors) {
    bool are_right = true;
    for (int i = MANY; i-- > 0;) {
        are_right &= holds_ramp(on, tensors[i], RAMP(LENGTH, 1, (float)i));
    }
    return are_right;
}

static sl_stats overfill(void) {
    sl_handle tensors[MANY];
    fill(channel, tensors);
    assert_ok(sl_channel_sync(channel));
    assert_true(read_back_in_reverse(channel, tensors));
    return stage_stats(&the.stage);
}

static void with_swapping_off_it_drops(void **state) {
    (void)state;
    CHANGE_SETTING(channel, swap_enabled, false);
    sl_stats stats = overfill();
    assert_true(stats.recomputed > 0 && stats.bytes_spilled == 0);
}

static void with_dropping_off_it_swaps(void **state) {
    (void)state;
    CHANGE_SETTING(channel, drop_enabled, false);
    sl_stats stats = overfill();
    assert_true(stats.dropped == 0 && stats.swapped_out > 0);
}

static void with_both_off_it_fails_and_recovers_once_there_is_room(void **state) {
    (void)state;
    CHANGE_SETTING(channel, swap_enabled, false);
    CHANGE_SETTING(channel, drop_enabled, false);
    sl_handle tensors[MANY];
    fill(channel, tensors);
    assert_fails(try_get(channel, tensors[MANY - 1]), SL_CODE_BUDGET, "Add");
    assert_ok(sl_channel_delete(channel, tensors[1]));
    assert_ok(sl_channel_delete(channel, tensors[2]));
    assert_true(holds_ramp(channel, APPLY(channel, "Neg", tensors[0]), RAMP(LENGTH, -1)));
}

static void what_is_costly_to_recompute_is_swapped_and_what_is_cheap_is_dropped(void **state) {
    (void)state;
    sl_handle wide = put_noise(channel, INTEGERS(256, 512), 1);
    sl_handle costly = APPLY(channel, "MatMul", wide, APPLY(channel, "Transpose", wide));
    sl_handle cheap =
        APPLY(channel, "Expand", put_number(channel, 1), put_integers(channel, INTEGERS(256, 256)));
    cheap = advance(channel, "Neg", cheap, 0);
    for (int i = 0; i < MANY; i++) {
        assert_ok(sl_channel_sync(channel));
        put_ramp(channel, plain);
    }
    assert_int_equal(settled_residence(channel, costly), SL_RESIDENCE_ON_DISK);
    assert_int_equal(settled_residence(channel, cheap), SL_RESIDENCE_DROPPED);
}

static void many_small_tensors_in_any_order_never_break_the_limit(void **state) {
    (void)state;
    enum {
        COUNT = 4000
    };
    static sl_handle tensors[COUNT];
    for (int i = 0; i < COUNT; i++) {
        tensors[i] = put_ramp(channel, RAMP(100 + i * 37 % 1400, 1, (float)i));
    }
    for (int i = 0; i < COUNT; i += 2) {
        assert_ok(sl_channel_delete(channel, tensors[i]));
    }
    overfill();
    for (int i = 1; i < COUNT; i += 2) {
        assert_true(holds_ramp(channel, tensors[i], RAMP(100 + i * 37 % 1400, 1, (float)i)));
    }
}

static void *overfill_another(void *unused) {
    sl_channel *own = open_channel(the.stage.runtime, (sl_channel_options){0});
    sl_handle tensors[MANY];
    fill(own, tensors);
    REQUIRE(stage_computes_product(&the.stage, the.stage.models[STAGE_PRODUCT]));
    sl_handle large = APPLY(own, "Neg", put_ramp(own, RAMP(LIMIT / 16, 1))); /* half the limit */
    REQUIRE(holds_ramp(own, large, RAMP(LIMIT / 16, -1)) && read_back_in_reverse(own, tensors));
    sl_channel_release(own);
    return unused;
}

static void channels_and_a_model_share_a_limit_and_none_fails_for_another(void **state) {
    (void)state;
    overfill();
    pthread_t threads[3];
    for (size_t i = 0; i < SL_COUNT_OF(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, overfill_another, NULL), 0);
    }
    overfill();
    for (size_t i = 0; i < SL_COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
    }
}

static void an_idle_channel_gives_way_to_a_buffer_and_to_a_lower_limit(void **state) {
    (void)state;
    sl_handle tensors[MANY];
    fill(channel, tensors);
    assert_ok(sl_channel_sync(channel));
    sl_buffer *buffer = NULL;
    assert_ok(sl_buffer_allocate(the.stage.runtime, 0, LIMIT / 2, &buffer));
    sl_buffer_release(buffer);
    assert_true(read_back_in_reverse(channel, tensors));
    assert_ok(sl_runtime_set_memory(the.stage.runtime, LIMIT / 2));
    assert_true(read_back_in_reverse(channel, tensors));
}

typedef sl_handle program(sl_channel *on);

static sl_handle huge_matrix(sl_channel *on) {
    return put_noise(on, INTEGERS(TOO_LONG / 512, 512), 1);
}

static sl_handle broadcast(sl_channel *on) {
    return APPLY(on, "Tanh", APPLY(on, "Mul", huge_matrix(on), put_noise(on, INTEGERS(512), 2)));
}

static sl_handle multiply(sl_channel *on) {
    return APPLY(on, "MatMul", huge_matrix(on), put_noise(on, INTEGERS(512, 8), 2));
}

static sl_handle multiply_outwards(sl_channel *on) {
    return APPLY(on, "MatMul", put_noise(on, INTEGERS(2048, 4), 1),
                 put_noise(on, INTEGERS(4, 1024), 2));
}

static sl_handle convolve(sl_channel *on, int64_t channels, int64_t side) {
    sl_handle image = put_noise(on, INTEGERS(1, channels, TOO_LONG / 256 / channels, 256), 1);
    sl_handle filter = put_noise(on, INTEGERS(channels, channels, side, side), 2);
    sl_attribute_spec pads = {"pads", SL_SPEC_INTS, .integers = INTEGERS(1, 1, 1, 1)};
    return apply_one(on, (sl_apply){CALL("Conv", image, filter), WITH(pads)});
}

static sl_handle convolve_few_channels(sl_channel *on) {
    return convolve(on, 3, 3);
}

static sl_handle convolve_many_channels(sl_channel *on) {
    return convolve(on, 32, UNDER_SANITIZER ? 1 : 3);
}

static sl_handle softmax(sl_channel *on) {
    return APPLY(on, "Softmax", huge_matrix(on));
}

static sl_handle sum_rows(sl_channel *on) {
    return APPLY(on, "ReduceSum", huge_matrix(on), put_integers(on, INTEGERS(1)));
}

static sl_handle sum_columns(sl_channel *on) {
    return APPLY(on, "ReduceSum", huge_matrix(on), put_integers(on, INTEGERS(0)));
}

static sl_handle sum_all(sl_channel *on) {
    return APPLY(on, "ReduceSum", huge_matrix(on));
}

static sl_handle transpose(sl_channel *on) {
    return APPLY(on, "Reshape", APPLY(on, "Transpose", huge_matrix(on)),
                 put_integers(on, INTEGERS(-1)));
}

static sl_handle view_a_few_rows(sl_channel *on) {
    return APPLY(on, "Slice", huge_matrix(on), put_integers(on, INTEGERS(3003, 5)),
                 put_integers(on, INTEGERS(3000, 400)), 0, put_integers(on, INTEGERS(-1, 3)));
}

static sl_handle use_a_few_rows(sl_channel *on) {
    return APPLY(on, "Exp", view_a_few_rows(on));
}

static sl_handle use_one_element(sl_channel *on) {
    return APPLY(on, "Exp",
                 APPLY(on, "Slice", huge_matrix(on), put_integers(on, INTEGERS(77, 5)),
                       put_integers(on, INTEGERS(78, 6))));
}

static sl_handle multiply_by_a_huge_matrix(sl_channel *on) {
    return APPLY(on, "MatMul", put_noise(on, INTEGERS(3, TOO_LONG / 512), 2), huge_matrix(on));
}

static sl_handle apply_a_users_operator(sl_channel *on) {
    sl_handle output = apply_one(on, (sl_apply){CALL("Hook", huge_matrix(on)), .domain = "stage"});
    return APPLY(on, "Slice", output, put_integers(on, INTEGERS(0, 0)),
                 put_integers(on, INTEGERS(1, STAGE_WIDTH))); /* it writes no more than that */
}

/* Every program is sliced by the same threads, and ThreadSanitizer takes seconds over each. */
static size_t affordable(size_t count) {
    return UNDER_THREAD_SANITIZER ? 1 : count;
}

static sl_value *result_with_no_limit(program *run) {
    desk roomy;
    desk_open(&roomy, (sl_runtime_options){0}, (sl_channel_options){0});
    sl_value *result = value_of(roomy.channel, run(roomy.channel));
    desk_close(&roomy);
    return result;
}

static void an_operation_larger_than_the_limit_is_sliced_to_the_same_bits(void **state) {
    (void)state;
    program *const programs[] = {
        broadcast,      multiply, multiply_outwards, convolve_few_channels, convolve_many_channels,
        transpose,      softmax,  sum_rows,          view_a_few_rows,       use_a_few_rows,
        use_one_element};
    for (size_t i = 0; i < affordable(SL_COUNT_OF(programs)); i++) {
        sl_handle result = programs[i](channel);
        sl_value *expected = result_with_no_limit(programs[i]);
        assert_true(are_same_bits(value_of(channel, result), expected));
    }
}

static void a_sliced_result_can_be_dropped_and_recomputed(void **state) {
    (void)state;
    sl_handle result = APPLY(channel, "Neg", put_ramp(channel, RAMP(TOO_LONG, 1)));
    assert_true(drop_now(channel, result));
    assert_ok(sl_channel_swap_in(channel, result));
    assert_int_equal(settled_residence(channel, result), SL_RESIDENCE_ON_DISK);
    assert_true(holds_ramp(channel, result, RAMP(TOO_LONG, -1)));
    sl_loan *loan = NULL;
    assert_fails(sl_channel_borrow(channel, result, &(sl_array){0}, &loan), SL_CODE_BUDGET, "");
    assert_ok(sl_channel_sync(channel));
}

static void what_cannot_be_sliced_names_a_minimum_that_works(void **state) {
    program *const programs[] = {multiply_by_a_huge_matrix, sum_columns, sum_all,
                                 apply_a_users_operator};
    for (size_t i = 0; i < affordable(SL_COUNT_OF(programs)); i++) {
        sl_status refusal = try_get(channel, programs[i](channel));
        size_t minimum = sl_status_minimum_bytes(refusal);
        assert_fails(refusal, SL_CODE_BUDGET, "needs at least");
        close_desk(state);
        open_with((sl_runtime_options){.memory = minimum});
        sl_value *result = value_of(channel, programs[i](channel));
        assert_true(are_same_bits(result, result_with_no_limit(programs[i])));
        close_desk(state);
        open_desk(state);
    }
}

/* Whatever was put stays readable, and results can still be dropped. */
static void check_without_a_disk(const char *cause) {
    sl_handle kept = put_ramp(channel, plain);
    assert_ok(sl_channel_swap_out(channel, kept));
    assert_fails(sl_channel_sync(channel), SL_CODE_IO, cause);
    overfill();
    sl_value *value = ramp_value(plain);
    sl_status status = SL_OK;
    for (int i = 0; !status && i < MANY; i++) {
        status = sl_channel_put(channel, value, NULL, &(sl_handle){0});
    }
    sl_value_release(value);
    assert_fails(status, SL_CODE_IO, cause);
    assert_fails(try_get(channel, APPLY(channel, "Neg", kept)), SL_CODE_IO, cause);
    sl_handle opaque = apply_one(channel, (sl_apply){CALL("Hook", kept), .domain = "stage"});
    assert_fails(try_get(channel, opaque), SL_CODE_BUDGET, cause);
    assert_true(holds_ramp(channel, kept, plain));
}

static void a_full_disk_is_named_and_loses_nothing(void **state) {
    (void)state;
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    (void)signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){LENGTH, before.rlim_max}), 0);
    check_without_a_disk("ulimit -f");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    overfill();
}

static void a_missing_spill_folder_is_named_and_loses_nothing(void **state) {
    close_desk(state);
    open_with((sl_runtime_options){.memory = LIMIT, .spill = "/no/such/folder"});
    check_without_a_disk("/no/such/folder");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_desk, close_desk)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(with_swapping_off_it_drops),
        TEST(with_dropping_off_it_swaps),
        TEST(with_both_off_it_fails_and_recovers_once_there_is_room),
        TEST(what_is_costly_to_recompute_is_swapped_and_what_is_cheap_is_dropped),
        TEST(many_small_tensors_in_any_order_never_break_the_limit),
        TEST(channels_and_a_model_share_a_limit_and_none_fails_for_another),
        TEST(an_idle_channel_gives_way_to_a_buffer_and_to_a_lower_limit),
        TEST(an_operation_larger_than_the_limit_is_sliced_to_the_same_bits),
        TEST(a_sliced_result_can_be_dropped_and_recomputed),
        TEST(what_cannot_be_sliced_names_a_minimum_that_works),
        TEST(a_full_disk_is_named_and_loses_nothing),
        TEST(a_missing_spill_folder_is_named_and_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
