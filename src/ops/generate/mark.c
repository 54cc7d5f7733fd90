/* OneHot and EyeLike, which fill a tensor with one value and mark places in it with another. */
#include <inttypes.h>
#include <string.h>

#include "base/walk.h"
#include "ops/operands.h"
#include "ops/support.h"

enum {
    INDICES,
    DEPTH,
    VALUES
};

static sl_status one_hot_parse(sl_attributes *attributes, void *params) {
    *(int64_t *)params = sl_attribute_int(attributes, "axis", -1);
    return SL_OK;
}

static sl_dtype one_hot_type(const sl_call *call, size_t output) {
    (void)output;
    return sl_input_type(call, VALUES);
}

/* The state is the new axis. */
static sl_status one_hot_infer(sl_call *call) {
    const sl_tensor *indices = call->inputs[INDICES];
    const sl_tensor *values = call->inputs[VALUES];
    int *added = call->state;
    SL_TRY(sl_require_types(call, INDICES, SL_NUMBERS));
    SL_TRY(sl_require_types(call, DEPTH, SL_NUMBERS));
    SL_TRY(sl_require_scalar(call, DEPTH, call->inputs[DEPTH]->dtype));
    SL_TRY(sl_require_rank(indices->rank + 1));
    SL_TRY(sl_resolve_axis(*(const int64_t *)call->params, indices->rank + 1, added));
    if (values->rank != 1 || values->dims[0] != 2) {
        return sl_fail(SL_CODE_ARGUMENT, "the values are %s; they must be a list of off and on",
                       sl_tensor_text(values).text);
    }
    int64_t depth = sl_element_as_int(call->known[DEPTH], call->inputs[DEPTH]->dtype, 0);
    if (depth < 0) {
        return sl_fail(SL_CODE_ARGUMENT, "the depth is %" PRId64 "; it cannot be negative", depth);
    }
    sl_tensor *y = call->outputs[0];
    *y = (sl_tensor){.dtype = values->dtype, .rank = indices->rank + 1};
    for (int axis = 0; axis < y->rank; axis++) {
        y->dims[axis] = axis == *added ? depth : indices->dims[axis - (axis > *added)];
    }
    return SL_OK;
}

static sl_layout one_hot_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == DEPTH ? SL_LAYOUT_UNREAD : SL_LAYOUT_DENSE;
}

static void one_hot_footprint(const sl_call *call, size_t input, const sl_region *region,
                              sl_region *needed) {
    int added = *(const int *)call->state;
    for (int axis = 0; input == INDICES && axis < call->inputs[INDICES]->rank; axis++) {
        needed->start[axis] = region->start[axis + (axis >= added)];
        needed->count[axis] = region->count[axis + (axis >= added)];
    }
}

static sl_status one_hot_run(const sl_job *job) {
    const sl_call *call = job->call;
    const sl_tensor *y = call->outputs[0];
    int added = *(const int *)call->state;
    int64_t size = (int64_t)sl_dtype_bytes(y->dtype);
    bool wraps = call->opset >= 11 && !sl_dtype_is_unsigned(call->inputs[INDICES]->dtype);
    sl_fill_region(call->kernels, &job->region, y, job->outputs[0], job->inputs[VALUES]);

    sl_tensor indices = *y;
    indices.dims[added] = 1;
    sl_tensor_set_dense(&indices);
    sl_region lines = job->region;
    lines.start[added] = 0;
    lines.count[added] = 1;
    int64_t first = job->region.start[added];
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &lines, (const sl_tensor *[]){y, &indices}, 2); more;
         more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t index = sl_element_as_int(job->inputs[INDICES], call->inputs[INDICES]->dtype,
                                              walk.offset[1] + i * walk.step[1]);
            index += wraps && index < 0 ? y->dims[added] : 0;
            if (index >= first && index < first + job->region.count[added]) {
                int64_t to = walk.offset[0] + i * walk.step[0] + index * y->strides[added];
                memcpy((char *)job->outputs[0] + to * size,
                       (const char *)job->inputs[VALUES] + size, (size_t)size);
            }
        }
    }
    return SL_OK;
}

typedef struct eye_params {
    sl_dtype dtype; /* SL_DTYPE_NONE for the input's */
    int64_t diagonal;
} eye_params;

static sl_status eye_parse(sl_attributes *attributes, void *params) {
    eye_params *eye = params;
    eye->diagonal =
        sl_clamp(sl_attribute_int(attributes, "k", 0), -SL_MAX_ELEMENTS, SL_MAX_ELEMENTS);
    return sl_parse_dtype(attributes, "dtype", &eye->dtype);
}

static sl_dtype eye_type(const sl_call *call, size_t output) {
    (void)output;
    sl_dtype dtype = ((const eye_params *)call->params)->dtype;
    return dtype == SL_DTYPE_NONE ? sl_input_type(call, 0) : dtype;
}

static sl_status eye_infer(sl_call *call) {
    if (call->inputs[0]->rank != 2) {
        return sl_fail(SL_CODE_ARGUMENT, "the input is %s; it must be a matrix",
                       sl_tensor_text(call->inputs[0]).text);
    }
    return sl_tensor_make(eye_type(call, 0), 2, call->inputs[0]->dims, call->outputs[0]);
}

static sl_status eye_run(const sl_job *job) {
    static const uint8_t one = 1;
    const sl_tensor *y = job->call->outputs[0];
    const sl_region *region = &job->region;
    int64_t diagonal = ((const eye_params *)job->call->params)->diagonal;
    sl_fill_region(job->call->kernels, region, y, job->outputs[0], &(sl_element){.bits64 = 0});
    int64_t first = sl_max(region->start[0], region->start[1] - diagonal);
    int64_t end =
        sl_min(region->start[0] + region->count[0], region->start[1] + region->count[1] - diagonal);
    if (first < end) {
        int64_t step = y->dims[1] + 1;
        int64_t offset = (first * step + diagonal) * (int64_t)sl_dtype_bytes(y->dtype);
        sl_convert((char *)job->outputs[0] + offset, y->dtype, step, &one, SL_UINT8, 0,
                   (size_t)(end - first));
    }
    return SL_OK;
}

static const sl_op rows[] = {
    {
        .name = "OneHot",
        .since = 9,
        .min_inputs = 3,
        .max_inputs = 3,
        .shape_inputs = 1 << DEPTH,
        .params_size = sizeof(int64_t),
        .state_size = sizeof(int),
        .parse = one_hot_parse,
        .type = one_hot_type,
        .infer = one_hot_infer,
        .layout = one_hot_layout,
        .prepare = sl_prepare_pointwise,
        .footprint = one_hot_footprint,
        .run = one_hot_run,
    },
    {
        .name = "EyeLike",
        .since = 9,
        .min_inputs = 1,
        .max_inputs = 1,
        .params_size = sizeof(eye_params),
        .parse = eye_parse,
        .type = eye_type,
        .infer = eye_infer,
        .layout = sl_layout_unread,
        .prepare = sl_prepare_pointwise,
        .footprint = sl_footprint_unread,
        .run = eye_run,
    },
};

SL_OP_FAMILY(mark, rows);
