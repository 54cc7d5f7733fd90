/* Reads callers' arguments: pointers that may be missing, and structs that start with their size.
 */
#ifndef SL_BASE_OPTIONS_H
#define SL_BASE_OPTIONS_H

#include "base/status.h"

/* Returns an error from the enclosing public function if an argument is NULL. */
#define SL_REQUIRE(argument) \
    SL_TRY((argument) ? SL_OK : sl_fail(SL_CODE_ARGUMENT, "%s: `%s` is NULL", __func__, #argument))

/* Copies `given`, which may be NULL or come from an older or newer header, into `own`, where fields
 * that it lacks are zero. Fails if it sets a field that this version does not have. */
sl_status sl_options_read(void *own, size_t own_size, const void *given);

#endif
