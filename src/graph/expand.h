/* Operators that are defined as functions of others. Binding replaces each such node by its parts,
 * so it gets their folding, fusion, packing and streaming.
 *
 *     static void bias_gelu(sl_expander *x, sl_attributes *attributes) {
 *         sl_id sum = SL_EMIT(x, "Add", sl_expand_input(x, 0), sl_expand_input(x, 1));
 *         sl_expand_output(x, 0, SL_EMIT(x, "Gelu", sum));
 *     }
 *
 * The first error sticks, and later calls do nothing, so a definition checks none of them. It knows
 * no types or shapes, except those of constants; parts that compute shapes fold when a plan is
 * made. The parts carry the node's name. */
#ifndef SL_GRAPH_EXPAND_H
#define SL_GRAPH_EXPAND_H

#include "graph/graph.h"

typedef struct sl_expander sl_expander;

/* The fields mean what they do in an operator's row, except that output 0 may be left out. */
typedef struct sl_expansion {
    const char *name;
    const char *domain;
    int since;
    uint16_t min_inputs, max_inputs;
    uint16_t max_outputs;
    const void *data; /* for functions that several rows share */

    /* An attribute that it never asks for, or a wanted output that it does not give, makes the node
     * unsupported. */
    void (*expand)(sl_expander *x, sl_attributes *attributes);
} sl_expansion;

/* The start of a row in ONNX Runtime's domain. */
#define SL_MICROSOFT(op_name, least, most)                                           \
    .name = (op_name), .domain = "com.microsoft", .since = 1, .min_inputs = (least), \
    .max_inputs = (most)

/* The rows of one source file under src/graph. The build finds them by this line. */
typedef struct sl_expansion_family {
    const sl_expansion *rows;
    size_t count;
} sl_expansion_family;

#define SL_EXPANSION_FAMILY(name, rows) \
    const sl_expansion_family sl_expansions_##name = {rows, SL_COUNT_OF(rows)}

/* Every family, ending with NULL. */
extern const sl_expansion_family *const sl_expansion_families[];

/* As sl_op_find. */
const sl_expansion *sl_expansion_find(const char *domain, const char *name, int opset);

/* Appends the bound parts of `node` to the graph's nodes, and makes them the producers of its
 * outputs. If the node is unsupported or malformed, the graph is left as it was. */
sl_status sl_expand(sl_graph *graph, const sl_node *node, const sl_expansion *row);

/* What a definition asks about its node. */

const void *sl_expand_data(const sl_expander *x);
size_t sl_expand_input_count(const sl_expander *x);
sl_id sl_expand_input(const sl_expander *x, size_t input); /* SL_NO_ID if it is left out */
sl_id sl_expand_required(sl_expander *x, size_t input);    /* an error if it is */
bool sl_expand_wants(const sl_expander *x, size_t output);

/* Makes a value one of the node's outputs, if that is wanted. */
void sl_expand_output(sl_expander *x, size_t output, sl_id value);

/* Takes over an error. SL_OK does nothing. */
void sl_expand_fail(sl_expander *x, sl_status status);

/* Emitting parts. */

enum {
    SL_PART_OPSET = 23 /* fixed, so that a newer opset cannot change what a definition means */
};

/* All that it points to is copied, except `op`. */
typedef struct sl_part {
    const char *type;   /* an operator with a row, or another expansion */
    const char *domain; /* NULL for the default domain */
    int opset;          /* 0 for SL_PART_OPSET */

    const sl_op *op;    /* an internal row, instead of those three */
    const void *params; /* for it, if it has no `parse` */

    const sl_id *inputs; /* SL_NO_ID leaves one out */
    size_t input_count;
    const sl_attribute *attributes; /* those without a name are skipped */
    size_t attribute_count;
    size_t output_count; /* 0 means 1. Optional ones that nothing reads are not computed */
} sl_part;

/* Returns the part's first output. The others have the numbers that follow. */
sl_id sl_emit(sl_expander *x, const sl_part *part);

#define SL_ARRAY(type, ...) ((const type[]){__VA_ARGS__})
#define SL_ARRAY_COUNT(type, ...) (sizeof(SL_ARRAY(type, __VA_ARGS__)) / sizeof(type))

/* SL_EMIT_PART(x, .type = "Concat", SL_INPUTS(a, b), SL_WITH(sl_int_attribute("axis", 1))) */
#define SL_EMIT_PART(x, ...) sl_emit(x, &(sl_part){__VA_ARGS__})
#define SL_INPUTS(...) \
    .inputs = SL_ARRAY(sl_id, __VA_ARGS__), .input_count = SL_ARRAY_COUNT(sl_id, __VA_ARGS__)
#define SL_WITH(...)                                   \
    .attributes = SL_ARRAY(sl_attribute, __VA_ARGS__), \
    .attribute_count = SL_ARRAY_COUNT(sl_attribute, __VA_ARGS__)

/* A part of the default domain with no attributes: SL_EMIT(x, "Add", a, b). */
#define SL_EMIT(x, name, ...) SL_EMIT_PART(x, .type = (name), SL_INPUTS(__VA_ARGS__))

sl_attribute sl_int_attribute(const char *name, int64_t value);
sl_attribute sl_float_attribute(const char *name, float value);
sl_attribute sl_string_attribute(const char *name, const char *value);
sl_attribute sl_ints_attribute(const char *name, const int64_t *values, size_t count);
#define SL_INTS_ATTRIBUTE(name, ...) \
    sl_ints_attribute(name, SL_ARRAY(int64_t, __VA_ARGS__), SL_ARRAY_COUNT(int64_t, __VA_ARGS__))

/* One of the node's own attributes, to hand on to a part. It has no name if it is absent. */
sl_attribute sl_same_attribute(sl_attributes *attributes, const char *name, sl_attribute_kind kind);

/* Emitting small constants. */

sl_id sl_emit_constant(sl_expander *x, sl_dtype dtype, int rank, const int64_t *dims,
                       const void *elements);
sl_id sl_emit_int(sl_expander *x, int64_t value);                        /* int64, of rank 0 */
sl_id sl_emit_float(sl_expander *x, float value);                        /* float32, of rank 0 */
sl_id sl_emit_like(sl_expander *x, double value, sl_id typed);           /* of that value's type */
sl_id sl_emit_ints(sl_expander *x, const int64_t *values, size_t count); /* int64, of rank 1 */
#define SL_EMIT_INTS(x, ...) \
    sl_emit_ints(x, SL_ARRAY(int64_t, __VA_ARGS__), SL_ARRAY_COUNT(int64_t, __VA_ARGS__))

/* Parts that many definitions need. */

sl_id sl_emit_cast(sl_expander *x, sl_id value, sl_dtype dtype);
sl_id sl_emit_slice(sl_expander *x, sl_id value, int64_t axis, int64_t start, int64_t end);

/* The length of one axis, as int64 [1]. */
sl_id sl_emit_dim(sl_expander *x, sl_id value, int64_t axis);

/* `value` itself if the addend is left out. */
sl_id sl_emit_add_optional(sl_expander *x, sl_id value, sl_id addend);

#endif
