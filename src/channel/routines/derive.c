/* A view is only another description of its input's cell. A helper is a recipe like any other, but
 * no command is queued for it: it runs when its result is missed. */
#include "channel/routines/derive.h"

#include "channel/channel.h"

enum {
    STACK_BYTES = 512
};

static sl_status apply_helper(sl_channel *channel, const sl_derivation *outer, size_t input) {
    sl_view result = {0};
    sl_derivation inner = {.routine = outer->routine->inputs[input].helper,
                           .site = outer->site,
                           .inputs = &outer->inputs[input],
                           .outputs = &result};
    sl_status status = sl_derive(channel, &inner);
    sl_view_release(channel, inner.inputs);
    *inner.inputs = result;
    return status;
}

static sl_status make_cells(sl_channel *channel, const sl_derivation *derivation, sl_arena *arena) {
    sl_routine *routine = derivation->routine;
    sl_cell **cells = NULL;
    SL_TRY(SL_NEW(arena, cells, routine->call.output_count));
    for (size_t i = 0; i < routine->call.output_count; i++) {
        SL_TRY(sl_cell_create(channel, routine->call.outputs[i]->dtype, routine->device,
                              routine->outputs[i].bytes, &cells[i]));
        derivation->outputs[i] = (sl_view){cells[i], sl_form_hold(routine->outputs[i].form), 0};
    }
    SL_TRY(sl_recipe_create(channel, routine, &derivation->site, derivation->inputs, cells));
    cells[0]->recipe->draw = derivation->draw;
    return SL_OK;
}

sl_status sl_derive(sl_channel *channel, const sl_derivation *derivation) {
    const sl_routine *routine = derivation->routine;
    for (size_t i = 0; i < routine->call.input_count; i++) {
        SL_TRY(routine->inputs[i].helper ? apply_helper(channel, derivation, i) : SL_OK);
    }
    if (routine->kind != SL_ROUTINE_VIEW) {
        SL_STACK_ARENA(arena, STACK_BYTES);
        sl_status status = make_cells(channel, derivation, &arena);
        sl_arena_clear(&arena);
        return status;
    }
    const sl_view *source = &derivation->inputs[0];
    for (size_t i = 0; i < routine->call.output_count; i++) {
        source->cell->holds++; // NOLINT(*NullDereference): a helper always has an output
        derivation->outputs[i] = (sl_view){source->cell, sl_form_hold(routine->outputs[i].form),
                                           source->offset + routine->outputs[i].offset};
    }
    return SL_OK;
}
