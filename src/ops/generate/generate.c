/* Operators that make a tensor from a description: Shape, Size, ConstantOfShape, Range, NonZero. */
#include <math.h>

#include "ops/elementwise/pointwise.h"

static sl_status make_list(sl_call *call, sl_dtype dtype, int64_t length) {
    return sl_tensor_make(dtype, 1, &length, call->outputs[0]);
}

typedef struct shape_params {
    int64_t start, end;
} shape_params;

static sl_status shape_parse(sl_attributes *attributes, void *params) {
    shape_params *shape = params;
    *shape = (shape_params){0, SL_MAX_RANK};
    if (attributes->opset >= 15) {
        shape->start = sl_attribute_int(attributes, "start", shape->start);
        shape->end = sl_attribute_int(attributes, "end", shape->end);
    }
    return SL_OK;
}

static int64_t clamp_axis(const sl_call *call, int64_t axis) {
    int rank = call->inputs[0]->rank;
    return sl_clamp(axis < 0 ? axis + rank : axis, 0, rank);
}

static sl_status shape_infer(sl_call *call) {
    const shape_params *params = call->params;
    int64_t length = clamp_axis(call, params->end) - clamp_axis(call, params->start);
    return make_list(call, SL_INT64, sl_max(length, 0));
}

static sl_status shape_run(const sl_job *job) {
    const sl_call *call = job->call;
    int64_t first = clamp_axis(call, ((const shape_params *)call->params)->start);
    for (int64_t i = 0; i < call->outputs[0]->dims[0]; i++) {
        ((int64_t *)job->outputs[0])[i] = call->inputs[0]->dims[first + i];
    }
    return SL_OK;
}

static sl_status size_infer(sl_call *call) {
    return sl_tensor_make(SL_INT64, 0, NULL, call->outputs[0]);
}

static sl_status size_run(const sl_job *job) {
    *(int64_t *)job->outputs[0] = sl_tensor_count(job->call->inputs[0]);
    return SL_OK;
}

typedef struct constant_params {
    const sl_constant *value; /* NULL for a float32 zero */
} constant_params;

static sl_status constant_parse(sl_attributes *attributes, void *params) {
    const sl_attribute *value = sl_attribute_find(attributes, "value", SL_ATTRIBUTE_TENSOR);
    ((constant_params *)params)->value = value ? value->tensor : NULL;
    return SL_OK;
}

static sl_dtype constant_type(const sl_call *call, size_t output) {
    (void)output;
    const sl_constant *value = ((const constant_params *)call->params)->value;
    return value ? value->tensor.dtype : SL_FLOAT32;
}

/* The state is the element. */
static sl_status constant_infer(sl_call *call) {
    const sl_constant *value = ((const constant_params *)call->params)->value;
    sl_tensor *y = call->outputs[0];
    *y = (sl_tensor){.dtype = constant_type(call, 0)};
    SL_TRY(sl_known_ints(call, 0, y->dims, &y->rank));
    if (!value) {
        return SL_OK;
    }
    SL_TRY(sl_tensor_check(&value->tensor));
    if (sl_tensor_count(&value->tensor) != 1) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"value\" is %s; it must have one element",
                       sl_tensor_text(&value->tensor).text);
    }
    return sl_constant_read(value, 0, 1, call->state);
}

static sl_status constant_run(const sl_job *job) {
    const sl_call *call = job->call;
    sl_fill_region(call->kernels, &job->region, call->outputs[0], job->outputs[0], call->state);
    return SL_OK;
}

typedef struct range_state {
    sl_number start, delta;
} range_state;

static sl_status range_parse(sl_attributes *attributes, void *params) {
    (void)params;
    if (attributes->opset >= 27) { /* elements are computed in float64, which is never less */
        (void)sl_attribute_int(attributes, "stash_type", SL_FLOAT32);
    }
    return SL_OK;
}

static double count_integers(int64_t start, int64_t limit, int64_t delta) {
    if (delta > 0 ? limit <= start : limit >= start) {
        return 0;
    }
    uint64_t distance = (uint64_t)sl_max(start, limit) - (uint64_t)sl_min(start, limit);
    uint64_t stride = delta > 0 ? (uint64_t)delta : 0 - (uint64_t)delta;
    uint64_t count = (distance - 1) / stride + 1;
    return (double)count;
}

/* Narrow types divide in float32, as the operator's definition does: 0 to 1 by 0.01 is 100. */
static double count_reals(double start, double limit, double delta, sl_dtype dtype) {
    return ceil(dtype == SL_FLOAT64 ? (limit - start) / delta
                                    : ((float)limit - (float)start) / (float)delta);
}

