/* Waiting for memory: who waits, who goes next, and what ends a wait. */
#include <stdio.h>
#include <unistd.h>

#include "runtime/run/run.h"
#include "support/check.h"
#include "support/process.h"
#include "support/stage.h"

#define LIMIT (16 * SL_MIB)

/* What runs need, in MiB. Two large ones do not fit together; a large and a small one do. */
enum {
    SMALL = 1,
    LARGE = 10,
    TOO_LARGE = 17
};

/* Both models need as much memory for their output as their input has, and pend on the stage. The
 * second pends twice, and has a shape that depends on data before it needs that memory. */
static stage scene;
static sl_model *plain, *segmented;
static sl_value *inputs[TOO_LARGE + 1];

static void add_node(sl_builder *builder, const char *domain, const char *type, const char *input,
                     const char *output, const char *after) {
    sl_node_spec node = {.size = sizeof node,
                         .type = type,
                         .domain = domain,
                         .inputs = &input,
                         .input_count = 1,
                         .outputs = &output,
                         .output_count = 1,
                         .after = &after,
                         .after_count = after != NULL};
    assert_ok(sl_builder_add_node(builder, &node));
}

static sl_model *load(bool has_segments) {
    sl_builder *builder = NULL;
    sl_model *model = NULL;
    assert_ok(sl_builder_create(scene.runtime, &builder));
    assert_ok(sl_builder_add_input(builder, "x", SL_FLOAT32, 1, (int64_t[]){-1}));
    if (has_segments) {
        assert_ok(sl_builder_add_constant(builder, "few", scene.x));
        add_node(builder, "stage", "Pending", "few", "data", NULL);
        add_node(builder, NULL, "NonZero", "data", "places", NULL);
    }
    add_node(builder, "stage", "Pending", "x", "y", has_segments ? "places" : NULL);
    assert_ok(sl_builder_add_output(builder, "y"));
    assert_ok(sl_builder_load(builder, NULL, &model));
    sl_builder_release(builder);
    return model;
}

static int open_with(unsigned threads) {
    static float zeros[TOO_LARGE * SL_MIB / sizeof(float)];
    stage_open(&scene, (sl_runtime_options){.memory = LIMIT, .threads = threads, .max_active = 8});
    plain = load(false);
    segmented = load(true);
    for (size_t i = 0; i < SL_COUNT_OF(inputs); i++) {
        int64_t count = (int64_t)(i * SL_MIB / sizeof(float));
        assert_ok(sl_value_wrap(SL_FLOAT32, 1, &count, NULL, zeros, &inputs[i]));
    }
    return 0;
}

static int open_scene(void **state) {
    (void)state;
    return open_with(2);
}

static int open_with_one_seat(void **state) {
    (void)state;
    return open_with(1);
}

static int close_scene(void **state) {
    (void)state;
    assert_ok(sl_runtime_stop(scene.runtime, SL_STOP_DRAIN, NULL, NULL));
    assert_int_equal(scene.runtime->gate.inside, 0);
    assert_int_equal(scene.runtime->heap.working_bytes, 0);
    sl_model_release(plain);
    sl_model_release(segmented);
    stage_close(&scene);
    for (size_t i = 0; i < SL_COUNT_OF(inputs); i++) {
        sl_value_release(inputs[i]);
    }
    return 0;
}

static sl_run *submit(sl_model *model, size_t need, sl_run_options options) {
    sl_run *run = NULL;
    assert_ok(stage_submit(&(stage){.x = inputs[need]}, model, options, NULL, &run));
    return run;
}

/* A run that has its memory, and keeps it until stage_finish. */
static sl_run *hold(sl_model *model, size_t need) {
    size_t before = latch_count(&scene.entered);
    sl_run *run = submit(model, need, STAGE_PLAIN);
    latch_await(&scene.entered, before + 1);
    return run;
}

