/* Pooling over windows and over whole maps, and LRN, which pools across channels. */
#include <math.h>
#include <string.h>

#include "base/walk.h"
#include "ops/backward/pool.h"
#include "ops/convolution/geometry.h"
#include "ops/gradient.h"
#include "ops/support.h"

enum {
    SCALAR_SLOWDOWN = 8 /* Lp norms have no kernel, so they take a vector's lanes one by one */
};

typedef struct pool_params {
    sl_geometry_params geometry;
    bool counts_padding;
    bool column_major; /* indices */
    double power;      /* of an Lp norm */
} pool_params;

static sl_status pool_parse(sl_attributes *attributes, pool_params *params) {
    SL_TRY(sl_geometry_parse(attributes, &params->geometry));
    params->geometry.ceil_mode = sl_attribute_int(attributes, "ceil_mode", 0) != 0;
    if (params->geometry.kernel_shape.count == 0) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"kernel_shape\" is missing");
    }
    return SL_OK;
}

static sl_status max_pool_parse(sl_attributes *attributes, void *params) {
    pool_params *pool = params;
    pool->column_major = sl_attribute_int(attributes, "storage_order", 0) != 0;
    return pool_parse(attributes, pool);
}

static sl_status average_pool_parse(sl_attributes *attributes, void *params) {
    pool_params *pool = params;
    pool->counts_padding = sl_attribute_int(attributes, "count_include_pad", 0) != 0;
    return pool_parse(attributes, pool);
}

static sl_status parse_power(sl_attributes *attributes, void *params) {
    pool_params *pool = params;
    pool->power = (double)sl_attribute_int(attributes, "p", 2);
    return pool->power > 0 ? SL_OK : sl_fail(SL_CODE_FORMAT, "attribute \"p\" must be positive");
}

static sl_status lp_pool_parse(sl_attributes *attributes, void *params) {
    SL_TRY(parse_power(attributes, params));
    return pool_parse(attributes, params);
}

static sl_status infer_windows(sl_call *call) {
    const pool_params *params = call->params;
    sl_tensor *indices = sl_output_of(call, 1);
    SL_TRY(
        sl_geometry_infer(&params->geometry, call->inputs[0], NULL, call->state, call->outputs[0]));
    if (indices) {
        *indices = *call->outputs[0];
        indices->dtype = SL_INT64;
    }
    return SL_OK;
}

static sl_status pool_infer(sl_call *call) {
    SL_TRY(call->inputs[0]->dtype == SL_FLOAT64 ? SL_OK : sl_require_float32(call));
    return infer_windows(call);
}

/* Whether the last window has a tap beyond the padding, as `ceil_mode` allows. */
static bool overhangs(const sl_slide *slide) {
    int64_t padded = slide->pad_before + slide->input + slide->pad_after;
    int64_t start = (slide->output - 1) * slide->stride;
    return slide->output > 0 &&
           sl_range_inside(start, slide->dilation, slide->kernel, padded).count < slide->kernel;
}

/* ONNX does not say whether an overhang is padding. Its reference counts it and ONNX Runtime does
 * not. PyTorch, to which it defers, settles that only for windows without dilation. */
static sl_status average_pool_infer(sl_call *call) {
    SL_TRY(pool_infer(call));
    const sl_geometry *geometry = call->state;
    bool counts_padding = ((const pool_params *)call->params)->counts_padding;
    for (int axis = 2; counts_padding && axis < geometry->rank; axis++) {
        const sl_slide *slide = &geometry->axes[axis];
        if (slide->dilation > 1 && overhangs(slide)) {
            return sl_fail(SL_CODE_UNSUPPORTED,
                           "\"count_include_pad\" is not supported where \"ceil_mode\" takes a "
                           "dilated window beyond the padding: ONNX leaves the divisor open");
        }
    }
    return SL_OK;
}

static bool holds_bytes(const sl_call *call) {
    return call->inputs[0]->dtype == SL_UINT8 || call->inputs[0]->dtype == SL_INT8;
}

static sl_status max_pool_infer(sl_call *call) {
    return holds_bytes(call) ? infer_windows(call) : pool_infer(call);
}

static sl_layout layout_channels_last(const sl_call *call, size_t input) {
    (void)call;
    (void)input;
    return SL_LAYOUT_CHANNELS_LAST;
}

