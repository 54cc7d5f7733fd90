/* Cells, and the recipes that join them.
 *
 * A cell is bytes that never change. It is *held* by handles, commands, loans, and recipes that are
 * relied on. A recipe is *relied on* while an output of it is held and has no copy anywhere, which
 * is as true of one that is still queued as of one that has been dropped. So:
 *
 *     a held cell has a copy, or a failure, or a recipe whose inputs are held in their turn.
 *
 * Deleting is only letting go. A cell that nobody holds gives up its memory, and is a *ghost* while
 * it could still help to recompute another: it keeps its recipe, or its bytes if they are few.
 * Ghosts have an allowance, and the oldest is forgotten along with all that rested on it. */
#ifndef SL_CHANNEL_CELLS_CELL_H
#define SL_CHANNEL_CELLS_CELL_H

#include "base/tensor.h"
#include "channel/failure.h"
#include "memory/slots.h"
#include "sluice/channel.h"

typedef struct sl_cell sl_cell;

/* A description that any number of tensors share. */
typedef struct sl_form {
    sl_tensor tensor;
    size_t references;
} sl_form;

/* A tensor. Unless it is empty, it holds its cell and its form. */
typedef struct sl_view {
    sl_cell *cell;
    sl_form *form;   /* NULL where the caller has not learnt it; it is then the cell's */
    intptr_t offset; /* of element 0, in bytes */
} sl_view;

/* Memory for a cell, on the host or on a device. */
typedef struct sl_room {
    char *address;
    struct sl_parcel *parcel; /* if it goes through the releaser */
} sl_room;

typedef struct sl_edge {
    sl_link link;  /* among its cell's uses */
    sl_cell *cell; /* NULL if it is left out, is not read, or has been forgotten */
    struct sl_cell_recipe *recipe;
    intptr_t offset;
    bool holds;
} sl_edge;

typedef struct sl_cell_recipe {
    struct sl_routine *routine;
    sl_site site;
    uint64_t draw;   /* see sl_job */
    uint64_t ticket; /* about where its first run is in the queue */

    uint32_t reliance; /* outputs that rely on it, promises, and whoever is running it */
    uint32_t promises; /* queued drops */
    bool is_queued, is_running, has_run;
    bool is_final; /* it must not run again, and goes as soon as nothing relies on it */

    sl_cell **outputs; /* NULL where one no longer has it as its recipe */
    sl_edge inputs[];
} sl_cell_recipe;

struct sl_cell {
    /* Immutable once its shape is known. */
    size_t bytes;
    sl_form *form; /* only if it was not known at the call: row-major, over all of it */
    sl_dtype dtype;
    uint32_t device;
    bool is_constant; /* it stays on the host, where shapes may be worked out from it */
    bool is_size;     /* a constant that comes from shapes, and so is what is made from it */

    uint64_t ticket; /* of the command that first computes it; 0 if none has to */
    sl_failure *failure;

    /* Its copies: see levels.h. */
    sl_room host, remote;
    sl_slot slot;
    bool is_filed;
    bool is_busy;    /* a copy is being made, without the lock */
    bool is_exposed; /* its memory is or has been in the user's hands */
    uint32_t pins;   /* no copy in memory may go */
    uint32_t wants;  /* its last copy may not go, nor its slot */
    uint64_t last_use;
    sl_link link; /* among the residents if it is held, and otherwise the ghosts */

    size_t holds;
    sl_cell_recipe *recipe;
    sl_link uses; /* edges, oldest first */
    uint32_t recomputes;
    uint32_t ghost_bytes; /* counted against the allowance; 0 unless it is a ghost */
    bool relies;          /* on its recipe */
    bool is_unsettled;
    sl_cell *next_unsettled;
};

typedef struct sl_lineage {
    sl_cell *unsettled; /* a stack, in place of recursion; empty between calls */
    sl_link ghosts;     /* oldest first */
    size_t ghost_bytes;
} sl_lineage;

static inline bool sl_cell_has_copy(const sl_cell *cell) {
    return cell->host.address || cell->remote.address || cell->is_filed;
}

/* Whether it can be used, or has failed: there is nothing left to compute. */
static inline bool sl_cell_is_made(const sl_cell *cell) {
    return sl_cell_has_copy(cell) || cell->failure;
}

/* Whether a recipe's output, which may be NULL, is still to be made for somebody. */
static inline bool sl_cell_is_awaited(const sl_cell *cell) {
    return cell && cell->holds > 0 && !sl_cell_is_made(cell);
}

/* Both may unlock. The cell is held once, and has nothing in it. */
sl_status sl_form_create(sl_channel *channel, const sl_tensor *tensor, sl_form **form);
sl_status sl_cell_create(sl_channel *channel, sl_dtype dtype, uint32_t device, size_t bytes,
                         sl_cell **cell);
void sl_form_release(sl_channel *channel, sl_form *form); /* NULL does nothing */

static inline sl_form *sl_form_hold(sl_form *form) {
    if (form) {
        form->references++;
    }
    return form;
}

/* Only a cell that somebody holds already can be held again. */
static inline sl_view sl_view_copy(const sl_view *view) {
    view->cell->holds++;
    sl_form_hold(view->form);
    return *view;
}

void sl_cell_release(sl_channel *channel, sl_cell *cell);
void sl_view_release(sl_channel *channel, sl_view *view);                 /* leaves it empty */
void sl_views_release(sl_channel *channel, sl_view *views, size_t count); /* NULL does nothing */

/* Restores the rule above, once a held cell has gained its first copy or lost its last. */
void sl_cell_settle(sl_channel *channel, sl_cell *cell);

/* Gives a held cell that has no copy a failure, which it takes a reference to. */
void sl_cell_fail(sl_channel *channel, sl_cell *cell, sl_failure *failure);

/* For one that is made. */
void sl_cell_lose_recipe(sl_channel *channel, sl_cell *cell);

/* For a held cell that is never to be dropped, so that its history need not be kept. */
void sl_cell_make_final(sl_channel *channel, sl_cell *cell);

/* Whether its bytes would be kept if it were a ghost. */
bool sl_cell_is_worth_keeping(const sl_cell *cell);

/* The user may see its memory from now on, so nothing new is recomputed from it or into it. */
void sl_cell_expose(sl_channel *channel, sl_cell *cell);

/* Makes a recipe, and makes it that of `outputs`, which are held. If they are made already, it
 * counts as having run. May unlock. */
sl_status sl_recipe_create(sl_channel *channel, struct sl_routine *routine, const sl_site *site,
                           const sl_view *inputs, sl_cell *const *outputs);

void sl_recipe_rely(sl_channel *channel, sl_cell_recipe *recipe);
void sl_recipe_stop_relying(sl_channel *channel, sl_cell_recipe *recipe);

/* Takes over an error, and makes it the failure of each output that is awaited. The
 * second does so with an input's failure, and says if there was one. The recipe may be gone
 * afterwards. */
void sl_recipe_fail(sl_channel *channel, sl_cell_recipe *recipe, sl_status status);
bool sl_recipe_inherit_failure(sl_channel *channel, sl_cell_recipe *recipe);

/* For a running recipe that has taken over an input's memory. */
void sl_edge_let_go(sl_channel *channel, sl_edge *edge);

/* For a recipe that is relied on and is not running: has an edge read what the next one does. */
void sl_edge_redirect(sl_channel *channel, sl_edge *edge, sl_edge *next);

/* False if there is no ghost. */
bool sl_lineage_forget_oldest(sl_channel *channel);

#endif
