/* Small blocks never overlap, and pages go back as they empty. */
#include <stdlib.h>
#include <string.h>

#include "memory/slabs.h"
#include "support/check.h"

static sl_slabs slabs;
static size_t pages;

static int begin(void **state) {
    (void)state;
    sl_slabs_init(&slabs);
    return 0;
}

static int shed_all(void **state) {
    (void)state;
    for (void *page; (page = sl_slabs_shed(&slabs)); pages--) {
        free(page);
    }
    return pages != 0;
}

static void *take(size_t bytes) {
    void *block = sl_slabs_take(&slabs, bytes);
    if (!block) {
        sl_slabs_add_page(&slabs, bytes, aligned_alloc(slabs.page_bytes, slabs.page_bytes));
        pages++;
        block = sl_slabs_take(&slabs, bytes);
    }
    assert_non_null(block);
    assert_int_equal((uintptr_t)block % SL_CACHE_LINE, 0);
    return block;
}

static void give(void *block, size_t bytes) {
    void *page = sl_slabs_give(&slabs, block, bytes);
    pages -= page != NULL;
    free(page);
}

static void blocks_of_every_size_keep_their_contents(void **state) {
    (void)state;
    struct {
        unsigned char *at;
        size_t bytes;
    } blocks[251] = {{0}};
    unsigned char expected[SL_LARGEST_SLAB_BLOCK];
    uint64_t seed = 1;
    for (size_t turn = 20000; turn-- > 0;) {
        bool is_ending = turn < SL_COUNT_OF(blocks);
        size_t i = is_ending ? turn : random_next(&seed) % SL_COUNT_OF(blocks);
        if (blocks[i].at) {
            memset(expected, (int)i, blocks[i].bytes);
            assert_memory_equal(blocks[i].at, expected, blocks[i].bytes);
            give(blocks[i].at, blocks[i].bytes);
        }
        if (!is_ending) {
            blocks[i].bytes = random_next(&seed) % (SL_LARGEST_SLAB_BLOCK + 1);
            blocks[i].at = memset(take(blocks[i].bytes), (int)i, blocks[i].bytes);
        }
    }
}

static void pages_are_filled_and_one_empty_page_is_kept(void **state) {
    (void)state;
    size_t count = 3 * (slabs.page_bytes / SL_CACHE_LINE - 1);
    void **blocks = (void **)calloc(count, sizeof *blocks);
    for (size_t i = 0; i < count; i++) {
        blocks[i] = take(SL_CACHE_LINE);
    }
    assert_int_equal(pages, 3);
    assert_null(sl_slabs_take(&slabs, 1));
    give(blocks[0], SL_CACHE_LINE);
    assert_null(sl_slabs_shed(&slabs));
    for (size_t i = 1; i < count; i++) {
        give(blocks[i], SL_CACHE_LINE);
    }
    assert_int_equal(pages, 1);
    free((void *)blocks);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin, shed_all)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(blocks_of_every_size_keep_their_contents),
        TEST(pages_are_filled_and_one_empty_page_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
