/* The inside of a channel.
 *
 * One lock guards all of it, and every function under this folder is called with that lock unless
 * it says otherwise. The lock is let go to compute, to copy, to wait and to get memory from the
 * heap, which may come back to evict. A function that "may unlock" therefore needs its caller to
 * hold whatever it relies on. The Runtime's lock, and all below that, nest inside. */
#ifndef SL_CHANNEL_CHANNEL_H
#define SL_CHANNEL_CHANNEL_H

#include "channel/failure.h"
#include "channel/handles.h"
#include "channel/host.h"
#include "channel/queue.h"
#include "channel/routines/cache.h"
#include "channel/store.h"
#include "channel/tape/tape.h"
#include "channel/turn.h"

struct sl_channel {
    /* Immutable. */
    sl_host host;
    unsigned generation;
    uint32_t device;
    bool is_observed;
    sl_observer observer;

    sl_tenancy tenancy;
    sl_worker worker;
    sl_task last_task;        /* closes it, if it is released where that cannot be waited for */
    atomic_size_t references; /* the user's handle, and each loan, module and checkpoint */

    sl_mutex lock;
    sl_condition changed; /* anything but the queue, which has its own */
    sl_channel_settings settings;
    size_t callers;       /* public calls in progress */
    bool closed, emptied; /* it takes no more calls; and its tensors have gone */
    uint64_t seed;
    uint64_t calls, draws; /* operators applied; and the random ones among them */

    sl_handles handles;
    sl_commands queue;
    sl_cache cache;
    sl_failures failures;
    sl_lineage lineage;
    sl_tape tape;

    /* Apart, so that evicting tensors empties pages. */
    sl_store records, elements;
    sl_slots slots;
    sl_status spill_failure;    /* of the last write, if it failed */
    sl_link residents;          /* cells that take up memory, least recently used first */
    uint64_t clock;             /* counts uses of cells */
    size_t copiers;             /* threads that keep a cell in memory briefly, needing no more */
    struct sl_parcel *departed; /* to go to the releaser once the lock is let go */
};

typedef enum sl_purpose {
    SL_TO_LOOK, /* it never waits */
    SL_TO_WAIT,
    SL_TO_ISSUE /* refused once the Runtime has stopped, too */
} sl_purpose;

/* Around a public call. If the first succeeds it holds the lock. */
sl_status sl_channel_enter(sl_channel *channel, sl_purpose purpose);
void sl_channel_leave(sl_channel *channel);

/* Also hands the users' memory that has been given up to the releaser. */
void sl_channel_unlock(sl_channel *channel);

/* These tell the observer, if there is one, and unlock for that. It is given `role` as the node. */
void sl_channel_begin_span(sl_channel *channel, sl_observed *span, const char *type,
                           const char *role, double flops);
void sl_channel_end_span(sl_channel *channel, const sl_observed *span);

/* The rest are called without the lock. */
void sl_channel_reference(sl_channel *channel);
void sl_channel_unreference(sl_channel *channel);
bool sl_channel_is_inherited(const sl_channel *channel);

/* What entering checks before it takes the lock. `channel` may be NULL. */
sl_status sl_channel_check(const sl_channel *channel, sl_purpose purpose);

/* Opens a plug-in's device that a call names. Either may be NULL. */
sl_status sl_channel_reach(sl_channel *channel, const char *device);

/* sl_channel_apply with whole options. A random operator takes `*draw` in place of a new one,
 * unless that is NULL. */
sl_status sl_channel_issue(sl_channel *channel, const sl_apply *apply, const uint64_t *draw,
                           sl_handle *outputs);

/* Deletes a temporary of the library's own, which may be 0. If the channel has been closed, it has
 * gone with the rest. */
static inline void sl_channel_discard(sl_channel *channel, sl_handle tensor) {
    sl_status_release(tensor ? sl_channel_delete(channel, tensor) : SL_OK);
}

#endif
