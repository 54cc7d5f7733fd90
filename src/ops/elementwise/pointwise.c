/* Applies a rule to a region: by kernel for float32, halves and the commonest arithmetic of other
 * types, else by widening a strip at a time. */
#include "ops/elementwise/pointwise.h"

#include <math.h>
#include <string.h>

#include "ops/elementwise/program.h"
#include "ops/elementwise/strips.h"

void sl_numbers_load(sl_number *to, bool real, const void *data, sl_dtype dtype, int64_t offset,
                     int64_t step, int64_t count) {
    const char *from = (const char *)data + offset * (int64_t)sl_dtype_bytes(dtype);
    sl_convert(to, real ? SL_FLOAT64 : SL_INT64, 1, from, dtype, step, (size_t)count);
}

void sl_numbers_store(const sl_number *from, bool real, void *data, sl_dtype dtype, int64_t offset,
                      int64_t step, int64_t count) {
    char *to = (char *)data + offset * (int64_t)sl_dtype_bytes(dtype);
    sl_convert(to, dtype, step, from, real ? SL_FLOAT64 : SL_INT64, 1, (size_t)count);
}

sl_number sl_number_limit(sl_dtype dtype, bool is_upper) {
    if (sl_dtype_is_float(dtype)) {
        return (sl_number){.real = is_upper ? INFINITY : -INFINITY};
    }
    uint64_t ones = UINT64_MAX >> (64 - 8 * sl_dtype_bytes(dtype));
    if (sl_dtype_is_signed(dtype)) {
        return (sl_number){.integer = is_upper ? ones >> 1 : ~(ones >> 1)};
    }
    return (sl_number){.integer = is_upper ? ones : 0};
}

static double same(double x) {
    return x;
}

static const sl_rule identity = {.types = SL_FLOATS, SL_KERNEL(SL_CLAMP), .unary = same};

const sl_pointwise sl_pointwise_identity = {&identity, -INFINITY, INFINITY};

static bool takes_two(const sl_rule *rule) {
    return !rule->unary && !rule->shaped;
}

static void apply_to_reals(const sl_pointwise *pointwise, sl_number *a, const sl_number *b,
                           int64_t count) {
    const sl_rule *rule = pointwise->rule;
    for (int64_t i = 0; i < count; i++) {
        a[i].real = rule->binary  ? rule->binary(a[i].real, b[i].real)
                    : rule->unary ? rule->unary(a[i].real)
                                  : rule->shaped(a[i].real, pointwise->alpha, pointwise->beta);
    }
}

static sl_status refuse_division(void) {
    return sl_fail(SL_CODE_ARGUMENT, "integer division by zero");
}

static sl_status apply_to_integers(const sl_rule *rule, sl_number *a, const sl_number *b,
                                   int64_t count, bool is_signed) {
    for (int64_t i = 0; i < count; i++) {
        if (rule->divides && b[i].integer == 0) {
            return refuse_division();
        }
        a[i].integer = rule->integer(a[i].integer, b[i].integer, is_signed);
    }
    return SL_OK;
}

static sl_status apply_widened(const sl_pointwise *pointwise, const sl_job *job, sl_operand a,
                               sl_operand b) {
    const sl_rule *rule = pointwise->rule;
    const sl_tensor *tensors[] = {job->call->outputs[0], a.tensor, b.tensor};
    bool real =
        !rule->integer || sl_dtype_is_float(a.tensor->dtype) || sl_dtype_is_float(b.tensor->dtype);
    sl_number left[SL_NUMBER_STRIP];
    sl_number right[SL_NUMBER_STRIP];
    const sl_number *second = takes_two(rule) ? right : left;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, tensors, 3); more;
         more = sl_walk_next(&walk)) {
        for (int64_t first = 0; first < walk.length; first += SL_NUMBER_STRIP) {
            int64_t count = sl_min(SL_NUMBER_STRIP, walk.length - first);
            sl_numbers_load(left, real, a.data, a.tensor->dtype,
                            walk.offset[1] + first * walk.step[1], walk.step[1], count);
            if (second == right) {
                sl_numbers_load(right, real, b.data, b.tensor->dtype,
                                walk.offset[2] + first * walk.step[2], walk.step[2], count);
            }
            if (real) {
                apply_to_reals(pointwise, left, second, count);
            } else {
                SL_TRY(apply_to_integers(rule, left, second, count,
                                         sl_dtype_is_signed(b.tensor->dtype)));
            }
            sl_numbers_store(left, real, job->outputs[0], tensors[0]->dtype,
                             walk.offset[0] + first * walk.step[0], walk.step[0], count);
        }
    }
    return SL_OK;
}

