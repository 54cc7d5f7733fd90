/* One limit, shared between a run and what happens beside it. */
#include <string.h>

#include "runtime/runtime.h"
#include "support/check.h"
#include "support/latch.h"
#include "support/process.h"

enum {
    WIDTH = 512
}; /* a square weight is then 1 MiB */

typedef struct intruder {
    sl_runtime *runtime;
    bool intrudes;
    sl_buffer *buffer;
} intruder;

static sl_stats stats_of(sl_runtime *runtime) {
    sl_stats stats = {.size = sizeof stats};
    sl_runtime_stats(runtime, &stats);
    return stats;
}

/* Passes its input on, after asking for more memory than is free. */
static sl_status intrude(void *context, const sl_operation *operation, void *const *addresses) {
    (void)operation;
    intruder *self = context;
    memcpy(addresses[1], addresses[0], WIDTH * sizeof(float));
    size_t bytes = stats_of(self->runtime).memory_available + SL_MIB / 2;
    return self->intrudes ? sl_buffer_allocate(self->runtime, 0, bytes, &self->buffer) : SL_OK;
}

static void add_node(sl_builder *builder, const char *type, const char *input, const char *weight,
                     const char *output) {
    sl_node_spec node = {.size = sizeof node,
                         .type = type,
                         .inputs = (const char *[]){input, weight},
                         .input_count = weight ? 2 : 1,
                         .outputs = &output,
                         .output_count = 1};
    assert_ok(sl_builder_add_node(builder, &node));
}

static void add_diagonal(sl_builder *builder, const char *name, float factor) {
    sl_value *weight = NULL;
    assert_ok(sl_value_create(SL_FLOAT32, 2, (int64_t[]){WIDTH, WIDTH}, &weight));
    for (size_t i = 0; i < WIDTH; i++) {
        ((float *)sl_value_data(weight))[i * WIDTH + i] = factor;
    }
    assert_ok(sl_builder_add_constant(builder, name, weight));
    sl_value_release(weight);
}

static void open_runtime(intruder *self, size_t memory, unsigned threads) {
    *self = (intruder){0};
    sl_runtime_options options = {.size = sizeof options, .memory = memory, .threads = threads};
    assert_ok(sl_runtime_create(&options, &self->runtime));
    sl_operator op = {.size = sizeof op, .name = "Intrude", .context = self, .run = intrude};
    assert_ok(sl_runtime_add_operator(self->runtime, &op));
}

/* y = 3 * (2 * x), with the intruder in the middle. Its graph holds 2 MiB, and as much again
 * packed. */
static sl_model *load(intruder *self) {
    sl_builder *builder = NULL;
    assert_ok(sl_builder_create(self->runtime, &builder));
    assert_ok(sl_builder_add_input(builder, "x", SL_FLOAT32, 2, (int64_t[]){1, WIDTH}));
    add_diagonal(builder, "two", 2);
    add_diagonal(builder, "three", 3);
    add_node(builder, "MatMul", "x", "two", "a");
    add_node(builder, "Intrude", "a", NULL, "b");
    add_node(builder, "MatMul", "b", "three", "y");
    assert_ok(sl_builder_add_output(builder, "y"));
    sl_model *model = NULL;
    assert_ok(sl_builder_load(builder, NULL, &model));
    sl_builder_release(builder);
    return model;
}

static size_t minimum_for(sl_model *model) {
    sl_value *input = NULL;
    sl_minimum minimum;
    assert_ok(sl_value_create(SL_FLOAT32, 2, (int64_t[]){1, WIDTH}, &input));
    assert_ok(sl_model_minimum_memory(model, &(sl_input){"x", input}, 1, NULL, &minimum));
    sl_value_release(input);
    return minimum.bytes;
}

static void check_run(sl_model *model) {
    float x[WIDTH];
    for (size_t i = 0; i < WIDTH; i++) {
        x[i] = (float)i;
    }
    sl_value *input = NULL;
    sl_value *output = NULL;
    assert_ok(sl_value_wrap(SL_FLOAT32, 2, (int64_t[]){1, WIDTH}, NULL, x, &input));
    sl_run_options options = {.size = sizeof options, .warm = true};
    assert_ok(sl_model_run(model, &(sl_input){"x", input}, 1, &output, &options));
    for (size_t i = 0; i < WIDTH; i++) {
        assert_true(((const float *)sl_value_data(output))[i] == 6 * x[i]);
    }
    sl_value_release(input);
    sl_value_release(output);
}

