/* NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss. Sums over samples are in float64. */
#include "ops/training/loss.h"

#include <inttypes.h>
#include <math.h>

#include "base/walk.h"
#include "ops/backward/rows.h"
#include "ops/elementwise/pointwise.h"
#include "ops/shapes.h"

enum {
    SCORES = SL_LOSS_SCORES,
    LABELS = SL_LOSS_LABELS,
    WEIGHTS = SL_LOSS_WEIGHTS
};

enum {
    LOSS,
    LOG_PROBABILITIES
};

sl_status sl_likelihood_parse(sl_attributes *attributes, void *params) {
    static const char *const reductions[] = {"mean", "sum", "none", NULL};
    sl_loss_params *loss = params;
    const sl_attribute *ignored = sl_attribute_find(attributes, "ignore_index", SL_ATTRIBUTE_INT);
    loss->reduction = (sl_loss_reduction)sl_attribute_choice(attributes, "reduction", reductions);
    loss->ignores = ignored != NULL;
    loss->ignored = ignored ? ignored->integer : 0;
    return SL_OK;
}

sl_status sl_entropy_parse(sl_attributes *attributes, void *params) {
    ((sl_loss_params *)params)->normalizes = true;
    return sl_likelihood_parse(attributes, params);
}

sl_tensor sl_without_classes(const sl_tensor *tensor) {
    sl_tensor rest = *tensor;
    rest.rank--;
    for (int axis = 1; axis < rest.rank; axis++) {
        rest.dims[axis] = tensor->dims[axis + 1];
        rest.strides[axis] = tensor->strides[axis + 1];
    }
    return rest;
}

static bool is_reduced(const sl_call *call) {
    return ((const sl_loss_params *)call->params)->reduction != SL_LOSS_NONE;
}

sl_status sl_loss_check(const sl_call *call) {
    const sl_tensor *x = call->inputs[SCORES];
    SL_TRY(sl_require_types(call, SCORES, SL_FLOATS));
    SL_TRY(sl_require_indices(call, LABELS));
    if (x->rank < 2) {
        return sl_fail(SL_CODE_ARGUMENT, "the scores are %s; they need a batch and classes",
                       sl_tensor_text(x).text);
    }
    sl_tensor labels = sl_without_classes(x);
    labels.dtype = call->inputs[LABELS]->dtype;
    SL_TRY(sl_require_shape(call, LABELS, "the target", &labels));
    return SL_REQUIRE_SHAPE(call, WEIGHTS, "the weight", x->dtype, x->dims[1]);
}

static sl_status loss_infer(sl_call *call) {
    const sl_tensor *x = call->inputs[SCORES];
    const sl_tensor *labels = call->inputs[LABELS];
    SL_TRY(sl_loss_check(call));
    if (sl_output_of(call, LOG_PROBABILITIES)) {
        *call->outputs[LOG_PROBABILITIES] = *x;
    }
    return sl_tensor_make(x->dtype, is_reduced(call) ? 0 : labels->rank, labels->dims,
                          call->outputs[LOSS]);
}

static bool has_kernel(const sl_call *call) {
    const sl_tensor *x = call->inputs[SCORES];
    return ((const sl_loss_params *)call->params)->normalizes && x->dtype == SL_FLOAT32 &&
           x->dims[1] > 0;
}

static sl_status loss_prepare(sl_call *call, sl_work *work) {
    size_t read = ((const sl_loss_params *)call->params)->normalizes ? SCORES : LABELS;
    double each = has_kernel(call) ? 4 * SL_COST_PER_ELEMENT : 2 * SL_WIDENED_COST;
    work->cost += each * (double)sl_tensor_count(call->inputs[read]);
    if (has_kernel(call) && sl_tensor_count(call->inputs[SCORES]) > 0) {
        work->scratch_bytes = (size_t)call->inputs[SCORES]->dims[1] * sizeof(float);
    }
    work->may_refuse = true;
    sl_work_divide_outer(work, 0);
    return SL_OK;
}

static void loss_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed) {
    for (int axis = 0; input != WEIGHTS && axis < call->outputs[LOSS]->rank; axis++) {
        sl_follow_axis(needed, axis + (input == SCORES && axis > 0), region, axis);
    }
}

