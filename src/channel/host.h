/* What a channel needs from its Runtime, and what the Runtime may ask of a channel. */
#ifndef SL_CHANNEL_HOST_H
#define SL_CHANNEL_HOST_H

#include "memory/heap.h"
#include "memory/place.h"
#include "memory/releaser.h"
#include "memory/spill.h"
#include "ops/op.h"
#include "sluice/channel.h"

/* Over all of a Runtime's channels. */
typedef struct sl_eviction_counts {
    atomic_uint_least64_t swapped_out, swapped_in, dropped, recomputed;
} sl_eviction_counts;

/* A channel's place in its Runtime's list, under the Runtime's lock. */
typedef struct sl_tenancy {
    sl_link link;
    sl_channel *channel;
    unsigned visitors;
} sl_tenancy;

/* The channel's lock may be held for those marked "any time", and for no other. */
typedef struct sl_host_calls {
    /* As the Runtime's functions of these names. Any time. */
    sl_status (*check_may_block)(sl_runtime *runtime);
    sl_status (*find_device)(sl_runtime *runtime, const char *name, uint32_t *index);
    const sl_op *(*find_operator)(sl_runtime *runtime, const char *domain, const char *name);
    size_t (*limit_for)(sl_runtime *runtime, size_t room);

    sl_status (*reach_device)(sl_runtime *runtime, const char *name, uint32_t *index);

    /* Around a spell of the worker's, so that a stop or a teardown waits for it. The second way to
     * begin is allowed after a stop, and is false only once the threads are ending. Any time. */
    sl_status (*begin_work)(sl_runtime *runtime);
    bool (*begin_closing)(sl_runtime *runtime);
    void (*end_work)(sl_runtime *runtime);

    /* Takes turns with runs and other channels: see sl_turn_take. */
    sl_status (*attempt)(sl_runtime *runtime, sl_tenancy *tenancy, sl_attempt *attempt,
                         void *context);

    /* Asks the channels for memory on a device. Says if any was freed. */
    bool (*make_room)(sl_runtime *runtime, uint32_t device, size_t bytes);

    /* Takes the channel out of the list, once it has no visitors. */
    void (*withdraw)(sl_runtime *runtime, sl_tenancy *tenancy);
} sl_host_calls;

typedef struct sl_host {
    sl_runtime *runtime; /* a handle, which the channel releases last of all */
    const sl_host_calls *calls;
    sl_heap *heap;
    sl_pool *pool;
    sl_spill *spill;
    sl_releaser *releaser;
    sl_place *const *places; /* by device index */
    const sl_kernels *kernels;
    sl_eviction_counts *counts;
    const atomic_bool *stopped, *cancelling;
    const atomic_uint *generation; /* grows in a forked child */
} sl_host;

/* `options` are whole, and have a name. The channel is not in the Runtime's list yet. */
sl_status sl_channel_open(const sl_host *host, const sl_channel_options *options,
                          sl_tenancy **tenancy);

/* For visitors, who hold no lock. The first evicts about `bytes`, and says if it freed any. */
bool sl_channel_give_way(sl_channel *channel, uint32_t device, size_t bytes);
void sl_channel_end_worker(sl_channel *channel);

#endif
