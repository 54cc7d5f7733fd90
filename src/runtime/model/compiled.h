/* A compiled graph with its plans and weights. Models loaded from one file share one. */
#ifndef SL_RUNTIME_MODEL_COMPILED_H
#define SL_RUNTIME_MODEL_COMPILED_H

#include "memory/meter.h"
#include "plan/cache.h"
#include "runtime/runtime.h"

typedef struct sl_compiled {
    /* Immutable once loaded, or with locks of their own. */
    sl_runtime *runtime;
    sl_heap *heap;  /* the Runtime's, unless it is only being measured */
    sl_meter meter; /* the graph's allocator */
    sl_graph *graph;
    const char *label; /* its path, for messages */
    sl_model_info info;
    sl_status unsupported; /* why it cannot run, if so */
    const char *lineup;
    const sl_extension *extensions; /* those that it was bound with */
    sl_file_stamp stamp;            /* of its file; zero if it has none */
    sl_planner planner;
    sl_weights weights;
    sl_replicas replicas;
    sl_plan_cache plans;
    atomic_int_least64_t first_run_time; /* nanoseconds; 0 until a run has succeeded */

    /* Under the Runtime's lock. */
    sl_link link;
    size_t references; /* models */
    size_t evicted;    /* those of them that will not run again */
} sl_compiled;

static inline sl_compiled *sl_compiled_of(sl_link *link) {
    return SL_CONTAINER_OF(link, sl_compiled, link);
}

/* Where a graph comes from: it is made with `allocator`, and is neither bound nor compiled. */
typedef struct sl_origin {
    const char *label;
    const char *path; /* NULL unless it is that file */
    sl_status (*make)(const struct sl_origin *origin, sl_runtime *runtime, sl_allocator *allocator,
                      sl_graph **graph);
    const void *data;
    size_t size;
} sl_origin;

typedef struct sl_load {
    const sl_origin *origin;
    const char *lineup; /* whose devices are open */
    bool allow_unsupported;
} sl_load;

/* A new reference. From inside the gate; `explain` is as for sl_fit_segment. */
sl_status sl_compiled_load(sl_runtime *runtime, const sl_load *load, bool explain,
                           sl_compiled **compiled);
void sl_compiled_release(sl_compiled *compiled, bool was_evicted);

/* Counts a plan that has just been made, and caches it if it can be used again. */
void sl_compiled_keep_plan(sl_compiled *compiled, sl_plan *plan);

/* Fails if any of its files has been written to. */
sl_status sl_compiled_verify(const sl_compiled *compiled);

void sl_compiled_trim(sl_compiled *compiled);

/* Over all of a Runtime's. The second drops idle plans, and says if there were any. */
size_t sl_runtime_resident_bytes(sl_runtime *runtime);
bool sl_runtime_drop_plans(sl_runtime *runtime);

#endif
