/* Making a cell that has no copy, and whatever that takes. */
#ifndef SL_CHANNEL_STEPS_RESTORE_H
#define SL_CHANNEL_STEPS_RESTORE_H

#include "channel/cells/cell.h"

/* Runs the recipes of a held cell and of its ancestors, as far as they are not made. It then stays
 * made until the lock is next let go. Any number of threads may be at it, each for its own. An
 * error leaves it as it was. May unlock. */
sl_status sl_cell_restore(sl_channel *channel, sl_cell *cell);

/* Restores it and, unless it has failed, gets it into its own device's memory. May unlock. */
sl_status sl_cell_fetch(sl_channel *channel, sl_cell *cell, bool pins);

#endif
