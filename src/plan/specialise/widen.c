/* Has half-precision stages compute in float32.
 *
 * Each such stage reads and makes float32 *twins* of its half items. A twin holds only values that
 * the half type can, so results are those of rounding after every node. Views are taken of both
 * forms and every result is cast back; whichever of those nothing reads are then removed. What is
 * left converts only where half data comes in or goes out. */
#include <float.h>
#include <math.h>

#include "ops/call.h"
#include "ops/elementwise/cast.h"
#include "plan/specialise/stages.h"

static bool is_half(const sl_item *item) {
    return item && sl_dtype_is_half(item->tensor.dtype);
}

/* A constant may be small itself, and large enough to be a weight in float32. */
static const sl_constant *widened_weight(const sl_draft *draft, const sl_item *item) {
    const sl_block *block = item->block;
    if (!block || item->import) {
        return NULL;
    }
    const sl_constant *constant = block->constant
                                      ? block->constant
                                      : draft->planner->graph->symbols.items[block->id].constant;
    return constant ? constant->widened : NULL;
}

static bool is_small_and_known(const sl_item *item) {
    return item->known && sl_tensor_bytes(&item->tensor) <= SL_SMALL_CONSTANT;
}

/* Whether its twin takes no step of its own. */
static bool has_free_twin(const sl_draft *draft, const sl_item *item) {
    return item->twin || widened_weight(draft, item) || is_small_and_known(item);
}

static sl_status widen_constant(sl_draft *draft, const sl_item *item, sl_item *twin) {
    twin->tensor = item->tensor;
    twin->tensor.dtype = SL_FLOAT32;
    if (widened_weight(draft, item)) {
        sl_block block = {.kind = SL_BLOCK_WEIGHT,
                          .constant = widened_weight(draft, item),
                          .id = item->block->id};
        return sl_arena_copy(draft->arena, &block, sizeof block, (void *)&twin->block);
    }
    size_t count = (size_t)sl_tensor_count(&item->tensor);
    float *values = NULL;
    SL_TRY(SL_NEW(draft->arena, values, count));
    sl_convert(values, SL_FLOAT32, 1, item->known, item->tensor.dtype, 1, count);
    twin->known = values;
    return SL_OK;
}

static sl_status give_twin(sl_draft *draft, const sl_stage *reader, sl_item *item) {
    if (item->twin) {
        return SL_OK;
    }
    if (!has_free_twin(draft, item)) {
        return sl_stage_add_unary(draft, reader, sl_cast_call(SL_FLOAT32), item, &item->twin);
    }
    SL_TRY(SL_NEW(draft->arena, item->twin, 1));
    return widen_constant(draft, item, item->twin);
}

/* The same call on twins, inferred into new items, and not yet listed. */
static sl_status make_wide_stage(sl_draft *draft, const sl_stage *stage, sl_stage **made) {
    SL_TRY(sl_stage_create(draft, stage, stage->call, made));
    sl_stage *wide = *made;
    for (size_t i = 0; i < stage->call.input_count; i++) {
        bool widens = sl_call_widens(&stage->call, i);
        SL_TRY(widens ? give_twin(draft, stage, stage->inputs[i]) : SL_OK);
        wide->inputs[i] = widens ? stage->inputs[i]->twin : stage->inputs[i];
    }
    for (size_t i = 0; i < stage->call.output_count; i++) {
        SL_TRY(stage->outputs[i] ? SL_NEW(draft->arena, wide->outputs[i], 1) : SL_OK);
    }
    return sl_stage_infer(wide);
}

static sl_status take_place_of(sl_draft *draft, sl_stage *stage, sl_stage *wide, bool is_exact) {
    for (size_t i = 0; i < stage->call.output_count; i++) {
        sl_item *output = stage->outputs[i];
        if (output && output->tensor.dtype == wide->outputs[i]->tensor.dtype) {
            wide->outputs[i] = output;
        }
    }
    sl_stage_remove(stage);
    SL_TRY(sl_stage_add(draft, wide));
    for (size_t i = 0; i < stage->call.output_count; i++) {
        sl_item *output = stage->outputs[i];
        if (output && output != wide->outputs[i]) {
            output->twin = wide->outputs[i];
            output->twin->twin = is_exact ? NULL : output;
            SL_TRY(sl_stage_add_unary(draft, stage, sl_cast_call(output->tensor.dtype),
                                      output->twin, &output));
        }
    }
    return SL_OK;
}

static bool holds(sl_dtype half, float value) {
    uint16_t narrow = 0;
    sl_convert(&narrow, half, 1, &value, SL_FLOAT32, 1, 1);
    return sl_element_as_double(&narrow, half, 0) == value;
}

/* Whether a function of values that a type holds gives one too. */
static bool needs_no_rounding(const sl_formula *formula, sl_dtype half) {
    switch (formula->function) {
    case SL_MINIMUM:
    case SL_MAXIMUM:
    case SL_NEGATE:
    case SL_ABSOLUTE: return true;
    case SL_CLAMP: return holds(half, formula->alpha) && holds(half, formula->beta);
    default: return false;
    }
}

/* A bound that is left out is the type's own last value, so it would change with the type. */
static bool depends_on_type(const sl_formula *formula) {
    return formula->function == SL_CLAMP &&
           (fabsf(formula->alpha) == FLT_MAX || fabsf(formula->beta) == FLT_MAX);
}

