/* The gradients of Conv and ConvTranspose. */
#ifndef SL_OPS_BACKWARD_CONV_H
#define SL_OPS_BACKWARD_CONV_H

#include "ops/convolution/geometry.h"

void sl_conv_gradient(sl_backward *b, const sl_geometry *geometry, int64_t groups);
void sl_conv_transpose_gradient(sl_backward *b, const sl_geometry *geometry, int64_t groups);

#endif
