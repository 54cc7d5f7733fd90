/* Loads a model: reads the ModelProto around the graph, or says what the file is instead. */
#include "formats/onnx/onnx.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "formats/identify.h"
#include "formats/onnx/reader.h"

enum {
    IR_VERSION = 1, /* ModelProto */
    PRODUCER_NAME = 2,
    PRODUCER_VERSION = 3,
    MODEL_DOMAIN = 4,
    MODEL_VERSION = 5,
    DOC_STRING = 6,
    GRAPH = 7,
    OPSET_IMPORT = 8,
    METADATA = 14,
    FUNCTIONS = 25,
    OPSET_DOMAIN = 1, /* OperatorSetIdProto */
    OPSET_VERSION = 2,
    TENSOR_DATA_TYPE = 2 /* TensorProto */
};

enum {
    FIRST_IR_WITH_OPSETS = 3,
    FIRST_IR_WITH_OVERRIDES = 4
};

typedef struct outline {
    uint64_t ir_version;
    sl_range graph;
    bool plausible; /* something that only a model would have has been seen */
} outline;

sl_status sl_onnx_read_opset(sl_onnx_reader *reader, sl_range message, sl_names *opsets) {
    const char *domain = "";
    uint64_t version = 0;
    while (message.at < message.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key == SL_BYTES(OPSET_DOMAIN)) {
            SL_TRY(sl_onnx_keep_name(reader, field.range, &domain));
        } else if (field.key == SL_VARINT(OPSET_VERSION)) {
            version = field.value;
        }
    }
    if (version > INT_MAX) {
        return sl_fail(SL_CODE_FORMAT, "imports the impossible opset %" PRId64, (int64_t)version);
    }
    domain = strcmp(domain, "ai.onnx") == 0 ? "" : domain;
    return sl_names_set(opsets, &reader->scratch, domain, (uint32_t)version);
}

static sl_status read_property(sl_onnx_reader *reader, sl_range message) {
    sl_range key, value;
    sl_property property;
    SL_TRY(sl_onnx_read_entry(reader, message, &key, &value));
    SL_TRY(sl_onnx_keep_name(reader, key, &property.key));
    SL_TRY(sl_onnx_keep_text(reader, value, &property.value));
    return SL_APPEND(reader->arena, &reader->outermost->metadata, &property);
}

static sl_status read_field(sl_onnx_reader *reader, const sl_field *field, outline *found) {
    sl_model_info *about = &reader->outermost->about;
    switch (field->key) {
    case SL_VARINT(IR_VERSION): found->ir_version = field->value; return SL_OK;
    case SL_BYTES(PRODUCER_NAME):
        return sl_onnx_keep_text(reader, field->range, &about->producer_name);
    case SL_BYTES(PRODUCER_VERSION):
        return sl_onnx_keep_text(reader, field->range, &about->producer_version);
    case SL_BYTES(GRAPH): return sl_wire_keep_once(field, &found->graph);
    case SL_BYTES(OPSET_IMPORT): return sl_onnx_read_opset(reader, field->range, &reader->opsets);
    case SL_BYTES(FUNCTIONS): return sl_onnx_declare_function(reader, field->range);
    case SL_BYTES(MODEL_DOMAIN): return sl_onnx_keep_text(reader, field->range, &about->domain);
    case SL_BYTES(DOC_STRING): return sl_onnx_keep_text(reader, field->range, &about->description);
    case SL_VARINT(MODEL_VERSION): about->version = (int64_t)field->value; return SL_OK;
    case SL_BYTES(METADATA): return read_property(reader, field->range);
    case SL_VARINT(TENSOR_DATA_TYPE):
        return sl_fail(SL_CODE_FORMAT, "is an ONNX tensor, not a model; pass it as an input");
    default: return SL_OK;
    }
}

