/* What contraction.c and contraction_blocks.c ask of each other. */
#ifndef SL_OPS_PRODUCT_CONTRACTION_BLOCKS_H
#define SL_OPS_PRODUCT_CONTRACTION_BLOCKS_H

#include "ops/elementwise/pointwise.h"
#include "ops/product/contraction.h"

/* Whether there are two factors, which are matrices large enough to repay copying blocks of them.
 * It goes by shapes alone. */
bool sl_contraction_has_blocks(const sl_contraction *contraction, const sl_tensor *output);

void sl_contraction_cut_blocks(const sl_contraction *contraction, sl_work *work);

/* The walks have just begun. Their operands are the output or the terms, the two factors, and for
 * `results` the addend. */
void sl_contraction_run_blocks(const sl_contraction *contraction, const sl_job *job,
                               sl_walk *results, sl_walk *terms);

/* Evenly spaced elements of a tensor. */
typedef struct sl_strip {
    int64_t offset, step;
} sl_strip;

/* Scales at most SL_NUMBER_STRIP totals, adds their addends and stores them. */
void sl_contraction_finish(const sl_contraction *contraction, const sl_job *job, sl_number *totals,
                           int64_t count, sl_strip results, sl_strip addends);

#endif
