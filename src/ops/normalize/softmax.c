/* Softmax, LogSoftmax and Hardmax, along one axis or (before opset 13) over everything from that
 * axis on; and LpNormalization, which is another function of a whole row. */
#include "ops/normalize/softmax.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/subnormals.h"
#include "base/walk.h"
#include "ops/backward/reduce.h"
#include "ops/backward/softmax.h"
#include "ops/elementwise/pointwise.h"

enum {
    MANY_ROWS = 64, /* a few vectors of them */
    /* Rows that are not contiguous are copied together: a cache line of them, or 32 KiB. */
    COPIED_ROWS = 16,
    COPIED_ELEMENTS = 8192
};

typedef void row_function(sl_number *row, int64_t count);

typedef struct softmax_params {
    row_function *function;
    int64_t axis;
    bool flattens;
} softmax_params;

typedef struct softmax_state {
    int first, end;      /* the axes that make one row */
    int64_t copied_rows; /* that the scratch holds */
} softmax_state;

/* The first of the largest, or the first NaN. */
static int64_t find_largest(const sl_number *row, int64_t count) {
    int64_t best = 0;
    for (int64_t i = 1; i < count && !isnan(row[best].real); i++) {
        best = row[i].real <= row[best].real ? best : i;
    }
    return best;
}

/* The largest term, 1, is kept out of the sum, where it would round away the small ones. */
static void log_softmax(sl_number *row, int64_t count) {
    int64_t best = find_largest(row, count);
    double largest = row[best].real;
    double rest = 0;
    for (int64_t i = 0; i < count; i++) {
        row[i].real -= largest;
        rest += i == best ? row[i].real : exp(row[i].real); /* 0, or NaN for an infinity */
    }
    double logarithm = log1p(rest);
    for (int64_t i = 0; i < count; i++) {
        row[i].real -= logarithm;
    }
}

static void divide_row(sl_number *row, int64_t count, double divisor) {
    for (int64_t i = 0; i < count; i++) {
        row[i].real = divisor == 0 ? 0 : row[i].real / divisor;
    }
}

static void divide_by_magnitudes(sl_number *row, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += fabs(row[i].real);
    }
    divide_row(row, count, sum);
}

static void divide_by_length(sl_number *row, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += row[i].real * row[i].real;
    }
    divide_row(row, count, sqrt(sum));
}

static void softmax(sl_number *row, int64_t count) {
    double largest = row[find_largest(row, count)].real;
    for (int64_t i = 0; i < count; i++) {
        row[i].real = exp(row[i].real - largest);
    }
    divide_by_magnitudes(row, count);
}

static void hardmax(sl_number *row, int64_t count) {
    int64_t best = find_largest(row, count);
    for (int64_t i = 0; i < count; i++) {
        row[i].real = i == best;
    }
}

static sl_status choose(sl_attributes *attributes, softmax_params *params, row_function *function) {
    bool flattens = attributes->opset < 13;
    *params = (softmax_params){function, sl_attribute_int(attributes, "axis", flattens ? 1 : -1),
                               flattens};
    return SL_OK;
}

static sl_status softmax_parse(sl_attributes *attributes, void *params) {
    return choose(attributes, params, softmax);
}

static sl_status log_softmax_parse(sl_attributes *attributes, void *params) {
    return choose(attributes, params, log_softmax);
}

static sl_status hardmax_parse(sl_attributes *attributes, void *params) {
    return choose(attributes, params, hardmax);
}

static sl_status lp_parse(sl_attributes *attributes, void *params) {
    int64_t p = sl_attribute_int(attributes, "p", 2);
    if (p != 1 && p != 2) {
        return sl_fail(SL_CODE_FORMAT, "p is %" PRId64 "; it must be 1 or 2", p);
    }
    *(softmax_params *)params =
        (softmax_params){.function = p == 1 ? divide_by_magnitudes : divide_by_length,
                         .axis = sl_attribute_int(attributes, "axis", -1)};
    return SL_OK;
}

static sl_status softmax_infer(sl_call *call) {
    const softmax_params *params = call->params;
    softmax_state *state = call->state;
    SL_TRY(sl_require_types(call, 0, SL_FLOATS));
    SL_TRY(sl_resolve_axis(params->axis, call->inputs[0]->rank, &state->first));
    state->end = params->flattens ? call->inputs[0]->rank : state->first + 1;
    return sl_infer_same(call);
}

static bool computes(const sl_call *call, row_function *function) {
    return ((const softmax_params *)call->params)->function == function;
}

