/* Holding and relying spread along chains of any length, so a change only marks the cells that it
 * touches, and one loop settles them. Within such a loop counts go only up, or only down: nothing
 * is freed that a later turn of it would have held. */
#include "channel/cells/cell.h"

#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "channel/routines/routine.h"

/* Bytes that cost less to keep than a recipe does. */
#define TINY_BYTES ((size_t)SL_CACHE_LINE)

/* A deleted cell with no recipe keeps up to this much: constants, biases and small batches. */
#define MOST_KEPT_BYTES (256 * SL_KIB)
#define SUMMARY_BYTES (16 * SL_KIB)

/* What ghosts may take: a fixed part, and some temporaries' worth for each live tensor. */
#define GHOST_ALLOWANCE SL_MIB
#define GHOST_ALLOWANCE_PER_HANDLE SL_KIB

enum {
    GHOST_SHARE_OF_LIMIT = 32
};

sl_status sl_form_create(sl_channel *channel, const sl_tensor *tensor, sl_form **form) {
    SL_TRY(sl_store_take(channel, &channel->records, sizeof **form, (void *)form));
    **form = (sl_form){.tensor = *tensor, .references = 1};
    return SL_OK;
}

void sl_form_release(sl_channel *channel, sl_form *form) {
    if (form && --form->references == 0) {
        sl_store_give(&channel->records, form, sizeof *form);
    }
}

sl_status sl_cell_create(sl_channel *channel, sl_dtype dtype, uint32_t device, size_t bytes,
                         sl_cell **cell) {
    static const sl_cell blank = {.holds = 1};
    sl_cell *made = NULL;
    SL_TRY(sl_store_take(channel, &channel->records, sizeof *made, (void *)&made));
    *made = blank;
    made->dtype = dtype;
    made->device = device;
    made->bytes = bytes;
    sl_link_init(&made->link);
    sl_link_init(&made->uses);
    *cell = made;
    return SL_OK;
}

static void unsettle(sl_channel *channel, sl_cell *cell) {
    if (!cell->is_unsettled) {
        cell->is_unsettled = true;
        cell->next_unsettled = channel->lineage.unsettled;
        channel->lineage.unsettled = cell;
    }
}

static size_t recipe_bytes(const sl_routine *routine) {
    return sizeof(sl_cell_recipe) + routine->call.input_count * sizeof(sl_edge) +
           routine->call.output_count * sizeof(sl_cell *);
}

static sl_edge *edge_of(sl_link *link) {
    return SL_CONTAINER_OF(link, sl_edge, link);
}

static sl_edge *edges_end(sl_cell_recipe *recipe) {
    return recipe->inputs + recipe->routine->call.input_count;
}

static void set_hold(sl_channel *channel, sl_edge *edge, bool holds) {
    sl_cell *cell = edge->cell;
    if (!cell || edge->holds == holds) {
        return;
    }
    edge->holds = holds;
    if (holds ? cell->holds++ == 0 : --cell->holds == 0) {
        unsettle(channel, cell);
    }
}

static void cut_edge(sl_channel *channel, sl_edge *edge) {
    if (edge->cell) {
        sl_link_remove(&edge->link);
        if (edge->cell->holds == 0) {
            unsettle(channel, edge->cell);
        }
        edge->cell = NULL;
    }
}

static bool has_outputs(const sl_cell_recipe *recipe) {
    for (size_t i = 0; i < recipe->routine->call.output_count; i++) {
        if (recipe->outputs[i]) {
            return true;
        }
    }
    return false;
}

static void free_if_useless(sl_channel *channel, sl_cell_recipe *recipe) {
    if (recipe->reliance > 0 || (!recipe->is_final && has_outputs(recipe))) {
        return;
    }
    sl_routine *routine = recipe->routine;
    for (size_t i = 0; i < routine->call.output_count; i++) {
        if (recipe->outputs[i]) {
            recipe->outputs[i]->recipe = NULL;
            unsettle(channel, recipe->outputs[i]);
        }
    }
    for (sl_edge *edge = recipe->inputs; edge < edges_end(recipe); edge++) {
        cut_edge(channel, edge);
    }
    sl_store_give(&channel->records, recipe, recipe_bytes(routine));
    sl_routine_release(channel, routine);
}

