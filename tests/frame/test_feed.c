/* Which way a frame reads its weights, and how its steps share its window. */
#include <stdlib.h>
#include <unistd.h>

#include "base/os/disk.h"
#include "frame/frame.h"
#include "support/check.h"
#include "support/proto.h"

#define WEIGHT_BYTES (8 * SL_MIB)
#define WINDOW_BYTES SL_MIB

/* A frame whose plan is one step with one weight. */
typedef struct fixture {
    temporary written;
    sl_file file;
    const sl_file *listed_file;
    sl_constant constant;
    sl_recipe recipe;
    sl_weight_use use;
    sl_compute compute;
    sl_step step;
    sl_plan plan;
    sl_heap heap;
    sl_reader reader;
    sl_setting setting;
    sl_frame frame;
} fixture;

static void make_plan(fixture *at) {
    at->constant = (sl_constant){
        .tensor = {.dtype = SL_UINT8, .rank = 1, .dims = {WEIGHT_BYTES}, .strides = {1}},
        .file = &at->file,
        .stored = SL_UINT8};
    sl_recipe_plain(&at->recipe, &at->constant);
    at->listed_file = &at->file;
    at->use = (sl_weight_use){.storage = &at->recipe.storage, .output_axis = -1};
    at->compute = (sl_compute){.weights = &at->use, .weight_count = 1};
    at->step = (sl_step){.kind = SL_STEP_COMPUTE, .compute = &at->compute};
    at->plan.steps = &at->step;
    at->plan.step_count = 1;
    at->plan.intake = (sl_intake){.window_least = WINDOW_BYTES,
                                  .window_wanted = 2 * WINDOW_BYTES,
                                  .storages = {.items = &at->use.storage, .count = 1},
                                  .files = {.items = &at->listed_file, .count = 1}};
}

static int set_up(void **state) {
    static fixture made;
    made = (fixture){0};
    char *zeros = calloc(1, WEIGHT_BYTES);
    made.written = temporary_file(zeros, WEIGHT_BYTES);
    free(zeros);
    assert_ok(sl_file_open(&made.file, made.written.path, NULL));
    make_plan(&made);
    made.setting = (sl_setting){.heap = &made.heap, .reader = &made.reader};
    made.frame = (sl_frame){.setting = &made.setting, .plan = &made.plan};
    sl_heap_init(&made.heap, SIZE_MAX);
    *state = &made;
    return 0;
}

static int tear_down(void **state) {
    fixture *at = *state;
    sl_feed_close(&at->frame);
    sl_reader_stop(&at->reader);
    sl_heap_trim(&at->heap);
    assert_int_equal(sl_ledger_balance(&at->heap.ledger).used, 0);
    sl_file_close(&at->file);
    unlink(at->written.path);
    return 0;
}

/* Skips the test where temporary files are in memory, or the cache cannot be asked. */
static void make_cold(const fixture *at) {
    assert_int_equal(fsync(at->file.descriptor), 0);
    sl_os_forget_pages(at->file.descriptor, 0, WEIGHT_BYTES);
    if (sl_os_find_in_cache(at->file.descriptor, WEIGHT_BYTES - 1) != SL_ABSENT) {
        skip();
    }
}

static void open_feed(fixture *at, bool direct, size_t host_room, size_t spare) {
    sl_heap_init(&at->heap, sl_feed_minimum(&at->plan) + spare);
    sl_reader_init(&at->reader, direct, host_room);
    assert_ok(sl_feed_open(&at->frame, spare));
}

static void a_cached_file_stays_cached_however_small_the_container(void **state) {
    fixture *at = *state;
    if (sl_os_find_in_cache(at->file.descriptor, 0) == SL_PRESENCE_UNKNOWN) {
        skip();
    }
    open_feed(at, false, WEIGHT_BYTES / 2, SL_MIB);
    assert_int_equal(at->frame.feed.ahead.route, SL_ROUTE_CACHED);
    assert_false(sl_file_has_left_cache(&at->file));
}

static void a_cold_file_is_asked_for_if_the_container_has_room(void **state) {
    fixture *at = *state;
    make_cold(at);
    open_feed(at, false, 2 * WEIGHT_BYTES, SL_MIB);
    assert_int_equal(at->frame.feed.ahead.route, SL_ROUTE_COLD);
    assert_int_equal(at->frame.feed.ahead.lead, WEIGHT_BYTES);
    assert_false(sl_file_has_left_cache(&at->file));
}

static void a_cold_file_is_read_directly_if_the_runtime_needs_the_room(void **state) {
    fixture *at = *state;
    make_cold(at);
    open_feed(at, false, WEIGHT_BYTES + SL_MIB, SL_MIB);
    assert_int_equal(at->frame.feed.ahead.route, SL_ROUTE_DIRECT);
    assert_true(sl_file_has_left_cache(&at->file));
}

static void direct_reading_needs_no_more_than_the_minimum(void **state) {
    fixture *at = *state;
    open_feed(at, true, SIZE_MAX, 0);
    assert_true(sl_file_has_left_cache(&at->file));
    assert_int_equal(at->frame.feed.window_bytes, WINDOW_BYTES);
}

typedef struct contest {
    sl_frame *frame;
    int rounds; /* only the window's holder touches it */
} contest;

enum {
    ROUNDS = 2000
};

static void *contend(void *argument) {
    contest *shared = argument;
    for (int i = 0; i < ROUNDS; i++) {
        char *window = sl_feed_take_window(shared->frame);
        int seen = shared->rounds;
        sl_yield();
        shared->rounds = seen + (window == shared->frame->feed.window);
        sl_feed_return_window(shared->frame, window);
    }
    return NULL;
}

static void with_a_full_ledger_steps_take_turns_with_the_window(void **state) {
    fixture *at = *state;
    open_feed(at, false, SIZE_MAX, 0);
    contest shared = {.frame = &at->frame};
    sl_thread other;
    assert_ok(sl_thread_start(&other, "other", contend, &shared));
    contend(&shared);
    sl_thread_join(other);
    assert_int_equal(shared.rounds, 2 * ROUNDS);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_cached_file_stays_cached_however_small_the_container),
        TEST(a_cold_file_is_asked_for_if_the_container_has_room),
        TEST(a_cold_file_is_read_directly_if_the_runtime_needs_the_room),
        TEST(direct_reading_needs_no_more_than_the_minimum),
        TEST(with_a_full_ledger_steps_take_turns_with_the_window),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
