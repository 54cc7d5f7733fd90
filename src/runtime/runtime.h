/* The inside of a Runtime.
 *
 * Locks nest in this order: the lifetime registry; a channel's; the Runtime's; a compiled graph's
 * plan cache, then its weights, then its replicas; the releaser's; the heap's; a ledger's. A
 * worker's and the pool's are taken inside any of them. Nothing is allocated under the Runtime's
 * lock, because a full heap takes it to reclaim. */
#ifndef SL_RUNTIME_RUNTIME_H
#define SL_RUNTIME_RUNTIME_H

#include "base/arena.h"
#include "base/lifetime.h"
#include "channel/host.h"
#include "memory/heap.h"
#include "memory/place.h"
#include "memory/reader.h"
#include "memory/releaser.h"
#include "memory/spill.h"
#include "runtime/queue/gate.h"
#include "runtime/queue/queue.h"
#include "sluice/sluice.h"

/* A device as the Runtime holds it. */
typedef struct sl_station {
    sl_place place;
    sl_queue queue;
} sl_station;

/* A user's operator or executor. */
typedef struct sl_extension {
    struct sl_extension *older;
    const char *domain, *name; /* an executor has no domain */
    const void *item;          /* an sl_op or an sl_executor */
    sl_arena arena;            /* holds all of it */
} sl_extension;

struct sl_runtime {
    /* Immutable, or with locks of their own. */
    sl_heap heap;
    sl_pool pool;
    sl_releaser releaser;
    sl_reader reader;
    sl_spill spill;
    sl_worker callbacks;
    const struct sl_kernels *kernels;
    size_t max_active, max_waiting;
    int64_t ageing;          /* nanoseconds */
    size_t device_memory;    /* the limit on each device but the CPU, or SIZE_MAX */
    const char *lineup;      /* the `device` option, or NULL */
    uint32_t default_device; /* the first of that */
    sl_resource resource;
    sl_station cpu;
    sl_held fence; /* teardown's: no memory, but used on every stream */

    atomic_size_t handles;  /* the user's, to it and to its models, runs and buffers */
    atomic_uint generation; /* grows in a forked child, which disowns what was in flight */
    atomic_uint_least64_t bytes_read, plans;
    sl_eviction_counts evictions;
    atomic_uint channels_made;
    atomic_size_t stack_bytes; /* reserved for the pool's workers */

    /* Added to under the lock, and never taken from, so they are read without it. */
    atomic_size_t place_count;
    sl_place *places[SL_MAX_DEVICES];
    _Atomic(sl_extension *) extensions;

    sl_mutex lock;        /* guards what follows, the queues, and the state of models and runs */
    sl_condition changed; /* a run, a request or the Runtime has ended, or it is a sleeper's turn */
    sl_gate gate;
    bool changing_limit;
    sl_link models, compiled;
    sl_link channels;   /* the one that has been idle longest first */
    size_t requests;    /* accepted, and not yet called back */
    size_t stops;       /* the same for stop requests, which come after all those */
    sl_tasks when_idle; /* stop requests: posted to `callbacks` once there are no others */
    uint64_t last_run_id, runs_ended;
    uint64_t weight_evictions;
    atomic_bool stopped, cancelling; /* these two are also read without it */
    bool closing, closed;            /* its threads are ending; have ended */
    sl_task last_task; /* frees it, if the last handle goes on one of its own threads */
};

static inline sl_station *sl_station_at(sl_runtime *runtime, size_t device) {
    return SL_CONTAINER_OF(runtime->places[device], sl_station, place);
}

/* One more handle; and one fewer, which may end the Runtime. */
void sl_runtime_hold(sl_runtime *runtime);
void sl_runtime_drop(sl_runtime *runtime);

/* Makes a new Runtime known to the lifetime registry: for teardown, and for fork. */
sl_status sl_runtime_register(sl_runtime *runtime);
extern const sl_fork_handlers sl_runtime_fork_handlers;

/* Frees a Runtime whose threads have ended, or never started. */
void sl_runtime_free(sl_runtime *runtime);

/* Whether runs may need the calling thread to make progress: it is inside one, or serves a device
 * or the releaser. Such a thread must not wait for them, and the second fails on it. */
bool sl_runtime_needs_this_thread(sl_runtime *runtime);
sl_status sl_runtime_check_may_block(sl_runtime *runtime);

/* `name` may be NULL for the default. The second opens a plug-in's device if it has to, and so is
 * called with no lock held. */
sl_status sl_runtime_find_device(sl_runtime *runtime, const char *name, uint32_t *index);
sl_status sl_runtime_reach_device(sl_runtime *runtime, const char *name, uint32_t *index);
bool sl_runtime_has_device(sl_runtime *runtime, const char *exact_name, uint32_t *index);
sl_status sl_runtime_find_executor(sl_runtime *runtime, const char *name,
                                   const sl_executor **executor);
const struct sl_op *sl_runtime_find_operator(sl_runtime *runtime, const char *domain,
                                             const char *name);

#endif