static void add_reliance(sl_channel *channel, sl_cell_recipe *recipe) {
    recipe->reliance++;
    for (sl_edge *edge = recipe->inputs; edge < edges_end(recipe); edge++) {
        set_hold(channel, edge, true);
    }
}

static void remove_reliance(sl_channel *channel, sl_cell_recipe *recipe) {
    if (--recipe->reliance == 0) {
        for (sl_edge *edge = recipe->inputs; edge < edges_end(recipe); edge++) {
            set_hold(channel, edge, false);
        }
        free_if_useless(channel, recipe);
    }
}

static void take_out_of(sl_channel *channel, sl_cell_recipe *recipe, const sl_cell *cell,
                        bool relied) {
    sl_cell **output = recipe->outputs;
    while (*output != cell) {
        output++;
    }
    *output = NULL;
    (relied ? remove_reliance : free_if_useless)(channel, recipe);
}

static void lose_recipe(sl_channel *channel, sl_cell *cell) {
    sl_cell_recipe *recipe = cell->recipe;
    bool relied = cell->relies;
    if (recipe) {
        cell->recipe = NULL;
        cell->relies = false;
        take_out_of(channel, recipe, cell, relied);
    }
}

static void stop_being_ghost(sl_channel *channel, sl_cell *cell) {
    channel->lineage.ghost_bytes -= cell->ghost_bytes;
    cell->ghost_bytes = 0;
    sl_link_remove(&cell->link);
}

/* Nobody holds it, so no recipe that reads it is relied on, but for one that is running. */
static void forget(sl_channel *channel, sl_cell *cell) {
    while (!sl_link_is_alone(&cell->uses)) {
        sl_edge *edge = edge_of(cell->uses.next);
        edge->recipe->is_final = true;
        cut_edge(channel, edge);
        free_if_useless(channel, edge->recipe);
    }
    lose_recipe(channel, cell);
    sl_cell_clear(channel, cell);
    stop_being_ghost(channel, cell);
    sl_failure_release(cell->failure);
    sl_form_release(channel, cell->form);
    sl_store_give(&channel->records, cell, sizeof *cell);
}

/* To recompute a small second output, such as a running mean, takes all that the first one does. */
static size_t most_kept_bytes(const sl_cell *cell) {
    if (!cell->recipe) {
        return MOST_KEPT_BYTES;
    }
    bool is_summary = cell->recipe->routine->outputs[0].bytes > cell->bytes;
    return is_summary ? SUMMARY_BYTES : TINY_BYTES;
}

bool sl_cell_is_worth_keeping(const sl_cell *cell) {
    return cell->host.address && !cell->is_exposed && cell->bytes <= most_kept_bytes(cell);
}

/* Makes a cell that nobody holds a ghost. False if it is of no use as one. */
static bool retire(sl_channel *channel, sl_cell *cell) {
    bool keeps_bytes = sl_cell_is_worth_keeping(cell);
    bool keeps_recipe = cell->recipe && cell->recomputes < channel->settings.max_recomputes;
    if (sl_link_is_alone(&cell->uses) || !(keeps_bytes || keeps_recipe)) {
        return false;
    }
    if (cell->ghost_bytes) {
        return true;
    }
    size_t bytes = sizeof *cell + (keeps_bytes ? cell->bytes : recipe_bytes(cell->recipe->routine));
    if (keeps_bytes) {
        lose_recipe(channel, cell);
        sl_cell_keep_only_host(channel, cell);
    } else {
        sl_cell_clear(channel, cell);
    }
    cell->ghost_bytes = (uint32_t)bytes;
    channel->lineage.ghost_bytes += bytes;
    sl_link_remove(&cell->link);
    sl_link_insert_before(&channel->lineage.ghosts, &cell->link);
    return true;
}