static sl_status pool_prepare(sl_call *call, sl_work *work) {
    sl_windows_prepare(call->state, call->kernels, work);
    return SL_OK;
}

static void pool_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed) {
    (void)input;
    sl_geometry_footprint(call->state, region, needed);
}

static inline double element_at(const sl_job *job, int64_t offset) {
    switch (job->call->inputs[0]->dtype) {
    case SL_FLOAT32: return ((const float *)job->inputs[0])[offset];
    case SL_FLOAT64: return ((const double *)job->inputs[0])[offset];
    case SL_INT8: return ((const int8_t *)job->inputs[0])[offset];
    default: return ((const uint8_t *)job->inputs[0])[offset];
    }
}

static void store_at(const sl_job *job, int64_t offset, double value) {
    if (job->call->outputs[0]->dtype == SL_FLOAT32) {
        ((float *)job->outputs[0])[offset] = (float)value;
    } else {
        ((double *)job->outputs[0])[offset] = value;
    }
}

/* One result, from the window whose taps are counted from `offset` in the input. */
typedef double pooler(const sl_job *job, const sl_window_run *run, int64_t offset);

static inline void take_one_by_one(const sl_job *job, const sl_window_run *run, pooler *pool) {
    const sl_window *window = &run->window;
    for (int64_t pixel = 0; pixel < window->pixels; pixel++) {
        for (int64_t channel = 0; channel < window->channels; channel++) {
            store_at(job, run->y_offset + pixel * window->y_stride + channel,
                     pool(job, run, run->x_offset + pixel * window->x_stride + channel));
        }
    }
}

static double divisor_of(const sl_job *job, const sl_window_run *run) {
    const pool_params *params = job->call->params;
    double taps = params->counts_padding ? run->padded_taps : (double)run->window.tap_count;
    return taps > 0 ? taps : 1; /* a window wholly in the padding gives 0 */
}

static double average_at(const sl_job *job, const sl_window_run *run, int64_t offset) {
    double sum = 0;
    for (int64_t tap = 0; tap < run->window.tap_count; tap++) {
        sum += element_at(job, offset + run->window.tap_offsets[tap]);
    }
    return sum / divisor_of(job, run);
}

static void take_averages(const sl_job *job, sl_window_run *run) {
    if (job->call->inputs[0]->dtype == SL_FLOAT64) {
        take_one_by_one(job, run, average_at);
        return;
    }
    run->window.divisor = (float)divisor_of(job, run);
    job->call->kernels->average_pool(&run->window);
}

/* The offset of the first of the largest taps, or of the first NaN. There is a tap. */
static int64_t largest_tap(const sl_job *job, const sl_window *window, int64_t offset) {
    int64_t best = offset + window->tap_offsets[0];
    for (int64_t tap = 1; tap < window->tap_count; tap++) {
        double largest = element_at(job, best);
        if (!isnan(largest) && !(element_at(job, offset + window->tap_offsets[tap]) <= largest)) {
            best = offset + window->tap_offsets[tap];
        }
    }
    return best;
}

static double maximum_at(const sl_job *job, const sl_window_run *run, int64_t offset) {
    return run->window.tap_count > 0 ? element_at(job, largest_tap(job, &run->window, offset))
                                     : -INFINITY;
}

/* With `least` flipped in them, signed bytes are in the order of unsigned ones. */
static void raise_bytes(uint8_t *restrict y, const uint8_t *restrict x, int64_t count,
                        uint8_t least) {
    for (int64_t i = 0; i < count; i++) {
        uint8_t a = x[i] ^ least;
        uint8_t b = y[i] ^ least;
        y[i] = (a > b ? a : b) ^ least;
    }
}

static void take_largest_bytes(const sl_job *job, const sl_window_run *run) {
    const sl_window *window = &run->window;
    uint8_t least = job->call->inputs[0]->dtype == SL_INT8 ? 0x80 : 0;
    for (int64_t pixel = 0; pixel < window->pixels; pixel++) {
        uint8_t *y = (uint8_t *)job->outputs[0] + run->y_offset + pixel * window->y_stride;
        memset(y, least, (size_t)window->channels);
        for (int64_t tap = 0; tap < window->tap_count; tap++) {
            int64_t at = run->x_offset + pixel * window->x_stride + window->tap_offsets[tap];
            raise_bytes(y, (const uint8_t *)job->inputs[0] + at, window->channels, least);
        }
    }
}

