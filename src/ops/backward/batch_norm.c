/* In training, with n values in a channel and r = 1 / sqrt(variance + epsilon):
 *
 *     dx = scale r (dy - sum(dy) / n - (x - mean) r^2 sum(dy (x - mean)) / n)
 *
 * The moments are measured again, in the pass that takes those two sums. */
#include "ops/backward/batch_norm.h"

#include <math.h>

#include "ops/gradient.h"
#include "ops/normalize/batch_training.h"
#include "ops/normalize/pixels.h"
#include "ops/support.h"

enum {
    X,
    SCALE,
    BIAS,
    MEAN,
    VARIANCE
};

/* The operator takes x, the scale and dy, and gives the gradients of x, the scale and the bias. */
enum {
    DY = 2
};

static sl_status backward_parse(sl_attributes *attributes, void *params) {
    *(float *)params = sl_attribute_float(attributes, "epsilon", 1e-5F);
    return SL_OK;
}

static sl_status backward_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[X];
    const sl_tensor *scale = call->inputs[SCALE];
    SL_TRY(sl_require_float32(call));
    if (x->rank < 2 || !sl_tensor_same_dims(x, call->inputs[DY]) || scale->rank != 1 ||
        scale->dims[0] != x->dims[1]) {
        return sl_fail(SL_CODE_ARGUMENT, "input %s, scale %s and gradient %s do not fit together",
                       sl_tensor_text(x).text, sl_tensor_text(scale).text,
                       sl_tensor_text(call->inputs[DY]).text);
    }
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) {
            *call->outputs[i] = i == X ? *x : *scale;
        }
    }
    return SL_OK;
}

static sl_status backward_prepare(sl_call *call, sl_work *work) {
    work->cost = 4 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[X]);
    sl_pixels_cut(1, work);
    return SL_OK;
}

static void backward_footprint(const sl_call *call, size_t input, const sl_region *region,
                               sl_region *needed) {
    (void)call;
    needed->start[input != SCALE] = region->start[1];
    needed->count[input != SCALE] = region->count[1];
}

static void store(const sl_job *job, size_t output, int64_t channel, double value) {
    if (sl_output_of(job->call, output)) {
        ((float *)job->outputs[output])[channel] = (float)value;
    }
}

static sl_status backward_run(const sl_job *job) {
    const sl_tensor *x = job->call->inputs[X];
    int64_t first = job->region.start[1];
    sl_pixels all = sl_pixels_of(job, sl_tensor_count(x) / x->dims[1]);
    sl_normalize_columns *image = &all.image;
    image->x = (const float *)job->inputs[X] + first;
    image->dy = (const float *)job->inputs[DY] + first;
    image->y = (float *)job->outputs[X] + first;
    sl_pixels_measure(job->call->kernels, &all);
    double n = (double)image->rows;
    for (int64_t c = 0; c < image->columns; c++) {
        double r = 1 / sqrt(all.squares[c] / n + *(const float *)job->call->params);
        double factor = ((const float *)job->inputs[SCALE])[first + c] * r;
        image->means[c] = (float)all.means[c];
        image->factors[c] = (float)(-factor * r * r * all.dy_products[c] / n);
        image->biases[c] = (float)(-factor * all.dy_sums[c] / n);
        image->dy_factors[c] = (float)factor;
        store(job, SCALE, first + c, all.dy_products[c] * r);
        store(job, BIAS, first + c, all.dy_sums[c]);
    }
    job->call->kernels->scale_columns(image);
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "BatchNormalizationGradient",
    .domain = SL_TRAINING_DOMAIN,
    .since = 1,
    .min_inputs = 3,
    .max_inputs = 3,
    .max_outputs = 3,
    .params_size = sizeof(float),
    .parse = backward_parse,
    .infer = backward_infer,
    .layout = sl_pixels_gradient_layout,
    .arrange = sl_pixels_gradient_arrange,
    .prepare = backward_prepare,
    .footprint = backward_footprint,
    .run = backward_run,
}};

SL_OP_FAMILY(batch_norm_gradient, rows);

/* For inference, and for types that have no kernel, the gradient is made of ordinary operators. */
typedef struct composer {
    sl_backward *b;
    const sl_tensor *coefficients;
    uint32_t within; /* the axes that one coefficient spans */
    double count;
} composer;

static sl_ref spread(const composer *self, sl_ref coefficients) {
    return sl_ref_reshape(self->b, coefficients, self->coefficients->dims,
                          self->coefficients->rank);
}

static sl_ref total_of(const composer *self, sl_ref x) {
    return spread(self, sl_ref_sum(self->b, x, self->within));
}

static sl_ref mean_of(const composer *self, sl_ref x) {
    return sl_ref_scale(self->b, total_of(self, x), 1 / self->count);
}

static void give_coefficient(const composer *self, size_t input, sl_ref gradient) {
    const sl_tensor *own = self->b->call->inputs[input];
    sl_give(self->b, input, sl_ref_reshape(self->b, gradient, own->dims, own->rank));
}

