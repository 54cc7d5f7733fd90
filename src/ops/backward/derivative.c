/* Derivative, which multiplies a gradient by the slope of a function of one element.
 *
 * A gradient of zero stays zero where the slope is infinite or undefined, so that the branch which
 * a Where did not take cannot spoil the one that it did. */
#include "ops/backward/derivative.h"

#include <math.h>
#include <string.h>

#include "ops/elementwise/pointwise.h"
#include "ops/elementwise/program.h"

/* An element of the function's input, or of its output, and the function's constants. */
typedef struct point {
    double v, alpha, beta;
} point;

#define GELU_LINEAR (M_2_SQRTPI * M_SQRT2)
#define GELU_CUBIC (GELU_LINEAR * 0.044715)

static double logistic(double x) {
    return 1 / (1 + exp(-x));
}

static double gelu(point p) {
    double u = p.v * M_SQRT1_2;
    return 0.5 * (erfc(-u) + M_2_SQRTPI * u * exp(-u * u));
}

static double gelu_tanh(point p) {
    double gate = logistic(p.v * (GELU_LINEAR + GELU_CUBIC * p.v * p.v));
    return gate * (1 + (1 - gate) * p.v * (GELU_LINEAR + 3 * GELU_CUBIC * p.v * p.v));
}

static double swish(point p) {
    double gate = logistic(p.alpha * p.v);
    return gate * (1 + (1 - gate) * p.alpha * p.v);
}

static double mish(point p) {
    double gate = tanh(log1p(exp(p.v)));
    return gate + p.v * logistic(p.v) * (1 - gate * gate);
}

#define SLOPE(name, expression)   \
    static double name(point p) { \
        return (expression);      \
    }

SLOPE(absolute, (p.v > 0) - (p.v < 0))
SLOPE(reciprocal, -(p.v *p.v))
SLOPE(square_root, 0.5 / p.v)
SLOPE(power, p.alpha == 0 ? 0 : p.alpha * pow(p.v, p.alpha - 1))
SLOPE(exponential, p.v)
SLOPE(exponential_less_one, exp(p.v))
SLOPE(logarithm, 1 / p.v)
SLOPE(logarithm_of_one_more, 1 / (1 + p.v))
SLOPE(error_function, exp(-(p.v *p.v)) * M_2_SQRTPI)
SLOPE(sine, cos(p.v))
SLOPE(cosine, -sin(p.v))
SLOPE(tangent, 1 + p.v * p.v)
SLOPE(arcsine, 1 / sqrt(1 - p.v * p.v))
SLOPE(arccosine, -arcsine(p))
SLOPE(arctangent, 1 / (1 + p.v * p.v))
SLOPE(hyperbolic_sine, cosh(p.v))
SLOPE(hyperbolic_cosine, sinh(p.v))
SLOPE(hyperbolic_tangent, 1 - p.v * p.v)
SLOPE(area_sine, 1 / hypot(p.v, 1))
SLOPE(area_cosine, 1 / sqrt(p.v * p.v - 1))
SLOPE(area_tangent, 1 / (1 - p.v * p.v))
SLOPE(sigmoid, (1 - p.v) * p.v)
SLOPE(clip, p.v > p.alpha && p.v < p.beta)
SLOPE(leaky_relu, p.v > 0 ? 1 : p.alpha)
SLOPE(selu, p.v > 0 ? p.beta : p.beta * p.alpha * exp(p.v))
SLOPE(celu, p.v > 0 ? 1 : exp(p.v / p.alpha))
SLOPE(hard_sigmoid, p.v > 0 && p.v < 1 ? p.alpha : 0)
SLOPE(hard_swish, fabs(p.v) < 3 ? p.v / 3 + 0.5 : p.v > 0)
SLOPE(softplus, logistic(p.v))
SLOPE(softsign, 1 / ((1 + fabs(p.v)) * (1 + fabs(p.v))))
SLOPE(thresholded_relu, p.v > p.alpha)
SLOPE(shrink, fabs(p.v) > p.alpha)

