/* What a run would take, asked without running it. Inputs may be only shapes. */
#ifndef SLUICE_INQUIRY_H
#define SLUICE_INQUIRY_H

#include "sluice/run.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sl_minimum {
    size_t bytes;
    bool exact; /* false if a shape depends on data, and this covers only the part before it */
    const char *node, *node_type; /* the node that sets it; borrowed from the model */
} sl_minimum;

/* The smallest Runtime limit with which the model loads and runs on inputs of these shapes.
 * `options` may be NULL. If they have an `output_folder`, an input that is only a shape, and
 * larger than SL_LARGE_VALUE, counts as in a file that can stream. */
SL_API sl_status sl_model_minimum_memory(sl_model *model, const sl_input *inputs,
                                         size_t input_count, const sl_run_options *options,
                                         sl_minimum *minimum);

/* Nodes that follow each other on one device. Views, and what is known while planning, are left
 * out. The names are borrowed from the model. */
typedef struct sl_stretch {
    size_t device;
    const char *device_name;
    size_t node_count;
    const char *first_node, *first_type, *last_node;
} sl_stretch;

/* What a run takes of a device other than the CPU, in bytes. */
typedef struct sl_share {
    size_t working;  /* for its tensors, and the weights that pass through */
    size_t resident; /* weights that stay between runs */
    size_t streamed; /* weights that are copied there in every run */
} sl_share;

typedef struct sl_split {
    sl_stretch *stretches; /* the caller's, for the first `capacity` of them */
    size_t capacity;

    size_t stretch_count; /* 0 if no node asks for a device */
    sl_share shares[SL_MAX_DEVICES];
    bool whole; /* false if a shape depends on data, and this is only the part before it */
} sl_split;

/* Says where a run on inputs of these shapes would compute what. */
SL_API sl_status sl_model_split(sl_model *model, const sl_input *inputs, size_t input_count,
                                sl_split *split);

#ifdef __cplusplus
}
#endif
#endif
