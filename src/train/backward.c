/* Unwinds the tape, newest record first, which puts every reader before what it read. */
#include "base/options.h"
#include "channel/channel.h"
#include "channel/tape/rehearsal.h"
#include "ops/operands.h"
#include "sluice/gradient.h"
#include "train/emitter.h"

static size_t mark(sl_variable *variable) {
    bool is_new = variable && !sl_variable_is_parameter(variable) && !variable->record->is_due;
    if (is_new) {
        variable->record->is_due = true;
        variable->record->references++;
    }
    return is_new;
}

/* Lists and references the records that a variable rests on. */
static sl_record *list_due(sl_variable *root) {
    sl_record *first = NULL;
    sl_record **end = &first;
    sl_link *link = &root->record->link;
    for (size_t unlisted = mark(root); unlisted > 0; link = link->previous) {
        sl_record *record = SL_CONTAINER_OF(link, sl_record, link);
        if (record->is_due) {
            for (size_t i = 0; i < record->routine->call.input_count; i++) {
                unlisted += mark(record->sources[i]);
            }
            unlisted--;
            record->next = NULL;
            *end = record;
            end = &record->next;
        }
    }
    return first;
}

/* Takes the first record off the list. */
static void retire(sl_channel *channel, sl_record **due, bool spends) {
    sl_record *record = *due;
    *due = record->next;
    record->is_due = false;
    for (size_t i = 0; i < record->routine->call.output_count; i++) {
        sl_view_release(channel, &record->variables[i].gradient);
    }
    if (spends) {
        sl_record_spend(channel, record);
    }
    sl_record_release(channel, record);
}

/* With the lock, which it lets go to issue. No other thread is unwinding. */
static sl_status unwind(sl_channel *channel, sl_variable *root,
                        const sl_backward_options *options) {
    sl_record *due = list_due(root);
    sl_status status = SL_OK;
    for (sl_record *record = due; !status && record; record = record->next) {
        status = sl_record_check(record);
    }
    if (!status) {
        sl_channel_unlock(channel);
        status = sl_variable_accumulate(channel, root, options->gradient, NULL);
        sl_lock(&channel->lock);
    }
    while (due) {
        if (!status) {
            sl_channel_unlock(channel);
            status = sl_record_unwind(channel, due);
            sl_lock(&channel->lock);
        }
        retire(channel, &due, !status && !options->retain_graph);
    }
    return status;
}

static sl_status unwind_alone(sl_channel *channel, sl_handle tensor,
                              const sl_backward_options *options) {
    while (channel->tape.is_unwinding) {
        sl_wait(&channel->changed, &channel->lock, SL_NEVER);
    }
    sl_view *view = NULL;
    SL_TRY(sl_handles_find(&channel->handles, tensor, &view));
    sl_variable *root = sl_variable_hold(*sl_handles_variable(&channel->handles, tensor));
    if (!root) {
        return sl_fail(SL_CODE_ARGUMENT, "the tensor has no gradient to take: it was not computed "
                                         "from a parameter while gradients were recorded");
    }
    channel->tape.is_unwinding = true;
    bool recorded = sl_gradient_record(false);
    sl_status status = unwind(channel, root, options);
    sl_gradient_record(recorded);
    channel->tape.is_unwinding = false;
    sl_wake_all(&channel->changed);
    sl_variable_release(channel, root);
    return status;
}

static sl_status describe(sl_channel *channel, sl_handle handle, sl_tensor *tensor) {
    sl_shape shape;
    SL_TRY(sl_channel_shape(channel, handle, &shape));
    return sl_tensor_make(shape.dtype, shape.rank, shape.dims, tensor);
}

static sl_status check_gradient(sl_channel *channel, sl_handle gradient, const sl_tensor *tensor) {
    sl_tensor given;
    SL_TRY(describe(channel, gradient, &given));
    if (given.dtype != tensor->dtype || !sl_tensor_same_dims(&given, tensor)) {
        return sl_fail(SL_CODE_ARGUMENT, "the tensor is %s, but its own gradient is given as %s",
                       sl_tensor_text(tensor).text, sl_tensor_text(&given).text);
    }
    return SL_OK;
}

static sl_status put_one(sl_channel *channel, const sl_tensor *tensor, sl_handle *gradient) {
    if (sl_tensor_count(tensor) != 1) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "the tensor is %s; sum it to a single number, or give its own gradient",
                       sl_tensor_text(tensor).text);
    }
    sl_element one = {0};
    sl_convert(&one, tensor->dtype, 1, &(double){1}, SL_FLOAT64, 1, 1);
    sl_value *value = NULL;
    SL_TRY(sl_value_wrap(tensor->dtype, tensor->rank, tensor->dims, NULL, &one, &value));
    sl_status status = sl_channel_put(channel, value, NULL, gradient);
    sl_value_release(value);
    return status;
}

sl_status sl_gradient_backward(sl_channel *channel, sl_handle tensor,
                               const sl_backward_options *given) {
    sl_backward_options options;
    sl_tensor form;
    sl_handle one = 0;
    SL_TRY(sl_options_read(&options, sizeof options, given));
    SL_TRY(describe(channel, tensor, &form));
    SL_TRY(options.gradient ? check_gradient(channel, options.gradient, &form)
                            : put_one(channel, &form, &one));
    options.gradient = one ? one : options.gradient;
    sl_status status = sl_channel_enter(channel, SL_TO_ISSUE);
    if (!status) {
        status = unwind_alone(channel, tensor, &options);
        sl_channel_leave(channel);
    }
    sl_channel_discard(channel, one);
    return status;
}
