/* A model's `device` option: a list of devices, and of name prefixes with their devices. */
#ifndef SL_RUNTIME_MODEL_LINEUP_H
#define SL_RUNTIME_MODEL_LINEUP_H

#include "graph/graph.h"
#include "runtime/runtime.h"

/* The option as given, or else the Runtime's. Borrowed. */
const char *sl_lineup_or_default(const sl_runtime *runtime, const char *lineup);

/* Opens its devices. `first` is the first that has no prefix, or else the CPU. */
sl_status sl_lineup_open(sl_runtime *runtime, const char *lineup, uint32_t *first);

/* Gives each node of a compiled graph the device that it asks for, if that may be able to run it.
 * Says whether any node has one. */
sl_status sl_lineup_assign(sl_runtime *runtime, const char *lineup, sl_graph *graph, bool *any);

#endif
