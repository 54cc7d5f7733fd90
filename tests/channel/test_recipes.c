/* Swapping and dropping on command, and the history that dropping relies on. */
#include <stdlib.h>

#include "runtime/runtime.h"
#include "support/check.h"
#include "support/eager.h"

enum {
    LENGTH = 1 << 17, /* too long to be kept once it is deleted */
    BYTES = LENGTH * sizeof(float)
};

static const ramp plain = {LENGTH, 1, 0};
static desk the;
static sl_channel *channel;

static int open_desk(void **state) {
    (void)state;
    desk_open(&the, (sl_runtime_options){0}, (sl_channel_options){0});
    channel = the.channel;
    return 0;
}

static int close_desk(void **state) {
    (void)state;
    desk_close(&the);
    return 0;
}

/* Setting the limit gives back the freed pages that are kept for reuse. */
static size_t memory_in_use(void) {
    MUST(sl_channel_sync(channel));
    MUST(sl_runtime_set_memory(the.stage.runtime, 0));
    return stage_stats(&the.stage).memory_used;
}

static void swapping_out_frees_memory_and_any_use_brings_it_back(void **state) {
    (void)state;
    sl_handle tensor = put_ramp(channel, plain);
    size_t resident = memory_in_use();
    assert_ok(sl_channel_swap_out(channel, tensor));
    assert_true(memory_in_use() <= resident - BYTES);
    assert_int_equal(settled_residence(channel, tensor), SL_RESIDENCE_ON_DISK);
    assert_ok(sl_channel_swap_in(channel, tensor));
    assert_int_equal(settled_residence(channel, tensor), SL_RESIDENCE_RESIDENT);
    assert_ok(sl_channel_swap_out(channel, tensor));
    assert_true(holds_ramp(channel, APPLY(channel, "Neg", tensor), RAMP(LENGTH, -1)));
    assert_int_equal(settled_residence(channel, tensor), SL_RESIDENCE_RESIDENT);
    sl_stats stats = stage_stats(&the.stage);
    assert_true(stats.swapped_out == 2 && stats.swapped_in == 2);
    assert_int_equal(stats.bytes_spilled, BYTES); /* the first copy was still good */
}

static void a_tensor_with_no_recipe_is_left_alone(void **state) {
    (void)state;
    sl_handle given = put_ramp(channel, plain);
    sl_handle opaque = apply_one(channel, (sl_apply){CALL("Hook", given), .domain = "stage"});
    assert_false(drop_now(channel, given) || drop_now(channel, opaque));
    assert_int_equal(settled_residence(channel, given), SL_RESIDENCE_RESIDENT);
    assert_int_equal(settled_residence(channel, opaque), SL_RESIDENCE_RESIDENT);
}

static void a_long_chain_is_recomputed_once_through_its_dropped_ancestors(void **state) {
    (void)state;
    size_t count = UNDER_SANITIZER ? 20000 : 100000;
    sl_handle *chain = calloc(count + 1, sizeof *chain);
    sl_handle one = put_number(channel, 1);
    chain[0] = put_ramp(channel, RAMP(100, 1));
    for (size_t i = 1; i <= count; i++) {
        chain[i] = APPLY(channel, "Add", chain[i - 1], one);
    }
    for (size_t i = 1; i <= count; i++) {
        assert_true(drop_now(channel, chain[i]));
    }
    for (size_t i = 0; i < count; i++) {
        assert_ok(sl_channel_delete(channel, chain[i]));
    }
    assert_true(holds_ramp(channel, chain[count], RAMP(100, 1, (float)count)));
    assert_int_equal(stage_stats(&the.stage).recomputed, count);
    free(chain);
}

static void an_ancestor_that_is_reached_by_many_paths_is_recomputed_once(void **state) {
    (void)state;
    sl_handle ladder[61] = {put_ramp(channel, plain)};
    for (size_t i = 1; i < SL_COUNT_OF(ladder); i += 2) {
        ladder[i] = APPLY(channel, "Abs", ladder[i - 1]);
        ladder[i + 1] = APPLY(channel, "Max", ladder[i], ladder[i - 1]);
        assert_true(drop_now(channel, ladder[i]));
    }
    for (size_t i = 2; i < SL_COUNT_OF(ladder); i += 2) {
        assert_true(drop_now(channel, ladder[i]));
    }
    assert_true(holds_ramp(channel, ladder[60], plain));
    assert_int_equal(stage_stats(&the.stage).recomputed, 60);
}

