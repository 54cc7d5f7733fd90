/* Convolutions in one group with so few output channels that `slim_gemm` is the faster kernel. */
#ifndef SL_OPS_CONVOLUTION_SLIM_H
#define SL_OPS_CONVOLUTION_SLIM_H

#include "ops/op.h"

/* For results that each sum `runs` runs of `length` elements. */
bool sl_slim_pays(const sl_kernels *kernels, int64_t outputs, int64_t runs, int64_t length);

/* A row for each output channel and tap, and a column for each input channel. The weights' input
 * channels are along `input_axis`, which is 0 or 1. */
sl_packing sl_slim_packing(const sl_tensor *weights, int input_axis);

typedef struct sl_slim_shape {
    int64_t taps, inputs;
} sl_slim_shape;

/* Writes some taps of input 1, for the job's channels, as `slim_gemm` takes them. Without a list
 * of `taps`, they are the first `count`. */
void sl_slim_gather(const sl_job *job, sl_slim_shape shape, const int64_t *taps, int64_t count,
                    float *to);

#endif
