/* Checks of the element-wise functions, against the C library's in double precision. */
#include "kernels/harness.h"

#define ALPHA 0.25F
#define BETA 0.5F
#define EXPONENT (-1.5F)

static const float specials[] = {
    0,       -0.0F,    1,        -1,        0.625F,       3,
    -3,      4,        6.5F,     -6.5F,     88.72F,       88.73F,
    -87.4F,  -103.9F,  -104.1F,  FLT_MIN,   FLT_TRUE_MIN, -FLT_TRUE_MIN,
    FLT_MAX, -FLT_MAX, INFINITY, -INFINITY, NAN};

static double clamp(double x, double low, double high) {
    return isnan(x) ? x : fmin(fmax(x, low), high);
}

/* In a format with `fraction` stored bits, and exponents up to `greatest`. */
static double nearest(double x, int fraction, int greatest) {
    if (x == 0 || !isfinite(x)) {
        return x;
    }
    int last_place = (int)fmax(ilogb(x), 1 - greatest) - fraction;
    double y = ldexp(rint(ldexp(x, -last_place)), last_place);
    return fabs(y) < ldexp(2, greatest) ? y : copysign(INFINITY, x);
}

static double softplus(double x) {
    return x > 0 ? x + log1p(exp(-x)) : log1p(exp(x));
}

static float alpha_of(sl_function function) {
    return function == SL_POWER ? EXPONENT : ALPHA;
}

static double unary_reference(sl_function function, double x) {
    switch (function) {
    case SL_CLAMP: return clamp(x, ALPHA, BETA);
    case SL_NEGATE: return -x;
    case SL_ABSOLUTE: return fabs(x);
    case SL_SQUARE: return x * x;
    case SL_SQUARE_ROOT: return sqrt(x);
    case SL_RECIPROCAL: return 1 / x;
    case SL_EXP: return exp(x);
    case SL_LOG: return log(x);
    case SL_SINE: return sin(x);
    case SL_COSINE: return cos(x);
    case SL_ARCSINE: return asin(x);
    case SL_ARCCOSINE: return acos(x);
    case SL_ARCTANGENT: return atan(x);
    case SL_POWER: return pow(x, EXPONENT);
    case SL_SOFTPLUS: return softplus(x);
    case SL_MISH: return x * tanh(softplus(x));
    case SL_SELU: return BETA * (x < 0 ? ALPHA * expm1(x) : x);
    case SL_CELU: return x < 0 ? ALPHA * expm1(x / ALPHA) : x;
    case SL_SOFTSIGN: return x / (1 + fabs(x));
    case SL_SIGN: return x == 0 ? 0 : isnan(x) ? x : copysign(1, x);
    case SL_FLOOR: return floor(x);
    case SL_CEILING: return ceil(x);
    case SL_ROUND: return rint(x);
    case SL_ERF: return erf(x);
    case SL_TANH: return tanh(x);
    case SL_SIGMOID: return 1 / (1 + exp(-x));
    case SL_GELU: return x * erfc(-x / sqrt(2)) / 2;
    case SL_GELU_TANH: return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case SL_LEAKY_RELU: return x < 0 ? ALPHA * x : x;
    case SL_HARD_SIGMOID: return clamp(ALPHA * x + BETA, 0, 1);
    case SL_HARD_SWISH: return x * clamp(x / 6 + 0.5, 0, 1);
    case SL_NEAREST_FLOAT16: return nearest(x, 10, 15);
    case SL_NEAREST_BFLOAT16: return nearest(x, 7, 127);
    default: return UNTOUCHED;
    }
}

static double unary_tolerance(sl_function function, double x, double y) {
    switch (function) {
    case SL_EXP: return 1.5 * unit_in_last_place(y);
    case SL_LOG:
    case SL_SINE:
    case SL_COSINE:
    case SL_SELU:
    case SL_CELU:
    case SL_SOFTSIGN: return 2 * unit_in_last_place(y);
    case SL_MISH: return 5 * unit_in_last_place(y) + fmin(fabs(x), 110) * FLT_TRUE_MIN;
    case SL_ARCSINE:
    case SL_ARCCOSINE:
    case SL_ARCTANGENT:
    case SL_SOFTPLUS:
    case SL_ERF:
    case SL_TANH:
    case SL_SIGMOID: return 3 * unit_in_last_place(y);
    case SL_GELU:
    case SL_GELU_TANH:
    case SL_HARD_SWISH: return 3 * unit_in_last_place(fmax(x, fmin(-x, 4)));
    default: return unit_in_last_place(y) / 2;
    }
}

static void expect_unary(sl_function function, const float *y, const float *x, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        double expected = unary_reference(function, x[i]);
        expect_near(y[i], expected, unary_tolerance(function, x[i], expected), i);
        if (x[i] == 0 && expected == 0) {
            expect_true(!signbit(y[i]) == !signbit(expected), "zero has the right sign");
        }
    }
}

/* Special values, then a mix of every exponent, the exponential's range and the common range. */
static float *wide_floats(int64_t count) {
    float *x = random_floats(count);
    for (int64_t i = 0; i < count; i++) {
        switch (i % 4) {
        case 0: x[i] = ldexpf(x[i], (int)random_below(277) - 149); break;
        case 1: x[i] *= 110; break;
        case 2: x[i] *= 7; break;
        default: x[i] *= 1.5F; break;
        }
    }
    memcpy(x, specials, sizeof specials);
    return x;
}