static void each_output_of_an_operator_can_be_dropped_or_deleted_alone(void **state) {
    (void)state;
    sl_handle input = put_noise(channel, INTEGERS(500, 300), 1);
    sl_handle scale = put_noise(channel, INTEGERS(300), 2);
    for (unsigned choice = 0; choice < 27; choice++) { /* keep, drop or delete, for each of three */
        sl_handle outputs[3];
        sl_value *before[3];
        sl_apply normalize = {CALL("LayerNormalization", input, scale), .output_count = 3};
        assert_ok(try_apply(channel, normalize, outputs));
        unsigned fates[] = {choice % 3, choice / 3 % 3, choice / 9};
        for (size_t i = 0; i < 3; i++) {
            before[i] = value_of(channel, outputs[i]);
            assert_true(fates[i] != 1 || drop_now(channel, outputs[i]));
            assert_ok(fates[i] == 2 ? sl_channel_delete(channel, outputs[i]) : SL_OK);
        }
        uint64_t recomputed = stage_stats(&the.stage).recomputed;
        for (size_t i = 3; i-- > 0;) {
            if (fates[i] == 2) {
                sl_value_release(before[i]);
            } else {
                assert_true(are_same_bits(before[i], value_of(channel, outputs[i])));
                assert_ok(sl_channel_delete(channel, outputs[i]));
            }
        }
        assert_int_equal(stage_stats(&the.stage).recomputed - recomputed,
                         fates[0] == 1 || fates[1] == 1 || fates[2] == 1);
    }
}

static void past_its_cap_of_recomputes_a_tensor_is_swapped(void **state) {
    (void)state;
    CHANGE_SETTING(channel, max_recomputes, 2);
    sl_handle negated = APPLY(channel, "Neg", put_ramp(channel, plain));
    for (int round = 0; round < 4; round++) {
        assert_int_equal(drop_now(channel, negated), round < 2);
        assert_int_equal(settled_residence(channel, negated),
                         round < 2 ? SL_RESIDENCE_DROPPED : SL_RESIDENCE_ON_DISK);
        assert_true(holds_ramp(channel, negated, RAMP(LENGTH, -1)));
    }
    assert_int_equal(stage_stats(&the.stage).recomputed, 2);
}

static void a_switch_that_is_off_stops_evictions_and_not_returns(void **state) {
    (void)state;
    sl_handle swapped = put_ramp(channel, plain);
    sl_handle dropped = APPLY(channel, "Neg", swapped);
    assert_true(drop_now(channel, dropped));
    assert_ok(sl_channel_swap_out(channel, swapped));
    CHANGE_SETTING(channel, swap_enabled, false);
    CHANGE_SETTING(channel, drop_enabled, false);
    assert_int_equal(settled_residence(channel, swapped), SL_RESIDENCE_ON_DISK);
    assert_true(holds_ramp(channel, dropped, RAMP(LENGTH, -1)));
    assert_false(drop_now(channel, dropped));
    assert_ok(sl_channel_swap_out(channel, dropped));
    assert_int_equal(settled_residence(channel, dropped), SL_RESIDENCE_RESIDENT);
}

static void a_drop_that_is_queued_keeps_what_it_will_need(void **state) {
    (void)state;
    desk_hold(&the);
    sl_handle input = put_ramp(channel, plain);
    sl_handle negated = APPLY(channel, "Neg", input);
    bool dropped = false;
    assert_ok(sl_channel_drop(channel, negated, &dropped));
    assert_ok(sl_channel_delete(channel, input));
    stage_finish(&the.stage);
    assert_true(dropped);
    assert_int_equal(settled_residence(channel, negated), SL_RESIDENCE_DROPPED);
    assert_true(holds_ramp(channel, negated, RAMP(LENGTH, -1)));
}

static void deleting_keeps_what_recipes_need_and_never_raises_memory(void **state) {
    (void)state;
    sl_handle root = put_ramp(channel, plain);
    sl_handle middle = APPLY(channel, "Neg", root);
    sl_handle leaves[4];
    for (size_t i = 0; i < SL_COUNT_OF(leaves); i++) {
        leaves[i] = APPLY(channel, "Add", middle, put_number(channel, (float)i));
        assert_true(drop_now(channel, leaves[i]));
    }
    size_t before = memory_in_use();
    assert_ok(sl_channel_delete(channel, middle));
    assert_ok(sl_channel_delete(channel, root));
    assert_true(memory_in_use() <= before);
    for (size_t i = 0; i < SL_COUNT_OF(leaves); i++) {
        assert_true(holds_ramp(channel, leaves[i], RAMP(LENGTH, -1, (float)i)));
        assert_ok(sl_channel_delete(channel, leaves[i]));
    }
    assert_true(memory_in_use() < before - (size_t)3 * BYTES / 2);
}

