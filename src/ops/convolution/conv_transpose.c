/* Transposed convolution, channels-last, computed from the output's side.
 *
 * Results a stride apart take the same taps of the kernel from consecutive inputs, except near the
 * edges, where some taps have no input. So a region falls into a few boxes, each of which is a
 * small convolution of the input where it lies. */
#include <inttypes.h>
#include <string.h>

#include "base/subnormals.h"
#include "base/walk.h"
#include "ops/backward/conv.h"
#include "ops/convolution/slim.h"
#include "ops/gradient.h"
#include "ops/product/product.h"
#include "ops/support.h"

typedef struct transpose_params {
    sl_geometry_params geometry;
    int64_t groups;
} transpose_params;

typedef struct transpose_state {
    sl_geometry geometry;
    bool depthwise, is_slim;
    int64_t taps, most_taps;             /* of the kernel, and of one result */
    int64_t group_inputs, group_outputs; /* channels */
    size_t bias;                         /* an input, or 0 */

    /* From one tap of a result to its next: forwards in the kernel and backwards in the input. */
    int64_t tap_steps[SL_MAX_WINDOW_RANK], input_steps[SL_MAX_WINDOW_RANK];
    size_t list_bytes; /* a box's taps, which lie before their weights in scratch */
} transpose_state;

static sl_status transpose_parse(sl_attributes *attributes, void *params) {
    transpose_params *conv = params;
    conv->groups = sl_attribute_int(attributes, "group", 1);
    if (conv->groups < 1) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"group\" is %" PRId64 "; it must be positive",
                       conv->groups);
    }
    conv->geometry.transposed = true;
    return sl_geometry_parse(attributes, &conv->geometry);
}

static sl_status transpose_infer(sl_call *call) {
    const transpose_params *params = call->params;
    transpose_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    const sl_tensor *w = call->inputs[1];
    const sl_tensor *bias = sl_input_of(call, 2);
    sl_tensor *y = call->outputs[0];
    SL_TRY(sl_require_float32(call));
    SL_TRY(sl_geometry_infer(&params->geometry, x, w, &state->geometry, y));
    if (x->dims[1] != w->dims[0] || x->dims[1] % params->groups != 0 ||
        !sl_checked_multiply(w->dims[1], params->groups, &y->dims[1])) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "the channels of input %s and weights %s do not match with group %" PRId64,
                       sl_tensor_text(x).text, sl_tensor_text(w).text, params->groups);
    }
    if (bias && (bias->rank != 1 || bias->dims[0] != y->dims[1])) {
        return sl_fail(SL_CODE_ARGUMENT, "the bias is %s; it must list %" PRId64 " channels",
                       sl_tensor_text(bias).text, y->dims[1]);
    }
    state->taps = sl_tensor_span(w, 2, w->rank);
    state->group_inputs = w->dims[0] / params->groups;
    state->group_outputs = w->dims[1];
    state->depthwise = params->groups > 1 && state->group_inputs == 1 && state->group_outputs == 1;
    int64_t taps_of_a_result = 1;
    for (int axis = 2; axis < w->rank; axis++) {
        taps_of_a_result *= sl_divide_up(w->dims[axis], state->geometry.axes[axis].stride);
    }
    state->is_slim = params->groups == 1 && sl_slim_pays(call->kernels, state->group_outputs,
                                                         taps_of_a_result, state->group_inputs);
    return SL_OK;
}

static sl_layout transpose_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == 0 ? SL_LAYOUT_CHANNELS_LAST : input == 1 ? SL_LAYOUT_PANELS : SL_LAYOUT_DENSE;
}

static void add_axis(sl_tensor *view, int64_t size, int64_t stride) {
    view->dims[view->rank] = size;
    view->strides[view->rank++] = stride;
}

