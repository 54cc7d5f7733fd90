/* ScatterND and ScatterElements. A region copies its part of the data, then applies the updates
 * that fall inside it, in row-major order; so of those with one index, the last wins. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/walk.h"
#include "ops/backward/indexing.h"
#include "ops/elementwise/pointwise.h"
#include "ops/move/gather.h"

enum {
    DATA,
    INDICES,
    UPDATES,
    NO_AXIS = -1
};

typedef struct scatter_params {
    int64_t axis;
    const sl_rule *reduction; /* NULL to overwrite, or to average */
    bool averages;
} scatter_params;

typedef struct scatter_state {
    int first, depth;         /* the data's axes that one tuple of indices picks along */
    int index_rank;           /* how many of the updates' axes the indices share */
    int follows[SL_MAX_RANK]; /* the data's axis that moves with each of the updates' */
} scatter_state;

/* The terms of one element's mean. The sum is too wide to overflow. */
typedef struct tally {
    union {
        long double real;
        __int128 integer;
    };
    int64_t count;
} tally;

enum {
    /* Tallies take 2 MiB for this many elements. A larger output is still cut into few tiles,
     * because each reads the indices again. */
    TALLIED_ELEMENTS = 64 * 1024,
    MOST_TALLIED_TILES = 32
};

static sl_status scatter_nd_parse(sl_attributes *attributes, void *params) {
    static const char *const names[] = {"none", "add", "mul", "max", "min", "mean", NULL};
    static const sl_rule *const rules[] = {
        NULL, &sl_rule_add, &sl_rule_multiply, &sl_rule_maximum, &sl_rule_minimum, NULL};
    scatter_params *scatter = params;
    int choice = attributes->opset >= 16 ? sl_attribute_choice(attributes, "reduction", names) : 0;
    scatter->reduction = rules[choice];
    scatter->averages = choice > 0 && !rules[choice];
    return scatter->averages && attributes->opset < 29
               ? sl_fail(SL_CODE_FORMAT, "the reduction \"mean\" needs opset 29")
               : SL_OK;
}

static bool averages(const sl_call *call) {
    return ((const scatter_params *)call->params)->averages;
}

static sl_status scatter_elements_parse(sl_attributes *attributes, void *params) {
    ((scatter_params *)params)->axis = sl_attribute_int(attributes, "axis", 0);
    return scatter_nd_parse(attributes, params);
}

static sl_status finish_infer(sl_call *call, bool fits) {
    SL_TRY(sl_require_indices(call, INDICES));
    SL_TRY(sl_require_same_type(call, UPDATES, DATA));
    SL_TRY(averages(call) ? sl_require_types(call, DATA, SL_NUMBERS) : SL_OK);
    if (!fits) {
        return sl_fail(SL_CODE_ARGUMENT, "the indices %s and updates %s do not fit the data %s",
                       sl_tensor_text(call->inputs[INDICES]).text,
                       sl_tensor_text(call->inputs[UPDATES]).text,
                       sl_tensor_text(call->inputs[DATA]).text);
    }
    return sl_infer_same(call);
}

static sl_status scatter_elements_infer(sl_call *call) {
    scatter_state *state = call->state;
    const sl_tensor *data = call->inputs[DATA];
    const sl_tensor *updates = call->inputs[UPDATES];
    SL_TRY(
        sl_resolve_axis(((const scatter_params *)call->params)->axis, data->rank, &state->first));
    state->depth = 1;
    state->index_rank = data->rank;
    bool fits = updates->rank == data->rank && sl_tensor_same_dims(updates, call->inputs[INDICES]);
    for (int axis = 0; fits && axis < data->rank; axis++) {
        state->follows[axis] = axis == state->first ? NO_AXIS : axis;
        fits = axis == state->first || updates->dims[axis] <= data->dims[axis];
    }
    return finish_infer(call, fits);
}

static sl_status scatter_nd_infer(sl_call *call) {
    scatter_state *state = call->state;
    const sl_tensor *data = call->inputs[DATA];
    const sl_tensor *indices = call->inputs[INDICES];
    const sl_tensor *updates = call->inputs[UPDATES];
    int shared = indices->rank - 1;
    bool fits = shared >= 0 && indices->dims[shared] <= data->rank &&
                updates->rank == shared + data->rank - indices->dims[shared];
    state->index_rank = shared;
    state->depth = fits ? (int)indices->dims[shared] : 0;
    for (int axis = 0; fits && axis < updates->rank; axis++) {
        int follows = axis < shared ? NO_AXIS : axis - shared + state->depth;
        state->follows[axis] = follows;
        fits = updates->dims[axis] == (axis < shared ? indices->dims[axis] : data->dims[follows]);
    }
    return finish_infer(call, fits);
}

