/* cmocka, and assertions about statuses. */
#ifndef SL_TESTS_CHECK_H
#define SL_TESTS_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "sluice/status.h"

/* Both release the status. `text` must be part of the message. */
#define assert_ok(status) check_status(status, SL_CODE_OK, "", __FILE__, __LINE__)
#define assert_fails(status, code, text) check_status(status, code, text, __FILE__, __LINE__)

void check_status(sl_status status, sl_code code, const char *text, const char *file, int line);

/* A seeded generator (SplitMix64), so that a failure can be repeated. */
uint64_t random_next(uint64_t *state);
float random_float(uint64_t *state); /* in [-1, 1) */

#endif
