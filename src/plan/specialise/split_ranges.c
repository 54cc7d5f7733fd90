/* Splits a large DynamicQuantizeLinear, which cannot be cut, into stages that can: the ranges of
 * slabs, the operator itself on just those, and a QuantizeLinear. No bit changes. */
#include "ops/quantized/quantize.h"
#include "plan/specialise/stages.h"

/* One thread does fewer in about the time that two more steps take. */
#define LEAST_SPLIT INT64_C(32768)

enum {
    OPERANDS = 3 /* the data, its scale and its zero point */
};

static bool is_to_split(const sl_stage *stage) {
    return stage->call.op == sl_op_dynamic_quantize && stage->fusable &&
           sl_tensor_count(&stage->inputs[0]->tensor) >= LEAST_SPLIT;
}

static sl_status split(sl_draft *draft, sl_stage *stage) {
    if (!is_to_split(stage)) {
        return sl_stage_keep(draft, stage);
    }
    sl_stage *scales = NULL;
    sl_stage *levels = NULL;
    sl_call call = stage->call;
    call.output_count = OPERANDS;
    SL_TRY(sl_stage_create(draft, stage, call, &scales));
    SL_TRY(sl_stage_create(draft, stage, sl_quantize_call(), &levels));
    SL_TRY(sl_stage_add_unary(draft, stage, (sl_call){.op = &sl_op_ranges}, stage->inputs[0],
                              &scales->inputs[0]));
    for (size_t i = 0; i < OPERANDS; i++) {
        scales->outputs[i] = i > 0 && i < stage->call.output_count ? stage->outputs[i] : NULL;
        SL_TRY(scales->outputs[i] ? SL_OK : SL_NEW(draft->arena, scales->outputs[i], 1));
        levels->inputs[i] = i > 0 ? scales->outputs[i] : stage->inputs[0];
    }
    levels->outputs[0] = stage->outputs[0];
    sl_stage_remove(stage);
    SL_TRY(sl_stage_infer(scales));
    SL_TRY(sl_stage_add(draft, scales));
    SL_TRY(sl_stage_infer(levels));
    return sl_stage_add(draft, levels);
}

sl_status sl_draft_split_ranges(sl_draft *draft) {
    for (size_t i = 0; i < draft->stages.count; i++) {
        if (is_to_split(draft->stages.items[i])) {
            return sl_stages_rewrite(draft, split);
        }
    }
    return SL_OK;
}
