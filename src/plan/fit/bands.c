/* Finds what each member of a sweep draws from the others, and sizes the windows by a dry run. */
#include "plan/fit/bands.h"

#include "ops/move/transfer.h"
#include "ops/support.h"

/* A smaller band saves no memory worth the cost of a turn. */
#define LEAST_BAND (16 * SL_KIB)

/* Enough bands to tell an operand that slides from one that does not. */
enum {
    TRIAL_ROUNDS = 64
};

/* A window has this share of what it keeps as room to spare, so that sliding it moves each byte no
 * more than about this many times. */
enum {
    SLACK_SHARE = 4
};

/* A step whose first output is empty has no rows to go by. */
bool sl_step_can_be_swept(const sl_draft_step *step) {
    return step->step.kind == SL_STEP_COMPUTE && step->after.count == 0 &&
           sl_tensor_count(step->step.compute->work.output) > 0;
}

static const sl_op *op_of(const sl_draft_step *step) {
    return step->step.kind == SL_STEP_COMPUTE ? step->step.compute->call.op : NULL;
}

static sl_block *first_output(const sl_draft_step *step) {
    return step->operands[step->input_count]->block;
}

static bool stays_inside(const sl_block *block, sl_banding banding) {
    return sl_block_is_held(block) && sl_block_last_user(block) < banding.end;
}

/* A copy that makes no window goes in the order of its input, which may be in one. */
static sl_rows cut_rows(const sl_draft_step *step, bool has_window, int64_t rounds) {
    const sl_compute *compute = step->step.compute;
    bool copies = op_of(step) == &sl_op_copy || op_of(step) == &sl_op_write;
    int order[SL_MAX_RANK];
    sl_tensor_order(copies && !has_window ? compute->call.inputs[0] : compute->work.output, order);
    size_t largest = sl_tensor_bytes(compute->work.output);
    for (size_t i = 0; i < step->input_count; i++) {
        if (step->operands[i] && sl_block_is_held(step->operands[i]->block)) {
            largest = sl_size_max(largest, sl_tensor_bytes(&step->operands[i]->tensor));
        }
    }
    return sl_rows_cut(&compute->work, order, sl_clamp((int64_t)(largest / LEAST_BAND), 1, rounds));
}

/* An operand is made in rows only if it is its writer's first output, and not panels. */
static sl_draw describe_draw(const sl_draft *draft, const sl_draft_step *step, size_t operand) {
    const sl_item *item = step->operands[operand];
    const sl_draft_step *writer = &draft->steps.items[sl_block_writer(item->block)];
    const sl_compute *compute = step->step.compute;
    sl_draw draw = {.operand = (uint32_t)operand, .offset = sl_item_byte_offset(item)};
    if (first_output(writer) == item->block && !item->block->is_packed) {
        size_t after_outputs = step->input_count + step->output_count;
        draw.tensor = operand < step->input_count
                          ? compute->call.inputs[operand]
                          : compute->epilogue_inputs[operand - after_outputs + 1];
    }
    return draw;
}

bool sl_step_slides_over(const sl_draft *draft, uint32_t index, size_t operand) {
    const sl_draft_step *step = &draft->steps.items[index];
    if (!sl_step_can_be_swept(step)) {
        return false;
    }
    sl_member member = {.call = &step->step.compute->call,
                        .rows = cut_rows(step, sl_block_is_held(first_output(step)), TRIAL_ROUNDS)};
    const sl_rows *rows = &member.rows;
    if (sl_step_writes(step, operand)) {
        return operand == step->input_count && !first_output(step)->is_packed && rows->bytes &&
               2 * rows->most <= rows->count;
    }
    sl_draw draw = describe_draw(draft, step, operand);
    if (!draw.tensor) {
        return false;
    }
    int64_t middle = rows->count / 2;
    sl_interval span = sl_draw_interval(&member, &draw, middle - middle % rows->line % rows->grain);
    return span.low >= span.high ||
           span.high - span.low <= step->operands[operand]->block->bytes / 2;
}

static sl_status list_draws(const sl_draft *draft, sl_banding banding, uint32_t reader,
                            sl_arena *arena, sl_member *members) {
    const sl_draft_step *step = &draft->steps.items[banding.first + reader];
    sl_draw *draws = NULL;
    SL_TRY(SL_NEW(arena, draws, step->operand_count - step->output_count));
    members[reader].draws = draws;
    for (size_t i = 0; i < step->operand_count; i++) {
        const sl_block *block = step->operands[i] ? step->operands[i]->block : NULL;
        if (!block || !block->written || sl_block_writer(block) < banding.first ||
            sl_step_writes(step, i)) {
            continue;
        }
        sl_draw *draw = &draws[members[reader].draw_count++];
        *draw = describe_draw(draft, step, i);
        draw->reader = reader;
        draw->source = sl_block_writer(block) - banding.first;
        if (draw->tensor) {
            draw->next_from_source = members[draw->source].first_reader;
            members[draw->source].first_reader = draw;
        }
    }
    return SL_OK;
}

