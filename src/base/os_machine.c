/* Linux's mappings, affinity masks and control groups. */
#include "base/os_machine.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os_file.h"

#define HUGE_PAGE (2 * SL_MIB)

size_t sl_os_page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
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
        (void)madvise(mapped, bytes, MADV_HUGEPAGE); /* only advice */
    }
    *pages = mapped;
    return SL_OK;
}

void sl_os_unmap(void *pages, size_t bytes) {
    if (bytes) {
        (void)munmap(pages, bytes);
    }
}

/* Reads up to two numbers from folder/name. Words such as "max" read as 0. */
static void read_numbers(const char *folder, const char *name, int64_t numbers[2]) {
    char path[PATH_MAX + 32];
    char text[64] = "";
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    sl_os_read_text(path, text, sizeof text);
    char *rest = NULL;
    numbers[0] = strtoll(text, &rest, 10);
    numbers[1] = strtoll(rest, NULL, 10);
}

static int64_t quota_in(const char *folder) {
    int64_t quota[2];
    int64_t period[2];
    read_numbers(folder, "cpu.max", quota); /* version 2: "quota period" */
    period[0] = quota[1];
    if (quota[0] <= 0) {
        read_numbers(folder, "cpu.cfs_quota_us", quota);
        read_numbers(folder, "cpu.cfs_period_us", period);
    }
    return quota[0] > 0 && period[0] > 0 ? sl_divide_up(quota[0], period[0]) : INT_MAX;
}

/* A parent's quota binds too, and inside a container the group's own folder is the mount's top. */
static int64_t quota_from(const char *root, const char *mount, const char *group) {
    char folder[PATH_MAX];
    int top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, mount);
    if (top >= (int)sizeof folder) {
        return INT_MAX;
    }
    (void)snprintf(folder + top, sizeof folder - (size_t)top, "%s", group);
    int64_t least = quota_in(folder);
    for (char *slash; (slash = strrchr(folder + top, '/'));) {
        *slash = '\0';
        least = sl_min(least, quota_in(folder));
    }
    return least;
}

static bool lists_cpu(char *controllers) {
    for (char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "cpu") == 0) {
            return true;
        }
    }
    return false;
}

unsigned sl_os_cpu_quota(const char *root) {
    char path[PATH_MAX];
    char text[8192] = "";
    (void)snprintf(path, sizeof path, "%s/proc/self/cgroup", root);
    sl_os_read_text(path, text, sizeof text);
    int64_t least = INT_MAX;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) { /* "id:controllers:group" */
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line && (!controllers[0] || lists_cpu(controllers))) {
            least = sl_min(least, quota_from(root, controllers[0] ? "/cpu" : "", line));
        }
    }
    return least == INT_MAX ? 0 : (unsigned)least;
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
