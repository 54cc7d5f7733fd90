/* Reads a model's own functions, and turns the nodes that name one into calls of its body. */
#include <stdio.h>
#include <string.h>

#include "formats/onnx/reader.h"
#include "ops/control.h"

/* FunctionProto's fields. */
enum {
    NAME = 1,
    INPUT = 4,
    OUTPUT = 5,
    NODE = 7,
    OPSET_IMPORT = 9,
    DOMAIN = 10,
    DEFAULT_ATTRIBUTE = 11,
    OVERLOAD = 13
};

enum {
    MOST_ATTRIBUTES = 256 /* of a call, with the function's defaults; they are searched in turn */
};

static sl_status make_key(sl_onnx_reader *reader, const char *domain, const char *name,
                          sl_range overload, char **key) {
    const char *variant = NULL;
    SL_TRY(sl_onnx_peek_name(reader, overload, &variant));
    domain = strcmp(domain, "ai.onnx") == 0 ? "" : domain;
    size_t room = strlen(domain) + strlen(name) + strlen(variant) + 48;
    SL_TRY(SL_NEW(&reader->scratch, *key, room));
    (void)snprintf(*key, room, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain, name,
                   variant);
    return SL_OK;
}

sl_status sl_onnx_declare_function(sl_onnx_reader *reader, sl_range message) {
    sl_onnx_function function = {.message = message};
    const char *name = "", *domain = "";
    sl_range overload = {0};
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        switch (field.key) {
        case SL_BYTES(NAME): SL_TRY(sl_onnx_keep_name(reader, field.range, &name)); break;
        case SL_BYTES(DOMAIN): SL_TRY(sl_onnx_keep_name(reader, field.range, &domain)); break;
        case SL_BYTES(OVERLOAD): overload = field.range; break;
        case SL_BYTES(OPSET_IMPORT):
            SL_TRY(sl_onnx_read_opset(reader, field.range, &function.opsets));
            break;
        default: break;
        }
    }
    char *key = NULL;
    uint32_t number = (uint32_t)reader->functions.count;
    SL_TRY(make_key(reader, domain, name, overload, &key));
    if (sl_names_find(&reader->function_numbers, key, &number)) {
        return sl_fail(SL_CODE_FORMAT, "function \"%s\" is defined twice", name);
    }
    SL_TRY(SL_APPEND(&reader->scratch, &reader->functions, &function));
    return sl_names_set(&reader->function_numbers, &reader->scratch, key, number);
}

/* The body has inputs only for what the node gives. Its nodes see the others as left out. */
static sl_status read_input(sl_onnx_reader *reader, sl_range range, bool is_given,
                            sl_onnx_call *call, sl_graph *body) {
    const char *name = NULL;
    sl_id id = SL_NO_ID;
    SL_TRY(sl_onnx_keep_name(reader, range, &name));
    if (!is_given) {
        return sl_names_set(&call->absent, &reader->scratch, name, SL_NO_ID);
    }
    SL_TRY(sl_graph_intern(body, name, &id));
    return id == SL_NO_ID ? sl_fail(SL_CODE_FORMAT, "an input of its function has no name")
                          : SL_APPEND(body->arena, &body->inputs, &id);
}

static sl_status read_output(sl_onnx_reader *reader, sl_range range, sl_graph *body) {
    const char *name = NULL;
    sl_id id = SL_NO_ID;
    SL_TRY(sl_onnx_peek_name(reader, range, &name));
    SL_TRY(sl_graph_intern(body, name, &id));
    return id == SL_NO_ID ? sl_fail(SL_CODE_FORMAT, "an output of its function has no name")
                          : SL_APPEND(body->arena, &body->outputs, &id);
}

static sl_status read_signature(sl_onnx_reader *reader, const sl_node *node, sl_onnx_call *call,
                                sl_graph *body) {
    SL_LIST(sl_attribute) given = {node->attributes, node->attribute_count, node->attribute_count};
    size_t input = 0;
    for (sl_range message = call->function->message; message.at < message.end;) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key == SL_BYTES(INPUT)) {
            bool is_given = input < node->input_count && node->inputs[input] != SL_NO_ID;
            SL_TRY(read_input(reader, field.range, is_given, call, body));
            input++;
        } else if (field.key == SL_BYTES(OUTPUT)) {
            SL_TRY(read_output(reader, field.range, body));
        } else if (field.key == SL_BYTES(DEFAULT_ATTRIBUTE)) {
            sl_attribute fallback = {0};
            SL_TRY(sl_onnx_read_attribute(reader, field.range, &fallback));
            SL_TRY(fallback.name ? SL_APPEND(reader->arena, &given, &fallback) : SL_OK);
        }
    }
    call->given = given.items;
    call->given_count = given.count;
    if (given.count > MOST_ATTRIBUTES) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "function \"%s\" has more attributes than the limit of %d", node->type,
                       MOST_ATTRIBUTES);
    }
    if (node->input_count > input || node->output_count > body->outputs.count) {
        return sl_fail(SL_CODE_FORMAT, "function \"%s\" has only %zu inputs and %zu outputs",
                       node->type, input, body->outputs.count);
    }
    return SL_OK;
}

/* What is read and then dropped takes time too. */
static size_t bytes_so_far(const sl_onnx_reader *reader) {
    return reader->arena->bytes + reader->wire.bytes_seen;
}

static sl_status read_body(sl_onnx_reader *reader, const sl_node *node,
                           const sl_onnx_function *function, sl_graph *body) {
    const sl_onnx_call *caller = reader->call;
    sl_onnx_call call = {.function = function,
                         .bytes_before = caller ? caller->bytes_before : bytes_so_far(reader)};
    SL_TRY(sl_graph_check_inlined(reader->outermost, bytes_so_far(reader) - call.bytes_before));
    SL_TRY(read_signature(reader, node, &call, body));
    reader->call = &call;
    sl_status status = sl_onnx_read_nodes(reader, function->message, SL_BYTES(NODE), body);
    reader->call = caller;
    reader->outermost->inlined_bytes += caller ? 0 : bytes_so_far(reader) - call.bytes_before;
    return status;
}

sl_status sl_onnx_resolve_call(sl_onnx_reader *reader, sl_node *node, sl_range overload) {
    char *key = NULL;
    uint32_t number = 0;
    SL_TRY(reader->functions.count ? make_key(reader, node->domain, node->type, overload, &key)
                                   : SL_OK);
    if (!key || !sl_names_find(&reader->function_numbers, key, &number)) {
        return SL_OK;
    }
    sl_attribute body = {.name = "body", .kind = SL_ATTRIBUTE_GRAPH};
    SL_TRY(sl_onnx_descend(reader, &body.graph));
    sl_status status = read_body(reader, node, &reader->functions.items[number], body.graph);
    reader->depth--;
    SL_TRY(status);
    node->op = &sl_op_call;
    node->attribute_count = 1;
    return sl_arena_copy(reader->arena, &body, sizeof body, (void *)&node->attributes);
}
