/* Finds and opens the files that hold a model's external data. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "formats/identify.h"
#include "formats/onnx/reader.h"

enum {
    EXTERNAL_DATA = 13 /* TensorProto's field */
};

sl_status sl_onnx_open(sl_graph *graph, const char *path, atomic_uint_least64_t *bytes_read) {
    sl_file *file = NULL;
    const char *kept = NULL;
    SL_TRY(SL_NEW(graph->arena, file, 1));
    SL_TRY(sl_arena_copy(graph->arena, path, strlen(path), (void *)&kept));
    file->descriptor = -1; /* safe to close from the moment that it is listed */
    SL_TRY(SL_APPEND(graph->arena, &graph->files, &file));
    return sl_file_open(file, kept, bytes_read);
}

/* Joins `location` to the model's folder, without its "." and ".." steps. The folder is the one in
 * the path as given: a hub cache keeps links side by side, and their targets elsewhere. */
static sl_status resolve(const char *model, const char *location, char *path) {
    const char *slash = strrchr(model, '/');
    size_t folder = slash ? (size_t)(slash + 1 - model) : 0;
    if (folder + strlen(location) + 1 >= PATH_MAX) {
        return sl_fail(SL_CODE_FORMAT, "the location of its external data is too long");
    }
    memcpy(path, model, folder);
    size_t length = folder; /* each step is written with a slash after it */
    bool inside = location[0] != '/';
    for (const char *step = location; inside && *step; step += strspn(step, "/")) {
        size_t size = strcspn(step, "/");
        if (size == 2 && step[0] == '.' && step[1] == '.') {
            inside = length > folder;
            for (length -= inside; length > folder && path[length - 1] != '/';) {
                length--;
            }
        } else if (size != 1 || step[0] != '.') {
            memcpy(path + length, step, size);
            length += size;
            path[length++] = '/';
        }
        step += size;
    }
    if (!inside) {
        return sl_fail(SL_CODE_FORMAT,
                       "its external data is at \"%s\", outside the model's folder; a location "
                       "must be a relative path within it",
                       location);
    }
    if (length == folder) {
        return sl_fail(SL_CODE_FORMAT, "its external data has no location");
    }
    path[length - 1] = '\0';
    return SL_OK;
}

static sl_status open_data(sl_graph *graph, const char *path, atomic_uint_least64_t *bytes_read) {
    sl_status status = sl_onnx_open(graph, path, bytes_read);
    if (status) {
        bool missing = sl_status_code(status) == SL_CODE_IO;
        return missing ? sl_status_within(status, "needs its external data beside the model")
                       : status;
    }
    const sl_file_kind *kind = sl_file_identify(graph->files.items[graph->files.count - 1]);
    if (sl_file_kind_is_stand_in(kind)) {
        return sl_fail(SL_CODE_FORMAT, "its external data %s is %s; %s", path, kind->name,
                       kind->advice);
    }
    return SL_OK;
}

/* Not inlined, so that its buffer is not in the frame of each level of nested graphs. */
__attribute__((noinline)) static sl_status find_file(sl_onnx_reader *reader, sl_range location,
                                                     const sl_file **file) {
    sl_graph *graph = reader->outermost;
    const sl_file *model = reader->wire.file;
    const char *name = NULL;
    char path[PATH_MAX];
    SL_TRY(sl_onnx_peek_name(reader, location, &name));
    SL_TRY(resolve(model->path, name, path));
    uint32_t number = (uint32_t)graph->files.count;
    if (!sl_names_find(&reader->file_numbers, path, &number)) {
        SL_TRY(open_data(graph, path, model->bytes_read));
        SL_TRY(sl_names_set(&reader->file_numbers, &reader->scratch,
                            graph->files.items[number]->path, number));
    }
    *file = graph->files.items[number];
    return SL_OK;
}

static sl_status read_count(sl_onnx_reader *reader, sl_range range, const char *what,
                            uint64_t *count) {
    const char *text = NULL;
    SL_TRY(sl_onnx_peek_name(reader, range, &text));
    char *end = NULL;
    errno = 0;
    *count = strtoull(text, &end, 10);
    if (text[0] < '0' || text[0] > '9' || *end || errno) {
        return sl_fail(SL_CODE_FORMAT, "the %s of its external data, \"%s\", is not a byte count",
                       what, text);
    }
    return SL_OK;
}

static sl_status read_entries(sl_onnx_reader *reader, sl_range tensor, sl_range *location,
                              sl_external *external) {
    while (tensor.at < tensor.end) {
        sl_field field;
        SL_TRY(sl_wire_next(&reader->wire, &tensor, &field));
        if (field.key != SL_BYTES(EXTERNAL_DATA)) {
            continue;
        }
        sl_range key_range, value;
        const char *key = NULL;
        SL_TRY(sl_onnx_read_entry(reader, field.range, &key_range, &value));
        SL_TRY(sl_onnx_peek_name(reader, key_range, &key));
        if (strcmp(key, "location") == 0) {
            *location = value;
        } else if (strcmp(key, "offset") == 0) {
            SL_TRY(read_count(reader, value, "offset", &external->offset));
        } else if (strcmp(key, "length") == 0) {
            SL_TRY(read_count(reader, value, "length", &external->length));
        }
    }
    return SL_OK;
}

static sl_status check_range(const sl_external *external) {
    const sl_file *file = external->file;
    uint64_t size = file->stamp.size;
    if (external->offset <= size && external->length <= size - external->offset) {
        return SL_OK;
    }
    return sl_fail(SL_CODE_FORMAT,
                   "its external data %s is truncated: it has %" PRIu64 " bytes, and %" PRIu64
                   " are needed at offset %" PRIu64 "; download or export it again",
                   file->path, size, external->length, external->offset);
}

sl_status sl_onnx_find_external(sl_onnx_reader *reader, sl_range tensor, uint64_t bytes,
                                sl_external *external) {
    if (reader->in_memory) {
        return sl_fail(SL_CODE_ARGUMENT, "has external data, which a model loaded from memory "
                                         "cannot find; load the model by its path");
    }
    *external = (sl_external){0};
    sl_range location = {0};
    SL_TRY(read_entries(reader, tensor, &location, external));
    if (bytes && external->length && external->length != bytes) {
        return sl_fail(SL_CODE_FORMAT,
                       "takes %" PRIu64 " bytes, but the length of its external data is %" PRIu64,
                       bytes, external->length);
    }
    external->length = bytes ? bytes : external->length;
    SL_TRY(find_file(reader, location, &external->file));
    return check_range(external);
}
