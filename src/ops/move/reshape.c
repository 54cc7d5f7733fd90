/* Views that show all of a tensor's elements under another shape. */
#include "ops/move/reshape.h"

#include "ops/gradient.h"
#include "ops/operands.h"
#include "ops/support.h"

typedef struct reshape_params {
    int64_t number; /* Reshape's allowzero, or Flatten's axis */
    sl_ints axes;   /* Squeeze's and Unsqueeze's axes, or Transpose's perm */
} reshape_params;

/* Gives strides under which the output lists the input's elements in the same order. An axis may be
 * split freely, but axes can only be joined where one continues the other in memory. */
static bool reshape_view(sl_call *call, size_t output, int64_t *offset) {
    const sl_tensor *x = call->inputs[0];
    sl_tensor *y = call->outputs[output];
    int64_t strides[SL_MAX_RANK];
    int next = x->rank - 1;
    int64_t left = 1; /* evenly spaced elements that the output's axes have not used yet */
    int64_t stride = 1;
    for (int axis = y->rank - 1; axis >= 0; axis--) {
        for (; left % y->dims[axis] != 0; next--) {
            if (left == 1) {
                stride = x->strides[next];
            } else if (x->dims[next] > 1 && x->strides[next] != stride * left) {
                return false;
            }
            left *= x->dims[next];
        }
        strides[axis] = stride;
        stride *= y->dims[axis];
        left /= y->dims[axis];
    }
    for (int axis = 0; axis < y->rank; axis++) {
        y->strides[axis] = strides[axis];
    }
    *offset = 0;
    return true;
}

static sl_status reshape_parse(sl_attributes *attributes, void *params) {
    if (attributes->opset >= 14) {
        ((reshape_params *)params)->number = sl_attribute_int(attributes, "allowzero", 0);
    }
    return SL_OK;
}

static sl_status reshape_infer(sl_call *call) {
    bool zero_copies = !((const reshape_params *)call->params)->number;
    const sl_tensor *x = call->inputs[0];
    sl_tensor asked = *x;
    SL_TRY(sl_known_ints(call, 1, asked.dims, &asked.rank));

    sl_tensor y = asked;
    int inferred = -1;
    int64_t product = 1;
    bool fits = true;
    for (int axis = 0; fits && axis < y.rank; axis++) {
        if (y.dims[axis] == -1 && inferred < 0) {
            inferred = axis;
            continue;
        }
        if (y.dims[axis] == 0 && zero_copies) {
            y.dims[axis] = axis < x->rank ? x->dims[axis] : -1;
        }
        fits = y.dims[axis] >= 0 && sl_checked_multiply(product, y.dims[axis], &product);
    }
    int64_t count = sl_tensor_count(x);
    if (!fits || (inferred < 0 ? product != count : product == 0 || count % product != 0)) {
        return sl_fail(SL_CODE_ARGUMENT, "%s cannot be reshaped to %s", sl_tensor_text(x).text,
                       sl_tensor_text(&asked).text);
    }
    if (inferred >= 0) {
        y.dims[inferred] = count / product;
    }
    *call->outputs[0] = y;
    return SL_OK;
}

static sl_status flatten_parse(sl_attributes *attributes, void *params) {
    ((reshape_params *)params)->number = sl_attribute_int(attributes, "axis", 1);
    return SL_OK;
}

static sl_status flatten_infer(sl_call *call) {
    int64_t asked = ((const reshape_params *)call->params)->number;
    const sl_tensor *x = call->inputs[0];
    sl_tensor *y = call->outputs[0];
    int axis = x->rank;
    if (asked != x->rank) {
        SL_TRY(sl_resolve_axis(asked, x->rank, &axis));
    }
    *y = *x;
    y->rank = 2;
    y->dims[0] = sl_tensor_span(x, 0, axis);
    y->dims[1] = sl_tensor_span(x, axis, x->rank);
    return SL_OK;
}

static sl_status axes_parse(sl_attributes *attributes, void *params) {
    ((reshape_params *)params)->axes = sl_attribute_ints(attributes, "axes");
    return SL_OK;
}

static sl_status squeeze_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    sl_tensor *y = call->outputs[0];
    sl_int_list axes;
    uint32_t listed = 0;
    SL_TRY(sl_int_list_read(call, ((const reshape_params *)call->params)->axes, 1, &axes));
    SL_TRY(sl_int_list_to_axes(&axes, x->rank, &listed));
    /* An empty attribute counts as absent, but an empty input lists no axes. */
    bool every = axes.count == 0 && !sl_input_of(call, 1);
    *y = *x;
    y->rank = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        if (every ? x->dims[axis] != 1 : !(listed >> axis & 1)) {
            y->dims[y->rank++] = x->dims[axis];
        } else if (x->dims[axis] != 1) {
            return sl_fail(SL_CODE_ARGUMENT, "axis %d of %s cannot be squeezed: its size is not 1",
                           axis, sl_tensor_text(x).text);
        }
    }
    return SL_OK;
}

static sl_status unsqueeze_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    sl_tensor *y = call->outputs[0];
    sl_int_list axes;
    uint32_t added = 0;
    SL_TRY(sl_int_list_read(call, ((const reshape_params *)call->params)->axes, 1, &axes));
    if (!axes.given) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"axes\" is missing");
    }
    SL_TRY(sl_require_rank(x->rank + axes.count));
    *y = *x;
    y->rank += axes.count;
    SL_TRY(sl_int_list_to_axes(&axes, y->rank, &added));
    for (int axis = 0, next = 0; axis < y->rank; axis++) {
        y->dims[axis] = added >> axis & 1 ? 1 : x->dims[next++];
    }
    return SL_OK;
}

