/* Gradients of element-wise operators, and the operators that only they use. */
#include "ops/backward/pointwise.h"

#include <math.h>

#include "ops/backward/derivative.h"
#include "ops/backward/parts.h"
#include "ops/elementwise/pointwise.h"

static double gate(double x, double test) {
    return test > 0 ? x : 0;
}

static const sl_rule gate_rule = {.types = SL_FLOATS, SL_KERNEL(SL_GATE), .binary = gate};

static const sl_op rows[] = {
    {SL_POINTWISE("Gate", 1, 2), .domain = SL_TRAINING_DOMAIN, .data = &gate_rule},
};

SL_OP_FAMILY(pointwise_gradient, rows);

static void give_broadcast(sl_backward *b, size_t input, sl_ref gradient) {
    sl_give_summed(b, input, gradient, b->call->outputs[0]);
}

void sl_add_gradient(sl_backward *b) {
    sl_ref dy = sl_seed(b, 0);
    for (size_t i = 0; i < b->call->input_count; i++) {
        give_broadcast(b, i, dy);
    }
}

void sl_sub_gradient(sl_backward *b) {
    sl_ref dy = sl_seed(b, 0);
    give_broadcast(b, 0, dy);
    if (sl_wants(b, 1)) {
        give_broadcast(b, 1, SL_ISSUE(b, "Neg", dy));
    }
}

void sl_mul_gradient(sl_backward *b) {
    for (size_t i = 0; i < 2; i++) {
        if (sl_wants(b, i)) {
            give_broadcast(b, i, SL_ISSUE(b, "Mul", sl_seed(b, 0), sl_saved_input(b, 1 - i)));
        }
    }
}

/* By the output, which the next operator is likely to save anyway. */
void sl_relu_gradient(sl_backward *b) {
    sl_give(b, 0,
            SL_ISSUE_WITH(b, "Gate", .domain = SL_TRAINING_DOMAIN,
                          SL_REFS(sl_seed(b, 0), sl_saved_output(b, 0))));
}

void sl_div_gradient(sl_backward *b) {
    sl_ref share = SL_ISSUE(b, "Div", sl_seed(b, 0), sl_saved_input(b, 1));
    give_broadcast(b, 0, share);
    if (sl_wants(b, 1)) {
        give_broadcast(b, 1, SL_ISSUE(b, "Neg", SL_ISSUE(b, "Mul", share, sl_saved_output(b, 0))));
    }
}

void sl_mod_gradient(sl_backward *b) {
    sl_ref dy = sl_seed(b, 0);
    give_broadcast(b, 0, dy);
    if (sl_wants(b, 1)) {
        sl_ref taken = SL_ISSUE(b, "Sub", sl_saved_output(b, 0), sl_saved_input(b, 0));
        sl_ref times = SL_ISSUE(b, "Round", SL_ISSUE(b, "Div", taken, sl_saved_input(b, 1)));
        give_broadcast(b, 1, SL_ISSUE(b, "Mul", dy, times));
    }
}

/* A power of 0 is constant, even where the next lower one is infinite. */
static sl_ref base_gradient(sl_backward *b, sl_ref dy) {
    sl_ref exponent = sl_saved_input(b, 1);
    if (sl_tensor_count(b->call->inputs[1]) == 1) {
        return sl_ref_derivative(b, dy, (sl_curve){.name = "Pow", .alpha_from = exponent});
    }
    exponent = sl_ref_cast(b, exponent, b->call->outputs[0]->dtype);
    sl_ref lower =
        SL_ISSUE(b, "Pow", sl_saved_input(b, 0), SL_ISSUE(b, "Sub", exponent, sl_ref_real(b, 1)));
    sl_ref factor = SL_ISSUE(b, "Mul", dy, exponent);
    return sl_ref_unless(b, sl_ref_is_zero(b, factor), SL_ISSUE(b, "Mul", factor, lower));
}

void sl_pow_gradient(sl_backward *b) {
    sl_ref dy = sl_seed(b, 0);
    if (sl_wants(b, 0)) {
        give_broadcast(b, 0, base_gradient(b, dy));
    }
    if (sl_wants(b, 1)) { /* the powers of 0 are flat */
        sl_ref x = sl_saved_input(b, 0);
        sl_ref log = sl_ref_unless(b, sl_ref_is_zero(b, x), SL_ISSUE(b, "Log", x));
        sl_ref each = SL_ISSUE(b, "Mul", dy, SL_ISSUE(b, "Mul", sl_saved_output(b, 0), log));
        give_broadcast(b, 1, sl_ref_cast(b, each, b->call->inputs[1]->dtype));
    }
}

