/* Spread, which adds each place along an axis into the places that it was taken from. Every result
 * takes its terms in the order of the axis, so regions cannot change it. */
#include "ops/backward/spread.h"

#include "base/walk.h"
#include "ops/operands.h"
#include "ops/support.h"
#include "ops/vision/resample.h"

enum {
    SOURCE,
    PLACES,
    WEIGHTS
};

enum {
    /* Lines that are taken together when each has cache lines of its own; they stay in L1. */
    SCATTERED_LINES = 16,
    TABLE_STACK_BYTES = 2048
};

typedef struct spread_params {
    int64_t axis, length;
} spread_params;

static sl_status spread_parse(sl_attributes *attributes, void *params) {
    spread_params *spread = params;
    spread->axis = sl_attribute_int(attributes, "axis", 0);
    spread->length = sl_attribute_int(attributes, "length", -1);
    return spread->length >= 0
               ? SL_OK
               : sl_fail(SL_CODE_FORMAT, "attribute \"length\" must be given, and not negative");
}

/* The state is the axis. */
static int axis_of(const sl_call *call) {
    return *(const int *)call->state;
}

static int64_t taps_of(const sl_call *call) {
    return sl_input_of(call, WEIGHTS) ? call->inputs[WEIGHTS]->dims[1] : 1;
}

static sl_status spread_infer(sl_call *call) {
    const spread_params *params = call->params;
    const sl_tensor *x = call->inputs[SOURCE];
    const sl_tensor *places = call->inputs[PLACES];
    const sl_tensor *weights = sl_input_of(call, WEIGHTS);
    if (x->dtype != SL_FLOAT32 && x->dtype != SL_FLOAT64) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the input is %s; it must be float32 or float64",
                       sl_tensor_text(x).text);
    }
    SL_TRY(sl_resolve_axis(params->axis, x->rank, call->state));
    int64_t count = x->dims[axis_of(call)];
    if (places->dtype != SL_INT64 || places->rank != 1 || places->dims[0] != count ||
        (weights &&
         (weights->dtype != SL_FLOAT32 || weights->rank != 2 || weights->dims[0] != count))) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "axis %d of %s needs an int64 place for each of its own, and may have a "
                       "row of float32 weights for each",
                       axis_of(call), sl_tensor_text(x).text);
    }
    *call->outputs[0] = *x;
    call->outputs[0]->dims[axis_of(call)] = params->length;
    return SL_OK;
}

static sl_layout spread_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == SOURCE ? SL_LAYOUT_ANY : SL_LAYOUT_DENSE;
}

static sl_status spread_prepare(sl_call *call, sl_work *work) {
    work->cost += 2 * SL_COST_PER_ELEMENT * (double)taps_of(call) *
                  (double)sl_tensor_count(call->inputs[SOURCE]);
    sl_work_divide_outer(work, 1U << axis_of(call));
    return SL_OK;
}

static void spread_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    for (int axis = 0; input == SOURCE && axis < call->outputs[0]->rank; axis++) {
        if (axis != axis_of(call)) {
            needed->start[axis] = region->start[axis];
            needed->count[axis] = region->count[axis];
        }
    }
}

/* `count` elements of the output and of the source, side by side across the axis. */
typedef struct run {
    int64_t to, from, to_step, from_step, count;
} run;

#define ADD_RUN(type, to_step, from_step)                          \
    for (int64_t i = 0; i < at.count; i++) {                       \
        ((type *)y)[at.to + i * (to_step)] +=                      \
            weight * ((const type *)x)[at.from + i * (from_step)]; \
    }

static inline void add_run(void *restrict y, const void *restrict x, bool is_wide, run at,
                           float weight) {
    if (is_wide) {
        ADD_RUN(double, at.to_step, at.from_step)
    } else if (at.to_step == 1 && at.from_step == 1) {
        ADD_RUN(float, 1, 1)
    } else {
        ADD_RUN(float, at.to_step, at.from_step)
    }
}

static void spread_lines(const sl_job *job, run lines) {
    const sl_call *call = job->call;
    const sl_tensor *x = call->inputs[SOURCE];
    const sl_tensor *y = call->outputs[0];
    const int64_t *places = job->inputs[PLACES];
    const float *weights = sl_input_of(call, WEIGHTS) ? job->inputs[WEIGHTS] : NULL;
    int axis = axis_of(call);
    int64_t taps = taps_of(call);
    for (int64_t j = 0; j < x->dims[axis]; j++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            float weight = weights ? weights[j * taps + tap] : 1;
            uint64_t place = (uint64_t)places[j] + (uint64_t)tap;
            if (weight != 0 && place < (uint64_t)y->dims[axis]) {
                run at = lines;
                at.to += (int64_t)place * y->strides[axis];
                at.from += j * x->strides[axis];
                add_run(job->outputs[0], job->inputs[SOURCE], x->dtype == SL_FLOAT64, at, weight);
            }
        }
    }
}

