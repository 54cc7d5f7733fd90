/* A contraction of two factors as products of strided matrices. Blocks of them are copied to
 * scratch, in the form that a kernel reads. */
#include "ops/product/contraction_blocks.h"

#include <string.h>

enum {
    BLOCK = 128, /* rows, columns and depth: three such blocks of float64 fit a 512 KiB L2 */
    MOST_PANEL_WIDTH = 64,
    SKEW = 8, /* added to a stride, so that a column does not keep to a few sets of the cache */
    LEAST_MATRIX = 16,     /* results */
    LEAST_PRODUCTS = 4096, /* in all */
    TILE_PRODUCTS = 1 << 20,
    WIDE_COST = 4 /* of a 64-bit flop, in float32 ones */
};

/* The walks' operands. */
enum {
    OUTPUT,
    FIRST,
    SECOND,
    ADDEND,
    OPERANDS
};

typedef struct sl_walk_loop axis_steps;

typedef struct multiplier {
    const sl_contraction *contraction;
    const sl_job *job;
    sl_walk *terms;
    size_t a, b;              /* which operand each is */
    axis_steps rows, columns; /* of the block in hand */
    int64_t offset[OPERANDS]; /* of its first result */
    char *a_block, *b_block, *c_block;
} multiplier;

/* How many results share each element of a factor. */
static int64_t sharing(const sl_contraction *contraction, const sl_tensor *output, size_t factor) {
    return sl_tensor_count(output) / sl_max(sl_tensor_count(&contraction->kept[factor]), 1);
}

bool sl_contraction_has_blocks(const sl_contraction *contraction, const sl_tensor *output) {
    double products =
        (double)sl_tensor_count(output) * (double)sl_tensor_count(&contraction->terms);
    return contraction->factor_count == 2 && products >= LEAST_PRODUCTS &&
           sharing(contraction, output, 0) * sharing(contraction, output, 1) >= LEAST_MATRIX;
}

static bool is_for_gemm(const sl_contraction *contraction, const sl_tensor *output) {
    return output->dtype == SL_FLOAT32 && contraction->alpha == 1 && !contraction->addend;
}

/* The most rows or columns in a block, with their padding. */
static int64_t side_of(const sl_tensor *output) {
    int64_t side = sl_min(sl_tensor_count(output), BLOCK);
    return sl_divide_up(side, MOST_PANEL_WIDTH) * MOST_PANEL_WIDTH + SKEW;
}

/* Of one block of a factor, or else of the results. */
static size_t block_bytes(const sl_contraction *contraction, const sl_tensor *output,
                          bool of_factor) {
    int64_t other =
        of_factor ? sl_min(sl_tensor_count(&contraction->terms), BLOCK) : side_of(output);
    size_t size = is_for_gemm(contraction, output) ? sizeof(float) : sizeof(sl_number);
    return (size_t)(side_of(output) * other) * size;
}

void sl_contraction_cut_blocks(const sl_contraction *contraction, sl_work *work) {
    const sl_tensor *y = work->output;
    work->cost += (is_for_gemm(contraction, y) ? 1 : WIDE_COST) * work->flops;
    work->scratch_bytes =
        2 * block_bytes(contraction, y, true) + block_bytes(contraction, y, false);
    for (int axis = 0; axis < y->rank; axis++) {
        sl_work_limit(work, axis, 1, INT64_MAX);
    }
    int64_t matrices = TILE_PRODUCTS / sl_tensor_count(&contraction->terms) /
                       sl_min(sharing(contraction, y, 0), BLOCK) /
                       sl_min(sharing(contraction, y, 1), BLOCK);
    int64_t room[] = {BLOCK, BLOCK,
                      sl_max(matrices, 1)}; /* where each factor is still, or neither */
    for (int axis = y->rank - 1; axis >= 0; axis--) {
        size_t kind = 0;
        while (kind < 2 && sl_tensor_stride_in(&contraction->kept[kind], y->rank, axis) != 0) {
            kind++;
        }
        sl_work_limit(work, axis, 1, room[kind]);
        room[kind] /= sl_work_extent(work, axis);
    }
    sl_work_even_out(work);
}