static void make_room_for_tallies(sl_work *work) {
    const sl_tensor *y = work->output;
    int64_t most = sl_max(TALLIED_ELEMENTS, sl_tensor_count(y) / MOST_TALLIED_TILES);
    int64_t elements = 1;
    for (int axis = y->rank - 1; axis >= 0; axis--) {
        sl_work_limit(work, axis, 1, most / elements);
        elements *= sl_work_extent(work, axis);
    }
    work->scratch_bytes = (size_t)elements * sizeof(tally);
}

/* Each cut along a picked axis reads every index again, so those are left for bands to make. */
static sl_status scatter_prepare(sl_call *call, sl_work *work) {
    const scatter_state *state = call->state;
    work->cost += SL_WIDENED_COST * (double)sl_tensor_count(call->inputs[UPDATES]);
    work->may_refuse = true;
    sl_work_divide_outer(work, ((1U << state->depth) - 1) << state->first);
    for (int axis = state->first; axis < state->first + state->depth; axis++) {
        sl_work_limit(work, axis, 1, work->output->dims[axis]);
    }
    if (averages(call)) {
        make_room_for_tallies(work);
    }
    return SL_OK;
}

static void scatter_footprint(const sl_call *call, size_t input, const sl_region *region,
                              sl_region *needed) {
    const scatter_state *state = call->state;
    const sl_tensor *tensor = call->inputs[input];
    if (input == DATA) {
        *needed = *region;
        return;
    }
    for (int axis = 0; axis < (input == INDICES ? state->index_rank : tensor->rank); axis++) {
        int follows = state->follows[axis];
        if (follows != NO_AXIS) { /* the updates may stop short of the data */
            int64_t end =
                sl_min(region->start[follows] + region->count[follows], tensor->dims[axis]);
            needed->start[axis] = sl_min(region->start[follows], end);
            needed->count[axis] = end - needed->start[axis];
        }
    }
}

/* Adds to `offset` the place that the tuple of indices at `at` picks, if the region holds it. */
static inline sl_status pick(const sl_job *job, const sl_tensor *y, int64_t at, int64_t *offset,
                             bool *inside) {
    const scatter_state *state = job->call->state;
    const sl_tensor *indices = job->call->inputs[INDICES];
    *inside = true;
    for (int i = 0; i < state->depth; i++) {
        int axis = state->first + i;
        int64_t place = i == 0 ? at : at + i * indices->strides[indices->rank - 1];
        int64_t index = sl_index_at(job->inputs[INDICES], indices->dtype, place);
        SL_TRY(sl_resolve_index(&index, y, axis));
        int64_t from_start = index - job->region.start[axis];
        *inside &= from_start >= 0 && from_start < job->region.count[axis];
        *offset += index * y->strides[axis];
    }
    return SL_OK;
}

static inline float reduce_floats(sl_function function, float a, float b) {
    switch (function) {
    case SL_ADD: return a + b;
    case SL_MULTIPLY: return a * b;
    case SL_MINIMUM: return isnan(a) ? a : a < b ? a : b;
    default: return isnan(a) ? a : a > b ? a : b;
    }
}

/* Each update is rounded to the output's type before the next, as in the definition. */
static void update(const sl_job *job, int64_t to, int64_t from, int64_t count) {
    const sl_rule *rule = ((const scatter_params *)job->call->params)->reduction;
    sl_dtype dtype = job->call->outputs[0]->dtype;
    int64_t size = (int64_t)sl_dtype_bytes(dtype);
    if (!rule) {
        memcpy((char *)job->outputs[0] + to * size,
               (const char *)job->inputs[UPDATES] + from * size, (size_t)(count * size));
        return;
    }
    if (dtype == SL_FLOAT32) {
        float *y = (float *)job->outputs[0] + to;
        const float *updates = (const float *)job->inputs[UPDATES] + from;
        if (rule == &sl_rule_add && count > 1) {
            job->call->kernels->binary(SL_ADD, y, y, 1, updates, 1, count);
            return;
        }
        for (int64_t i = 0; i < count; i++) {
            y[i] = reduce_floats(rule->function, y[i], updates[i]);
        }
        return;
    }
    bool real = sl_dtype_is_float(dtype);
    bool is_signed = sl_dtype_is_signed(dtype);
    sl_number a[SL_NUMBER_STRIP];
    sl_number b[SL_NUMBER_STRIP];
    sl_numbers_load(a, real, job->outputs[0], dtype, to, 1, count);
    sl_numbers_load(b, real, job->inputs[UPDATES], dtype, from, 1, count);
    for (int64_t i = 0; i < count; i++) {
        a[i] = real ? (sl_number){.real = rule->binary(a[i].real, b[i].real)}
                    : (sl_number){.integer = rule->integer(a[i].integer, b[i].integer, is_signed)};
    }
    sl_numbers_store(a, real, job->outputs[0], dtype, to, 1, count);
}

