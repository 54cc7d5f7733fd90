/* What a forked child keeps of a Runtime, and what it starts afresh. */
#include "runtime/model/model.h"

/* The child keeps graphs, plans and resident weights, so those are held still for the fork. */
static void before_fork(void *context) {
    sl_runtime *runtime = context;
    sl_lock(&runtime->lock);
    SL_EACH_LINK(link, &runtime->compiled) {
        sl_lock(&sl_compiled_of(link)->plans.lock);
        sl_weights_before_fork(&sl_compiled_of(link)->weights);
        sl_replicas_before_fork(&sl_compiled_of(link)->replicas);
    }
    sl_heap_before_fork(&runtime->heap);
}

/* Everything else belonged to threads that do not exist here. It is made anew, and never locked. */
static void start_afresh(sl_runtime *runtime) {
    atomic_fetch_add(&runtime->generation, 1);
    sl_pool_init(&runtime->pool, runtime->pool.threads);
    sl_pool_limit_workers(&runtime->pool, (unsigned)(runtime->stack_bytes / SL_STACK_CHARGE));
    sl_gate_init(&runtime->gate, runtime->gate.opened);
    runtime->changing_limit = false;
    sl_link_init(&runtime->channels);
    sl_releaser_init(&runtime->releaser, &runtime->heap.lasting);
    sl_reader_init(&runtime->reader, runtime->reader.direct, runtime->reader.host_room);
    sl_worker_init(&runtime->callbacks, runtime->callbacks.name);
    for (size_t i = 0; i < sl_runtime_device_count(runtime); i++) {
        sl_station *station = sl_station_at(runtime, i);
        sl_device_after_fork(&station->place.device);
        sl_queue_init(&station->queue, runtime, &station->place.device.worker);
        sl_ledger_init(&station->place.own, station->place.own.balance.limit);
    }
    sl_condition_init(&runtime->changed);
    runtime->requests = runtime->stops = 0;
    runtime->when_idle = (sl_tasks){0};
    runtime->closing = false;
    runtime->closed = atomic_load(&runtime->handles) == 0; /* whoever was ending it is not here */
    sl_models_after_fork(runtime);
}

static void after_fork(void *context, bool in_child) {
    sl_runtime *runtime = context;
    sl_heap_after_fork(&runtime->heap, in_child);
    SL_EACH_LINK(link, &runtime->compiled) {
        sl_replicas_after_fork(&sl_compiled_of(link)->replicas, in_child);
        sl_weights_after_fork(&sl_compiled_of(link)->weights, in_child);
        sl_unlock(&sl_compiled_of(link)->plans.lock);
    }
    if (in_child) {
        start_afresh(runtime);
    }
    sl_unlock(&runtime->lock);
}

const sl_fork_handlers sl_runtime_fork_handlers = {before_fork, after_fork};
