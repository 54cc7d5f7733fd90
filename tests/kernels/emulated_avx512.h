/* The AVX-512 intrinsics that the kernels use, in portable C. */
#ifndef SL_TESTS_KERNELS_EMULATED_AVX512_H
#define SL_TESTS_KERNELS_EMULATED_AVX512_H

#include <string.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_NATIVE
/* SIMDe 0.7 uses this in insert.h without including it. */
#include <simde/x86/avx512/setzero.h>

#include <simde/x86/avx512/cast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/insert.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/permutexvar.h>
#include <simde/x86/avx512/sqrt.h>

/* SIMDe 0.7 lacks the masked load and store. Like the instructions, these touch only the chosen
 * lanes. */
static inline simde__m512 load_lanes(uint16_t mask, const float *from) {
    simde__m512 x = {0};
    for (int lane = 0; lane < 16; lane++) {
        if (mask >> lane & 1) {
            memcpy((float *)&x + lane, from + lane, sizeof(float));
        }
    }
    return x;
}

static inline void store_lanes(float *to, uint16_t mask, simde__m512 x) {
    for (int lane = 0; lane < 16; lane++) {
        if (mask >> lane & 1) {
            memcpy(to + lane, (float *)&x + lane, sizeof(float));
        }
    }
}

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming)
#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_madd_epi16 /* SIMDe 0.7 gives this name four arguments */
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_maskz_loadu_ps load_lanes
#define _mm512_mask_storeu_ps store_lanes
// NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming)

#endif
