/* Blocks of a page or more are pages that we map ourselves, so that what the ledger refunds has
 * left the process. The C library would keep them, in a pool for each thread. */
#include "memory/heap.h"

#include <string.h>

#include "base/os/machine.h"
#include "base/poison.h"

/* Enough that planning a new shape of a large model takes no system call. */
#define MOST_CHUNK_BYTES (8 * SL_MIB)

/* Freed tensors' pages are kept up to this, or as much as the live ones take if that is more. */
#define EAGER_SPARE_BYTES (32 * SL_MIB)

static bool is_mapped(size_t bytes) {
    return bytes >= sl_os_page_bytes();
}

static bool is_large(size_t bytes) {
    return bytes > SL_HEAP_CHUNK_PAGES * sl_os_page_bytes();
}

size_t sl_heap_cost(size_t bytes) {
    if (bytes > SIZE_MAX / 2) {
        return bytes;
    }
    /* A small block pays a line for the C library's header and alignment. */
    return is_mapped(bytes) ? sl_round_up(bytes, sl_os_page_bytes())
                            : sl_round_up(bytes, SL_CACHE_LINE) + SL_CACHE_LINE;
}

/* With nothing to aim at, four sizes to each doubling let runs of similar shapes reuse one block.
 */
static size_t working_cost(const sl_heap *heap, size_t bytes) {
    if (!is_large(bytes) || heap->aim != SIZE_MAX || bytes > SIZE_MAX / 4) {
        return sl_heap_cost(bytes);
    }
    return sl_heap_cost(sl_round_up(bytes, (size_t)1 << (61 - __builtin_clzll(bytes))));
}

static void unmap(void *pages, size_t cost) {
    sl_unpoison(pages, cost);
    sl_os_unmap(pages, cost);
}

static void discard(sl_heap *heap, void *pages, size_t cost) {
    unmap(pages, cost);
    sl_ledger_refund(&heap->ledger, cost);
}

static void **chunks_of(sl_heap *heap, size_t cost) {
    return &heap->chunks[cost / sl_os_page_bytes() - 1];
}

static void *take_chunk(sl_heap *heap, size_t cost) {
    SL_ASSERT_HELD(&heap->lock);
    void **list = chunks_of(heap, cost);
    void *pages = *list;
    if (pages) {
        sl_unpoison(pages, sizeof pages);
        *list = *(void **)pages;
        heap->chunk_bytes -= cost;
    }
    return pages;
}

static void keep_chunk(sl_heap *heap, void *pages, size_t cost) {
    sl_lock(&heap->lock);
    bool kept = heap->chunk_bytes + cost <= MOST_CHUNK_BYTES;
    if (kept) {
        void **list = chunks_of(heap, cost);
        *(void **)pages = *list;
        sl_poison(pages, cost);
        *list = pages;
        heap->chunk_bytes += cost;
    }
    sl_unlock(&heap->lock);
    if (!kept) {
        discard(heap, pages, cost);
    }
}

/* Trimming holds the lock until the refund, so whoever finds nothing to trim also finds the room.
 */
static bool trim_chunks(sl_heap *heap) {
    bool trimmed = false;
    sl_lock(&heap->lock);
    for (size_t pages = 1; pages <= SL_HEAP_CHUNK_PAGES; pages++) {
        size_t cost = pages * sl_os_page_bytes();
        for (void *chunk; (chunk = take_chunk(heap, cost)); trimmed = true) {
            discard(heap, chunk, cost);
        }
    }
    sl_unlock(&heap->lock);
    return trimmed;
}

static struct sl_spare remove_spare(sl_heap *heap, size_t index) {
    SL_ASSERT_HELD(&heap->lock);
    struct sl_spare spare = heap->spares[index];
    heap->spare_count--;
    memmove(&heap->spares[index], &heap->spares[index + 1],
            (heap->spare_count - index) * sizeof spare);
    return spare;
}

static void *take_spare(sl_heap *heap, size_t cost) {
    void *pages = NULL;
    for (size_t i = heap->spare_count; !pages && i-- > 0;) {
        pages = heap->spares[i].bytes == cost ? remove_spare(heap, i).pages : NULL;
    }
    return pages;
}

