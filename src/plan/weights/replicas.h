/* A graph's constants as they stay on devices between runs. All its plans share them. */
#ifndef SL_PLAN_WEIGHTS_REPLICAS_H
#define SL_PLAN_WEIGHTS_REPLICAS_H

#include "graph/graph.h"
#include "memory/heap.h"
#include "memory/place.h"
#include "memory/releaser.h"

/* One constant, row-major, on one device. */
typedef struct sl_replica {
    /* Immutable. */
    const sl_constant *constant;
    sl_place *place;
    struct sl_replica *same_symbol, *older;

    /* Under the table's lock. */
    struct sl_replica_home *home; /* its memory, or NULL */
    unsigned pins;                /* frames; it is not evicted while there are any */
    bool is_full, is_filling;
    bool evict_when_idle;
    sl_tasks waiting; /* for the filling to end */
} sl_replica;

typedef struct sl_replicas {
    sl_heap *heap;
    sl_releaser *releaser;
    size_t symbol_count;

    sl_mutex lock;          /* guards what follows; nothing is allocated while it is held */
    sl_replica **by_symbol; /* NULL if the graph has no node on a device */
    sl_replica *newest;
} sl_replicas;

/* `symbol_count` is 0 for a graph that runs only on the CPU. */
sl_status sl_replicas_init(sl_replicas *replicas, sl_heap *heap, sl_releaser *releaser,
                           size_t symbol_count);
void sl_replicas_destroy(sl_replicas *replicas);

/* The replica of symbol `id` as `constant`, added if it is new. It lasts as long as the table. */
sl_status sl_replicas_find(sl_replicas *replicas, sl_id id, const sl_constant *constant,
                           sl_place *place, sl_replica **replica);

/* Around a frame. The first gives the address of each that has memory and NULL for the others, and
 * says if all are full. */
bool sl_replicas_pin(sl_replicas *replicas, sl_replica *const *list, size_t count,
                     void **addresses);
void sl_replicas_unpin(sl_replicas *replicas, sl_replica *const *list, size_t count);

/* Gives a pinned replica memory, unless it has some by now. That costs the host a few bytes too. */
sl_status sl_replica_house(sl_replicas *replicas, sl_replica *replica, void **address);
size_t sl_replica_host_cost(void);

typedef enum sl_claim {
    SL_CLAIM_NEEDLESS, /* it is full */
    SL_CLAIM_GRANTED,
    SL_CLAIM_QUEUED /* another run is filling it, and will hand `task` back when that ends */
} sl_claim;

/* Around filling a pinned replica. The second gives the tasks that have waited. */
sl_claim sl_replica_claim(sl_replicas *replicas, sl_replica *replica, sl_task *task);
sl_tasks sl_replica_publish(sl_replicas *replicas, sl_replica *replica, bool is_full);

/* Hands about `bytes` that no frame is using to the releaser, and returns how many. */
size_t sl_replicas_evict(sl_replicas *replicas, const sl_place *place, size_t bytes);

/* Evicts each, now or when its last frame ends. */
void sl_replicas_trim(sl_replicas *replicas);

void sl_replicas_before_fork(sl_replicas *replicas);
void sl_replicas_after_fork(sl_replicas *replicas, bool in_child);

#endif
