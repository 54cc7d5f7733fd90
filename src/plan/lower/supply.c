/* The weights that stay are a fixed set: the first that fit. The others are ordinary steps, a read
 * on the host and an upload, so the scheduler overlaps them with the launches before. */
#include "plan/lower/supply.h"

#include <string.h>

#include "ops/move/transfer.h"
#include "plan/lower/emit.h"

static sl_supply revise(sl_supply supply, size_t need, size_t limit) {
    if (need <= limit) {
        return supply.kind == SL_SUPPLY_STREAMED ? (sl_supply){SL_SUPPLY_MIXED, limit - need}
                                                 : supply;
    }
    if (supply.kind == SL_SUPPLY_RESIDENT) {
        return (sl_supply){SL_SUPPLY_STREAMED, 0};
    }
    /* With some weights gone from it, an arena may be laid out worse. */
    size_t cut = sl_size_max(need - limit, supply.allowance / 4);
    return supply.allowance
               ? (sl_supply){SL_SUPPLY_MIXED, supply.allowance - sl_size_min(cut, supply.allowance)}
               : (sl_supply){SL_SUPPLY_TIGHT, 0};
}

bool sl_supplies_revise(const sl_planner *planner, const sl_plan *plan, sl_supply *supplies) {
    bool has_changed = false;
    for (uint32_t device = 1; plan->ends_later && device < SL_MAX_DEVICES; device++) {
        size_t need = sl_plan_device_bytes(plan, device);
        if (need > 0) {
            sl_supply before = supplies[device];
            size_t limit = sl_ledger_balance(planner->places[device]->ledger).limit;
            supplies[device] = revise(before, need, limit);
            has_changed |= supplies[device].kind != before.kind ||
                           supplies[device].allowance != before.allowance;
        }
    }
    return has_changed;
}

const sl_constant *sl_draft_constant_of(const sl_draft *draft, const sl_block *block) {
    if (block->kind != SL_BLOCK_WEIGHT && block->kind != SL_BLOCK_FIXED) {
        return NULL;
    }
    const sl_symbol *symbol = &draft->planner->graph->symbols.items[block->id];
    return block->constant    ? block->constant
           : symbol->constant ? symbol->constant
                              : symbol->fallback;
}

static bool take_allowance(sl_draft *draft, uint32_t device, size_t bytes) {
    sl_supply *supply = &draft->supplies[device];
    if (supply->kind == SL_SUPPLY_RESIDENT || bytes <= SL_SMALL_CONSTANT) {
        return true;
    }
    bool fits = bytes <= supply->allowance;
    supply->allowance -= fits ? bytes : 0;
    return fits;
}

static sl_status replicate(sl_draft *draft, sl_block *source, uint32_t device, sl_block **block) {
    const sl_planner *planner = draft->planner;
    const sl_constant *constant = sl_draft_constant_of(draft, source);
    sl_plan *plan = draft->plan;
    SL_TRY(SL_NEW(draft->arena, *block, 1));
    **block = (sl_block){.kind = SL_BLOCK_REPLICA,
                         .device = device,
                         .bytes = sl_tensor_bytes(&constant->tensor),
                         .port = plan->replicas.count,
                         .replica = source->replica};
    source->replica = *block;
    plan->weights_on[device].resident += (*block)->bytes;
    if (!constant->data) {
        plan->staging_bytes =
            sl_size_max(plan->staging_bytes, sl_size_min((*block)->bytes, SL_LARGEST_STAGING));
    }
    sl_replica *replica = NULL;
    SL_TRY(sl_replicas_find(planner->replicas, source->id, constant, planner->places[device],
                            &replica));
    return SL_APPEND(&plan->arena, &plan->replicas, &replica);
}

static sl_status stream(sl_draft *draft, const sl_node *node, sl_block *source, uint32_t device,
                        sl_block **block) {
    const sl_constant *constant = source->constant;
    size_t first_step = draft->steps.count;
    sl_item *item = NULL;
    SL_TRY(SL_NEW(draft->arena, item, 1));
    *item = (sl_item){.tensor = constant->tensor, .block = source};
    sl_tensor_set_dense(&item->tensor);
    if (!constant->data && constant->varint_bytes) {
        SL_TRY(sl_emit_copy(draft, node, item, &item->tensor, &item));
    } else if (!constant->data) {
        SL_TRY(sl_emit_leave_stored(draft, &item));
        SL_TRY(sl_emit_transfer(draft, node, &sl_op_read_constant, item, &item->tensor, &item));
    }
    SL_TRY(sl_emit_move(draft, node, item, device, &item));
    for (size_t i = first_step; i < draft->steps.count; i++) {
        draft->steps.items[i].supplies = device;
    }
    draft->plan->weights_on[device].streamed += item->block->bytes;
    *block = item->block;
    return SL_OK;
}

sl_status sl_draft_supply(sl_draft *draft, const sl_node *node, const sl_item *item,
                          uint32_t device, sl_item **form) {
    sl_block *source = item->block;
    sl_block *block = source->replica;
    while (block && block->device != device) {
        block = block->replica;
    }
    if (!block) {
        size_t bytes = sl_tensor_bytes(&sl_draft_constant_of(draft, source)->tensor);
        SL_TRY(take_allowance(draft, device, bytes) ? replicate(draft, source, device, &block)
                                                    : stream(draft, node, source, device, &block));
    }
    SL_TRY(SL_NEW(draft->arena, *form, 1));
    **form = (sl_item){
        .tensor = item->tensor, .known = item->known, .block = block, .offset = item->offset};
    (*form)->tensor.device = device;
    return SL_OK;
}

/* Moves the steps that supply a launch to before the last launch that had to be supplied. Its
 * weights then cannot lie where that one's do, so their upload does not wait for it. */
static void look_ahead(sl_draft *draft, uint32_t device) {
    sl_draft_step *steps = draft->steps.items;
    size_t earliest = 0;
    bool was_supplying = false;
    for (size_t i = 0; i < draft->steps.count; i++) {
        sl_draft_step step = steps[i];
        if (step.supplies == device) {
            memmove(&steps[earliest + 1], &steps[earliest], (i - earliest) * sizeof step);
            steps[earliest++] = step;
        } else if (was_supplying) {
            earliest = i;
        }
        was_supplying = step.supplies == device;
    }
}

bool sl_draft_supply_ahead(sl_draft *draft) {
    bool streams = false;
    for (uint32_t device = 1; device < SL_MAX_DEVICES; device++) {
        streams = streams || sl_draft_streams_to(draft, device);
        if (sl_draft_streams_to(draft, device) && draft->supplies[device].kind != SL_SUPPLY_TIGHT) {
            look_ahead(draft, device);
        }
    }
    return streams;
}
