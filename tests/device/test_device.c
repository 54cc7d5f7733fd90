/* Opening devices, choosing their streams, and the pool of markers. */
#include <string.h>

#include "device/device.h"
#include "support/check.h"
#include "support/lagging.h"
#include "support/latch.h"

static sl_device device;

static lagging *open_device(lagging_options options) {
    lagging *backend = lagging_create(options);
    sl_device_interface interface = lagging_interface(backend);
    assert_ok(sl_device_open(&device, &interface, sl_system_allocator()));
    return backend;
}

static void close_device(lagging *backend) {
    sl_device_close(&device);
    assert_false(lagging_count(backend).open);
    assert_int_equal(lagging_destroy(backend), 0);
}

typedef struct mark {
    sl_task task;
    sl_marker *marker;
    latch reached;
} mark;

static void on_reached(sl_task *task, unsigned seat) {
    (void)seat;
    latch_raise(&SL_CONTAINER_OF(task, mark, task)->reached);
}

static void place(mark *self, unsigned stream) {
    *self = (mark){.task.run = on_reached, .reached = LATCH_INITIALIZER};
    assert_ok(sl_marker_take(&device.streams[stream], &self->marker));
    sl_marker_record(self->marker);
    sl_marker_place(self->marker, &self->task);
}

static sl_status await(mark *self) {
    latch_await(&self->reached, 1);
    sl_status status = self->marker->status;
    self->marker->status = SL_OK;
    sl_marker_return(self->marker);
    return status;
}

static void an_incomplete_interface_is_refused_before_it_is_opened(void **state) {
    (void)state;
    lagging *backend = lagging_create((lagging_options){.events = true});
    sl_device_interface faulty[5];
    for (size_t i = 0; i < 5; i++) {
        faulty[i] = lagging_interface(backend);
    }
    faulty[0].name = NULL;
    faulty[1].name = "a name that is far too long for any device";
    faulty[2].notify = NULL;
    faulty[3].stream_wait = NULL;
    faulty[4].streams = SL_MAX_STREAMS + 1;
    const char *const causes[] = {"needs a name", "needs a name", "lacks a function",
                                  "all four event functions", "33 streams"};
    for (size_t i = 0; i < 5; i++) {
        assert_fails(sl_device_open(&device, &faulty[i], sl_system_allocator()), SL_CODE_ARGUMENT,
                     causes[i]);
    }
    assert_false(lagging_count(backend).open);
    assert_int_equal(lagging_destroy(backend), 0);
}

static void a_failure_half_way_through_opening_is_undone(void **state) {
    (void)state;
    lagging *backend = lagging_create((lagging_options){.streams = 3});
    sl_device_interface interface = lagging_interface(backend);
    lagging_inject(backend, LAGGING_FAULT_STREAM_CREATE, 3);
    assert_fails(sl_device_open(&device, &interface, sl_system_allocator()), SL_CODE_DEVICE,
                 "device \"lag\": injected fault");
    assert_false(lagging_count(backend).open);
    assert_int_equal(lagging_destroy(backend), 0);
}

static void idle_streams_are_taken_in_turn(void **state) {
    (void)state;
    lagging *backend = open_device((lagging_options){.streams = 3});
    assert_int_equal(lagging_count(backend).streams, 3);
    for (unsigned i = 0; i < 7; i++) {
        assert_int_equal(sl_device_pick_stream(&device)->index, i % 3);
    }
    close_device(backend);
}

static void a_busy_stream_is_skipped_unless_all_are_busy(void **state) {
    (void)state;
    lagging *backend = open_device((lagging_options){.streams = 3});
    lagging_hold(backend, LAGGING_ALL_STREAMS);
    mark marks[3];
    place(&marks[1], 1);
    for (unsigned i = 0; i < 4; i++) {
        assert_int_equal(sl_device_pick_stream(&device)->index, i % 2 * 2);
    }
    place(&marks[0], 0);
    place(&marks[2], 2);
    for (unsigned i = 0; i < 3; i++) {
        assert_int_equal(sl_device_pick_stream(&device)->index, i);
    }
    lagging_let_go(backend, 1);
    assert_ok(await(&marks[1]));
    assert_int_equal(sl_device_pick_stream(&device)->index, 1);
    assert_int_equal(sl_device_pick_stream(&device)->index, 1);

    lagging_let_go(backend, LAGGING_ALL_STREAMS);
    assert_ok(await(&marks[0]));
    assert_ok(await(&marks[2]));
    close_device(backend);
}

