/* The state of one load, and the parts of the reader. Each part reads one kind of ONNX message. */
#ifndef SL_FORMATS_ONNX_READER_H
#define SL_FORMATS_ONNX_READER_H

#include "formats/tensor_proto.h"
#include "graph/graph.h"

enum {
    SL_ONNX_MAX_DEPTH = 32 /* of graphs and functions within nodes; bounds the reader's recursion */
};

/* One of the model's own functions. */
typedef struct sl_onnx_function {
    sl_range message;
    sl_names opsets; /* its own imports */
} sl_onnx_function;

/* A function is read anew at each call, with that call's attributes. */
typedef struct sl_onnx_call {
    const sl_onnx_function *function;
    const sl_attribute *given; /* the node's, then the function's defaults */
    size_t given_count;
    sl_names absent;     /* the inputs that the node leaves out */
    size_t bytes_before; /* kept or read, when the outermost call began */
} sl_onnx_call;

typedef struct sl_onnx_reader {
    sl_graph *outermost;
    sl_arena *arena;   /* the graph's */
    sl_arena scratch;  /* cleared when the load ends */
    bool in_memory;    /* so there is no folder for external data */
    bool may_override; /* initializers that are also inputs; older files had to list them all */
    int depth;
    size_t node_count;

    sl_names opsets; /* versions by domain; the default domain is "" */
    sl_names function_numbers;
    SL_LIST(sl_onnx_function) functions;
    const sl_onnx_call *call; /* the innermost that is being read, or NULL */
    sl_names file_numbers;    /* places in the graph's `files`, by path */
    char *text;               /* the last string peeked at */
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

/* The same with only nodes, which are the fields with this key. */
sl_status sl_onnx_read_nodes(sl_onnx_reader *reader, sl_range message, uint32_t key,
                             sl_graph *graph);

/* An empty graph one level down. If this succeeds, the caller lowers `depth` again. */
sl_status sl_onnx_descend(sl_onnx_reader *reader, sl_graph **graph);

/* Adds an OperatorSetIdProto to a table of versions. */
sl_status sl_onnx_read_opset(sl_onnx_reader *reader, sl_range message, sl_names *opsets);

/* Notes where a FunctionProto is. */
sl_status sl_onnx_declare_function(sl_onnx_reader *reader, sl_range message);

/* If a node names one of those, makes it an sl_op_call of the function's body. */
sl_status sl_onnx_resolve_call(sl_onnx_reader *reader, sl_node *node, sl_range overload);

sl_status sl_onnx_read_port(sl_onnx_reader *reader, sl_range message, sl_graph *graph, sl_id *id,
                            sl_port *port);

/* Fills a node, whose names are interned in `graph`, without adding it. */
sl_status sl_onnx_read_node(sl_onnx_reader *reader, sl_range message, sl_graph *graph,
                            sl_node *node);

/* Leaves it without a name if it refers to one that the call being read was not given. */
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
