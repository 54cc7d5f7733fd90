/* The public graph builder. */
#include <string.h>

#include "support/rig.h"

static const sl_run_options usual;

static void check_refused(const char *lines, sl_code code, const char *text) {
    rig *self = rig_create(1);
    rig_add_device(self, (lagging_options){0});
    assert_ok(sl_builder_add_output(self->builder, "y"));
    sl_status status = rig_try_nodes(self, lines);
    assert_fails(status ? status : sl_builder_load(self->builder, NULL, &self->model), code, text);
    assert_null(self->model);
    rig_destroy(self);
}

static void a_faulty_graph_is_refused_with_its_cause(void **state) {
    (void)state;
    check_refused("a = Neg y; y = Neg a", SL_CODE_FORMAT, "cycle");
    check_refused("a = Neg x ^y; y = Neg a", SL_CODE_FORMAT, "cycle");
    check_refused("y = Neg z", SL_CODE_FORMAT, "node \"y\" (Neg): value \"z\" is not defined");
    check_refused("y = Neg x ^z", SL_CODE_FORMAT, "value \"z\" is not defined");
    check_refused("a = Neg x", SL_CODE_FORMAT, "output \"y\" is not defined");
    check_refused("y = Neg x; y = Relu x", SL_CODE_FORMAT, "value \"y\" is defined twice");
    check_refused("x = Neg y", SL_CODE_FORMAT, "value \"x\" is defined twice");
    check_refused("y = Add x", SL_CODE_FORMAT, "input 1 is required");
    check_refused("y = Nothing x", SL_CODE_UNSUPPORTED, "Nothing");
    check_refused("y = Neg x @npu", SL_CODE_ARGUMENT, "(Neg): no device is named \"npu\"");
    check_refused("y = Tanh x @lag", SL_CODE_UNSUPPORTED, "(Tanh): device \"lag\" cannot run it");
}

static void a_call_that_fails_leaves_the_builder_as_it_was(void **state) {
    (void)state;
    rig *self = rig_create(1);
    sl_builder *builder = self->builder;
    assert_fails(sl_builder_add_input(builder, "x", SL_FLOAT32, 0, NULL), SL_CODE_FORMAT, "twice");
    assert_fails(sl_builder_add_input(builder, "", SL_FLOAT32, 0, NULL), SL_CODE_ARGUMENT, "name");
    assert_fails(sl_builder_add_input(builder, "y", SL_FLOAT32, 1, NULL), SL_CODE_ARGUMENT, "rank");
    assert_fails(sl_builder_add_input(builder, "y", SL_FLOAT32, 1, (int64_t[]){-2}),
                 SL_CODE_ARGUMENT, "input \"y\": has a dimension of -2");
    assert_fails(sl_builder_add_constant(builder, "y", NULL), SL_CODE_ARGUMENT, "needs a tensor");
    assert_fails(sl_builder_add_constant(builder, "x", self->input.value), SL_CODE_FORMAT, "twice");
    assert_fails(sl_builder_add_node(builder, NULL), SL_CODE_ARGUMENT, "needs");

    sl_node_spec node = {.size = sizeof node, .type = "Neg", .input_count = 1};
    assert_fails(sl_builder_add_node(builder, &node), SL_CODE_ARGUMENT, "first output");
    node.outputs = (const char *[]){"y", "y"};
    node.output_count = 2;
    assert_fails(sl_builder_add_node(builder, &node), SL_CODE_ARGUMENT, "no array");
    node.inputs = (const char *[]){"x"};
    assert_fails(sl_builder_add_node(builder, &node), SL_CODE_FORMAT, "\"y\" is defined twice");
    node.attributes =
        (sl_attribute_spec[]){{.name = "k"}, {.name = "k"}, {"s", SL_SPEC_STRING, .string = NULL}};
    node.attribute_count = 2;
    assert_fails(sl_builder_add_node(builder, &node), SL_CODE_FORMAT, "\"k\" is given twice");
    node.attributes++;
    assert_fails(sl_builder_add_node(builder, &node), SL_CODE_ARGUMENT, "\"s\" needs");

    rig_load(self, "y = Neg x", "y");
    assert_fails(sl_builder_add_output(builder, "y"), SL_CODE_FORMAT, "an output already");
    rig_expect(self, rig_submit(self, usual), -1, 0);
    rig_destroy(self);
}

