/* The lock is let go to wait for a turn and to allocate, since a full heap comes back to evict. */
#include "channel/turn.h"

#include "channel/channel.h"

/* What an attempt allocates is part of that attempt. */
static _Thread_local bool has_turn;

typedef struct turn {
    sl_channel *channel;
    sl_attempt *attempt;
    void *context;
    bool takes_lock;
} turn;

static sl_status use_turn(void *context, bool last) {
    const turn *self = context;
    has_turn = true;
    if (self->takes_lock) {
        sl_lock(&self->channel->lock);
    }
    sl_status status = self->attempt(self->context, last);
    if (self->takes_lock) {
        sl_channel_unlock(self->channel);
    }
    has_turn = false;
    return status;
}

static sl_status await_turn(turn self) {
    const sl_host *host = &self.channel->host;
    return host->calls->attempt(host->runtime, &self.channel->tenancy, use_turn, &self);
}

sl_status sl_channel_attempt(sl_channel *channel, sl_attempt *attempt, void *context) {
    if (has_turn) {
        return attempt(context, false);
    }
    sl_channel_unlock(channel);
    sl_status status = await_turn((turn){channel, attempt, context, true});
    sl_lock(&channel->lock);
    return status;
}

sl_status sl_channel_attempt_unlocked(sl_channel *channel, sl_attempt *attempt, void *context) {
    sl_channel_unlock(channel);
    sl_status status =
        has_turn ? attempt(context, false) : await_turn((turn){channel, attempt, context, false});
    sl_lock(&channel->lock);
    return status;
}

sl_status sl_channel_enter_and_attempt(sl_channel *channel, sl_attempt *attempt, void *context) {
    SL_TRY(sl_channel_enter(channel, SL_TO_WAIT));
    sl_status status = sl_channel_attempt_unlocked(channel, attempt, context);
    sl_channel_leave(channel);
    return status;
}

typedef struct allocation {
    sl_allocator *source;
    size_t bytes;
    void *pointer;
} allocation;

static sl_status allocate(void *context, bool last) {
    (void)last;
    const allocation *self = context;
    return sl_allocate(self->source, self->bytes, self->pointer);
}

sl_status sl_channel_allocate(sl_channel *channel, sl_allocator *source, size_t bytes,
                              void *pointer) {
    return sl_channel_attempt_unlocked(channel, allocate, &(allocation){source, bytes, pointer});
}
