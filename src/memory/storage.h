/* Bytes that have a way back, and so need not stay in memory.
 *
 * A storage is a row of equal units. A prefix of them may be resident in its home; any run of them
 * can be restored, into the home or into a window that the reader provides. */
#ifndef SL_MEMORY_STORAGE_H
#define SL_MEMORY_STORAGE_H

#include "memory/ring.h"

typedef struct sl_storage sl_storage;

typedef struct sl_units {
    size_t first, count;
} sl_units;

/* Some units, laid end to end. If there are `layers`, each unit is cut down to those. */
typedef struct sl_portion {
    sl_units units;
    size_t first_layer, layers;
} sl_portion;

typedef struct sl_piece {
    sl_portion portion;
    size_t index;
    void *to; /* where the portion starts */
    void *scratch;
    const sl_ring *ring; /* may hold its bytes, or be NULL */
} sl_piece;

/* Restoring is cut into pieces that threads can do at once. They follow the file where they can. */
typedef struct sl_way_back {
    size_t (*count_pieces)(const sl_storage *storage, sl_portion portion);

    /* From the first byte on disk that a piece reads to the last. May be empty. */
    sl_span (*locate)(const sl_storage *storage, sl_portion portion, size_t piece);

    sl_status (*restore)(const sl_storage *storage, const sl_piece *piece);

    /* Fails if what has just been restored cannot be trusted. */
    sl_status (*verify)(const sl_storage *storage);
} sl_way_back;

struct sl_storage {
    /* Immutable. */
    const sl_way_back *way_back;
    size_t bytes; /* the last unit may be short */
    size_t unit_bytes, unit_count;
    size_t scratch_bytes; /* for one piece */
    sl_span span;         /* takes in those of all its pieces */
    size_t depth; /* if not 0, a unit is this many equal layers, and the file goes layer by layer */

    atomic_size_t resident; /* units; `home` may be read by whoever sees this above zero */
    atomic_bool claimed;    /* its holder may set `home`, and write past the resident units */
    char *home;
    unsigned pins; /* steps that are using it; under its owner's lock */
};

static inline bool sl_storage_is_resident(const sl_storage *storage) {
    return atomic_load_explicit(&storage->resident, memory_order_relaxed) == storage->unit_count;
}

/* Of one layer of every unit. */
static inline size_t sl_storage_layer_bytes(const sl_storage *storage) {
    return storage->bytes / storage->depth;
}

/* The address of the first of `units`, if all are resident; else NULL. It must be pinned. */
static inline const void *sl_storage_find(const sl_storage *storage, sl_units units) {
    size_t resident = atomic_load_explicit(&storage->resident, memory_order_acquire);
    return units.first + units.count <= resident ? storage->home + units.first * storage->unit_bytes
                                                 : NULL;
}

/* Claims the right to make `units` resident, and says which of them are missing. False, without
 * waiting, if another run has the claim, an earlier unit is missing, or there is no room. */
bool sl_storage_claim(sl_storage *storage, sl_heap *heap, sl_units units, sl_units *missing);

/* Ends a claim. `restored` more units are now resident. */
void sl_storage_publish(sl_storage *storage, size_t restored);

/* Frees the home and returns its size. Nobody may be using the storage. */
size_t sl_storage_evict(sl_storage *storage, sl_heap *heap);

#endif