/* A program's operands. K0 and K1 are its own constants, and T0 on are its steps' results. */
enum {
    DY,
    V,
    ALPHA,
    BETA,
    ONE,
    K0,
    K1,
    OPERAND_COUNT,
    T0 = SL_PROGRAM_INPUTS,
    T1,
    T2,
    T3,
    T4,
    T5,
    T6,
    T7,
    T8,
    T9,
    T10
};

_Static_assert((int)OPERAND_COUNT <= (int)T0, "a program takes too few inputs");

/* The whole product for float32, in kernels. */
typedef struct steps {
    float constants[2];
    size_t length;
    sl_formula formulas[SL_PROGRAM_LENGTH];
} steps;

// clang-format off
#define STEPS(...) \
    .length = sizeof((sl_formula[]){__VA_ARGS__}) / sizeof(sl_formula), .formulas = {__VA_ARGS__}
#define OF(name, x) {.function = SL_##name, .a = (x)}
#define WITH(name, x, p, q) {.function = SL_##name, .a = (x), .alpha = (float)(p), .beta = (float)(q)}
#define BOTH(name, x, y) {.function = SL_##name, .a = (x), .b = (y)}
#define TIMES(x, y) BOTH(MULTIPLY, x, y)

/* Ends a program whose last step, `t`, gave a slope that need not be finite. */
#define GUARDED(t) OF(ABSOLUTE, DY), BOTH(GATE, t, (t) + 1), TIMES((t) + 2, DY)

static const steps absolute_steps = {STEPS(OF(SIGN, V), GUARDED(T0))};
static const steps reciprocal_steps = {STEPS(OF(SQUARE, V), OF(NEGATE, T0), GUARDED(T1))};
static const steps square_root_steps = {{0.5F}, STEPS(BOTH(DIVIDE, K0, V), GUARDED(T0))};
static const steps square_steps = {STEPS(BOTH(ADD, V, V), GUARDED(T0))};
static const steps power_steps = {STEPS(OF(POWER, V), TIMES(T0, ALPHA), GUARDED(T1))};
static const steps exponential_steps = {STEPS(TIMES(V, ONE), GUARDED(T0))};
static const steps logarithm_steps = {STEPS(OF(RECIPROCAL, V), GUARDED(T0))};
static const steps sine_steps = {STEPS(OF(COSINE, V), GUARDED(T0))};
static const steps cosine_steps = {STEPS(OF(SINE, V), OF(NEGATE, T0), GUARDED(T1))};
static const steps tanh_steps = {STEPS(OF(SQUARE, V), BOTH(SUBTRACT, ONE, T0), TIMES(T1, DY))};
static const steps sigmoid_steps = {STEPS(BOTH(SUBTRACT, ONE, V), TIMES(T0, V), TIMES(T1, DY))};
static const steps softplus_steps = {STEPS(OF(SIGMOID, V), TIMES(T0, DY))};
static const steps clip_steps = {STEPS(
    BOTH(SUBTRACT, V, ALPHA), BOTH(SUBTRACT, BETA, V), BOTH(GATE, DY, T0), BOTH(GATE, T2, T1))};
static const steps leaky_relu_steps = {STEPS(
    BOTH(GATE, DY, V), BOTH(SUBTRACT, DY, T0), TIMES(T1, ALPHA), BOTH(ADD, T0, T2))};
static const steps selu_steps = {STEPS(
    WITH(CLAMP, V, -INFINITY, 0), OF(EXP, T0), TIMES(T1, ALPHA), BOTH(SUBTRACT, ONE, T2),
    BOTH(GATE, T3, V), BOTH(ADD, T2, T4), TIMES(T5, BETA), TIMES(T6, DY))};
static const steps hard_sigmoid_steps = {STEPS(
    BOTH(SUBTRACT, ONE, V), TIMES(DY, ALPHA), BOTH(GATE, T1, V), BOTH(GATE, T2, T0))};
static const steps hard_swish_steps = {{3, 1.0F / 6}, STEPS(
    OF(ABSOLUTE, V), BOTH(SUBTRACT, K0, T0), TIMES(V, K1), BOTH(GATE, T2, T1),
    WITH(HARD_SIGMOID, V, 1.0 / 6, 0.5), BOTH(ADD, T3, T4), TIMES(T5, DY))};
