/* What convolutions of any type share: their shapes, cuts and padded copies of the input. */
#ifndef SL_OPS_CONVOLUTION_CONVOLUTION_H
#define SL_OPS_CONVOLUTION_CONVOLUTION_H

#include "ops/convolution/geometry.h"

typedef struct sl_conv_params {
    sl_geometry_params geometry;
    int64_t groups;
} sl_conv_params;

typedef enum sl_conv_method {
    SL_CONV_POINTWISE,    /* a GEMM on the input where it lies */
    SL_CONV_DEPTHWISE,    /* the window kernel */
    SL_CONV_WINOGRAD,     /* float32 only */
    SL_CONV_CLIPPED,      /* likewise */
    SL_CONV_SMALL_GROUPS, /* likewise; a window kernel with several groups in a vector */
    SL_CONV_BANDED        /* a GEMM on a padded copy of the input under each tile */
} sl_conv_method;

/* A call's state starts with this. */
typedef struct sl_conv {
    sl_geometry geometry;
    int64_t groups, taps;
    int64_t group_inputs, group_outputs; /* channels */

    /* Along such an axis a band holds each window's taps in turn, not a stretch of the input: large
     * strides and dilations would make that mostly gaps. */
    bool unfolds[SL_MAX_WINDOW_RANK];
} sl_conv;

sl_status sl_conv_parse(sl_attributes *attributes, void *params);

/* Input 0 is the image. Output 0 gets its dimensions, and the image's type. `bias` may be NULL. */
sl_status sl_conv_infer(sl_call *call, const sl_tensor *weights, const sl_tensor *bias);

static inline bool sl_conv_is_depthwise(const sl_conv *conv) {
    return conv->groups > 1 && conv->group_inputs == 1 && conv->group_outputs == 1;
}

/* A matrix for each group, with a row for each tap and input channel. `abreast` makes them one
 * matrix, as the window kernels take it. */
sl_packing sl_conv_packing(const sl_conv *conv, const sl_tensor *weights, bool abreast);

/* Sets the cost and the cuts, once `work->flops` is set. */
void sl_conv_cut(const sl_call *call, const sl_tensor *weights, sl_conv_method method,
                 sl_work *work);

/* How many elements into the packed weights an output channel is, which starts a panel of `rows`.
 */
int64_t sl_conv_panels_at(const sl_job *job, int64_t channel, int64_t rows, bool abreast);

void sl_conv_image_footprint(const sl_conv *conv, const sl_region *region, sl_region *needed);

/* The groups that a region has channels of; and its channels in one of them. */
sl_range sl_conv_groups_under(const sl_conv *conv, const sl_region *region);
sl_range sl_conv_channels_in(const sl_conv *conv, const sl_region *region, int64_t group);

/* A region's first channel. */
sl_region sl_conv_pixels(const sl_region *region);

/* Lists, in row-major order, the offsets of a box's points. Returns how many there are. */
int64_t sl_list_offsets(int64_t *offsets, const int64_t *counts, const int64_t *steps, int rank);

/* Some channels of the input under a tile, channels-last and padded. */
typedef struct sl_band {
    sl_tensor tensor;
    void *data;
    uint8_t padding; /* every byte of it */
    bool cleared;    /* the padding is in the same places for every group */
} sl_band;

/* Sets `unfolds` for these cuts, and returns the most pixels in a tile's band. That is never more
 * than its results times the taps. */
int64_t sl_band_plan(sl_conv *conv, const sl_work *work);

/* The band for a job, with room for `channels` in each pixel. */
sl_band sl_band_make(const sl_job *job, int64_t channels, void *data);

/* Copies those channels of the input to the start of each pixel. */
void sl_band_fill(const sl_job *job, sl_band *band, sl_range channels);

/* How far apart the windows of a job's results, and the taps of a window, are in a band. */
typedef struct sl_band_steps {
    int64_t results[SL_MAX_WINDOW_RANK], taps[SL_MAX_WINDOW_RANK];
    int64_t tap_counts[SL_MAX_WINDOW_RANK];
} sl_band_steps;

sl_band_steps sl_band_measure(const sl_job *job, const sl_tensor *band);

/* Describes a band as a GEMM's A, all but its address. `lists` has room for the offsets of the
 * job's pixels and of the taps. */
sl_gemm sl_band_address(const sl_job *job, const sl_tensor *band, int64_t *lists);

#endif
