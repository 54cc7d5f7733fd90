/* The plans for a segment are a ladder: the top rung holds every tensor whole, and each one below
 * aims at a fixed share of the memory of the last. The rungs depend on the shapes and not on the
 * limit. So the minimum is that of the best rung, and every limit from there up finds one. */
#include "runtime/run/fitting.h"

#include "base/size.h"
#include "frame/frame.h"
#include "runtime/budget.h"

/* Below this, tensors are too small a part of any minimum to be worth a rung. */
#define LEAST_TARGET (64 * SL_KIB)

/* A rung is three quarters of the last. A long plan is slow to make, so for every STEPS_PER_STRIDE
 * steps its ladder goes down by that once more. */
enum {
    STEPS_PER_STRIDE = 512,
    MOST_STRIDES = 10
};

typedef struct climber {
    sl_compiled *compiled;
    sl_ports *ports;
    sl_outcome *outcome; /* NULL without a run */
    size_t first_node;
    sl_planner planner;
    size_t room; /* for the plan, the frame and the exports */

    /* Once the top rung has been planned. */
    sl_plan_terms terms;
    size_t top, bottom; /* targets */
    size_t strides;     /* from one rung to the next */
    size_t most_planning;

    /* The rung that needs the least so far. */
    size_t least, least_target;
    const sl_node *largest;
    bool is_last;
} climber;

static sl_runtime *runtime_of(const climber *self) {
    return self->compiled->runtime;
}

/* Planning adds to the table of weights, so this is asked again after it. */
static size_t find_room(const climber *self) {
    size_t room = sl_budget_room(runtime_of(self));
    return room == SIZE_MAX ? room : room - sl_size_min(self->ports->holder.meter.used, room);
}

static size_t bytes_to_run(const climber *self, const sl_plan *plan, unsigned seats) {
    return sl_frame_minimum(plan, seats) + sl_ports_cost(self->ports, plan);
}

/* Later segments add to the table of weights, and the next run must still find room for this one.
 */
static size_t need_of(const climber *self, const sl_plan *plan, unsigned seats) {
    const sl_meter *loading = &self->compiled->meter;
    size_t passing = sl_size_max(loading->peak - loading->used, plan->planning_bytes);
    size_t later = plan->is_last ? 0 : sl_weights_table_growth(self->planner.weights);
    return later + sl_size_max(passing, plan->bytes + bytes_to_run(self, plan, seats));
}

/* As many seats as `bytes` has scratch for; at least one. */
static unsigned seats_within(const climber *self, const sl_plan *plan, size_t bytes) {
    size_t seats = plan->scratch_bytes ? bytes / plan->scratch_bytes : SIZE_MAX;
    return (unsigned)sl_size_max(sl_size_min(seats, self->planner.threads), 1);
}

/* A lower rung costs less than an idle thread, up to the point where scratch is half the room. */
static bool fits_well(const climber *self, const sl_plan *plan) {
    return need_of(self, plan, seats_within(self, plan, self->room / 2)) <= self->room;
}

static bool suits(const sl_plan *plan, const void *context) {
    const climber *self = context;
    if (self->room == SIZE_MAX || (plan->terms.target == SIZE_MAX && fits_well(self, plan))) {
        return true;
    }
    size_t drift = sl_size_max(plan->room, self->room) - sl_size_min(plan->room, self->room);
    return drift <= plan->room / 8 &&
           (!plan->terms.may_file_outputs || sl_ports_may_file(self->ports)) &&
           (need_of(self, plan, 1) <= self->room || !runtime_of(self)->heap.limited);
}

static sl_status make_plan(climber *self, sl_plan_terms terms, sl_plan **plan) {
    SL_TRY(sl_plan_create(&self->planner, terms, self->first_node, self->ports->holder.live, plan));
    self->room = self->room ? find_room(self) : 0;
    return SL_OK;
}

static sl_status make_rung(climber *self, size_t target, sl_plan **plan) {
    if (self->outcome && sl_outcome_should_stop(self->outcome)) {
        return sl_fail(SL_CODE_CANCELLED, "the run has stopped");
    }
    self->terms.target = target;
    SL_TRY(make_plan(self, self->terms, plan));
    self->most_planning = sl_size_max(self->most_planning, (*plan)->planning_bytes);
    size_t need = sl_size_max(need_of(self, *plan, 1), self->most_planning);
    if (need < self->least) {
        self->least = need;
        self->least_target = target;
        self->largest = (*plan)->largest;
        self->is_last = (*plan)->is_last;
    }
    return SL_OK;
}

