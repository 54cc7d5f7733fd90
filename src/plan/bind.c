/* Says where each operand of a step will be, and adds up the memory that the step needs. */
#include "plan/draft.h"

/* Below this, a pass over a weight reads its file in runs too short to be worth their calls. */
#define SMALLEST_PASS SL_MIB

static intptr_t byte_offset(const sl_item *item) {
    return (intptr_t)item->offset * (intptr_t)sl_dtype_bytes(item->tensor.dtype);
}

static sl_status locate(sl_draft *draft, const sl_item *item, sl_operand *operand) {
    sl_block *block = item->block;
    *operand = (sl_operand){.offset = byte_offset(item)};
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

static bool is_restored(const sl_item *item) {
    return item && (item->block->kind == SL_BLOCK_WEIGHT || item->block->kind == SL_BLOCK_PANELS);
}

static sl_status use_weight(sl_draft *draft, const sl_item *item, sl_weight_use *use) {
    const sl_block *block = item->block;
    if (block->kind == SL_BLOCK_PANELS) {
        use->storage = block->storage;
        use->output_axis = block->output_axis;
        return SL_OK;
    }
    sl_recipe recipe;
    sl_recipe_plain(&recipe, block->constant);
    use->offset = byte_offset(item);
    use->output_axis = -1;
    return sl_weights_find(draft->planner->weights, block->id, &recipe, &draft->plan->arena,
                           &use->storage);
}

static sl_status list_weights(sl_draft *draft, const sl_draft_step *step, sl_compute *compute) {
    size_t count = 0;
    for (size_t i = 0; i < step->operand_count; i++) {
        const sl_item *item = step->operands[i];
        count += is_restored(item);
        if (item && item->block->kind == SL_BLOCK_STORED) {
            compute->stored = item->block->constant;
        }
    }
    if (count == 0) {
        return SL_OK;
    }
    SL_TRY(SL_NEW(&draft->plan->arena, compute->weights, count));
    for (size_t i = 0; i < step->operand_count; i++) {
        if (!is_restored(step->operands[i])) {
            continue;
        }
        sl_weight_use *use = &compute->weights[compute->weight_count++];
        use->operand = i;
        SL_TRY(use_weight(draft, step->operands[i], use));
        SL_TRY(SL_APPEND(&draft->plan->arena, &draft->plan->storages, &use->storage));
        if (use > compute->weights && use[-1].output_axis >= 0) { /* it stays the last */
            sl_weight_use whole = *use;
            whole.output_axis = -1;
            *use = use[-1];
            use[-1] = whole;
        }
    }
    return SL_OK;
}

/* The window that a weight takes when passes over it are of about `pass` bytes. */
static size_t window_for(const sl_weight_use *use, size_t pass) {
    const sl_storage *storage = use->storage;
    size_t bytes = use->output_axis < 0
                       ? storage->bytes
                       : sl_size_min(storage->bytes, sl_size_max(pass, storage->unit_bytes));
    return sl_round_up(bytes, SL_CACHE_LINE);
}

static void count_needs(sl_draft *draft, const sl_draft_step *step, const sl_compute *compute) {
    sl_plan *plan = draft->plan;
    size_t least = 0;
    size_t wanted = 0;
    size_t scratch = compute->work.scratch_bytes;
    for (size_t i = 0; i < compute->weight_count; i++) {
        least += window_for(&compute->weights[i], SMALLEST_PASS);
        wanted += window_for(&compute->weights[i], SL_LARGEST_PASS);
        scratch = sl_size_max(scratch, compute->weights[i].storage->scratch_bytes);
    }
    plan->window_least = sl_size_max(plan->window_least, least);
    plan->window_wanted = sl_size_max(plan->window_wanted, wanted);
    plan->scratch_bytes = sl_size_max(plan->scratch_bytes, sl_round_up(scratch, SL_CACHE_LINE));

    size_t own = least + scratch;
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
        SL_TRY(list_weights(draft, step, step->step.compute));
        count_needs(draft, step, step->step.compute);
    }
    return SL_OK;
}
