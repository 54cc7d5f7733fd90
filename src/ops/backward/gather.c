/* Sums slices [tables, picks, width] into [tables, size, width], by their indices. Each tile goes
 * through all the indices in order, and takes those that fall in it. */
#include "ops/backward/gather.h"

#include <string.h>

#include "ops/gradient.h"
#include "ops/move/gather.h"
#include "ops/shapes.h"

enum {
    DY,
    INDICES
};

enum {
    TABLES,
    SLICES,
    WIDTH
};

enum {
    LEAST_FOR_KERNEL = 8 /* elements in a slice */
};

static sl_status backward_parse(sl_attributes *attributes, void *params) {
    *(int64_t *)params = sl_attribute_int(attributes, "size", 0);
    return SL_OK;
}

static sl_status backward_infer(sl_call *call) {
    const sl_tensor *dy = call->inputs[DY];
    SL_TRY(sl_require_axes(call, DY, "the gradient", 3));
    SL_TRY(sl_require_indices(call, INDICES));
    SL_TRY(SL_REQUIRE_SHAPE(call, INDICES, "the list of indices", call->inputs[INDICES]->dtype,
                            dy->dims[SLICES]));
    if (dy->dtype != SL_FLOAT32 && dy->dtype != SL_FLOAT64) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the gradient is %s; it must be float32 or float64",
                       sl_tensor_text(dy).text);
    }
    const int64_t dims[] = {dy->dims[TABLES], *(const int64_t *)call->params, dy->dims[WIDTH]};
    return sl_tensor_make(dy->dtype, 3, dims, call->outputs[0]);
}

static sl_layout backward_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == DY ? SL_LAYOUT_ROWS : SL_LAYOUT_DENSE;
}

static sl_status backward_prepare(sl_call *call, sl_work *work) {
    int64_t elements = sl_tensor_count(call->outputs[0]) + sl_tensor_count(call->inputs[DY]);
    work->cost = SL_COST_PER_ELEMENT * (double)elements;
    work->may_refuse = true;
    sl_work_divide_outer(work, 0);
    return SL_OK;
}

static void backward_footprint(const sl_call *call, size_t input, const sl_region *region,
                               sl_region *needed) {
    (void)call;
    if (input == DY) {
        sl_follow_axis(needed, TABLES, region, TABLES);
        sl_follow_axis(needed, WIDTH, region, WIDTH);
    }
}

static void add_slice(const sl_job *job, int64_t to, int64_t from, int64_t count) {
    if (job->call->outputs[0]->dtype == SL_FLOAT64) {
        for (int64_t i = 0; i < count; i++) {
            ((double *)job->outputs[0])[to + i] += ((const double *)job->inputs[DY])[from + i];
        }
        return;
    }
    float *sums = (float *)job->outputs[0] + to;
    const float *terms = (const float *)job->inputs[DY] + from;
    if (count >= LEAST_FOR_KERNEL) {
        job->call->kernels->binary(SL_ADD, sums, sums, 1, terms, 1, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        sums[i] += terms[i];
    }
}

static void clear(const sl_job *job, int64_t table) {
    const sl_tensor *dx = job->call->outputs[0];
    const sl_region *region = &job->region;
    size_t size = sl_dtype_bytes(dx->dtype);
    int64_t together = region->count[WIDTH] == dx->dims[WIDTH] ? region->count[SLICES] : 1;
    for (int64_t i = region->start[SLICES]; i < sl_region_end(region, SLICES); i += together) {
        int64_t at = (table * dx->dims[SLICES] + i) * dx->dims[WIDTH] + region->start[WIDTH];
        memset((char *)job->outputs[0] + (size_t)at * size, 0,
               (size_t)(together * region->count[WIDTH]) * size);
    }
}

static sl_status backward_run(const sl_job *job) {
    const sl_tensor *dx = job->call->outputs[0];
    const sl_tensor *dy = job->call->inputs[DY];
    const sl_region *region = &job->region;
    sl_dtype index_type = job->call->inputs[INDICES]->dtype;
    for (int64_t table = region->start[TABLES]; table < sl_region_end(region, TABLES); table++) {
        clear(job, table);
        for (int64_t i = 0; i < dy->dims[SLICES]; i++) {
            int64_t index = sl_index_at(job->inputs[INDICES], index_type, i);
            SL_TRY(sl_resolve_index(&index, dx, SLICES));
            if (index >= region->start[SLICES] && index < sl_region_end(region, SLICES)) {
                int64_t to = (table * dx->dims[SLICES] + index) * dx->dims[WIDTH];
                int64_t from = table * dy->strides[TABLES] + i * dy->strides[SLICES];
                add_slice(job, to + region->start[WIDTH], from + region->start[WIDTH],
                          region->count[WIDTH]);
            }
        }
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "GatherGradient",
    .domain = SL_TRAINING_DOMAIN,
    .since = 1,
    .min_inputs = 2,
    .max_inputs = 2,
    .params_size = sizeof(int64_t),
    .parse = backward_parse,
    .infer = backward_infer,
    .layout = backward_layout,
    .prepare = backward_prepare,
    .footprint = backward_footprint,
    .run = backward_run,
}};

SL_OP_FAMILY(gather_gradient, rows);

void sl_gather_gradient(sl_backward *b) {
    const sl_tensor *data = b->call->inputs[0];
    int axis = ((const sl_gather_state *)b->call->state)->first;
    const int64_t dims[] = {sl_tensor_span(data, 0, axis),
                            sl_tensor_count(b->call->inputs[INDICES]),
                            sl_tensor_span(data, axis + 1, data->rank)};
    sl_ref dy = sl_ref_reshape(b, sl_seed(b, 0), dims, 3);
    sl_ref indices = sl_ref_reshape(b, sl_saved_input(b, INDICES), &dims[SLICES], 1);
    sl_ref dx =
        SL_ISSUE_WITH(b, "GatherGradient", .domain = SL_TRAINING_DOMAIN, SL_REFS(dy, indices),
                      SL_SPECS(sl_int_spec("size", data->dims[axis])));
    sl_give(b, 0, sl_ref_reshape(b, dx, data->dims, data->rank));
}
