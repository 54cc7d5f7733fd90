/* Large blocks are pages that we map ourselves, so that what is freed leaves the process. Small
 * ones come from the C library. */
#include "memory/heap.h"

#include <string.h>

#include "base/os_machine.h"
#include "base/poison.h"

/* An arena's chunks are no larger, so planning a new shape reuses memory without a system call. */
#define LARGEST_SMALL_BLOCK (64 * SL_KIB)

static bool is_mapped(size_t bytes) {
    return bytes > LARGEST_SMALL_BLOCK;
}

size_t sl_heap_cost(size_t bytes) {
    if (bytes > SIZE_MAX / 2) {
        return bytes;
    }
    /* A small block pays a line for the C library's header and alignment. */
    return is_mapped(bytes) ? sl_round_up(bytes, sl_os_page_bytes())
                            : sl_round_up(bytes, SL_CACHE_LINE) + SL_CACHE_LINE;
}

/* With no limit, four sizes to each doubling let runs of similar shapes reuse one block. */
static size_t working_cost(const sl_heap *heap, size_t bytes) {
    if (heap->limited || !is_mapped(bytes) || bytes > SIZE_MAX / 4) {
        return sl_heap_cost(bytes);
    }
    return sl_heap_cost(sl_round_up(bytes, (size_t)1 << (61 - __builtin_clzll(bytes))));
}

static sl_status charge(sl_heap *heap, size_t cost) {
    while (!sl_ledger_try_charge(&heap->ledger, cost)) {
        sl_balance balance = sl_ledger_balance(&heap->ledger);
        size_t shortfall = cost - sl_size_min(cost, balance.limit - balance.used);
        bool hopeless = cost > balance.limit;
        if (hopeless ||
            !(sl_heap_trim(heap) || (heap->reclaim && heap->reclaim(heap, shortfall)))) {
            return sl_ledger_charge(&heap->ledger, cost);
        }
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

void sl_heap_free_uncharged(void *block, size_t bytes) {
    if (is_mapped(bytes)) {
        sl_unpoison(block, sl_heap_cost(bytes));
        sl_os_unmap(block, sl_heap_cost(bytes));
    } else {
        sl_release(sl_system_allocator(), block, bytes);
    }
}

static void discard(sl_heap *heap, void *block, size_t bytes) {
    sl_heap_free_uncharged(block, bytes);
    sl_ledger_refund(&heap->ledger, sl_heap_cost(bytes));
}

static sl_status lasting_allocate(sl_allocator *allocator, size_t bytes, void **block) {
    sl_heap *heap = SL_CONTAINER_OF(allocator, sl_heap, lasting);
    SL_TRY(charge(heap, sl_heap_cost(bytes)));
    return obtain(heap, bytes, sl_heap_cost(bytes), block);
}

static void lasting_release(sl_allocator *allocator, void *block, size_t bytes) {
    discard(SL_CONTAINER_OF(allocator, sl_heap, lasting), block, bytes);
}

void *sl_heap_allocate_if_room(sl_heap *heap, size_t bytes) {
    void *block = NULL;
    size_t used = sl_ledger_balance(&heap->ledger).used;
    bool within_aim = sl_heap_cost(bytes) <= heap->aim - sl_size_min(used, heap->aim);
    if (within_aim && sl_ledger_try_charge(&heap->ledger, sl_heap_cost(bytes))) {
        sl_status_release(obtain(heap, bytes, sl_heap_cost(bytes), &block));
    }
    return block;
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
    sl_lock(&heap->lock);
    for (size_t i = heap->spare_count; !pages && i-- > 0;) {
        pages = heap->spares[i].bytes == cost ? remove_spare(heap, i).pages : NULL;
    }
    sl_unlock(&heap->lock);
    return pages;
}

static sl_status working_allocate(sl_allocator *allocator, size_t bytes, void **block) {
    sl_heap *heap = SL_CONTAINER_OF(allocator, sl_heap, working);
    size_t cost = working_cost(heap, bytes);
    *block = is_mapped(bytes) ? take_spare(heap, cost) : NULL;
    if (*block) {
        sl_unpoison(*block, bytes);
    } else {
        SL_TRY(charge(heap, cost));
        SL_TRY(obtain(heap, bytes, cost, block));
    }
    atomic_fetch_add_explicit(&heap->working_bytes, cost, memory_order_relaxed);
    return SL_OK;
}

static void working_release(sl_allocator *allocator, void *block, size_t bytes) {
    sl_heap *heap = SL_CONTAINER_OF(allocator, sl_heap, working);
    size_t cost = working_cost(heap, bytes);
    atomic_fetch_sub_explicit(&heap->working_bytes, cost, memory_order_relaxed);
    if (!is_mapped(bytes)) {
        discard(heap, block, bytes);
        return;
    }
    sl_poison(block, cost);
    sl_lock(&heap->lock);
    struct sl_spare oldest =
        heap->spare_count == SL_HEAP_SPARES ? remove_spare(heap, 0) : (struct sl_spare){0};
    heap->spares[heap->spare_count++] = (struct sl_spare){block, cost};
    sl_unlock(&heap->lock);
    if (oldest.pages) {
        discard(heap, oldest.pages, oldest.bytes);
    }
}

void sl_heap_init(sl_heap *heap, size_t limit) {
    *heap = (sl_heap){.lasting = {lasting_allocate, lasting_release},
                      .working = {working_allocate, working_release},
                      .limited = limit != SIZE_MAX,
                      .aim = limit};
    sl_ledger_init(&heap->ledger, limit);
    sl_mutex_init(&heap->lock);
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

size_t sl_heap_spare_bytes(sl_heap *heap) {
    size_t bytes = 0;
    sl_lock(&heap->lock);
    for (size_t i = 0; i < heap->spare_count; i++) {
        bytes += heap->spares[i].bytes;
    }
    sl_unlock(&heap->lock);
    return bytes;
}

bool sl_heap_trim(sl_heap *heap) {
    struct sl_spare spares[SL_HEAP_SPARES];
    sl_lock(&heap->lock);
    size_t count = heap->spare_count;
    memcpy(spares, heap->spares, sizeof spares);
    heap->spare_count = 0;
    sl_unlock(&heap->lock);
    for (size_t i = 0; i < count; i++) {
        discard(heap, spares[i].pages, spares[i].bytes);
    }
    return count > 0;
}

void sl_heap_before_fork(sl_heap *heap) {
    sl_lock(&heap->lock);
    sl_lock(&heap->ledger.lock);
}

void sl_heap_after_fork(sl_heap *heap, bool in_child) {
    if (in_child) {
        sl_ledger_after_fork(&heap->ledger);
        heap->ledger.balance.used -= atomic_exchange(&heap->working_bytes, 0);
    }
    sl_unlock(&heap->ledger.lock);
    sl_unlock(&heap->lock);
}
