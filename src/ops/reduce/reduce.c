/* Reductions over a set of axes.
 *
 * Each result takes its terms in an order fixed by the input alone, so regions cannot change it.
 * Totals are float64 or 64-bit integers. */
#include <math.h>
#include <string.h>

#include "ops/backward/reduce.h"
#include "ops/elementwise/strips.h"
#include "ops/reduce/reduction.h"

typedef enum reduction {
    SUM,
    MEAN,
    PRODUCT,
    MAGNITUDES,
    SQUARES,
    NORM, /* this and the next two take integers by way of float64 */
    LOG_OF_SUM,
    LOG_OF_EXPONENTIALS,
    LEAST,
    GREATEST
} reduction;

enum {
    /* The kernel sums this many in float32 before the total takes over, which bounds the error. */
    SUM_BLOCK = 2048,
    /* Shorter runs are taken across neighbouring results instead. */
    LEAST_RUN = 8
};

static reduction reduction_of(const sl_call *call) {
    return *(const reduction *)call->op->data;
}

static sl_status reduce_parse(sl_attributes *attributes, void *params) {
    sl_reduction_params *reduce = params;
    reduce->keeps_axes = sl_attribute_int(attributes, "keepdims", 1) != 0;
    reduce->empty_means_none = sl_attribute_int(attributes, "noop_with_empty_axes", 0) != 0;
    return SL_OK;
}

static sl_status reduce_parse_with_axes(sl_attributes *attributes, void *params) {
    sl_reduction_params *reduce = params;
    reduce->keeps_axes = sl_attribute_int(attributes, "keepdims", 1) != 0;
    reduce->axes = sl_attribute_ints(attributes, "axes");
    return SL_OK;
}

static sl_status reduce_infer(sl_call *call) {
    const sl_reduction_params *params = call->params;
    uint32_t *reduced = call->state;
    int rank = call->inputs[0]->rank;
    sl_int_list axes;
    SL_TRY(sl_require_types(call, 0, reduction_of(call) >= LEAST ? SL_ALL_TYPES : SL_NUMBERS));
    SL_TRY(sl_int_list_read(call, params->axes, 1, &axes));
    SL_TRY(sl_int_list_to_axes(&axes, rank, reduced));
    if (axes.count == 0 && !params->empty_means_none) {
        *reduced = (1U << rank) - 1;
    }
    sl_reduction_shape(call);
    return SL_OK;
}

/* Whether the call's terms are taken in by kernel, and how. */
static bool find_fold(const sl_call *call, reduction kind, sl_fold *fold) {
    switch (kind) {
    case PRODUCT:
    case LOG_OF_SUM: /* which would magnify the error of a float32 sum near 1 */
    case LOG_OF_EXPONENTIALS: return false;
    case MAGNITUDES: *fold = SL_FOLD_MAGNITUDES; break;
    case SQUARES:
    case NORM: *fold = SL_FOLD_SQUARES; break;
    case LEAST: *fold = SL_FOLD_LEAST; break;
    case GREATEST: *fold = SL_FOLD_GREATEST; break;
    default: *fold = SL_FOLD_SUM; break;
    }
    return call->inputs[0]->dtype == SL_FLOAT32;
}

static sl_status reduce_prepare(sl_call *call, sl_work *work) {
    sl_fold fold;
    sl_reduction_divide(call, work,
                        find_fold(call, reduction_of(call), &fold) ? SL_COST_PER_ELEMENT
                                                                   : SL_WIDENED_COST);
    return SL_OK;
}

typedef struct reducer {
    const sl_job *job;
    reduction kind;
    const sl_rule *rule;
    sl_dtype dtype;
    bool real;
    bool has_fold;
    sl_fold fold;
    int64_t term_count;
    sl_walk terms; /* of one result, from its first; a finished walk is back at its start */

    /* For a strip of results. Exponentials are of the terms less a shift, so that none overflows.
     */
    sl_number *totals;
    const sl_number *shifts;
} reducer;

static double add_square(double total, double x) {
    return total + x * x;
}

static uint64_t add_square_of_integer(uint64_t total, uint64_t x, bool is_signed) {
    (void)is_signed;
    return total + x * x;
}

static double add_magnitude(double total, double x) {
    return total + fabs(x);
}

static uint64_t add_magnitude_of_integer(uint64_t total, uint64_t x, bool is_signed) {
    return is_signed && (int64_t)x < 0 ? total - x : total + x;
}

