/* A ring of commands, and the worker that goes through it. */
#include "channel/queue.h"

#include "channel/channel.h"
#include "channel/commands.h"

#define DEFAULT_MAX_BYTES (64 * SL_MIB)

/* After this a caller takes whatever room there is, so that its own loop can notice Ctrl-C. */
#define LONGEST_LULL (50 * SL_MILLISECOND)

enum {
    DEFAULT_MAX_COMMANDS = 1024,
    MOST_COMMANDS = 1 << 20,
    BYTES_SHARE_OF_LIMIT = 4
};

static void finish_command(sl_channel *channel, const sl_command *command) {
    sl_commands *queue = &channel->queue;
    if (command->promised) {
        command->promised->promises--;
        sl_recipe_stop_relying(channel, command->promised);
    }
    sl_cell_release(channel, command->cell);
    queue->put_bytes -= command->put_bytes;
    if (++queue->done >= queue->wake_at) {
        queue->wake_at = UINT64_MAX;
        sl_wake_all(&queue->advanced);
    }
}

static void work(sl_task *task, unsigned seat) {
    (void)seat;
    sl_channel *channel = SL_CONTAINER_OF(task, sl_channel, queue.spell);
    sl_commands *queue = &channel->queue;
    sl_lock(&channel->lock);
    while (!sl_commands_are_done(queue)) {
        const sl_command *command = &queue->ring[queue->done % queue->capacity];
        sl_command_run(channel, command);
        finish_command(channel, command);
    }
    queue->put_bytes = queue->unclaimed_bytes = 0;
    queue->is_working = false;
    sl_channel_unlock(channel);
    channel->host.calls->end_work(channel->host.runtime);
}

static sl_status begin_spell(sl_channel *channel) {
    sl_commands *queue = &channel->queue;
    if (queue->is_sealed) {
        return sl_fail(SL_CODE_STATE, "the channel has been closed");
    }
    SL_TRY(channel->host.calls->begin_work(channel->host.runtime));
    queue->is_working = true;
    sl_worker_post(&channel->worker, &queue->spell);
    return SL_OK;
}

sl_status sl_commands_open(sl_channel *channel, const sl_channel_options *options) {
    if (options->max_commands > MOST_COMMANDS) {
        return sl_fail(SL_CODE_ARGUMENT, "`max_commands` is %zu; the limit is %d",
                       options->max_commands, MOST_COMMANDS);
    }
    sl_commands *queue = &channel->queue;
    *queue = (sl_commands){.capacity =
                               options->max_commands ? options->max_commands : DEFAULT_MAX_COMMANDS,
                           .max_bytes = options->max_bytes,
                           .spell.run = work,
                           .wake_at = UINT64_MAX};
    sl_condition_init(&queue->advanced);
    return sl_allocate(channel->records.source, queue->capacity * sizeof *queue->ring,
                       (void *)&queue->ring);
}

void sl_commands_close(sl_channel *channel) {
    sl_commands *queue = &channel->queue;
    sl_release(channel->records.source, queue->ring, queue->capacity * sizeof *queue->ring);
    queue->ring = NULL;
}

bool sl_commands_await(sl_channel *channel, uint64_t ticket, int64_t deadline) {
    sl_commands *queue = &channel->queue;
    for (bool has_time = true; queue->done < ticket && has_time;) {
        queue->wake_at = ticket < queue->wake_at ? ticket : queue->wake_at;
        has_time = sl_wait(&queue->advanced, &channel->lock, deadline);
    }
    return queue->done >= ticket;
}

/* Values count only while the worker is behind: otherwise they wait for nothing. */
void sl_commands_admit(sl_channel *channel, size_t bytes) {
    sl_commands *queue = &channel->queue;
    size_t most = queue->max_bytes;
    if (!most) {
        most = sl_size_min(DEFAULT_MAX_BYTES, channel->host.heap->aim / BYTES_SHARE_OF_LIMIT);
    }
    while (!sl_commands_are_done(queue) && queue->put_bytes > 0 &&
           queue->put_bytes + bytes > most) {
        sl_commands_await(channel, queue->done + 1, SL_NEVER);
    }
    if (!sl_commands_are_done(queue)) {
        queue->put_bytes += bytes;
        queue->unclaimed_bytes += bytes;
    }
}

sl_status sl_commands_issue(sl_channel *channel, sl_command_kind kind, sl_cell *cell) {
    sl_commands *queue = &channel->queue;
    while (queue->issued - queue->done == queue->capacity) {
        /* For half of it, so that the two threads do not wake each other at every command. */
        sl_commands_await(channel, queue->issued - queue->capacity / 2, sl_now() + LONGEST_LULL);
    }
    SL_TRY(queue->is_working ? SL_OK : begin_spell(channel));
    sl_command *command = &queue->ring[queue->issued++ % queue->capacity];
    *command = (sl_command){.kind = kind,
                            .cell = cell,
                            .promised = kind == SL_COMMAND_DROP ? cell->recipe : NULL,
                            .put_bytes = queue->unclaimed_bytes,
                            .number = channel->calls};
    queue->unclaimed_bytes = 0;
    cell->holds++;
    cell->ticket = kind == SL_COMMAND_COMPUTE ? queue->issued : cell->ticket;
    if (command->promised) {
        command->promised->promises++;
        sl_recipe_rely(channel, command->promised);
    }
    return SL_OK;
}

sl_failure *sl_view_await(sl_channel *channel, sl_view *view) {
    sl_cell *cell = view->cell;
    sl_commands_await(channel, cell->ticket, SL_NEVER);
    if (!cell->failure && !view->form) {
        view->form = sl_form_hold(cell->form);
    }
    return cell->failure;
}
