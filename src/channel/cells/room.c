/* Taking and giving back memory, on the host or on a device. */
#include "channel/cells/room.h"

#include "channel/channel.h"

/* Even an empty cell needs an address, which is how it is known to be there. */
static char nothing[SL_CACHE_LINE];

static void dispose(sl_held *held) {
    sl_parcel *parcel = SL_CONTAINER_OF(held, sl_parcel, held);
    if (parcel->device) {
        sl_device_free(parcel->device, parcel->address);
    } else if (parcel->deleter) {
        parcel->deleter(parcel->context);
    }
    sl_release(parcel->allocator, parcel, sizeof *parcel);
}

static sl_status create_parcel(sl_channel *channel, sl_ledger *ledger, size_t charged,
                               sl_parcel **parcel) {
    sl_allocator *allocator = channel->records.source;
    sl_parcel *made = NULL;
    SL_TRY(sl_channel_allocate(channel, allocator, sizeof *made, (void *)&made));
    *made = (sl_parcel){.allocator = allocator};
    sl_status status = sl_held_init(&made->held, channel->host.releaser, ledger, charged, dispose);
    if (status) {
        sl_release(allocator, made, sizeof *made);
        return status;
    }
    *parcel = made;
    return SL_OK;
}

/* Without the lock. The ledger waits for what the releaser has yet to free. */
static sl_status allocate_on(const sl_host *host, uint32_t device, size_t bytes, void **address) {
    sl_place *place = host->places[device];
    for (;;) {
        sl_status status = sl_place_allocate(place, bytes, address);
        size_t limit = sl_ledger_balance(place->ledger).limit;
        if (sl_status_code(status) != SL_CODE_BUDGET || bytes > limit ||
            !host->calls->make_room(host->runtime, device,
                                    sl_status_minimum_bytes(status) - limit)) {
            return status;
        }
        sl_status_release(status);
    }
}

sl_status sl_room_take(sl_channel *channel, uint32_t device, size_t bytes, sl_room *room) {
    if (device == 0) {
        return sl_store_take(channel, &channel->elements, bytes, (void *)&room->address);
    }
    sl_place *place = channel->host.places[device];
    sl_parcel *parcel = NULL;
    SL_TRY(create_parcel(channel, place->ledger, bytes, &parcel));
    sl_channel_unlock(channel);
    sl_status status = allocate_on(&channel->host, device, bytes, &parcel->address);
    sl_lock(&channel->lock);
    if (status) {
        sl_release(parcel->allocator, parcel, sizeof *parcel);
        return status;
    }
    parcel->device = &place->device;
    *room = (sl_room){parcel->address, parcel};
    return SL_OK;
}

sl_status sl_room_wrap(sl_channel *channel, void *address, sl_room *room) {
    SL_TRY(create_parcel(channel, &channel->host.heap->ledger, 0, &room->parcel));
    room->address = address ? address : nothing;
    return SL_OK;
}

/* A device's ledger learns at once, or whoever finds nothing more to evict would be refused. The
 * user's deleter may be called on the spot, so that has to wait until the lock is let go. */
void sl_room_give(sl_channel *channel, size_t bytes, sl_room *room) {
    if (sl_room_is_foreign(room)) {
        room->parcel->next = channel->departed;
        channel->departed = room->parcel;
    } else if (room->parcel) {
        sl_held_release(&room->parcel->held);
    } else if (room->address) {
        sl_store_give(&channel->elements, room->address, bytes);
    }
    *room = (sl_room){0};
}

void sl_parcels_release(sl_parcel *departed) {
    while (departed) {
        sl_parcel *parcel = departed;
        departed = parcel->next;
        sl_held_release(&parcel->held);
    }
}
