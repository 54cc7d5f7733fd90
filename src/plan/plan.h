/* A plan: a segment of a graph at known shapes, as steps, addresses and chains.
 *
 * A segment ends where a shape or a branch depends on data that it computes, at the top and bottom
 * of a loop, and at an operator on sequences; most graphs are one segment. A plan is immutable, and
 * any number of runs use it at once. */
#ifndef SL_PLAN_PLAN_H
#define SL_PLAN_PLAN_H

#include "base/link.h"
#include "ops/elementwise/program.h"
#include "ops/user.h"
#include "plan/fit/sweep.h"
#include "plan/layout/intake.h"
#include "plan/weights/replicas.h"
#include "plan/weights/weights.h"
#include "sluice/inquiry.h"

/* The spill file is laid out as one more arena, after the devices'. */
enum {
    SL_SPILL_FILE = SL_MAX_DEVICES,
    SL_ARENA_COUNT
};

/* An address is `offset` bytes past one of a run's bases: none, each arena, then the imports, the
 * exports and the replicas. The base of what is in a file is its sl_extent. */
typedef struct sl_operand {
    size_t base;
    intptr_t offset;
} sl_operand;

enum {
    SL_BASE_NONE = 0,
    SL_BASE_ARENAS = 1,
    SL_BASE_PORTS = SL_BASE_ARENAS + SL_ARENA_COUNT
};

/* A call that one of our rows computes on the CPU. */
typedef struct sl_compute {
    sl_call call;
    sl_work work;
    sl_region whole; /* of the first output */
    size_t tile_count;

    /* Applied to each tile while it is in cache. Its input 0 is the call's output, and the others
     * are the step's last operands. May be NULL. */
    const sl_program *epilogue;
    const sl_tensor **epilogue_inputs;

    const sl_constant *stored;
    int64_t stored_offset;
    sl_weight_use *weights; /* only the last can go in passes, with its followers just before it */
    size_t weight_count;
} sl_compute;

typedef enum sl_step_kind {
    SL_STEP_COMPUTE,
    SL_STEP_SWEEP,  /* several computes, in bands */
    SL_STEP_USER,   /* a user's operator on the CPU */
    SL_STEP_ASYNC,  /* the same, but it ends later; always the last of its chain */
    SL_STEP_LAUNCH, /* on another device */
    SL_STEP_UPLOAD,
    SL_STEP_DOWNLOAD
} sl_step_kind;

typedef struct sl_step {
    sl_step_kind kind;
    uint32_t first_operand; /* in the plan: inputs, then outputs, then the epilogue's */
    const sl_node *node;    /* NULL for a copy of an input or a constant to an output */
    const sl_operator *user;
    union {
        sl_compute *compute;
        const sl_sweep *sweep;
        const sl_operation *operation;
        size_t bytes; /* to copy */
    };
} sl_step;

/* Steps that run back to back on one stream. Chains are numbered so that parents come first. */
typedef struct sl_chain {
    uint32_t first_step, step_count;
    uint32_t parent_count, child_count;
    uint32_t *parents, *children;
    uint32_t device;
} sl_chain;

/* Replicas are filled this much at a time, which takes far longer than asking for it. */
#define SL_LARGEST_STAGING SL_MIB

/* A value that enters or leaves a segment, row-major, in host memory or in a file. */
typedef struct sl_plan_port {
    sl_id id;
    bool in_file;
    sl_kind kind;
    sl_tensor tensor;
    const void *contents; /* of an import, if the plan holds only for these */
    size_t appends_to;    /* of an export: 1 + an import whose memory it may be, or 0 */
} sl_plan_port;

/* A value between segments, or an input. */
typedef struct sl_live {
    sl_tensor tensor;
    void *data; /* its elements, or its sl_extent if it is in a file; NULL if it is only a shape */
    bool in_file;
    sl_kind kind; /* to a plan, anything but a tensor is an empty one that no operator takes */
} sl_live;

/* How far a plan goes to save memory. None of it changes a result. */
typedef struct sl_plan_terms {
    bool compact;  /* order steps and reuse memory for a low peak, though branches overlap less */
    size_t target; /* if compact: bytes of tensors to hold at once, as nearly as it can */
    bool may_spill, may_file_outputs;
} sl_plan_terms;

typedef struct sl_plan {
    sl_arena arena; /* holds all of it */
    size_t first_node, end_node;
    bool is_last;  /* its exports are then the graph's outputs, in order */
    bool reusable; /* false if it rests on contents too large to compare, or on missing ones */

    sl_plan_terms terms;
    size_t movable_bytes; /* if compact: no target from here up would change anything */
    bool is_tightest;     /* it missed its target, so a lower one is no use */
    size_t room;          /* for its maker: the memory that it was chosen for */

    sl_plan_port *imports, *exports;
    size_t import_count, export_count;
    SL_LIST(sl_id) fallbacks; /* initializers that it holds only if the run does not override */
    sl_step *steps;           /* chain by chain; and after those, the members of sweeps */
    size_t step_count, member_count;
    sl_operand *operands;
    size_t operand_count;
    sl_chain *chains;
    size_t chain_count;
    bool ends_later; /* some chain is asynchronous, or on another device */

    size_t arena_bytes[SL_ARENA_COUNT];
    size_t scratch_bytes; /* for each seat */
    sl_intake intake;

    /* Of devices other than the CPU. */
    SL_LIST(sl_stretch) stretches;
    SL_LIST(sl_replica *) replicas;
    struct {
        size_t resident, streamed;
    } weights_on[SL_MAX_DEVICES];
    size_t staging_bytes; /* on the host, through which replicas are filled */

    size_t bytes, planning_bytes; /* what it is charged; and the most that making it was */
    const sl_node *largest;       /* the node with the most memory of its own; may be NULL */

    atomic_size_t references;
    sl_link link; /* in a cache, under its lock */
} sl_plan;

/* What planning needs besides the shapes. Immutable. */
typedef struct sl_planner {
    const sl_graph *graph;
    sl_weights *weights;
    const sl_kernels *kernels;
    sl_allocator *allocator;
    unsigned threads;
    sl_place *const *places; /* by device index */
    sl_replicas *replicas;   /* NULL if no node asks for a device */
} sl_planner;

/* Plans from `first_node` on. `live` is indexed by symbol. The result has one reference. */
sl_status sl_plan_create(const sl_planner *planner, sl_plan_terms terms, size_t first_node,
                         sl_live *const *live, sl_plan **plan);
void sl_plan_release(sl_plan *plan);

static inline size_t sl_plan_device_bytes(const sl_plan *plan, uint32_t device) {
    return plan->arena_bytes[device] + plan->weights_on[device].resident;
}

/* Whether a plan holds for these values. */
bool sl_plan_matches(const sl_plan *plan, size_t first_node, sl_live *const *live);

#endif
