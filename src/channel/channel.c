/* A channel's life: opening it, closing it, and letting it go. */
#include "channel/channel.h"

#include "base/options.h"

enum {
    DEFAULT_MAX_RECOMPUTES = 8
};

static void init(sl_channel *channel, const sl_host *host, const sl_channel_options *options) {
    *channel = (sl_channel){.host = *host,
                            .generation = atomic_load(host->generation),
                            .seed = options->seed,
                            .is_observed = options->observer != NULL,
                            .tenancy.channel = channel,
                            .references = 1,
                            .settings = {.size = sizeof channel->settings,
                                         .async_level = 2,
                                         .swap_enabled = true,
                                         .drop_enabled = true,
                                         .max_recomputes = DEFAULT_MAX_RECOMPUTES}};
    sl_link_init(&channel->tenancy.link);
    sl_worker_init(&channel->worker, options->name);
    sl_mutex_init(&channel->lock);
    sl_condition_init(&channel->changed);
    sl_failures_init(&channel->failures);
    sl_link_init(&channel->lineage.ghosts);
    sl_link_init(&channel->tape.records);
    sl_store_init(&channel->records, &host->heap->lasting);
    sl_store_init(&channel->elements, &host->heap->eager);
    sl_slots_init(&channel->slots, host->spill);
    sl_link_init(&channel->residents);
}

static sl_status start(sl_channel *channel, const sl_channel_options *options) {
    const sl_host *host = &channel->host;
    SL_TRY(sl_options_read(&channel->observer, sizeof channel->observer, options->observer));
    SL_TRY(host->calls->find_device(host->runtime, options->device, &channel->device));
    SL_TRY(sl_commands_open(channel, options));
    return sl_worker_start(&channel->worker);
}

static void free_channel(sl_channel *channel) {
    sl_heap *heap = channel->host.heap;
    sl_store_trim(&channel->records);
    sl_store_trim(&channel->elements);
    sl_heap_unreserve(heap, SL_STACK_CHARGE);
    sl_release(&heap->lasting, channel, sizeof *channel);
}

sl_status sl_channel_open(const sl_host *host, const sl_channel_options *options,
                          sl_tenancy **tenancy) {
    sl_channel *made = NULL;
    SL_TRY(sl_heap_reserve(host->heap, SL_STACK_CHARGE));
    sl_status status = sl_allocate(&host->heap->lasting, sizeof *made, &made);
    if (status) {
        sl_heap_unreserve(host->heap, SL_STACK_CHARGE);
        return status;
    }
    init(made, host, options);
    status = start(made, options);
    if (status) {
        sl_commands_close(made);
        free_channel(made);
        return status;
    }
    *tenancy = &made->tenancy;
    return SL_OK;
}

void sl_channel_end_worker(sl_channel *channel) {
    sl_worker_stop(&channel->worker);
}

/* Only the cells that are on loan stay. */
static void empty(sl_channel *channel) {
    sl_handles_clear(channel);
    sl_cache_clear(channel);
    while (sl_lineage_forget_oldest(channel)) {
    }
    sl_failures_clear(&channel->failures);
    sl_commands_close(channel);
    sl_status_release(channel->spill_failure);
    sl_store_trim(&channel->records);
    sl_store_trim(&channel->elements);
    sl_heap_trim(channel->host.heap);
}

/* Without the lock. Whoever comes second waits for the first. */
static sl_status shut(sl_channel *channel) {
    sl_lock(&channel->lock);
    bool is_first = !channel->closed;
    channel->closed = true;
    while (is_first ? channel->callers > 0 : !channel->emptied) {
        sl_wait(&channel->changed, &channel->lock, SL_NEVER);
    }
    sl_status status = SL_OK;
    if (is_first) {
        sl_commands_await(channel, channel->queue.issued, SL_NEVER);
        status = sl_failures_report_first(&channel->failures);
        sl_channel_unlock(channel);
        channel->host.calls->withdraw(channel->host.runtime, &channel->tenancy);
        sl_channel_end_worker(channel);
        sl_lock(&channel->lock);
        empty(channel);
        channel->emptied = true;
        sl_wake_all(&channel->changed);
    }
    sl_channel_unlock(channel);
    return status;
}

sl_status sl_channel_close(sl_channel *channel) {
    if (channel && sl_channel_is_inherited(channel)) {
        return SL_OK;
    }
    SL_TRY(sl_channel_check(channel, SL_TO_WAIT));
    return shut(channel);
}

void sl_channel_reference(sl_channel *channel) {
    atomic_fetch_add_explicit(&channel->references, 1, memory_order_relaxed);
}

/* A forked child leaves the parent's records as they are, since they may be half changed. */
void sl_channel_unreference(sl_channel *channel) {
    if (atomic_fetch_sub_explicit(&channel->references, 1, memory_order_acq_rel) > 1) {
        return;
    }
    sl_runtime *runtime = channel->host.runtime;
    if (!sl_channel_is_inherited(channel)) {
        free_channel(channel);
    }
    sl_runtime_release(runtime);
}

static void release_on_worker(sl_task *task, unsigned seat) {
    (void)seat;
    sl_channel *channel = SL_CONTAINER_OF(task, sl_channel, last_task);
    sl_status_release(shut(channel));
    channel->host.calls->end_work(channel->host.runtime);
    sl_channel_unreference(channel);
}

/* False if the worker has ended, or is about to: there is then nothing to wait for. */
static bool leave_to_worker(sl_channel *channel) {
    const sl_host *host = &channel->host;
    if (!host->calls->begin_closing(host->runtime)) {
        return false;
    }
    sl_lock(&channel->lock);
    channel->queue.is_sealed = true; /* a module's call may still be in progress */
    sl_unlock(&channel->lock);
    channel->last_task.run = release_on_worker;
    if (sl_worker_start_and_post(&channel->worker, &channel->last_task)) {
        return true;
    }
    host->calls->end_work(host->runtime);
    return false;
}

static bool may_wait_for_worker(const sl_channel *channel) {
    sl_status refusal = sl_channel_check(channel, SL_TO_WAIT);
    sl_status_release(refusal);
    return !refusal && sl_worker_current() != &channel->worker;
}

void sl_channel_release(sl_channel *channel) {
    if (!channel) {
        return;
    }
    if (!sl_channel_is_inherited(channel)) {
        if (!may_wait_for_worker(channel) && leave_to_worker(channel)) {
            return;
        }
        sl_status_release(shut(channel));
    }
    sl_channel_unreference(channel);
}