/* Walks the updates that can reach a region (operand 1), their indices (2) and `target` (3). */
static bool begin_updates(const sl_job *job, const sl_tensor *target, sl_walk *walk) {
    const sl_call *call = job->call;
    const scatter_state *state = call->state;
    const sl_tensor *updates = call->inputs[UPDATES];
    sl_tensor order = *updates;
    sl_tensor indices = *updates;
    sl_tensor y = *updates;
    sl_tensor_set_dense(&order);
    for (int axis = 0; axis < updates->rank; axis++) {
        int follows = state->follows[axis];
        indices.strides[axis] = axis < state->index_rank ? call->inputs[INDICES]->strides[axis] : 0;
        y.strides[axis] = follows == NO_AXIS ? 0 : target->strides[follows];
    }
    sl_region region = sl_region_whole(updates);
    scatter_footprint(call, UPDATES, &job->region, &region);
    return sl_walk_begin(walk, &region, (const sl_tensor *[]){&order, updates, &indices, &y}, 4);
}

typedef void update_function(const sl_job *job, int64_t to, int64_t from, int64_t count);

/* `target` has the output's dimensions, and `visit` is given offsets in it less `first`. */
static inline sl_status visit_updates(const sl_job *job, const sl_tensor *target, int64_t first,
                                      update_function *visit) {
    sl_walk walk;
    for (bool more = begin_updates(job, target, &walk); more; more = sl_walk_next(&walk)) {
        bool is_slice = walk.step[1] == 1 && walk.step[2] == 0 && walk.step[3] == 1;
        int64_t most = is_slice ? SL_NUMBER_STRIP : 1;
        for (int64_t i = 0; i < walk.length; i += most) {
            int64_t to = walk.offset[3] + i * walk.step[3] - first;
            bool inside = false;
            if (!sl_job_goes_on(job, most)) {
                return SL_OK;
            }
            SL_TRY(pick(job, target, walk.offset[2] + i * walk.step[2], &to, &inside));
            if (inside) {
                visit(job, to, walk.offset[1] + i * walk.step[1], sl_min(most, walk.length - i));
            }
        }
    }
    return SL_OK;
}

/* Updates that each have one index of their own, and fall inside the region. */
typedef struct hits {
    int64_t to[SL_NUMBER_STRIP], from[SL_NUMBER_STRIP];
    int64_t count;
} hits;

/* Among a strip of a walk's row, from `first` on. */
static sl_status find_hits(const sl_job *job, const sl_walk *walk, int64_t first,
                           hits *restrict found) {
    const sl_tensor *y = job->call->outputs[0];
    int axis = ((const scatter_state *)job->call->state)->first;
    const void *indices = job->inputs[INDICES];
    sl_dtype index_type = job->call->inputs[INDICES]->dtype;
    uint64_t start = (uint64_t)job->region.start[axis];
    uint64_t extent = (uint64_t)job->region.count[axis];
    int64_t count = 0;
    for (int64_t i = first; i < sl_min(first + SL_NUMBER_STRIP, walk->length); i++) {
        int64_t index = sl_index_at(indices, index_type, walk->offset[2] + i * walk->step[2]);
        if ((uint64_t)index >= (uint64_t)y->dims[axis]) {
            SL_TRY(sl_resolve_index(&index, y, axis));
        }
        found->to[count] = walk->offset[3] + i * walk->step[3] + index * y->strides[axis];
        found->from[count] = walk->offset[1] + i * walk->step[1];
        count += (uint64_t)index - start < extent;
    }
    found->count = count;
    return SL_OK;
}

/* Integers wrap, so their sign does not matter. */
#define FOR_HITS(type, statement)                            \
    for (int64_t i = 0; i < found->count; i++) {             \
        __typeof__(type) *y = (type *)output + found->to[i]; \
        type term = ((const type *)updates)[found->from[i]]; \
        statement;                                           \
    }

static void apply_hits(const sl_job *job, const hits *found) {
    const sl_rule *rule = ((const scatter_params *)job->call->params)->reduction;
    sl_dtype dtype = job->call->outputs[0]->dtype;
    size_t size = sl_dtype_bytes(dtype);
    void *output = job->outputs[0];
    const void *updates = job->inputs[UPDATES];
    bool counts = rule == &sl_rule_add && !sl_dtype_is_float(dtype);
    if (rule && dtype == SL_FLOAT32) {
        FOR_HITS(float, *y = reduce_floats(rule->function, *y, term))
    } else if (size == sizeof(uint32_t) && (!rule || counts)) {
        FOR_HITS(uint32_t, *y = counts ? *y + term : term)
    } else if (size == sizeof(uint64_t) && (!rule || counts)) {
        FOR_HITS(uint64_t, *y = counts ? *y + term : term)
    } else {
        for (int64_t i = 0; i < found->count; i++) {
            update(job, found->to[i], found->from[i], 1);
        }
    }
}

