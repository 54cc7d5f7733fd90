/* Brings the tensors that a draft holds at once under a target.
 *
 * The steps are cut into sections, each of which runs either step by step or as one sweep. The
 * section that needs the most is relieved, again and again, by the cheapest means left: narrower
 * bands, a cut in two, or evicting a tensor that is carried into, through or out of it. */
#include <string.h>

#include "plan/fit/bands.h"
#include "plan/fit/evict.h"

/* Evicting less would cost as much in the plan's own tables. */
#define LEAST_VICTIM (16 * SL_KIB)

/* Bounds the planning of very long graphs at about a second. Each relief costs one for every step
 * of the draft, and measuring a sweep costs TURN_EFFORT for every band of every member. */
#define MOST_EFFORT 1e7
#define TURN_EFFORT 3.0

/* Reading and packing a byte of a weight from the page cache, in GEMM flops: a fifth of a
 * nanosecond, of one core's 100 GFLOP/s. */
#define REREAD_COST_PER_BYTE 20.0

/* Up to here, bands cost next to nothing. Past it each halves the work that hides reading a weight.
 */
enum {
    CHEAP_ROUNDS = 4
};

/* From here on few windows are whole tensors, so halving the bands shows what part of them stays.
 */
enum {
    TELLING_ROUNDS = 32
};

typedef struct section {
    sl_banding banding; /* `rounds` is 1 until a sweep has been measured */
    size_t inside;      /* what that sweep takes for its own blocks */
    size_t halo;        /* the part of that which no number of rounds would save; 0 if unknown */
    bool is_narrowest;  /* more rounds would gain little */

    /* As of the last survey. */
    bool can_be_swept;
    size_t carried;  /* blocks that are held both inside it and outside */
    size_t stepwise; /* its peak if it is not swept */
} section;

typedef struct fitter {
    sl_draft *draft;
    size_t target;
    double effort;
    SL_LIST(section) sections; /* in no order; each step names its own */
} fitter;

static size_t need_if_swept(const section *part) {
    return part->banding.rounds > 1 ? part->carried + part->inside : SIZE_MAX;
}

static size_t need_of(const section *part) {
    return sl_size_min(part->stepwise, need_if_swept(part));
}

static section *section_at(const fitter *self, uint32_t step) {
    return &self->sections.items[self->draft->steps.items[step].section];
}

static void forget_sweep(section *part) {
    *part = (section){.banding.rounds = 1};
}

static sl_status add_section(fitter *self) {
    return SL_APPEND(self->draft->arena, &self->sections, &(section){.banding.rounds = 1});
}

/* Steps that were added to serve another stay with it. */
static bool can_cut_before(const sl_draft *draft, uint32_t index) {
    return !draft->steps.items[index - 1].leads && !draft->steps.items[index].trails;
}

/* Whether a step needs most of a large block at once, so that making it in bands gains nothing. */
static bool is_barrier(const fitter *self, uint32_t index, uint32_t first) {
    const sl_draft_step *step = &self->draft->steps.items[index];
    for (size_t i = 0; i < step->operand_count; i++) {
        const sl_block *block = step->operands[i] ? step->operands[i]->block : NULL;
        if (block && !sl_step_writes(step, i) && sl_block_is_held(block) &&
            sl_block_writer(block) >= first && block->bytes > self->target / 8 &&
            !sl_step_slides_over(self->draft, index, i)) {
            return true;
        }
    }
    return false;
}

static sl_status cut_at_barriers(fitter *self) {
    sl_draft_step *steps = self->draft->steps.items;
    for (uint32_t i = 0, first = 0; i < self->draft->steps.count; i++) {
        bool apart = i == 0 || !sl_step_can_be_swept(&steps[i - 1]) ||
                     !sl_step_can_be_swept(&steps[i]) || i - first >= SL_MOST_MEMBERS ||
                     (can_cut_before(self->draft, i) && is_barrier(self, i, first));
        if (apart) {
            SL_TRY(add_section(self));
            first = i;
        }
        steps[i].section = (uint32_t)self->sections.count - 1;
    }
    return SL_OK;
}

