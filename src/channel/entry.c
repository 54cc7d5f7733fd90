/* What every call on a channel goes through: its checks, its lock and its observer. */
#include "channel/cells/room.h"
#include "channel/channel.h"

bool sl_channel_is_inherited(const sl_channel *channel) {
    return channel->generation !=
           atomic_load_explicit(channel->host.generation, memory_order_relaxed);
}

/* In a forked child the lock may belong to a thread that is not there, so this comes before it. */
sl_status sl_channel_check(const sl_channel *channel, sl_purpose purpose) {
    if (!channel) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no channel");
    }
    if (sl_channel_is_inherited(channel)) {
        return sl_fail(SL_CODE_STATE, "the channel was inherited over a fork, and works only in "
                                      "the parent; make a new one");
    }
    if (purpose == SL_TO_ISSUE && atomic_load(channel->host.stopped)) {
        return sl_fail(SL_CODE_STATE, "the Runtime has been stopped");
    }
    return purpose == SL_TO_LOOK ? SL_OK
                                 : channel->host.calls->check_may_block(channel->host.runtime);
}

sl_status sl_channel_enter(sl_channel *channel, sl_purpose purpose) {
    SL_TRY(sl_channel_check(channel, purpose));
    sl_lock(&channel->lock);
    if (channel->closed) {
        sl_unlock(&channel->lock);
        return sl_fail(SL_CODE_STATE, "the channel has been closed");
    }
    channel->callers++;
    return SL_OK;
}

void sl_channel_leave(sl_channel *channel) {
    if (--channel->callers == 0 && channel->closed) {
        sl_wake_all(&channel->changed);
    }
    sl_channel_unlock(channel);
}

void sl_channel_unlock(sl_channel *channel) {
    sl_parcel *departed = channel->departed;
    channel->departed = NULL;
    sl_unlock(&channel->lock);
    sl_parcels_release(departed);
}

void sl_channel_begin_span(sl_channel *channel, sl_observed *span, const char *type,
                           const char *role, double flops) {
    if (!channel->is_observed) {
        return;
    }
    *span = (sl_observed){.step = sl_next_serial(), .node = role, .type = type, .flops = flops};
    if (channel->observer.operator_start) {
        sl_channel_unlock(channel);
        channel->observer.operator_start(channel->observer.context, span);
        sl_lock(&channel->lock);
    }
}

void sl_channel_end_span(sl_channel *channel, const sl_observed *span) {
    if (channel->observer.operator_end) {
        sl_channel_unlock(channel);
        channel->observer.operator_end(channel->observer.context, span);
        sl_lock(&channel->lock);
    }
}

sl_status sl_channel_reach(sl_channel *channel, const char *device) {
    uint32_t index = 0;
    return channel && device
               ? channel->host.calls->reach_device(channel->host.runtime, device, &index)
               : SL_OK;
}