static void an_update_leaves_dropped_dependants_their_old_version(void **state) {
    (void)state;
    sl_handle weight = put_ramp(channel, plain);
    sl_handle one = put_number(channel, 1);
    sl_handle dependants[6];
    for (size_t i = 0; i < SL_COUNT_OF(dependants); i++) {
        dependants[i] = APPLY(channel, "Neg", weight);
        if (i % 2) {
            assert_ok(sl_channel_drop(channel, dependants[i], NULL));
        }
        assert_ok(
            try_apply(channel, (sl_apply){CALL("Add", weight, one), .update = true}, &weight));
    }
    for (size_t i = SL_COUNT_OF(dependants); i-- > 0;) {
        drop_now(channel, dependants[i]);
        assert_true(holds_ramp(channel, dependants[i], RAMP(LENGTH, -1, -(float)i)));
    }
    assert_true(stage_stats(&the.stage).recomputed >= 3);
    assert_true(holds_ramp(channel, weight, RAMP(LENGTH, 1, 6)));
}

static void random_operators_replay_exactly_and_differ_from_call_to_call(void **state) {
    (void)state;
    sl_channel *twin = open_channel(the.stage.runtime, (sl_channel_options){0});
    sl_channel *other = open_channel(the.stage.runtime, (sl_channel_options){.seed = 1});
    sl_apply draw = {.type = "RandomNormal",
                     WITH({"shape", SL_SPEC_INTS, .integers = INTEGERS(9999)})};
    sl_handle first = apply_one(channel, draw);
    sl_handle second = apply_one(channel, draw);
    assert_true(drop_now(channel, first));
    assert_true(are_same_bits(value_of(channel, first), value_of(twin, apply_one(twin, draw))));
    assert_false(are_same_bits(value_of(channel, first), value_of(other, apply_one(other, draw))));
    assert_false(are_same_bits(value_of(channel, first), value_of(channel, second)));
    sl_channel_release(twin);
    sl_channel_release(other);
}

/* One turn of `x = x + 1`, in an order given by letters: apply, drop the new or the old tensor,
 * delete the old one, swap out, and wait. */
static sl_handle take_turn(const char *order, sl_handle old, sl_handle one) {
    sl_handle next = 0;
    for (; *order; order++) {
        switch (*order) {
        case 'a': next = APPLY(channel, "Add", old, one); break;
        case 'N': MUST(sl_channel_drop(channel, next, NULL)); break;
        case 'O': MUST(sl_channel_drop(channel, old, NULL)); break;
        case 'x': MUST(sl_channel_delete(channel, old)); break;
        case 's': MUST(sl_channel_swap_out(channel, next)); break;
        default: MUST(sl_channel_wait(channel, 0, -1));
        }
    }
    return next;
}

/* What deleting the last tensor frees is the history that the loop had built up. */
static void history_stays_bounded_in_any_endless_loop(void **state) {
    (void)state;
    const char *const orders[] = {"ax",   "aNx",  "axN",  "aOx",   "aONx", "aNOx",
                                  "aOxN", "OaNx", "awxN", "awOxN", "asx",  "aNsx"};
    const int64_t lengths[] = {1, 100, 10000};
    int turns = UNDER_SANITIZER ? 100 : 2000;
    sl_handle one = put_number(channel, 1);
    assert_ok(sl_runtime_set_memory(the.stage.runtime, 3 * SL_MIB));
    for (size_t i = 0; i < SL_COUNT_OF(orders) * SL_COUNT_OF(lengths); i++) {
        int64_t length = lengths[i % SL_COUNT_OF(lengths)];
        sl_handle tensor = put_ramp(channel, RAMP(length, 1));
        uint64_t recomputed = stage_stats(&the.stage).recomputed;
        for (int turn = 0; turn < turns; turn++) {
            tensor = take_turn(orders[i / SL_COUNT_OF(lengths)], tensor, one);
        }
        assert_true(holds_ramp(channel, tensor, RAMP(length, 1, (float)turns)));
        sl_stats stats = stage_stats(&the.stage);
        assert_true(stats.recomputed - recomputed <= (uint64_t)turns * 9);
        size_t records = the.stage.runtime->heap.lasting_bytes;
        assert_ok(sl_channel_delete(channel, tensor));
        assert_true(records <= the.stage.runtime->heap.lasting_bytes + 256 * SL_KIB);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_desk, close_desk)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(swapping_out_frees_memory_and_any_use_brings_it_back),
        TEST(a_tensor_with_no_recipe_is_left_alone),
        TEST(a_long_chain_is_recomputed_once_through_its_dropped_ancestors),
        TEST(an_ancestor_that_is_reached_by_many_paths_is_recomputed_once),
        TEST(each_output_of_an_operator_can_be_dropped_or_deleted_alone),
        TEST(past_its_cap_of_recomputes_a_tensor_is_swapped),
        TEST(a_switch_that_is_off_stops_evictions_and_not_returns),
        TEST(a_drop_that_is_queued_keeps_what_it_will_need),
        TEST(deleting_keeps_what_recipes_need_and_never_raises_memory),
        TEST(an_update_leaves_dropped_dependants_their_old_version),
        TEST(random_operators_replay_exactly_and_differ_from_call_to_call),
        TEST(history_stays_bounded_in_any_endless_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