/* The cell stays marked meanwhile, so that what this sets off cannot mark it again. */
static void settle(sl_channel *channel, sl_cell *cell) {
    bool relies = cell->holds > 0 && cell->recipe && !sl_cell_is_made(cell);
    if (cell->recipe && relies != cell->relies) {
        cell->relies = relies;
        (relies ? add_reliance : remove_reliance)(channel, cell->recipe);
    }
    if (cell->holds == 0 && !retire(channel, cell)) {
        forget(channel, cell);
        return;
    }
    if (cell->holds > 0 && cell->ghost_bytes) {
        stop_being_ghost(channel, cell);
        sl_cell_touch(channel, cell);
    }
    cell->is_unsettled = false;
}

static void settle_marked(sl_channel *channel) {
    for (sl_cell *cell; (cell = channel->lineage.unsettled);) {
        channel->lineage.unsettled = cell->next_unsettled;
        settle(channel, cell);
    }
}

bool sl_lineage_forget_oldest(sl_channel *channel) {
    sl_link *ghosts = &channel->lineage.ghosts;
    if (sl_link_is_alone(ghosts)) {
        return false;
    }
    sl_cell *oldest = SL_CONTAINER_OF(ghosts->next, sl_cell, link);
    oldest->is_unsettled = true;
    forget(channel, oldest);
    settle_marked(channel);
    return true;
}

static size_t ghost_allowance(const sl_channel *channel) {
    size_t aim = atomic_load_explicit(&channel->host.heap->aim, memory_order_relaxed);
    size_t live = channel->handles.count + channel->tape.count;
    return sl_size_min(GHOST_ALLOWANCE + live * GHOST_ALLOWANCE_PER_HANDLE,
                       aim / GHOST_SHARE_OF_LIMIT);
}

static void settle_all(sl_channel *channel) {
    if (!channel->lineage.unsettled) {
        return;
    }
    settle_marked(channel);
    while (channel->lineage.ghost_bytes > ghost_allowance(channel)) {
        sl_lineage_forget_oldest(channel);
    }
}

void sl_cell_settle(sl_channel *channel, sl_cell *cell) {
    unsettle(channel, cell);
    settle_all(channel);
}

void sl_cell_release(sl_channel *channel, sl_cell *cell) {
    if (--cell->holds == 0) {
        sl_cell_settle(channel, cell);
    }
}

void sl_view_release(sl_channel *channel, sl_view *view) {
    if (view->cell) {
        sl_form_release(channel, view->form);
        sl_cell_release(channel, view->cell);
        *view = (sl_view){0};
    }
}

void sl_views_release(sl_channel *channel, sl_view *views, size_t count) {
    for (size_t i = 0; views && i < count; i++) {
        sl_view_release(channel, &views[i]);
    }
}

void sl_cell_lose_recipe(sl_channel *channel, sl_cell *cell) {
    lose_recipe(channel, cell);
    settle_all(channel);
}

void sl_cell_make_final(sl_channel *channel, sl_cell *cell) {
    if (cell->recipe) {
        cell->recipe->is_final = true;
        free_if_useless(channel, cell->recipe);
        settle_all(channel);
    }
}

void sl_cell_fail(sl_channel *channel, sl_cell *cell, sl_failure *failure) {
    failure->references++;
    cell->failure = failure;
    sl_cell_lose_recipe(channel, cell);
}

void sl_cell_expose(sl_channel *channel, sl_cell *cell) {
    cell->is_exposed = true;
    lose_recipe(channel, cell);
    for (sl_link *link = cell->uses.next; link != &cell->uses;) {
        sl_cell_recipe *reader = edge_of(link)->recipe;
        while (link != &cell->uses && edge_of(link)->recipe == reader) { /* they are together */
            link = link->next;
        }
        reader->is_final = true;
        free_if_useless(channel, reader);
    }
    settle_all(channel);
}

