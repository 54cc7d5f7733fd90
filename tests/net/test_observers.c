/* What observers are told, and in which order. */
#include <stdio.h>
#include <string.h>

#include "support/rig.h"

enum {
    MOST_STEPS = 32
};

/* "(" and ")" are the run, with its code if it failed; "+node" and "-node" are operators. */
typedef struct witness {
    pthread_mutex_t lock;
    char text[256];
    uint64_t run;
    sl_observed open[MOST_STEPS], last;
    size_t open_count;
    size_t faults; /* ends that match no start, and steps outside their run */
} witness;

static void write_down(witness *self, const char *sign, const char *name) {
    size_t length = strlen(self->text);
    (void)snprintf(self->text + length, sizeof self->text - length, "%s%s ", sign, name);
}

static void run_start(void *context, uint64_t run) {
    witness *self = context;
    pthread_mutex_lock(&self->lock);
    self->run = run;
    write_down(self, "(", "");
    pthread_mutex_unlock(&self->lock);
}

static void run_end(void *context, uint64_t run, sl_status status) {
    witness *self = context;
    pthread_mutex_lock(&self->lock);
    self->faults += self->open_count + (run != self->run);
    write_down(self, ")", status ? "failed" : "");
    pthread_mutex_unlock(&self->lock);
}

static const char *name_of(const sl_observed *step) {
    bool is_copy = strcmp(step->type, "Upload") == 0 || strcmp(step->type, "Download") == 0;
    return is_copy ? step->type : step->node;
}

static void operator_start(void *context, const sl_observed *step) {
    witness *self = context;
    pthread_mutex_lock(&self->lock);
    self->faults += step->run != self->run;
    self->last = self->open[self->open_count++] = *step;
    write_down(self, "+", name_of(step));
    pthread_mutex_unlock(&self->lock);
}

static void operator_end(void *context, const sl_observed *step) {
    witness *self = context;
    pthread_mutex_lock(&self->lock);
    sl_observed *start = self->open;
    while (start < self->open + self->open_count && start->step != step->step) {
        start++;
    }
    if (start == self->open + self->open_count) {
        self->faults++;
    } else {
        self->faults += start->device != step->device || start->stream != step->stream;
        *start = self->open[--self->open_count];
    }
    write_down(self, "-", name_of(step));
    pthread_mutex_unlock(&self->lock);
}

static sl_observer observer_for(witness *self) {
    *self = (witness){.lock = PTHREAD_MUTEX_INITIALIZER};
    return (sl_observer){sizeof(sl_observer), self,        run_start, run_end,
                         operator_start,      operator_end};
}

static sl_run *submit_observed(rig *self, witness *seen) {
    sl_observer observer = observer_for(seen);
    return rig_submit(self, (sl_run_options){.observers = &observer, .observer_count = 1});
}

static void check_story(const char *lines, const char *expected) {
    rig *self = rig_create(1);
    rig_add_device(self, (lagging_options){0});
    rig_load(self, lines, lines[0] ? "y" : "");
    witness seen;
    sl_status_release(rig_end(submit_observed(self, &seen)));
    assert_string_equal(seen.text, expected);
    assert_int_equal(seen.faults, 0);
    rig_destroy(self);
}

static void a_run_encloses_its_operators(void **state) {
    (void)state;
    check_story("", "( ) ");
    check_story("a = Note x; b = Neg a; y = Quick b", "( +a -a +b -b +y -y ) ");
}

static void steps_on_a_stream_end_together_and_nest(void **state) {
    (void)state;
    check_story("y = Neg x @lag", "( +Upload +y +Download -Download -y -Upload ) ");
}

static void starts_have_their_ends_on_failure_and_skipped_steps_have_neither(void **state) {
    (void)state;
    check_story("a = Fail x; y = Note a", "( +a -a )failed ");
    check_story("a = Refuse x @lag; y = Note a", "( +Upload +a -a -Upload )failed ");
    check_story("a = Break x @lag; y = Note a",
                "( +Upload +a +Download -Download -a -Upload )failed ");
}

/* The Meets put the two Parks on different seats. */
static void an_asynchronous_operator_ends_on_the_seat_where_it_started(void **state) {
    (void)state;
    rig *self = rig_create(2);
    rig_load(self, "a = Meet x; b = Meet x; p = Park a; q = Park b", "p q");
    witness seen;
    sl_run *run = submit_observed(self, &seen);
    latch_await(&self->parked, 2);
    assert_int_equal(seen.open_count, 2);
    assert_int_not_equal(seen.open[0].stream, seen.open[1].stream);
    assert_true(seen.last.asynchronous);
    assert_int_equal(seen.run, sl_run_id(run));
    assert_true(sl_run_cancel(run));
    rig_finish(self, "p", SL_OK);
    rig_finish(self, "q", sl_status_create(SL_CODE_IO, "no"));
    assert_fails(rig_end(run), SL_CODE_CANCELLED, "");
    assert_int_equal(seen.faults, 0);
    rig_destroy(self);
}

static void a_step_says_which_device_and_stream_it_is_on(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_add_device(self, (lagging_options){.name = "unused"});
    rig_add_device(self, (lagging_options){0});
    rig_load(self, "y = Neg x @lag", "y");
    for (unsigned stream = 0; stream < 2; stream++) {
        witness seen;
        rig_expect(self, submit_observed(self, &seen), -1, 0);
        assert_int_equal(seen.last.device, 2);
        assert_int_equal(seen.last.stream, stream);
        assert_true(seen.last.asynchronous);
    }
    rig_destroy(self);
}

static void each_observer_is_called_and_may_leave_functions_out(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "y = Note x", "y");
    witness seen[2];
    sl_observer observers[] = {
        observer_for(&seen[0]), {.size = sizeof(sl_observer)}, observer_for(&seen[1])};
    observers[2].operator_start = observers[2].operator_end = NULL;
    rig_expect(self,
               rig_submit(self, (sl_run_options){.observers = observers, .observer_count = 3}), 1,
               1);
    assert_string_equal(seen[0].text, "( +y -y ) ");
    assert_string_equal(seen[1].text, "( ) ");
    assert_false(seen[0].last.asynchronous);
    rig_destroy(self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_encloses_its_operators),
        cmocka_unit_test(steps_on_a_stream_end_together_and_nest),
        cmocka_unit_test(starts_have_their_ends_on_failure_and_skipped_steps_have_neither),
        cmocka_unit_test(an_asynchronous_operator_ends_on_the_seat_where_it_started),
        cmocka_unit_test(a_step_says_which_device_and_stream_it_is_on),
        cmocka_unit_test(each_observer_is_called_and_may_leave_functions_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
