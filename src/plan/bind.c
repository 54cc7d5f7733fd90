/* Says where each operand of a step will be, and adds up the memory that the step needs. */
#include "plan/draft.h"

static sl_status locate(sl_draft *draft, const sl_item *item, sl_operand *operand) {
    sl_block *block = item->block;
    *operand = (sl_operand){.offset = sl_item_byte_offset(item)};
    if (block->kind == SL_BLOCK_KNOWN) { /* the plan must keep these contents */
        SL_TRY(sl_arena_copy(&draft->plan->arena, block->data, block->bytes, (void *)&block->data));
        block->kind = SL_BLOCK_FIXED;
    }
    switch (block->kind) {
    case SL_BLOCK_ARENA:
        operand->base = SL_BASE_ARENAS + block->device;
        operand->offset += (intptr_t)(block->host ? block->host : block)->offset;
        break;
    case SL_BLOCK_IMPORT: operand->base = SL_BASE_PORTS + block->port; break;
    case SL_BLOCK_EXPORT: operand->base = SL_BASE_PORTS + draft->imports.count + block->port; break;
    case SL_BLOCK_FIXED: operand->offset += (intptr_t)block->data; break;
    default: operand->offset = 0; break; /* found when the step runs */
    }
    return SL_OK;
}

static void count_needs(sl_draft *draft, const sl_draft_step *step, sl_step_intake intake) {
    sl_plan *plan = draft->plan;
    size_t scratch = sl_size_max(step->step.compute->work.scratch_bytes, intake.scratch_bytes);
    plan->scratch_bytes = sl_size_max(plan->scratch_bytes, sl_round_up(scratch, SL_CACHE_LINE));

    size_t own = intake.window_bytes + scratch;
    for (size_t i = 0; i < step->operand_count; i++) {
        own += step->operands[i] && step->operands[i]->block->written
                   ? step->operands[i]->block->bytes
                   : 0;
    }
    if (step->step.node && own > draft->largest_bytes) {
        draft->largest_bytes = own;
        plan->largest = step->step.node;
    }
}

sl_status sl_draft_bind_step(sl_draft *draft, const sl_draft_step *step, sl_operand *operands) {
    for (size_t i = 0; i < step->operand_count; i++) {
        if (step->operands[i]) {
            SL_TRY(locate(draft, step->operands[i], &operands[i]));
        }
    }
    if (step->step.kind == SL_STEP_COMPUTE) {
        sl_step_intake intake;
        SL_TRY(sl_draft_take_in_weights(draft, step, &intake));
        count_needs(draft, step, intake);
    }
    return SL_OK;
}
