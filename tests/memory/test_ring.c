/* Reading past the page cache: a file's own reads, and the ring. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/os/disk.h"
#include "base/os/machine.h"
#include "memory/ring.h"
#include "support/check.h"
#include "support/proto.h"

#define FILE_BYTES (3 * SL_MIB + 1234)

typedef struct fixture {
    char *bytes;
    temporary written;
    sl_file file;
    sl_heap heap;
    sl_reader reader;
} fixture;

static int set_up(void **state) {
    fixture *made = calloc(1, sizeof *made);
    made->bytes = malloc(FILE_BYTES);
    uint64_t seed = 1;
    for (size_t i = 0; i < FILE_BYTES; i++) {
        made->bytes[i] = (char)random_next(&seed);
    }
    made->written = temporary_file(made->bytes, FILE_BYTES);
    assert_ok(sl_file_open(&made->file, made->written.path, NULL));
    assert_int_equal(fsync(made->file.descriptor), 0); /* dirty pages cannot be dropped */
    sl_heap_init(&made->heap, SL_MIB);
    sl_reader_init(&made->reader, true, SIZE_MAX);
    *state = made;
    return 0;
}

static int tear_down(void **state) {
    fixture *at = *state;
    sl_reader_stop(&at->reader);
    sl_heap_trim(&at->heap);
    assert_int_equal(sl_ledger_balance(&at->heap.ledger).used, 0);
    sl_file_close(&at->file);
    unlink(at->written.path);
    free(at->bytes);
    free(at);
    return 0;
}

static size_t cached_pages(const sl_file *file) {
    unsigned char present[FILE_BYTES / SL_DISK_BLOCK + 1] = {0};
    void *pages = mmap(NULL, FILE_BYTES, PROT_READ, MAP_SHARED, file->descriptor, 0);
    assert_int_equal(mincore(pages, FILE_BYTES, present), 0);
    munmap(pages, FILE_BYTES);
    size_t count = 0;
    for (size_t i = 0; i < sizeof present; i++) {
        count += present[i] & 1;
    }
    return count;
}

/* Skips the test where temporary files are in memory, or cannot be read directly. */
static void leave_cache(fixture *at) {
    sl_file_leave_cache(&at->file);
    sl_os_forget_pages(at->file.descriptor, 0, FILE_BYTES);
    if (sl_file_direct(&at->file) < 0 || cached_pages(&at->file) > 0) {
        skip();
    }
}

static sl_ring *make_ring(fixture *at) {
    leave_cache(at);
    sl_ring *ring = sl_ring_create(&at->reader, &at->heap, SL_LEAST_RING);
    if (!ring) {
        skip();
    }
    return ring;
}

static sl_span random_span(const fixture *at, uint64_t *seed, unsigned size_bits) {
    uint64_t bytes = 1 + random_next(seed) % ((uint64_t)1 << random_next(seed) % (size_bits + 1));
    uint64_t last = FILE_BYTES - bytes;
    uint64_t offset = random_next(seed) % 8 == 0 ? last : random_next(seed) % last;
    return (sl_span){&at->file, offset, bytes};
}

static void check_read(const fixture *at, const sl_ring *ring, sl_span span) {
    char *to = malloc(span.bytes);
    assert_ok(sl_ring_read(ring, span, to));
    assert_true(memcmp(to, at->bytes + span.offset, span.bytes) == 0);
    free(to);
}

static void check_reads_leave_nothing(const fixture *at) {
    uint64_t seed = 2;
    for (int i = 0; i < 200; i++) {
        check_read(at, NULL, random_span(at, &seed, 19));
    }
    assert_int_equal(cached_pages(&at->file), 0);
}

static void direct_reads_take_any_range_and_leave_nothing_cached(void **state) {
    leave_cache(*state);
    check_reads_leave_nothing(*state);
}

static void without_direct_reads_pages_are_dropped_behind(void **state) {
    fixture *at = *state;
    leave_cache(at);
    close(atomic_exchange(&at->file.state.direct, -1));
    check_reads_leave_nothing(at);
}

static void direct_reads_reach_a_file_whose_path_was_taken(void **state) {
    fixture *at = *state;
    temporary other = temporary_file("other", 5);
    assert_int_equal(rename(other.path, at->written.path), 0);
    leave_cache(at);
    check_reads_leave_nothing(at);
}