static void take_maxima(const sl_job *job, sl_window_run *run) {
    if (job->call->inputs[0]->dtype == SL_FLOAT32) {
        job->call->kernels->max_pool(&run->window);
    } else if (holds_bytes(job->call)) {
        take_largest_bytes(job, run);
    } else {
        take_one_by_one(job, run, maximum_at);
    }
}

/* Turns an offset in the channels-last input into ONNX's flat index. */
static int64_t flat_index(const sl_tensor *x, int64_t offset, bool column_major) {
    int64_t channels = x->dims[1];
    int64_t area = sl_tensor_span(x, 2, x->rank);
    int64_t pixel = offset / channels % area;
    if (column_major) {
        int64_t rest = pixel;
        pixel = 0;
        for (int axis = x->rank - 1; axis >= 2; axis--) {
            pixel = pixel * x->dims[axis] + rest % x->dims[axis];
            rest /= x->dims[axis];
        }
    }
    return (offset / channels / area * channels + offset % channels) * area + pixel;
}

static void take_maxima_and_indices(const sl_job *job, sl_window_run *run) {
    const pool_params *params = job->call->params;
    const sl_window *window = &run->window;
    int64_t *indices = (int64_t *)job->outputs[1] + run->y_offset;
    take_maxima(job, run);
    for (int64_t pixel = 0; pixel < window->pixels; pixel++) {
        for (int64_t channel = 0; channel < window->channels; channel++) {
            int64_t at = run->x_offset + pixel * window->x_stride + channel;
            indices[pixel * window->y_stride + channel] =
                window->tap_count == 0
                    ? -1
                    : flat_index(job->call->inputs[0], largest_tap(job, window, at),
                                 params->column_major);
        }
    }
}

static double magnitude_to_the(double power, double x) {
    return power == 2 ? x * x : pow(fabs(x), power);
}

static double norm_at(const sl_job *job, const sl_window_run *run, int64_t offset) {
    double power = ((const pool_params *)job->call->params)->power;
    double sum = 0;
    for (int64_t tap = 0; tap < run->window.tap_count; tap++) {
        sum += magnitude_to_the(power, element_at(job, offset + run->window.tap_offsets[tap]));
    }
    return pow(sum, 1 / power);
}

static void take_norms(const sl_job *job, sl_window_run *run) {
    take_one_by_one(job, run, norm_at);
}

static sl_status lp_pool_prepare(sl_call *call, sl_work *work) {
    sl_windows_prepare(call->state, call->kernels, work);
    work->cost *= SCALAR_SLOWDOWN;
    return SL_OK;
}

static sl_status lp_pool_run(const sl_job *job) {
    sl_windows_visit(job->call->state, job, take_norms);
    return SL_OK;
}

static sl_status average_pool_run(const sl_job *job) {
    sl_windows_visit(job->call->state, job, take_averages);
    return SL_OK;
}

static sl_status max_pool_run(const sl_job *job) {
    sl_windows_visit(job->call->state, job,
                     sl_output_of(job->call, 1) ? take_maxima_and_indices : take_maxima);
    return SL_OK;
}

static void max_pool_gradient(sl_backward *b) {
    sl_max_pool_gradient(b, &((const pool_params *)b->call->params)->geometry);
}

static void average_pool_gradient(sl_backward *b) {
    const pool_params *params = b->call->params;
    sl_average_pool_gradient(b, &params->geometry, params->counts_padding);
}

/* Maps are pooled this many pixels at a time, which bounds scratch and rounding error. */
enum {
    BLOCK_PIXELS = 512
};

static sl_status infer_with_channels(sl_call *call) {
    SL_TRY(sl_require_float32(call));
    if (call->inputs[0]->rank < 2) {
        return sl_fail(SL_CODE_ARGUMENT, "the input is %s; it needs a batch and channels",
                       sl_tensor_text(call->inputs[0]).text);
    }
    return sl_infer_same(call);
}

