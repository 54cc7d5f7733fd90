/* Makes channels, and is their host. */
#include "runtime/channels.h"

#include <stdio.h>

#include "base/options.h"
#include "runtime/budget.h"
#include "runtime/queue/request.h"
#include "runtime/queue/turn.h"

static sl_tenancy *tenancy_of(sl_link *link) {
    return SL_CONTAINER_OF(link, sl_tenancy, link);
}

typedef bool visitor(sl_channel *channel, void *context);

/* Until one returns true. A channel keeps its place in the list while it has a visitor. */
static bool visit_each(sl_runtime *runtime, visitor *visit, void *context) {
    bool is_done = false;
    sl_lock(&runtime->lock);
    for (sl_link *link = runtime->channels.next; !is_done && link != &runtime->channels;
         link = link->next) {
        sl_tenancy *each = tenancy_of(link);
        each->visitors++;
        sl_unlock(&runtime->lock);
        is_done = visit(each->channel, context);
        sl_lock(&runtime->lock);
        if (--each->visitors == 0) {
            sl_wake_all(&runtime->changed);
        }
    }
    sl_unlock(&runtime->lock);
    return is_done;
}

typedef struct shortage {
    uint32_t device;
    size_t bytes;
} shortage;

static bool give_way(sl_channel *channel, void *context) {
    const shortage *wanted = context;
    return sl_channel_give_way(channel, wanted->device, wanted->bytes);
}

bool sl_channels_make_room(sl_runtime *runtime, uint32_t device, size_t bytes) {
    return visit_each(runtime, give_way, &(shortage){device, bytes});
}

static bool end_worker(sl_channel *channel, void *context) {
    (void)context;
    sl_channel_end_worker(channel);
    return false;
}

void sl_channels_end_workers(sl_runtime *runtime) {
    visit_each(runtime, end_worker, NULL);
}

static void withdraw(sl_runtime *runtime, sl_tenancy *tenancy) {
    sl_lock(&runtime->lock);
    while (tenancy->visitors > 0) {
        sl_wait(&runtime->changed, &runtime->lock, SL_NEVER);
    }
    sl_link_remove(&tenancy->link);
    sl_unlock(&runtime->lock);
}

static sl_status begin_work(sl_runtime *runtime) {
    sl_lock(&runtime->lock);
    sl_status status = sl_requests_accept(runtime);
    sl_unlock(&runtime->lock);
    return status;
}

static bool count_unless_ending(sl_runtime *runtime) {
    SL_ASSERT_HELD(&runtime->lock);
    runtime->requests += !runtime->closing;
    return !runtime->closing;
}

static bool begin_closing(sl_runtime *runtime) {
    sl_lock(&runtime->lock);
    bool counts = count_unless_ending(runtime);
    sl_unlock(&runtime->lock);
    return counts;
}

/* It counts as a request, even after a stop: tensors can be read until the threads end. */
static sl_status attempt(sl_runtime *runtime, sl_tenancy *tenancy, sl_attempt *function,
                         void *context) {
    sl_lock(&runtime->lock);
    bool counts = count_unless_ending(runtime);
    if (tenancy->visitors == 0) {
        sl_link_remove(&tenancy->link);
        sl_link_insert_before(&runtime->channels, &tenancy->link);
    }
    sl_unlock(&runtime->lock);
    if (!counts) {
        return sl_fail(SL_CODE_STATE, "the Runtime has shut down");
    }
    sl_status status = sl_turn_take(runtime, function, context);
    sl_requests_retire(runtime);
    return status;
}

typedef struct opening {
    sl_host host;
    sl_channel_options options;
    sl_tenancy *tenancy;
} opening;

static sl_status open_channel(void *context, bool last) {
    (void)last;
    opening *self = context;
    return sl_channel_open(&self->host, &self->options, &self->tenancy);
}

static sl_host host_of(sl_runtime *runtime) {
    static const sl_host_calls calls = {.check_may_block = sl_runtime_check_may_block,
                                        .find_device = sl_runtime_find_device,
                                        .reach_device = sl_runtime_reach_device,
                                        .find_operator = sl_runtime_find_operator,
                                        .limit_for = sl_budget_limit_for,
                                        .begin_work = begin_work,
                                        .begin_closing = begin_closing,
                                        .end_work = sl_requests_retire,
                                        .attempt = attempt,
                                        .make_room = sl_channels_make_room,
                                        .withdraw = withdraw};
    return (sl_host){.runtime = runtime,
                     .calls = &calls,
                     .heap = &runtime->heap,
                     .pool = &runtime->pool,
                     .spill = &runtime->spill,
                     .releaser = &runtime->releaser,
                     .places = runtime->places,
                     .kernels = runtime->kernels,
                     .counts = &runtime->evictions,
                     .stopped = &runtime->stopped,
                     .cancelling = &runtime->cancelling,
                     .generation = &runtime->generation};
}

sl_status sl_channel_create(sl_runtime *runtime, const sl_channel_options *options,
                            sl_channel **channel) {
    if (!runtime || !channel) {
        return sl_fail(SL_CODE_ARGUMENT, "a channel needs a Runtime, and a place for it");
    }
    opening self = {.host = host_of(runtime)};
    SL_TRY(sl_options_read(&self.options, sizeof self.options, options));
    uint32_t device = 0;
    SL_TRY(sl_status_within(sl_runtime_reach_device(runtime, self.options.device, &device),
                            "the channel"));
    char name[32];
    (void)snprintf(name, sizeof name, "sluice-chan-%u",
                   atomic_fetch_add(&runtime->channels_made, 1));
    self.options.name = self.options.name && self.options.name[0] ? self.options.name : name;
    SL_TRY(begin_work(runtime));
    sl_status status = sl_turn_take(runtime, open_channel, &self);
    sl_lock(&runtime->lock);
    if (!status) {
        sl_runtime_hold(runtime);
        sl_link_insert_before(&runtime->channels, &self.tenancy->link);
        *channel = self.tenancy->channel;
    }
    sl_unlock(&runtime->lock);
    sl_requests_retire(runtime);
    return sl_status_within(status, "the channel");
}
