/* The gradients of layer, RMS, instance and group normalisation. */
#ifndef SL_OPS_BACKWARD_NORMALIZE_H
#define SL_OPS_BACKWARD_NORMALIZE_H

#include "ops/normalize/normalize_pixels.h"

/* Rows span the axes from `axis` on. RMS normalisation is not `centred`. */
void sl_layer_gradient(sl_backward *b, int axis, float epsilon, bool centred);

void sl_group_gradient(sl_backward *b, const sl_channel_groups *groups, float epsilon);

#endif
