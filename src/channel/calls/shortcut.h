/* The shortest way through a call, for a brief operator that is applied again to the same forms. It
 * leaves just what the long way would. */
#ifndef SL_CHANNEL_CALLS_SHORTCUT_H
#define SL_CHANNEL_CALLS_SHORTCUT_H

#include "channel/routines/routine.h"

enum {
    SL_SHORTCUT_INPUTS = 3,
    SL_SHORTCUTS = 64
};

/* It has references to all of these. Forms are compared by address. */
typedef struct sl_shortcut {
    sl_routine *routine;
    sl_form *forms[SL_SHORTCUT_INPUTS];
} sl_shortcut;

/* Remembers the routine that a call has led to, if it is one that a shortcut can take. */
void sl_shortcut_offer(sl_channel *channel, const sl_apply *apply, sl_routine *routine,
                       const sl_view *inputs);

/* Computes or queues the call's one output. False, with nothing changed, if it must go the long
 * way: which also reports any error. May unlock. */
bool sl_shortcut_take(sl_channel *channel, const sl_apply *apply, sl_view *output);

void sl_shortcut_clear(sl_channel *channel, sl_shortcut *shortcut);

#endif
