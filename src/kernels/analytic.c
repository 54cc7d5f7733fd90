/* The rarer functions of one operand: logarithms, angles, powers and some activations. They take
 * one vector at a time, which is a fifth of the code of a batch.
 *
 * The polynomials are Taylor series. */
#include <float.h>

#include "kernels/functions.h"
#include "kernels/variant.h"
#include "kernels/vector_wide.h"

/* Up to here the count of quarter turns is short enough to be multiplied exactly. */
#define LARGEST_NEAR_ANGLE 0x1p19F

#define SERIES(x, coefficients) series(x, coefficients, SL_COUNT_OF(coefficients))

INLINE vec series(vec x, const float *coefficients, size_t terms) {
    vec y;
    batch_polynomial(&y, &x, 1, coefficients, terms);
    return y;
}

/* log(1 + x) for x from -0.5 to 1, as 2 atanh(s). */
INLINE vec log1p_of_small(vec x) {
    static const float odd[] = {2.0F / 3,  2.0F / 5,  2.0F / 7, 2.0F / 9,
                                2.0F / 11, 2.0F / 13, 2.0F / 15};
    vec s = x / (2 + x);
    vec square = s * s;
    return vec_multiply_add(s, vec_multiply_add(square, SERIES(square, odd), -x), x);
}

INLINE vec logarithm(vec x) {
    const uint32_t root_of_half = 0x3F3504F3;
    vec_mask is_subnormal = x < FLT_MIN;
    vec_bits bits = (vec_bits)vec_select(is_subnormal, x * 0x1p23F, x);
    vec_mask exponent = (vec_mask)(bits - root_of_half) >> 23;
    vec near_one = (vec)(bits - ((vec_bits)exponent << 23));
    vec n = __builtin_convertvector(exponent - (is_subnormal & 23), vec);
    vec y =
        vec_multiply_add(n, vec_repeat((float)(M_LN2 - 0x1.62E4p-1)), log1p_of_small(near_one - 1));
    y = vec_multiply_add(n, vec_repeat(0x1.62E4p-1F), y);
    y = vec_select(x < INFINITY, y, x);
    return vec_select(x == 0, vec_repeat(-INFINITY), (vec)((vec_mask)y | (x < 0)));
}

INLINE vec softplus(vec x) {
    vec small = -vec_absolute(x);
    batch_exp_of_negative(&small, 1);
    return vec_at_least(x, vec_repeat(0)) + log1p_of_small(small);
}

/* tanh(log(1 + e)) is n / (n + 2), where n is e (e + 2). */
INLINE vec mish(vec x) {
    vec e = vec_at_most(x, vec_repeat(20));
    batch_exp_of_negative(&e, 1);
    vec n = e * (e + 2);
    return x * (n / (n + 2));
}

/* e^x - 1, for x <= 0. */
INLINE vec expm1_of_negative(vec x) {
    static const float rest[] = {1.0F / 2,   1.0F / 6,   1.0F / 24,
                                 1.0F / 120, 1.0F / 720, 1.0F / 5040};
    x = vec_at_least(x, vec_repeat(-20));
    vec rounded = vec_multiply_add(x, vec_repeat((float)M_LOG2E), vec_repeat(ROUNDER));
    vec r = less_logs_of_two(x, rounded - ROUNDER);
    vec power = (vec)((vec_bits)rounded << 23);
    return vec_multiply_add(power, vec_multiply_add(r * r, SERIES(r, rest), r), power - 1);
}

static __attribute__((noinline)) vec mend_far_angles(vec y, vec x, bool is_cosine) {
    for (int lane = 0; lane < LANES; lane++) {
        if (fabsf(x[lane]) > LARGEST_NEAR_ANGLE) {
            y[lane] = is_cosine ? cosf(x[lane]) : sinf(x[lane]);
        }
    }
    return y;
}

/* pi / 2 is in two parts, the first of 33 bits. */
INLINE doubles less_quarter_turns(doubles angle, doubles turns) {
    return angle - turns * 0x1.921FB544p0 - turns * 0x1.0B4611A626331p-34;
}

INLINE vec sine(vec x, bool is_cosine) {
    static const float odd[] = {-1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880};
    static const float even[] = {1,           -1.0F / 2,    1.0F / 24,
                                 -1.0F / 720, 1.0F / 40320, -1.0F / 3628800};
    vec angle = vec_absolute(x);
    vec rounded = vec_multiply_add(angle, vec_repeat((float)M_2_PI), vec_repeat(0x1.8p23F));
    vec_wide turns = vec_widen(rounded - 0x1.8p23F);
    vec_wide wide = vec_widen(angle);
    vec r = vec_narrow((vec_wide){less_quarter_turns(wide.low, turns.low),
                                  less_quarter_turns(wide.high, turns.high)});
    vec square = r * r;
    vec_bits quarter = (vec_bits)rounded + (uint32_t)is_cosine;
    vec y = vec_select((quarter & 1) != 0, SERIES(square, even),
                       vec_multiply_add(r * square, SERIES(square, odd), r));
    vec_bits sign = is_cosine ? quarter << 30 : quarter << 30 ^ (vec_bits)x;
    y = (vec)((vec_bits)y ^ (sign & 0x80000000U));
    return vec_any(angle > LARGEST_NEAR_ANGLE) ? mend_far_angles(y, x, is_cosine) : y;
}

