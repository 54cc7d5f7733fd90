/* Memory for cells. A device's, or the user's, is in a parcel, which the releaser frees. */
#ifndef SL_CHANNEL_CELLS_ROOM_H
#define SL_CHANNEL_CELLS_ROOM_H

#include "channel/cells/cell.h"
#include "memory/heap.h"
#include "memory/releaser.h"

/* It may outlast its channel. */
typedef struct sl_parcel {
    sl_held held;
    struct sl_parcel *next; /* among the departed */
    sl_allocator *allocator;
    sl_device *device; /* NULL if the memory is the user's */
    void *address;
    void (*deleter)(void *context);
    void *context;
} sl_parcel;

static inline bool sl_room_is_foreign(const sl_room *room) {
    return room->parcel && !room->parcel->device;
}

/* Evicts others if it must. May unlock. */
sl_status sl_room_take(sl_channel *channel, uint32_t device, size_t bytes, sl_room *room);

/* The user's memory, with no deleter yet. May unlock. */
sl_status sl_room_wrap(sl_channel *channel, void *address, sl_room *room);

/* Leaves it empty, as it may be already. */
void sl_room_give(sl_channel *channel, size_t bytes, sl_room *room);

/* Without the lock. */
void sl_parcels_release(sl_parcel *departed);

#endif