static sl_ref inverse_deviation(sl_backward *b, sl_ref variance, float epsilon) {
    sl_ref sum = SL_ISSUE(b, "Add", variance, sl_ref_number(b, b->call->inputs[X]->dtype, epsilon));
    return SL_ISSUE(b, "Reciprocal", SL_ISSUE(b, "Sqrt", sum));
}

static void compose_training(const composer *self, float epsilon) {
    sl_backward *b = self->b;
    sl_ref dy = sl_seed(b, 0);
    sl_ref x = sl_saved_input(b, X);
    sl_ref centred = SL_ISSUE(b, "Sub", x, mean_of(self, x));
    sl_ref r = inverse_deviation(b, mean_of(self, SL_ISSUE(b, "Mul", centred, centred)), epsilon);
    sl_ref standard = SL_ISSUE(b, "Mul", centred, r);
    sl_ref dscale = total_of(self, SL_ISSUE(b, "Mul", dy, standard));
    sl_ref along = SL_ISSUE(b, "Mul", standard, sl_ref_scale(b, dscale, 1 / self->count));
    sl_ref rest = SL_ISSUE(b, "Sub", SL_ISSUE(b, "Sub", dy, mean_of(self, dy)), along);
    sl_ref factor = SL_ISSUE(b, "Mul", spread(self, sl_saved_input(b, SCALE)), r);
    sl_give(b, X, SL_ISSUE(b, "Mul", rest, factor));
    give_coefficient(self, SCALE, dscale);
    give_coefficient(self, BIAS, total_of(self, dy));
}

static void compose_inference(const composer *self, float epsilon) {
    sl_backward *b = self->b;
    sl_ref dy = sl_seed(b, 0);
    sl_ref r = inverse_deviation(b, spread(self, sl_saved_input(b, VARIANCE)), epsilon);
    sl_ref factor = SL_ISSUE(b, "Mul", spread(self, sl_saved_input(b, SCALE)), r);
    if (sl_wants(b, X)) {
        sl_give(b, X, SL_ISSUE(b, "Mul", dy, factor));
    }
    if (sl_wants(b, BIAS) || sl_wants(b, MEAN)) {
        sl_ref total = total_of(self, dy);
        give_coefficient(self, BIAS, total);
        give_coefficient(self, MEAN, SL_ISSUE(b, "Neg", SL_ISSUE(b, "Mul", total, factor)));
    }
    if (sl_wants(b, SCALE) || sl_wants(b, VARIANCE)) {
        sl_ref mean = spread(self, sl_saved_input(b, MEAN));
        sl_ref centred = SL_ISSUE(b, "Sub", sl_saved_input(b, X), mean);
        sl_ref dscale = SL_ISSUE(b, "Mul", total_of(self, SL_ISSUE(b, "Mul", dy, centred)), r);
        sl_ref slope = sl_ref_scale(b, SL_ISSUE(b, "Mul", factor, r), -0.5);
        give_coefficient(self, SCALE, dscale);
        give_coefficient(self, VARIANCE, SL_ISSUE(b, "Mul", dscale, slope));
    }
}

static void compose(sl_backward *b, bool trains, float epsilon, const sl_tensor *coefficients) {
    const sl_tensor *x = b->call->inputs[X];
    composer self = {b, coefficients, 0, 1};
    for (size_t i = SCALE; i <= VARIANCE; i++) {
        if (b->call->inputs[i]->dtype != x->dtype) {
            sl_backward_fail(b, sl_fail(SL_CODE_UNSUPPORTED, "it has no gradient for mixed types"));
        }
    }
    for (int axis = 0; axis < x->rank; axis++) {
        int own = axis - (x->rank - coefficients->rank);
        if (own < 0 || coefficients->dims[own] == 1) {
            self.within |= 1U << axis;
            self.count *= (double)x->dims[axis];
        }
    }
    (trains ? compose_training : compose_inference)(&self, epsilon);
}

void sl_batch_gradient(sl_backward *b, bool trains, float epsilon, const sl_tensor *coefficients) {
    if (trains && sl_batch_training_is_tuned(b->call)) {
        sl_ref gradients[3];
        SL_ISSUE_WITH(b, "BatchNormalizationGradient", .domain = SL_TRAINING_DOMAIN,
                      SL_REFS(sl_saved_input(b, X), sl_saved_input(b, SCALE), sl_seed(b, 0)),
                      SL_SPECS(sl_float_spec("epsilon", epsilon)), .outputs = gradients,
                      .output_count = SL_COUNT_OF(gradients));
        for (size_t i = X; i <= BIAS; i++) {
            sl_give(b, i, gradients[i]);
        }
    } else {
        compose(b, trains, epsilon, coefficients);
    }
    for (size_t i = MEAN; trains && i <= VARIANCE; i++) {
        sl_give(b, i, 0);
    }
}
