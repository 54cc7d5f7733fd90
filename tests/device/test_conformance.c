/* What any device must do. It runs against the lagging device, with events and without, and against
 * the first device of each plug-in that has one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops/call.h"
#include "plan/launch.h"
#include "runtime/runtime.h"
#include "support/check.h"
#include "support/lagging.h"
#include "support/stage.h"

enum {
    LENGTH = 1 << 14,
    BYTES = LENGTH * sizeof(float),
    LAYERS = 6,
    LIMIT = 16 * BYTES,
    DEVICE = 1
};

static const char *subject; /* the device's name */
static sl_runtime *runtime;
static lagging *lagger;
static float ramp[LENGTH], result[LENGTH];

static void open_with_limit(size_t limit) {
    sl_runtime_options options = {.size = sizeof options, .threads = 2, .device_memory = limit};
    assert_ok(sl_runtime_create(&options, &runtime));
    lagging_options lags = {.name = subject, .events = strstr(subject, "events"), .jitter = 1};
    lagger = strncmp(subject, "lag", 3) == 0 ? lagging_add(runtime, lags, NULL) : NULL;
    size_t index = 0;
    assert_ok(sl_runtime_open_device(runtime, subject, &index));
    assert_int_equal(index, DEVICE);
    for (size_t i = 0; i < LENGTH; i++) {
        ramp[i] = (float)i;
        result[i] = -1;
    }
}

static int open_device(void **state) {
    (void)state;
    open_with_limit(LIMIT);
    return 0;
}

static sl_memory_info memory(void) {
    sl_memory_info info;
    assert_ok(sl_runtime_device_memory(runtime, DEVICE, &info));
    return info;
}

static int close_device(void **state) {
    (void)state;
    assert_ok(sl_runtime_stop(runtime, SL_STOP_DRAIN, NULL, NULL));
    assert_int_equal(memory().used, 0);
    sl_runtime_release(runtime);
    return lagger ? (int)lagging_destroy(lagger) : 0;
}

static sl_buffer *allocate(size_t bytes) {
    sl_buffer *buffer = NULL;
    assert_ok(sl_buffer_allocate(runtime, DEVICE, bytes, &buffer));
    return buffer;
}

static sl_buffer *wrap(size_t device, void *address, size_t bytes) {
    sl_buffer *buffer = NULL;
    assert_ok(sl_buffer_wrap(runtime, device, address, bytes, NULL, NULL, &buffer));
    return buffer;
}

static sl_buffer *part_of(sl_buffer *whole, size_t offset, size_t bytes) {
    return wrap(DEVICE, (char *)sl_buffer_address(whole) + offset, bytes);
}

/* Releases both. */
static void copy(sl_buffer *to, sl_buffer *from, unsigned stream) {
    assert_ok(sl_buffer_copy(to, from, stream));
    sl_buffer_release(to);
    sl_buffer_release(from);
}

static void copies_go_in_order_and_to_any_byte(void **state) {
    (void)state;
    sl_buffer *first = allocate(BYTES + 3);
    sl_buffer *second = allocate(BYTES + 77);
    for (unsigned stream = 0; stream < 2; stream++) {
        ramp[LENGTH - 1] = (float)stream;
        copy(part_of(first, 3, BYTES), wrap(0, ramp, BYTES), stream);
        copy(part_of(second, 77, BYTES), part_of(first, 3, BYTES), stream);
        copy(wrap(0, result, BYTES), part_of(second, 77, BYTES), stream);
        assert_ok(sl_runtime_sync_stream(runtime, DEVICE, stream));
        assert_memory_equal(result, ramp, BYTES);
    }
    sl_buffer_release(first);
    sl_buffer_release(second);
}

/* Longer than a driver's staging memory, and each reads on the host what the last one wrote. */
static void a_long_copy_reads_its_source_only_when_its_turn_comes(void **state) {
    const size_t bytes = 9 * SL_MIB + 5;
    assert_int_equal(close_device(state), 0);
    open_with_limit(2 * bytes);
    char *host = test_calloc(3, bytes);
    for (size_t i = 0; i < bytes; i++) {
        host[i] = (char)(i % 251);
    }
    sl_buffer *there = allocate(2 * bytes);
    for (size_t i = 0; i < 2; i++) {
        copy(part_of(there, i * bytes, bytes), wrap(0, host + i * bytes, bytes), 0);
        copy(wrap(0, host + (i + 1) * bytes, bytes), part_of(there, i * bytes, bytes), 0);
    }
    assert_ok(sl_runtime_sync_stream(runtime, DEVICE, 0));
    assert_int_equal(memcmp(host + 2 * bytes, host, bytes), 0);
    sl_buffer_release(there);
    test_free(host);
}