void sl_neg_gradient(sl_backward *b) {
    sl_give(b, 0, SL_ISSUE(b, "Neg", sl_seed(b, 0)));
}

void sl_mean_gradient(sl_backward *b) {
    sl_ref share = sl_ref_scale(b, sl_seed(b, 0), 1 / (double)b->call->input_count);
    for (size_t i = 0; i < b->call->input_count; i++) {
        give_broadcast(b, i, share);
    }
}

static sl_ref is_chosen(sl_backward *b, size_t input) {
    return SL_ISSUE(b, "Equal", sl_saved_input(b, input), sl_saved_output(b, 0));
}

/* Inputs that tie share equally. */
void sl_extreme_gradient(sl_backward *b) {
    sl_ref ties = 0;
    for (size_t i = 0; i < b->call->input_count; i++) {
        sl_ref tie = sl_ref_cast(b, is_chosen(b, i), b->call->outputs[0]->dtype);
        ties = i == 0 ? tie : SL_ISSUE(b, "Add", ties, tie);
    }
    sl_ref share = SL_ISSUE(b, "Div", sl_seed(b, 0), ties);
    for (size_t i = 0; i < b->call->input_count; i++) {
        if (sl_wants(b, i)) {
            give_broadcast(b, i, sl_ref_if(b, is_chosen(b, i), share));
        }
    }
}

void sl_step_gradient(sl_backward *b) {
    sl_give(b, 0, 0);
}

void sl_prelu_gradient(sl_backward *b) {
    sl_ref x = sl_saved_input(b, 0);
    sl_ref dy = sl_seed(b, 0);
    sl_ref zero = sl_ref_real(b, 0);
    if (sl_wants(b, 0)) {
        sl_ref leaked = SL_ISSUE(b, "Mul", dy, sl_saved_input(b, 1));
        sl_give(b, 0, SL_ISSUE(b, "Where", SL_ISSUE(b, "Greater", x, zero), dy, leaked));
    }
    if (sl_wants(b, 1)) {
        give_broadcast(b, 1, SL_ISSUE(b, "Mul", dy, SL_ISSUE(b, "Min", x, zero)));
    }
}

/* Before opset 11 the bounds are attributes, which are rounded here as the output was. */
static sl_ref clip_bound(sl_backward *b, size_t input) {
    const sl_pointwise *state = b->call->state;
    return b->call->opset >= 11 ? sl_saved_input(b, input)
                                : sl_ref_real(b, input == 1 ? state->alpha : state->beta);
}

/* A result that lies on a bound counts as that bound's, as Relu's does, and the upper one wins. */
void sl_clip_gradient(sl_backward *b) {
    sl_ref dy = sl_seed(b, 0);
    if (sl_wants(b, 0)) {
        sl_curve clip = {"Clip", -INFINITY, INFINITY, 0, 0};
        clip.alpha_from = clip_bound(b, 1);
        clip.beta_from = clip_bound(b, 2);
        sl_give(b, 0, sl_ref_derivative(b, dy, clip));
    }
    for (size_t i = 1; i <= 2; i++) {
        if (sl_wants(b, i)) {
            sl_ref own = sl_ref_if(b, is_chosen(b, i), dy);
            if (i == 1 && sl_input_of(b->call, 2)) {
                own = sl_ref_unless(b, is_chosen(b, 2), own);
            }
            const sl_tensor *bound = b->call->inputs[i];
            own = SL_ISSUE(b, "ReduceSum", own);
            sl_give(b, i, sl_ref_reshape(b, own, bound->dims, bound->rank));
        }
    }
}

void sl_cast_gradient(sl_backward *b) {
    sl_dtype from = b->call->inputs[0]->dtype;
    sl_ref dy = sl_seed(b, 0);
    sl_give(b, 0, from == b->call->outputs[0]->dtype ? dy : sl_ref_cast(b, dy, from));
}

void sl_where_gradient(sl_backward *b) {
    sl_ref condition = sl_saved_input(b, 0);
    if (sl_wants(b, 1)) {
        give_broadcast(b, 1, sl_ref_if(b, condition, sl_seed(b, 0)));
    }
    if (sl_wants(b, 2)) {
        give_broadcast(b, 2, sl_ref_unless(b, condition, sl_seed(b, 0)));
    }
}
