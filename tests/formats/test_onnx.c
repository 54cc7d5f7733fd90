/* Loading models. Field numbers are those of onnx.proto. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "formats/onnx/onnx.h"
#include "support/check.h"
#include "support/proto.h"

static float weights[256 * 1024];

static void begin_model(proto *out) {
    proto_int(out, 1, 8);
    proto_begin(out, 7);
}

static void put_opset(proto *out, const char *domain, int version) {
    proto_begin(out, 8);
    proto_string(out, 1, domain);
    proto_int(out, 2, version);
    proto_end(out);
}

static void end_model(proto *out) {
    proto_end(out);
    put_opset(out, "", 17);
}

/* The node is left open for attributes. `a` and `b` may be NULL. */
static void begin_node(proto *out, const char *type, const char *output, const char *a,
                       const char *b) {
    proto_begin(out, 1);
    if (a) {
        proto_string(out, 1, a);
    }
    if (b) {
        proto_string(out, 1, b);
    }
    proto_string(out, 2, output);
    proto_string(out, 4, type);
}

static void put_node(proto *out, const char *type, const char *output, const char *a,
                     const char *b) {
    begin_node(out, type, output, a, b);
    proto_end(out);
}

/* A vector, left open for its data. */
static void begin_initializer(proto *out, const char *name, sl_dtype dtype, int64_t count) {
    proto_begin(out, 5);
    proto_int(out, 1, count);
    proto_int(out, 2, dtype);
    proto_string(out, 8, name);
}

static void put_entry(proto *out, unsigned number, const char *key, const char *value) {
    proto_begin(out, number);
    proto_string(out, 1, key);
    proto_string(out, 2, value);
    proto_end(out);
}

/* float32 [batch, 3, -7, unset]; `number` is 11 for an input and 12 for an output. */
static void put_port(proto *out, unsigned number, const char *name) {
    proto_begin(out, number);
    proto_string(out, 1, name);
    proto_begin(out, 2);
    proto_begin(out, 1);
    proto_int(out, 1, SL_FLOAT32);
    proto_begin(out, 2);
    proto_bytes(out, 1, "\x12\005batch", 7);
    proto_bytes(out, 1, "\x08\x03", 2);
    proto_begin(out, 1);
    proto_int(out, 1, -7);
    proto_end(out);
    proto_bytes(out, 1, "", 0);
    for (int level = 0; level < 4; level++) {
        proto_end(out);
    }
}

/* y = softmax(x + w * w) + c, with inputs listed before the initializer that replaces one. */
static proto sample_model(size_t weight_count) {
    proto out = {0};
    proto_int(&out, 1, 8);
    proto_string(&out, 2, "maker");
    proto_string(&out, 3, "1.2");
    put_entry(&out, 14, "licence", "MIT");
    proto_begin(&out, 7);
    put_port(&out, 11, "x");
    put_port(&out, 11, "w");
    begin_node(&out, "Constant", "c", NULL, NULL);
    proto_begin(&out, 5);
    proto_string(&out, 1, "value_floats");
    proto_float(&out, 7, 2.5F);
    proto_int(&out, 20, 6);
    proto_end(&out);
    proto_end(&out);
    put_node(&out, "Mul", "square", "w", "w");
    put_node(&out, "Add", "sum", "x", "square");
    put_node(&out, "Softmax", "soft", "sum", NULL);
    put_node(&out, "Add", "y", "soft", "c");
    begin_initializer(&out, "w", SL_FLOAT32, (int64_t)weight_count);
    proto_bytes(&out, 9, weights, weight_count * sizeof(float));
    proto_end(&out);
    put_port(&out, 12, "y");
    end_model(&out);
    return out;
}

static sl_status load(const proto *model, sl_graph **graph) {
    return sl_onnx_load_memory("model", model->bytes, model->size, sl_system_allocator(), graph);
}

/* Consumes `model`. */
static void assert_refused(proto *model, sl_code code, const char *text) {
    sl_graph *graph = NULL;
    assert_fails(load(model, &graph), code, text);
    assert_null(graph);
    proto_free(model);
}

static const sl_constant *constant_named(const sl_graph *graph, const char *name) {
    sl_id id = 0;
    assert_true(sl_names_find(&graph->ids, name, &id));
    return graph->symbols.items[id].constant;
}

