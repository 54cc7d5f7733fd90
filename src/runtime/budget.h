/* A Runtime's limit: what it is spent on, what gives way, and what is left. */
#ifndef SL_RUNTIME_BUDGET_H
#define SL_RUNTIME_BUDGET_H

#include "runtime/runtime.h"

/* Sets up the heap and the gate. The second charges the Runtime itself and its threads' stacks. */
void sl_budget_init(sl_runtime *runtime, size_t limit);
sl_status sl_budget_open(sl_runtime *runtime, size_t reserved);

/* What one run could have if nothing else were in progress; SIZE_MAX if there is no end to it. */
size_t sl_budget_room(sl_runtime *runtime);

/* The smallest limit that would leave `room`. */
size_t sl_budget_limit_for(sl_runtime *runtime, size_t room);

/* Memory outside the limit, for working out the minimum when the limit is too small even for that.
 * It has none unless the limit is tiny. End it with sl_heap_trim, once its blocks are freed. */
void sl_budget_overdraft(sl_runtime *runtime, sl_heap *heap);

/* A device's `reclaim`: evicts the weights that no run is using there. */
bool sl_budget_reclaim_device(sl_place *place, size_t bytes);

#endif
