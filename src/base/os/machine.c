/* Linux's mappings, affinity masks and processor names. */
#include "base/os/machine.h"

#include <errno.h>
#include <limits.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os/file.h"

#define HUGE_PAGE (2 * SL_MIB)

size_t sl_os_page_bytes(void) {
    return (size_t)getpagesize();
}

void sl_os_prefer_huge_pages(void *block, size_t bytes) {
    size_t page = sl_os_page_bytes();
    size_t lead = sl_size_min((page - (uintptr_t)block % page) % page, bytes);
    (void)madvise((char *)block + lead, (bytes - lead) / page * page, MADV_HUGEPAGE); /* advice */
}

sl_status sl_os_map(size_t bytes, void **pages) {
    size_t slack = bytes >= HUGE_PAGE && bytes <= SIZE_MAX - HUGE_PAGE ? HUGE_PAGE : 0;
    char *mapped =
        mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) {
        return sl_fail_errno(SL_CODE_SYSTEM, errno, "the system has no room for %zu more bytes",
                             bytes);
    }
    if (slack) { /* keep exactly `bytes`, starting on a huge page */
        size_t lead = (HUGE_PAGE - (uintptr_t)mapped % HUGE_PAGE) % HUGE_PAGE;
        sl_os_unmap(mapped, lead);
        sl_os_unmap(mapped + lead + bytes, slack - lead);
        mapped += lead;
        sl_os_prefer_huge_pages(mapped, bytes);
    }
    *pages = mapped;
    return SL_OK;
}

void sl_os_unmap(void *pages, size_t bytes) {
    if (bytes) {
        (void)munmap(pages, bytes);
    }
}

void sl_os_trim_heap(void) {
#ifdef __GLIBC__
    (void)malloc_trim(0);
#endif
}

unsigned sl_os_usable_cpus(void) {
    cpu_set_t mask;
    int64_t count = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                                  : sysconf(_SC_NPROCESSORS_ONLN);
    unsigned quota = sl_os_cpu_quota("");
    return (unsigned)sl_clamp(count, 1, quota ? quota : INT_MAX);
}

size_t sl_os_installed_memory(void) {
    return (size_t)sl_max(sysconf(_SC_PHYS_PAGES), 0) * sl_os_page_bytes();
}

void sl_os_processor_name(char *name, size_t capacity) {
    char text[512] = "";
    sl_os_read_text("/proc/cpuinfo", text, sizeof text);
    const char *line = strstr(text, "model name");
    const char *colon = line ? strstr(line, ": ") : NULL;
    const char *found = colon ? colon + 2 : "CPU";
    (void)snprintf(name, capacity, "%.*s", (int)strcspn(found, "\n"), found);
}

const char *sl_os_variable(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}
