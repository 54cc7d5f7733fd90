/* O_DIRECT, advice to the page cache, and Linux's native asynchronous reads. Those need no thread,
 * which would have to wait for a CPU while every one computes, and containers allow them. */
#include "base/os/direct.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/numbers.h"

/* The kernel cuts one piece of advice down to the device's largest read, which is seldom less. */
#define ADVICE_BYTES (512 * SL_KIB)

enum {
    STAGE_BYTES = 4 * SL_DISK_BLOCK /* on the stack; takes most rows of a table in one read */
};

static int open_if_same(const char *path, int descriptor) {
    int opened = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_DIRECT);
    if (opened < 0) {
        return -1;
    }
    sl_file_stamp old = {0};
    sl_file_stamp new = {0};
    sl_status status = sl_os_stamp(descriptor, &old);
    status = status ? status : sl_os_stamp(opened, &new);
    /* Some file systems take the flag and then refuse the reads, or want larger blocks. */
    _Alignas(SL_DISK_BLOCK) char block[SL_DISK_BLOCK];
    bool works = !status &&
                 old.volume == new.volume &&old.number ==
                     new.number &&fcntl(opened, F_SETFL, O_DIRECT) == 0 &&
                 pread(opened, block, sizeof block, 0) >= 0;
    sl_status_release(status);
    if (!works) {
        sl_os_close(opened);
    }
    return works ? opened : -1;
}

int sl_os_open_direct(int descriptor, const char *path) {
    char link[32];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    int opened = open_if_same(link, descriptor);
    return opened >= 0 ? opened : open_if_same(path, descriptor);
}

/* Reads the blocks around the start of a range into `blocks`, and moves its part of them to `to`.
 */
static sl_status read_through(int descriptor, uint64_t offset, char *to, size_t bytes, char *blocks,
                              size_t room, size_t *moved) {
    size_t lead = offset % SL_DISK_BLOCK;
    size_t wanted = sl_size_min(room, sl_round_up(lead + bytes, SL_DISK_BLOCK));
    ssize_t got = 0;
    do {
        got = pread(descriptor, blocks, wanted, (off_t)(offset - lead));
    } while (got < 0 && errno == EINTR);
    if (got < 0) {
        return sl_fail_errno(SL_CODE_IO, errno, "cannot be read");
    }
    if ((size_t)got <= lead) {
        return sl_fail(SL_CODE_IO, "has become shorter since it was opened");
    }
    *moved = sl_size_min((size_t)got - lead, bytes);
    memmove(to, blocks + lead, *moved);
    return SL_OK;
}

/* Most of a long range goes through the whole blocks that lie inside its own destination. */
sl_status sl_os_read_direct(int descriptor, uint64_t offset, void *to, size_t bytes) {
    _Alignas(SL_DISK_BLOCK) char stage[STAGE_BYTES];
    for (size_t done = 0, moved = 0; done < bytes; done += moved) {
        char *next = (char *)to + done;
        size_t left = bytes - done;
        size_t gap = -(uintptr_t)next % SL_DISK_BLOCK;
        size_t room = left > gap ? (left - gap) / SL_DISK_BLOCK * SL_DISK_BLOCK : 0;
        bool in_place = room > sizeof stage;
        SL_TRY(read_through(descriptor, offset + done, next, left, in_place ? next + gap : stage,
                            in_place ? room : sizeof stage, &moved));
    }
    return SL_OK;
}

sl_presence sl_os_find_in_cache(int descriptor, uint64_t offset) {
    char byte = 0;
    if (preadv2(descriptor, &(struct iovec){&byte, 1}, 1, (off_t)offset, RWF_NOWAIT) > 0) {
        return SL_PRESENT;
    }
    return errno == EAGAIN ? SL_ABSENT : SL_PRESENCE_UNKNOWN;
}

void sl_os_load_into_cache(int descriptor, uint64_t offset, uint64_t bytes) {
    for (uint64_t done = 0; done < bytes; done += ADVICE_BYTES) {
        (void)posix_fadvise(descriptor, (off_t)(offset + done),
                            (off_t)sl_size_min(bytes - done, ADVICE_BYTES), POSIX_FADV_WILLNEED);
    }
}

void sl_os_share_with_children(void *pages, size_t bytes, bool shares) {
    (void)madvise(pages, bytes, shares ? MADV_DOFORK : MADV_DONTFORK);
}

bool sl_os_queue_create(sl_disk_queue *queue) {
    aio_context_t context = 0;
    if (syscall(SYS_io_setup, (long)SL_DISK_QUEUE_LENGTH, &context) != 0) {
        return false;
    }
    *queue = context;
    return true;
}

void sl_os_queue_destroy(sl_disk_queue queue) {
    (void)syscall(SYS_io_destroy, queue);
}

void sl_os_queue_start(sl_disk_queue queue, sl_disk_read *const *reads, size_t count) {
    struct iocb blocks[SL_DISK_QUEUE_LENGTH];
    struct iocb *list[SL_DISK_QUEUE_LENGTH];
    for (size_t i = 0; i < count; i++) {
        blocks[i] = (struct iocb){.aio_data = (uintptr_t)reads[i],
                                  .aio_lio_opcode = IOCB_CMD_PREAD,
                                  .aio_fildes = (uint32_t)reads[i]->descriptor,
                                  .aio_buf = (uintptr_t)reads[i]->to,
                                  .aio_nbytes = reads[i]->bytes,
                                  .aio_offset = (int64_t)reads[i]->offset};
        list[i] = &blocks[i];
    }
    long started = count ? syscall(SYS_io_submit, queue, (long)count, list) : 0;
    for (size_t i = 0; i < count; i++) {
        reads[i]->pending = (long)i < started;
        reads[i]->got = 0;
    }
}

/* With a queue of our own and a buffer of our own, the call fails only by being interrupted. */
void sl_os_queue_await(sl_disk_queue queue, const sl_disk_read *read) {
    while (read->pending) {
        struct io_event events[SL_DISK_QUEUE_LENGTH];
        long count =
            syscall(SYS_io_getevents, queue, 1L, (long)SL_DISK_QUEUE_LENGTH, events, (void *)NULL);
        for (long i = 0; i < count; i++) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            sl_disk_read *ended = (sl_disk_read *)(uintptr_t)events[i].data;
            ended->pending = false;
            ended->got = (size_t)sl_max(events[i].res, 0);
        }
    }
}
