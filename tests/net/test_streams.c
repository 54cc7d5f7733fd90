/* Chains on devices whose streams lag behind the host. */
#include <string.h>

#include "support/rig.h"

static const sl_run_options usual;

/* Three chains on the device before the one that brings the result back. */
#define DIAMOND "a = Neg x @lag; b = Neg a @lag; c = Add a a @lag; y = Add b c @lag"

static lagging_entry launch_of(lagging *device, const char *node) {
    lagging_entry entry;
    assert_true(lagging_find(device, node, &entry));
    return entry;
}

/* Every request goes through its device's work thread, which is in order. */
static void flush_device(rig *self) {
    sl_builder *builder = NULL;
    sl_model *model = NULL;
    sl_run *run = NULL;
    sl_model_options options = {.size = sizeof options, .device = "lag"};
    assert_ok(sl_builder_create(self->runtime, &builder));
    assert_ok(sl_builder_load(builder, &options, &model));
    assert_ok(sl_model_submit(model, &(sl_submission){.size = sizeof(sl_submission)}, NULL, &run));
    assert_ok(rig_end(run));
    sl_model_release(model);
    sl_builder_release(builder);
}

static void values_pass_between_the_cpu_and_two_devices(void **state) {
    (void)state;
    rig *self = rig_create(2);
    rig_add_device(self, (lagging_options){.name = "one", .events = true, .jitter = 1});
    rig_add_device(self, (lagging_options){.name = "two", .jitter = 2});
    rig_load(self,
             "a = Neg x @one; b = Add a a @two; c = Note b; d = Add c a @one; y = Add d b @two",
             "y");
    for (int i = 0; i < 20; i++) {
        sl_run_options options = {.executor = i % 2 ? "serial" : "async", .queue_ahead = i % 4 > 1};
        rig_expect(self, rig_submit(self, options), -5, 1);
    }
    rig_destroy(self);
}

static void chains_are_queued_by_their_own_devices_thread(void **state) {
    (void)state;
    rig *self = rig_create(2);
    lagging *devices[] = {rig_add_device(self, (lagging_options){.name = "one", .events = true}),
                          rig_add_device(self, (lagging_options){.name = "two"})};
    rig_load(self, "a = Neg x @one; b = Neg a @two; p = Park b; y = Add p a @one", "y");
    sl_run *run = rig_submit(self, usual);
    rig_finish(self, "p", SL_OK);
    rig_expect(self, run, 0, 1);
    for (size_t device = 0; device < 2; device++) {
        size_t count = 0;
        for (lagging_entry entry; lagging_log(devices[device], count, &entry); count++) {
            assert_string_equal(entry.thread, device ? "sluice-two" : "sluice-one");
        }
        assert_true(count >= 4); /* up, launch, down, notice */
    }
    rig_destroy(self);
}

static void with_native_events_children_are_queued_before_their_parents_end(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *device = rig_add_device(self, (lagging_options){.events = true, .streams = 4});
    rig_load(self, DIAMOND, "y");
    lagging_hold(device, 0);
    sl_run *run = rig_submit(self, usual);
    lagging_await_queued(device, LAGGING_NOTICE, 4);
    lagging_counts counts = lagging_count(device);
    assert_int_equal(counts.queued[LAGGING_LAUNCH], 4);
    assert_int_equal(counts.queued[LAGGING_WAIT], 4); /* one for each edge */
    assert_int_equal(counts.done[LAGGING_LAUNCH], 0);
    assert_int_not_equal(launch_of(device, "b").stream, launch_of(device, "c").stream);
    lagging_let_go(device, 0);
    rig_expect(self, run, -1, 0);
    rig_destroy(self);
}

static void without_native_events_children_wait_on_the_host(void **state) {
    (void)state;
    for (int ahead = 0; ahead < 2; ahead++) {
        rig *self = rig_create(1);
        lagging *device = rig_add_device(self, (lagging_options){.streams = 4});
        rig_load(self, DIAMOND, "y");
        lagging_hold(device, 0);
        sl_run *run = rig_submit(self, (sl_run_options){.queue_ahead = ahead});
        lagging_await_queued(device, LAGGING_NOTICE, 1);
        flush_device(self);
        assert_int_equal(lagging_count(device).queued[LAGGING_LAUNCH], 1);
        lagging_let_go(device, 0);
        rig_expect(self, run, -1, 0);
        rig_destroy(self);
    }
}

static void a_parent_whose_event_was_not_recorded_is_awaited_on_the_host(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *device = rig_add_device(self, (lagging_options){.events = true, .streams = 4});
    rig_load(self, DIAMOND, "y");
    lagging_inject(device, LAGGING_FAULT_RECORD, 1);
    lagging_hold(device, 0);
    sl_run *run = rig_submit(self, usual);
    lagging_await_queued(device, LAGGING_NOTICE, 1);
    flush_device(self);
    assert_int_equal(lagging_count(device).queued[LAGGING_LAUNCH], 1);
    lagging_let_go(device, 0);
    rig_expect(self, run, -1, 0);
    rig_destroy(self);
}

