/* A sample whose loss has the gradient g, and whose label has the weight w, gives its scores
 * g w (softmax(scores) - one_hot(label)); without the first term if they were not normalised. */
#include "ops/training/loss.h"

#include <string.h>

#include "base/subnormals.h"
#include "base/walk.h"
#include "ops/backward/rows.h"
#include "ops/backward/softmax.h"
#include "ops/elementwise/pointwise.h"
#include "ops/shapes.h"

/* The operators take the loss's inputs, then g, which is broadcast to the labels. */
enum {
    SCORES = SL_LOSS_SCORES,
    LABELS = SL_LOSS_LABELS,
    WEIGHTS = SL_LOSS_WEIGHTS,
    SEED
};

static bool normalizes(const sl_call *call) {
    return ((const sl_loss_params *)call->params)->normalizes;
}

static sl_status backward_infer(sl_call *call) {
    SL_TRY(sl_loss_check(call));
    SL_TRY(sl_require_same_type(call, SEED, SCORES));
    if (normalizes(call) && call->inputs[SCORES]->dtype != SL_FLOAT32) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the scores are %s; only float32 is supported",
                       sl_tensor_text(call->inputs[SCORES]).text);
    }
    if (!sl_tensor_broadcasts_to(call->inputs[SEED], call->inputs[LABELS])) {
        return sl_fail(SL_CODE_ARGUMENT, "the gradient %s does not fit the target %s",
                       sl_tensor_text(call->inputs[SEED]).text,
                       sl_tensor_text(call->inputs[LABELS]).text);
    }
    return sl_infer_same(call);
}

static sl_layout backward_layout(const sl_call *call, size_t input) {
    return input == SCORES && !normalizes(call) ? SL_LAYOUT_UNREAD : SL_LAYOUT_ANY;
}

static void backward_arrange(sl_call *call) {
    sl_tensor_set_channels_last(call->outputs[0]);
}

static sl_status backward_prepare(sl_call *call, sl_work *work) {
    double passes = normalizes(call) ? 4 : 1;
    work->cost = passes * SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[0]);
    work->may_refuse = true;
    sl_work_divide_outer(work, 1U << 1);
    return SL_OK;
}

static sl_region samples_of(const sl_region *region, int rank) {
    sl_region samples = {0};
    for (int axis = 0; axis < rank - 1; axis++) {
        sl_follow_axis(&samples, axis, region, axis + (axis > 0));
    }
    return samples;
}

static void backward_footprint(const sl_call *call, size_t input, const sl_region *region,
                               sl_region *needed) {
    const sl_tensor *tensor = call->inputs[input];
    int rank = call->outputs[0]->rank;
    sl_region samples = samples_of(region, rank);
    if (input == SCORES) {
        *needed = normalizes(call) ? *region : (sl_region){0};
    }
    for (int axis = 0; (input == LABELS || input == SEED) && axis < tensor->rank; axis++) {
        if (tensor->dims[axis] != 1) {
            sl_follow_axis(needed, axis, &samples, axis + rank - 1 - tensor->rank);
        }
    }
}

/* What is walked together. */
enum {
    AT_RESULT,
    AT_SCORES,
    AT_LABEL,
    AT_SEED,
    AT_COUNT
};

static sl_status differentiate(const sl_job *job, const int64_t *at) {
    const sl_call *call = job->call;
    const sl_tensor *x = call->inputs[SCORES];
    int64_t classes = x->dims[1];
    int64_t label = 0;
    double factor = 0;
    SL_TRY(sl_loss_read_label(job, at[AT_LABEL], &label, &factor));
    factor *= sl_element_as_double(job->inputs[SEED], x->dtype, at[AT_SEED]);
    size_t size = sl_dtype_bytes(x->dtype);
    void *row = (char *)job->outputs[0] + (size_t)at[AT_RESULT] * size;
    if (label >= 0 && normalizes(call)) {
        float *dx = row;
        const float *scores = (const float *)job->inputs[SCORES] + at[AT_SCORES];
        call->kernels->softmax(dx, sl_row_fetch(scores, x->strides[1], classes, dx), classes, 1,
                               NULL);
        dx[label] -= 1;
        call->kernels->binary(SL_MULTIPLY, dx, dx, 1, &(float){(float)factor}, 0, classes);
        return SL_OK;
    }
    memset(row, 0, (size_t)classes * size);
    if (label >= 0) {
        sl_numbers_store(&(sl_number){.real = -factor}, true, row, x->dtype, label, 1, 1);
    }
    return SL_OK;
}

static sl_status walk_samples(const sl_job *job) {
    const sl_call *call = job->call;
    sl_tensor results = sl_without_classes(call->outputs[0]);
    sl_tensor scores = sl_without_classes(call->inputs[SCORES]);
    const sl_tensor *tensors[] = {&results, &scores, call->inputs[LABELS], call->inputs[SEED]};
    sl_region samples = samples_of(&job->region, call->outputs[0]->rank);
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &samples, tensors, AT_COUNT); more;
         more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t at[AT_COUNT];
            for (int k = 0; k < AT_COUNT; k++) {
                at[k] = walk.offset[k] + i * walk.step[k];
            }
            SL_TRY(differentiate(job, at));
        }
    }
    return SL_OK;
}

