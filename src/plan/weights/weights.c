/* The table of recipes, and evicting what they have made resident. */
#include "plan/weights/weights.h"

/* Room for a tied embedding, which is a table and a matrix both ways round. Without a bound, slices
 * that follow the input's shape would add a form for every shape. */
enum {
    MOST_COPIES = 4
};

typedef struct sl_weight {
    sl_recipe recipe;
    struct sl_weight *next_in_bucket, *older;
} weight;

/* Each form in a plan is some symbol's value, so a bucket for each symbol keeps the lists short. */
typedef struct sl_weight_slot {
    weight *bucket;
    int64_t elements; /* in all the forms of this symbol */
} slot;

sl_status sl_weights_init(sl_weights *weights, sl_heap *heap, const sl_graph *graph) {
    size_t symbol_count = graph->symbols.count;
    *weights = (sl_weights){.heap = heap, .symbol_count = symbol_count};
    for (size_t i = 0; i < symbol_count; i++) {
        const sl_constant *constant = graph->symbols.items[i].constant;
        if (constant && !sl_constant_is_placeholder(constant) &&
            sl_tensor_bytes(&constant->tensor) > SL_SMALL_CONSTANT) {
            weights->entries_to_come += MOST_COPIES;
        }
    }
    sl_mutex_init(&weights->lock);
    return sl_allocate_zeroed(&heap->lasting, symbol_count * sizeof(slot), &weights->slots);
}

void sl_weights_destroy(sl_weights *weights) {
    if (!weights->slots) {
        return;
    }
    sl_allocator *allocator = &weights->heap->lasting;
    while (weights->newest) {
        weight *entry = weights->newest;
        weights->newest = entry->older;
        sl_storage_evict(&entry->recipe.storage, weights->heap);
        sl_release(allocator, entry, sizeof *entry);
    }
    sl_release(allocator, weights->slots, weights->symbol_count * sizeof(slot));
}

static int64_t elements_of(const sl_recipe *recipe) {
    return sl_tensor_count(recipe->kernels ? &recipe->packing.view : &recipe->constant->tensor);
}

/* A weight that is split has many forms, which differ in their offsets. */
static weight **bucket_of(const sl_weights *weights, sl_id id, const sl_recipe *recipe) {
    uint64_t mixed = (uint64_t)recipe->offset * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    return &weights->slots[(id + mixed) % weights->symbol_count].bucket;
}

/* Finds an equal entry, or else adds `added`, which may be NULL, unless the symbol is `full`. */
static weight *find_or_add(sl_weights *weights, sl_id id, const sl_recipe *recipe, weight *added,
                           bool *full) {
    weight **bucket = bucket_of(weights, id, recipe);
    sl_lock(&weights->lock);
    weight *found = *bucket;
    while (found && !sl_recipes_equal(&found->recipe, recipe)) {
        found = found->next_in_bucket;
    }
    int64_t elements = weights->slots[id].elements + elements_of(recipe);
    *full = !found && elements > MOST_COPIES * sl_tensor_count(&recipe->constant->tensor);
    if (!found && !*full && added) {
        added->next_in_bucket = *bucket;
        added->older = weights->newest;
        found = *bucket = weights->newest = added;
        weights->slots[id].elements = elements;
        weights->entries_to_come -= weights->entries_to_come > 0;
    }
    sl_unlock(&weights->lock);
    return found;
}

/* Its claim is never given up, so no run can make it resident. */
static sl_status make_streamed(const sl_recipe *recipe, sl_arena *arena, sl_storage **storage) {
    sl_recipe *copy = NULL;
    SL_TRY(sl_arena_copy(arena, recipe, sizeof *recipe, (void *)&copy));
    atomic_init(&copy->storage.claimed, true);
    *storage = &copy->storage;
    return SL_OK;
}

