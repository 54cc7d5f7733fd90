/* Shared objects that are loaded while the program runs. */
#ifndef SL_BASE_OS_LIBRARY_H
#define SL_BASE_OS_LIBRARY_H

#include <stdbool.h>

#include "base/status.h"

/* The folder of the file that this code is in: a shared library, a module or the executable. */
bool sl_os_own_folder(char *folder, size_t capacity);

/* Loads a shared object for good, since a driver's threads may outlive any use of it. */
sl_status sl_os_load_symbol(const char *path, const char *name, const void **symbol);

#endif