static const steps swish_steps = {STEPS(
    TIMES(V, ALPHA), OF(SIGMOID, T0), BOTH(SUBTRACT, ONE, T1), TIMES(T2, T0), BOTH(ADD, T3, ONE),
    TIMES(T4, T1), TIMES(T5, DY))};
static const steps mish_steps = {STEPS(
    OF(SOFTPLUS, V), OF(TANH, T0), OF(SQUARE, T1), BOTH(SUBTRACT, ONE, T2), OF(SIGMOID, V),
    TIMES(T4, V), TIMES(T5, T3), BOTH(ADD, T6, T1), TIMES(T7, DY))};

/* Beyond the clamps these two slopes change by under 1e-17, and would go on to be subnormal, which
 * is slow in every product that follows. */
static const steps erf_steps = {{(float)M_2_SQRTPI}, STEPS(
    OF(SQUARE, V), OF(NEGATE, T0), WITH(CLAMP, T1, -42, 0), OF(EXP, T2), TIMES(T3, K0),
    TIMES(T4, DY))};
static const steps gelu_steps = {{(float)M_SQRT1_2, (float)(M_2_SQRTPI / 2)}, STEPS(
    WITH(CLAMP, V, -9.5, 9.5), TIMES(T0, K0), OF(ERF, T1), WITH(HARD_SIGMOID, T2, 0.5, 0.5),
    OF(SQUARE, T1), OF(NEGATE, T4), OF(EXP, T5), TIMES(T6, T1), TIMES(T7, K1), BOTH(ADD, T8, T3),
    TIMES(T9, DY))};

/* HARD_SIGMOID gives a sixteenth of each quadratic, and clamps it only once the gate is flat. */
static const steps gelu_tanh_steps = {{16}, STEPS(
    OF(SQUARE, V), WITH(HARD_SIGMOID, T0, GELU_CUBIC / 16, GELU_LINEAR / 16),
    WITH(HARD_SIGMOID, T0, 3 * GELU_CUBIC / 16, GELU_LINEAR / 16), TIMES(V, K0), TIMES(T3, T1),
    OF(SIGMOID, T4), BOTH(SUBTRACT, ONE, T5), TIMES(T3, T2), TIMES(T6, T7), BOTH(ADD, T8, ONE),
    TIMES(T9, T5), TIMES(T10, DY))};
// clang-format on

typedef enum known_by {
    INPUT,
    OUTPUT, /* which the next operator is likely to save anyway */
    SIGN    /* the output has the input's, if alpha is positive */
} known_by;

typedef struct derivative {
    const char *name;
    known_by source;
    double (*slope)(point p);
    const steps *fast; /* may be NULL */
} derivative;

static const derivative derivatives[] = {
    {"Abs", INPUT, absolute, &absolute_steps},
    {"Acos", INPUT, arccosine, NULL},
    {"Acosh", INPUT, area_cosine, NULL},
    {"Asin", INPUT, arcsine, NULL},
    {"Asinh", INPUT, area_sine, NULL},
    {"Atan", INPUT, arctangent, NULL},
    {"Atanh", INPUT, area_tangent, NULL},
    {"Celu", INPUT, celu, NULL},
    {"Clip", OUTPUT, clip, &clip_steps},
    {"Cos", INPUT, cosine, &cosine_steps},
    {"Cosh", INPUT, hyperbolic_cosine, NULL},
    {"Elu", INPUT, selu, &selu_steps},
    {"Erf", INPUT, error_function, &erf_steps},
    {"Exp", OUTPUT, exponential, &exponential_steps},
    {"Expm1", INPUT, exponential_less_one, NULL},
    {"Gelu", INPUT, gelu, &gelu_steps},
    {"GeluTanh", INPUT, gelu_tanh, &gelu_tanh_steps},
    {"HardSigmoid", OUTPUT, hard_sigmoid, &hard_sigmoid_steps},
    {"HardSwish", INPUT, hard_swish, &hard_swish_steps},
    {"LeakyRelu", SIGN, leaky_relu, &leaky_relu_steps},
    {"Log", INPUT, logarithm, &logarithm_steps},
    {"Log1p", INPUT, logarithm_of_one_more, NULL},
    {"Mish", INPUT, mish, &mish_steps},
    {"Pow", INPUT, power, &power_steps},
    {"Reciprocal", OUTPUT, reciprocal, &reciprocal_steps},
    {"Selu", INPUT, selu, &selu_steps},
    {"Shrink", INPUT, shrink, NULL},
    {"Sigmoid", OUTPUT, sigmoid, &sigmoid_steps},
    {"Sin", INPUT, sine, &sine_steps},
    {"Sinh", INPUT, hyperbolic_sine, NULL},
    {"Softplus", INPUT, softplus, &softplus_steps},
    {"Softsign", INPUT, softsign, NULL},
    {"Sqrt", OUTPUT, square_root, &square_root_steps},
    {"Swish", INPUT, swish, &swish_steps},
    {"Tan", OUTPUT, tangent, NULL},
    {"Tanh", OUTPUT, hyperbolic_tangent, &tanh_steps},
    {"ThresholdedRelu", INPUT, thresholded_relu, NULL},
};

