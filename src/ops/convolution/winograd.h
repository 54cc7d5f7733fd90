/* 3x3 convolutions in a quarter of the multiplications, by Winograd's F(4x4, 3x3).
 *
 * The weights are the ordinary panels, and each tile transforms them on its way. So they take no
 * more memory or bandwidth, resident or streamed. Blocks lie on one grid over the whole output. */
#ifndef SL_OPS_CONVOLUTION_WINOGRAD_H
#define SL_OPS_CONVOLUTION_WINOGRAD_H

#include "ops/convolution/convolution.h"

/* Whether it can compute this convolution, and is faster. That depends on shapes alone. */
bool sl_winograd_pays(const sl_conv *conv);

/* Sets the cost, the cuts and the scratch, once `work->flops` is set. */
void sl_winograd_prepare(const sl_call *call, sl_work *work);

/* Input 0 is channels-last. `bias` is the number of an input, or 0. */
void sl_winograd_run(const sl_job *job, size_t bias);

#endif