static void exhausted_memory_is_an_error_and_comes_back(void **state) {
    (void)state;
    sl_buffer *all = allocate(LIMIT);
    sl_buffer *more = NULL;
    assert_fails(sl_buffer_allocate(runtime, DEVICE, 1, &more), SL_CODE_BUDGET, subject);
    sl_buffer_release(all);
    sl_buffer_release(allocate(LIMIT));
}

static const sl_operation *prepare_negation(sl_arena *arena) {
    static const sl_node node = {.name = "slow", .type = "Neg", .domain = "", .opset = 13};
    sl_tensor x;
    sl_tensor y;
    assert_ok(sl_tensor_make(SL_FLOAT32, 1, (int64_t[]){LENGTH}, &x));
    sl_call call = {.op = sl_op_find(NULL, "Neg", 13), .input_count = 1, .output_count = 1};
    assert_ok(sl_call_allocate(&call, arena));
    call.inputs[0] = &x;
    call.outputs[0] = &y;
    assert_ok(sl_call_infer(&call));
    sl_launch launch;
    assert_ok(sl_launch_prepare(&runtime->places[DEVICE]->device, &node, &call, arena, &launch));
    assert_non_null(launch.operation);
    return launch.operation;
}

/* The memory is written over, on another stream, as soon as its deleter has run. */
static void a_buffer_outlasts_the_slow_kernels_that_read_it(void **state) {
    (void)state;
    answer deleted = ANSWER_INITIALIZER;
    sl_arena arena = {.allocator = sl_system_allocator()};
    const sl_operation *negation = prepare_negation(&arena);
    sl_buffer *block = allocate((size_t)2 * BYTES);
    void *addresses[] = {sl_buffer_address(block), (char *)sl_buffer_address(block) + BYTES};
    sl_buffer *source = NULL;
    assert_ok(
        sl_buffer_wrap(runtime, DEVICE, addresses[0], BYTES, answer_deletion, &deleted, &source));
    sl_buffer *host = wrap(0, ramp, BYTES);
    assert_ok(sl_buffer_copy(source, host, 0));
    for (size_t i = 0; i < 1000; i++) {
        assert_ok(sl_stream_launch(runtime->places[DEVICE]->device.streams, negation, addresses));
    }
    sl_buffer_release(source);
    answer_await(&deleted);
    copy(part_of(block, 0, BYTES), wrap(0, result, BYTES), 1);
    assert_ok(sl_runtime_sync_stream(runtime, DEVICE, 1));
    copy(wrap(0, result, BYTES), part_of(block, BYTES, BYTES), 0);
    assert_ok(sl_runtime_sync_stream(runtime, DEVICE, 0));
    for (size_t i = 0; i < LENGTH; i++) {
        assert_true(result[i] == -ramp[i]);
    }
    sl_buffer_release(host);
    sl_buffer_release(block);
    sl_arena_clear(&arena);
}

/* Adds LAYERS weights, each `step` throughout. Control edges keep the sums from being fused. */
static sl_model *load_sums(float step) {
    sl_builder *builder = NULL;
    sl_value *weight = NULL;
    assert_ok(sl_builder_create(runtime, &builder));
    assert_ok(sl_value_create(SL_FLOAT32, 1, (int64_t[]){LENGTH}, &weight));
    for (size_t i = 0; i < LENGTH; i++) {
        ((float *)sl_value_data(weight))[i] = step;
    }
    assert_ok(sl_builder_add_input(builder, "v0", SL_FLOAT32, 1, (int64_t[]){LENGTH}));
    for (int layer = 0; layer < LAYERS; layer++) {
        char i = (char)('0' + layer);
        const char *names[] = {(char[]){'v', i, 0}, (char[]){'w', i, 0},
                               (char[]){'v', (char)(i + 1), 0}};
        sl_node_spec node = {.size = sizeof node,
                             .type = "Add",
                             .inputs = names,
                             .input_count = 2,
                             .outputs = &names[2],
                             .output_count = 1,
                             .after = names,
                             .after_count = layer > 0};
        assert_ok(sl_builder_add_constant(builder, names[1], weight));
        assert_ok(sl_builder_add_node(builder, &node));
    }
    assert_ok(sl_builder_add_output(builder, (char[]){'v', '0' + LAYERS, 0}));
    sl_model *model = NULL;
    sl_model_options options = {.size = sizeof options, .device = subject};
    assert_ok(sl_builder_load(builder, &options, &model));
    sl_builder_release(builder);
    sl_value_release(weight);
    return model;
}

