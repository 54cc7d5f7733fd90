/* Ranges of one spill file that come and go. Slots live inside their owners, so finding room takes
 * no memory, which is just what is short when it is needed. Its owner locks it. */
#ifndef SL_MEMORY_SLOTS_H
#define SL_MEMORY_SLOTS_H

#include "base/link.h"
#include "memory/spill.h"

typedef struct sl_slot {
    sl_link link;
    uint64_t offset, bytes;
} sl_slot;

/* Not moved once initialised. */
typedef struct sl_slots {
    sl_spill *spill;
    sl_extent file; /* open while there are slots; read and written without the lock */
    sl_link taken;  /* by offset */
    sl_link *rover; /* the search for a gap goes on after this one */
    uint64_t taken_bytes;
} sl_slots;

void sl_slots_init(sl_slots *slots, sl_spill *spill);

/* Fails only if the file cannot be made. The disk's space is claimed by writing. */
sl_status sl_slots_take(sl_slots *slots, sl_slot *slot, size_t bytes);
void sl_slots_give(sl_slots *slots, sl_slot *slot);

/* Hands a slot's range to another owner. */
void sl_slots_move(sl_slots *slots, sl_slot *from, sl_slot *to);

#endif