sl_status sl_weights_find(sl_weights *weights, sl_id id, const sl_recipe *recipe, sl_arena *arena,
                          sl_storage **storage) {
    bool full = false;
    weight *found = find_or_add(weights, id, recipe, NULL, &full);
    if (!found && !full) {
        weight *added = NULL;
        SL_TRY(sl_allocate(&weights->heap->lasting, sizeof *added, &added));
        added->recipe = *recipe;
        found = find_or_add(weights, id, recipe, added, &full);
        if (found != added) {
            sl_release(&weights->heap->lasting, added, sizeof *added);
        }
    }
    if (!found) {
        return make_streamed(recipe, arena, storage);
    }
    *storage = &found->recipe.storage;
    return SL_OK;
}

size_t sl_weights_table_bytes(sl_weights *weights) {
    size_t entries = 0;
    sl_lock(&weights->lock);
    for (const weight *each = weights->newest; each; each = each->older) {
        entries++;
    }
    sl_unlock(&weights->lock);
    return entries * sl_heap_cost(sizeof(weight));
}

size_t sl_weights_table_growth(sl_weights *weights) {
    sl_lock(&weights->lock);
    size_t entries = weights->entries_to_come;
    sl_unlock(&weights->lock);
    return entries * sl_heap_cost(sizeof(weight));
}

/* Newest first, the reverse of the order in which runs keep them: what stays is a fixed prefix.
 * Evicting the least recently used would miss on every weight of a cyclic scan. */
static size_t evict(sl_weights *weights, size_t bytes) {
    SL_ASSERT_HELD(&weights->lock);
    size_t freed = 0;
    for (weight *each = weights->newest; each && freed < bytes; each = each->older) {
        sl_storage *storage = &each->recipe.storage;
        freed += storage->pins == 0 ? sl_storage_evict(storage, weights->heap) : 0;
    }
    return freed;
}

static void trim_if_idle(sl_weights *weights) {
    if (weights->runs == 0 && weights->evict_when_idle) {
        weights->evict_when_idle = false;
        evict(weights, SIZE_MAX);
    }
}

void sl_weights_enter(sl_weights *weights) {
    sl_lock(&weights->lock);
    weights->runs++;
    sl_unlock(&weights->lock);
}

void sl_weights_leave(sl_weights *weights) {
    sl_lock(&weights->lock);
    weights->runs--;
    trim_if_idle(weights);
    sl_unlock(&weights->lock);
}

void sl_weights_pin(sl_weights *weights, sl_storage *storage) {
    sl_lock(&weights->lock);
    storage->pins++;
    sl_unlock(&weights->lock);
}

void sl_weights_unpin(sl_weights *weights, sl_storage *storage) {
    sl_lock(&weights->lock);
    storage->pins--;
    sl_unlock(&weights->lock);
}

size_t sl_weights_evict(sl_weights *weights, size_t bytes, bool only_if_idle) {
    sl_lock(&weights->lock);
    size_t freed = only_if_idle && weights->runs > 0 ? 0 : evict(weights, bytes);
    sl_unlock(&weights->lock);
    return freed;
}

void sl_weights_trim(sl_weights *weights) {
    sl_lock(&weights->lock);
    weights->evict_when_idle = true;
    trim_if_idle(weights);
    sl_unlock(&weights->lock);
}

size_t sl_weights_resident_bytes(sl_weights *weights) {
    size_t bytes = 0;
    sl_lock(&weights->lock);
    for (weight *each = weights->newest; each; each = each->older) {
        bytes += atomic_load(&each->recipe.storage.resident)
                     ? sl_heap_cost(each->recipe.storage.bytes)
                     : 0;
    }
    sl_unlock(&weights->lock);
    return bytes;
}

void sl_weights_before_fork(sl_weights *weights) {
    sl_lock(&weights->lock);
}

void sl_weights_after_fork(sl_weights *weights, bool in_child) {
    /* The parent's runs are gone. What they had published is whole, and stays shared with it. */
    for (weight *each = weights->newest; in_child && each; each = each->older) {
        atomic_store(&each->recipe.storage.claimed, false);
        each->recipe.storage.pins = 0;
    }
    weights->runs = in_child ? 0 : weights->runs;
    sl_unlock(&weights->lock);
}
