/* A failure: an error that tensors share, and that waits for a sync until somebody has seen it. */
#ifndef SL_CHANNEL_FAILURE_H
#define SL_CHANNEL_FAILURE_H

#include <stdint.h>

#include "base/link.h"
#include "base/status.h"

/* The call that a piece of work is for. */
typedef struct sl_site {
    const char *what; /* the operator or command; it lasts as long as the Runtime */
    const char *file; /* may be NULL */
    int line;
    uint64_t number; /* in order of issue */
} sl_site;

/* Like errors, these are outside the ledger. */
typedef struct sl_failure {
    sl_status status;
    uint64_t number; /* its site's */
    size_t references;
    sl_link link; /* among the unseen, which is a reference */
} sl_failure;

typedef struct sl_failures {
    sl_link unseen; /* by number */
    size_t unseen_count;
    sl_failure last_resort; /* for when there is no memory for another */
} sl_failures;

void sl_failures_init(sl_failures *failures);
void sl_failures_clear(sl_failures *failures);

/* Says in an error which call it belongs to. Consumes `status`; SL_OK passes through. */
sl_status sl_site_blame(const sl_site *site, sl_status status);

/* Takes over `status` and blames the site. The result is a reference, and unseen. */
sl_failure *sl_failure_create(sl_failures *failures, const sl_site *site, sl_status status);
void sl_failure_release(sl_failure *failure); /* NULL does nothing */

/* These give a copy of the error, which has then been seen; or SL_OK if there is none. */
sl_status sl_failure_report(sl_failures *failures, sl_failure *failure);
sl_status sl_failures_report_first(sl_failures *failures);

/* Whether it comes of what the caller asked for, rather than of the machine. */
bool sl_failure_is_callers(const sl_failure *failure);

#endif
