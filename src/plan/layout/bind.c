/* Says where each operand of a step will be, and adds up the memory that the step needs. */
#include "ops/move/transfer.h"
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
        operand->offset +=
            block->in_file ? 0 : (intptr_t)(block->host ? block->host : block)->offset;
        break;
    case SL_BLOCK_IMPORT: operand->base = SL_BASE_PORTS + block->port; break;
    case SL_BLOCK_EXPORT: operand->base = SL_BASE_PORTS + draft->imports.count + block->port; break;
    case SL_BLOCK_REPLICA:
        operand->base = SL_BASE_PORTS + draft->imports.count + draft->exports.count + block->port;
        break;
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
        const sl_block *block = step->operands[i] ? step->operands[i]->block : NULL;
        own += block && block->written && !block->in_file ? block->bytes : 0;
    }
    if (step->step.node && own > draft->largest_bytes) {
        draft->largest_bytes = own;
        plan->largest = step->step.node;
    }
}

static sl_status bind_operands(sl_draft *draft, sl_draft_step *step) {
    step->step.first_operand = (uint32_t)draft->bound_operands;
    for (size_t i = 0; i < step->operand_count; i++) {
        const sl_item *item = step->operands[i];
        sl_operand *operand = &draft->plan->operands[draft->bound_operands++];
        SL_TRY(item ? locate(draft, item, operand) : SL_OK);
        if (item && item->block->device == SL_SPILL_FILE) {
            ((sl_transfer *)step->step.compute->call.params)->offset = item->block->offset;
        }
    }
    if (step->step.kind == SL_STEP_COMPUTE) {
        sl_step_intake intake;
        SL_TRY(sl_draft_take_in_weights(draft, step, &intake));
        count_needs(draft, step, intake);
    }
    return SL_OK;
}

sl_status sl_draft_bind_step(sl_draft *draft, sl_draft_step *step) {
    sl_plan *plan = draft->plan;
    for (size_t i = 0; i < step->member_count; i++) {
        SL_TRY(bind_operands(draft, &step->members[i]));
        plan->steps[plan->step_count + step->step.sweep->first_member + i] = step->members[i].step;
    }
    return bind_operands(draft, step);
}
