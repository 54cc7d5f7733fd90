/* The gradients of pooling. */
#ifndef SL_OPS_BACKWARD_POOL_H
#define SL_OPS_BACKWARD_POOL_H

#include "ops/convolution/geometry.h"

/* The call's state is its sl_geometry. */
void sl_max_pool_gradient(sl_backward *b, const sl_geometry_params *params);
void sl_average_pool_gradient(sl_backward *b, const sl_geometry_params *params,
                              bool counts_padding);

void sl_global_max_pool_gradient(sl_backward *b);
void sl_global_average_pool_gradient(sl_backward *b);

#endif