static sl_status global_infer(sl_call *call) {
    SL_TRY(infer_with_channels(call));
    for (int axis = 2; axis < call->outputs[0]->rank; axis++) {
        call->outputs[0]->dims[axis] = 1;
    }
    return SL_OK;
}

static sl_status global_prepare(sl_call *call, sl_work *work) {
    work->cost = SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->inputs[0]);
    sl_work_divide(work, 0, 1);
    sl_work_divide(work, 1, SL_CACHE_LINE);
    work->scratch_bytes =
        BLOCK_PIXELS * sizeof(int64_t) + (size_t)sl_work_extent(work, 1) * sizeof(float);
    return SL_OK;
}

static void global_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    (void)call;
    (void)input;
    for (int axis = 0; axis < 2; axis++) {
        needed->start[axis] = region->start[axis];
        needed->count[axis] = region->count[axis];
    }
}

static void pool_maps(const sl_job *job, void (*pool)(const sl_window *), sl_function combine) {
    const sl_tensor *x = job->call->inputs[0];
    const sl_region *region = &job->region;
    int64_t channels = x->dims[1];
    int64_t area = sl_tensor_span(x, 2, x->rank);
    int64_t *offsets = job->scratch;
    float *partial = (float *)(offsets + BLOCK_PIXELS);
    for (int64_t i = 0; i < sl_min(area, BLOCK_PIXELS); i++) {
        offsets[i] = i * channels;
    }
    sl_window window = {.pixels = 1,
                        .channels = region->count[1],
                        .x = job->inputs[0],
                        .tap_offsets = offsets,
                        .divisor = (float)area};
    for (int64_t n = region->start[0]; n < region->start[0] + region->count[0]; n++) {
        float *y = (float *)job->outputs[0] + n * channels + region->start[1];
        for (int64_t first = 0; first < sl_max(area, 1); first += BLOCK_PIXELS) {
            if (area > 0) {
                window.x = (const float *)job->inputs[0] + (n * area + first) * channels +
                           region->start[1];
            }
            window.tap_count = sl_min(area - first, BLOCK_PIXELS);
            window.y = first == 0 ? y : partial;
            pool(&window);
            if (first > 0) {
                job->call->kernels->binary(combine, y, y, 1, partial, 1, window.channels);
            }
        }
    }
}

static sl_status global_average_run(const sl_job *job) {
    pool_maps(job, job->call->kernels->average_pool, SL_ADD);
    return SL_OK;
}

static sl_status global_max_run(const sl_job *job) {
    pool_maps(job, job->call->kernels->max_pool, SL_MAXIMUM);
    return SL_OK;
}

static sl_status global_lp_prepare(sl_call *call, sl_work *work) {
    work->cost = SCALAR_SLOWDOWN * SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->inputs[0]);
    sl_work_divide(work, 0, 1);
    sl_work_divide(work, 1, SL_CACHE_LINE);
    return SL_OK;
}

static sl_status global_lp_run(const sl_job *job) {
    double power = ((const pool_params *)job->call->params)->power;
    const sl_tensor *input = job->call->inputs[0];
    const sl_region *region = &job->region;
    const float *x = job->inputs[0];
    int64_t channels = input->dims[1];
    int64_t area = sl_tensor_span(input, 2, input->rank);
    for (int64_t n = region->start[0]; n < region->start[0] + region->count[0]; n++) {
        for (int64_t c = region->start[1]; c < region->start[1] + region->count[1]; c++) {
            double sum = 0;
            for (int64_t pixel = 0; pixel < area; pixel++) {
                sum += magnitude_to_the(power, x[(n * area + pixel) * channels + c]);
            }
            ((float *)job->outputs[0])[n * channels + c] = (float)pow(sum, 1 / power);
        }
    }
    return SL_OK;
}

typedef struct lrn_params {
    float alpha, beta, bias;
    int64_t size;
} lrn_params;

static sl_status lrn_parse(sl_attributes *attributes, void *params) {
    lrn_params *lrn = params;
    lrn->alpha = sl_attribute_float(attributes, "alpha", 1e-4F);
    lrn->beta = sl_attribute_float(attributes, "beta", 0.75F);
    lrn->bias = sl_attribute_float(attributes, "bias", 1);
    lrn->size = sl_attribute_int(attributes, "size", 0);
    if (lrn->size < 1) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"size\" must be given, and positive");
    }
    return SL_OK;
}

