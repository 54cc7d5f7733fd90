/* The weights that a plan's steps take in, and the memory that streaming them needs. */
#ifndef SL_PLAN_INTAKE_H
#define SL_PLAN_INTAKE_H

#include "base/arena.h"
#include "memory/storage.h"

/* An operand that is found, or restored, when its step runs. */
typedef struct sl_weight_use {
    size_t operand; /* within the step */
    sl_storage *storage;
    intptr_t offset;
    int output_axis; /* if not -1, the step can go along this axis a run of panels at a time */
} sl_weight_use;

/* Of a whole plan. */
typedef struct sl_intake {
    size_t window_least, window_wanted; /* for the weights of one step that are not resident */
    SL_LIST(sl_storage *) storages;
} sl_intake;

/* A window for a weight that can be fed in runs of panels is at most this large. It holds the
 * largest layers of base-sized transformers whole, so that their file ranges are read in one piece.
 */
#define SL_LARGEST_PASS (16 * SL_MIB)

#endif
