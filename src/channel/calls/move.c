/* Issuing the commands that only move a tensor: swap out, swap in and drop. */
#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "channel/commands.h"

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
    sl_droppable droppable =
        channel->settings.drop_enabled ? sl_cell_droppable(channel, cell) : SL_NOT_DROPPABLE;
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