/* Rounding twice is no worse than once for arithmetic: float32 has over twice a half's bits. */
static void apply_to_halves(const sl_pointwise *pointwise, const sl_job *job, sl_operand a,
                            sl_operand b) {
    const sl_rule *rule = pointwise->rule;
    const sl_kernels *kernels = job->call->kernels;
    const sl_tensor *tensors[] = {job->call->outputs[0], a.tensor, b.tensor};
    sl_dtype dtype = tensors[0]->dtype;
    float left[2 * SL_NUMBER_STRIP];
    float right[2 * SL_NUMBER_STRIP];
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, tensors, 3); more;
         more = sl_walk_next(&walk)) {
        for (int64_t first = 0; first < walk.length; first += (int64_t)SL_COUNT_OF(left)) {
            int64_t count = sl_min(SL_COUNT_OF(left), walk.length - first);
            int64_t a_step = walk.step[1] != 0 || !rule->binary;
            int64_t b_step = walk.step[2] != 0;
            sl_convert(left, SL_FLOAT32, 1,
                       (const uint16_t *)a.data + walk.offset[1] + first * walk.step[1], dtype,
                       walk.step[1], a_step ? (size_t)count : 1);
            if (rule->binary) {
                sl_convert(right, SL_FLOAT32, 1,
                           (const uint16_t *)b.data + walk.offset[2] + first * walk.step[2], dtype,
                           walk.step[2], b_step ? (size_t)count : 1);
                kernels->binary(rule->function, left, left, a_step, right, b_step, count);
            } else {
                kernels->unary(rule->function, left, left, count, pointwise->alpha,
                               pointwise->beta);
            }
            sl_convert((uint16_t *)job->outputs[0] + walk.offset[0] + first * walk.step[0], dtype,
                       walk.step[0], left, SL_FLOAT32, 1, (size_t)count);
        }
    }
}

static bool has_zero(const void *strip, sl_dtype dtype, int64_t count) {
    uint8_t flags[SL_NUMBER_STRIP * sizeof(sl_number)];
    sl_convert(flags, SL_BOOL, 1, strip, dtype, 1, (size_t)count);
    return memchr(flags, 0, (size_t)count) != NULL;
}

static sl_status apply_to_strips(const sl_rule *rule, const sl_job *job, sl_operand a,
                                 sl_operand b) {
    const sl_tensor *tensors[] = {job->call->outputs[0], a.tensor, b.tensor};
    sl_dtype dtype = sl_strip_type(rule->plain, tensors[0]->dtype);
    int64_t size = (int64_t)sl_dtype_bytes(dtype);
    int64_t strip = sl_strip_length(dtype);
    bool may_refuse = rule->divides && !sl_dtype_is_float(dtype);
    sl_number buffers[3][SL_NUMBER_STRIP];
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, tensors, 3); more;
         more = sl_walk_next(&walk)) {
        int64_t step = walk.step[0];
        for (int64_t first = 0; first < walk.length; first += strip) {
            int64_t count = sl_min(strip, walk.length - first);
            const void *left = sl_strip_next(a, &walk, 1, first, count, buffers[1]);
            const void *right =
                takes_two(rule) ? sl_strip_next(b, &walk, 2, first, count, buffers[2]) : left;
            if (may_refuse && has_zero(right, dtype, walk.step[2] == 0 ? 1 : count)) {
                return refuse_division();
            }
            void *y = (char *)job->outputs[0] + (walk.offset[0] + first * step) * size;
            job->call->kernels->plain(rule->plain, dtype, step == 1 ? y : buffers[0], left, right,
                                      count);
            if (step != 1) {
                sl_convert(y, dtype, step, buffers[0], dtype, 1, (size_t)count);
            }
        }
    }
    return SL_OK;
}

