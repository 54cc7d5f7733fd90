/* Issuing an operator. Unless there is a shortcut, the call becomes an order, the order a routine,
 * and the routine cells and a recipe; those are queued or computed, and then get handles. */
#include "base/options.h"
#include "channel/calls/order.h"
#include "channel/calls/track.h"
#include "channel/calls/widen.h"
#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "channel/routines/derive.h"
#include "channel/steps/restore.h"
#include "channel/steps/step.h"
#include "channel/tape/rehearsal.h"

enum {
    STACK_BYTES = 1024 /* for the tables of a call with a dozen inputs, or a few attributes */
};

typedef struct issuer {
    sl_channel *channel;
    const sl_apply *apply;
    sl_arena *arena;
    sl_order order;
    sl_derivation derivation;
    sl_widening *widening;
    const uint64_t *draw; /* NULL for a new one */

    bool is_tracked;
    sl_variable **sources; /* if so: for each input, held */
    sl_record *record;
} issuer;

/* The type that an output would have had, as nearly as can be told. */
static sl_dtype type_after_failure(const issuer *self, size_t output) {
    const sl_routine *routine = self->derivation.routine;
    const sl_cell *first = self->order.input_count ? self->derivation.inputs[0].cell : NULL;
    return routine ? routine->call.outputs[output]->dtype : first ? first->dtype : SL_FLOAT32;
}

/* Takes over the caller's error, and makes outputs that carry it. */
static sl_status fail_outputs(issuer *self, sl_status error) {
    sl_channel *channel = self->channel;
    self->order.types_only = true;
    sl_status_release(sl_cache_find_routine(channel, &self->order, &self->derivation.routine));
    sl_failure *failure = sl_failure_create(&channel->failures, &self->derivation.site, error);
    sl_status status = SL_OK;
    for (size_t i = 0; !status && i < self->order.output_count; i++) {
        sl_cell **cell = &self->derivation.outputs[i].cell;
        status = sl_cell_create(channel, type_after_failure(self, i), self->order.device, 0, cell);
        if (!status) {
            sl_cell_fail(channel, *cell, failure);
        }
    }
    sl_failure_release(failure);
    return status;
}

/* Arithmetic on shapes is done at once, so that the shapes which follow from it are known. */
static bool makes_sizes(const issuer *self) {
    const sl_routine *routine = self->derivation.routine;
    uint32_t traits = routine->call.op->traits;
    if (routine->kind != SL_ROUTINE_COMPUTE || routine->device != 0 || (traits & SL_OP_RANDOM)) {
        return false;
    }
    bool from_sizes = traits & SL_OP_SHAPE_ONLY;
    for (size_t i = 0; i < routine->call.input_count; i++) {
        const sl_cell *cell = routine->inputs[i].is_read ? self->derivation.inputs[i].cell : NULL;
        if (cell && !cell->is_constant) {
            return false;
        }
        from_sizes = from_sizes || (cell && cell->is_size);
    }
    for (size_t i = 0; from_sizes && i < routine->call.output_count; i++) {
        from_sizes = routine->outputs[i].bytes <= SL_LARGEST_CONSTANT;
    }
    return from_sizes;
}

static sl_status compute_sizes(sl_channel *channel, sl_cell *cell) {
    SL_TRY(sl_cell_restore(channel, cell));
    if (cell->host.address) {
        cell->is_constant = cell->is_size = true;
        sl_cell_touch(channel, cell);
        sl_cell_lose_recipe(channel, cell);
    }
    return SL_OK;
}

static sl_status start(sl_channel *channel, sl_cell *cell) {
    sl_cell_recipe *recipe = cell->recipe;
    if (cell->ticket || !recipe || recipe->has_run) { /* a view, or an output that has been made */
        return SL_OK;
    }
    if (!recipe->is_queued && sl_step_is_brief(channel, recipe)) {
        return sl_step_run(channel, recipe);
    }
    recipe->is_queued = true;
    return sl_commands_issue(channel, SL_COMMAND_COMPUTE, cell);
}

