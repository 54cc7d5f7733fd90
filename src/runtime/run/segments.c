/* Takes an active run through its segments: plan, take memory, schedule, and again. */
#include "runtime/run/control.h"
#include "runtime/run/fitting.h"
#include "runtime/run/run.h"

/* The share of the first run's time that a later run may spend on making weights resident. The rest
 * of such a run is no slower than the first was, so none of them stalls. */
enum {
    KEEPING_SHARE = 8
};

static void observe_run(const sl_run *run, sl_moment moment) {
    for (size_t i = 0; i < run->setting.observer_count; i++) {
        const sl_observer *observer = &run->setting.observers[i];
        if (moment == SL_AT_START && observer->run_start) {
            observer->run_start(observer->context, run->setting.run_id);
        } else if (moment == SL_AT_END && observer->run_end) {
            observer->run_end(observer->context, run->setting.run_id, run->outcome.errors);
        }
    }
}

static void finish(sl_run *run) {
    sl_compiled *compiled = run->model->compiled;
    if (!sl_outcome_has_error(&run->outcome)) {
        sl_outcome_fail(&run->outcome, sl_ports_verify(&run->ports));
    }
    bool succeeded = !sl_outcome_seal(&run->outcome);
    sl_ports_close(&run->ports, succeeded);
    if (succeeded) {
        int_least64_t none = 0;
        atomic_compare_exchange_strong(&compiled->first_run_time, &none,
                                       sl_max(sl_now() - run->start_time, 1));
    } else if (compiled) {
        sl_outcome_label(&run->outcome, compiled->label);
    }
    observe_run(run, SL_AT_END);
    sl_run_end(run);
}

static void start_later_segment(sl_task *task, unsigned seat);

static void end_segment(sl_task *task, unsigned seat) {
    (void)seat;
    sl_run *run = SL_CONTAINER_OF(task, sl_run, task);
    sl_compiled *compiled = run->model->compiled;
    bool was_last = run->plan->is_last;
    sl_weights_leave(&compiled->weights);
    if (atomic_load(&run->frame.feed.has_read) && !sl_outcome_has_error(&run->outcome)) {
        sl_outcome_fail(&run->outcome, sl_compiled_verify(compiled));
    }
    sl_frame_destroy(&run->frame);
    run->next_node = run->plan->end_node;
    sl_plan_release(run->plan);
    run->plan = NULL;
    if (was_last || sl_outcome_has_error(&run->outcome)) {
        finish(run);
    } else { /* through the pool, so that many segments do not deepen the stack */
        run->task.run = start_later_segment;
        sl_pool_submit(&run->runtime->pool, &run->task);
    }
}

static sl_status must_wait(void) {
    return sl_fail_budget(0, "other runs have the memory");
}

/* Says what a first segment may take beyond its needs, or that it should wait without trying: to
 * try would evict weights in vain. Nobody knows what a later segment will need, so a run that has
 * one keeps the limit to itself, and never has to wait half-way. */
static sl_status share_with_others(sl_run *run, sl_fit *fit, bool last_try) {
    sl_runtime *runtime = run->runtime;
    size_t working = atomic_load(&runtime->heap.working_bytes);
    size_t others = working - sl_size_min(run->ports.holder.meter.used, working);
    bool wants_all = runtime->heap.limited && !fit->plan->is_last;
    bool waits = false;
    if (wants_all || others > fit->spare) {
        sl_lock(&runtime->lock);
        waits = wants_all ? !sl_gate_keep(&runtime->gate, &run->ticket) : runtime->gate.inside > 1;
        sl_unlock(&runtime->lock);
    }
    fit->spare -= fit->spare == SIZE_MAX ? 0 : sl_size_min(others, fit->spare);
    return waits && !last_try ? must_wait() : SL_OK;
}

static sl_status take_memory(sl_run *run, sl_fit *fit, bool last_try) {
    SL_TRY(run->next_node == 0 ? share_with_others(run, fit, last_try) : SL_OK);
    SL_TRY(sl_frame_create(&run->frame, &run->setting, fit->plan, fit->seats, fit->spare));
    sl_status status = sl_ports_bind(&run->ports, fit->plan, run->frame.bases + SL_BASE_PORTS);
    if (status) {
        sl_frame_destroy(&run->frame);
    }
    return status;
}

