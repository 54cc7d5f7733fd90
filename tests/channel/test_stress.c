/* Threads give every command at random to shared channels, beside a model, under one tight limit.
 *
 *     test_channel_stress [FIRST SEED [SEEDS]]     runs it for longer */
#include <math.h>
#include <stdlib.h>

#include "support/check.h"
#include "support/eager.h"
#include "support/lagging.h"

enum {
    CHANNELS = 2,
    THREADS = 4,
    TENSORS = 12, /* of each thread */
    COMMANDS = 400,
    LARGEST_EXACT = 1 << 14 /* slope or start */
};

/* Computed by the caller, from a slab, kept when deleted, and freed when deleted. */
static const int64_t lengths[] = {4, 300, 20000, 70000};

typedef struct known {
    sl_handle handle;
    ramp line;
    bool has_failed;
} known;

typedef struct table {
    stage stage;
    bool has_device;
    sl_channel *channels[CHANNELS];
    known common[CHANNELS][SL_COUNT_OF(lengths)]; /* every thread uses these, and none deletes */
} table;

typedef struct player {
    table *table;
    sl_channel *channel;
    const known *common;
    uint64_t seed;
    known own[TENSORS];
} player;

static uint64_t first_seed = 1, seed_count = 2;

static size_t below(player *self, size_t bound) {
    return random_next(&self->seed) % bound;
}

static known pick(player *self) {
    size_t index = below(self, TENSORS + SL_COUNT_OF(lengths));
    return index < TENSORS ? self->own[index] : self->common[index - TENSORS];
}

static const char *pick_device(player *self) {
    const char *const names[] = {NULL, NULL, "cpu", "lag"};
    return self->table->has_device ? names[below(self, SL_COUNT_OF(names))] : NULL;
}

static ramp pick_ramp(player *self) {
    return RAMP(lengths[below(self, SL_COUNT_OF(lengths))], (float)below(self, 3),
                (float)below(self, 3));
}

static void keep(player *self, known tensor) {
    known *place = &self->own[below(self, TENSORS)];
    MUST(sl_channel_delete(self->channel, place->handle));
    *place = tensor;
}

static void put(player *self) {
    known made = {.line = pick_ramp(self)};
    sl_value *value = ramp_value(made.line);
    sl_put_options options = {.size = sizeof options, .device = pick_device(self)};
    MUST(sl_channel_put(self->channel, value, &options, &made.handle));
    sl_value_release(value);
    keep(self, made);
}

static void release_value(void *value) {
    sl_value_release(value);
}

static void wrap(player *self) {
    known made = {.line = pick_ramp(self)};
    sl_value *value = ramp_value(made.line);
    sl_array array = {{SL_FLOAT32, 1, {made.line.length}}, {1}, .data = sl_value_data(value)};
    MUST(sl_channel_wrap(self->channel, &array, release_value, value, &made.handle));
    keep(self, made);
}

/* The lagging device adds, and leaves subtracting to the CPU. */
static void combine(player *self) {
    known *first = &self->own[below(self, TENSORS)];
    known second = pick(self);
    while (second.line.length != first->line.length) {
        second = pick(self);
    }
    float sign = below(self, 2) ? 1 : -1;
    known made = {first->handle,
                  {first->line.length, first->line.slope + sign * second.line.slope,
                   first->line.start + sign * second.line.start},
                  first->has_failed || second.has_failed};
    if (fmaxf(fabsf(made.line.slope), fabsf(made.line.start)) > LARGEST_EXACT) {
        return;
    }
    sl_apply apply = {CALL(sign > 0 ? "Add" : "Sub", first->handle, second.handle),
                      .device = pick_device(self), .update = below(self, 3) == 0};
    MUST(try_apply(self->channel, apply, &made.handle));
    if (apply.update) {
        *first = made;
    } else {
        keep(self, made);
    }
}

static void view(player *self) {
    known made = pick(self);
    sl_handle shape = put_integers(self->channel, INTEGERS(-1));
    if (below(self, 2)) { /* the channel then has to wait for its contents */
        MUST(try_apply(self->channel, (sl_apply){CALL("Sign", shape), .update = true}, &shape));
    }
    made.handle = APPLY(self->channel, "Reshape", made.handle, shape);
    MUST(sl_channel_delete(self->channel, shape));
    keep(self, made);
}

/* Outside training it gives its input back, and a mask. */
static void apply_with_two_outputs(player *self) {
    known made = pick(self);
    sl_handle outputs[2];
    MUST(try_apply(self->channel, (sl_apply){CALL("Dropout", made.handle), .output_count = 2},
                   outputs));
    sl_apply where = {CALL("Where", outputs[1], outputs[0], outputs[0])};
    made.handle = apply_one(self->channel, where);
    MUST(sl_channel_delete(self->channel, outputs[1]));
    keep(self, made);
    keep(self, (known){outputs[0], made.line, made.has_failed});
}

static void make_a_mistake(player *self) {
    known made = pick(self);
    sl_handle index = put_integers(self->channel, INTEGERS(made.line.length));
    sl_handle element = APPLY(self->channel, "Gather", made.handle, index);
    made.handle = APPLY(self->channel, "Add", made.handle, element);
    made.has_failed = true;
    MUST(sl_channel_delete(self->channel, index));
    MUST(sl_channel_delete(self->channel, element));
    keep(self, made);
}

