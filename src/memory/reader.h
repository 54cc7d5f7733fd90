/* How a Runtime reads model files, and the disk queues that its runs borrow. Any thread. */
#ifndef SL_MEMORY_READER_H
#define SL_MEMORY_READER_H

#include <stdatomic.h>

#include "base/os/direct.h"

enum {
    SL_READER_QUEUES = 16
};

typedef struct sl_reader {
    bool direct;      /* the user asked to keep files out of the page cache; immutable */
    size_t host_room; /* left under the container's limit at the start, or SIZE_MAX; immutable */
    _Atomic(sl_disk_queue) idle[SL_READER_QUEUES]; /* 0 where there is none */
} sl_reader;

/* In a forked child, this is also how the parent's queues are forgotten. */
void sl_reader_init(sl_reader *reader, bool direct, size_t host_room);

/* No run may be in flight. */
void sl_reader_stop(sl_reader *reader);

/* False if the system has none to give. */
bool sl_reader_borrow(sl_reader *reader, sl_disk_queue *queue);

/* None of its reads may be pending. */
void sl_reader_return(sl_reader *reader, sl_disk_queue queue);

#endif
