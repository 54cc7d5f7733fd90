/* Choosing an instruction set. */
#include <stdlib.h>

#include "kernels/kernels.h"
#include "support/check.h"

#if defined(__x86_64__)
#define FOREIGN "neon"
#else
#define FOREIGN "avx2"
#endif

static const char *best_name(void) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f")) {
        return "avx512";
    }
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? "avx2" : "baseline";
#elif defined(__aarch64__)
    return "neon";
#else
    return "baseline";
#endif
}

static void expect_selected(const char *name) {
    const sl_kernels *kernels = NULL;
    assert_ok(sl_kernels_select(&kernels));
    assert_string_equal(kernels->name, name);
}

static void the_default_is_the_best_that_the_cpu_has(void **state) {
    (void)state;
    unsetenv("SLUICE_ISA");
    expect_selected(best_name());
    setenv("SLUICE_ISA", "", 1);
    expect_selected(best_name());
}

static void the_variable_overrides_the_default(void **state) {
    (void)state;
    setenv("SLUICE_ISA", "baseline", 1);
    expect_selected("baseline");
    setenv("SLUICE_ISA", best_name(), 1);
    expect_selected(best_name());
}

static void an_unknown_or_missing_set_lists_those_available(void **state) {
    (void)state;
    const sl_kernels *kernels = NULL;
    setenv("SLUICE_ISA", "mmx", 1);
    assert_fails(sl_kernels_select(&kernels), SL_CODE_ARGUMENT, "SLUICE_ISA is \"mmx\"");
    assert_fails(sl_kernels_select(&kernels), SL_CODE_ARGUMENT, best_name());
    setenv("SLUICE_ISA", FOREIGN, 1);
    assert_fails(sl_kernels_select(&kernels), SL_CODE_ARGUMENT, "on this CPU are baseline");
    assert_null(kernels);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_is_the_best_that_the_cpu_has),
        cmocka_unit_test(the_variable_overrides_the_default),
        cmocka_unit_test(an_unknown_or_missing_set_lists_those_available),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