static void transpose_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const transpose_params *params = call->params;
    const transpose_state *state = call->state;
    const sl_tensor *w = call->inputs[input];
    if (state->is_slim) {
        *packing = sl_slim_packing(w, 0);
        return;
    }
    bool batched = params->groups > 1 && !state->depthwise;
    *packing = (sl_packing){.view = *w, .batch_rank = batched, .output_axis = 1, .batch_axis = 1};
    sl_tensor *view = &packing->view;
    view->rank = 0;
    if (batched) {
        add_axis(view, params->groups, state->group_inputs * w->strides[0]);
    }
    for (int axis = 2; axis < w->rank; axis++) {
        add_axis(view, w->dims[axis], w->strides[axis]);
    }
    if (state->depthwise) {
        add_axis(view, params->groups, w->strides[0]);
    } else {
        add_axis(view, state->group_inputs, w->strides[0]);
        add_axis(view, state->group_outputs, w->strides[1]);
    }
}

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static void space_taps(transpose_state *state) {
    state->most_taps = 1;
    for (int axis = 0; axis < state->geometry.rank; axis++) {
        sl_slide *slide = &state->geometry.axes[axis];
        int64_t divisor = common_divisor(slide->stride, slide->dilation);
        state->tap_steps[axis] = slide->stride / divisor;
        state->input_steps[axis] = slide->dilation / divisor;
        if (state->group_inputs == 0) { /* every sum is empty, however large the kernel */
            slide->kernel = 0;
        }
        state->most_taps *= sl_clamp(sl_divide_up(slide->kernel, state->tap_steps[axis]), 1,
                                     sl_max(slide->input, 1));
    }
}

static sl_status transpose_prepare(sl_call *call, sl_work *work) {
    const transpose_params *params = call->params;
    transpose_state *state = call->state;
    state->bias = sl_input_of(call, 2) ? 2 : call->fused.bias;
    space_taps(state);
    int64_t inputs = sl_tensor_count(call->inputs[0]);
    int64_t weights = sl_tensor_count(call->inputs[1]);
    int64_t count = sl_tensor_count(call->outputs[0]);
    int64_t width = call->kernels->panel_width;
    work->flops = 2 * (double)inputs * (double)(state->taps * state->group_outputs);
    work->cost = work->flops + SL_COST_PER_ELEMENT * (double)(count + weights);
    bool whole_panels =
        params->groups == 1 || state->depthwise || state->group_outputs % width == 0;
    sl_product product = {
        .column_axis = 1,
        .column_grain = whole_panels ? width : state->group_outputs,
        .row_elements = inputs / params->groups / (count / call->outputs[0]->dims[1]),
        .heavy_weights = weights > inputs + count,
    };
    sl_product_cut(&product, work);
    bool gathers = state->is_slim || (state->most_taps > 1 && !state->depthwise);
    int64_t columns = state->is_slim ? state->group_outputs : width;
    int64_t gathered = gathers ? state->most_taps * state->group_inputs * columns : 0;
    state->list_bytes = sl_round_up(2 * (size_t)state->most_taps * sizeof(int64_t), SL_CACHE_LINE);
    work->scratch_bytes = state->list_bytes + (size_t)gathered * sizeof(float);
    return SL_OK;
}

static void footprint_of_input(const transpose_state *state, const sl_region *region,
                               sl_region *needed) {
    for (int axis = 0; axis < state->geometry.rank; axis++) {
        const sl_slide *slide = &state->geometry.axes[axis];
        int64_t reach = sl_max(slide->kernel - 1, 0) * slide->dilation;
        sl_range inputs = sl_range_inside(reach - slide->pad_before - region->start[axis],
                                          slide->stride, slide->input, region->count[axis] + reach);
        needed->start[axis] = inputs.first;
        needed->count[axis] = inputs.count;
    }
    int64_t first = region->start[1] / state->group_outputs;
    int64_t end = sl_divide_up(region->start[1] + region->count[1], state->group_outputs);
    needed->start[1] = first * state->group_inputs;
    needed->count[1] = (end - first) * state->group_inputs;
}

