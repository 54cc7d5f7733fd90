/* Runs as the user sees them: blocking, or submitted and then waited for. */
#include "runtime/run/run.h"

#include "base/options.h"
#include "runtime/queue/request.h"

static _Thread_local bool blocking_here;

bool sl_run_is_blocking_here(void) {
    return blocking_here;
}

static bool is_inherited(const sl_run *run) {
    return run->generation != atomic_load(&run->runtime->generation);
}

static void unreference(sl_run *run) {
    if (atomic_fetch_sub_explicit(&run->references, 1, memory_order_acq_rel) == 1) {
        sl_status_release(run->outcome.errors);
        sl_ports_destroy(&run->ports);
        sl_release(sl_system_allocator(), run, sizeof *run);
    }
}

static int64_t deadline_after(double seconds) {
    return seconds < 1e9 ? sl_now() + (int64_t)(seconds * 1e9) : SL_NEVER;
}

static sl_status copy_observers(sl_run *run, const sl_run_options *options) {
    sl_observer *observers = NULL;
    SL_TRY(SL_NEW(&run->ports.record, observers, options->observer_count));
    const char *given = (const char *)options->observers;
    for (size_t i = 0; i < options->observer_count; i++) {
        SL_TRY(sl_options_read(&observers[i], sizeof *observers, given));
        given += given ? ((const sl_observer *)given)->size : 0;
    }
    run->setting.observers = observers;
    run->setting.observer_count = options->observer_count;
    return SL_OK;
}

static sl_status fill(sl_run *run, const sl_submission *submission, const sl_run_options *options) {
    SL_TRY(sl_runtime_find_executor(run->runtime, options->executor, &run->executor));
    SL_TRY(sl_ports_take(&run->ports, submission, options));
    SL_TRY(copy_observers(run, options));
    if (atomic_load(&run->model->state) == SL_MODEL_LOADING) {
        return SL_OK; /* it is checked when it starts */
    }
    SL_TRY(sl_model_check_runnable(run->model));
    const sl_compiled *compiled = run->model->compiled;
    return sl_status_within(sl_ports_match(&run->ports, compiled), "%s", compiled->label);
}

static sl_status create(sl_model *model, const sl_submission *submission,
                        const sl_run_options *given, bool is_blocking, sl_run **run) {
    sl_run_options options;
    SL_TRY(sl_options_read(&options, sizeof options, given));
    if (!(options.timeout >= 0)) {
        return sl_fail(SL_CODE_ARGUMENT, "a timeout cannot be negative");
    }
    sl_runtime *runtime = model->runtime;
    sl_run *made = NULL;
    SL_TRY(sl_allocate(sl_system_allocator(), sizeof *made, &made));
    const void *owner = is_blocking ? &made->guest : NULL;
    *made = (sl_run){.schedule.queue_ahead = options.queue_ahead,
                     .runtime = runtime,
                     .model = model,
                     .queue = &sl_station_at(runtime, model->device)->queue,
                     .generation = atomic_load(&runtime->generation),
                     .priority = options.priority,
                     .is_blocking = is_blocking,
                     .warm = options.warm,
                     .callback = submission->callback,
                     .context = submission->context,
                     .setting = {.heap = &runtime->heap,
                                 .reader = &runtime->reader,
                                 .spill = &runtime->spill,
                                 .places = runtime->places,
                                 .outcome = &made->outcome,
                                 .owner = owner,
                                 .keeping_time = &made->keeping_time},
                     .first = {.run = sl_run_start, .owner = owner},
                     .task.owner = owner,
                     .references = 1};
    sl_ports_init(&made->ports, &runtime->heap, &runtime->spill);
    sl_outcome_init(&made->outcome,
                    options.timeout > 0 ? deadline_after(options.timeout) : SL_NEVER,
                    is_blocking ? options.interrupted : NULL, options.interrupted_context);
    sl_guest_init(&made->guest);
    sl_link_init(&made->link);
    sl_status status = fill(made, submission, &options);
    if (status) {
        unreference(made);
        return status;
    }
    *run = made;
    return SL_OK;
}

static void call_back(sl_task *task, unsigned seat) {
    (void)seat;
    sl_run *run = SL_CONTAINER_OF(task, sl_run, task);
    sl_runtime *runtime = run->runtime;
    if (run->callback) {
        run->callback(run->context, run, run->outcome.errors);
    }
    unreference(run);
    sl_requests_retire(runtime);
}

void sl_run_end(sl_run *run) {
    sl_runtime *runtime = run->runtime;
    sl_model *model = run->model;
    sl_outcome_seal(&run->outcome);
    sl_lock(&runtime->lock);
    sl_queue_remove(run->queue, run);
    runtime->runs_ended++;
    /* Posted before an evict that waits for this run can be, so callbacks keep that order. */
    bool is_blocking = run->is_blocking;
    if (!is_blocking) {
        runtime->requests++; /* the callback's may be retired before we are done here */
        run->phase = SL_RUN_ENDED;
        run->task.run = call_back;
        sl_worker_post(&runtime->callbacks, &run->task);
        sl_wake_all(&runtime->changed);
    }
    sl_model_leave(model);
    /* In the same step, so that a release after the run's end frees the model before it returns. */
    sl_model_unreference_and_unlock(model);
    if (is_blocking) {
        sl_pool_dismiss(&runtime->pool, &run->guest);
    } else {
        sl_requests_retire(runtime);
    }
}

