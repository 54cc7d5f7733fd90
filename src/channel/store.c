/* How a channel gets memory: in its turn, and never with its lock held. */
#include <string.h>

#include "channel/channel.h"

/* What an attempt allocates is part of that attempt. */
static _Thread_local bool has_turn;

typedef struct turn {
    sl_channel *channel;
    sl_attempt *attempt;
    void *context;
} turn;

static sl_status take_turn(void *context, bool last) {
    turn *self = context;
    has_turn = true;
    sl_lock(&self->channel->lock);
    sl_status status = self->attempt(self->context, last);
    sl_channel_unlock(self->channel);
    has_turn = false;
    return status;
}

sl_status sl_channel_attempt(sl_channel *channel, sl_attempt *attempt, void *context) {
    if (has_turn) {
        return attempt(context, false);
    }
    const sl_host *host = &channel->host;
    sl_channel_unlock(channel);
    sl_status status = host->calls->attempt(host->runtime, &channel->tenancy, take_turn,
                                            &(turn){channel, attempt, context});
    sl_lock(&channel->lock);
    return status;
}

typedef struct allocation {
    sl_channel *channel;
    sl_allocator *source;
    size_t bytes;
    void *pointer;
} allocation;

static sl_status allocate(void *context, bool last) {
    (void)last;
    allocation *self = context;
    sl_channel_unlock(self->channel);
    sl_status status = sl_allocate(self->source, self->bytes, self->pointer);
    sl_lock(&self->channel->lock);
    return status;
}

sl_status sl_channel_allocate(sl_channel *channel, sl_allocator *source, size_t bytes,
                              void *pointer) {
    return sl_channel_attempt(channel, allocate, &(allocation){channel, source, bytes, pointer});
}

/* Less than a page would come from the C library, which keeps what it is given back. */
static size_t in_pages(const sl_store *store, size_t bytes) {
    return sl_size_max(bytes, store->slabs.page_bytes);
}

sl_status sl_store_take(sl_channel *channel, sl_store *store, size_t bytes, void *pointer) {
    if (bytes > SL_LARGEST_SLAB_BLOCK) {
        return sl_channel_allocate(channel, store->source, in_pages(store, bytes), pointer);
    }
    void *block = sl_slabs_take(&store->slabs, bytes);
    if (!block) {
        void *page = NULL;
        SL_TRY(sl_channel_allocate(channel, store->source, store->slabs.page_bytes, &page));
        sl_slabs_add_page(&store->slabs, bytes, page);
        block = sl_slabs_take(&store->slabs, bytes);
    }
    memcpy(pointer, &block, sizeof block);
    return SL_OK;
}

void sl_store_give(sl_store *store, void *block, size_t bytes) {
    void *pages =
        bytes > SL_LARGEST_SLAB_BLOCK ? block : sl_slabs_give(&store->slabs, block, bytes);
    if (pages) {
        sl_release(store->source, pages, in_pages(store, bytes));
    }
}

bool sl_store_trim(sl_store *store) {
    bool trimmed = false;
    for (void *page; (page = sl_slabs_shed(&store->slabs)); trimmed = true) {
        sl_release(store->source, page, store->slabs.page_bytes);
    }
    return trimmed;
}