/* Returns how many it has loaded. */
static int64_t load_scores(const sl_job *job, int64_t offset, int64_t first, sl_number *strip) {
    const sl_tensor *x = job->call->inputs[SCORES];
    int64_t count = sl_min(SL_NUMBER_STRIP, x->dims[1] - first);
    sl_numbers_load(strip, true, job->inputs[SCORES], x->dtype, offset + first * x->strides[1],
                    x->strides[1], count);
    return count;
}

/* A log-probability is (score - peak) - rest: one sum of the two would round the rest away. */
typedef struct normalizer {
    double peak, rest;
} normalizer;

static bool goes_on(const sl_job *job) {
    return sl_job_goes_on(job, sl_min(job->call->inputs[SCORES]->dims[1], SL_NUMBER_STRIP));
}

static normalizer measure(const sl_job *job, int64_t offset) {
    int64_t classes = job->call->inputs[SCORES]->dims[1];
    sl_number strip[SL_NUMBER_STRIP];
    double peak = -INFINITY;
    double sum = 0; /* of all but the peaks, so that a small loss keeps its digits */
    double peaks = 0;
    for (int64_t first = 0; first < classes && goes_on(job); first += SL_NUMBER_STRIP) {
        for (int64_t i = load_scores(job, offset, first, strip); i-- > 0;) {
            peak = strip[i].real > peak ? strip[i].real : peak;
        }
    }
    for (int64_t first = 0; first < classes && goes_on(job); first += SL_NUMBER_STRIP) {
        for (int64_t i = load_scores(job, offset, first, strip); i-- > 0;) {
            double below = strip[i].real - peak;
            peaks += below == 0;
            sum += below == 0 ? 0 : exp(below);
        }
    }
    return (normalizer){peak, log1p(sum + (peaks - 1))};
}

static void store_log_probabilities(const sl_job *job, int64_t from, int64_t to, normalizer by) {
    const sl_tensor *y = job->call->outputs[LOG_PROBABILITIES];
    sl_number strip[SL_NUMBER_STRIP];
    for (int64_t first = 0; first < y->dims[1]; first += SL_NUMBER_STRIP) {
        int64_t count = load_scores(job, from, first, strip);
        for (int64_t i = 0; i < count; i++) {
            strip[i].real = strip[i].real - by.peak - by.rest;
        }
        sl_numbers_store(strip, true, job->outputs[LOG_PROBABILITIES], y->dtype,
                         to + first * y->strides[1], y->strides[1], count);
    }
}

/* What is walked together. The first is row-major, and is the loss unless that is reduced. */
enum {
    AT_SAMPLE,
    AT_SCORES,
    AT_LABEL,
    AT_PROBABILITIES,
    AT_COUNT
};

typedef struct term {
    double loss, weight;
} term;

sl_status sl_loss_read_label(const sl_job *job, int64_t offset, int64_t *label, double *weight) {
    const sl_call *call = job->call;
    const sl_loss_params *params = call->params;
    const sl_tensor *x = call->inputs[SCORES];
    *label = sl_element_as_int(job->inputs[LABELS], call->inputs[LABELS]->dtype, offset);
    if (params->ignores && *label == params->ignored) {
        *label = -1;
        *weight = 0;
        return SL_OK;
    }
    if (*label < 0 || *label >= x->dims[1]) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "the target holds %" PRId64 "; there are %" PRId64 " classes", *label,
                       x->dims[1]);
    }
    const sl_tensor *weights = sl_input_of(call, WEIGHTS);
    *weight =
        weights ? sl_element_as_double(job->inputs[WEIGHTS], x->dtype, *label * weights->strides[0])
                : 1;
    return SL_OK;
}

