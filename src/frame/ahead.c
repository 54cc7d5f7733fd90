/* Chooses how a frame's files are read, and keeps the disk ahead of its steps. */
#include "frame/ahead.h"

/* About 10 milliseconds of a fast disk: longer than most steps, which ask for nothing meanwhile. */
#define COLD_LEAD (32 * SL_MIB)

/* The page cache is sampled once for every so many bytes. The kernel's own read-ahead serves less.
 */
#define BYTES_PER_PROBE (4 * SL_MIB)

enum {
    MOST_PROBES = 8
};

/* Where a weight is in a file that has to be read. Empty if it is resident, or needs no file. */
static sl_span missing_span(const sl_storage *storage) {
    bool is_needed = storage->span.bytes > 0 && !sl_storage_is_resident(storage);
    return is_needed ? storage->span : (sl_span){0};
}

/* Probes evenly spaced points of the `total` bytes that are missing, until one is not present. */
static sl_presence probe(const sl_intake *intake, uint64_t total) {
    uint64_t interval = sl_size_max(total / MOST_PROBES, BYTES_PER_PROBE);
    uint64_t point = interval / 2;
    sl_presence found = SL_PRESENT;
    for (size_t i = 0; found == SL_PRESENT && i < intake->storages.count; i++) {
        sl_span span = missing_span(intake->storages.items[i]);
        for (; found == SL_PRESENT && point < span.bytes; point += interval) {
            found = sl_os_find_in_cache(span.file->descriptor, span.offset + point);
        }
        point -= span.bytes;
    }
    return found;
}

static sl_route choose(const sl_intake *intake, const sl_reader *reader, size_t own_bytes) {
    uint64_t total = 0;
    bool has_left = reader->direct;
    for (size_t i = 0; i < intake->storages.count; i++) {
        sl_span span = missing_span(intake->storages.items[i]);
        total += span.bytes;
        has_left = has_left || (span.bytes > 0 && sl_file_has_left_cache(span.file));
    }
    if (has_left) {
        return SL_ROUTE_DIRECT;
    }
    sl_presence found = probe(intake, total);
    size_t room = reader->host_room - sl_size_min(own_bytes, reader->host_room);
    if (found != SL_PRESENT && reader->host_room != SIZE_MAX && total > room) {
        return SL_ROUTE_DIRECT;
    }
    return found == SL_ABSENT ? SL_ROUTE_COLD : SL_ROUTE_CACHED;
}

sl_route sl_ahead_choose(const sl_plan *plan, const sl_reader *reader, size_t own_bytes) {
    const sl_intake *intake = &plan->intake;
    sl_route route = choose(intake, reader, own_bytes);
    for (size_t i = 0; route == SL_ROUTE_DIRECT && i < intake->files.count; i++) {
        sl_file_leave_cache(intake->files.items[i]);
    }
    return route;
}

/* Returns how many of the span's bytes have been dealt with. */
static uint64_t ask_for(sl_ahead *ahead, sl_span span) {
    if (ahead->route == SL_ROUTE_DIRECT) {
        return sl_file_direct(span.file) < 0 ? span.bytes : sl_ring_add(ahead->ring, span);
    }
    uint64_t bytes = sl_size_min(span.bytes, COLD_LEAD - ahead->lead);
    sl_os_load_into_cache(span.file->descriptor, span.offset, bytes);
    ahead->lead += bytes;
    return bytes;
}

/* Goes on with the weight at the bookmark. False if there was no room for all of it. */
static bool ask_for_weight(sl_ahead *ahead, const sl_storage *storage) {
    sl_span span = missing_span(storage);
    uint64_t end = span.offset + span.bytes;
    uint64_t start = sl_size_max(span.offset, ahead->next.offset);
    if (start >= end) {
        return true;
    }
    ahead->next.offset = start + ask_for(ahead, (sl_span){span.file, start, end - start});
    return ahead->next.offset == end;
}

static bool is_past(sl_bookmark mark, sl_bookmark last) {
    return mark.step > last.step || (mark.step == last.step && mark.use > last.use);
}

static void advance_through(sl_ahead *ahead, sl_bookmark last) {
    sl_bookmark *next = &ahead->next;
    while (next->step < ahead->plan->step_count && !is_past(*next, last)) {
        const sl_step *step = &ahead->plan->steps[next->step];
        if (step->kind != SL_STEP_COMPUTE || next->use == step->compute->weight_count) {
            *next = (sl_bookmark){.step = next->step + 1};
        } else if (ask_for_weight(ahead, step->compute->weights[next->use].storage)) {
            *next = (sl_bookmark){.step = next->step, .use = next->use + 1};
        } else {
            return;
        }
    }
}

void sl_ahead_advance(sl_ahead *ahead) {
    advance_through(ahead, (sl_bookmark){.step = SIZE_MAX});
}

static void advance_from(sl_ahead *ahead, sl_bookmark at, bool in_bands) {
    advance_through(ahead, in_bands ? at : (sl_bookmark){.step = SIZE_MAX});
}

/* A span is missing from the ring if its weight was resident when the bookmark passed, or if the
 * steps have left the plan's order. Reading then starts again from here. */
void sl_ahead_await(sl_ahead *ahead, sl_bookmark at, sl_span span, bool in_bands) {
    if (!ahead->ring || span.bytes == 0 || sl_file_direct(span.file) < 0) {
        return;
    }
    if (!sl_ring_skip_to(ahead->ring, span)) {
        ahead->next = at;
        ahead->next.offset = span.offset;
    }
    advance_from(ahead, at, in_bands);
    sl_ring_hold(ahead->ring, span);
}

void sl_ahead_consume(sl_ahead *ahead, sl_bookmark at, sl_span span, bool in_bands) {
    if (ahead->ring) {
        sl_ring_consume(ahead->ring, span);
    }
    ahead->lead -= sl_size_min(span.bytes, ahead->lead);
    advance_from(ahead, at, in_bands && ahead->ring);
}
