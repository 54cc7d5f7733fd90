/* Spilling and recomputing are ordinary steps, inserted beside the steps that they serve. */
#include "plan/fit/evict.h"

#include <string.h>

#include "ops/call.h"
#include "ops/move/transfer.h"
#include "ops/support.h"
#include "plan/lower/emit.h"

/* Slots start on the disk's blocks. */
#define SLOT_ALIGNMENT (4 * SL_KIB)

/* Anything smaller is left in memory: a file or a step of its own would cost as much. */
#define LEAST_EXPORT (64 * SL_KIB)
#define LEAST_WEIGHT SL_MIB

/* Bounds the steps that recomputing one block repeats, and so the depth of recursion. */
enum {
    MOST_REPEATED = 8
};

/* Moves the steps from `appended` on, which were just emitted, to before step `at`. They join the
 * section of `neighbour`. */
static void move_to(sl_draft *draft, size_t appended, size_t at, size_t neighbour) {
    sl_draft_step *steps = draft->steps.items;
    uint32_t section = steps[neighbour].section;
    bool leads = neighbour >= at;
    for (; appended < draft->steps.count; appended++, at++) {
        sl_draft_step moved = steps[appended];
        moved.section = section;
        moved.leads = leads;
        moved.trails = !leads;
        memmove(&steps[at + 1], &steps[at], (appended - at) * sizeof *steps);
        steps[at] = moved;
    }
}

/* The writer's own item for a block, which covers all of it. */
static sl_item *whole_item(const sl_draft *draft, const sl_block *block) {
    const sl_draft_step *writer = &draft->steps.items[sl_block_writer(block)];
    sl_item **output = &writer->operands[writer->input_count];
    while (!*output || (*output)->block != block) {
        output++;
    }
    return *output;
}

static bool has_no_gaps(const sl_tensor *tensor) {
    int order[SL_MAX_RANK];
    sl_tensor packed = *tensor;
    sl_tensor_order(tensor, order);
    sl_tensor_set_order(&packed, order);
    return sl_tensor_same_layout(tensor, &packed);
}

static bool is_copied_only_to_leave(const sl_draft *draft, const sl_block *export) {
    const sl_draft_step *writer = &draft->steps.items[sl_block_writer(export)];
    return writer->step.kind == SL_STEP_COMPUTE && writer->step.compute->call.op == &sl_op_copy &&
           export->users.count == 1 && writer->after.count == 0 &&
           has_no_gaps(&writer->operands[0]->tensor);
}

static sl_status write_export(sl_draft *draft, sl_block *export) {
    uint32_t index = sl_block_writer(export);
    const sl_draft_step writer = draft->steps.items[index];
    sl_item *whole = whole_item(draft, export);
    bool replaces = is_copied_only_to_leave(draft, export);
    size_t appended = draft->steps.count;
    sl_item *filed = NULL;
    SL_TRY(sl_emit_transfer(draft, writer.step.node, &sl_op_write,
                            replaces ? writer.operands[0] : whole, &whole->tensor, &filed));
    filed->block->kind = SL_BLOCK_EXPORT;
    filed->block->port = export->port;
    filed->block->in_file = draft->plan->exports[export->port].in_file = true;
    export->kind = SL_BLOCK_ARENA;
    if (replaces) {
        draft->steps.items[index] = draft->steps.items[--draft->steps.count];
    } else {
        move_to(draft, appended, index + 1, index);
    }
    return sl_draft_link(draft);
}

static bool can_be_filed(const sl_draft *draft, const sl_block *block) {
    const sl_plan_terms *terms = &draft->plan->terms;
    return (draft->plan->is_last ? terms->may_file_outputs : terms->may_spill) &&
           block->kind == SL_BLOCK_EXPORT && !block->in_file && block->bytes > LEAST_EXPORT;
}

sl_status sl_evict_exports(sl_draft *draft, size_t bytes) {
    for (size_t i = 0; i < draft->blocks.count; i++) { /* each adds a block after its own */
        sl_block *block = draft->blocks.items[i];
        if (can_be_filed(draft, block) && block->bytes > bytes) {
            SL_TRY(write_export(draft, block));
        }
    }
    return SL_OK;
}

/* Points an operand at another block. Items are shared between steps, so it gets its own. */
static sl_status redirect(sl_draft *draft, sl_item **operand, sl_block *block) {
    SL_TRY(sl_arena_copy(draft->arena, *operand, sizeof **operand, (void *)operand));
    (*operand)->block = block;
    return SL_OK;
}

