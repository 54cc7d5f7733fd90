/* A store gives blocks of any size: small ones from slabs, and the rest straight from the heap. */
#ifndef SL_CHANNEL_STORE_H
#define SL_CHANNEL_STORE_H

#include "base/allocator.h"
#include "memory/slabs.h"
#include "sluice/channel.h"

typedef struct sl_store {
    sl_allocator *source;
    sl_slabs slabs;
} sl_store;

void sl_store_init(sl_store *store, sl_allocator *source);

/* May unlock. `pointer` is the address of a pointer of any type. */
sl_status sl_store_take(sl_channel *channel, sl_store *store, size_t bytes, void *pointer);
void sl_store_give(sl_store *store, void *block, size_t bytes);

/* Frees the empty pages that it keeps. Says if there were any. */
bool sl_store_trim(sl_store *store);

#endif
