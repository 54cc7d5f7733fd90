/* Files that Sluice makes: nameless ones, and ones that take their name only once whole.
 * Errors name the cause but not the path, which callers add. */
#ifndef SL_BASE_OS_DISK_H
#define SL_BASE_OS_DISK_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

/* The folders for temporary files, best first, then NULL. Some may not exist. */
const char *sl_os_temporary_folder(size_t index);

/* A new, empty file that only this process can reach. */
sl_status sl_os_create_nameless(const char *folder, int *descriptor);

/* Whether the file's contents take up RAM, as on tmpfs. */
bool sl_os_is_in_memory(int descriptor);

/* Sets an empty file's size, and claims the space at once where the file system can. */
sl_status sl_os_reserve(int descriptor, uint64_t bytes);

/* Writes exactly `bytes` bytes. Any number of threads may write one descriptor. Passing the
 * process's limit on file sizes is an error, here and above, and raises no signal. */
sl_status sl_os_write_at(int descriptor, uint64_t offset, const void *from, size_t bytes);

/* Waits for the pages that are on their way to the disk, and sends the dirty ones after them. */
sl_status sl_os_write_behind(int descriptor);

/* Takes the clean pages that a range touches out of the page cache; with `bytes` 0, all of them. */
void sl_os_forget_pages(int descriptor, uint64_t offset, uint64_t bytes);

/* Makes reads bring into the page cache only what they ask for. */
void sl_os_forgo_read_ahead(int descriptor);

/* A new file with ordinary permissions, under a hidden name beside `path`. */
typedef struct sl_file_draft {
    const char *path; /* borrowed */
    int descriptor;
    bool is_durable;
    char name[PATH_MAX]; /* empty while it has none */
} sl_file_draft;

sl_status sl_os_begin_draft(const char *path, sl_file_draft *draft);

/* For a file that must outlast a power cut, and that takes the permissions of the one it replaces.
 * Where the file system allows it has no name until it ends, so a kill leaves nothing behind. */
sl_status sl_os_begin_durable_draft(const char *path, sl_file_draft *draft);

/* Waits until what has been written is on the disk. */
sl_status sl_os_sync(int descriptor);

/* Moves the draft to its path, or removes it if `status` is an error. Passes `status` on. */
sl_status sl_os_end_draft(sl_file_draft *draft, sl_status status);

void sl_os_remove(const char *path);

/* Gives a nameless file the name `path` and ordinary permissions, in one step as others see it.
 * False if it cannot be done, as from another file system. */
bool sl_os_give_name(int descriptor, const char *path);

#endif