static sl_status spread_run(const sl_job *job) {
    static const sl_element zero = {.bits64 = 0};
    const sl_call *call = job->call;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[SOURCE]};
    sl_fill_region(call->kernels, &job->region, tensors[0], job->outputs[0], &zero);
    sl_region lines = job->region;
    lines.count[axis_of(call)] = 1;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &lines, tensors, 2); more; more = sl_walk_next(&walk)) {
        int64_t most = walk.step[0] == 1 ? walk.length : SCATTERED_LINES;
        for (int64_t first = 0; first < walk.length; first += most) {
            spread_lines(job, (run){walk.offset[0] + first * walk.step[0],
                                    walk.offset[1] + first * walk.step[1], walk.step[0],
                                    walk.step[1], sl_min(most, walk.length - first)});
        }
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "Spread",
    .domain = SL_TRAINING_DOMAIN,
    .since = 1,
    .min_inputs = 2,
    .max_inputs = 3,
    .params_size = sizeof(spread_params),
    .state_size = sizeof(int),
    .parse = spread_parse,
    .infer = spread_infer,
    .layout = spread_layout,
    .arrange = sl_arrange_like_input,
    .prepare = spread_prepare,
    .footprint = spread_footprint,
    .run = spread_run,
}};

SL_OP_FAMILY(spread, rows);

sl_ref sl_ref_spread(sl_backward *b, sl_ref x, int axis, int64_t length, sl_ref places,
                     sl_ref weights) {
    return SL_ISSUE_WITH(b, "Spread", .domain = SL_TRAINING_DOMAIN, SL_REFS(x, places, weights),
                         SL_SPECS(sl_int_spec("axis", axis), sl_int_spec("length", length)));
}

static sl_ref put_table(sl_backward *b, sl_dtype dtype, int rank, const int64_t *dims,
                        const void *elements) {
    sl_tensor table;
    sl_backward_fail(b, sl_tensor_make(dtype, rank, dims, &table));
    return b->error ? 0 : b->emitter->put(b, &table, elements);
}

/* Spreads by the very windows that the axis was sampled with. */
static sl_ref unsample(sl_backward *b, sl_ref dy, int axis) {
    const sl_resample *state = b->call->state;
    const sl_sampled_axis *sampled = &state->axes[axis];
    bool blends = state->sampling.filter != SL_FILTER_NEAREST;
    int64_t taps = blends ? sl_sampling_most_inputs(&state->sampling, sampled, 1) : 1;
    size_t count = (size_t)sampled->output;
    int64_t *places = NULL;
    float *weights = NULL;
    SL_STACK_ARENA(arena, TABLE_STACK_BYTES);
    sl_backward_fail(b, sl_arena_allocate(&arena, count, sizeof *places, (void *)&places));
    sl_backward_fail(
        b, sl_arena_allocate(&arena, count, (size_t)taps * sizeof *weights, (void *)&weights));
    for (int64_t j = 0; places && weights && j < sampled->output; j++) {
        float *own = weights + j * taps;
        sl_range window = sl_sampling_window(&state->sampling, sampled, j, own);
        places[j] = window.first;
        for (int64_t tap = 0; tap < taps; tap++) {
            own[tap] = tap >= window.count ? 0 : blends ? own[tap] : 1;
        }
    }
    const int64_t dims[] = {sampled->output, taps};
    sl_ref place_table = put_table(b, SL_INT64, 1, dims, places);
    sl_ref weight_table = put_table(b, SL_FLOAT32, 2, dims, weights);
    sl_arena_clear(&arena);
    return sl_ref_spread(b, dy, axis, sampled->input, place_table, weight_table);
}

void sl_resample_gradient(sl_backward *b) {
    const sl_resample *state = b->call->state;
    const sl_tensor *y = b->call->outputs[0];
    sl_ref dx = sl_tensor_count(y) > 0 ? sl_seed(b, 0) : 0;
    for (int axis = 0; dx && axis < y->rank; axis++) {
        dx = state->axes[axis].resized ? unsample(b, dx, axis) : dx;
    }
    sl_give(b, 0, dx);
}
