/* A graph's recent plans, bounded in number and in bytes. Any thread. */
#ifndef SL_PLAN_CACHE_H
#define SL_PLAN_CACHE_H

#include "plan/plan.h"

typedef struct sl_plan_cache {
    sl_mutex lock; /* guards what follows */
    sl_link plans; /* the most recently used first; each holds a reference */
    size_t count, bytes;
} sl_plan_cache;

void sl_plan_cache_init(sl_plan_cache *cache);

/* A new reference to a plan that holds for `live` and that `suits`, or NULL. That is asked with the
 * cache's lock held. */
sl_plan *sl_plan_cache_find(sl_plan_cache *cache, size_t first_node, sl_live *const *live,
                            bool (*suits)(const sl_plan *plan, const void *context),
                            const void *context);

/* Drops the oldest plans beyond `most_bytes`, but keeps this one whatever its size. */
void sl_plan_cache_add(sl_plan_cache *cache, sl_plan *plan, size_t most_bytes);

/* Drops every plan, or with `spare_those_in_use` only the idle ones. Says if it dropped any. */
bool sl_plan_cache_clear(sl_plan_cache *cache, bool spare_those_in_use);

#endif