/* No event tells of these counts, so it looks again until they are so. */
static void await_counts(size_t inside, size_t in_line, size_t queued) {
    sl_runtime *runtime = scene.runtime;
    for (int64_t deadline = sl_now() + 60000 * SL_MILLISECOND;; usleep(200)) {
        size_t line = 0;
        sl_lock(&runtime->lock);
        SL_EACH_LINK(link, &runtime->gate.line) {
            line++;
        }
        bool reached = runtime->gate.inside == inside && line == in_line &&
                       runtime->cpu.queue.waiting_count == queued &&
                       !runtime->cpu.queue.review_posted;
        sl_unlock(&runtime->lock);
        if (reached) {
            return;
        }
        REQUIRE(sl_now() < deadline);
    }
}

/* Beside one run that is held. */
static sl_run *wait_for_memory(sl_model *model, size_t need) {
    sl_run *run = submit(model, need, STAGE_PLAIN);
    await_counts(1, 1, 1);
    return run;
}

static sl_status end(sl_run *run) {
    sl_status status = sl_run_wait(run, 60);
    sl_run_release(run);
    return status;
}

static void finish_next(void) {
    latch_await(&scene.entered, scene.finished_count + 1);
    stage_finish(&scene);
}

/* The oldest operator that pends, or the next, must be this run's. */
static void finish(sl_run *run) {
    finish_next();
    assert_ok(end(run));
}

/* A call that may wait, on a thread of its own. */
typedef struct errand {
    sl_status (*call)(void);
    pthread_t thread;
    sl_status status;
} errand;

static void *run_errand(void *context) {
    errand *self = context;
    pthread_setname_np(pthread_self(), "errand");
    self->status = self->call();
    return NULL;
}

static void send(errand *self, sl_status (*call)(void)) {
    self->call = call;
    assert_int_equal(pthread_create(&self->thread, NULL, run_errand, self), 0);
}

static sl_status join(errand *self) {
    pthread_join(self->thread, NULL);
    return self->status;
}

static sl_status run_product(void) {
    return stage_run(&scene, scene.models[STAGE_PRODUCT], STAGE_PLAIN);
}

static sl_status run_urgent_product(void) {
    return stage_run(&scene, scene.models[STAGE_PRODUCT], (sl_run_options){.priority = -100});
}

static sl_status run_block(void) {
    return stage_run(&scene, scene.models[STAGE_BLOCK], STAGE_PLAIN);
}

static sl_status run_large(void) {
    return stage_run(&(stage){.x = inputs[LARGE]}, plain, STAGE_PLAIN);
}

static sl_status use_large_buffer(void) {
    sl_buffer *buffer = NULL;
    SL_TRY(sl_buffer_allocate(scene.runtime, 0, LARGE * SL_MIB, &buffer));
    sl_buffer_release(buffer);
    return SL_OK;
}

static sl_status use_large_trace(void) {
    sl_trace *trace = NULL;
    sl_trace_options options = {.size = sizeof options, .memory = LARGE * SL_MIB};
    SL_TRY(sl_trace_create(scene.runtime, &options, &trace));
    sl_trace_release(trace);
    return SL_OK;
}

static sl_status use_model(void) {
    temporary file = stage_file(STAGE_PRODUCT);
    sl_model *model = NULL;
    sl_status status = sl_model_load(scene.runtime, file.path, NULL, &model);
    sl_model_release(model);
    REQUIRE(remove(file.path) == 0);
    return status;
}

static sl_status ask_minimum(void) {
    sl_minimum minimum;
    return sl_model_minimum_memory(plain, &(sl_input){"x", inputs[SMALL]}, 1, NULL, &minimum);
}

static sl_status halve_limit(void) {
    return sl_runtime_set_memory(scene.runtime, LIMIT / 2);
}

static void a_run_that_fits_goes_and_one_that_does_not_waits_holding_nothing(void **state) {
    (void)state;
    sl_run *holder = hold(plain, LARGE);
    assert_ok(run_product());
    size_t held = scene.runtime->heap.working_bytes;
    sl_run *waiter = wait_for_memory(plain, LARGE);
    assert_int_equal(scene.runtime->heap.working_bytes, held);
    finish(holder);
    finish(waiter);
}

