/* When chains start on the CPU: edges, asynchronous operators, branches and runs at once. */
#include <stdio.h>
#include <string.h>

#include "support/rig.h"

static const sl_run_options usual;

static void an_empty_graph_finishes_with_every_executor(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "", "");
    assert_ok(sl_model_run(self->model, &self->input, 1, NULL, NULL));
    assert_ok(rig_end(rig_submit(self, usual)));
    assert_ok(rig_end(rig_submit(self, (sl_run_options){.executor = "serial"})));
    latch_await(&self->called_back, 2);
    rig_destroy(self);
}

static void an_input_can_be_an_output(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "", "x");
    rig_expect(self, rig_submit(self, usual), 1, 0);
    rig_destroy(self);
}

/* In each graph "late" has nothing but control edges to hold it back until "p" has ended. */
static void check_held_back(const char *lines, float scale, float shift) {
    for (int ahead = 0; ahead < 2; ahead++) {
        rig *self = rig_create(1);
        rig_load(self, lines, "late");
        sl_run *run = rig_submit(self, (sl_run_options){.queue_ahead = ahead});
        rig_parked parked = rig_take(self, "p");
        rig_flush(self);
        assert_journal(self, "p ");
        rig_finish_taken(parked, SL_OK);
        rig_expect(self, run, scale, shift);
        assert_journal(self, "p late ");
        rig_destroy(self);
    }
}

static void a_control_edge_holds_a_node_back(void **state) {
    (void)state;
    check_held_back("late = Note x ^p; p = Park x", 1, 1);
}

static void a_control_edge_keeps_an_unread_node_alive(void **state) {
    (void)state;
    check_held_back("p = Park x; unread = Neg p; late = Note x ^unread", 1, 1);
}

static void control_edges_survive_fusion(void **state) {
    (void)state;
    check_held_back("p = Park x; a = Neg x; b = Add a a ^p; c = Neg b; late = Note c", 2, 1);
    check_held_back("p = Park x; a = Neg p; b = Neg a; late = Note x ^a; z = Neg b ^late", 1, 1);
}

static void control_edges_survive_views(void **state) {
    (void)state;
    check_held_back("p = Park x; view = Identity x ^p; late = Note view", 1, 1);
    check_held_back("p = Park x; view = Identity p; late = Note x ^view", 1, 1);
}

static void control_edges_survive_folding(void **state) {
    (void)state;
    check_held_back("p = Park x; n = Size x; m = Neg n ^p; late = Note x m", 1, 1);
    check_held_back("p = Park x; n = Size x ^p; m = Neg n; late = Note x ^m", 1, 1);
}

static void an_asynchronous_operator_holds_no_worker(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "a = Park x; b = Park x; c = Note x; s = Add a b; y = Add s c", "y");
    sl_run *run = rig_submit(self, usual);
    latch_await(&self->parked, 2);
    rig_flush(self);
    assert_non_null(strstr(rig_journal(self).text, "c "));
    assert_fails(sl_run_wait(run, 0), SL_CODE_BUSY, "not ended");
    rig_finish(self, "b", SL_OK);
    rig_finish(self, "a", SL_OK);
    rig_expect(self, run, 3, 3);
    rig_destroy(self);
}

static void an_asynchronous_operator_may_end_before_it_returns(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "a = Quick x; b = Quick a; y = Note b", "y");
    rig_expect(self, rig_submit(self, usual), 1, 3);
    rig_expect(self, rig_submit(self, (sl_run_options){.queue_ahead = true}), 1, 3);
    rig_destroy(self);
}

/* Neither Meet can end until both have started. */
static void branches_overlap(void **state) {
    (void)state;
    rig *self = rig_create(2);
    rig_load(self, "r = Note x; a = Meet r; b = Meet r; y = Add a b", "y");
    rig_expect(self, rig_submit(self, usual), 2, 4);
    sl_value *y = NULL;
    assert_ok(sl_model_run(self->model, &self->input, 1, &y, NULL));
    sl_value_release(y);
    rig_destroy(self);
}

static void runs_of_one_model_keep_their_own_state(void **state) {
    (void)state;
    enum {
        RUNS = 16
    };
    rig *self = rig_create(2);
    rig_load(self, "a = Neg x; p = Park a; y = Add p a", "y");
    sl_run *runs[RUNS];
    rig_parked parked[RUNS];
    for (int i = 0; i < RUNS; i++) {
        self->x[0] = (float)i; /* the run before has read it */
        runs[i] = rig_submit(self, usual);
        parked[i] = rig_take(self, "p");
    }
    for (int i = RUNS; i-- > 0;) {
        self->x[0] = (float)i;
        rig_finish_taken(parked[i], SL_OK);
        rig_expect(self, runs[i], -2, 1);
    }
    rig_destroy(self);
}

