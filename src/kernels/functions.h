/* The exponential and the functions built on it, over vectors.
 *
 * The polynomials are minimax fits (Lawson's algorithm), rounded to float32 one coefficient at a
 * time from the lowest power, refitting the rest after each. */
#ifndef SL_KERNELS_FUNCTIONS_H
#define SL_KERNELS_FUNCTIONS_H

#include "kernels/vector.h"

/* Adding this rounds to an integer and leaves it, with the exponent's bias, in the low bits. */
#define ROUNDER (0x1.8p23F + 127)
/* The exponential of anything less rounds to zero, and of anything more overflows. */
#define EXP_LOWEST (-104.0F)
#define EXP_HIGHEST 89.0F

/* Coefficients start at the lowest power. */
#define POLYNOMIAL(x, coefficients) vec_polynomial(x, coefficients, SL_COUNT_OF(coefficients))

INLINE vec vec_polynomial(vec x, const float *coefficients, size_t count) {
    vec y = vec_repeat(coefficients[count - 1]);
    UNROLL
    for (size_t i = 2; i <= count; i++) {
        y = vec_multiply_add(y, x, vec_repeat(coefficients[count - i]));
    }
    return y;
}

/* 2^x, for x from -126 to 127. */
INLINE vec vec_exp2_of_moderate(vec x) {
    static const float on_half_unit[] = {
        1, 0.693147F, 0.24022247F, 0.055507112F, 0.009671294F, 0.0013269406F};
    vec rounded = x + ROUNDER;
    vec fraction = x - (rounded - ROUNDER);
    return POLYNOMIAL(fraction, on_half_unit) * (vec)((vec_bits)rounded << 23);
}

/* Splits e^x into the result times 2^n, where `rounded` is n + ROUNDER. */
INLINE vec vec_exp_split(vec x, vec *rounded) {
    static const float on_half_log2[] = {
        1, 1, 0.49999994F, 0.16666521F, 0.041668262F, 0.008368673F, 0.0013820995F};
    *rounded = vec_multiply_add(x, vec_repeat((float)M_LOG2E), vec_repeat(ROUNDER));
    vec n = *rounded - ROUNDER;
    /* log 2 in two parts, the first short enough that its product with n is exact. */
    vec rest = vec_multiply_add(n, vec_repeat(-0x1.62E4p-1F), x);
    rest = vec_multiply_add(n, vec_repeat((float)(0x1.62E4p-1 - M_LN2)), rest);
    return POLYNOMIAL(rest, on_half_log2);
}

INLINE vec vec_exp(vec x) {
    vec rounded;
    vec y = vec_exp_split(vec_clamp(x, vec_repeat(EXP_LOWEST), vec_repeat(EXP_HIGHEST)), &rounded);
    /* 2^n may be out of range when the result is not, so it is applied in two halves. */
    vec_bits both = (vec_bits)rounded + 127;
    vec_bits half = both >> 1;
    return y * (vec)(half << 23) * (vec)((both - half) << 23);
}

/* The same as vec_exp for x <= 0, and faster. */
INLINE vec vec_exp_of_negative(vec x) {
    vec rounded;
    vec y = vec_exp_split(x, &rounded);
    /* Masked attention scores give zero this way rather than by underflow, which is slow on
     * Intel's processors. */
    vec_mask matters = ~(x < EXP_LOWEST);
    vec raised = (vec)(((vec_bits)rounded + 64) << 23);
    return vec_keep(matters, y) * vec_keep(matters, raised) * 0x1p-64F;
}

INLINE vec vec_erf(vec x) {
    /* erf(a) / a - 1 by a^2, for a below 1; log2(1 - erf(a)) by a - 1, for a from 1 to 4. */
    static const float near[] = {0.12837917F,  -0.37612626F,   0.11283579F,  -0.026853347F,
                                 0.005187162F, -0.0007997853F, 7.806903e-05F};
    static const float far[] = {-2.6684167F,   -3.807215F,   -1.216503F,
                                -0.059225854F, 0.013057148F, -0.0016708013F};
    vec a = vec_at_most(vec_absolute(x), vec_repeat(4));
    vec small = vec_multiply_add(POLYNOMIAL(a * a, near), a, a);
    vec large = 1 - vec_exp2_of_moderate(POLYNOMIAL(a - 1, far));
    return vec_with_sign(vec_select(a >= 1, large, small), x);
}

INLINE vec vec_tanh(vec x) {
    /* (tanh(a) / a - 1) / a^2 by a^2, for a below 0.625. */
    static const float near[] = {-0.3333328F, 0.13331406F, -0.053736515F, 0.020628167F,
                                 -0.005692296F};
    vec a = vec_at_most(vec_absolute(x), vec_repeat(10));
    vec square = a * a;
    vec small = vec_multiply_add(POLYNOMIAL(square, near) * square, a, a);
    vec large = 1 - 2 / (vec_exp2_of_moderate(a * (float)(2 * M_LOG2E)) + 1);
    return vec_with_sign(vec_select(a >= 0.625F, large, small), x);
}

INLINE vec vec_sigmoid(vec x) {
    vec small = vec_exp_of_negative(-vec_absolute(x));
    return vec_select(x < 0, small, vec_repeat(1)) / (1 + small);
}

/* Like ONNX's formula in float32, both forms of GELU have an error of a few units in the last place
 * of x, not of a result that is much smaller, and give NaN for -infinity. */
INLINE vec vec_gelu(vec x) {
    /* log2 of the normal distribution's tail beyond a, for a below 6.5. */
    static const float tail_log[] = {-1,
                                     -1.1511074F,
                                     -0.4591832F,
                                     -0.052584525F,
                                     0.007200376F,
                                     -0.00024024687F,
                                     -0.00014943175F,
                                     3.5173965e-05F,
                                     -3.445296e-06F,
                                     1.3170879e-07F};
    vec a = vec_absolute(x);
    vec tail = vec_keep(a < 6.5F, vec_exp2_of_moderate(POLYNOMIAL(a, tail_log)));
    return x * vec_select(x < 0, tail, 1 - tail);
}

/* (1 + tanh(u)) / 2 is sigmoid(2u). */
INLINE vec vec_gelu_tanh(vec x) {
    static const float twice_u[] = {(float)(M_2_SQRTPI * M_SQRT2),
                                    (float)(M_2_SQRTPI * M_SQRT2 * 0.044715)};
    return x * vec_sigmoid(x * POLYNOMIAL(x * x, twice_u));
}

#endif
