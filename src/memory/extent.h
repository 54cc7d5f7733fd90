/* A range of an open file, which any number of threads read and write at once. */
#ifndef SL_MEMORY_EXTENT_H
#define SL_MEMORY_EXTENT_H

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

typedef struct sl_extent {
    int descriptor;
    uint64_t offset, bytes;
} sl_extent;

/* `at` counts from the start of the extent. Errors say which file it is. */
sl_status sl_extent_read(const sl_extent *extent, uint64_t at, void *to, size_t bytes);
sl_status sl_extent_write(sl_extent *extent, uint64_t at, const void *from, size_t bytes);

void sl_extent_close(sl_extent *extent);

#endif
