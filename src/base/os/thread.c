/* POSIX threads. */
#include "base/os/thread.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND INT64_C(1000000000)

int64_t sl_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

void sl_yield(void) {
    sched_yield();
}

int sl_current_cpu(void) {
    return sched_getcpu();
}

void sl_leave_cpu(int cpu) {
    cpu_set_t allowed;
    if (cpu < 0 || cpu >= CPU_SETSIZE || sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        return;
    }
    cpu_set_t others = allowed;
    CPU_CLR((size_t)cpu, &others);
    if (CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof others, &others) == 0) {
        (void)sched_setaffinity(0, sizeof allowed, &allowed);
    }
}

void sl_mutex_init(sl_mutex *mutex) {
    pthread_mutex_init(&mutex->mutex, NULL);
}

void sl_lock(sl_mutex *mutex) {
    /* Our locks are held for tens of nanoseconds, and going to sleep costs tens of microseconds. */
    enum {
        TRIES = 100
    };
    for (int i = 0; i < TRIES; i++) {
        if (pthread_mutex_trylock(&mutex->mutex) == 0) {
            return;
        }
        sl_relax();
    }
    pthread_mutex_lock(&mutex->mutex);
}

void sl_unlock(sl_mutex *mutex) {
    pthread_mutex_unlock(&mutex->mutex);
}

bool sl_mutex_is_held(sl_mutex *mutex) {
    if (pthread_mutex_trylock(&mutex->mutex) != 0) {
        return true;
    }
    sl_unlock(mutex);
    return false;
}

void sl_condition_init(sl_condition *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&condition->condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool sl_wait(sl_condition *condition, sl_mutex *mutex, int64_t deadline) {
    if (deadline == SL_NEVER) {
        pthread_cond_wait(&condition->condition, &mutex->mutex);
        return true;
    }
    struct timespec until = {.tv_sec = deadline / SECOND, .tv_nsec = deadline % SECOND};
    return pthread_cond_timedwait(&condition->condition, &mutex->mutex, &until) != ETIMEDOUT;
}

void sl_wake_one(sl_condition *condition) {
    pthread_cond_signal(&condition->condition);
}

void sl_wake_all(sl_condition *condition) {
    pthread_cond_broadcast(&condition->condition);
}

sl_status sl_thread_start(sl_thread *thread, const char *name, void *(*main)(void *),
                          void *argument) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, SL_STACK_BYTES);
    sigset_t all, before; /* signals are the host program's, so they must go to its threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, &attributes, main, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (error) {
        return sl_fail_errno(SL_CODE_SYSTEM, error, "thread \"%s\" cannot be started", name);
    }
    char cut[16];
    (void)snprintf(cut, sizeof cut, "%s", name);
    pthread_setname_np(*thread, cut);
    return SL_OK;
}

void sl_thread_join(sl_thread thread) {
    pthread_join(thread, NULL);
}

sl_thread sl_thread_current(void) {
    return pthread_self();
}

bool sl_thread_is_current(sl_thread thread) {
    return pthread_equal(thread, pthread_self());
}

void sl_thread_name(char name[16]) {
    name[0] = '\0';
    prctl(PR_GET_NAME, name);
}

int64_t sl_thread_number(void) {
    return syscall(SYS_gettid);
}

sl_status sl_os_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    int error = pthread_atfork(before, in_parent, in_child);
    return error ? sl_fail_errno(SL_CODE_SYSTEM, error, "fork handlers cannot be set") : SL_OK;
}

sl_status sl_thread_key_create(sl_thread_key *key, void (*at_exit)(void *)) {
    int error = pthread_key_create(key, at_exit);
    return error ? sl_fail_errno(SL_CODE_SYSTEM, error, "a thread key cannot be made") : SL_OK;
}

sl_status sl_thread_key_set(sl_thread_key key, void *value) {
    int error = pthread_setspecific(key, value);
    return error ? sl_fail_errno(SL_CODE_SYSTEM, error, "a thread key cannot be set") : SL_OK;
}

void sl_thread_key_delete(sl_thread_key key) {
    pthread_key_delete(key);
}
