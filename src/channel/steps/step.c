/* A step takes all its memory in one turn, or none. It reuses an input that nobody else holds. */
#include "channel/steps/step.h"

#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "channel/steps/slices.h"

/* For the tables of a step with a few dozen operands. */
enum {
    STACK_BYTES = 768
};

/* A queued drop will need the inputs again, and so may a later one if the input is kept. So would
 * a second output, if it were missed just after the run. */
static bool can_take_over(const sl_cell_recipe *recipe, size_t input) {
    const sl_routine *routine = recipe->routine;
    const sl_edge *edge = &recipe->inputs[input];
    const sl_cell *cell = edge->cell;
    return cell && cell->holds == 1 && recipe->promises == 0 && edge->offset == 0 &&
           routine->kind == SL_ROUTINE_COMPUTE && (routine->call.op->traits & SL_OP_IN_PLACE) &&
           routine->call.output_count == 1 && cell->bytes == routine->outputs[0].bytes &&
           cell->dtype == routine->call.outputs[0]->dtype && !cell->host.parcel &&
           !sl_cell_is_worth_keeping(cell) &&
           sl_tensor_same_layout(routine->call.inputs[input], routine->call.outputs[0]);
}

static sl_edge *find_reusable(sl_cell_recipe *recipe) {
    for (size_t i = 0; i < recipe->routine->call.input_count; i++) {
        if (can_take_over(recipe, i)) {
            return &recipe->inputs[i];
        }
    }
    return NULL;
}

static void take_over(sl_step_state *step, sl_edge *edge) {
    sl_cell *cell = edge->cell;
    step->rooms[0] = cell->host;
    cell->host = (sl_room){0};
    cell->pins = cell->wants = 0;
    step->taken_over = edge;
    sl_edge_let_go(step->channel, edge);
}

static sl_status take_first_output(sl_step_state *step) {
    const sl_routine *routine = step->computation.routine;
    sl_edge *reusable = find_reusable(step->recipe);
    if (reusable) {
        take_over(step, reusable);
    } else {
        SL_TRY(sl_room_take(step->channel, sl_routine_level(routine), routine->outputs[0].bytes,
                            &step->rooms[0]));
    }
    step->computation.addresses[routine->call.input_count] = step->rooms[0].address;
    return SL_OK;
}

/* Those that are there already come first, so that fetching the others cannot evict them. */
static sl_status pin_inputs(sl_step_state *step, bool present) {
    const sl_routine *routine = step->computation.routine;
    void **addresses = step->computation.addresses;
    for (size_t i = 0; i < routine->call.input_count; i++) {
        const sl_edge *edge = &step->recipe->inputs[i];
        const sl_room *room =
            edge->cell ? sl_cell_room(edge->cell, sl_routine_level(routine)) : NULL;
        if (room && !addresses[i] && (room->address || !present)) {
            SL_TRY(sl_cell_pin(step->channel, edge->cell, sl_routine_level(routine)));
            addresses[i] = room->address + edge->offset;
        }
    }
    return SL_OK;
}

/* NULL if there is none, or if the step has taken over its memory and let it go. */
static sl_cell *input_of(const sl_step_state *step, size_t input) {
    const sl_edge *edge = &step->recipe->inputs[input];
    return edge == step->taken_over ? NULL : edge->cell;
}

static void unpin_inputs(sl_step_state *step) {
    for (size_t i = 0; i < step->computation.routine->call.input_count; i++) {
        if (step->computation.addresses[i] && input_of(step, i)) {
            input_of(step, i)->pins--;
        }
        step->computation.addresses[i] = NULL;
    }
}

static sl_status run_whole(sl_step_state *step) {
    sl_status status = pin_inputs(step, true);
    status = status ? status : pin_inputs(step, false);
    status = status ? status : sl_step_take_memory(step, 1);
    status = status ? status : take_first_output(step);
    if (!status) {
        sl_step_compute(step);
        sl_step_publish(step);
    }
    unpin_inputs(step);
    sl_step_give_memory(step);
    return status;
}

/* What running whole would take on the host. Where an input is used twice it may be too much. */
static size_t bytes_for_whole(const sl_step_state *step) {
    sl_cell_recipe *recipe = step->recipe;
    const sl_routine *routine = recipe->routine;
    size_t bytes = sl_scratch_bytes(routine, step->computation.seats);
    const sl_cell *previous = NULL;
    for (size_t i = 0; i < routine->call.input_count; i++) {
        const sl_cell *cell = recipe->inputs[i].cell;
        bool counts = cell && cell != previous && !sl_room_is_foreign(&cell->host);
        bytes += counts ? cell->bytes : 0;
        previous = cell;
    }
    for (size_t i = find_reusable(recipe) ? 1 : 0; i < routine->call.output_count; i++) {
        bytes += routine->outputs[i].bytes;
    }
    return bytes;
}

