/* Over a group of n values, with r = 1 / sqrt(variance + epsilon) and g = dy scale:
 *
 *     dx = r (g - sum(g) / n - (x - mean) r^2 sum(g (x - mean)) / n)
 *
 * Each channel is measured by itself, channels-last, and then joined to its group. */
#include <math.h>

#include "ops/backward/normalize.h"
#include "ops/gradient.h"
#include "ops/normalize/pixels.h"
#include "ops/shapes.h"

/* The operator takes x, a scale for each channel, and dy. It gives dx, and each image's part of the
 * gradients of the scales and the biases. */
enum {
    X,
    SCALE,
    BIAS,
    DY = BIAS
};

typedef struct backward_params {
    float epsilon;
    int64_t size; /* channels in a group */
} backward_params;

static sl_status backward_parse(sl_attributes *attributes, void *params) {
    *(backward_params *)params = (backward_params){sl_attribute_float(attributes, "epsilon", 1e-5F),
                                                   sl_attribute_int(attributes, "group_size", 1)};
    return SL_OK;
}

static sl_status backward_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[X];
    int64_t size = ((const backward_params *)call->params)->size;
    SL_TRY(sl_require_float32(call));
    if (x->rank < 2 || size < 1 || size > x->dims[1] || x->dims[1] % size != 0) {
        return sl_fail(SL_CODE_ARGUMENT, "%s has no channels in groups of %" PRId64,
                       sl_tensor_text(x).text, size);
    }
    SL_TRY(SL_REQUIRE_SHAPE(call, SCALE, "the scale", SL_FLOAT32, x->dims[1]));
    SL_TRY(sl_require_shape(call, DY, "the gradient", x));
    for (size_t i = SCALE; i < call->output_count; i++) {
        if (call->outputs[i]) {
            SL_TRY(sl_tensor_make(SL_FLOAT32, 2, x->dims, call->outputs[i]));
        }
    }
    return sl_infer_same(call);
}

static sl_status backward_prepare(sl_call *call, sl_work *work) {
    work->cost = 4 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[X]);
    sl_work_divide(work, 0, 1);
    sl_pixels_cut(((const backward_params *)call->params)->size, work);
    return SL_OK;
}

static void backward_footprint(const sl_call *call, size_t input, const sl_region *region,
                               sl_region *needed) {
    (void)call;
    if (input == SCALE) {
        sl_follow_axis(needed, 0, region, 1);
    } else {
        *needed = *region;
    }
}

static void store(const sl_job *job, size_t output, int64_t item, int64_t c, double value) {
    if (sl_output_of(job->call, output)) {
        int64_t at = item * job->call->outputs[X]->dims[1] + job->region.start[1] + c;
        ((float *)job->outputs[output])[at] = (float)value;
    }
}

/* Sets the coefficients of the group that starts `first` channels into the region. */
static void settle_group(const sl_job *job, const sl_pixels *all, int64_t item, int64_t first) {
    const backward_params *params = job->call->params;
    const sl_normalize_columns *image = &all->image;
    const float *scales = (const float *)job->inputs[SCALE] + job->region.start[1];
    int64_t end = first + params->size;
    double n = (double)params->size * (double)image->rows;
    double mean = 0;
    for (int64_t c = first; c < end; c++) {
        mean += all->means[c] / (double)params->size;
    }
    double squares = 0;
    double sum = 0;
    double along = 0;
    for (int64_t c = first; c < end; c++) {
        double shift = all->means[c] - mean;
        all->dy_products[c] += shift * all->dy_sums[c];
        squares += all->squares[c] + shift * shift * (double)image->rows;
        sum += scales[c] * all->dy_sums[c];
        along += scales[c] * all->dy_products[c];
    }
    double r = 1 / sqrt(squares / n + params->epsilon);
    for (int64_t c = first; c < end; c++) {
        image->means[c] = (float)mean;
        image->factors[c] = (float)(-r * r * r * along / n);
        image->biases[c] = (float)(-r * sum / n);
        image->dy_factors[c] = (float)(r * scales[c]);
        store(job, SCALE, item, c, all->dy_products[c] * r);
        store(job, BIAS, item, c, all->dy_sums[c]);
    }
}

static sl_status backward_run(const sl_job *job) {
    const sl_tensor *x = job->call->inputs[X];
    const sl_region *region = &job->region;
    int64_t size = ((const backward_params *)job->call->params)->size;
    sl_pixels all = sl_pixels_of(job, sl_tensor_span(x, 2, x->rank));
    for (int64_t item = region->start[0]; item < sl_region_end(region, 0); item++) {
        int64_t offset = item * all.image.rows * all.image.stride + region->start[1];
        all.image.x = (const float *)job->inputs[X] + offset;
        all.image.dy = (const float *)job->inputs[DY] + offset;
        all.image.y = (float *)job->outputs[X] + offset;
        sl_pixels_measure(job->call->kernels, &all);
        for (int64_t first = 0; first < region->count[1]; first += size) {
            settle_group(job, &all, item, first);
        }
        job->call->kernels->scale_columns(&all.image);
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "GroupNormalizationGradient",
    .domain = SL_TRAINING_DOMAIN,
    .since = 1,
    .min_inputs = 3,
    .max_inputs = 3,
    .max_outputs = 3,
    .params_size = sizeof(backward_params),
    .parse = backward_parse,
    .infer = backward_infer,
    .layout = sl_pixels_gradient_layout,
    .arrange = sl_pixels_gradient_arrange,
    .prepare = backward_prepare,
    .footprint = backward_footprint,
    .run = backward_run,
}};

SL_OP_FAMILY(group_norm_gradient, rows);

void sl_group_gradient(sl_backward *b, const sl_channel_groups *groups, float epsilon) {
    const sl_tensor *x = b->call->inputs[X];
    for (size_t i = X; i <= BIAS; i++) {
        if (b->call->inputs[i]->dtype != x->dtype || x->dtype == SL_FLOAT64) {
            sl_backward_fail(
                b, sl_fail(SL_CODE_UNSUPPORTED, "it has no gradient for float64 or mixed types"));
        }
        if (sl_tensor_count(x) == 0) {
            sl_give(b, i, 0);
        }
    }
    if (sl_tensor_count(x) == 0) {
        return;
    }
    const int64_t shared[] = {x->dims[0], x->dims[1] / groups->sharing, groups->sharing};
    sl_ref scale = sl_saved_input(b, SCALE);
    if (groups->sharing > 1) {
        scale = sl_ref_reshape(b, scale, (int64_t[]){shared[1], 1}, 2);
        scale = SL_ISSUE(b, "Expand", scale, sl_ref_ints(b, &shared[1], 2));
        scale = sl_ref_reshape(b, scale, &x->dims[1], 1);
    }
    sl_ref results[3];
    SL_ISSUE_WITH(
        b, "GroupNormalizationGradient", .domain = SL_TRAINING_DOMAIN,
        SL_REFS(sl_saved_input(b, X), scale, sl_seed(b, 0)),
        SL_SPECS(sl_float_spec("epsilon", epsilon), sl_int_spec("group_size", groups->size)),
        .outputs = results, .output_count = SL_COUNT_OF(results));
    sl_give(b, X, results[X]);
    for (size_t i = SCALE; i <= BIAS; i++) {
        if (sl_wants(b, i)) {
            sl_give(b, i, sl_ref_sum(b, sl_ref_reshape(b, results[i], shared, 3), 1U | 1U << 2));
        }
    }
}
