/* Takes an order through its row's stages, as planning does for a node. */
#include "channel/routines/routine.h"

#include <string.h>

#include "channel/channel.h"
#include "channel/routines/or_else.h"
#include "ops/call.h"
#include "ops/convolution/geometry.h"
#include "ops/product/pack.h"
#include "ops/support.h"
#include "plan/launch.h"
#include "plan/plan.h"

/* About a third of a microsecond, which is less than queueing a command takes. */
#define BRIEF_COST 3e4

/* Nothing here needs the lock until the forms are made, and a user's `infer` must not have it. */
typedef struct maker {
    sl_channel *channel;
    const sl_order *order;
    const uint64_t *key;
    size_t key_words;
    sl_arena *arena; /* the routine's, once it is made */
    sl_routine *routine;
} maker;

static sl_status copy_tensor(sl_arena *arena, const sl_tensor *tensor, const void *pointer) {
    return sl_arena_copy(arena, tensor, sizeof *tensor, (void *)pointer);
}

static sl_status begin_call(maker *self, sl_routine *routine, sl_call call) {
    routine->kind = SL_ROUTINE_DEFERRED; /* until it has been worked out */
    routine->owner = self->routine;
    routine->device = self->order->device;
    routine->call = call;
    routine->call.kernels = self->channel->host.kernels;
    SL_TRY(sl_call_allocate(&routine->call, self->arena));
    for (size_t i = 0; i < call.output_count; i++) {
        SL_TRY(SL_NEW(self->arena, routine->call.outputs[i], 1));
    }
    SL_TRY(SL_NEW(self->arena, routine->inputs, call.input_count));
    return SL_NEW(self->arena, routine->outputs, call.output_count);
}

/* Whether a brief call is one kernel function over inputs that line up with its output. */
static bool is_flat(sl_routine *routine) {
    const sl_call *call = &routine->call;
    bool flat = routine->is_brief && routine->tile_count == 1 && call->output_count == 1 &&
                call->op->formula && call->op->formula(call, &routine->formula);
    for (size_t i = 0; flat && i < 2; i++) {
        bool is_binary = routine->formula.function < SL_BINARY_COUNT;
        const sl_tensor *input =
            call->inputs[i && is_binary ? routine->formula.b : routine->formula.a];
        routine->steps[i] = sl_tensor_same_layout(input, call->outputs[0]);
        flat = routine->steps[i] || (is_binary && sl_tensor_count(input) == 1);
    }
    return flat && (routine->steps[0] || routine->steps[1]);
}

static sl_status prepare(maker *self, sl_routine *routine) {
    sl_call *call = &routine->call;
    SL_TRY(sl_call_prepare(call, self->channel->host.pool->threads, &routine->work));
    routine->kind = SL_ROUTINE_COMPUTE;
    routine->whole = sl_region_whole(call->outputs[0]);
    routine->tile_count = sl_call_has_work(call) ? sl_work_tile_count(&routine->work) : 0;
    routine->is_brief = routine->work.cost <= BRIEF_COST && routine->work.scratch_bytes == 0;
    routine->flat_count = is_flat(routine) ? sl_tensor_count(call->outputs[0]) : 0;
    return SL_OK;
}

static sl_device *device_of(const maker *self) {
    return &self->channel->host.places[self->order->device]->device;
}

/* Makes `routine` a launch of `call`, if the device takes that. */
static sl_status offer(maker *self, sl_routine *routine, const sl_call *call) {
    sl_launch launch;
    SL_TRY(sl_launch_prepare(device_of(self), &self->routine->node, call, self->arena, &launch));
    if (launch.operation) {
        routine->kind = SL_ROUTINE_LAUNCH;
        routine->operation = launch.operation;
        routine->work.may_refuse = launch.may_refuse;
        routine->device_scratch_bytes = launch.scratch_bytes;
        routine->work.cost = SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[0]);
    }
    return SL_OK;
}

