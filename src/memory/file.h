/* A model's bytes, in a file or in the caller's memory, read by any number of threads. */
#ifndef SL_MEMORY_FILE_H
#define SL_MEMORY_FILE_H

#include <stdatomic.h>

#include "base/os/file.h"

typedef struct sl_file {
    const char *path;                  /* for messages; borrowed */
    int descriptor;                    /* -1 when the bytes are in memory */
    const char *memory;                /* borrowed */
    sl_file_stamp stamp;               /* when it was opened */
    uint64_t sample;                   /* a digest of some of its bytes, from then too */
    atomic_uint_least64_t *bytes_read; /* a counter to add to; may be NULL */

    /* These change, even behind a pointer to const. Only file.c touches them. */
    struct sl_file_state {
        atomic_bool uncached;
        atomic_int direct; /* a second descriptor, or -1 */
        atomic_bool changed;
        atomic_int_least64_t touched_ns; /* the last touch that is accounted for */
        atomic_uint_least64_t standing;  /* a digest of its names, owner and mode after that */
    } state;
} sl_file;

typedef struct sl_span {
    const sl_file *file;
    uint64_t offset, bytes;
} sl_span;

/* Puts `path` before an error's message, unless it is there already. Consumes `status`. */
sl_status sl_file_blame(const char *path, sl_status status);

/* Errors from these functions name the file. */
sl_status sl_file_open(sl_file *file, const char *path, atomic_uint_least64_t *bytes_read);
void sl_file_wrap(sl_file *file, const char *name, const void *bytes, size_t byte_count);
void sl_file_close(sl_file *file);

/* Takes the file as it is now for what sl_file_verify compares with. */
sl_status sl_file_examine(sl_file *file);

/* Fails if the range is not inside the file. */
sl_status sl_file_read(const sl_file *file, uint64_t offset, void *to, size_t bytes);

/* Fails if the file has been written to since it was opened. Call it after reading, before what
 * was read is trusted. */
sl_status sl_file_verify(const sl_file *file);

/* Drops the file from the page cache, and from now on reads leave nothing there. They are direct if
 * its file system allows. Cheap after the first time. */
void sl_file_leave_cache(const sl_file *file);
bool sl_file_has_left_cache(const sl_file *file);

/* For a file that has left the cache: sets the disk to work on a short span, which must be read
 * soon. Does nothing for a long one. */
void sl_file_expect(sl_span span);

/* The descriptor for direct reads, or -1. Whoever reads from it counts the bytes. */
int sl_file_direct(const sl_file *file);
void sl_file_count_read(const sl_file *file, uint64_t bytes);

#endif
