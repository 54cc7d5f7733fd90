/* Gives way when memory is short. The victim is the cell with the lowest
 *
 *     cost of its cheapest way back / (bytes x time to its next use)
 *
 * where recomputing includes its evicted neighbours, as in dynamic tensor rematerialisation. The
 * queue gives the next use; for a cell that is not in it, the time since its last use stands in. */
#include <math.h>

#include "channel/cells/levels.h"
#include "channel/channel.h"

/* For each byte, in GEMM flops. Together they are the planner's price of spilling. */
#define WRITE_COST 100.0
#define READ_COST 50.0

/* Besides, for each system call or step: about two microseconds. */
#define FIXED_COST 2e5

/* These bound the work of choosing, whatever the number of tensors. */
enum {
    MOST_CANDIDATES = 128, /* the least recently used */
    MOST_NEIGHBOURS = 32
};

static double cost_of_reading(const sl_cell *cell) {
    return FIXED_COST + READ_COST * (double)cell->bytes;
}

static double cost_of_running(const sl_cell_recipe *recipe) {
    return FIXED_COST + recipe->routine->work.cost;
}

/* Infinite if it would take more than `steps`, which bounds the recursion. */
static double cost_of_recomputing(const sl_cell *cell, int *steps) {
    const sl_cell_recipe *recipe = cell->recipe;
    if (!recipe || --*steps < 0) {
        return INFINITY;
    }
    double cost = cost_of_running(recipe);
    for (size_t i = 0; i < recipe->routine->call.input_count && cost < INFINITY; i++) {
        const sl_cell *input = recipe->inputs[i].cell;
        if (input && !input->host.address && !input->remote.address) {
            cost += input->is_filed ? cost_of_reading(input) : cost_of_recomputing(input, steps);
        }
    }
    return cost;
}

typedef struct outlook {
    double time_to_use; /* in commands */
    double dependants;  /* the cost of recomputing the dropped cells that rest on it */
} outlook;

static outlook look_ahead(const sl_channel *channel, const sl_cell *cell) {
    const sl_commands *queue = &channel->queue;
    uint64_t time = queue->issued - queue->done + channel->clock - cell->last_use;
    double dependants = 0;
    const sl_link *link = cell->uses.previous;
    for (int seen = 0; link != &cell->uses && seen < MOST_NEIGHBOURS; seen++) {
        const sl_cell_recipe *reader = SL_CONTAINER_OF(link, sl_edge, link)->recipe;
        if (!reader->has_run) {
            time = reader->ticket > queue->done ? reader->ticket - queue->done : 0;
        } else if (reader->reliance > 0) {
            dependants += cost_of_running(reader);
        }
        link = link->previous;
    }
    return (outlook){(double)time + 1, dependants};
}

typedef struct victim {
    sl_cell *cell;
    double score;
    bool drops;
} victim;

typedef struct eviction {
    sl_channel *channel;
    uint32_t device;
    bool may_swap; /* until it has failed */
} eviction;

static double cost_of_swapping(const eviction *self, const sl_cell *cell) {
    bool has_another = cell->is_filed || (cell->host.address && cell->remote.address);
    if (has_another) {
        return cost_of_reading(cell);
    }
    return self->may_swap ? cost_of_reading(cell) + FIXED_COST + WRITE_COST * (double)cell->bytes
                          : INFINITY;
}

static victim weigh(const eviction *self, sl_cell *cell) {
    outlook ahead = look_ahead(self->channel, cell);
    double swapping = cost_of_swapping(self, cell);
    double dropping = INFINITY;
    if (self->channel->settings.drop_enabled &&
        sl_cell_droppable(self->channel, cell) == SL_DROPPABLE && !sl_cell_is_in_use(cell)) {
        int steps = MOST_NEIGHBOURS;
        /* A long way back is still a way, if there is no other. */
        dropping = fmin(cost_of_recomputing(cell, &steps) + ahead.dependants, 1e30);
    }
    return (victim){cell, fmin(swapping, dropping) / ((double)cell->bytes * ahead.time_to_use),
                    dropping < swapping};
}

static victim choose(const eviction *self) {
    victim best = {.score = INFINITY};
    int candidates = 0;
    const sl_link *residents = &self->channel->residents;
    for (sl_link *link = residents->next; link != residents && candidates < MOST_CANDIDATES;
         link = link->next) {
        sl_cell *cell = SL_CONTAINER_OF(link, sl_cell, link);
        if (cell->bytes > 0 && sl_cell_can_leave(cell, self->device)) {
            victim each = weigh(self, cell);
            candidates += each.score < INFINITY;
            best = each.score < best.score ? each : best;
        }
    }
    return best;
}

/* False if there is no victim. */
static bool evict_one(eviction *self, size_t *freed) {
    sl_channel *channel = self->channel;
    victim chosen = choose(self);
    if (!chosen.cell) {
        return false;
    }
    size_t bytes = chosen.cell->bytes;
    sl_status status = SL_OK;
    if (chosen.drops) {
        sl_cell_drop(channel, chosen.cell);
    } else {
        status = sl_cell_swap_out(channel, chosen.cell, self->device);
    }
    self->may_swap &= !status;
    *freed += status ? 0 : bytes;
    sl_status_release(status);
    return true;
}

/* What only saves time. Forgetting ghosts comes last, since it makes cells undroppable. */
static bool shed_extras(sl_channel *channel) {
    bool any = sl_cache_clear(channel);
    any |= sl_store_trim(&channel->elements);
    any |= sl_store_trim(&channel->records);
    for (bool has_to = !any; has_to && sl_lineage_forget_oldest(channel);) {
        any = true;
    }
    return any;
}

bool sl_channel_give_way(sl_channel *channel, uint32_t device, size_t bytes) {
    sl_lock(&channel->lock);
    eviction self = {channel, device, channel->settings.swap_enabled};
    size_t freed = 0;
    while (freed < bytes && evict_one(&self, &freed)) {
    }
    bool is_worth_retrying = freed > 0;
    if (!is_worth_retrying && channel->copiers > 0) {
        sl_wait(&channel->changed, &channel->lock, SL_NEVER);
        is_worth_retrying = true;
    }
    is_worth_retrying = is_worth_retrying || (device == 0 && shed_extras(channel));
    sl_channel_unlock(channel);
    return is_worth_retrying;
}
