/* Choosing an instruction set. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/kernels.h"
#include "support/check.h"

#if defined(__x86_64__)
#define FOREIGN "neon"

/* Whether the kernel lists a feature of the processor. */
static bool has(const char *feature) {
    FILE *file = fopen("/proc/cpuinfo", "r");
    assert_non_null(file);
    bool found = false;
    for (char word[64]; !found && fscanf(file, "%63s", word) == 1;) {
        found = strcmp(word, feature) == 0;
    }
    assert_int_equal(fclose(file), 0);
    return found;
}

static const char *best_name(void) {
    if (has("avx512bw")) {
        return has("avx512_vnni") ? "avx512_vnni" : "avx512";
    }
    if (has("avx2") && has("fma")) {
        return has("avx_vnni") ? "avx2_vnni" : "avx2";
    }
    return "baseline";
}
#else
#include <sys/auxv.h>

#define FOREIGN "avx2"

/* Not from /proc/cpuinfo, which under qemu is the host's. */
static const char *best_name(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? "neon_dot" : "neon";
}
#endif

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