static void lp_gradient(sl_backward *b) {
    sl_unit_length_gradient(b, ((const softmax_state *)b->call->state)->first,
                            computes(b->call, divide_by_magnitudes) ? 1 : 2);
}

static bool has_kernel(const sl_call *call) {
    return call->outputs[0]->dtype == SL_FLOAT32;
}

bool sl_is_softmax_of_rows(const sl_call *call) {
    const softmax_state *state = call->state;
    return call->op->infer == softmax_infer && computes(call, softmax) && has_kernel(call) &&
           state->first == call->outputs[0]->rank - 1;
}

static sl_layout softmax_layout(const sl_call *call, size_t input) {
    (void)input;
    const softmax_state *state = call->state;
    return state->end - state->first > 1 ? SL_LAYOUT_DENSE : SL_LAYOUT_ANY;
}

static sl_status softmax_prepare(sl_call *call, sl_work *work) {
    softmax_state *state = call->state;
    const sl_tensor *y = call->outputs[0];
    if (has_kernel(call)) {
        int64_t length = sl_max(y->dims[state->first], 1);
        state->copied_rows =
            y->strides[state->first] == 1 ? 1 : sl_clamp(COPIED_ELEMENTS / length, 1, COPIED_ROWS);
        work->cost = 4 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(y);
        work->scratch_bytes = (size_t)(state->copied_rows * length) * sizeof(float);
    } else {
        work->cost = 2 * SL_WIDENED_COST * (double)sl_tensor_count(y);
        work->scratch_bytes =
            (size_t)sl_tensor_span(y, state->first, state->end) * sizeof(sl_number);
    }
    sl_work_divide_outer(work, (1U << state->end) - (1U << state->first));
    return SL_OK;
}

/* Where one row lies, in elements. */
typedef struct row_place {
    int64_t count, y, y_step, x, x_step;
} row_place;

static sl_logits logits_for(const sl_job *job, row_place at) {
    return (sl_logits){.count = 1,
                       .length = at.count,
                       .x = (const float *)job->inputs[0] + at.x,
                       .y = (float *)job->outputs[0] + at.y,
                       .scale = 1,
                       .takes_logarithm = computes(job->call, log_softmax)};
}

static void mark_largest(const sl_kernels *kernels, float *y, const float *x, int64_t count) {
    float largest = (float)kernels->fold_row(SL_FOLD_GREATEST, x, count);
    int64_t best = 0;
    while (best < count - 1 && x[best] != largest && !isnan(x[best])) {
        best++;
    }
    memset(y, 0, (size_t)count * sizeof *y);
    y[best] = 1;
}

