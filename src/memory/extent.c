/* Reads and writes a range of a file, keeping few of its pages dirty. */
#include "memory/extent.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/allocator.h"
#include "base/numbers.h"
#include "base/os/disk.h"
#include "base/os/file.h"

/* A container's limit counts dirty pages, and cannot reclaim them. One window fills while the one
 * before is on its way to the disk; it is long enough to keep a fast disk busy. */
#define WINDOW_BYTES (4 * SL_MIB)

/* The most that one thread brings into the page cache before it looks behind it. */
#define PIECE_BYTES SL_MIB

#define PAGE_BYTES (4 * SL_KIB)

sl_status sl_extent_set_name(sl_extent *extent, const char *prefix, const char *path) {
    size_t size = strlen(prefix) + strlen(path) + 1;
    SL_TRY(sl_allocate(sl_system_allocator(), size, (void *)&extent->name));
    (void)snprintf(extent->name, size, "%s%s", prefix, path);
    return SL_OK;
}

sl_status sl_extent_read(const sl_extent *extent, uint64_t at, void *to, size_t bytes) {
    assert(at <= extent->bytes && bytes <= extent->bytes - at);
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        size_t part = sl_size_min(bytes - done, PIECE_BYTES);
        uint64_t offset = extent->offset + at + done;
        sl_status status = sl_os_read(extent->descriptor, offset, (char *)to + done, part);
        if (status) {
            return sl_status_within(status, "%s", extent->name);
        }
        if (extent->direct) {
            sl_os_forget_pages(extent->descriptor, offset, part);
        }
    }
    return SL_OK;
}

/* Writes come in any order, so the whole file is flushed, by whichever thread fills a window. */
static sl_status write_piece(sl_extent *extent, uint64_t offset, const void *from, size_t bytes) {
    SL_TRY(sl_os_write_at(extent->descriptor, offset, from, bytes));
    uint64_t pages = sl_round_up(bytes, PAGE_BYTES);
    uint64_t before = atomic_fetch_add_explicit(&extent->dirtied, pages, memory_order_relaxed);
    if (before / WINDOW_BYTES != (before + pages) / WINDOW_BYTES) {
        SL_TRY(sl_os_write_behind(extent->descriptor));
        if (extent->direct) {
            sl_os_forget_pages(extent->descriptor, 0, 0);
        }
    }
    return SL_OK;
}

sl_status sl_extent_blame(const sl_extent *extent, sl_status status) {
    status = sl_status_within(status, "%s", extent->name);
    return extent->remedy ? sl_status_advise(status, extent->remedy) : status;
}

sl_status sl_extent_write(sl_extent *extent, uint64_t at, const void *from, size_t bytes) {
    assert(at <= extent->bytes && bytes <= extent->bytes - at);
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        size_t part = sl_size_min(bytes - done, PIECE_BYTES);
        SL_TRY(sl_extent_blame(extent, write_piece(extent, extent->offset + at + done,
                                                   (const char *)from + done, part)));
    }
    if (extent->bytes_written) {
        atomic_fetch_add_explicit(extent->bytes_written, bytes, memory_order_relaxed);
    }
    return SL_OK;
}

void sl_extent_close(sl_extent *extent) {
    if (extent->name) {
        sl_os_close(extent->descriptor);
        sl_release(sl_system_allocator(), extent->name, strlen(extent->name) + 1);
        extent->name = NULL;
    }
}
