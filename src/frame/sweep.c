/* Operators take the address of each tensor's element 0. For one that is in a window, they are
 * given the address that element 0 would have: they touch only the rows that are there. */
#include "frame/sweep.h"

#include <string.h>

#include "frame/compute.h"

/* Points an operand into a window that starts at byte `origin` of its block. */
static void aim(sl_frame *frame, size_t operand, size_t origin) {
    uintptr_t address = (uintptr_t)sl_frame_address(frame, operand) - origin;
    frame->addresses[operand] = (void *)address; // NOLINT(performance-no-int-to-ptr)
}

/* Moves what is still needed to the start of the window, if the band would not fit behind it. */
static void slide(char *window, size_t bytes, const sl_turn *turn, size_t *origin) {
    if (turn->end - *origin > bytes) {
        assert(turn->kept.low >= *origin && turn->end - turn->kept.low <= bytes);
        memmove(window, window + (turn->kept.low - *origin), turn->kept.high - turn->kept.low);
        *origin = turn->kept.low;
    }
}

static void aim_operands(sl_frame *frame, const sl_sweeper *sweeper, const sl_step *step,
                         const sl_turn *turn) {
    const sl_member *member = &sweeper->sweep->members[turn->member];
    if (member->window_bytes) {
        size_t output = step->first_operand + member->call->input_count;
        size_t *origin = &sweeper->cursors[turn->member].origin;
        slide(sl_frame_address(frame, output), member->window_bytes, turn, origin);
        aim(frame, output, *origin);
    }
    for (const sl_draw *draw = member->draws; draw < member->draws + member->draw_count; draw++) {
        if (draw->tensor) {
            aim(frame, step->first_operand + draw->operand, sweeper->cursors[draw->source].origin);
        }
    }
}

void sl_sweep_run(sl_frame *frame, const sl_chain *chain, const sl_sweep *sweep, unsigned seat) {
    const sl_plan *plan = frame->plan;
    const sl_step *members = plan->steps + plan->step_count + sweep->first_member;
    sl_sweeper sweeper = sl_sweep_begin(sweep, frame->cursors + sweep->first_member);
    sl_turn turn;
    while (!sl_outcome_should_stop(frame->setting->outcome) && sl_sweep_next(&sweeper, &turn)) {
        const sl_step *step = &members[turn.member];
        aim_operands(frame, &sweeper, step, &turn);
        sl_frame_observe(frame, chain, step, turn.share, seat, SL_AT_START);
        sl_compute_run(frame, step, &turn.band, seat);
        sl_frame_observe(frame, chain, step, turn.share, seat, SL_AT_END);
    }
}