static void a_running_model_gives_up_the_weights_that_no_step_is_using(void **state) {
    (void)state;
    intruder self;
    open_runtime(&self, 16 * SL_MIB, 2);
    sl_model *model = load(&self);
    check_run(model);
    assert_int_equal(stats_of(self.runtime).weights_resident, 2 * SL_MIB);
    assert_int_equal(stats_of(self.runtime).evictions, 0);

    self.intrudes = true;
    check_run(model);
    assert_non_null(self.buffer);
    assert_int_equal(stats_of(self.runtime).weights_resident, SL_MIB);
    assert_int_equal(stats_of(self.runtime).evictions, 1);
    assert_in_range(stats_of(self.runtime).memory_peak, 15 * SL_MIB, 16 * SL_MIB);
    sl_buffer_release(self.buffer);
    sl_model_release(model);
    sl_runtime_release(self.runtime);
}

static bool claim_from(void *context, size_t bytes) {
    return bytes <= *(const size_t *)context;
}

static void a_run_whose_caller_has_no_room_for_its_outputs_computes_nothing(void **state) {
    (void)state;
    intruder self;
    open_runtime(&self, 16 * SL_MIB, 2);
    sl_model *model = load(&self);
    sl_value *input = NULL;
    sl_value *output = NULL;
    assert_ok(sl_value_create(SL_FLOAT32, 2, (int64_t[]){1, WIDTH}, &input));
    size_t room = WIDTH * sizeof(float) - 1;
    sl_run_options options = {
        .size = sizeof options, .warm = true, .claim_outputs = claim_from, .claim_context = &room};
    assert_fails(sl_model_run(model, &(sl_input){"x", input}, 1, &output, &options), SL_CODE_BUSY,
                 "no room");
    assert_null(output);
    assert_int_equal(stats_of(self.runtime).weights_resident, 0);

    room *= 2;
    assert_ok(sl_model_run(model, &(sl_input){"x", input}, 1, &output, &options));
    room = 0; /* an output that the caller gives needs none */
    assert_ok(sl_model_run(model, &(sl_input){"x", input}, 1, &output, &options));
    sl_value_release(input);
    sl_value_release(output);
    sl_model_release(model);
    sl_runtime_release(self.runtime);
}

static void a_refused_limit_changes_nothing_and_the_one_that_it_names_works(void **state) {
    (void)state;
    intruder self;
    open_runtime(&self, 16 * SL_MIB, 2);
    sl_model *model = load(&self);
    check_run(model);
    sl_stats before = stats_of(self.runtime);
    sl_status refusal = sl_runtime_set_memory(self.runtime, SL_MIB);
    size_t minimum = sl_status_minimum_bytes(refusal);
    assert_fails(refusal, SL_CODE_BUDGET, "need at least");
    assert_fails(sl_runtime_set_memory(self.runtime, minimum - 1), SL_CODE_BUDGET, "need at least");
    sl_stats after = stats_of(self.runtime);
    assert_int_equal(after.memory_limit, before.memory_limit);
    assert_int_equal(after.memory_used, before.memory_used);
    check_run(model);
    assert_int_equal(stats_of(self.runtime).plans, before.plans);

    assert_ok(sl_runtime_set_memory(self.runtime, minimum));
    assert_int_equal(stats_of(self.runtime).weights_resident, 0);
    sl_model_release(model);
    sl_runtime_release(self.runtime);
}

/* Pool workers start only when there is work for them, and these tasks each keep one. */
typedef struct sitter {
    sl_task task;
    latch *seated;
    size_t company;
} sitter;

static void sit(sl_task *task, unsigned seat) {
    (void)seat;
    sitter self = *SL_CONTAINER_OF(task, sitter, task);
    latch_raise(self.seated);
    latch_await(self.seated, self.company);
}

static void workers_that_have_started_count_towards_a_lower_limit(void **state) {
    (void)state;
    intruder self;
    sitter sitters[8];
    latch seated = LATCH_INITIALIZER;
    open_runtime(&self, 0, SL_COUNT_OF(sitters));
    assert_ok(sl_pool_start(&self.runtime->pool));
    for (size_t i = 0; i < SL_COUNT_OF(sitters); i++) {
        sitters[i] = (sitter){{.run = sit}, &seated, SL_COUNT_OF(sitters)};
        sl_pool_submit(&self.runtime->pool, &sitters[i].task);
    }
    latch_await(&seated, SL_COUNT_OF(sitters));
    sl_model *model = load(&self);
    sl_status refusal = sl_runtime_set_memory(self.runtime, SL_MIB);
    assert_ok(sl_runtime_set_memory(self.runtime, sl_status_minimum_bytes(refusal) + 64 * SL_KIB));
    sl_status_release(refusal);
    assert_ok(sl_runtime_set_memory(self.runtime, minimum_for(model)));
    check_run(model);
    sl_model_release(model);
    sl_runtime_release(self.runtime);
}

