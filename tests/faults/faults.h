/* Makes the library's Nth call of one kind fail, and counts what it holds. Any thread. */
#ifndef SL_TESTS_FAULTS_H
#define SL_TESTS_FAULTS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum fault_kind {
    FAULT_MEMORY, /* from the system */
    FAULT_ARENA,  /* an item, as if it had been the one to need a new block */
    FAULT_READ,
    FAULT_WRITE, /* also reserving, syncing and naming a file */
    FAULT_THREAD,
    FAULT_KINDS
} fault_kind;

extern const char *const fault_names[FAULT_KINDS];

/* The next call is number 1. If it `lasts`, all later ones fail too. */
void fault_arm(fault_kind kind, long nth, bool lasts);

/* Returns how many calls of that kind there have been. */
long fault_disarm(void);

/* Has `watcher` called before each allocation from the system, each read and each write. */
void fault_watch(void (*watcher)(void));

typedef struct holdings {
    long blocks, mapped_bytes, threads, descriptors;
} holdings;

holdings fault_holdings(void);

#endif