static sl_status transpose_parse(sl_attributes *attributes, void *params) {
    ((reshape_params *)params)->axes = sl_attribute_ints(attributes, "perm");
    return SL_OK;
}

/* The state is the input's axis for each of the output's. */
static sl_status transpose_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[0];
    sl_tensor *y = call->outputs[0];
    int *sources = call->state;
    sl_int_list perm;
    uint32_t listed = 0;
    SL_TRY(sl_int_list_read(call, ((const reshape_params *)call->params)->axes, 1, &perm));
    if (perm.given && perm.count != x->rank) {
        return sl_fail(SL_CODE_ARGUMENT, "perm lists %d axes, but the input is %s", perm.count,
                       sl_tensor_text(x).text);
    }
    SL_TRY(sl_int_list_to_axes(&perm, x->rank, &listed));
    *y = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        sources[axis] = perm.given ? (int)perm.items[axis] : x->rank - 1 - axis;
        y->dims[axis] = x->dims[sources[axis]];
    }
    return SL_OK;
}

static bool transpose_view(sl_call *call, size_t output, int64_t *offset) {
    const int *sources = call->state;
    sl_tensor *y = call->outputs[output];
    for (int axis = 0; axis < y->rank; axis++) {
        y->strides[axis] = call->inputs[0]->strides[sources[axis]];
    }
    *offset = 0;
    return true;
}

static sl_status expand_infer(sl_call *call) {
    sl_tensor asked = *call->inputs[0];
    SL_TRY(sl_known_ints(call, 1, asked.dims, &asked.rank));
    SL_TRY(sl_tensor_check(&asked));
    *call->outputs[0] = *call->inputs[0];
    return sl_tensor_broadcast(call->outputs[0], &asked);
}

static bool expand_view(sl_call *call, size_t output, int64_t *offset) {
    sl_tensor *y = call->outputs[output];
    for (int axis = 0; axis < y->rank; axis++) {
        y->strides[axis] = sl_tensor_stride_in(call->inputs[0], y->rank, axis);
    }
    *offset = 0;
    return true;
}

/* A second input always describes the shape. */
static void reshape_gradient(sl_backward *b) {
    const sl_tensor *x = b->call->inputs[0];
    sl_give(b, 0, sl_ref_reshape(b, sl_seed(b, 0), x->dims, x->rank));
}

static void transpose_gradient(sl_backward *b) {
    const int *sources = b->call->state;
    int rank = b->call->inputs[0]->rank;
    int64_t order[SL_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        order[sources[axis]] = axis;
    }
    sl_give(b, 0, sl_ref_transpose(b, sl_seed(b, 0), order, rank));
}

static void expand_gradient(sl_backward *b) {
    sl_give_summed(b, 0, sl_seed(b, 0), b->call->outputs[0]);
}

#define VIEW(op_name, first_opset, least, most)                                             \
    .name = (op_name), .since = (first_opset), .min_inputs = (least), .max_inputs = (most), \
    .shape_inputs = (most) > 1 ? 1 << 1 : 0, .params_size = sizeof(reshape_params)

static const sl_op rows[] = {
    {VIEW("Identity", 1, 1, 1), .infer = sl_infer_same, .view = expand_view,
     .gradient = expand_gradient},
    {VIEW("Reshape", 5, 2, 2), .parse = reshape_parse, .infer = reshape_infer, .view = reshape_view,
     .gradient = reshape_gradient},
    {VIEW("Flatten", 1, 1, 1), .parse = flatten_parse, .infer = flatten_infer, .view = reshape_view,
     .gradient = reshape_gradient},
    {VIEW("Squeeze", 1, 1, 1), .parse = axes_parse, .infer = squeeze_infer, .view = reshape_view,
     .gradient = reshape_gradient},
    {VIEW("Squeeze", 13, 1, 2), .infer = squeeze_infer, .view = reshape_view,
     .gradient = reshape_gradient},
    {VIEW("Unsqueeze", 1, 1, 1), .parse = axes_parse, .infer = unsqueeze_infer,
     .view = reshape_view, .gradient = reshape_gradient},
    {VIEW("Unsqueeze", 13, 2, 2), .infer = unsqueeze_infer, .view = reshape_view,
     .gradient = reshape_gradient},
    {VIEW("Transpose", 1, 1, 1), .state_size = SL_MAX_RANK * sizeof(int), .parse = transpose_parse,
     .infer = transpose_infer, .view = transpose_view, .gradient = transpose_gradient},
    {VIEW("Expand", 8, 2, 2), .infer = expand_infer, .view = expand_view,
     .gradient = expand_gradient},
};

SL_OP_FAMILY(reshape, rows);

static sl_status reshape_as_infer(sl_call *call) {
    *call->outputs[0] = *(const sl_tensor *)call->params;
    return SL_OK;
}

static sl_status permute_infer(sl_call *call) {
    int *sources = call->state;
    sl_tensor *y = call->outputs[0];
    *y = *call->inputs[0];
    for (int axis = 0; axis < y->rank; axis++) {
        sources[axis] = ((const int *)call->params)[axis];
        y->dims[axis] = call->inputs[0]->dims[sources[axis]];
    }
    return SL_OK;
}

#define INTERNAL(op_name) .name = (op_name), .domain = "sluice", .min_inputs = 1, .max_inputs = 1

const sl_op sl_op_reshape_as = {INTERNAL("ReshapeAs"), .params_size = sizeof(sl_tensor),
                                .infer = reshape_as_infer, .view = reshape_view};

const sl_op sl_op_permute = {INTERNAL("Permute"), .params_size = SL_MAX_RANK * sizeof(int),
                             .state_size = SL_MAX_RANK * sizeof(int), .infer = permute_infer,
                             .view = transpose_view};