static void check(sl_channel *channel, known tensor) {
    if (tensor.has_failed) {
        REQUIRE(code_of(try_get(channel, tensor.handle)) == SL_CODE_ARGUMENT);
    } else {
        REQUIRE(holds_ramp(channel, tensor.handle, tensor.line));
    }
}

static void get(player *self) {
    check(self->channel, pick(self));
}

static void borrow(player *self) {
    known tensor = self->own[below(self, TENSORS)];
    sl_array array;
    sl_loan *loan = NULL;
    if (!tensor.has_failed && info_of(self->channel, tensor.handle).device == 0) {
        MUST(sl_channel_borrow(self->channel, tensor.handle, &array, &loan));
        REQUIRE(ramp_matches(tensor.line, array.data));
        sl_loan_release(loan);
    }
}

static void drop(player *self) {
    MUST(sl_channel_drop(self->channel, pick(self).handle, NULL));
}

static void swap(player *self) {
    MUST((below(self, 3) ? sl_channel_swap_out : sl_channel_swap_in)(self->channel,
                                                                     pick(self).handle));
}

static void sync_and_change_settings(player *self) {
    sl_status status = sl_channel_sync(self->channel);
    MUST(sl_status_code(status) == SL_CODE_ARGUMENT ? SL_OK : status);
    sl_status_release(status);
    CHANGE_SETTING(self->channel, max_recomputes, (unsigned)below(self, 6));
    CHANGE_SETTING(self->channel, drop_enabled, below(self, 8) > 0);
}

static void change_limit(player *self) {
    MUST(sl_runtime_set_memory(self->table->stage.runtime, (4 + below(self, 2)) * SL_MIB));
}

static void run_model(player *self) {
    stage *on = &self->table->stage;
    REQUIRE(stage_computes_product(on, on->models[STAGE_PRODUCT]));
}

static const struct {
    void (*make)(player *self);
    size_t percent;
} moves[] = {{put, 8},
             {wrap, 2},
             {combine, 34},
             {view, 5},
             {apply_with_two_outputs, 5},
             {get, 12},
             {borrow, 3},
             {drop, 16},
             {swap, 9},
             {make_a_mistake, 1},
             {run_model, 2},
             {change_limit, 1},
             {sync_and_change_settings, 2}};

static void *play(void *context) {
    player *self = context;
    for (size_t i = 0; i < TENSORS; i++) {
        ramp line = pick_ramp(self);
        self->own[i] = (known){put_ramp(self->channel, line), line, false};
    }
    for (int i = 0; i < COMMANDS; i++) {
        size_t move = 0;
        for (size_t left = below(self, 100); left >= moves[move].percent; move++) {
            left -= moves[move].percent;
        }
        moves[move].make(self);
    }
    for (size_t i = 0; i < TENSORS; i++) {
        check(self->channel, self->own[i]);
    }
    return NULL;
}

/* Being observed makes a channel let go of its lock in more places. */
static void observe(void *context, const sl_observed *span) {
    (void)context, (void)span;
}

static void open_channels(table *self, uint64_t seed) {
    static const sl_observer observer = {sizeof observer, .operator_start = observe,
                                         .operator_end = observe};
    for (size_t i = 0; i < CHANNELS; i++) {
        sl_channel_options options = {.max_commands = seed % 2 ? 4 : 64,
                                      .observer = i ? &observer : NULL};
        sl_channel *channel = self->channels[i] = open_channel(self->stage.runtime, options);
        for (size_t size = 0; size < SL_COUNT_OF(lengths); size++) {
            sl_handle negated = APPLY(channel, "Neg", put_ramp(channel, RAMP(lengths[size], 1)));
            self->common[i][size] = (known){negated, RAMP(lengths[size], -1), false};
        }
    }
}

static void play_one_seed(uint64_t seed, bool has_device) {
    table the = {.has_device = has_device};
    stage_open(&the.stage, (sl_runtime_options){.memory = 5 * SL_MIB});
    lagging_options small = {.memory = SL_MIB, .jitter = seed, .unlogged = true};
    lagging *device = lagging_add(the.stage.runtime, small, NULL);
    open_channels(&the, seed);
    player players[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        players[i] = (player){&the, the.channels[i % CHANNELS], the.common[i % CHANNELS],
                              .seed = seed * THREADS + i};
        assert_int_equal(pthread_create(&threads[i], NULL, play, &players[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    for (size_t i = 0; i < CHANNELS; i++) {
        sl_channel_release(the.channels[i]);
    }
    sl_stats stats = stage_stats(&the.stage);
    stage_close(&the.stage);
    assert_int_equal(lagging_destroy(device), 0);
    assert_true(stats.memory_peak <= stats.memory_limit);
    assert_true(stats.swapped_out > 0 && stats.swapped_in > 0 && stats.recomputed > 0);
}

static void every_value_is_exact_on_the_cpu(void **state) {
    (void)state;
    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++) {
        play_one_seed(seed, false);
    }
}

static void every_value_is_exact_on_a_small_lagging_device(void **state) {
    (void)state;
    for (uint64_t seed = first_seed; seed < first_seed + seed_count; seed++) {
        play_one_seed(seed, true);
    }
}

int main(int count, char **arguments) {
    first_seed = count > 1 ? strtoull(arguments[1], NULL, 10) : first_seed;
    seed_count = count > 2 ? strtoull(arguments[2], NULL, 10) : seed_count;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_value_is_exact_on_the_cpu),
        cmocka_unit_test(every_value_is_exact_on_a_small_lagging_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
