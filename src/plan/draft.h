/* A plan while it is being made, and the passes that make it, in order. Private to this folder. */
#ifndef SL_PLAN_DRAFT_H
#define SL_PLAN_DRAFT_H

#include "plan/launch.h"
#include "plan/lower/supply.h"
#include "plan/plan.h"

typedef SL_LIST(uint32_t) sl_indices;

typedef enum sl_block_kind {
    SL_BLOCK_ARENA,
    SL_BLOCK_IMPORT,
    SL_BLOCK_EXPORT,
    SL_BLOCK_KNOWN,  /* small contents, worked out while planning */
    SL_BLOCK_FIXED,  /* at an address that outlasts the plan */
    SL_BLOCK_WEIGHT, /* a constant still in its file */
    SL_BLOCK_PANELS, /* a packed weight */
    SL_BLOCK_STORED, /* a weight that its reader reads for itself */
    SL_BLOCK_REPLICA /* a constant that stays on a device */
} sl_block_kind;

/* Memory that one or more items are views of. */
typedef struct sl_block {
    sl_block_kind kind;
    uint32_t device; /* or SL_SPILL_FILE */
    bool in_file;    /* only sl_op_read and sl_op_write take such a block */
    bool is_packed;  /* in the arena, as panels: its reader's footprint says nothing of them */
    size_t bytes;
    size_t port;                 /* imports, exports and replicas */
    const void *data;            /* known and fixed */
    const sl_constant *constant; /* if it is a large constant, or is made from one */
    sl_id id;                    /* the constant's */
    sl_storage *storage;         /* panels */
    struct sl_block *replica;    /* the first of a constant's, or the next */

    /* Once linked. */
    bool written;     /* by the first of `users` */
    sl_indices users; /* steps, in order; one for each use */

    size_t uses_left;        /* while ordering */
    struct sl_item *spilled; /* its copy in the spill file, or NULL */

    /* In the arena. */
    struct sl_block *host; /* the block whose memory it took over, or NULL */
    struct sl_block *heir; /* the last block to take over its memory, or NULL */
    uint32_t last;         /* the last step for which its memory is held */
    size_t offset;
} sl_block;

/* A value at known shapes. */
typedef struct sl_item {
    sl_tensor tensor;
    const void *known; /* row-major contents, or NULL */
    struct sl_stage *producer;
    uint32_t readers;         /* uses by stages, and one more if it is needed after the segment */
    uint32_t channel_readers; /* those of them that are as well served by channels-last */
    size_t import;            /* 1 + its number, if it is one */

    sl_block *block;            /* once lowered */
    int64_t offset;             /* in elements */
    struct sl_item *other_form; /* a copy in another layout, or on another device */

    /* A half item's values in float32. From there, the way back if they have yet to be rounded. */
    struct sl_item *twin;
} sl_item;

/* One element-wise function on items. */
typedef struct sl_term {
    sl_formula formula;
    sl_item *a, *b; /* `b` is NULL if the function takes one operand */
    sl_item *result;
} sl_term;

typedef SL_LIST(sl_term) sl_terms;

/* A node that has to run, or several that have been fused. */
typedef struct sl_stage {
    const sl_node *node; /* for messages and observers */
    sl_call call;        /* `op` is NULL if the stage is nothing but its terms */
    sl_item **inputs, **outputs;
    sl_item *bias, *residual; /* see sl_fused */
    sl_terms terms;           /* follow the call; the last one's result replaces its output */
    sl_item **after;          /* control edges: one for each of the node's */
    bool fusable;             /* on the CPU, with no control edge to or from it */
    bool joinable;            /* the same on a device that runs programs */
    bool removed;
    uint32_t device;
    sl_launch trial; /* what that said when it was offered the call; without the operation */
    size_t position; /* in the draft */
} sl_stage;

typedef struct sl_draft_step {
    sl_step step;
    uint32_t device;    /* whose stream runs it */
    uint32_t supplies;  /* the device that it streams a weight to, or 0 */
    sl_item **operands; /* NULL where one is left out */
    size_t input_count, output_count, operand_count;
    SL_LIST(const sl_block *) after; /* control edges, to these blocks' writers */
    double cost;

    struct sl_draft_step *members; /* of a sweep, which has no operands of its own */
    size_t member_count;

    sl_indices parents;     /* once linked; may repeat */
    size_t inherited, held; /* once counted: bytes in the host's arena before it, and during it */

    /* While fitting. */
    uint32_t section;
    bool leads, trails; /* it is there only for the next step, or the last */
} sl_draft_step;

typedef struct sl_draft {
    const sl_planner *planner;
    sl_arena *arena; /* for the draft; what the plan keeps goes in its own */
    sl_plan *plan;

    SL_LIST(sl_plan_port) imports;
    SL_LIST(sl_id) export_ids;
    SL_LIST(sl_item *) exports;
    SL_LIST(sl_stage *) stages;
    SL_LIST(sl_draft_step) steps;
    SL_LIST(sl_block *) blocks;         /* once linked: those that steps write, in order */
    sl_supply supplies[SL_MAX_DEVICES]; /* their allowances are used up as it is lowered */
    bool has_twins;
    size_t bound_operands;
    size_t largest_bytes; /* of the plan's `largest` */
} sl_draft;

