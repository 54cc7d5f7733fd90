/* Appends steps, among them the copies, transfers and packing that no node asked for. */
#include "plan/lower/emit.h"

#include "ops/call.h"
#include "ops/move/transfer.h"
#include "ops/product/pack.h"
#include "ops/support.h"

sl_status sl_emit_block(sl_draft *draft, sl_item *item, uint32_t device) {
    SL_TRY(SL_NEW(draft->arena, item->block, 1));
    *item->block = (sl_block){.device = device, .bytes = sl_tensor_bytes(&item->tensor)};
    item->offset = 0;
    return SL_OK;
}

sl_status sl_emit_step(sl_draft *draft, const sl_draft_step *step) {
    return SL_APPEND(draft->arena, &draft->steps, step);
}

sl_status sl_emit_compute_begin(sl_draft *draft, const sl_call *call, size_t input_count,
                                sl_compute **compute) {
    sl_arena *kept = &draft->plan->arena;
    sl_compute *made = NULL;
    SL_TRY(SL_NEW(kept, made, 1));
    made->call = *call;
    made->call.input_count = input_count;
    SL_TRY(sl_arena_copy(kept, call->state, call->state ? call->op->state_size : 0,
                         (void *)&made->call.state));
    SL_TRY(SL_NEW(kept, made->call.inputs, input_count));
    SL_TRY(SL_NEW(kept, made->call.known, input_count));
    SL_TRY(SL_NEW(kept, made->call.outputs, call->output_count));
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) {
            SL_TRY(sl_arena_copy(kept, call->outputs[i], sizeof(sl_tensor),
                                 (void *)&made->call.outputs[i]));
        }
    }
    *compute = made;
    return SL_OK;
}

sl_status sl_emit_compute_input(sl_draft *draft, sl_compute *compute, size_t input,
                                const sl_item *item) {
    compute->call.known[input] = item->known;
    return sl_arena_copy(&draft->plan->arena, &item->tensor, sizeof item->tensor,
                         (void *)&compute->call.inputs[input]);
}

sl_status sl_emit_compute_end(sl_draft *draft, sl_compute *compute, sl_draft_step *step) {
    sl_call *call = &compute->call;
    if (!sl_call_has_work(call)) {
        return SL_OK;
    }
    SL_TRY(sl_call_prepare(call, draft->planner->threads, &compute->work));
    compute->whole = sl_region_whole(call->outputs[0]);
    compute->tile_count = sl_work_tile_count(&compute->work);
    for (size_t i = 0; i < call->input_count; i++) {
        call->known[i] = NULL; /* they go with the draft */
    }
    step->step.kind = SL_STEP_COMPUTE;
    step->step.compute = compute;
    step->cost = compute->work.cost;
    return sl_emit_step(draft, step);
}

/* The operands of a step that reads `item` and makes a new item, which is `operands[1]`. */
static sl_status derive(sl_draft *draft, sl_item *item, const sl_tensor *tensor, uint32_t device,
                        sl_draft_step *step) {
    step->input_count = step->output_count = 1;
    step->operand_count = 2;
    SL_TRY(SL_NEW(draft->arena, step->operands, 2));
    SL_TRY(SL_NEW(draft->arena, step->operands[1], 1));
    step->operands[0] = item;
    step->operands[1]->tensor = *tensor;
    step->operands[1]->tensor.device = device;
    step->operands[1]->known = item->known;
    return sl_emit_block(draft, step->operands[1], device);
}

static sl_status emit_internal(sl_draft *draft, const sl_node *node, sl_call call, sl_item *item,
                               const sl_tensor *tensor, sl_item **made) {
    sl_draft_step step = {.step.node = node};
    SL_TRY(derive(draft, item, tensor, 0, &step));
    *made = step.operands[1];
    sl_tensor *output = &(*made)->tensor;
    call.kernels = draft->planner->kernels;
    call.outputs = &output;
    call.output_count = 1;
    sl_compute *compute = NULL;
    SL_TRY(sl_emit_compute_begin(draft, &call, 1, &compute));
    SL_TRY(sl_emit_compute_input(draft, compute, 0, item));
    return sl_emit_compute_end(draft, compute, &step);
}

sl_status sl_emit_copy(sl_draft *draft, const sl_node *node, sl_item *item, const sl_tensor *layout,
                       sl_item **copy) {
    return emit_internal(draft, node, (sl_call){.op = &sl_op_copy}, item, layout, copy);
}

sl_status sl_emit_transfer(sl_draft *draft, const sl_node *node, const sl_op *op, sl_item *item,
                           const sl_tensor *layout, sl_item **copy) {
    sl_transfer *params = NULL;
    SL_TRY(SL_NEW(&draft->plan->arena, params, 1));
    return emit_internal(draft, node, (sl_call){.op = op, .params = params}, item, layout, copy);
}

