/* Claiming, filling and evicting a storage's home. */
#include "memory/storage.h"

bool sl_storage_claim(sl_storage *storage, sl_heap *heap, sl_units units, sl_units *missing) {
    if (atomic_exchange_explicit(&storage->claimed, true, memory_order_acquire)) {
        return false;
    }
    size_t resident = atomic_load_explicit(&storage->resident, memory_order_relaxed);
    size_t end = units.first + units.count;
    bool continues = units.first <= resident && resident < end;
    if (continues && !storage->home) {
        storage->home = sl_heap_allocate_if_room(heap, storage->bytes);
    }
    if (!continues || !storage->home) {
        sl_storage_publish(storage, 0);
        return false;
    }
    *missing = (sl_units){resident, end - resident};
    return true;
}

void sl_storage_publish(sl_storage *storage, size_t restored) {
    atomic_fetch_add_explicit(&storage->resident, restored, memory_order_release);
    atomic_store_explicit(&storage->claimed, false, memory_order_release);
}

size_t sl_storage_evict(sl_storage *storage, sl_heap *heap) {
    size_t freed = storage->home ? storage->bytes : 0;
    atomic_store_explicit(&storage->resident, 0, memory_order_relaxed);
    sl_heap_discard(heap, storage->home, storage->bytes);
    storage->home = NULL;
    return freed;
}