static void constants_are_copied_and_a_model_outlives_its_builder(void **state) {
    (void)state;
    rig *self = rig_create(1);
    float elements[] = {2, 0, -4, 0, 6, 0, -8, 0};
    sl_value *strided = NULL;
    assert_ok(sl_value_wrap(SL_FLOAT32, 1, (int64_t[]){4}, (int64_t[]){8}, elements, &strided));
    assert_ok(sl_builder_add_constant(self->builder, "c", strided));
    sl_value_release(strided);
    memset(elements, 0, sizeof elements);
    rig_load(self, "y = Add x n; n = Neg c", "y");
    sl_builder_release(self->builder);
    self->builder = NULL;
    assert_int_equal(sl_model_describe(self->model)->weight_bytes, 16);
    rig_expect(self, rig_submit(self, usual), -1, 0);
    rig_destroy(self);
}

static void a_large_constant_serves_as_a_weight(void **state) {
    (void)state;
    rig *self = rig_create(1);
    sl_value *weight = NULL;
    assert_ok(sl_value_create(SL_FLOAT32, 2, (int64_t[]){RIG_WIDTH, 2048}, &weight));
    for (size_t i = 0; i < RIG_WIDTH; i++) {
        ((float *)sl_value_data(weight))[i * 2048 + i * 600] = 3;
    }
    assert_ok(sl_builder_add_constant(self->builder, "w", weight));
    sl_value_release(weight);
    rig_load(self, "h = MatMul x w; t = Transpose w; y = MatMul h t", "y");
    rig_expect(self, rig_submit(self, usual), 9, 0);
    rig_expect(self, rig_submit(self, (sl_run_options){.warm = true}), 9, 0);
    rig_destroy(self);
}

static void free_dimensions_take_any_size_and_fixed_ones_do_not(void **state) {
    (void)state;
    rig *self = rig_create(1);
    assert_ok(sl_builder_add_input(self->builder, "z", SL_FLOAT32, 2, (int64_t[]){-1, 1}));
    rig_load(self, "y = Add x z", "y");
    for (int64_t size = 1; size < 4; size++) {
        sl_value *z = NULL;
        sl_value *y = NULL;
        assert_ok(sl_value_create(SL_FLOAT32, 2, (int64_t[]){size, size / 3 + 1}, &z));
        sl_status status =
            sl_model_run(self->model, (sl_input[]){self->input, {"z", z}}, 2, &y, NULL);
        if (size < 3) {
            assert_ok(status);
            assert_int_equal(sl_value_count(y), size * RIG_WIDTH);
        } else {
            assert_fails(status, SL_CODE_ARGUMENT, "the model takes float32 [?,1]");
        }
        sl_value_release(y);
        sl_value_release(z);
    }
    rig_destroy(self);
}

static sl_status weigh(void *context, const sl_operation *operation, void *const *addresses) {
    (void)context;
    size_t integer_count = 0;
    size_t real_count = 0;
    const int64_t *integers = sl_operation_ints(operation, "integers", &integer_count);
    const float *reals = sl_operation_floats(operation, "reals", &real_count);
    float sum = (float)sl_operation_int(operation, "integer", 0) +
                sl_operation_float(operation, "real", 0) +
                (float)strlen(sl_operation_string(operation, "string")) +
                (float)integers[integer_count - 1] + reals[real_count - 1];
    for (size_t i = 0; i < RIG_WIDTH; i++) {
        ((float *)addresses[1])[i] = sum;
    }
    bool as_named = strcmp(operation->node, "scales") == 0 && operation->opset == 7;
    return as_named ? SL_OK : sl_status_create(SL_CODE_DEVICE, "another node");
}

