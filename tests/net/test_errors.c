/* Runs that fail, are cancelled or pass their deadline. */
#include <string.h>

#include "support/rig.h"

static const sl_run_options usual;

static sl_status failure(const char *message) {
    return sl_status_create(SL_CODE_IO, message);
}

static void the_first_error_names_its_node_and_later_ones_follow(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "a = Park x; b = Park x; c = Park x; y = Note a b c", "y");
    sl_run *run = rig_submit(self, usual);
    latch_await(&self->parked, 3);
    rig_finish(self, "b", failure("first"));
    assert_false(sl_run_cancel(run));
    rig_finish(self, "c", SL_OK);
    rig_finish(self, "a", sl_status_create(SL_CODE_DEVICE, "second"));

    sl_status errors = rig_end(run);
    assert_int_equal(sl_status_code(errors), SL_CODE_IO);
    assert_string_equal(sl_status_message(errors), "graph: node \"b\" (Park): first");
    sl_status later = sl_status_next(errors);
    assert_int_equal(sl_status_code(later), SL_CODE_DEVICE);
    assert_string_equal(sl_status_message(later), "node \"a\" (Park): second");
    assert_null(sl_status_next(later));
    sl_status_release(errors);
    rig_destroy(self);
}

static void two_threads_that_fail_together_are_both_heard(void **state) {
    (void)state;
    rig *self = rig_create(2);
    rig_load(self, "a = Clash x; b = Clash x", "a b");
    sl_value *outputs[2] = {NULL, NULL};
    sl_status errors = sl_model_run(self->model, &self->input, 1, outputs, NULL);
    assert_non_null(sl_status_next(errors));
    assert_fails(errors, SL_CODE_DEVICE, "(Clash): it was told to fail");
    assert_null(outputs[0]);
    assert_null(outputs[1]);
    rig_destroy(self);
}

static void the_rest_is_skipped_and_the_model_runs_again(void **state) {
    (void)state;
    for (int ahead = 0; ahead < 2; ahead++) {
        rig *self = rig_create(1);
        lagging *device = rig_add_device(self, (lagging_options){.events = true});
        rig_load(self, "a = Park x; b = Quick a; c = Neg b @lag; y = Note c", "y");
        sl_run *run = rig_submit(self, (sl_run_options){.queue_ahead = ahead});
        rig_finish(self, "a", failure("no"));
        assert_fails(sl_run_wait(run, -1), SL_CODE_IO, "node \"a\"");
        assert_null(sl_run_take_output(run, 0));
        sl_run_release(run);
        assert_journal(self, "a ");
        assert_int_equal(lagging_count(device).queued[LAGGING_COPY], 0);

        run = rig_submit(self, (sl_run_options){.queue_ahead = ahead});
        rig_finish(self, "a", SL_OK);
        rig_expect(self, run, -1, -1);
        rig_destroy(self);
    }
}

/* When "a" fails, the other roots are in the queue of the only thread. */
static void an_error_does_not_wait_for_queued_work_on_a_one_thread_pool(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "a = Fail x; b = Note x; c = Park x; d = Note x; y = Note a b c d", "y");
    assert_fails(rig_end(rig_submit(self, usual)), SL_CODE_DEVICE, "node \"a\" (Fail)");
    sl_value *y = NULL;
    assert_fails(sl_model_run(self->model, &self->input, 1, &y, NULL), SL_CODE_DEVICE, "\"a\"");
    assert_journal(self, "a a ");
    rig_destroy(self);
}

static void a_failed_run_waits_for_operators_that_are_still_at_work(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "p = Park x; f = Fail x", "p f");
    sl_run *run = rig_submit(self, usual);
    rig_parked parked = rig_take(self, "p");
    rig_flush(self);
    assert_true(sl_completion_is_abandoned(parked.completion));
    assert_fails(sl_run_wait(run, 0), SL_CODE_BUSY, "not ended");
    rig_finish_taken(parked, SL_OK);
    assert_fails(rig_end(run), SL_CODE_DEVICE, "node \"f\"");
    rig_destroy(self);
}

static void an_asynchronous_operator_learns_of_a_cancel(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "p = Park x; y = Note p", "y");
    sl_run *run = rig_submit(self, usual);
    rig_parked parked = rig_take(self, "p");
    assert_false(sl_completion_is_abandoned(parked.completion));
    assert_true(sl_run_cancel(run));
    assert_true(sl_completion_is_abandoned(parked.completion));
    rig_finish_taken(parked, SL_OK);
    assert_fails(rig_end(run), SL_CODE_CANCELLED, "cancelled");
    assert_journal(self, "p ");
    rig_destroy(self);
}

static void a_cancel_stops_a_chain_between_its_operators(void **state) {
    (void)state;
    rig *self = rig_create(1);
    rig_load(self, "a = Block x; y = Note a", "y");
    sl_run *run = rig_submit(self, usual);
    latch_await(&self->entered, 1);
    assert_true(sl_run_cancel(run));
    latch_raise(&self->released);
    assert_fails(rig_end(run), SL_CODE_CANCELLED, "cancelled");
    assert_journal(self, "a ");
    rig_destroy(self);
}

