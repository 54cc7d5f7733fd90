/* POSIX file calls, with interruptions and short transfers dealt with. */
#include "base/os/file.h"

#include <errno.h>
#include <fcntl.h>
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

sl_status sl_os_create(const char *path, int *descriptor) {
    int opened = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (opened < 0) {
        return sl_fail_errno(SL_CODE_IO, errno, "cannot be written");
    }
    *descriptor = opened;
    return SL_OK;
}

sl_status sl_os_write(int descriptor, const void *from, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t put = write(descriptor, (const char *)from + done, bytes - done);
        if (put < 0 && errno != EINTR) {
            return sl_fail_errno(SL_CODE_IO, errno, "cannot be written");
        }
        done += put > 0 ? (size_t)put : 0;
    }
    return SL_OK;
}

const char *sl_os_anchor_path(const char *path, char *anchored, size_t capacity) {
    if (path[0] == '/' || !getcwd(anchored, capacity)) {
        return path;
    }
    size_t used = strlen(anchored);
    int added = snprintf(anchored + used, capacity - used, "/%s", path);
    return (size_t)added < capacity - used ? anchored : path;
}
