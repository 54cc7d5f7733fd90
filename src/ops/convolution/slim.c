/* The panels lie across the input channels, since across the outputs they would be mostly padding.
 */
#include "ops/convolution/slim.h"

#include <string.h>

enum {
    LANE_SUM_COST = 12 /* multiply-adds, to add up a vector's lanes */
};

bool sl_slim_pays(const sl_kernels *kernels, int64_t outputs, int64_t runs, int64_t length) {
    return outputs > 0 && outputs < kernels->lanes &&
           outputs * (runs * sl_divide_up(length, kernels->lanes) + LANE_SUM_COST) < runs * length;
}

sl_packing sl_slim_packing(const sl_tensor *weights, int input_axis) {
    sl_packing packing = {.view = *weights, .output_axis = -1};
    for (int i = 0; i < weights->rank; i++) {
        int axis = i == 0 ? !input_axis : i == weights->rank - 1 ? input_axis : i + 1;
        packing.view.dims[i] = weights->dims[axis];
        packing.view.strides[i] = weights->strides[axis];
    }
    return packing;
}

void sl_slim_gather(const sl_job *job, sl_slim_shape shape, const int64_t *taps, int64_t count,
                    float *to) {
    int64_t width = job->call->kernels->panel_width;
    int64_t rows = job->call->outputs[0]->dims[1] * shape.taps;
    for (int64_t output = 0; output < job->region.count[1]; output++) {
        for (int64_t i = 0; i < count; i++, to += shape.inputs) {
            int64_t row = (job->region.start[1] + output) * shape.taps + (taps ? taps[i] : i);
            for (int64_t first = 0; first < shape.inputs; first += width) {
                memcpy(to + first, (const float *)job->inputs[1] + first * rows + row * width,
                       (size_t)sl_min(shape.inputs - first, width) * sizeof(float));
            }
        }
    }
}
