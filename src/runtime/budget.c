/* What gives way when memory runs short, and changing the limit. */
#include "runtime/budget.h"

#include "base/options.h"
#include "base/os/machine.h"
#include "base/size.h"
#include "runtime/channels.h"
#include "runtime/model/compiled.h"
#include "runtime/queue/turn.h"

/* The CPU's work thread, the callback thread and the releaser's. */
enum {
    SERVICE_THREADS = 3
};

/* The pool has fewer workers than it was asked for, rather than more than this share of the limit
 * in their stacks. */
enum {
    STACK_SHARE = 16
};

/* The pages of our own code and the C library's that running a model brings in: up to 0.95 MiB. */
#define CODE_CHARGE SL_MIB

/* Base-sized models load and plan in under half of this. */
#define OVERDRAFT_CEILING (16 * SL_MIB)

static bool evict_weights(sl_runtime *runtime, size_t bytes, bool only_if_idle) {
    size_t freed = 0;
    sl_lock(&runtime->lock);
    SL_EACH_LINK(link, &runtime->compiled) {
        if (freed < bytes) {
            size_t more =
                sl_weights_evict(&sl_compiled_of(link)->weights, bytes - freed, only_if_idle);
            runtime->weight_evictions += more > 0;
            freed += more;
        }
    }
    sl_unlock(&runtime->lock);
    return freed > 0;
}

/* Idle models' weights go first, then those of one that is running. Tensors cost more to get back,
 * and plans are small. */
static bool reclaim(sl_heap *heap, size_t bytes) {
    sl_runtime *runtime = SL_CONTAINER_OF(heap, sl_runtime, heap);
    return evict_weights(runtime, bytes, true) || evict_weights(runtime, bytes, false) ||
           sl_channels_make_room(runtime, 0, bytes) || sl_runtime_drop_plans(runtime);
}

bool sl_budget_reclaim_device(sl_place *place, size_t bytes) {
    sl_runtime *runtime = SL_CONTAINER_OF(place, sl_station, place)->queue.runtime;
    size_t freed = 0;
    sl_lock(&runtime->lock);
    SL_EACH_LINK(link, &runtime->compiled) {
        if (freed < bytes) {
            freed += sl_replicas_evict(&sl_compiled_of(link)->replicas, place, bytes - freed);
        }
    }
    sl_unlock(&runtime->lock);
    return freed > 0;
}

static void review_queues(sl_gate *gate) {
    sl_runtime *runtime = SL_CONTAINER_OF(gate, sl_runtime, gate);
    for (size_t i = 0; i < atomic_load(&runtime->place_count); i++) {
        sl_queue_review(&sl_station_at(runtime, i)->queue);
    }
}

/* With no limit: half of the container's room, since other processes share it. */
static void take_aim(sl_runtime *runtime) {
    size_t room = runtime->reader.host_room;
    if (!runtime->heap.limited && room != SIZE_MAX) {
        runtime->heap.aim = room / 2;
    }
}

void sl_budget_init(sl_runtime *runtime, size_t limit) {
    sl_heap_init(&runtime->heap, limit);
    runtime->heap.reclaim = reclaim;
    take_aim(runtime);
    sl_gate_init(&runtime->gate, review_queues);
}

/* It grows smoothly with the limit, so that a larger limit never leaves less room. */
static size_t stack_bytes_for(const sl_runtime *runtime, size_t limit) {
    return sl_size_min(sl_size_max(limit / STACK_SHARE, SL_STACK_CHARGE),
                       runtime->pool.threads * SL_STACK_CHARGE);
}

static size_t lasting_without_stacks(sl_runtime *runtime) {
    size_t lasting = atomic_load(&runtime->heap.lasting_bytes);
    return lasting - sl_size_min(atomic_load(&runtime->stack_bytes), lasting);
}

size_t sl_budget_limit_for(sl_runtime *runtime, size_t room) {
    size_t base = lasting_without_stacks(runtime) + sl_size_min(room, SIZE_MAX / 4);
    /* Workers that started under a higher limit keep more than this one would have given them. */
    size_t stacks = atomic_load(&runtime->stack_bytes);
    size_t due = stack_bytes_for(runtime, sl_ledger_balance(&runtime->heap.ledger).limit);
    size_t limit = base + (stacks > due ? stacks : 0);
    while (limit - base < stack_bytes_for(runtime, limit)) {
        limit = base + stack_bytes_for(runtime, limit);
    }
    return limit;
}

