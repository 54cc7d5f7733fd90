/* Walks over regions, against offsets worked out one element at a time. */
#include "base/walk.h"
#include "support/check.h"

enum {
    RANK = 4,
    MOST_ELEMENTS = 4 * 4 * 4 * 4
};

static int64_t below(uint64_t *seed, int64_t end) {
    return (int64_t)(random_next(seed) % (uint64_t)end);
}

/* `first` is dense in a random order of axes. `other` has any strides, and is broadcast to it. */
static void make_case(uint64_t *seed, sl_tensor *first, sl_tensor *other, sl_region *region) {
    int order[RANK] = {0};
    *first = (sl_tensor){.dtype = SL_FLOAT32, .rank = RANK};
    for (int axis = 0; axis < RANK; axis++) {
        int64_t place = below(seed, axis + 1);
        order[axis] = order[place];
        order[place] = axis;
        first->dims[axis] = 1 + below(seed, 4);
        region->start[axis] = below(seed, 2) ? 0 : below(seed, first->dims[axis]);
        region->count[axis] = 1 + below(seed, first->dims[axis] - region->start[axis]);
    }
    sl_tensor_set_order(first, order);
    *other = (sl_tensor){.dtype = SL_FLOAT32, .rank = (int)below(seed, RANK + 1)};
    for (int own = 0, axis = RANK - other->rank; axis < RANK; own++, axis++) {
        other->dims[own] = below(seed, 4) ? first->dims[axis] : 1;
        other->strides[own] = below(seed, 3) ? first->strides[axis] : below(seed, 21) - 10;
    }
}

/* For the element at `offset` in `first`: whether it is in the region, and where `other` has it. */
static bool locate(const sl_tensor *first, const sl_tensor *other, const sl_region *region,
                   int64_t offset, int64_t *in_other) {
    bool inside = true;
    for (int axis = 0; axis < RANK; axis++) {
        int64_t index = offset / first->strides[axis] % first->dims[axis];
        int own = axis - (RANK - other->rank);
        inside &= index >= region->start[axis] && index < region->start[axis] + region->count[axis];
        *in_other += own >= 0 && other->dims[own] > 1 ? index * other->strides[own] : 0;
    }
    return inside;
}

static void each_element_of_a_region_is_visited_once_with_its_partner(void **state) {
    (void)state;
    for (uint64_t round = 0, seed = 1; round < 3000; round++) {
        sl_tensor first, other;
        sl_region region;
        make_case(&seed, &first, &other, &region);
        const sl_tensor *tensors[] = {&first, &other, NULL};
        int visits[MOST_ELEMENTS] = {0};
        int64_t partners[MOST_ELEMENTS] = {0};
        sl_walk walk;
        for (bool more = sl_walk_begin(&walk, &region, tensors, 3); more;
             more = sl_walk_next(&walk)) {
            for (int64_t i = 0; i < walk.length; i++) {
                visits[walk.offset[0] + i * walk.step[0]]++;
                partners[walk.offset[0] + i * walk.step[0]] = walk.offset[1] + i * walk.step[1];
                assert_int_equal(walk.offset[2] + i * walk.step[2], 0);
            }
        }
        for (int64_t offset = 0; offset < sl_tensor_count(&first); offset++) {
            int64_t partner = 0;
            bool inside = locate(&first, &other, &region, offset, &partner);
            assert_int_equal(visits[offset], inside);
            assert_int_equal(partners[offset], inside ? partner : 0);
        }
    }
}

static void a_tensor_without_gaps_is_one_row_and_an_empty_region_none(void **state) {
    (void)state;
    sl_tensor tensor;
    assert_ok(sl_tensor_make(SL_FLOAT32, 4, (int64_t[]){2, 3, 1, 5}, &tensor));
    sl_tensor_set_channels_last(&tensor);
    const sl_tensor *tensors[] = {&tensor};
    sl_region region = sl_region_whole(&tensor);
    sl_walk walk;
    assert_true(sl_walk_begin(&walk, &region, tensors, 1));
    assert_int_equal(walk.length, 30);
    assert_int_equal(walk.step[0], 1);
    assert_false(sl_walk_next(&walk));
    region.count[0] = 0;
    assert_false(sl_walk_begin(&walk, &region, tensors, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_element_of_a_region_is_visited_once_with_its_partner),
        cmocka_unit_test(a_tensor_without_gaps_is_one_row_and_an_empty_region_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
