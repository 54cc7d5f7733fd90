/* What matrix products and convolutions share: their tiles, and what fusion has added to them. */
#ifndef SL_OPS_PRODUCT_PRODUCT_H
#define SL_OPS_PRODUCT_PRODUCT_H

#include "ops/op.h"

/* An output seen as a matrix: one axis is its columns, and all the others make its rows. */
typedef struct sl_product {
    int column_axis; /* -1 for a single column */
    int64_t column_grain;
    int64_t row_elements; /* of the input, that each row of a tile adds to the cache */
    bool heavy_weights;   /* larger than the input and output, so threads should not share them */
    bool copies_input;    /* into scratch, again for every cut of the columns */
} sl_product;

/* Offers every axis. `work->cost` must be set. */
void sl_product_cut(const sl_product *product, sl_work *work);

/* The most rows in any one tile. */
int64_t sl_product_tile_rows(const sl_work *work, int column_axis);

/* The finish for results that start `offset` elements into the output, at `column`, in rows that
 * are `stride` apart. `bias` is the number of an input with one element a column, or 0. */
sl_finish sl_product_finish(const sl_job *job, size_t bias, int64_t column, int64_t offset,
                            int64_t stride);

/* For a product whose input 1 `takes_halves`. The kernel has the start of the scratch, so `bytes`
 * more come to the size that the first of these returns, and lie where the second says. */
size_t sl_product_scratch_bytes(const sl_call *call, size_t bytes);
void *sl_product_scratch(const sl_job *job);

/* Runs a GEMM on the panels that start `offset` elements into input 1, whatever their format.
 * Unless it is 0, the panel that will be wanted next starts `next` elements after those. */
void sl_product_multiply(const sl_job *job, sl_gemm *gemm, int64_t offset, int64_t next);

/* That, for a job that is likely to be followed by the one with the next columns. */
int64_t sl_product_following(const sl_job *job, const sl_gemm *gemm, int column_axis);

/* The footprint of an input that fusion added. False for the operator's own inputs. */
bool sl_footprint_fused(const sl_call *call, size_t input, const sl_region *region,
                        sl_region *needed);

/* The elements that one packed matrix takes. */
static inline int64_t sl_panels_size(const sl_kernels *kernels, int64_t depth, int64_t columns) {
    return sl_divide_up(columns, kernels->panel_width) * kernels->panel_width * depth;
}

#endif