static sl_status copy_errors(sl_status errors) {
    sl_status copies = SL_OK;
    for (; errors; errors = sl_status_next(errors)) {
        copies = sl_status_join(copies, sl_status_copy(errors));
    }
    return copies;
}

/* Sleeps until the run ends, waking only for its deadline and to ask the caller whether it should
 * go on. Either may end a run that has no thread yet to notice. */
static void await_as_caller(sl_run *run) {
    sl_pool *pool = &run->runtime->pool;
    sl_outcome *outcome = &run->outcome;
    for (bool over = false; !over;) {
        int64_t question = outcome->interrupted ? outcome->next_question : SL_NEVER;
        if (sl_pool_await(pool, &run->guest, sl_min(question, outcome->deadline))) {
            return;
        }
        over = sl_outcome_check_clock(outcome) || outcome->deadline <= question;
    }
    sl_queue_cancel(run->queue, run, "the run was interrupted");
    sl_pool_await(pool, &run->guest, SL_NEVER);
}

static sl_status run_as_caller(sl_run *run, bool admitted, sl_value **outputs) {
    blocking_here = true;
    if (admitted) {
        sl_pool_visit(&run->runtime->pool, &run->guest, &run->first);
    }
    await_as_caller(run);
    blocking_here = false;
    SL_TRY(copy_errors(run->outcome.errors));
    for (size_t i = 0; outputs && i < run->ports.output_count; i++) {
        outputs[i] = outputs[i] ? outputs[i] : sl_ports_take_output(&run->ports, i);
    }
    return SL_OK;
}

sl_status sl_model_run(sl_model *model, const sl_input *inputs, size_t input_count,
                       sl_value **outputs, const sl_run_options *options) {
    SL_REQUIRE(model);
    sl_runtime *runtime = model->runtime;
    SL_TRY(sl_runtime_check_may_block(runtime));
    SL_TRY(sl_pool_start(&runtime->pool));
    sl_submission submission = {.inputs = inputs,
                                .input_count = input_count,
                                .outputs = outputs,
                                .output_count = outputs ? SL_ALL_OUTPUTS : 0};
    sl_run *run = NULL;
    SL_TRY(create(model, &submission, options, true, &run));
    bool admitted = false;
    sl_status refusal = sl_queue_accept(run->queue, run, &admitted);
    sl_status status = refusal ? refusal : run_as_caller(run, admitted, outputs);
    unreference(run);
    if (!refusal) { /* last, since every handle may have been released meanwhile */
        sl_requests_retire(runtime);
    }
    return status;
}

sl_status sl_model_submit(sl_model *model, const sl_submission *given,
                          const sl_run_options *options, sl_run **run) {
    SL_REQUIRE(model);
    sl_submission submission;
    sl_run *made = NULL;
    sl_runtime *runtime = model->runtime;
    SL_TRY(sl_options_read(&submission, sizeof submission, given));
    SL_TRY(sl_worker_start(&runtime->callbacks));
    SL_TRY(sl_pool_start(&runtime->pool));
    SL_TRY(create(model, &submission, options, false, &made));
    /* The handle is held even if the caller wants none, since a callback may drop all the others.
     */
    sl_runtime_hold(runtime);
    atomic_fetch_add(&made->references, 1);
    bool admitted = false;
    sl_status status = sl_queue_accept(made->queue, made, &admitted);
    if (status) {
        atomic_fetch_sub(&made->references, 1);
    }
    if (status || !run) {
        sl_run_release(made);
    } else {
        *run = made;
    }
    return status;
}

uint64_t sl_run_id(const sl_run *run) {
    return run->setting.run_id;
}

bool sl_run_cancel(sl_run *run) {
    return !is_inherited(run) && sl_queue_cancel(run->queue, run, "the run was cancelled");
}

static bool await_end(sl_run *run, int64_t deadline) {
    sl_runtime *runtime = run->runtime;
    sl_lock(&runtime->lock);
    while (run->phase != SL_RUN_ENDED && deadline > 0 &&
           sl_wait(&runtime->changed, &runtime->lock, deadline)) {
    }
    bool ended = run->phase == SL_RUN_ENDED;
    sl_unlock(&runtime->lock);
    return ended;
}

sl_status sl_run_wait(sl_run *run, double timeout) {
    SL_REQUIRE(run);
    if (!await_end(run, 0)) {
        if (is_inherited(run)) {
            return sl_fail(SL_CODE_STATE,
                           "the run was pending at a fork, and goes on only in the parent");
        }
        SL_TRY(timeout == 0 ? SL_OK : sl_runtime_check_may_block(run->runtime));
        if (!await_end(run, timeout < 0 ? SL_NEVER : deadline_after(timeout))) {
            return sl_fail(SL_CODE_BUSY, "the run has not ended yet");
        }
    }
    return copy_errors(run->outcome.errors);
}

sl_value *sl_run_take_output(sl_run *run, size_t index) {
    sl_lock(&run->runtime->lock);
    bool succeeded = run->phase == SL_RUN_ENDED && !run->outcome.errors;
    sl_value *output = succeeded ? sl_ports_take_output(&run->ports, index) : NULL;
    sl_unlock(&run->runtime->lock);
    return output;
}

void sl_run_release(sl_run *run) {
    if (!run) {
        return;
    }
    sl_runtime *runtime = run->runtime;
    if (!is_inherited(run)) { /* else the child's ledger has already forgotten its memory */
        unreference(run);
    }
    sl_runtime_drop(runtime);
}
