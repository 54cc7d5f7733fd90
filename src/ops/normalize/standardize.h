/* Normalising groups of elements of any float type, in float64. Untuned. */
#ifndef SL_OPS_NORMALIZE_STANDARDIZE_H
#define SL_OPS_NORMALIZE_STANDARDIZE_H

#include "ops/elementwise/pointwise.h"

/* Steps through a region's groups: the parts that span it along the axes in `whole`, and have one
 * index along the others. */
sl_region sl_group_first(const sl_region *region, int rank, uint32_t whole);
bool sl_group_next(const sl_region *region, int rank, uint32_t whole, sl_region *group);

typedef struct sl_moments {
    double mean, variance;
} sl_moments;

/* Of a group of input 0, summed in row-major order. Unless `centred`, the mean is taken as 0. */
sl_moments sl_group_measure(const sl_job *job, const sl_region *group, bool centred);

/* y = (x - mean) * factor * scale + bias */
typedef struct sl_standardization {
    double mean, factor;
    sl_operand scale, bias; /* they broadcast to the output; either may have no tensor */
} sl_standardization;

/* Computes a group of output 0, which may be in any operand's memory, from input 0. */
void sl_group_standardize(const sl_job *job, const sl_region *group, const sl_standardization *how);

#endif
