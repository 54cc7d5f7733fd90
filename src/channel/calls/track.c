/* Joins calls to the tape. */
#include "channel/calls/track.h"

#include "channel/channel.h"

static sl_variable *variable_of(sl_channel *channel, sl_handle handle) {
    sl_variable **place = sl_handles_variable(&channel->handles, handle);
    return place ? *place : NULL;
}

sl_status sl_track_decide(sl_channel *channel, const sl_apply *apply, const sl_handle *outputs,
                          bool *is_tracked) {
    *is_tracked = false;
    if (channel->tape.count == 0 || !sl_tape_is_recording()) {
        return SL_OK;
    }
    for (size_t i = 0; apply->update && i < sl_size_max(apply->output_count, 1); i++) {
        if (sl_variable_is_parameter(variable_of(channel, outputs[i]))) {
            return sl_fail(SL_CODE_ARGUMENT, "a parameter can be updated only while gradients are "
                                             "not recorded, as under no_grad");
        }
    }
    for (size_t i = 0; i < apply->input_count; i++) {
        *is_tracked = *is_tracked || variable_of(channel, apply->inputs[i]);
    }
    return SL_OK;
}

void sl_track_result(sl_channel *channel, sl_handle handle, sl_variable *variable) {
    if (channel->tape.count == 0) {
        return;
    }
    sl_variable **place = sl_handles_variable(&channel->handles, handle);
    sl_variable *old = *place;
    if (!sl_variable_is_parameter(old)) {
        *place = sl_variable_hold(variable);
        sl_variable_release(channel, old);
    }
}
