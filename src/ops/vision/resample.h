/* The row functions that compute a resized tensor, once its axes are described. */
#ifndef SL_OPS_VISION_RESAMPLE_H
#define SL_OPS_VISION_RESAMPLE_H

#include "ops/vision/sampling.h"

/* A call's state. `infer` fills `sampling` and `axes`. */
typedef struct sl_resample {
    sl_sampling sampling;
    sl_sampled_axis axes[SL_MAX_RANK];

    /* The output is made a line of pixels at a time. A pixel is the innermost axis in memory if
     * that is not resized, and otherwise one element, for which `pixel_axis` is -1. */
    int line_axis, pixel_axis;
    int64_t most_taps[SL_MAX_RANK];
    size_t windows_at[SL_MAX_RANK], weights_at[SL_MAX_RANK], line_at; /* bytes into scratch */
} sl_resample;

sl_layout sl_resample_layout(const sl_call *call, size_t input);
void sl_resample_arrange(sl_call *call);
sl_status sl_resample_prepare(sl_call *call, sl_work *work);
void sl_resample_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed);
sl_status sl_resample_run(const sl_job *job);

#endif