static void a_blocking_run_waits_too(void **state) {
    (void)state;
    errand caller;
    sl_run *holder = hold(plain, LARGE);
    send(&caller, run_large);
    await_counts(1, 1, 1);
    finish(holder);
    finish_next();
    assert_ok(join(&caller));
}

static void a_run_that_can_never_fit_is_refused_with_its_own_minimum(void **state) {
    (void)state;
    sl_run *holder = hold(plain, LARGE);
    sl_run *waiter = wait_for_memory(plain, TOO_LARGE);
    sl_run *later = submit(plain, SMALL, STAGE_PLAIN);
    finish(holder);
    sl_status refusal = end(waiter);
    size_t minimum = sl_status_minimum_bytes(refusal);
    assert_fails(refusal, SL_CODE_BUDGET, "needs at least");
    assert_in_range(minimum - SL_MIB, TOO_LARGE * SL_MIB, (TOO_LARGE + 1) * SL_MIB); /* less code */
    finish(later);
    assert_ok(sl_runtime_set_memory(scene.runtime, minimum));
    finish(hold(plain, TOO_LARGE));
}

static void no_run_overtakes_one_that_waits_for_memory(void **state) {
    (void)state;
    errand caller;
    sl_run *holder = hold(plain, LARGE);
    sl_run *waiter = wait_for_memory(plain, LARGE);
    sl_run *urgent = submit(plain, LARGE, (sl_run_options){.priority = -100});
    send(&caller, run_urgent_product);
    await_counts(1, 1, 3);
    assert_int_equal(stage_stats(&scene).runs, 0);
    finish(holder);
    finish(waiter);
    finish(urgent);
    assert_ok(join(&caller));
}

static void nor_does_one_that_was_admitted_after_it_but_had_no_seat(void **state) {
    (void)state;
    errand blocker;
    sl_run *holder = hold(plain, LARGE);
    send(&blocker, run_block);
    latch_await(&scene.entered, 2);
    sl_run *waiter = submit(plain, LARGE, STAGE_PLAIN);
    sl_run *later = submit(plain, SMALL, STAGE_PLAIN);
    await_counts(4, 0, 0);
    latch_raise(&scene.gate);
    assert_ok(join(&blocker));
    await_counts(1, 1, 2);
    stage_finish(&scene);
    assert_ok(end(holder));
    latch_await(&scene.entered, 4);
    finish(waiter);
    finish(later);
}

static void a_blocking_run_that_gave_way_to_another_is_started_again(void **state) {
    (void)state;
    errand callers[3];
    send(&callers[0], run_block);
    latch_await(&scene.entered, 1);
    send(&callers[1], run_product);
    await_counts(2, 0, 0);
    await_threads_asleep("errand");
    send(&callers[2], run_urgent_product);
    await_counts(3, 0, 0);
    latch_raise(&scene.gate);
    for (size_t i = 0; i < SL_COUNT_OF(callers); i++) {
        assert_ok(join(&callers[i]));
    }
}

static void loads_plans_buffers_and_traces_wait_behind_it(void **state) {
    (void)state;
    sl_status (*calls[])(void) = {use_model, ask_minimum, use_large_buffer, use_large_trace};
    for (size_t i = 0; i < SL_COUNT_OF(calls); i++) {
        errand other;
        sl_run *holder = hold(plain, LARGE);
        sl_run *waiter = wait_for_memory(plain, LARGE);
        send(&other, calls[i]);
        await_counts(1, 2, 1);
        finish(holder);
        finish(waiter);
        assert_ok(join(&other));
    }
}

/* A deleter that holds up the releaser. */
static void raise_and_await(void *context) {
    latch *latches = context;
    latch_raise(&latches[0]);
    latch_await(&latches[1], 1);
}

