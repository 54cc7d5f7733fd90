/* Where lower layers get memory. The Runtime's heap implements it, and charges its ledger. */
#ifndef SL_BASE_ALLOCATOR_H
#define SL_BASE_ALLOCATOR_H

#include "base/status.h"

/* Blocks are aligned to a cache line and not zeroed. Any thread may call. */
typedef struct sl_allocator sl_allocator;
struct sl_allocator {
    sl_status (*allocate)(sl_allocator *allocator, size_t bytes, void **block);
    void (*release)(sl_allocator *allocator, void *block, size_t bytes);
};

/* `pointer` is the address of a pointer of any type, which receives the block. */
sl_status sl_allocate(sl_allocator *allocator, size_t bytes, void *pointer);
sl_status sl_allocate_zeroed(sl_allocator *allocator, size_t bytes, void *pointer);

/* `bytes` is what was asked for. NULL does nothing. */
void sl_release(sl_allocator *allocator, void *block, size_t bytes);

/* The C library's heap, outside any ledger: for what belongs to the caller. */
sl_allocator *sl_system_allocator(void);

#endif