/* The angle of a point with no negative coordinate, from the nearest multiple of pi / 4. */
INLINE vec angle_of(vec x, vec y) {
    static const float odd[] = {-1.0F / 3, 1.0F / 5,   -1.0F / 7, 1.0F / 9,  -1.0F / 11,
                                1.0F / 13, -1.0F / 15, 1.0F / 17, -1.0F / 19};
    const float quarter = (float)M_PI_4;
    vec_mask is_low = y <= x * (float)(M_SQRT2 - 1);
    vec_mask is_high = y > x * (float)(M_SQRT2 + 1);
    vec r = vec_select(is_low, y, vec_select(is_high, -x, y - x)) /
            vec_select(is_low, x, vec_select(is_high, y, y + x));
    vec quarters = vec_keep(~is_low, vec_select(is_high, vec_repeat(2), vec_repeat(1)));
    vec square = r * r;
    vec rest =
        vec_multiply_add(r * square, SERIES(square, odd), quarters * (float)(M_PI_4 - quarter));
    return quarters * quarter + (r + rest);
}

/* The cosine of the angle whose sine is x, or the reverse. NaN beyond 1. */
INLINE vec other_side(vec x) {
    return vec_square_root((1 - x) * (1 + x));
}

INLINE vec arccosine(vec x) {
    vec angle = angle_of(vec_absolute(x), other_side(x));
    return vec_select(x < 0, (float)M_PI - angle, angle);
}

/* Takes the same steps as Pow does one element at a time, in float64, to give the same bits. */
INLINE vec power(vec x, float exponent) {
    int factors = (int)fabsf(exponent);
    bool has_root = (float)factors != fabsf(exponent);
    vec_wide base = vec_widen(has_root ? vec_select(x == -INFINITY, -x, x + 0) : x);
    vec_wide y = vec_widen(vec_repeat(1));
    if (has_root) {
        y = (vec_wide){doubles_square_root(base.low), doubles_square_root(base.high)};
    }
    for (int i = 0; i < factors; i++) {
        y = (vec_wide){y.low * base.low, y.high * base.high};
    }
    return vec_narrow(exponent < 0 ? (vec_wide){1 / y.low, 1 / y.high} : y);
}

INLINE vec apply(sl_function function, vec x, float alpha, float beta) {
    switch (function) {
    case SL_LOG: return logarithm(x);
    case SL_SINE: return sine(x, false);
    case SL_COSINE: return sine(x, true);
    case SL_ARCSINE: return vec_with_sign(angle_of(other_side(x), vec_absolute(x)), x);
    case SL_ARCCOSINE: return arccosine(x);
    case SL_ARCTANGENT: return vec_with_sign(angle_of(vec_repeat(1), vec_absolute(x)), x);
    case SL_POWER: return power(x, alpha);
    case SL_SOFTPLUS: return softplus(x);
    case SL_MISH: return mish(x);
    case SL_SELU: return beta * vec_select(x < 0, alpha * expm1_of_negative(x), x);
    case SL_CELU: return vec_select(x < 0, alpha * expm1_of_negative(x / alpha), x);
    case SL_SOFTSIGN: return x / (1 + vec_absolute(x));
    case SL_SIGN: return vec_keep(x != 0, vec_with_sign(vec_repeat(1), x));
    default: return x;
    }
}

INLINE void map(sl_function function, float *y, const float *x, int64_t count, float alpha,
                float beta) {
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t lanes = sl_min(LANES, count - i);
        vec next = vec_load_some(x + i, lanes);
        vec_store_some(y + i, vec_spread_nan(apply(function, next, alpha, beta), next), lanes);
    }
}

void KERNEL(analytic)(sl_function function, float *y, const float *x, int64_t count, float alpha,
                      float beta) {
    switch (function) {
    case SL_LOG: map(SL_LOG, y, x, count, alpha, beta); break;
    case SL_SINE: map(SL_SINE, y, x, count, alpha, beta); break;
    case SL_COSINE: map(SL_COSINE, y, x, count, alpha, beta); break;
    case SL_ARCSINE: map(SL_ARCSINE, y, x, count, alpha, beta); break;
    case SL_ARCCOSINE: map(SL_ARCCOSINE, y, x, count, alpha, beta); break;
    case SL_ARCTANGENT: map(SL_ARCTANGENT, y, x, count, alpha, beta); break;
    case SL_POWER: map(SL_POWER, y, x, count, alpha, beta); break;
    case SL_SOFTPLUS: map(SL_SOFTPLUS, y, x, count, alpha, beta); break;
    case SL_MISH: map(SL_MISH, y, x, count, alpha, beta); break;
    case SL_SELU: map(SL_SELU, y, x, count, alpha, beta); break;
    case SL_CELU: map(SL_CELU, y, x, count, alpha, beta); break;
    case SL_SOFTSIGN: map(SL_SOFTSIGN, y, x, count, alpha, beta); break;
    case SL_SIGN: map(SL_SIGN, y, x, count, alpha, beta); break;
    default: break;
    }
}
