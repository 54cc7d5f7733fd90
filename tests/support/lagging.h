/* A device for tests, with memory of its own and streams that lag behind the host.
 *
 * Its addresses cannot be read by the host and are never reused, so work that touches freed memory
 * is always caught. It runs Add and Mul (on equal shapes, or with a single element), Relu, Neg and
 * Identity in float32, and three operators of the domain "test" that give their first input back:
 * Copy; Refuse, whose launch fails; and Break, which fails later, on its stream. */
#ifndef SL_TESTS_LAGGING_H
#define SL_TESTS_LAGGING_H

#include <limits.h>

#include "sluice/sluice.h"

/* Any thread may call any function. */
typedef struct lagging lagging;

typedef struct lagging_options {
    const char *name; /* borrowed; default "lag" */
    bool events;      /* native events, so that one stream can wait for another */
    unsigned streams; /* default 2 */
    size_t memory;    /* default no limit */
    uint64_t jitter;  /* if not 0, seeds the pauses that streams make */
    bool unlogged;    /* for long tests */
} lagging_options;

lagging *lagging_create(lagging_options options);
sl_device_interface lagging_interface(lagging *device);

/* Creates a device and adds it to a Runtime, or aborts. `index` may be NULL. */
lagging *lagging_add(sl_runtime *runtime, lagging_options options, size_t *index);

/* Registers the "test" operators, as ones that only devices run. Once for each Runtime. */
sl_status lagging_add_operators(sl_runtime *runtime);

/* After its Runtime has ended. Frees what is left, and returns the number of things that were
 * wrong: misuses, and allocations, events and streams that were not given back. */
size_t lagging_destroy(lagging *device);

#define LAGGING_ALL_STREAMS UINT_MAX

/* A held stream accepts work, and starts no more of it until it is let go. */
void lagging_hold(lagging *device, unsigned stream);
void lagging_let_go(lagging *device, unsigned stream);

/* Stops a stream only when it comes to a notice, as a driver whose callbacks are late does. */
void lagging_delay_notices(lagging *device, unsigned stream, bool delayed);

/* Drops a stream's work, fails its pending notices, and makes every later call on it fail. */
void lagging_kill(lagging *device, unsigned stream);

typedef enum lagging_work {
    LAGGING_COPY,
    LAGGING_LAUNCH,
    LAGGING_NOTICE,
    LAGGING_RECORD,
    LAGGING_WAIT,
    LAGGING_WORK_KINDS
} lagging_work;

typedef enum lagging_fault {
    LAGGING_FAULT_ALLOCATE,
    LAGGING_FAULT_STREAM_CREATE,
    LAGGING_FAULT_EVENT_CREATE,
    LAGGING_FAULT_COPY,
    LAGGING_FAULT_LAUNCH,
    LAGGING_FAULT_RECORD,
    LAGGING_FAULT_WAIT,
    LAGGING_FAULT_KERNEL, /* the launch succeeds, and the stream's next notice has the error */
    LAGGING_FAULT_KINDS
} lagging_fault;

/* Makes the `nth` such call from now fail, once, with "injected fault". The next is 1. */
void lagging_inject(lagging *device, lagging_fault fault, size_t nth);

typedef struct lagging_counts {
    size_t allocations, bytes, events, streams; /* alive now */
    size_t events_made;
    size_t queued[LAGGING_WORK_KINDS]; /* ever, over all streams */
    size_t done[LAGGING_WORK_KINDS];   /* a notice is done when its callback has returned */
    size_t misuses; /* freed or foreign memory touched, or the interface's rules broken */
    bool open;
} lagging_counts;

lagging_counts lagging_count(lagging *device);

/* These wait until a count is at least, or for the last at most, `count`. */
void lagging_await_queued(lagging *device, lagging_work work, size_t count);
void lagging_await_done(lagging *device, lagging_work work, size_t count);
void lagging_await_allocations(lagging *device, size_t count);

/* One piece of work, in the order in which they were queued. */
typedef struct lagging_entry {
    lagging_work work;
    unsigned stream;
    char node[32];   /* of a launch */
    char thread[16]; /* the name of the thread that queued it */
    size_t finished; /* its place in the order of finishing, from 1; 0 until then */
} lagging_entry;

/* False past the last entry. */
bool lagging_log(lagging *device, size_t index, lagging_entry *entry);

/* The last launch of a node. False if there is none. */
bool lagging_find(lagging *device, const char *node, lagging_entry *entry);

#endif