static sl_status range_infer(sl_call *call) {
    sl_dtype dtype = call->inputs[0]->dtype;
    bool real = sl_dtype_is_float(dtype);
    sl_number given[3];
    SL_TRY(sl_require_types(call, 0, SL_SIGNED_NUMBERS));
    for (size_t i = 0; i < SL_COUNT_OF(given); i++) {
        SL_TRY(sl_require_scalar(call, i, dtype));
        sl_numbers_load(&given[i], real, call->known[i], dtype, 0, 1, 1);
    }
    if (real ? given[2].real == 0 : given[2].integer == 0) {
        return sl_fail(SL_CODE_ARGUMENT, "delta is 0");
    }
    double count = real ? count_reals(given[0].real, given[1].real, given[2].real, dtype)
                        : count_integers((int64_t)given[0].integer, (int64_t)given[1].integer,
                                         (int64_t)given[2].integer);
    if (!(count <= (double)SL_MAX_ELEMENTS)) {
        return sl_fail(SL_CODE_ARGUMENT, "the range would have %g elements; the limit is 2^40",
                       count);
    }
    *(range_state *)call->state = (range_state){given[0], given[2]};
    return make_list(call, dtype, count > 0 ? (int64_t)count : 0);
}

static sl_status range_run(const sl_job *job) {
    const range_state *state = job->call->state;
    sl_dtype dtype = job->call->outputs[0]->dtype;
    bool real = sl_dtype_is_float(dtype);
    int64_t end = job->region.start[0] + job->region.count[0];
    sl_number strip[SL_NUMBER_STRIP];
    for (int64_t first = job->region.start[0]; first < end; first += SL_NUMBER_STRIP) {
        int64_t count = sl_min(SL_NUMBER_STRIP, end - first);
        for (int64_t i = 0; i < count; i++) {
            if (real) {
                strip[i].real = state->start.real + (double)(first + i) * state->delta.real;
            } else {
                strip[i].integer =
                    state->start.integer + (uint64_t)(first + i) * state->delta.integer;
            }
        }
        sl_numbers_store(strip, real, job->outputs[0], dtype, first, 1, count);
    }
    return SL_OK;
}

/* Counts the elements of a dense tensor that are not zero, and lists the places of the first `room`
 * of them, as one row for each axis. */
static int64_t find_non_zero(const sl_tensor *x, const void *data, int64_t *places, int64_t room) {
    int64_t total = sl_tensor_count(x);
    int64_t size = (int64_t)sl_dtype_bytes(x->dtype);
    int64_t found = 0;
    uint8_t flags[SL_NUMBER_STRIP];
    for (int64_t first = 0; first < total; first += SL_NUMBER_STRIP) {
        int64_t count = sl_min(SL_NUMBER_STRIP, total - first);
        sl_convert(flags, SL_BOOL, 1, (const char *)data + first * size, x->dtype, 1,
                   (size_t)count);
        for (int64_t i = 0; i < count; found += flags[i++]) {
            int64_t rest = first + i;
            for (int axis = x->rank - 1; flags[i] && found < room && axis >= 0; axis--) {
                places[axis * room + found] = rest % x->dims[axis];
                rest /= x->dims[axis];
            }
        }
    }
    return found;
}

static sl_status non_zero_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    int64_t dims[] = {x->rank, find_non_zero(x, call->known[0], NULL, 0)};
    return sl_tensor_make(SL_INT64, 2, dims, call->outputs[0]);
}

static sl_status non_zero_run(const sl_job *job) {
    int64_t room = job->call->outputs[0]->dims[1];
    if (find_non_zero(job->call->inputs[0], job->inputs[0], job->outputs[0], room) != room) {
        return sl_fail(SL_CODE_ARGUMENT, "the input changed during the run");
    }
    return SL_OK;
}

#define MAKES(op_name, first_opset, inputs) \
    .name = (op_name), .since = (first_opset), .min_inputs = (inputs), .max_inputs = (inputs)

static const sl_op rows[] = {
    {MAKES("Shape", 1, 1), .traits = SL_OP_SHAPE_ONLY, .params_size = sizeof(shape_params),
     .parse = shape_parse, .type = sl_type_int64, .infer = shape_infer, .run = shape_run},
    {MAKES("Size", 1, 1), .traits = SL_OP_SHAPE_ONLY, .type = sl_type_int64, .infer = size_infer,
     .run = size_run},
    {MAKES("ConstantOfShape", 9, 1), .shape_inputs = 1 << 0, .params_size = sizeof(constant_params),
     .state_size = sizeof(sl_element), .parse = constant_parse, .type = constant_type,
     .infer = constant_infer, .layout = sl_layout_unread, .prepare = sl_prepare_pointwise,
     .footprint = sl_footprint_unread, .run = constant_run},
    {MAKES("Range", 11, 3), .shape_inputs = 1 << 0 | 1 << 1 | 1 << 2,
     .state_size = sizeof(range_state), .parse = range_parse, .infer = range_infer,
     .layout = sl_layout_unread, .prepare = sl_prepare_pointwise, .footprint = sl_footprint_unread,
     .run = range_run},
    {MAKES("NonZero", 9, 1), .shape_inputs = 1 << 0, .type = sl_type_int64, .infer = non_zero_infer,
     .run = non_zero_run},
};

SL_OP_FAMILY(generate, rows);