static sl_status lrn_prepare(sl_call *call, sl_work *work) {
    work->cost = 16 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(call->outputs[0]);
    work->scratch_bytes = (size_t)call->outputs[0]->dims[1] * sizeof(float);
    sl_work_divide_outer(work, 1U << 1);
    return SL_OK;
}

static void lrn_pixel(const sl_job *job, float *y, const float *x) {
    const lrn_params *params = job->call->params;
    const sl_kernels *kernels = job->call->kernels;
    int64_t channels = job->call->inputs[0]->dims[1];
    float *squares = job->scratch;
    kernels->unary(SL_SQUARE, squares, x, channels, 0, 0);
    kernels->unary(SL_SQUARE, y, x, channels, 0, 0);
    int64_t reach = sl_min(params->size / 2, channels - 1);
    for (int64_t gap = 1; gap <= reach && sl_job_goes_on(job, channels); gap++) {
        kernels->binary(SL_ADD, y, y, 1, squares + gap, 1, channels - gap);
        if (gap <= (params->size - 1) / 2) {
            kernels->binary(SL_ADD, y + gap, y + gap, 1, squares, 1, channels - gap);
        }
    }
    float weight = params->alpha / (float)params->size;
    if (params->beta == 0.75F) { /* nearly always, and square roots vectorise */
        for (int64_t i = 0; i < channels; i++) {
            float root = sqrtf(params->bias + weight * y[i]);
            y[i] = x[i] / (root * sqrtf(root));
        }
        return;
    }
    for (int64_t i = 0; i < channels; i++) {
        y[i] = x[i] / powf(params->bias + weight * y[i], params->beta);
    }
}

static sl_status lrn_run(const sl_job *job) {
    const sl_tensor *y = job->call->outputs[0];
    sl_region pixels = job->region;
    pixels.count[1] = 1;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &pixels, &y, 1); more; more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t offset = walk.offset[0] + i * walk.step[0];
            lrn_pixel(job, (float *)job->outputs[0] + offset,
                      (const float *)job->inputs[0] + offset);
        }
    }
    return SL_OK;
}

#define POOL(op_name)                                                                            \
    .name = (op_name), .since = 1, .min_inputs = 1, .max_inputs = 1, .traits = SL_OP_IN_FLOAT32, \
    .layout = layout_channels_last, .arrange = sl_arrange_channels_last

#define WINDOW_POOL(op_name)                                                              \
    POOL(op_name), .params_size = sizeof(pool_params), .state_size = sizeof(sl_geometry), \
                   .footprint = pool_footprint

#define GLOBAL_POOL(op_name) POOL(op_name), .infer = global_infer, .footprint = global_footprint

static const sl_op rows[] = {
    {WINDOW_POOL("MaxPool"), .max_outputs = 2, .infer = max_pool_infer, .parse = max_pool_parse,
     .type = sl_type_values_and_indices, .prepare = pool_prepare, .run = max_pool_run,
     .gradient = max_pool_gradient},
    {WINDOW_POOL("AveragePool"), .infer = average_pool_infer, .parse = average_pool_parse,
     .prepare = pool_prepare, .run = average_pool_run, .gradient = average_pool_gradient},
    {WINDOW_POOL("LpPool"), .infer = pool_infer, .parse = lp_pool_parse, .prepare = lp_pool_prepare,
     .run = lp_pool_run},
    {GLOBAL_POOL("GlobalAveragePool"), .prepare = global_prepare, .run = global_average_run,
     .gradient = sl_global_average_pool_gradient},
    {GLOBAL_POOL("GlobalMaxPool"), .prepare = global_prepare, .run = global_max_run,
     .gradient = sl_global_max_pool_gradient},
    {GLOBAL_POOL("GlobalLpPool"), .params_size = sizeof(pool_params), .parse = parse_power,
     .prepare = global_lp_prepare, .run = global_lp_run},
    {
        POOL("LRN"),
        .params_size = sizeof(lrn_params),
        .parse = lrn_parse,
        .infer = infer_with_channels,
        .prepare = lrn_prepare,
        .footprint = sl_footprint_pointwise,
        .run = lrn_run,
    },
};

SL_OP_FAMILY(pool, rows);
