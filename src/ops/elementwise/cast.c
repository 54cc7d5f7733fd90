/* Cast and CastLike, which convert values, and BitCast, which keeps their bits. */
#include "ops/elementwise/cast.h"

#include <inttypes.h>
#include <math.h>

#include "base/walk.h"
#include "ops/backward/pointwise.h"
#include "ops/elementwise/program.h"
#include "ops/operands.h"
#include "ops/support.h"

typedef struct cast_params {
    sl_dtype to;
    sl_narrowing rounding;
} cast_params;

static sl_status rounding_parse(sl_attributes *attributes, void *params) {
    sl_narrowing *rounding = &((cast_params *)params)->rounding;
    rounding->overflows = sl_attribute_int(attributes, "saturate", 1) == 0;
    rounding->infinity_is_nan = attributes->opset < 24;
    static const char *const modes[] = {"up", "down", "nearest", NULL};
    rounding->powers = (sl_power)sl_attribute_choice(attributes, "round_mode", modes);
    return SL_OK;
}

static sl_status target_parse(sl_attributes *attributes, void *params) {
    int64_t to = sl_attribute_int(attributes, "to", SL_DTYPE_NONE);
    if (to <= SL_DTYPE_NONE || to > INT8_MAX) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"to\" must name an element type");
    }
    if (sl_dtype_bytes((sl_dtype)to) == 0) {
        return sl_fail(SL_CODE_UNSUPPORTED, "casting to type %" PRId64 " (%s) is not supported", to,
                       sl_dtype_name((sl_dtype)to));
    }
    ((cast_params *)params)->to = (sl_dtype)to;
    return SL_OK;
}

static sl_status cast_parse(sl_attributes *attributes, void *params) {
    SL_TRY(target_parse(attributes, params));
    return rounding_parse(attributes, params);
}

static sl_dtype cast_type(const sl_call *call, size_t output) {
    (void)output;
    return ((const cast_params *)call->params)->to;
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
        sl_convert_rounding((char *)job->outputs[0] + walk.offset[0] * y_size, y->dtype,
                            walk.step[0], (const char *)job->inputs[0] + walk.offset[1] * x_size,
                            x->dtype, walk.step[1], (size_t)walk.length,
                            ((const cast_params *)call->params)->rounding);
    }
    return SL_OK;
}

static sl_status bit_cast_infer(sl_call *call) {
    sl_dtype to = cast_type(call, 0);
    if (sl_dtype_width(to) != sl_dtype_width(call->inputs[0]->dtype)) {
        return sl_fail(SL_CODE_ARGUMENT, "%s cannot be taken as %s, which has another width",
                       sl_tensor_text(call->inputs[0]).text, sl_dtype_name(to));
    }
    return cast_infer(call);
}

/* Operators rely on each bool being 0 or 1, so bytes that become bools are converted. */
static sl_status bit_cast_run(const sl_job *job) {
    sl_call call = *job->call;
    sl_tensor x = *call.inputs[0];
    x.dtype = call.outputs[0]->dtype == SL_BOOL ? SL_UINT8 : call.outputs[0]->dtype;
    call.inputs = (const sl_tensor *[]){&x};
    sl_job as_cast = *job;
    as_cast.call = &call;
    return cast_run(&as_cast);
}

#define CASTS(op_name, first_opset, inputs)                                                      \
    .name = (op_name), .since = (first_opset), .min_inputs = (inputs), .max_inputs = (inputs),   \
    .params_size = sizeof(cast_params), .formula = cast_formula, .layout = sl_layout_first_only, \
    .arrange = sl_arrange_like_input, .prepare = sl_prepare_pointwise, .footprint = cast_footprint

static const sl_op rows[] = {
    {CASTS("Cast", 6, 1), .parse = cast_parse, .type = cast_type, .infer = cast_infer,
     .run = cast_run, .gradient = sl_cast_gradient},
    {CASTS("CastLike", 15, 2), .parse = rounding_parse, .type = sl_type_of_second_input,
     .infer = cast_infer, .run = cast_run, .gradient = sl_cast_gradient},
    {CASTS("BitCast", 26, 1), .parse = target_parse, .type = cast_type, .infer = bit_cast_infer,
     .run = bit_cast_run},
};

SL_OP_FAMILY(cast, rows);

sl_call sl_cast_call(sl_dtype to) {
    static const cast_params params[] = {
        {.to = SL_FLOAT32}, {.to = SL_FLOAT16}, {.to = SL_BFLOAT16}};
    size_t which = to == SL_FLOAT32 ? 0 : to == SL_FLOAT16 ? 1 : 2;
    return (sl_call){.op = &rows[0], .opset = SL_NEWEST_OPSET, .params = &params[which]};
}

sl_dtype sl_cast_target(const sl_call *call) {
    return call->op->run == cast_run ? call->op->type(call, 0) : SL_DTYPE_NONE;
}

static bool nearest_formula(const sl_call *call, sl_formula *formula) {
    *formula = *(const sl_formula *)call->params;
    return true;
}

static sl_status nearest_run(const sl_job *job) {
    sl_formula_run(job->call->params, job);
    return SL_OK;
}

sl_call sl_nearest_half_call(sl_dtype half) {
    static const sl_formula formulas[] = {{.function = SL_NEAREST_FLOAT16},
                                          {.function = SL_NEAREST_BFLOAT16}};
    static const sl_op row = {
        .name = "NearestHalf",
        .domain = "sluice",
        .min_inputs = 1,
        .max_inputs = 1,
        .traits = SL_OP_IN_PLACE,
        .infer = sl_infer_same,
        .formula = nearest_formula,
        .layout = sl_layout_any,
        .arrange = sl_arrange_like_input,
        .prepare = sl_prepare_pointwise,
        .footprint = sl_footprint_pointwise,
        .run = nearest_run,
    };
    return (sl_call){.op = &row, .params = &formulas[half == SL_BFLOAT16]};
}
