/* The table of recipes, and evicting what they have made resident. */
#include "plan/weights.h"

typedef struct sl_weight {
    sl_recipe recipe;
    struct sl_weight *next_form, *older;
} weight;

sl_status sl_weights_init(sl_weights *weights, sl_heap *heap, size_t symbol_count) {
    *weights = (sl_weights){.heap = heap, .symbol_count = symbol_count};
    sl_mutex_init(&weights->lock);
    return sl_allocate_zeroed(&heap->lasting, symbol_count * sizeof(weight *),
                              (void *)&weights->forms);
}

void sl_weights_destroy(sl_weights *weights) {
    if (!weights->forms) {
        return;
    }
    sl_allocator *allocator = &weights->heap->lasting;
    while (weights->newest) {
        weight *entry = weights->newest;
        weights->newest = entry->older;
        sl_storage_evict(&entry->recipe.storage, weights->heap);
        sl_release(allocator, entry, sizeof *entry);
    }
    sl_release(allocator, (void *)weights->forms, weights->symbol_count * sizeof(weight *));
}

/* Finds an equal entry, or else adds `added`, which may be NULL. */
static weight *find_or_add(sl_weights *weights, sl_id id, const sl_recipe *recipe, weight *added) {
    sl_lock(&weights->lock);
    weight *found = weights->forms[id];
    while (found && !sl_recipes_equal(&found->recipe, recipe)) {
        found = found->next_form;
    }
    if (!found && added) {
        added->next_form = weights->forms[id];
        added->older = weights->newest;
        found = weights->forms[id] = weights->newest = added;
    }
    sl_unlock(&weights->lock);
    return found;
}

sl_status sl_weights_find(sl_weights *weights, sl_id id, const sl_recipe *recipe,
                          sl_storage **storage) {
    weight *found = find_or_add(weights, id, recipe, NULL);
    if (!found) {
        weight *added = NULL;
        SL_TRY(sl_allocate(&weights->heap->lasting, sizeof *added, &added));
        added->recipe = *recipe;
        found = find_or_add(weights, id, recipe, added);
        if (found != added) {
            sl_release(&weights->heap->lasting, added, sizeof *added);
        }
    }
    *storage = &found->recipe.storage;
    return SL_OK;
}

/* Newest first, the reverse of the order in which runs keep them: what stays is a fixed prefix.
 * Evicting the least recently used would miss on every weight of a cyclic scan. */
static size_t evict(sl_weights *weights, size_t bytes) {
    SL_ASSERT_HELD(&weights->lock);
    size_t freed = 0;
    for (weight *each = weights->newest; each && freed < bytes && weights->users == 0;
         each = each->older) {
        freed += sl_storage_evict(&each->recipe.storage, weights->heap);
    }
    return freed;
}

void sl_weights_pin(sl_weights *weights) {
    sl_lock(&weights->lock);
    weights->users++;
    sl_unlock(&weights->lock);
}

void sl_weights_unpin(sl_weights *weights) {
    sl_lock(&weights->lock);
    if (--weights->users == 0 && weights->evict_when_idle) {
        weights->evict_when_idle = false;
        evict(weights, SIZE_MAX);
    }
    sl_unlock(&weights->lock);
}

size_t sl_weights_evict(sl_weights *weights, size_t bytes) {
    sl_lock(&weights->lock);
    size_t freed = evict(weights, bytes);
    sl_unlock(&weights->lock);
    return freed;
}

void sl_weights_trim(sl_weights *weights) {
    sl_lock(&weights->lock);
    weights->evict_when_idle = weights->users > 0;
    evict(weights, SIZE_MAX);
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
    }
    weights->users = in_child ? 0 : weights->users;
    sl_unlock(&weights->lock);
}
