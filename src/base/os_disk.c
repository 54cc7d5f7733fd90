/* Linux's calls for temporary files, disk space and the page cache. */
#include "base/os_disk.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/numbers.h"

const char *sl_os_temporary_folder(size_t index) {
    const char *chosen = getenv("TMPDIR");
    const char *folders[] = {chosen, "/var/tmp", "/tmp", "."};
    index += !chosen || !chosen[0];
    return index < SL_COUNT_OF(folders) ? folders[index] : NULL;
}

/* For file systems without O_TMPFILE. Returns as open does. */
static int create_and_unlink(const char *folder) {
    char name[PATH_MAX];
    if (snprintf(name, sizeof name, "%s/.sluice-XXXXXX", folder) >= (int)sizeof name) {
        errno = ENAMETOOLONG;
        return -1;
    }
    int descriptor = mkostemp(name, O_CLOEXEC);
    if (descriptor >= 0) {
        (void)unlink(name);
    }
    return descriptor;
}

sl_status sl_os_create_nameless(const char *folder, int *descriptor) {
    int opened = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (opened < 0 && (errno == EOPNOTSUPP || errno == EISDIR || errno == EINVAL)) {
        opened = create_and_unlink(folder);
    }
    if (opened < 0) {
        return sl_fail_errno(SL_CODE_IO, errno, "cannot be made");
    }
    *descriptor = opened;
    return SL_OK;
}

/* An overlay hides the type of its writable layer, and the layer's path may be out of sight, but it
 * passes requests on. Disk file systems can say where a file's blocks are; tmpfs cannot. Nor can
 * ZFS, which unlike tmpfs has blocks larger than a page. */
static bool overlays_memory(int descriptor, const struct statfs *facts) {
    struct fiemap map = {.fm_length = 1};
    return ioctl(descriptor, FS_IOC_FIEMAP, &map) != 0 && errno == EOPNOTSUPP &&
           facts->f_bsize == sysconf(_SC_PAGESIZE);
}

bool sl_os_is_in_memory(int descriptor) {
    struct statfs facts;
    if (fstatfs(descriptor, &facts) != 0) {
        return false;
    }
    switch ((uint32_t)facts.f_type) {
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
    case HUGETLBFS_MAGIC: return true;
    case OVERLAYFS_SUPER_MAGIC: return overlays_memory(descriptor, &facts);
    default: return false;
    }
}

/* The kernel would send SIGXFSZ, which ends the process. */
static sl_status check_size_limit(uint64_t end) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && end > limit.rlim_cur) {
        return sl_fail(SL_CODE_IO,
                       "cannot be written: this process may not make a file of over %" PRIu64
                       " bytes (ulimit -f)",
                       (uint64_t)limit.rlim_cur);
    }
    return SL_OK;
}

static sl_status write_failure(int number) {
    return sl_fail_errno(SL_CODE_IO, number, "cannot be written");
}

/* A hopeless fallocate would fill the disk, for other programs too, before it failed. A file
 * system that reports no blocks has no fixed size. */
static bool may_fit(int descriptor, uint64_t bytes) {
    struct statfs facts;
    return fstatfs(descriptor, &facts) != 0 || facts.f_blocks == 0 || facts.f_frsize <= 0 ||
           bytes / (uint64_t)facts.f_frsize <= facts.f_bfree;
}

sl_status sl_os_reserve(int descriptor, uint64_t bytes) {
    SL_TRY(check_size_limit(bytes));
    if (!may_fit(descriptor, bytes)) {
        return write_failure(ENOSPC);
    }
    while (bytes && fallocate(descriptor, 0, 0, (off_t)bytes) != 0) {
        if (errno == EOPNOTSUPP || errno == ENOSYS) {
            return ftruncate(descriptor, (off_t)bytes) == 0 ? SL_OK : write_failure(errno);
        }
        if (errno != EINTR) {
            return write_failure(errno);
        }
    }
    return SL_OK;
}

sl_status sl_os_write_at(int descriptor, uint64_t offset, const void *from, size_t bytes) {
    SL_TRY(check_size_limit(offset + bytes));
    for (size_t done = 0; done < bytes;) {
        ssize_t put =
            pwrite(descriptor, (const char *)from + done, bytes - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR) {
            return write_failure(errno);
        }
        done += put > 0 ? (size_t)put : 0;
    }
    return SL_OK;
}

sl_status sl_os_write_behind(int descriptor) {
    int result =
        sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
    /* Other errors mean that the call is not on offer, as in some sandboxes. */
    bool lost = result != 0 && (errno == EIO || errno == ENOSPC || errno == EDQUOT);
    return lost ? write_failure(errno) : SL_OK;
}

void sl_os_forget_pages(int descriptor, uint64_t offset, uint64_t bytes) {
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE); /* the kernel keeps partly covered pages */
    uint64_t start = bytes ? offset - offset % page : 0;
    uint64_t end = bytes ? sl_round_up(offset + bytes, page) : 0;
    (void)posix_fadvise(descriptor, (off_t)start, (off_t)(end - start), POSIX_FADV_DONTNEED);
}

void sl_os_forgo_read_ahead(int descriptor) {
    (void)posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
}

sl_status sl_os_begin_draft(const char *path, sl_file_draft *draft) {
    static atomic_uint serial;
    const char *slash = strrchr(path, '/');
    int folder = slash ? (int)(slash + 1 - path) : 0;
    if (snprintf(draft->name, sizeof draft->name, "%.*s.sluice-%ld-%u", folder, path,
                 (long)getpid(), atomic_fetch_add(&serial, 1)) >= (int)sizeof draft->name) {
        return write_failure(ENAMETOOLONG);
    }
    draft->path = path;
    draft->descriptor = open(draft->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return draft->descriptor < 0 ? write_failure(errno) : SL_OK;
}

sl_status sl_os_end_draft(sl_file_draft *draft, sl_status status) {
    if (close(draft->descriptor) != 0 && !status) {
        status = write_failure(errno);
    }
    if (!status && rename(draft->name, draft->path) != 0) {
        status = write_failure(errno);
    }
    if (status) {
        (void)unlink(draft->name);
    }
    return status;
}

/* A link cannot replace a file, so it takes the place of a draft. That also shows what permissions
 * are ordinary there: the umask cannot be read without changing it. */
bool sl_os_give_name(int descriptor, const char *path) {
    sl_file_draft draft;
    sl_status status = sl_os_begin_draft(path, &draft);
    if (status) {
        sl_status_release(status);
        return false;
    }
    char source[32];
    (void)snprintf(source, sizeof source, "/proc/self/fd/%d", descriptor);
    struct stat ordinary;
    bool named = fstat(draft.descriptor, &ordinary) == 0 && unlink(draft.name) == 0 &&
                 linkat(AT_FDCWD, source, AT_FDCWD, draft.name, AT_SYMLINK_FOLLOW) == 0 &&
                 fchmod(descriptor, ordinary.st_mode & ACCESSPERMS) == 0 &&
                 rename(draft.name, path) == 0;
    (void)close(draft.descriptor);
    if (!named) {
        (void)unlink(draft.name);
    }
    return named;
}