static const derivative *find_derivative(const char *name) {
    for (size_t i = 0; i < SL_COUNT_OF(derivatives); i++) {
        if (strcmp(derivatives[i].name, name) == 0) {
            return &derivatives[i];
        }
    }
    return NULL;
}

typedef struct derivative_params {
    const derivative *of;
    float alpha, beta;
} derivative_params;

static sl_status derivative_parse(sl_attributes *attributes, void *params) {
    const sl_attribute *name = sl_attribute_find(attributes, "of", SL_ATTRIBUTE_STRING);
    derivative_params *parsed = params;
    parsed->of = name ? find_derivative(name->string) : NULL;
    parsed->alpha = sl_attribute_float(attributes, "alpha", 0);
    parsed->beta = sl_attribute_float(attributes, "beta", 0);
    return parsed->of ? SL_OK
                      : sl_fail(SL_CODE_FORMAT, "attribute \"of\" must name a function of one "
                                                "element that has a derivative");
}

static sl_status derivative_infer(sl_call *call) {
    SL_TRY(sl_require_types(call, DY, SL_FLOATS));
    SL_TRY(sl_require_same_type(call, V, DY));
    for (size_t i = ALPHA; i < call->input_count; i++) {
        SL_TRY(call->inputs[i] ? sl_require_types(call, i, SL_NUMBERS) : SL_OK);
        SL_TRY(sl_require_scalar(call, i, sl_input_type(call, i)));
    }
    *call->outputs[0] = *call->inputs[DY];
    return sl_tensor_broadcast(call->outputs[0], call->inputs[V]);
}

static sl_program program_of(const steps *fast) {
    sl_program program = {.input_count = OPERAND_COUNT, .length = fast->length};
    memcpy(program.formulas, fast->formulas, sizeof program.formulas);
    return program;
}

static const steps *steps_of(const sl_call *call) {
    const derivative *of = ((const derivative_params *)call->params)->of;
    return call->outputs[0]->dtype == SL_FLOAT32 ? of->fast : NULL;
}

static sl_status derivative_prepare(sl_call *call, sl_work *work) {
    sl_program program = steps_of(call) ? program_of(steps_of(call)) : (sl_program){0};
    work->cost = (program.length ? sl_program_cost(&program) : 2 * SL_WIDENED_COST) *
                 (double)sl_tensor_count(call->outputs[0]);
    sl_divide_pointwise(call, work);
    return SL_OK;
}

static void run_steps(const sl_job *job, const steps *fast, point at) {
    static const sl_tensor scalar = {.dtype = SL_FLOAT32};
    const sl_call *call = job->call;
    const float constants[] = {(float)at.alpha, (float)at.beta, 1, fast->constants[0],
                               fast->constants[1]};
    const sl_tensor *tensors[OPERAND_COUNT] = {call->inputs[DY], call->inputs[V]};
    const void *data[OPERAND_COUNT] = {job->inputs[DY], job->inputs[V]};
    for (int i = ALPHA; i < OPERAND_COUNT; i++) {
        tensors[i] = &scalar;
        data[i] = &constants[i - ALPHA];
    }
    sl_program program = program_of(fast);
    if (fast == &power_steps) {
        program.formulas[0].alpha = (float)at.alpha - 1;
    }
    sl_program_run(&program, call->kernels, &job->region, call->outputs[0], job->outputs[0],
                   tensors, data);
}

