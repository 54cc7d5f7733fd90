/* Streams, clocks, processes and folders on Linux. */
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "progress.h"

outcome open_streams(void) {
    /* Writes then fail with an error, which is reported, in place of killing the process. */
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGXFSZ, SIG_IGN);
    (void)setvbuf(stderr, NULL, _IOLBF, 0);
    /* Checked first, or the next file opened would become standard output. */
    if (fcntl(STDOUT_FILENO, F_GETFD) < 0) {
        return FAIL(OUTCOME_FAILED, "cannot write to standard output: it is closed");
    }
    return OUTCOME_DONE;
}

outcome close_streams(void) {
    errno = 0;
    bool failed_earlier = ferror(stdout);
    if (fclose(stdout) != 0 || failed_earlier) {
        return FAIL(OUTCOME_FAILED, "cannot write to standard output: %s",
                    strerror(errno ? errno : EIO));
    }
    return OUTCOME_DONE;
}

void trim_variables(void) {
    static const char prefix[] = "SLUICE_";
    for (char **each = environ; *each; each++) {
        char *end = *each + strlen(*each);
        while (strncmp(*each, prefix, strlen(prefix)) == 0 && strchr("\r\n", end[-1])) {
            *--end = '\0';
        }
    }
}

double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* Not getrusage: a child's ru_maxrss starts from its parent's size. */
uint64_t peak_resident_bytes(void) {
    static const char field[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "re");
    if (!status) {
        return 0;
    }
    uint64_t kibibytes = 0;
    char line[256];
    while (kibibytes == 0 && fgets(line, sizeof line, status)) {
        if (strncmp(line, field, strlen(field)) == 0) {
            kibibytes = strtoull(line + strlen(field), NULL, 10);
        }
    }
    (void)fclose(status);
    return kibibytes * 1024;
}

size_t page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

void return_freed_memory(size_t least_bytes) {
#ifdef M_MMAP_THRESHOLD
    /* Setting it at all stops glibc from raising it to the size of the largest block freed. */
    mallopt(M_MMAP_THRESHOLD, (int)least_bytes);
#else
    (void)least_bytes;
#endif
}

void trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

/* Returns 0 or an errno value. */
static int spawn_into(int descriptor, char *const *arguments, pid_t *child) {
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error) {
        return error;
    }
    error = posix_spawn_file_actions_adddup2(&actions, descriptor, STDOUT_FILENO);
    error = error ? error : posix_spawn_file_actions_adddup2(&actions, descriptor, STDERR_FILENO);
    error =
        error ? error : posix_spawn(child, "/proc/self/exe", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Closes `descriptor`. NULL if nothing could be read. */
static char *read_to_end(int descriptor) {
    FILE *stream = fdopen(descriptor, "r");
    char *text = NULL;
    size_t capacity = 0;
    if (!stream || getdelim(&text, &capacity, '\0', stream) < 0) {
        free(text);
        text = NULL;
    }
    (void)(stream ? fclose(stream) : close(descriptor));
    return text;
}

outcome run_again(char *const *arguments, char **printed) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return FAIL(OUTCOME_FAILED, "cannot make a pipe: %s", strerror(errno));
    }
    (void)signal(SIGCHLD, SIG_DFL); /* if it came ignored, the exit status would be lost */
    pid_t child = 0;
    int error = spawn_into(ends[1], arguments, &child);
    (void)close(ends[1]);
    *printed = read_to_end(ends[0]);
    int status = 0;
    if (error || waitpid(child, &status, 0) < 0) {
        return FAIL(OUTCOME_FAILED, "cannot run /proc/self/exe: %s",
                    strerror(error ? error : errno));
    }
    if (*printed && status != 0) {
        progress_hide();
        (void)fputs(*printed, stderr);
    }
    if (!*printed || !WIFEXITED(status)) {
        return FAIL(OUTCOME_FAILED, "`sluice %s` ended early: %s", arguments[1],
                    WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it printed nothing");
    }
    int code = WEXITSTATUS(status);
    return code <= OUTCOME_BUDGET ? (outcome)code : OUTCOME_FAILED;
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

outcome check_trace_path(const char *path) {
    static const char start[] = "{\"otherData\"";
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size == 0) {
        return OUTCOME_DONE;
    }
    char found[sizeof start] = {0};
    FILE *file = fopen(path, "rbe");
    if (file) {
        (void)!fread(found, 1, sizeof found - 1, file);
        (void)fclose(file);
    }
    return strcmp(found, start) == 0
               ? OUTCOME_DONE
               : FAIL(OUTCOME_USAGE, "--trace would write over %s, which is not a trace", path);
}

static bool is_folder(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISDIR(file.st_mode);
}

outcome make_folder(const char *path) {
    char *partial = strdup(path);
    if (!partial) {
        return FAIL_OUT_OF_MEMORY();
    }
    outcome result = OUTCOME_DONE;
    for (size_t end = 1; result == OUTCOME_DONE && end <= strlen(path); end++) {
        if (path[end] != '/' && path[end] != '\0') {
            continue;
        }
        partial[end] = '\0';
        int error = mkdir(partial, 0777) == 0 ? 0 : errno;
        if (error && !is_folder(partial)) {
            result =
                FAIL(OUTCOME_FAILED, "cannot make the folder %s: %s", partial, strerror(error));
        }
        partial[end] = path[end];
    }
    free(partial);
    return result;
}
