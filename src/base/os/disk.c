/* Linux's calls for temporary files, disk space and the page cache. */
#include "base/os/disk.h"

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

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

/* Returns as open does. */
static int open_folder_of(const char *path, int flags) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path) >= (int)sizeof folder) {
        errno = ENAMETOOLONG;
        return -1;
    }
    return open(folder, flags | O_CLOEXEC, 0666);
}

typedef struct descriptor_path {
    char text[32];
} descriptor_path;

static descriptor_path path_of(int descriptor) {
    descriptor_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
    return path;
}

static bool link_as(int descriptor, const char *name) {
    return linkat(AT_FDCWD, path_of(descriptor).text, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
}

static bool claim_name(sl_file_draft *draft) {
    if (draft->descriptor >= 0) {
        return link_as(draft->descriptor, draft->name);
    }
    draft->descriptor = open(draft->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return draft->descriptor >= 0;
}

/* Makes the file too, if there is none yet. A name may have been left by a process that was killed,
 * and in a container the next one has the same number. */
static sl_status name_draft(sl_file_draft *draft) {
    static atomic_uint serial;
    int error = EEXIST;
    while (error == EEXIST) {
        if (snprintf(draft->name, sizeof draft->name, "%.*s.sluice-%ld-%u",
                     folder_length(draft->path), draft->path, (long)getpid(),
                     atomic_fetch_add(&serial, 1)) >= (int)sizeof draft->name) {
            error = ENAMETOOLONG;
        } else if (claim_name(draft)) {
            return SL_OK;
        } else {
            error = errno;
        }
    }
    draft->name[0] = '\0';
    return write_failure(error);
}

static void keep_permissions(const sl_file_draft *draft) {
    struct stat old;
    if (stat(draft->path, &old) == 0 && S_ISREG(old.st_mode)) {
        (void)fchmod(draft->descriptor,
                     old.st_mode & ACCESSPERMS); /* some file systems have none */
    }
}

sl_status sl_os_begin_draft(const char *path, sl_file_draft *draft) {
    *draft = (sl_file_draft){.path = path, .descriptor = -1};
    SL_TRY(name_draft(draft));
    keep_permissions(draft);
    return SL_OK;
}

/* Leaves no descriptor unless the file can be given a name later. */
static void try_nameless(sl_file_draft *draft) {
    draft->descriptor = open_folder_of(draft->path, O_TMPFILE | O_WRONLY);
    if (draft->descriptor >= 0 && access(path_of(draft->descriptor).text, F_OK) != 0) {
        (void)close(draft->descriptor);
        draft->descriptor = -1;
    }
}

sl_status sl_os_begin_durable_draft(const char *path, sl_file_draft *draft) {
    struct stat old;
    bool replaces = stat(path, &old) == 0;
    if (!replaces && (errno != ENOENT || !path[0])) {
        return write_failure(errno);
    }
    if (replaces && !S_ISREG(old.st_mode)) {
        return sl_fail(SL_CODE_IO,
                       S_ISDIR(old.st_mode) ? "is a folder, not a file" : "is not a regular file");
    }
    *draft = (sl_file_draft){.path = path, .is_durable = true};
    try_nameless(draft);
    SL_TRY(draft->descriptor < 0 ? name_draft(draft) : SL_OK);
    keep_permissions(draft);
    return SL_OK;
}

sl_status sl_os_sync(int descriptor) {
    return fsync(descriptor) == 0 || errno == EINVAL ? SL_OK : write_failure(errno);
}

/* The file is in place by now, so there is no failure to report. */
static void sync_folder_of(const char *path) {
    int folder = open_folder_of(path, O_RDONLY | O_DIRECTORY);
    if (folder >= 0) {
        (void)fsync(folder);
        (void)close(folder);
    }
}

sl_status sl_os_end_draft(sl_file_draft *draft, sl_status status) {
    status = status || !draft->is_durable ? status : sl_os_sync(draft->descriptor);
    status = status || draft->name[0] ? status : name_draft(draft);
    if (close(draft->descriptor) != 0 && !status) {
        status = write_failure(errno);
    }
    if (!status && rename(draft->name, draft->path) != 0) {
        status = write_failure(errno);
    }
    if (status && draft->name[0]) {
        sl_os_remove(draft->name);
    }
    if (!status && draft->is_durable) {
        sync_folder_of(draft->path);
    }
    return status;
}

void sl_os_remove(const char *path) {
    (void)unlink(path);
}

/* A link cannot replace a file, so it takes the place of a draft. That also shows what permissions
 * are due there: the umask cannot be read without changing it. */
bool sl_os_give_name(int descriptor, const char *path) {
    sl_file_draft draft;
    sl_status status = sl_os_begin_draft(path, &draft);
    if (status) {
        sl_status_release(status);
        return false;
    }
    struct stat ordinary;
    bool named = fstat(draft.descriptor, &ordinary) == 0 && unlink(draft.name) == 0 &&
                 link_as(descriptor, draft.name) &&
                 fchmod(descriptor, ordinary.st_mode & ACCESSPERMS) == 0 &&
                 rename(draft.name, path) == 0;
    (void)close(draft.descriptor);
    if (!named) {
        (void)unlink(draft.name);
    }
    return named;
}