/* Its window, if it has one, is as large as its output until it has been measured. */
static sl_member describe_member(const sl_draft_step *step, sl_banding banding) {
    bool has_window = stays_inside(first_output(step), banding) && !first_output(step)->is_packed;
    sl_member member = {.call = &step->step.compute->call,
                        .rows = cut_rows(step, has_window, banding.rounds)};
    member.window_bytes = has_window && member.rows.bytes ? first_output(step)->bytes : 0;
    for (size_t i = step->input_count; sl_step_writes(step, i); i++) {
        member.must_finish |= step->operands[i] && !stays_inside(step->operands[i]->block, banding);
    }
    return member;
}

typedef struct usage {
    size_t widest, most_kept;
} usage;

static sl_status size_windows(sl_sweep *sweep, sl_arena *arena) {
    sl_cursor *cursors = NULL;
    usage *usages = NULL;
    SL_TRY(SL_NEW(arena, cursors, sweep->member_count));
    SL_TRY(SL_NEW(arena, usages, sweep->member_count));
    sl_sweeper sweeper = sl_sweep_begin(sweep, cursors);
    for (sl_turn turn; sl_sweep_next(&sweeper, &turn);) {
        usage *used = &usages[turn.member];
        if (sweep->members[turn.member].window_bytes) {
            used->widest = sl_size_max(used->widest, turn.end - turn.kept.low);
            used->most_kept = sl_size_max(used->most_kept, turn.kept.high - turn.kept.low);
        }
    }
    for (uint32_t i = 0; i < sweep->member_count; i++) {
        size_t bytes = sl_size_max(usages[i].widest + usages[i].most_kept / SLACK_SHARE, 1);
        sweep->members[i].window_bytes = bytes < sweep->members[i].window_bytes ? bytes : 0;
    }
    return SL_OK;
}

static sl_status build(const sl_draft *draft, sl_banding banding, sl_arena *kept, sl_arena *passing,
                       sl_sweep *sweep) {
    *sweep = (sl_sweep){.member_count = banding.end - banding.first};
    SL_TRY(SL_NEW(kept, sweep->members, sweep->member_count));
    for (uint32_t i = 0; i < sweep->member_count; i++) {
        sweep->members[i] = describe_member(&draft->steps.items[banding.first + i], banding);
        SL_TRY(list_draws(draft, banding, i, kept, sweep->members));
    }
    return size_windows(sweep, passing);
}

static size_t bytes_inside(const sl_draft *draft, sl_banding banding, const sl_sweep *sweep) {
    size_t bytes = 0;
    for (uint32_t member = 0; member < sweep->member_count; member++) {
        const sl_draft_step *step = &draft->steps.items[banding.first + member];
        size_t window = sweep->members[member].window_bytes;
        for (size_t i = step->input_count; sl_step_writes(step, i); i++) {
            if (step->operands[i] && stays_inside(step->operands[i]->block, banding)) {
                bytes +=
                    i == step->input_count && window ? window : step->operands[i]->block->bytes;
            }
        }
    }
    return bytes;
}

sl_status sl_bands_measure(const sl_draft *draft, sl_banding banding, size_t *bytes) {
    sl_arena passing = {.allocator = draft->arena->allocator};
    sl_sweep sweep;
    sl_status status = build(draft, banding, &passing, &passing, &sweep);
    if (!status) {
        *bytes = bytes_inside(draft, banding, &sweep);
    }
    sl_arena_clear(&passing);
    return status;
}

sl_status sl_bands_join(sl_draft *draft, sl_banding banding, sl_draft_step *joined) {
    sl_sweep *sweep = NULL;
    SL_TRY(SL_NEW(&draft->plan->arena, sweep, 1));
    SL_TRY(build(draft, banding, &draft->plan->arena, draft->arena, sweep));
    sweep->first_member = (uint32_t)draft->plan->member_count;
    draft->plan->member_count += sweep->member_count;

    sl_draft_step made = {.step = {.kind = SL_STEP_SWEEP, .sweep = sweep},
                          .member_count = sweep->member_count};
    SL_TRY(sl_arena_copy(draft->arena, &draft->steps.items[banding.first],
                         made.member_count * sizeof made, (void *)&made.members));
    for (size_t i = 0; i < made.member_count; i++) {
        made.cost += made.members[i].cost;
        if (sweep->members[i].window_bytes) {
            first_output(&made.members[i])->bytes = sweep->members[i].window_bytes;
        }
    }
    *joined = made;
    return SL_OK;
}
