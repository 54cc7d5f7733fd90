/* How a Runtime ends: by a stop, by its last handle, at teardown; and how it starts afresh in a
 * forked child. */
#include "runtime/channels.h"
#include "runtime/model/model.h"
#include "runtime/queue/request.h"

/* How long an exit waits for an asynchronous operator or a stream that ignores cancellation. */
#define TEARDOWN_PATIENCE (2000 * SL_MILLISECOND)

static bool on_own_thread(sl_runtime *runtime) {
    return sl_runtime_needs_this_thread(runtime) || sl_worker_current() == &runtime->callbacks;
}

static void refuse_requests(sl_runtime *runtime, sl_stop_mode mode) {
    sl_lock(&runtime->lock);
    runtime->stopped = true;
    runtime->cancelling = runtime->cancelling || mode == SL_STOP_CANCEL;
    sl_unlock(&runtime->lock);
    for (size_t i = 0; mode == SL_STOP_CANCEL && i < sl_runtime_device_count(runtime); i++) {
        sl_queue_cancel_all(&sl_station_at(runtime, i)->queue);
    }
}

static bool await_requests(sl_runtime *runtime, int64_t deadline) {
    sl_lock(&runtime->lock);
    while (runtime->requests + runtime->stops > 0 &&
           sl_wait(&runtime->changed, &runtime->lock, deadline)) {
    }
    bool idle = runtime->requests + runtime->stops == 0;
    sl_unlock(&runtime->lock);
    return idle;
}

sl_status sl_runtime_stop(sl_runtime *runtime, sl_stop_mode mode, sl_callback *callback,
                          void *context) {
    if (!callback && on_own_thread(runtime)) {
        return sl_fail(SL_CODE_STATE, "a stop that waits would deadlock on the Runtime's own "
                                      "thread; give it a callback");
    }
    sl_request *request = NULL;
    if (callback) {
        SL_TRY(sl_request_create(runtime, sizeof *request, callback, context, &request));
    }
    refuse_requests(runtime, mode);
    if (request) {
        return sl_request_answer_last(request);
    }
    await_requests(runtime, SL_NEVER);
    sl_releaser_drain(&runtime->releaser, SL_NEVER);
    return SL_OK;
}

/* In reverse order of dependence. There are no requests left, and no releases. */
static void end_threads(sl_runtime *runtime) {
    sl_lock(&runtime->lock);
    bool first = !runtime->closing;
    runtime->closing = true;
    sl_unlock(&runtime->lock);
    if (!first) {
        return;
    }
    sl_channels_end_workers(runtime);
    sl_worker_stop(&runtime->callbacks);
    sl_worker_stop(&runtime->releaser.worker);
    for (size_t i = sl_runtime_device_count(runtime); i-- > 0;) {
        sl_device_close(&runtime->places[i]->device);
    }
    sl_pool_stop(&runtime->pool);
    sl_reader_stop(&runtime->reader);
    sl_lock(&runtime->lock);
    runtime->closed = true;
    sl_wake_all(&runtime->changed);
    sl_unlock(&runtime->lock);
}

static void destroy(sl_runtime *runtime) {
    sl_releaser_drain(&runtime->releaser, SL_NEVER);
    end_threads(runtime);
    sl_lifetime_withdraw(runtime->resource);
    sl_runtime_free(runtime);
}

static void destroy_from_callback_thread(sl_task *task, unsigned seat) {
    (void)seat;
    destroy(SL_CONTAINER_OF(task, sl_runtime, last_task));
}

void sl_runtime_hold(sl_runtime *runtime) {
    atomic_fetch_add_explicit(&runtime->handles, 1, memory_order_relaxed);
}

static void drop(sl_runtime *runtime, bool may_wait) {
    if (atomic_fetch_sub_explicit(&runtime->handles, 1, memory_order_acq_rel) > 1) {
        return;
    }
    refuse_requests(runtime, SL_STOP_DRAIN);
    if (!may_wait || on_own_thread(runtime)) {
        runtime->last_task.run = destroy_from_callback_thread;
        sl_requests_run_last(runtime, &runtime->last_task);
    } else {
        await_requests(runtime, SL_NEVER);
        destroy(runtime);
    }
}

void sl_runtime_drop(sl_runtime *runtime) {
    drop(runtime, true);
}

void sl_runtime_release(sl_runtime *runtime) {
    if (runtime) {
        sl_runtime_drop(runtime);
    }
}

static bool hold_unless_ending(sl_runtime *runtime) {
    size_t handles = atomic_load(&runtime->handles);
    while (handles > 0 && !atomic_compare_exchange_weak(&runtime->handles, &handles, handles + 1)) {
    }
    return handles > 0;
}

static void dispose_of_nothing(sl_held *held) {
    (void)held;
}

/* Buffers that are still held may have copies on the streams, and no release follows those. */
static bool drain_streams(sl_runtime *runtime, int64_t deadline) {
    sl_held *fence = &runtime->fence;
    sl_status status = SL_OK;
    if (sl_runtime_device_count(runtime) > 1) {
        status =
            sl_held_init(fence, &runtime->releaser, &runtime->heap.ledger, 0, dispose_of_nothing);
        for (size_t i = 1; i < sl_runtime_device_count(runtime); i++) {
            sl_device *device = &runtime->places[i]->device;
            for (unsigned j = 0; !status && j < device->stream_count; j++) {
                status =
                    atomic_load(&device->lost) ? SL_OK : sl_held_use(fence, &device->streams[j]);
            }
        }
        sl_held_release(fence);
    }
    bool fenced = !status;
    sl_status_release(status);
    return sl_releaser_drain(&runtime->releaser, deadline) && fenced;
}

/* Ends the threads but frees nothing, since other threads may still hold handles. The registry
 * keeps the Runtime from being freed while this runs. */
static void tear_down(void *context) {
    sl_runtime *runtime = context;
    int64_t deadline = sl_now() + TEARDOWN_PATIENCE;
    refuse_requests(runtime, SL_STOP_CANCEL);
    if (on_own_thread(runtime)) { /* exit() in a callback: it cannot wait for itself */
        return;
    }
    if (hold_unless_ending(runtime)) {
        bool idle = await_requests(runtime, deadline) && drain_streams(runtime, deadline);
        if (idle) {
            end_threads(runtime);
        }
        drop(runtime, idle);
        return;
    }
    sl_lock(&runtime->lock);
    while (!runtime->closed && sl_wait(&runtime->changed, &runtime->lock, deadline)) {
    }
    sl_unlock(&runtime->lock);
}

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

sl_status sl_runtime_register(sl_runtime *runtime) {
    static const sl_fork_handlers handlers = {before_fork, after_fork};
    return sl_lifetime_register(tear_down, &handlers, runtime, &runtime->resource);
}
