/* ArgMax and ArgMin. As in NumPy, NaN beats every number in both directions. */
#include <math.h>

#include "ops/elementwise/strips.h"
#include "ops/reduce/reduction.h"

enum {
    LEAST_RUN = 16, /* shorter ones are taken across neighbouring results instead */
    LEAST_STRIP = 4 /* of such results */
};

typedef struct search {
    const sl_job *job;
    sl_operand x;
    sl_fold fold; /* SL_FOLD_LEAST or SL_FOLD_GREATEST */
    bool takes_last;
    int64_t count, step; /* of one result's terms */
} search;

static sl_status arg_parse(sl_attributes *attributes, void *params) {
    sl_reduction_params *reduce = params;
    reduce->axis = sl_attribute_int(attributes, "axis", 0);
    reduce->keeps_axes = sl_attribute_int(attributes, "keepdims", 1) != 0;
    reduce->takes_last =
        attributes->opset >= 12 && sl_attribute_int(attributes, "select_last_index", 0);
    return SL_OK;
}

static sl_status arg_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    int axis = 0;
    SL_TRY(sl_require_types(call, 0, SL_NUMBERS));
    SL_TRY(sl_resolve_axis(((const sl_reduction_params *)call->params)->axis, x->rank, &axis));
    if (x->dims[axis] == 0) {
        return sl_fail(SL_CODE_ARGUMENT, "axis %d of %s has no elements to choose from", axis,
                       sl_tensor_text(x).text);
    }
    *(uint32_t *)call->state = 1U << axis;
    sl_reduction_shape(call);
    call->outputs[0]->dtype = SL_INT64;
    return SL_OK;
}

static sl_status arg_prepare(sl_call *call, sl_work *work) {
    bool is_float32 = call->inputs[0]->dtype == SL_FLOAT32;
    sl_reduction_divide(call, work, is_float32 ? 2 * SL_COST_PER_ELEMENT : SL_WIDENED_COST);
    return SL_OK;
}

static bool beats(const search *self, sl_number a, sl_number b, bool real, bool is_signed) {
    bool is_least = self->fold == SL_FOLD_LEAST;
    if (!real) {
        const sl_rule *rule = is_least ? &sl_rule_minimum : &sl_rule_maximum;
        return rule->integer(a.integer, b.integer, is_signed) != b.integer;
    }
    return !isnan(b.real) && !(is_least ? a.real >= b.real : a.real <= b.real);
}

/* One result, of any type. */
static int64_t find_widened(const search *self, int64_t offset) {
    sl_dtype dtype = self->x.tensor->dtype;
    bool real = sl_dtype_is_float(dtype);
    bool is_signed = sl_dtype_is_signed(dtype);
    sl_number terms[SL_NUMBER_STRIP];
    sl_number best = sl_number_limit(dtype, self->fold == SL_FOLD_LEAST);
    int64_t place = 0;
    for (int64_t first = 0; first < self->count; first += SL_NUMBER_STRIP) {
        int64_t count = sl_min(SL_NUMBER_STRIP, self->count - first);
        if (!sl_job_goes_on(self->job, count)) {
            break;
        }
        sl_numbers_load(terms, real, self->x.data, dtype, offset + first * self->step, self->step,
                        count);
        for (int64_t i = 0; i < count; i++) {
            if (self->takes_last ? !beats(self, best, terms[i], real, is_signed)
                                 : beats(self, terms[i], best, real, is_signed)) {
                best = terms[i];
                place = first + i;
            }
        }
    }
    return place;
}

/* One result, whose float32 terms are contiguous: finds the best value, then where it is. */
static int64_t find_along(const search *self, int64_t offset) {
    if (!sl_job_goes_on(self->job, self->count)) {
        return 0;
    }
    const float *x = (const float *)self->x.data + offset;
    float best = (float)self->job->call->kernels->fold_row(self->fold, x, self->count);
    if (isnan(best)) {
        return find_widened(self, offset);
    }
    int64_t place = self->takes_last ? self->count - 1 : 0;
    int64_t end = self->count - 1 - place;
    int64_t direction = self->takes_last ? -1 : 1;
    while (place != end && islessgreater(x[place], best)) {
        place += direction;
    }
    return place;
}

/* A strip of float32 results, reading one term of each at a time. The loop has no branch. */
static void find_across(const search *self, int64_t offset, int64_t step, int64_t count,
                        int32_t *restrict places) {
    float sign = self->fold == SL_FOLD_LEAST ? -1.0F : 1.0F;
    float best[SL_NUMBER_STRIP];
    sl_number buffer[SL_NUMBER_STRIP];
    for (int64_t i = 0; i < count; i++) {
        best[i] = -INFINITY;
        places[i] = self->takes_last ? (int32_t)self->count - 1 : 0;
    }
    for (int64_t turn = 0; turn < self->count && sl_job_goes_on(self->job, count); turn++) {
        int32_t place = (int32_t)(self->takes_last ? self->count - 1 - turn : turn);
        const float *x = sl_strip_fetch(self->x, offset + place * self->step, step, count, buffer);
        for (int64_t i = 0; i < count; i++) {
            float term = sign * x[i];
            int32_t wins = -(!isnan(best[i]) & !(term <= best[i]));
            places[i] = (place & wins) | (places[i] & ~wins);
            best[i] = wins ? term : best[i];
        }
    }
}

static void search_row(const search *self, const sl_walk *walk) {
    int64_t *y = (int64_t *)self->job->outputs[0] + walk->offset[0];
    bool is_float32 = self->x.tensor->dtype == SL_FLOAT32;
    bool is_along = is_float32 && self->step == 1 && self->count >= LEAST_RUN;
    if (is_along || !is_float32 || walk->length < LEAST_STRIP || self->count > INT32_MAX) {
        for (int64_t i = 0; i < walk->length; i++) {
            y[i * walk->step[0]] =
                (is_along ? find_along : find_widened)(self, walk->offset[1] + i * walk->step[1]);
        }
        return;
    }
    int32_t places[SL_NUMBER_STRIP];
    for (int64_t first = 0; first < walk->length; first += SL_NUMBER_STRIP) {
        int64_t count = sl_min(SL_NUMBER_STRIP, walk->length - first);
        find_across(self, walk->offset[1] + first * walk->step[1], walk->step[1], count, places);
        for (int64_t i = 0; i < count; i++) {
            y[(first + i) * walk->step[0]] = places[i];
        }
    }
}

static sl_status arg_run(const sl_job *job) {
    const sl_call *call = job->call;
    int axis = __builtin_ctz(sl_reduced_axes(call));
    search self = {.job = job,
                   .x = sl_operand_input(job, 0),
                   .fold = *(const sl_fold *)call->op->data,
                   .takes_last = ((const sl_reduction_params *)call->params)->takes_last,
                   .count = call->inputs[0]->dims[axis],
                   .step = call->inputs[0]->strides[axis]};
    sl_walk walk;
    for (bool more = sl_reduction_walk(job, &walk); more; more = sl_walk_next(&walk)) {
        search_row(&self, &walk);
    }
    return SL_OK;
}

#define FINDS(op_name, fold)                                                                \
    SL_REDUCTION_FIELDS(op_name, 1, 1), .data = &(const sl_fold){fold}, .parse = arg_parse, \
                                        .type = sl_type_int64, .infer = arg_infer,          \
                                        .prepare = arg_prepare, .run = arg_run

static const sl_op rows[] = {
    {FINDS("ArgMin", SL_FOLD_LEAST)},
    {FINDS("ArgMax", SL_FOLD_GREATEST)},
};

SL_OP_FAMILY(argmax, rows);
