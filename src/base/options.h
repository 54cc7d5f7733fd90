/* Reads the public structs that start with their own size. */
#ifndef SL_BASE_OPTIONS_H
#define SL_BASE_OPTIONS_H

#include "base/status.h"

/* Copies `given`, which may be NULL or come from an older or newer header, into `own`, where fields
 * that it lacks are zero. Fails if it sets a field that this version does not have. */
sl_status sl_options_read(void *own, size_t own_size, const void *given);

#endif