static void transpose_footprint(const sl_call *call, size_t input, const sl_region *region,
                                sl_region *needed) {
    const transpose_params *params = call->params;
    const transpose_state *state = call->state;
    if (input == 0) {
        footprint_of_input(state, region, needed);
    } else if (!sl_footprint_fused(call, input, region, needed)) {
        bool lists_outputs = input == 2 || state->depthwise;
        if (lists_outputs || params->groups == 1) {
            needed->start[!lists_outputs] = region->start[1];
            needed->count[!lists_outputs] = region->count[1];
        }
    }
}

/* Results along one axis, a stride apart, that have the same taps inside the input. */
typedef struct stretch {
    sl_range results;
    sl_range taps;
    int64_t input; /* of the first result's first tap */
} stretch;

/* The longest stretch that starts at `result` and stays below `end`. */
static stretch stretch_at(const transpose_state *state, int axis, int64_t result, int64_t end) {
    const sl_slide *slide = &state->geometry.axes[axis];
    int64_t tap_step = state->tap_steps[axis];
    int64_t input_step = state->input_steps[axis];
    stretch found = {.results = {result, sl_divide_up(end - result, slide->stride)}};
    int64_t tap = 0;
    int64_t distance = result + slide->pad_before;
    for (; tap < sl_min(slide->kernel, tap_step) && distance % slide->stride != 0; tap++) {
        distance -= slide->dilation;
    }
    if (tap == sl_min(slide->kernel, tap_step)) {
        return found;
    }
    int64_t input = distance / slide->stride;
    int64_t taps = sl_divide_up(slide->kernel - tap, tap_step);
    sl_range inside = sl_range_inside(slide->input - 1 - input, input_step, taps, slide->input);
    int64_t entering = input < 0 ? 0 : input / input_step + 1; /* the next to reach the input */
    if (entering < taps) {
        found.results.count = sl_min(found.results.count, entering * input_step - input);
    }
    if (inside.count > 0) {
        found.taps = (sl_range){tap + inside.first * tap_step, inside.count};
        found.input = input - inside.first * input_step;
        found.results.count = sl_min(found.results.count, slide->input - found.input);
    }
    return found;
}

/* Moves to the next stretch of a region's axis. After the last it is the first again, and false. */
static bool next_stretch(const sl_job *job, int axis, stretch *at) {
    const transpose_state *state = job->call->state;
    int64_t stride = state->geometry.axes[axis].stride;
    int64_t start = job->region.start[axis];
    int64_t end = start + job->region.count[axis];
    int64_t next = at->results.first + at->results.count * stride;
    if (next >= end) {
        int64_t phase = (next - start) % stride + 1;
        next = phase < sl_min(stride, end - start) ? start + phase : start;
    }
    *at = stretch_at(state, axis, next, end);
    return next != start;
}

/* A stretch of every axis: its pixels as views of the two tensors, and its taps. */
typedef struct box {
    sl_tensor x, y;
    int64_t x_offset, y_offset;
    int64_t tap_count;
    int64_t *tap_offsets; /* from a pixel of `x` */
    int64_t *tap_rows;    /* in the kernel, rising */
} box;

/* Each tap listed so far becomes one for every tap of `along`. */
static void add_taps(const transpose_state *state, int axis, const stretch *along, box *into) {
    int64_t count = along->taps.count;
    int64_t step = count > 1 ? state->input_steps[axis] * into->x.strides[axis] : 0;
    for (int64_t i = into->tap_count - 1; i >= 0; i--) { /* backwards, to grow the lists in place */
        int64_t offset = into->tap_offsets[i];
        int64_t row = into->tap_rows[i] * state->geometry.axes[axis].kernel + along->taps.first;
        for (int64_t tap = 0; tap < count; tap++) {
            into->tap_offsets[i * count + tap] = offset - tap * step;
            into->tap_rows[i * count + tap] = row + tap * state->tap_steps[axis];
        }
    }
    into->tap_count *= count;
}