static void keep_spare(sl_heap *heap, void *pages, size_t cost, bool is_eager) {
    sl_poison(pages, cost);
    sl_lock(&heap->lock);
    struct sl_spare oldest =
        heap->spare_count == SL_HEAP_SPARES ? remove_spare(heap, 0) : (struct sl_spare){0};
    heap->spares[heap->spare_count++] = (struct sl_spare){pages, cost, is_eager};
    sl_unlock(&heap->lock);
    if (oldest.pages) {
        discard(heap, oldest.pages, oldest.bytes);
    }
}

static bool trim_spares(sl_heap *heap) {
    sl_lock(&heap->lock);
    size_t count = heap->spare_count;
    for (size_t i = 0; i < count; i++) {
        discard(heap, heap->spares[i].pages, heap->spares[i].bytes);
    }
    heap->spare_count = 0;
    sl_unlock(&heap->lock);
    return count > 0;
}

void sl_heap_trim_eager(sl_heap *heap, size_t most) {
    sl_lock(&heap->lock);
    for (size_t i = heap->spare_count; i-- > 0;) {
        if (heap->spares[i].is_eager && heap->spares[i].bytes > most) {
            struct sl_spare spare = remove_spare(heap, i);
            discard(heap, spare.pages, spare.bytes);
        } else if (heap->spares[i].is_eager) {
            most -= heap->spares[i].bytes;
        }
    }
    sl_unlock(&heap->lock);
}

sl_balance sl_heap_balance(sl_heap *heap, size_t *kept) {
    sl_lock(&heap->lock);
    sl_balance balance = sl_ledger_balance(&heap->ledger);
    *kept = heap->chunk_bytes;
    for (size_t i = 0; i < heap->spare_count; i++) {
        *kept += heap->spares[i].bytes;
    }
    sl_unlock(&heap->lock);
    return balance;
}

bool sl_heap_trim(sl_heap *heap) {
    bool trimmed = trim_chunks(heap);
    return trim_spares(heap) || trimmed;
}

/* How far `cost` more bytes would take the ledger past `ceiling`. */
static size_t excess(sl_heap *heap, size_t cost, size_t ceiling) {
    size_t total = sl_ledger_balance(&heap->ledger).used + cost;
    return total - sl_size_min(total, ceiling);
}

/* Frees some of what can be done without, the least useful first. Says if there was any. The last
 * look is for the pages of plans that another thread has dropped meanwhile. */
static bool give_way(sl_heap *heap, size_t bytes) {
    return trim_chunks(heap) || trim_spares(heap) ||
           (heap->reclaim && heap->reclaim(heap, bytes)) || trim_chunks(heap);
}

static sl_status charge(sl_heap *heap, size_t cost) {
    size_t aim = heap->aim;
    bool hopeless = cost > aim && (heap->limited || cost > SIZE_MAX / 2);
    while (!sl_ledger_try_charge(&heap->ledger, cost, aim)) {
        size_t shortfall = hopeless ? 0 : excess(heap, cost, aim);
        if (hopeless || (shortfall > 0 && !give_way(heap, shortfall))) {
            return sl_ledger_charge(&heap->ledger, cost);
        }
        aim = heap->aim;
    }
    return SL_OK;
}

/* Gets the memory for a block that has been charged, and refunds it on failure. */
static sl_status obtain(sl_heap *heap, size_t bytes, size_t cost, void **block) {
    sl_status status = is_mapped(bytes) ? sl_os_map(cost, block)
                                        : sl_allocate(sl_system_allocator(), bytes, block);
    if (status) {
        sl_ledger_refund(&heap->ledger, cost);
        return status;
    }
    if (is_mapped(bytes)) {
        sl_poison((char *)*block + bytes, cost - bytes);
    }
    return SL_OK;
}

