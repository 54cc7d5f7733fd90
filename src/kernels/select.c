/* Picks the table of kernels for this CPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "kernels/kernels.h"

enum {
    MAX_TABLES = 3
};

extern const sl_kernels sl_kernels_baseline, sl_kernels_avx2, sl_kernels_avx512, sl_kernels_neon;

/* Lists the tables that this CPU can run, the best last. */
static size_t list_tables(const sl_kernels *tables[MAX_TABLES]) {
    size_t count = 0;
    tables[count++] = &sl_kernels_baseline;
#if defined(__x86_64__)
    __builtin_cpu_init(); /* the caller may be a constructor that runs before the compiler's own */
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        tables[count++] = &sl_kernels_avx2;
        if (__builtin_cpu_supports("avx512f")) {
            tables[count++] = &sl_kernels_avx512;
        }
    }
#elif defined(__aarch64__)
    tables[count++] = &sl_kernels_neon;
#endif
    return count;
}

sl_status sl_kernels_select(const sl_kernels **kernels) {
    const sl_kernels *tables[MAX_TABLES];
    size_t count = list_tables(tables);
    const char *wanted = getenv("SLUICE_ISA");
    if (!wanted || !*wanted) {
        *kernels = tables[count - 1];
        return SL_OK;
    }
    char names[64] = "";
    for (size_t i = 0; i < count; i++) {
        if (strcmp(wanted, tables[i]->name) == 0) {
            *kernels = tables[i];
            return SL_OK;
        }
        size_t used = strlen(names);
        (void)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", tables[i]->name);
    }
    return sl_fail(SL_CODE_ARGUMENT,
                   "SLUICE_ISA is \"%.40s\"; the instruction sets available on this CPU are %s",
                   wanted, names);
}
