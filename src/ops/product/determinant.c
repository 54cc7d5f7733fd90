/* Det, by elimination with partial pivoting in float64. */
#include <math.h>

#include "base/walk.h"
#include "ops/elementwise/pointwise.h"
#include "ops/shapes.h"

static sl_status det_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    SL_TRY(sl_require_types(call, 0, SL_FLOATS));
    if (x->rank < 2 || x->dims[x->rank - 1] != x->dims[x->rank - 2]) {
        return sl_fail(SL_CODE_ARGUMENT, "the input is %s; it must hold square matrices",
                       sl_tensor_text(x).text);
    }
    return sl_tensor_make(x->dtype, x->rank - 2, x->dims, call->outputs[0]);
}

static int64_t order_of(const sl_call *call) {
    return call->inputs[0]->dims[call->inputs[0]->rank - 1];
}

static sl_status det_prepare(sl_call *call, sl_work *work) {
    int64_t n = order_of(call);
    work->cost += (SL_WIDENED_COST + 8 * (double)n) * (double)sl_tensor_count(call->inputs[0]);
    work->scratch_bytes = (size_t)(n * n) * sizeof(sl_number);
    sl_work_divide_outer(work, 0);
    return SL_OK;
}

static void det_footprint(const sl_call *call, size_t input, const sl_region *region,
                          sl_region *needed) {
    (void)input;
    for (int axis = 0; axis < call->outputs[0]->rank; axis++) {
        sl_follow_axis(needed, axis, region, axis);
    }
}

/* Brings the row with the largest entry in column `k`, or a NaN, to row `k`. Returns the sign. */
static double pivot(sl_number *a, int64_t n, int64_t k) {
    int64_t best = k;
    for (int64_t row = k + 1; row < n; row++) {
        double entry = a[row * n + k].real;
        best = fabs(entry) > fabs(a[best * n + k].real) || isnan(entry) ? row : best;
    }
    for (int64_t column = k; column < n; column++) {
        sl_number moved = a[k * n + column];
        a[k * n + column] = a[best * n + column];
        a[best * n + column] = moved;
    }
    return best == k ? 1 : -1;
}

static double determinant(const sl_job *job, int64_t n) {
    sl_number *a = job->scratch;
    long double product = 1; /* its range lets large and small pivots cancel */
    for (int64_t k = 0; k < n && sl_job_goes_on(job, n * (n - k)); k++) {
        product *= pivot(a, n, k);
        const sl_number *top = a + k * n;
        product *= top[k].real;
        for (sl_number *row = a + (k + 1) * n; top[k].real != 0 && row < a + n * n; row += n) {
            double factor = row[k].real / top[k].real;
            for (int64_t column = k + 1; column < n; column++) {
                row[column].real -= factor * top[column].real;
            }
        }
    }
    return (double)product;
}

static sl_status det_run(const sl_job *job) {
    const sl_tensor *y = job->call->outputs[0];
    int64_t n = order_of(job->call);
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, &y, 1); more; more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t index = walk.offset[0] + i * walk.step[0];
            sl_numbers_load(job->scratch, true, job->inputs[0], y->dtype, index * n * n, 1, n * n);
            sl_number result = {.real = determinant(job, n)};
            sl_numbers_store(&result, true, job->outputs[0], y->dtype, index, 1, 1);
        }
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "Det",
    .since = 11,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = det_infer,
    .prepare = det_prepare,
    .footprint = det_footprint,
    .run = det_run,
}};

SL_OP_FAMILY(determinant, rows);
