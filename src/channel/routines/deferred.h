/* Operators whose outputs' shapes depend on data. */
#ifndef SL_CHANNEL_ROUTINES_DEFERRED_H
#define SL_CHANNEL_ROUTINES_DEFERRED_H

#include "channel/cells/cell.h"

/* For the worker, once the inputs of a deferred recipe have been computed: gives its outputs their
 * shapes and new recipes, or else a failure. May unlock. */
void sl_deferred_resolve(sl_channel *channel, sl_cell_recipe *recipe);

#endif
