/* A graph's weights, in each form that a plan has asked for. All its plans share them. */
#ifndef SL_PLAN_WEIGHTS_WEIGHTS_H
#define SL_PLAN_WEIGHTS_WEIGHTS_H

#include "graph/graph.h"
#include "plan/weights/recipe.h"

typedef struct sl_weights {
    sl_heap *heap;
    size_t symbol_count;

    sl_mutex lock;                /* guards what follows; nothing is allocated while it is held */
    struct sl_weight_slot *slots; /* one for each symbol; entries last as long as the table */
    struct sl_weight *newest;     /* of all entries */
    size_t entries_to_come;       /* by an ample guess */
    size_t runs;                  /* in progress */
    bool evict_when_idle;
} sl_weights;

sl_status sl_weights_init(sl_weights *weights, sl_heap *heap, const sl_graph *graph);
void sl_weights_destroy(sl_weights *weights);

/* The storage for a recipe over symbol `id`, added if it is new. If the symbol's forms already come
 * to several copies of it, the storage is made in `arena` instead, and is always streamed. */
sl_status sl_weights_find(sl_weights *weights, sl_id id, const sl_recipe *recipe, sl_arena *arena,
                          sl_storage **storage);

/* What its entries are charged. */
size_t sl_weights_table_bytes(sl_weights *weights);

/* What the table may yet be charged, as more of the graph is planned. */
size_t sl_weights_table_growth(sl_weights *weights);

/* Around a run. */
void sl_weights_enter(sl_weights *weights);
void sl_weights_leave(sl_weights *weights);

/* Around a step. Only a pinned storage is safe from eviction: a run's others can be taken back. */
void sl_weights_pin(sl_weights *weights, sl_storage *storage);
void sl_weights_unpin(sl_weights *weights, sl_storage *storage);

/* Evicts until `bytes` are freed, and returns how many were. */
size_t sl_weights_evict(sl_weights *weights, size_t bytes, bool only_if_idle);

/* Evicts everything, now or when the last run leaves. */
void sl_weights_trim(sl_weights *weights);

size_t sl_weights_resident_bytes(sl_weights *weights); /* as charged */

void sl_weights_before_fork(sl_weights *weights);
void sl_weights_after_fork(sl_weights *weights, bool in_child);

#endif
