/* RoiAlign and MaxRoiPool, which divide boxes of an image into bins and pool each. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/convolution/geometry.h"
#include "ops/shapes.h"
#include "ops/vision/taps.h"

enum {
    IMAGES,
    BOXES,
    BOX_IMAGES
};

enum {
    /* Samples along one side of a bin, unless the image itself is longer. It bounds the time that a
     * wild box can take. */
    MOST_SAMPLES = 1024
};

typedef struct roi_params {
    int64_t bins[2]; /* down, then across */
    float scale;
    int64_t samples; /* along each side of a bin; 0 for about one a pixel */
    bool takes_maximum, half_pixel;
} roi_params;

/* A box in the image's pixels. */
typedef struct box {
    int64_t image; /* its offset */
    float start[2], bin_size[2];
    int64_t samples[2];
} box;

/* A row's `data`. */
typedef struct pooling {
    sl_status (*read)(const sl_job *job, int64_t index, box *read);
    void (*pool)(const sl_job *job, const box *from, const int64_t *bin, float *y);
} pooling;

static sl_status parse_bins(sl_attributes *attributes, roi_params *roi) {
    roi->scale = sl_attribute_float(attributes, "spatial_scale", 1);
    return roi->bins[0] > 0 && roi->bins[1] > 0
               ? SL_OK
               : sl_fail(SL_CODE_FORMAT, "the output needs a positive height and width");
}

static sl_status align_parse(sl_attributes *attributes, void *params) {
    static const char *const modes[] = {"avg", "max", NULL};
    static const char *const mappings[] = {"half_pixel", "output_half_pixel", NULL};
    roi_params *roi = params;
    roi->bins[0] = sl_attribute_int(attributes, "output_height", 1);
    roi->bins[1] = sl_attribute_int(attributes, "output_width", 1);
    roi->samples = sl_attribute_int(attributes, "sampling_ratio", 0);
    roi->takes_maximum = sl_attribute_choice(attributes, "mode", modes) == 1;
    roi->half_pixel =
        attributes->opset >= 16 &&
        sl_attribute_choice(attributes, "coordinate_transformation_mode", mappings) == 0;
    if (roi->samples < 0 || roi->samples > MOST_SAMPLES) {
        return sl_fail(SL_CODE_UNSUPPORTED, "attribute \"sampling_ratio\" must be from 0 to %d",
                       MOST_SAMPLES);
    }
    return parse_bins(attributes, roi);
}

static sl_status pool_parse(sl_attributes *attributes, void *params) {
    roi_params *roi = params;
    sl_ints shape = sl_attribute_ints(attributes, "pooled_shape");
    if (shape.count == 2) {
        memcpy(roi->bins, shape.items, sizeof roi->bins);
    }
    return parse_bins(attributes, roi);
}

/* Without an input for them, each box starts with its image's number. */
static sl_status roi_infer(sl_call *call) {
    const roi_params *params = call->params;
    SL_TRY(sl_require_float32_of_rank(call, IMAGES, "X", 4));
    SL_TRY(sl_require_float32_of_rank(call, BOXES, "rois", 2));
    int64_t count = call->inputs[BOXES]->dims[0];
    int64_t width = sl_input_of(call, BOX_IMAGES) ? 4 : 5;
    SL_TRY(SL_REQUIRE_SHAPE(call, BOXES, "rois", SL_FLOAT32, count, width));
    SL_TRY(SL_REQUIRE_SHAPE(call, BOX_IMAGES, "batch_indices", SL_INT64, count));
    int64_t dims[] = {count, call->inputs[IMAGES]->dims[1], params->bins[0], params->bins[1]};
    return sl_tensor_make(SL_FLOAT32, 4, dims, call->outputs[0]);
}

static sl_layout roi_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == IMAGES ? SL_LAYOUT_CHANNELS_LAST : SL_LAYOUT_DENSE;
}

