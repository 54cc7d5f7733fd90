/* Statistics of each channel over many pixels, channels-last. */
#ifndef SL_OPS_NORMALIZE_PIXELS_H
#define SL_OPS_NORMALIZE_PIXELS_H

#include "ops/op.h"

typedef struct sl_pixels {
    sl_normalize_columns image;
    double *means, *squares;       /* the second is the sum of (x - mean)^2 */
    double *dy_sums, *dy_products; /* the second is the sum of dy * (x - mean) */
} sl_pixels;

/* Cuts axis 1 of output 0 in multiples of `grain` channels, and sets the scratch. */
void sl_pixels_cut(int64_t grain, sl_work *work);

/* The arrays for a job's channels, in its scratch. The image has `rows` pixels, and no addresses.
 */
sl_pixels sl_pixels_of(const sl_job *job, int64_t rows);

void sl_pixels_measure(const sl_kernels *kernels, const sl_pixels *pixels);

/* For a row that takes x, a scale for each channel and dy, and whose first output is dx. */
sl_layout sl_pixels_gradient_layout(const sl_call *call, size_t input);
void sl_pixels_gradient_arrange(sl_call *call);

#endif
