/* Reads with pread, so that memory is counted exactly and a changed file is an error, not SIGBUS.
 */
#include "memory/file.h"

#include <string.h>

sl_status sl_file_open(sl_file *file, const char *path, atomic_uint_least64_t *bytes_read) {
    sl_file opened = {.path = path, .bytes_read = bytes_read};
    SL_TRY(sl_status_within(sl_os_open(path, &opened.descriptor), "%s", path));
    sl_status status = sl_os_stamp(opened.descriptor, &opened.stamp);
    if (status) {
        sl_file_close(&opened);
        return sl_status_within(status, "%s", path);
    }
    *file = opened;
    return SL_OK;
}

void sl_file_wrap(sl_file *file, const char *name, const void *bytes, size_t byte_count) {
    *file = (sl_file){.path = name, .descriptor = -1, .memory = bytes, .stamp.size = byte_count};
}

void sl_file_close(sl_file *file) {
    if (file->descriptor >= 0) {
        sl_os_close(file->descriptor);
        file->descriptor = -1;
    }
}

sl_status sl_file_read(const sl_file *file, uint64_t offset, void *to, size_t bytes) {
    if (offset > file->stamp.size || bytes > file->stamp.size - offset) {
        return sl_fail(SL_CODE_FORMAT, "%s: is truncated: data lies past its end", file->path);
    }
    if (bytes == 0) {
        return SL_OK;
    }
    if (file->memory) {
        memcpy(to, file->memory + offset, bytes);
        return SL_OK;
    }
    if (file->bytes_read) {
        atomic_fetch_add_explicit(file->bytes_read, bytes, memory_order_relaxed);
    }
    return sl_status_within(sl_os_read(file->descriptor, offset, to, bytes), "%s", file->path);
}

sl_status sl_file_verify(const sl_file *file) {
    if (file->descriptor < 0) {
        return SL_OK;
    }
    sl_file_stamp now;
    SL_TRY(sl_status_within(sl_os_stamp(file->descriptor, &now), "%s", file->path));
    if (!sl_stamps_equal(&now, &file->stamp)) {
        return sl_fail(SL_CODE_IO, "%s: has changed since it was loaded; load it again",
                       file->path);
    }
    return SL_OK;
}
