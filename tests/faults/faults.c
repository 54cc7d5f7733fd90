/* The linker sends the library's calls here; see --wrap in tests/CMakeLists.txt. */
#include "faults/faults.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/arena.h"

const char *const fault_names[FAULT_KINDS] = {"memory", "arena", "read", "write", "thread"};

static atomic_int armed = FAULT_KINDS;
static atomic_long calls, first, last;
static void (*watch)(void); /* set before any thread starts */
static atomic_long blocks, mapped_bytes, threads;

void fault_arm(fault_kind kind, long nth, bool lasts) {
    calls = 0;
    first = nth;
    last = lasts ? INT32_MAX : nth;
    armed = (int)kind;
}

long fault_disarm(void) {
    armed = FAULT_KINDS;
    return calls;
}

void fault_watch(void (*watcher)(void)) {
    watch = watcher;
}

static bool strikes(fault_kind kind) {
    if (watch && kind != FAULT_ARENA && kind != FAULT_THREAD) {
        watch();
    }
    if (armed != (int)kind) {
        return false;
    }
    long number = ++calls;
    return number >= first && number <= last;
}

holdings fault_holdings(void) {
    holdings now = {blocks, mapped_bytes, threads, 0};
    for (int descriptor = 0; descriptor < 256; descriptor++) {
        now.descriptors += fcntl(descriptor, F_GETFD) >= 0;
    }
    return now;
}

static bool refuses(fault_kind kind, int error) {
    bool fails = strikes(kind);
    errno = fails ? error : errno;
    return fails;
}

// NOLINTBEGIN(*-reserved-identifier,cert-dcl*,*-macro-parentheses): the linker chooses the names
#define WRAP(type, name, ...)        \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t bytes) {
    void *block = refuses(FAULT_MEMORY, ENOMEM) ? NULL : __real_malloc(bytes);
    blocks += block != NULL;
    return block;
}

WRAP(int, posix_memalign, void **block, size_t alignment, size_t bytes) {
    int error = strikes(FAULT_MEMORY) ? ENOMEM : __real_posix_memalign(block, alignment, bytes);
    blocks += error == 0;
    return error;
}

WRAP(void, free, void *block) {
    blocks -= block != NULL;
    __real_free(block);
}

WRAP(void *, mmap64, void *at, size_t bytes, int access, int flags, int file, off_t offset) {
    void *pages = refuses(FAULT_MEMORY, ENOMEM)
                      ? MAP_FAILED
                      : __real_mmap64(at, bytes, access, flags, file, offset);
    mapped_bytes += pages == MAP_FAILED ? 0 : (long)bytes;
    return pages;
}

WRAP(int, munmap, void *pages, size_t bytes) {
    mapped_bytes -= (long)bytes;
    return __real_munmap(pages, bytes);
}

WRAP(sl_status, sl_arena_allocate, sl_arena *arena, size_t count, size_t size, void *pointer) {
    return strikes(FAULT_ARENA) ? sl_status_create(SL_CODE_SYSTEM, "out of memory")
                                : __real_sl_arena_allocate(arena, count, size, pointer);
}

WRAP(ssize_t, pread64, int file, void *to, size_t bytes, off_t offset) {
    return refuses(FAULT_READ, EIO) ? -1 : __real_pread64(file, to, bytes, offset);
}

WRAP(ssize_t, preadv64v2, int file, const struct iovec *to, int count, off_t offset, int flags) {
    return refuses(FAULT_READ, EIO) ? -1 : __real_preadv64v2(file, to, count, offset, flags);
}

WRAP(ssize_t, pwrite64, int file, const void *from, size_t bytes, off_t offset) {
    return refuses(FAULT_WRITE, ENOSPC) ? -1 : __real_pwrite64(file, from, bytes, offset);
}

WRAP(int, fallocate64, int file, int mode, off_t offset, off_t bytes) {
    return refuses(FAULT_WRITE, ENOSPC) ? -1 : __real_fallocate64(file, mode, offset, bytes);
}

/* What is on the disk cannot be seen from here, so the sweep need not wait for it. */
WRAP(int, fsync, int file) {
    (void)file;
    return refuses(FAULT_WRITE, EIO) ? -1 : 0;
}

WRAP(int, rename, const char *from, const char *to) {
    return refuses(FAULT_WRITE, ENOSPC) ? -1 : __real_rename(from, to);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *how, void *(*start)(void *),
     void *argument) {
    int error =
        strikes(FAULT_THREAD) ? EAGAIN : __real_pthread_create(thread, how, start, argument);
    threads += error == 0;
    return error;
}

WRAP(int, pthread_join, pthread_t thread, void **result) {
    threads--;
    return __real_pthread_join(thread, result);
}
// NOLINTEND(*-reserved-identifier,cert-dcl*,*-macro-parentheses)
