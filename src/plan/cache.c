/* A list in order of use. Comparing a plan's key is a few words, so the list is simply searched. */
#include "plan/cache.h"

enum {
    MOST_PLANS = 256
};

static sl_plan *plan_of(sl_link *link) {
    return SL_CONTAINER_OF(link, sl_plan, link);
}

void sl_plan_cache_init(sl_plan_cache *cache) {
    *cache = (sl_plan_cache){0};
    sl_mutex_init(&cache->lock);
    sl_link_init(&cache->plans);
}

sl_plan *sl_plan_cache_find(sl_plan_cache *cache, size_t first_node, sl_live *const *live,
                            bool (*suits)(const sl_plan *plan, const void *context),
                            const void *context) {
    sl_plan *found = NULL;
    sl_lock(&cache->lock);
    for (sl_link *link = cache->plans.next; !found && link != &cache->plans; link = link->next) {
        sl_plan *plan = plan_of(link);
        found = sl_plan_matches(plan, first_node, live) && suits(plan, context) ? plan : NULL;
    }
    if (found) {
        atomic_fetch_add_explicit(&found->references, 1, memory_order_relaxed);
        sl_link_remove(&found->link);
        sl_link_insert_before(cache->plans.next, &found->link);
    }
    sl_unlock(&cache->lock);
    return found;
}

static void drop(sl_plan_cache *cache, sl_plan *plan) {
    SL_ASSERT_HELD(&cache->lock);
    sl_link_remove(&plan->link);
    cache->count--;
    cache->bytes -= plan->bytes;
    sl_plan_release(plan);
}

void sl_plan_cache_add(sl_plan_cache *cache, sl_plan *plan, size_t most_bytes) {
    atomic_fetch_add_explicit(&plan->references, 1, memory_order_relaxed);
    sl_lock(&cache->lock);
    sl_link_insert_before(cache->plans.next, &plan->link);
    cache->count++;
    cache->bytes += plan->bytes;
    while (cache->count > 1 && (cache->count > MOST_PLANS || cache->bytes > most_bytes)) {
        drop(cache, plan_of(cache->plans.previous));
    }
    sl_unlock(&cache->lock);
}

bool sl_plan_cache_clear(sl_plan_cache *cache, bool spare_those_in_use) {
    sl_lock(&cache->lock);
    size_t before = cache->count;
    for (sl_link *link = cache->plans.next; link != &cache->plans;) {
        sl_plan *plan = plan_of(link);
        link = link->next;
        if (!spare_those_in_use || atomic_load(&plan->references) == 1) {
            drop(cache, plan);
        }
    }
    bool dropped = cache->count < before;
    sl_unlock(&cache->lock);
    return dropped;
}
