/* Does what a user can to end work early, from another thread, at the work's Nth *moment*: a step,
 * an allocation from the system, a read or a write. The thread that has come to that moment stands
 * still until the interruption has ended, or has gone to sleep. One for each process. */
#ifndef SL_TESTS_INTERRUPTIONS_H
#define SL_TESTS_INTERRUPTIONS_H

#include "sluice/sluice.h"

typedef enum means {
    MEANS_CANCEL,   /* the run */
    MEANS_EVICT,    /* the model */
    MEANS_CLOSE,    /* the channel */
    MEANS_RELEASE,  /* the channel, as soon as its handle is not in use */
    MEANS_ABANDON,  /* the same inside a deleter, where it cannot wait; a teardown follows */
    MEANS_STOP,     /* the Runtime, cancelling */
    MEANS_TEARDOWN, /* the library */
    MEANS_KILL,     /* the process, while it is saving */
    MEANS_COUNT
} means;

extern const char *const means_names[MEANS_COUNT];

/* Only the moments at which the means has its target count. With `nth` 0 they are just counted. */
void interruption_arm(means how, long nth);

/* Waits for the interruption's end, and returns how many moments there have been. */
long interruption_disarm(void);

bool interruption_is_armed(void);
void interruption_note_moment(void);

typedef enum target {
    TARGET_RUNTIME,
    TARGET_MODEL,
    TARGET_RUN,
    TARGET_CHANNEL,
    TARGET_SAVE, /* any pointer, while one is in progress */
    TARGET_COUNT
} target;

/* The second waits until it is not being acted on. It gives NULL if it has been released. */
void target_offer(target which, void *handle);
void *target_withdraw(target which);

/* Around what does not use the channel's handle, such as a module's calls. The second passes
 * `status` on, or cancels the work if the handle has gone meanwhile. */
void target_let_go_of_channel(void);
sl_status target_take_back_channel(sl_status status);

#endif
