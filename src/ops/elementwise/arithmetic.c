/* Element-wise arithmetic. Integers wrap, and dividing one by zero is an error. */
#include <inttypes.h>
#include <math.h>

#include "ops/backward/derivative.h"
#include "ops/backward/pointwise.h"
#include "ops/elementwise/pointwise.h"

static bool is_negative(uint64_t a, bool is_signed) {
    return is_signed && (int64_t)a < 0;
}

static bool is_less(uint64_t a, uint64_t b, bool is_signed) {
    return is_signed ? (int64_t)a < (int64_t)b : a < b;
}

static double add(double a, double b) {
    return a + b;
}

static uint64_t add_integers(uint64_t a, uint64_t b, bool is_signed) {
    (void)is_signed;
    return a + b;
}

static double subtract(double a, double b) {
    return a - b;
}

static uint64_t subtract_integers(uint64_t a, uint64_t b, bool is_signed) {
    (void)is_signed;
    return a - b;
}

static double multiply(double a, double b) {
    return a * b;
}

static uint64_t multiply_integers(uint64_t a, uint64_t b, bool is_signed) {
    (void)is_signed;
    return a * b;
}

static double divide(double a, double b) {
    return a / b;
}

/* A divisor of -1 is kept from the processor, which traps on INT64_MIN / -1. */
static uint64_t divide_integers(uint64_t a, uint64_t b, bool is_signed) {
    if (!is_signed) {
        return a / b;
    }
    return (int64_t)b == -1 ? 0 - a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t truncated_remainder_of_integers(uint64_t a, uint64_t b, bool is_signed) {
    return a - divide_integers(a, b, is_signed) * b;
}

static double floored_remainder(double a, double b) {
    double rest = fmod(a, b);
    if (rest == 0) {
        return copysign(0, b);
    }
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static uint64_t floored_remainder_of_integers(uint64_t a, uint64_t b, bool is_signed) {
    uint64_t rest = truncated_remainder_of_integers(a, b, is_signed);
    return rest && is_negative(rest ^ b, is_signed) ? rest + b : rest;
}

static double minimum(double a, double b) {
    return a < b || isnan(a) ? a : b;
}

static uint64_t minimum_of_integers(uint64_t a, uint64_t b, bool is_signed) {
    return is_less(a, b, is_signed) ? a : b;
}

static double maximum(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

static uint64_t maximum_of_integers(uint64_t a, uint64_t b, bool is_signed) {
    return is_less(a, b, is_signed) ? b : a;
}

static double prelu(double x, double slope) {
    return x < 0 ? x * slope : x;
}

static uint64_t prelu_of_integers(uint64_t x, uint64_t slope, bool is_signed) {
    return is_negative(x, is_signed) ? x * slope : x;
}

/* The exponents that models use are several times faster than pow. */
static double power(double a, double b) {
    if (b == 2 || b == 3) {
        return b == 2 ? a * a : a * a * a;
    }
    return b == 0.5 && a > 0 ? sqrt(a) : pow(a, b);
}

/* Whether the kernel SL_POWER takes an exponent. */
static bool is_short(double exponent) {
    return exponent != 0 && fabs(exponent) <= 8 && 2 * exponent == (int)(2 * exponent);
}

/* Takes that kernel's steps, so that it does not matter whether the exponent is known early. */
static double short_power(double x, double exponent, double unused) {
    (void)unused;
    int factors = (int)fabs(exponent);
    bool has_root = factors != fabs(exponent);
    double base = has_root && (x == 0 || isinf(x)) ? fabs(x) : x;
    double y = has_root ? sqrt(base) : 1;
    for (int i = 0; i < factors; i++) {
        y *= base;
    }
    return exponent < 0 ? 1 / y : y;
}

static double power_of_float32(double a, double b) {
    return is_short(b) ? short_power(a, b, 0) : pow(a, b);
}

static uint64_t power_of_integers(uint64_t base, uint64_t exponent, bool is_signed) {
    if (is_negative(exponent, is_signed) && base != 1 && (int64_t)base != -1) {
        return 0; /* a fraction, truncated */
    }
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base) {
        result *= exponent & 1 ? base : 1;
    }
    return result;
}

static double negate(double x) {
    return -x;
}

static uint64_t negate_integer(uint64_t x, uint64_t unused, bool is_signed) {
    (void)unused;
    return subtract_integers(0, x, is_signed);
}

static uint64_t absolute_integer(uint64_t x, uint64_t unused, bool is_signed) {
    (void)unused;
    return is_negative(x, is_signed) ? 0 - x : x;
}

static double sign(double x) {
    return isnan(x) ? x : (x > 0) - (x < 0);
}

static uint64_t sign_of_integer(uint64_t x, uint64_t unused, bool is_signed) {
    (void)unused;
    return is_negative(x, is_signed) ? UINT64_MAX : x != 0;
}

static double square(double x) {
    return x * x;
}

static double reciprocal(double x) {
    return 1 / x;
}

#define KERNELS(name) SL_KERNEL(SL_##name), .plain = SL_PLAIN_##name

const sl_rule sl_rule_add = {
    .types = SL_NUMBERS, KERNELS(ADD), .binary = add, .integer = add_integers};
const sl_rule sl_rule_multiply = {
    .types = SL_NUMBERS, KERNELS(MULTIPLY), .binary = multiply, .integer = multiply_integers};
const sl_rule sl_rule_minimum = {
    .types = SL_NUMBERS, KERNELS(MINIMUM), .binary = minimum, .integer = minimum_of_integers};
const sl_rule sl_rule_maximum = {
    .types = SL_NUMBERS, KERNELS(MAXIMUM), .binary = maximum, .integer = maximum_of_integers};
static const sl_rule subtract_rule = {
    .types = SL_NUMBERS, KERNELS(SUBTRACT), .binary = subtract, .integer = subtract_integers};
static const sl_rule divide_rule = {.types = SL_NUMBERS,
                                    KERNELS(DIVIDE),
                                    .divides = true,
                                    .binary = divide,
                                    .integer = divide_integers};
static const sl_rule floored_rule = {.types = SL_NUMBERS,
                                     .divides = true,
                                     .binary = floored_remainder,
                                     .integer = floored_remainder_of_integers};
static const sl_rule truncated_rule = {.types = SL_NUMBERS,
                                       .divides = true,
                                       .binary = fmod,
                                       .integer = truncated_remainder_of_integers};
static const sl_rule prelu_rule = {
    .types = SL_NUMBERS, SL_KERNEL(SL_PRELU), .binary = prelu, .integer = prelu_of_integers};
static const sl_rule power_rule = {
    .types = SL_SIGNED_NUMBERS, .binary = power, .integer = power_of_integers};
static const sl_rule float32_power_rule = {.types = SL_FLOATS, .binary = power_of_float32};
static const sl_rule short_power_rule = {
    .types = SL_FLOATS, SL_KERNEL(SL_POWER), .shaped = short_power};
static const sl_rule negate_rule = {
    .types = SL_SIGNED_NUMBERS, KERNELS(NEGATE), .unary = negate, .integer = negate_integer};
static const sl_rule absolute_rule = {
    .types = SL_NUMBERS, KERNELS(ABSOLUTE), .unary = fabs, .integer = absolute_integer};
static const sl_rule sign_rule = {
    .types = SL_NUMBERS, KERNELS(SIGN), .unary = sign, .integer = sign_of_integer};
static const sl_rule square_rule = {.types = SL_FLOATS, SL_KERNEL(SL_SQUARE), .unary = square};
static const sl_rule reciprocal_rule = {
    .types = SL_FLOATS, SL_KERNEL(SL_RECIPROCAL), .unary = reciprocal};
static const sl_rule sqrt_rule = {.types = SL_FLOATS, SL_KERNEL(SL_SQUARE_ROOT), .unary = sqrt};
static const sl_rule exp_rule = {.types = SL_FLOATS, SL_KERNEL(SL_EXP), .unary = exp};
static const sl_rule erf_rule = {.types = SL_FLOATS, SL_KERNEL(SL_ERF), .unary = erf};
static const sl_rule log_rule = {.types = SL_FLOATS, SL_KERNEL(SL_LOG), .unary = log};
static const sl_rule sin_rule = {.types = SL_FLOATS, SL_KERNEL(SL_SINE), .unary = sin};
static const sl_rule cos_rule = {.types = SL_FLOATS, SL_KERNEL(SL_COSINE), .unary = cos};
static const sl_rule tan_rule = {.types = SL_FLOATS, .unary = tan};
static const sl_rule asin_rule = {.types = SL_FLOATS, SL_KERNEL(SL_ARCSINE), .unary = asin};
static const sl_rule acos_rule = {.types = SL_FLOATS, SL_KERNEL(SL_ARCCOSINE), .unary = acos};
static const sl_rule atan_rule = {.types = SL_FLOATS, SL_KERNEL(SL_ARCTANGENT), .unary = atan};
static const sl_rule sinh_rule = {.types = SL_FLOATS, .unary = sinh};
static const sl_rule cosh_rule = {.types = SL_FLOATS, .unary = cosh};
static const sl_rule asinh_rule = {.types = SL_FLOATS, .unary = asinh};
static const sl_rule acosh_rule = {.types = SL_FLOATS, .unary = acosh};
static const sl_rule atanh_rule = {.types = SL_FLOATS, .unary = atanh};
static const sl_rule log1p_rule = {.types = SL_FLOATS, .unary = log1p};
static const sl_rule expm1_rule = {.types = SL_FLOATS, .unary = expm1};
static const sl_rule floor_rule = {.types = SL_FLOATS, SL_KERNEL(SL_FLOOR), .unary = floor};
static const sl_rule ceil_rule = {.types = SL_FLOATS, SL_KERNEL(SL_CEILING), .unary = ceil};
static const sl_rule round_rule = {.types = SL_FLOATS, SL_KERNEL(SL_ROUND), .unary = rint};

static sl_status mod_parse(sl_attributes *attributes, void *params) {
    int64_t truncates = sl_attribute_int(attributes, "fmod", 0);
    if (truncates != 0 && truncates != 1) {
        return sl_fail(SL_CODE_FORMAT, "fmod is %" PRId64 "; it must be 0 or 1", truncates);
    }
    ((sl_pointwise *)params)->rule = truncates ? &truncated_rule : &floored_rule;
    return SL_OK;
}

static sl_status prelu_infer(sl_call *call) {
    SL_TRY(sl_pointwise_infer(call));
    if (!sl_tensor_same_dims(call->outputs[0], call->inputs[0])) {
        return sl_fail(SL_CODE_ARGUMENT, "the slope %s cannot be broadcast to %s",
                       sl_tensor_text(call->inputs[1]).text, sl_tensor_text(call->inputs[0]).text);
    }
    return SL_OK;
}

static sl_pointwise power_with_exponent(double exponent) {
    if (exponent == 1) {
        return sl_pointwise_identity;
    }
    if (exponent == 2 || exponent == -1) {
        return (sl_pointwise){.rule = exponent == 2 ? &square_rule : &reciprocal_rule};
    }
    return is_short(exponent) ? (sl_pointwise){.rule = &short_power_rule, .alpha = (float)exponent}
                              : (sl_pointwise){.rule = &float32_power_rule};
}

static sl_status pow_infer(sl_call *call) {
    sl_pointwise *state = call->state;
    const sl_tensor *base = call->inputs[0];
    const sl_tensor *exponent = call->inputs[1];
    SL_TRY(sl_require_types(call, 0, power_rule.types));
    SL_TRY(sl_require_types(call, 1, SL_NUMBERS));
    *call->outputs[0] = *base;
    SL_TRY(sl_tensor_broadcast(call->outputs[0], exponent));
    state->rule = base->dtype == SL_FLOAT32 ? &float32_power_rule : &power_rule;
    if (base->dtype == SL_FLOAT32 && call->known[1] && sl_tensor_count(exponent) == 1 &&
        exponent->rank <= base->rank) {
        *state = power_with_exponent(sl_element_as_double(call->known[1], exponent->dtype, 0));
    }
    return SL_OK;
}

static bool variadic_formula(const sl_call *call, sl_formula *formula) {
    return call->input_count == 2 && sl_pointwise_formula(call, formula);
}

/* Gathers the result in the output, so the output cannot share a later input's memory. */
static sl_status variadic_run(const sl_job *job) {
    const sl_call *call = job->call;
    if (call->input_count == 1) {
        sl_copy_region(call->kernels, &job->region, call->outputs[0], job->outputs[0],
                       call->inputs[0], job->inputs[0]);
    }
    for (size_t i = 1; i < call->input_count; i++) {
        sl_operand so_far = i == 1 ? sl_operand_input(job, 0) : sl_operand_output(job);
        SL_TRY(sl_pointwise_apply(call->state, job, so_far, sl_operand_input(job, i)));
    }
    return SL_OK;
}

static sl_status mean_infer(sl_call *call) {
    SL_TRY(sl_require_types(call, 0, SL_FLOATS));
    return sl_pointwise_infer(call);
}

static sl_status mean_run(const sl_job *job) {
    static const sl_tensor scalar = {.dtype = SL_FLOAT32};
    static const sl_pointwise division = {.rule = &divide_rule};
    float count = (float)job->call->input_count;
    SL_TRY(variadic_run(job));
    return sl_pointwise_apply(&division, job, sl_operand_output(job),
                              (sl_operand){&scalar, &count});
}

#define VARIADIC(name)                                                         \
    SL_POINTWISE_FIELDS(name, 1, 1, SL_VARIADIC), .infer = sl_pointwise_infer, \
                                                  .formula = variadic_formula, .run = variadic_run

/* Before opset 7 broadcasting had to be asked for with attributes, which are refused. */
static const sl_op rows[] = {
    {SL_POINTWISE("Add", 1, 2), .data = &sl_rule_add, .gradient = sl_add_gradient},
    {SL_POINTWISE("Sub", 1, 2), .data = &subtract_rule, .gradient = sl_sub_gradient},
    {SL_POINTWISE("Mul", 1, 2), .data = &sl_rule_multiply, .gradient = sl_mul_gradient},
    {SL_POINTWISE("Div", 1, 2), .data = &divide_rule, .gradient = sl_div_gradient},
    {SL_POINTWISE("Mod", 10, 2), SL_POINTWISE_PARSED_BY(mod_parse), .gradient = sl_mod_gradient},
    {SL_POINTWISE_FIELDS("Pow", 1, 2, 2), .traits = SL_OP_IN_PLACE, .infer = pow_infer,
     .formula = sl_pointwise_formula, .run = sl_pointwise_run, .gradient = sl_pow_gradient},
    {SL_POINTWISE_FIELDS("PRelu", 7, 2, 2), .traits = SL_OP_IN_PLACE, .data = &prelu_rule,
     .infer = prelu_infer, .formula = sl_pointwise_formula, .run = sl_pointwise_run,
     .gradient = sl_prelu_gradient},
    {VARIADIC("Min"), .data = &sl_rule_minimum, .gradient = sl_extreme_gradient},
    {VARIADIC("Max"), .data = &sl_rule_maximum, .gradient = sl_extreme_gradient},
    {VARIADIC("Sum"), .data = &sl_rule_add, .gradient = sl_add_gradient},
    {SL_POINTWISE_FIELDS("Mean", 1, 1, SL_VARIADIC), .data = &sl_rule_add, .infer = mean_infer,
     .run = mean_run, .gradient = sl_mean_gradient},
    {SL_POINTWISE("Neg", 1, 1), .data = &negate_rule, .gradient = sl_neg_gradient},
    {SL_POINTWISE("Abs", 1, 1), .data = &absolute_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Sign", 9, 1), .data = &sign_rule, .gradient = sl_step_gradient},
    {SL_POINTWISE("Reciprocal", 1, 1), .data = &reciprocal_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Sqrt", 1, 1), .data = &sqrt_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Exp", 1, 1), .data = &exp_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Log", 1, 1), .data = &log_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Sin", 7, 1), .data = &sin_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Cos", 7, 1), .data = &cos_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Tan", 7, 1), .data = &tan_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Asin", 7, 1), .data = &asin_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Acos", 7, 1), .data = &acos_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Atan", 7, 1), .data = &atan_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Sinh", 9, 1), .data = &sinh_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Cosh", 9, 1), .data = &cosh_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Asinh", 9, 1), .data = &asinh_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Acosh", 9, 1), .data = &acosh_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Atanh", 9, 1), .data = &atanh_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Log1p", 29, 1), .data = &log1p_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Expm1", 29, 1), .data = &expm1_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Floor", 1, 1), .data = &floor_rule, .gradient = sl_step_gradient},
    {SL_POINTWISE("Ceil", 1, 1), .data = &ceil_rule, .gradient = sl_step_gradient},
    {SL_POINTWISE("Round", 11, 1), .data = &round_rule, .gradient = sl_step_gradient},
    {SL_POINTWISE("Erf", 9, 1), .data = &erf_rule, .gradient = sl_curve_gradient},
};

SL_OP_FAMILY(arithmetic, rows);
