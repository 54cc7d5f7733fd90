/* Reads ONNX models. */
#ifndef SL_FORMATS_ONNX_ONNX_H
#define SL_FORMATS_ONNX_ONNX_H

#include "graph/graph.h"

/* Reads the graph and records where its weights lie. The result is not yet bound or compiled, and
 * keeps its files open. Errors name the file. `bytes_read` may be NULL. */
sl_status sl_onnx_load(const char *path, sl_allocator *allocator, atomic_uint_least64_t *bytes_read,
                       sl_graph **graph);

/* The same from memory that outlives the graph. Errors begin with `name`. External data is refused,
 * since there is no folder to find it in. */
sl_status sl_onnx_load_memory(const char *name, const void *bytes, size_t byte_count,
                              sl_allocator *allocator, sl_graph **graph);

#endif
