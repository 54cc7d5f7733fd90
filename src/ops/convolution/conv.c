/* Conv, for float32. */
#include "ops/backward/conv.h"
#include "base/subnormals.h"
#include "base/walk.h"
#include "ops/convolution/conv_clipped.h"
#include "ops/convolution/slim.h"
#include "ops/convolution/winograd.h"
#include "ops/gradient.h"
#include "ops/product/product.h"
#include "ops/support.h"

typedef struct conv_state {
    sl_conv conv;
    sl_conv_method method;
    bool is_slim; /* its GEMM is `slim_gemm`, on a copy of the weights at the scratch's start */
    size_t bias;  /* an input, or 0 */
    size_t list_bytes; /* the offsets of rows and taps, which lie before the band in scratch */
} conv_state;

/* Whether any vector of results has at most a vector of inputs. */
static bool has_small_groups(const sl_conv *conv, int64_t lanes) {
    int64_t size = conv->group_outputs;
    if (size == 0 || size >= lanes) {
        return false;
    }
    int64_t groups = lanes % size == 0 ? lanes / size : (lanes - 2) / size + 2;
    return sl_min(groups, conv->groups) * conv->group_inputs <= lanes;
}

/* A dilated row of taps is one run of the band or several, as the cuts fall, and `slim_gemm` would
 * round those differently. */
static bool slim_pays(const sl_conv *conv, const sl_kernels *kernels) {
    const sl_slide *last = &conv->geometry.axes[conv->geometry.rank - 1];
    return conv->groups == 1 && last->dilation == 1 &&
           sl_slim_pays(kernels, conv->group_outputs, conv->taps / last->kernel,
                        last->kernel * conv->group_inputs);
}

static bool is_windowed(const conv_state *state) {
    return state->method == SL_CONV_DEPTHWISE || state->method == SL_CONV_SMALL_GROUPS;
}

static sl_conv_method choose_method(const sl_conv *conv, int64_t lanes) {
    if (conv->group_inputs == 0) { /* every sum is empty, whatever the windows */
        return SL_CONV_POINTWISE;
    }
    if (sl_winograd_pays(conv)) {
        return SL_CONV_WINOGRAD;
    }
    if (sl_conv_is_depthwise(conv)) {
        return SL_CONV_DEPTHWISE;
    }
    if (conv->groups > 1) {
        return has_small_groups(conv, lanes) ? SL_CONV_SMALL_GROUPS : SL_CONV_BANDED;
    }
    for (int axis = 2; axis < conv->geometry.rank; axis++) {
        const sl_slide *slide = &conv->geometry.axes[axis];
        if (slide->kernel > 1 || slide->pad_before > 0 || slide->pad_after > 0) {
            return sl_clipping_pays(conv) ? SL_CONV_CLIPPED : SL_CONV_BANDED;
        }
    }
    return SL_CONV_POINTWISE;
}

static sl_status conv_infer(sl_call *call) {
    conv_state *state = call->state;
    SL_TRY(sl_require_float32(call));
    SL_TRY(sl_conv_infer(call, call->inputs[1], sl_input_of(call, 2)));
    state->method = choose_method(&state->conv, call->kernels->lanes);
    if (state->method == SL_CONV_SMALL_GROUPS) {
        state->conv.geometry.window_inputs = state->conv.group_inputs;
        state->conv.geometry.window_outputs = state->conv.group_outputs;
    }
    state->is_slim = (state->method == SL_CONV_BANDED || state->method == SL_CONV_POINTWISE) &&
                     slim_pays(&state->conv, call->kernels);
    return SL_OK;
}

static sl_layout conv_layout(const sl_call *call, size_t input) {
    const conv_state *state = call->state;
    if (input == 0) {
        return state->method == SL_CONV_BANDED ? SL_LAYOUT_ANY : SL_LAYOUT_CHANNELS_LAST;
    }
    return input == 1 ? SL_LAYOUT_PANELS : SL_LAYOUT_DENSE;
}

