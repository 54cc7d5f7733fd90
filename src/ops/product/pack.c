/* Drives the pack kernel over a strided view. */
#include "ops/product/pack.h"

#include "base/walk.h"
#include "ops/support.h"

sl_tensor sl_packed_tensor(const sl_packing *packing, const sl_kernels *kernels) {
    static const sl_dtype types[] = {SL_FLOAT32, SL_FLOAT16, SL_BFLOAT16, SL_UINT8, SL_UINT8};
    const sl_tensor *view = &packing->view;
    int last = view->rank - 1;
    int64_t group = sl_panel_group(packing->format);
    int64_t taps = sl_tensor_span(view, packing->batch_rank, last - 1);
    sl_tensor packed = {.dtype = types[packing->format],
                        .rank = 5,
                        .dims = {sl_tensor_span(view, 0, packing->batch_rank),
                                 sl_divide_up(view->dims[last], kernels->panel_width),
                                 taps * sl_divide_up(view->dims[last - 1], group),
                                 kernels->panel_width, group}};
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

void sl_pack_columns(const sl_packing *packing, const sl_kernels *kernels, const void *from,
                     int64_t columns, void *panels) {
    const sl_tensor *view = &packing->view;
    int64_t size = sl_panel_element_bytes(packing->format);
    sl_tensor source = {.rank = view->rank - 1 - packing->batch_rank};
    for (int axis = 0; axis < source.rank; axis++) {
        source.dims[axis] = view->dims[packing->batch_rank + axis];
        source.strides[axis] = view->strides[packing->batch_rank + axis];
    }
    sl_tensor rows = source;
    rows.dims[rows.rank - 1] = sl_panel_rows(packing->format, rows.dims[rows.rank - 1]);
    sl_tensor_set_dense(&rows);
    sl_region whole = sl_region_whole(&source);
    const sl_tensor *tensors[] = {&rows, &source};
    sl_pack pack = {.columns = columns,
                    .column_stride = view->strides[view->rank - 1],
                    .panel_stride = sl_tensor_count(&rows) * kernels->panel_width,
                    .format = packing->format,
                    .is_signed = view->dtype == SL_INT8};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &whole, tensors, 2); more; more = sl_walk_next(&walk)) {
        pack.rows = walk.step[0] == 1 ? walk.length : 1; /* or each is padded to a group */
        pack.row_stride = walk.step[1];
        for (int64_t i = 0; i < walk.length; i += pack.rows) {
            int64_t row = walk.offset[0] + i * walk.step[0];
            pack.from = (const char *)from + (walk.offset[1] + i * walk.step[1]) * size;
            pack.panels = (char *)panels + row * kernels->panel_width * size;
            kernels->pack(&pack);
        }
    }
}

void sl_pack_matrix(const sl_packing *packing, const sl_kernels *kernels, int64_t batch,
                    int64_t first, int64_t columns, const void *from, void *packed) {
    sl_tensor form = sl_packed_tensor(packing, kernels);
    int64_t size = sl_panel_element_bytes(packing->format);
    int64_t source = sl_packing_batch_offset(packing, batch) +
                     first * packing->view.strides[packing->view.rank - 1];
    int64_t target = batch * form.strides[0] + first / kernels->panel_width * form.strides[1];
    sl_pack_columns(packing, kernels, (const char *)from + source * size, columns,
                    (char *)packed + target * size);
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
        sl_pack_matrix(packing, call->kernels, batch, first, columns, job->inputs[0],
                       job->outputs[0]);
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
