/* Private files for what does not fit in memory. Any thread.
 *
 * Such a file has no name from the start, so nothing is left behind however the process ends. */
#ifndef SL_MEMORY_SPILL_H
#define SL_MEMORY_SPILL_H

#include <stdatomic.h>

#include "base/allocator.h"
#include "memory/extent.h"

/* Where a Runtime's spill files go. */
typedef struct sl_spill {
    char *folder;         /* the user's choice from the root, or NULL; immutable */
    const char *spelling; /* the end of that, as the user gave it */
    bool direct;          /* keep the files out of the page cache; immutable */
    atomic_uint_least64_t bytes_written;
} sl_spill;

/* Copies `folder`, which may be NULL, and touches no file. */
sl_status sl_spill_init(sl_spill *spill, const char *folder, bool direct);
void sl_spill_destroy(sl_spill *spill);

/* Fails, saying why and what to do, unless a file can be made in `folder` now. NULL means the
 * spill folder: the user's, or else the first temporary folder that is writable and on a disk. */
sl_status sl_spill_check(sl_spill *spill, const char *folder);

/* A new file of `bytes` bytes, in `folder` as above. Close it with sl_extent_close. Its
 * space is claimed now where the file system can, and its writes count in `bytes_written`. */
sl_status sl_spill_create(sl_spill *spill, const char *folder, uint64_t bytes, sl_extent *extent);

#endif
