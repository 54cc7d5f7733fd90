/* The lifetime registry, as the library's own parts use it. */
#ifndef SL_BASE_LIFETIME_H
#define SL_BASE_LIFETIME_H

#include "base/os/thread.h"
#include "sluice/lifetime.h"

/* A resource that a forked child keeps. */
typedef struct sl_fork_handlers {
    /* Takes the locks of the state that the child keeps, so that it is whole at the fork. Nobody
     * may call the registry while holding one of them. */
    void (*before)(void *context);
    /* Releases them. In the child it also forgets the parent's threads, without waiting. */
    void (*after)(void *context, bool in_child);
} sl_fork_handlers;

/* A global resource. `handlers` is static. */
sl_status sl_lifetime_register(void (*destroy)(void *), const sl_fork_handlers *handlers,
                               void *context, sl_resource *resource);

/* Forgets a resource, so that its `context` may be freed. If another thread is destroying it, waits
 * until that is over. */
void sl_lifetime_withdraw(sl_resource resource);

/* For a thread that cannot join itself. It is joined before the library's code can go away. */
void sl_lifetime_join_later(sl_thread thread);

#endif
