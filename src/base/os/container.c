/* What a container allows: the limits of the process's control groups, of version 1 or 2. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/file.h"
#include "base/os/machine.h"

#define NO_LIMIT INT64_MAX

/* Version 1 writes "no memory limit" as a number near 2^63. */
#define LARGEST_REAL_LIMIT ((int64_t)1 << 60)

/* What one group's folder allows. */
typedef int64_t allowance(const char *folder);

static void read_file(const char *folder, const char *name, char *text, size_t capacity) {
    char path[PATH_MAX + 32];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    text[0] = '\0';
    sl_os_read_text(path, text, capacity);
}

/* The first or second number in a file. Words such as "max" read as 0. */
static int64_t read_number(const char *folder, const char *name, bool second) {
    char text[64];
    read_file(folder, name, text, sizeof text);
    char *rest = NULL;
    int64_t first = strtoll(text, &rest, 10);
    return second ? strtoll(rest, NULL, 10) : first;
}

static int64_t cpus_in(const char *folder) {
    int64_t quota = read_number(folder, "cpu.max", false); /* version 2: "quota period" */
    int64_t period = quota > 0 ? read_number(folder, "cpu.max", true) : 0;
    if (quota <= 0) {
        quota = read_number(folder, "cpu.cfs_quota_us", false);
        period = quota > 0 ? read_number(folder, "cpu.cfs_period_us", false) : 0;
    }
    return quota > 0 && period > 0 ? sl_divide_up(quota, period) : NO_LIMIT;
}

/* The group's memory, less the page cache that the kernel can drop. */
static int64_t held_in(const char *folder) {
    static const char *const keys[] = {"anon", "shmem", "total_rss", "total_shmem"};
    char text[4096];
    int64_t found[SL_COUNT_OF(keys)] = {0};
    read_file(folder, "memory.stat", text, sizeof text);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) { /* "key bytes" */
        const char *key = strsep(&line, " ");
        for (size_t i = 0; line && i < SL_COUNT_OF(keys); i++) {
            if (strcmp(key, keys[i]) == 0) {
                found[i] = sl_clamp(strtoll(line, NULL, 10), 0, LARGEST_REAL_LIMIT);
            }
        }
    }
    return sl_max(found[0] + found[1], found[2] + found[3]); /* version 2, or version 1 */
}

static int64_t room_in(const char *folder) {
    int64_t limit = read_number(folder, "memory.max", false);
    limit = limit > 0 ? limit : read_number(folder, "memory.limit_in_bytes", false);
    return limit > 0 && limit < LARGEST_REAL_LIMIT ? sl_max(limit - held_in(folder), 0) : NO_LIMIT;
}

/* A parent's limit binds too, and inside a container the group's own folder is the mount's top. */
static int64_t least_from(const char *root, const char *mount, const char *group, allowance *read) {
    char folder[PATH_MAX];
    int top = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root, mount);
    if (top >= (int)sizeof folder) {
        return NO_LIMIT;
    }
    (void)snprintf(folder + top, sizeof folder - (size_t)top, "%s", group);
    int64_t least = read(folder);
    for (char *slash; (slash = strrchr(folder + top, '/'));) {
        *slash = '\0';
        least = sl_min(least, read(folder));
    }
    return least;
}

static bool lists(char *controllers, const char *controller) {
    for (char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, controller) == 0) {
            return true;
        }
    }
    return false;
}

static int64_t tightest(const char *root, const char *controller, allowance *read) {
    char text[8192];
    read_file(root, "proc/self/cgroup", text, sizeof text);
    int64_t least = NO_LIMIT;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) { /* "id:controllers:group" */
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        bool is_unified = line && !controllers[0];
        if (is_unified || (line && lists(controllers, controller))) {
            least = sl_min(least, least_from(root, is_unified ? "" : controller, line, read));
        }
    }
    return least;
}

unsigned sl_os_cpu_quota(const char *root) {
    int64_t cpus = tightest(root, "cpu", cpus_in);
    return cpus == NO_LIMIT ? 0 : (unsigned)sl_min(cpus, INT_MAX);
}

size_t sl_os_memory_room(const char *root) {
    int64_t room = tightest(root, "memory", room_in);
    return room == NO_LIMIT ? SIZE_MAX : (size_t)room;
}
