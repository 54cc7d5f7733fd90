/* Carries out one command, on the worker. */
#include "channel/commands.h"

#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "channel/routines/deferred.h"
#include "channel/steps/restore.h"

static sl_status make(sl_channel *channel, sl_cell *cell) {
    if (atomic_load(channel->host.cancelling)) {
        return sl_fail(SL_CODE_CANCELLED, "the Runtime was stopped");
    }
    if (cell->recipe->routine->kind == SL_ROUTINE_DEFERRED) {
        sl_deferred_resolve(channel, cell->recipe);
    }
    return sl_cell_restore(channel, cell);
}

/* The command for an earlier output of the same recipe may have seen to this one. */
static void compute(sl_channel *channel, sl_cell *cell) {
    if (sl_cell_is_made(cell) || cell->recipe->has_run) {
        return;
    }
    sl_status status = make(channel, cell);
    if (status) {
        sl_recipe_fail(channel, cell->recipe, status);
    }
}

/* One that does not fit stays where it is, and is no less usable. */
static sl_status swap_in(sl_channel *channel, sl_cell *cell) {
    sl_status status = sl_cell_fetch(channel, cell, false);
    if (sl_status_code(status) == SL_CODE_BUDGET) {
        sl_status_release(status);
        return SL_OK;
    }
    return status;
}

static sl_status swap_out(sl_channel *channel, sl_cell *cell) {
    uint32_t level = cell->remote.address ? cell->device : 0;
    return sl_cell_can_leave(cell, level) ? sl_cell_swap_out(channel, cell, level) : SL_OK;
}

/* It may have been recomputed, or its recipe made final, since the command was issued. */
static sl_status drop(sl_channel *channel, sl_cell *cell) {
    if (sl_cell_droppable(channel, cell) == SL_DROPPABLE) {
        sl_cell_drop(channel, cell);
        return SL_OK;
    }
    return cell->recipe && channel->settings.swap_enabled ? swap_out(channel, cell) : SL_OK;
}

void sl_command_run(sl_channel *channel, const sl_command *command) {
    sl_status status = SL_OK;
    switch (command->kind) {
    case SL_COMMAND_COMPUTE: compute(channel, command->cell); break;
    case SL_COMMAND_SWAP_IN: status = swap_in(channel, command->cell); break;
    case SL_COMMAND_SWAP_OUT: status = swap_out(channel, command->cell); break;
    case SL_COMMAND_DROP: status = drop(channel, command->cell); break;
    }
    if (command->kind == SL_COMMAND_SWAP_OUT || command->kind == SL_COMMAND_DROP) {
        sl_heap_trim_eager(channel->host.heap, 0); /* the user has another use for it */
    }
    if (status) {
        sl_site site = {.what = command->kind == SL_COMMAND_SWAP_IN ? "swap in" : "swap out",
                        .number = command->number};
        sl_failure_release(sl_failure_create(&channel->failures, &site, status));
    }
}
