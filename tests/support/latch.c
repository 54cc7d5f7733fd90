/* Latches, on a mutex and a condition. */
#include "support/latch.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    PATIENCE_SECONDS = 60
};

void wait_or_abort(pthread_cond_t *condition, pthread_mutex_t *lock, const char *what) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    if (pthread_cond_timedwait(condition, lock, &deadline) != 0) {
        (void)fprintf(stderr, "hang: waited %d seconds for %s\n", PATIENCE_SECONDS, what);
        abort();
    }
}

void latch_init(latch *self) {
    *self = (latch)LATCH_INITIALIZER;
}

size_t latch_raise(latch *self) {
    pthread_mutex_lock(&self->lock);
    size_t count = ++self->count;
    pthread_cond_broadcast(&self->raised);
    pthread_mutex_unlock(&self->lock);
    return count;
}

size_t latch_count(latch *self) {
    pthread_mutex_lock(&self->lock);
    size_t count = self->count;
    pthread_mutex_unlock(&self->lock);
    return count;
}

void latch_await(latch *self, size_t count) {
    pthread_mutex_lock(&self->lock);
    while (self->count < count) {
        wait_or_abort(&self->raised, &self->lock, "a latch");
    }
    pthread_mutex_unlock(&self->lock);
}