static void runs_go_round_the_streams_and_pass_a_busy_one(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *device = rig_add_device(self, (lagging_options){.streams = 3});
    rig_load(self, "y = Neg x @lag", "y");
    lagging_hold(device, 0);
    sl_run *held = rig_submit(self, usual);
    lagging_await_queued(device, LAGGING_NOTICE, 1);
    assert_int_equal(launch_of(device, "y").stream, 0);
    for (unsigned i = 0; i < 6; i++) {
        rig_expect(self, rig_submit(self, usual), -1, 0);
        assert_int_equal(launch_of(device, "y").stream, 1 + i % 2);
    }
    lagging_let_go(device, 0);
    rig_expect(self, held, -1, 0);
    rig_destroy(self);
}

static void a_control_edge_orders_work_on_two_devices(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *first = rig_add_device(self, (lagging_options){.name = "one", .events = true});
    lagging *second = rig_add_device(self, (lagging_options){.events = true});
    rig_load(self, "a = Neg x @one; y = Add x x ^a @lag", "y");
    lagging_hold(first, LAGGING_ALL_STREAMS);
    sl_run *run = rig_submit(self, (sl_run_options){.queue_ahead = true});
    lagging_await_queued(first, LAGGING_NOTICE, 1);
    lagging_await_done(second, LAGGING_NOTICE, 1); /* its copy of x does not wait */
    flush_device(self);
    assert_int_equal(lagging_count(second).queued[LAGGING_LAUNCH], 0);
    lagging_let_go(first, LAGGING_ALL_STREAMS);
    rig_expect(self, run, 2, 0);
    rig_destroy(self);
}

static void later_runs_reuse_the_first_runs_events(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *device = rig_add_device(self, (lagging_options){.events = true});
    rig_load(self, DIAMOND, "y");
    for (int i = 0; i < 50; i++) {
        rig_expect(self, rig_submit(self, usual), -1, 0);
    }
    assert_int_equal(lagging_count(device).events_made, 4);
    rig_destroy(self);
}

static void a_refused_launch_names_its_node(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *device = rig_add_device(self, (lagging_options){0});
    rig_load(self, "a = Neg x @lag; b = Refuse a @lag; c = Neg b @lag; y = Note c", "y");
    assert_fails(rig_end(rig_submit(self, usual)), SL_CODE_DEVICE,
                 "graph: node \"b\" (Refuse): the launch was refused");
    assert_int_equal(lagging_count(device).queued[LAGGING_LAUNCH], 1);
    assert_journal(self, "");
    rig_destroy(self);
}

static void a_kernel_that_fails_later_names_the_operators_of_its_chain(void **state) {
    (void)state;
    const char *const graphs[][2] = {
        {"b = Break x @lag; y = Note b",
         "graph: node \"b\" (Break): device \"lag\": the kernel broke"},
        {"a = Neg x @lag; b = Break a @lag; y = Note b",
         "graph: node \"a\" (Neg): or up to node \"b\": device \"lag\": the kernel broke"}};
    for (size_t i = 0; i < 2; i++) {
        rig *self = rig_create(1);
        rig_add_device(self, (lagging_options){0});
        rig_load(self, graphs[i][0], "y");
        assert_fails(rig_end(rig_submit(self, usual)), SL_CODE_DEVICE, graphs[i][1]);
        assert_journal(self, "");
        rig_destroy(self);
    }
}

/* The children's streams pass before the host has heard that their parent failed. */
static void the_cpu_never_reads_what_follows_from_an_unreported_failure(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *device = rig_add_device(self, (lagging_options){.events = true, .streams = 3});
    rig_load(self, "a = Break x @lag; b = Neg a @lag; c = Copy a @lag; y = Note b", "y");
    lagging_delay_notices(device, 0, true);
    sl_run *run = rig_submit(self, usual);
    lagging_await_done(device, LAGGING_NOTICE, 2);
    flush_device(self);
    rig_flush(self);
    lagging_delay_notices(device, 0, false);
    assert_fails(rig_end(run), SL_CODE_DEVICE, "node \"a\" (Break)");
    assert_journal(self, "");
    rig_destroy(self);
}

