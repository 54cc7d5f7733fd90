/* The releaser: buffers are freed when their streams have passed them, and not before. */
#include <string.h>

#include "base/os/thread.h"
#include "support/check.h"
#include "support/lagging.h"
#include "support/process.h"
#include "support/stage.h"

#define BYTES ((size_t)1024)

/* The caller's memory. Its deleter wipes it, so that a copy made too late shows. */
typedef struct host {
    char bytes[BYTES];
    sl_buffer *buffer;
    latch deleted;
    char deleted_on[16];
} host;

static sl_runtime *runtime;
static lagging *device;

static int open_device(void **state) {
    (void)state;
    assert_ok(sl_runtime_create(NULL, &runtime));
    device = lagging_add(runtime, (lagging_options){.events = true, .memory = 2 * BYTES}, NULL);
    return 0;
}

static int close_device(void **state) {
    (void)state;
    sl_runtime_release(runtime);
    return device && lagging_destroy(device) > 0;
}

static void wipe(void *context) {
    host *self = context;
    memset(self->bytes, 0, BYTES);
    sl_thread_name(self->deleted_on);
    REQUIRE(latch_raise(&self->deleted) == 1);
}

static void wrap(host *self, char fill) {
    latch_init(&self->deleted);
    memset(self->bytes, fill, BYTES);
    assert_ok(sl_buffer_wrap(runtime, 0, self->bytes, BYTES, wipe, self, &self->buffer));
}

static void release_and_await(host *self) {
    sl_buffer_release(self->buffer);
    latch_await(&self->deleted, 1);
}

static sl_buffer *allocate(void) {
    sl_buffer *buffer = NULL;
    assert_ok(sl_buffer_allocate(runtime, 1, BYTES, &buffer));
    return buffer;
}

static void assert_ledger(size_t used, size_t releasing) {
    sl_memory_info info;
    await_threads_asleep("sluice-release");
    assert_ok(sl_runtime_device_memory(runtime, 1, &info));
    assert_int_equal(info.used, used);
    assert_int_equal(info.releasing, releasing);
    assert_int_equal(info.available, 2 * BYTES - used);
    assert_int_equal(lagging_count(device).bytes, used);
}

static void buffers_that_a_stream_still_reads_are_freed_afterwards_and_not_before(void **state) {
    (void)state;
    host from, to;
    wrap(&from, 'x');
    wrap(&to, '-');
    sl_buffer *middle = allocate();
    lagging_hold(device, 0);
    assert_ok(sl_buffer_copy(middle, from.buffer, 0));
    assert_ok(sl_buffer_copy(to.buffer, middle, 0));
    sl_buffer_release(from.buffer);
    sl_buffer_release(middle);
    assert_ledger(BYTES, BYTES);
    assert_int_equal(latch_count(&from.deleted), 0);

    lagging_let_go(device, 0);
    latch_await(&from.deleted, 1);
    lagging_await_allocations(device, 0);
    assert_ledger(0, 0);
    assert_true(to.bytes[0] == 'x' && to.bytes[BYTES - 1] == 'x');
    release_and_await(&to);
    assert_string_equal(from.deleted_on, "sluice-release");
    assert_string_equal(to.deleted_on, "sluice-release");
}

static void a_slow_stream_holds_only_the_buffers_that_it_used(void **state) {
    (void)state;
    host both, quick;
    wrap(&both, 'b');
    wrap(&quick, 'q');
    sl_buffer *on[2] = {allocate(), allocate()};
    lagging_hold(device, 0);
    assert_ok(sl_buffer_copy(on[0], both.buffer, 0));
    assert_ok(sl_buffer_copy(on[1], both.buffer, 1));
    assert_ok(sl_buffer_copy(on[1], quick.buffer, 1));
    sl_buffer_release(on[0]);
    sl_buffer_release(both.buffer);
    sl_buffer_release(on[1]);
    release_and_await(&quick);
    assert_ledger(BYTES, BYTES);
    assert_int_equal(latch_count(&both.deleted), 0);
    lagging_let_go(device, 0);
    latch_await(&both.deleted, 1);
}

