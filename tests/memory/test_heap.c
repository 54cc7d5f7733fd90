/* The heap, and the storages that live on what it has to spare. */
#include <string.h>
#include <sys/mman.h>

#include "memory/storage.h"
#include "support/check.h"

static size_t used(sl_heap *heap) {
    return sl_ledger_balance(&heap->ledger).used;
}

static bool is_mapped(void *page) {
    unsigned char resident = 0;
    return mincore(page, 1, &resident) == 0;
}

static void every_block_is_aligned_charged_and_refunded(void **state) {
    (void)state;
    const size_t sizes[] = {0, 1, 64, 65536, 65537, 1000000, 3 * SL_MIB + 1};
    for (size_t i = 0; i < 4 * SL_COUNT_OF(sizes); i++) {
        sl_heap heap;
        sl_heap_init(&heap, i % 2 ? SIZE_MAX : 8 * SL_MIB);
        sl_allocator *allocator = i / 2 % 2 ? &heap.working : &heap.lasting;
        size_t bytes = sizes[i / 4];
        char *block = NULL;
        assert_ok(sl_allocate(allocator, bytes, &block));
        memset(block, 1, bytes);
        assert_int_equal((uintptr_t)block % SL_CACHE_LINE, 0);
        assert_in_range(used(&heap), bytes, bytes + bytes / 4 + 64 * SL_KIB);
        sl_release(allocator, block, bytes);
        sl_heap_trim(&heap);
        assert_int_equal(used(&heap), 0);
    }
}

static void working_pages_are_reused_until_trimmed_and_lasting_ones_leave(void **state) {
    (void)state;
    sl_heap heap;
    sl_heap_init(&heap, SIZE_MAX);
    void *first = NULL;
    void *second = NULL;
    assert_ok(sl_allocate(&heap.working, SL_MIB, &first));
    sl_release(&heap.working, first, SL_MIB);
    assert_int_equal(used(&heap), SL_MIB);
    assert_true(is_mapped(first));
    assert_ok(sl_allocate(&heap.working, SL_MIB - 9000, &second));
    assert_ptr_equal(second, first);
    sl_release(&heap.working, second, SL_MIB - 9000);
    assert_true(sl_heap_trim(&heap));
    assert_false(is_mapped(first));
    assert_false(sl_heap_trim(&heap));

    assert_ok(sl_allocate(&heap.lasting, SL_MIB, &first));
    sl_release(&heap.lasting, first, SL_MIB);
    assert_false(is_mapped(first));
}

static void only_so_many_spares_are_kept(void **state) {
    (void)state;
    sl_heap heap;
    sl_heap_init(&heap, SIZE_MAX);
    void *blocks[2 * SL_HEAP_SPARES];
    for (size_t i = 0; i < SL_COUNT_OF(blocks); i++) {
        assert_ok(sl_allocate(&heap.working, SL_MIB, &blocks[i]));
    }
    for (size_t i = 0; i < SL_COUNT_OF(blocks); i++) {
        sl_release(&heap.working, blocks[i], SL_MIB);
    }
    assert_int_equal(used(&heap), SL_HEAP_SPARES * SL_MIB);
    sl_heap_trim(&heap);
}

static sl_storage weight;
static size_t asked_for;

static bool evict_weight(sl_heap *heap, size_t bytes) {
    asked_for = bytes;
    return sl_storage_evict(&weight, heap) > 0;
}

static void reset_weight(void) {
    weight = (sl_storage){.bytes = SL_MIB, .unit_bytes = SL_MIB / 8, .unit_count = 8};
}

static void a_full_heap_drops_spares_then_reclaims_then_refuses(void **state) {
    (void)state;
    sl_heap heap;
    sl_heap_init(&heap, 3 * SL_MIB);
    heap.reclaim = evict_weight;
    reset_weight();
    sl_units missing;
    void *block = NULL;
    assert_true(sl_storage_claim(&weight, &heap, (sl_units){0, 8}, &missing));
    sl_storage_publish(&weight, 8);
    assert_ok(sl_allocate(&heap.working, SL_MIB, &block));
    sl_release(&heap.working, block, SL_MIB);

    assert_null(sl_heap_allocate_if_room(&heap, 2 * SL_MIB));
    assert_fails(sl_heap_charge(&heap, 4 * SL_MIB), SL_CODE_BUDGET, "limit is 3 MiB");
    assert_int_equal(used(&heap), 2 * SL_MIB); /* neither was worth giving anything up for */
    assert_ok(sl_heap_charge(&heap, 2 * SL_MIB));
    assert_non_null(sl_storage_find(&weight, (sl_units){0, 8}));
    assert_ok(sl_heap_charge(&heap, 1000));
    assert_int_equal(asked_for, 1000);
    assert_null(sl_storage_find(&weight, (sl_units){0, 1}));
    assert_fails(sl_allocate(&heap.lasting, SL_MIB, &block), SL_CODE_BUDGET, "at least 3.1 MiB");
    assert_int_equal(used(&heap), 2 * SL_MIB + 1000);
}

