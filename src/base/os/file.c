/* POSIX file calls, with interruptions and short transfers dealt with. */
#include "base/os/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

sl_status sl_os_open(const char *path, int *descriptor) {
    int opened = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (opened < 0) {
        return sl_fail_errno(SL_CODE_IO, errno, "cannot be opened");
    }
    struct stat facts = {0};
    if (fstat(opened, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        sl_os_close(opened);
        return sl_fail(SL_CODE_IO, S_ISDIR(facts.st_mode) ? "is a folder, not a file"
                                                          : "is not a regular file");
    }
    *descriptor = opened;
    return SL_OK;
}

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static sl_file_stamp stamp_of(const struct stat *facts) {
    return (sl_file_stamp){.volume = facts->st_dev,
                           .number = facts->st_ino,
                           .size = (uint64_t)facts->st_size,
                           .modified_ns = nanoseconds(facts->st_mtim),
                           .touched_ns = nanoseconds(facts->st_ctim),
                           .links = facts->st_nlink,
                           .mode = facts->st_mode,
                           .owner = facts->st_uid,
                           .group = facts->st_gid};
}

sl_status sl_os_stamp(int descriptor, sl_file_stamp *stamp) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0) {
        return sl_fail_errno(SL_CODE_IO, errno, "cannot be examined");
    }
    *stamp = stamp_of(&facts);
    return SL_OK;
}

bool sl_os_stamp_path(const char *path, sl_file_stamp *stamp) {
    struct stat facts;
    if (stat(path, &facts) != 0) {
        return false;
    }
    *stamp = stamp_of(&facts);
    return true;
}

bool sl_stamps_equal(const sl_file_stamp *a, const sl_file_stamp *b) {
    return a->volume == b->volume && a->number == b->number && a->size == b->size &&
           a->modified_ns == b->modified_ns && a->touched_ns == b->touched_ns;
}

size_t sl_os_present_path(int descriptor, char *path, size_t capacity) {
    char link[32];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, capacity);
    return length > 0 ? (size_t)length : 0;
}

sl_status sl_os_read(int descriptor, uint64_t offset, void *to, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = pread(descriptor, (char *)to + done, bytes - done, (off_t)(offset + done));
        if (got == 0) {
            return sl_fail(SL_CODE_IO, "has become shorter since it was opened");
        }
        if (got < 0 && errno != EINTR) {
            return sl_fail_errno(SL_CODE_IO, errno, "cannot be read");
        }
        done += got > 0 ? (size_t)got : 0;
    }
    return SL_OK;
}

void sl_os_close(int descriptor) {
    (void)close(descriptor);
}

bool sl_os_read_text(const char *path, char *text, size_t capacity) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        return false;
    }
    ssize_t got = read(descriptor, text, capacity - 1);
    sl_os_close(descriptor);
    text[got > 0 ? got : 0] = '\0';
    return got > 0;
}

/* Returns 0 or an errno value. */
static int write_pieces(int descriptor, const sl_bytes *pieces, size_t piece_count) {
    for (size_t i = 0; i < piece_count; i++) {
        for (size_t done = 0; done < pieces[i].size;) {
            ssize_t put =
                write(descriptor, (const char *)pieces[i].data + done, pieces[i].size - done);
            if (put < 0 && errno != EINTR) {
                return errno;
            }
            done += put > 0 ? (size_t)put : 0;
        }
    }
    return 0;
}

sl_status sl_os_create(const char *path, int *descriptor) {
    int opened = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (opened < 0) {
        return sl_fail_errno(SL_CODE_IO, errno, "cannot be written");
    }
    *descriptor = opened;
    return SL_OK;
}

sl_status sl_os_write(int descriptor, const void *from, size_t bytes) {
    int error = write_pieces(descriptor, &(sl_bytes){from, bytes}, 1);
    return error ? sl_fail_errno(SL_CODE_IO, error, "cannot be written") : SL_OK;
}

sl_status sl_os_replace_file(const char *path, const sl_bytes *pieces, size_t piece_count) {
    static atomic_uint serial;
    const char *slash = strrchr(path, '/');
    int folder = slash ? (int)(slash + 1 - path) : 0;
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%.*s.sluice-%ld-%u", folder, path, (long)getpid(),
                 atomic_fetch_add(&serial, 1)) >= (int)sizeof draft) {
        return sl_fail_errno(SL_CODE_IO, ENAMETOOLONG, "cannot be written");
    }
    int descriptor = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        return sl_fail_errno(SL_CODE_IO, errno, "cannot be written");
    }
    int error = write_pieces(descriptor, pieces, piece_count);
    if (close(descriptor) != 0 && !error) {
        error = errno;
    }
    if (!error && rename(draft, path) != 0) {
        error = errno;
    }
    if (error) {
        (void)unlink(draft);
        return sl_fail_errno(SL_CODE_IO, error, "cannot be written");
    }
    return SL_OK;
}