/* Finds each section's steps and needs, and returns the neediest; NULL if there are no steps. */
static section *survey(fitter *self) {
    sl_draft *draft = self->draft;
    sl_draft_count_held(draft);
    for (uint32_t i = 0; i < draft->steps.count; i++) {
        const sl_draft_step *step = &draft->steps.items[i];
        section *part = section_at(self, i);
        if (i == 0 || part != section_at(self, i - 1)) {
            part->banding.first = i;
            part->can_be_swept = true;
            part->carried = step->inherited;
            part->stepwise = 0;
        }
        part->banding.end = i + 1;
        part->can_be_swept &= sl_step_can_be_swept(step);
        part->stepwise = sl_size_max(part->stepwise, step->held);
    }
    for (size_t i = 0; i < draft->blocks.count; i++) {
        const sl_block *block = draft->blocks.items[i];
        section *part = section_at(self, sl_block_writer(block));
        if (sl_block_is_held(block) && sl_block_last_user(block) >= part->banding.end) {
            part->carried += block->bytes;
        }
    }
    section *neediest = self->sections.items;
    for (size_t i = 0; i < self->sections.count; i++) {
        section *part = &self->sections.items[i];
        neediest = need_of(part) > need_of(neediest) ? part : neediest;
    }
    return neediest;
}

static sl_status narrow_bands(fitter *self, section *part) {
    sl_banding banding = part->banding;
    banding.rounds *= 2;
    self->effort += TURN_EFFORT * (double)banding.rounds * (banding.end - banding.first);
    size_t inside = 0;
    SL_TRY(sl_bands_measure(self->draft, banding, &inside));
    bool gains = part->banding.rounds == 1 || inside < part->inside - part->inside / 8 ||
                 part->carried + inside <= self->target;
    if (gains) {
        bool tells = banding.rounds >= TELLING_ROUNDS && 2 * inside > part->inside;
        part->halo = tells ? 2 * inside - part->inside : 0;
        part->banding = banding;
        part->inside = inside;
    }
    part->is_narrowest = !gains || banding.rounds >= SL_MOST_ROUNDS;
    return SL_OK;
}

/* Where in a section the least is held between two steps: in its middle half if it can be cut
 * there, so that cutting again and again soon ends. 0 if it cannot be cut at all. */
static uint32_t find_cut(const fitter *self, sl_banding range) {
    const sl_draft_step *steps = self->draft->steps.items;
    uint32_t best = 0;
    for (uint32_t margin = (range.end - range.first) / 4, tries = 0; !best && tries < 2; tries++) {
        for (uint32_t i = range.first + margin + 1; i < range.end - margin; i++) {
            if (can_cut_before(self->draft, i) &&
                (!best || steps[i].inherited < steps[best].inherited)) {
                best = i;
            }
        }
        margin = 0;
    }
    return best;
}

static sl_status cut_in_two(fitter *self, section *part, uint32_t at) {
    for (uint32_t i = at; i < part->banding.end; i++) {
        self->draft->steps.items[i].section = (uint32_t)self->sections.count;
    }
    forget_sweep(part);
    return add_section(self);
}

/* Whether each use of a block in a section, if there is any, could do with a window on it. */
static bool could_pass_through(const fitter *self, const sl_block *block, sl_banding range) {
    for (size_t i = 0; i < block->users.count; i++) {
        uint32_t user = block->users.items[i];
        const sl_draft_step *step = &self->draft->steps.items[user];
        for (size_t k = 0; user >= range.first && user < range.end && k < step->operand_count;
             k++) {
            if (step->operands[k] && step->operands[k]->block == block &&
                !sl_step_slides_over(self->draft, user, k)) {
                return false;
            }
        }
    }
    return true;
}

/* The largest of the carried blocks that evicting would help with, or NULL. */
static sl_block *find_victim(const fitter *self, sl_banding range) {
    sl_block *victim = NULL;
    for (size_t i = 0; i < self->draft->blocks.count; i++) {
        sl_block *block = self->draft->blocks.items[i];
        uint32_t first = sl_block_writer(block);
        uint32_t last = sl_block_last_user(block);
        bool carried = (first < range.first && last >= range.first) ||
                       (first < range.end && last >= range.end);
        if (carried && sl_block_is_held(block) &&
            block->bytes > (victim ? victim->bytes : LEAST_VICTIM) &&
            could_pass_through(self, block, range) && sl_block_can_be_evicted(self->draft, block)) {
            victim = block;
        }
    }
    return victim;
}

static sl_status evict(fitter *self, sl_block *victim, sl_banding range) {
    uint32_t from = sl_block_writer(victim) < range.first ? range.first : range.end;
    for (size_t i = 0; i < victim->users.count; i++) {
        forget_sweep(section_at(self, victim->users.items[i]));
    }
    return sl_evict_block(self->draft, victim, from);
}

/* What twice the rounds would add in reading weights again, as each band may have to. */
static double cost_of_narrowing(const fitter *self, sl_banding range) {
    size_t bytes = 0;
    for (uint32_t i = range.first; i < range.end; i++) {
        const sl_draft_step *step = &self->draft->steps.items[i];
        for (size_t k = 0; k < step->input_count; k++) {
            const sl_block *block = step->operands[k] ? step->operands[k]->block : NULL;
            bytes += block && block->kind == SL_BLOCK_PANELS ? block->bytes : 0;
        }
    }
    return REREAD_COST_PER_BYTE * (double)bytes * (double)range.rounds;
}