static void conv_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const conv_state *state = call->state;
    *packing = state->is_slim
                   ? sl_slim_packing(call->inputs[input], 1)
                   : sl_conv_packing(&state->conv, call->inputs[input], is_windowed(state));
    packing->takes_halves = !is_windowed(state) && !state->is_slim;
}

/* What the kernel has at the start of the scratch. */
static size_t kernel_bytes(const sl_call *call) {
    const conv_state *state = call->state;
    const sl_conv *conv = &state->conv;
    size_t weights = (size_t)(conv->taps * conv->group_inputs * conv->group_outputs);
    return state->is_slim ? sl_round_up(weights * sizeof(float), SL_CACHE_LINE)
                          : sl_product_scratch_bytes(call, 0);
}

static void *lists_of(const sl_job *job) {
    return (char *)job->scratch + kernel_bytes(job->call);
}

static void prepare_product(sl_call *call, sl_work *work) {
    conv_state *state = call->state;
    sl_conv *conv = &state->conv;
    bool banded = state->method == SL_CONV_BANDED;
    sl_conv_cut(call, call->inputs[1], state->method, work);
    size_t offsets = (size_t)(sl_product_tile_rows(work, 1) + (banded ? conv->taps : 0));
    size_t band = banded ? (size_t)(sl_band_plan(conv, work) * conv->group_inputs) : 0;
    state->list_bytes = sl_round_up(offsets * sizeof(int64_t), SL_CACHE_LINE);
    work->scratch_bytes = kernel_bytes(call) + state->list_bytes + band * sizeof(float);
}

static sl_status conv_prepare(sl_call *call, sl_work *work) {
    conv_state *state = call->state;
    const sl_conv *conv = &state->conv;
    state->bias = sl_input_of(call, 2) ? 2 : call->fused.bias;
    int64_t count = sl_tensor_count(call->outputs[0]);
    work->flops = 2 * (double)count * (double)(conv->taps * conv->group_inputs);
    switch (state->method) {
    case SL_CONV_DEPTHWISE:
    case SL_CONV_SMALL_GROUPS: sl_windows_prepare(&conv->geometry, call->kernels, work); break;
    case SL_CONV_WINOGRAD: sl_winograd_prepare(call, work); break;
    case SL_CONV_CLIPPED: sl_clipped_prepare(call, work); break;
    default: prepare_product(call, work); break;
    }
    return SL_OK;
}

static void conv_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed) {
    if (input == 0) {
        sl_conv_image_footprint(call->state, region, needed);
    } else if (!sl_footprint_fused(call, input, region, needed)) {
        needed->start[0] = region->start[1];
        needed->count[0] = region->count[1];
    }
}

static int64_t panels_at(const sl_job *job, int64_t channel) {
    const conv_state *state = job->call->state;
    return sl_conv_panels_at(job, channel, state->conv.taps * state->conv.group_inputs,
                             is_windowed(state));
}

static void convolve_windows(const sl_job *job, sl_window_run *run) {
    const conv_state *state = job->call->state;
    const sl_conv *conv = &state->conv;
    const sl_kernels *kernels = job->call->kernels;
    sl_window *window = &run->window;
    int64_t channel = job->region.start[1];
    window->panels = (const float *)job->inputs[1] + panels_at(job, channel);
    window->panel_stride = conv->taps * conv->group_inputs * kernels->panel_width;
    window->finish = sl_product_finish(job, state->bias, channel, run->y_offset, window->y_stride);
    (state->method == SL_CONV_DEPTHWISE ? kernels->depthwise : kernels->small_groups)(window);
}