/* Has an input go through an internal operator first, which gives it the form `result`. */
static sl_status add_helper(maker *self, size_t input, sl_call call, const sl_tensor *result) {
    sl_routine *helper = NULL;
    SL_TRY(SL_NEW(self->arena, helper, 1));
    call.input_count = call.output_count = 1;
    SL_TRY(begin_call(self, helper, call));
    helper->call.inputs[0] = self->routine->call.inputs[input];
    helper->inputs[0].is_read = true;
    *helper->call.outputs[0] = *result;
    self->routine->inputs[input].helper = helper;
    bool stays = self->routine->kind == SL_ROUTINE_VIEW && helper->device != 0 &&
                 helper->call.inputs[0]->device == helper->device;
    SL_TRY(stays ? offer(self, helper, &helper->call) : SL_OK);
    return helper->operation ? SL_OK : prepare(self, helper);
}

static sl_status add_copy(maker *self, size_t input, sl_layout layout) {
    sl_call *call = &self->routine->call;
    sl_tensor copy = *call->inputs[input];
    sl_layout_apply(layout, &copy);
    SL_TRY(add_helper(self, input, (sl_call){.op = &sl_op_copy}, &copy));
    call->inputs[input] = self->routine->inputs[input].helper->call.outputs[0];
    return SL_OK;
}

static sl_status add_pack(maker *self, size_t input) {
    const sl_call *call = &self->routine->call;
    sl_packing *packing = NULL;
    SL_TRY(SL_NEW(self->arena, packing, 1));
    packing->output_axis = -1;
    call->op->packing(call, input, packing);
    sl_tensor packed = sl_packed_tensor(packing, call->kernels);
    SL_TRY(sl_tensor_check(&packed));
    return add_helper(self, input, (sl_call){.op = &sl_op_pack, .params = packing}, &packed);
}

/* A band of a channels-last output draws on every plane of a row-major image. So a large one is
 * made channels-last too, which lets the step be sliced and changes no bit. */
static sl_layout layout_for(const maker *self, size_t input) {
    const sl_call *call = &self->routine->call;
    if (!call->inputs[input]) {
        return SL_LAYOUT_UNREAD;
    }
    if (input == 0 && (call->op->traits & SL_OP_BANDS_ROW_MAJOR)) {
        return SL_LAYOUT_DENSE;
    }
    sl_layout layout = sl_call_layout(call, input);
    bool is_large_image = input == 0 && call->op->arrange == sl_arrange_channels_last &&
                          sl_tensor_bytes(call->inputs[0]) > self->channel->host.heap->aim / 2;
    return layout == SL_LAYOUT_ANY && is_large_image ? SL_LAYOUT_CHANNELS_LAST : layout;
}

static sl_status lower_compute(maker *self) {
    sl_call *call = &self->routine->call;
    for (size_t i = 0; i < call->input_count; i++) {
        sl_layout layout = layout_for(self, i);
        self->routine->inputs[i].is_read = layout != SL_LAYOUT_UNREAD;
        if (layout == SL_LAYOUT_PANELS) {
            SL_TRY(add_pack(self, i));
        } else if (call->inputs[i] && !sl_layout_holds(layout, call->inputs[i])) {
            SL_TRY(add_copy(self, i, layout));
        }
    }
    if (call->op->arrange) {
        call->op->arrange(call);
    }
    return prepare(self, self->routine);
}

static bool try_views(sl_routine *routine) {
    sl_call *call = &routine->call;
    for (size_t i = 0; i < call->output_count; i++) {
        int64_t offset = 0;
        if (sl_tensor_count(call->outputs[i]) > 0 && !call->op->view(call, i, &offset)) {
            return false;
        }
        routine->outputs[i].offset = offset * (intptr_t)sl_dtype_bytes(call->outputs[i]->dtype);
    }
    return true;
}

static sl_status lower_view(maker *self) {
    sl_routine *routine = self->routine;
    routine->kind = SL_ROUTINE_VIEW;
    if (routine->call.inputs[0]->device == routine->device && try_views(routine)) {
        return SL_OK;
    }
    SL_TRY(add_copy(self, 0, SL_LAYOUT_DENSE));
    return try_views(routine) ? SL_OK : sl_fail(SL_CODE_UNSUPPORTED, "its result cannot be a view");
}

