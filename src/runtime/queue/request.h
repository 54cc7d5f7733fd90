/* Requests: each one that is accepted is answered exactly once, on the callback thread. */
#ifndef SL_RUNTIME_QUEUE_REQUEST_H
#define SL_RUNTIME_QUEUE_REQUEST_H

#include "runtime/runtime.h"

/* A load, an evict or a stop. It may be the first member of a larger struct. */
typedef struct sl_request {
    sl_task task;
    sl_runtime *runtime;
    size_t bytes;
    sl_callback *callback; /* may be NULL */
    void *context;
    sl_status status;
} sl_request;

/* `bytes` zeroed bytes that start with a request. Makes sure of the callback thread. */
sl_status sl_request_create(sl_runtime *runtime, size_t bytes, sl_callback *callback, void *context,
                            void *request);

/* For one that was not accepted. */
void sl_request_destroy(sl_request *request);

/* Takes over `status` and the request. */
void sl_request_answer(sl_request *request, sl_status status);

/* For a stop, which is counted apart: answers it after every other request. */
sl_status sl_request_answer_last(sl_request *request);

/* With the Runtime's lock held: counts one more request, unless the Runtime has been stopped. */
sl_status sl_requests_accept(sl_runtime *runtime);

/* Without the lock: one has been answered. From then on the Runtime may be freed, by a thread that
 * first joins the Runtime's own. */
void sl_requests_retire(sl_runtime *runtime);

/* Posts `task` to the callback thread once there are no requests. */
void sl_requests_run_last(sl_runtime *runtime, sl_task *task);

#endif
