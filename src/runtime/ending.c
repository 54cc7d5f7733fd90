/* How a Runtime ends: by a stop, by its last handle, or at teardown. */
#include "base/options.h"
#include "runtime/channels.h"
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
    SL_REQUIRE(runtime);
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

/* In reverse order of dependence. There are no releases left, and no requests but those that a
 * channel may begin after a stop. False, with nothing ended, if they outlast the deadline. */
static bool end_threads(sl_runtime *runtime, int64_t deadline) {
    sl_lock(&runtime->lock);
    while (runtime->requests > 0 && sl_wait(&runtime->changed, &runtime->lock, deadline)) {
    }
    bool idle = runtime->requests == 0;
    bool first = idle && !runtime->closing;
    runtime->closing |= idle;
    sl_unlock(&runtime->lock);
    if (!first) {
        return idle;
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
    return true;
}

static void destroy(sl_runtime *runtime) {
    sl_releaser_drain(&runtime->releaser, SL_NEVER);
    end_threads(runtime, SL_NEVER);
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
        bool idle = await_requests(runtime, deadline) && drain_streams(runtime, deadline) &&
                    end_threads(runtime, deadline);
        drop(runtime, idle);
        return;
    }
    sl_lock(&runtime->lock);
    while (!runtime->closed && sl_wait(&runtime->changed, &runtime->lock, deadline)) {
    }
    sl_unlock(&runtime->lock);
}

sl_status sl_runtime_register(sl_runtime *runtime) {
    return sl_lifetime_register(tear_down, &sl_runtime_fork_handlers, runtime, &runtime->resource);
}