static sl_status roi_prepare(sl_call *call, sl_work *work) {
    (void)call;
    work->cost *= 16; /* the usual bin has four samples of four pixels */
    work->may_refuse = true;
    sl_work_divide_outer(work, 1U << 1);
    return SL_OK;
}

static void roi_footprint(const sl_call *call, size_t input, const sl_region *region,
                          sl_region *needed) {
    (void)call;
    if (input != IMAGES) {
        sl_follow_axis(needed, 0, region, 0);
    }
}

static sl_status find_image(const sl_call *call, double number, box *read) {
    const sl_tensor *x = call->inputs[IMAGES];
    if (!(number >= 0 && number < (double)x->dims[0])) {
        return sl_fail(SL_CODE_ARGUMENT, "a box is in image %.0f, which is outside %s", number,
                       sl_tensor_text(x).text);
    }
    read->image = (int64_t)number * x->strides[0];
    return SL_OK;
}

static sl_status refuse_box(int64_t index) {
    return sl_fail(SL_CODE_ARGUMENT, "box %" PRId64 " is not finite, or dwarfs its image", index);
}

static sl_status align_read(const sl_job *job, int64_t index, box *read) {
    const roi_params *params = job->call->params;
    const float *corners = (const float *)job->inputs[BOXES] + 4 * index;
    float shift = params->half_pixel ? 0.5F : 0;
    for (int side = 0; side < 2; side++) {
        read->start[side] = corners[1 - side] * params->scale - shift;
        float length = corners[3 - side] * params->scale - shift - read->start[side];
        length = !params->half_pixel && length < 1 ? 1 : length;
        read->bin_size[side] = length / (float)params->bins[side];
        float samples = params->samples ? (float)params->samples : ceilf(read->bin_size[side]);
        int64_t most = MOST_SAMPLES + job->call->inputs[IMAGES]->dims[2 + side];
        if (!isfinite(length) || samples > (float)most) {
            return refuse_box(index);
        }
        read->samples[side] = (int64_t)fmaxf(samples, 0);
    }
    return find_image(job->call, (double)((const int64_t *)job->inputs[BOX_IMAGES])[index], read);
}

/* A sample more than a pixel outside the image has no taps. */
static void sample_taps(const sl_tensor *x, const box *from, const int64_t *bin,
                        const int64_t *sample, sl_taps *taps) {
    sl_taps_begin(taps, from->image, 1);
    for (int side = 0; side < 2; side++) {
        float size = (float)x->dims[2 + side];
        float position =
            from->start[side] + (float)bin[side] * from->bin_size[side] +
            ((float)sample[side] + 0.5F) * from->bin_size[side] / (float)from->samples[side];
        if (position < -1 || position > size) {
            taps->count = 0;
        }
        sl_taps_spread(taps, x, 2 + side, fminf(fmaxf(position, 0), size - 1), SL_TAPS_LINEAR,
                       SL_TAPS_BORDER);
    }
}

/* ONNX takes the largest of the weighted pixels, not of their sums. */
static void keep_largest(const sl_taps *taps, const float *image, float *y, int64_t channels) {
    for (int tap = 0; tap < sl_max(taps->count, 1); tap++) {
        for (int64_t c = 0; c < channels; c++) {
            float value = taps->count ? taps->weights[tap] * image[taps->offsets[tap] + c] : 0;
            y[c] = value > y[c] || isnan(value) ? value : y[c];
        }
    }
}

static void fill(float *y, int64_t count, float value) {
    for (int64_t i = 0; i < count; i++) {
        y[i] = value;
    }
}

static void align_pool(const sl_job *job, const box *from, const int64_t *bin, float *y) {
    const sl_tensor *x = job->call->inputs[IMAGES];
    bool takes_maximum = ((const roi_params *)job->call->params)->takes_maximum;
    float count = (float)from->samples[0] * (float)from->samples[1];
    fill(y, x->dims[1], takes_maximum && count > 0 ? -INFINITY : 0);
    int64_t sample[2] = {0};
    for (bool more = count > 0; more && sl_job_goes_on(job, 16 + x->dims[1]);
         more = sl_next_index(sample, from->samples, 2)) {
        sl_taps taps;
        sample_taps(x, from, bin, sample, &taps);
        (takes_maximum ? keep_largest : sl_taps_add)(&taps, job->inputs[IMAGES], y, x->dims[1]);
    }
    if (!takes_maximum && count > 0) {
        job->call->kernels->binary(SL_DIVIDE, y, y, 1, &count, 0, x->dims[1]);
    }
}