static void a_buffer_on_its_way_out_is_waited_for(void **state) {
    (void)state;
    static latch latches[] = {LATCH_INITIALIZER, LATCH_INITIALIZER};
    sl_buffer *blocker = NULL;
    assert_ok(sl_buffer_wrap(scene.runtime, 0, latches, 1, raise_and_await, latches, &blocker));
    sl_buffer_release(blocker);
    latch_await(&latches[0], 1);
    assert_ok(use_large_buffer());
    sl_run *run = submit(plain, LARGE, STAGE_PLAIN);
    await_threads_asleep("sluice");
    assert_int_equal(stage_stats(&scene).runs, 0);
    latch_raise(&latches[1]);
    finish(run);
}

static void a_queued_load_waits_without_holding_up_the_work_thread(void **state) {
    (void)state;
    temporary file = stage_file(STAGE_PRODUCT);
    answer loaded = ANSWER_INITIALIZER;
    sl_model *model = NULL;
    sl_run *holder = hold(plain, LARGE);
    sl_run *waiter = wait_for_memory(plain, LARGE);
    assert_ok(sl_runtime_load(scene.runtime, &(sl_model_source){.path = file.path}, 1, NULL,
                              answer_record, &loaded, &model));
    await_counts(1, 2, 1);
    finish(holder);
    assert_int_equal(answer_await(&loaded), SL_CODE_OK);
    finish(waiter);
    sl_model_release(model);
    assert_int_equal(remove(file.path), 0);
}

static void a_run_with_later_segments_has_the_limit_to_itself(void **state) {
    (void)state;
    errand other;
    sl_run *holder = hold(plain, SMALL);
    sl_run *keeper = wait_for_memory(segmented, LARGE);
    finish(holder);
    latch_await(&scene.entered, 2);
    sl_run *later = submit(plain, SMALL, STAGE_PLAIN);
    send(&other, use_large_trace);
    await_counts(1, 1, 1);
    finish_next();
    finish(keeper);
    finish(later);
    assert_ok(join(&other));
}

static void a_cancel_ends_the_wait_and_lets_the_next_go(void **state) {
    (void)state;
    sl_run *holder = hold(plain, LARGE);
    sl_run *waiter = wait_for_memory(plain, LARGE);
    sl_run *later = submit(plain, SMALL, STAGE_PLAIN);
    await_counts(1, 1, 2);
    assert_true(sl_run_cancel(waiter));
    assert_fails(end(waiter), SL_CODE_CANCELLED, "cancelled");
    latch_await(&scene.entered, 2);
    finish(holder);
    finish(later);
}

static void so_does_a_deadline(void **state) {
    (void)state;
    sl_run_options hasty = {.timeout = 0.05};
    sl_run *holder = hold(plain, LARGE);
    assert_fails(end(submit(plain, LARGE, hasty)), SL_CODE_DEADLINE, "");
    assert_fails(stage_run(&(stage){.x = inputs[LARGE]}, plain, hasty), SL_CODE_DEADLINE, "");
    assert_ok(run_product());
    finish(holder);
}

static void a_cancelling_stop_ends_the_wait(void **state) {
    (void)state;
    answer stopped = ANSWER_INITIALIZER;
    sl_run *holder = hold(plain, LARGE);
    sl_run *waiter = wait_for_memory(plain, LARGE);
    assert_ok(sl_runtime_stop(scene.runtime, SL_STOP_CANCEL, answer_record, &stopped));
    assert_fails(end(waiter), SL_CODE_CANCELLED, "stopped");
    finish_next();
    assert_fails(end(holder), SL_CODE_CANCELLED, "stopped");
    assert_int_equal(answer_await(&stopped), SL_CODE_OK);
}

static void an_evict_and_a_draining_stop_let_it_run_first(void **state) {
    (void)state;
    answer evicted = ANSWER_INITIALIZER;
    answer stopped = ANSWER_INITIALIZER;
    sl_run *holder = hold(plain, LARGE);
    sl_run *waiter = wait_for_memory(plain, LARGE);
    assert_ok(sl_model_evict(plain, answer_record, &evicted));
    assert_ok(sl_runtime_stop(scene.runtime, SL_STOP_DRAIN, answer_record, &stopped));
    finish(holder);
    latch_await(&scene.entered, 2);
    assert_int_equal(latch_count(&evicted.calls) + latch_count(&stopped.calls), 0);
    finish(waiter);
    assert_int_equal(answer_await(&evicted), SL_CODE_OK);
    assert_int_equal(answer_await(&stopped), SL_CODE_OK);
}

