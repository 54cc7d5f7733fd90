/* The operator is worked out again with what is now known, and its results are copied into the
 * cells that stood for them. */
#include "channel/routines/deferred.h"

#include "channel/cells/read.h"
#include "channel/channel.h"
#include "channel/routines/derive.h"
#include "ops/support.h"

/* A deferred recipe while it is being worked out again. */
typedef struct resolver {
    sl_channel *channel;
    sl_cell_recipe *recipe;
    sl_arena arena;
    sl_order order;
    sl_derivation derivation;
} resolver;

static sl_status learn_input(resolver *self, size_t input) {
    const sl_edge *edge = &self->recipe->inputs[input];
    const sl_tensor *tensor = self->recipe->routine->call.inputs[input];
    tensor = tensor->rank == SL_UNKNOWN_RANK ? &edge->cell->form->tensor : tensor;
    self->order.inputs[input] = tensor;
    self->derivation.inputs[input] = sl_view_copy(&(sl_view){edge->cell, NULL, edge->offset});
    if (!sl_op_needs_contents(self->order.op, input)) {
        return SL_OK;
    }
    void *contents = NULL;
    size_t bytes = sl_tensor_bytes(tensor);
    SL_TRY(sl_channel_allocate(self->channel, &self->channel->host.heap->eager, bytes, &contents));
    self->order.known[input] = contents;
    return sl_cell_read(self->channel, edge->cell, tensor, edge->offset, contents);
}

static void forget_contents(resolver *self) {
    for (size_t i = 0; self->order.known && i < self->order.input_count; i++) {
        if (self->order.known[i]) {
            sl_release(&self->channel->host.heap->eager, (void *)self->order.known[i],
                       sl_tensor_bytes(self->order.inputs[i]));
            self->order.known[i] = NULL;
        }
    }
}

/* The user has handles to the cell already, and they describe it as row-major and whole. */
static sl_status copy_into(resolver *self, sl_cell *cell, sl_view *result) {
    sl_channel *channel = self->channel;
    const sl_tensor *tensor = &result->form->tensor;
    if (tensor->dtype != cell->dtype) { // NOLINT(*NullDereference): it is no longer deferred
        return sl_fail(SL_CODE_ARGUMENT, "an output is %s, and was expected to be %s",
                       sl_dtype_name(tensor->dtype), sl_dtype_name(cell->dtype));
    }
    sl_order order = {.op = &sl_op_copy,
                      .domain = "",
                      .device = cell->device,
                      .inputs = &tensor,
                      .known = (const void *[]){NULL},
                      .input_count = 1,
                      .output_count = 1};
    sl_routine *copy = NULL;
    SL_TRY(sl_cache_find_routine(channel, &order, &copy));
    sl_status status = sl_recipe_create(channel, copy, &self->recipe->site, result, &cell);
    if (!status) {
        cell->bytes = copy->outputs[0].bytes;
        cell->form = sl_form_hold(copy->outputs[0].form);
    }
    sl_routine_release(channel, copy);
    return status;
}

static sl_status resolve(resolver *self) {
    sl_order *order = &self->order;
    sl_derivation *derivation = &self->derivation;
    SL_TRY(SL_NEW(&self->arena, order->inputs, order->input_count));
    SL_TRY(SL_NEW(&self->arena, order->known, order->input_count));
    SL_TRY(SL_NEW(&self->arena, derivation->inputs, order->input_count + order->output_count));
    derivation->outputs = derivation->inputs + order->input_count;
    for (size_t i = 0; i < order->input_count; i++) {
        SL_TRY(self->recipe->inputs[i].cell ? learn_input(self, i) : SL_OK);
    }
    SL_TRY(sl_cache_find_routine(self->channel, order, &derivation->routine));
    if (derivation->routine->widens) {
        return sl_fail(SL_CODE_UNSUPPORTED, "it takes half precision only where its shapes are "
                                            "known when it is applied; cast its inputs to float32");
    }
    SL_TRY(sl_derive(self->channel, derivation));
    for (size_t i = 0; i < order->output_count; i++) {
        sl_cell *cell = self->recipe->outputs[i];
        if (cell && cell->holds > 0) {
            cell->holds++;
            sl_status status = copy_into(self, cell, &derivation->outputs[i]);
            sl_cell_release(self->channel, cell);
            SL_TRY(status);
        }
    }
    return SL_OK;
}

void sl_deferred_resolve(sl_channel *channel, sl_cell_recipe *recipe) {
    if (sl_recipe_inherit_failure(channel, recipe)) {
        return;
    }
    const sl_node *node = &recipe->routine->node;
    resolver self = {.channel = channel,
                     .recipe = recipe,
                     .arena.allocator = sl_system_allocator(),
                     .order = {.op = node->op,
                               .domain = node->domain,
                               .opset = node->opset,
                               .device = recipe->routine->device,
                               .attributes = node->attributes,
                               .attribute_count = node->attribute_count,
                               .input_count = node->input_count,
                               .output_count = node->output_count},
                     .derivation = {.site = recipe->site, .draw = recipe->draw}};
    sl_recipe_rely(channel, recipe);
    sl_status status = resolve(&self);
    if (status) {
        sl_recipe_fail(channel, recipe, status);
    }
    forget_contents(&self);
    sl_views_release(channel, self.derivation.inputs, node->input_count + node->output_count);
    sl_routine_release(channel, self.derivation.routine);
    sl_recipe_stop_relying(channel, recipe);
    sl_arena_clear(&self.arena);
}