static void what_the_system_refuses_is_not_charged(void **state) {
    (void)state;
    sl_heap heap;
    sl_heap_init(&heap, SIZE_MAX);
    void *block = NULL;
    assert_fails(sl_allocate(&heap.working, SIZE_MAX / 8, &block), SL_CODE_SYSTEM, "no room");
    assert_fails(sl_allocate(&heap.lasting, SIZE_MAX - SL_MIB, &block), SL_CODE_SYSTEM, "no room");
    assert_int_equal(used(&heap), 0);
}

static void a_storage_grows_as_a_prefix_under_one_claim(void **state) {
    (void)state;
    sl_heap heap;
    sl_heap_init(&heap, SL_MIB);
    reset_weight();
    sl_units missing;
    assert_ok(sl_heap_charge(&heap, 1));
    assert_false(sl_storage_claim(&weight, &heap, (sl_units){0, 3}, &missing)); /* no room */
    sl_heap_refund(&heap, 1);
    assert_false(sl_storage_claim(&weight, &heap, (sl_units){1, 3}, &missing)); /* a gap */
    assert_int_equal(used(&heap), 0);

    assert_true(sl_storage_claim(&weight, &heap, (sl_units){0, 3}, &missing));
    assert_false(sl_storage_claim(&weight, &heap, (sl_units){0, 3}, &missing));
    assert_null(sl_storage_find(&weight, (sl_units){0, 1}));
    sl_storage_publish(&weight, 3);
    assert_ptr_equal(sl_storage_find(&weight, (sl_units){1, 2}), weight.home + SL_MIB / 8);
    assert_null(sl_storage_find(&weight, (sl_units){1, 3}));

    assert_true(sl_storage_claim(&weight, &heap, (sl_units){1, 7}, &missing));
    assert_int_equal(missing.first, 3);
    assert_int_equal(missing.count, 5);
    sl_storage_publish(&weight, 0); /* as after a failed read */
    assert_null(sl_storage_find(&weight, (sl_units){3, 1}));
    assert_int_equal(sl_storage_evict(&weight, &heap), SL_MIB);
    assert_int_equal(sl_storage_evict(&weight, &heap), 0);
    assert_int_equal(used(&heap), 0);
}

static void an_aim_holds_back_what_is_optional_and_refuses_nothing(void **state) {
    (void)state;
    sl_heap heap;
    sl_heap_init(&heap, SIZE_MAX);
    heap.aim = 3 * SL_MIB;
    void *optional = sl_heap_allocate_if_room(&heap, 2 * SL_MIB);
    assert_non_null(optional);
    assert_null(sl_heap_allocate_if_room(&heap, 2 * SL_MIB));
    void *needed = NULL;
    assert_ok(sl_allocate(&heap.lasting, 4 * SL_MIB, &needed));
    assert_null(sl_heap_allocate_if_room(&heap, 1));
    sl_release(&heap.lasting, needed, 4 * SL_MIB);
    sl_release(&heap.cached, optional, 2 * SL_MIB);
    assert_int_equal(used(&heap), 0);
}

static size_t kept(sl_heap *heap) {
    size_t bytes = 0;
    sl_heap_balance(heap, &bytes);
    return bytes;
}

static void freed_tensors_pages_are_kept_only_in_proportion_to_the_live_ones(void **state) {
    (void)state;
    sl_heap heap;
    sl_heap_init(&heap, SIZE_MAX);
    void *frame = NULL;
    void *tensors[5];
    assert_ok(sl_allocate(&heap.working, SL_MIB, &frame));
    for (size_t i = 0; i < SL_COUNT_OF(tensors); i++) {
        assert_ok(sl_allocate(&heap.eager, 30 * SL_MIB, &tensors[i]));
    }
    sl_release(&heap.working, frame, SL_MIB);
    const size_t expected[] = {31, 61, 61, 31, 31};
    for (size_t i = 0; i < SL_COUNT_OF(tensors); i++) {
        sl_release(&heap.eager, tensors[i], 30 * SL_MIB);
        assert_int_equal(kept(&heap), expected[i] * SL_MIB);
    }
    sl_heap_trim_eager(&heap, 0);
    assert_int_equal(used(&heap), SL_MIB);
    sl_heap_trim(&heap);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_block_is_aligned_charged_and_refunded),
        cmocka_unit_test(working_pages_are_reused_until_trimmed_and_lasting_ones_leave),
        cmocka_unit_test(only_so_many_spares_are_kept),
        cmocka_unit_test(freed_tensors_pages_are_kept_only_in_proportion_to_the_live_ones),
        cmocka_unit_test(a_full_heap_drops_spares_then_reclaims_then_refuses),
        cmocka_unit_test(what_the_system_refuses_is_not_charged),
        cmocka_unit_test(a_storage_grows_as_a_prefix_under_one_claim),
        cmocka_unit_test(an_aim_holds_back_what_is_optional_and_refuses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