/* Freed pages of just this size, or NULL. */
static void *take_kept(sl_heap *heap, size_t bytes, size_t cost, bool takes_spare) {
    void *block = NULL;
    if (is_large(bytes) ? takes_spare : is_mapped(bytes)) {
        sl_lock(&heap->lock);
        block = is_large(bytes) ? take_spare(heap, cost) : take_chunk(heap, cost);
        sl_unlock(&heap->lock);
    }
    if (block) {
        sl_unpoison(block, bytes);
    }
    return block;
}

static sl_status allocate(sl_heap *heap, size_t bytes, size_t cost, bool takes_spare,
                          void **block) {
    *block = take_kept(heap, bytes, cost, takes_spare);
    if (*block) {
        return SL_OK;
    }
    SL_TRY(charge(heap, cost));
    return obtain(heap, bytes, cost, block);
}

void sl_heap_free_uncharged(void *block, size_t bytes) {
    if (is_mapped(bytes)) {
        unmap(block, sl_heap_cost(bytes));
    } else {
        sl_release(sl_system_allocator(), block, bytes);
    }
}

void sl_heap_discard(sl_heap *heap, void *block, size_t bytes) {
    if (block) {
        sl_heap_free_uncharged(block, bytes);
        sl_ledger_refund(&heap->ledger, sl_heap_cost(bytes));
    }
}

static void release(sl_heap *heap, void *block, size_t bytes) {
    if (is_mapped(bytes) && !is_large(bytes)) {
        keep_chunk(heap, block, sl_heap_cost(bytes));
    } else {
        sl_heap_discard(heap, block, bytes);
    }
}

static sl_status lasting_allocate(sl_allocator *allocator, size_t bytes, void **block) {
    sl_heap *heap = SL_CONTAINER_OF(allocator, sl_heap, lasting);
    SL_TRY(allocate(heap, bytes, sl_heap_cost(bytes), false, block));
    atomic_fetch_add_explicit(&heap->lasting_bytes, sl_heap_cost(bytes), memory_order_relaxed);
    return SL_OK;
}

void sl_heap_disown(sl_heap *heap, size_t bytes) {
    atomic_fetch_sub_explicit(&heap->lasting_bytes, sl_heap_cost(bytes), memory_order_relaxed);
}

static void lasting_release(sl_allocator *allocator, void *block, size_t bytes) {
    sl_heap *heap = SL_CONTAINER_OF(allocator, sl_heap, lasting);
    sl_heap_disown(heap, bytes);
    sl_heap_discard(heap, block, bytes);
}

static sl_status cached_allocate(sl_allocator *allocator, size_t bytes, void **block) {
    return allocate(SL_CONTAINER_OF(allocator, sl_heap, cached), bytes, sl_heap_cost(bytes), false,
                    block);
}

static void cached_release(sl_allocator *allocator, void *block, size_t bytes) {
    release(SL_CONTAINER_OF(allocator, sl_heap, cached), block, bytes);
}

void *sl_heap_allocate_if_room(sl_heap *heap, size_t bytes) {
    void *block = NULL;
    size_t cost = sl_heap_cost(bytes);
    sl_lock(&heap->lock);
    size_t in_chunks = heap->chunk_bytes; /* left over from planning, and worth less */
    sl_unlock(&heap->lock);
    size_t shortfall = excess(heap, cost, heap->aim);
    if (shortfall > 0 && shortfall <= in_chunks) {
        trim_chunks(heap);
    }
    if (sl_ledger_try_charge(&heap->ledger, cost, heap->aim)) {
        sl_status_release(obtain(heap, bytes, cost, &block));
    }
    return block;
}

static sl_status working_allocate(sl_allocator *allocator, size_t bytes, void **block) {
    sl_heap *heap = SL_CONTAINER_OF(allocator, sl_heap, working);
    size_t cost = working_cost(heap, bytes);
    SL_TRY(allocate(heap, bytes, cost, true, block));
    atomic_fetch_add_explicit(&heap->working_bytes, cost, memory_order_relaxed);
    return SL_OK;
}

static void release_for_reuse(sl_heap *heap, void *block, size_t bytes, size_t cost,
                              bool is_eager) {
    if (is_large(bytes)) {
        keep_spare(heap, block, cost, is_eager);
    } else {
        release(heap, block, bytes);
    }
}