static bool has_strips(const sl_rule *rule, sl_dtype dtype) {
    return sl_strip_type(rule->plain, dtype) != SL_DTYPE_NONE;
}

static sl_formula formula_of(const sl_pointwise *pointwise) {
    return (sl_formula){.function = pointwise->rule->function,
                        .b = pointwise->rule->binary ? 1 : 0,
                        .alpha = pointwise->alpha,
                        .beta = pointwise->beta};
}

static bool has_kernel(const sl_pointwise *pointwise, const sl_call *call) {
    return pointwise->rule->vectorized && call->outputs[0]->dtype == SL_FLOAT32;
}

sl_status sl_pointwise_apply(const sl_pointwise *pointwise, const sl_job *job, sl_operand a,
                             sl_operand b) {
    const sl_call *call = job->call;
    bool binary = takes_two(pointwise->rule);
    sl_dtype dtype = call->outputs[0]->dtype;
    bool are_alike = a.tensor->dtype == dtype && (!binary || b.tensor->dtype == dtype);
    if (pointwise->rule->vectorized && sl_dtype_is_half(dtype) && are_alike) {
        apply_to_halves(pointwise, job, a, binary ? b : a);
        return SL_OK;
    }
    if (has_strips(pointwise->rule, dtype) && are_alike) {
        return apply_to_strips(pointwise->rule, job, a, binary ? b : a);
    }
    if (!has_kernel(pointwise, call)) {
        return apply_widened(pointwise, job, a, binary ? b : a);
    }
    const sl_tensor *tensors[] = {a.tensor, b.tensor};
    const void *data[] = {a.data, b.data};
    sl_program program = {
        .input_count = binary ? 2 : 1, .length = 1, .formulas = {formula_of(pointwise)}};
    sl_program_run(&program, call->kernels, &job->region, call->outputs[0], job->outputs[0],
                   tensors, data);
    return SL_OK;
}

sl_status sl_pointwise_infer(sl_call *call) {
    sl_pointwise *state = call->state;
    *state = call->op->data ? (sl_pointwise){.rule = call->op->data}
                            : *(const sl_pointwise *)call->params;
    SL_TRY(sl_require_types(call, 0, state->rule->types));
    *call->outputs[0] = *call->inputs[0];
    for (size_t i = 1; i < call->input_count; i++) {
        SL_TRY(sl_require_same_type(call, i, 0));
        SL_TRY(sl_tensor_broadcast(call->outputs[0], call->inputs[i]));
    }
    return SL_OK;
}

bool sl_pointwise_formula(const sl_call *call, sl_formula *formula) {
    *formula = formula_of(call->state);
    return has_kernel(call->state, call);
}

sl_status sl_pointwise_prepare(sl_call *call, sl_work *work) {
    const sl_pointwise *state = call->state;
    sl_program program = {.length = 1, .formulas = {formula_of(state)}};
    double each = has_kernel(state, call)                            ? sl_program_cost(&program)
                  : has_strips(state->rule, call->outputs[0]->dtype) ? 3 * SL_COST_PER_ELEMENT
                                                                     : SL_WIDENED_COST;
    double passes = call->input_count > 2 ? (double)call->input_count - 1 : 1;
    work->cost = each * passes * (double)sl_tensor_count(call->outputs[0]);
    work->may_refuse = state->rule->divides && !sl_dtype_is_float(call->outputs[0]->dtype);
    sl_work_divide_outer(work, 0);
    return SL_OK;
}

sl_status sl_pointwise_run(const sl_job *job) {
    return sl_pointwise_apply(job->call->state, job, sl_operand_input(job, 0),
                              sl_operand_input(job, job->call->input_count - 1));
}
