/* How a run is going: its errors, and whatever else may stop it. Any thread. */
#ifndef SL_FRAME_OUTCOME_H
#define SL_FRAME_OUTCOME_H

#include "base/os/thread.h"

typedef struct sl_outcome {
    /* Immutable. */
    int64_t deadline;
    bool (*interrupted)(void *context); /* asked only on `caller`; may be NULL */
    void *interrupted_context;
    sl_thread caller;

    int64_t next_question; /* only `caller` touches it */
    atomic_bool stopped;   /* there is an error; set under the lock */

    sl_mutex lock;    /* guards what follows */
    sl_status errors; /* the first is the run's */
    size_t error_count;
    bool sealed;
} sl_outcome;

/* On the thread that `interrupted` may be asked on. */
void sl_outcome_init(sl_outcome *outcome, int64_t deadline, bool (*interrupted)(void *),
                     void *context);

/* Takes over an error, which stops the run. SL_OK does nothing. */
void sl_outcome_fail(sl_outcome *outcome, sl_status status);

/* These count only as a first error. They say whether they did. */
bool sl_outcome_cancel(sl_outcome *outcome, const char *reason);
bool sl_outcome_expire(sl_outcome *outcome);

bool sl_outcome_check_clock(sl_outcome *outcome);

static inline bool sl_outcome_has_error(const sl_outcome *outcome) {
    return atomic_load_explicit(&outcome->stopped, memory_order_relaxed);
}

/* Whether the rest of the work should be skipped. Cheap enough to ask before every tile. */
static inline bool sl_outcome_should_stop(sl_outcome *outcome) {
    return sl_outcome_has_error(outcome) ||
           ((outcome->deadline != SL_NEVER || outcome->interrupted) &&
            sl_outcome_check_clock(outcome));
}

/* Ends the time in which the run can be cancelled. `errors` changes no more unless the caller
 * itself fails it. */
sl_status sl_outcome_seal(sl_outcome *outcome);

/* Once sealed: says which model the first error is about. */
void sl_outcome_label(sl_outcome *outcome, const char *label);

#define SL_QUESTION_INTERVAL (20 * SL_MILLISECOND) /* quicker than a person notices */

#endif