static sl_status backward_run(const sl_job *job) {
    unsigned before = sl_subnormals_flush(); /* they would slow the products that follow */
    sl_status status = walk_samples(job);
    sl_subnormals_restore(before);
    return status;
}

#define LOSS_GRADIENT(op_name)                                                                     \
    .name = (op_name), .domain = SL_TRAINING_DOMAIN, .since = 1, .min_inputs = 2, .max_inputs = 4, \
    .params_size = sizeof(sl_loss_params), .infer = backward_infer, .layout = backward_layout,     \
    .arrange = backward_arrange, .prepare = backward_prepare, .footprint = backward_footprint,     \
    .run = backward_run

static const sl_op rows[] = {
    {LOSS_GRADIENT("LikelihoodGradient"), .parse = sl_likelihood_parse},
    {LOSS_GRADIENT("CrossEntropyGradient"), .traits = SL_OP_IN_PLACE, .parse = sl_entropy_parse},
};

SL_OP_FAMILY(loss_gradient, rows);

/* Issues a loss, or with a `seed` its gradient, for the call's labels. */
static sl_ref issue(sl_backward *b, const char *type, const char *reduction, sl_ref scores,
                    sl_ref weights, sl_ref seed) {
    const sl_loss_params *params = b->call->params;
    const sl_ref inputs[] = {scores, sl_saved_input(b, LABELS), weights, seed};
    const sl_attribute_spec specs[] = {sl_string_spec("reduction", reduction ? reduction : "none"),
                                       sl_int_spec("ignore_index", params->ignored)};
    return SL_ISSUE_WITH(b, type, .domain = reduction ? NULL : SL_TRAINING_DOMAIN, .inputs = inputs,
                         .input_count = SL_COUNT_OF(inputs) - (reduction != NULL),
                         .attributes = specs, .attribute_count = params->ignores ? 2 : 1);
}

static sl_ref at_labels(sl_backward *b, sl_ref weights, sl_ref seed) {
    sl_ref like = sl_ref_zeros(b, b->call->inputs[SCORES]);
    return issue(b, "LikelihoodGradient", NULL, like, weights, seed);
}

/* The divisor of a mean is the summed loss of scores that are all -1. */
static sl_ref total_weight(sl_backward *b, sl_ref weights) {
    const sl_tensor *x = b->call->inputs[SCORES];
    sl_ref scores =
        SL_ISSUE(b, "Expand", sl_ref_number(b, x->dtype, -1), sl_ref_ints(b, x->dims, x->rank));
    return issue(b, "NegativeLogLikelihoodLoss", "sum", scores, weights, 0);
}

static sl_ref through_softmax(sl_backward *b, sl_ref dy) {
    sl_ref y = SL_ISSUE_WITH(b, "LogSoftmax", SL_REFS(sl_saved_input(b, SCORES)),
                             SL_SPECS(sl_int_spec("axis", 1)));
    return sl_ref_softmax_gradient(b, true, y, dy, 1, 2);
}

static sl_ref scores_gradient(sl_backward *b, sl_ref weights, sl_ref seed) {
    if (!normalizes(b->call)) {
        return at_labels(b, weights, seed);
    }
    sl_ref dx =
        b->call->inputs[SCORES]->dtype == SL_FLOAT64
            ? through_softmax(b, at_labels(b, weights, seed))
            : issue(b, "CrossEntropyGradient", NULL, sl_saved_input(b, SCORES), weights, seed);
    sl_ref of_logarithms = sl_seed_if_any(b, 1);
    return of_logarithms ? SL_ISSUE(b, "Add", dx, through_softmax(b, of_logarithms)) : dx;
}

/* A weight multiplies the losses of its class, and is also in a mean's divisor. */
static sl_ref weights_gradient(sl_backward *b, sl_ref seed, bool averages) {
    sl_ref losses = issue(b, b->call->op->name, "none", sl_saved_input(b, SCORES), 0, 0);
    if (averages) {
        losses = SL_ISSUE(b, "Sub", losses, sl_saved_output(b, 0));
    }
    sl_ref terms = at_labels(b, 0, SL_ISSUE(b, "Neg", SL_ISSUE(b, "Mul", losses, seed)));
    return sl_ref_sum(b, terms, ((1U << b->call->inputs[SCORES]->rank) - 1) & ~(1U << 1));
}

void sl_loss_gradient(sl_backward *b) {
    bool averages = ((const sl_loss_params *)b->call->params)->reduction == SL_LOSS_MEAN;
    sl_ref weights = sl_saved_input(b, WEIGHTS);
    sl_ref seed = sl_seed(b, 0);
    if (averages) {
        seed = SL_ISSUE(b, "Div", seed, total_weight(b, weights));
    }
    if (sl_wants(b, SCORES)) {
        sl_give(b, SCORES, scores_gradient(b, weights, seed));
    }
    if (sl_wants(b, WEIGHTS)) {
        sl_give(b, WEIGHTS, weights_gradient(b, seed, averages));
    }
}
