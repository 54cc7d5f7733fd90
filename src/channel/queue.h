/* The commands that wait for the worker. Each has a ticket: its place in order of issue, from 1.
 *
 * Putting and deleting need none. A put has its snapshot at once, and what a queued recipe reads it
 * holds, so a deleted tensor goes when its last reader has run. */
#ifndef SL_CHANNEL_QUEUE_H
#define SL_CHANNEL_QUEUE_H

#include "base/os/thread.h"
#include "channel/cells/cell.h"
#include "task/task.h"

typedef enum sl_command_kind {
    SL_COMMAND_COMPUTE,
    SL_COMMAND_SWAP_IN,
    SL_COMMAND_SWAP_OUT,
    SL_COMMAND_DROP
} sl_command_kind;

typedef struct sl_command {
    sl_command_kind kind;
    sl_cell *cell;            /* held */
    sl_cell_recipe *promised; /* for a drop: relied on, so that its inputs are still there */
    size_t put_bytes;         /* of the values that were put just before it */
    uint64_t number;          /* see sl_site */
} sl_command;

typedef struct sl_commands {
    sl_command *ring;
    size_t capacity, max_bytes;
    uint64_t issued, done; /* tickets */
    size_t put_bytes;      /* over the ring, and since its last command */
    size_t unclaimed_bytes;

    sl_task spell; /* the worker's: it goes on until the ring is empty */
    bool is_working;
    bool is_sealed; /* there can be no other spell, since the worker's next task closes the channel
                     */
    sl_condition advanced;
    uint64_t wake_at; /* the least ticket that somebody is waiting for */
} sl_commands;

/* Without the lock. Closing needs the ring to be empty, and the worker to have ended. */
sl_status sl_commands_open(sl_channel *channel, const sl_channel_options *options);
void sl_commands_close(sl_channel *channel);

static inline bool sl_commands_are_done(const sl_commands *queue) {
    return queue->done == queue->issued;
}

/* Queues a command for a held cell, waiting while the ring is full. May unlock. */
sl_status sl_commands_issue(sl_channel *channel, sl_command_kind kind, sl_cell *cell);

/* Waits until that many more bytes may be put, and counts them. May unlock. */
void sl_commands_admit(sl_channel *channel, size_t bytes);

/* Waits for a ticket. False if the deadline passes first. */
bool sl_commands_await(sl_channel *channel, uint64_t ticket, int64_t deadline);

/* Waits for a view's producer, and gives the view its form; or else returns the cell's failure. */
sl_failure *sl_view_await(sl_channel *channel, sl_view *view);

#endif