/* Takes `span` in small steps, adding more whenever there is room. Says how many were in place. */
static size_t stream(const fixture *at, sl_ring *ring, sl_span span, uint64_t step) {
    uint64_t end = span.offset + span.bytes;
    uint64_t added = span.offset;
    size_t in_place = 0;
    for (uint64_t offset = span.offset; offset < end; offset += step) {
        sl_span part = {&at->file, offset, sl_size_min(step, end - offset)};
        added += sl_ring_add(ring, (sl_span){&at->file, added, end - added});
        assert_true(sl_ring_skip_to(ring, part));
        sl_ring_hold(ring, part);
        check_read(at, ring, part);
        const void *found = sl_ring_find(ring, part);
        assert_true(!found || memcmp(found, at->bytes + offset, part.bytes) == 0);
        in_place += found != NULL;
        sl_ring_consume(ring, part);
    }
    return in_place;
}

static void a_span_longer_than_the_ring_passes_through_and_is_read_once(void **state) {
    fixture *at = *state;
    sl_ring *ring = make_ring(at);
    atomic_uint_least64_t bytes_read = 0;
    at->file.bytes_read = &bytes_read;
    sl_span span = {&at->file, 77, FILE_BYTES - 77};
    size_t steps = span.bytes / 50001 + 1;
    size_t wraps = span.bytes / SL_LEAST_RING + 1;
    assert_in_range(stream(at, ring, span, 50001), steps - wraps, steps);
    assert_int_equal(bytes_read, span.bytes);
    assert_false(sl_ring_skip_to(ring, span));
    sl_ring_destroy(ring);
    assert_int_equal(cached_pages(&at->file), 0);
}

static void any_span_reads_right_whatever_was_added(void **state) {
    fixture *at = *state;
    sl_ring *ring = make_ring(at);
    uint64_t seed = 3;
    for (int round = 0; round < 100; round++) {
        sl_span spans[4];
        for (size_t i = 0; i < SL_COUNT_OF(spans); i++) {
            spans[i] = random_span(at, &seed, 20);
            sl_ring_add(ring, spans[i]);
        }
        sl_span wanted = spans[random_next(&seed) % SL_COUNT_OF(spans)];
        sl_ring_skip_to(ring, wanted);
        sl_ring_hold(ring, wanted);
        check_read(at, ring, wanted);
        check_read(at, ring, spans[0]);
        sl_ring_consume(ring, wanted);
    }
    sl_ring_destroy(ring);
}

static void a_short_read_is_not_held_and_gives_the_files_error(void **state) {
    fixture *at = *state;
    sl_ring *ring = make_ring(at);
    assert_int_equal(truncate(at->written.path, 5000), 0);
    sl_span span = {&at->file, 100, 9000};
    assert_int_equal(sl_ring_add(ring, span), span.bytes);
    sl_ring_hold(ring, span);
    assert_null(sl_ring_find(ring, span));
    char to[9000];
    assert_fails(sl_ring_read(ring, span, to), SL_CODE_IO, "has become shorter");
    sl_ring_destroy(ring);
}

static void a_fork_does_not_disturb_reads_under_way(void **state) {
    fixture *at = *state;
    sl_ring *ring = make_ring(at);
    sl_span span = {&at->file, 0, 400000};
    assert_int_equal(sl_ring_add(ring, span), span.bytes);
    pid_t child = fork();
    if (child == 0) {
        unsigned char present = 0;
        char *page = (char *)ring - (uintptr_t)ring % sl_os_page_bytes();
        _exit(mincore(page, 1, &present) == 0);
    }
    sl_ring_hold(ring, span);
    assert_non_null(sl_ring_find(ring, span));
    check_read(at, ring, span);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    sl_ring_destroy(ring);
}

static void there_is_no_ring_without_room(void **state) {
    fixture *at = *state;
    assert_null(sl_ring_create(&at->reader, &at->heap, SL_LEAST_RING - 1));
    assert_null(sl_ring_create(&at->reader, &at->heap, 2 * SL_MIB));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(direct_reads_take_any_range_and_leave_nothing_cached),
        TEST(without_direct_reads_pages_are_dropped_behind),
        TEST(direct_reads_reach_a_file_whose_path_was_taken),
        TEST(a_span_longer_than_the_ring_passes_through_and_is_read_once),
        TEST(any_span_reads_right_whatever_was_added),
        TEST(a_short_read_is_not_held_and_gives_the_files_error),
        TEST(a_fork_does_not_disturb_reads_under_way),
        TEST(there_is_no_ring_without_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
