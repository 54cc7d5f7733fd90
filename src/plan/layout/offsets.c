/* Lays blocks out in each device's arena: largest first, each at the lowest offset that is free for
 * its whole life. Whoever reuses an address is made to wait for those who used it before. */
#include <stdlib.h>
#include <string.h>

#include "plan/layout/joins.h"

/* Bounds the work for each block. Past this many live at once, a block keeps its address to itself.
 */
enum {
    MOST_LIVE = 256
};

/* Memory is held to the end of its branch, so that branches can overlap. This is how far ahead we
 * look for that end, in steps: an Inception module is under half of it. */
enum {
    BRANCH_REACH = 20
};

/* Keeps the sum of all blocks from overflowing. */
#define LARGEST_ARENA ((size_t)1 << 60)

typedef struct tenant {
    sl_block *block;
    SL_LIST(struct tenant *) neighbours; /* alive at the same time */
    bool placed, exclusive;
} tenant;

static size_t extent(const sl_block *block) {
    return sl_round_up(block->bytes, SL_CACHE_LINE);
}

static sl_block *root(sl_block *block) {
    return block->host ? block->host : block;
}

static sl_status wait_for_users(sl_draft *draft, uint32_t step, const sl_block *block,
                                size_t first_user) {
    for (size_t i = first_user; i < block->users.count; i++) {
        if (block->users.items[i] != step) {
            SL_TRY(
                SL_APPEND(draft->arena, &draft->steps.items[step].parents, &block->users.items[i]));
        }
    }
    return SL_OK;
}

/* Lets a step write its output over an input that nothing later reads. */
static sl_status work_in_place(sl_draft *draft, uint32_t index) {
    const sl_draft_step *step = &draft->steps.items[index];
    sl_block *taken = sl_draft_overwritten(draft, index);
    if (!taken) {
        return SL_OK;
    }
    sl_block *output = step->operands[step->input_count]->block;
    output->host = root(taken);
    output->host->heir = output;
    return wait_for_users(draft, index, taken, 1);
}

/* The block whose users are the last to touch this one's memory. */
static const sl_block *last_heir(const sl_block *block) {
    return block->heir ? block->heir : block;
}

static void set_lifetime(const sl_draft *draft, sl_block *block, const uint32_t *next_join) {
    uint32_t last = sl_block_last_user(last_heir(block));
    bool branching = !draft->plan->terms.compact && next_join[last] > last &&
                     !sl_draft_is_in_line(draft, block->device);
    block->last = branching ? (uint32_t)sl_min(next_join[last] - 1, last + BRANCH_REACH) : last;
}

static sl_status find_neighbours(sl_draft *draft, tenant *tenants, size_t count) {
    tenant *live[MOST_LIVE];
    size_t live_count = 0;
    for (tenant *born = tenants; born < tenants + count; born++) {
        size_t kept = 0;
        for (size_t i = 0; i < live_count; i++) {
            if (live[i]->block->last >= sl_block_writer(born->block)) {
                live[kept++] = live[i];
            }
        }
        live_count = kept;
        born->exclusive = live_count == MOST_LIVE;
        for (size_t i = 0; !born->exclusive && i < live_count; i++) {
            SL_TRY(SL_APPEND(draft->arena, &born->neighbours, &live[i]));
            SL_TRY(SL_APPEND(draft->arena, &live[i]->neighbours, &born));
        }
        if (!born->exclusive) {
            live[live_count++] = born;
        }
    }
    return SL_OK;
}

static int by_offset(const void *left, const void *right) {
    size_t a = (*(tenant *const *)left)->block->offset;
    size_t b = (*(tenant *const *)right)->block->offset;
    return (a > b) - (a < b);
}

/* Exclusive blocks last; otherwise the largest first, and then the earliest. */
static int by_turn(const void *left, const void *right) {
    const tenant *a = *(tenant *const *)left;
    const tenant *b = *(tenant *const *)right;
    if (a->exclusive != b->exclusive) {
        return a->exclusive ? 1 : -1;
    }
    if (a->block->bytes != b->block->bytes) {
        return a->block->bytes < b->block->bytes ? 1 : -1;
    }
    return (a > b) - (a < b);
}

static size_t lowest_free_offset(tenant *self) {
    tenant **placed = self->neighbours.items;
    size_t count = 0;
    for (size_t i = 0; i < self->neighbours.count; i++) {
        if (placed[i]->placed) {
            placed[count++] = placed[i];
        }
    }
    if (count > 1) {
        qsort((void *)placed, count, sizeof(tenant *), by_offset);
    }
    size_t offset = 0;
    for (size_t i = 0; i < count && offset + extent(self->block) > placed[i]->block->offset; i++) {
        offset = sl_size_max(offset, placed[i]->block->offset + extent(placed[i]->block));
    }
    return offset;
}

