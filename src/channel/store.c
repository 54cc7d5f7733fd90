/* Slabs, and the pages that they are given. */
#include "channel/store.h"

#include <string.h>

#include "channel/turn.h"

void sl_store_init(sl_store *store, sl_allocator *source) {
    store->source = source;
    sl_slabs_init(&store->slabs);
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
