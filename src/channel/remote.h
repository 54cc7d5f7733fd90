/* Work on a device other than the CPU: queued on one of its streams, and waited for. */
#ifndef SL_CHANNEL_REMOTE_H
#define SL_CHANNEL_REMOTE_H

#include "channel/host.h"

/* A marker on one of the device's streams. Taking it may need memory on the host; using it does
 * not. Unlocks. */
sl_status sl_remote_take_marker(sl_channel *channel, uint32_t device, sl_marker **marker);

/* Without the lock. */
sl_status sl_remote_copy(sl_marker *marker, sl_direction direction, void *to, const void *from,
                         size_t bytes);
sl_status sl_remote_launch(sl_marker *marker, const sl_operation *operation,
                           void *const *addresses);

#endif
