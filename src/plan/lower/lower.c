/* Turns each stage into a step, or into nothing if it is a view. */
#include "ops/call.h"
#include "ops/support.h"
#include "plan/fuse/terms.h"
#include "plan/lower/emit.h"

/* Tries every output as a view of `source`. */
static bool view_of(const sl_draft *draft, sl_stage *stage, const sl_item *source) {
    uint32_t device = source->block->device;
    sl_call *call = &stage->call;
    call->inputs[0] = &source->tensor;
    for (size_t i = 0; i < call->output_count; i++) {
        sl_item *output = stage->outputs[i];
        int64_t offset = 0;
        if (!output) {
            continue;
        }
        if (sl_tensor_count(&output->tensor) > 0 && !call->op->view(call, i, &offset)) {
            return false;
        }
        if (device != 0 && !sl_draft_device(draft, device)->backend.takes_strides &&
            !sl_tensor_is_dense(&output->tensor)) {
            return false;
        }
        output->tensor.device = device;
        output->block = source->block;
        output->offset = source->offset + offset;
    }
    return true;
}

static sl_status lower_view(sl_draft *draft, sl_stage *stage) {
    sl_item *input = stage->inputs[0];
    sl_item *source = NULL;
    if (stage->node->after_count > 0) { /* the edges need a step to lead to */
        SL_TRY(sl_emit_in_layout(draft, stage->node, input, SL_LAYOUT_DENSE, &source));
        SL_TRY(sl_emit_copy(draft, stage->node, source, &source->tensor, &input));
    }
    SL_TRY(sl_emit_in_memory(draft, stage->node, input));
    if (view_of(draft, stage, input)) {
        return SL_OK;
    }
    SL_TRY(sl_emit_dense(draft, stage->node, input, &source));
    return view_of(draft, stage, source)
               ? SL_OK
               : sl_fail(SL_CODE_UNSUPPORTED, "its result cannot be a view");
}

static sl_status lower_launch(sl_draft *draft, const sl_stage *stage) {
    sl_call call = stage->call;
    sl_item **operands = NULL;
    SL_TRY(SL_NEW(draft->arena, operands, call.input_count + call.output_count));
    SL_TRY(SL_NEW(draft->arena, call.inputs, call.input_count));
    SL_TRY(SL_NEW(draft->arena, call.known, call.input_count));
    for (size_t i = 0; i < call.input_count; i++) {
        sl_item *item = stage->inputs[i];
        if (item && sl_launch_reads(&stage->trial, i)) {
            SL_TRY(sl_emit_on_device(draft, stage->node, item, stage->device, &operands[i]));
        }
        call.inputs[i] = operands[i] ? &operands[i]->tensor : item ? &item->tensor : NULL;
        call.known[i] = item ? item->known : NULL;
    }
    for (size_t i = 0; i < call.output_count; i++) {
        operands[call.input_count + i] = stage->outputs[i];
    }
    return sl_emit_launch(draft, stage->node, stage->device, &call, operands);
}

/* A user's operator on the CPU. All its tensors are row-major. */
static sl_status lower_user(sl_draft *draft, sl_stage *stage) {
    const sl_node *node = stage->node;
    const sl_call *call = &stage->call;
    const sl_operator *user = sl_user_op_definition(call->op);
    if (!user->start && !user->run) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the operator does not run on the CPU");
    }
    sl_operation *operation = NULL;
    SL_TRY(sl_operation_create(node, call, &draft->plan->arena, &operation));
    sl_draft_step step = {.step = {.kind = user->start ? SL_STEP_ASYNC : SL_STEP_USER,
                                   .node = node,
                                   .user = user,
                                   .operation = operation},
                          .input_count = call->input_count,
                          .output_count = call->output_count,
                          .operand_count = call->input_count + call->output_count};
    SL_TRY(SL_NEW(draft->arena, step.operands, step.operand_count));
    for (size_t i = 0; i < call->input_count; i++) {
        if (stage->inputs[i]) {
            SL_TRY(sl_emit_on_device(draft, node, stage->inputs[i], 0, &step.operands[i]));
        }
    }
    for (size_t i = 0; i < call->output_count; i++) {
        sl_item *output = step.operands[call->input_count + i] = stage->outputs[i];
        if (output) {
            output->tensor.device = 0;
            SL_TRY(sl_emit_block(draft, output, 0));
        }
    }
    return sl_emit_step(draft, &step);
}

