/* OrElse(new, old) is a copy of `new`, or of `old` if `new` has failed. It lets state be updated
 * from a result that is still pending, without waiting to learn whether that fails.
 *
 * Only a channel has tensors that fail, so its row is here and no model can use it. */
#ifndef SL_CHANNEL_ROUTINES_OR_ELSE_H
#define SL_CHANNEL_ROUTINES_OR_ELSE_H

#include "channel/routines/routine.h"

extern const sl_op sl_op_or_else;

/* Both do nothing for any other operator. The first is for a call whose inputs' shapes have been
 * waited for, where `new` may have failed without one. The second is for a recipe that is relied
 * on, before each look at whether it can run. */
void sl_or_else_choose_at_call(sl_channel *channel, sl_order *order, sl_view *inputs);
void sl_or_else_choose(sl_channel *channel, sl_cell_recipe *recipe);

#endif
