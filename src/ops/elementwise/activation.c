/* Activations, those that gate a second input, and Clip. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "ops/backward/derivative.h"
#include "ops/backward/pointwise.h"
#include "ops/elementwise/pointwise.h"
#include "ops/elementwise/program.h"
#include "ops/shapes.h"

static double clamp(double x, double low, double high) {
    double raised = x < low ? low : x;
    return raised > high ? high : raised;
}

static uint64_t relu_of_integer(uint64_t x, uint64_t unused, bool is_signed) {
    (void)unused;
    return sl_rule_maximum.integer(x, 0, is_signed);
}

static double leaky_relu(double x, double alpha, double beta) {
    (void)beta;
    return x < 0 ? alpha * x : x;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double hard_sigmoid(double x, double alpha, double beta) {
    return clamp(alpha * x + beta, 0, 1);
}

static double hard_swish(double x) {
    return x * hard_sigmoid(x, 1.0 / 6, 0.5);
}

static double gelu(double x) {
    return 0.5 * x * erfc(-x * M_SQRT1_2);
}

static double gelu_tanh(double x) {
    return 0.5 * x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
}

static double softplus(double x) {
    return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
}

static double mish(double x) {
    return x * tanh(softplus(x));
}

static double softsign(double x) {
    return x / (1 + fabs(x));
}

static double selu(double x, double alpha, double gamma) {
    return gamma * (x < 0 ? alpha * expm1(x) : x);
}

static double celu(double x, double alpha, double beta) {
    (void)beta;
    return x < 0 ? alpha * expm1(x / alpha) : x;
}

static double swish(double x, double alpha, double beta) {
    (void)beta;
    return x * sigmoid(alpha * x);
}

static double thresholded_relu(double x, double alpha, double beta) {
    (void)beta;
    return x > alpha ? x : 0;
}

static double shrink(double x, double threshold, double bias) {
    return x < -threshold ? x + bias : x > threshold ? x - bias : 0;
}

static const sl_rule relu_rule = {
    .types = SL_SIGNED_NUMBERS, SL_KERNEL(SL_CLAMP), .shaped = clamp, .integer = relu_of_integer};
static const sl_rule clamp_rule = {.types = SL_FLOATS, SL_KERNEL(SL_CLAMP), .shaped = clamp};
static const sl_rule leaky_relu_rule = {
    .types = SL_FLOATS, SL_KERNEL(SL_LEAKY_RELU), .shaped = leaky_relu};
static const sl_rule sigmoid_rule = {.types = SL_FLOATS, SL_KERNEL(SL_SIGMOID), .unary = sigmoid};
static const sl_rule tanh_rule = {.types = SL_FLOATS, SL_KERNEL(SL_TANH), .unary = tanh};
static const sl_rule hard_sigmoid_rule = {
    .types = SL_FLOATS, SL_KERNEL(SL_HARD_SIGMOID), .shaped = hard_sigmoid};
static const sl_rule hard_swish_rule = {
    .types = SL_FLOATS, SL_KERNEL(SL_HARD_SWISH), .unary = hard_swish};
static const sl_rule gelu_rule = {.types = SL_FLOATS, SL_KERNEL(SL_GELU), .unary = gelu};
static const sl_rule gelu_tanh_rule = {
    .types = SL_FLOATS, SL_KERNEL(SL_GELU_TANH), .unary = gelu_tanh};
static const sl_rule softplus_rule = {
    .types = SL_FLOATS, SL_KERNEL(SL_SOFTPLUS), .unary = softplus};
static const sl_rule mish_rule = {.types = SL_FLOATS, SL_KERNEL(SL_MISH), .unary = mish};
static const sl_rule softsign_rule = {
    .types = SL_FLOATS, SL_KERNEL(SL_SOFTSIGN), .unary = softsign};
static const sl_rule selu_rule = {.types = SL_FLOATS, SL_KERNEL(SL_SELU), .shaped = selu};
static const sl_rule celu_rule = {.types = SL_FLOATS, SL_KERNEL(SL_CELU), .shaped = celu};
static const sl_rule growing_celu_rule = {.types = SL_FLOATS, .shaped = celu};
static const sl_rule swish_rule = {.types = SL_FLOATS, .shaped = swish};
static const sl_rule thresholded_relu_rule = {.types = SL_FLOATS, .shaped = thresholded_relu};
static const sl_rule shrink_rule = {.types = SL_NUMBERS, .shaped = shrink};

static sl_status choose(void *params, const sl_rule *rule, float alpha, float beta) {
    *(sl_pointwise *)params = (sl_pointwise){rule, alpha, beta};
    return SL_OK;
}

static sl_status relu_parse(sl_attributes *attributes, void *params) {
    (void)attributes;
    return choose(params, &relu_rule, 0, INFINITY);
}

static sl_status leaky_relu_parse(sl_attributes *attributes, void *params) {
    return choose(params, &leaky_relu_rule, sl_attribute_float(attributes, "alpha", 0.01F), 0);
}

static sl_status elu_parse(sl_attributes *attributes, void *params) {
    return choose(params, &selu_rule, sl_attribute_float(attributes, "alpha", 1), 1);
}

static sl_status hard_sigmoid_parse(sl_attributes *attributes, void *params) {
    return choose(params, &hard_sigmoid_rule, sl_attribute_float(attributes, "alpha", 0.2F),
                  sl_attribute_float(attributes, "beta", 0.5F));
}

static sl_status selu_parse(sl_attributes *attributes, void *params) {
    return choose(params, &selu_rule, sl_attribute_float(attributes, "alpha", 1.6732632F),
                  sl_attribute_float(attributes, "gamma", 1.050701F));
}

static sl_status celu_parse(sl_attributes *attributes, void *params) {
    float alpha = sl_attribute_float(attributes, "alpha", 1);
    return choose(params, alpha > 0 ? &celu_rule : &growing_celu_rule, alpha, 0);
}

static sl_status swish_parse(sl_attributes *attributes, void *params) {
    return choose(params, &swish_rule, sl_attribute_float(attributes, "alpha", 1), 0);
}

static sl_status thresholded_relu_parse(sl_attributes *attributes, void *params) {
    return choose(params, &thresholded_relu_rule, sl_attribute_float(attributes, "alpha", 1), 0);
}

static sl_status shrink_parse(sl_attributes *attributes, void *params) {
    return choose(params, &shrink_rule, sl_attribute_float(attributes, "lambd", 0.5F),
                  sl_attribute_float(attributes, "bias", 0));
}

static sl_status gelu_parse(sl_attributes *attributes, void *params) {
    static const char *const approximations[] = {"none", "tanh", NULL};
    bool approximates = sl_attribute_choice(attributes, "approximate", approximations);
    return choose(params, approximates ? &gelu_tanh_rule : &gelu_rule, 0, 0);
}

static sl_status clip_parse(sl_attributes *attributes, void *params) {
    return choose(params, &clamp_rule, sl_attribute_float(attributes, "min", -FLT_MAX),
                  sl_attribute_float(attributes, "max", FLT_MAX));
}

static sl_status clip_infer(sl_call *call) {
    SL_TRY(sl_require_types(call, 0, SL_NUMBERS));
    SL_TRY(sl_require_scalar(call, 1, call->inputs[0]->dtype));
    SL_TRY(sl_require_scalar(call, 2, call->inputs[0]->dtype));
    ((sl_pointwise *)call->state)->rule = &clamp_rule;
    return sl_infer_same(call);
}

/* Writes the bound that input 1 or 2 gives. An absent one is the type's last finite value. */
static void read_bound(const sl_call *call, const void *const *contents, size_t input,
                       void *bound) {
    sl_dtype dtype = call->inputs[0]->dtype;
    bool is_upper = input == 2;
    if (sl_input_of(call, input)) {
        memcpy(bound, contents[input], sl_dtype_bytes(dtype));
    } else if (sl_dtype_is_float(dtype)) {
        double largest = dtype == SL_FLOAT64   ? DBL_MAX
                         : dtype == SL_FLOAT32 ? FLT_MAX
                         : dtype == SL_FLOAT16 ? 0x1.ffcp15
                                               : 0x1.fep127;
        sl_number limit = {.real = is_upper ? largest : -largest};
        sl_numbers_store(&limit, true, bound, dtype, 0, 1, 1);
    } else {
        sl_number limit = sl_number_limit(dtype, is_upper);
        sl_numbers_store(&limit, false, bound, dtype, 0, 1, 1);
    }
}

