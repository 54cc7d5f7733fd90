/* A cell's copies, and moving it between levels: its device, the host, the spill file, and none.
 * A device is given by its index, so 0 is the host. */
#ifndef SL_CHANNEL_CELLS_LEVELS_H
#define SL_CHANNEL_CELLS_LEVELS_H

#include "channel/cells/room.h"

static inline sl_room *sl_cell_room(sl_cell *cell, uint32_t device) {
    return device ? &cell->remote : &cell->host;
}

/* Counts a use of a held cell, and lists it among the residents if it could be evicted. */
void sl_cell_touch(sl_channel *channel, sl_cell *cell);

/* Gives a held cell a copy, in a room that it takes over. */
void sl_cell_move_in(sl_channel *channel, sl_cell *cell, uint32_t device, sl_room room);

/* These free every copy, or every other. The caller settles the cell if it has none left. */
void sl_cell_clear(sl_channel *channel, sl_cell *cell);
void sl_cell_keep_only_host(sl_channel *channel, sl_cell *cell);

/* Gets a wanted cell that has a copy onto the host or its own device, and pins it. May unlock. */
sl_status sl_cell_pin(sl_channel *channel, sl_cell *cell, uint32_t device);

/* Around keeping cells pinned or busy outside a turn. Whoever needs the memory waits for the end,
 * so nothing may be allocated in between. */
void sl_channel_begin_copying(sl_channel *channel);
void sl_channel_end_copying(sl_channel *channel);

/* Makes sure that a wanted cell which is on the host is in the file too. May unlock. */
sl_status sl_cell_file(sl_channel *channel, sl_cell *cell);

/* Whether a copy in memory is the channel's to free, and nobody is using it. */
bool sl_cell_can_leave(sl_cell *cell, uint32_t device);

/* Moves a held cell down from a level that it can leave. It stays there if somebody has pinned it
 * meanwhile. May unlock. */
sl_status sl_cell_swap_out(sl_channel *channel, sl_cell *cell, uint32_t device);

typedef enum sl_droppable {
    SL_DROPPABLE,
    SL_PAST_ITS_CAP, /* of recomputes */
    SL_NOT_DROPPABLE /* it has no recipe that may run again */
} sl_droppable;

/* Whatever the switch says. */
sl_droppable sl_cell_droppable(const sl_channel *channel, const sl_cell *cell);

bool sl_cell_is_in_use(const sl_cell *cell);

/* Frees every copy of a held, droppable cell, unless it is in use. May unlock. */
void sl_cell_drop(sl_channel *channel, sl_cell *cell);

#endif