/* Corners are rounded to pixels, and both are inside the box. */
static sl_status pool_read(const sl_job *job, int64_t index, box *read) {
    const roi_params *params = job->call->params;
    const float *row = (const float *)job->inputs[BOXES] + 5 * index;
    for (int side = 0; side < 2; side++) {
        float first = roundf(row[2 - side] * params->scale);
        float last = roundf(row[4 - side] * params->scale);
        if (!(fabsf(first) + fabsf(last) < (float)SL_MAX_ELEMENTS)) {
            return refuse_box(index);
        }
        read->start[side] = first;
        read->bin_size[side] = fmaxf(last - first + 1, 1) / (float)params->bins[side];
    }
    return find_image(job->call, row[0], read);
}

static void pool_pixels(const sl_job *job, const box *from, const int64_t *bin, float *y) {
    const sl_tensor *x = job->call->inputs[IMAGES];
    int64_t first[2];
    int64_t end[2];
    for (int side = 0; side < 2; side++) {
        int64_t start = (int64_t)from->start[side];
        float size = from->bin_size[side];
        first[side] = sl_max(start + (int64_t)floorf((float)bin[side] * size), 0);
        end[side] =
            sl_min(start + (int64_t)ceilf((float)(bin[side] + 1) * size), x->dims[2 + side]);
    }
    fill(y, x->dims[1], first[0] < end[0] && first[1] < end[1] ? -INFINITY : 0);
    int64_t row_elements = sl_max(end[1] - first[1], 0) * x->dims[1];
    for (int64_t row = first[0]; row < end[0] && sl_job_goes_on(job, 1 + row_elements); row++) {
        for (int64_t column = first[1]; column < end[1]; column++) {
            const float *pixel = (const float *)job->inputs[IMAGES] +
                                 (from->image + row * x->strides[2] + column * x->strides[3]);
            job->call->kernels->binary(SL_MAXIMUM, y, y, 1, pixel, 1, x->dims[1]);
        }
    }
}

static sl_status roi_run(const sl_job *job) {
    const pooling *how = job->call->op->data;
    const sl_region *region = &job->region;
    sl_region at = *region;
    for (; at.start[0] < sl_region_end(region, 0); at.start[0]++) {
        box from;
        SL_TRY(how->read(job, at.start[0], &from));
        for (int64_t i = 0; i < region->count[2] * region->count[3]; i++) {
            at.start[2] = region->start[2] + i / region->count[3];
            at.start[3] = region->start[3] + i % region->count[3];
            how->pool(job, &from, &at.start[2],
                      (float *)job->outputs[0] + sl_region_offset(&at, job->call->outputs[0]));
        }
    }
    return SL_OK;
}

static const pooling by_samples = {align_read, align_pool};
static const pooling by_pixels = {pool_read, pool_pixels};

#define POOLS(op_name, first_opset, inputs)                                                    \
    .name = (op_name), .since = (first_opset), .min_inputs = (inputs), .max_inputs = (inputs), \
    .params_size = sizeof(roi_params), .infer = roi_infer, .layout = roi_layout,               \
    .arrange = sl_arrange_channels_last, .prepare = roi_prepare, .footprint = roi_footprint,   \
    .run = roi_run

static const sl_op rows[] = {
    {POOLS("RoiAlign", 10, 3), .data = &by_samples, .parse = align_parse},
    {POOLS("MaxRoiPool", 1, 2), .data = &by_pixels, .parse = pool_parse},
};

SL_OP_FAMILY(roi, rows);