/* Computes some channels of the job's pixels. `gemm` describes A, with an offset for each pixel. */
static void multiply(const sl_job *job, sl_gemm gemm, sl_range channels) {
    const conv_state *state = job->call->state;
    const sl_tensor *y = job->call->outputs[0];
    sl_region pixels = sl_conv_pixels(&job->region);
    gemm.columns = channels.count;
    int64_t panels = panels_at(job, channels.first);
    const sl_kernels *kernels = job->call->kernels;
    if (state->is_slim) {
        const sl_conv *conv = &state->conv;
        sl_slim_gather(job, (sl_slim_shape){conv->taps, conv->group_inputs}, NULL, conv->taps,
                       job->scratch);
        gemm.panels = job->scratch;
    }
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &pixels, &y, 1); more; more = sl_walk_next(&walk)) {
        int64_t offset = walk.offset[0] + channels.first;
        gemm.rows = walk.length;
        gemm.c = (float *)job->outputs[0] + offset;
        gemm.c_stride = walk.step[0];
        gemm.finish = sl_product_finish(job, state->bias, channels.first, offset, gemm.c_stride);
        if (state->is_slim) {
            kernels->slim_gemm(&gemm);
        } else {
            sl_product_multiply(job, &gemm, panels, sl_product_following(job, &gemm, 1));
        }
        gemm.row_offsets += walk.length;
    }
}

static void convolve_pointwise(const sl_job *job) {
    const conv_state *state = job->call->state;
    const sl_tensor *x = job->call->inputs[0];
    sl_region pixels = sl_conv_pixels(&job->region);
    int64_t steps[SL_MAX_RANK] = {0};
    int64_t first = 0;
    for (int axis = 0; state->conv.group_inputs > 0 && axis < x->rank; axis++) {
        const sl_slide *slide = &state->conv.geometry.axes[axis];
        steps[axis] = sl_min(slide->stride, slide->input) * sl_tensor_stride_in(x, x->rank, axis);
        first += pixels.start[axis] * steps[axis];
    }
    int64_t *offsets = lists_of(job);
    sl_list_offsets(offsets, pixels.count, steps, x->rank);
    sl_gemm gemm = {.tap_count = 1,
                    .tap_depth = state->conv.group_inputs,
                    .a = (const float *)job->inputs[0] + first,
                    .row_offsets = offsets};
    multiply(job, gemm, (sl_range){job->region.start[1], job->region.count[1]});
}

static void convolve_banded(const sl_job *job) {
    const conv_state *state = job->call->state;
    const sl_conv *conv = &state->conv;
    void *lists = lists_of(job);
    sl_band band = sl_band_make(job, conv->group_inputs, (char *)lists + state->list_bytes);
    sl_gemm gemm = sl_band_address(job, &band.tensor, lists);
    gemm.a = band.data;
    sl_range groups = sl_conv_groups_under(conv, &job->region);
    for (int64_t group = groups.first; group < groups.first + groups.count; group++) {
        sl_band_fill(job, &band, (sl_range){group * conv->group_inputs, conv->group_inputs});
        multiply(job, gemm, sl_conv_channels_in(conv, &job->region, group));
    }
}

static sl_status conv_run(const sl_job *job) {
    const conv_state *state = job->call->state;
    unsigned before = sl_subnormals_flush();
    switch (state->method) {
    case SL_CONV_POINTWISE: convolve_pointwise(job); break;
    case SL_CONV_DEPTHWISE:
    case SL_CONV_SMALL_GROUPS:
        sl_windows_visit(&state->conv.geometry, job, convolve_windows);
        break;
    case SL_CONV_WINOGRAD: sl_winograd_run(job, state->bias); break;
    case SL_CONV_CLIPPED: sl_clipped_run(job, state->bias); break;
    case SL_CONV_BANDED: convolve_banded(job); break;
    }
    sl_subnormals_restore(before);
    return SL_OK;
}

static void conv_gradient(sl_backward *b) {
    const sl_conv *conv = b->call->state;
    sl_conv_gradient(b, &conv->geometry, conv->groups);
}

static const sl_op rows[] = {{
    .name = "Conv",
    .since = 1,
    .min_inputs = 2,
    .max_inputs = 3,
    .traits = SL_OP_FINISHES | SL_OP_CHANNELS | SL_OP_IN_FLOAT32,
    .params_size = sizeof(sl_conv_params),
    .state_size = sizeof(conv_state),
    .parse = sl_conv_parse,
    .infer = conv_infer,
    .layout = conv_layout,
    .packing = conv_packing,
    .arrange = sl_arrange_channels_last,
    .prepare = conv_prepare,
    .footprint = conv_footprint,
    .run = conv_run,
    .gradient = conv_gradient,
}};

SL_OP_FAMILY(conv, rows);