static sl_status place_all(sl_draft *draft, tenant *tenants, size_t count, size_t *total) {
    tenant **turns = NULL;
    SL_TRY(SL_NEW(draft->arena, turns, count));
    for (size_t i = 0; i < count; i++) {
        turns[i] = &tenants[i];
    }
    qsort((void *)turns, count, sizeof(tenant *), by_turn);
    for (size_t i = 0; i < count; i++) {
        sl_block *block = turns[i]->block;
        block->offset = turns[i]->exclusive ? *total : lowest_free_offset(turns[i]);
        turns[i]->placed = true;
        *total = sl_size_max(*total, block->offset + extent(block));
        if (*total > LARGEST_ARENA) {
            return sl_fail(SL_CODE_SYSTEM, "the tensors do not fit in any memory");
        }
    }
    return SL_OK;
}

/* A range of addresses, and the block that used it last. */
typedef struct lease {
    size_t start, end;
    const sl_block *block;
} lease;

/* Puts `taken` among the sorted leases, in place of what it covers, and adds the edges. */
static sl_status take_over(sl_draft *draft, lease *leases, size_t *count, lease taken) {
    size_t first = 0;
    for (size_t high = *count; first < high;) {
        size_t middle = first + (high - first) / 2;
        if (leases[middle].end <= taken.start) {
            first = middle + 1;
        } else {
            high = middle;
        }
    }
    size_t end = first;
    for (; end < *count && leases[end].start < taken.end; end++) {
        const sl_block *before = last_heir(leases[end].block);
        /* Its readers come after its writer, so the writer matters only if there are none. */
        SL_TRY(
            wait_for_users(draft, sl_block_writer(taken.block), before, before->users.count > 1));
    }
    lease pieces[3];
    size_t piece_count = 0;
    if (first < end && leases[first].start < taken.start) {
        pieces[piece_count++] = (lease){leases[first].start, taken.start, leases[first].block};
    }
    pieces[piece_count++] = taken;
    if (first < end && leases[end - 1].end > taken.end) {
        pieces[piece_count++] = (lease){taken.end, leases[end - 1].end, leases[end - 1].block};
    }
    memmove(&leases[first + piece_count], &leases[end], (*count - end) * sizeof *leases);
    memcpy(&leases[first], pieces, piece_count * sizeof *leases);
    *count = *count - (end - first) + piece_count;
    return SL_OK;
}

static sl_status add_reuse_edges(sl_draft *draft, const tenant *tenants, size_t count) {
    lease *leases = NULL;
    size_t lease_count = 0;
    SL_TRY(SL_NEW(draft->arena, leases, 2 * count + 1));
    for (size_t i = 0; i < count; i++) {
        const sl_block *block = tenants[i].block;
        if (!tenants[i].exclusive) {
            lease taken = {block->offset, block->offset + extent(block), block};
            SL_TRY(take_over(draft, leases, &lease_count, taken));
        }
    }
    return SL_OK;
}

static bool needs_address(const sl_block *block, uint32_t device) {
    return block->kind == SL_BLOCK_ARENA && block->device == device && !block->host &&
           block->bytes > 0;
}

static sl_status lay_out(sl_draft *draft, uint32_t device, const uint32_t *next_join) {
    size_t count = 0;
    for (size_t i = 0; i < draft->blocks.count; i++) {
        count += needs_address(draft->blocks.items[i], device);
    }
    tenant *tenants = NULL;
    SL_TRY(SL_NEW(draft->arena, tenants, count));
    for (size_t i = 0, filled = 0; i < draft->blocks.count; i++) {
        if (needs_address(draft->blocks.items[i], device)) {
            tenants[filled++].block = draft->blocks.items[i];
            set_lifetime(draft, draft->blocks.items[i], next_join);
        }
    }
    SL_TRY(find_neighbours(draft, tenants, count));
    SL_TRY(place_all(draft, tenants, count, &draft->plan->arena_bytes[device]));
    return add_reuse_edges(draft, tenants, count);
}

sl_status sl_draft_assign_offsets(sl_draft *draft) {
    uint32_t *next_join = NULL;
    SL_TRY(sl_find_joins(draft, BRANCH_REACH, &next_join));
    uint32_t last_device = 0;
    for (uint32_t i = 0; i < draft->steps.count; i++) {
        SL_TRY(work_in_place(draft, i));
        last_device = (uint32_t)sl_max(last_device, draft->steps.items[i].device);
    }
    for (uint32_t device = 0; device <= last_device; device++) {
        SL_TRY(lay_out(draft, device, next_join));
    }
    return draft->plan->terms.may_spill ? lay_out(draft, SL_SPILL_FILE, next_join) : SL_OK;
}
