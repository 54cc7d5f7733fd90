/* Loading, describing and evicting models. */
#ifndef SLUICE_MODEL_H
#define SLUICE_MODEL_H

#include <stdbool.h>

#include "sluice/runtime.h"
#include "sluice/value.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Any number of threads may describe and run one model at once. */
typedef struct sl_model sl_model;

typedef struct sl_model_options {
    size_t size;
    bool allow_unsupported; /* load for description even if it cannot run */
    const char *name;       /* for sl_runtime_find_model; must be unique. May be NULL */

    /* Default the Runtime's. Nodes that it cannot run go to the CPU. A list, "opencl:0,opencl:1",
     * shares the model out by their memory; an entry "PREFIX=DEVICE" takes the nodes whose names
     * start with PREFIX. */
    const char *device;
} sl_model_options;

/* Reads an ONNX file's graph. Weights stay in the file, which is kept open. `options` may be NULL.
 */
SL_API sl_status sl_model_load(sl_runtime *runtime, const char *path,
                               const sl_model_options *options, sl_model **model);

/* The same from memory. `bytes` are borrowed, and must stay unchanged until the model is released.
 */
SL_API sl_status sl_model_load_memory(sl_runtime *runtime, const void *bytes, size_t byte_count,
                                      const sl_model_options *options, sl_model **model);

typedef struct sl_model_source {
    const char *name; /* may be NULL */
    const char *path;
} sl_model_source;

/* Queues a load of several models, which succeeds or fails as a whole. `models` receives a handle
 * for each at once; runs submitted to them wait for the load, and share its failure. Models from
 * one file, however they were loaded, share their weights. `options` and `callback` may be NULL. */
SL_API sl_status sl_runtime_load(sl_runtime *runtime, const sl_model_source *sources, size_t count,
                                 const sl_model_options *options, sl_callback *callback,
                                 void *context, sl_model **models);

/* A new handle to a named model. A name lasts until its model is evicted or has no handle. */
SL_API sl_status sl_runtime_find_model(sl_runtime *runtime, const char *name, sl_model **model);

/* Queues the end of a model. New runs are refused at once; when the earlier ones have ended, its
 * memory is given back and `callback`, which may be NULL, is called. Handles stay valid. */
SL_API sl_status sl_model_evict(sl_model *model, sl_callback *callback, void *context);

/* Gives back packed weights and plans, now or when its runs have ended. Later runs still work. */
SL_API void sl_model_trim(sl_model *model);

/* Runs in flight go on to their end. */
SL_API void sl_model_release(sl_model *model);

/* An input or output as the model declares it. */
typedef struct sl_port {
    const char *name;
    sl_kind kind;
    bool optional;                /* as an input it may be left out; as an output, be none */
    sl_dtype dtype;               /* this and the shape are those of a sequence's items */
    int rank;                     /* -1 when not declared */
    const int64_t *dims;          /* -1 where a dimension is free */
    const char *const *dim_names; /* NULL where a dimension has no name */
} sl_port;

typedef struct sl_property {
    const char *key;
    const char *value;
} sl_property;

/* One kind of operator in the file, as written there. */
typedef struct sl_operator_use {
    const char *name;
    const char *domain; /* "ai.onnx" for the default domain */
    int version;        /* the domain's opset */
    size_t count;
    const char *first_node;
    bool supported;
} sl_operator_use;

typedef struct sl_model_info {
    const sl_port *inputs;
    size_t input_count;
    const sl_port *outputs;
    size_t output_count;
    const sl_property *metadata;
    size_t metadata_count;
    const sl_operator_use *operators;
    size_t operator_count;
    uint64_t weight_bytes;

    /* Initializers that a run may be given in place of the file's. */
    const sl_port *overridable;
    size_t overridable_count;

    /* Any of these may be empty. */
    const char *producer_name, *producer_version; /* the exporter */
    const char *domain, *description, *graph_name, *graph_description;
    int64_t version;
} sl_model_info;

/* Borrowed from the model. NULL while a queued load has not succeeded. */
SL_API const sl_model_info *sl_model_describe(const sl_model *model);

#ifdef __cplusplus
}
#endif
#endif
