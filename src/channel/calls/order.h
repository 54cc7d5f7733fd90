/* Reading a call into an order, from which its routine follows. Its tables are in `arena`. */
#ifndef SL_CHANNEL_CALLS_ORDER_H
#define SL_CHANNEL_CALLS_ORDER_H

#include "channel/tape/tape.h"

/* The order has its counts. Finds the operator, and takes hold of each input: of its view, and of
 * its variable unless `sources` is NULL. The caller releases those, whatever the outcome. An error
 * is reported at every level. May unlock. */
sl_status sl_order_take(sl_channel *channel, const sl_apply *apply, sl_arena *arena,
                        sl_order *order, sl_view *inputs, sl_variable **sources);

/* Completes it. An error here follows the async level. */
sl_status sl_order_add_attributes(const sl_apply *apply, sl_arena *arena, sl_order *order);

#endif
