/* Small blocks cut from whole pages, so that a page which empties can leave the ledger. It takes no
 * lock and never asks for memory: its owner hands it pages. */
#ifndef SL_MEMORY_SLABS_H
#define SL_MEMORY_SLABS_H

#include "base/link.h"
#include "base/numbers.h"

enum {
    SL_SLAB_SIZES = 31, /* in cache lines: two of the largest fill a 4 KiB page after its header */
    SL_LARGEST_SLAB_BLOCK = SL_SLAB_SIZES * SL_CACHE_LINE
};

/* Not moved once initialised. */
typedef struct sl_slabs {
    size_t page_bytes;
    sl_link open[SL_SLAB_SIZES]; /* pages with a free block */
} sl_slabs;

void sl_slabs_init(sl_slabs *slabs);

/* A block aligned to a cache line; or NULL, and a page must be added for this size. */
void *sl_slabs_take(sl_slabs *slabs, size_t bytes);
void sl_slabs_add_page(sl_slabs *slabs, size_t bytes, void *page);

/* Returns a page that is no longer needed, or NULL. One empty page of each size is kept. */
void *sl_slabs_give(sl_slabs *slabs, void *block, size_t bytes);

/* Takes out one of those empty pages, or returns NULL. */
void *sl_slabs_shed(sl_slabs *slabs);

#endif
