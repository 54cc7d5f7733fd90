/* The vector type that the kernels are written over, and their float32 intrinsics.
 *
 * One of SL_ISA_BASELINE, SL_ISA_AVX2, SL_ISA_AVX512 and SL_ISA_NEON picks the instruction set. */
#ifndef SL_KERNELS_VECTOR_H
#define SL_KERNELS_VECTOR_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/numbers.h"
#include "base/poison.h"

/* A tile of SL_GEMM_ROWS by PANEL_VECTORS sums fills three quarters of the registers. */
#if defined(SL_ISA_AVX512)
#define LANES 16
#define PANEL_VECTORS 4
#elif defined(SL_ISA_AVX2)
#define LANES 8
#define PANEL_VECTORS 2
#elif defined(SL_ISA_NEON)
#define LANES 4
#define PANEL_VECTORS 4
#elif defined(SL_ISA_BASELINE)
#define LANES 4
#define PANEL_VECTORS 2
#else
#error "define the SL_ISA_ macro of one instruction set"
#endif

#if defined(SL_INTRINSICS_HEADER) /* lets the tests emulate an instruction set */
#include SL_INTRINSICS_HEADER
#elif defined(SL_ISA_AVX512) || defined(SL_ISA_AVX2)
#include <immintrin.h>
#elif defined(SL_ISA_NEON)
#include <arm_neon.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#endif

enum {
    PANEL_WIDTH = PANEL_VECTORS * LANES,
    LINE_FLOATS = 16 /* in a cache line */
};

/* Together these make templates: constant arguments unroll the loops, and arrays of vectors then
 * live in registers. An emulation would only compile more slowly, and clang would take minutes over
 * the sanitizers' checks. */
#if defined(SL_INTRINSICS_HEADER) || (defined(__clang__) && defined(SL_ADDRESS_SANITIZER))
#define INLINE static inline
#define UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif

typedef float vec __attribute__((vector_size(LANES * 4)));
typedef int32_t vec_mask __attribute__((vector_size(LANES * 4))); /* what a comparison gives */
typedef uint32_t vec_bits __attribute__((vector_size(LANES * 4)));

/* Views of memory of any 4-byte type. */
typedef float any_float __attribute__((may_alias));
typedef float any_pair __attribute__((vector_size(8), aligned(4), may_alias));
typedef float any_quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef float any_vec __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

/* A list of `f(lane)` for every lane. */
#define FOUR_LANES(f, first) f(first), f((first) + 1), f((first) + 2), f((first) + 3)
#if LANES == 16
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4), FOUR_LANES(f, 8), FOUR_LANES(f, 12)
#elif LANES == 8
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4)
#else
#define EACH_LANE(f) FOUR_LANES(f, 0)
#endif

/* Lane i of the result is lane `f(i)` of `a` followed by `b`. */
#if defined(__clang__)
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, EACH_LANE(f))
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (vec_mask){EACH_LANE(f)})
#endif

INLINE vec vec_repeat(float x) {
#define SAME(lane) x
    return (vec){EACH_LANE(SAME)};
#undef SAME
}

INLINE vec vec_load(const float *from) {
    return *(const any_vec *)from;
}

INLINE void vec_store(float *to, vec x) {
    *(any_vec *)to = x;
}

INLINE vec vec_gather(const any_float *from, int64_t stride) {
#define ELEMENT(lane) from[stride * (lane)]
    return (vec){EACH_LANE(ELEMENT)};
#undef ELEMENT
}

/* Lane i of the result is lane `picks[i]` of `x`. */
INLINE vec vec_pick(vec x, vec_mask picks) {
#if defined(SL_ISA_AVX512)
    return _mm512_permutexvar_ps((__m512i)picks, x);
#elif defined(SL_ISA_AVX2)
    return _mm256_permutevar8x32_ps(x, (__m256i)picks);
#elif defined(SL_ISA_NEON)
    return (vec)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(picks * 0x04040404 + 0x03020100));
#else
    return (vec){x[picks[0]], x[picks[1]], x[picks[2]], x[picks[3]]};
#endif
}

/* True in the first `count` lanes. */
INLINE vec_mask vec_first(int64_t count) {
#define NUMBER(lane) (lane)
    return (vec_mask){EACH_LANE(NUMBER)} < (int32_t)count;
#undef NUMBER
}

INLINE bool vec_any(vec_mask mask) {
#if defined(SL_ISA_AVX512) && !defined(SL_INTRINSICS_HEADER)
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask) != 0;
#elif defined(SL_ISA_AVX2)
    return _mm256_movemask_ps((vec)mask) != 0;
