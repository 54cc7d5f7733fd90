/* Counts requests from acceptance until their callback has returned. */
#include "runtime/queue/request.h"

sl_status sl_request_create(sl_runtime *runtime, size_t bytes, sl_callback *callback, void *context,
                            void *request) {
    SL_TRY(sl_worker_start(&runtime->callbacks));
    SL_TRY(sl_allocate_zeroed(sl_system_allocator(), bytes, request));
    **(sl_request **)request =
        (sl_request){.runtime = runtime, .bytes = bytes, .callback = callback, .context = context};
    return SL_OK;
}

void sl_request_destroy(sl_request *request) {
    sl_status_release(request->status);
    sl_release(sl_system_allocator(), request, request->bytes);
}

static void retire(sl_runtime *runtime) {
    SL_ASSERT_HELD(&runtime->lock);
    if (--runtime->requests > 0) {
        return;
    }
    /* Only a Runtime's own last task can be refused, for want of a thread; it is then leaked. */
    for (sl_task *task; (task = sl_tasks_take(&runtime->when_idle, NULL));) {
        sl_worker_start_and_post(&runtime->callbacks, task);
    }
    sl_wake_all(&runtime->changed);
}

void sl_requests_retire(sl_runtime *runtime) {
    sl_lock(&runtime->lock);
    retire(runtime);
    sl_unlock(&runtime->lock);
}

static void call_back(sl_task *task, unsigned seat) {
    (void)seat;
    sl_request *request = SL_CONTAINER_OF(task, sl_request, task);
    if (request->callback) {
        request->callback(request->context, request->status);
    }
    sl_request_destroy(request);
}

static void call_back_and_retire(sl_task *task, unsigned seat) {
    sl_runtime *runtime = SL_CONTAINER_OF(task, sl_request, task)->runtime;
    call_back(task, seat);
    sl_requests_retire(runtime);
}

void sl_request_answer(sl_request *request, sl_status status) {
    request->status = status;
    request->task.run = call_back_and_retire;
    sl_worker_post(&request->runtime->callbacks, &request->task);
}

/* Counting it for a moment lets it go at once if there is nothing else. */
static void run_last(sl_runtime *runtime, sl_task *task) {
    runtime->requests++;
    sl_tasks_push(&runtime->when_idle, task);
    retire(runtime);
}

static void drain_and_call_back(sl_task *task, unsigned seat) {
    sl_runtime *runtime = SL_CONTAINER_OF(task, sl_request, task)->runtime;
    sl_releaser_drain(&runtime->releaser, SL_NEVER);
    call_back(task, seat);
    sl_lock(&runtime->lock);
    runtime->stops--;
    sl_wake_all(&runtime->changed);
    sl_unlock(&runtime->lock);
}

sl_status sl_request_answer_last(sl_request *request) {
    sl_runtime *runtime = request->runtime;
    request->task.run = drain_and_call_back;
    sl_lock(&runtime->lock);
    bool closing = runtime->closing; /* the callback thread then takes no more */
    if (!closing) {
        runtime->stops++;
        run_last(runtime, &request->task);
    }
    sl_unlock(&runtime->lock);
    if (closing) {
        sl_request_destroy(request);
        return sl_fail(SL_CODE_STATE, "the Runtime has shut down");
    }
    return SL_OK;
}

sl_status sl_requests_accept(sl_runtime *runtime) {
    SL_ASSERT_HELD(&runtime->lock);
    if (runtime->stopped) {
        return sl_fail(SL_CODE_STATE, "the Runtime has been stopped");
    }
    runtime->requests++;
    return SL_OK;
}

void sl_requests_run_last(sl_runtime *runtime, sl_task *task) {
    sl_lock(&runtime->lock);
    run_last(runtime, task);
    sl_unlock(&runtime->lock);
}
