/* Carries out commands, and issues those that only move a tensor. */
#include "channel/commands.h"

#include "channel/channel.h"
#include "channel/derive.h"
#include "channel/evict.h"
#include "channel/levels.h"
#include "channel/restore.h"
#include "channel/step.h"

static sl_status make(sl_channel *channel, sl_cell *cell) {
    if (atomic_load(channel->host.cancelling)) {
        return sl_fail(SL_CODE_CANCELLED, "the Runtime was stopped");
    }
    if (cell->recipe->routine->kind == SL_ROUTINE_DEFERRED) {
        sl_derive_deferred(channel, cell->recipe);
    }
    return sl_cell_restore(channel, cell);
}

/* The command for an earlier output of the same recipe may have seen to this one. */
static void compute(sl_channel *channel, sl_cell *cell) {
    if (sl_cell_is_made(cell) || cell->recipe->has_run) {
        return;
    }
    cell->wants++;
    sl_status status = make(channel, cell);
    cell->wants--;
    if (status) {
        sl_recipe_fail(channel, cell->recipe, status);
    }
}

typedef struct fetch {
    sl_channel *channel;
    sl_cell *cell;
} fetch;

static sl_status bring_home(void *context, bool last) {
    (void)last;
    fetch *self = context;
    SL_TRY(sl_cell_pin(self->channel, self->cell, self->cell->device));
    self->cell->pins--;
    return SL_OK;
}

/* One that does not fit stays where it is, and is no less usable. */
static sl_status swap_in(sl_channel *channel, sl_cell *cell) {
    cell->wants++;
    sl_status status = sl_cell_restore(channel, cell);
    if (!status && !cell->failure && !sl_cell_room(cell, cell->device)->address) {
        status = sl_channel_attempt(channel, bring_home, &(fetch){channel, cell});
    }
    cell->wants--;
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

static sl_status drop(sl_channel *channel, sl_cell *cell) {
    if (cell->recipe && !cell->recipe->is_final &&
        cell->recomputes < channel->settings.max_recomputes) {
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

static sl_status issue_swap(sl_channel *channel, sl_handle tensor, sl_command_kind kind) {
    SL_TRY(sl_channel_enter(channel, SL_TO_ISSUE));
    sl_view view = {0};
    sl_status status = sl_handles_copy(&channel->handles, tensor, &view);
    if (!status && (channel->settings.swap_enabled || kind == SL_COMMAND_SWAP_IN)) {
        status = sl_commands_issue(channel, kind, view.cell);
    }
    sl_view_release(channel, &view);
    sl_channel_leave(channel);
    return status;
}

sl_status sl_channel_swap_out(sl_channel *channel, sl_handle tensor) {
    return issue_swap(channel, tensor, SL_COMMAND_SWAP_OUT);
}

sl_status sl_channel_swap_in(sl_channel *channel, sl_handle tensor) {
    return issue_swap(channel, tensor, SL_COMMAND_SWAP_IN);
}

static sl_status issue_drop(sl_channel *channel, sl_cell *cell, bool *dropped) {
    sl_droppable droppable = sl_cell_droppable(channel, cell);
    if (droppable == SL_DROPPABLE && sl_commands_are_done(&channel->queue)) {
        /* Sooner than the worker could be woken. */
        sl_command_run(channel, &(sl_command){.kind = SL_COMMAND_DROP, .cell = cell});
    } else if (droppable == SL_DROPPABLE) {
        SL_TRY(sl_commands_issue(channel, SL_COMMAND_DROP, cell));
    } else if (droppable == SL_PAST_ITS_CAP && channel->settings.swap_enabled) {
        SL_TRY(sl_commands_issue(channel, SL_COMMAND_SWAP_OUT, cell));
    }
    if (dropped) {
        *dropped = droppable == SL_DROPPABLE;
    }
    return SL_OK;
}

sl_status sl_channel_drop(sl_channel *channel, sl_handle tensor, bool *dropped) {
    SL_TRY(sl_channel_enter(channel, SL_TO_ISSUE));
    sl_view view = {0};
    sl_status status = sl_handles_copy(&channel->handles, tensor, &view);
    status = status ? status : issue_drop(channel, view.cell, dropped);
    sl_view_release(channel, &view);
    sl_channel_leave(channel);
    return status;
}