static void divide_by_norm(const sl_kernels *kernels, sl_fold fold, float *y, const float *x,
                           int64_t count) {
    double total = kernels->fold_row(fold, x, count);
    double norm = fold == SL_FOLD_SQUARES ? sqrt(total) : total;
    if (norm >= FLT_MIN && norm <= FLT_MAX) {
        kernels->binary(SL_DIVIDE, y, x, 1, &(float){(float)norm}, 0, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        y[i] = norm == 0 ? 0 : (float)(x[i] / norm);
    }
}

static void apply_by_kernel(const sl_call *call, const sl_logits *rows) {
    if (computes(call, softmax) || computes(call, log_softmax)) {
        call->kernels->softmax_rows(rows);
        return;
    }
    sl_fold fold = computes(call, divide_by_length) ? SL_FOLD_SQUARES : SL_FOLD_MAGNITUDES;
    for (int64_t i = 0; i < rows->count; i++) {
        float *y = rows->y + i * rows->y_stride;
        const float *x = rows->x + i * rows->x_stride;
        if (computes(call, hardmax)) {
            mark_largest(call->kernels, y, x, rows->length);
        } else {
            divide_by_norm(call->kernels, fold, y, x, rows->length);
        }
    }
}

/* For rows that are not contiguous. If there are several, they are neighbours. */
static void apply_to_copies(const sl_job *job, row_place at, int64_t count) {
    const sl_kernels *kernels = job->call->kernels;
    const sl_logits given = logits_for(job, at);
    sl_logits copy = given;
    copy.count = count;
    copy.x = copy.y = job->scratch;
    copy.x_stride = copy.y_stride = at.count;
    kernels->transpose(copy.y, at.count, given.x, at.x_step, at.count, count);
    apply_by_kernel(job->call, &copy);
    kernels->transpose(given.y, at.y_step, copy.y, at.count, count, at.count);
}

static void apply_widened(const sl_job *job, row_place at) {
    const softmax_params *params = job->call->params;
    sl_dtype dtype = job->call->outputs[0]->dtype;
    sl_numbers_load(job->scratch, true, job->inputs[0], dtype, at.x, at.x_step, at.count);
    params->function(job->scratch, at.count);
    sl_numbers_store(job->scratch, true, job->outputs[0], dtype, at.y, at.y_step, at.count);
}

/* By the whole shape, not the job's, so that the bits do not depend on the cuts. */
static bool has_many_short_rows(const sl_call *call, int64_t length) {
    return has_kernel(call) && computes(call, softmax) && length <= SL_SHORT_ROW &&
           sl_tensor_count(call->outputs[0]) >= MANY_ROWS * length;
}

/* The rows of a walk's innermost loop, the first of which is `at`. */
static void apply_along(const sl_job *job, row_place at, const sl_walk *walk) {
    const sl_call *call = job->call;
    if (has_many_short_rows(call, at.count)) {
        call->kernels->short_softmax(&(sl_short_rows){.count = walk->length,
                                                      .length = at.count,
                                                      .x = (const float *)job->inputs[0] + at.x,
                                                      .x_stride = walk->step[1],
                                                      .x_step = at.x_step,
                                                      .y = (float *)job->outputs[0] + at.y,
                                                      .y_stride = walk->step[0],
                                                      .y_step = at.y_step});
    } else if (has_kernel(call) && at.x_step == 1 && at.y_step == 1) {
        sl_logits rows = logits_for(job, at);
        rows.count = walk->length;
        rows.x_stride = walk->step[1];
        rows.y_stride = walk->step[0];
        apply_by_kernel(call, &rows);
    } else if (has_kernel(call)) {
        int64_t most = walk->step[0] == 1 && walk->step[1] == 1
                           ? ((const softmax_state *)call->state)->copied_rows
                           : 1;
        for (int64_t i = 0; i < walk->length; i += most) {
            apply_to_copies(job, at, sl_min(most, walk->length - i));
            at.y += most * walk->step[0];
            at.x += most * walk->step[1];
        }
    } else {
        for (int64_t i = 0; i < walk->length; i++, at.y += walk->step[0], at.x += walk->step[1]) {
            apply_widened(job, at);
        }
    }
}

static void apply_to_rows(const sl_job *job) {
    const sl_call *call = job->call;
    const softmax_state *state = call->state;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[0]};
    bool one_axis = state->end - state->first == 1;
    row_place at = {.count = sl_tensor_span(tensors[0], state->first, state->end),
                    .y_step = one_axis ? tensors[0]->strides[state->first] : 1,
                    .x_step = one_axis ? tensors[1]->strides[state->first] : 1};
    sl_region rows = job->region;
    for (int axis = state->first; axis < state->end; axis++) {
        rows.count[axis] = 1;
    }
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &rows, tensors, 2); more; more = sl_walk_next(&walk)) {
        at.y = walk.offset[0];
        at.x = walk.offset[1];
        apply_along(job, at, &walk);
    }
}

static sl_status softmax_run(const sl_job *job) {
    if (job->call->feeds_products) {
        unsigned before = sl_subnormals_flush();
        apply_to_rows(job);
        sl_subnormals_restore(before);
    } else {
        apply_to_rows(job);
    }
    return SL_OK;
}

static void softmax_gradient(sl_backward *b) {
    const softmax_state *state = b->call->state;
    sl_give(b, 0,
            sl_ref_softmax_gradient(b, computes(b->call, log_softmax), sl_saved_output(b, 0),
                                    sl_seed(b, 0), state->first, state->end));
}

#define ROW_WISE(op_name)                                                                  \
    .name = (op_name), .since = 1, .min_inputs = 1, .max_inputs = 1,                       \
    .traits = SL_OP_IN_PLACE | SL_OP_IN_FLOAT32, .params_size = sizeof(softmax_params),    \
    .state_size = sizeof(softmax_state), .infer = softmax_infer, .layout = softmax_layout, \
    .arrange = sl_arrange_like_input, .prepare = softmax_prepare,                          \
    .footprint = sl_footprint_pointwise, .run = softmax_run

static const sl_op rows[] = {
    {ROW_WISE("Softmax"), .parse = softmax_parse, .gradient = softmax_gradient},
    {ROW_WISE("LogSoftmax"), .parse = log_softmax_parse, .gradient = softmax_gradient},
    {ROW_WISE("Hardmax"), .parse = hardmax_parse},
    {ROW_WISE("LpNormalization"), .parse = lp_parse, .gradient = lp_gradient},
};

SL_OP_FAMILY(softmax, rows);