/* These two return a sample's loss before it is weighed, and store its log-probabilities. */
static double score_by_kernel(const sl_job *job, const int64_t *at, int64_t label) {
    const sl_tensor *x = job->call->inputs[SCORES];
    const sl_tensor *y = sl_output_of(job->call, LOG_PROBABILITIES);
    float *row = job->scratch;
    const float *scores = (const float *)job->inputs[SCORES] + at[AT_SCORES];
    job->call->kernels->softmax_rows(
        &(sl_logits){.count = 1,
                     .length = x->dims[1],
                     .x = sl_row_fetch(scores, x->strides[1], x->dims[1], row),
                     .y = row,
                     .scale = 1,
                     .takes_logarithm = true});
    for (int64_t i = 0; y && i < x->dims[1]; i++) {
        ((float *)job->outputs[LOG_PROBABILITIES])[at[AT_PROBABILITIES] + i * y->strides[1]] =
            row[i];
    }
    return label < 0 ? 0 : 0 - row[label];
}

static double score_widened(const sl_job *job, const int64_t *at, int64_t label) {
    const sl_loss_params *params = job->call->params;
    const sl_tensor *x = job->call->inputs[SCORES];
    normalizer by = params->normalizes ? measure(job, at[AT_SCORES]) : (normalizer){0};
    if (sl_output_of(job->call, LOG_PROBABILITIES)) {
        store_log_probabilities(job, at[AT_SCORES], at[AT_PROBABILITIES], by);
    }
    if (label < 0) {
        return 0;
    }
    double score =
        sl_element_as_double(job->inputs[SCORES], x->dtype, at[AT_SCORES] + label * x->strides[1]);
    return by.rest - (score - by.peak);
}

static sl_status score_sample(const sl_job *job, const int64_t *at, term *result) {
    int64_t label = 0;
    SL_TRY(sl_loss_read_label(job, at[AT_LABEL], &label, &result->weight));
    if (label >= 0 || sl_output_of(job->call, LOG_PROBABILITIES)) {
        double loss = (has_kernel(job->call) ? score_by_kernel : score_widened)(job, at, label);
        result->loss = loss * result->weight;
    }
    return SL_OK;
}

static void store_loss(const sl_job *job, int64_t offset, double loss) {
    sl_numbers_store(&(sl_number){.real = loss}, true, job->outputs[LOSS],
                     job->call->outputs[LOSS]->dtype, offset, 1, 1);
}

static sl_status loss_run(const sl_job *job) {
    const sl_call *call = job->call;
    sl_tensor samples = *call->inputs[LABELS];
    sl_tensor_set_dense(&samples);
    sl_tensor scores = sl_without_classes(call->inputs[SCORES]);
    const sl_tensor *wanted = sl_output_of(call, LOG_PROBABILITIES);
    sl_tensor probabilities = wanted ? sl_without_classes(wanted) : samples;
    const sl_tensor *tensors[] = {&samples, &scores, call->inputs[LABELS], &probabilities};
    sl_region region = is_reduced(call) ? sl_region_whole(&samples) : job->region;
    term total = {0};
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &region, tensors, AT_COUNT); more;
         more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t at[AT_COUNT];
            for (int k = 0; k < AT_COUNT; k++) {
                at[k] = walk.offset[k] + i * walk.step[k];
            }
            if (!sl_job_goes_on(job, has_kernel(call) ? call->inputs[SCORES]->dims[1] : 1)) {
                return SL_OK;
            }
            term one = {0};
            SL_TRY(score_sample(job, at, &one));
            total = (term){total.loss + one.loss, total.weight + one.weight};
            if (!is_reduced(call)) {
                store_loss(job, at[AT_SAMPLE], one.loss);
            }
        }
    }
    if (is_reduced(call)) {
        bool averages = ((const sl_loss_params *)call->params)->reduction == SL_LOSS_MEAN;
        store_loss(job, 0, averages ? total.loss / total.weight : total.loss);
    }
    return SL_OK;
}

#define LOSS_ROW(op_name)                                                                \
    .name = (op_name), .since = 12, .min_inputs = 2, .max_inputs = 3,                    \
    .params_size = sizeof(sl_loss_params), .infer = loss_infer, .layout = sl_layout_any, \
    .prepare = loss_prepare, .footprint = loss_footprint, .run = loss_run,               \
    .gradient = sl_loss_gradient

static const sl_op rows[] = {
    {LOSS_ROW("NegativeLogLikelihoodLoss"), .parse = sl_likelihood_parse},
    {LOSS_ROW("SoftmaxCrossEntropyLoss"), .max_outputs = 2, .parse = sl_entropy_parse},
};

SL_OP_FAMILY(loss, rows);
