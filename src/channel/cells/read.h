/* Copying a tensor's elements out of its cell, from whichever level it is at. */
#ifndef SL_CHANNEL_CELLS_READ_H
#define SL_CHANNEL_CELLS_READ_H

#include "channel/cells/cell.h"

/* The cell is held, and its producer has run. It is restored if it has to be; its failure, if it
 * has one, is reported. `to` receives the elements in row-major order. May unlock. */
sl_status sl_cell_read(sl_channel *channel, sl_cell *cell, const sl_tensor *tensor, intptr_t offset,
                       void *to);

#endif
