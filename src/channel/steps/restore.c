/* Depth first, on a stack of its own, since a chain of dropped cells may be any length. */
#include "channel/steps/restore.h"

#include <string.h>

#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "channel/routines/or_else.h"
#include "channel/steps/step.h"

enum {
    FIRST_CAPACITY = 16
};

/* A recipe's inputs lie side by side, above the entry that needs them. Each is held and wanted, so
 * that making one does not drop another. */
typedef struct entry {
    sl_cell *cell;
    size_t parent;
} entry;

typedef struct restorer {
    sl_channel *channel;
    entry *entries;
    size_t count, capacity;
    entry first[FIRST_CAPACITY];
} restorer;

static void free_entries(restorer *self) {
    if (self->entries != self->first) {
        sl_release(self->channel->records.source, self->entries, self->capacity * sizeof(entry));
    }
}

/* May unlock. */
static sl_status grow(restorer *self) {
    entry *larger = NULL;
    SL_TRY(sl_channel_allocate(self->channel, self->channel->records.source,
                               2 * self->capacity * sizeof(entry), (void *)&larger));
    memcpy(larger, self->entries, self->count * sizeof(entry));
    free_entries(self);
    self->entries = larger;
    self->capacity *= 2;
    return SL_OK;
}

static void push_inputs(restorer *self, size_t parent) {
    const sl_cell_recipe *recipe = self->entries[parent].cell->recipe;
    for (size_t i = 0; i < recipe->routine->call.input_count; i++) {
        sl_cell *input = recipe->inputs[i].cell;
        if (input) {
            input->holds++;
            input->wants++;
            self->entries[self->count++] = (entry){input, parent};
        }
    }
}

static void pop(restorer *self) {
    sl_cell *cell = self->entries[--self->count].cell;
    cell->wants--;
    sl_cell_release(self->channel, cell);
}

/* After an entry that is made: its next sibling; or else its parent, with its inputs popped. The
 * parent's recipe still holds those, and its step comes before the lock is next let go. */
static size_t move_on(restorer *self, size_t at) {
    size_t parent = self->entries[at].parent;
    if (at + 1 < self->count) {
        return at + 1;
    }
    while (self->count > 1 && self->entries[self->count - 1].parent == parent) {
        pop(self);
    }
    return parent;
}

static bool can_run(sl_channel *channel, sl_cell_recipe *recipe) {
    sl_or_else_choose(channel, recipe);
    bool has_all = true;
    for (size_t i = 0; i < recipe->routine->call.input_count; i++) {
        const sl_cell *input = recipe->inputs[i].cell;
        if (input && input->failure) {
            return true; /* the others would be made in vain */
        }
        has_all = has_all && (!input || sl_cell_has_copy(input));
    }
    return has_all;
}

static sl_status walk(restorer *self) {
    sl_channel *channel = self->channel;
    for (size_t at = 0; !sl_cell_is_made(self->entries[0].cell);) {
        sl_cell *cell = self->entries[at].cell;
        if (sl_cell_is_made(cell)) {
            at = move_on(self, at);
        } else if (cell->recipe->is_running) {
            sl_wait(&channel->changed, &channel->lock, SL_NEVER);
        } else if (can_run(channel, cell->recipe)) {
            SL_TRY(sl_step_run(channel, cell->recipe));
        } else if (self->count + cell->recipe->routine->call.input_count > self->capacity) {
            SL_TRY(grow(self));
        } else {
            size_t parent = at;
            at = self->count;
            push_inputs(self, parent);
        }
    }
    return SL_OK;
}

sl_status sl_cell_restore(sl_channel *channel, sl_cell *cell) {
    assert(cell->holds > 0);
    restorer self = {
        .channel = channel, .count = 1, .capacity = FIRST_CAPACITY, .first = {{cell, SIZE_MAX}}};
    self.entries = self.first;
    cell->wants++;
    sl_status status = walk(&self);
    cell->wants--;
    while (self.count > 1) {
        pop(&self);
    }
    free_entries(&self);
    return status;
}

typedef struct fetcher {
    sl_channel *channel;
    sl_cell *cell;
    bool pins;
} fetcher;

/* The pin goes within the turn, or else another's last attempt might be refused because of it. */
static sl_status bring_home(void *context, bool last) {
    (void)last;
    const fetcher *self = context;
    SL_TRY(sl_cell_pin(self->channel, self->cell, self->cell->device));
    self->cell->pins -= !self->pins;
    return SL_OK;
}

sl_status sl_cell_fetch(sl_channel *channel, sl_cell *cell, bool pins) {
    SL_TRY(sl_cell_restore(channel, cell));
    if (cell->failure) {
        return SL_OK;
    }
    fetcher self = {channel, cell, pins};
    cell->wants++;
    sl_status status = sl_cell_room(cell, cell->device)->address
                           ? bring_home(&self, true)
                           : sl_channel_attempt(channel, bring_home, &self);
    cell->wants--;
    return status;
}