static sl_status derive_and_record(issuer *self) {
    sl_derivation *derivation = &self->derivation;
    if (self->is_tracked) {
        SL_TRY(sl_tape_record(self->channel, derivation->routine, self->sources, &self->record));
    }
    if (!self->record) {
        return sl_derive(self->channel, derivation);
    }
    self->record->site = derivation->site;
    self->record->draw = derivation->draw;
    sl_record_save_inputs(self->record, derivation->inputs);
    SL_TRY(sl_derive(self->channel, derivation));
    sl_record_save_outputs(self->record, derivation->outputs);
    return SL_OK;
}

static sl_status issue(issuer *self, int level) {
    sl_channel *channel = self->channel;
    sl_derivation *derivation = &self->derivation;
    sl_status error = sl_order_add_attributes(self->apply, self->arena, &self->order);
    error = error ? error : sl_cache_find_routine(channel, &self->order, &derivation->routine);
    if (error) {
        return level == 2 ? fail_outputs(self, error) : sl_site_blame(&derivation->site, error);
    }
    if (derivation->routine->widens) {
        sl_widening_describe(&derivation->routine->call, self->widening);
        return SL_OK;
    }
    if (self->order.op->traits & SL_OP_RANDOM) {
        derivation->draw = self->draw
                               ? *self->draw
                               : channel->seed * UINT64_C(0x9e3779b97f4a7c15) + channel->draws++;
    }
    sl_shortcut_offer(channel, self->apply, derivation->routine, derivation->inputs);
    bool is_sizes = makes_sizes(self);
    SL_TRY(derive_and_record(self));
    for (size_t i = 0; i < self->order.output_count; i++) {
        SL_TRY((is_sizes ? compute_sizes : start)(channel, derivation->outputs[i].cell));
    }
    return SL_OK;
}

/* Reports what the level says that the call must, waiting for it if inference could not tell. */
static sl_status check_outputs(issuer *self, int level) {
    sl_channel *channel = self->channel;
    const sl_routine *routine = self->derivation.routine;
    if (level == 2 ||
        (level == 1 && routine->kind != SL_ROUTINE_DEFERRED && !routine->work.may_refuse)) {
        return SL_OK;
    }
    for (size_t i = 0; i < self->order.output_count; i++) {
        const sl_cell *cell = self->derivation.outputs[i].cell;
        sl_commands_await(channel, cell->ticket, SL_NEVER);
        if (cell->failure && (level == 0 || sl_failure_is_callers(cell->failure))) {
            return sl_failure_report(&channel->failures, cell->failure);
        }
    }
    return SL_OK;
}

/* Leaves in `results` the views that the caller is to release. */
static sl_status hand_over(sl_channel *channel, const sl_apply *apply, sl_view *results,
                           sl_record *record, sl_handle *outputs) {
    sl_handles *handles = &channel->handles;
    size_t count = sl_size_max(apply->output_count, 1);
    SL_TRY(apply->update ? SL_OK : sl_handles_reserve(channel, count));
    for (size_t i = 0; i < count; i++) {
        if (apply->update) {
            sl_view *target = NULL; /* another thread may have deleted it */
            SL_TRY(sl_handles_find(handles, outputs[i], &target));
            sl_view old = *target;
            *target = results[i];
            results[i] = old;
        } else {
            outputs[i] = sl_handles_add(handles, &results[i]);
        }
        sl_track_result(channel, outputs[i], sl_record_variable(record, i));
    }
    return SL_OK;
}

/* What is checked here is reported at every level. */
static sl_status take_order(issuer *self, const sl_handle *outputs) {
    sl_order *order = &self->order;
    sl_derivation *derivation = &self->derivation;
    for (size_t i = 0; self->apply->update && i < order->output_count; i++) {
        sl_view *target = NULL;
        SL_TRY(sl_handles_find(&self->channel->handles, outputs[i], &target));
    }
    SL_TRY(SL_NEW(self->arena, derivation->inputs, order->input_count + order->output_count));
    derivation->outputs = derivation->inputs + order->input_count;
    SL_TRY(self->is_tracked ? SL_NEW(self->arena, self->sources, order->input_count) : SL_OK);
    return sl_order_take(self->channel, self->apply, self->arena, order, derivation->inputs,
                         self->sources);
}

