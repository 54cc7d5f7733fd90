/* How a channel gets memory: in its turn among runs, loads and other channels.
 *
 * An attempt that is refused is run again, until nobody else has memory that they will give back.
 * So it must hold no cell in memory before, and leave nothing behind if it fails. */
#ifndef SL_CHANNEL_TURN_H
#define SL_CHANNEL_TURN_H

#include "memory/heap.h"
#include "sluice/channel.h"

/* Both may unlock. The attempt is run with the lock by the first, and without it by the second. */
sl_status sl_channel_attempt(sl_channel *channel, sl_attempt *attempt, void *context);
sl_status sl_channel_attempt_unlocked(sl_channel *channel, sl_attempt *attempt, void *context);

/* The second of those, for a caller that has not entered the channel. */
sl_status sl_channel_enter_and_attempt(sl_channel *channel, sl_attempt *attempt, void *context);

/* May unlock. `pointer` is the address of a pointer of any type. */
sl_status sl_channel_allocate(sl_channel *channel, sl_allocator *source, size_t bytes,
                              void *pointer);

#endif