static void a_small_limit_uses_fewer_threads_rather_than_refuse(void **state) {
    (void)state;
    intruder self;
    open_runtime(&self, 6 * SL_MIB - 128 * SL_KIB, 64); /* their stacks alone would be 6 MiB */
    sl_model *model = load(&self);
    check_run(model);
    assert_in_range(count_threads("sluice-pool"), 1, 3);
    sl_model_release(model);
    sl_runtime_release(self.runtime);
}

/* As if the Runtime had started in a container with this much room. */
static void contain(sl_runtime *runtime, size_t room) {
    runtime->reader.host_room = room;
    assert_ok(sl_runtime_set_memory(runtime, 0));
}

static void in_a_container_weights_are_kept_only_up_to_half_of_its_room(void **state) {
    (void)state;
    intruder self;
    open_runtime(&self, 0, 2);
    sl_model *model = load(&self);
    size_t aim = self.runtime->heap.lasting_bytes + 5 * SL_MIB / 2;
    contain(self.runtime, 2 * aim);
    check_run(model);
    sl_stats stats = stats_of(self.runtime);
    assert_int_equal(stats.memory_limit, 0);
    assert_int_equal(stats.weights_resident, SL_MIB);
    assert_in_range(stats.memory_used + stats.memory_kept, 0, aim);

    contain(self.runtime, 0);
    check_run(model);
    assert_int_equal(stats_of(self.runtime).weights_resident, 0);
    sl_model_release(model);
    sl_runtime_release(self.runtime);
}

/* The most that is charged for x times its transpose times x, whose middle is 16 MiB. */
static size_t peak_of_gram_product(size_t room) {
    enum {
        ROWS = 2048,
        COLUMNS = 8
    };
    intruder self;
    sl_builder *builder = NULL;
    sl_model *model = NULL;
    open_runtime(&self, 0, 2);
    contain(self.runtime, room);
    assert_ok(sl_builder_create(self.runtime, &builder));
    assert_ok(sl_builder_add_input(builder, "x", SL_FLOAT32, -1, NULL));
    add_node(builder, "Transpose", "x", NULL, "t");
    add_node(builder, "MatMul", "x", "t", "gram");
    add_node(builder, "MatMul", "gram", "x", "y");
    assert_ok(sl_builder_add_output(builder, "y"));
    assert_ok(sl_builder_load(builder, NULL, &model));
    sl_builder_release(builder);

    sl_value *x = NULL;
    sl_value *y = NULL;
    assert_ok(sl_value_create(SL_FLOAT32, 2, (int64_t[]){ROWS, COLUMNS}, &x));
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        ((float *)sl_value_data(x))[i] = 1;
    }
    assert_ok(sl_model_run(model, &(sl_input){"x", x}, 1, &y, NULL));
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        assert_true(((const float *)sl_value_data(y))[i] == ROWS * COLUMNS);
    }
    size_t peak = stats_of(self.runtime).memory_peak;
    sl_value_release(x);
    sl_value_release(y);
    sl_model_release(model);
    sl_runtime_release(self.runtime);
    return peak;
}

static void in_a_container_plans_are_tighter_but_no_run_is_refused(void **state) {
    (void)state;
    assert_in_range(peak_of_gram_product(SIZE_MAX), 16 * SL_MIB, 32 * SL_MIB);
    assert_in_range(peak_of_gram_product(16 * SL_MIB), 0, 8 * SL_MIB);
    assert_in_range(peak_of_gram_product(0), 0, 4 * SL_MIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_running_model_gives_up_the_weights_that_no_step_is_using),
        cmocka_unit_test(a_run_whose_caller_has_no_room_for_its_outputs_computes_nothing),
        cmocka_unit_test(a_refused_limit_changes_nothing_and_the_one_that_it_names_works),
        cmocka_unit_test(workers_that_have_started_count_towards_a_lower_limit),
        cmocka_unit_test(a_small_limit_uses_fewer_threads_rather_than_refuse),
        cmocka_unit_test(in_a_container_weights_are_kept_only_up_to_half_of_its_room),
        cmocka_unit_test(in_a_container_plans_are_tighter_but_no_run_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
