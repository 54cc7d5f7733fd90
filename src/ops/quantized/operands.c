/* Checks and reads the small inputs of products of 8-bit integers. */
#include "ops/quantized/operands.h"

#include "ops/operands.h"
#include "ops/support.h"

sl_dtype sl_quantized_type(const sl_call *call, size_t output) {
    (void)output;
    const sl_roles *roles = sl_roles_of(call);
    if (sl_role(call, roles->y_zero)) {
        return sl_input_type(call, roles->y_zero);
    }
    if (roles->a_scale) {
        return sl_input_type(call, roles->a_scale);
    }
    return roles->casts ? SL_FLOAT32 : SL_INT32;
}

bool sl_role_is_single(const sl_call *call, size_t input) {
    return !sl_role(call, input) || sl_tensor_count(call->inputs[input]) == 1;
}

static sl_status require_bytes(const sl_call *call, size_t input) {
    SL_TRY(sl_require_types(call, input, SL_INTEGERS));
    if (sl_dtype_bytes(call->inputs[input]->dtype) != 1) {
        return sl_fail(SL_CODE_ARGUMENT, "input %zu is %s; it must be uint8 or int8", input,
                       sl_tensor_text(call->inputs[input]).text);
    }
    return SL_OK;
}

static sl_status require_float32(const sl_call *call, size_t input) {
    SL_TRY(sl_require_types(call, input, SL_FLOATS));
    if (call->inputs[input]->dtype != SL_FLOAT32) {
        return sl_fail(SL_CODE_UNSUPPORTED, "input %zu is %s, where float32 is supported", input,
                       sl_tensor_text(call->inputs[input]).text);
    }
    return SL_OK;
}

static sl_status check_result(const sl_call *call) {
    const sl_roles *roles = sl_roles_of(call);
    if (!sl_role(call, roles->y_scale) && !sl_role(call, roles->y_zero)) {
        return SL_OK;
    }
    SL_TRY(require_float32(call, roles->y_scale));
    SL_TRY(require_bytes(call, roles->y_zero));
    SL_TRY(sl_require_scalar(call, roles->y_scale, SL_FLOAT32));
    return sl_require_scalar(call, roles->y_zero, call->inputs[roles->y_zero]->dtype);
}

sl_status sl_quantized_check(const sl_call *call) {
    const sl_roles *roles = sl_roles_of(call);
    SL_TRY(require_bytes(call, 0));
    SL_TRY(require_bytes(call, roles->b));
    if (sl_role(call, roles->a_zero)) {
        SL_TRY(sl_require_same_type(call, roles->a_zero, 0));
    }
    if (sl_role(call, roles->b_zero)) {
        SL_TRY(sl_require_same_type(call, roles->b_zero, roles->b));
    }
    if (roles->a_scale) {
        SL_TRY(require_float32(call, roles->a_scale));
        SL_TRY(require_float32(call, roles->b_scale));
    }
    if (sl_role(call, roles->bias)) {
        SL_TRY(require_float32(call, roles->bias));
    }
    const sl_tensor *offset = sl_role(call, roles->offset);
    if (offset && offset->dtype != SL_INT32) {
        return sl_fail(SL_CODE_ARGUMENT, "the bias is %s; it must be int32",
                       sl_tensor_text(offset).text);
    }
    return check_result(call);
}

void sl_read_zeros(const sl_job *job, size_t operand, sl_elements zeros, int64_t count,
                   int32_t *to) {
    static const uint8_t absent = 0;
    bool is_signed = job->call->inputs[operand]->dtype == SL_INT8;
    bool is_given = sl_role(job->call, zeros.input) != NULL;
    const uint8_t *from =
        is_given ? (const uint8_t *)job->inputs[zeros.input] + zeros.first : &absent;
    if (is_given && zeros.step != 0) {
        for (int64_t i = 0; i < count; i++) {
            to[i] = sl_level(from[i * zeros.step], is_signed);
        }
        return;
    }
    int32_t level = sl_level(*from, is_signed);
    for (int64_t i = 0; i < count; i++) {
        to[i] = level;
    }
}

static float single_scale(const sl_job *job, size_t input) {
    bool is_given = sl_role(job->call, input) && sl_role_is_single(job->call, input);
    return is_given ? *(const float *)job->inputs[input] : 1;
}

sl_rescale sl_rescale_columns(const sl_job *job, sl_elements b_scales, int64_t column,
                              int64_t columns, float alpha, float *scratch) {
    const sl_call *call = job->call;
    const sl_roles *roles = sl_roles_of(call);
    sl_rescale rescale = {.columns = columns, .sum_type = SL_INT32};
    if (roles->a_scale) {
        const float *b = (const float *)job->inputs[b_scales.input] + b_scales.first;
        float a = alpha * single_scale(job, roles->a_scale);
        float y = single_scale(job, roles->y_scale);
        for (int64_t i = 0; i < columns; i++) {
            scratch[i] = b[i * b_scales.step];
        }
        for (int64_t i = 0; i < columns; i++) { /* apart, so that it divides in vectors */
            scratch[i] = a * scratch[i] / y;
        }
        rescale.scales = scratch;
    }
    if (sl_role(call, roles->bias)) {
        rescale.bias = (const float *)job->inputs[roles->bias] + column;
    }
    if (sl_role(call, roles->y_zero)) {
        rescale.zero =
            (int32_t)sl_element_as_int(job->inputs[roles->y_zero], call->outputs[0]->dtype, 0);
    }
    return rescale;
}

void sl_rescale_into_output(const sl_job *job, sl_rescale rescale, int64_t offset) {
    rescale.type = job->call->outputs[0]->dtype;
    rescale.y = (char *)job->outputs[0] + offset * (int64_t)sl_dtype_bytes(rescale.type);
    if (rescale.type != SL_INT32 || rescale.sums != rescale.y) {
        job->call->kernels->rescale(&rescale);
    }
}

size_t sl_reserve_words(sl_work *work, int64_t count) {
    size_t offset = work->scratch_bytes / sizeof(uint32_t);
    work->scratch_bytes += sl_round_up((size_t)count * sizeof(uint32_t), SL_CACHE_LINE);
    return offset;
}
