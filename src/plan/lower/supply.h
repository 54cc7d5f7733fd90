/* How a plan's weights get to its devices, within their limits. */
#ifndef SL_PLAN_LOWER_SUPPLY_H
#define SL_PLAN_LOWER_SUPPLY_H

#include "plan/plan.h"

/* A plan is made with the first, and again with later ones until it fits. */
typedef enum sl_supply_kind {
    SL_SUPPLY_RESIDENT, /* every weight stays on the device */
    SL_SUPPLY_STREAMED, /* each is copied there while the one before it is in use */
    SL_SUPPLY_MIXED,    /* the same, but those stay that fit in `allowance` */
    SL_SUPPLY_TIGHT     /* each is copied just before its use */
} sl_supply_kind;

typedef struct sl_supply {
    sl_supply_kind kind;
    size_t allowance; /* for weights; small constants always stay */
} sl_supply;

/* Changes each device's supply in the light of a plan that was made with them. False if that plan
 * is the one to keep: it fits as well as any, or none does. */
bool sl_supplies_revise(const sl_planner *planner, const sl_plan *plan, sl_supply *supplies);

#endif