/* One product of zeros, of 69 GFLOP, into an array of ones: what is left shows how far it came. */
enum {
    ROWS = 8192,
    DEPTH = 2048,
    COLUMNS = 2048,
    SAMPLE_STEP = 997
};

typedef struct long_product {
    rig *rig;
    sl_input inputs[2];
    sl_value *output;
    sl_observer observer;
    sl_run_options options;
    latch started;
} long_product;

static void note_start(void *context, const sl_observed *step) {
    if (strcmp(step->type, "MatMul") == 0) {
        latch_raise(&((long_product *)context)->started);
    }
}

static sl_value *matrix(int64_t rows, int64_t columns) {
    sl_value *value = NULL;
    assert_ok(sl_value_create(SL_FLOAT32, 2, (int64_t[]){rows, columns}, &value));
    return value;
}

static double share_computed(const long_product *self) {
    const float *elements = sl_value_data(self->output);
    double seen = 0;
    double computed = 0;
    for (size_t i = 0; i < (size_t)ROWS * COLUMNS; i += SAMPLE_STEP) {
        seen++;
        computed += elements[i] == 0;
    }
    return computed / seen;
}

static void begin_product(long_product *self) {
    *self = (long_product){
        .rig = rig_create(1),
        .inputs = {{"a", matrix(ROWS, DEPTH)}, {"b", matrix(DEPTH, COLUMNS)}},
        .output = matrix(ROWS, COLUMNS),
        .observer = {.size = sizeof(sl_observer), .context = self, .operator_start = note_start},
        .options = {.size = sizeof(sl_run_options),
                    .observers = &self->observer,
                    .observer_count = 1},
        .started = LATCH_INITIALIZER};
    for (size_t i = 0; i < (size_t)ROWS * COLUMNS; i += SAMPLE_STEP) {
        ((float *)sl_value_data(self->output))[i] = 1;
    }
    sl_builder_release(self->rig->builder);
    assert_ok(sl_builder_create(self->rig->runtime, &self->rig->builder));
    assert_ok(sl_builder_add_input(self->rig->builder, "a", SL_FLOAT32, -1, NULL));
    assert_ok(sl_builder_add_input(self->rig->builder, "b", SL_FLOAT32, -1, NULL));
    rig_load(self->rig, "y = MatMul a b", "y");
}

static void end_product(long_product *self) {
    assert_true(share_computed(self) < 1);
    rig_destroy(self->rig);
    sl_value_release((sl_value *)self->inputs[0].value);
    sl_value_release((sl_value *)self->inputs[1].value);
    sl_value_release(self->output);
}

static sl_status run_product(long_product *self) {
    return sl_model_run(self->rig->model, self->inputs, 2, &self->output, &self->options);
}

static void note_start_and_stay(void *context, const sl_observed *step) {
    long_product *self = context;
    note_start(self, step);
    latch_await(&self->rig->released, latch_count(&self->started));
}

static void a_cancel_takes_effect_inside_a_long_operator(void **state) {
    (void)state;
    long_product self;
    begin_product(&self);
    self.observer.operator_start = note_start_and_stay;
    sl_submission submission = {.size = sizeof submission,
                                .inputs = self.inputs,
                                .input_count = 2,
                                .outputs = &self.output,
                                .output_count = 1};
    sl_run *run = NULL;
    assert_ok(sl_model_submit(self.rig->model, &submission, &self.options, &run));
    latch_await(&self.started, 1);
    assert_true(sl_run_cancel(run));
    latch_raise(&self.rig->released);
    assert_fails(rig_end(run), SL_CODE_CANCELLED, "cancelled");
    end_product(&self);
}

static bool has_begun(void *context) {
    return share_computed(context) > 0;
}

static void an_interrupt_takes_effect_part_way_through_a_long_operator(void **state) {
    (void)state;
    long_product self;
    begin_product(&self);
    self.options.interrupted = has_begun;
    self.options.interrupted_context = &self;
    assert_fails(run_product(&self), SL_CODE_CANCELLED, "interrupted");
    assert_true(has_begun(&self));
    end_product(&self);
}

/* The timeout grows until it falls inside the product, however slow the machine is. */
static void a_deadline_takes_effect_part_way_through_a_long_operator(void **state) {
    (void)state;
    long_product self;
    begin_product(&self);
    self.options.timeout = 0.002;
    while (!has_begun(&self)) {
        assert_fails(run_product(&self), SL_CODE_DEADLINE, "timeout");
        self.options.timeout *= 1.5;
    }
    end_product(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_error_names_its_node_and_later_ones_follow),
        cmocka_unit_test(two_threads_that_fail_together_are_both_heard),
        cmocka_unit_test(the_rest_is_skipped_and_the_model_runs_again),
        cmocka_unit_test(an_error_does_not_wait_for_queued_work_on_a_one_thread_pool),
        cmocka_unit_test(a_failed_run_waits_for_operators_that_are_still_at_work),
        cmocka_unit_test(an_asynchronous_operator_learns_of_a_cancel),
        cmocka_unit_test(a_cancel_stops_a_chain_between_its_operators),
        cmocka_unit_test(a_cancel_takes_effect_inside_a_long_operator),
        cmocka_unit_test(an_interrupt_takes_effect_part_way_through_a_long_operator),
        cmocka_unit_test(a_deadline_takes_effect_part_way_through_a_long_operator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