static void each_call_to_a_device_may_fail_and_the_model_runs_again(void **state) {
    (void)state;
    const struct {
        lagging_fault fault;
        size_t calls;
    } cases[] = {{LAGGING_FAULT_ALLOCATE, 1}, {LAGGING_FAULT_EVENT_CREATE, 4},
                 {LAGGING_FAULT_COPY, 2},     {LAGGING_FAULT_LAUNCH, 4},
                 {LAGGING_FAULT_KERNEL, 4},   {LAGGING_FAULT_WAIT, 1}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        for (size_t nth = 1; nth <= cases[i].calls; nth++) {
            rig *self = rig_create(1);
            lagging *device = rig_add_device(self, (lagging_options){.events = true});
            rig_load(self, DIAMOND, "y");
            lagging_inject(device, cases[i].fault, nth);
            if (cases[i].fault == LAGGING_FAULT_WAIT) { /* a parent that has ended needs none */
                lagging_hold(device, 0);
            }
            sl_run *run = rig_submit(self, usual);
            lagging_await_queued(device, LAGGING_NOTICE,
                                 cases[i].fault == LAGGING_FAULT_WAIT ? 2 : 0);
            lagging_let_go(device, 0);
            assert_fails(rig_end(run), SL_CODE_DEVICE,
                         cases[i].fault == LAGGING_FAULT_KERNEL ? "kernel broke" : "injected");
            assert_int_equal(lagging_count(device).allocations, 0);
            rig_expect(self, rig_submit(self, usual), -1, 0);
            rig_destroy(self);
        }
    }
}

static void a_stream_that_dies_fails_the_runs_on_it(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *device = rig_add_device(self, (lagging_options){.events = true});
    rig_load(self, DIAMOND, "y");
    lagging_hold(device, 0);
    sl_run *run = rig_submit(self, usual);
    lagging_await_queued(device, LAGGING_NOTICE, 4);
    lagging_kill(device, 0);
    assert_fails(rig_end(run), SL_CODE_DEVICE, "the stream is dead");
    lagging_kill(device, 1);
    assert_fails(rig_end(rig_submit(self, usual)), SL_CODE_DEVICE, "the stream is dead");
    rig_destroy(self);
}

/* Its tensors are empty, so no allocation on the device comes first to notice. */
static void a_run_that_needs_a_lost_device_fails_before_its_first_step(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *device = lagging_add(self->runtime, (lagging_options){0}, NULL);
    sl_value *empty = NULL;
    assert_ok(sl_value_create(SL_FLOAT32, 1, (int64_t[]){0}, &empty));
    assert_ok(sl_builder_add_constant(self->builder, "empty", empty));
    sl_value_release(empty);
    rig_load(self, "a = Note x; y = Copy empty ^a @lag", "y");
    sl_runtime_abandon_device(self->runtime, 1);
    assert_fails(rig_end(rig_submit(self, usual)), SL_CODE_STATE, "has been abandoned");
    assert_journal(self, "");
    rig_destroy(self);
    assert_int_equal(lagging_destroy(device), 2); /* its streams, leaked on purpose */
}

static void a_cancelled_run_keeps_its_memory_until_its_streams_have_passed(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *device = rig_add_device(self, (lagging_options){.events = true});
    rig_load(self, DIAMOND, "y");
    lagging_hold(device, LAGGING_ALL_STREAMS);
    sl_run *run = rig_submit(self, usual);
    lagging_await_queued(device, LAGGING_NOTICE, 4);
    assert_true(sl_run_cancel(run));
    flush_device(self);
    assert_fails(sl_run_wait(run, 0), SL_CODE_BUSY, "not ended");
    assert_int_equal(lagging_count(device).allocations, 1);
    lagging_let_go(device, LAGGING_ALL_STREAMS);
    assert_fails(rig_end(run), SL_CODE_CANCELLED, "cancelled");
    assert_int_equal(lagging_count(device).allocations, 0);
    rig_destroy(self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_pass_between_the_cpu_and_two_devices),
        cmocka_unit_test(chains_are_queued_by_their_own_devices_thread),
        cmocka_unit_test(with_native_events_children_are_queued_before_their_parents_end),
        cmocka_unit_test(without_native_events_children_wait_on_the_host),
        cmocka_unit_test(a_parent_whose_event_was_not_recorded_is_awaited_on_the_host),
        cmocka_unit_test(runs_go_round_the_streams_and_pass_a_busy_one),
        cmocka_unit_test(a_control_edge_orders_work_on_two_devices),
        cmocka_unit_test(later_runs_reuse_the_first_runs_events),
        cmocka_unit_test(a_refused_launch_names_its_node),
        cmocka_unit_test(a_kernel_that_fails_later_names_the_operators_of_its_chain),
        cmocka_unit_test(the_cpu_never_reads_what_follows_from_an_unreported_failure),
        cmocka_unit_test(each_call_to_a_device_may_fail_and_the_model_runs_again),
        cmocka_unit_test(a_stream_that_dies_fails_the_runs_on_it),
        cmocka_unit_test(a_run_that_needs_a_lost_device_fails_before_its_first_step),
        cmocka_unit_test(a_cancelled_run_keeps_its_memory_until_its_streams_have_passed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