enum {
    RACES = 2000
};

static void *finish_each_at_once(void *argument) {
    for (int i = 0; i < 2 * RACES; i++) {
        rig_finish(argument, "y", SL_OK);
    }
    return NULL;
}

static void no_wake_up_is_lost_when_the_end_races_with_the_wait(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "y = Park x", "y");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, finish_each_at_once, self), 0);
    for (int i = 0; i < RACES; i++) {
        sl_value *y = NULL;
        assert_ok(sl_model_run(self->model, &self->input, 1, &y, NULL));
        sl_value_release(y);
        rig_expect(self, rig_submit(self, usual), 1, 1);
    }
    pthread_join(thread, NULL);
    rig_destroy(self);
}

/* On a one-thread pool, where every operator starts on the same stack. */
typedef struct depths {
    uintptr_t least, most;
    size_t count;
} depths;

static void measure_depth(void *context, const sl_observed *step) {
    (void)step;
    depths *seen = context;
    uintptr_t depth = (uintptr_t)__builtin_frame_address(0);
    seen->least = seen->count++ == 0 || depth < seen->least ? depth : seen->least;
    seen->most = depth > seen->most ? depth : seen->most;
}

/* Every node is a chain: half in a row of asynchronous operators, half in a row of diamonds. */
static void a_long_dag_runs_on_a_flat_stack(void **state) {
    (void)state;
    enum {
        ROW = 50000,
        DIAMONDS = 16667
    };
    rig *self = rig_create(1);
    char lines[200];
    assert_ok(rig_try_nodes(self, "v0 = Quick x"));
    for (int i = 1; i <= ROW + DIAMONDS; i++) {
        if (i <= ROW) {
            (void)snprintf(lines, sizeof lines, "v%d = Quick v%d", i, i - 1);
        } else {
            (void)snprintf(lines, sizeof lines,
                           "a%d = Note v%d; b%d = Note v%d; v%d = Quick a%d b%d", i, i - 1, i,
                           i - 1, i, i, i);
        }
        assert_ok(rig_try_nodes(self, lines));
    }
    (void)snprintf(lines, sizeof lines, "v%d", ROW + DIAMONDS);
    rig_load(self, "", lines);

    sl_run_options ways[] = {{.executor = "async"}, {.executor = "serial"}, {.queue_ahead = true}};
    for (size_t i = 0; i < 3; i++) {
        depths seen = {0};
        ways[i].observers = &(sl_observer){
            .size = sizeof(sl_observer), .context = &seen, .operator_start = measure_depth};
        ways[i].observer_count = 1;
        rig_expect(self, rig_submit(self, ways[i]), 1, 1 + ROW + 2 * DIAMONDS);
        assert_int_equal(seen.count, 1 + ROW + 3 * DIAMONDS);
        assert_in_range(seen.most - seen.least, 0, 8192);
    }
    rig_destroy(self);
}

/* The pool's queue is first in, first out: "c" was queued before "a" ended, and is passed. */
static void a_ready_child_continues_inline(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "a = Quick x; c = Note x; b = Note a", "b c");
    rig_expect(self, rig_submit(self, usual), 1, 2);
    assert_journal(self, "a b c ");
    rig_destroy(self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_empty_graph_finishes_with_every_executor),
        cmocka_unit_test(an_input_can_be_an_output),
        cmocka_unit_test(a_control_edge_holds_a_node_back),
        cmocka_unit_test(a_control_edge_keeps_an_unread_node_alive),
        cmocka_unit_test(control_edges_survive_fusion),
        cmocka_unit_test(control_edges_survive_views),
        cmocka_unit_test(control_edges_survive_folding),
        cmocka_unit_test(an_asynchronous_operator_holds_no_worker),
        cmocka_unit_test(an_asynchronous_operator_may_end_before_it_returns),
        cmocka_unit_test(branches_overlap),
        cmocka_unit_test(runs_of_one_model_keep_their_own_state),
        cmocka_unit_test(no_wake_up_is_lost_when_the_end_races_with_the_wait),
        cmocka_unit_test(a_long_dag_runs_on_a_flat_stack),
        cmocka_unit_test(a_ready_child_continues_inline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