static size_t rung_below(const climber *self, size_t target) {
    for (size_t i = 0; i < self->strides; i++) {
        target -= target / 4;
    }
    return target;
}

static void discard(sl_plan **plan) {
    sl_plan_release(*plan);
    *plan = NULL;
}

/* Goes down from the first rung under `ceiling` until one fits well, and leaves `plan` NULL if none
 * does. A rung that missed its target is the last, and counts only if none was skipped. */
static sl_status descend(climber *self, size_t ceiling, sl_plan **plan) {
    bool ended = false;
    for (size_t target = rung_below(self, self->top); !ended && target >= self->bottom;
         target = rung_below(self, target)) {
        if (target > ceiling) {
            continue;
        }
        SL_TRY(make_rung(self, target, plan));
        ended = (*plan)->is_tightest;
        if (fits_well(self, *plan) && (!ended || ceiling == SIZE_MAX)) {
            return SL_OK;
        }
        discard(plan);
    }
    return SL_OK;
}

/* Lower rungs take more memory to plan. That is no reason to refuse, if a higher one would do. */
static sl_status unless_out_of_room(sl_status status) {
    if (sl_status_code(status) != SL_CODE_BUDGET) {
        return status;
    }
    sl_status_release(status);
    return SL_OK;
}

static bool can_make_files(const climber *self, const char *folder) {
    sl_status refusal = sl_spill_check(&runtime_of(self)->spill, folder);
    sl_status_release(refusal);
    return !refusal;
}

/* Looks for a rung that fits well. If there is none, `plan` is NULL and the least is known. */
static sl_status search(climber *self, sl_plan **plan) {
    self->least = SIZE_MAX;
    self->terms = (sl_plan_terms){.compact = true};
    SL_TRY(make_rung(self, SIZE_MAX, plan));
    if (fits_well(self, *plan)) {
        return SL_OK;
    }
    const sl_plan *top = *plan;
    self->terms.may_spill = can_make_files(self, NULL);
    self->terms.may_file_outputs =
        sl_ports_may_file(self->ports) && can_make_files(self, sl_ports_output_folder(self->ports));
    self->top = top->movable_bytes;
    self->strides = sl_size_min(1 + top->step_count / STEPS_PER_STRIDE, MOST_STRIDES);
    /* Bands make neither scratch nor the window for weights any smaller. */
    size_t steady = top->scratch_bytes + sl_size_min(sl_feed_minimum(top), SL_MIB);
    self->bottom = sl_size_max(LEAST_TARGET, steady / 4);
    discard(plan);

    climber hasty = *self;
    SL_TRY(self->room < self->top ? unless_out_of_room(descend(&hasty, self->room, plan)) : SL_OK);
    sl_status status = *plan ? SL_OK : descend(self, SIZE_MAX, plan);
    return self->least <= self->room ? unless_out_of_room(status) : status;
}

static sl_minimum minimum_of(const climber *self) {
    const sl_node *node = self->largest;
    return (sl_minimum){.bytes = sl_budget_limit_for(runtime_of(self),
                                                     self->ports->holder.meter.used + self->least),
                        .exact = self->is_last,
                        .node = node ? node->name : "outputs",
                        .node_type = node ? node->type : "Copy"};
}

static sl_status refuse(const climber *self) {
    sl_runtime *runtime = runtime_of(self);
    sl_status no_spill = self->terms.may_spill ? SL_OK : sl_spill_check(&runtime->spill, NULL);
    sl_minimum minimum = minimum_of(self);
    sl_status status = sl_fail_budget(
        minimum.bytes,
        "needs at least %s for these shapes (node \"%s\", %s); the memory limit is %s%s%s",
        sl_size_text(minimum.bytes).text, minimum.node, minimum.node_type,
        sl_size_text(sl_ledger_balance(&runtime->heap.ledger).limit).text,
        no_spill ? ", and nothing can be spilled: " : "", sl_status_message(no_spill));
    sl_status_release(no_spill);
    return status;
}

