/* Drives the pack kernel over a strided view. */
#include "ops/pack.h"

#include "base/walk.h"
#include "ops/support.h"

sl_tensor sl_packed_tensor(const sl_packing *packing, const sl_kernels *kernels) {
    const sl_tensor *view = &packing->view;
    int last = view->rank - 1;
    sl_tensor packed = {.dtype = SL_FLOAT32,
                        .rank = 4,
                        .dims = {sl_tensor_span(view, 0, packing->batch_rank),
                                 sl_divide_up(view->dims[last], kernels->panel_width),
                                 sl_tensor_span(view, packing->batch_rank, last),
                                 kernels->panel_width}};
    sl_tensor_set_dense(&packed);
    return packed;
}

int64_t sl_packing_batch_offset(const sl_packing *packing, int64_t batch) {
    int64_t offset = 0;
    for (int axis = packing->batch_rank - 1; axis >= 0; axis--) {
        offset += batch % packing->view.dims[axis] * packing->view.strides[axis];
        batch /= packing->view.dims[axis];
    }
    return offset;
}

void sl_pack_columns(const sl_packing *packing, const sl_kernels *kernels, const float *from,
                     int64_t columns, float *panels) {
    const sl_tensor *view = &packing->view;
    sl_tensor source = {.rank = view->rank - 1 - packing->batch_rank};
    for (int axis = 0; axis < source.rank; axis++) {
        source.dims[axis] = view->dims[packing->batch_rank + axis];
        source.strides[axis] = view->strides[packing->batch_rank + axis];
    }
    sl_tensor rows = source;
    sl_tensor_set_dense(&rows);
    sl_region whole = sl_region_whole(&rows);
    const sl_tensor *tensors[] = {&rows, &source};
    sl_pack pack = {.columns = columns,
                    .column_stride = view->strides[view->rank - 1],
                    .panel_stride = sl_tensor_count(&rows) * kernels->panel_width};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &whole, tensors, 2); more; more = sl_walk_next(&walk)) {
        pack.rows = walk.length;
        pack.from = from + walk.offset[1];
        pack.row_stride = walk.step[1];
        pack.panels = panels + walk.offset[0] * kernels->panel_width;
        kernels->pack(&pack);
    }
}

static sl_status pack_infer(sl_call *call) {
    *call->outputs[0] = sl_packed_tensor(call->params, call->kernels);
    return SL_OK;
}

static sl_status pack_prepare(sl_call *call, sl_work *work) {
    work->cost = SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[0]);
    sl_work_divide(work, 0, 1);
    sl_work_divide(work, 1, 1);
    return SL_OK;
}

static sl_status pack_run(const sl_job *job) {
    const sl_call *call = job->call;
    const sl_packing *packing = call->params;
    const sl_tensor *packed = call->outputs[0];
    const sl_region *region = &job->region;
    int last = packing->view.rank - 1;
    int64_t first = region->start[1] * packed->dims[3];
    int64_t columns = sl_min(region->count[1] * packed->dims[3], packing->view.dims[last] - first);
    for (int64_t batch = region->start[0]; batch < region->start[0] + region->count[0]; batch++) {
        const float *from = (const float *)job->inputs[0] +
                            sl_packing_batch_offset(packing, batch) +
                            first * packing->view.strides[last];
        float *to = (float *)job->outputs[0] + batch * packed->strides[0] +
                    region->start[1] * packed->strides[1];
        sl_pack_columns(packing, call->kernels, from, columns, to);
    }
    return SL_OK;
}

const sl_op sl_op_pack = {
    .name = "Pack",
    .domain = "sluice",
    .min_inputs = 1,
    .max_inputs = 1,
    .params_size = sizeof(sl_packing),
    .infer = pack_infer,
    .layout = sl_layout_any,
    .prepare = pack_prepare,
    .run = pack_run,
};