static void begin_reducer(reducer *self, const sl_job *job, reduction kind, sl_number *totals) {
    static const sl_rule squares = {.binary = add_square, .integer = add_square_of_integer};
    static const sl_rule magnitudes = {.binary = add_magnitude,
                                       .integer = add_magnitude_of_integer};
    static const sl_rule *const rules[] = {
        [SUM] = &sl_rule_add,          [MEAN] = &sl_rule_add,
        [PRODUCT] = &sl_rule_multiply, [MAGNITUDES] = &magnitudes,
        [SQUARES] = &squares,          [NORM] = &squares,
        [LOG_OF_SUM] = &sl_rule_add,   [LOG_OF_EXPONENTIALS] = &sl_rule_add,
        [LEAST] = &sl_rule_minimum,    [GREATEST] = &sl_rule_maximum};
    const sl_tensor *x = job->call->inputs[0];
    reduction asked = reduction_of(job->call);
    *self = (reducer){.job = job,
                      .kind = kind,
                      .rule = rules[kind],
                      .dtype = x->dtype,
                      .real = sl_dtype_is_float(x->dtype) || (asked >= NORM && asked < LEAST),
                      .term_count = 1,
                      .totals = totals};
    self->has_fold = find_fold(job->call, kind, &self->fold);
    sl_region terms = {{0}, {0}};
    for (int axis = 0; axis < x->rank; axis++) {
        terms.count[axis] = sl_reduced_axes(job->call) >> axis & 1 ? x->dims[axis] : 1;
        self->term_count *= terms.count[axis];
    }
    (void)sl_walk_begin(&self->terms, &terms, &x, 1); /* unused if there are no terms */
}

static sl_number first_total(const reducer *self) {
    if (self->kind >= LEAST) {
        return sl_number_limit(self->real ? SL_FLOAT64 : self->dtype, self->kind == LEAST);
    }
    bool one = self->kind == PRODUCT;
    return self->real ? (sl_number){.real = one} : (sl_number){.integer = one};
}

static sl_number finish_total(const reducer *self, int64_t result) {
    sl_number total = self->totals[result];
    if (self->kind == NORM) {
        total.real = sqrt(total.real);
    } else if (self->kind == LOG_OF_SUM) {
        total.real = log(total.real);
    } else if (self->kind == LOG_OF_EXPONENTIALS) {
        total.real = log(total.real) + self->shifts[result].real;
    } else if (self->kind == MEAN && self->real) {
        total.real /= (double)self->term_count;
    } else if (self->kind == MEAN && self->term_count > 0) {
        total.integer = sl_dtype_is_signed(self->dtype)
                            ? (uint64_t)((int64_t)total.integer / self->term_count)
                            : total.integer / (uint64_t)self->term_count;
    }
    return total;
}

/* The common rules are written out, since a call for each term costs more than its arithmetic. */
static sl_number take_in_turn(const reducer *self, sl_number total, const sl_number *terms,
                              int64_t count) {
    sl_plain plain = self->rule->plain;
    if (self->real) {
        double real = total.real;
        for (int64_t i = 0; plain == SL_PLAIN_ADD && i < count; i++) {
            real += terms[i].real;
        }
        for (int64_t i = 0; plain == SL_PLAIN_MULTIPLY && i < count; i++) {
            real *= terms[i].real;
        }
        for (int64_t i = 0; plain != SL_PLAIN_ADD && plain != SL_PLAIN_MULTIPLY && i < count; i++) {
            real = self->rule->binary(real, terms[i].real);
        }
        return (sl_number){.real = real};
    }
    bool is_signed = sl_dtype_is_signed(self->dtype);
    for (int64_t i = 0; i < count; i++) {
        uint64_t term = terms[i].integer;
        total.integer = plain == SL_PLAIN_ADD ? total.integer + term
                        : plain == SL_PLAIN_MAXIMUM && is_signed
                            ? (uint64_t)sl_max((int64_t)total.integer, (int64_t)term)
                            : self->rule->integer(total.integer, term, is_signed);
    }
    return total;
}

