/* Puts a copy of a model in its place.
 *
 * Two files cannot be replaced in one step. So the data file gets a name that no model has referred
 * to, renaming the model's file switches both, and the old data is removed after that. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/os/thread.h"
#include "formats/identify.h"
#include "formats/onnx/writer.h"

enum {
    GRAPH = 7,         /* ModelProto */
    INITIALIZER = 5,   /* GraphProto */
    EXTERNAL_DATA = 13 /* TensorProto */
};

/* A data file's name is its model's, a dot, a tag of hexadecimal digits, and this. */
#define DATA_ENDING ".data"
#define TAG_LENGTH 8

static sl_status name_data(sl_onnx_copy *copy) {
    size_t room = strlen(copy->path) + 1 + TAG_LENGTH + sizeof DATA_ENDING;
    char *path = NULL;
    SL_TRY(SL_NEW(copy->reader.arena, path, room));
    uint32_t tag = (uint32_t)sl_now();
    sl_file_stamp taken;
    do {
        (void)snprintf(path, room, "%s.%0*" PRIx32 DATA_ENDING, copy->path, TAG_LENGTH, tag++);
    } while (sl_os_stamp_path(path, &taken));
    const char *slash = strrchr(path, '/');
    copy->data_path = path;
    copy->data_name = slash ? slash + 1 : path;
    return SL_OK;
}

static sl_status index_weights(sl_onnx_copy *copy) {
    for (uint32_t i = (uint32_t)copy->weight_count; i-- > 0;) {
        const sl_onnx_weight *each = &copy->weights[i];
        SL_TRY(sl_names_set(&copy->by_name, copy->reader.arena, each->name, i));
        if (each->reader) {
            SL_TRY(sl_names_set(&copy->by_reader, copy->reader.arena, each->reader, i));
        }
    }
    return SL_OK;
}

/* They are not opened again, since their names may be others' by now. */
static sl_status borrow_files(sl_onnx_copy *copy, const sl_graph *graph) {
    sl_onnx_reader *reader = &copy->reader;
    for (uint32_t i = 0; i < graph->files.count; i++) {
        SL_TRY(SL_APPEND(reader->arena, &copy->files.files, &graph->files.items[i]));
        SL_TRY(sl_names_set(&reader->file_numbers, reader->arena, graph->files.items[i]->path, i));
    }
    return SL_OK;
}

/* A file that has changed may have made anything else go wrong. */
static sl_status verify_files(const sl_onnx_copy *copy, sl_status status) {
    for (size_t i = 0; i < copy->files.files.count; i++) {
        sl_status changed = sl_file_verify(copy->files.files.items[i]);
        if (changed) {
            sl_status_release(status);
            return changed;
        }
    }
    return status;
}

static sl_status measure(sl_onnx_copy *copy) {
    do {
        copy->has_learnt = copy->has_data = false;
        SL_TRY(sl_onnx_copy_model(copy));
    } while (copy->has_learnt);
    if (copy->model.size <= SL_LARGEST_MESSAGE) {
        return SL_OK;
    }
    copy->evicts = true;
    SL_TRY(sl_onnx_copy_model(copy));
    return copy->model.size <= SL_LARGEST_MESSAGE
               ? SL_OK
               : sl_fail(SL_CODE_UNSUPPORTED, "cannot be saved: even with its weights as external "
                                              "data it would pass protobuf's limit of 2 GiB");
}

static void end_copy(sl_onnx_copy *copy) {
    for (size_t i = copy->own_files; i < copy->files.files.count; i++) {
        sl_file_close(copy->files.files.items[i]);
    }
    sl_arena_clear(&copy->reader.scratch);
}

/* A model may take the place of the file that it came from, but not of that file's data. */
static sl_status spare_external_data(const sl_graph *graph, const char *path) {
    sl_file_stamp old;
    bool exists = sl_os_stamp_path(path, &old);
    for (size_t i = 1; exists && i < graph->files.count; i++) {
        const sl_file_stamp *data = &graph->files.items[i]->stamp;
        if (data->volume == old.volume && data->number == old.number) {
            return sl_fail(SL_CODE_ARGUMENT, "%s: holds the weights of %s; save to another path",
                           path, graph->files.items[0]->path);
        }
    }
    return SL_OK;
}