static sl_status prepare_segment(sl_run *run, bool last_try) {
    sl_fit fit;
    sl_status status = sl_fit_segment(run->model->compiled, &run->ports, run->next_node, last_try,
                                      &run->outcome, &fit);
    if (sl_status_code(status) == SL_CODE_CANCELLED) { /* the outcome has the reason */
        sl_status_release(status);
        return SL_OK;
    }
    SL_TRY(status);
    status = take_memory(run, &fit, last_try);
    if (status) {
        sl_plan_release(fit.plan);
        return status;
    }
    run->plan = fit.plan;
    sl_frame_bind(&run->frame);
    return SL_OK;
}

static const sl_executor *choose_executor(const sl_run *run) {
    bool shares_scratch = run->frame.seats < run->runtime->pool.threads;
    bool shares_window = run->executor == &sl_executor_async && run->runtime->heap.limited &&
                         sl_plan_must_stream(run->plan);
    return shares_scratch || shares_window ? &sl_executor_serial : run->executor;
}

static void start_schedule(sl_task *task, unsigned seat) {
    sl_run *run = SL_CONTAINER_OF(task, sl_run, task);
    run->task.run = end_segment;
    sl_schedule_start(&run->schedule, seat);
}

/* Takes over the result of preparing the segment. */
static void run_segment(sl_run *run, sl_status status, unsigned seat) {
    sl_outcome_fail(&run->outcome, status);
    if (!run->plan) {
        finish(run);
        return;
    }
    sl_weights_enter(run->setting.weights);
    run->schedule.executor = choose_executor(run);
    run->schedule.frame = &run->frame;
    run->schedule.done = &run->task;
    if (run->frame.lacks_replicas) {
        run->task.run = start_schedule;
        sl_frame_stock(&run->frame, &run->task, seat);
    } else {
        start_schedule(&run->task, seat);
    }
}

static bool is_refusal(sl_status status) {
    return sl_status_code(status) == SL_CODE_BUDGET;
}

/* A loop's weights are worth keeping even in a first run, since the next lap needs them again. */
static void allow_keeping(sl_run *run) {
    int64_t so_far = sl_now() - run->start_time;
    atomic_store(&run->keeping_time, sl_max(atomic_load(&run->keeping_time), so_far));
}

static sl_status prepare_later_segment(sl_run *run) {
    if (sl_outcome_should_stop(&run->outcome)) {
        return SL_OK;
    }
    uint64_t laps = run->setting.laps;
    SL_TRY(sl_control_advance(&run->ports.holder, &run->next_node, &run->setting.laps));
    if (run->setting.laps > laps) {
        allow_keeping(run);
    }
    sl_status status = prepare_segment(run, false);
    if (!is_refusal(status)) {
        return status;
    }
    sl_status_release(status);
    SL_TRY(sl_holder_spill(&run->ports.holder));
    return prepare_segment(run, true);
}

static void start_later_segment(sl_task *task, unsigned seat) {
    sl_run *run = SL_CONTAINER_OF(task, sl_run, task);
    run_segment(run, prepare_later_segment(run), seat);
}

/* It holds nothing if it fails. */
static sl_status prepare_first_segment(sl_run *run, bool last_try) {
    if (sl_outcome_should_stop(&run->outcome)) {
        return SL_OK;
    }
    SL_TRY(sl_model_check_runnable(run->model));
    if (!run->ports.compiled) { /* it was queued behind the load */
        SL_TRY(sl_ports_match(&run->ports, run->model->compiled));
    }
    run->setting.weights = &run->model->compiled->weights;
    run->setting.replicas = &run->model->compiled->replicas;
    sl_status status = sl_ports_open(&run->ports, false);
    status = status ? status : prepare_segment(run, last_try);
    if (status) {
        sl_ports_close(&run->ports, false);
    }
    return status;
}

void sl_run_start(sl_task *task, unsigned seat) {
    sl_run *run = SL_CONTAINER_OF(task, sl_run, first);
    sl_runtime *runtime = run->runtime;
    run->start_time = sl_now();
    sl_status status = prepare_first_segment(run, false);
    if (is_refusal(status)) {
        sl_status_release(status);
        if (sl_queue_step_back(run->queue, run)) {
            return;
        }
        status = prepare_first_segment(run, true);
    }
    if (run->ticket.has_stepped_back) {
        sl_lock(&runtime->lock);
        sl_gate_pass(&runtime->gate, &run->ticket);
        sl_unlock(&runtime->lock);
    }
    if (run->plan) {
        int64_t share = atomic_load(&run->model->compiled->first_run_time) / KEEPING_SHARE;
        atomic_store(&run->keeping_time, run->warm ? INT64_MAX : share);
    }
    observe_run(run, SL_AT_START);
    run_segment(run, status, seat);
}
