/* Making and passing on errors inside the library. */
#ifndef SL_BASE_STATUS_H
#define SL_BASE_STATUS_H

#include "sluice/status.h"

#define SL_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define SL_MAKES_ERROR __attribute__((returns_nonnull, warn_unused_result, cold))

/* Returns from the enclosing function if `expression` fails. */
#define SL_TRY(expression)               \
    do {                                 \
        sl_status tried_ = (expression); \
        if (tried_) {                    \
            return tried_;               \
        }                                \
    } while (0)

/* Errors come from malloc and are outside the ledger: they must work when it is full, and they
 * outlive the Runtime. If malloc fails the result is a static "out of memory" error. */
sl_status sl_fail(sl_code code, const char *format, ...) SL_PRINTF(2) SL_MAKES_ERROR;

/* As sl_fail, followed by ": " and the text of the errno value `number`. */
sl_status sl_fail_errno(sl_code code, int number, const char *format, ...)
    SL_PRINTF(3) SL_MAKES_ERROR;

sl_status sl_fail_budget(size_t minimum_bytes, const char *format, ...) SL_PRINTF(2) SL_MAKES_ERROR;

/* Puts the place where it happened, and ": ", before an error's message. Consumes `status`.
 * SL_OK passes through. */
sl_status sl_status_within(sl_status status, const char *format, ...) SL_PRINTF(2);

/* The same for "; " and what to do, after the message. */
sl_status sl_status_advise(sl_status status, const char *advice);

/* Keeps `later` with `first`, which may be SL_OK. Consumes both. */
sl_status sl_status_join(sl_status first, sl_status later);

/* A copy of the first error alone. */
sl_status sl_status_copy(sl_status status);

#endif
