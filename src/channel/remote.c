/* The thread sleeps until the stream has passed a marker behind the work. */
#include "channel/remote.h"

#include "channel/channel.h"
#include "task/signal.h"

sl_status sl_remote_take_marker(sl_channel *channel, uint32_t device, sl_marker **marker) {
    sl_device *own = &channel->host.places[device]->device;
    sl_channel_unlock(channel);
    sl_status status = sl_marker_take(sl_device_pick_stream(own), marker);
    sl_lock(&channel->lock);
    return status;
}

/* Takes over the result of queueing the work. */
static sl_status await_stream(sl_marker *marker, sl_status status) {
    if (!status) {
        sl_signal reached;
        sl_signal_init(&reached);
        sl_marker_place(marker, &reached.task);
        sl_signal_await(&reached);
        status = marker->status;
        marker->status = SL_OK;
    }
    return sl_status_within(status, "device \"%s\"", marker->stream->device->name);
}

sl_status sl_remote_copy(sl_marker *marker, sl_direction direction, void *to, const void *from,
                         size_t bytes) {
    return await_stream(marker, sl_stream_copy(marker->stream, direction, to, from, bytes));
}

sl_status sl_remote_launch(sl_marker *marker, const sl_operation *operation,
                           void *const *addresses) {
    return await_stream(marker, sl_stream_launch(marker->stream, operation, addresses));
}
