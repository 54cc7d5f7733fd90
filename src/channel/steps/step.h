/* A step: one run of a recipe whose inputs are made. */
#ifndef SL_CHANNEL_STEPS_STEP_H
#define SL_CHANNEL_STEPS_STEP_H

#include "channel/cells/cell.h"

/* The recipe is relied on, and nobody is running it. If this succeeds, each output that is held has
 * been made: perhaps as a failure, the operator's or an input's. An error is only this attempt's,
 * and leaves the recipe as it was. May unlock. */
sl_status sl_step_run(sl_channel *channel, sl_cell_recipe *recipe);

/* Whether that would take less than a microsecond, with nothing to wait for. */
bool sl_step_is_brief(const sl_channel *channel, const sl_cell_recipe *recipe);

#endif
