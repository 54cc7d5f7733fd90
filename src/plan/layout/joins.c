/* Finds joins in linear time. Step p is one if each earlier step has a child no later than p, and
 * each later step has a parent no earlier than p. So each step rules out one range on either side.
 */
#include "plan/layout/joins.h"

/* Ranges are kept as differences: the running sum at p counts those that cover it. */
static void rule_out(int32_t *changes, int64_t first, int64_t end) {
    if (first < end) {
        changes[first]++;
        changes[end]--;
    }
}

sl_status sl_find_joins(sl_draft *draft, uint32_t reach, uint32_t **next_join) {
    int64_t count = (int64_t)draft->steps.count;
    uint32_t *first_child = NULL; /* 0 for none */
    int32_t *changes = NULL;
    SL_TRY(SL_NEW(draft->arena, first_child, (size_t)count));
    SL_TRY(SL_NEW(draft->arena, changes, (size_t)count + 1));
    SL_TRY(SL_NEW(draft->arena, *next_join, (size_t)count + 1));
    for (int64_t step = count - 1; step >= 0; step--) {
        const sl_indices *parents = &draft->steps.items[step].parents;
        int64_t last_parent = -1;
        for (size_t i = 0; i < parents->count; i++) {
            last_parent = sl_max(last_parent, parents->items[i]);
            first_child[parents->items[i]] = (uint32_t)step;
        }
        rule_out(changes, sl_max(last_parent + 1, step - reach), step);
        int64_t child = first_child[step] ? first_child[step] : count;
        rule_out(changes, step + 1, sl_min(child, step + 1 + reach));
    }
    (*next_join)[count] = (uint32_t)count;
    int32_t covering = 0;
    for (int64_t step = count - 1; step >= 0; step--) {
        covering -= changes[step + 1];
        (*next_join)[step] = covering == 0 ? (uint32_t)step : (*next_join)[step + 1];
    }
    return SL_OK;
}