static size_t plain_weight_bytes(const sl_item *item) {
    bool plain =
        item && item->block->kind == SL_BLOCK_WEIGHT && !item->block->constant->varint_bytes;
    size_t bytes = plain ? sl_tensor_bytes(&item->block->constant->tensor) : 0;
    return bytes > LEAST_WEIGHT ? bytes : 0;
}

static sl_status read_weight(sl_draft *draft, size_t index, size_t operand) {
    const sl_draft_step reader = draft->steps.items[index];
    sl_item *stored = NULL;
    SL_TRY(SL_NEW(draft->arena, stored, 1));
    SL_TRY(sl_arena_copy(draft->arena, reader.operands[operand]->block, sizeof *stored->block,
                         (void *)&stored->block));
    stored->block->kind = SL_BLOCK_STORED;
    stored->tensor = stored->block->constant->tensor;
    sl_tensor_set_dense(&stored->tensor);
    size_t appended = draft->steps.count;
    sl_item *read = NULL;
    SL_TRY(sl_emit_transfer(draft, reader.step.node, &sl_op_read_constant, stored, &stored->tensor,
                            &read));
    move_to(draft, appended, index, index);
    return redirect(draft, &reader.operands[operand], read->block);
}

/* A copy of a weight in another order is read straight into that order, which its bands follow. */
static sl_status read_instead_of_copying(sl_draft *draft, sl_draft_step *step) {
    sl_compute *compute = step->step.compute;
    compute->call.op = &sl_op_read_constant;
    SL_TRY(sl_call_prepare(&compute->call, draft->planner->threads, &compute->work));
    compute->tile_count = sl_work_tile_count(&compute->work);
    return sl_emit_leave_stored(draft, &step->operands[0]);
}

/* Moves `index` on, if that puts a step before its own. */
static sl_status evict_weight(sl_draft *draft, size_t *index, size_t operand) {
    sl_draft_step *step = &draft->steps.items[*index];
    const sl_call *call = &step->step.compute->call;
    if (call->op == &sl_op_copy && operand == 0 && !step->step.compute->epilogue) {
        return read_instead_of_copying(draft, step);
    }
    if (operand < call->input_count && sl_call_layout(call, operand) == SL_LAYOUT_PICKED) {
        return sl_emit_leave_stored(draft, &step->operands[operand]);
    }
    return read_weight(draft, (*index)++, operand);
}

sl_status sl_evict_weights(sl_draft *draft, size_t bytes) {
    for (size_t index = 0; index < draft->steps.count; index++) {
        for (size_t i = 0; i < draft->steps.items[index].operand_count; i++) {
            if (plain_weight_bytes(draft->steps.items[index].operands[i]) > bytes) {
                SL_TRY(evict_weight(draft, &index, i));
            }
        }
    }
    return sl_draft_link(draft);
}

size_t sl_evictable_bytes(const sl_draft *draft) {
    size_t exports = 0;
    for (size_t i = 0; i < draft->blocks.count; i++) {
        exports += can_be_filed(draft, draft->blocks.items[i]) ? draft->blocks.items[i]->bytes : 0;
    }
    size_t weight = 0;
    for (size_t index = 0; index < draft->steps.count; index++) {
        const sl_draft_step *step = &draft->steps.items[index];
        for (size_t i = 0; i < step->operand_count; i++) {
            weight = sl_size_max(weight, plain_weight_bytes(step->operands[i]));
        }
    }
    return exports + weight;
}

typedef struct repetition {
    double cost;
    int steps;
} repetition;

/* Whether a block can be made again from what is in no arena: imports, weights and files. Keeping
 * its ancestors for the purpose would defeat it. */
static bool weigh_repeating(const sl_draft *draft, const sl_block *block, repetition *total) {
    const sl_draft_step *writer = &draft->steps.items[sl_block_writer(block)];
    bool can = writer->step.kind == SL_STEP_COMPUTE && ++total->steps <= MOST_REPEATED &&
               !(writer->step.compute->call.op->traits & SL_OP_OPAQUE) &&
               writer->operands[writer->input_count]->block == block;
    total->cost += writer->cost;
    for (size_t i = 0; can && i < writer->operand_count; i++) {
        const sl_block *operand = writer->operands[i] ? writer->operands[i]->block : NULL;
        if (operand && operand != block) {
            can = !sl_step_writes(writer, i) &&
                  (!sl_block_is_held(operand) || weigh_repeating(draft, operand, total));
        }
    }
    return can;
}

