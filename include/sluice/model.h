/* Loading, describing and running models. */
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
} sl_model_options;

/* Reads an ONNX file's graph. Weights stay in the file, which is kept open. `options` may be NULL.
 */
SL_API sl_status sl_model_load(sl_runtime *runtime, const char *path,
                               const sl_model_options *options, sl_model **model);

/* The same from memory. `bytes` are borrowed, and must stay unchanged until the model is released.
 */
SL_API sl_status sl_model_load_memory(sl_runtime *runtime, const void *bytes, size_t byte_count,
                                      const sl_model_options *options, sl_model **model);

SL_API void sl_model_release(sl_model *model);

/* An input or output as the model declares it. */
typedef struct sl_port {
    const char *name;
    sl_kind kind;
    sl_dtype dtype;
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
    const char *producer; /* the exporter and its version; may be empty */
} sl_model_info;

/* Borrowed from the model. */
SL_API const sl_model_info *sl_model_describe(const sl_model *model);

typedef struct sl_input {
    const char *name;
    const sl_value *value;
} sl_input;

typedef struct sl_run_options {
    size_t size;
    bool warm; /* keep every packed weight that the limit has room for, however long that takes */
} sl_run_options;

/* Runs the model on the calling thread, with the pool's help. `outputs` has one entry for each of
 * the model's outputs. A NULL entry receives a new value that the caller owns; any other is filled,
 * and must have the output's exact type and shape. `options` may be NULL. */
SL_API sl_status sl_model_run(sl_model *model, const sl_input *inputs, size_t input_count,
                              sl_value **outputs, const sl_run_options *options);

/* The smallest Runtime limit with which the model loads and runs on inputs of these shapes. Where
 * a shape depends on data the answer covers only the part before it, and `exact` is set false. */
SL_API sl_status sl_model_minimum_memory(sl_model *model, const sl_input *inputs,
                                         size_t input_count, size_t *bytes, bool *exact);

#ifdef __cplusplus
}
#endif
#endif
