/* Normalises whole channels by their own moments, and moves the running ones towards those. */
#include "ops/normalize/batch_training.h"

#include <math.h>

#include "ops/normalize/pixels.h"
#include "ops/normalize/standardize.h"

enum {
    SCALE = 1,
    BIAS,
    MEAN,
    VARIANCE
};

enum {
    RUNNING_MEAN = 1,
    RUNNING_VARIANCE,
    OUTPUT_COUNT
};

static size_t input_behind(size_t output) {
    return output == RUNNING_MEAN ? MEAN : output == RUNNING_VARIANCE ? VARIANCE : 0;
}

sl_dtype sl_batch_training_type(const sl_call *call, size_t output) {
    return sl_input_type(call, input_behind(output));
}

sl_status sl_batch_training_infer(sl_call *call) {
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i] && i >= OUTPUT_COUNT) {
            return sl_fail(SL_CODE_FORMAT, "in training mode there are at most three outputs");
        }
        if (call->outputs[i]) {
            *call->outputs[i] = *call->inputs[input_behind(i)];
        }
    }
    return SL_OK;
}

/* The axes that a channel spans. */
#define WITHIN_CHANNEL (~(1U << 1))

bool sl_batch_training_is_tuned(const sl_call *call) {
    bool is = call->inputs[0]->rank > 1;
    for (size_t i = 0; i <= VARIANCE; i++) {
        is = is && call->inputs[i]->dtype == SL_FLOAT32;
    }
    return is;
}

sl_status sl_batch_training_prepare(const sl_call *call, sl_work *work) {
    if (sl_batch_training_is_tuned(call)) {
        work->cost = 2 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(work->output);
        sl_pixels_cut(1, work);
        return SL_OK;
    }
    work->cost = 3 * SL_WIDENED_COST * (double)sl_tensor_count(work->output);
    sl_work_divide_outer(work, WITHIN_CHANNEL);
    return SL_OK;
}

static double coefficient(const sl_job *job, size_t input, int64_t channel) {
    return sl_element_as_double(job->inputs[input], job->call->inputs[input]->dtype, channel);
}

static void move_towards(const sl_job *job, size_t output, int64_t channel, double momentum,
                         double measured) {
    const sl_tensor *running = sl_output_of(job->call, output);
    if (running) {
        double before = coefficient(job, input_behind(output), channel);
        sl_number after = {.real = before * momentum + measured * (1 - momentum)};
        sl_numbers_store(&after, true, job->outputs[output], running->dtype, channel, 1, 1);
    }
}

static void normalize_pixels(const sl_job *job, double epsilon, double momentum) {
    const sl_tensor *y = job->call->outputs[0];
    int64_t first = job->region.start[1];
    sl_pixels all = sl_pixels_of(job, sl_tensor_count(y) / y->dims[1]);
    sl_normalize_columns *image = &all.image;
    image->x = (const float *)job->inputs[0] + first;
    image->y = (float *)job->outputs[0] + first;
    sl_pixels_measure(job->call->kernels, &all);
    for (int64_t c = 0; c < image->columns; c++) {
        double variance = all.squares[c] / (double)image->rows;
        move_towards(job, RUNNING_MEAN, first + c, momentum, all.means[c]);
        move_towards(job, RUNNING_VARIANCE, first + c, momentum, variance);
        image->means[c] = (float)all.means[c];
        image->factors[c] = (float)(coefficient(job, SCALE, first + c) / sqrt(variance + epsilon));
        image->biases[c] = (float)coefficient(job, BIAS, first + c);
    }
    job->call->kernels->scale_columns(image);
}

sl_status sl_batch_training_run(const sl_job *job, double epsilon, double momentum) {
    if (sl_batch_training_is_tuned(job->call)) {
        normalize_pixels(job, epsilon, momentum);
        return SL_OK;
    }
    static const sl_tensor scalar = {.dtype = SL_FLOAT64};
    int rank = job->call->outputs[0]->rank;
    sl_region group = sl_group_first(&job->region, rank, WITHIN_CHANNEL);
    do {
        int64_t channel = rank > 1 ? group.start[1] : 0;
        sl_moments moments = sl_group_measure(job, &group, true);
        move_towards(job, RUNNING_MEAN, channel, momentum, moments.mean);
        move_towards(job, RUNNING_VARIANCE, channel, momentum, moments.variance);
        double bias = coefficient(job, BIAS, channel);
        sl_standardization how = {.mean = moments.mean,
                                  .factor = coefficient(job, SCALE, channel) /
                                            sqrt(moments.variance + epsilon),
                                  .bias = {&scalar, &bias}};
        sl_group_standardize(job, &group, &how);
    } while (sl_group_next(&job->region, rank, WITHIN_CHANNEL, &group));
    return SL_OK;
}
