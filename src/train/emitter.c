/* A gradient function's values are handles, which are deleted when it returns. */
#include "train/emitter.h"

#include "channel/channel.h"
#include "ops/gradient.h"

enum {
    STACK_BYTES = 512,
    GRADIENT_OPSET = 23 /* fixed, so that a newer one cannot change what a gradient means */
};

typedef struct unwinder {
    sl_backward backward;
    sl_channel *channel;
    sl_record *record;
    sl_arena *arena;
    SL_LIST(sl_handle) made;
} unwinder;

static unwinder *unwinder_of(const sl_backward *b) {
    return SL_CONTAINER_OF(b, unwinder, backward);
}

/* Takes over the result of making a handle, and the handle. */
static sl_ref keep(unwinder *self, sl_status status, sl_handle handle) {
    status = status ? status : SL_APPEND(self->arena, &self->made, &handle);
    if (status) {
        sl_channel_discard(self->channel, handle);
        sl_backward_fail(&self->backward, status);
    }
    return status ? 0 : handle;
}

/* Gives 0 for an empty view. */
static sl_status alias(sl_channel *channel, const sl_view *view, sl_handle *handle) {
    sl_lock(&channel->lock);
    sl_status status = view->cell ? sl_handles_alias(channel, view, handle) : SL_OK;
    sl_channel_unlock(channel);
    return status;
}

static sl_ref refer_to(unwinder *self, const sl_view *view) {
    sl_handle handle = 0;
    sl_status status = alias(self->channel, view, &handle);
    return keep(self, status, handle);
}

static sl_ref emit_saved(sl_backward *b, size_t operand) {
    unwinder *self = unwinder_of(b);
    assert(self->record->saved[operand].cell); /* the rehearsal asked for it too */
    return refer_to(self, &self->record->saved[operand]);
}

static sl_ref emit_seed(sl_backward *b, size_t output) {
    unwinder *self = unwinder_of(b);
    return refer_to(self, &self->record->variables[output].gradient);
}

static sl_ref emit_put(sl_backward *b, const sl_tensor *tensor, const void *elements) {
    static const sl_put_options on_cpu = {.size = sizeof on_cpu, .device = "cpu"};
    unwinder *self = unwinder_of(b);
    sl_value *value = NULL;
    sl_handle handle = 0;
    sl_status status =
        sl_value_wrap(tensor->dtype, tensor->rank, tensor->dims, NULL, (void *)elements, &value);
    status = status ? status : sl_channel_put(self->channel, value, &on_cpu, &handle);
    sl_value_release(value);
    return keep(self, status, handle);
}

static void emit_issue(sl_backward *b, const sl_issue *issue) {
    unwinder *self = unwinder_of(b);
    const sl_record *record = self->record;
    sl_apply apply = {.type = issue->type,
                      .domain = issue->domain,
                      .opset = issue->domain ? 1 : GRADIENT_OPSET,
                      .inputs = issue->inputs,
                      .input_count = issue->input_count,
                      .output_count = issue->output_count,
                      .attributes = issue->attributes,
                      .attribute_count = issue->attribute_count,
                      .file = record->site.file,
                      .line = record->site.line};
    sl_backward_fail(b,
                     sl_channel_issue(self->channel, &apply,
                                      issue->draws_again ? &record->draw : NULL, issue->outputs));
    for (size_t i = 0; i < issue->output_count; i++) {
        issue->outputs[i] = keep(self, SL_OK, issue->outputs[i]);
    }
}

static sl_status store(sl_channel *channel, sl_variable *variable, sl_handle sum) {
    sl_lock(&channel->lock);
    sl_view view = {0};
    sl_status status = sl_handles_copy(&channel->handles, sum, &view);
    if (!status) {
        sl_view_release(channel, &variable->gradient);
        variable->gradient = view;
        if (sl_variable_is_parameter(variable)) { /* or dropping it would hold the whole step */
            sl_cell_make_final(channel, view.cell);
        }
    }
    sl_channel_unlock(channel);
    return status;
}

sl_status sl_variable_accumulate(sl_channel *channel, sl_variable *variable, sl_handle addend,
                                 const sl_site *site) {
    sl_handle sum = 0;
    SL_TRY(alias(channel, &variable->gradient, &sum));
    sl_apply add = {.type = "Add",
                    .inputs = (sl_handle[]){sum, addend},
                    .input_count = 2,
                    .update = true,
                    .file = site ? site->file : NULL,
                    .line = site ? site->line : 0};
    sl_status status = sum ? sl_channel_issue(channel, &add, NULL, &sum) : SL_OK;
    status = status ? status : store(channel, variable, sum ? sum : addend);
    sl_channel_discard(channel, sum);
    return status;
}

/* A mistake in a gradient function could otherwise be hidden by broadcasting. */
static sl_status check_gradient(sl_channel *channel, sl_handle gradient, const sl_tensor *input) {
    sl_lock(&channel->lock);
    sl_view *view = NULL;
    sl_status status = sl_handles_find(&channel->handles, gradient, &view);
    const sl_tensor *given = !status && view->form ? &view->form->tensor : input;
    if (given->dtype != input->dtype || !sl_tensor_same_dims(given, input)) {
        status = sl_fail(SL_CODE_UNSUPPORTED, "it came out as %s, for an input of %s",
                         sl_tensor_text(given).text, sl_tensor_text(input).text);
    }
    sl_channel_unlock(channel);
    return status;
}

static void emit_give(sl_backward *b, size_t input, sl_ref gradient) {
    unwinder *self = unwinder_of(b);
    const sl_tensor *tensor = b->call->inputs[input];
    gradient = gradient ? gradient : sl_ref_zeros(b, tensor);
    if (!b->error) {
        b->error = check_gradient(self->channel, gradient, tensor);
    }
    if (!b->error) {
        b->error = sl_variable_accumulate(self->channel, self->record->sources[input], gradient,
                                          &self->record->site);
    }
}

static bool is_wanted(const sl_backward *b, size_t input) {
    return unwinder_of(b)->record->sources[input] != NULL;
}

sl_status sl_record_unwind(sl_channel *channel, sl_record *record) {
    static const sl_emitter emitter = {emit_saved, emit_seed, emit_put,
                                       emit_issue, emit_give, is_wanted};
    SL_STACK_ARENA(arena, STACK_BYTES);
    const sl_call *call = &record->routine->call;
    unwinder self = {.backward = {.call = call, .emitter = &emitter},
                     .channel = channel,
                     .record = record,
                     .arena = &arena};
    call->op->gradient(&self.backward);
    for (size_t i = 0; i < self.made.count; i++) {
        sl_channel_discard(channel, self.made.items[i]);
    }
    sl_arena_clear(&arena);
    return sl_site_blame(&record->site, sl_status_within(self.backward.error, "its gradient"));
}