static void make_box(const sl_job *job, const stretch *stretches, box *made) {
    const transpose_state *state = job->call->state;
    const sl_tensor *x = job->call->inputs[0];
    const sl_tensor *y = job->call->outputs[0];
    int64_t *lists = job->scratch;
    *made = (box){.x = *x,
                  .y = *y,
                  .tap_count = 1,
                  .tap_offsets = lists,
                  .tap_rows = lists + state->most_taps};
    made->tap_offsets[0] = made->tap_rows[0] = 0;
    made->x.dims[1] = made->y.dims[1] = 1;
    for (int axis = 0; axis < y->rank; axis += axis == 0 ? 2 : 1) {
        const stretch *along = &stretches[axis];
        made->x.dims[axis] = made->y.dims[axis] = along->results.count;
        made->x_offset += along->input * sl_tensor_stride_in(x, x->rank, axis);
        made->y_offset += along->results.first * sl_tensor_stride_in(y, y->rank, axis);
        made->y.strides[axis] *= along->results.count > 1 ? state->geometry.axes[axis].stride : 1;
        add_taps(state, axis, along, made);
    }
    if (made->tap_count == 0) { /* its results are the finish alone */
        made->x.rank = 0;
        made->x_offset = 0;
    }
}

/* The packed weights from an output channel that starts a panel. */
static const float *panels_at(const sl_job *job, int64_t channel) {
    const transpose_state *state = job->call->state;
    const sl_kernels *kernels = job->call->kernels;
    int64_t depth = state->taps * state->group_inputs;
    int64_t group = state->depthwise ? 0 : channel / state->group_outputs;
    int64_t column =
        channel - group * state->group_outputs - job->first_panel * kernels->panel_width;
    return (const float *)job->inputs[1] +
           (group * sl_panels_size(kernels, depth, state->group_outputs) + column * depth);
}

static float *gathering_place(const sl_job *job) {
    const transpose_state *state = job->call->state;
    return (float *)job->scratch + state->list_bytes / sizeof(float);
}

/* A panel of only the box's taps. Copying them takes about as long as three pixels' products. */
static const float *gather_taps(const sl_job *job, const box *pixels, const float *panel) {
    const transpose_state *state = job->call->state;
    const int64_t *rows = pixels->tap_rows;
    int64_t count = pixels->tap_count;
    int64_t size = state->group_inputs * job->call->kernels->panel_width;
    if (count == 0 || rows[count - 1] - rows[0] == count - 1) {
        return count == 0 ? panel : panel + rows[0] * size;
    }
    float *gathered = gathering_place(job);
    for (int64_t tap = 0; tap < count; tap++) {
        memcpy(gathered + tap * size, panel + rows[tap] * size, (size_t)size * sizeof(float));
    }
    return gathered;
}

static const float *weights_for(const sl_job *job, const box *pixels, int64_t channel) {
    const transpose_state *state = job->call->state;
    if (state->is_slim) {
        sl_slim_gather(job, (sl_slim_shape){state->taps, state->group_inputs}, pixels->tap_rows,
                       pixels->tap_count, gathering_place(job));
        return gathering_place(job);
    }
    const float *panels = panels_at(job, channel);
    return state->depthwise ? panels : gather_taps(job, pixels, panels);
}

