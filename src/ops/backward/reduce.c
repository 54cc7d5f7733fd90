/* Gradients of reductions. Whatever can be is worked out at the size of the result. */
#include "ops/backward/reduce.h"

#include <math.h>

#include "ops/backward/parts.h"
#include "ops/reduce/reduction.h"

/* Gives something of the result's shape the input's rank. */
static sl_ref with_axes(sl_backward *b, sl_ref y) {
    sl_tensor kept = *b->call->inputs[0];
    if (kept.rank == b->call->outputs[0]->rank) {
        return y;
    }
    for (int axis = 0; axis < kept.rank; axis++) {
        kept.dims[axis] = sl_reduced_axes(b->call) >> axis & 1 ? 1 : kept.dims[axis];
    }
    return sl_ref_reshape(b, y, kept.dims, kept.rank);
}

/* Keeps the axes. */
static sl_ref reduce(sl_backward *b, const char *type, sl_ref x, uint32_t axes) {
    int64_t list[SL_MAX_RANK] = {0};
    int count = 0;
    for (int axis = 0; axis < SL_MAX_RANK; axis++) {
        if (axes >> axis & 1) {
            list[count++] = axis;
        }
    }
    return SL_ISSUE_WITH(b, type, SL_REFS(x, sl_ref_ints(b, list, count)),
                         SL_SPECS(sl_int_spec("noop_with_empty_axes", 1)));
}

static void give_to_each(sl_backward *b, sl_ref share) {
    sl_give(b, 0, sl_ref_expand(b, with_axes(b, share), b->call->inputs[0]));
}

static void give_in_proportion(sl_backward *b, sl_ref weights, sl_ref share) {
    sl_give(b, 0, SL_ISSUE(b, "Mul", weights, with_axes(b, share)));
}

void sl_reduce_sum_gradient(sl_backward *b) {
    give_to_each(b, sl_seed(b, 0));
}

/* The factor is applied in float32 at least, since a half may not hold it. */
void sl_reduce_mean_gradient(sl_backward *b) {
    const sl_tensor *y = b->call->outputs[0];
    double terms = (double)sl_max(sl_tensor_count(b->call->inputs[0]), 1) /
                   (double)sl_max(sl_tensor_count(y), 1);
    bool widens = sl_dtype_is_half(y->dtype);
    sl_ref dy = widens ? sl_ref_cast(b, sl_seed(b, 0), SL_FLOAT32) : sl_seed(b, 0);
    sl_ref share = SL_ISSUE(b, "Div", dy, sl_ref_number(b, widens ? SL_FLOAT32 : y->dtype, terms));
    give_to_each(b, widens ? sl_ref_cast(b, share, y->dtype) : share);
}

/* Zeros are counted and left out, so that the product of the others is a quotient. */
void sl_reduce_product_gradient(sl_backward *b) {
    uint32_t axes = sl_reduced_axes(b->call);
    sl_ref x = sl_saved_input(b, 0);
    sl_ref is_zero = sl_ref_is_zero(b, x);
    sl_ref factors = SL_ISSUE(b, "Where", is_zero, sl_ref_real(b, 1), x);
    sl_ref others = SL_ISSUE(b, "Div", reduce(b, "ReduceProd", factors, axes), factors);
    sl_ref zeros = sl_ref_cast(b, is_zero, SL_FLOAT32);
    sl_ref matters = SL_ISSUE(b, "Equal", zeros, reduce(b, "ReduceSum", zeros, axes));
    give_in_proportion(b, sl_ref_if(b, matters, others), sl_seed(b, 0));
}

void sl_reduce_magnitudes_gradient(sl_backward *b) {
    give_in_proportion(b, SL_ISSUE(b, "Sign", sl_saved_input(b, 0)), sl_seed(b, 0));
}

void sl_reduce_squares_gradient(sl_backward *b) {
    give_in_proportion(b, sl_saved_input(b, 0), sl_ref_scale(b, sl_seed(b, 0), 2));
}

/* Zero, where the length is. */
static sl_ref over_length(sl_backward *b, sl_ref x, sl_ref length) {
    return sl_ref_unless(b, sl_ref_is_zero(b, length), SL_ISSUE(b, "Div", x, length));
}

void sl_reduce_norm_gradient(sl_backward *b) {
    sl_ref share = over_length(b, sl_seed(b, 0), sl_saved_output(b, 0));
    give_in_proportion(b, sl_saved_input(b, 0), share);
}

void sl_reduce_log_sum_gradient(sl_backward *b) {
    give_to_each(b, SL_ISSUE(b, "Div", sl_seed(b, 0), SL_ISSUE(b, "Exp", sl_saved_output(b, 0))));
}

/* Terms that are all masked by -infinity get zeros. */
void sl_reduce_log_sum_exp_gradient(sl_backward *b) {
    sl_ref y = with_axes(b, sl_saved_output(b, 0));
    y = sl_ref_unless(b, SL_ISSUE(b, "Equal", y, sl_ref_real(b, -INFINITY)), y);
    sl_ref weights = SL_ISSUE(b, "Exp", SL_ISSUE(b, "Sub", sl_saved_input(b, 0), y));
    give_in_proportion(b, weights, sl_seed(b, 0));
}

/* Terms that tie share equally. */
void sl_reduce_extreme_gradient(sl_backward *b) {
    sl_ref y = with_axes(b, sl_saved_output(b, 0));
    sl_ref is_chosen = SL_ISSUE(b, "Equal", sl_saved_input(b, 0), y);
    sl_ref ties = reduce(b, "ReduceSum", sl_ref_cast(b, is_chosen, b->call->outputs[0]->dtype),
                         sl_reduced_axes(b->call));
    sl_give(b, 0, sl_ref_if(b, is_chosen, SL_ISSUE(b, "Div", with_axes(b, sl_seed(b, 0)), ties)));
}

void sl_unit_length_gradient(sl_backward *b, int axis, int p) {
    sl_ref x = sl_saved_input(b, 0);
    sl_ref dy = sl_seed(b, 0);
    sl_ref length = reduce(b, p == 1 ? "ReduceL1" : "ReduceL2", x, 1U << axis);
    sl_ref y = over_length(b, x, length);
    sl_ref along = reduce(b, "ReduceSum", SL_ISSUE(b, "Mul", dy, y), 1U << axis);
    sl_ref of_length = SL_ISSUE(b, "Mul", p == 1 ? SL_ISSUE(b, "Sign", x) : y, along);
    sl_give(b, 0, over_length(b, SL_ISSUE(b, "Sub", dy, of_length), length));
}
