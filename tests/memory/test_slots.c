/* Slots never overlap, gaps are reused, and the file lasts only as long as they do. */
#include "base/numbers.h"
#include "memory/slots.h"
#include "support/check.h"
#include "support/process.h"

enum {
    COUNT = 64,
    MOST_BYTES = 20000
};

static sl_spill spill;
static sl_slots slots;

static void begin(const char *folder) {
    assert_ok(sl_spill_init(&spill, folder, false));
    sl_slots_init(&slots, &spill);
}

static int end(void **state) {
    (void)state;
    sl_spill_destroy(&spill);
    return slots.taken_bytes != 0;
}

static void assert_apart(const sl_slot *all, const sl_slot *one) {
    for (const sl_slot *other = all; other < all + COUNT; other++) {
        assert_true(other == one || other->offset + other->bytes <= one->offset ||
                    one->offset + one->bytes <= other->offset);
    }
}

static void endless_turnover_neither_overlaps_nor_grows_the_file(void **state) {
    (void)state;
    begin(NULL);
    sl_slot all[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        assert_ok(sl_slots_take(&slots, &all[i], MOST_BYTES));
    }
    uint64_t seed = 1;
    for (int turn = 0; turn < 20000; turn++) {
        sl_slot *slot = &all[random_next(&seed) % COUNT];
        size_t bytes = 1 + random_next(&seed) % MOST_BYTES;
        sl_slot first_owner;
        sl_slots_give(&slots, slot);
        assert_ok(sl_slots_take(&slots, &first_owner, bytes));
        sl_slots_move(&slots, &first_owner, slot);
        assert_true(slot->bytes >= bytes && slot->offset < (uint64_t)2 * COUNT * MOST_BYTES);
        assert_apart(all, slot);
    }
    for (size_t i = 0; i < COUNT; i++) {
        sl_slots_give(&slots, &all[i]);
    }
}

static void the_file_is_open_only_while_there_are_slots(void **state) {
    (void)state;
    begin(NULL);
    size_t descriptors = count_descriptors();
    for (int round = 0; round < 2; round++) {
        sl_slot first;
        sl_slot second;
        char text[6];
        assert_ok(sl_slots_take(&slots, &first, MOST_BYTES));
        assert_ok(sl_slots_take(&slots, &second, sizeof text));
        assert_ok(sl_extent_write(&slots.file, second.offset, "hello", sizeof text));
        sl_slots_give(&slots, &first);
        assert_ok(sl_extent_read(&slots.file, second.offset, text, sizeof text));
        assert_string_equal(text, "hello");
        assert_int_equal(count_descriptors(), descriptors + 1);
        sl_slots_give(&slots, &second);
        assert_int_equal(count_descriptors(), descriptors);
    }
}

static void a_folder_that_is_missing_is_named(void **state) {
    (void)state;
    begin("/no/such/folder");
    assert_fails(sl_slots_take(&slots, &(sl_slot){0}, 1), SL_CODE_IO, "/no/such/folder");
}

#define TEST(name) cmocka_unit_test_teardown(name, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(endless_turnover_neither_overlaps_nor_grows_the_file),
        TEST(the_file_is_open_only_while_there_are_slots),
        TEST(a_folder_that_is_missing_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