/* Workers that have started stay, and so does the charge for them. */
static sl_status fit_workers(sl_runtime *runtime, size_t limit) {
    size_t before = atomic_load(&runtime->stack_bytes);
    size_t bytes = stack_bytes_for(runtime, limit);
    if (bytes > before) {
        SL_TRY(sl_heap_reserve(&runtime->heap, bytes - before));
    }
    unsigned started = sl_pool_limit_workers(&runtime->pool, (unsigned)(bytes / SL_STACK_CHARGE));
    bytes = sl_size_max(bytes, started * SL_STACK_CHARGE);
    if (bytes < before) {
        sl_heap_unreserve(&runtime->heap, before - bytes);
    }
    atomic_store(&runtime->stack_bytes, bytes);
    return SL_OK;
}

sl_status sl_budget_open(sl_runtime *runtime, size_t reserved) {
    size_t limit = sl_ledger_balance(&runtime->heap.ledger).limit;
    size_t own = sl_size_min(reserved, SIZE_MAX / 4) + CODE_CHARGE + sizeof *runtime +
                 SERVICE_THREADS * SL_STACK_CHARGE;
    size_t least = sl_budget_limit_for(runtime, own);
    if (limit < least) {
        return sl_fail_budget(least, "the Runtime needs at least %s; the memory limit is %s",
                              sl_size_text(least).text, sl_size_text(limit).text);
    }
    SL_TRY(sl_heap_reserve(&runtime->heap, own));
    return fit_workers(runtime, limit);
}

size_t sl_budget_room(sl_runtime *runtime) {
    size_t aim = runtime->heap.aim;
    return aim == SIZE_MAX ? aim
                           : aim - sl_size_min(atomic_load(&runtime->heap.lasting_bytes), aim);
}

void sl_budget_overdraft(sl_runtime *runtime, sl_heap *heap) {
    size_t limit = sl_ledger_balance(&runtime->heap.ledger).limit;
    sl_heap_init(heap, OVERDRAFT_CEILING - sl_size_min(limit, OVERDRAFT_CEILING));
}

static sl_status change_limit(sl_runtime *runtime, size_t limit) {
    size_t before = sl_ledger_balance(&runtime->heap.ledger).limit;
    size_t started = sl_pool_worker_count(&runtime->pool) * SL_STACK_CHARGE;
    size_t least =
        sl_size_max(sl_budget_limit_for(runtime, 0), lasting_without_stacks(runtime) + started);
    if (limit < least) {
        return sl_fail_budget(least,
                              "the Runtime and its models need at least %s; %s was asked for",
                              sl_size_text(least).text, sl_size_text(limit).text);
    }
    SL_TRY(limit < before ? fit_workers(runtime, limit) : SL_OK);
    sl_status status = sl_heap_set_limit(&runtime->heap, limit);
    take_aim(runtime);
    sl_status_release(fit_workers(runtime, status ? before : limit)); /* or go on with fewer */
    sl_runtime_drop_plans(runtime);
    sl_heap_trim(&runtime->heap);
    sl_os_trim_heap();
    return status;
}

sl_status sl_runtime_set_memory(sl_runtime *runtime, size_t memory) {
    SL_REQUIRE(runtime);
    SL_TRY(sl_runtime_check_may_block(runtime));
    size_t limit = memory ? memory : SIZE_MAX;
    sl_sleeper self;
    sl_sleeper_init(&self, runtime);
    sl_lock(&runtime->lock);
    while (runtime->changing_limit) {
        sl_wait(&runtime->changed, &runtime->lock, SL_NEVER);
    }
    runtime->changing_limit = true;
    sl_unlock(&runtime->lock);

    /* Runs in progress were promised their memory, so all but a rise waits for their end. */
    self.ticket.wants_all =
        !runtime->heap.limited || limit == SIZE_MAX || limit < runtime->heap.aim;
    if (self.ticket.wants_all) {
        sl_sleeper_enter(&self);
    }
    sl_status status = change_limit(runtime, limit);

    sl_lock(&runtime->lock);
    sl_gate_leave(&runtime->gate, &self.ticket);
    sl_gate_widen(&runtime->gate);
    runtime->changing_limit = false;
    sl_wake_all(&runtime->changed);
    sl_unlock(&runtime->lock);
    return status;
}
