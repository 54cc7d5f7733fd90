/* A copy is made in three moves: take the memory, mark the cell busy, and copy without the lock.
 * The memory comes first, so that whoever waits for a busy cell is not waiting for memory. */
#include "channel/cells/levels.h"

#include "channel/channel.h"
#include "channel/remote.h"

static bool takes_up(const sl_room *room) {
    return room->address && !sl_room_is_foreign(room);
}

static void list_if_resident(sl_channel *channel, sl_cell *cell) {
    sl_link_remove(&cell->link);
    if (!cell->is_constant && (takes_up(&cell->host) || takes_up(&cell->remote))) {
        sl_link_insert_before(&channel->residents, &cell->link);
    }
}

void sl_cell_touch(sl_channel *channel, sl_cell *cell) {
    cell->last_use = ++channel->clock;
    list_if_resident(channel, cell);
}

void sl_cell_move_in(sl_channel *channel, sl_cell *cell, uint32_t device, sl_room room) {
    *sl_cell_room(cell, device) = room;
    sl_cell_touch(channel, cell);
    if (cell->relies) {
        sl_cell_settle(channel, cell);
    }
}

static void move_out(sl_channel *channel, sl_cell *cell, uint32_t device) {
    sl_room_give(channel, cell->bytes, sl_cell_room(cell, device));
    if (!cell->host.address && !cell->remote.address && !cell->ghost_bytes) {
        sl_link_remove(&cell->link);
    }
}

void sl_cell_keep_only_host(sl_channel *channel, sl_cell *cell) {
    sl_room_give(channel, cell->bytes, &cell->remote);
    if (cell->is_filed) {
        sl_slots_give(&channel->slots, &cell->slot);
        cell->is_filed = false;
    }
}

void sl_cell_clear(sl_channel *channel, sl_cell *cell) {
    sl_cell_keep_only_host(channel, cell);
    move_out(channel, cell, 0);
}

void sl_channel_begin_copying(sl_channel *channel) {
    channel->copiers++;
}

void sl_channel_end_copying(sl_channel *channel) {
    channel->copiers--;
    sl_wake_all(&channel->changed);
}

static void begin_move(sl_channel *channel, sl_cell *cell, sl_observed *span, const char *type) {
    cell->is_busy = true;
    sl_channel_begin_copying(channel);
    sl_channel_begin_span(channel, span, type, "eviction", 0);
    sl_channel_unlock(channel);
}

static void end_move(sl_channel *channel, sl_cell *cell, const sl_observed *span) {
    sl_lock(&channel->lock);
    sl_channel_end_span(channel, span);
    cell->is_busy = false;
    sl_channel_end_copying(channel);
}

static void await_quiet(sl_channel *channel, const sl_cell *cell) {
    while (cell->is_busy) {
        sl_wait(&channel->changed, &channel->lock, SL_NEVER);
    }
}

/* From the nearest copy. For a device that is the host's, which is pinned. There is no marker if
 * the file was the nearest, and the file's copy of a wanted cell stays. */
static sl_status fill(sl_channel *channel, sl_cell *cell, uint32_t device, sl_marker *marker,
                      char *to) {
    const char *from = device ? cell->host.address : marker ? cell->remote.address : NULL;
    bool goes_up = device || !from;
    sl_observed span;
    begin_move(channel, cell, &span, !goes_up ? "Download" : device ? "Upload" : "SwapIn");
    sl_status status =
        from ? sl_remote_copy(marker, device ? SL_HOST_TO_DEVICE : SL_DEVICE_TO_HOST, to, from,
                              cell->bytes)
             : sl_extent_read(&channel->slots.file, cell->slot.offset, to, cell->bytes);
    end_move(channel, cell, &span);
    channel->host.counts->swapped_in += !status && goes_up;
    return status;
}

