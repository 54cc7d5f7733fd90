/* How every Sluice call reports failure. */
#ifndef SLUICE_STATUS_H
#define SLUICE_STATUS_H

#include <stddef.h>

#define SL_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum sl_code {
    SL_CODE_OK = 0,
    SL_CODE_ARGUMENT = 1,    /* the caller passed something wrong */
    SL_CODE_IO = 2,          /* a file could not be opened, read or written, or it changed */
    SL_CODE_FORMAT = 3,      /* a file or graph is malformed */
    SL_CODE_UNSUPPORTED = 4, /* valid, but Sluice cannot run it */
    SL_CODE_BUDGET = 5,      /* the memory limit is too small */
    SL_CODE_SYSTEM = 6,      /* the system refused memory or a thread */
    SL_CODE_CANCELLED = 7,
    SL_CODE_DEADLINE = 8,
    SL_CODE_BUSY = 9,   /* a bounded queue is full; try again later */
    SL_CODE_STATE = 10, /* closed, stopped, inherited over a fork, or the call would deadlock */
    SL_CODE_DEVICE = 11 /* a device or a user's operator failed */
} sl_code;

/* SL_OK, or an error that the receiver owns and must release. A call that fails leaves its outputs
 * alone and nothing to clean up. An error may be read and released on any thread. */
typedef struct sl_error *sl_status;
#define SL_OK ((sl_status)0)

/* Makes an error, copying `message`. For users' operators and devices. Never returns SL_OK. */
SL_API sl_status sl_status_create(sl_code code, const char *message);

SL_API sl_code sl_status_code(sl_status status);

/* What went wrong and where; "" for SL_OK. Valid until the status is released. */
SL_API const char *sl_status_message(sl_status status);

/* If a call to the system failed, its errno, such as ENOENT or ENOSPC; otherwise 0. */
SL_API int sl_status_errno(sl_status status);

/* For SL_CODE_BUDGET, the limit that the failed work needs at least; otherwise 0. */
SL_API size_t sl_status_minimum_bytes(sl_status status);

/* The next of the errors that happened after this one in the same run, or SL_OK. Borrowed. */
SL_API sl_status sl_status_next(sl_status status);

SL_API void sl_status_release(sl_status status);

#ifdef __cplusplus
}
#endif
#endif
