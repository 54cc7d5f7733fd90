/* Host memory, charged to a ledger. Any thread. */
#ifndef SL_MEMORY_HEAP_H
#define SL_MEMORY_HEAP_H

#include "base/allocator.h"
#include "memory/ledger.h"

enum {
    SL_HEAP_SPARES = 8
};

typedef struct sl_heap {
    sl_allocator lasting; /* graphs, plans and tables: freed pages go back to the system */
    sl_allocator
        working; /* a run's memory: freed pages are kept, since touching new ones is slow */
    sl_ledger ledger;
    bool limited;
    size_t aim; /* what is only worth having stays under this; what is needed may pass it */

    /* Asked to free `bytes` when the ledger is full, with no lock held. Says if it freed any. */
    bool (*reclaim)(struct sl_heap *heap, size_t bytes);

    atomic_size_t working_bytes; /* charged for runs in flight, which a forked child forgets */

    sl_mutex lock; /* guards the spares, which stay charged; oldest first */
    struct sl_spare {
        void *pages;
        size_t bytes;
    } spares[SL_HEAP_SPARES];
    size_t spare_count;
} sl_heap;

/* `limit` is SIZE_MAX for none. */
void sl_heap_init(sl_heap *heap, size_t limit);

/* What a block of this size is charged under a limit. */
size_t sl_heap_cost(size_t bytes);

/* A lasting block that is only worth having if there is room to spare: it reclaims nothing, and
 * gives NULL otherwise. */
void *sl_heap_allocate_if_room(sl_heap *heap, size_t bytes);

/* Charges a run for memory that it gets elsewhere, such as outputs that the caller will own. */
sl_status sl_heap_charge(sl_heap *heap, size_t bytes);
void sl_heap_refund(sl_heap *heap, size_t bytes);

/* Frees a lasting block that is already on its way out of the ledger. */
void sl_heap_free_uncharged(void *block, size_t bytes);

size_t sl_heap_spare_bytes(sl_heap *heap);

/* Gives the spare pages back to the system. Says if there were any. */
bool sl_heap_trim(sl_heap *heap);

void sl_heap_before_fork(sl_heap *heap);
void sl_heap_after_fork(sl_heap *heap, bool in_child);

#endif
