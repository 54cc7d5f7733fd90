/* Parses the text form of a test's graph. */
#include "support/sketch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/check.h"

enum {
    MOST_WORDS = 12
};

static sl_id intern(sl_graph *graph, const char *name) {
    sl_id id = SL_NO_ID;
    assert_ok(sl_graph_intern(graph, strcmp(name, "_") == 0 ? "" : name, &id));
    return id;
}

sl_symbol *sketch_symbol(sl_graph *graph, const char *name) {
    sl_id id = intern(graph, name);
    return &graph->symbols.items[id];
}

static int64_t *parse_ints(sl_graph *graph, char **words, size_t count) {
    int64_t *values = NULL;
    assert_ok(SL_NEW(graph->arena, values, count));
    for (size_t i = 0; i < count; i++) {
        values[i] = strtoll(words[i], NULL, 10);
    }
    return values;
}

static sl_constant *add_constant(sl_graph *graph, const char *name, sl_dtype dtype, size_t rank,
                                 const int64_t *dims) {
    static const sl_file unreadable = {.path = "nothing", .descriptor = -1};
    sl_constant *constant = NULL;
    assert_ok(SL_NEW(graph->arena, constant, 1));
    *constant = (sl_constant){.file = &unreadable, .stored = dtype};
    assert_ok(sl_tensor_make(dtype, (int)rank, dims, &constant->tensor));
    assert_ok(sl_graph_add_constant(graph, intern(graph, name), constant));
    return constant;
}

static void fill(sl_graph *graph, sl_constant *constant, const char *value) {
    size_t count = (size_t)sl_tensor_count(&constant->tensor);
    float *data = NULL;
    assert_ok(SL_NEW(graph->arena, data, count));
    for (size_t i = 0; i < count; i++) {
        data[i] = strtof(value, NULL);
    }
    constant->data = data;
}

static size_t split(char *text, const char *separators, char **words) {
    size_t count = 0;
    for (char *rest = NULL, *word = strtok_r(text, separators, &rest); word && count < MOST_WORDS;
         word = strtok_r(NULL, separators, &rest)) {
        words[count++] = word;
    }
    return count;
}

static sl_attribute parse_attribute(sl_graph *graph, char *word, char *equals) {
    *equals = '\0';
    char *value = equals + 1;
    sl_attribute attribute = {.name = word};
    if (strchr(value, ',')) {
        char *items[MOST_WORDS];
        attribute.kind = SL_ATTRIBUTE_INTS;
        attribute.count = split(value, ",", items);
        attribute.integers = parse_ints(graph, items, attribute.count);
    } else if (strchr(value, '.')) {
        attribute.kind = SL_ATTRIBUTE_FLOAT;
        attribute.real = strtof(value, NULL);
    } else {
        attribute.kind = SL_ATTRIBUTE_INT;
        attribute.integer = strtoll(value, NULL, 10);
    }
    return attribute;
}

static void add_node(sl_graph *graph, int opset, char **words, size_t count) {
    sl_node *node = NULL;
    assert_ok(SL_NEW(graph->arena, node, 1));
    *node = (sl_node){.name = words[0], .type = words[1], .domain = "", .opset = opset};
    assert_ok(SL_NEW(graph->arena, node->inputs, count));
    assert_ok(SL_NEW(graph->arena, node->outputs, 1));
    assert_ok(SL_NEW(graph->arena, node->after, count));
    assert_ok(SL_NEW(graph->arena, node->attributes, count));
    node->outputs[node->output_count++] = intern(graph, words[0]);
    for (size_t i = 2; i < count; i++) {
        char *word = words[i];
        char *equals = strchr(word, '=');
        if (equals) {
            node->attributes[node->attribute_count++] = parse_attribute(graph, word, equals);
        } else if (word[0] == '^') {
            node->after[node->after_count++] = intern(graph, word + 1);
        } else if (word[0] == '@') {
            node->device = (uint32_t)strtoul(word + 1, NULL, 10);
            node->placed = true;
        } else {
            if (strchr("-0123456789", word[0]) && !sketch_symbol(graph, word)->constant) {
                fill(graph, add_constant(graph, word, SL_FLOAT32, 0, NULL), word);
            }
            node->inputs[node->input_count++] = intern(graph, word);
        }
    }
    assert_ok(sl_graph_add_node(graph, node));
}

static void add_statement(sl_graph *graph, int *opset, char **words, size_t count) {
    const char *name = words[1];
    int64_t *numbers = parse_ints(graph, words + 2, count - 2);
    if (strcmp(words[0], "input") == 0) {
        sl_port port = {.name = name, .rank = count > 2 ? 1 : -1, .dims = numbers};
        assert_ok(SL_APPEND(graph->arena, &graph->inputs, &(sl_id){intern(graph, name)}));
        assert_ok(SL_APPEND(graph->arena, &graph->input_ports, &port));
    } else if (strcmp(words[0], "output") == 0) {
        assert_ok(SL_APPEND(graph->arena, &graph->outputs, &(sl_id){intern(graph, name)}));
    } else if (strcmp(words[0], "opset") == 0) {
        *opset = (int)strtol(name, NULL, 10);
    } else if (strcmp(words[0], "small") == 0 && count > 2) {
        fill(graph, add_constant(graph, name, SL_FLOAT32, count - 3, numbers + 1), words[2]);
    } else if (strcmp(words[0], "weight") == 0) {
        add_constant(graph, name, SL_FLOAT32, count - 2, numbers);
    } else if (strcmp(words[0], "ints") == 0) {
        add_constant(graph, name, SL_INT64, 1, &(int64_t){(int64_t)count - 2})->data = numbers;
    } else {
        add_node(graph, *opset, words, count);
    }
}

sl_graph *sketch(const char *text) {
    sl_graph *graph = NULL;
    char *rest = NULL;
    assert_ok(sl_graph_create(sl_system_allocator(), &graph));
    assert_ok(sl_arena_copy(graph->arena, text, strlen(text), (void *)&rest));
    int opset = 17;
    while (rest) {
        char *words[MOST_WORDS];
        size_t count = split(strsep(&rest, ";"), " ", words);
        if (count >= 2) {
            add_statement(graph, &opset, words, count);
        }
    }
    return graph;
}

sl_status sketch_compile(sl_graph *graph) {
    const sl_kernels *kernels = NULL;
    SL_TRY(sl_kernels_select(&kernels));
    SL_TRY(sl_graph_bind(graph));
    return sl_graph_compile(graph, kernels);
}

void assert_compiles_to(sl_graph *graph, const char *types) {
    assert_ok(sketch_compile(graph));
    char found[512] = "";
    for (size_t i = 0, at = 0; i < graph->nodes.count && at < sizeof found; i++) {
        at += (size_t)snprintf(found + at, sizeof found - at, "%s%s", i ? " " : "",
                               graph->nodes.items[i]->type);
    }
    assert_string_equal(found, types);
}