static sl_status prepare(sl_graph *graph) {
    const sl_kernels *kernels = NULL;
    SL_TRY(sl_kernels_select(&kernels));
    SL_TRY(sl_graph_bind(graph));
    return sl_graph_compile(graph, kernels);
}

static void describes_what_the_file_declares(void **state) {
    (void)state;
    proto model = sample_model(3);
    sl_graph *graph = NULL;
    assert_ok(load(&model, &graph));
    assert_ok(sl_graph_bind(graph));
    assert_string_equal(graph->about.producer_name, "maker");
    assert_string_equal(graph->about.producer_version, "1.2");
    assert_string_equal(graph->metadata.items[0].key, "licence");
    assert_string_equal(graph->metadata.items[0].value, "MIT");
    assert_int_equal(graph->weight_bytes, 16);
    assert_int_equal(graph->input_ports.count, 1);
    const sl_port *port = graph->input_ports.items;
    assert_int_equal(port->rank, 4);
    assert_memory_equal(port->dims, ((int64_t[]){-1, 3, -1, -1}), 4 * sizeof(int64_t));
    assert_string_equal(port->dim_names[0], "batch");
    assert_null(port->dim_names[2]);

    char uses[200] = "";
    for (size_t i = 0, at = 0; i < graph->operators.count; i++) {
        const sl_operator_use *use = &graph->operators.items[i];
        at += (size_t)snprintf(uses + at, sizeof uses - at, "%s-%d:%zu@%s ", use->name,
                               use->version, use->count, use->first_node);
    }
    assert_string_equal(uses, "Constant-17:1@c Mul-17:1@square Add-17:2@sum Softmax-17:1@soft ");
    assert_int_equal(graph->nodes.count, 4);
    sl_graph_destroy(graph);
    proto_free(&model);
}

static void loading_and_compiling_read_no_weight(void **state) {
    (void)state;
    weights[100000] = 42;
    proto model = sample_model(SL_COUNT_OF(weights));
    temporary file = temporary_file(model.bytes, model.size);
    atomic_uint_least64_t bytes_read = 0;
    sl_graph *graph = NULL;
    assert_ok(sl_onnx_load(file.path, sl_system_allocator(), &bytes_read, &graph));
    assert_ok(prepare(graph));
    assert_in_range(bytes_read, 1, sizeof weights / 32);
    assert_in_range(graph->arena->bytes, 1, sizeof weights / 32);
    float value = 0;
    const sl_symbol *weight = &graph->symbols.items[graph->overridable.items[0]];
    assert_ok(sl_constant_read(weight->fallback, 100000, 1, &value));
    assert_true(value == 42);
    sl_graph_destroy(graph);
    unlink(file.path);
    proto_free(&model);
}

static void every_truncation_is_an_error(void **state) {
    (void)state;
    proto model = sample_model(3);
    size_t whole = model.size;
    for (model.size = 1; model.size < whole; model.size++) {
        sl_graph *graph = NULL;
        sl_status status = load(&model, &graph);
        assert_fails(status, SL_CODE_FORMAT, "truncated");
        assert_null(graph);
    }
    proto_free(&model);
}

static void damaged_bytes_never_crash_or_ask_for_much_memory(void **state) {
    (void)state;
    uint64_t seed = 7;
    size_t refused = 0;
    for (int round = 0; round < 20000; round++) {
        proto model = sample_model(3);
        for (int i = 0; i <= round % 3; i++) {
            model.bytes[random_next(&seed) % model.size] = (unsigned char)random_next(&seed);
        }
        sl_graph *graph = NULL;
        sl_status status = load(&model, &graph);
        status = status ? status : prepare(graph);
        assert_int_not_equal(sl_status_code(status), SL_CODE_SYSTEM);
        assert_true(!graph || graph->arena->bytes < 64 * SL_KIB);
        refused += status != SL_OK;
        sl_status_release(status);
        sl_graph_destroy(graph);
        proto_free(&model);
    }
    assert_in_range(refused, 10000, 19900);
}

typedef struct failing_allocator {
    sl_allocator allocator;
    size_t countdown, held;
} failing_allocator;

static sl_status failing_allocate(sl_allocator *allocator, size_t bytes, void **block) {
    failing_allocator *self = (failing_allocator *)allocator;
    if (self->countdown-- == 0) {
        return sl_fail_budget(bytes, "no room");
    }
    self->held += bytes;
    return sl_allocate(sl_system_allocator(), bytes, block);
}