static void convolve_box(const sl_job *job, const box *pixels, sl_range channels) {
    const transpose_state *state = job->call->state;
    const sl_kernels *kernels = job->call->kernels;
    void (*multiply)(const sl_gemm *) = state->is_slim ? kernels->slim_gemm : kernels->gemm;
    const float *panels = weights_for(job, pixels, channels.first);
    int64_t x_offset =
        pixels->x_offset + channels.first / state->group_outputs * state->group_inputs;
    const sl_tensor *tensors[] = {&pixels->y, &pixels->x};
    sl_region whole = sl_region_whole(&pixels->y);
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &whole, tensors, 2); more; more = sl_walk_next(&walk)) {
        int64_t offset = pixels->y_offset + walk.offset[0] + channels.first;
        const float *x = (const float *)job->inputs[0] + (x_offset + walk.offset[1]);
        float *y = (float *)job->outputs[0] + offset;
        sl_finish finish =
            sl_product_finish(job, state->bias, channels.first, offset, walk.step[0]);
        if (state->depthwise) {
            kernels->depthwise(&(sl_window){.pixels = walk.length,
                                            .channels = channels.count,
                                            .tap_count = pixels->tap_count,
                                            .x = x,
                                            .x_stride = walk.step[1],
                                            .tap_offsets = pixels->tap_offsets,
                                            .y = y,
                                            .y_stride = walk.step[0],
                                            .panels = panels,
                                            .panel_stride = state->taps * kernels->panel_width,
                                            .tap_rows = pixels->tap_rows,
                                            .finish = finish});
        } else {
            multiply(&(sl_gemm){.rows = walk.length,
                                .columns = channels.count,
                                .tap_count = pixels->tap_count,
                                .tap_depth = state->group_inputs,
                                .a = x,
                                .a_stride = walk.step[1],
                                .tap_offsets = pixels->tap_offsets,
                                .panels = panels,
                                .c = y,
                                .c_stride = walk.step[0],
                                .finish = finish});
        }
    }
}

static void convolve_channels(const sl_job *job, sl_range channels) {
    const transpose_state *state = job->call->state;
    const sl_region *region = &job->region;
    int last = state->geometry.rank - 1;
    stretch stretches[SL_MAX_WINDOW_RANK] = {0};
    for (int axis = 0; axis <= last; axis++) {
        int64_t start = region->start[axis];
        stretches[axis] = stretch_at(state, axis, start, start + region->count[axis]);
    }
    for (int moved = last; moved >= 2;) {
        box pixels;
        make_box(job, stretches, &pixels);
        convolve_box(job, &pixels, channels);
        for (moved = last; moved >= 2 && !next_stretch(job, moved, &stretches[moved]); moved--) {
        }
    }
}

/* A panel at a time, which stays in the cache while every box takes its own taps from it. */
static sl_status transpose_run(const sl_job *job) {
    const transpose_state *state = job->call->state;
    int64_t end = job->region.start[1] + job->region.count[1];
    unsigned before = sl_subnormals_flush();
    for (sl_range channels = {job->region.start[1], 0}; channels.first < end;
         channels.first += channels.count) {
        int64_t left_in_group = state->group_outputs - channels.first % state->group_outputs;
        int64_t most = sl_min(left_in_group, job->call->kernels->panel_width);
        channels.count = sl_min(end - channels.first, state->depthwise ? end : most);
        convolve_channels(job, channels);
    }
    sl_subnormals_restore(before);
    return SL_OK;
}

static void transpose_gradient(sl_backward *b) {
    const transpose_params *params = b->call->params;
    const transpose_state *state = b->call->state;
    sl_conv_transpose_gradient(b, &state->geometry, params->groups);
}

static const sl_op rows[] = {{
    .name = "ConvTranspose",
    .since = 1,
    .min_inputs = 2,
    .max_inputs = 3,
    .traits = SL_OP_FINISHES | SL_OP_CHANNELS | SL_OP_IN_FLOAT32,
    .params_size = sizeof(transpose_params),
    .state_size = sizeof(transpose_state),
    .parse = transpose_parse,
    .infer = transpose_infer,
    .layout = transpose_layout,
    .packing = transpose_packing,
    .arrange = sl_arrange_channels_last,
    .prepare = transpose_prepare,
    .footprint = transpose_footprint,
    .run = transpose_run,
    .gradient = transpose_gradient,
}};

SL_OP_FAMILY(conv_transpose, rows);