/* Takes out of a walk the longest axis along which an operand stands still. */
static axis_steps take_axis(sl_walk *walk, size_t still) {
    axis_steps *longest = NULL;
    for (axis_steps *loop = walk->loops; loop < walk->loops + walk->depth; loop++) {
        longest =
            loop->step[still] == 0 && (!longest || loop->count > longest->count) ? loop : longest;
    }
    axis_steps taken = {.count = 1};
    if (walk->step[still] == 0 && (!longest || walk->length >= longest->count)) {
        taken.count = walk->length;
        memcpy(taken.step, walk->step, OPERANDS * sizeof *taken.step);
        walk->length = 1;
    } else if (longest) {
        taken = *longest;
        longest->count = 1;
    }
    return taken;
}

/* Where a factor's block starts, `term` along the row of terms. */
static int64_t start_of(const multiplier *self, size_t factor, int64_t term) {
    return self->offset[factor] + self->terms->offset[factor] + term * self->terms->step[factor];
}

static const void *data_of(const multiplier *self, size_t factor) {
    return self->job->inputs[factor - FIRST];
}

static bool goes_on(const multiplier *self) {
    int64_t depth = sl_min(BLOCK, self->terms->length);
    return sl_job_goes_on(self->job, depth * (self->rows.count + self->columns.count));
}

static void copy_floats(const multiplier *self, int64_t columns, float *to,
                        const int64_t to_strides[2], const float *from,
                        const int64_t from_strides[2]) {
    sl_tensor target = {.dtype = SL_FLOAT32, .rank = 2, .dims = {self->rows.count, columns}};
    sl_tensor source = target;
    memcpy(target.strides, to_strides, 2 * sizeof *to_strides);
    memcpy(source.strides, from_strides, 2 * sizeof *from_strides);
    sl_region whole = sl_region_whole(&target);
    sl_copy_region(self->job->call->kernels, &whole, &target, to, &source, from);
}

static void add_float_products(const multiplier *self, sl_gemm *gemm, int64_t term) {
    const sl_kernels *kernels = self->job->call->kernels;
    int64_t depth = gemm->tap_depth = sl_min(BLOCK, self->terms->length - term);
    gemm->a = (const float *)data_of(self, self->a) + start_of(self, self->a, term);
    gemm->a_stride = self->rows.step[self->a];
    if (depth > 1 && self->terms->step[self->a] != 1) {
        copy_floats(self, depth, (float *)self->a_block, (int64_t[]){depth, 1}, gemm->a,
                    (int64_t[]){gemm->a_stride, self->terms->step[self->a]});
        gemm->a = (const float *)self->a_block;
        gemm->a_stride = depth;
    }
    kernels->pack(&(sl_pack){
        .rows = depth,
        .columns = gemm->columns,
        .from = (const float *)data_of(self, self->b) + start_of(self, self->b, term),
        .row_stride = self->terms->step[self->b],
        .column_stride = self->columns.step[self->b],
        .panels = self->b_block,
        .panel_stride = depth * kernels->panel_width,
    });
    kernels->gemm(gemm);
    gemm->partial = gemm->c;
}

static void multiply_floats(const multiplier *self) {
    float *y = (float *)self->job->outputs[0] + self->offset[OUTPUT];
    bool is_direct = self->columns.count == 1 || self->columns.step[OUTPUT] == 1;
    sl_gemm gemm = {.rows = self->rows.count,
                    .columns = self->columns.count,
                    .tap_count = 1,
                    .panels = (const float *)self->b_block,
                    .c = is_direct ? y : (float *)self->c_block,
                    .c_stride = is_direct ? self->rows.step[OUTPUT] : self->columns.count};
    gemm.partial_stride = gemm.c_stride;
    do {
        for (int64_t term = 0; term < self->terms->length; term += BLOCK) {
            if (!goes_on(self)) {
                return;
            }
            add_float_products(self, &gemm, term);
        }
    } while (sl_walk_next(self->terms));
    if (!is_direct) {
        copy_floats(self, gemm.columns, y,
                    (int64_t[]){self->rows.step[OUTPUT], self->columns.step[OUTPUT]}, gemm.c,
                    (int64_t[]){gemm.c_stride, 1});
    }
}

