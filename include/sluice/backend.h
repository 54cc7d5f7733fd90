/* Back ends as plug-ins. One is a shared object, libsluice-NAME.so, that exports sl_backend_entry.
 * It does not link with Sluice, which may be hidden inside an executable or a Python module. */
#ifndef SLUICE_BACKEND_H
#define SLUICE_BACKEND_H

#include "sluice/device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Rises when a field is added to anything here. A plug-in with a higher one is refused. */
enum {
    SL_BACKEND_VERSION = 1
};

/* The public functions of these names. It lasts as long as any device that was made with it. */
typedef struct sl_backend_host {
    sl_status (*status_create)(sl_code code, const char *message);
    void (*status_release)(sl_status status);
    int64_t (*operation_int)(const sl_operation *operation, const char *name, int64_t absent);
    float (*operation_float)(const sl_operation *operation, const char *name, float absent);
    const char *(*operation_string)(const sl_operation *operation, const char *name);
    const int64_t *(*operation_ints)(const sl_operation *operation, const char *name,
                                     size_t *count);
} sl_backend_host;

/* Any thread may call these. */
typedef struct sl_backend {
    int version; /* SL_BACKEND_VERSION */

    /* Fails, and says why, rather than count none. */
    sl_status (*count_devices)(const sl_backend_host *host, size_t *count);

    /* Fills in all of `interface` but its name. Sluice then calls its `open`, which must not fail,
     * and at last its `close`. */
    sl_status (*create_device)(const sl_backend_host *host, size_t index,
                               sl_device_interface *interface);
} sl_backend;

SL_API extern const sl_backend sl_backend_entry;

#ifdef __cplusplus
}
#endif
#endif
