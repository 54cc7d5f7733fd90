/* A channel's settings, and its random state. */
#include <string.h>

#include "base/options.h"
#include "channel/channel.h"

sl_status sl_channel_get_settings(sl_channel *channel, sl_channel_settings *settings) {
    if (!settings) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no place for the settings");
    }
    SL_TRY(sl_channel_enter(channel, SL_TO_LOOK));
    sl_channel_settings all = channel->settings;
    sl_channel_leave(channel);
    all.size = settings->size;
    memcpy(settings, &all, sl_size_min(all.size, sizeof all));
    return SL_OK;
}

sl_status sl_channel_set_settings(sl_channel *channel, const sl_channel_settings *settings) {
    sl_channel_settings all;
    SL_TRY(sl_options_read(&all, sizeof all, settings));
    if (!settings || all.async_level < 0 || all.async_level > 2) {
        return sl_fail(SL_CODE_ARGUMENT, "`async_level` must be 0, 1 or 2");
    }
    SL_TRY(sl_channel_enter(channel, SL_TO_LOOK));
    memcpy(&channel->settings, &all, sl_size_min(all.size, sizeof all));
    sl_channel_leave(channel);
    return SL_OK;
}

sl_status sl_channel_get_random(sl_channel *channel, sl_random_state *state) {
    if (!state) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no place for the state");
    }
    SL_TRY(sl_channel_enter(channel, SL_TO_LOOK));
    *state = (sl_random_state){channel->seed, channel->draws};
    sl_channel_leave(channel);
    return SL_OK;
}

sl_status sl_channel_set_random(sl_channel *channel, sl_random_state state) {
    SL_TRY(sl_channel_enter(channel, SL_TO_LOOK));
    channel->seed = state.seed;
    channel->draws = state.draws;
    sl_channel_leave(channel);
    return SL_OK;
}
