/* An input is described as far as is known without waiting, unless the call cannot be deferred. */
#include "channel/calls/order.h"

#include <string.h>

#include "channel/cells/read.h"
#include "channel/channel.h"
#include "channel/routines/or_else.h"
#include "ops/user.h"

/* It is read outside the ledger. Past this, a tracked operator's shapes stay unknown. */
#define LARGEST_SHAPE_INPUT SL_MIB

typedef struct taker {
    sl_channel *channel;
    sl_arena *arena;
    sl_order *order;
    bool is_tracked;
} taker;

static sl_status find_operator(sl_channel *channel, const sl_apply *apply, sl_order *order) {
    const sl_host *host = &channel->host;
    bool is_onnx = !apply->domain || !apply->domain[0] || strcmp(apply->domain, "ai.onnx") == 0;
    order->domain = is_onnx ? "" : apply->domain;
    order->opset = apply->opset ? apply->opset : is_onnx ? SL_NEWEST_OPSET : 1;
    order->op = host->calls->find_operator(host->runtime, order->domain, apply->type);
    if (!order->op && strcmp(order->domain, sl_op_or_else.domain) == 0 &&
        strcmp(apply->type, sl_op_or_else.name) == 0) {
        order->op = &sl_op_or_else;
    }
    if (!order->op) {
        order->op = sl_cache_find_row(&channel->cache, order->domain, apply->type, order->opset);
    }
    return order->op ? SL_OK
                     : sl_fail(SL_CODE_UNSUPPORTED, "there is no operator \"%s\" (%s, opset %d)",
                               apply->type, is_onnx ? "ai.onnx" : apply->domain, order->opset);
}

/* A gradient needs its call's shapes, and a user's `infer` gives types and shapes together.
 * OrElse is never deferred, since that would pass a failure on. */
static bool needs_shapes_now(const taker *self) {
    const sl_operator *user = sl_user_op_definition(self->order->op);
    return self->is_tracked || (user && user->infer) || self->order->op == &sl_op_or_else;
}

/* For an input that shapes are worked out from. Leaves `known` NULL if the call is to be deferred.
 */
static sl_status find_contents(const taker *self, sl_view *view, const void **known) {
    if (view->cell->is_constant && view->form && sl_tensor_is_dense(&view->form->tensor)) {
        *known = view->cell->host.address + view->offset;
        return SL_OK;
    }
    if (!self->is_tracked || sl_view_await(self->channel, view) ||
        sl_tensor_bytes(&view->form->tensor) > LARGEST_SHAPE_INPUT) {
        return SL_OK;
    }
    const sl_tensor *tensor = &view->form->tensor;
    void *contents = NULL;
    SL_TRY(sl_arena_allocate(self->arena, 1, sl_tensor_bytes(tensor), (void *)&contents));
    *known = contents;
    return sl_cell_read(self->channel, view->cell, tensor, view->offset, contents);
}

static sl_status describe_input(const taker *self, size_t input, sl_view *view) {
    sl_order *order = self->order;
    order->device = order->device ? order->device : view->cell->device;
    if (!view->form && needs_shapes_now(self)) {
        sl_view_await(self->channel, view);
    }
    if (sl_op_needs_contents(order->op, input)) {
        SL_TRY(find_contents(self, view, &order->known[input]));
    }
    if (view->form) {
        order->inputs[input] = &view->form->tensor;
        return SL_OK;
    }
    sl_tensor partial = {
        .dtype = view->cell->dtype, .rank = SL_UNKNOWN_RANK, .device = view->cell->device};
    return sl_arena_copy(self->arena, &partial, sizeof partial, (void *)&order->inputs[input]);
}

sl_status sl_order_take(sl_channel *channel, const sl_apply *apply, sl_arena *arena,
                        sl_order *order, sl_view *inputs, sl_variable **sources) {
    const sl_host *host = &channel->host;
    taker self = {channel, arena, order, sources != NULL};
    SL_TRY(find_operator(channel, apply, order));
    SL_TRY(SL_NEW(arena, order->inputs, order->input_count));
    SL_TRY(SL_NEW(arena, order->known, order->input_count));
    for (size_t i = 0; i < order->input_count; i++) {
        sl_handle handle = apply->inputs[i];
        if (handle) {
            SL_TRY(sl_handles_copy(&channel->handles, handle, &inputs[i]));
            if (sources) {
                sources[i] = sl_variable_hold(*sl_handles_variable(&channel->handles, handle));
            }
            SL_TRY(describe_input(&self, i, &inputs[i]));
        }
    }
    sl_or_else_choose_at_call(channel, order, inputs);
    order->device = order->op->traits & SL_OP_SHAPE_ONLY ? 0 : order->device;
    return apply->device ? host->calls->find_device(host->runtime, apply->device, &order->device)
                         : SL_OK;
}

sl_status sl_order_add_attributes(const sl_apply *apply, sl_arena *arena, sl_order *order) {
    size_t count = apply->attribute_count;
    sl_attribute *attributes = NULL;
    sl_constant *constants = NULL;
    if (count == 0) {
        return SL_OK;
    }
    SL_TRY(SL_NEW(arena, attributes, sl_size_min(count, SL_MAX_ATTRIBUTES)));
    SL_TRY(SL_NEW(arena, constants, sl_size_min(count, SL_MAX_ATTRIBUTES)));
    SL_TRY(sl_attributes_read_specs(apply->attributes, count, attributes, constants));
    order->attributes = attributes;
    order->attribute_count = count;
    return SL_OK;
}