static sl_value *input_value(void) {
    sl_value *x = NULL;
    assert_ok(sl_value_wrap(SL_FLOAT32, 1, (int64_t[]){LENGTH}, NULL, ramp, &x));
    return x;
}

/* Submits several runs of each model at once. Model `i` adds `i + 1` in each layer. */
static void run_together(sl_model *const *models, size_t count) {
    sl_input input = {"v0", input_value()};
    sl_submission submission = {.size = sizeof submission, .inputs = &input, .input_count = 1};
    sl_run *runs[12];
    for (size_t i = 0; i < SL_COUNT_OF(runs); i++) {
        assert_ok(sl_model_submit(models[i % count], &submission, NULL, &runs[i]));
    }
    for (size_t i = 0; i < SL_COUNT_OF(runs); i++) {
        assert_ok(sl_run_wait(runs[i], -1));
        sl_value *y = sl_run_take_output(runs[i], 0);
        for (size_t k = 0; k < LENGTH; k++) {
            result[k] = ramp[k] + (float)(LAYERS * (i % count + 1));
        }
        assert_memory_equal(sl_value_data(y), result, BYTES);
        sl_value_release(y);
        sl_run_release(runs[i]);
    }
    sl_value_release((sl_value *)input.value);
}

static sl_share share_of(sl_model *model) {
    sl_input input = {"v0", input_value()};
    sl_split split = {0};
    assert_ok(sl_model_split(model, &input, 1, &split));
    sl_value_release((sl_value *)input.value);
    return split.shares[DEVICE];
}

static void weights_stay_between_runs_and_are_sent_once(void **state) {
    (void)state;
    sl_model *model = load_sums(1);
    run_together(&model, 1);
    assert_int_equal(memory().used - memory().releasing, LAYERS * BYTES);
    if (lagger) { /* each run has an input and an output */
        assert_int_equal(lagging_count(lagger).queued[LAGGING_COPY], LAYERS + 12 * 2);
    }
    sl_model_trim(model);
    assert_int_equal(memory().used - memory().releasing, 0);
    run_together(&model, 1);
    sl_model_release(model);
}

static void models_that_do_not_fit_together_take_turns(void **state) {
    (void)state;
    sl_model *models[] = {load_sums(1), load_sums(2), load_sums(3)};
    run_together(models, SL_COUNT_OF(models));
    for (size_t i = 0; i < SL_COUNT_OF(models); i++) {
        assert_int_equal(share_of(models[i]).resident, LAYERS * BYTES);
        sl_model_release(models[i]);
    }
}

/* A step has three blocks: its input, its weight and its output. A fourth takes the next weight. */
static void weights_stream_under_any_limit_that_has_room_for_one_step(void **state) {
    for (size_t blocks = 3; blocks < LAYERS + 2; blocks++) {
        assert_int_equal(close_device(state), 0);
        open_with_limit(blocks * BYTES);
        sl_model *model = load_sums(1);
        sl_share share = share_of(model);
        assert_int_equal(share.resident, blocks > 4 ? (blocks - 4) * BYTES : 0);
        assert_int_equal(share.resident + share.streamed, LAYERS * BYTES);
        run_together(&model, 1);
        sl_model_release(model);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_device, close_device)

static int test_device(const char *name) {
    const struct CMUnitTest tests[] = {
        TEST(copies_go_in_order_and_to_any_byte),
        TEST(a_long_copy_reads_its_source_only_when_its_turn_comes),
        TEST(exhausted_memory_is_an_error_and_comes_back),
        TEST(a_buffer_outlasts_the_slow_kernels_that_read_it),
        TEST(weights_stay_between_runs_and_are_sent_once),
        TEST(models_that_do_not_fit_together_take_turns),
        TEST(weights_stream_under_any_limit_that_has_room_for_one_step),
    };
    subject = name;
    print_message("device %s\n", name);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Given a device's name, and perhaps a pattern for those of tests, it runs only those. */
int main(int count, char **words) {
    if (count > 1) {
        cmocka_set_test_filter(count > 2 ? words[2] : "*");
        return test_device(words[1]);
    }
    int failures = test_device("lag") + test_device("lag-events");
    for (size_t i = 0; sl_backend_name(i); i++) {
        size_t devices = 0;
        sl_status absence = sl_backend_count_devices(sl_backend_name(i), &devices);
        print_message("%s%s", sl_status_message(absence), absence ? "\n" : "");
        failures += absence ? 0 : test_device(sl_backend_name(i));
        sl_status_release(absence);
    }
    return failures;
}
