/* Turns a routine and its inputs into cells and recipes. Nothing is queued or computed. */
#ifndef SL_CHANNEL_DERIVE_H
#define SL_CHANNEL_DERIVE_H

#include "channel/routine.h"

typedef struct sl_derivation {
    sl_routine *routine;
    sl_site site;
    uint64_t draw;
    sl_view *inputs;  /* one that has a helper is replaced by the helper's result */
    sl_view *outputs; /* empty before */
} sl_derivation;

/* The caller releases both arrays of views, whatever the outcome. May unlock. */
sl_status sl_derive(sl_channel *channel, const sl_derivation *derivation);

/* For the worker, once the inputs of a deferred recipe have been computed: gives its outputs their
 * shapes and new recipes, or else a failure. May unlock. */
void sl_derive_deferred(sl_channel *channel, sl_cell_recipe *recipe);

#endif
