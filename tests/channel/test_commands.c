/* Putting, applying, deleting and getting, and what each of them waits for. */
#include <string.h>

#include "support/check.h"
#include "support/eager.h"

enum {
    LENGTH = 1 << 17, /* too long to be computed by the caller, or kept once it is deleted */
    BYTES = LENGTH * sizeof(float)
};

static const ramp plain = {LENGTH, 1, 0};
static desk the;

static sl_channel *open_with(sl_channel_options options) {
    desk_open(&the, (sl_runtime_options){0}, options);
    return the.channel;
}

static sl_channel *open_plain(void **state) {
    (void)state;
    return open_with((sl_channel_options){0});
}

static int close_desk(void **state) {
    (void)state;
    desk_close(&the);
    return 0;
}

static const void *address_of(sl_handle tensor) {
    sl_array array;
    sl_loan *loan = NULL;
    MUST(sl_channel_borrow(the.channel, tensor, &array, &loan));
    sl_loan_release(loan);
    return array.data;
}

static void each_channel_has_a_named_worker_and_its_own_queue(void **state) {
    sl_channel *channel = open_plain(state);
    sl_channel *other = open_channel(the.stage.runtime, (sl_channel_options){.name = "mine"});
    desk_hold(&the);
    sl_handle waiting = APPLY(channel, "Neg", put_ramp(channel, plain));
    assert_true(holds_ramp(other, APPLY(other, "Neg", put_ramp(other, plain)), RAMP(LENGTH, -1)));
    assert_int_equal(count_threads("mine"), 1);
    assert_int_equal(count_threads("sluice-chan-0"), 1);
    assert_int_equal(info_of(channel, waiting).residence, SL_RESIDENCE_PENDING);
    assert_fails(sl_channel_wait(channel, waiting, 0), SL_CODE_BUSY, "not ended");
    stage_finish(&the.stage);
    sl_channel_release(other);
    await_no_threads("mine");
}

static void put_takes_a_snapshot_of_any_strides(void **state) {
    sl_channel *channel = open_plain(state);
    float elements[200];
    for (int i = 0; i < 200; i++) {
        elements[i] = (float)i;
    }
    sl_value *backwards = NULL;
    assert_ok(sl_value_wrap(SL_FLOAT32, 1, (int64_t[]){100}, (int64_t[]){-8}, &elements[199],
                            &backwards));
    desk_hold(&the);
    sl_handle tensor = put_value(channel, backwards);
    memset(elements, 0, sizeof elements);
    stage_finish(&the.stage);
    assert_true(holds_ramp(channel, tensor, RAMP(100, -2, 199)));
}

static void small_constants_are_shared_unless_the_caller_opts_out(void **state) {
    sl_channel *channel = open_plain(state);
    sl_handle first = put_number(channel, 3);
    sl_handle second = put_number(channel, 3);
    sl_handle different = put_number(channel, 4);
    sl_handle apart = 0;
    sl_value *three = ramp_value(RAMP(1, 0, 3));
    sl_put_options options = {.size = sizeof options, .unshared = true};
    assert_ok(sl_channel_put(channel, three, &options, &apart));
    sl_value_release(three);
    assert_ptr_equal(address_of(first), address_of(second));
    assert_ptr_not_equal(address_of(first), address_of(apart));
    assert_ptr_not_equal(address_of(first), address_of(different));

    assert_ok(try_apply(channel, (sl_apply){CALL("Neg", first), .update = true}, &first));
    assert_true(holds_ramp(channel, first, RAMP(1, 0, -3)));
    assert_true(holds_ramp(channel, second, RAMP(1, 0, 3)));
}

static void wrapped_memory_is_neither_copied_nor_written(void **state) {
    sl_channel *channel = open_plain(state);
    static answer deleted = ANSWER_INITIALIZER;
    sl_value *value = ramp_value(plain);
    sl_array array = {{SL_FLOAT32, 1, {LENGTH}}, {1}, .data = sl_value_data(value)};
    sl_handle tensor = 0;
    assert_ok(sl_channel_wrap(channel, &array, answer_deletion, &deleted, &tensor));
    assert_ptr_equal(address_of(tensor), array.data);
    desk_hold(&the);
    sl_handle negated = APPLY(channel, "Neg", tensor);
    assert_ok(sl_channel_delete(channel, tensor));
    assert_int_equal(latch_count(&deleted.calls), 0);
    stage_finish(&the.stage);
    answer_await(&deleted);
    assert_string_equal(deleted.thread, "sluice-release");
    assert_true(ramp_matches(plain, array.data));
    sl_value_release(value);
    assert_false(drop_now(channel, negated));
    assert_true(holds_ramp(channel, negated, RAMP(LENGTH, -1)));
}

