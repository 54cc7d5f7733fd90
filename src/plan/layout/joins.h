/* Where a draft's branches all come together. */
#ifndef SL_PLAN_LAYOUT_JOINS_H
#define SL_PLAN_LAYOUT_JOINS_H

#include "plan/draft.h"

/* A join is a step that comes after every earlier step, and before every later one, by edges alone.
 * Only steps within `reach` of it are considered; UINT32_MAX considers all. `next_join[i]` receives
 * the first join at or after step i, or the number of steps if there is none. */
sl_status sl_find_joins(sl_draft *draft, uint32_t reach, uint32_t **next_join);

#endif