static bool clip_formula(const sl_call *call, sl_formula *formula) {
    if (call->inputs[0]->dtype != SL_FLOAT32 || (sl_input_of(call, 1) && !call->known[1]) ||
        (sl_input_of(call, 2) && !call->known[2])) {
        return false;
    }
    *formula = (sl_formula){.function = SL_CLAMP};
    read_bound(call, call->known, 1, &formula->alpha);
    read_bound(call, call->known, 2, &formula->beta);
    return true;
}

static sl_status clip_run(const sl_job *job) {
    const sl_call *call = job->call;
    sl_operand x = sl_operand_input(job, 0);
    sl_element low;
    sl_element high;
    read_bound(call, job->inputs, 1, &low); /* both first: the output may take their memory */
    read_bound(call, job->inputs, 2, &high);
    if (x.tensor->dtype == SL_FLOAT32) {
        return sl_pointwise_apply(&(sl_pointwise){&clamp_rule, low.float32, high.float32}, job, x,
                                  x);
    }
    sl_tensor scalar = {.dtype = x.tensor->dtype};
    SL_TRY(sl_pointwise_apply(&(sl_pointwise){.rule = &sl_rule_maximum}, job, x,
                              (sl_operand){&scalar, &low}));
    return sl_pointwise_apply(&(sl_pointwise){.rule = &sl_rule_minimum}, job,
                              sl_operand_output(job), (sl_operand){&scalar, &high});
}

