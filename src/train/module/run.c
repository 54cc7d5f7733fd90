/* Issues a module's nodes through the channel's public calls. */
#include <string.h>

#include "base/options.h"
#include "base/value.h"
#include "channel/channel.h"
#include "channel/routines/or_else.h"
#include "graph/jump.h"
#include "graph/signature.h"
#include "sluice/gradient.h"
#include "train/module/module.h"

enum {
    STACK_BYTES = 4096, /* for the tables of a graph with a few hundred values */
    NORM_OUTPUTS = 3
};

typedef struct runner {
    const sl_module *module;
    const sl_module_call *call;
    sl_arena *arena;

    /* For each value. */
    sl_handle *values;
    bool *is_temporary;

    sl_handle *inputs, *outputs; /* of the node in hand */
    sl_handle truth;             /* once a Dropout has needed it */
} runner;

static void discard(const runner *self, sl_handle tensor) {
    sl_channel_discard(self->module->channel, tensor);
}

static sl_status apply(const runner *self, sl_apply what, sl_handle *outputs) {
    what.size = sizeof what;
    what.file = self->call->file;
    what.line = self->call->line;
    return sl_channel_apply(self->module->channel, &what, outputs);
}

static sl_status alias(const runner *self, sl_handle from, sl_handle *to) {
    return apply(self, (sl_apply){.type = "Identity", .inputs = &from, .input_count = 1}, to);
}

/* A bad batch must not cost the old value. */
static sl_status update_unless_failed(const runner *self, sl_handle statistic, sl_handle value) {
    sl_handle inputs[] = {value, statistic};
    return apply(self,
                 (sl_apply){.type = sl_op_or_else.name,
                            .domain = sl_op_or_else.domain,
                            .inputs = inputs,
                            .input_count = SL_COUNT_OF(inputs),
                            .update = true},
                 &statistic);
}

static void define(runner *self, sl_id id, sl_handle tensor) {
    if (id == SL_NO_ID) {
        discard(self, tensor);
    } else {
        self->values[id] = tensor;
        self->is_temporary[id] = true;
    }
}

static sl_status take_inputs(runner *self) {
    const sl_module *module = self->module;
    const sl_module_call *call = self->call;
    sl_input *given = NULL;
    sl_input *ordered = NULL;
    sl_value *shapes = NULL;
    SL_TRY(SL_NEW(self->arena, given, call->input_count));
    SL_TRY(SL_NEW(self->arena, shapes, call->input_count));
    SL_TRY(SL_NEW(self->arena, ordered, module->info.input_count));
    for (size_t i = 0; i < call->input_count; i++) {
        const sl_named_tensor *input = &call->inputs[i];
        if (!input->name) {
            return sl_fail(SL_CODE_ARGUMENT, "input %zu has no name", i);
        }
        sl_shape shape;
        SL_TRY(sl_status_within(sl_channel_shape(module->channel, input->tensor, &shape),
                                "input \"%s\"", input->name));
        SL_TRY(sl_tensor_make(shape.dtype, shape.rank, shape.dims, &shapes[i].tensor));
        given[i] = (sl_input){input->name, &shapes[i]};
    }
    sl_model_info takes = {.inputs = module->info.inputs, .input_count = module->info.input_count};
    SL_TRY(sl_signature_match(&takes, given, call->input_count, self->arena, ordered));
    for (size_t i = 0; i < takes.input_count; i++) {
        self->values[module->graph->inputs.items[i]] =
            call->inputs[ordered[i].value - shapes].tensor;
    }
    return SL_OK;
}

/* The handles are given the new statistics here, so running the operator again changes nothing. */
static sl_status train_norm(runner *self, const sl_node *node, sl_apply what) {
    const unsigned char *roles = self->module->roles;
    if (node->opset != SL_NORM_OPSET || roles[node->inputs[SL_NORM_MEAN]] != SL_ROLE_STATISTIC ||
        roles[node->inputs[SL_NORM_VARIANCE]] != SL_ROLE_STATISTIC) {
        return sl_fail(SL_CODE_UNSUPPORTED, "has no running statistics that can be trained");
    }
    what.attribute_count++;
    what.output_count = NORM_OUTPUTS;
    sl_handle made[NORM_OUTPUTS];
    SL_TRY(apply(self, what, made));
    bool records = sl_gradient_record(false);
    sl_status status = SL_OK;
    for (size_t i = 1; i < NORM_OUTPUTS; i++) {
        sl_handle statistic = self->inputs[SL_NORM_MEAN + i - 1];
        status = status ? status : update_unless_failed(self, statistic, made[i]);
        discard(self, made[i]);
    }
    sl_gradient_record(records);
    discard(self, status ? made[0] : 0);
    self->outputs[0] = made[0];
    return status;
}

static sl_status issue_dropout(runner *self, const sl_step_spec *step, sl_apply what) {
    if (!self->call->training && what.output_count == 1) {
        return alias(self, self->inputs[0], self->outputs);
    }
    if (self->call->training && !self->truth) {
        sl_value truth = sl_value_over(&(sl_tensor){.dtype = SL_BOOL}, &(bool){true});
        sl_put_options options = {.size = sizeof options, .device = "cpu"};
        SL_TRY(sl_channel_put(self->module->channel, &truth, &options, &self->truth));
    }
    sl_handle inputs[] = {self->inputs[0], step->ratio == SL_NO_ID ? 0 : self->values[step->ratio],
                          self->truth};
    what.opset = SL_DROPOUT_OPSET;
    what.inputs = inputs;
    what.input_count = self->call->training ? SL_COUNT_OF(inputs) : 1;
    return apply(self, what, self->outputs);
}

