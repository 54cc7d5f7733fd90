/* Reads with pread, so that memory is counted exactly and a changed file is an error, not SIGBUS.
 */
#include "memory/file.h"

#include <limits.h>
#include <string.h>

#include "base/numbers.h"
#include "base/os/direct.h"
#include "base/os/disk.h"

/* Enough to tell one set of weights from another, for about a millisecond of a cold disk's time. */
enum {
    SAMPLES = 8,
    SAMPLE_BYTES = 256
};

/* A direct read waits for the disk, so many short ones are better made through the page cache,
 * where they can all be asked for first. */
#define SHORT_READ (32 * SL_KIB)

static struct sl_file_state *state_of(const sl_file *file) {
    return (struct sl_file_state *)&file->state;
}

static sl_status read_uncounted(const sl_file *file, uint64_t offset, void *to, size_t bytes) {
    int direct = sl_file_direct(file);
    if (direct >= 0 && bytes > SHORT_READ) {
        return sl_os_read_direct(direct, offset, to, bytes);
    }
    sl_status status = sl_os_read(file->descriptor, offset, to, bytes);
    if (sl_file_has_left_cache(file)) {
        sl_os_forget_pages(file->descriptor, offset, bytes);
    }
    return status;
}

/* FNV-1a, without its starting value. */
static uint64_t digest(uint64_t sum, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        // NOLINTNEXTLINE(*UndefinedBinaryOperatorResult): it cannot follow the bytes of a word
        sum = (sum ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    }
    return sum;
}

static sl_status take_sample(const sl_file *file, uint64_t *sample) {
    unsigned char bytes[SAMPLE_BYTES];
    size_t count = sl_size_min(file->stamp.size, sizeof bytes);
    uint64_t step = (file->stamp.size - count) / SAMPLES;
    *sample = 0;
    for (uint64_t i = 1; count > 0 && i <= SAMPLES; i++) {
        SL_TRY(read_uncounted(file, i * step, bytes, count));
        *sample = digest(*sample, bytes, count);
    }
    return SL_OK;
}

static uint64_t standing_of(const sl_file *file, const sl_file_stamp *stamp) {
    char path[PATH_MAX];
    size_t length = sl_os_present_path(file->descriptor, path, sizeof path);
    uint64_t facts[] = {stamp->links, stamp->mode, stamp->owner, stamp->group};
    return digest(digest(0, facts, sizeof facts), path, length);
}

sl_status sl_file_examine(sl_file *file) {
    SL_TRY(sl_os_stamp(file->descriptor, &file->stamp));
    atomic_init(&file->state.touched_ns, file->stamp.touched_ns);
    atomic_init(&file->state.standing, standing_of(file, &file->stamp));
    return take_sample(file, &file->sample);
}

sl_status sl_file_open(sl_file *file, const char *path, atomic_uint_least64_t *bytes_read) {
    sl_file opened = {.path = path, .bytes_read = bytes_read, .state.direct = -1};
    SL_TRY(sl_status_within(sl_os_open(path, &opened.descriptor), "%s", path));
    sl_status status = sl_file_examine(&opened);
    if (status) {
        sl_file_close(&opened);
        return sl_status_within(status, "%s", path);
    }
    *file = opened;
    return SL_OK;
}

void sl_file_wrap(sl_file *file, const char *name, const void *bytes, size_t byte_count) {
    *file = (sl_file){.path = name,
                      .descriptor = -1,
                      .memory = bytes,
                      .stamp.size = byte_count,
                      .state.direct = -1};
}

void sl_file_close(sl_file *file) {
    if (file->descriptor < 0) {
        return;
    }
    int direct = atomic_exchange(&file->state.direct, -1);
    if (direct >= 0) {
        sl_os_close(direct);
    }
    sl_os_close(file->descriptor);
    file->descriptor = -1;
}

void sl_file_count_read(const sl_file *file, uint64_t bytes) {
    if (file->bytes_read) {
        atomic_fetch_add_explicit(file->bytes_read, bytes, memory_order_relaxed);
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
    sl_file_count_read(file, bytes);
    return sl_status_within(read_uncounted(file, offset, to, bytes), "%s", file->path);
}

void sl_file_expect(sl_span span) {
    if (span.bytes > 0 && span.bytes <= SHORT_READ) {
        sl_os_load_into_cache(span.file->descriptor, span.offset, span.bytes);
    }
}

/* A writer can put the modification time back, but not the time of the last touch. That also moves
 * when a file is renamed, linked, unlinked or given another mode, so a touch is excused if one of
 * those has happened since the last, and the sample still holds. */
static sl_status check_touch(const sl_file *file, const sl_file_stamp *now, bool *harmless) {
    struct sl_file_state *state = state_of(file);
    uint64_t old_standing = atomic_load(&state->standing); /* first, since it is stored last */
    *harmless = now->touched_ns == atomic_load(&state->touched_ns);
    if (*harmless) {
        return SL_OK;
    }
    uint64_t standing = standing_of(file, now);
    uint64_t sample = 0;
    SL_TRY(take_sample(file, &sample));
    *harmless = standing != old_standing && sample == file->sample;
    if (*harmless) {
        atomic_store(&state->touched_ns, now->touched_ns);
        atomic_store(&state->standing, standing);
    }
    return SL_OK;
}

static sl_status look_for_change(const sl_file *file) {
    sl_file_stamp now;
    SL_TRY(sl_os_stamp(file->descriptor, &now));
    bool same = now.size == file->stamp.size && now.modified_ns == file->stamp.modified_ns;
    if (same) {
        SL_TRY(check_touch(file, &now, &same));
    }
    if (!same) {
        atomic_store(&state_of(file)->changed, true);
    }
    return SL_OK;
}

sl_status sl_file_verify(const sl_file *file) {
    if (file->descriptor < 0) {
        return SL_OK;
    }
    SL_TRY(sl_status_within(look_for_change(file), "%s", file->path));
    if (atomic_load(&state_of(file)->changed)) {
        return sl_fail(SL_CODE_IO, "%s: has changed since it was loaded; load it again",
                       file->path);
    }
    return SL_OK;
}

void sl_file_leave_cache(const sl_file *file) {
    struct sl_file_state *state = state_of(file);
    if (file->descriptor < 0 || sl_file_has_left_cache(file) ||
        atomic_exchange(&state->uncached, true)) {
        return;
    }
    sl_os_forgo_read_ahead(file->descriptor);
    atomic_store(&state->direct, sl_os_open_direct(file->descriptor, file->path));
    sl_os_forget_pages(file->descriptor, 0, file->stamp.size);
}

bool sl_file_has_left_cache(const sl_file *file) {
    return atomic_load(&state_of(file)->uncached);
}

int sl_file_direct(const sl_file *file) {
    return atomic_load(&state_of(file)->direct);
}

sl_status sl_file_blame(const char *path, sl_status status) {
    const char *message = sl_status_message(status);
    size_t length = strlen(path);
    bool named = strncmp(message, path, length) == 0 && message[length] == ':';
    return named ? status : sl_status_within(status, "%s", path);
}