static sl_status run_call(issuer *self, sl_handle *outputs) {
    sl_channel *channel = self->channel;
    sl_derivation *derivation = &self->derivation;
    const char *name = self->order.op->name;
    derivation->site = (sl_site){name, self->apply->file, self->apply->line, ++channel->calls};
    sl_observed span;
    sl_channel_begin_span(channel, &span, name, "call", 0);
    int level = channel->settings.async_level;
    sl_status status = issue(self, level);
    /* Before any wait, so that the worker may reuse them. */
    sl_views_release(channel, derivation->inputs, self->order.input_count);
    if (!status && !self->widening->inputs) {
        status = check_outputs(self, level);
        status = status
                     ? status
                     : hand_over(channel, self->apply, derivation->outputs, self->record, outputs);
    }
    sl_views_release(channel, derivation->outputs, self->order.output_count);
    sl_channel_end_span(channel, &span);
    return status;
}

/* Issues nothing if it fills in `widening`. */
static sl_status take_long_way(issuer self, sl_handle *outputs) {
    SL_STACK_ARENA(arena, STACK_BYTES);
    sl_channel *channel = self.channel;
    size_t input_count = self.apply->input_count;
    self.arena = &arena;
    self.order.input_count = input_count;
    self.order.output_count = sl_size_max(self.apply->output_count, 1);
    sl_status status = take_order(&self, outputs);
    if (status) {
        sl_views_release(channel, self.derivation.inputs, input_count);
    } else {
        status = run_call(&self, outputs);
    }
    for (size_t i = 0; self.sources && i < input_count; i++) {
        sl_variable_release(channel, self.sources[i]);
    }
    sl_record_release(channel, self.record);
    sl_routine_release(channel, self.derivation.routine);
    sl_arena_clear(&arena);
    return status;
}

sl_status sl_channel_issue(sl_channel *channel, const sl_apply *apply, const uint64_t *draw,
                           sl_handle *outputs) {
    SL_TRY(sl_channel_enter(channel, SL_TO_ISSUE));
    sl_view result = {0};
    sl_widening widening; /* no initialiser: most of it stays unused */
    widening.inputs = 0;
    bool is_tracked = false;
    sl_status status = sl_track_decide(channel, apply, outputs, &is_tracked);
    if (!status && !is_tracked && sl_shortcut_take(channel, apply, &result)) {
        status = hand_over(channel, apply, &result, NULL, outputs);
    } else if (!status) {
        status = take_long_way((issuer){.channel = channel,
                                        .apply = apply,
                                        .widening = &widening,
                                        .draw = draw,
                                        .is_tracked = is_tracked},
                               outputs);
    }
    sl_view_release(channel, &result);
    sl_channel_leave(channel);
    return widening.inputs ? sl_widening_apply(channel, apply, &widening, outputs) : status;
}

sl_status sl_channel_apply(sl_channel *channel, const sl_apply *given, sl_handle *outputs) {
    sl_apply apply;
    SL_TRY(sl_options_read(&apply, sizeof apply, given));
    if (!apply.type || !outputs || (apply.input_count && !apply.inputs)) {
        return sl_fail(SL_CODE_ARGUMENT, "applying needs an operator, its inputs and a place for "
                                         "its outputs");
    }
    if (apply.input_count > SL_VARIADIC || apply.output_count > SL_VARIADIC) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "an operator has at most %d inputs, and as many outputs", SL_VARIADIC);
    }
    SL_TRY(apply.device ? sl_channel_reach(channel, apply.device) : SL_OK);
    return sl_channel_issue(channel, &apply, NULL, outputs);
}
