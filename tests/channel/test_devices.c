/* Tensors on a device with little memory, whose streams lag. */
#include <string.h>

#include "runtime/runtime.h"
#include "support/check.h"
#include "support/eager.h"
#include "support/lagging.h"

enum {
    LENGTH = 1 << 16,
    BYTES = LENGTH * sizeof(float),
    DEVICE_BYTES = 3 * BYTES + BYTES / 2
};

static const ramp plain = {LENGTH, 1, 0};
static stage the;
static lagging *device;
static sl_channel *channel;

static int open_on_device(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){.memory = 3 * SL_MIB});
    device = lagging_add(the.runtime, (lagging_options){.memory = DEVICE_BYTES, .jitter = 1}, NULL);
    channel = open_channel(the.runtime, (sl_channel_options){.device = "lag"});
    return 0;
}

static int close_all(void **state) {
    (void)state;
    sl_channel_release(channel);
    stage_close(&the);
    return (int)lagging_destroy(device);
}

static size_t launches(void) {
    return lagging_count(device).queued[LAGGING_LAUNCH];
}

static void swapping_goes_down_one_level_at_a_time(void **state) {
    (void)state;
    sl_handle tensor = put_ramp(channel, plain);
    assert_int_equal(info_of(channel, tensor).device, 1);
    assert_int_equal(settled_residence(channel, tensor), SL_RESIDENCE_RESIDENT);
    assert_ok(sl_channel_swap_out(channel, tensor));
    assert_int_equal(settled_residence(channel, tensor), SL_RESIDENCE_ON_HOST);
    lagging_await_allocations(device, 0);
    assert_ok(sl_channel_swap_out(channel, tensor));
    assert_int_equal(settled_residence(channel, tensor), SL_RESIDENCE_ON_DISK);
    sl_handle negated = APPLY(channel, "Neg", tensor);
    assert_int_equal(settled_residence(channel, tensor), SL_RESIDENCE_RESIDENT);
    assert_true(drop_now(channel, negated));
    assert_true(holds_ramp(channel, negated, RAMP(LENGTH, -1)));
    assert_int_equal(launches(), 2);
}

static void tensors_may_exceed_both_the_device_and_the_host(void **state) {
    (void)state;
    sl_handle tensors[24] = {put_ramp(channel, plain)};
    for (size_t i = 1; i < SL_COUNT_OF(tensors); i++) {
        tensors[i] = APPLY(channel, "Add", tensors[i - 1], put_ramp(channel, RAMP(LENGTH, 0, 1)));
    }
    assert_ok(sl_channel_sync(channel));
    for (size_t i = SL_COUNT_OF(tensors); i-- > 0;) {
        assert_true(holds_ramp(channel, tensors[i], RAMP(LENGTH, 1, (float)i)));
    }
    assert_true(stage_stats(&the).bytes_spilled > 0);
}

static void the_cpu_computes_what_the_device_cannot(void **state) {
    (void)state;
    sl_handle tensor = put_ramp(channel, plain);
    sl_handle difference = APPLY(channel, "Sub", APPLY(channel, "Neg", tensor), tensor);
    sl_handle result = APPLY(channel, "Neg", difference);
    assert_true(holds_ramp(channel, result, RAMP(LENGTH, 2)));
    assert_int_equal(info_of(channel, difference).device, 1);
    assert_int_equal(launches(), 2);

    sl_handle home = apply_one(channel, (sl_apply){CALL("Identity", result), .device = "cpu"});
    assert_int_equal(info_of(channel, home).device, 0);
    assert_true(holds_ramp(channel, home, RAMP(LENGTH, 2)));
}

static void views_and_empty_tensors_work_on_a_device(void **state) {
    (void)state;
    sl_handle tensor = put_ramp(channel, RAMP(200, 1));
    const struct {
        int64_t start, end, step;
        ramp negated;
    } slices[] = {{7, 57, 1, {50, -1, -7}}, {199, 99, -2, {50, 2, -199}}, {5, 5, 1, {0}}};
    for (size_t i = 0; i < SL_COUNT_OF(slices); i++) {
        sl_handle view = APPLY(channel, "Slice", tensor, put_integers(channel, &slices[i].start, 1),
                               put_integers(channel, &slices[i].end, 1), 0,
                               put_integers(channel, &slices[i].step, 1));
        assert_true(holds_ramp(channel, APPLY(channel, "Neg", view), slices[i].negated));
    }
    assert_true(holds_ramp(channel, APPLY(channel, "Neg", put_ramp(channel, RAMP(0))), RAMP(0)));
    assert_ok(sl_channel_sync(channel));
}

static void a_tensor_larger_than_the_device_fails_naming_the_minimum(void **state) {
    (void)state;
    sl_handle large = put_ramp(channel, RAMP(INT64_C(2) * LENGTH, 1));
    sl_status refusal = try_get(channel, APPLY(channel, "Neg", large));
    assert_true(sl_status_minimum_bytes(refusal) >= (size_t)4 * BYTES);
    assert_fails(refusal, SL_CODE_BUDGET, "Neg");
    assert_true(holds_ramp(channel, large, RAMP(INT64_C(2) * LENGTH, 1)));
}

