/* Reverse-mode gradients of what is computed on a channel. */
#ifndef SLUICE_GRADIENT_H
#define SLUICE_GRADIENT_H

#include "sluice/channel.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Makes a tensor of floats a *parameter*, or stops it being one and discards its gradient. What is
 * computed from a parameter is *tracked*: the channel keeps what its gradient will need, and evicts
 * that like any other tensor. A parameter can be updated only while recording is off. Never waits
 * for the worker. */
SL_API sl_status sl_gradient_require(sl_channel *channel, sl_handle tensor, bool required);

/* Switches recording for the calling thread, on every channel, and returns what it was. It starts
 * on. While it is off no result is tracked, so Identity then detaches a tensor. */
SL_API bool sl_gradient_record(bool records);

typedef struct sl_backward_options {
    size_t size;
    sl_handle gradient; /* of the tensor itself; default 1, for a single element */
    bool retain_graph;  /* so that the same operators can be gone through again */
} sl_backward_options;

/* Queues the commands that add a tracked tensor's gradient to that of each parameter behind it. If
 * an operator on the way has no gradient, the error names it and nothing has changed. Calls on one
 * channel take turns. `options` may be NULL. */
SL_API sl_status sl_gradient_backward(sl_channel *channel, sl_handle tensor,
                                      const sl_backward_options *options);

/* A new handle to a tensor's gradient; or 0 if it has none, or is not a parameter. */
SL_API sl_status sl_gradient_get(sl_channel *channel, sl_handle parameter, sl_handle *gradient);

/* Replaces it by a tensor of the same type and shape, or with 0 discards it. */
SL_API sl_status sl_gradient_set(sl_channel *channel, sl_handle parameter, sl_handle gradient);

#ifdef __cplusplus
}
#endif
#endif