static sl_status gated_infer(sl_call *call) {
    SL_TRY(sl_require_shape(call, 1, "B", call->inputs[0]));
    return sl_pointwise_infer(call);
}

static sl_program gated_program(const sl_pointwise *gate) {
    enum {
        FIRST = SL_PROGRAM_INPUTS
    };
    if (gate->rule->vectorized) {
        return (sl_program){
            2,
            2,
            {{.function = gate->rule->function}, {.function = SL_MULTIPLY, .a = FIRST, .b = 1}}};
    }
    return (sl_program){3,
                        4,
                        {{.function = SL_MULTIPLY, .b = 2}, /* by alpha */
                         {.function = SL_SIGMOID, .a = FIRST},
                         {.function = SL_MULTIPLY, .b = FIRST + 1},
                         {.function = SL_MULTIPLY, .a = FIRST + 2, .b = 1}}};
}

/* The gate is not rounded to the output's type before it multiplies. */
static void gate_widened(const sl_job *job, const sl_pointwise *gate) {
    const sl_tensor *tensors[] = {job->call->outputs[0], job->call->inputs[0],
                                  job->call->inputs[1]};
    sl_dtype dtype = tensors[0]->dtype;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, tensors, 3); more;
         more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            double a =
                sl_element_as_double(job->inputs[0], dtype, walk.offset[1] + i * walk.step[1]);
            double b =
                sl_element_as_double(job->inputs[1], dtype, walk.offset[2] + i * walk.step[2]);
            a = gate->rule->unary ? gate->rule->unary(a) : gate->rule->shaped(a, gate->alpha, 0);
            sl_numbers_store(&(sl_number){.real = a * b}, true, job->outputs[0], dtype,
                             walk.offset[0] + i * walk.step[0], 1, 1);
        }
    }
}

static sl_status gated_run(const sl_job *job) {
    static const sl_tensor scalar = {.dtype = SL_FLOAT32};
    const sl_call *call = job->call;
    const sl_pointwise *gate = call->state;
    if (call->outputs[0]->dtype != SL_FLOAT32) {
        gate_widened(job, gate);
        return SL_OK;
    }
    sl_program program = gated_program(gate);
    sl_program_run(&program, call->kernels, &job->region, call->outputs[0], job->outputs[0],
                   (const sl_tensor *[]){call->inputs[0], call->inputs[1], &scalar},
                   (const void *[]){job->inputs[0], job->inputs[1], &gate->alpha});
    return SL_OK;
}

static sl_curve curve_of(const sl_pointwise *gate) {
    return (sl_curve){.name = gate->rule == &swish_rule  ? "Swish"
                              : gate->rule == &gelu_rule ? "Gelu"
                                                         : "GeluTanh",
                      .alpha = gate->alpha};
}

