/* Lists each step's weights, and sizes the window that they pass through. */
#include "plan/draft.h"

/* Below this, a pass over a weight reads its file in runs too short to be worth their calls. */
#define SMALLEST_PASS SL_MIB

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
    use->offset = sl_item_byte_offset(item);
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
        SL_TRY(SL_APPEND(&draft->plan->arena, &draft->plan->intake.storages, &use->storage));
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

sl_status sl_draft_take_in_weights(sl_draft *draft, const sl_draft_step *step,
                                   sl_step_intake *least) {
    sl_compute *compute = step->step.compute;
    SL_TRY(list_weights(draft, step, compute));
    *least = (sl_step_intake){0};
    size_t wanted = 0;
    for (size_t i = 0; i < compute->weight_count; i++) {
        const sl_weight_use *use = &compute->weights[i];
        least->window_bytes += window_for(use, SMALLEST_PASS);
        least->scratch_bytes = sl_size_max(least->scratch_bytes, use->storage->scratch_bytes);
        wanted += window_for(use, SL_LARGEST_PASS);
    }
    sl_intake *intake = &draft->plan->intake;
    intake->window_least = sl_size_max(intake->window_least, least->window_bytes);
    intake->window_wanted = sl_size_max(intake->window_wanted, wanted);
    return SL_OK;
}
