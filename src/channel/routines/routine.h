/* A routine: an operator with its attributes, worked out for inputs of given forms. It is
 * immutable, and every recipe that applies the same operator to the same forms shares it. */
#ifndef SL_CHANNEL_ROUTINES_ROUTINE_H
#define SL_CHANNEL_ROUTINES_ROUTINE_H

#include "channel/cells/cell.h"
#include "graph/graph.h"

enum {
    SL_UNKNOWN_RANK = -1 /* of a tensor that has only a type and a device so far */
};

/* What is asked for. All of it is borrowed. */
typedef struct sl_order {
    const sl_op *op;
    const char *domain; /* "" for ONNX's own */
    int opset;
    uint32_t device; /* where the outputs live */
    const sl_attribute *attributes;
    size_t attribute_count;

    const sl_tensor **inputs; /* NULL where one is left out */
    const void **known;       /* the contents of the row's `shape_inputs`, where they are known */
    size_t input_count, output_count;
    bool types_only; /* make it deferred, whatever is known */
} sl_order;

typedef enum sl_routine_kind {
    SL_ROUTINE_VIEW,
    SL_ROUTINE_COMPUTE,
    SL_ROUTINE_USER,
    SL_ROUTINE_LAUNCH,  /* on the outputs' device */
    SL_ROUTINE_DEFERRED /* a shape depends on data, so the worker will ask for it again */
} sl_routine_kind;

typedef struct sl_routine {
    sl_routine_kind kind;
    uint32_t device;
    bool is_brief; /* it costs less than handing it to another thread would */
    bool widens;   /* it is deferred only in name: see widen.h */
    sl_node node;
    sl_call call;
    sl_work work;
    sl_region whole;               /* of output 0 */
    size_t tile_count;             /* 0 if every output is empty */
    const sl_operation *operation; /* for a user's operator or a device */
    size_t device_scratch_bytes;

    /* If not 0, it is one call of a kernel on this many elements, with no tiles to walk. */
    int64_t flat_count;
    sl_formula formula;
    int64_t steps[2]; /* of its operands: 1, or 0 for one repeated element */

    struct sl_routine_input {
        bool is_read;
        struct sl_routine *helper; /* gets it into the layout and onto the device; or NULL */
    } * inputs;
    struct sl_routine_output {
        sl_form *form;   /* NULL if deferred */
        size_t bytes;    /* of its cell */
        intptr_t offset; /* of a view, from its input's, in bytes */
    } * outputs;

    struct sl_routine *owner; /* itself, or the one that it is a helper of. It has what follows */
    size_t references;
    const uint64_t *key; /* see cache.c */
    size_t key_words;
    sl_arena arena;
} sl_routine;

/* Where its operands must be while it runs. */
static inline uint32_t sl_routine_level(const sl_routine *routine) {
    return routine->kind == SL_ROUTINE_LAUNCH ? routine->device : 0;
}

static inline bool sl_op_needs_contents(const sl_op *op, size_t input) {
    return input < 32 && (op->shape_inputs >> input & 1);
}

/* The result has one reference, and a copy of `key`. May unlock. */
sl_status sl_routine_create(sl_channel *channel, const sl_order *order, const uint64_t *key,
                            size_t key_words, sl_routine **routine);

static inline sl_routine *sl_routine_hold(sl_routine *routine) {
    routine->owner->references++;
    return routine;
}

void sl_routine_release(sl_channel *channel, sl_routine *routine); /* NULL does nothing */

#endif