/* The bytes that would have to stay in memory across a cut, since they have no way back. */
static size_t bytes_stuck_at(const fitter *self, uint32_t cut) {
    size_t bytes = 0;
    for (size_t i = 0; i < self->draft->blocks.count; i++) {
        const sl_block *block = self->draft->blocks.items[i];
        if (sl_block_is_held(block) && sl_block_writer(block) < cut &&
            sl_block_last_user(block) >= cut && !sl_block_can_be_evicted(self->draft, block)) {
            bytes += block->bytes;
        }
    }
    return bytes;
}

/* Takes the cheapest measure that is left for a section. If there is none, the target rises to what
 * the section needs: bringing the others lower would be in vain. */
static sl_status relieve(fitter *self, section *part) {
    size_t target = self->target;
    sl_banding range = part->banding;
    sl_block *victim = find_victim(self, range);
    if (victim && part->carried > target - target / 4) {
        return evict(self, victim, range);
    }
    uint32_t cut = find_cut(self, range);
    size_t crossing = self->draft->steps.items[cut].inherited;
    bool cut_is_free = cut && crossing <= target / 3;
    bool can_cut = cut_is_free || (cut && self->draft->plan->terms.may_spill);
    bool cut_is_cheaper = cut_is_free || (can_cut && SL_SPILL_COST_PER_BYTE * (double)crossing <
                                                         cost_of_narrowing(self, range));
    bool is_in_vain = part->is_narrowest || (can_cut && part->halo > target);
    bool can_narrow = part->can_be_swept && range.end - range.first > 1 && !is_in_vain;
    if (can_narrow && (range.rounds < CHEAP_ROUNDS || !cut_is_cheaper)) {
        return narrow_bands(self, part);
    }
    if (victim && (!cut || (!cut_is_free && victim->bytes > target / 8))) {
        return evict(self, victim, range);
    }
    if (can_cut || (cut && bytes_stuck_at(self, cut) <= target / 3)) {
        return cut_in_two(self, part, cut);
    }
    self->target = need_of(part);
    self->draft->plan->is_tightest = true;
    return SL_OK;
}

/* Puts one step in the place of each section that has to be swept. */
static sl_status join_sweeps(fitter *self) {
    sl_draft *draft = self->draft;
    sl_draft_step *joined = NULL;
    SL_TRY(SL_NEW(draft->arena, joined, self->sections.count));
    for (size_t i = 0; i < self->sections.count; i++) {
        const section *part = &self->sections.items[i];
        if (part->stepwise > self->target && need_if_swept(part) < part->stepwise) {
            SL_TRY(sl_bands_join(draft, part->banding, &joined[i]));
        }
    }
    size_t count = 0;
    for (size_t i = 0; i < draft->steps.count;) {
        const sl_draft_step *sweep = &joined[draft->steps.items[i].section];
        draft->steps.items[count++] = sweep->members ? *sweep : draft->steps.items[i];
        i += sweep->members ? sweep->member_count : 1;
    }
    draft->steps.count = count;
    return sl_draft_link(draft);
}

/* Neither bands nor eviction do anything for small blocks, however many are held. */
static size_t movable_bytes(sl_draft *draft) {
    size_t held = sl_draft_count_held(draft);
    size_t evictable = sl_evictable_bytes(draft);
    bool can_move = evictable > 0;
    for (size_t i = 0; !can_move && i < draft->blocks.count; i++) {
        const sl_block *block = draft->blocks.items[i];
        can_move = sl_block_is_held(block) && block->bytes > LEAST_VICTIM;
    }
    return can_move ? held + evictable : 0;
}

sl_status sl_draft_fit(sl_draft *draft) {
    fitter self = {.draft = draft, .target = draft->plan->terms.target};
    draft->plan->movable_bytes = movable_bytes(draft);
    if (draft->plan->movable_bytes <= self.target) {
        return SL_OK;
    }
    SL_TRY(sl_evict_exports(draft, self.target / 4));
    SL_TRY(sl_evict_weights(draft, self.target / 2));
    SL_TRY(cut_at_barriers(&self));
    for (section *part; (part = survey(&self)) && need_of(part) > self.target;) {
        self.effort += (double)draft->steps.count;
        if (self.effort > MOST_EFFORT) {
            draft->plan->is_tightest = true;
            break;
        }
        SL_TRY(relieve(&self, part));
    }
    return join_sweeps(&self);
}
