/* Waiting for the worker. */
#include "channel/channel.h"

static sl_status await_call(sl_channel *channel, uint64_t ticket, double timeout) {
    int64_t deadline =
        timeout >= 0 && timeout < 1e9 ? sl_now() + (int64_t)(timeout * 1e9) : SL_NEVER;
    bool has_to = channel->queue.done < ticket;
    sl_observed span;
    if (has_to) {
        sl_channel_begin_span(channel, &span, "Wait", "call", 0);
    }
    bool is_done = sl_commands_await(channel, ticket, deadline);
    if (has_to) {
        sl_channel_end_span(channel, &span);
    }
    return is_done ? SL_OK : sl_fail(SL_CODE_BUSY, "the commands have not ended yet");
}

sl_status sl_channel_wait(sl_channel *channel, sl_handle tensor, double timeout) {
    SL_TRY(sl_channel_enter(channel, timeout == 0 ? SL_TO_LOOK : SL_TO_WAIT));
    sl_view *view = NULL;
    sl_status status = tensor ? sl_handles_find(&channel->handles, tensor, &view) : SL_OK;
    if (!status) {
        status = await_call(channel, view ? view->cell->ticket : channel->queue.issued, timeout);
    }
    sl_channel_leave(channel);
    return status;
}

sl_status sl_channel_sync(sl_channel *channel) {
    SL_TRY(sl_channel_enter(channel, SL_TO_WAIT));
    sl_status status = await_call(channel, channel->queue.issued, -1);
    status = status ? status : sl_failures_report_first(&channel->failures);
    sl_channel_leave(channel);
    return status;
}
