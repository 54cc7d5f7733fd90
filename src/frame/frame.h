/* A frame: the memory and surroundings of one plan in one run. */
#ifndef SL_FRAME_FRAME_H
#define SL_FRAME_FRAME_H

#include "frame/feed.h"
#include "frame/outcome.h"
#include "frame/stock.h"
#include "memory/place.h"
#include "memory/reader.h"
#include "memory/spill.h"
#include "plan/plan.h"
#include "sluice/observer.h"

/* What a run gives to each of its frames. Immutable, but for what the pointers lead to. */
typedef struct sl_setting {
    sl_heap *heap;
    sl_reader *reader;
    sl_spill *spill;
    sl_place *const *places; /* by device index */
    sl_weights *weights;
    sl_replicas *replicas;
    sl_outcome *outcome;
    const void *owner; /* of the run's tasks; see sl_guest */
    uint64_t run_id;
    uint64_t laps; /* of all its loops so far; changes only between frames */
    const sl_observer *observers;
    size_t observer_count;
    atomic_int_least64_t *keeping_time; /* nanoseconds left for making weights resident */
} sl_setting;

typedef struct sl_frame {
    const sl_setting *setting;
    const sl_plan *plan;
    sl_pool *pool;
    unsigned seats; /* if fewer than the pool's, only one step may run at a time */

    void **bases;       /* see sl_operand; the run fills in the ports */
    void **addresses;   /* of every operand; each step writes only its own */
    void *chains;       /* for the scheduler */
    sl_cursor *cursors; /* for each member of a sweep */
    char *scratch;      /* `scratch_bytes` for each seat */
    char *staging;      /* `staging_bytes` */
    sl_feed feed;
    sl_extent spill_file;

    void *block; /* holds all of the above but the last two, and the host's arena */
    size_t block_bytes;

    bool lacks_replicas; /* so sl_frame_stock has to come before its steps */
    sl_stocking stocking;
} sl_frame;

enum {
    SL_CHAIN_STATE_BYTES = 64
};

/* What a frame is charged on the host at the least. */
size_t sl_frame_minimum(const sl_plan *plan, unsigned seats);

/* `spare` is how much more than its minimum it may take. */
sl_status sl_frame_create(sl_frame *frame, const sl_setting *setting, const sl_plan *plan,
                          unsigned seats, size_t spare);

static inline void **sl_frame_replica_bases(const sl_frame *frame) {
    return frame->bases + SL_BASE_PORTS + frame->plan->import_count + frame->plan->export_count;
}

/* Where the plan puts an operand. */
static inline void *sl_frame_address(const sl_frame *frame, size_t operand) {
    const sl_operand *planned = &frame->plan->operands[operand];
    intptr_t address = (intptr_t)frame->bases[planned->base] + planned->offset;
    return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

/* Works out every operand's address, once the ports' bases are set. */
void sl_frame_bind(sl_frame *frame);

/* No stream may still be using it. */
void sl_frame_destroy(sl_frame *frame);

/* As sl_pool_loop, on as many seats as the frame has scratch for. `function` is given the number of
 * its scratch in place of a seat. */
void sl_frame_loop(const sl_frame *frame, unsigned seat, size_t count, sl_tile_function *function,
                   void *context);

static inline void *sl_frame_scratch(const sl_frame *frame, unsigned number) {
    return frame->scratch + number * frame->plan->scratch_bytes;
}

typedef enum sl_moment {
    SL_AT_START,
    SL_AT_END
} sl_moment;

/* Tells the run's observers about a step of a chain, or about a band that is `share` of one. */
void sl_frame_observe(const sl_frame *frame, const sl_chain *chain, const sl_step *step,
                      double share, unsigned stream, sl_moment moment);

/* Takes over a step's error, which may be SL_OK, and names its node. */
void sl_frame_fail(const sl_frame *frame, const sl_step *step, sl_status status);

#endif
