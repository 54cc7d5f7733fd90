/* If the inputs are at hand, the result is computed first and gets its recipe afterwards, so that
 * nothing is ever relied on. */
#include "channel/calls/shortcut.h"

#include <string.h>

#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "channel/steps/compute.h"

/* The routine of such a call follows from its operator's name and its inputs' forms alone. */
static bool is_plain(const sl_channel *channel, const sl_apply *apply) {
    return apply->input_count <= SL_SHORTCUT_INPUTS && apply->output_count <= 1 &&
           apply->attribute_count == 0 && !apply->domain && !apply->device && !apply->opset &&
           !channel->is_observed && channel->settings.async_level > 0;
}

static sl_shortcut *place_of(sl_channel *channel, const sl_apply *apply, const sl_view *inputs) {
    uint64_t hash = 0;
    for (const char *letter = apply->type; *letter; letter++) {
        hash = hash * 31 + (unsigned char)*letter;
    }
    for (size_t i = 0; i < apply->input_count; i++) {
        hash = hash * 31 + (uintptr_t)inputs[i].form;
    }
    return &channel->cache.shortcuts[(hash * UINT64_C(0x9e3779b97f4a7c15) >> 32) % SL_SHORTCUTS];
}

void sl_shortcut_clear(sl_channel *channel, sl_shortcut *shortcut) {
    sl_routine_release(channel, shortcut->routine);
    for (size_t i = 0; i < SL_SHORTCUT_INPUTS; i++) {
        sl_form_release(channel, shortcut->forms[i]);
    }
    *shortcut = (sl_shortcut){0};
}

void sl_shortcut_offer(sl_channel *channel, const sl_apply *apply, sl_routine *routine,
                       const sl_view *inputs) {
    const sl_op *op = routine->call.op;
    bool can = is_plain(channel, apply) && routine->is_brief && routine->device == 0 &&
               routine->call.input_count == apply->input_count && !routine->work.may_refuse &&
               !op->shape_inputs && !(op->traits & SL_OP_RANDOM);
    for (size_t i = 0; can && i < apply->input_count; i++) {
        can = routine->inputs[i].is_read && !routine->inputs[i].helper;
    }
    if (can) {
        sl_shortcut *shortcut = place_of(channel, apply, inputs);
        sl_shortcut_clear(channel, shortcut);
        shortcut->routine = sl_routine_hold(routine);
        for (size_t i = 0; i < apply->input_count; i++) {
            shortcut->forms[i] = sl_form_hold(inputs[i].form);
        }
    }
}

/* Copies the inputs' views, without holding them. */
static sl_routine *find_routine(sl_channel *channel, const sl_apply *apply, sl_view *inputs) {
    for (size_t i = 0; i < apply->input_count; i++) {
        const sl_view *view = sl_handles_look_up(&channel->handles, apply->inputs[i]);
        if (!view || view->cell->is_size) {
            return NULL;
        }
        inputs[i] = *view;
    }
    const sl_shortcut *shortcut = place_of(channel, apply, inputs);
    sl_routine *routine = shortcut->routine;
    bool matches = routine && routine->call.input_count == apply->input_count;
    for (size_t i = 0; matches && i < apply->input_count; i++) {
        matches = shortcut->forms[i] == inputs[i].form;
    }
    matches = matches && strcmp(routine->call.op->name, apply->type) == 0 &&
              !channel->host.calls->find_operator(channel->host.runtime, "", apply->type);
    return matches ? routine : NULL;
}

static bool are_at_hand(const sl_routine *routine, const sl_view *inputs) {
    bool are = true;
    for (size_t i = 0; i < routine->call.input_count; i++) {
        are = are && inputs[i].cell->host.address;
    }
    return are;
}

static sl_status run(sl_channel *channel, const sl_routine *routine, const sl_view *inputs,
                     void *output) {
    size_t count = routine->call.input_count;
    void *addresses[SL_SHORTCUT_INPUTS + 1];
    for (size_t i = 0; i < count; i++) {
        addresses[i] = inputs[i].cell->host.address + inputs[i].offset;
        sl_cell_touch(channel, inputs[i].cell);
    }
    addresses[count] = output;
    return sl_computation_run_here(&(sl_computation){.routine = routine, .addresses = addresses});
}

/* Leaves the cell empty if getting memory for it has let an input be evicted. */
static sl_status compute(sl_channel *channel, const sl_routine *routine, const sl_view *inputs,
                         sl_cell *cell) {
    sl_room room = {0};
    SL_TRY(sl_room_take(channel, 0, cell->bytes, &room));
    bool runs = are_at_hand(routine, inputs);
    sl_status status = runs ? run(channel, routine, inputs, room.address) : SL_OK;
    if (runs && !status) {
        sl_cell_move_in(channel, cell, 0, room);
    } else {
        sl_room_give(channel, cell->bytes, &room);
    }
    return status;
}

static sl_status make_output(sl_channel *channel, const sl_apply *apply, sl_routine *routine,
                             const sl_view *inputs, sl_view *output) {
    SL_TRY(sl_cell_create(channel, routine->call.outputs[0]->dtype, 0, routine->outputs[0].bytes,
                          &output->cell));
    output->form = sl_form_hold(routine->outputs[0].form);
    SL_TRY(are_at_hand(routine, inputs) ? compute(channel, routine, inputs, output->cell) : SL_OK);
    bool is_made = sl_cell_has_copy(output->cell);
    sl_site site = {routine->call.op->name, apply->file, apply->line, ++channel->calls};
    SL_TRY(sl_recipe_create(channel, routine, &site, inputs, &output->cell));
    return is_made ? SL_OK : sl_commands_issue(channel, SL_COMMAND_COMPUTE, output->cell);
}

bool sl_shortcut_take(sl_channel *channel, const sl_apply *apply, sl_view *output) {
    sl_view inputs[SL_SHORTCUT_INPUTS];
    sl_routine *routine = is_plain(channel, apply) ? find_routine(channel, apply, inputs) : NULL;
    if (!routine) {
        return false;
    }
    sl_routine_hold(routine);
    for (size_t i = 0; i < apply->input_count; i++) {
        inputs[i].cell->holds++;
    }
    sl_status status = make_output(channel, apply, routine, inputs, output);
    if (status) {
        sl_status_release(status);
        sl_view_release(channel, output);
    }
    for (size_t i = 0; i < apply->input_count; i++) {
        sl_cell_release(channel, inputs[i].cell);
    }
    sl_routine_release(channel, routine);
    return output->cell != NULL;
}
