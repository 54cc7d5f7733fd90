/* Arenas, over an allocator that counts and can refuse. */
#include <string.h>

#include "base/arena.h"
#include "base/numbers.h"
#include "support/check.h"

typedef struct counter {
    sl_allocator allocator;
    size_t bytes;
    bool refuses;
} counter;

static sl_status count_allocate(sl_allocator *allocator, size_t bytes, void **block) {
    counter *self = SL_CONTAINER_OF(allocator, counter, allocator);
    if (self->refuses) {
        return sl_fail(SL_CODE_BUDGET, "refused");
    }
    SL_TRY(sl_allocate(sl_system_allocator(), bytes, block));
    memset(*block, 0xee, bytes);
    self->bytes += bytes;
    return SL_OK;
}

static void count_release(sl_allocator *allocator, void *block, size_t bytes) {
    SL_CONTAINER_OF(allocator, counter, allocator)->bytes -= bytes;
    sl_release(sl_system_allocator(), block, bytes);
}

static void blocks_are_zeroed_aligned_apart_and_all_given_back(void **state) {
    (void)state;
    counter source = {.allocator = {count_allocate, count_release}};
    sl_arena arena = {.allocator = &source.allocator};
    unsigned char *blocks[200];
    size_t sizes[200];
    uint64_t seed = 1;
    for (size_t i = 0; i < 200; i++) {
        sizes[i] = random_next(&seed) % ((size_t)1 << i % 18);
        assert_ok(SL_NEW(&arena, blocks[i], sizes[i]));
        assert_non_null(blocks[i]);
        assert_int_equal((uintptr_t)blocks[i] % _Alignof(max_align_t), 0);
        for (size_t j = 0; j < sizes[i]; j++) {
            blocks[i][j] ^= (unsigned char)i;
        }
    }
    for (size_t i = 0; i < 200; i++) {
        for (size_t j = 0; j < sizes[i]; j++) {
            assert_int_equal(blocks[i][j], i);
        }
    }
    assert_int_equal(arena.bytes, source.bytes);
    sl_arena_clear(&arena);
    assert_int_equal(source.bytes, 0);
}

static void a_list_keeps_its_items_through_growth_and_refusal(void **state) {
    (void)state;
    counter source = {.allocator = {count_allocate, count_release}};
    sl_arena arena = {.allocator = &source.allocator};
    SL_LIST(size_t) list = {0};
    size_t refusals = 0;
    for (size_t i = 0; i < 5000; i++) {
        source.refuses = true;
        sl_status status = SL_APPEND(&arena, &list, &i);
        source.refuses = false;
        if (status) {
            refusals++;
            assert_fails(status, SL_CODE_BUDGET, "refused");
            assert_ok(SL_APPEND(&arena, &list, &i));
        }
    }
    assert_true(refusals > 1);
    assert_int_equal(list.count, 5000);
    for (size_t i = 0; i < list.count; i++) {
        assert_int_equal(list.items[i], i);
    }
    sl_arena_clear(&arena);
    assert_int_equal(source.bytes, 0);
}

static void a_size_that_overflows_is_refused(void **state) {
    (void)state;
    sl_arena arena = {.allocator = sl_system_allocator()};
    uint64_t *items = NULL;
    assert_fails(SL_NEW(&arena, items, SIZE_MAX / 8 + 2), SL_CODE_SYSTEM, "do not fit");
    assert_null(items);
}

static void an_arena_may_live_inside_itself(void **state) {
    (void)state;
    counter source = {.allocator = {count_allocate, count_release}};
    sl_arena first = {.allocator = &source.allocator};
    sl_arena *arena = NULL;
    char *text = NULL;
    assert_ok(SL_NEW(&first, arena, 1));
    *arena = first;
    assert_ok(sl_arena_copy(arena, "sluice gate", 6, &text));
    assert_string_equal(text, "sluice");
    sl_arena_clear(arena);
    assert_int_equal(source.bytes, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_are_zeroed_aligned_apart_and_all_given_back),
        cmocka_unit_test(a_list_keeps_its_items_through_growth_and_refusal),
        cmocka_unit_test(a_size_that_overflows_is_refused),
        cmocka_unit_test(an_arena_may_live_inside_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
