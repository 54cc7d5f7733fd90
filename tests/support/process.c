/* Reads /proc, and starts children. */
#include "support/process.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    THREAD_IS_EXITING = 4, /* PF_EXITING; a thread stays in /proc for a moment after it is joined */
    EXIT_MS = 2000,
    CHILD_SECONDS = 120
};

typedef struct census {
    size_t threads, awake;
    uint64_t switches;
} census;

_Noreturn void fail_process(const char *condition, const char *file, int line) {
    (void)fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    _exit(1);
}

static void read_thread_file(const char *thread, const char *name, char text[4096]) {
    char path[320];
    (void)snprintf(path, sizeof path, "/proc/self/task/%s/%s", thread, name);
    FILE *file = fopen(path, "re");
    text[file ? fread(text, 1, 4095, file) : 0] = '\0';
    if (file) {
        (void)fclose(file);
    }
}

static void count_one(const char *thread, const char *prefix, census *total) {
    char text[4096];
    read_thread_file(thread, "stat", text); /* number (name) state, five numbers, flags */
    const char *name = strchr(text, '(');
    char *rest = strrchr(text, ')');
    if (!name || !rest || strncmp(name + 1, prefix, strlen(prefix)) != 0) {
        return;
    }
    char state = rest[2];
    long long flags = 0;
    rest += 3;
    for (int field = 0; field < 6; field++) {
        flags = strtoll(rest, &rest, 10);
    }
    total->threads += !(flags & THREAD_IS_EXITING);
    total->awake += state != 'S';
    read_thread_file(thread, "status", text);
    static const char key[] = "ctxt_switches:";
    for (char *at = text; (at = strstr(at, key));) {
        total->switches += strtoull(at + strlen(key), &at, 10);
    }
}

static census take_census(const char *prefix) {
    census total = {0};
    DIR *folder = opendir("/proc/self/task");
    REQUIRE(folder);
    for (struct dirent *each; (each = readdir(folder));) {
        if (each->d_name[0] != '.') {
            count_one(each->d_name, prefix, &total);
        }
    }
    closedir(folder);
    return total;
}

size_t count_threads(const char *prefix) {
    /* qemu lets a join return while its own thread is still on the way to its exit. */
    for (int ms = 0; UNDER_EMULATOR && ms < EXIT_MS && take_census(prefix).awake > 0; ms++) {
        usleep(1000);
    }
    return take_census(prefix).threads;
}

uint64_t count_switches(const char *prefix) {
    return take_census(prefix).switches;
}

size_t count_descriptors(void) {
    size_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    REQUIRE(folder);
    while (readdir(folder)) {
        count++;
    }
    closedir(folder);
    return count;
}

void await_no_threads(const char *prefix) {
    while (count_threads(prefix) > 0) {
        usleep(1000);
    }
}

/* One look is not enough, since a thread may wake another that has been counted already. */
void await_threads_asleep(const char *prefix) {
    for (census last = take_census(prefix);;) {
        usleep(1000);
        census now = take_census(prefix);
        if (last.awake == 0 && now.awake == 0 && now.switches == last.switches) {
            return;
        }
        last = now;
    }
}

int await_child(pid_t child) {
    int status = 0;
    REQUIRE(child > 0);
    while (waitpid(child, &status, 0) < 0) {
        REQUIRE(errno == EINTR);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int run_self(const char *argument, char *output, size_t capacity) {
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    char self[PATH_MAX];
    REQUIRE(realpath("/proc/self/exe", self));
    char *arguments[] = {EMULATOR self, (char *)argument, NULL};
    pid_t child = 0;
    REQUIRE(posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    size_t size = 0;
    for (ssize_t got; (got = read(ends[0], output + size, capacity - 1 - size)) > 0;) {
        size += (size_t)got;
    }
    output[size] = '\0';
    close(ends[0]);
    return await_child(child);
}

void limit_child_life(void) {
    alarm(CHILD_SECONDS);
}
