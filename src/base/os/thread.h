/* The operating system's threads, locks and clock. */
#ifndef SL_BASE_OS_THREAD_H
#define SL_BASE_OS_THREAD_H

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/numbers.h"
#include "base/status.h"

/* Nanoseconds on a clock that never goes back. */
int64_t sl_now(void);
#define SL_MICROSECOND INT64_C(1000)
#define SL_MILLISECOND INT64_C(1000000)
#define SL_NEVER INT64_MAX

/* One turn of a short wait that keeps the CPU. */
static inline void sl_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Lets another thread have this CPU, if one is waiting for it. */
void sl_yield(void);

/* The CPU that the calling thread is on now, or -1. */
int sl_current_cpu(void);

/* Moves the calling thread to another CPU of its affinity mask, if it has one. The mask is left as
 * it was. */
void sl_leave_cpu(int cpu);

/* Neither a mutex nor a condition holds a resource, so there is nothing to destroy. Initialising
 * one again is how a forked child forgets the threads that held it or waited on it. */
typedef struct sl_mutex {
    pthread_mutex_t mutex;
} sl_mutex;

#define SL_MUTEX_INITIALIZER \
    { PTHREAD_MUTEX_INITIALIZER }

void sl_mutex_init(sl_mutex *mutex);
void sl_lock(sl_mutex *mutex);
void sl_unlock(sl_mutex *mutex);
bool sl_mutex_is_held(sl_mutex *mutex); /* by any thread; for assertions */
#define SL_ASSERT_HELD(mutex) assert(sl_mutex_is_held(mutex))

typedef struct sl_condition {
    pthread_cond_t condition;
} sl_condition;

void sl_condition_init(sl_condition *condition);

/* May return early. False once `deadline`, which may be SL_NEVER, has passed. */
bool sl_wait(sl_condition *condition, sl_mutex *mutex, int64_t deadline);
void sl_wake_one(sl_condition *condition);
void sl_wake_all(sl_condition *condition);

/* Each thread's stack. Users' callbacks and operators run on these, so the whole of it is address
 * space; the ledger is charged for the part that Sluice's own code can touch. */
#define SL_STACK_BYTES (2 * SL_MIB)
#define SL_STACK_CHARGE (96 * SL_KIB)

typedef pthread_t sl_thread;

/* The thread starts with every signal blocked. `name` is cut to 15 bytes. */
sl_status sl_thread_start(sl_thread *thread, const char *name, void *(*main)(void *),
                          void *argument);
void sl_thread_join(sl_thread thread);
sl_thread sl_thread_current(void);
bool sl_thread_is_current(sl_thread thread);

/* The calling thread's name, and its number as the system's tools show it. */
void sl_thread_name(char name[16]);
int64_t sl_thread_number(void);

/* Registers handlers for fork. They are dropped if the library is unloaded. */
sl_status sl_os_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

/* A per-thread pointer. `at_exit` is called with it when a thread that has set it ends. */
typedef pthread_key_t sl_thread_key;
sl_status sl_thread_key_create(sl_thread_key *key, void (*at_exit)(void *));
sl_status sl_thread_key_set(sl_thread_key key, void *value);
void sl_thread_key_delete(sl_thread_key key);

#endif