static void failing_release(sl_allocator *allocator, void *block, size_t bytes) {
    ((failing_allocator *)allocator)->held -= bytes;
    sl_release(sl_system_allocator(), block, bytes);
}

static int lowest_free_descriptor(void) {
    int descriptor = dup(STDERR_FILENO);
    assert_true(descriptor >= 0 && close(descriptor) == 0);
    return descriptor;
}

static void a_failed_allocation_is_reported_and_leaks_nothing(void **state) {
    (void)state;
    proto model = sample_model(2000);
    temporary file = temporary_file(model.bytes, model.size);
    int descriptor = lowest_free_descriptor();
    size_t failures = 0;
    for (bool failed = true; failed; failures += failed) {
        failing_allocator heap = {{failing_allocate, failing_release}, failures, 0};
        sl_graph *graph = NULL;
        sl_status status = sl_onnx_load(file.path, &heap.allocator, NULL, &graph);
        status = status ? status : prepare(graph);
        failed = heap.countdown > failures; /* it has wrapped around */
        assert_fails(status, failed ? SL_CODE_BUDGET : SL_CODE_OK, failed ? "no room" : "");
        sl_graph_destroy(graph);
        assert_int_equal(heap.held, 0);
        assert_int_equal(lowest_free_descriptor(), descriptor);
    }
    assert_true(failures >= 8);
    unlink(file.path);
    proto_free(&model);
}

static void fields_may_be_split_unpacked_and_in_any_order(void **state) {
    (void)state;
    proto model = {0};
    put_opset(&model, "ai.onnx", 17);
    proto_begin(&model, 7);
    proto_begin(&model, 5);
    weights[9998] = 5;
    proto_float(&model, 4, -1);
    proto_int(&model, 1, 2);
    proto_bytes(&model, 4, weights, 9999 * sizeof(float));
    proto_string(&model, 8, "w");
    proto_bytes(&model, 1, "\x88\x27", 2); /* 5000, packed */
    proto_int(&model, 2, SL_FLOAT32);
    proto_end(&model);
    put_node(&model, "Softmax", "y", "w", NULL);
    proto_end(&model);
    proto_int(&model, 1, 8);

    sl_graph *graph = NULL;
    assert_ok(load(&model, &graph));
    assert_int_equal(graph->nodes.items[0]->opset, 17);
    const sl_constant *constant = constant_named(graph, "w");
    assert_string_equal(sl_tensor_text(&constant->tensor).text, "float32 [2,5000]");
    static float found[10000];
    assert_ok(sl_constant_read(constant, 0, 10000, found));
    assert_true(found[0] == -1 && found[9999] == 5);
    sl_graph_destroy(graph);
    proto_free(&model);
}

static void bools_read_as_zero_or_one(void **state) {
    (void)state;
    static const unsigned char raw[20000] = {0, 1, 2, 255};
    static const size_t counts[] = {4, sizeof raw};
    for (size_t form = 0; form < 4; form++) {
        size_t count = counts[form % 2];
        proto model = {0};
        begin_model(&model);
        begin_initializer(&model, "b", SL_BOOL, (int64_t)count);
        if (form < 2) {
            proto_bytes(&model, 9, raw, count);
        } else {
            proto_begin(&model, 5);
            for (size_t i = 0; i < count; i++) {
                proto_varint(&model, raw[i] * UINT64_C(256));
            }
            proto_end(&model);
        }
        proto_end(&model);
        end_model(&model);
        sl_graph *graph = NULL;
        assert_ok(load(&model, &graph));
        unsigned char found[4];
        assert_ok(sl_constant_read(constant_named(graph, "b"), 0, 4, found));
        assert_memory_equal(found, "\0\1\1\1", 4);
        sl_graph_destroy(graph);
        proto_free(&model);
    }
}

static void a_tensor_must_hold_what_it_declares(void **state) {
    (void)state;
    static const struct {
        sl_dtype dtype;
        unsigned field;
        int64_t count;
        const char *text;
    } cases[] = {
        {SL_FLOAT32, 9, INT64_C(1) << 39, "initializer \"w\": is declared as float32 [5497"},
        {SL_FLOAT32, 4, 1, "holds 8 bytes"},
        {SL_INT64, 7, INT64_C(1) << 39, "holds 8 bytes"},
        {SL_INT64, 7, 7, "holds 8 elements"},
        {SL_INT64, 4, 1, "holds 0 bytes"},
        {SL_FLOAT32, 9, -2, "negative dimension"},
    };
    for (size_t i = 0; i < SL_COUNT_OF(cases); i++) {
        proto model = {0};
        begin_model(&model);
        begin_initializer(&model, "w", cases[i].dtype, cases[i].count);
        proto_string(&model, cases[i].field, "12345678");
        proto_end(&model);
        end_model(&model);
        assert_refused(&model, SL_CODE_FORMAT, cases[i].text);
    }
}

