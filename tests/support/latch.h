/* A counter that threads raise and wait for, so that tests wait on events and never on sleeps. */
#ifndef SL_TESTS_LATCH_H
#define SL_TESTS_LATCH_H

#include <pthread.h>
#include <stddef.h>

/* Any thread. It may be gone as soon as a wait for its last raise has returned. */
typedef struct latch {
    pthread_mutex_t lock;
    pthread_cond_t raised;
    size_t count;
} latch;

#define LATCH_INITIALIZER \
    { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0 }

void latch_init(latch *self);
size_t latch_raise(latch *self); /* returns the new count */
size_t latch_count(latch *self);

/* Waits until it has been raised `count` times in all. */
void latch_await(latch *self, size_t count);

/* One turn of a wait on a condition. After a minute it aborts, so that a hang fails with a message
 * and a stack. */
void wait_or_abort(pthread_cond_t *condition, pthread_mutex_t *lock, const char *what);

#endif