static void device_memory_is_wrapped_and_deleted_once_its_reader_has_run(void **state) {
    (void)state;
    static answer deleted = ANSWER_INITIALIZER;
    sl_handle source = put_ramp(channel, plain);
    sl_array array;
    sl_loan *loan = NULL;
    assert_ok(sl_channel_borrow(channel, source, &array, &loan));
    assert_int_equal(array.device, 1);
    sl_channel *other = open_channel(the.runtime, (sl_channel_options){0});
    size_t copies = lagging_count(device).queued[LAGGING_COPY];

    sl_handle wrapped = 0;
    assert_ok(sl_channel_wrap(other, &array, answer_deletion, &deleted, &wrapped));
    lagging_hold(device, LAGGING_ALL_STREAMS);
    sl_handle negated = advance(other, "Neg", wrapped, 0);
    lagging_await_queued(device, LAGGING_LAUNCH, 1);
    assert_int_equal(latch_count(&deleted.calls), 0);
    assert_int_equal(lagging_count(device).queued[LAGGING_COPY], copies);
    lagging_let_go(device, LAGGING_ALL_STREAMS);
    answer_await(&deleted);
    assert_string_equal(deleted.thread, "sluice-release");
    sl_loan_release(loan);
    assert_true(holds_ramp(other, negated, RAMP(LENGTH, -1)));
    sl_channel_release(other);
}

static void a_fault_anywhere_is_reported_and_leaves_the_channel_usable(void **state) {
    (void)state;
    const lagging_fault faults[] = {LAGGING_FAULT_ALLOCATE, LAGGING_FAULT_COPY,
                                    LAGGING_FAULT_LAUNCH, LAGGING_FAULT_KERNEL};
    for (size_t i = 0; i < 2 * SL_COUNT_OF(faults); i++) {
        lagging_inject(device, faults[i / 2], 1 + i % 2);
        sl_handle input = put_ramp(channel, plain);
        sl_handle result = advance(channel, "Neg", APPLY(channel, "Neg", input), 0);
        sl_status status = sl_channel_sync(channel);
        status = status ? status : try_get(channel, result);
        assert_fails(status, SL_CODE_DEVICE, "device \"lag\"");
        assert_ok(try_apply(channel, (sl_apply){CALL("Neg", input), .update = true}, &input));
        assert_true(holds_ramp(channel, input, RAMP(LENGTH, -1)));
        assert_ok(sl_channel_delete(channel, input));
        assert_ok(sl_channel_delete(channel, result));
        assert_ok(sl_channel_sync(channel));
    }
}

/* Takes the last byte, as another thread might, and leaves how many it took in `taken`. */
static void fill_the_host(void *taken, const sl_observed *step) {
    sl_heap *heap = &the.runtime->heap;
    if (strcmp(step->type, "Upload") == 0 || strcmp(step->node, "compute") == 0) {
        sl_heap_trim(heap);
        *(size_t *)taken = stage_stats(&the).memory_available;
        MUST(sl_heap_reserve(heap, *(size_t *)taken));
    }
}

/* `issue` queues the first work that the device has ever had. */
static void work_on_a_full_host(sl_handle (*issue)(sl_channel *own)) {
    size_t taken = 0;
    sl_observer observer = {sizeof observer, &taken, .operator_start = fill_the_host};
    sl_channel *own =
        open_channel(the.runtime, (sl_channel_options){.device = "lag", .observer = &observer});
    sl_handle tensor = issue(own);
    assert_ok(sl_channel_wait(own, 0, 60));
    assert_true(taken > 0);
    sl_heap_unreserve(&the.runtime->heap, taken);
    assert_int_equal(info_of(own, tensor).residence, SL_RESIDENCE_RESIDENT);
    sl_channel_release(own);
}

static sl_handle issue_copy(sl_channel *own) {
    return put_ramp(own, plain);
}

static void a_copy_that_has_begun_needs_no_more_memory(void **state) {
    (void)state;
    work_on_a_full_host(issue_copy);
}

static sl_buffer *buffer;

static sl_handle issue_launch(sl_channel *own) {
    sl_array array = {.shape.dtype = SL_FLOAT32, .device = 1, .data = sl_buffer_address(buffer)};
    sl_handle tensor = 0;
    MUST(sl_channel_wrap(own, &array, NULL, NULL, &tensor));
    return advance(own, "Neg", tensor, 0);
}

static void a_launch_that_has_begun_needs_no_more_memory(void **state) {
    (void)state;
    assert_ok(sl_buffer_allocate(the.runtime, 1, sizeof(float), &buffer));
    work_on_a_full_host(issue_launch);
    sl_buffer_release(buffer);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_on_device, close_all)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(swapping_goes_down_one_level_at_a_time),
        TEST(tensors_may_exceed_both_the_device_and_the_host),
        TEST(the_cpu_computes_what_the_device_cannot),
        TEST(views_and_empty_tensors_work_on_a_device),
        TEST(a_tensor_larger_than_the_device_fails_naming_the_minimum),
        TEST(device_memory_is_wrapped_and_deleted_once_its_reader_has_run),
        TEST(a_copy_that_has_begun_needs_no_more_memory),
        TEST(a_launch_that_has_begun_needs_no_more_memory),
        TEST(a_fault_anywhere_is_reported_and_leaves_the_channel_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
