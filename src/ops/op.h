/* An operator's row: everything that the rest of Sluice knows about it.
 *
 * For each node `parse` runs once. For each set of input shapes the caller runs `infer`, gives each
 * input the `layout` it asks for, then runs `arrange` and `prepare`. `run` then computes regions of
 * the first output, on many threads at once. Errors need not name the node: callers add that. */
#ifndef SL_OPS_OP_H
#define SL_OPS_OP_H

#include "kernels/kernels.h"
#include "ops/attributes.h"
#include "ops/work.h"

typedef struct sl_op sl_op;
typedef struct sl_backward sl_backward;

/* Bias, residual and clamp that fusion has folded into an SL_OP_FINISHES operator. */
typedef struct sl_fused {
    size_t bias;     /* an input with one element for each column, dense; 0 for none */
    size_t residual; /* an input laid out exactly as the output; 0 for none */
    bool clamps;
    float low, high;
} sl_fused;

/* A node at known shapes. Immutable once prepared, and shared by concurrent runs. */
typedef struct sl_call {
    const sl_op *op;
    int opset;
    const void *params; /* what `parse` wrote */
    void *state;        /* `state_size` zeroed bytes, for `infer` and `prepare` to fill */
    const sl_kernels *kernels;

    size_t input_count, output_count;
    const sl_tensor **inputs; /* NULL where an optional input is left out; see sl_input_of */
    sl_tensor **outputs;      /* NULL where an optional output is not wanted; never the first */

    /* For each input, its row-major contents if they are known before the run, else NULL. Those in
     * `shape_inputs` always are. Valid until `prepare` returns. */
    const void **known;
    sl_fused fused;
    bool feeds_products; /* only; so a subnormal result is better given as zero */

    /* Set by sl_call_infer if the row refused half-precision inputs and takes them as float32. The
     * call cannot be run as it is; see SL_OP_IN_FLOAT32. */
    bool needs_float32;
    sl_panel_format half_format; /* of the input whose packing `takes_halves`; may be float32 */
} sl_call;

/* Part of the depth of a product. Unless it is the last, a job leaves bare sums in `sums`; unless
 * it is the first, it goes on from those. Its panels hold only these layers. */
typedef struct sl_depth_pass {
    int64_t first, count;
    float *sums; /* laid out as output 0, which it may be */
} sl_depth_pass;

/* How much more a job may do, in elements, before it must ask whether to go on. */
typedef struct sl_watch {
    int64_t credit;
    bool (*has_stopped)(const void *context); /* NULL if the credit is all that there is */
    const void *context;
} sl_watch;

enum {
    SL_WATCH_INTERVAL = 1 << 18 /* a millisecond of scalar work */
};

/* One region of one run. Addresses are those of each whole tensor's element 0. */
typedef struct sl_job {
    const sl_call *call;
    const void *const *inputs;
    void *const *outputs;
    sl_region region; /* of output 0; other outputs get the parts that go with it */
    void *scratch;    /* `scratch_bytes`, aligned to a cache line, for this job alone */

    const sl_constant *stored; /* an input that has been left in its file, or NULL */
    int64_t stored_offset;     /* of its element 0 there, in elements */
    int64_t first_panel;       /* an SL_LAYOUT_PANELS input's address is that of this panel */
    const sl_depth_pass *pass; /* only for a packing that `resumes`; NULL for the whole depth */

    /* For an SL_OP_RANDOM operator: which numbers it draws. Whoever issues the call fixes this
     * once, so that every region and every replay agrees. */
    uint64_t draw;

    sl_watch *watch; /* NULL if it always runs to its end */
} sl_job;

/* For loops that no cut can keep short, such as over the terms of one result: whether to go on to
 * that many more elements. Once it is false it stays so, and the outputs will not be read. */
static inline bool sl_job_goes_on(const sl_job *job, int64_t elements) {
    sl_watch *watch = job->watch;
    if (!watch) {
        return true;
    }
    watch->credit -= elements;
    if (watch->credit >= 0) {
        return true;
    }
    bool goes_on = watch->has_stopped && !watch->has_stopped(watch->context);
    watch->credit = goes_on ? SL_WATCH_INTERVAL : -1;
    return goes_on;
}

typedef enum sl_layout {
    SL_LAYOUT_DENSE,         /* row-major without gaps */
    SL_LAYOUT_ANY,           /* any strides, zero and negative ones too */
    SL_LAYOUT_ROWS,          /* the last axis has stride 1 */
    SL_LAYOUT_COLUMNS,       /* the last axis but one has; there are two or more */
    SL_LAYOUT_CHANNELS_LAST, /* axis 1 innermost, without gaps */
    SL_LAYOUT_PANELS,        /* packed for the GEMM kernel, as `packing` says */
    SL_LAYOUT_STORED,        /* any strides; a weight is left to be read through job.stored */
    SL_LAYOUT_PICKED,        /* the same, but a weight is left only if there is no room for it */
    SL_LAYOUT_UNREAD         /* `run` does not look at its contents */
} sl_layout;

/* An input seen as matrices: batch axes, then depth axes, then one axis of columns. Panels are
 * numbered through all the matrices. */
typedef struct sl_packing {
    sl_tensor view; /* strides over the input's own elements */
    int batch_rank;

    /* The axis of output 0 that is the columns; or -1 for a vector, and `run` is always given every
     * panel. Otherwise it may be given just those that its region needs. */
    int output_axis;

    /* The axis of output 0 that the first batch axis goes with; the others follow. If it is
     * `output_axis`, the matrices lie side by side along that, as a convolution's groups do. */
    int batch_axis;
    bool resumes; /* `run` honours `job.pass`; only for one matrix */

    sl_panel_format format; /* its elements have the size of the input's */

    /* A float32 weight that its file holds in 16 bits may stay so; `call.half_format` then says
     * which. For one input at most. */
    bool takes_halves;

    /* It has the panels of another input and goes in the same passes, but its address is always
     * that of panel 0. */
    bool follows;
} sl_packing;

