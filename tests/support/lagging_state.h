/* The inside of the lagging device, shared by its streams and the rest of it. */
#ifndef SL_TESTS_LAGGING_STATE_H
#define SL_TESTS_LAGGING_STATE_H

#include "support/lagging.h"
#include "support/latch.h"

typedef struct lagging_block {
    struct lagging_block *next;
    uintptr_t address; /* as Sluice sees it */
    size_t bytes;
    char *memory;
} lagging_block;

/* Each record of an event has a number. A wait is for the last one made before it. */
typedef struct lagging_event {
    struct lagging_event *older;
    bool destroyed; /* it is kept until the device goes, so that a later use is caught */
    size_t recorded, reached;
} lagging_event;

typedef struct lagging_item {
    struct lagging_item *next;
    lagging_work work;
    size_t entry; /* in the log */
    bool fails;

    sl_direction direction;
    void *to;
    const void *from;
    size_t bytes;

    const sl_operation *operation;
    void *const *addresses;

    void (*reached)(void *argument, sl_status status);
    void *argument;

    lagging_event *event;
    size_t record;
} lagging_item;

typedef struct lagging_stream {
    lagging *device;
    pthread_t thread;
    pthread_cond_t stirred;
    lagging_item *first, *last;
    bool alive, stopping, held, dead, delays_notices;
    bool touching; /* memory, outside the lock */

    /* Only its thread touches these. */
    uint64_t random;
    sl_status error; /* the first since the last notice */
} lagging_stream;

struct lagging {
    lagging_options options; /* immutable */

    pthread_mutex_t lock; /* guards everything below */
    pthread_cond_t changed;
    lagging_counts counts;
    size_t faults[LAGGING_FAULT_KINDS]; /* calls until each strikes; 0 for never */
    lagging_block *blocks;
    lagging_event *events;
    uintptr_t next_address;
    lagging_entry *log;
    size_t log_count, log_capacity, finished;
    lagging_stream streams[SL_MAX_STREAMS];
};

/* Aborts instead of failing. */
void *lagging_must(void *pointer);

/* The host's pointer for a range of device memory. NULL, and a misuse, unless it is allocated. */
void *lagging_resolve(lagging *device, const void *address, size_t bytes);

/* These two need the lock. */
void lagging_misuse(lagging *device, const char *what);
sl_status lagging_strike(lagging *device, lagging_fault fault);

/* Fills in the functions that have to do with streams and events. */
void lagging_offer_streams(const lagging *device, sl_device_interface *interface);
void lagging_stop_stream(lagging_stream *stream);

#endif