#else
    int32_t any = 0;
    for (int lane = 0; lane < LANES; lane++) {
        any |= mask[lane];
    }
    return any != 0;
#endif
}

INLINE vec vec_keep(vec_mask mask, vec x) {
    return (vec)(mask & (vec_mask)x);
}

INLINE vec vec_select(vec_mask mask, vec if_true, vec if_false) {
#if defined(SL_ISA_AVX2)
    return _mm256_blendv_ps(if_false, if_true, (vec)mask);
#else
    return (vec)((mask & (vec_mask)if_true) | (~mask & (vec_mask)if_false));
#endif
}

INLINE vec vec_absolute(vec x) {
    return (vec)((vec_bits)x & 0x7FFFFFFFU);
}

/* `magnitude` must not be negative. */
INLINE vec vec_with_sign(vec magnitude, vec sign) {
    return (vec)((vec_bits)magnitude | ((vec_bits)sign & 0x80000000U));
}

/* a * b + c, rounded once on every instruction set but the baseline. */
INLINE vec vec_multiply_add(vec a, vec b, vec c) {
#if defined(SL_ISA_AVX512)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(SL_ISA_AVX2)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(SL_ISA_NEON)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

/* vec_multiply_add(x, y, sum) for the innermost loop of a tile. Left to itself, gcc moves the sums
 * between registers and spills some, which costs a tenth of the speed. */
INLINE vec vec_accumulate(vec sum, float x, vec y) {
#if defined(SL_INTRINSICS_HEADER)
    sum = vec_multiply_add(vec_repeat(x), y, sum);
#elif defined(SL_ISA_AVX512) || defined(SL_ISA_AVX2)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(vec_repeat(x)), "v"(y));
#elif defined(SL_ISA_NEON)
    __asm__ volatile("fmla %0.4s, %2.4s, %1.s[0]" : "+w"(sum) : "w"(x), "w"(y));
#elif defined(__SSE2__) && !defined(__AVX__)
    __asm__ volatile("addps %1, %0" : "+x"(sum) : "x"(x * y));
#else
    sum += x * y;
#endif
    return sum;
}

/* In these two, an `x` that is NaN stays NaN. */
INLINE vec vec_at_least(vec x, vec low) {
#if defined(SL_ISA_AVX512)
    return _mm512_max_ps(low, x);
#elif defined(SL_ISA_AVX2)
    return _mm256_max_ps(low, x);
#elif defined(SL_ISA_NEON)
    return vmaxq_f32(low, x);
#elif defined(__SSE2__)
    return _mm_max_ps(low, x);
#else
    return vec_select(low > x, low, x);
#endif
}

INLINE vec vec_at_most(vec x, vec high) {
#if defined(SL_ISA_AVX512)
    return _mm512_min_ps(high, x);
#elif defined(SL_ISA_AVX2)
    return _mm256_min_ps(high, x);
#elif defined(SL_ISA_NEON)
    return vminq_f32(high, x);
#elif defined(__SSE2__)
    return _mm_min_ps(high, x);
#else
    return vec_select(high < x, high, x);
#endif
}

INLINE vec vec_clamp(vec x, vec low, vec high) {
    return vec_at_most(vec_at_least(x, low), high);
}

/* NaN where `test` is, and `x` elsewhere: a lane of ones is a NaN. */
INLINE vec vec_spread_nan(vec x, vec test) {
    return (vec)((vec_mask)x | (test != test)); // NOLINT(misc-redundant-expression)
}

/* These two give NaN if either operand is. */
INLINE vec vec_maximum(vec a, vec b) {
#if defined(SL_ISA_NEON)
    return vmaxq_f32(a, b);
#else
    return vec_spread_nan(vec_at_least(a, b), b);
#endif
}

INLINE vec vec_minimum(vec a, vec b) {
#if defined(SL_ISA_NEON)
    return vminq_f32(a, b);
#else
    return vec_spread_nan(vec_at_most(a, b), b);
#endif
}

INLINE vec vec_square_root(vec x) {
#if defined(SL_ISA_AVX512)
    return _mm512_sqrt_ps(x);
#elif defined(SL_ISA_AVX2)
    return _mm256_sqrt_ps(x);
#elif defined(SL_ISA_NEON)
    return vsqrtq_f32(x);
#elif defined(__SSE2__)
    return _mm_sqrt_ps(x);
#else
    return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
#endif
}

/* Reads 1 to LANES elements, and no byte after them. The other lanes are zero. */
INLINE vec vec_load_some(const any_float *from, int64_t count) {
    if (__builtin_expect(count == LANES, 1)) {
        return vec_load(from);
    }
#if defined(SL_ISA_AVX512)
    return _mm512_maskz_loadu_ps((uint16_t)((1U << count) - 1), from);
#elif defined(SL_ISA_AVX2)
    return _mm256_maskload_ps(from, (__m256i)vec_first(count));
#else
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

/* Writes the first 1 to LANES lanes. */
INLINE void vec_store_some(any_float *to, vec x, int64_t count) {
    if (__builtin_expect(count == LANES, 1)) {
        vec_store(to, x);
        return;
    }
#if defined(SL_ISA_AVX512)
    _mm512_mask_storeu_ps(to, (uint16_t)((1U << count) - 1), x);
#else
#if defined(SL_ISA_AVX2) /* its masked store is microcoded on AMD's processors */
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) {
        *(any_quad *)to = rest;
        rest = _mm256_extractf128_ps(x, 1);
        to += 4;
    }
#else
    vec rest = x;
#endif
    if (count & 2) {
        *(any_pair *)to = (any_pair){rest[0], rest[1]};
    }
    if (count & 1) {
        to[count & 2] = count & 2 ? rest[2] : rest[0];
    }
#endif
}

/* Four elements from each of LANES / 4 places. */
INLINE vec vec_load_quads(const float *from, int64_t stride) {
    any_quad first = *(const any_quad *)from;
#if defined(SL_ISA_AVX512)
    vec x = _mm512_castps128_ps512(first);
    x = _mm512_insertf32x4(x, *(const any_quad *)(from + stride), 1);
    x = _mm512_insertf32x4(x, *(const any_quad *)(from + 2 * stride), 2);
    return _mm512_insertf32x4(x, *(const any_quad *)(from + 3 * stride), 3);
#elif defined(SL_ISA_AVX2)
    return _mm256_insertf128_ps(_mm256_castps128_ps256(first), *(const any_quad *)(from + stride),
                                1);
#else
    (void)stride;
    return first;
#endif
}

/* Reads four columns of LANES rows. The loads do the part of the transpose that would cross
 * 128-bit boundaries, which leaves only the cheap shuffles. */
INLINE void vec_load_columns(vec columns[4], const float *from, int64_t stride) {
#define LOW_ONES(lane) ((lane) / 4 * 4 + (lane) % 4 / 2 + (lane) % 2 * LANES)
#define HIGH_ONES(lane) (LOW_ONES(lane) + 2)
#define LOW_TWOS(lane) ((lane) / 4 * 4 + (lane) % 2 + (lane) % 4 / 2 * LANES)
#define HIGH_TWOS(lane) (LOW_TWOS(lane) + 2)
    vec a = vec_load_quads(from, 4 * stride);
    vec b = vec_load_quads(from + stride, 4 * stride);
    vec c = vec_load_quads(from + 2 * stride, 4 * stride);
    vec d = vec_load_quads(from + 3 * stride, 4 * stride);
    vec low_ab = SHUFFLE(a, b, LOW_ONES);
    vec low_cd = SHUFFLE(c, d, LOW_ONES);
    vec high_ab = SHUFFLE(a, b, HIGH_ONES);
    vec high_cd = SHUFFLE(c, d, HIGH_ONES);
    columns[0] = SHUFFLE(low_ab, low_cd, LOW_TWOS);
    columns[1] = SHUFFLE(low_ab, low_cd, HIGH_TWOS);
    columns[2] = SHUFFLE(high_ab, high_cd, LOW_TWOS);
    columns[3] = SHUFFLE(high_ab, high_cd, HIGH_TWOS);
#undef LOW_ONES
#undef HIGH_ONES
#undef LOW_TWOS
#undef HIGH_TWOS
}

INLINE vec vec_combine(vec a, vec b, bool takes_maximum) {
    return takes_maximum ? vec_maximum(a, b) : a + b;
}

/* The sum or the maximum of the lanes, as a balanced tree. */
INLINE float vec_reduce(vec x, bool takes_maximum) {
#define ACROSS_8(lane) ((lane) ^ 8)
#define ACROSS_4(lane) ((lane) ^ 4)
#define ACROSS_2(lane) ((lane) ^ 2)
#define ACROSS_1(lane) ((lane) ^ 1)
#if LANES > 8
    x = vec_combine(x, SHUFFLE(x, x, ACROSS_8), takes_maximum);
#endif
#if LANES > 4
    x = vec_combine(x, SHUFFLE(x, x, ACROSS_4), takes_maximum);
#endif
    x = vec_combine(x, SHUFFLE(x, x, ACROSS_2), takes_maximum);
    x = vec_combine(x, SHUFFLE(x, x, ACROSS_1), takes_maximum);
    return x[0];
#undef ACROSS_8
#undef ACROSS_4
#undef ACROSS_2
#undef ACROSS_1
}

#endif