/* An element-wise stage gains only if it becomes a kernel function, which can also be fused. */
static sl_status widen_formula(sl_draft *draft, sl_stage *stage) {
    sl_stage *wide = NULL;
    SL_TRY(make_wide_stage(draft, stage, &wide));
    sl_formula formula;
    if (!wide->call.op->formula(&wide->call, &formula) || depends_on_type(&formula)) {
        return sl_stage_keep(draft, stage);
    }
    sl_dtype dtype = stage->outputs[0]->tensor.dtype;
    bool is_exact = dtype == stage->inputs[0]->tensor.dtype && needs_no_rounding(&formula, dtype);
    return take_place_of(draft, stage, wide, is_exact);
}

static sl_status view_twin_too(sl_draft *draft, sl_stage *stage) {
    sl_stage *wide = NULL;
    SL_TRY(make_wide_stage(draft, stage, &wide));
    for (size_t i = 0; i < stage->call.output_count; i++) {
        if (stage->outputs[i]) {
            stage->outputs[i]->twin = wide->outputs[i];
        }
    }
    SL_TRY(sl_stage_add(draft, wide));
    return sl_stage_keep(draft, stage);
}

/* A Cast to float32 is a view of the twin, so a weight stays one. */
static sl_status expose_twin(sl_draft *draft, sl_stage *stage) {
    sl_call identity = {.op = sl_op_find(NULL, "Identity", SL_NEWEST_OPSET),
                        .opset = SL_NEWEST_OPSET};
    SL_TRY(give_twin(draft, stage, stage->inputs[0]));
    sl_stage_remove(stage);
    return sl_stage_add_unary(draft, stage, identity, stage->inputs[0]->twin, &stage->outputs[0]);
}

static sl_status widen_stage(sl_draft *draft, sl_stage *stage) {
    const sl_call *call = &stage->call;
    if (stage->device == 0 && sl_call_wants_float32(call)) {
        sl_stage *wide = NULL;
        SL_TRY(make_wide_stage(draft, stage, &wide));
        return take_place_of(draft, stage, wide, false);
    }
    sl_item *input = stage->fusable && call->input_count > 0 ? stage->inputs[0] : NULL;
    sl_dtype target = sl_cast_target(call);
    if (input && input->tensor.dtype == SL_FLOAT32 && sl_dtype_is_half(target)) {
        SL_TRY(sl_stage_add_unary(draft, stage, sl_nearest_half_call(target), input,
                                  &stage->outputs[0]->twin));
    } else if (is_half(input) && call->op->view && has_free_twin(draft, input)) {
        return view_twin_too(draft, stage);
    } else if (is_half(input) && target == SL_FLOAT32 && has_free_twin(draft, input)) {
        return expose_twin(draft, stage);
    } else if (is_half(input) && call->op->formula && !target) {
        return widen_formula(draft, stage);
    }
    return sl_stage_keep(draft, stage);
}

static bool is_unread(const sl_stage *stage) {
    bool unread = stage->fusable && !stage->removed;
    for (size_t i = 0; unread && i < stage->call.output_count; i++) {
        unread = !stage->outputs[i] || stage->outputs[i]->readers == 0;
    }
    return unread;
}

static bool has_halves(const sl_draft *draft) {
    for (size_t i = 0; i < draft->stages.count; i++) {
        const sl_stage *stage = draft->stages.items[i];
        bool has = is_half(stage->outputs[0]);
        for (size_t k = 0; k < stage->call.input_count; k++) {
            has = has || is_half(stage->inputs[k]);
        }
        if (has) {
            return true;
        }
    }
    return false;
}

sl_status sl_draft_widen_halves(sl_draft *draft) {
    draft->has_twins = has_halves(draft);
    if (!draft->has_twins) {
        return SL_OK;
    }
    SL_TRY(sl_stages_rewrite(draft, widen_stage));
    for (size_t i = draft->stages.count; i-- > 0;) {
        if (is_unread(draft->stages.items[i])) {
            sl_stage_remove(draft->stages.items[i]);
        }
    }
    return SL_OK;
}

/* A twin that only its own Cast reads is rounded by that. */
static bool is_unrounded(const sl_item *item) {
    if (!item || is_half(item) || !item->twin) {
        return false;
    }
    return item->readers > (item->twin->producer->removed ? 0U : 1U);
}

static sl_status round_outputs(sl_draft *draft, sl_stage *stage) {
    SL_TRY(sl_stage_keep(draft, stage));
    for (size_t i = 0; i < stage->call.output_count; i++) {
        sl_item *twin = stage->outputs[i];
        if (is_unrounded(twin)) {
            sl_item raw = {.tensor = twin->tensor, .producer = stage};
            SL_TRY(sl_arena_copy(draft->arena, &raw, sizeof raw, (void *)&stage->outputs[i]));
            stage->call.outputs[i] = &stage->outputs[i]->tensor;
            SL_TRY(sl_stage_add_unary(draft, stage, sl_nearest_half_call(twin->twin->tensor.dtype),
                                      stage->outputs[i], &twin));
        }
    }
    return SL_OK;
}

sl_status sl_draft_round_twins(sl_draft *draft) {
    return draft->has_twins ? sl_stages_rewrite(draft, round_outputs) : SL_OK;
}
