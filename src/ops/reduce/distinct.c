/* Finds the distinct slices of a tensor by sorting them. All NaNs are one value, the largest. */
#include <string.h>

#include "base/walk.h"
#include "ops/reduce/ranking.h"
#include "ops/reduce/selection.h"
#include "ops/shapes.h"

enum {
    TOTAL,
    FIRSTS,
    INVERSE,
    COUNTS
};

typedef struct distinct_params {
    int64_t axis;
    bool sorted; /* by value, as opposed to by first appearance */
} distinct_params;

/* A job's scratch. Every array but the keys has an element for each slice. */
typedef struct slices {
    int64_t count, size;
    uint64_t *keys; /* `size` for each slice */
    int64_t *order, *spare;
} slices;

static sl_status distinct_parse(sl_attributes *attributes, void *params) {
    *(distinct_params *)params = (distinct_params){sl_attribute_int(attributes, "axis", 0),
                                                   sl_attribute_int(attributes, "sorted", 1) != 0};
    return SL_OK;
}

/* The state is the axis. */
static int axis_of(const sl_call *call) {
    return *(const int *)call->state;
}

static sl_status distinct_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    SL_TRY(sl_resolve_axis(((const distinct_params *)call->params)->axis, x->rank, call->state));
    for (size_t i = 0; i < call->output_count; i++) {
        int64_t length = i == TOTAL ? 1 : x->dims[axis_of(call)];
        if (call->outputs[i]) {
            SL_TRY(sl_tensor_make(SL_INT64, 1, &length, call->outputs[i]));
        }
    }
    return SL_OK;
}

static sl_status distinct_prepare(sl_call *call, sl_work *work) {
    int64_t elements = sl_tensor_count(call->inputs[0]);
    work->cost = 16 * SL_WIDENED_COST * (double)elements;
    work->scratch_bytes =
        (size_t)(elements + 2 * call->inputs[0]->dims[axis_of(call)]) * sizeof(int64_t);
    return SL_OK;
}

static void make_keys(const sl_job *job, const slices *all) {
    const sl_tensor *x = job->call->inputs[0];
    int order[SL_MAX_RANK] = {axis_of(job->call)};
    for (int i = 1; i < x->rank; i++) {
        order[i] = i - (i <= order[0]);
    }
    sl_tensor keys = *x;
    sl_tensor_set_order(&keys, order);
    bool real = sl_dtype_is_float(x->dtype);
    bool is_signed = sl_dtype_is_signed(x->dtype);
    sl_region whole = sl_region_whole(x);
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &whole, (const sl_tensor *[]){&keys, x}, 2); more;
         more = sl_walk_next(&walk)) {
        sl_number *row = (sl_number *)all->keys + walk.offset[0];
        sl_numbers_load(row, real, job->inputs[0], x->dtype, walk.offset[1], walk.step[1],
                        walk.length);
        for (int64_t i = 0; i < walk.length; i++) {
            row[i].integer = sl_rank_key(row[i], real, is_signed);
        }
    }
}

static bool is_less(const slices *all, int64_t a, int64_t b) {
    for (int64_t i = 0; i < all->size; i++) {
        if (all->keys[a * all->size + i] != all->keys[b * all->size + i]) {
            return all->keys[a * all->size + i] < all->keys[b * all->size + i];
        }
    }
    return false;
}

/* By merging, so equal slices stay in their order. */
static void sort(slices *all) {
    for (int64_t i = 0; i < all->count; i++) {
        all->order[i] = i;
    }
    for (int64_t run = 1; run < all->count; run *= 2) {
        int64_t *from = all->order;
        for (int64_t first = 0; first < all->count; first += 2 * run) {
            int64_t middle = sl_min(first + run, all->count);
            int64_t end = sl_min(middle + run, all->count);
            for (int64_t at = first, a = first, b = middle; at < end; at++) {
                bool takes_b = a == middle || (b < end && is_less(all, from[b], from[a]));
                all->spare[at] = from[takes_b ? b++ : a++];
            }
        }
        all->order = all->spare;
        all->spare = from;
    }
}

/* Leaves in `spare`, for each slice, the first that equals it. */
static void find_leaders(const slices *all) {
    int64_t leader = 0;
    for (int64_t i = 0; i < all->count; i++) {
        leader = i == 0 || is_less(all, leader, all->order[i]) ? all->order[i] : leader;
        all->spare[all->order[i]] = leader;
    }
}

/* A list of zeros, or NULL if it is not wanted. */
static int64_t *cleared(const sl_job *job, size_t output) {
    const sl_tensor *tensor = sl_output_of(job->call, output);
    return tensor ? memset(job->outputs[output], 0, sl_tensor_bytes(tensor)) : NULL;
}

/* In either order a leader comes before its equals, so its number can take its place. */
static void number_slices(const sl_job *job, const slices *all) {
    bool sorted = ((const distinct_params *)job->call->params)->sorted;
    int64_t *firsts = cleared(job, FIRSTS);
    int64_t *inverse = cleared(job, INVERSE);
    int64_t *counts = cleared(job, COUNTS);
    int64_t total = 0;
    for (int64_t i = 0; i < all->count; i++) {
        int64_t slice = sorted ? all->order[i] : i;
        int64_t leader = all->spare[slice];
        int64_t number = all->spare[slice] = leader == slice ? total++ : all->spare[leader];
        if (firsts) {
            firsts[number] = leader;
        }
        if (inverse) {
            inverse[slice] = number;
        }
        if (counts) {
            counts[number]++;
        }
    }
    *(int64_t *)job->outputs[TOTAL] = total;
}

static sl_status distinct_run(const sl_job *job) {
    const sl_tensor *x = job->call->inputs[0];
    slices all = {.count = x->dims[axis_of(job->call)], .keys = job->scratch};
    if (all.count <= 0) {
        *(int64_t *)job->outputs[TOTAL] = 0;
        return SL_OK;
    }
    all.size = sl_tensor_count(x) / all.count;
    all.order = (int64_t *)job->scratch + all.count * all.size;
    all.spare = all.order + all.count;
    make_keys(job, &all);
    sort(&all);
    find_leaders(&all);
    number_slices(job, &all);
    return SL_OK;
}

const sl_op sl_op_find_distinct = {
    .name = "Unique",
    .min_inputs = 1,
    .max_inputs = 1,
    .max_outputs = 4,
    .params_size = sizeof(distinct_params),
    .state_size = sizeof(int),
    .parse = distinct_parse,
    .type = sl_type_int64,
    .infer = distinct_infer,
    .layout = sl_layout_any,
    .prepare = distinct_prepare,
    .footprint = sl_footprint_whole,
    .run = distinct_run,
};