/* The graph is read last, because its nodes need the opsets and functions that follow it. */
static sl_status read_model(sl_onnx_reader *reader, outline *found) {
    sl_range message = {0, reader->wire.file->stamp.size};
    while (message.at < message.end) {
        bool first = message.at == 0;
        sl_field field;
        sl_status status = sl_wire_next(&reader->wire, &message, &field);
        found->plausible |= first && (field.key == SL_VARINT(IR_VERSION) ||
                                      field.key == SL_VARINT(TENSOR_DATA_TYPE));
        SL_TRY(status);
        SL_TRY(read_field(reader, &field, found));
    }
    if (!found->graph.end) {
        return sl_fail(SL_CODE_FORMAT, "has no graph: it is truncated, or not an ONNX model");
    }
    found->plausible = true;
    if (reader->opsets.count == 0) {
        if (found->ir_version == 0 || found->ir_version >= FIRST_IR_WITH_OPSETS) {
            return sl_fail(SL_CODE_FORMAT, "imports no opset: it is truncated, or badly exported");
        }
        SL_TRY(sl_names_set(&reader->opsets, &reader->scratch, "", 1));
    }
    reader->may_override = found->ir_version >= FIRST_IR_WITH_OVERRIDES;
    return sl_onnx_read_graph(reader, found->graph, reader->outermost);
}

/* What the reader tripped over is of no use to someone who gave it another kind of file. */
static sl_status explain(const sl_file *file, const outline *found, sl_status status) {
    if (sl_status_code(status) != SL_CODE_FORMAT) {
        return status;
    }
    const sl_file_kind *kind = sl_file_identify(file);
    if (!kind && found->plausible) {
        return status;
    }
    sl_status_release(status);
    return kind ? sl_fail(SL_CODE_FORMAT, "is %s, not an ONNX model; %s", kind->name, kind->advice)
                : sl_fail(SL_CODE_FORMAT, "is not an ONNX model, nor any format that Sluice knows");
}

/* Reads the first of the graph's files. */
static sl_status read_file(sl_graph *graph, bool in_memory) {
    sl_onnx_reader reader = {.outermost = graph,
                             .arena = graph->arena,
                             .scratch = {.allocator = graph->arena->allocator},
                             .in_memory = in_memory,
                             .wire = {.file = graph->files.items[0]}};
    outline found = {0};
    sl_status status = read_model(&reader, &found);
    sl_arena_clear(&reader.scratch);
    SL_TRY(explain(reader.wire.file, &found, status));
    for (size_t i = 0; i < graph->files.count; i++) {
        SL_TRY(sl_file_verify(graph->files.items[i]));
    }
    return SL_OK;
}

static sl_status hand_over(const char *name, sl_graph *made, sl_status status, sl_graph **graph) {
    if (status) {
        sl_graph_destroy(made);
        return sl_file_blame(name, status);
    }
    *graph = made;
    return SL_OK;
}

sl_status sl_onnx_load(const char *path, sl_allocator *allocator, atomic_uint_least64_t *bytes_read,
                       sl_graph **graph) {
    sl_graph *made = NULL;
    sl_status status = sl_graph_create(allocator, &made);
    status = status ? status : sl_onnx_open(made, path, bytes_read);
    status = status ? status : read_file(made, false);
    return hand_over(path, made, status, graph);
}

static sl_status wrap(sl_graph *graph, const char *name, const void *bytes, size_t byte_count) {
    sl_file *file = NULL;
    const char *kept = NULL;
    SL_TRY(SL_NEW(graph->arena, file, 1));
    SL_TRY(sl_arena_copy(graph->arena, name, strlen(name), (void *)&kept));
    sl_file_wrap(file, kept, bytes, byte_count);
    return SL_APPEND(graph->arena, &graph->files, &file);
}

sl_status sl_onnx_load_memory(const char *name, const void *bytes, size_t byte_count,
                              sl_allocator *allocator, sl_graph **graph) {
    sl_graph *made = NULL;
    sl_status status = sl_graph_create(allocator, &made);
    status = status ? status : wrap(made, name, bytes, byte_count);
    status = status ? status : read_file(made, true);
    return hand_over(name, made, status, graph);
}