static void markers_and_their_native_events_are_reused(void **state) {
    (void)state;
    lagging *backend = open_device((lagging_options){.events = true});
    for (int round = 0; round < 50; round++) {
        mark marks[2];
        place(&marks[0], 0);
        place(&marks[1], 1);
        assert_ok(await(&marks[0]));
        assert_ok(await(&marks[1]));
    }
    assert_int_equal(lagging_count(backend).events_made, 2);
    close_device(backend);
}

static void one_stream_waits_for_a_marker_on_another(void **state) {
    (void)state;
    lagging *backend = open_device((lagging_options){.events = true});
    void *buffer = NULL;
    char sent[] = "in order";
    char received[sizeof sent] = "";
    mark written;
    mark read;
    assert_ok(sl_device_allocate(&device, sizeof sent, &buffer));
    lagging_hold(backend, 0);
    assert_ok(sl_stream_copy(&device.streams[0], SL_HOST_TO_DEVICE, buffer, sent, sizeof sent));
    place(&written, 0);
    assert_ok(sl_stream_wait(&device.streams[0], written.marker)); /* its own order is enough */
    assert_ok(sl_stream_wait(&device.streams[1], written.marker));
    assert_ok(sl_stream_copy(&device.streams[1], SL_DEVICE_TO_HOST, received, buffer, sizeof sent));
    place(&read, 1);
    assert_int_equal(lagging_count(backend).queued[LAGGING_WAIT], 1);

    lagging_let_go(backend, 0);
    assert_ok(await(&read));
    assert_string_equal(received, sent);
    assert_ok(await(&written));
    sl_device_free(&device, buffer);
    close_device(backend);
}

static void markers_on_a_dead_stream_are_reached_with_an_error(void **state) {
    (void)state;
    lagging *backend = open_device((lagging_options){.events = true});
    mark before;
    mark after;
    lagging_hold(backend, 0);
    place(&before, 0);
    lagging_kill(backend, 0);
    place(&after, 0);
    assert_false(after.marker->recorded);
    assert_fails(await(&before), SL_CODE_DEVICE, "dead");
    assert_fails(await(&after), SL_CODE_DEVICE, "dead");
    close_device(backend);
}

static void a_marker_that_cannot_be_made_leaves_nothing_behind(void **state) {
    (void)state;
    lagging *backend = open_device((lagging_options){.events = true});
    sl_marker *marker = NULL;
    lagging_inject(backend, LAGGING_FAULT_EVENT_CREATE, 1);
    assert_fails(sl_marker_take(&device.streams[0], &marker), SL_CODE_DEVICE, "injected fault");
    assert_null(marker);
    close_device(backend);
}

/* The other tests rest on this. */
static void the_lagging_device_catches_a_use_of_freed_memory(void **state) {
    (void)state;
    lagging *backend = open_device((lagging_options){0});
    void *buffer = NULL;
    char host[8] = "";
    mark copied;
    assert_ok(sl_device_allocate(&device, sizeof host, &buffer));
    lagging_hold(backend, 0);
    assert_ok(sl_stream_copy(&device.streams[0], SL_DEVICE_TO_HOST, host, buffer, sizeof host));
    place(&copied, 0);
    sl_device_free(&device, buffer);
    lagging_let_go(backend, 0);
    assert_ok(await(&copied));
    sl_device_close(&device);
    assert_int_equal(lagging_destroy(backend), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_incomplete_interface_is_refused_before_it_is_opened),
        cmocka_unit_test(a_failure_half_way_through_opening_is_undone),
        cmocka_unit_test(idle_streams_are_taken_in_turn),
        cmocka_unit_test(a_busy_stream_is_skipped_unless_all_are_busy),
        cmocka_unit_test(markers_and_their_native_events_are_reused),
        cmocka_unit_test(one_stream_waits_for_a_marker_on_another),
        cmocka_unit_test(markers_on_a_dead_stream_are_reached_with_an_error),
        cmocka_unit_test(a_marker_that_cannot_be_made_leaves_nothing_behind),
        cmocka_unit_test(the_lagging_device_catches_a_use_of_freed_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
