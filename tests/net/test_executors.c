/* The built-in executors, and those that users add. */
#include <stdio.h>
#include <string.h>

#include "support/rig.h"

static void add_executor(rig *self, sl_executor executor) {
    executor.size = sizeof executor;
    assert_ok(sl_runtime_add_executor(self->runtime, &executor));
}

static void do_nothing(void *context, sl_net *net, uint32_t chain) {
    (void)context;
    (void)net;
    (void)chain;
}

static void launch_all_backwards(void *context, sl_net *net) {
    (void)context;
    for (uint32_t chain = sl_net_chain_count(net); chain-- > 0;) {
        sl_net_launch(net, chain);
    }
}

static void serial_runs_one_chain_at_a_time(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "a = Park x; b = Park x; y = Add a b", "y");
    sl_run *run = rig_submit(self, (sl_run_options){.executor = "serial", .queue_ahead = true});
    rig_parked first = rig_take(self, "a");
    rig_flush(self);
    assert_journal(self, "a ");
    rig_finish_taken(first, SL_OK);
    rig_finish(self, "b", SL_OK);
    rig_expect(self, run, 2, 2);
    rig_destroy(self);
}

static void chains_launched_too_soon_wait_for_their_parents(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_add_device(self, (lagging_options){.events = true});
    add_executor(
        self, (sl_executor){.name = "eager", .start = launch_all_backwards, .ended = do_nothing});
    rig_load(self, "a = Park x; b = Neg a @lag; c = Add b b @lag; d = Note a; y = Add c d", "y");
    sl_run *run = rig_submit(self, (sl_run_options){.executor = "eager"});
    rig_parked parked = rig_take(self, "a");
    rig_flush(self);
    assert_journal(self, "a ");
    rig_finish_taken(parked, SL_OK);
    rig_expect(self, run, -1, 0);
    rig_destroy(self);
}

static void names_in_the_registry_are_unique_and_must_exist(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "y = Note x", "y");
    char name[] = "mine";
    sl_executor executor = {
        .size = sizeof executor, .name = name, .start = launch_all_backwards, .ended = do_nothing};
    assert_ok(sl_runtime_add_executor(self->runtime, &executor));
    assert_fails(sl_runtime_add_executor(self->runtime, &executor), SL_CODE_ARGUMENT, "already");
    name[0] = 'n'; /* it was copied */
    rig_expect(self, rig_submit(self, (sl_run_options){.executor = "mine"}), 1, 1);

    sl_run_options options = {.size = sizeof options, .executor = name};
    assert_fails(sl_model_run(self->model, &self->input, 1, NULL, &options), SL_CODE_ARGUMENT,
                 "no executor is named \"nine\"");
    executor.name = "serial";
    assert_fails(sl_runtime_add_executor(self->runtime, &executor), SL_CODE_ARGUMENT, "already");
    executor.ended = NULL;
    assert_fails(sl_runtime_add_executor(self->runtime, &executor), SL_CODE_ARGUMENT, "needs");
    rig_destroy(self);
}

/* An executor that writes down what it is told. On one thread, so it needs no lock. */
static void write_down(rig_text *diary, char what, uint32_t chain) {
    size_t length = strlen(diary->text);
    (void)snprintf(diary->text + length, sizeof diary->text - length, "%c%u ", what, chain);
}

static void write_edges(void *context, sl_net *net) {
    for (uint32_t chain = 0; chain < sl_net_chain_count(net); chain++) {
        uint32_t count = 0;
        const uint32_t *children = sl_net_children(net, chain, &count);
        write_down(context, '#', chain);
        for (uint32_t i = 0; i < count; i++) {
            write_down(context, sl_net_can_start_early(net, chain, children[i]) ? '~' : '>',
                       children[i]);
        }
        const uint32_t *parents = sl_net_parents(net, chain, &count);
        for (uint32_t i = 0; i < count; i++) {
            write_down(context, '<', parents[i]);
        }
    }
    sl_net_launch(net, 0);
}

