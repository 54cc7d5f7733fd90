/* Runs a routine on memory that is all in place. Called without the lock. */
#ifndef SL_CHANNEL_STEPS_COMPUTE_H
#define SL_CHANNEL_STEPS_COMPUTE_H

#include "channel/routines/routine.h"

typedef struct sl_computation {
    const sl_routine *routine;
    void **addresses; /* of each input's element 0, and then each output's */
    uint64_t draw;
    const sl_region *band; /* NULL for the whole output */
    unsigned seats;        /* that `scratch` has room for */
    char *scratch;
    struct sl_marker *marker; /* for a launch */
} sl_computation;

static inline size_t sl_scratch_bytes(const sl_routine *routine, unsigned seats) {
    return seats * sl_round_up(routine->work.scratch_bytes, SL_CACHE_LINE);
}

/* On the pool's seats, or the routine's device. */
sl_status sl_computation_run(sl_channel *channel, const sl_computation *what);

/* A computed routine on this thread alone, and with no seat. */
sl_status sl_computation_run_here(const sl_computation *what);

#endif
