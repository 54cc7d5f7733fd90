/* Convolutions whose windows lie largely in the padding, as widely dilated ones do. Each result
 * takes only its taps that are inside the input. */
#ifndef SL_OPS_CONVOLUTION_CONV_CLIPPED_H
#define SL_OPS_CONVOLUTION_CONV_CLIPPED_H

#include "ops/convolution/convolution.h"

/* Whether that is faster than a padded copy. It depends on shapes alone. */
bool sl_clipping_pays(const sl_conv *conv);

/* Sets the cost, the cuts and the scratch, once `work->flops` is set. */
void sl_clipped_prepare(const sl_call *call, sl_work *work);

/* Input 0 is channels-last. `bias` is the number of an input, or 0. */
void sl_clipped_run(const sl_job *job, size_t bias);

#endif