/* The item itself moves to the arena, so that views and all later readers find it there. */
static sl_status read_import(sl_draft *draft, const sl_node *node, sl_item *item) {
    sl_item *filed = NULL;
    sl_item *read = NULL;
    SL_TRY(sl_arena_copy(draft->arena, item, sizeof *item, (void *)&filed));
    if (sl_item_feeds_only_channels(item)) {
        sl_tensor_set_channels_last(&item->tensor);
    }
    SL_TRY(sl_emit_transfer(draft, node, &sl_op_read, filed, &item->tensor, &read));
    draft->steps.items[draft->steps.count - 1].leads = true;
    item->block = read->block;
    return SL_OK;
}

sl_status sl_emit_in_memory(sl_draft *draft, const sl_node *node, sl_item *item) {
    if (!item->block) {
        SL_TRY(sl_emit_block(draft, item, 0));
        item->block->kind = SL_BLOCK_KNOWN;
        item->block->data = item->known;
    }
    return item->block->in_file ? read_import(draft, node, item) : SL_OK;
}

sl_status sl_emit_leave_stored(sl_draft *draft, sl_item **operand) {
    const sl_item *item = *operand;
    SL_TRY(sl_arena_copy(draft->arena, item, sizeof *item, (void *)operand));
    SL_TRY(
        sl_arena_copy(draft->arena, item->block, sizeof *item->block, (void *)&(*operand)->block));
    (*operand)->block->kind = SL_BLOCK_STORED;
    return SL_OK;
}

static void add_form(sl_item *item, sl_item *form) {
    form->other_form = item->other_form;
    item->other_form = form;
}

static sl_item *find_form(sl_item *item, uint32_t device, sl_layout layout) {
    while (item && !(item->block->device == device && sl_layout_holds(layout, &item->tensor))) {
        item = item->other_form;
    }
    return item;
}

sl_status sl_emit_move(sl_draft *draft, const sl_node *node, sl_item *item, uint32_t device,
                       sl_item **moved) {
    sl_draft_step step = {.step = {.kind = device ? SL_STEP_UPLOAD : SL_STEP_DOWNLOAD,
                                   .node = node,
                                   .bytes = sl_tensor_bytes(&item->tensor)},
                          .device = device ? device : item->block->device};
    SL_TRY(derive(draft, item, &item->tensor, device, &step));
    *moved = step.operands[1];
    return sl_emit_step(draft, &step);
}

sl_status sl_emit_launch(sl_draft *draft, const sl_node *node, uint32_t device, const sl_call *call,
                         sl_item *const *operands) {
    sl_device *target = sl_draft_device(draft, device);
    sl_launch launch;
    SL_TRY(sl_launch_prepare(target, node, call, &draft->plan->arena, &launch));
    if (!launch.operation) {
        return sl_fail(SL_CODE_DEVICE, "device \"%s\" took it and then declined", target->name);
    }
    size_t count = call->input_count + call->output_count;
    sl_draft_step step = {
        .step = {.kind = SL_STEP_LAUNCH, .node = node, .operation = launch.operation},
        .device = device,
        .input_count = call->input_count,
        .output_count = call->output_count + (launch.scratch_bytes > 0)};
    step.operand_count = step.input_count + step.output_count;
    SL_TRY(SL_NEW(draft->arena, step.operands, step.operand_count));
    for (size_t i = 0; i < count; i++) {
        step.operands[i] = operands[i];
        if (operands[i] && i >= call->input_count) {
            operands[i]->tensor.device = device;
            SL_TRY(sl_emit_block(draft, operands[i], device));
        }
    }
    if (launch.scratch_bytes > 0) {
        int64_t bytes = (int64_t)launch.scratch_bytes;
        SL_TRY(SL_NEW(draft->arena, step.operands[count], 1));
        SL_TRY(sl_tensor_make(SL_UINT8, 1, &bytes, &step.operands[count]->tensor));
        SL_TRY(sl_emit_block(draft, step.operands[count], device));
    }
    return sl_emit_step(draft, &step);
}

/* Of an item on a device. */
static sl_status make_dense_there(sl_draft *draft, const sl_node *node, sl_item *item,
                                  sl_item **form) {
    *form = find_form(item, item->block->device, SL_LAYOUT_DENSE);
    if (*form) {
        return SL_OK;
    }
    SL_TRY(SL_NEW(draft->arena, *form, 1));
    sl_tensor *output = &(*form)->tensor;
    *output = item->tensor;
    sl_tensor_set_dense(output);
    sl_call call = {.op = &sl_op_copy,
                    .input_count = 1,
                    .output_count = 1,
                    .inputs = (const sl_tensor *[]){&item->tensor},
                    .outputs = &output,
                    .known = (const void *[]){NULL}};
    SL_TRY(sl_emit_launch(draft, node, item->block->device, &call, (sl_item *[]){item, *form}));
    add_form(item, *form);
    return SL_OK;
}

