/* Taking a step's memory, computing, publishing the results; or saying what it would need. */
#include "channel/steps/stages.h"

#include "base/size.h"
#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "channel/remote.h"

/* Added to a minimum, so that the same program does run in it: constants, and records of a queue
 * that is longer that time. */
#define MINIMUM_MARGIN (256 * SL_KIB)

sl_status sl_step_take_memory(sl_step_state *step, size_t first) {
    sl_channel *channel = step->channel;
    sl_computation *computation = &step->computation;
    const sl_routine *routine = computation->routine;
    size_t scratch_bytes = sl_scratch_bytes(routine, computation->seats);
    if (scratch_bytes) {
        SL_TRY(sl_channel_allocate(channel, &channel->host.heap->working, scratch_bytes,
                                   (void *)&computation->scratch));
    }
    if (routine->kind == SL_ROUTINE_LAUNCH) {
        SL_TRY(sl_remote_take_marker(channel, routine->device, &computation->marker));
    }
    if (routine->device_scratch_bytes) {
        SL_TRY(sl_room_take(channel, routine->device, routine->device_scratch_bytes,
                            &step->device_scratch));
        computation->addresses[routine->call.input_count + routine->call.output_count] =
            step->device_scratch.address;
    }
    for (size_t i = first; i < routine->call.output_count; i++) {
        SL_TRY(sl_room_take(channel, sl_routine_level(routine), routine->outputs[i].bytes,
                            &step->rooms[i]));
        computation->addresses[routine->call.input_count + i] = step->rooms[i].address;
    }
    return SL_OK;
}

void sl_step_give_memory(sl_step_state *step) {
    sl_computation *computation = &step->computation;
    const sl_routine *routine = computation->routine;
    sl_release(&step->channel->host.heap->working, computation->scratch,
               sl_scratch_bytes(routine, computation->seats));
    computation->scratch = NULL;
    sl_marker_return(computation->marker);
    computation->marker = NULL;
    if (routine->device_scratch_bytes) {
        sl_room_give(step->channel, routine->device_scratch_bytes, &step->device_scratch);
    }
    for (size_t i = 0; i < routine->call.output_count; i++) {
        sl_room_give(step->channel, routine->outputs[i].bytes, &step->rooms[i]);
    }
}

void sl_step_compute(sl_step_state *step) {
    sl_channel *channel = step->channel;
    const sl_routine *routine = step->computation.routine;
    sl_observed span;
    sl_channel_begin_span(channel, &span, routine->call.op->name,
                          step->recipe->has_run ? "recompute" : "compute",
                          step->computation.band ? 0 : routine->work.flops);
    sl_channel_unlock(channel);
    step->error = sl_computation_run(channel, &step->computation);
    sl_lock(&channel->lock);
    sl_channel_end_span(channel, &span);
}

void sl_step_publish(sl_step_state *step) {
    sl_cell_recipe *recipe = step->recipe;
    for (size_t i = 0; !step->error && i < recipe->routine->call.output_count; i++) {
        sl_cell *cell = recipe->outputs[i];
        if (sl_cell_is_awaited(cell) && step->rooms[i].address) {
            cell->recomputes += recipe->has_run;
            sl_cell_move_in(step->channel, cell, sl_routine_level(recipe->routine), step->rooms[i]);
            step->rooms[i] = (sl_room){0};
        }
    }
}

bool sl_step_could_fit(const sl_step_state *step, size_t bytes) {
    const sl_host *host = &step->channel->host;
    return !host->heap->limited || host->calls->limit_for(host->runtime, bytes) <= host->heap->aim;
}

sl_status sl_step_refuse(const sl_step_state *step, size_t bytes, const char *how,
                         sl_status refusal) {
    const sl_host *host = &step->channel->host;
    if (refusal && sl_step_could_fit(step, bytes)) {
        return refusal;
    }
    sl_status_release(refusal);
    size_t minimum = host->calls->limit_for(host->runtime, bytes + MINIMUM_MARGIN);
    return sl_fail_budget(minimum, "needs at least %s%s; the memory limit is %s",
                          sl_size_text(minimum).text, how, sl_size_text(host->heap->aim).text);
}