static void working_release(sl_allocator *allocator, void *block, size_t bytes) {
    sl_heap *heap = SL_CONTAINER_OF(allocator, sl_heap, working);
    size_t cost = working_cost(heap, bytes);
    atomic_fetch_sub_explicit(&heap->working_bytes, cost, memory_order_relaxed);
    release_for_reuse(heap, block, bytes, cost, false);
}

/* A tensor that is evicted to make room is often just the size that is needed. */
static sl_status eager_allocate(sl_allocator *allocator, size_t bytes, void **block) {
    sl_heap *heap = SL_CONTAINER_OF(allocator, sl_heap, eager);
    size_t cost = sl_heap_cost(bytes);
    size_t shortfall = 0;
    while (!(*block = take_kept(heap, bytes, cost, true)) && cost <= heap->aim &&
           (shortfall = excess(heap, cost, heap->aim)) > 0 && give_way(heap, shortfall)) {
    }
    SL_TRY(*block ? SL_OK : allocate(heap, bytes, cost, true, block));
    atomic_fetch_add_explicit(&heap->eager_bytes, cost, memory_order_relaxed);
    return SL_OK;
}

static void eager_release(sl_allocator *allocator, void *block, size_t bytes) {
    sl_heap *heap = SL_CONTAINER_OF(allocator, sl_heap, eager);
    atomic_fetch_sub_explicit(&heap->eager_bytes, sl_heap_cost(bytes), memory_order_relaxed);
    release_for_reuse(heap, block, bytes, sl_heap_cost(bytes), true);
    if (is_large(bytes)) {
        sl_heap_trim_eager(heap, sl_size_max(heap->eager_bytes, EAGER_SPARE_BYTES));
    }
}

void sl_heap_init(sl_heap *heap, size_t limit) {
    *heap = (sl_heap){.lasting = {lasting_allocate, lasting_release},
                      .cached = {cached_allocate, cached_release},
                      .working = {working_allocate, working_release},
                      .eager = {eager_allocate, eager_release},
                      .limited = limit != SIZE_MAX,
                      .aim = limit};
    sl_ledger_init(&heap->ledger, limit);
    sl_mutex_init(&heap->lock);
}

sl_status sl_heap_set_limit(sl_heap *heap, size_t limit) {
    for (size_t over; (over = excess(heap, 0, limit)) > 0 && give_way(heap, over);) {
    }
    SL_TRY(sl_ledger_set_limit(&heap->ledger, limit));
    heap->aim = limit;
    heap->limited = limit != SIZE_MAX;
    return SL_OK;
}

sl_status sl_heap_charge(sl_heap *heap, size_t bytes) {
    SL_TRY(charge(heap, bytes));
    atomic_fetch_add_explicit(&heap->working_bytes, bytes, memory_order_relaxed);
    return SL_OK;
}

void sl_heap_refund(sl_heap *heap, size_t bytes) {
    atomic_fetch_sub_explicit(&heap->working_bytes, bytes, memory_order_relaxed);
    sl_ledger_refund(&heap->ledger, bytes);
}

sl_status sl_heap_reserve(sl_heap *heap, size_t bytes) {
    SL_TRY(charge(heap, bytes));
    atomic_fetch_add_explicit(&heap->lasting_bytes, bytes, memory_order_relaxed);
    return SL_OK;
}

void sl_heap_unreserve(sl_heap *heap, size_t bytes) {
    atomic_fetch_sub_explicit(&heap->lasting_bytes, bytes, memory_order_relaxed);
    sl_ledger_refund(&heap->ledger, bytes);
}

void sl_heap_before_fork(sl_heap *heap) {
    sl_lock(&heap->lock);
    sl_lock(&heap->ledger.lock);
}

void sl_heap_after_fork(sl_heap *heap, bool in_child) {
    if (in_child) {
        sl_ledger_after_fork(&heap->ledger);
        heap->ledger.balance.used -=
            atomic_exchange(&heap->working_bytes, 0) + atomic_exchange(&heap->eager_bytes, 0);
    }
    sl_unlock(&heap->ledger.lock);
    sl_unlock(&heap->lock);
}
