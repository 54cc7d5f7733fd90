/* Reads model files ahead of the steps that need them. One for each Runtime. */
#ifndef SL_MEMORY_READER_H
#define SL_MEMORY_READER_H

#include <stdbool.h>

#include "task/worker.h"

typedef struct sl_reader {
    sl_worker worker;
    bool direct;      /* the user asked to keep files out of the page cache; immutable */
    size_t host_room; /* left under the container's limit at the start, or SIZE_MAX; immutable */
} sl_reader;

/* Starts no thread. In a forked child, this is also how the parent's reader is forgotten. */
void sl_reader_init(sl_reader *reader, bool direct, size_t host_room);

/* No run may be in flight. */
void sl_reader_stop(sl_reader *reader);

#endif
