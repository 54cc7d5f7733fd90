/* Host memory, charged to a ledger. Any thread. */
#ifndef SL_MEMORY_HEAP_H
#define SL_MEMORY_HEAP_H

#include "base/allocator.h"
#include "memory/ledger.h"

enum {
    SL_HEAP_SPARES = 8,
    SL_HEAP_CHUNK_PAGES = 16
};

typedef struct sl_heap {
    sl_allocator lasting; /* graphs and tables: what nobody can be made to give up */
    sl_allocator cached;  /* plans and resident weights: what `reclaim` can take back when idle */
    sl_allocator working; /* a run's own. Freed pages are kept, since touching new ones is slow */
    sl_allocator eager;   /* channels' tensors: `reclaim` can evict them. Pages are kept too */
    sl_ledger ledger;

    /* At most the limit. Only what is needed may pass it. It changes to or from SIZE_MAX only while
     * no large working block is out. */
    atomic_size_t aim;
    atomic_bool limited;

    /* Asked to free `bytes` when there is no room, with no lock held. Says if it freed any. */
    bool (*reclaim)(struct sl_heap *heap, size_t bytes);

    atomic_size_t lasting_bytes;
    atomic_size_t working_bytes, eager_bytes; /* a forked child forgets these */

    /* Freed pages, which stay charged until they are reused or trimmed. */
    sl_mutex lock;
    struct sl_spare {
        void *pages;
        size_t bytes;
        bool is_eager;
    } spares[SL_HEAP_SPARES]; /* large working and eager blocks, oldest first */
    size_t spare_count;
    void *chunks[SL_HEAP_CHUNK_PAGES]; /* small blocks of any kind: a list for each size */
    size_t chunk_bytes;
} sl_heap;

/* Something that takes memory, and leaves nothing behind if it fails. `last` is set when a refusal
 * would be final. */
typedef sl_status sl_attempt(void *context, bool last);

/* `limit` is SIZE_MAX for none. */
void sl_heap_init(sl_heap *heap, size_t limit);

/* Gives back what lies above the new limit, or fails and changes nothing if that cannot be done. */
sl_status sl_heap_set_limit(sl_heap *heap, size_t limit);

/* What a block of this size is charged under a limit. */
size_t sl_heap_cost(size_t bytes);

/* A cached block that is only worth having if there is room to spare: it reclaims nothing, and
 * gives NULL otherwise. The second frees it, and keeps none of its pages. */
void *sl_heap_allocate_if_room(sl_heap *heap, size_t bytes);
void sl_heap_discard(sl_heap *heap, void *block, size_t bytes);

/* Charges a run for memory that it gets elsewhere, such as outputs that the caller will own. */
sl_status sl_heap_charge(sl_heap *heap, size_t bytes);
void sl_heap_refund(sl_heap *heap, size_t bytes);

/* The same for lasting memory, such as stacks. */
sl_status sl_heap_reserve(sl_heap *heap, size_t bytes);
void sl_heap_unreserve(sl_heap *heap, size_t bytes);

/* For a lasting block that the releaser will refund. After the first, runs count on its room; the
 * second frees it. */
void sl_heap_disown(sl_heap *heap, size_t bytes);
void sl_heap_free_uncharged(void *block, size_t bytes);

/* Gives the freed pages back to the system. Says if there were any. */
bool sl_heap_trim(sl_heap *heap);

/* The same for those of large eager blocks, but for the newest that come to `most` bytes. */
void sl_heap_trim_eager(sl_heap *heap, size_t most);

/* The ledger's balance, and how much of its `used` is freed pages. */
sl_balance sl_heap_balance(sl_heap *heap, size_t *kept);

void sl_heap_before_fork(sl_heap *heap);
void sl_heap_after_fork(sl_heap *heap, bool in_child);

#endif
