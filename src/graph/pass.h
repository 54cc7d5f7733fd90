/* The passes that compile a graph, and what they share. */
#ifndef SL_GRAPH_PASS_H
#define SL_GRAPH_PASS_H

#include "graph/graph.h"

/* Between passes the nodes are sorted and `readers` is exact. Within one, a rewrite leaves the
 * nodes that it made needless in place for sl_pass_prune, so `readers` may be too high. A node
 * that a pass adds goes next to the one that it rewrites: there may be jumps further off. */
typedef struct sl_pass {
    sl_graph *graph;
    const sl_kernels *kernels;
    sl_arena *scratch; /* cleared after each pass */
    size_t room;       /* bytes that new constants may still take */
    int64_t allowance; /* for sl_call_fold */

    /* For each value that the pass began with, whether a control edge waits for it. */
    const bool *awaited;
} sl_pass;

sl_status sl_pass_sort(sl_pass *pass);
sl_status sl_pass_lower_control(sl_pass *pass);
sl_status sl_pass_inline(sl_pass *pass); /* sorts too */
sl_status sl_pass_find_liveness(sl_pass *pass);
void sl_pass_prune(sl_pass *pass);
sl_status sl_pass_bypass_identities(sl_pass *pass);
sl_status sl_pass_delay_weight_transposes(sl_pass *pass);
sl_status sl_pass_cast_weights(sl_pass *pass);
sl_status sl_pass_fuse_integer_products(sl_pass *pass);
sl_status sl_pass_fold(sl_pass *pass);
sl_status sl_pass_fold_batch_norms(sl_pass *pass);
sl_status sl_pass_fuse_layer_norms(sl_pass *pass);
sl_status sl_pass_fuse_gelus(sl_pass *pass);
sl_status sl_pass_fuse_softmaxes(sl_pass *pass);
sl_status sl_pass_derive_weights(sl_pass *pass);
sl_status sl_pass_derive_block_tables(sl_pass *pass);
sl_status sl_pass_widen_weights(sl_pass *pass);

/* For each value, whether it is certain to have a last axis longer than 1, whatever the inputs'
 * shapes. Broadcasting a vector against such a value cannot change its shape. In `scratch`. */
sl_status sl_pass_find_wide_values(sl_pass *pass, const bool **wide);

/* Whether a node is this operator of the default domain. `node` may be NULL. */
bool sl_node_is(const sl_node *node, const char *type);

/* Attributes of a bound node, whose kinds its row has checked. */
const sl_attribute *sl_node_attribute(const sl_node *node, const char *name);
int64_t sl_node_int(const sl_node *node, const char *name, int64_t absent);

/* False for a node that is opaque, has been placed, or is at either end of a control edge. */
bool sl_pass_may_rewrite(const sl_pass *pass, const sl_node *node);

/* Whether a node is this operator, and may be rewritten. */
bool sl_pass_matches(const sl_pass *pass, const sl_node *node, const char *type);

/* The same for Add, Mul and their like, which must also broadcast as NumPy does. */
bool sl_pass_matches_arithmetic(const sl_pass *pass, const sl_node *node, const char *type);

/* A value's producer if the value has exactly `readers` readers, or else NULL. */
sl_node *sl_pass_producer(const sl_pass *pass, sl_id id, uint32_t readers);

/* NULL unless the value is a constant. `id` may be SL_NO_ID. */
const sl_constant *sl_pass_constant(const sl_pass *pass, sl_id id);

/* NULL unless the value is a constant of one element, in memory; then `value` receives that. */
const sl_tensor *sl_pass_scalar(const sl_pass *pass, sl_id id, double *value);

/* The axes of a reduction of this type that keeps them and may be rewritten; none otherwise. */
sl_ints sl_pass_kept_axes(const sl_pass *pass, const sl_node *node, const char *type);

/* Takes `bytes` from `room`, if it has them. */
bool sl_pass_take_room(sl_pass *pass, size_t bytes);

/* A new value that is a copy of `*constant`. Its name serves only for messages. */
sl_status sl_pass_add_constant(sl_pass *pass, const char *name, const sl_constant *constant,
                               sl_id *id);

/* Takes away a node's outputs, which the caller defines anew if anything reads them. */
void sl_pass_detach(sl_pass *pass, sl_node *node);

/* Gives `node` the type, opset, inputs and attributes of `model`, copying the two arrays; and its
 * domain and row, if it has them. */
sl_status sl_pass_replace(sl_pass *pass, sl_node *node, const sl_node *model);

#endif