/* Makes a stage that is only terms into a call of the program operator. */
static sl_status call_program(sl_draft *draft, sl_stage *stage) {
    sl_term_inputs inputs = {.count = 0};
    sl_terms_list_inputs(&stage->terms, &inputs);
    sl_program program = sl_terms_compile(&stage->terms, &inputs);
    sl_call *call = &stage->call;
    call->op = &sl_op_program;
    call->input_count = inputs.count;
    stage->terms.count = 0;
    stage->trial.unread = 0;
    SL_TRY(sl_arena_copy(&draft->plan->arena, &program, sizeof program, (void *)&call->params));
    return sl_arena_copy(draft->arena, inputs.items, inputs.count * sizeof(sl_item *),
                         (void *)&stage->inputs);
}

/* Gets one input into the layout that the row asks for. */
static sl_status place_input(sl_draft *draft, const sl_stage *stage, sl_compute *compute,
                             size_t input, sl_item **operand) {
    sl_call *call = &compute->call;
    sl_item *item = stage->inputs[input];
    sl_layout layout = sl_call_layout(call, input);
    if (layout == SL_LAYOUT_UNREAD) {
        return sl_emit_compute_input(draft, compute, input, item);
    }
    SL_TRY(sl_emit_in_layout(draft, stage->node, item,
                             layout == SL_LAYOUT_PANELS ? SL_LAYOUT_ANY : layout, &item));
    SL_TRY(sl_emit_compute_input(draft, compute, input, item));
    *operand = item;
    if (layout == SL_LAYOUT_PANELS) {
        sl_packing packing = {.output_axis = -1};
        call->op->packing(call, input, &packing);
        SL_TRY(sl_emit_panels(draft, stage->node, item, &packing, operand));
        call->half_format = packing.takes_halves ? packing.format : call->half_format;
        return SL_OK;
    }
    bool by_row = layout == SL_LAYOUT_STORED && item->block->kind == SL_BLOCK_WEIGHT &&
                  !item->block->constant->varint_bytes;
    return by_row ? sl_emit_leave_stored(draft, operand) : SL_OK;
}

/* The bias and the residual come after the row's own inputs, once the output's layout is settled.
 */
static sl_status place_fused(sl_draft *draft, const sl_stage *stage, sl_compute *compute,
                             sl_item **operands) {
    sl_call *call = &compute->call;
    size_t at = call->op->max_inputs;
    if (stage->bias) {
        call->fused.bias = at;
        SL_TRY(sl_emit_in_layout(draft, stage->node, stage->bias, SL_LAYOUT_DENSE, &operands[at]));
        SL_TRY(sl_emit_compute_input(draft, compute, at, operands[at]));
        at++;
    }
    if (stage->residual) {
        call->fused.residual = at;
        SL_TRY(
            sl_emit_in_layout(draft, stage->node, stage->residual, SL_LAYOUT_ANY, &operands[at]));
        if (!sl_tensor_same_layout(&operands[at]->tensor, call->outputs[0])) {
            SL_TRY(sl_emit_copy(draft, stage->node, operands[at], call->outputs[0], &operands[at]));
        }
        SL_TRY(sl_emit_compute_input(draft, compute, at, operands[at]));
    }
    return SL_OK;
}

