/* Makes stages that no node asked for, and keeps the items' counts right. */
#include "plan/specialise/stages.h"

#include "ops/call.h"

sl_status sl_stages_rewrite(sl_draft *draft, sl_status (*rewrite)(sl_draft *, sl_stage *)) {
    sl_stage **stages = draft->stages.items;
    size_t count = draft->stages.count;
    draft->stages = (sl_draft){0}.stages;
    for (size_t i = 0; i < count; i++) {
        if (!stages[i]->removed) {
            SL_TRY(sl_node_blame(stages[i]->node, rewrite(draft, stages[i])));
        }
    }
    return SL_OK;
}

sl_status sl_stage_keep(sl_draft *draft, sl_stage *stage) {
    stage->position = draft->stages.count;
    return SL_APPEND(draft->arena, &draft->stages, &stage);
}

sl_status sl_stage_create(sl_draft *draft, const sl_stage *model, sl_call call, sl_stage **stage) {
    sl_stage made = {.node = model->node,
                     .call = {.op = call.op,
                              .opset = call.opset,
                              .params = call.params,
                              .kernels = draft->planner->kernels,
                              .input_count = call.input_count,
                              .output_count = call.output_count},
                     .after = model->after,
                     .fusable = model->fusable};
    SL_TRY(sl_call_allocate(&made.call, draft->arena));
    SL_TRY(SL_NEW(draft->arena, made.inputs, call.input_count + call.output_count));
    made.outputs = made.inputs + call.input_count;
    return sl_arena_copy(draft->arena, &made, sizeof made, (void *)stage);
}

sl_status sl_stage_infer(sl_stage *stage) {
    sl_call *call = &stage->call;
    for (size_t i = 0; i < call->input_count; i++) {
        call->inputs[i] = stage->inputs[i] ? &stage->inputs[i]->tensor : NULL;
        call->known[i] = stage->inputs[i] ? stage->inputs[i]->known : NULL;
    }
    for (size_t i = 0; i < call->output_count; i++) {
        call->outputs[i] = stage->outputs[i] ? &stage->outputs[i]->tensor : NULL;
    }
    return sl_call_infer(call);
}

sl_status sl_stage_add(sl_draft *draft, sl_stage *stage) {
    for (size_t i = 0; i < stage->call.input_count; i++) {
        if (stage->inputs[i]) {
            stage->inputs[i]->readers++;
        }
    }
    for (size_t i = 0; i < stage->call.output_count; i++) {
        if (stage->outputs[i]) {
            stage->outputs[i]->producer = stage;
            stage->call.outputs[i] = &stage->outputs[i]->tensor;
        }
    }
    return sl_stage_keep(draft, stage);
}

sl_status sl_stage_add_unary(sl_draft *draft, const sl_stage *model, sl_call call, sl_item *input,
                             sl_item **output) {
    if (!*output) {
        SL_TRY(SL_NEW(draft->arena, *output, 1));
    }
    sl_stage *stage = NULL;
    call.input_count = call.output_count = 1;
    SL_TRY(sl_stage_create(draft, model, call, &stage));
    stage->inputs[0] = input;
    stage->outputs[0] = *output;
    SL_TRY(sl_stage_infer(stage));
    return sl_stage_add(draft, stage);
}

void sl_stage_remove(sl_stage *stage) {
    for (size_t i = 0; i < stage->call.input_count; i++) {
        if (stage->inputs[i]) {
            stage->inputs[i]->readers--;
        }
    }
    stage->removed = true;
}