static void join_inputs(sl_cell_recipe *recipe, const sl_view *inputs) {
    for (size_t i = 0; i < recipe->routine->call.input_count; i++) {
        sl_edge *edge = &recipe->inputs[i];
        sl_cell *cell = recipe->routine->inputs[i].is_read ? inputs[i].cell : NULL;
        *edge = (sl_edge){.cell = cell, .recipe = recipe, .offset = inputs[i].offset};
        if (cell) {
            sl_link_insert_before(&cell->uses, &edge->link);
            recipe->is_final |= cell->is_exposed;
        }
    }
}

sl_status sl_recipe_create(sl_channel *channel, sl_routine *routine, const sl_site *site,
                           const sl_view *inputs, sl_cell *const *outputs) {
    sl_cell_recipe *made = NULL;
    SL_TRY(sl_store_take(channel, &channel->records, recipe_bytes(routine), (void *)&made));
    *made = (sl_cell_recipe){.routine = sl_routine_hold(routine),
                             .site = *site,
                             .ticket = channel->queue.issued + 1,
                             .is_final = routine->call.op->traits & SL_OP_OPAQUE};
    made->outputs = (sl_cell **)edges_end(made);
    join_inputs(made, inputs);
    made->has_run = sl_cell_is_made(outputs[0]);
    for (size_t i = 0; i < routine->call.output_count; i++) {
        if (!made->has_run) {
            add_reliance(channel, made); /* the inputs are held already, so this marks nothing */
        }
        made->outputs[i] = outputs[i];
        lose_recipe(channel, outputs[i]);
        outputs[i]->recipe = made;
        outputs[i]->relies = !made->has_run;
    }
    if (made->is_final) {
        free_if_useless(channel, made);
    }
    settle_all(channel);
    return SL_OK;
}

void sl_recipe_rely(sl_channel *channel, sl_cell_recipe *recipe) {
    add_reliance(channel, recipe);
    settle_marked(channel);
}

void sl_recipe_stop_relying(sl_channel *channel, sl_cell_recipe *recipe) {
    remove_reliance(channel, recipe);
    settle_all(channel);
}

void sl_edge_let_go(sl_channel *channel, sl_edge *edge) {
    set_hold(channel, edge, false);
    settle_all(channel);
}

void sl_edge_redirect(sl_channel *channel, sl_edge *edge, sl_edge *next) {
    set_hold(channel, edge, false);
    cut_edge(channel, edge);
    edge->cell = next->cell;
    edge->offset = next->offset;
    sl_link_insert_before(&next->link, &edge->link);
    set_hold(channel, edge, true);
    settle_all(channel);
}

static void fail_outputs(sl_channel *channel, sl_cell_recipe *recipe, sl_failure *failure) {
    sl_recipe_rely(channel, recipe);
    for (size_t i = 0; i < recipe->routine->call.output_count; i++) {
        if (sl_cell_is_awaited(recipe->outputs[i])) {
            sl_cell_fail(channel, recipe->outputs[i], failure);
        }
    }
    sl_recipe_stop_relying(channel, recipe);
}

void sl_recipe_fail(sl_channel *channel, sl_cell_recipe *recipe, sl_status status) {
    sl_failure *failure = sl_failure_create(&channel->failures, &recipe->site, status);
    fail_outputs(channel, recipe, failure);
    sl_failure_release(failure);
}

bool sl_recipe_inherit_failure(sl_channel *channel, sl_cell_recipe *recipe) {
    for (size_t i = 0; i < recipe->routine->call.input_count; i++) {
        if (recipe->inputs[i].cell && recipe->inputs[i].cell->failure) {
            fail_outputs(channel, recipe, recipe->inputs[i].cell->failure);
            return true;
        }
    }
    return false;
}
