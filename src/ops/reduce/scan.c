/* CumSum, CumProd and LogCumSumExp: running totals along an axis, in float64 or 64-bit integers. */
#include <math.h>

#include "base/walk.h"
#include "ops/elementwise/pointwise.h"
#include "ops/gradient.h"

enum {
    LEAST_ABREAST = 8 /* lines, to repay a load and a store for each step */
};

typedef struct scan_params {
    int64_t axis; /* unless an input gives it */
    bool exclusive, reverse;
} scan_params;

/* A row's `data`. */
typedef enum accumulation {
    SUM,
    PRODUCT,
    LOG_SUM_EXP
} accumulation;

static sl_status scan_parse(sl_attributes *attributes, void *params) {
    scan_params *scan = params;
    scan->exclusive = sl_attribute_int(attributes, "exclusive", 0) != 0;
    scan->reverse = sl_attribute_int(attributes, "reverse", 0) != 0;
    return SL_OK;
}

static sl_status axis_parse(sl_attributes *attributes, void *params) {
    ((scan_params *)params)->axis = sl_attribute_int(attributes, "axis", 0);
    return SL_OK;
}

static accumulation accumulation_of(const sl_call *call) {
    return *(const accumulation *)call->op->data;
}

/* The state is the axis. */
static sl_status scan_infer(sl_call *call) {
    int64_t axis = ((const scan_params *)call->params)->axis;
    SL_TRY(
        sl_require_types(call, 0, accumulation_of(call) == LOG_SUM_EXP ? SL_FLOATS : SL_NUMBERS));
    if (sl_input_of(call, 1)) {
        sl_dtype axis_type = call->inputs[1]->dtype == SL_INT32 ? SL_INT32 : SL_INT64;
        SL_TRY(sl_require_scalar(call, 1, axis_type));
        axis = sl_element_as_int(call->known[1], axis_type, 0);
    }
    SL_TRY(sl_resolve_axis(axis, call->inputs[0]->rank, call->state));
    return sl_infer_same(call);
}

static sl_status scan_prepare(sl_call *call, sl_work *work) {
    work->cost = SL_WIDENED_COST * (double)sl_tensor_count(call->outputs[0]);
    sl_work_divide_outer(work, 1U << *(const int *)call->state);
    return SL_OK;
}

static double log_add_exp(double a, double b) {
    if (a == b) { /* infinities too, whose difference is NaN */
        return a + M_LN2;
    }
    return a > b ? a + log1p(exp(b - a)) : b + log1p(exp(a - b));
}

static sl_number start_of(accumulation kind, bool real) {
    return real ? (sl_number){.real = kind == LOG_SUM_EXP ? -INFINITY : (double)(kind == PRODUCT)}
                : (sl_number){.integer = kind == PRODUCT};
}

static sl_number accumulate(accumulation kind, bool real, sl_number a, sl_number b) {
    if (!real) {
        return (sl_number){.integer = kind == SUM ? a.integer + b.integer : a.integer * b.integer};
    }
    switch (kind) {
    case SUM: return (sl_number){.real = a.real + b.real};
    case PRODUCT: return (sl_number){.real = a.real * b.real};
    default: return (sl_number){.real = log_add_exp(a.real, b.real)};
    }
}

/* Replaces terms by their running totals, and returns the last. */
static sl_number run_along(const sl_call *call, sl_number total, sl_number *strip, int64_t count) {
    accumulation kind = accumulation_of(call);
    bool real = sl_dtype_is_float(call->inputs[0]->dtype);
    bool exclusive = ((const scan_params *)call->params)->exclusive;
    if (kind == SUM && !exclusive) { /* the usual case, with no choice in its loops */
        double sum = total.real;
        uint64_t whole = total.integer;
        for (int64_t i = 0; real && i < count; i++) {
            strip[i].real = sum += strip[i].real;
        }
        for (int64_t i = 0; !real && i < count; i++) {
            strip[i].integer = whole += strip[i].integer;
        }
        return strip[count - 1];
    }
    for (int64_t i = 0; i < count; i++) {
        sl_number before = total;
        total = accumulate(kind, real, total, strip[i]);
        strip[i] = exclusive ? before : total;
    }
    return total;
}

static void scan_line(const sl_job *job, int64_t y_offset, int64_t x_offset) {
    const sl_call *call = job->call;
    const scan_params *params = call->params;
    int axis = *(const int *)call->state;
    sl_dtype dtype = call->inputs[0]->dtype;
    bool real = sl_dtype_is_float(dtype);
    int64_t length = call->inputs[0]->dims[axis];
    int64_t direction = params->reverse ? -1 : 1;
    int64_t x_stride = call->inputs[0]->strides[axis];
    int64_t y_stride = call->outputs[0]->strides[axis];
    sl_number total = start_of(accumulation_of(call), real);
    sl_number strip[SL_NUMBER_STRIP];
    for (int64_t done = 0; done < length; done += SL_NUMBER_STRIP) {
        int64_t count = sl_min(SL_NUMBER_STRIP, length - done);
        int64_t at = params->reverse ? length - 1 - done : done;
        sl_numbers_load(strip, real, job->inputs[0], dtype, x_offset + at * x_stride,
                        direction * x_stride, count);
        total = run_along(call, total, strip, count);
        sl_numbers_store(strip, real, job->outputs[0], dtype, y_offset + at * y_stride,
                         direction * y_stride, count);
    }
}

