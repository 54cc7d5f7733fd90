/* The state of one load, and the parts of the reader. Each part reads one kind of ONNX message. */
#ifndef SL_FORMATS_ONNX_READER_H
#define SL_FORMATS_ONNX_READER_H

#include "formats/tensor_proto.h"
#include "graph/graph.h"

enum {
    SL_ONNX_MAX_DEPTH = 32 /* of graphs within nodes; bounds the reader's recursion */
};

typedef struct sl_onnx_reader {
    sl_graph *outermost;
    sl_arena *arena;  /* the graph's */
    sl_arena scratch; /* cleared when the load ends */
    bool in_memory;   /* so there is no folder for external data */
    int depth;

    sl_names opsets;       /* versions by domain; the default domain is "" */
    sl_names file_numbers; /* places in the graph's `files`, by path */
    char *text;            /* the last string peeked at */
    size_t text_capacity;
    sl_wire wire;
} sl_onnx_reader;

/* A name, which may not contain a zero byte: two names would then be taken for one. A peeked name
 * lasts until the next is read; a kept one is in the graph's arena. */
sl_status sl_onnx_peek_name(sl_onnx_reader *reader, sl_range range, const char **name);
sl_status sl_onnx_keep_name(sl_onnx_reader *reader, sl_range range, const char **name);
sl_status sl_onnx_intern(sl_onnx_reader *reader, sl_graph *graph, sl_range range, sl_id *id);

/* Any bytes, with a zero after them, in the graph's arena. */
sl_status sl_onnx_keep_text(sl_onnx_reader *reader, sl_range range, const char **text);

/* Finds the two strings of a StringStringEntryProto. */
sl_status sl_onnx_read_entry(sl_onnx_reader *reader, sl_range message, sl_range *key,
                             sl_range *value);

/* Fills an empty graph. */
sl_status sl_onnx_read_graph(sl_onnx_reader *reader, sl_range message, sl_graph *graph);

sl_status sl_onnx_read_port(sl_onnx_reader *reader, sl_range message, sl_graph *graph, sl_id *id,
                            sl_port *port);

/* Fills a node, whose names are interned in `graph`, without adding it. */
sl_status sl_onnx_read_node(sl_onnx_reader *reader, sl_range message, sl_graph *graph,
                            sl_node *node);

sl_status sl_onnx_read_attribute(sl_onnx_reader *reader, sl_range message, sl_attribute *attribute);

/* A constant or a placeholder. `name` is set as soon as it is known, even if the rest fails. */
sl_status sl_onnx_read_tensor(sl_onnx_reader *reader, sl_range message, sl_range *name,
                              const sl_constant **constant);
sl_status sl_onnx_read_sparse_tensor(sl_onnx_reader *reader, sl_range message, sl_range *name,
                                     const sl_constant **constant);

/* Where a tensor's external data lies. */
typedef struct sl_external {
    const sl_file *file; /* open, and long enough */
    uint64_t offset, length;
} sl_external;

/* `bytes` is what the tensor takes, or 0 if that is unknown. */
sl_status sl_onnx_find_external(sl_onnx_reader *reader, sl_range tensor, uint64_t bytes,
                                sl_external *external);

/* Opens a file that the graph will close. `path` is copied. */
sl_status sl_onnx_open(sl_graph *graph, const char *path, atomic_uint_least64_t *bytes_read);

#endif
