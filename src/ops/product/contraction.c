/* Sums of products: a block at a time where two factors are matrices, or else a strip of widened
 * numbers at a time. */
#include "ops/product/contraction.h"

#include "ops/elementwise/pointwise.h"
#include "ops/product/contraction_blocks.h"

enum {
    LEAST_STRIP = 8 /* fewer results than this are each taken along their terms instead */
};

typedef struct contractor {
    const sl_contraction *contraction;
    const sl_job *job;
    sl_dtype dtype;
    bool real, has_terms;
    sl_walk results, terms; /* factor i is operand i + 1 of both */
} contractor;

void sl_contraction_cut(const sl_contraction *contraction, sl_work *work) {
    double products =
        (double)sl_tensor_count(work->output) * (double)sl_tensor_count(&contraction->terms);
    work->flops = (double)contraction->factor_count * products;
    if (sl_contraction_has_blocks(contraction, work->output)) {
        sl_contraction_cut_blocks(contraction, work);
        return;
    }
    work->cost += 4 * SL_COST_PER_ELEMENT * work->flops;
    sl_work_divide_outer(work, 0);
}

static void multiply(bool real, sl_number *to, const sl_number *by, int64_t step, int64_t count) {
    for (int64_t i = 0; real && i < count; i++) {
        to[i].real *= by[i * step].real;
    }
    for (int64_t i = 0; !real && i < count; i++) {
        to[i].integer *= by[i * step].integer;
    }
}

/* Adds the terms to one total (`step` 0) or to one each (1). */
static void add(bool real, sl_number *totals, int64_t step, const sl_number *terms, int64_t count) {
    for (int64_t i = 0; real && i < count; i++) {
        totals[i * step].real += terms[i].real;
    }
    for (int64_t i = 0; !real && i < count; i++) {
        totals[i * step].integer += terms[i].integer;
    }
}

/* Where a factor has one term of one result, both counted along the walks' rows. */
static int64_t place_of(const contractor *self, size_t factor, int64_t result, int64_t term) {
    size_t i = factor + 1;
    return self->results.offset[i] + result * self->results.step[i] + self->terms.offset[i] +
           term * self->terms.step[i];
}

/* The products from one term of one result on, in the direction of either walk's row. */
static void load_products(const contractor *self, int64_t result, int64_t term,
                          const sl_walk *along, int64_t count, sl_number *products) {
    sl_numbers_load(products, self->real, self->job->inputs[0], self->dtype,
                    place_of(self, 0, result, term), along->step[1], count);
    sl_number factor[SL_NUMBER_STRIP];
    for (size_t i = 1; i < self->contraction->factor_count; i++) {
        int64_t step = along->step[i + 1];
        sl_numbers_load(factor, self->real, self->job->inputs[i], self->dtype,
                        place_of(self, i, result, term), step, step == 0 ? 1 : count);
        multiply(self->real, products, factor, step != 0, count);
    }
}

static void sum_along(contractor *self, sl_number *total, int64_t result) {
    sl_number products[SL_NUMBER_STRIP];
    do {
        for (int64_t term = 0; term < self->terms.length; term += SL_NUMBER_STRIP) {
            int64_t count = sl_min(SL_NUMBER_STRIP, self->terms.length - term);
            if (!sl_job_goes_on(self->job, count)) {
                return;
            }
            load_products(self, result, term, &self->terms, count, products);
            add(self->real, total, 0, products, count);
        }
    } while (sl_walk_next(&self->terms));
}

/* Both directions do the same arithmetic, so the choice is free. */
static void sum_strip(contractor *self, sl_number *totals, int64_t first, int64_t count) {
    if (count < LEAST_STRIP) {
        for (int64_t i = 0; i < count; i++) {
            sum_along(self, &totals[i], first + i);
        }
        return;
    }
    sl_number products[SL_NUMBER_STRIP];
    do {
        for (int64_t term = 0; term < self->terms.length; term++) {
            if (!sl_job_goes_on(self->job, count)) {
                return;
            }
            load_products(self, first, term, &self->results, count, products);
            add(self->real, totals, 1, products, count);
        }
    } while (sl_walk_next(&self->terms));
}

static void scale(bool real, sl_number *numbers, double by, int64_t count) {
    sl_number factor;
    sl_numbers_load(&factor, real, &by, SL_FLOAT64, 0, 1, 1);
    multiply(real, numbers, &factor, 0, count);
}

void sl_contraction_finish(const sl_contraction *contraction, const sl_job *job, sl_number *totals,
                           int64_t count, sl_strip results, sl_strip addends) {
    sl_dtype dtype = job->call->outputs[0]->dtype;
    bool real = sl_dtype_is_float(dtype);
    if (contraction->alpha != 1) {
        scale(real, totals, contraction->alpha, count);
    }
    if (contraction->addend) {
        sl_number loaded[SL_NUMBER_STRIP];
        sl_numbers_load(loaded, real, job->inputs[contraction->addend], dtype, addends.offset,
                        addends.step, count);
        scale(real, loaded, contraction->beta, count);
        add(real, totals, 1, loaded, count);
    }
    sl_numbers_store(totals, real, job->outputs[0], dtype, results.offset, results.step, count);
}

static sl_strip strip_of(const sl_walk *walk, size_t operand, int64_t first) {
    return (sl_strip){walk->offset[operand] + first * walk->step[operand], walk->step[operand]};
}

static void compute_strip(contractor *self, int64_t first, int64_t count) {
    sl_number totals[SL_NUMBER_STRIP] = {{0}};
    if (self->has_terms) {
        sum_strip(self, totals, first, count);
    }
    sl_contraction_finish(self->contraction, self->job, totals, count,
                          strip_of(&self->results, 0, first),
                          strip_of(&self->results, self->contraction->factor_count + 1, first));
}

void sl_contraction_run(const sl_contraction *contraction, const sl_job *job) {
    const sl_tensor *y = job->call->outputs[0];
    size_t factors = contraction->factor_count;
    const sl_tensor *kept[SL_WALK_OPERANDS] = {y};
    const sl_tensor *summed[SL_WALK_OPERANDS] = {&contraction->terms};
    for (size_t i = 0; i < factors; i++) {
        kept[i + 1] = &contraction->kept[i];
        summed[i + 1] = &contraction->summed[i];
    }
    kept[factors + 1] = contraction->addend ? job->call->inputs[contraction->addend] : NULL;

    contractor self = {contraction, job, y->dtype, .real = sl_dtype_is_float(y->dtype)};
    sl_region terms = sl_region_whole(&contraction->terms);
    self.has_terms = sl_walk_begin(&self.terms, &terms, summed, factors + 1);
    bool more = sl_walk_begin(&self.results, &job->region, kept, factors + 2);
    if (more && sl_contraction_has_blocks(contraction, y)) {
        sl_contraction_run_blocks(contraction, job, &self.results, &self.terms);
        return;
    }
    for (; more; more = sl_walk_next(&self.results)) {
        for (int64_t first = 0; first < self.results.length; first += SL_NUMBER_STRIP) {
            compute_strip(&self, first, sl_min(SL_NUMBER_STRIP, self.results.length - first));
        }
    }
}
