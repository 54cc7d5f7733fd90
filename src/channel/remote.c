/* The thread sleeps until the stream has passed a marker behind the work. */
#include "channel/remote.h"

#include "channel/channel.h"
#include "task/signal.h"

sl_status sl_remote_take_marker(sl_channel *channel, uint32_t device, sl_marker **marker) {
    return sl_marker_take(sl_device_pick_stream(&channel->host.places[device]->device), marker);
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

sl_status sl_remote_launch(sl_channel *channel, uint32_t device, const sl_operation *operation,
                           void *const *addresses) {
    sl_marker *marker = NULL;
    SL_TRY(sl_remote_take_marker(channel, device, &marker));
    sl_status status = await_stream(marker, sl_stream_launch(marker->stream, operation, addresses));
    sl_marker_return(marker);
    return status;
}