/* Takes up to a strip of terms into one total (`total_step` 0) or into one each (1). */
static void take(const reducer *self, sl_number *totals, int64_t total_step, int64_t offset,
                 int64_t step, int64_t count) {
    sl_number terms[SL_NUMBER_STRIP];
    sl_numbers_load(terms, self->real, self->job->inputs[0], self->dtype, offset, step, count);
    if (self->kind == LOG_OF_EXPONENTIALS) {
        const sl_number *shifts = self->shifts + (totals - self->totals);
        for (int64_t i = 0; i < count; i++) {
            terms[i].real = exp(terms[i].real - shifts[i * total_step].real);
        }
    }
    sl_dtype wide = self->real ? SL_FLOAT64 : self->dtype == SL_UINT64 ? SL_UINT64 : SL_INT64;
    wide = sl_strip_type(self->rule->plain, wide);
    if (total_step == 0) {
        *totals = take_in_turn(self, *totals, terms, count);
    } else if (wide != SL_DTYPE_NONE) {
        self->job->call->kernels->plain(self->rule->plain, wide, totals, totals, terms, count);
    } else {
        for (int64_t i = 0; i < count; i++) {
            totals[i] = take_in_turn(self, totals[i], &terms[i], 1);
        }
    }
}

static sl_number join(const reducer *self, sl_number total, double part) {
    return (sl_number){.real = self->kind >= LEAST ? self->rule->binary(total.real, part)
                                                   : total.real + part};
}

/* One result, reading along its terms. */
static void reduce_along(reducer *self, sl_number *total, int64_t offset) {
    sl_walk *terms = &self->terms;
    int64_t block = self->has_fold ? SUM_BLOCK : SL_NUMBER_STRIP;
    do {
        for (int64_t first = 0; first < terms->length; first += block) {
            int64_t at = offset + terms->offset[0] + first * terms->step[0];
            int64_t count = sl_min(block, terms->length - first);
            if (!sl_job_goes_on(self->job, count)) {
                return;
            }
            if (self->has_fold) {
                const float *x = (const float *)self->job->inputs[0] + at;
                *total =
                    join(self, *total, self->job->call->kernels->fold_row(self->fold, x, count));
            } else {
                take(self, total, 0, at, terms->step[0], count);
            }
        }
    } while (sl_walk_next(terms));
}

/* A strip of results, reading one term of each at a time. */
static void reduce_across(reducer *self, sl_number *totals, int64_t offset, int64_t step,
                          int64_t count) {
    sl_walk *terms = &self->terms;
    do {
        for (int64_t first = 0; first < terms->length; first += SUM_BLOCK) {
            int64_t at = offset + terms->offset[0] + first * terms->step[0];
            int64_t rows = sl_min(SUM_BLOCK, terms->length - first);
            if (!sl_job_goes_on(self->job, rows * count)) {
                return;
            }
            if (self->has_fold) {
                sl_columns columns = {(const float *)self->job->inputs[0] + at, rows,
                                      terms->step[0], count, step};
                self->job->call->kernels->fold_columns(self->fold, &totals->real, &columns);
                continue;
            }
            for (int64_t term = 0; term < rows; term++) {
                take(self, totals, 1, at + term * terms->step[0], step, count);
            }
        }
    } while (sl_walk_next(terms));
}

/* Without a kernel both directions do the same arithmetic, so the region may decide. */
static void reduce_strip(reducer *self, int64_t offset, int64_t step, int64_t count) {
    sl_number *totals = self->totals;
    sl_number start = first_total(self);
    for (int64_t i = 0; i < count; i++) {
        totals[i] = start;
    }
    if (self->term_count == 0) {
        return;
    }
    bool contiguous = self->terms.step[0] == 1 && self->terms.length >= LEAST_RUN;
    if (contiguous || (!self->has_fold && count < LEAST_RUN && count < self->terms.length)) {
        for (int64_t i = 0; i < count; i++) {
            reduce_along(self, &totals[i], offset + i * step);
        }
    } else {
        reduce_across(self, totals, offset, step, count);
    }
}

/* Each result's greatest term, unless that is not finite. */
static void find_shifts(const sl_job *job, sl_number *shifts, int64_t offset, int64_t step,
                        int64_t count) {
    reducer greatest;
    begin_reducer(&greatest, job, GREATEST, shifts);
    reduce_strip(&greatest, offset, step, count);
    for (int64_t i = 0; i < count; i++) {
        shifts[i].real = isfinite(shifts[i].real) ? shifts[i].real : 0;
    }
}

