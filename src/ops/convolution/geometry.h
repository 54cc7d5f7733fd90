/* Where the sliding windows of convolutions and pools fall on their input. */
#ifndef SL_OPS_CONVOLUTION_GEOMETRY_H
#define SL_OPS_CONVOLUTION_GEOMETRY_H

#include "ops/op.h"

enum {
    SL_MAX_WINDOW_RANK = 5 /* batch, channels and up to three spatial axes */
};

typedef enum sl_auto_pad {
    SL_PAD_EXPLICIT,
    SL_PAD_SAME_UPPER,
    SL_PAD_SAME_LOWER,
    SL_PAD_VALID
} sl_auto_pad;

typedef struct sl_geometry_params {
    sl_ints kernel_shape, strides, dilations, pads;
    sl_auto_pad auto_pad;
    bool ceil_mode;  /* for pools to set */
    bool transposed; /* for ConvTranspose to set, before parsing */
    sl_ints output_padding, output_shape;
} sl_geometry_params;

/* Tap `t` of result `i` reads position i * stride + t * dilation - pad_before, which cannot
 * overflow. When transposed, that is the result to which tap `t` of input `i` adds. */
typedef struct sl_slide {
    int64_t input, output;
    int64_t kernel, stride, dilation;
    int64_t pad_before, pad_after;
} sl_slide;

/* Indexed by the tensors' own axes: batch and channels have windows of one element. */
typedef struct sl_geometry {
    int rank;
    sl_slide axes[SL_MAX_WINDOW_RANK];

    /* For sl_windows_visit: each so many channels of results come from so many of the input. */
    int64_t window_outputs, window_inputs;
} sl_geometry;

typedef struct sl_range {
    int64_t first, count;
} sl_range;

sl_status sl_geometry_parse(sl_attributes *attributes, sl_geometry_params *params);

/* Checks the attributes against `x`, and describes `y`, which has as many channels. The kernel's
 * shape is that of `weights`, or `kernel_shape` if they are NULL. */
sl_status sl_geometry_infer(const sl_geometry_params *params, const sl_tensor *x,
                            const sl_tensor *weights, sl_geometry *geometry, sl_tensor *y);

/* Narrows `needed` to the input under the windows of `region`. */
void sl_geometry_footprint(const sl_geometry *geometry, const sl_region *region, sl_region *needed);

/* Those `i` below `count` for which origin + i * step lies in [0, size). */
sl_range sl_range_inside(int64_t origin, int64_t step, int64_t count, int64_t size);

/* Steps `index` through a box in row-major order. After the last it is all zeros, and false. */
bool sl_next_index(int64_t *index, const int64_t *counts, int rank);

/* arrange: every output is channels-last. */
void sl_arrange_channels_last(sl_call *call);

/* Results side by side whose windows have the same taps inside the input. */
typedef struct sl_window_run {
    sl_window window;           /* all but the fields for particular kernels; with `tap_rows` */
    int64_t x_offset, y_offset; /* of `window.x` and `window.y` in their tensors */
    double padded_taps;         /* those inside the input or its padding */
} sl_window_run;

/* The most taps that one window has inside the input. */
int64_t sl_geometry_most_taps(const sl_geometry *geometry);

/* Sets the cost, scratch and cuts for sl_windows_visit. */
void sl_windows_prepare(const sl_geometry *geometry, const sl_kernels *kernels, sl_work *work);

/* Visits the runs that make up a job's region. Input 0 and output 0 are channels-last. */
void sl_windows_visit(const sl_geometry *geometry, const sl_job *job,
                      void (*visit)(const sl_job *job, sl_window_run *run));

#endif
