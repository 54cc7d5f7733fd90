/* The values that a run holds between segments: tensors, sequences and empty optionals.
 *
 * They are immutable and counted, so a jump or a sequence shares one and copies nothing. One thread
 * at a time. */
#ifndef SL_RUNTIME_RUN_HOLDER_H
#define SL_RUNTIME_RUN_HOLDER_H

#include "memory/meter.h"
#include "memory/spill.h"
#include "plan/plan.h"

enum {
    SL_LONGEST_SEQUENCE = 1 << 22
};

typedef struct sl_carried sl_carried;

/* The items of one or more sequences, each of which is a prefix. Appending to the longest copies
 * nothing, so a loop that builds a sequence takes linear time. */
typedef struct sl_shelf {
    size_t references, count, capacity;
    sl_carried *items[];
} sl_shelf;

struct sl_carried {
    sl_live live;
    size_t references;
    sl_link link; /* among the holder's values, or its spares */

    /* A tensor. */
    bool is_borrowed;       /* its elements are the caller's, or the graph's */
    const sl_value *source; /* the input that it has yet to be copied from, or NULL */
    sl_extent file;

    /* A sequence. */
    sl_dtype item_type; /* SL_DTYPE_NONE until there has been an item */
    size_t length;
    sl_shelf *shelf; /* NULL if it is empty */
};

/* It is not moved once initialised. */
typedef struct sl_holder {
    sl_spill *spill;
    sl_meter meter; /* of all that it holds */

    /* While open. */
    const sl_graph *graph;
    sl_arena tables;
    sl_live **live;       /* by symbol; each is that of an sl_carried, and counts as a reference */
    SL_LIST(sl_id) named; /* the symbols that are live: a heap, with the first to end on top */
    sl_link values, spares;
} sl_holder;

static inline sl_carried *sl_carried_of(sl_link *link) {
    return SL_CONTAINER_OF(link, sl_carried, link);
}

/* NULL unless the symbol is live. */
static inline sl_carried *sl_holder_find(const sl_holder *holder, sl_id id) {
    return holder->live[id] ? SL_CONTAINER_OF(holder->live[id], sl_carried, live) : NULL;
}

static inline sl_carried *sl_carried_retain(sl_carried *value) {
    value->references++;
    return value;
}

void sl_holder_init(sl_holder *holder, sl_allocator *allocator, sl_spill *spill);
sl_status sl_holder_open(sl_holder *holder, const sl_graph *graph);

/* Frees every value, whoever still refers to it. It can be opened again. */
void sl_holder_close(sl_holder *holder);

/* A value with one reference: a tensor without elements yet, or with NULL an empty `kind`. */
sl_status sl_holder_create(sl_holder *holder, sl_kind kind, const sl_tensor *tensor,
                           sl_carried **value);
void sl_holder_release(sl_holder *holder, sl_carried *value);

/* Gives a new tensor room for its elements. */
sl_status sl_holder_give_memory(sl_holder *holder, sl_carried *tensor);
sl_status sl_holder_give_file(sl_holder *holder, sl_carried *tensor);

/* Adds an item to a sequence that nobody else has seen yet, and to the item a reference. */
sl_status sl_holder_append(sl_holder *holder, sl_carried *sequence, sl_carried *item);

/* Gives a symbol a value, in place of any that it had. Takes over a reference, even if it fails. */
sl_status sl_holder_name(sl_holder *holder, sl_id id, sl_carried *value);

/* Lets go of a symbol, if it is live. */
void sl_holder_forget(sl_holder *holder, sl_id id);

/* Lets go of the symbols that no node needs from `position` on. */
void sl_holder_drop_dead(sl_holder *holder, size_t position);

/* Moves its large tensors to files, if any can be made. */
sl_status sl_holder_spill(sl_holder *holder);

/* At most what creating and naming `count` more values adds to its tables. */
size_t sl_holder_table_growth(const sl_holder *holder, size_t count);

/* Copies bytes of a tensor, wherever it is. */
sl_status sl_carried_read(const sl_carried *tensor, size_t offset, void *to, size_t bytes);
sl_status sl_carried_write(sl_carried *tensor, size_t offset, const void *from, size_t bytes);

#endif
