/* The work that faults are swept over. Each stops at its first error, and releases all it made. */
#ifndef SL_TESTS_SCENARIOS_H
#define SL_TESTS_SCENARIOS_H

#include "sluice/sluice.h"

enum {
    MOST_RESULTS = 32
};

/* The digest of each value that has been got, and of the saved files after each save. */
typedef struct transcript {
    size_t count;
    uint64_t results[MOST_RESULTS];
} transcript;

typedef struct scene {
    sl_runtime *runtime;
    const char *model; /* a path; it takes "x" and has one output */
    const sl_value *x;
    transcript got;
    uint64_t saved; /* the digest of the saved files, as of the last save that succeeded */
} scene;

typedef sl_status scenario(scene *self);

/* NULL if there is none of this name. */
scenario *scenario_find(const char *name);

#endif
