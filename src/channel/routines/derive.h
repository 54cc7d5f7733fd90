/* Turns a routine and its inputs into cells and recipes. Nothing is queued or computed. */
#ifndef SL_CHANNEL_ROUTINES_DERIVE_H
#define SL_CHANNEL_ROUTINES_DERIVE_H

#include "channel/routines/routine.h"

typedef struct sl_derivation {
    sl_routine *routine;
    sl_site site;
    uint64_t draw;
    sl_view *inputs;  /* one that has a helper is replaced by the helper's result */
    sl_view *outputs; /* empty before */
} sl_derivation;

/* The caller releases both arrays of views, whatever the outcome. May unlock. */
sl_status sl_derive(sl_channel *channel, const sl_derivation *derivation);

#endif