static sl_status run_in_turn(void *context, bool last) {
    sl_step_state *step = context;
    const sl_routine *routine = step->computation.routine;
    bool can_slice = routine->kind == SL_ROUTINE_COMPUTE && routine->outputs[0].bytes > 0 &&
                     step->channel->settings.swap_enabled;
    size_t bytes = bytes_for_whole(step);
    sl_status status = can_slice && !sl_step_could_fit(step, bytes) /* evicting would be in vain */
                           ? sl_step_refuse(step, bytes, "", SL_OK)
                           : run_whole(step);
    if (!last || sl_status_code(status) != SL_CODE_BUDGET || sl_routine_level(routine) != 0) {
        return status;
    }
    return can_slice ? sl_step_run_in_slices(step, status)
                     : sl_step_refuse(step, bytes, "", status);
}

bool sl_step_is_brief(const sl_channel *channel, const sl_cell_recipe *recipe) {
    bool is_brief = recipe->routine->is_brief && !channel->is_observed;
    for (size_t i = 0; is_brief && i < recipe->routine->call.input_count; i++) {
        is_brief = !recipe->inputs[i].cell || recipe->inputs[i].cell->host.address;
    }
    return is_brief;
}

/* Keeps the lock, and takes no turn. False if getting memory has let an input be evicted. */
static bool run_briefly(sl_step_state *step, sl_status *status) {
    sl_cell_recipe *recipe = step->recipe;
    *status = sl_step_take_memory(step, 0);
    bool runs = !*status && sl_step_is_brief(step->channel, recipe);
    for (size_t i = 0; runs && i < recipe->routine->call.input_count; i++) {
        const sl_edge *edge = &recipe->inputs[i];
        if (edge->cell) {
            step->computation.addresses[i] = edge->cell->host.address + edge->offset;
            sl_cell_touch(step->channel, edge->cell);
        }
    }
    if (runs) {
        step->error = sl_computation_run_here(&step->computation);
        sl_step_publish(step);
    }
    sl_step_give_memory(step);
    return runs || *status;
}

/* A refusal that comes of a full disk should say so. */
static sl_status explain(const sl_channel *channel, sl_status status) {
    if (sl_status_code(status) != SL_CODE_BUDGET || !channel->spill_failure) {
        return status;
    }
    sl_status explained =
        sl_fail_budget(sl_status_minimum_bytes(status), "%s, and nothing can be swapped out: %s",
                       sl_status_message(status), sl_status_message(channel->spill_failure));
    sl_status_release(status);
    return explained;
}

static sl_status run(sl_step_state *step) {
    sl_channel *channel = step->channel;
    sl_cell_recipe *recipe = step->recipe;
    size_t input_count = recipe->routine->call.input_count;
    for (size_t i = 0; i < input_count; i++) {
        if (input_of(step, i)) {
            input_of(step, i)->wants++;
        }
    }
    sl_status status = SL_OK;
    if (!sl_step_is_brief(channel, recipe) || !run_briefly(step, &status)) {
        status = sl_channel_attempt(channel, run_in_turn, step);
    }
    for (size_t i = 0; i < input_count; i++) {
        if (input_of(step, i)) {
            input_of(step, i)->wants--;
        }
    }
    return explain(channel, status);
}

static sl_status make_tables(sl_step_state *step, sl_arena *arena) {
    const sl_call *call = &step->computation.routine->call;
    SL_TRY(SL_NEW(arena, step->computation.addresses, call->input_count + call->output_count + 1));
    return SL_NEW(arena, step->rooms, call->output_count);
}

sl_status sl_step_run(sl_channel *channel, sl_cell_recipe *recipe) {
    if (sl_recipe_inherit_failure(channel, recipe)) {
        return SL_OK;
    }
    sl_step_state step = {.channel = channel,
                          .recipe = recipe,
                          .computation = {.routine = recipe->routine,
                                          .draw = recipe->draw,
                                          .seats = channel->host.pool->threads}};
    SL_STACK_ARENA(arena, STACK_BYTES);
    sl_recipe_rely(channel, recipe);
    recipe->is_running = true;
    sl_status status = make_tables(&step, &arena);
    status = status ? status : run(&step);
    if (step.error) {
        sl_recipe_fail(channel, recipe, step.error);
    }
    if (!status && recipe->has_run) {
        channel->host.counts->recomputed++;
    }
    recipe->has_run |= !status;
    recipe->is_running = false;
    sl_wake_all(&channel->changed);
    sl_recipe_stop_relying(channel, recipe);
    sl_arena_clear(&arena);
    return status;
}