static void a_name_with_a_zero_byte_is_refused(void **state) {
    (void)state;
    proto model = {0};
    begin_model(&model);
    begin_node(&model, "Add", "y", "x", NULL);
    proto_bytes(&model, 1, "x\0other", 7);
    proto_end(&model);
    end_model(&model);
    assert_refused(&model, SL_CODE_FORMAT, "zero byte");
}

static proto nested_model(int depth) {
    proto model = {0};
    begin_model(&model);
    for (int level = 0; level < depth; level++) {
        begin_node(&model, "Nest", "y", NULL, NULL);
        proto_begin(&model, 5);
        proto_string(&model, 1, "body");
        proto_begin(&model, 6);
    }
    put_node(&model, "Innermost", "y", NULL, NULL);
    for (int level = 0; level < 3 * depth; level++) {
        proto_end(&model);
    }
    end_model(&model);
    return model;
}

static void subgraphs_are_searched_to_a_stated_depth(void **state) {
    (void)state;
    proto model = nested_model(32);
    sl_graph *graph = NULL;
    assert_ok(load(&model, &graph));
    assert_fails(sl_graph_bind(graph), SL_CODE_UNSUPPORTED,
                 "Nest (ai.onnx, opset 17) at node \"y\" and 31 more\n  Innermost (ai.onnx");
    sl_graph_destroy(graph);
    proto_free(&model);
    model = nested_model(33);
    assert_refused(&model, SL_CODE_UNSUPPORTED, "limit of 32");
}

static void an_external_file_is_opened_once_and_may_pass_4_gib(void **state) {
    (void)state;
    temporary data = temporary_file("", 0);
    FILE *stream = fopen(data.path, "wb");
    assert_true(stream && fseeko(stream, INT64_C(5000019996), SEEK_SET) == 0 &&
                fwrite(&(float){3}, sizeof(float), 1, stream) == 1 && fclose(stream) == 0);
    proto model = {0};
    begin_model(&model);
    for (int i = 0; i < 2; i++) {
        char location[300];
        (void)snprintf(location, sizeof location, "%s%s", i ? "./a/.." : ".",
                       strrchr(data.path, '/'));
        begin_initializer(&model, i ? "large" : "small", SL_FLOAT32, i ? 5000 : 1);
        put_entry(&model, 13, "offset", i ? "5000000000" : "5000019996");
        put_entry(&model, 13, "location", location);
        proto_int(&model, 14, 1);
        proto_end(&model);
    }
    end_model(&model);
    temporary file = temporary_file(model.bytes, model.size);
    sl_graph *graph = NULL;
    assert_ok(sl_onnx_load(file.path, sl_system_allocator(), NULL, &graph));
    unlink(file.path);
    unlink(data.path);
    assert_int_equal(graph->files.count, 2);
    float last = 0;
    assert_ok(sl_constant_read(constant_named(graph, "large"), 4999, 1, &last));
    assert_true(last == 3 && *(const float *)constant_named(graph, "small")->data == 3);
    sl_graph_destroy(graph);
    assert_refused(&model, SL_CODE_ARGUMENT, "load the model by its path");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(describes_what_the_file_declares),
        cmocka_unit_test(loading_and_compiling_read_no_weight),
        cmocka_unit_test(every_truncation_is_an_error),
        cmocka_unit_test(damaged_bytes_never_crash_or_ask_for_much_memory),
        cmocka_unit_test(a_failed_allocation_is_reported_and_leaks_nothing),
        cmocka_unit_test(fields_may_be_split_unpacked_and_in_any_order),
        cmocka_unit_test(bools_read_as_zero_or_one),
        cmocka_unit_test(a_tensor_must_hold_what_it_declares),
        cmocka_unit_test(a_name_with_a_zero_byte_is_refused),
        cmocka_unit_test(subgraphs_are_searched_to_a_stated_depth),
        cmocka_unit_test(an_external_file_is_opened_once_and_may_pass_4_gib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