static sl_status place_epilogue(sl_draft *draft, const sl_stage *stage,
                                const sl_term_inputs *inputs, sl_compute *compute,
                                sl_item **operands) {
    sl_arena *kept = &draft->plan->arena;
    sl_program program = sl_terms_compile(&stage->terms, inputs);
    SL_TRY(sl_arena_copy(kept, &program, sizeof program, (void *)&compute->epilogue));
    SL_TRY(SL_NEW(kept, compute->epilogue_inputs, inputs->count));
    compute->epilogue_inputs[0] = compute->call.outputs[0];
    for (size_t i = 1; i < inputs->count; i++) {
        sl_item **operand = &operands[i - 1];
        SL_TRY(sl_emit_in_layout(draft, stage->node, inputs->items[i], SL_LAYOUT_ANY, operand));
        SL_TRY(sl_arena_copy(kept, &(*operand)->tensor, sizeof(sl_tensor),
                             (void *)&compute->epilogue_inputs[i]));
    }
    return SL_OK;
}

static sl_status place_outputs(sl_draft *draft, const sl_stage *stage, const sl_call *call,
                               sl_item **operands) {
    for (size_t i = 0; i < call->output_count; i++) {
        bool replaced = i == 0 && stage->terms.count > 0;
        operands[i] =
            replaced ? stage->terms.items[stage->terms.count - 1].result : stage->outputs[i];
        if (operands[i]) {
            call->outputs[i]->device = 0;
            operands[i]->tensor = *call->outputs[i];
            SL_TRY(sl_emit_block(draft, operands[i], 0));
        }
    }
    return SL_OK;
}

static sl_status lower_compute(sl_draft *draft, sl_stage *stage) {
    const sl_op *op = stage->call.op;
    size_t own_inputs = stage->call.input_count;
    size_t extras = (size_t)(stage->bias != NULL) + (size_t)(stage->residual != NULL);
    sl_term_inputs epilogue = {.items = {stage->outputs[0]}, .count = 1};
    sl_terms_list_inputs(&stage->terms, &epilogue);
    sl_draft_step step = {.step.node = stage->node,
                          .input_count = extras ? op->max_inputs + extras : own_inputs,
                          .output_count = stage->call.output_count};
    step.operand_count = step.input_count + step.output_count + epilogue.count - 1;
    SL_TRY(SL_NEW(draft->arena, step.operands, step.operand_count));
    sl_item **outputs = step.operands + step.input_count;

    sl_compute *compute = NULL;
    SL_TRY(sl_emit_compute_begin(draft, &stage->call, step.input_count, &compute));
    for (size_t i = 0; i < own_inputs; i++) { /* a row may look at all of them to choose a layout */
        compute->call.inputs[i] = stage->inputs[i] ? &stage->inputs[i]->tensor : NULL;
        compute->call.known[i] = stage->inputs[i] ? stage->inputs[i]->known : NULL;
    }
    for (size_t i = 0; i < own_inputs; i++) {
        if (stage->inputs[i]) {
            SL_TRY(place_input(draft, stage, compute, i, &step.operands[i]));
        }
    }
    if (op->arrange) {
        op->arrange(&compute->call);
    }
    SL_TRY(place_fused(draft, stage, compute, step.operands));
    if (stage->terms.count > 0) {
        SL_TRY(place_epilogue(draft, stage, &epilogue, compute, outputs + step.output_count));
    }
    SL_TRY(place_outputs(draft, stage, &compute->call, outputs));
    return sl_emit_compute_end(draft, compute, &step);
}

static sl_status lower_stage(sl_draft *draft, sl_stage *stage) {
    if (!stage->call.op) {
        SL_TRY(call_program(draft, stage));
    }
    if (stage->call.op->view) {
        return lower_view(draft, stage);
    }
    if (stage->device != 0) {
        return lower_launch(draft, stage);
    }
    return sl_user_op_definition(stage->call.op) ? lower_user(draft, stage)
                                                 : lower_compute(draft, stage);
}

/* Control edges lead to the last step that the stage made, which is its own. */
static sl_status add_control_edges(sl_draft *draft, const sl_stage *stage, size_t first_step) {
    for (size_t i = 0; i < stage->node->after_count && draft->steps.count > first_step; i++) {
        const sl_block *block = stage->after[i] ? stage->after[i]->block : NULL;
        if (block) {
            sl_draft_step *step = &draft->steps.items[draft->steps.count - 1];
            SL_TRY(SL_APPEND(draft->arena, &step->after, &block));
        }
    }
    return SL_OK;
}