static void unary_is_accurate_over_all_floats(const sl_kernels *kernels) {
    const int64_t count = 20000;
    for (sl_function function = SL_BINARY_COUNT; function < SL_FUNCTION_COUNT; function++) {
        begin_case("function %d", function);
        const float *x = wide_floats(count);
        float *y = blank_floats(count);
        kernels->unary(function, y, x, count, alpha_of(function), BETA);
        expect_unary(function, y, x, count);
    }
}

/* Where the result is smallest, and every bit of pi counts. */
static void sines_are_accurate_beside_their_zeros(const sl_kernels *kernels) {
    const int64_t count = 20000;
    for (sl_function function = SL_SINE; function <= SL_COSINE; function++) {
        begin_case("function %d", function);
        float *x = blank_floats(count);
        float *y = blank_floats(count);
        for (int64_t i = 0; i < count; i++) {
            x[i] = (float)(M_PI_2 * (double)(i % 2 ? i / 2 : random_below(500000)));
        }
        kernels->unary(function, y, x, count, 0, 0);
        expect_unary(function, y, x, count);
    }
}

static void clamp_with_crossed_bounds_gives_the_upper(const sl_kernels *kernels) {
    float *x = random_floats(19);
    kernels->unary(SL_CLAMP, x, x, 19, 0.5F, -0.5F);
    for (int64_t i = 0; i < 19; i++) {
        expect_near(x[i], -0.5, 0, i);
    }
}

static void unary_gives_the_same_bits_split_and_in_place(const sl_kernels *kernels) {
    const int64_t count = 83;
    for (sl_function function = SL_BINARY_COUNT; function < SL_FUNCTION_COUNT; function++) {
        for (int64_t cut = 0; cut <= count; cut++) {
            begin_case("function %d cut at %d", function, (int)cut);
            float *x = wide_floats(count);
            float *whole = blank_floats(count);
            kernels->unary(function, whole, x, count, alpha_of(function), BETA);
            kernels->unary(function, x, x, cut, alpha_of(function), BETA);
            kernels->unary(function, x + cut, x + cut, count - cut, alpha_of(function), BETA);
            expect_same_bits(x, whole, count);
        }
    }
}

static float binary_reference(sl_function function, double a, double b) {
    switch (function) {
    case SL_ADD: return (float)(a + b);
    case SL_SUBTRACT: return (float)(a - b);
    case SL_MULTIPLY: return (float)(a * b);
    case SL_DIVIDE: return (float)(a / b);
    case SL_MINIMUM: return isnan(a) || isnan(b) ? NAN : (float)fmin(a, b);
    case SL_MAXIMUM: return isnan(a) || isnan(b) ? NAN : (float)fmax(a, b);
    case SL_GATE: return b > 0 ? (float)a : 0;
    case SL_PRELU: return (float)(a < 0 ? a * b : a);
    default: return UNTOUCHED;
    }
}

static void check_binary(const sl_kernels *kernels, sl_function function, const float *a,
                         int64_t a_step, const float *b, int64_t b_step, int64_t count) {
    float *y = blank_floats(count);
    kernels->binary(function, y, a, a_step, b, b_step, count);
    for (int64_t i = 0; i < count; i++) {
        expect_near(y[i], binary_reference(function, a[i * a_step], b[i * b_step]), 0, i);
    }
    if (a_step || b_step) {
        float *shared = copy_floats(a_step ? a : b, count);
        kernels->binary(function, shared, a_step ? shared : a, a_step, a_step ? b : shared, b_step,
                        count);
        expect_same_bits(shared, y, count);
    }
}

static void binary_is_exact_for_any_count_and_steps(const sl_kernels *kernels) {
    for (sl_function function = 0; function < SL_BINARY_COUNT; function++) {
        for (int64_t count = 0; count < 50; count++) {
            for (int64_t steps = 0; steps < 4; steps++) {
                begin_case("function %d, count %d, steps %d", function, (int)count, (int)steps);
                const float *a = random_floats(steps % 2 ? count : sl_min(count, 1));
                const float *b = random_floats(steps / 2 ? count : sl_min(count, 1));
                check_binary(kernels, function, a, steps % 2, b, steps / 2, count);
            }
        }
    }
}

static void binary_is_right_for_every_pair_of_special_values(const sl_kernels *kernels) {
    for (sl_function function = 0; function < SL_BINARY_COUNT; function++) {
        for (size_t i = 0; i < SL_COUNT_OF(specials); i++) {
            begin_case("function %d of %g", function, specials[i]);
            check_binary(kernels, function, specials + i, 0, specials, 1, SL_COUNT_OF(specials));
        }
    }
}

const kernel_check elementwise_checks[] = {
    KERNEL_CHECK(unary_is_accurate_over_all_floats),
    KERNEL_CHECK(sines_are_accurate_beside_their_zeros),
    KERNEL_CHECK(clamp_with_crossed_bounds_gives_the_upper),
    KERNEL_CHECK(unary_gives_the_same_bits_split_and_in_place),
    KERNEL_CHECK(binary_is_exact_for_any_count_and_steps),
    KERNEL_CHECK(binary_is_right_for_every_pair_of_special_values),
    {0},
};