static void attributes_of_every_kind_are_copied_and_reach_the_operator(void **state) {
    (void)state;
    rig *self = rig_create(1);
    sl_operator definition = {
        .size = sizeof definition, .name = "Weigh", .domain = "mine", .run = weigh};
    assert_ok(sl_runtime_add_operator(self->runtime, &definition));
    char string[] = "four";
    int64_t integers[] = {0, 8};
    float reals[] = {0, 0, 16};
    sl_attribute_spec attributes[] = {{"integer", SL_SPEC_INT, .integer = 1},
                                      {"real", SL_SPEC_FLOAT, .real = 2},
                                      {"string", SL_SPEC_STRING, .string = string},
                                      {"integers", SL_SPEC_INTS, .integers = integers, .count = 2},
                                      {"reals", SL_SPEC_FLOATS, .reals = reals, .count = 3}};
    sl_node_spec node = {.size = sizeof node,
                         .type = "Weigh",
                         .domain = "mine",
                         .opset = 7,
                         .name = "scales",
                         .inputs = (const char *[]){"x"},
                         .input_count = 1,
                         .outputs = (const char *[]){"y"},
                         .output_count = 1,
                         .attributes = attributes,
                         .attribute_count = 5};
    assert_ok(sl_builder_add_node(self->builder, &node));
    string[1] = 0;
    integers[1] = 0;
    reals[2] = 0;
    rig_load(self, "", "y");
    rig_expect(self, rig_submit(self, usual), 0, 31);
    rig_destroy(self);
}

static void only_unplaced_nodes_go_to_the_models_device(void **state) {
    (void)state;
    rig *self = rig_create(1);
    lagging *device = rig_add_device(self, (lagging_options){0});
    rig_load(self, "free = Neg x; pinned = Neg free @cpu; y = Note pinned", "y");
    rig_expect(self, rig_submit(self, usual), 1, 1);
    assert_int_equal(lagging_count(device).queued[LAGGING_LAUNCH], 0);

    sl_model_release(self->model);
    sl_model_options options = {.size = sizeof options, .device = "lag"};
    assert_ok(sl_builder_load(self->builder, &options, &self->model));
    rig_expect(self, rig_submit(self, usual), 1, 1);
    lagging_entry entry;
    assert_true(lagging_find(device, "free", &entry));
    assert_int_equal(lagging_count(device).queued[LAGGING_LAUNCH], 1);
    rig_destroy(self);
}

static void a_builder_is_charged_to_its_runtime(void **state) {
    (void)state;
    sl_runtime *runtime = NULL;
    sl_builder *builder = NULL;
    sl_value *large = NULL;
    sl_runtime_options options = {.size = sizeof options, .memory = 4 << 20, .threads = 1};
    assert_ok(sl_runtime_create(&options, &runtime));
    assert_ok(sl_builder_create(runtime, &builder));
    sl_runtime_release(runtime); /* the builder keeps it */
    assert_ok(sl_value_create(SL_FLOAT32, 1, (int64_t[]){2 << 20}, &large));
    assert_fails(sl_builder_add_constant(builder, "c", large), SL_CODE_BUDGET, "");
    assert_ok(sl_builder_add_input(builder, "c", SL_FLOAT32, 0, NULL));
    sl_value_release(large);
    sl_builder_release(builder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_faulty_graph_is_refused_with_its_cause),
        cmocka_unit_test(a_call_that_fails_leaves_the_builder_as_it_was),
        cmocka_unit_test(constants_are_copied_and_a_model_outlives_its_builder),
        cmocka_unit_test(a_large_constant_serves_as_a_weight),
        cmocka_unit_test(free_dimensions_take_any_size_and_fixed_ones_do_not),
        cmocka_unit_test(attributes_of_every_kind_are_copied_and_reach_the_operator),
        cmocka_unit_test(only_unplaced_nodes_go_to_the_models_device),
        cmocka_unit_test(a_builder_is_charged_to_its_runtime),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