/* An element-wise float32 call as one kernel function. `a` and `b` are input numbers. */
typedef struct sl_formula {
    sl_function function;
    uint8_t a, b;
    float alpha, beta;
} sl_formula;

enum {
    /* Output 0 may be given the memory of an input with the same type and layout. */
    SL_OP_IN_PLACE = 1 << 0,
    /* Reads only its inputs' dimensions, so it folds whenever they are known. */
    SL_OP_SHAPE_ONLY = 1 << 1,
    /* Honours `call.fused`. Columns are the last axis; with SL_OP_CHANNELS, axis 1. */
    SL_OP_FINISHES = 1 << 2,
    SL_OP_CHANNELS = 1 << 3,
    /* Does more than its outputs show: never folded, fused or removed. */
    SL_OP_OPAQUE = 1 << 4,
    /* May depend on `job.draw`, so equal inputs need not give equal outputs: never folded or
     * shared. */
    SL_OP_RANDOM = 1 << 5,
    /* Has later outputs, such as a state after no steps, to fill even if the first is empty. Its
     * regions are then empty too. Any other row is refused such a call. */
    SL_OP_RUNS_EMPTY = 1 << 6,
    /* Output 0 is its last optional input with some entries added. If a caller gives the same
     * memory for both, only those are written. */
    SL_OP_APPENDS = 1 << 7,
    /* Its later outputs only report on the first, and no gradient passes through them. */
    SL_OP_REPORTS = 1 << 8,
    /* Also takes input 0 row-major, and only then can work in bands. A channel gives it that at any
     * limit, since the bits differ. */
    SL_OP_BANDS_ROW_MAJOR = 1 << 9,
    /* Is much faster in float32, so plans and channels widen its half-precision inputs and round
     * its outputs back. They do so anyway for a row that refuses halves as unsupported. */
    SL_OP_IN_FLOAT32 = 1 << 10,
    /* Has a body, or works on sequences or optionals. It is never called: bodies are inlined, and
     * the run carries out the rest between segments. */
    SL_OP_CONTROL = 1 << 11,
};

enum {
    SL_VARIADIC = 0xffff,
    SL_NEWEST_OPSET = 29
};

struct sl_op {
    const char *name;
    const char *domain; /* NULL for the default domain */
    int since;          /* the row serves opsets from this one until a later row takes over */
    uint16_t min_inputs, max_inputs;
    uint16_t max_outputs; /* 0 means 1 */
    uint32_t traits;
    uint32_t shape_inputs; /* a bit for each input whose contents `infer` needs */
    size_t params_size, state_size;
    const void *data; /* for functions that several rows share */

    /* Optional. `params` is zeroed. */
    sl_status (*parse)(sl_attributes *attributes, void *params);

    /* Optional; the default is input 0's. The type that `infer` gives an output if it succeeds,
     * from `params`, `opset` and the inputs' types alone. */
    sl_dtype (*type)(const sl_call *call, size_t output);

    /* Checks the inputs' types and dimensions, and sets each output's type, rank and dimensions.
     * Strides are not settled yet. The caller checks the outputs against the limits. */
    sl_status (*infer)(sl_call *call);

    /* For operators that only re-index input 0; they need nothing below. Sets one output's strides,
     * and its offset in elements. May refuse, but not when the input is dense. Not called for an
     * empty output. */
    bool (*view)(sl_call *call, size_t output, int64_t *offset);

    /* Optional: whether this call is one kernel function, which fusion may then join to others. */
    bool (*formula)(const sl_call *call, sl_formula *formula);

    /* Optional; the default is dense. */
    sl_layout (*layout)(const sl_call *call, size_t input);
    void (*packing)(const sl_call *call, size_t input, sl_packing *packing);

    /* Optional: reorders outputs' strides, without gaps. They are row-major otherwise. */
    void (*arrange)(sl_call *call);

    /* Optional. Without it the call costs one pass over its output and cannot be split. Neither
     * this nor `run` is called if the first output is empty; but see SL_OP_RUNS_EMPTY. */
    sl_status (*prepare)(sl_call *call, sl_work *work);

    /* Optional: narrows `needed`, the whole of an input, to what `region` of output 0 reads. It
     * may be empty, or lie anywhere; but it must hold the footprint of every part of `region`,
     * because a sweep lets go of whatever the rest of the output does not need. */
    void (*footprint)(const sl_call *call, size_t input, const sl_region *region,
                      sl_region *needed);

    sl_status (*run)(const sl_job *job);

    /* Optional; see gradient.h. */
    void (*gradient)(sl_backward *b);
};

/* An optional input, or NULL. */
static inline const sl_tensor *sl_input_of(const sl_call *call, size_t input) {
    return input < call->input_count ? call->inputs[input] : NULL;
}

static inline sl_tensor *sl_output_of(const sl_call *call, size_t output) {
    return output < call->output_count ? call->outputs[output] : NULL;
}

/* The rows of one source file. */
typedef struct sl_op_family {
    const sl_op *ops;
    size_t count;
} sl_op_family;

#define SL_OP_FAMILY(name, rows) const sl_op_family sl_family_##name = {rows, SL_COUNT_OF(rows)}

/* The row for an operator at an opset, or NULL. The default domain is NULL, "" or "ai.onnx". */
const sl_op *sl_op_find(const char *domain, const char *name, int opset);

/* Every family, ending with NULL. */
extern const sl_op_family *const sl_op_families[];

#endif