static void gelu_gradient(sl_backward *b) {
    sl_give(b, 0, sl_ref_derivative(b, sl_seed(b, 0), curve_of(b->call->state)));
}

static sl_ref gate_again(sl_backward *b, const sl_pointwise *gate) {
    sl_ref x = sl_saved_input(b, 0);
    if (gate->rule == &swish_rule) {
        return SL_ISSUE(b, "Mul", x, SL_ISSUE(b, "Sigmoid", sl_ref_scale(b, x, gate->alpha)));
    }
    const char *approximation = gate->rule == &gelu_rule ? "none" : "tanh";
    return SL_ISSUE_WITH(b, "Gelu", SL_REFS(x),
                         SL_SPECS(sl_string_spec("approximate", approximation)));
}

static void gated_gradient(sl_backward *b) {
    sl_ref dy = sl_seed(b, 0);
    if (sl_wants(b, 0)) {
        sl_ref of_gate = SL_ISSUE(b, "Mul", dy, sl_saved_input(b, 1));
        sl_give(b, 0, sl_ref_derivative(b, of_gate, curve_of(b->call->state)));
    }
    if (sl_wants(b, 1)) {
        sl_give(b, 1, SL_ISSUE(b, "Mul", dy, gate_again(b, b->call->state)));
    }
}

#define GATED(op_name, first_opset)                                            \
    SL_POINTWISE_FIELDS(op_name, first_opset, 2, 2), .traits = SL_OP_IN_PLACE, \
                                                     .infer = gated_infer, .run = gated_run

static const sl_op rows[] = {
    {SL_POINTWISE("Relu", 1, 1), SL_POINTWISE_PARSED_BY(relu_parse), .gradient = sl_relu_gradient},
    {SL_POINTWISE("LeakyRelu", 1, 1), SL_POINTWISE_PARSED_BY(leaky_relu_parse),
     .gradient = sl_curve_gradient},
    {SL_POINTWISE("Elu", 1, 1), SL_POINTWISE_PARSED_BY(elu_parse), .gradient = sl_curve_gradient},
    {SL_POINTWISE("Sigmoid", 1, 1), .data = &sigmoid_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Tanh", 1, 1), .data = &tanh_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("HardSigmoid", 1, 1), SL_POINTWISE_PARSED_BY(hard_sigmoid_parse),
     .gradient = sl_curve_gradient},
    {SL_POINTWISE("HardSwish", 14, 1), .data = &hard_swish_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Gelu", 20, 1), SL_POINTWISE_PARSED_BY(gelu_parse), .gradient = gelu_gradient},
    {SL_POINTWISE("Softplus", 1, 1), .data = &softplus_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Mish", 18, 1), .data = &mish_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Softsign", 1, 1), .data = &softsign_rule, .gradient = sl_curve_gradient},
    {SL_POINTWISE("Selu", 6, 1), SL_POINTWISE_PARSED_BY(selu_parse), .gradient = sl_curve_gradient},
    {SL_POINTWISE("Celu", 12, 1), SL_POINTWISE_PARSED_BY(celu_parse),
     .gradient = sl_curve_gradient},
    {SL_POINTWISE("Swish", 24, 1), SL_POINTWISE_PARSED_BY(swish_parse),
     .gradient = sl_curve_gradient},
    {SL_POINTWISE("ThresholdedRelu", 10, 1), SL_POINTWISE_PARSED_BY(thresholded_relu_parse),
     .gradient = sl_curve_gradient},
    {SL_POINTWISE("Shrink", 9, 1), SL_POINTWISE_PARSED_BY(shrink_parse),
     .gradient = sl_curve_gradient},
    {GATED("GeGLU", 29), SL_POINTWISE_PARSED_BY(gelu_parse), .gradient = gated_gradient},
    {GATED("SwiGLU", 28), SL_POINTWISE_PARSED_BY(swish_parse), .gradient = gated_gradient},
    {SL_POINTWISE("Clip", 1, 1), SL_POINTWISE_PARSED_BY(clip_parse), .gradient = sl_clip_gradient},
    {SL_POINTWISE_FIELDS("Clip", 11, 1, 3), .traits = SL_OP_IN_PLACE, .infer = clip_infer,
     .formula = clip_formula, .run = clip_run, .gradient = sl_clip_gradient},
};

SL_OP_FAMILY(activation, rows);