static void add_wide_products(const multiplier *self, sl_wide_gemm *gemm, int64_t term) {
    sl_dtype dtype = self->job->call->outputs[0]->dtype;
    sl_number *a = (sl_number *)self->a_block;
    sl_number *b = (sl_number *)self->b_block;
    int64_t depth = gemm->depth = sl_min(BLOCK, self->terms->length - term);
    int64_t rows = self->rows.count;
    int64_t columns = self->columns.count;
    for (int64_t m = 0; m < rows; m++) {
        sl_numbers_load(a + m * depth, gemm->real, data_of(self, self->a), dtype,
                        start_of(self, self->a, term) + m * self->rows.step[self->a],
                        self->terms->step[self->a], depth);
    }
    memset(a + rows * depth, 0, (size_t)((gemm->rows - rows) * depth) * sizeof *a);
    for (int64_t k = 0; k < depth; k++, b += gemm->stride) {
        sl_numbers_load(b, gemm->real, data_of(self, self->b), dtype,
                        start_of(self, self->b, term + k), self->columns.step[self->b], columns);
        memset(b + columns, 0, (size_t)(gemm->columns - columns) * sizeof *b);
    }
    self->job->call->kernels->wide_gemm(gemm);
}

static sl_strip row_of(const multiplier *self, size_t operand, int64_t row) {
    return (sl_strip){self->offset[operand] + row * self->rows.step[operand],
                      self->columns.step[operand]};
}

static void multiply_wide(const multiplier *self) {
    sl_number *totals = (sl_number *)self->c_block;
    sl_wide_gemm gemm = {
        .real = sl_dtype_is_float(self->job->call->outputs[0]->dtype),
        .rows = sl_divide_up(self->rows.count, SL_WIDE_ROWS) * SL_WIDE_ROWS,
        .columns = sl_divide_up(self->columns.count, SL_WIDE_COLUMNS) * SL_WIDE_COLUMNS,
        .a = self->a_block,
        .b = self->b_block,
        .c = totals,
    };
    gemm.stride = gemm.columns + SKEW;
    memset(totals, 0, (size_t)(gemm.rows * gemm.stride) * sizeof *totals);
    do {
        for (int64_t term = 0; term < self->terms->length; term += BLOCK) {
            if (!goes_on(self)) {
                return;
            }
            add_wide_products(self, &gemm, term);
        }
    } while (sl_walk_next(self->terms));
    for (int64_t m = 0; m < self->rows.count; m++) {
        sl_contraction_finish(self->contraction, self->job, totals + m * gemm.stride,
                              self->columns.count, row_of(self, OUTPUT, m),
                              row_of(self, ADDEND, m));
    }
}

/* The matrices that are `place` along the row of `results`. */
static void multiply_matrices(multiplier *self, const sl_walk *results, int64_t place, int64_t rows,
                              int64_t columns) {
    bool floats = is_for_gemm(self->contraction, self->job->call->outputs[0]);
    for (int64_t m = 0; m < rows; m += BLOCK) {
        for (int64_t n = 0; n < columns; n += BLOCK) {
            self->rows.count = sl_min(BLOCK, rows - m);
            self->columns.count = sl_min(BLOCK, columns - n);
            for (size_t i = 0; i < OPERANDS; i++) {
                self->offset[i] = results->offset[i] + place * results->step[i] +
                                  m * self->rows.step[i] + n * self->columns.step[i];
            }
            (floats ? multiply_floats : multiply_wide)(self);
        }
    }
}

void sl_contraction_run_blocks(const sl_contraction *contraction, const sl_job *job,
                               sl_walk *results, sl_walk *terms) {
    size_t factor_bytes = block_bytes(contraction, job->call->outputs[0], true);
    multiplier self = {.contraction = contraction, .job = job, .terms = terms};
    self.b_block = job->scratch;
    self.a_block = self.b_block + factor_bytes;
    self.c_block = self.a_block + factor_bytes;
    /* The factors commute, so B is the one that moves along the output's rows. */
    self.a = results->step[SECOND] == 0 ? SECOND : FIRST;
    self.b = FIRST + SECOND - self.a;
    self.columns = take_axis(results, self.a);
    self.rows = take_axis(results, self.b);
    int64_t rows = self.rows.count;
    int64_t columns = self.columns.count;
    do {
        for (int64_t place = 0; place < results->length; place++) {
            multiply_matrices(&self, results, place, rows, columns);
        }
    } while (sl_walk_next(results));
}
