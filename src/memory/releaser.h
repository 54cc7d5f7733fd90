/* The releaser: frees memory only when the streams that used it have finished with it.
 *
 * A release places a marker on each of those streams and returns. Whichever is reached last hands
 * the memory to the releaser's thread, so a slow stream holds up only its own memory, and neither a
 * driver's thread nor a compute thread ever runs a deleter. */
#ifndef SL_MEMORY_RELEASER_H
#define SL_MEMORY_RELEASER_H

#include "device/device.h"
#include "memory/ledger.h"

typedef struct sl_releaser {
    sl_worker worker;
    sl_allocator *allocator; /* for uses */

    sl_mutex lock; /* guards `pending`, and the `uses` of every sl_held */
    sl_condition drained;
    size_t pending;
} sl_releaser;

/* Memory that streams may be using. It lives inside its owner, which `dispose` may free. */
typedef struct sl_held sl_held;
struct sl_held {
    sl_releaser *releaser;
    sl_ledger *ledger;
    size_t charged;                 /* refunded after `dispose`, and not before */
    void (*dispose)(sl_held *held); /* on the releaser's thread */

    struct sl_use *uses;   /* one for each stream */
    atomic_size_t waiting; /* markers not yet reached, plus one while they are being placed */
    sl_task task;
};

/* Starts no thread. In a forked child, this is also how the parent's releases are forgotten. */
void sl_releaser_init(sl_releaser *releaser, sl_allocator *allocator);

/* Waits for every release so far (false if the deadline passes first). Not from a deleter. */
bool sl_releaser_drain(sl_releaser *releaser, int64_t deadline);

/* Takes everything that a release will need, so that it cannot fail. */
sl_status sl_held_init(sl_held *held, sl_releaser *releaser, sl_ledger *ledger, size_t charged,
                       void (*dispose)(sl_held *));

/* Call before queueing work that touches the memory. */
sl_status sl_held_use(sl_held *held, sl_stream *stream);

/* Returns at once. */
void sl_held_release(sl_held *held);

#endif
