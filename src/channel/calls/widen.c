/* Issues the parts through the public calls, so each is evicted and recomputed like any other. */
#include "channel/calls/widen.h"

#include <string.h>

#include "channel/channel.h"

void sl_widening_describe(const sl_call *call, sl_widening *widening) {
    for (size_t i = 0; i < call->input_count; i++) {
        widening->inputs |= (uint32_t)sl_call_widens(call, i) << i;
    }
    for (size_t i = 0; i < call->output_count; i++) {
        widening->outputs[i] = call->outputs[i]->dtype;
    }
}

static sl_status cast(sl_channel *channel, const sl_apply *site, sl_handle input, sl_dtype to,
                      bool update, sl_handle *output) {
    sl_attribute_spec attribute = {.name = "to", .kind = SL_SPEC_INT, .integer = to};
    sl_apply apply = {.size = sizeof apply,
                      .type = "Cast",
                      .inputs = &input,
                      .input_count = 1,
                      .attributes = &attribute,
                      .attribute_count = 1,
                      .update = update,
                      .file = site->file,
                      .line = site->line};
    return sl_channel_apply(channel, &apply, output);
}

static void delete_all(sl_channel *channel, const sl_handle *handles, size_t count) {
    for (size_t i = 0; i < count; i++) {
        sl_channel_discard(channel, handles[i]);
    }
}

static sl_status apply_in_float32(sl_channel *channel, const sl_apply *apply, uint32_t widened,
                                  sl_handle *results) {
    sl_handle casts[SL_MOST_WIDENED] = {0};
    sl_handle inputs[SL_MOST_WIDENED] = {0};
    sl_status status = SL_OK;
    for (size_t i = 0; !status && i < apply->input_count; i++) {
        if (widened >> i & 1) {
            status = cast(channel, apply, apply->inputs[i], SL_FLOAT32, false, &casts[i]);
        }
        inputs[i] = casts[i] ? casts[i] : apply->inputs[i];
    }
    sl_apply wide = *apply;
    wide.size = sizeof wide;
    wide.inputs = inputs;
    wide.update = false;
    status = status ? status : sl_channel_apply(channel, &wide, results);
    delete_all(channel, casts, apply->input_count);
    return status;
}

sl_status sl_widening_apply(sl_channel *channel, const sl_apply *apply, const sl_widening *widening,
                            sl_handle *outputs) {
    size_t count = sl_size_max(apply->output_count, 1);
    sl_handle results[SL_MOST_WIDENED] = {0};
    sl_handle made[SL_MOST_WIDENED] = {0};
    sl_status status = apply_in_float32(channel, apply, widening->inputs, results);
    for (size_t i = 0; !status && i < count; i++) {
        status = cast(channel, apply, results[i], widening->outputs[i], apply->update,
                      apply->update ? &outputs[i] : &made[i]);
    }
    delete_all(channel, results, count);
    if (status) {
        delete_all(channel, made, count);
    } else if (!apply->update) {
        memcpy(outputs, made, count * sizeof *made);
    }
    return status;
}