static void take_abreast(const sl_call *call, sl_number *totals, const sl_number *terms,
                         int64_t count) {
    accumulation kind = accumulation_of(call);
    if (kind == LOG_SUM_EXP) {
        for (int64_t i = 0; i < count; i++) {
            totals[i].real = log_add_exp(totals[i].real, terms[i].real);
        }
        return;
    }
    call->kernels->plain(kind == SUM ? SL_PLAIN_ADD : SL_PLAIN_MULTIPLY,
                         sl_dtype_is_float(call->inputs[0]->dtype) ? SL_FLOAT64 : SL_INT64, totals,
                         totals, terms, count);
}

/* Some lines that lie closer to each other than their elements do, from `first` of a walk's. */
static void scan_abreast(const sl_job *job, const sl_walk *walk, int64_t first, int64_t count) {
    const sl_call *call = job->call;
    const scan_params *params = call->params;
    int axis = *(const int *)call->state;
    sl_dtype dtype = call->inputs[0]->dtype;
    bool real = sl_dtype_is_float(dtype);
    accumulation kind = accumulation_of(call);
    sl_number totals[SL_NUMBER_STRIP];
    sl_number strip[SL_NUMBER_STRIP];
    for (int64_t i = 0; i < count; i++) {
        totals[i] = start_of(kind, real);
    }
    for (int64_t done = 0, length = call->inputs[0]->dims[axis]; done < length; done++) {
        int64_t at = params->reverse ? length - 1 - done : done;
        int64_t y = walk->offset[0] + first * walk->step[0] + at * call->outputs[0]->strides[axis];
        int64_t x = walk->offset[1] + first * walk->step[1] + at * call->inputs[0]->strides[axis];
        sl_numbers_load(strip, real, job->inputs[0], dtype, x, walk->step[1], count);
        if (params->exclusive) {
            sl_numbers_store(totals, real, job->outputs[0], dtype, y, walk->step[0], count);
        }
        take_abreast(call, totals, strip, count);
        if (!params->exclusive) {
            sl_numbers_store(totals, real, job->outputs[0], dtype, y, walk->step[0], count);
        }
    }
}

static sl_status scan_run(const sl_job *job) {
    const sl_tensor *tensors[] = {job->call->outputs[0], job->call->inputs[0]};
    sl_region lines = job->region;
    int axis = *(const int *)job->call->state;
    lines.count[axis] = 1;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &lines, tensors, 2); more; more = sl_walk_next(&walk)) {
        bool abreast = walk.length >= LEAST_ABREAST && walk.step[0] < tensors[0]->strides[axis];
        for (int64_t i = 0; abreast && i < walk.length; i += SL_NUMBER_STRIP) {
            scan_abreast(job, &walk, i, sl_min(walk.length - i, SL_NUMBER_STRIP));
        }
        for (int64_t i = 0; !abreast && i < walk.length; i++) {
            scan_line(job, walk.offset[0] + i * walk.step[0], walk.offset[1] + i * walk.step[1]);
        }
    }
    return SL_OK;
}

static void sum_gradient(sl_backward *b) {
    const scan_params *params = b->call->params;
    sl_ref axis = sl_ref_number(b, SL_INT64, *(const int *)b->call->state);
    sl_give(b, 0,
            SL_ISSUE_WITH(b, "CumSum", SL_REFS(sl_seed(b, 0), axis),
                          SL_SPECS(sl_int_spec("exclusive", params->exclusive),
                                   sl_int_spec("reverse", !params->reverse))));
}

#define SCANS(op_name, first_opset, inputs, kind)                                              \
    .name = (op_name), .since = (first_opset), .min_inputs = (inputs), .max_inputs = (inputs), \
    .shape_inputs = 1 << 1, .params_size = sizeof(scan_params), .state_size = sizeof(int),     \
    .data = &(const accumulation){kind}, .infer = scan_infer, .layout = sl_layout_first_only,  \
    .arrange = sl_arrange_like_input, .prepare = scan_prepare,                                 \
    .footprint = sl_footprint_pointwise, .run = scan_run

static const sl_op rows[] = {
    {SCANS("CumSum", 11, 2, SUM), .parse = scan_parse, .gradient = sum_gradient},
    {SCANS("CumProd", 26, 2, PRODUCT), .parse = scan_parse},
    {SCANS("LogCumSumExp", 29, 1, LOG_SUM_EXP), .parse = axis_parse},
};

SL_OP_FAMILY(scan, rows);
