/* Which inputs, with which weights, make each result along one axis of a Resize. */
#ifndef SL_OPS_VISION_SAMPLING_H
#define SL_OPS_VISION_SAMPLING_H

#include "ops/convolution/geometry.h"

typedef enum sl_filter {
    SL_FILTER_NEAREST,
    SL_FILTER_LINEAR,
    SL_FILTER_CUBIC
} sl_filter;

/* ONNX's coordinate_transformation_mode. */
typedef enum sl_mapping {
    SL_MAP_HALF_PIXEL,
    SL_MAP_HALF_PIXEL_SYMMETRIC,
    SL_MAP_PYTORCH_HALF_PIXEL,
    SL_MAP_ALIGN_CORNERS,
    SL_MAP_ASYMMETRIC,
    SL_MAP_TF_HALF_PIXEL,
    SL_MAP_CROP
} sl_mapping;

/* ONNX's nearest_mode. */
typedef enum sl_rounding {
    SL_ROUND_HALF_DOWN,
    SL_ROUND_HALF_UP,
    SL_ROUND_DOWN,
    SL_ROUND_UP,
    SL_ROUND_BY_SCALE /* before opset 11: up when shrinking, otherwise down */
} sl_rounding;

typedef struct sl_sampling {
    sl_filter filter;
    sl_mapping mapping;
    sl_rounding rounding;
    bool antialias, exclude_outside;
    float cubic_coefficient;
    float extrapolation;
} sl_sampling;

typedef struct sl_sampled_axis {
    int64_t input, output;
    /* The scale as a fraction, so that a position halfway between two inputs is exactly that. */
    double numerator, denominator;
    double crop_start, crop_end;
    bool resized; /* otherwise each result is the input at its own place */
} sl_sampled_axis;

/* The inputs that some results read. Those of a crop that lie outside count as the nearest edge. */
sl_range sl_sampling_inputs(const sl_sampling *sampling, const sl_sampled_axis *axis,
                            sl_range results);

/* The most inputs that any `results` consecutive results read. */
int64_t sl_sampling_most_inputs(const sl_sampling *sampling, const sl_sampled_axis *axis,
                                int64_t results);

/* The inputs of one result, or none if it takes the extrapolation value. Unless the filter is
 * nearest, writes a weight for each. */
sl_range sl_sampling_window(const sl_sampling *sampling, const sl_sampled_axis *axis,
                            int64_t result, float *weights);

#endif