static void types_and_inferred_shapes_never_wait(void **state) {
    sl_channel *channel = open_plain(state);
    desk_hold(&the);
    sl_handle matrix = put_noise(channel, INTEGERS(300, 200), 1);
    sl_handle square = APPLY(channel, "MatMul", APPLY(channel, "Transpose", matrix), matrix);
    sl_handle halved = APPLY(channel, "Div", APPLY(channel, "Shape", square),
                             put_integers(channel, INTEGERS(2, 1)));
    sl_handle filled = APPLY(channel, "ConstantOfShape", halved);
    sl_shape shape;
    assert_ok(sl_channel_shape(channel, filled, &shape));
    assert_true(shape.rank == 2 && shape.dims[0] == 100 && shape.dims[1] == 200);
    assert_int_equal(info_of(channel, APPLY(channel, "Less", square, square)).dtype, SL_BOOL);
    assert_int_equal(info_of(channel, square).residence, SL_RESIDENCE_PENDING);
    stage_finish(&the.stage);
}

static void a_shape_that_depends_on_data_waits_but_its_type_does_not(void **state) {
    sl_channel *channel = open_plain(state);
    desk_hold(&the);
    sl_handle places = APPLY(channel, "NonZero", put_ramp(channel, RAMP(251, 1, -250)));
    sl_attribute_spec to_float = {"to", .integer = SL_FLOAT32};
    sl_handle numbers = apply_one(channel, (sl_apply){CALL("Cast", places), WITH(to_float)});
    sl_handle halves[2];
    sl_apply split = {CALL("Split", numbers), .output_count = 2,
                      WITH({"axis", .integer = 1}, {"num_outputs", .integer = 2})};
    assert_ok(try_apply(channel, split, halves));
    assert_int_equal(info_of(channel, places).dtype, SL_INT64);
    assert_int_equal(info_of(channel, halves[1]).dtype, SL_FLOAT32);
    assert_false(info_of(channel, halves[1]).has_shape);
    stage_finish(&the.stage);

    sl_shape shape;
    assert_ok(sl_channel_shape(channel, halves[1], &shape));
    assert_true(shape.rank == 2 && shape.dims[0] == 1 && shape.dims[1] == 125);
    assert_true(drop_now(channel, places) && drop_now(channel, numbers));
    assert_true(drop_now(channel, halves[0]) && drop_now(channel, halves[1]));
    assert_true(holds_ramp(channel, halves[1], RAMP(125, 1, 125)));
    assert_true(holds_ramp(channel, halves[0], RAMP(125, 1, 0)));
}

static void a_shape_can_depend_on_data_that_is_not_row_major(void **state) {
    sl_channel *channel = open_plain(state);
    sl_handle matrix = APPLY(channel, "Reshape", put_integers(channel, INTEGERS(0, 7, 0, 0, 0, 9)),
                             put_integers(channel, INTEGERS(2, 3)));
    sl_value *places =
        value_of(channel, APPLY(channel, "NonZero", APPLY(channel, "Transpose", matrix)));
    assert_int_equal(sl_value_count(places), 4);
    assert_memory_equal(sl_value_data(places), ((int64_t[]){1, 2, 0, 1}), 4 * sizeof(int64_t));
    sl_value_release(places);

    sl_handle every_other =
        APPLY(channel, "Slice", put_integers(channel, INTEGERS(2, 9, 3)),
              put_integers(channel, INTEGERS(2)), put_integers(channel, INTEGERS(-9)), 0,
              put_integers(channel, INTEGERS(-2)));
    sl_shape shape;
    assert_ok(sl_channel_shape(channel, APPLY(channel, "ConstantOfShape", every_other), &shape));
    assert_true(shape.rank == 2 && shape.dims[0] == 3 && shape.dims[1] == 2);
}

static void get_waits_for_nothing_issued_after_its_producer(void **state) {
    sl_channel *channel = open_plain(state);
    sl_handle swapped = put_ramp(channel, plain);
    sl_handle dropped = APPLY(channel, "Neg", swapped);
    sl_handle resident = APPLY(channel, "Add", swapped, swapped);
    assert_ok(sl_channel_drop(channel, dropped, NULL));
    assert_ok(sl_channel_swap_out(channel, swapped));
    desk_hold(&the);
    APPLY(channel, "Add", dropped, resident);
    assert_int_equal(info_of(channel, swapped).residence, SL_RESIDENCE_ON_DISK);
    assert_int_equal(info_of(channel, dropped).residence, SL_RESIDENCE_DROPPED);
    assert_true(holds_ramp(channel, resident, RAMP(LENGTH, 2)));
    assert_true(holds_ramp(channel, dropped, RAMP(LENGTH, -1)));
    assert_true(ramp_matches(plain, address_of(swapped)));
    stage_finish(&the.stage);
}

