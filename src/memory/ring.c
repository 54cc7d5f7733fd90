/* A queue of direct reads over a circle of memory. */
#include "memory/ring.h"

#include <string.h>

#include "base/os/machine.h"

/* Disks are at full speed with reads of this size, and each read costs an interrupt. */
#define LARGEST_READ (2 * SL_MIB)

enum {
    LEAST_READS = 8, /* in a full ring, so that memory comes free in small steps */
    HELD_SHARE = 4
};

/* Part of a span. The disk reads whole blocks, so a span's first and last reads take in more. */
typedef struct entry {
    sl_span span;
    const char *data; /* of the span's first byte */
    sl_disk_read read;
} entry;

/* It lies in its own block, after the circle. */
struct sl_ring {
    sl_reader *reader;
    sl_heap *heap;
    sl_disk_queue queue;
    char *circle;
    size_t capacity, block_bytes, read_bytes;

    size_t head, used; /* where the next read goes, and how much lies behind that */
    entry entries[SL_DISK_QUEUE_LENGTH];
    size_t oldest, count;
    size_t held; /* how many of the oldest have arrived whole, and may be looked at */
};

static size_t place_of(const sl_ring *ring, size_t index) {
    return (ring->oldest + index) % SL_DISK_QUEUE_LENGTH;
}

static uint64_t end_of(sl_span span) {
    return span.offset + span.bytes;
}

static bool has_byte(sl_span span, const sl_file *file, uint64_t offset) {
    return span.file == file && span.offset <= offset && offset < end_of(span);
}

sl_ring *sl_ring_create(sl_reader *reader, sl_heap *heap, size_t bytes) {
    sl_disk_queue queue = 0;
    if (bytes < SL_LEAST_RING || !sl_reader_borrow(reader, &queue)) {
        return NULL;
    }
    size_t block_bytes = bytes - bytes % sl_os_page_bytes();
    char *block = NULL;
    sl_status status = sl_allocate(&heap->working, block_bytes, &block);
    if (status) {
        sl_status_release(status);
        sl_reader_return(reader, queue);
        return NULL;
    }
    sl_os_share_with_children(block, block_bytes, false);
    size_t capacity = block_bytes - sl_round_up(sizeof(sl_ring), SL_DISK_BLOCK);
    sl_ring *ring = (void *)(block + capacity);
    *ring = (sl_ring){
        .reader = reader,
        .heap = heap,
        .queue = queue,
        .circle = block,
        .capacity = capacity,
        .block_bytes = block_bytes,
        .read_bytes = sl_size_min(sl_round_up(capacity / LEAST_READS, SL_DISK_BLOCK), LARGEST_READ),
    };
    return ring;
}

static void discard_oldest(sl_ring *ring) {
    const entry *oldest = &ring->entries[ring->oldest];
    sl_os_queue_await(ring->queue, &oldest->read);
    ring->used -= oldest->read.bytes;
    ring->oldest = place_of(ring, 1);
    ring->count--;
    ring->held = 0;
}

void sl_ring_destroy(sl_ring *ring) {
    if (!ring) {
        return;
    }
    while (ring->count > 0) {
        discard_oldest(ring);
    }
    sl_reader_return(ring->reader, ring->queue);
    sl_os_share_with_children(ring->circle, ring->block_bytes, true);
    sl_release(&ring->heap->working, ring->circle, ring->block_bytes);
}

size_t sl_ring_most_to_hold(const sl_ring *ring) {
    return ring->capacity / HELD_SHARE;
}

/* Gives the start of a span its place. NULL if there is no room for a read of the full size. */
static entry *append(sl_ring *ring, sl_span span) {
    size_t lead = span.offset % SL_DISK_BLOCK;
    size_t bytes = sl_size_min(sl_round_up(lead + span.bytes, SL_DISK_BLOCK),
                               sl_size_min(ring->read_bytes, ring->capacity - ring->head));
    if (ring->count == SL_DISK_QUEUE_LENGTH || bytes > ring->capacity - ring->used) {
        return NULL;
    }
    char *to = ring->circle + ring->head;
    entry *added = &ring->entries[place_of(ring, ring->count++)];
    *added = (entry){.span = {span.file, span.offset, sl_size_min(span.bytes, bytes - lead)},
                     .data = to + lead,
                     .read = {.descriptor = sl_file_direct(span.file),
                              .offset = span.offset - lead,
                              .to = to,
                              .bytes = bytes}};
    ring->head = (ring->head + bytes) % ring->capacity;
    ring->used += bytes;
    return added;
}

uint64_t sl_ring_add(sl_ring *ring, sl_span span) {
    sl_disk_read *reads[SL_DISK_QUEUE_LENGTH];
    size_t count = 0;
    sl_span rest = span;
    for (entry *added = NULL; rest.bytes > 0 && (added = append(ring, rest));) {
        reads[count++] = &added->read;
        rest.offset += added->span.bytes;
        rest.bytes -= added->span.bytes;
    }
    sl_os_queue_start(ring->queue, reads, count);
    sl_file_count_read(span.file, span.bytes - rest.bytes);
    return span.bytes - rest.bytes;
}

bool sl_ring_skip_to(sl_ring *ring, sl_span span) {
    while (ring->count > 0 && !has_byte(ring->entries[ring->oldest].span, span.file, span.offset)) {
        discard_oldest(ring);
    }
    return ring->count > 0;
}

void sl_ring_hold(sl_ring *ring, sl_span span) {
    uint64_t next = span.offset;
    for (ring->held = 0; ring->held < ring->count && next < end_of(span); ring->held++) {
        const entry *each = &ring->entries[place_of(ring, ring->held)];
        if (!has_byte(each->span, span.file, next)) {
            return;
        }
        sl_os_queue_await(ring->queue, &each->read);
        next = end_of(each->span);
        if (each->read.offset + each->read.got < next) {
            return;
        }
    }
}

void sl_ring_consume(sl_ring *ring, sl_span span) {
    for (uint64_t reached = 0; ring->count > 0;) {
        sl_span oldest = ring->entries[ring->oldest].span;
        /* A span that was added twice in a row is consumed once. */
        if (oldest.offset < reached || !has_byte(span, oldest.file, end_of(oldest) - 1)) {
            return;
        }
        reached = end_of(oldest);
        discard_oldest(ring);
    }
}

/* How much of the start of a span is held in one piece, and where. */
static size_t find_start(const sl_ring *ring, sl_span span, const char **data) {
    size_t found = 0;
    for (size_t i = 0; ring && i < ring->held && found < span.bytes; i++) {
        const entry *each = &ring->entries[place_of(ring, i)];
        if (!has_byte(each->span, span.file, span.offset + found)) {
            continue;
        }
        const char *address = each->data + (span.offset + found - each->span.offset);
        if (found > 0 && address != *data + found) {
            break;
        }
        *data = address - found;
        found = sl_size_min(end_of(each->span) - span.offset, span.bytes);
    }
    return found;
}

const void *sl_ring_find(const sl_ring *ring, sl_span span) {
    const char *data = NULL;
    return find_start(ring, span, &data) == span.bytes ? data : NULL;
}

sl_status sl_ring_read(const sl_ring *ring, sl_span span, void *to) {
    const char *data = NULL;
    for (size_t found = 0; (found = find_start(ring, span, &data)) > 0;) {
        memcpy(to, data, found);
        to = (char *)to + found;
        span.offset += found;
        span.bytes -= found;
    }
    return sl_file_read(span.file, span.offset, to, span.bytes);
}