/* Uploads `from` on a held stream. */
static sl_buffer *start_upload(host *from) {
    wrap(from, 'x');
    sl_buffer *to = allocate();
    lagging_hold(device, 0);
    assert_ok(sl_buffer_copy(to, from->buffer, 0));
    return to;
}

/* Calls `waits` on a thread, and shows that it returns only once the stream is let go. */
static void assert_waits_for_the_stream(void *(*waits)(void *), void *argument) {
    sl_thread thread;
    assert_ok(sl_thread_start(&thread, "waiter", waits, argument));
    await_threads_asleep("waiter");
    assert_int_equal(count_threads("waiter"), 1);
    assert_true(lagging_count(device).open);
    lagging_let_go(device, 0);
    void *status = NULL;
    pthread_join(thread, &status);
    assert_ok(status);
}

static void *allocate_everything(void *buffer) {
    return sl_buffer_allocate(runtime, 1, 2 * BYTES, buffer);
}

static void an_allocation_waits_for_releases_before_it_fails(void **state) {
    (void)state;
    host from;
    sl_buffer *first = start_upload(&from);
    sl_buffer *second = NULL;
    assert_fails(allocate_everything((void *)&second), SL_CODE_BUDGET, "at least 3 KiB");
    sl_buffer_release(first);
    assert_fails(sl_buffer_allocate(runtime, 1, 2 * BYTES + 1, &second), SL_CODE_BUDGET, "lag");
    assert_waits_for_the_stream(allocate_everything, (void *)&second);
    assert_ledger(2 * BYTES, 0);
    sl_buffer_release(second);
    release_and_await(&from);
}

static void host_buffers_stay_in_the_hosts_ledger_until_they_are_freed(void **state) {
    (void)state;
    sl_buffer *from = NULL;
    sl_buffer *to = allocate();
    sl_memory_info info;
    assert_ok(sl_buffer_allocate(runtime, 0, BYTES, &from));
    memset(sl_buffer_address(from), 1, BYTES);
    lagging_hold(device, 0);
    assert_ok(sl_buffer_copy(to, from, 0));
    sl_buffer_release(from);
    assert_ok(sl_runtime_device_memory(runtime, 0, &info));
    size_t used = info.used;
    assert_in_range(info.releasing, BYTES, 2 * BYTES);
    lagging_let_go(device, 0);
    assert_ok(sl_runtime_stop(runtime, SL_STOP_DRAIN, NULL, NULL));
    assert_ok(sl_runtime_device_memory(runtime, 0, &info));
    assert_int_equal(info.releasing, 0);
    assert_true(info.used <= used - BYTES);
    sl_buffer_release(to);
}

static void *stop_blocking(void *unused) {
    (void)unused;
    return sl_runtime_stop(runtime, SL_STOP_CANCEL, NULL, NULL);
}

static void *stop_by_callback(void *unused) {
    answer stopped = ANSWER_INITIALIZER;
    REQUIRE(!sl_runtime_stop(runtime, SL_STOP_DRAIN, answer_record, &stopped));
    answer_await(&stopped);
    return unused;
}

static void *release_runtime(void *unused) {
    sl_runtime_release(runtime);
    runtime = NULL;
    return unused;
}

static void every_shutdown_drains(void **state) {
    void *(*const ways[])(void *) = {stop_blocking, stop_by_callback, release_runtime};
    for (size_t i = 0; i < SL_COUNT_OF(ways); i++) {
        assert_int_equal(close_device(state), 0);
        open_device(state);
        host from;
        sl_buffer_release(start_upload(&from));
        sl_buffer_release(from.buffer);
        assert_waits_for_the_stream(ways[i], NULL);
        assert_int_equal(latch_count(&from.deleted), 1);
        assert_int_equal(lagging_count(device).allocations, 0);
    }
}

static void *tear_down(void *unused) {
    sl_teardown();
    return unused;
}

static void teardown_closes_a_device_only_after_the_copies_of_live_buffers(void **state) {
    (void)state;
    host from;
    sl_buffer *to = start_upload(&from);
    assert_waits_for_the_stream(tear_down, NULL);
    assert_false(lagging_count(device).open);
    assert_int_equal(lagging_count(device).done[LAGGING_COPY], 1);
    assert_fails(sl_buffer_copy(to, from.buffer, 0), SL_CODE_STATE, "has been closed");
    sl_buffer_release(to);
    release_and_await(&from);
    sl_runtime_release(runtime);
    runtime = NULL;
    assert_int_equal(lagging_count(device).misuses, 0);
    lagging_destroy(device); /* its memory was left for `close` to free */
    device = NULL;
}