static sl_status apply_updates(const sl_job *job) {
    const sl_tensor *y = job->call->outputs[0];
    sl_walk walk;
    if (!begin_updates(job, y, &walk) || walk.step[2] == 0 ||
        ((const scatter_state *)job->call->state)->depth != 1) {
        return visit_updates(job, y, 0, update);
    }
    hits found;
    do {
        for (int64_t first = 0; first < walk.length; first += SL_NUMBER_STRIP) {
            if (!sl_job_goes_on(job, sl_min(SL_NUMBER_STRIP, walk.length))) {
                return SL_OK;
            }
            SL_TRY(find_hits(job, &walk, first, &found));
            apply_hits(job, &found);
        }
    } while (sl_walk_next(&walk));
    return SL_OK;
}

static void add_terms(tally *tallies, const void *data, sl_dtype dtype, int64_t from,
                      int64_t count) {
    bool real = sl_dtype_is_float(dtype);
    bool is_signed = sl_dtype_is_signed(dtype);
    sl_number terms[SL_NUMBER_STRIP];
    sl_numbers_load(terms, real, data, dtype, from, 1, count);
    for (int64_t i = 0; i < count; i++) {
        if (real) {
            tallies[i].real += terms[i].real;
        } else {
            tallies[i].integer +=
                is_signed ? (__int128)(int64_t)terms[i].integer : terms[i].integer;
        }
        tallies[i].count++;
    }
}

static void count_update(const sl_job *job, int64_t to, int64_t from, int64_t count) {
    add_terms((tally *)job->scratch + to, job->inputs[UPDATES], job->call->outputs[0]->dtype, from,
              count);
}

/* The data is one more term. Integers are rounded down. */
static void store_mean(const sl_job *job, tally *terms, int64_t offset) {
    sl_dtype dtype = job->call->outputs[0]->dtype;
    bool real = sl_dtype_is_float(dtype);
    add_terms(terms, job->outputs[0], dtype, offset, 1);
    sl_number mean;
    if (real) {
        mean.real = (double)(terms->real / (long double)terms->count);
    } else {
        mean.integer =
            (uint64_t)(terms->integer / terms->count - (terms->integer % terms->count < 0));
    }
    sl_numbers_store(&mean, real, job->outputs[0], dtype, offset, 1, 1);
}

static sl_status average(const sl_job *job) {
    const sl_tensor *y = job->call->outputs[0];
    sl_tensor target = *y; /* the region's tallies, without gaps */
    int64_t count = 1;
    for (int axis = y->rank - 1; axis >= 0; axis--) {
        target.strides[axis] = count;
        count *= job->region.count[axis];
    }
    int64_t first = sl_region_offset(&job->region, &target);
    tally *tallies = memset(job->scratch, 0, (size_t)count * sizeof(tally));
    SL_TRY(visit_updates(job, &target, first, count_update));
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, (const sl_tensor *[]){y, &target}, 2); more;
         more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            tally *terms = &tallies[walk.offset[1] + i * walk.step[1] - first];
            if (terms->count > 0) {
                store_mean(job, terms, walk.offset[0] + i * walk.step[0]);
            }
        }
    }
    return SL_OK;
}

static sl_status scatter_run(const sl_job *job) {
    const sl_call *call = job->call;
    sl_copy_region(call->kernels, &job->region, call->outputs[0], job->outputs[0],
                   call->inputs[DATA], job->inputs[DATA]);
    return averages(call) ? average(job) : apply_updates(job);
}

static void scatter_gradient(sl_backward *b) {
    const scatter_params *params = b->call->params;
    sl_scatter_gradient(b, &(sl_scattering){.by_tuples = b->call->op->infer == scatter_nd_infer,
                                            .axis = ((const scatter_state *)b->call->state)->first,
                                            .reduction = params->reduction,
                                            .averages = params->averages});
}

#define SCATTERS(op_name, first_opset)                                                   \
    .name = (op_name), .since = (first_opset), .min_inputs = 3, .max_inputs = 3,         \
    .params_size = sizeof(scatter_params), .state_size = sizeof(scatter_state),          \
    .layout = sl_layout_any, .prepare = scatter_prepare, .footprint = scatter_footprint, \
    .run = scatter_run, .gradient = scatter_gradient

static const sl_op rows[] = {
    {SCATTERS("Scatter", 9), .parse = scatter_elements_parse, .infer = scatter_elements_infer},
    {SCATTERS("ScatterElements", 11), .parse = scatter_elements_parse,
     .infer = scatter_elements_infer},
    {SCATTERS("ScatterND", 11), .parse = scatter_nd_parse, .infer = scatter_nd_infer},
};

SL_OP_FAMILY(scatter, rows);
