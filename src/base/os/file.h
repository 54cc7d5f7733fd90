/* The operating system's files. Errors name the cause but not the path, which callers add. */
#ifndef SL_BASE_OS_FILE_H
#define SL_BASE_OS_FILE_H

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

/* Enough to tell which file it is, and that it has been written to. */
typedef struct sl_file_stamp {
    uint64_t volume, number;
    uint64_t size;
    int64_t modified_ns;
    int64_t touched_ns; /* by a write, or by a change to its names or to what follows */
    uint64_t links, mode, owner, group;
} sl_file_stamp;

/* Opens a regular file for reading. Never blocks, even on a named pipe. */
sl_status sl_os_open(const char *path, int *descriptor);
sl_status sl_os_stamp(int descriptor, sl_file_stamp *stamp);
bool sl_os_stamp_path(const char *path, sl_file_stamp *stamp);
bool sl_stamps_equal(const sl_file_stamp *a, const sl_file_stamp *b);

/* Writes the path that an open file has now, with no zero after it. Returns its length, or 0. */
size_t sl_os_present_path(int descriptor, char *path, size_t capacity);

/* Reads exactly `bytes` bytes. Any number of threads may read one descriptor. */
sl_status sl_os_read(int descriptor, uint64_t offset, void *to, size_t bytes);
void sl_os_close(int descriptor);

/* Opens a file for writing in place, emptied or new. It may be a pipe or a device. */
sl_status sl_os_create(const char *path, int *descriptor);
sl_status sl_os_write(int descriptor, const void *from, size_t bytes);

/* Reads the start of a small file such as those in /proc, and ends it with a zero. */
bool sl_os_read_text(const char *path, char *text, size_t capacity);

/* A path that still means the same once the working folder changes: `anchored`, or `path` itself
 * if it is absolute or cannot be made so. */
const char *sl_os_anchor_path(const char *path, char *anchored, size_t capacity);

#endif