/* For when the model's own table of weights has no room to grow. */
static sl_status search_with_trial_weights(climber *self, sl_heap *overdraft) {
    sl_weights *own = self->planner.weights;
    sl_weights trial;
    sl_plan *none = NULL;
    sl_status status = sl_weights_init(&trial, overdraft, self->planner.graph);
    self->planner.weights = &trial;
    status = status ? status : search(self, &none);
    if (!status) {
        size_t bytes = sl_weights_table_bytes(&trial);
        self->least += bytes - sl_size_min(sl_weights_table_bytes(own), bytes);
    }
    self->planner.weights = own;
    sl_weights_destroy(&trial);
    return status;
}

/* Tries every rung, in memory of its own if the limit has no room to plan in. */
static sl_status find_least(climber *self, bool explain) {
    sl_plan *none = NULL;
    self->room = 0;
    sl_status status = search(self, &none);
    if (!explain || sl_status_code(status) != SL_CODE_BUDGET) {
        return status;
    }
    sl_heap overdraft;
    sl_budget_overdraft(runtime_of(self), &overdraft);
    self->planner.allocator = &overdraft.cached;
    sl_status again = search(self, &none);
    if (sl_status_code(again) == SL_CODE_BUDGET) {
        sl_status_release(again);
        again = search_with_trial_weights(self, &overdraft);
    }
    sl_heap_trim(&overdraft);
    self->planner.allocator = NULL;
    sl_status_release(again ? again : status);
    return again ? status : SL_OK;
}

static sl_status choose(climber *self, bool explain, sl_plan **plan) {
    bool limited = runtime_of(self)->heap.limited;
    if (!limited) {
        SL_TRY(make_plan(self, (sl_plan_terms){.target = SIZE_MAX}, plan));
        if (self->room == SIZE_MAX || fits_well(self, *plan)) {
            return SL_OK;
        }
        discard(plan);
    }
    sl_status status = search(self, plan);
    if (explain && sl_status_code(status) == SL_CODE_BUDGET) {
        sl_status_release(status);
        SL_TRY(find_least(self, true));
        return refuse(self);
    }
    if (status || *plan) {
        return status;
    }
    return limited && self->least > self->room ? refuse(self)
                                               : make_rung(self, self->least_target, plan);
}

static climber climber_for(sl_compiled *compiled, sl_ports *ports, size_t first_node) {
    climber made = {.compiled = compiled,
                    .ports = ports,
                    .first_node = first_node,
                    .planner = compiled->planner};
    made.room = find_room(&made);
    return made;
}

sl_status sl_fit_segment(sl_compiled *compiled, sl_ports *ports, size_t first_node, bool explain,
                         sl_outcome *outcome, sl_fit *fit) {
    climber self = climber_for(compiled, ports, first_node);
    self.outcome = outcome;
    sl_plan *plan =
        sl_plan_cache_find(&compiled->plans, first_node, ports->holder.live, suits, &self);
    if (!plan) {
        SL_TRY(choose(&self, explain, &plan));
        plan->room = self.room;
        sl_compiled_keep_plan(compiled, plan);
    }
    *fit = (sl_fit){.plan = plan, .seats = self.planner.threads, .spare = SIZE_MAX};
    if (self.room != SIZE_MAX) {
        size_t room = self.room - sl_size_min(plan->bytes, self.room);
        size_t left = room - sl_size_min(bytes_to_run(&self, plan, 1), room);
        fit->seats = seats_within(&self, plan, left + plan->scratch_bytes);
        fit->seats -= fit->seats > 1 && bytes_to_run(&self, plan, fit->seats) > room; /* a page */
        fit->bytes = bytes_to_run(&self, plan, fit->seats);
        fit->spare = room - sl_size_min(fit->bytes, room);
    }
    return SL_OK;
}

sl_status sl_fit_minimum(sl_compiled *compiled, sl_ports *ports, bool explain,
                         sl_minimum *minimum) {
    climber self = climber_for(compiled, ports, 0);
    SL_TRY(find_least(&self, explain));
    *minimum = minimum_of(&self);
    return SL_OK;
}
