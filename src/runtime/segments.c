/* Takes an active run through its segments: plan, take memory, schedule, and again. */
#include "base/size.h"
#include "runtime/run.h"

/* The share of the first run's time that a later run may spend on making weights resident. The rest
 * of such a run is no slower than the first was, so none of them stalls. */
enum {
    KEEPING_SHARE = 8
};

/* What the ledger holds that cannot be taken back. */
static size_t fixed_bytes(sl_runtime *runtime) {
    size_t returnable = sl_runtime_resident_bytes(runtime) + sl_heap_spare_bytes(&runtime->heap);
    sl_balance balance = sl_ledger_balance(&runtime->heap.ledger);
    return balance.used - sl_size_min(returnable + balance.releasing, balance.used);
}

static size_t bytes_to_run(const sl_run *run) {
    return sl_frame_minimum(run->plan, run->runtime->pool.threads) +
           sl_ports_cost(&run->ports, run->plan);
}

static size_t minimum_of(const sl_run *run) {
    const sl_meter *loading = &run->model->compiled->meter;
    size_t passing = sl_size_max(loading->peak - loading->used, run->plan->planning_bytes);
    return fixed_bytes(run->runtime) + sl_size_max(passing, bytes_to_run(run));
}

static sl_status find_plan(sl_run *run) {
    return sl_compiled_plan(run->model->compiled, run->next_node, run->ports.live, &run->plan);
}

sl_status sl_run_plan(sl_run *run, size_t *minimum) {
    sl_planner planner = run->model->compiled->planner;
    if (planner.compact) {
        SL_TRY(find_plan(run));
    } else { /* the plan that a Runtime with a limit would make */
        planner.compact = true;
        SL_TRY(sl_plan_create(&planner, run->next_node, run->ports.live, &run->plan));
    }
    *minimum = minimum_of(run);
    return SL_OK;
}

/* Refuses a segment that cannot fit, before any of its work. Otherwise says how much is to spare.
 */
static sl_status check_budget(sl_run *run, size_t *spare) {
    sl_runtime *runtime = run->runtime;
    size_t limit = sl_ledger_balance(&runtime->heap.ledger).limit;
    size_t minimum = minimum_of(run);
    if (minimum > limit && sl_runtime_drop_plans(runtime)) {
        minimum = minimum_of(run);
    }
    if (minimum > limit) {
        const sl_node *node = run->plan->largest;
        return sl_fail_budget(
            minimum, "needs at least %s for these shapes (node \"%s\", %s); the memory limit is %s",
            sl_size_text(minimum).text, node ? node->name : "", node ? node->type : "Copy",
            sl_size_text(limit).text);
    }
    *spare = limit - minimum;
    return SL_OK;
}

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

static void start_segment(sl_task *task, unsigned seat);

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
    sl_ports_drop_dead(&run->ports, run->plan);
    run->next_node = run->plan->end_node;
    sl_plan_release(run->plan);
    run->plan = NULL;
    if (was_last || sl_outcome_has_error(&run->outcome)) {
        finish(run);
    } else { /* through the pool, so that many segments do not deepen the stack */
        run->task.run = start_segment;
        sl_pool_submit(&run->runtime->pool, &run->task);
    }
}

static sl_status prepare_segment(sl_run *run) {
    size_t spare = SIZE_MAX;
    SL_TRY(find_plan(run));
    if (run->runtime->heap.limited) {
        SL_TRY(check_budget(run, &spare));
    }
    SL_TRY(sl_frame_create(&run->frame, &run->setting, run->plan, spare));
    sl_status status = sl_ports_bind(&run->ports, run->plan, run->frame.bases + SL_BASE_PORTS);
    if (status) {
        sl_frame_destroy(&run->frame);
        return status;
    }
    sl_frame_bind(&run->frame);
    return SL_OK;
}

static void start_segment(sl_task *task, unsigned seat) {
    sl_run *run = SL_CONTAINER_OF(task, sl_run, task);
    sl_status status = prepare_segment(run);
    if (status) {
        sl_plan_release(run->plan);
        sl_outcome_fail(&run->outcome, status);
        finish(run);
        return;
    }
    run->setting.weights = &run->model->compiled->weights;
    sl_weights_enter(run->setting.weights);
    bool has_one_window = run->runtime->heap.limited && sl_plan_must_stream(run->plan);
    run->schedule.executor =
        has_one_window && run->executor == &sl_executor_async ? &sl_executor_serial : run->executor;
    run->schedule.frame = &run->frame;
    run->schedule.done = &run->task;
    run->task.run = end_segment;
    sl_schedule_start(&run->schedule, seat);
}

static sl_status open_ports(sl_run *run) {
    SL_TRY(sl_model_check_runnable(run->model));
    if (!run->ports.compiled) { /* it was queued behind the load */
        SL_TRY(sl_ports_match(&run->ports, run->model->compiled));
    }
    return sl_ports_open(&run->ports, false);
}

void sl_run_start(sl_task *task, unsigned seat) {
    sl_run *run = SL_CONTAINER_OF(task, sl_run, first);
    run->start_time = sl_now();
    observe_run(run, SL_AT_START);
    if (!sl_outcome_should_stop(&run->outcome)) {
        sl_outcome_fail(&run->outcome, open_ports(run));
    }
    if (sl_outcome_has_error(&run->outcome)) {
        finish(run);
        return;
    }
    int64_t share = atomic_load(&run->model->compiled->first_run_time) / KEEPING_SHARE;
    atomic_store(&run->keeping_time, run->warm ? INT64_MAX : share);
    start_segment(&run->task, seat);
}
