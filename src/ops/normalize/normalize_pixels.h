/* Instance and group normalisation of a float32 input that is channels-last, where it lies. */
#ifndef SL_OPS_NORMALIZE_NORMALIZE_PIXELS_H
#define SL_OPS_NORMALIZE_NORMALIZE_PIXELS_H

#include "ops/op.h"

typedef struct sl_channel_groups {
    int64_t size;    /* channels in a group */
    int64_t sharing; /* channels for each scale and bias: before opset 21, a whole group */
} sl_channel_groups;

/* Whether an input is laid out so, with channels enough to gain by it. */
bool sl_is_normalized_as_pixels(const sl_tensor *x);

/* `work->cost` must be set. */
void sl_normalize_pixels_cut(const sl_channel_groups *groups, sl_work *work);
void sl_normalize_pixels(const sl_job *job, const sl_channel_groups *groups, float epsilon);

#endif
