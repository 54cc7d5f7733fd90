/* Measures each image's channels, joins them into groups, and scales the pixels in a second pass.
 */
#include "ops/normalize/normalize_pixels.h"

#include <math.h>

#include "ops/normalize/pixels.h"

enum {
    LEAST_CHANNELS = 8
};

bool sl_is_normalized_as_pixels(const sl_tensor *x) {
    return x->dims[1] >= LEAST_CHANNELS && !sl_tensor_is_dense(x) && sl_tensor_is_channels_last(x);
}

void sl_normalize_pixels_cut(const sl_channel_groups *groups, sl_work *work) {
    sl_work_divide(work, 0, 1);
    sl_pixels_cut(groups->size, work);
}

/* Sets the means, factors and biases of the group that starts `first` channels into the region. */
static void settle_group(const sl_job *job, const sl_channel_groups *groups, float epsilon,
                         const sl_pixels *all, int64_t first) {
    const sl_normalize_columns *image = &all->image;
    int64_t end = first + groups->size;
    double mean = 0;
    double variance = 0;
    for (int64_t c = first; c < end; c++) {
        mean += all->means[c] / (double)groups->size;
    }
    for (int64_t c = first; c < end; c++) {
        double shift = all->means[c] - mean;
        variance += all->squares[c] / (double)image->rows + shift * shift;
    }
    double factor = 1 / sqrt(variance / (double)groups->size + epsilon);
    for (int64_t c = first; c < end; c++) {
        int64_t index = (job->region.start[1] + c) / groups->sharing;
        image->means[c] = (float)mean;
        image->factors[c] = (float)(factor * ((const float *)job->inputs[1])[index]);
        image->biases[c] = ((const float *)job->inputs[2])[index];
    }
}

void sl_normalize_pixels(const sl_job *job, const sl_channel_groups *groups, float epsilon) {
    const sl_tensor *y = job->call->outputs[0];
    const sl_region *region = &job->region;
    sl_pixels all = sl_pixels_of(job, sl_tensor_span(y, 2, y->rank));
    for (int64_t n = region->start[0]; n < region->start[0] + region->count[0]; n++) {
        int64_t offset = n * all.image.rows * all.image.stride + region->start[1];
        all.image.x = (const float *)job->inputs[0] + offset;
        all.image.y = (float *)job->outputs[0] + offset;
        sl_pixels_measure(job->call->kernels, &all);
        for (int64_t first = 0; first < region->count[1]; first += groups->size) {
            settle_group(job, groups, epsilon, &all, first);
        }
        job->call->kernels->scale_columns(&all.image);
    }
}
