/* A model's bytes, in a file or in the caller's memory, read by any number of threads. */
#ifndef SL_MEMORY_FILE_H
#define SL_MEMORY_FILE_H

#include <stdatomic.h>

#include "base/os_file.h"

typedef struct sl_file {
    const char *path;                  /* for messages; borrowed */
    int descriptor;                    /* -1 when the bytes are in memory */
    const char *memory;                /* borrowed */
    sl_file_stamp stamp;               /* when it was opened */
    atomic_uint_least64_t *bytes_read; /* a counter to add to; may be NULL */
} sl_file;

/* Errors from these functions name the file. */
sl_status sl_file_open(sl_file *file, const char *path, atomic_uint_least64_t *bytes_read);
void sl_file_wrap(sl_file *file, const char *name, const void *bytes, size_t byte_count);
void sl_file_close(sl_file *file);

/* Fails if the range is not inside the file. */
sl_status sl_file_read(const sl_file *file, uint64_t offset, void *to, size_t bytes);

/* Fails if the file has been written to since it was opened. Call it after reading, before what
 * was read is trusted. */
sl_status sl_file_verify(const sl_file *file);

#endif