static void write_scheduled(void *context, sl_net *net, uint32_t chain) {
    (void)net;
    write_down(context, 's', chain);
}

static void write_ended(void *context, sl_net *net, uint32_t chain) {
    write_down(context, 'e', chain);
    if (chain + 1 < sl_net_chain_count(net)) {
        sl_net_launch(net, chain + 1);
    }
}

static void check_diary(const char *lines, bool queue_ahead, const char *expected) {
    rig *self = rig_create(1);
    rig_text diary = {""};
    add_executor(self, (sl_executor){.name = "diarist",
                                     .context = &diary,
                                     .start = write_edges,
                                     .scheduled = write_scheduled,
                                     .ended = write_ended});
    rig_load(self, lines, "y");
    sl_run_options options = {.executor = "diarist", .queue_ahead = queue_ahead};
    sl_status_release(rig_end(rig_submit(self, options)));
    assert_string_equal(diary.text, expected);
    rig_destroy(self);
}

static void operators_in_a_row_form_one_chain(void **state) {
    (void)state;
    check_diary("a = Note x; b = Note a; y = Note b", false, "#0 e0 ");
    check_diary("a = Note x; b = Note a; c = Note b; d = Note a; y = Note c d", false,
                "#0 >1 >2 #1 >3 <0 #2 >3 <0 #3 <1 <2 e0 e1 e2 e3 ");
}

static void only_a_chain_that_ends_later_is_scheduled_first(void **state) {
    (void)state;
    check_diary("a = Note x; b = Quick a; y = Note b", false, "#0 >1 #1 <0 s0 e0 e1 ");
}

static void queue_ahead_lets_any_child_of_a_scheduled_chain_start(void **state) {
    (void)state;
    check_diary("a = Note x; b = Quick a; y = Note b", true, "#0 ~1 #1 <0 s0 e0 e1 ");
}

static void every_chain_settles_after_a_failure(void **state) {
    (void)state;
    check_diary("a = Fail x; b = Quick a; c = Quick b; y = Note c", false,
                "#0 >1 #1 >2 <0 #2 <1 s0 e0 s1 e1 e2 ");
}

/* The first thread to end a chain stays inside until it is released, and then uses the net. */
static void linger(void *context, sl_net *net, uint32_t chain) {
    (void)chain;
    rig *self = context;
    if (latch_raise(&self->entered) == 1) {
        latch_await(&self->released, 1);
        self->x[0] = (float)sl_net_chain_count(net);
    }
}

static void a_run_is_not_freed_while_a_worker_is_inside_it(void **state) {
    (void)state;
    rig *self = rig_create(2);
    add_executor(self, (sl_executor){.name = "lingerer",
                                     .context = self,
                                     .start = launch_all_backwards,
                                     .ended = linger});
    rig_load(self, "a = Note x; b = Note x", "a b");
    sl_run_release(rig_submit(self, (sl_run_options){.executor = "lingerer"}));
    sl_model_release(self->model);
    self->model = NULL;
    latch_await(&self->entered, 2); /* every event has been completed */
    rig_flush(self);
    assert_int_equal(latch_count(&self->called_back), 0);
    latch_raise(&self->released);
    latch_await(&self->called_back, 1);
    assert_true(self->x[0] == 2);
    rig_destroy(self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(serial_runs_one_chain_at_a_time),
        cmocka_unit_test(chains_launched_too_soon_wait_for_their_parents),
        cmocka_unit_test(names_in_the_registry_are_unique_and_must_exist),
        cmocka_unit_test(operators_in_a_row_form_one_chain),
        cmocka_unit_test(only_a_chain_that_ends_later_is_scheduled_first),
        cmocka_unit_test(queue_ahead_lets_any_child_of_a_scheduled_chain_start),
        cmocka_unit_test(every_chain_settles_after_a_failure),
        cmocka_unit_test(a_run_is_not_freed_while_a_worker_is_inside_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
