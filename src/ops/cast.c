/* Cast and CastLike, between the types whose elements are whole bytes. */
#include <inttypes.h>
#include <math.h>

#include "base/walk.h"
#include "ops/operands.h"
#include "ops/support.h"

/* These only concern 8-bit floats, which no tensor here can hold. */
static sl_status skip_float8_attributes(sl_attributes *attributes, void *params) {
    (void)params;
    (void)sl_attribute_int(attributes, "saturate", 1);
    (void)sl_attribute_find(attributes, "round_mode", SL_ATTRIBUTE_STRING);
    return SL_OK;
}

static sl_status cast_parse(sl_attributes *attributes, void *params) {
    int64_t to = sl_attribute_int(attributes, "to", SL_DTYPE_NONE);
    if (to <= SL_DTYPE_NONE || to > INT8_MAX) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"to\" must name an element type");
    }
    if (sl_dtype_bytes((sl_dtype)to) == 0) {
        return sl_fail(SL_CODE_UNSUPPORTED, "casting to type %" PRId64 " (%s) is not supported", to,
                       sl_dtype_name((sl_dtype)to));
    }
    *(sl_dtype *)params = (sl_dtype)to;
    return skip_float8_attributes(attributes, params);
}

static sl_dtype cast_type(const sl_call *call, size_t output) {
    (void)output;
    return *(const sl_dtype *)call->params;
}

static sl_status cast_infer(sl_call *call) {
    *call->outputs[0] = *call->inputs[0];
    call->outputs[0]->dtype = call->op->type(call, 0);
    return SL_OK;
}

/* Exporters leave casts from float32 to itself, which should not break a fused run. */
static bool cast_formula(const sl_call *call, sl_formula *formula) {
    *formula = (sl_formula){.function = SL_CLAMP, .alpha = -INFINITY, .beta = INFINITY};
    return call->inputs[0]->dtype == SL_FLOAT32 && call->outputs[0]->dtype == SL_FLOAT32;
}

static void cast_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed) {
    if (input == 0) {
        sl_footprint_pointwise(call, input, region, needed);
    }
}

static sl_status cast_run(const sl_job *job) {
    const sl_call *call = job->call;
    const sl_tensor *y = call->outputs[0];
    const sl_tensor *x = call->inputs[0];
    if (x->dtype == y->dtype) {
        sl_copy_region(call->kernels, &job->region, y, job->outputs[0], x, job->inputs[0]);
        return SL_OK;
    }
    const sl_tensor *tensors[] = {y, x};
    int64_t y_size = (int64_t)sl_dtype_bytes(y->dtype);
    int64_t x_size = (int64_t)sl_dtype_bytes(x->dtype);
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, tensors, 2); more;
         more = sl_walk_next(&walk)) {
        sl_convert((char *)job->outputs[0] + walk.offset[0] * y_size, y->dtype, walk.step[0],
                   (const char *)job->inputs[0] + walk.offset[1] * x_size, x->dtype, walk.step[1],
                   (size_t)walk.length);
    }
    return SL_OK;
}

#define CAST(op_name, first_opset, inputs)                                                     \
    .name = (op_name), .since = (first_opset), .min_inputs = (inputs), .max_inputs = (inputs), \
    .infer = cast_infer, .formula = cast_formula, .layout = sl_layout_first_only,              \
    .arrange = sl_arrange_like_input, .prepare = sl_prepare_pointwise,                         \
    .footprint = cast_footprint, .run = cast_run

static const sl_op rows[] = {
    {CAST("Cast", 6, 1), .params_size = sizeof(sl_dtype), .parse = cast_parse, .type = cast_type},
    {CAST("CastLike", 15, 2), .parse = skip_float8_attributes, .type = sl_type_of_second_input},
};

SL_OP_FAMILY(cast, rows);
