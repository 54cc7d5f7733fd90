/* Streams, clocks and folders on Linux. */
#include "system.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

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

void return_freed_memory(void) {
#ifdef M_MMAP_THRESHOLD
    /* Setting it at all stops glibc from raising it to the size of the largest block freed. */
    mallopt(M_MMAP_THRESHOLD, 64 * 1024);
#endif
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

uint64_t file_bytes(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) ? (uint64_t)file.st_size : 0;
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