static void a_forked_child_has_no_line_and_the_whole_limit(void **state) {
    (void)state;
    if (UNDER_THREAD_SANITIZER) { /* it cannot follow threads that start after a fork */
        skip();
    }
    sl_run *holder = hold(plain, LARGE);
    sl_run *waiter = wait_for_memory(plain, LARGE);
    await_threads_asleep("sluice");
    pid_t child = fork();
    if (child == 0) {
        limit_child_life();
        REQUIRE(code_of(sl_run_wait(waiter, -1)) == SL_CODE_STATE);
        REQUIRE(stage_computes_product(&scene, scene.models[STAGE_PRODUCT]));
        REQUIRE(!use_large_trace() && !halve_limit());
        _exit(0);
    }
    assert_int_equal(await_child(child), 0);
    finish(holder);
    finish(waiter);
}

static void a_higher_limit_lets_it_go_at_once(void **state) {
    (void)state;
    sl_run *holder = hold(plain, LARGE);
    sl_run *waiter = wait_for_memory(plain, LARGE);
    assert_ok(sl_runtime_set_memory(scene.runtime, 2 * LIMIT));
    latch_await(&scene.entered, 2);
    finish(holder);
    finish(waiter);
}

static void a_lower_limit_waits_for_runs_in_progress_and_later_ones_wait_for_it(void **state) {
    (void)state;
    errand change;
    sl_run *holder = hold(plain, LARGE);
    send(&change, halve_limit);
    await_counts(1, 1, 0);
    sl_run *small = submit(plain, SMALL, STAGE_PLAIN);
    sl_run *large = submit(plain, LARGE, STAGE_PLAIN);
    await_counts(1, 1, 2);
    assert_int_equal(stage_stats(&scene).memory_limit, LIMIT);
    finish(holder);
    assert_ok(join(&change));
    finish(small);
    assert_fails(end(large), SL_CODE_BUDGET, "the memory limit is 8");
    assert_in_range(stage_stats(&scene).memory_peak, SMALL * SL_MIB, LIMIT / 2);
}

#define ON_STAGE(test) cmocka_unit_test_setup_teardown(test, open_scene, close_scene)
#define WITH_ONE_SEAT(test) cmocka_unit_test_setup_teardown(test, open_with_one_seat, close_scene)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_STAGE(a_run_that_fits_goes_and_one_that_does_not_waits_holding_nothing),
        ON_STAGE(a_blocking_run_waits_too),
        ON_STAGE(a_run_that_can_never_fit_is_refused_with_its_own_minimum),
        ON_STAGE(no_run_overtakes_one_that_waits_for_memory),
        WITH_ONE_SEAT(nor_does_one_that_was_admitted_after_it_but_had_no_seat),
        WITH_ONE_SEAT(a_blocking_run_that_gave_way_to_another_is_started_again),
        ON_STAGE(loads_plans_buffers_and_traces_wait_behind_it),
        ON_STAGE(a_buffer_on_its_way_out_is_waited_for),
        ON_STAGE(a_queued_load_waits_without_holding_up_the_work_thread),
        ON_STAGE(a_run_with_later_segments_has_the_limit_to_itself),
        ON_STAGE(a_cancel_ends_the_wait_and_lets_the_next_go),
        ON_STAGE(so_does_a_deadline),
        ON_STAGE(a_cancelling_stop_ends_the_wait),
        ON_STAGE(an_evict_and_a_draining_stop_let_it_run_first),
        ON_STAGE(a_forked_child_has_no_line_and_the_whole_limit),
        ON_STAGE(a_higher_limit_lets_it_go_at_once),
        ON_STAGE(a_lower_limit_waits_for_runs_in_progress_and_later_ones_wait_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
