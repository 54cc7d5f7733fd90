/* The page cache, and reading past it. Where the system lacks one of these, it says no or does
 * nothing, and plain reads still work. */
#ifndef SL_BASE_OS_DIRECT_H
#define SL_BASE_OS_DIRECT_H

#include "base/os/file.h"

enum {
    /* A direct read's offset, length and address are multiples of this. */
    SL_DISK_BLOCK = 4096,
    SL_DISK_QUEUE_LENGTH = 32
};

/* Opens the file of `descriptor` again, for direct reads. `path` is tried if /proc is missing, and
 * used only if it still leads to that file. -1 if the file system refuses. */
int sl_os_open_direct(int descriptor, const char *path);

/* As sl_os_read, with no alignment asked for, from a descriptor for direct reads. */
sl_status sl_os_read_direct(int descriptor, uint64_t offset, void *to, size_t bytes);

typedef enum sl_presence {
    SL_ABSENT,
    SL_PRESENT,
    SL_PRESENCE_UNKNOWN
} sl_presence;

/* Whether the byte at `offset` is in the page cache. Asking may start to bring it there. */
sl_presence sl_os_find_in_cache(int descriptor, uint64_t offset);

void sl_os_load_into_cache(int descriptor, uint64_t offset, uint64_t bytes); /* without waiting */

/* Whether a forked child gets these pages. Those that a disk is writing to must be withheld: before
 * Linux 6.5, the parent may be left with a copy that the data never reaches. */
void sl_os_share_with_children(void *pages, size_t bytes, bool shares);

/* Direct reads that go on while their caller does. One thread at a time. Never 0. A forked child
 * does not inherit one. */
typedef unsigned long sl_disk_queue;

bool sl_os_queue_create(sl_disk_queue *queue);
void sl_os_queue_destroy(sl_disk_queue queue); /* takes milliseconds */

typedef struct sl_disk_read {
    int descriptor;
    uint64_t offset;
    void *to;
    size_t bytes;

    bool pending; /* it must stay where it is, and `to` is the disk's */
    size_t got;   /* once it has ended; 0 if it failed */
} sl_disk_read;

/* At most SL_DISK_QUEUE_LENGTH may be pending. One that cannot start has failed. */
void sl_os_queue_start(sl_disk_queue queue, sl_disk_read *const *reads, size_t count);

/* Sleeps until `read` has ended. Others may be found to have ended too. */
void sl_os_queue_await(sl_disk_queue queue, const sl_disk_read *read);

#endif
