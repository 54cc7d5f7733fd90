/* Going back to the file of a graph that sl_onnx_load has read. */
#ifndef SL_FORMATS_ONNX_EDIT_H
#define SL_FORMATS_ONNX_EDIT_H

#include "formats/output.h"
#include "graph/graph.h"

/* Names the outermost graph's dense initializers, in the file's order. A name lasts for its call.
 */
sl_status sl_onnx_list_initializers(sl_graph *graph,
                                    sl_status (*visit)(void *context, const char *name),
                                    void *context);

/* An initializer of the outermost graph that is to be written anew. */
typedef struct sl_onnx_weight {
    const char *name;
    const sl_tensor *tensor;

    /* One that the file lacks takes the place of the node that has its name; or, if there is a
     * `reader`, of that input of the node with that first output. A reader's come in a row. */
    bool is_added;
    const char *reader;
    size_t input;
} sl_onnx_weight;

/* A copy of a graph's file, with other weights, and Dropout and BatchNormalization set to infer. */
typedef struct sl_onnx_copy sl_onnx_copy;

/* Takes all the memory that writing will need, from `arena` and its allocator. What it is given
 * must outlast the copy, which must be written next. */
sl_status sl_onnx_plan_copy(const sl_graph *graph, const sl_onnx_weight *weights, size_t count,
                            const char *path, sl_arena *arena, sl_onnx_copy **copy);

/* Writes it as sl_module_save says, and ends it. `source` is given indices into the weights. */
sl_status sl_onnx_write_copy(sl_onnx_copy *copy, sl_element_source source);

#endif
