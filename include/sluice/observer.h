/* Observers: callbacks at the start and end of a run and of each of its operators. */
#ifndef SLUICE_OBSERVER_H
#define SLUICE_OBSERVER_H

#include <stdint.h>

#include "sluice/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One step of a plan: an operator with whatever was fused into it, or a copy. Valid for the call.
 */
typedef struct sl_observed {
    uint64_t run;
    uint64_t step;    /* with `run`, pairs an end with its start */
    const char *node; /* "" if it belongs to none */
    const char *type;
    double flops;      /* of a matrix product, convolution or attention; else 0 */
    size_t device;     /* index in the Runtime */
    unsigned stream;   /* on the CPU, the seat in the pool */
    bool asynchronous; /* it ends later, and perhaps on another thread */
} sl_observed;

/* Each function may be NULL. They are called with no lock held, from several threads at once, and
 * must not block. Every start has its end, also on failure. On a device other than the CPU, a step
 * starts when it is queued and ends when the stream has passed its chain. */
typedef struct sl_observer {
    size_t size;
    void *context;
    void (*run_start)(void *context, uint64_t run);
    void (*run_end)(void *context, uint64_t run, sl_status status); /* borrowed */
    void (*operator_start)(void *context, const sl_observed *step);
    void (*operator_end)(void *context, const sl_observed *step);
} sl_observer;

#ifdef __cplusplus
}
#endif
#endif
