/* The weights that a plan's steps take in, and the memory that streaming them needs. */
#ifndef SL_PLAN_LAYOUT_INTAKE_H
#define SL_PLAN_LAYOUT_INTAKE_H

#include "base/arena.h"
#include "memory/storage.h"

/* An operand that is found, or restored, when its step runs. */
typedef struct sl_weight_use {
    size_t operand; /* within the step */
    sl_storage *storage;
    intptr_t offset;

    /* The rest is set only if the step can take the weight in passes. See sl_packing. */
    bool in_passes;
    int output_axis, batch_axis;
    bool resumes, follows;
    size_t pass_bytes; /* that are best, if the window has room */
} sl_weight_use;

/* Of a whole plan. */
typedef struct sl_intake {
    size_t window_least, window_wanted; /* for the weights of one step that are not resident */
    SL_LIST(sl_storage *) storages;
    SL_LIST(const sl_file *) files; /* that hold those, or what steps read for themselves */
} sl_intake;

enum {
    /* A pass over the depth takes at least this many layers, if there are so many. With fewer, most
     * of its time would go into loading and storing sums. */
    SL_LEAST_LAYERS = 16
};

#endif