static void a_dead_stream_frees_its_buffers_and_the_next_sync_says_why(void **state) {
    (void)state;
    host from;
    sl_buffer_release(start_upload(&from));
    lagging_kill(device, 0);
    lagging_await_allocations(device, 0);
    release_and_await(&from);
    assert_fails(sl_runtime_sync_stream(runtime, 1, 0), SL_CODE_DEVICE, "device \"lag\"");
    assert_ok(sl_runtime_sync_stream(runtime, 1, 1));
}

static void an_abandoned_device_is_never_called_again(void **state) {
    (void)state;
    host from;
    sl_buffer *to = start_upload(&from);
    lagging_let_go(device, 0);
    assert_ok(sl_runtime_sync_stream(runtime, 1, 0));
    lagging_counts before = lagging_count(device);
    sl_runtime_abandon_device(runtime, 1);
    assert_fails(sl_buffer_allocate(runtime, 1, 1, &to), SL_CODE_STATE, "has been abandoned");
    assert_fails(sl_buffer_copy(to, from.buffer, 0), SL_CODE_STATE, "has been abandoned");
    sl_buffer_release(to);
    release_and_await(&from);
    sl_teardown();
    assert_int_equal(count_threads("sluice"), 0);
    release_runtime(NULL);
    lagging_counts after = lagging_count(device);
    assert_true(after.open && after.allocations == 1 && after.streams == 2);
    assert_int_equal(after.events, before.events);
    assert_memory_equal(after.queued, before.queued, sizeof after.queued);
    lagging_destroy(device);
    device = NULL;
}

static void events_come_from_a_pool(void **state) {
    (void)state;
    for (int round = 0; round < 50; round++) {
        host from;
        sl_buffer_release(start_upload(&from));
        lagging_let_go(device, 0);
        release_and_await(&from);
    }
    assert_int_equal(lagging_count(device).events_made, 2);
}

static void a_copy_that_cannot_be_made_is_refused(void **state) {
    (void)state;
    host from;
    wrap(&from, 'x');
    sl_buffer *small = NULL;
    assert_ok(sl_buffer_allocate(runtime, 1, BYTES - 1, &small));
    assert_fails(sl_buffer_copy(small, from.buffer, 0), SL_CODE_ARGUMENT, "1024 bytes");
    assert_fails(sl_buffer_copy(from.buffer, small, 2), SL_CODE_ARGUMENT, "no stream 2");
    assert_fails(sl_buffer_copy(from.buffer, from.buffer, 0), SL_CODE_ARGUMENT, "a device");
    lagging_inject(device, LAGGING_FAULT_EVENT_CREATE, 1);
    assert_fails(sl_buffer_copy(from.buffer, small, 0), SL_CODE_DEVICE, "injected");
    lagging_inject(device, LAGGING_FAULT_ALLOCATE, 1);
    assert_true(code_of(sl_buffer_allocate(runtime, 1, 1, &small)) != SL_CODE_OK);
    sl_buffer_release(small);
    release_and_await(&from);
    assert_ledger(0, 0);
}

#define ON_DEVICE(test) cmocka_unit_test_setup_teardown(test, open_device, close_device)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_DEVICE(buffers_that_a_stream_still_reads_are_freed_afterwards_and_not_before),
        ON_DEVICE(a_slow_stream_holds_only_the_buffers_that_it_used),
        ON_DEVICE(an_allocation_waits_for_releases_before_it_fails),
        ON_DEVICE(host_buffers_stay_in_the_hosts_ledger_until_they_are_freed),
        ON_DEVICE(every_shutdown_drains),
        ON_DEVICE(teardown_closes_a_device_only_after_the_copies_of_live_buffers),
        ON_DEVICE(a_dead_stream_frees_its_buffers_and_the_next_sync_says_why),
        ON_DEVICE(an_abandoned_device_is_never_called_again),
        ON_DEVICE(events_come_from_a_pool),
        ON_DEVICE(a_copy_that_cannot_be_made_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
