/* The intermediate representation: nodes joined by named values. Immutable once compiled. */
#ifndef SL_GRAPH_GRAPH_H
#define SL_GRAPH_GRAPH_H

#include "base/names.h"
#include "ops/op.h"
#include "sluice/model.h"

/* A value's place in its graph's `symbols`. */
typedef uint32_t sl_id;
#define SL_NO_ID UINT32_MAX /* an optional input or output that is left out */

enum {
    SL_MAX_NODES = 1 << 20 /* in a graph and its subgraphs, as they are read and once bound */
};

typedef struct sl_node {
    const char *name; /* never empty: a node that has none takes its first output's */
    const char *type;
    const char *domain; /* "" for the default domain */
    int opset;
    const sl_op *op;    /* NULL if unsupported */
    const void *params; /* from the row's `parse` */

    sl_id *inputs, *outputs;
    size_t input_count, output_count;
    sl_attribute *attributes; /* they own the node's subgraphs */
    size_t attribute_count;

    /* Control edges: values whose producers must finish first, though their contents are unused. */
    sl_id *after;
    size_t after_count;
    uint32_t device; /* index in the Runtime */
    bool placed;     /* the user chose `device`, so it must run there */
} sl_node;

/* A placeholder stands for a constant that operators cannot use: one whose `tensor` fails
 * sl_tensor_check, or else a sparse one. It lets the model be described. */
static inline bool sl_constant_is_placeholder(const sl_constant *constant) {
    return !constant->data && !constant->file;
}

typedef struct sl_symbol {
    const char *name;
    sl_node *producer;           /* NULL for inputs and constants */
    const sl_constant *constant; /* NULL unless it is one; binding refuses to use a placeholder */
    const sl_constant *fallback; /* of an initializer that a run may override; not a constant */
    uint32_t readers;            /* uses by nodes (control edges too) and as a graph output */

    /* Once compiled. */
    uint32_t needed_until; /* the index of the node from which on it is not; UINT32_MAX if never */
    bool decides;          /* a shape or a branch may follow from its contents */
    bool is_weight_view;   /* so each segment that reads it makes it anew, which costs nothing */
} sl_symbol;

/* A subgraph's name for a value of the graph around it. */
typedef struct sl_capture {
    sl_id inner, outer;
} sl_capture;

typedef struct sl_graph {
    sl_arena *arena; /* holds all of it; shared with its subgraphs */
    SL_LIST(sl_symbol) symbols;
    sl_names ids;
    SL_LIST(sl_node *) nodes; /* once compiled, each comes after those it depends on */

    /* Initializers that the file also lists as inputs are not among these. */
    SL_LIST(sl_id) inputs, outputs;
    SL_LIST(sl_port) input_ports, output_ports;
    SL_LIST(sl_capture) captures; /* of a subgraph, once bound */

    /* Of the outermost graph. */
    SL_LIST(sl_file *) files; /* closed with the graph */
    SL_LIST(sl_id) overridable;
    SL_LIST(sl_port) overridable_ports;
    SL_LIST(sl_property) metadata;
    SL_LIST(sl_operator_use) operators; /* filled by sl_graph_bind; subgraphs' too */
    sl_operator_use constant_nodes;     /* in the file; loading turns them into constants */
    uint64_t weight_bytes;              /* of the initializers and Constant nodes */
    size_t inlined_bytes;               /* what the calls of its functions have come to */
    sl_model_info about;                /* only its texts, which may be NULL, and `version` */
} sl_graph;

/* An empty graph with an arena of its own. */
sl_status sl_graph_create(sl_allocator *allocator, sl_graph **graph);
void sl_graph_destroy(sl_graph *graph);

/* The value with this name, added if it is new. `name` is copied; "" gives SL_NO_ID. */
sl_status sl_graph_intern(sl_graph *graph, const char *name, sl_id *id);

/* Appends a node that lives in the graph's arena, and makes it its outputs' producer. Fails if one
 * of them is already defined. */
sl_status sl_graph_add_node(sl_graph *graph, sl_node *node);

sl_status sl_check_node_count(size_t count);

/* Fails if `more` would take `inlined_bytes` past its limit. */
sl_status sl_graph_check_inlined(const sl_graph *outermost, size_t more);

/* Makes a value a constant, which lives as long as the graph. Fails if it is already defined. */
sl_status sl_graph_add_constant(sl_graph *graph, sl_id id, const sl_constant *constant);

/* Finds the row of each node that has none, checks its numbers of inputs and outputs, parses its
 * attributes and fills `operators`. If any are unsupported, the graph can still be described, and
 * the error (SL_CODE_UNSUPPORTED) lists them all. */
sl_status sl_graph_bind(sl_graph *graph);

/* Part of binding: fills each subgraph's `captures`, and shows it the constants among them. */
sl_status sl_graph_find_captures(sl_graph *graph);

/* A node's subgraphs one by one, and then NULL. `attribute` starts at 0. */
sl_graph *sl_node_next_body(const sl_node *node, size_t *attribute);

/* Binds one node whose `op` is set: the counts, then the attributes unless `params` is set too. */
sl_status sl_node_bind(sl_node *node, sl_arena *arena);

/* Sorts a bound graph's nodes, refusing cycles and undefined values; inlines its subgraphs; folds
 * small constants; folds casts and batch norms into weights' recipes; replaces named patterns;
 * removes what no output needs; and fills in its symbols. Reads no weight. Linear in the size of
 * the graph. */
sl_status sl_graph_compile(sl_graph *graph, const sl_kernels *kernels);

/* Says which node an error came from: `node "/encoder/fc1" (MatMul): ...`. */
sl_status sl_node_blame(const sl_node *node, sl_status status);

#endif