/* Infers every shape, folds what is known, and finds where the segment ends. Makes stages. */
sl_status sl_draft_specialise(sl_draft *draft, sl_live *const *live);

/* Gives each stage its device. */
sl_status sl_draft_place(sl_draft *draft);

/* Has half-precision stages compute in float32. Their results are rounded only by the second, so
 * that patterns can be found in between just as they are in float32. */
sl_status sl_draft_widen_halves(sl_draft *draft);
sl_status sl_draft_round_twins(sl_draft *draft);

/* Makes MatMuls of the products in each Einsum. */
sl_status sl_draft_take_einsums_apart(sl_draft *draft);

/* Lets threads and bands share a large DynamicQuantizeLinear. */
sl_status sl_draft_split_ranges(sl_draft *draft);

/* Join stages. They depend on shapes alone, never on the budget or the thread count. */
sl_status sl_draft_fuse_groups(sl_draft *draft);
sl_status sl_draft_fuse_attention(sl_draft *draft);
sl_status sl_draft_fuse_elementwise(sl_draft *draft);

/* Turns stages into steps: settles strides, and adds copies, packing and transfers. */
sl_status sl_draft_lower(sl_draft *draft);

/* For lowering: the constant that a block is, or NULL; and a view of one as it lies on a device. */
const sl_constant *sl_draft_constant_of(const sl_draft *draft, const sl_block *block);
sl_status sl_draft_supply(sl_draft *draft, const sl_node *node, const sl_item *item,
                          uint32_t device, sl_item **form);

/* Lets the weights that stream to a device go there while it computes. Says if there are any. */
bool sl_draft_supply_ahead(sl_draft *draft);

/* Finds each block's users and each step's parents. Called again whenever the steps have changed.
 */
sl_status sl_draft_link(sl_draft *draft);

/* Of a linked draft. The first sets each step's `inherited` and `held`, and returns the peak. The
 * second gives the input block that a step can write its output over, or NULL. */
size_t sl_draft_count_held(sl_draft *draft);
sl_block *sl_draft_overwritten(const sl_draft *draft, uint32_t index);

/* For compact plans: reorders the steps for a low peak; then meets the plan's target, with sweeps
 * and by spilling and recomputing. */
sl_status sl_draft_order(sl_draft *draft);
sl_status sl_draft_fit(sl_draft *draft);

/* Gives each arena block an offset, and adds an edge wherever an address is reused. */
sl_status sl_draft_assign_offsets(sl_draft *draft);

/* Forms chains, and writes the plan's steps and operands. */
sl_status sl_draft_form_chains(sl_draft *draft);
sl_status sl_draft_bind_step(sl_draft *draft, sl_draft_step *step);

/* What one step needs for its weights, at the least. */
typedef struct sl_step_intake {
    size_t window_bytes, scratch_bytes;
} sl_step_intake;

/* Lists a compute step's weights in it, and adds them to the plan's intake. Steps come in the order
 * in which they are numbered. */
sl_status sl_draft_take_in_weights(sl_draft *draft, const sl_draft_step *step,
                                   sl_step_intake *least);

static inline sl_device *sl_draft_device(const sl_draft *draft, uint32_t device) {
    return &draft->planner->places[device]->device;
}

static inline bool sl_draft_streams_to(const sl_draft *draft, uint32_t device) {
    return draft->supplies[device].kind != SL_SUPPLY_RESIDENT;
}

/* Whether a device takes its launches one at a time in any case, so that branches gain nothing. */
static inline bool sl_draft_is_in_line(const sl_draft *draft, uint32_t device) {
    return device != 0 && device != SL_SPILL_FILE &&
           (sl_draft_device(draft, device)->compute_streams == 1 ||
            sl_draft_streams_to(draft, device));
}

static inline bool sl_step_writes(const sl_draft_step *step, size_t operand) {
    return operand >= step->input_count && operand < step->input_count + step->output_count;
}

/* Whether a block of a linked draft takes room in the host's arena. */
static inline bool sl_block_is_held(const sl_block *block) {
    return block->kind == SL_BLOCK_ARENA && block->device == 0 && block->written;
}

static inline uint32_t sl_block_writer(const sl_block *block) {
    return block->users.items[0];
}

static inline uint32_t sl_block_last_user(const sl_block *block) {
    return block->users.items[block->users.count - 1];
}

static inline bool sl_item_feeds_only_channels(const sl_item *item) {
    return item->readers > 0 && item->channel_readers == item->readers;
}

static inline intptr_t sl_item_byte_offset(const sl_item *item) {
    return (intptr_t)item->offset * (intptr_t)sl_dtype_bytes(item->tensor.dtype);
}

/* Whether it is a constant, or a view of one. */
static inline bool sl_item_is_constant(const sl_item *item) {
    while (item->producer && item->producer->call.op->view) {
        item = item->producer->inputs[0];
    }
    return !item->producer && !item->import;
}

/* The stage that makes `item`, if it can be fused and `item` has exactly `readers` uses. */
static inline sl_stage *sl_private_producer(const sl_item *item, uint32_t readers) {
    sl_stage *stage = item ? item->producer : NULL;
    return stage && stage->fusable && item->readers == readers ? stage : NULL;
}

#endif
