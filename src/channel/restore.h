/* Making a cell that has no copy, and whatever that takes. */
#ifndef SL_CHANNEL_RESTORE_H
#define SL_CHANNEL_RESTORE_H

#include "channel/cell.h"

/* Runs the recipes of a held cell and of its ancestors, as far as they are not made. The caller
 * wants the cell, so it is still made afterwards. Any number of threads may be at it, each for its
 * own. An error leaves it as it was. May unlock. */
sl_status sl_cell_restore(sl_channel *channel, sl_cell *cell);

#endif