static sl_status issue(runner *self, const sl_node *node, const sl_step_spec *step) {
    for (size_t i = 0; i < node->input_count; i++) {
        self->inputs[i] = node->inputs[i] == SL_NO_ID ? 0 : self->values[node->inputs[i]];
    }
    sl_apply what = {.type = node->type,
                     .domain = node->domain,
                     .opset = node->opset,
                     .inputs = self->inputs,
                     .input_count = node->input_count,
                     .output_count = node->output_count,
                     .attributes = step->attributes,
                     .attribute_count = step->attribute_count};
    if (sl_node_is(node, "Dropout")) {
        SL_TRY(issue_dropout(self, step, what));
    } else if (self->call->training && sl_node_is(node, "BatchNormalization")) {
        SL_TRY(train_norm(self, node, what));
    } else {
        SL_TRY(apply(self, what, self->outputs));
    }
    for (size_t i = 0; i < node->output_count; i++) {
        define(self, node->outputs[i], self->outputs[i]);
    }
    return SL_OK;
}

static sl_status take_jump(runner *self, const sl_node *node, size_t *destination) {
    const sl_jump *jump = sl_jump_of(node);
    if (sl_jump_has_condition(jump)) {
        sl_value *condition = NULL;
        SL_TRY(sl_channel_get(self->module->channel, self->values[node->inputs[0]], &condition));
        sl_status status = sl_jump_choose(jump, &condition->tensor, condition->data, destination);
        sl_value_release(condition);
        return status;
    }
    SL_TRY(sl_jump_choose(jump, NULL, NULL, destination));
    const sl_id *targets = sl_jump_targets(self->module->graph, *destination);
    for (size_t i = 0; i < node->input_count; i++) {
        sl_handle result = 0;
        SL_TRY(alias(self, self->values[node->inputs[i]], &result));
        define(self, targets[i], result);
    }
    return SL_OK;
}

static void retire(runner *self, const sl_id *ids, size_t count, size_t index) {
    for (size_t i = 0; i < count; i++) {
        sl_id id = ids[i];
        if (id != SL_NO_ID && self->is_temporary[id] && self->module->last_readers[id] == index) {
            discard(self, self->values[id]);
            self->is_temporary[id] = false;
        }
    }
}

/* A branch that is passed over may still be a value's last reader. */
static sl_status issue_all(runner *self) {
    const sl_graph *graph = self->module->graph;
    for (size_t index = 0; index < graph->nodes.count;) {
        const sl_node *node = graph->nodes.items[index];
        size_t last = index;
        SL_TRY(sl_node_blame(node, sl_jump_of(node)
                                       ? take_jump(self, node, &last)
                                       : issue(self, node, &self->module->steps[index])));
        for (; index <= last; index++) {
            node = graph->nodes.items[index];
            retire(self, node->inputs, node->input_count, index);
            retire(self, node->outputs, node->output_count, index);
        }
    }
    return SL_OK;
}

static sl_status give_outputs(const runner *self, sl_handle *outputs) {
    const sl_graph *graph = self->module->graph;
    sl_handle *made = NULL;
    SL_TRY(SL_NEW(self->arena, made, graph->outputs.count));
    sl_status status = SL_OK;
    for (size_t i = 0; !status && i < graph->outputs.count; i++) {
        status = alias(self, self->values[graph->outputs.items[i]], &made[i]);
    }
    for (size_t i = 0; i < graph->outputs.count; i++) {
        if (status) {
            discard(self, made[i]);
        } else {
            outputs[i] = made[i];
        }
    }
    return status;
}

static sl_status run(runner *self, sl_handle *outputs) {
    const sl_module *module = self->module;
    size_t count = module->graph->symbols.count;
    SL_TRY(SL_NEW(self->arena, self->values, count));
    SL_TRY(SL_NEW(self->arena, self->is_temporary, count));
    SL_TRY(SL_NEW(self->arena, self->inputs, module->widest));
    SL_TRY(SL_NEW(self->arena, self->outputs, module->widest));
    memcpy(self->values, module->handles, count * sizeof *self->values);
    SL_TRY(take_inputs(self));
    sl_status status = issue_all(self);
    status = status ? status : give_outputs(self, outputs);
    for (size_t id = 0; id < count; id++) {
        discard(self, self->is_temporary[id] ? self->values[id] : 0);
    }
    discard(self, self->truth);
    return status;
}

sl_status sl_module_run(const sl_module *module, const sl_module_call *given, sl_handle *outputs) {
    sl_module_call call;
    SL_TRY(sl_options_read(&call, sizeof call, given));
    if (!module || !outputs || (call.input_count && !call.inputs)) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "running needs a module, its inputs and a place for its outputs");
    }
    SL_STACK_ARENA(arena, STACK_BYTES);
    sl_status status = run(&(runner){.module = module, .call = &call, .arena = &arena}, outputs);
    sl_arena_clear(&arena);
    return status;
}
