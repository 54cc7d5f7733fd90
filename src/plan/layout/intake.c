/* Lists each step's weights, and sizes the window that they pass through. */
#include "plan/draft.h"

/* Below this, a pass over a weight reads its file in runs too short to be worth their calls. */
#define SMALLEST_PASS SL_MIB

/* Smaller passes stay in the cache from packing to use, and leave room for resident weights. Larger
 * ones go over the step's input or output fewer times. */
#define USUAL_PASS (4 * SL_MIB)
#define LARGEST_PASS (16 * SL_MIB)

/* Enough multiply-adds to hide the loading and storing of a sum. */
enum {
    AMPLE_LAYERS = 256
};

/* Sums cannot wait in the output if a residual may be there, and so need a window of their own. */
static size_t thinnest_pass(const sl_call *call, const sl_weight_use *use) {
    const sl_storage *storage = use->storage;
    if (!use->resumes || call->fused.residual) {
        return storage->unit_bytes;
    }
    size_t layers = sl_size_min(SL_LEAST_LAYERS, storage->depth);
    return sl_size_min(storage->unit_bytes, layers * sl_storage_layer_bytes(storage));
}

static size_t best_pass(const sl_call *call, const sl_weight_use *use) {
    const sl_storage *storage = use->storage;
    size_t bytes = sl_tensor_bytes(use->resumes ? call->outputs[0] : call->inputs[0]);
    bytes = sl_size_max(2 * sl_size_min(bytes, LARGEST_PASS), USUAL_PASS);
    if (use->resumes) {
        size_t layers = sl_size_min(AMPLE_LAYERS, storage->depth);
        bytes = sl_size_max(bytes, layers * sl_storage_layer_bytes(storage));
    }
    return sl_size_max(sl_size_min(bytes, LARGEST_PASS), thinnest_pass(call, use));
}

static void use_panels(const sl_call *call, sl_storage *storage, sl_weight_use *use) {
    sl_packing packing = {.output_axis = -1};
    call->op->packing(call, use->operand, &packing);
    use->storage = storage;
    use->output_axis = packing.output_axis;
    use->batch_axis = packing.batch_axis;
    use->resumes = packing.resumes && storage->depth > 0;
    use->follows = packing.follows;
    use->in_passes = use->output_axis >= 0 || use->resumes;
    use->pass_bytes = best_pass(call, use);
}

static bool is_restored(const sl_item *item) {
    return item && (item->block->kind == SL_BLOCK_WEIGHT || item->block->kind == SL_BLOCK_PANELS);
}

static sl_status use_weight(sl_draft *draft, const sl_call *call, const sl_item *item,
                            sl_weight_use *use) {
    const sl_block *block = item->block;
    if (block->kind == SL_BLOCK_PANELS) {
        use_panels(call, block->storage, use);
        return SL_OK;
    }
    sl_recipe recipe;
    sl_recipe_plain(&recipe, block->constant);
    use->offset = sl_item_byte_offset(item);
    return sl_weights_find(draft->planner->weights, block->id, &recipe, &draft->plan->arena,
                           &use->storage);
}

/* A file may be listed again later, which does no harm. */
static sl_status list_file(sl_draft *draft, const sl_constant *constant) {
    sl_intake *intake = &draft->plan->intake;
    size_t count = intake->files.count;
    bool is_new =
        !constant->data && (count == 0 || intake->files.items[count - 1] != constant->file);
    return is_new ? SL_APPEND(&draft->plan->arena, &intake->files, &constant->file) : SL_OK;
}

/* Leaves one weight that leads passes at most, and sorts them: whole ones, followers, the leader.
 */
static void order_weights(sl_compute *compute) {
    sl_weight_use *uses = compute->weights;
    bool has_leader = false;
    for (size_t i = 0; i < compute->weight_count; i++) {
        if (uses[i].in_passes && !uses[i].follows) {
            uses[i].in_passes = !has_leader;
            has_leader = true;
        }
    }
    for (size_t i = 0; i < compute->weight_count; i++) {
        sl_weight_use use = uses[i];
        use.in_passes = use.in_passes && has_leader;
        use.follows = use.follows && use.in_passes;
        size_t at = i;
        for (; at > 0 && uses[at - 1].in_passes && (!use.in_passes || use.follows); at--) {
            uses[at] = uses[at - 1];
        }
        uses[at] = use;
    }
}

static sl_status list_weights(sl_draft *draft, const sl_draft_step *step, sl_compute *compute) {
    size_t count = 0;
    for (size_t i = 0; i < step->operand_count; i++) {
        const sl_item *item = step->operands[i];
        count += is_restored(item);
        if (item && item->block->kind == SL_BLOCK_STORED) {
            compute->stored = item->block->constant;
            compute->stored_offset = item->offset;
            SL_TRY(list_file(draft, compute->stored));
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
        SL_TRY(use_weight(draft, &compute->call, step->operands[i], use));
        SL_TRY(list_file(draft, sl_recipe_of(use->storage)->constant));
        SL_TRY(SL_APPEND(&draft->plan->arena, &draft->plan->intake.storages, &use->storage));
    }
    order_weights(compute);
    return SL_OK;
}

static size_t least_window(const sl_call *call, const sl_weight_use *use) {
    size_t bytes = use->storage->bytes;
    if (use->in_passes) {
        bytes = sl_size_min(bytes, sl_size_max(SMALLEST_PASS, thinnest_pass(call, use)));
    }
    return sl_round_up(bytes, SL_CACHE_LINE);
}

static size_t wanted_window(const sl_call *call, const sl_weight_use *use) {
    size_t bytes = use->storage->bytes;
    if (use->in_passes && use->pass_bytes < bytes) {
        size_t sums = use->resumes && call->fused.residual ? sl_tensor_bytes(call->outputs[0]) : 0;
        bytes = use->pass_bytes + sl_round_up(sl_size_min(sums, LARGEST_PASS), SL_CACHE_LINE);
    }
    return sl_size_max(sl_round_up(bytes, SL_CACHE_LINE), least_window(call, use));
}

/* A follower takes as many units as its leader. */
static size_t window_for(const sl_compute *compute, const sl_weight_use *use,
                         size_t (*window)(const sl_call *, const sl_weight_use *)) {
    if (!use->follows) {
        return window(&compute->call, use);
    }
    const sl_weight_use *leader = &compute->weights[compute->weight_count - 1];
    size_t units = window(&compute->call, leader) / leader->storage->unit_bytes;
    return sl_round_up(units * use->storage->unit_bytes, SL_CACHE_LINE);
}

sl_status sl_draft_take_in_weights(sl_draft *draft, const sl_draft_step *step,
                                   sl_step_intake *least) {
    sl_compute *compute = step->step.compute;
    SL_TRY(list_weights(draft, step, compute));
    *least = (sl_step_intake){0};
    size_t wanted = 0;
    for (size_t i = 0; i < compute->weight_count; i++) {
        const sl_weight_use *use = &compute->weights[i];
        least->window_bytes += window_for(compute, use, least_window);
        least->scratch_bytes = sl_size_max(least->scratch_bytes, use->storage->scratch_bytes);
        wanted += window_for(compute, use, wanted_window);
    }
    sl_intake *intake = &draft->plan->intake;
    intake->window_least = sl_size_max(intake->window_least, least->window_bytes);
    intake->window_wanted = sl_size_max(intake->window_wanted, wanted);
    return SL_OK;
}
