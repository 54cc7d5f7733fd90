/* Builds graphs from a line of text, for tests of what the passes make of them. */
#ifndef SL_TESTS_SKETCH_H
#define SL_TESTS_SKETCH_H

#include "graph/graph.h"

/* Statements are separated by ";" and words by spaces:
 *
 *     input x [last]           a vector if its length is given, otherwise of undeclared shape
 *     output y
 *     opset 18                 for the nodes that follow; 17 at first
 *     small c value dims...    a float32 constant filled with one value
 *     weight w dims...         the same in a file that cannot be read
 *     ints i values...         an int64 vector
 *     y Type inputs...         a node. A number is a float32 scalar, and "_" is left out
 *
 * A node may also have `name=1` (an int), `name=0.5` (a float), `name=1,` (ints), `^x` (a control
 * edge) and `@1` (a device). */
sl_graph *sketch(const char *text);

/* Binds and compiles. */
sl_status sketch_compile(sl_graph *graph);

/* The graph must compile to nodes of these types, such as "Conv Relu". */
void assert_compiles_to(sl_graph *graph, const char *types);

sl_symbol *sketch_symbol(sl_graph *graph, const char *name);

#endif