/* See sl_plan_port. Nothing else may read the import, in this segment or another. */
static size_t import_appended_to(const sl_draft *draft, const sl_item *export) {
    const sl_stage *stage = export->producer;
    const sl_op *op = stage ? stage->call.op : NULL;
    if (!op || !(op->traits & SL_OP_APPENDS) || stage->removed || stage->terms.count > 0 ||
        stage->call.input_count < op->max_inputs || stage->device != 0 ||
        draft->plan->first_node > 0 || !draft->plan->is_last) {
        return 0;
    }
    const sl_item *old = stage->inputs[op->max_inputs - 1];
    bool is_alone = old && old->readers == 1 && sl_tensor_same_dims(&old->tensor, &export->tensor);
    return is_alone ? old->import : 0;
}

/* An export is computed straight into its own memory, unless it is only part of a block. */
static sl_status lower_export(sl_draft *draft, size_t index) {
    const sl_symbol *symbol = &draft->planner->graph->symbols.items[draft->export_ids.items[index]];
    sl_item *item = NULL;
    SL_TRY(sl_emit_in_layout(draft, symbol->producer, draft->exports.items[index], SL_LAYOUT_DENSE,
                             &item));
    if (item->block->kind != SL_BLOCK_ARENA || item->offset != 0 ||
        item->block->bytes != sl_tensor_bytes(&item->tensor)) {
        SL_TRY(sl_emit_copy(draft, symbol->producer, item, &item->tensor, &item));
    }
    item->block->kind = SL_BLOCK_EXPORT;
    item->block->port = index;
    sl_plan_port *port = &draft->plan->exports[index];
    *port = (sl_plan_port){.id = draft->export_ids.items[index], .tensor = item->tensor};
    port->appends_to = item == draft->exports.items[index] ? import_appended_to(draft, item) : 0;
    sl_tensor_set_dense(&port->tensor);
    return SL_OK;
}

/* An image in a file can be read in bands only if it is read into channels-last. That is safe where
 * it goes to convolutions alone, perhaps by way of element-wise programs: their bits do not depend
 * on the layout, as a reduction's may. */
static void count_channel_readers(sl_stage *stage) {
    if (stage->call.op && (stage->call.op->traits & SL_OP_CHANNELS)) {
        stage->inputs[0]->channel_readers++;
    }
    const sl_terms *terms = &stage->terms;
    const sl_item *result = stage->call.op ? NULL : terms->items[terms->count - 1].result;
    for (size_t i = 0; result && sl_item_feeds_only_channels(result) && i < terms->count; i++) {
        sl_item *operands[] = {terms->items[i].a, terms->items[i].b};
        for (size_t k = 0; k < SL_COUNT_OF(operands) && operands[k]; k++) {
            operands[k]->channel_readers += operands[k]->tensor.rank == result->tensor.rank;
        }
    }
}

sl_status sl_draft_lower(sl_draft *draft) {
    for (size_t i = draft->stages.count; i-- > 0;) {
        if (!draft->stages.items[i]->removed) {
            count_channel_readers(draft->stages.items[i]);
        }
    }
    for (size_t i = 0; i < draft->stages.count; i++) {
        sl_stage *stage = draft->stages.items[i];
        size_t first_step = draft->steps.count;
        if (!stage->removed) {
            SL_TRY(sl_node_blame(stage->node, lower_stage(draft, stage)));
            SL_TRY(add_control_edges(draft, stage, first_step));
        }
    }
    sl_plan *plan = draft->plan;
    plan->export_count = draft->exports.count;
    SL_TRY(SL_NEW(&plan->arena, plan->exports, plan->export_count));
    for (size_t i = 0; i < plan->export_count; i++) {
        SL_TRY(lower_export(draft, i));
    }
    return SL_OK;
}