static sl_status reduce_run(const sl_job *job) {
    sl_number totals[SL_NUMBER_STRIP] = {0}; /* the kernel reads a little padding */
    sl_number shifts[SL_NUMBER_STRIP];
    reducer self;
    begin_reducer(&self, job, reduction_of(job->call), totals);
    if (self.kind == LOG_OF_EXPONENTIALS) {
        self.shifts = memset(shifts, 0, sizeof shifts);
    }
    sl_walk walk;
    for (bool more = sl_reduction_walk(job, &walk); more; more = sl_walk_next(&walk)) {
        for (int64_t first = 0; first < walk.length; first += SL_NUMBER_STRIP) {
            int64_t count = sl_min(SL_NUMBER_STRIP, walk.length - first);
            int64_t offset = walk.offset[1] + first * walk.step[1];
            if (self.shifts) {
                find_shifts(job, shifts, offset, walk.step[1], count);
            }
            reduce_strip(&self, offset, walk.step[1], count);
            for (int64_t i = 0; i < count; i++) {
                totals[i] = finish_total(&self, i);
            }
            sl_numbers_store(totals, self.real, job->outputs[0], self.dtype,
                             walk.offset[0] + first * walk.step[0], walk.step[0], count);
        }
    }
    return SL_OK;
}

#define REDUCES(op_name, first_opset, inputs, kind)                                      \
    SL_REDUCTION_FIELDS(op_name, first_opset, inputs), .data = &(const reduction){kind}, \
                                                       .prepare = reduce_prepare

#define AXES_ATTRIBUTE(op_name, kind)                                                     \
    REDUCES(op_name, 1, 1, kind), .parse = reduce_parse_with_axes, .infer = reduce_infer, \
                                  .run = reduce_run

#define AXES_INPUT(op_name, first_opset, kind)                                             \
    REDUCES(op_name, first_opset, 2, kind), .shape_inputs = 1 << 1, .parse = reduce_parse, \
                                            .infer = reduce_infer, .run = reduce_run

static const sl_op rows[] = {
    {AXES_ATTRIBUTE("ReduceSum", SUM), .gradient = sl_reduce_sum_gradient},
    {AXES_INPUT("ReduceSum", 13, SUM), .gradient = sl_reduce_sum_gradient},
    {AXES_ATTRIBUTE("ReduceMean", MEAN), .gradient = sl_reduce_mean_gradient},
    {AXES_INPUT("ReduceMean", 18, MEAN), .gradient = sl_reduce_mean_gradient},
    {AXES_ATTRIBUTE("ReduceProd", PRODUCT), .gradient = sl_reduce_product_gradient},
    {AXES_INPUT("ReduceProd", 18, PRODUCT), .gradient = sl_reduce_product_gradient},
    {AXES_ATTRIBUTE("ReduceL2", NORM), .gradient = sl_reduce_norm_gradient},
    {AXES_INPUT("ReduceL2", 18, NORM), .gradient = sl_reduce_norm_gradient},
    {AXES_ATTRIBUTE("ReduceL1", MAGNITUDES), .gradient = sl_reduce_magnitudes_gradient},
    {AXES_INPUT("ReduceL1", 18, MAGNITUDES), .gradient = sl_reduce_magnitudes_gradient},
    {AXES_ATTRIBUTE("ReduceSumSquare", SQUARES), .gradient = sl_reduce_squares_gradient},
    {AXES_INPUT("ReduceSumSquare", 18, SQUARES), .gradient = sl_reduce_squares_gradient},
    {AXES_ATTRIBUTE("ReduceLogSum", LOG_OF_SUM), .gradient = sl_reduce_log_sum_gradient},
    {AXES_INPUT("ReduceLogSum", 18, LOG_OF_SUM), .gradient = sl_reduce_log_sum_gradient},
    {AXES_ATTRIBUTE("ReduceLogSumExp", LOG_OF_EXPONENTIALS),
     .gradient = sl_reduce_log_sum_exp_gradient},
    {AXES_INPUT("ReduceLogSumExp", 18, LOG_OF_EXPONENTIALS),
     .gradient = sl_reduce_log_sum_exp_gradient},
    {AXES_ATTRIBUTE("ReduceMin", LEAST), .gradient = sl_reduce_extreme_gradient},
    {AXES_INPUT("ReduceMin", 18, LEAST), .gradient = sl_reduce_extreme_gradient},
    {AXES_ATTRIBUTE("ReduceMax", GREATEST), .gradient = sl_reduce_extreme_gradient},
    {AXES_INPUT("ReduceMax", 18, GREATEST), .gradient = sl_reduce_extreme_gradient},
};

SL_OP_FAMILY(reduce, rows);
