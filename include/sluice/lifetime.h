/* The lifetime registry: resources that end, in order, with their thread or with the library. */
#ifndef SLUICE_LIFETIME_H
#define SLUICE_LIFETIME_H

#include <stdint.h>

#include "sluice/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum sl_scope {
    SL_SCOPE_GLOBAL = 0, /* until teardown */
    SL_SCOPE_THREAD = 1  /* until the registering thread exits, or teardown if that comes first */
} sl_scope;

/* A number that is never reused, so one that has already ended is harmless. 0 is no resource. */
typedef uint64_t sl_resource;

/* `destroy` is called exactly once, with no lock held, unless the resource is leaked. Resources end
 * in reverse order of creation, and every thread's before any global one. A forked child inherits
 * none: they stay the parent's to destroy. `resource` may be NULL. Any thread. */
SL_API sl_status sl_resource_register(sl_scope scope, void (*destroy)(void *context), void *context,
                                      sl_resource *resource);

/* Destroys a resource now, on the calling thread, unless it has already ended. */
SL_API void sl_resource_release(sl_resource resource);

/* Forgets a resource without destroying it: for one whose driver has already shut down. */
SL_API void sl_resource_leak(sl_resource resource);

/* Destroys every resource. Each Runtime is one: its runs are cancelled, their callbacks run and its
 * threads end, and its handles then give errors until they are released. This happens by itself at
 * exit and when the library is unloaded. Sluice may be used afresh afterwards. */
SL_API void sl_teardown(void);

#ifdef __cplusplus
}
#endif
#endif