sl_status sl_emit_dense(sl_draft *draft, const sl_node *node, sl_item *item, sl_item **form) {
    uint32_t device = item->block->device;
    return device != 0 && sl_draft_device(draft, device)->backend.takes_strides
               ? make_dense_there(draft, node, item, form)
               : sl_emit_in_layout(draft, node, item, SL_LAYOUT_DENSE, form);
}

sl_status sl_emit_in_layout(sl_draft *draft, const sl_node *node, sl_item *item, sl_layout layout,
                            sl_item **form) {
    SL_TRY(sl_emit_in_memory(draft, node, item));
    sl_item *host = find_form(item, 0, SL_LAYOUT_ANY);
    if (!host) {
        SL_TRY(make_dense_there(draft, node, item, &host));
        SL_TRY(sl_emit_move(draft, node, host, 0, &host));
        add_form(item, host);
    }
    *form = find_form(item, 0, layout);
    if (!*form) {
        sl_tensor wanted = item->tensor;
        sl_layout_apply(layout, &wanted);
        SL_TRY(sl_emit_copy(draft, node, host, &wanted, form));
        add_form(item, *form);
    }
    return SL_OK;
}

sl_status sl_emit_on_device(sl_draft *draft, const sl_node *node, sl_item *item, uint32_t device,
                            sl_item **form) {
    SL_TRY(sl_emit_in_memory(draft, node, item));
    bool takes_strides = device != 0 && sl_draft_device(draft, device)->backend.takes_strides;
    sl_layout layout = takes_strides ? SL_LAYOUT_ANY : SL_LAYOUT_DENSE;
    if (device != 0 && sl_draft_constant_of(draft, item->block) &&
        sl_layout_holds(layout, &item->tensor)) {
        return sl_draft_supply(draft, node, item, device, form);
    }
    sl_item *there = find_form(item, device, layout);
    if (!there) {
        SL_TRY(sl_emit_in_layout(draft, node, item, SL_LAYOUT_DENSE, &there));
    }
    if (there->block->kind == SL_BLOCK_WEIGHT) { /* a window lasts only through a compute step */
        SL_TRY(sl_emit_copy(draft, node, there, &there->tensor, &there));
    }
    if (there->block->device != device) {
        SL_TRY(sl_emit_move(draft, node, there, device, &there));
        add_form(item, there);
    }
    *form = there;
    return SL_OK;
}

static sl_status pack_now(sl_draft *draft, const sl_item *item, const sl_packing *packing,
                          sl_item *panels) {
    const sl_tensor *packed = &panels->tensor;
    char *to = NULL;
    SL_TRY(sl_arena_allocate(&draft->plan->arena, 1, panels->block->bytes + SL_CACHE_LINE, &to));
    to += (SL_CACHE_LINE - (uintptr_t)to % SL_CACHE_LINE) % SL_CACHE_LINE;
    panels->block->kind = SL_BLOCK_FIXED;
    panels->block->data = to;
    const char *from = (const char *)item->block->data + sl_item_byte_offset(item);
    for (int64_t batch = 0; batch < packed->dims[0]; batch++) {
        sl_pack_matrix(packing, draft->planner->kernels, batch, 0,
                       packing->view.dims[packing->view.rank - 1], from, to);
    }
    return SL_OK;
}

sl_status sl_emit_panels(sl_draft *draft, const sl_node *node, sl_item *item, sl_packing *packing,
                         sl_item **panels) {
    const sl_planner *planner = draft->planner;
    const sl_block *source = item->block;
    sl_tensor packed = sl_packed_tensor(packing, planner->kernels);
    SL_TRY(sl_tensor_check(&packed));
    sl_recipe recipe;
    bool is_weight = source->constant && sl_recipe_packed(&recipe, source->constant, item->offset,
                                                          packing, planner->kernels);
    bool is_small = source->data && sl_tensor_count(&packed) > 0 &&
                    sl_tensor_bytes(&packing->view) <= SL_SMALL_CONSTANT;
    if (!is_weight && !is_small) {
        sl_call call = {.op = &sl_op_pack};
        SL_TRY(sl_arena_copy(&draft->plan->arena, packing, sizeof *packing, (void *)&call.params));
        SL_TRY(emit_internal(draft, node, call, item, &packed, panels));
        (*panels)->block->is_packed = true;
        return SL_OK;
    }

    SL_TRY(SL_NEW(draft->arena, *panels, 1));
    (*panels)->tensor = is_weight ? recipe.packed : packed;
    SL_TRY(sl_emit_block(draft, *panels, 0));
    if (!is_weight) {
        return pack_now(draft, item, packing, *panels);
    }
    sl_block *block = (*panels)->block;
    block->kind = SL_BLOCK_PANELS;
    packing->format = recipe.packing.format;
    return sl_weights_find(planner->weights, source->id, &recipe, &draft->plan->arena,
                           &block->storage);
}