/* Appends copies of the steps that weigh_repeating went through. */
static sl_status repeat(sl_draft *draft, const sl_block *block, sl_block **again) {
    const sl_draft_step writer = draft->steps.items[sl_block_writer(block)];
    sl_draft_step copy = {.step = writer.step,
                          .input_count = writer.input_count,
                          .output_count = writer.output_count,
                          .operand_count = writer.operand_count,
                          .cost = writer.cost};
    SL_TRY(sl_arena_copy(&draft->plan->arena, writer.step.compute, sizeof *writer.step.compute,
                         (void *)&copy.step.compute));
    SL_TRY(sl_arena_copy(draft->arena, (void *)writer.operands,
                         copy.operand_count * sizeof(sl_item *), (void *)&copy.operands));
    SL_TRY(SL_NEW(draft->arena, *again, 1));
    **again = (sl_block){.bytes = block->bytes, .is_packed = block->is_packed};
    for (size_t i = 0; i < copy.operand_count; i++) {
        sl_block *operand = copy.operands[i] ? copy.operands[i]->block : NULL;
        if (operand && sl_block_is_held(operand)) {
            sl_block *replacement = *again;
            SL_TRY(operand == block ? SL_OK : repeat(draft, operand, &replacement));
            SL_TRY(redirect(draft, &copy.operands[i], replacement));
        }
    }
    return sl_emit_step(draft, &copy);
}

static bool is_better_repeated(const sl_draft *draft, const sl_block *block) {
    repetition total = {0};
    if (!weigh_repeating(draft, block, &total)) {
        return false;
    }
    const sl_op *op = draft->steps.items[sl_block_writer(block)].step.compute->call.op;
    return !draft->plan->terms.may_spill || op == &sl_op_read || op == &sl_op_read_constant ||
           total.cost <= SL_SPILL_COST_PER_BYTE * (double)block->bytes;
}

bool sl_block_can_be_evicted(const sl_draft *draft, const sl_block *block) {
    return draft->plan->terms.may_spill || is_better_repeated(draft, block);
}

static sl_status spill(sl_draft *draft, sl_block *block) {
    uint32_t writer = sl_block_writer(block);
    sl_item *whole = whole_item(draft, block);
    size_t appended = draft->steps.count;
    SL_TRY(sl_emit_transfer(draft, draft->steps.items[writer].step.node, &sl_op_write, whole,
                            &whole->tensor, &block->spilled));
    sl_block *slot = block->spilled->block;
    slot->device = SL_SPILL_FILE;
    slot->in_file = true;
    slot->bytes = sl_round_up(slot->bytes, SLOT_ALIGNMENT);
    move_to(draft, appended, writer + 1, writer);
    return sl_draft_link(draft);
}

static sl_status bring_back(sl_draft *draft, const sl_block *block, const sl_node *reader,
                            sl_block **again) {
    if (!block->spilled) {
        return repeat(draft, block, again);
    }
    sl_item *read = NULL;
    SL_TRY(sl_emit_transfer(draft, reader, &sl_op_read, block->spilled, &block->spilled->tensor,
                            &read));
    *again = read->block;
    (*again)->is_packed = block->is_packed;
    return SL_OK;
}

sl_status sl_evict_block(sl_draft *draft, sl_block *block, uint32_t from) {
    if (!block->spilled && !is_better_repeated(draft, block)) {
        SL_TRY(spill(draft, block));
        from++;
    }
    const uint32_t *user = block->users.items;
    while (*user < from) {
        user++;
    }
    uint32_t first = *user;
    size_t appended = draft->steps.count;
    sl_block *again = NULL;
    SL_TRY(bring_back(draft, block, draft->steps.items[first].step.node, &again));
    for (; user < block->users.items + block->users.count; user++) {
        const sl_draft_step *step = &draft->steps.items[*user];
        for (size_t i = 0; i < step->operand_count; i++) {
            if (step->operands[i] && step->operands[i]->block == block) {
                SL_TRY(redirect(draft, &step->operands[i], again));
            }
        }
    }
    move_to(draft, appended, first, first);
    return sl_draft_link(draft);
}