/* All its tensors are row-major. */
static sl_status lower_user(maker *self) {
    sl_routine *routine = self->routine;
    const sl_call *call = &routine->call;
    routine->kind = SL_ROUTINE_USER;
    for (size_t i = 0; i < call->input_count; i++) {
        routine->inputs[i].is_read = call->inputs[i] != NULL;
        if (call->inputs[i] && !sl_tensor_is_dense(call->inputs[i])) {
            SL_TRY(add_copy(self, i, SL_LAYOUT_DENSE));
        }
    }
    routine->work.cost = SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[0]);
    sl_operation *operation = NULL;
    SL_TRY(sl_operation_create(&routine->node, call, self->arena, &operation));
    routine->operation = operation;
    return SL_OK;
}

static bool is_ready_to_launch(const maker *self, const sl_tensor *input) {
    return input->device == self->order->device &&
           (device_of(self)->backend.takes_strides || sl_tensor_is_dense(input));
}

/* The device is offered the call as it will be once the helpers have run. */
static sl_status try_launch(maker *self) {
    sl_routine *routine = self->routine;
    sl_call call = routine->call;
    SL_TRY(SL_NEW(self->arena, call.inputs, call.input_count));
    for (size_t i = 0; i < call.input_count; i++) {
        call.inputs[i] = routine->call.inputs[i];
        if (call.inputs[i] && !is_ready_to_launch(self, call.inputs[i])) {
            SL_TRY(copy_tensor(self->arena, call.inputs[i], &call.inputs[i]));
            sl_tensor_set_dense((sl_tensor *)call.inputs[i]);
        }
    }
    SL_TRY(offer(self, routine, &call));
    for (size_t i = 0; routine->operation && i < call.input_count; i++) {
        routine->inputs[i].is_read = call.inputs[i] != NULL;
        if (call.inputs[i] != routine->call.inputs[i]) {
            SL_TRY(add_copy(self, i, SL_LAYOUT_DENSE));
        }
    }
    return SL_OK;
}

static void defer(sl_routine *routine) {
    sl_call *call = &routine->call;
    routine->kind = SL_ROUTINE_DEFERRED;
    routine->widens = sl_call_wants_float32(call);
    for (size_t i = 0; i < call->input_count; i++) {
        routine->inputs[i].is_read = call->inputs[i] != NULL;
    }
    for (size_t i = 0; i < call->output_count; i++) {
        call->outputs[i]->dtype = sl_user_op_definition(call->op) && !sl_input_of(call, 0)
                                      ? SL_FLOAT32
                                      : sl_call_output_type(call, i);
    }
}

static sl_status lower(maker *self) {
    const sl_node *node = &self->routine->node;
    SL_TRY(sl_call_infer(&self->routine->call));
    if (node->op->view) {
        return lower_view(self);
    }
    SL_TRY(sl_device_check(device_of(self)));
    SL_TRY(self->order->device != 0 && node->op != &sl_op_or_else ? try_launch(self) : SL_OK);
    if (self->routine->operation) {
        return SL_OK;
    }
    const sl_operator *user = sl_user_op_definition(node->op);
    if (user && !user->run && !user->start) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the operator does not run on the CPU");
    }
    if (sl_call_wants_float32(&self->routine->call)) {
        defer(self->routine);
        return SL_OK;
    }
    return user ? lower_user(self) : lower_compute(self);
}

/* Binding a node only asks which of its values are there, so any number will do for a name. */
static sl_status bind(maker *self) {
    const sl_order *order = self->order;
    sl_node *node = &self->routine->node;
    *node = (sl_node){.name = order->op->name,
                      .type = order->op->name,
                      .opset = order->opset,
                      .op = order->op,
                      .input_count = order->input_count,
                      .output_count = order->output_count,
                      .attribute_count = order->attribute_count};
    SL_TRY(sl_arena_copy(self->arena, order->domain, strlen(order->domain), (void *)&node->domain));
    SL_TRY(sl_attributes_copy(order->attributes, order->attribute_count, self->arena,
                              &node->attributes));
    SL_TRY(SL_NEW(self->arena, node->inputs, node->input_count));
    SL_TRY(SL_NEW(self->arena, node->outputs, node->output_count));
    for (size_t i = 0; i < node->input_count; i++) {
        node->inputs[i] = order->inputs[i] ? 0 : SL_NO_ID;
    }
    if (sl_user_op_definition(node->op)) {
        sl_description description = sl_node_describe(node);
        SL_TRY(sl_arena_copy(self->arena, &description, sizeof description, (void *)&node->params));
    }
    return sl_node_bind(node, self->arena);
}