static void *get_negated(void *tensor) {
    REQUIRE(holds_ramp(the.channel, *(sl_handle *)tensor, RAMP(LENGTH, -1)));
    return NULL;
}

static void any_number_of_threads_wait_and_share_one_recompute(void **state) {
    sl_channel *channel = open_plain(state);
    desk_hold(&the);
    sl_handle negated = APPLY(channel, "Neg", put_ramp(channel, plain));
    for (uint64_t round = 0; round < 2; round++) {
        pthread_t threads[6];
        for (size_t i = 0; i < SL_COUNT_OF(threads); i++) {
            assert_int_equal(pthread_create(&threads[i], NULL, get_negated, &negated), 0);
        }
        if (round == 0) {
            stage_finish(&the.stage);
        }
        for (size_t i = 0; i < SL_COUNT_OF(threads); i++) {
            pthread_join(threads[i], NULL);
        }
        assert_int_equal(stage_stats(&the.stage).recomputed, round);
        assert_true(drop_now(channel, negated));
    }
}

static void a_deleted_foreign_or_made_up_handle_is_an_error(void **state) {
    sl_channel *channel = open_plain(state);
    sl_channel *other = open_channel(the.stage.runtime, (sl_channel_options){0});
    sl_handle deleted = put_number(channel, 1);
    assert_ok(sl_channel_delete(channel, deleted));
    sl_handle live = put_number(channel, 2); /* it takes the deleted one's place in the table */
    sl_handle bad[] = {deleted, put_number(other, 1), 1, live + 1, UINT64_MAX};
    for (size_t i = 0; i < SL_COUNT_OF(bad); i++) {
        sl_handle output = 0;
        sl_loan *loan = NULL;
        sl_status statuses[] = {
            try_apply(channel, (sl_apply){CALL("Add", live, bad[i])}, &output),
            try_apply(channel, (sl_apply){CALL("Neg", live), .update = true}, &bad[i]),
            try_get(channel, bad[i]),
            sl_channel_borrow(channel, bad[i], &(sl_array){0}, &loan),
            sl_channel_shape(channel, bad[i], &(sl_shape){0}),
            sl_channel_describe(channel, bad[i], &(sl_tensor_info){.size = sizeof(sl_tensor_info)}),
            sl_channel_wait(channel, bad[i], -1),
            sl_channel_swap_out(channel, bad[i]),
            sl_channel_swap_in(channel, bad[i]),
            sl_channel_drop(channel, bad[i], NULL),
            sl_channel_delete(channel, bad[i])};
        for (size_t call = 0; call < SL_COUNT_OF(statuses); call++) {
            assert_fails(statuses[call], SL_CODE_ARGUMENT, "has been deleted");
        }
    }
    assert_fails(try_get(channel, 0), SL_CODE_ARGUMENT, "has been deleted");
    assert_ok(sl_channel_sync(channel));
    sl_channel_release(other);
}

typedef struct producer {
    latch issued;
    bool puts;
} producer;

enum {
    PRODUCED = 12
};

static void *produce(void *context) {
    producer *self = context;
    pthread_setname_np(pthread_self(), "producer");
    sl_handle tensor = put_ramp(the.channel, plain);
    for (int i = 0; i < PRODUCED; i++) {
        APPLY(the.channel, "Neg", self->puts ? put_ramp(the.channel, plain) : tensor);
        latch_raise(&self->issued);
    }
    return NULL;
}

static void check_producer_waits_after(size_t count, bool puts) {
    desk_hold(&the);
    producer fast = {.issued = LATCH_INITIALIZER, .puts = puts};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, produce, &fast), 0);
    latch_await(&fast.issued, count);
    await_threads_asleep("producer");
    size_t issued = latch_count(&fast.issued);
    stage_finish(&the.stage);
    pthread_join(thread, NULL);
    assert_int_equal(issued, count);
    assert_int_equal(latch_count(&fast.issued), PRODUCED);
}

static void the_queue_is_bounded_in_commands(void **state) {
    (void)state;
    open_with((sl_channel_options){.max_commands = 5});
    check_producer_waits_after(4, false);
}

