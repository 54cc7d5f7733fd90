/* A range of an open file, which any number of threads read and write at once. */
#ifndef SL_MEMORY_EXTENT_H
#define SL_MEMORY_EXTENT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

typedef struct sl_extent {
    int descriptor;
    uint64_t offset, bytes;

    char *name;         /* for messages; owned */
    const char *remedy; /* what the user can do when a write fails; static, or NULL */
    bool direct;        /* pages leave the page cache behind reads and writes */
    atomic_uint_least64_t *bytes_written; /* a counter to add to; may be NULL */
    atomic_uint_least64_t dirtied;        /* bytes of pages written to, ever */
} sl_extent;

/* Sets `name` to `prefix` followed by `path`. */
sl_status sl_extent_set_name(sl_extent *extent, const char *prefix, const char *path);

/* Adds the name and the remedy to an error in writing. SL_OK passes through. */
sl_status sl_extent_blame(const sl_extent *extent, sl_status status);

/* `at` counts from the start of the extent. Errors say which file it is. */
sl_status sl_extent_read(const sl_extent *extent, uint64_t at, void *to, size_t bytes);
sl_status sl_extent_write(sl_extent *extent, uint64_t at, const void *from, size_t bytes);

/* Does nothing to an extent that is zeroed or closed. */
void sl_extent_close(sl_extent *extent);

#endif
