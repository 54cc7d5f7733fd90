/* Works out what follows from the order of a draft's steps: who uses each block, which steps each
 * must wait for, and how much memory is held at each. */
#include "plan/draft.h"

static sl_status wait_for_writer(sl_draft *draft, uint32_t index, const sl_block *block) {
    bool earlier = block->written && sl_block_writer(block) != index;
    return earlier ? SL_APPEND(draft->arena, &draft->steps.items[index].parents, block->users.items)
                   : SL_OK;
}

/* `step` is the one at `index`, or a member of it. */
static sl_status link_operands(sl_draft *draft, uint32_t index, const sl_draft_step *step) {
    for (size_t i = 0; i < step->operand_count; i++) {
        sl_block *block = step->operands[i] ? step->operands[i]->block : NULL;
        if (!block) {
            continue;
        }
        SL_TRY(wait_for_writer(draft, index, block));
        if (sl_step_writes(step, i)) {
            block->written = true;
            SL_TRY(SL_APPEND(draft->arena, &draft->blocks, &block));
        }
        if (block->written) {
            SL_TRY(SL_APPEND(draft->arena, &block->users, &index));
        }
    }
    return SL_OK;
}

sl_status sl_draft_link(sl_draft *draft) {
    while (draft->blocks.count > 0) {
        sl_block *block = draft->blocks.items[--draft->blocks.count];
        block->written = false;
        block->users.count = 0;
    }
    for (uint32_t index = 0; index < draft->steps.count; index++) {
        sl_draft_step *step = &draft->steps.items[index];
        step->parents.count = 0;
        SL_TRY(link_operands(draft, index, step));
        for (size_t i = 0; i < step->member_count; i++) {
            SL_TRY(link_operands(draft, index, &step->members[i]));
        }
        for (size_t i = 0; i < step->after.count; i++) {
            SL_TRY(wait_for_writer(draft, index, step->after.items[i]));
        }
    }
    return SL_OK;
}

static bool can_overwrite(const sl_draft_step *step, uint32_t index, size_t input) {
    const sl_call *call = &step->step.compute->call;
    const sl_item *item = step->operands[input];
    const sl_item *output = step->operands[step->input_count];
    bool allowed = (call->op->traits & SL_OP_IN_PLACE) || (input && input == call->fused.residual);
    if (!allowed || !item || !sl_block_is_held(item->block) || !sl_block_is_held(output->block)) {
        return false;
    }
    const sl_indices *users = &item->block->users;
    bool is_last_and_only_use =
        users->items[users->count - 1] == index && users->items[users->count - 2] != index;
    return is_last_and_only_use && item->offset == 0 &&
           item->block->bytes == output->block->bytes &&
           item->tensor.dtype == output->tensor.dtype &&
           sl_tensor_same_layout(&item->tensor, &output->tensor);
}

sl_block *sl_draft_overwritten(const sl_draft *draft, uint32_t index) {
    const sl_draft_step *step = &draft->steps.items[index];
    for (size_t i = 0; step->step.kind == SL_STEP_COMPUTE && i < step->input_count; i++) {
        if (can_overwrite(step, index, i)) {
            return step->operands[i]->block;
        }
    }
    return NULL;
}

size_t sl_draft_count_held(sl_draft *draft) {
    sl_draft_step *steps = draft->steps.items;
    size_t count = draft->steps.count;
    for (size_t i = 0; i < count; i++) {
        steps[i].held = steps[i].inherited = 0;
    }
    /* First as changes from one step to the next, which may wrap around. */
    for (size_t i = 0; i < draft->blocks.count; i++) {
        const sl_block *block = draft->blocks.items[i];
        size_t after = sl_block_last_user(block) + 1;
        if (sl_block_is_held(block)) {
            steps[sl_block_writer(block)].held += block->bytes;
        }
        if (sl_block_is_held(block) && after < count) {
            steps[after].inherited -= block->bytes;
        }
    }
    size_t peak = 0;
    size_t held = 0;
    for (uint32_t i = 0; i < count; i++) {
        steps[i].inherited += held;
        held = steps[i].inherited + steps[i].held;
        const sl_block *reused = sl_draft_overwritten(draft, i);
        steps[i].held = held - (reused ? reused->bytes : 0);
        peak = sl_size_max(peak, steps[i].held);
    }
    return peak;
}
