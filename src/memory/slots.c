/* Next fit, over the gaps between the slots. */
#include "memory/slots.h"

#include "base/numbers.h"

/* Slots of this size or more are whole blocks of the disk. */
#define BLOCK_BYTES (4 * SL_KIB)

/* Gaps are worth a search once they are this share of the file. */
enum {
    GAP_SHARE = 4
};

static const sl_slot *slot_of(const sl_link *link) {
    return SL_CONTAINER_OF(link, sl_slot, link);
}

static uint64_t start_after(const sl_slots *slots, const sl_link *link, size_t alignment) {
    return link == &slots->taken
               ? 0
               : sl_round_up(slot_of(link)->offset + slot_of(link)->bytes, alignment);
}

/* The slot, or the list's head, after which there is room. */
static sl_link *find_gap(sl_slots *slots, size_t bytes, size_t alignment) {
    sl_link *last = slots->taken.previous;
    uint64_t end = start_after(slots, last, 1);
    if (end - slots->taken_bytes < sl_size_max(bytes, end / GAP_SHARE)) {
        return last;
    }
    sl_link *link = slots->rover;
    do {
        if (link != last &&
            start_after(slots, link, alignment) + bytes <= slot_of(link->next)->offset) {
            slots->rover = link;
            return link;
        }
        link = link->next;
    } while (link != slots->rover);
    return last;
}

void sl_slots_init(sl_slots *slots, sl_spill *spill) {
    *slots = (sl_slots){.spill = spill, .rover = &slots->taken};
    sl_link_init(&slots->taken);
}

sl_status sl_slots_take(sl_slots *slots, sl_slot *slot, size_t bytes) {
    if (sl_link_is_alone(&slots->taken)) {
        SL_TRY(sl_spill_create(slots->spill, NULL, 0, &slots->file));
        slots->file.bytes = INT64_MAX;
    }
    size_t alignment = bytes < BLOCK_BYTES ? 1 : BLOCK_BYTES;
    slot->bytes = sl_round_up(bytes, alignment);
    sl_link *before = find_gap(slots, slot->bytes, alignment);
    slot->offset = start_after(slots, before, alignment);
    sl_link_insert_before(before->next, &slot->link);
    slots->taken_bytes += slot->bytes;
    return SL_OK;
}

void sl_slots_give(sl_slots *slots, sl_slot *slot) {
    slots->rover = slots->rover == &slot->link ? slot->link.previous : slots->rover;
    slots->taken_bytes -= slot->bytes;
    sl_link_remove(&slot->link);
    if (sl_link_is_alone(&slots->taken)) {
        sl_extent_close(&slots->file);
    }
}

void sl_slots_move(sl_slots *slots, sl_slot *from, sl_slot *to) {
    *to = *from;
    sl_link_insert_before(&from->link, &to->link);
    sl_link_remove(&from->link);
    slots->rover = slots->rover == &from->link ? &to->link : slots->rover;
}