static sl_status bring(sl_channel *channel, sl_cell *cell, uint32_t device) {
    sl_room room = {0};
    sl_marker *marker = NULL;
    SL_TRY(sl_room_take(channel, device, cell->bytes, &room));
    bool reads_file = !device && cell->is_filed && !cell->remote.address;
    sl_status status = reads_file ? SL_OK : sl_remote_take_marker(channel, cell->device, &marker);
    await_quiet(channel, cell);
    bool is_missing = !sl_cell_room(cell, device)->address; /* or another thread has been first */
    status = !status && is_missing ? fill(channel, cell, device, marker, room.address) : status;
    sl_marker_return(marker);
    if (is_missing && !status) {
        sl_cell_move_in(channel, cell, device, room);
    } else {
        sl_room_give(channel, cell->bytes, &room);
    }
    return status;
}

static sl_status upload(sl_channel *channel, sl_cell *cell) {
    SL_TRY(sl_cell_pin(channel, cell, 0));
    sl_status status = bring(channel, cell, cell->device);
    cell->pins--;
    if (!status && sl_cell_can_leave(cell, 0)) {
        move_out(channel, cell, 0);
    }
    return status;
}

sl_status sl_cell_pin(sl_channel *channel, sl_cell *cell, uint32_t device) {
    assert(cell->wants > 0 && sl_cell_has_copy(cell));
    if (!sl_cell_room(cell, device)->address) {
        SL_TRY(device ? upload(channel, cell) : bring(channel, cell, 0));
    }
    cell->pins++;
    sl_cell_touch(channel, cell);
    return SL_OK;
}

static sl_status write_to_slot(sl_channel *channel, sl_cell *cell) {
    SL_TRY(sl_slots_take(&channel->slots, &cell->slot, cell->bytes));
    sl_observed span;
    begin_move(channel, cell, &span, "SwapOut");
    sl_status status =
        sl_extent_write(&channel->slots.file, cell->slot.offset, cell->host.address, cell->bytes);
    end_move(channel, cell, &span);
    cell->is_filed = !status;
    if (status) {
        sl_slots_give(&channel->slots, &cell->slot);
    }
    return status;
}

sl_status sl_cell_file(sl_channel *channel, sl_cell *cell) {
    await_quiet(channel, cell);
    if (cell->is_filed) {
        return SL_OK;
    }
    sl_status status = write_to_slot(channel, cell);
    sl_status_release(channel->spill_failure);
    channel->spill_failure = sl_status_copy(status);
    return status;
}

bool sl_cell_can_leave(sl_cell *cell, uint32_t device) {
    return (!device || device == cell->device) && takes_up(sl_cell_room(cell, device)) &&
           !cell->is_constant && cell->pins == 0 && !cell->is_busy;
}

static sl_status copy_down(sl_channel *channel, sl_cell *cell, uint32_t device) {
    if (device == 0) {
        return cell->remote.address ? SL_OK : sl_cell_file(channel, cell);
    }
    return cell->host.address || cell->is_filed ? SL_OK : bring(channel, cell, 0);
}

sl_status sl_cell_swap_out(sl_channel *channel, sl_cell *cell, uint32_t device) {
    cell->holds++;
    cell->wants++;
    sl_status status = copy_down(channel, cell, device);
    if (!status && sl_cell_can_leave(cell, device)) {
        move_out(channel, cell, device);
        channel->host.counts->swapped_out++;
    }
    cell->wants--;
    sl_cell_release(channel, cell);
    return status;
}

sl_droppable sl_cell_droppable(const sl_channel *channel, const sl_cell *cell) {
    if (!cell->recipe || cell->recipe->is_final) {
        return SL_NOT_DROPPABLE;
    }
    return cell->recomputes < channel->settings.max_recomputes ? SL_DROPPABLE : SL_PAST_ITS_CAP;
}

bool sl_cell_is_in_use(const sl_cell *cell) {
    return cell->pins > 0 || cell->wants > 0 || cell->is_busy;
}

void sl_cell_drop(sl_channel *channel, sl_cell *cell) {
    if (!sl_cell_has_copy(cell) || sl_cell_is_in_use(cell)) {
        return;
    }
    sl_cell_clear(channel, cell);
    sl_cell_settle(channel, cell);
    channel->host.counts->dropped++;
    sl_observed span;
    sl_channel_begin_span(channel, &span, "Drop", "eviction", 0);
    sl_channel_end_span(channel, &span);
}
