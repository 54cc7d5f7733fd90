/* Dropping cells, and choosing which to evict. See also sl_channel_give_way. */
#ifndef SL_CHANNEL_EVICT_H
#define SL_CHANNEL_EVICT_H

#include "channel/cell.h"

typedef enum sl_droppable {
    SL_DROPPABLE,
    SL_PAST_ITS_CAP, /* of recomputes */
    SL_NOT_DROPPABLE /* it has no recipe, or the switch is off */
} sl_droppable;

sl_droppable sl_cell_droppable(const sl_channel *channel, const sl_cell *cell);

/* Frees every copy of a held, droppable cell, unless it is in use. May unlock. */
void sl_cell_drop(sl_channel *channel, sl_cell *cell);

#endif