sl_status sl_onnx_plan_copy(const sl_graph *graph, const sl_onnx_weight *weights, size_t count,
                            const char *path, sl_arena *arena, sl_onnx_copy **copy) {
    SL_TRY(spare_external_data(graph, path));
    sl_onnx_copy *made = NULL;
    SL_TRY(SL_NEW(arena, made, 1));
    made->path = path;
    made->weights = weights;
    made->weight_count = count;
    made->files.arena = made->reader.arena = arena;
    made->own_files = graph->files.count;
    made->reader.outermost = &made->files;
    made->reader.scratch.allocator = arena->allocator;
    made->reader.wire.file = graph->files.items[0];
    SL_TRY(name_data(made));
    SL_TRY(index_weights(made));
    SL_TRY(borrow_files(made, graph));
    sl_status status =
        verify_files(made, sl_file_blame(graph->files.items[0]->path, measure(made)));
    if (status) {
        end_copy(made);
        return status;
    }
    *copy = made;
    return SL_OK;
}

/* The first location of a saved model's initializers, which is that of them all; or no bytes. */
static sl_status find_location(sl_onnx_reader *reader, sl_range *location) {
    sl_wire *wire = &reader->wire;
    sl_field field;
    SL_TRY(
        sl_onnx_find_field(wire, (sl_range){0, wire->file->stamp.size}, SL_BYTES(GRAPH), &field));
    for (sl_range graph = field.range; graph.at < graph.end;) {
        SL_TRY(sl_wire_next(wire, &graph, &field));
        sl_range tensor = field.key == SL_BYTES(INITIALIZER) ? field.range : (sl_range){0};
        while (tensor.at < tensor.end) {
            SL_TRY(sl_wire_next(wire, &tensor, &field));
            if (field.key == SL_BYTES(EXTERNAL_DATA)) {
                return sl_onnx_read_entry(reader, field.range, &(sl_range){0}, location);
            }
        }
    }
    return SL_OK;
}

/* Finds the data of the model that is about to be replaced, if a save to this path made it. Any
 * other data file may serve other models too. */
static bool find_old_data(const sl_onnx_copy *copy, char *path) {
    size_t length = strlen(copy->data_path);
    sl_file old;
    sl_status status = sl_file_open(&old, copy->path, NULL);
    if (status) {
        sl_status_release(status);
        return false;
    }
    sl_onnx_reader reader = {.wire.file = &old};
    sl_range location = {0};
    status = find_location(&reader, &location);
    bool found = !status && length < PATH_MAX && sl_range_size(location) == strlen(copy->data_name);
    if (found) {
        memcpy(path, copy->data_path, length + 1);
        status = sl_wire_copy(&reader.wire, location, path + (copy->data_name - copy->data_path));
        size_t tag = strlen(copy->path) + 1;
        found = !status && memcmp(path, copy->data_path, tag) == 0 &&
                strspn(path + tag, "0123456789abcdef") == TAG_LENGTH &&
                strcmp(path + tag + TAG_LENGTH, DATA_ENDING) == 0;
    }
    sl_status_release(status);
    sl_file_close(&old);
    return found;
}

/* Both are whole before either has a name. */
static sl_status write_drafts(sl_onnx_copy *copy) {
    SL_TRY(sl_output_open(&copy->model, copy->path));
    if (copy->has_data) {
        SL_TRY(sl_output_open(&copy->data, copy->path)); /* for the same permissions */
        copy->data.draft.path = copy->data_path;
    }
    SL_TRY(verify_files(copy, sl_onnx_copy_model(copy)));
    SL_TRY(copy->has_data ? sl_output_finish(&copy->data) : SL_OK);
    return sl_output_finish(&copy->model);
}

sl_status sl_onnx_write_copy(sl_onnx_copy *copy, sl_element_source source) {
    copy->source = source;
    sl_status status = write_drafts(copy);
    char old_data[PATH_MAX];
    bool has_old_data = !status && find_old_data(copy, old_data);
    status = sl_output_close(&copy->data, status);
    bool has_new_data = !status && copy->has_data;
    status = sl_output_close(&copy->model, status);
    if (status ? has_new_data : has_old_data && strcmp(old_data, copy->data_path) != 0) {
        sl_os_remove(status ? copy->data_path : old_data);
    }
    end_copy(copy);
    return status;
}
