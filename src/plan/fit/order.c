/* Orders steps for a low peak. The best order is hard to find, so this tries one that is best for
 * trees, and keeps it if it beats the file's own: depth first, the hungriest branch first, and any
 * step that frees more than it takes as soon as it can run. */
#include <stdlib.h>

#include "plan/draft.h"

typedef struct facts {
    size_t result; /* bytes that it writes */
    size_t hunger; /* what computing it would take beyond that, were its ancestors a tree */
    uint32_t next_parent;
    bool placed;
} facts;

typedef struct orderer {
    sl_draft *draft;
    facts *steps;
    uint32_t *order, placed_count;
    uint32_t *path; /* from a sink to the step being visited */
} orderer;

static int by_hunger(const void *left, const void *right, void *steps) {
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    size_t first = ((const facts *)steps)[a].hunger;
    size_t second = ((const facts *)steps)[b].hunger;
    return first != second ? (first < second) - (first > second) : (a > b) - (a < b);
}

static void weigh(orderer *self, uint32_t index) {
    const sl_draft_step *step = &self->draft->steps.items[index];
    facts *own = &self->steps[index];
    for (size_t i = step->input_count; sl_step_writes(step, i); i++) {
        sl_block *block = step->operands[i] ? step->operands[i]->block : NULL;
        if (block) {
            own->result += sl_block_is_held(block) ? block->bytes : 0;
            block->uses_left = block->users.count;
        }
    }
    const sl_indices *parents = &step->parents;
    if (parents->count > 1) {
        qsort_r(parents->items, parents->count, sizeof *parents->items, by_hunger, self->steps);
    }
    size_t waiting = 0;
    size_t peak = 0;
    for (size_t i = 0; i < parents->count; i++) {
        const facts *parent = &self->steps[parents->items[i]];
        waiting += parent->result;
        peak = sl_size_max(peak, waiting + parent->hunger);
    }
    own->hunger = sl_size_max(peak, waiting + own->result) - own->result;
}

/* The first of a step's parents that is not placed yet, or else the step itself. */
static uint32_t first_awaited(orderer *self, uint32_t index) {
    const sl_indices *parents = &self->draft->steps.items[index].parents;
    uint32_t *next = &self->steps[index].next_parent;
    while (*next < parents->count && self->steps[parents->items[*next]].placed) {
        ++*next;
    }
    return *next < parents->count ? parents->items[*next] : index;
}

static void append(orderer *self, uint32_t index) {
    self->steps[index].placed = true;
    self->order[self->placed_count++] = index;
}

/* Appends a block's last user, if it is ready and lowers what is held. */
static void hasten_last_user(orderer *self, const sl_block *block) {
    for (size_t i = 0; i < block->users.count; i++) {
        uint32_t user = block->users.items[i];
        if (!self->steps[user].placed && self->steps[user].result < block->bytes &&
            first_awaited(self, user) == user) {
            append(self, user);
        }
    }
}

static void place(orderer *self, uint32_t index) {
    uint32_t at = self->placed_count;
    for (append(self, index); at < self->placed_count; at++) {
        const sl_draft_step *step = &self->draft->steps.items[self->order[at]];
        for (size_t i = 0; i < step->operand_count; i++) {
            sl_block *block = step->operands[i] ? step->operands[i]->block : NULL;
            if (block && sl_block_is_held(block) && --block->uses_left == 1) {
                hasten_last_user(self, block);
            }
        }
    }
}

static void place_with_ancestors(orderer *self, uint32_t sink) {
    size_t depth = 0;
    for (self->path[depth++] = sink; depth > 0;) {
        uint32_t index = self->path[depth - 1];
        uint32_t awaited = first_awaited(self, index);
        if (awaited != index) {
            self->path[depth++] = awaited;
            continue;
        }
        if (!self->steps[index].placed) {
            place(self, index);
        }
        depth--;
    }
}

static bool is_sink(const sl_draft_step *step) {
    bool unread = true;
    for (size_t i = step->input_count; sl_step_writes(step, i); i++) {
        unread = unread && (!step->operands[i] || step->operands[i]->block->users.count == 1);
    }
    return unread;
}

static sl_status find_order(sl_draft *draft, sl_arena *passing, sl_draft_step *ordered) {
    uint32_t count = (uint32_t)draft->steps.count;
    orderer self = {.draft = draft};
    SL_TRY(SL_NEW(passing, self.steps, count));
    SL_TRY(SL_NEW(passing, self.order, count));
    SL_TRY(SL_NEW(passing, self.path, count));
    for (uint32_t i = 0; i < count; i++) {
        weigh(&self, i);
    }
    for (uint32_t i = 0; i < count; i++) {
        if (is_sink(&draft->steps.items[i])) {
            place_with_ancestors(&self, i);
        }
    }
    assert(self.placed_count == count);
    for (uint32_t i = 0; i < count; i++) {
        ordered[i] = draft->steps.items[self.order[i]];
    }
    return SL_OK;
}

static sl_status swap_in(sl_draft *draft, sl_draft_step *other) {
    for (size_t i = 0; i < draft->steps.count; i++) {
        sl_draft_step step = draft->steps.items[i];
        draft->steps.items[i] = other[i];
        other[i] = step;
    }
    return sl_draft_link(draft);
}

static sl_status try_another_order(sl_draft *draft, sl_arena *passing) {
    size_t peak = sl_draft_count_held(draft);
    sl_draft_step *other = NULL;
    SL_TRY(SL_NEW(passing, other, draft->steps.count));
    SL_TRY(find_order(draft, passing, other));
    SL_TRY(swap_in(draft, other));
    return sl_draft_count_held(draft) < peak ? SL_OK : swap_in(draft, other);
}

sl_status sl_draft_order(sl_draft *draft) {
    sl_arena passing = {.allocator = draft->arena->allocator};
    sl_status status = try_another_order(draft, &passing);
    sl_arena_clear(&passing);
    return status;
}
