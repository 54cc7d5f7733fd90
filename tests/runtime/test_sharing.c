/* One limit, shared between a run and what happens beside it. */
#include <string.h>

#include "base/numbers.h"
#include "sluice/sluice.h"
#include "support/check.h"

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

/* y = 3 * (2 * x), with the intruder in the middle. */
static sl_model *load(intruder *self) {
    sl_operator op = {.size = sizeof op, .name = "Intrude", .context = self, .run = intrude};
    assert_ok(sl_runtime_add_operator(self->runtime, &op));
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
    intruder self = {0};
    sl_runtime_options options = {.size = sizeof options, .memory = 16 * SL_MIB, .threads = 2};
    assert_ok(sl_runtime_create(&options, &self.runtime));
    sl_model *model = load(&self);
    check_run(model);
    assert_int_equal(stats_of(self.runtime).weights_resident, 2 * SL_MIB);

    self.intrudes = true;
    check_run(model);
    assert_non_null(self.buffer);
    assert_int_equal(stats_of(self.runtime).weights_resident, SL_MIB);
    assert_in_range(stats_of(self.runtime).memory_peak, 15 * SL_MIB, 16 * SL_MIB);
    sl_buffer_release(self.buffer);
    sl_model_release(model);
    sl_runtime_release(self.runtime);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_running_model_gives_up_the_weights_that_no_step_is_using),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