static sl_status work_out(maker *self) {
    const sl_order *order = self->order;
    const sl_node *node = &self->routine->node;
    sl_call *call = &self->routine->call;
    SL_TRY(bind(self));
    SL_TRY(begin_call(self, self->routine,
                      (sl_call){.op = node->op,
                                .opset = node->opset,
                                .params = node->params,
                                .input_count = node->input_count,
                                .output_count = node->output_count}));
    bool is_ready = !order->types_only;
    for (size_t i = 0; i < call->input_count; i++) {
        if (order->inputs[i]) {
            SL_TRY(copy_tensor(self->arena, order->inputs[i], &call->inputs[i]));
            call->known[i] = order->known[i];
            is_ready = is_ready && call->inputs[i]->rank != SL_UNKNOWN_RANK &&
                       (call->known[i] || !sl_op_needs_contents(call->op, i));
        }
    }
    if (!is_ready) {
        defer(self->routine);
    }
    SL_TRY(is_ready ? lower(self) : SL_OK);
    memset((void *)call->known, 0, call->input_count * sizeof *call->known); /* they are borrowed */
    return SL_OK;
}

static sl_status make_forms(sl_channel *channel, sl_routine *routine) {
    for (size_t i = 0; routine->kind != SL_ROUTINE_DEFERRED && i < routine->call.output_count;
         i++) {
        sl_tensor tensor = *routine->call.outputs[i];
        tensor.device = routine->device;
        routine->outputs[i].bytes = sl_tensor_bytes(&tensor);
        SL_TRY(sl_form_create(channel, &tensor, &routine->outputs[i].form));
    }
    for (size_t i = 0; i < routine->call.input_count; i++) {
        SL_TRY(routine->inputs[i].helper ? make_forms(channel, routine->inputs[i].helper) : SL_OK);
    }
    return SL_OK;
}

static void release_forms(sl_channel *channel, const sl_routine *routine) {
    for (size_t i = 0; i < routine->call.output_count; i++) {
        sl_form_release(channel, routine->outputs[i].form);
    }
    for (size_t i = 0; i < routine->call.input_count; i++) {
        if (routine->inputs[i].helper) {
            release_forms(channel, routine->inputs[i].helper);
        }
    }
}

static sl_status make(void *context, bool last) {
    (void)last;
    maker *self = context;
    sl_status status = SL_NEW(self->arena, self->routine, 1);
    status = status ? status : work_out(self);
    status = status ? status
                    : sl_arena_copy(self->arena, self->key, self->key_words * sizeof *self->key,
                                    (void *)&self->routine->key);
    if (status) {
        sl_arena_clear(self->arena);
    }
    return status;
}

sl_status sl_routine_create(sl_channel *channel, const sl_order *order, const uint64_t *key,
                            size_t key_words, sl_routine **routine) {
    sl_arena arena = {.allocator = channel->records.source};
    maker self = {channel, order, key, key_words, &arena, NULL};
    SL_TRY(sl_channel_attempt_unlocked(channel, make, &self));
    sl_routine *made = self.routine;
    made->arena = arena;
    made->key_words = key_words;
    made->references = 1;
    sl_status status = make_forms(channel, made);
    if (status) {
        sl_routine_release(channel, made);
        return status;
    }
    *routine = made;
    return SL_OK;
}

void sl_routine_release(sl_channel *channel, sl_routine *routine) {
    if (routine && --routine->owner->references == 0) {
        release_forms(channel, routine->owner);
        sl_arena_clear(&routine->owner->arena);
    }
}
