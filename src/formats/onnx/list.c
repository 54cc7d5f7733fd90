/* Lists a file's initializers, which a loaded graph does not tell from its Constant nodes. */
#include "formats/onnx/edit.h"
#include "formats/onnx/reader.h"

enum {
    GRAPH = 7,      /* ModelProto */
    INITIALIZER = 5 /* GraphProto */
};

static sl_status list(sl_onnx_reader *reader, sl_status (*visit)(void *context, const char *name),
                      void *context) {
    sl_field field = {0};
    sl_range message = {0, reader->wire.file->stamp.size};
    while (field.key != SL_BYTES(GRAPH)) {
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
    }
    for (message = field.range; message.at < message.end;) {
        SL_TRY(sl_wire_next(&reader->wire, &message, &field));
        if (field.key == SL_BYTES(INITIALIZER)) {
            sl_tensor_proto proto;
            const char *name = NULL;
            SL_TRY(sl_tensor_proto_scan(&reader->wire, field.range, &proto));
            SL_TRY(sl_onnx_peek_name(reader, proto.name, &name));
            SL_TRY(visit(context, name));
        }
    }
    return SL_OK;
}

sl_status sl_onnx_list_initializers(sl_graph *graph,
                                    sl_status (*visit)(void *context, const char *name),
                                    void *context) {
    sl_onnx_reader reader = {.outermost = graph,
                             .scratch = {.allocator = graph->arena->allocator},
                             .wire = {.file = graph->files.items[0]}};
    sl_status status = list(&reader, visit, context);
    sl_arena_clear(&reader.scratch);
    return status;
}