static void the_queue_is_bounded_in_bytes(void **state) {
    (void)state;
    open_with((sl_channel_options){.max_bytes = (size_t)4 * BYTES});
    check_producer_waits_after(3, true);
}

static void a_queue_of_one_takes_an_operator_with_many_outputs(void **state) {
    (void)state;
    sl_channel *channel = open_with((sl_channel_options){.max_commands = 1, .max_bytes = 1});
    sl_handle whole = put_ramp(channel, RAMP(INT64_C(4) * 251, 1));
    sl_handle sizes = APPLY(channel, "Abs", put_integers(channel, INTEGERS(251, 251, 251, 251)));
    sl_handle parts[4];
    assert_ok(
        try_apply(channel, (sl_apply){CALL("Split", whole, sizes), .output_count = 4}, parts));
    for (size_t i = 0; i < 4; i++) {
        assert_true(holds_ramp(channel, parts[i], RAMP(251, 1)));
    }
}

static void an_input_that_is_deleted_first_is_reused_in_place(void **state) {
    sl_channel *channel = open_plain(state);
    sl_handle one = put_number(channel, 1);
    sl_handle tensor = put_ramp(channel, plain);
    desk_hold(&the);
    for (int i = 0; i < 8; i++) {
        tensor = advance(channel, "Add", tensor, one);
    }
    size_t before = stage_stats(&the.stage).memory_peak;
    stage_finish(&the.stage);
    assert_true(holds_ramp(channel, tensor, RAMP(LENGTH, 1, 8)));
    assert_true(stage_stats(&the.stage).memory_peak < before + BYTES / 2);
}

static void an_input_that_a_view_or_a_loan_still_shows_is_not_reused(void **state) {
    sl_channel *channel = open_plain(state);
    sl_handle viewed = put_ramp(channel, plain);
    sl_handle view = APPLY(channel, "Reshape", viewed, put_integers(channel, INTEGERS(2, -1)));
    sl_handle lent = put_ramp(channel, plain);
    sl_array array;
    sl_loan *loan = NULL;
    assert_ok(sl_channel_borrow(channel, lent, &array, &loan));
    desk_hold(&the);
    assert_ok(try_apply(channel, (sl_apply){CALL("Neg", viewed), .update = true}, &viewed));
    assert_ok(try_apply(channel, (sl_apply){CALL("Neg", lent), .update = true}, &lent));
    stage_finish(&the.stage);
    assert_true(holds_ramp(channel, lent, RAMP(LENGTH, -1)));
    assert_true(holds_ramp(channel, view, plain));
    assert_true(ramp_matches(plain, array.data));
    sl_loan_release(loan);
}

static void an_empty_tensor_takes_every_command(void **state) {
    sl_channel *channel = open_plain(state);
    sl_handle empty = APPLY(channel, "Neg", put_ramp(channel, RAMP(0)));
    assert_true(drop_now(channel, empty));
    assert_ok(sl_channel_swap_in(channel, empty));
    assert_ok(sl_channel_swap_out(channel, empty));
    assert_true(holds_ramp(channel, APPLY(channel, "ReduceSum", empty), RAMP(1)));
    assert_true(holds_ramp(channel, empty, RAMP(0)));
    assert_non_null(address_of(empty));
    assert_ok(sl_channel_sync(channel));
}

#define TEST(name) cmocka_unit_test_teardown(name, close_desk)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_channel_has_a_named_worker_and_its_own_queue),
        TEST(put_takes_a_snapshot_of_any_strides),
        TEST(small_constants_are_shared_unless_the_caller_opts_out),
        TEST(wrapped_memory_is_neither_copied_nor_written),
        TEST(types_and_inferred_shapes_never_wait),
        TEST(a_shape_that_depends_on_data_waits_but_its_type_does_not),
        TEST(a_shape_can_depend_on_data_that_is_not_row_major),
        TEST(get_waits_for_nothing_issued_after_its_producer),
        TEST(any_number_of_threads_wait_and_share_one_recompute),
        TEST(a_deleted_foreign_or_made_up_handle_is_an_error),
        TEST(the_queue_is_bounded_in_commands),
        TEST(the_queue_is_bounded_in_bytes),
        TEST(a_queue_of_one_takes_an_operator_with_many_outputs),
        TEST(an_input_that_is_deleted_first_is_reused_in_place),
        TEST(an_input_that_a_view_or_a_loan_still_shows_is_not_reused),
        TEST(an_empty_tensor_takes_every_command),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
