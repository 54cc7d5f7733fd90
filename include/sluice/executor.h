/* Executors: the policy that decides when each chain of a run starts. */
#ifndef SLUICE_EXECUTOR_H
#define SLUICE_EXECUTOR_H

#include <stdbool.h>
#include <stdint.h>

#include "sluice/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One run's DAG of chains, numbered so that parents come first. The pointer is valid only during
 * the executor's function that received it. */
typedef struct sl_net sl_net;

SL_API uint32_t sl_net_chain_count(const sl_net *net);
SL_API const uint32_t *sl_net_parents(const sl_net *net, uint32_t chain, uint32_t *count);
SL_API const uint32_t *sl_net_children(const sl_net *net, uint32_t chain, uint32_t *count);

/* Counts off one of a chain's parents, atomically. True for the last. */
SL_API bool sl_net_arrive(sl_net *net, uint32_t chain);

/* Whether `child` is better queued as soon as `parent` is scheduled, because its stream can wait
 * for the parent or the run asks for it. The answer is the same throughout a run. */
SL_API bool sl_net_can_start_early(const sl_net *net, uint32_t parent, uint32_t child);

/* Sends a chain to its device. The first one that belongs to the calling thread's device runs there
 * when the executor's function returns. A chain waits for any parent that has not ended, without
 * holding a thread, and is skipped if the run has failed. */
SL_API void sl_net_launch(sl_net *net, uint32_t chain);

/* An executor must launch every chain exactly once; the run ends when all have ended. Its functions
 * are called from several threads at once, with no lock held, and must not block. */
typedef struct sl_executor {
    size_t size;
    const char *name;
    void *context;
    void (*start)(void *context, sl_net *net);

    /* Optional. Only for a chain that ends later: it is on a stream, or with an asynchronous
     * operator, or has been skipped. It comes before the same chain's `ended`. */
    void (*scheduled)(void *context, sl_net *net, uint32_t chain);
    void (*ended)(void *context, sl_net *net, uint32_t chain);
} sl_executor;

/* The struct and its name are copied. A name that is already registered is an error. */
SL_API sl_status sl_runtime_add_executor(sl_runtime *runtime, const sl_executor *executor);

#ifdef __cplusplus
}
#endif
#endif
