/* Packing matrices into the panels that the GEMM kernel reads. */
#ifndef SL_OPS_PRODUCT_PACK_H
#define SL_OPS_PRODUCT_PACK_H

#include "ops/op.h"

/* The packed form, as a row-major tensor [batch, panel, layer, panel width, group]. Rows are
 * grouped along the last depth axis. */
sl_tensor sl_packed_tensor(const sl_packing *packing, const sl_kernels *kernels);

/* The offset, in the source's elements, of one matrix of the batch. */
int64_t sl_packing_batch_offset(const sl_packing *packing, int64_t batch);

/* Packs `columns` columns of one matrix. `from` is the first one's first element. */
void sl_pack_columns(const sl_packing *packing, const sl_kernels *kernels, const void *from,
                     int64_t columns, void *panels);

/* Packs `columns` columns of matrix `batch`, from column `first` on, into their place in the whole
 * packed form. `from` is the view's element 0. */
void sl_pack_matrix(const sl_packing *packing, const sl_kernels *kernels, int64_t batch,
                    int64_t first, int64_t columns, const void *from, void *packed);

/* Internal: packs its input. Its parameters are an sl_packing. */
extern const sl_op sl_op_pack;

#endif