static void run_widened(const sl_job *job, const derivative *of, point at) {
    const sl_call *call = job->call;
    const sl_tensor *tensors[] = {call->inputs[DY], call->inputs[V], call->outputs[0]};
    sl_dtype dtype = call->outputs[0]->dtype;
    sl_number strips[2][SL_NUMBER_STRIP];
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, tensors, 3); more;
         more = sl_walk_next(&walk)) {
        for (int64_t first = 0; first < walk.length; first += SL_NUMBER_STRIP) {
            int64_t count = sl_min(SL_NUMBER_STRIP, walk.length - first);
            for (int i = DY; i <= V; i++) {
                sl_numbers_load(strips[i], true, job->inputs[i], dtype,
                                walk.offset[i] + first * walk.step[i], walk.step[i], count);
            }
            for (int64_t i = 0; i < count; i++) {
                at.v = strips[V][i].real;
                strips[DY][i].real *= strips[DY][i].real == 0 ? 1 : of->slope(at);
            }
            sl_numbers_store(strips[DY], true, job->outputs[0], dtype,
                             walk.offset[2] + first * walk.step[2], walk.step[2], count);
        }
    }
}

static double constant_of(const sl_job *job, size_t input, float otherwise) {
    const sl_tensor *given = sl_input_of(job->call, input);
    return given ? sl_element_as_double(job->inputs[input], given->dtype, 0) : otherwise;
}

/* SL_POWER takes only some exponents. */
static const steps *steps_for_power(double exponent) {
    double less = exponent - 1;
    bool is_short = exponent != 0 && less != 0 && fabs(less) <= 8 && 2 * less == (int)(2 * less);
    return exponent == 2 ? &square_steps : is_short ? &power_steps : NULL;
}

static sl_status derivative_run(const sl_job *job) {
    const derivative_params *params = job->call->params;
    point at = {0, constant_of(job, ALPHA, params->alpha), constant_of(job, BETA, params->beta)};
    const steps *fast = steps_of(job->call);
    fast = fast == &power_steps ? steps_for_power(at.alpha) : fast;
    if (fast) {
        run_steps(job, fast, at);
    } else {
        run_widened(job, params->of, at);
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "Derivative",
    .domain = SL_TRAINING_DOMAIN,
    .since = 1,
    .min_inputs = 2,
    .max_inputs = 4,
    .traits = SL_OP_IN_PLACE | SL_OP_IN_FLOAT32,
    .params_size = sizeof(derivative_params),
    .parse = derivative_parse,
    .infer = derivative_infer,
    .layout = sl_layout_any,
    .arrange = sl_arrange_like_input,
    .prepare = derivative_prepare,
    .footprint = sl_footprint_pointwise,
    .run = derivative_run,
}};

SL_OP_FAMILY(derivative, rows);

sl_ref sl_ref_derivative(sl_backward *b, sl_ref dy, sl_curve curve) {
    const derivative *of = find_derivative(curve.name);
    bool by_output = of && (of->source == OUTPUT || (of->source == SIGN && curve.alpha > 0));
    sl_ref v = by_output ? sl_saved_output(b, 0) : sl_saved_input(b, 0);
    return SL_ISSUE_WITH(b, "Derivative", .domain = SL_TRAINING_DOMAIN,
                         SL_REFS(dy, v, curve.alpha_from, curve.beta_from),
                         SL_SPECS(sl_string_spec("of", curve.name),
                                  sl_float_spec("alpha", curve.alpha),
                                  sl_float_spec("beta", curve.beta)));
}

void sl_curve_gradient(sl_backward *b) {
    const sl_pointwise *state = b->call->state;
    sl_curve curve = {.name = b->call->op->name, .alpha = state->alpha, .beta = state->beta};
    sl_give(b, 0, sl_ref_derivative(b, sl_seed(b, 0), curve));
}
