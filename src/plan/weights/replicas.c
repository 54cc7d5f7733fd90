/* Memory is freed through the releaser, so that a replica can be evicted under any lock. */
#include "plan/weights/replicas.h"

typedef struct sl_replica_home {
    sl_held held;
    sl_allocator *allocator;
    sl_device *device;
    void *address;
} home;

static size_t bytes_of(const sl_replica *replica) {
    return sl_tensor_bytes(&replica->constant->tensor);
}

sl_status sl_replicas_init(sl_replicas *replicas, sl_heap *heap, sl_releaser *releaser,
                           size_t symbol_count) {
    *replicas = (sl_replicas){.heap = heap, .releaser = releaser, .symbol_count = symbol_count};
    sl_mutex_init(&replicas->lock);
    return symbol_count ? sl_allocate_zeroed(&heap->lasting, symbol_count * sizeof(sl_replica *),
                                             (void *)&replicas->by_symbol)
                        : SL_OK;
}

static size_t evict(sl_replica *replica) {
    replica->evict_when_idle = false;
    if (!replica->home) {
        return 0;
    }
    sl_held_release(&replica->home->held);
    replica->home = NULL;
    replica->is_full = false;
    return bytes_of(replica);
}

void sl_replicas_destroy(sl_replicas *replicas) {
    if (!replicas->by_symbol) {
        return;
    }
    sl_allocator *allocator = &replicas->heap->lasting;
    while (replicas->newest) {
        sl_replica *replica = replicas->newest;
        replicas->newest = replica->older;
        evict(replica);
        sl_release(allocator, replica, sizeof *replica);
    }
    sl_release(allocator, (void *)replicas->by_symbol,
               replicas->symbol_count * sizeof(sl_replica *));
}

/* Finds one like `wanted`, or else adds `added`, which may be NULL. */
static sl_replica *find_or_add(sl_replicas *replicas, sl_id id, const sl_replica *wanted,
                               sl_replica *added) {
    sl_lock(&replicas->lock);
    sl_replica *found = replicas->by_symbol[id];
    while (found && (found->constant != wanted->constant || found->place != wanted->place)) {
        found = found->same_symbol;
    }
    if (!found && added) {
        *added = *wanted;
        added->same_symbol = replicas->by_symbol[id];
        added->older = replicas->newest;
        found = replicas->by_symbol[id] = replicas->newest = added;
    }
    sl_unlock(&replicas->lock);
    return found;
}

sl_status sl_replicas_find(sl_replicas *replicas, sl_id id, const sl_constant *constant,
                           sl_place *place, sl_replica **replica) {
    sl_replica wanted = {.constant = constant, .place = place};
    *replica = find_or_add(replicas, id, &wanted, NULL);
    if (!*replica) {
        sl_replica *added = NULL;
        SL_TRY(sl_allocate(&replicas->heap->lasting, sizeof *added, &added));
        *replica = find_or_add(replicas, id, &wanted, added);
        if (*replica != added) {
            sl_release(&replicas->heap->lasting, added, sizeof *added);
        }
    }
    return SL_OK;
}

bool sl_replicas_pin(sl_replicas *replicas, sl_replica *const *list, size_t count,
                     void **addresses) {
    bool are_full = true;
    sl_lock(&replicas->lock);
    for (size_t i = 0; i < count; i++) {
        list[i]->pins++;
        addresses[i] = list[i]->home ? list[i]->home->address : NULL;
        are_full = are_full && list[i]->is_full;
    }
    sl_unlock(&replicas->lock);
    return are_full;
}

void sl_replicas_unpin(sl_replicas *replicas, sl_replica *const *list, size_t count) {
    sl_lock(&replicas->lock);
    for (size_t i = 0; i < count; i++) {
        if (--list[i]->pins == 0 && (list[i]->evict_when_idle || !list[i]->is_full)) {
            evict(list[i]);
        }
    }
    sl_unlock(&replicas->lock);
}

static void dispose(sl_held *held) {
    home *self = SL_CONTAINER_OF(held, home, held);
    sl_device_free(self->device, self->address);
    sl_release(self->allocator, self, sizeof *self);
}

size_t sl_replica_host_cost(void) {
    return sl_heap_cost(sizeof(home));
}

sl_status sl_replica_house(sl_replicas *replicas, sl_replica *replica, void **address) {
    sl_place *place = replica->place;
    sl_allocator *allocator = &replicas->heap->cached;
    home *made = NULL;
    SL_TRY(sl_allocate(allocator, sizeof *made, &made));
    *made = (home){.allocator = allocator, .device = &place->device};
    sl_status status =
        sl_held_init(&made->held, replicas->releaser, place->ledger, bytes_of(replica), dispose);
    status = status ? status : sl_place_allocate(place, bytes_of(replica), &made->address);
    if (status) {
        sl_release(allocator, made, sizeof *made);
        return status;
    }
    sl_lock(&replicas->lock);
    bool is_first = !replica->home;
    replica->home = is_first ? made : replica->home;
    *address = replica->home->address;
    sl_unlock(&replicas->lock);
    if (!is_first) {
        sl_held_release(&made->held);
    }
    return SL_OK;
}

sl_claim sl_replica_claim(sl_replicas *replicas, sl_replica *replica, sl_task *task) {
    sl_claim claim = SL_CLAIM_NEEDLESS;
    sl_lock(&replicas->lock);
    if (replica->is_filling) {
        sl_tasks_push(&replica->waiting, task);
        claim = SL_CLAIM_QUEUED;
    } else if (!replica->is_full) {
        replica->is_filling = true;
        claim = SL_CLAIM_GRANTED;
    }
    sl_unlock(&replicas->lock);
    return claim;
}

sl_tasks sl_replica_publish(sl_replicas *replicas, sl_replica *replica, bool is_full) {
    sl_lock(&replicas->lock);
    sl_tasks waiting = replica->waiting;
    replica->waiting = (sl_tasks){0};
    replica->is_filling = false;
    replica->is_full = is_full;
    sl_unlock(&replicas->lock);
    return waiting;
}

/* Newest first, so that what stays is a prefix of what a plan keeps. */
size_t sl_replicas_evict(sl_replicas *replicas, const sl_place *place, size_t bytes) {
    size_t freed = 0;
    sl_lock(&replicas->lock);
    for (sl_replica *each = replicas->newest; each && freed < bytes; each = each->older) {
        freed += each->place == place && each->pins == 0 ? evict(each) : 0;
    }
    sl_unlock(&replicas->lock);
    return freed;
}

void sl_replicas_trim(sl_replicas *replicas) {
    sl_lock(&replicas->lock);
    for (sl_replica *each = replicas->newest; each; each = each->older) {
        each->evict_when_idle = true;
        if (each->pins == 0) {
            evict(each);
        }
    }
    sl_unlock(&replicas->lock);
}

void sl_replicas_before_fork(sl_replicas *replicas) {
    sl_lock(&replicas->lock);
}

void sl_replicas_after_fork(sl_replicas *replicas, bool in_child) {
    /* The memory is the parent's, and the child's ledgers start empty. */
    for (sl_replica *each = replicas->newest; in_child && each; each = each->older) {
        *each = (sl_replica){.constant = each->constant,
                             .place = each->place,
                             .same_symbol = each->same_symbol,
                             .older = each->older};
    }
    sl_unlock(&replicas->lock);
}
