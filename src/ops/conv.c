/* Convolution in one to three dimensions, channels-last. */
#include <inttypes.h>
#include <string.h>

#include "base/walk.h"
#include "ops/geometry.h"
#include "ops/product.h"
#include "ops/support.h"

typedef struct conv_params {
    sl_geometry_params geometry;
    int64_t groups;
} conv_params;

typedef enum conv_method {
    CONV_POINTWISE, /* a GEMM on the input where it lies */
    CONV_DEPTHWISE, /* the window kernel */
    CONV_BANDED     /* a GEMM on a padded copy of the input under each tile */
} conv_method;

typedef struct conv_state {
    sl_geometry geometry;
    conv_method method;
    int64_t taps;
    int64_t group_inputs, group_outputs; /* channels */
    size_t bias;                         /* an input, or 0 */

    /* Along such an axis the band holds each window's taps in turn, not a stretch of the input:
     * large strides and dilations would make that mostly gaps. */
    bool unfolds[SL_MAX_WINDOW_RANK];
    size_t list_bytes; /* the offsets of rows and taps, which lie before the band in scratch */
} conv_state;

static sl_status conv_parse(sl_attributes *attributes, void *params) {
    conv_params *conv = params;
    conv->groups = sl_attribute_int(attributes, "group", 1);
    if (conv->groups < 1) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"group\" is %" PRId64 "; it must be positive",
                       conv->groups);
    }
    return sl_geometry_parse(attributes, &conv->geometry);
}

static conv_method choose_method(const conv_state *state, int64_t groups) {
    if (state->group_inputs == 0) { /* every sum is empty, whatever the windows */
        return CONV_POINTWISE;
    }
    if (groups > 1) {
        bool depthwise = state->group_inputs == 1 && state->group_outputs == 1;
        return depthwise ? CONV_DEPTHWISE : CONV_BANDED;
    }
    for (int axis = 2; axis < state->geometry.rank; axis++) {
        const sl_slide *slide = &state->geometry.axes[axis];
        if (slide->kernel > 1 || slide->pad_before > 0 || slide->pad_after > 0) {
            return CONV_BANDED;
        }
    }
    return CONV_POINTWISE;
}

static sl_status conv_infer(sl_call *call) {
    const conv_params *params = call->params;
    conv_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    const sl_tensor *w = call->inputs[1];
    const sl_tensor *bias = sl_input_of(call, 2);
    SL_TRY(sl_require_float32(call));
    SL_TRY(sl_geometry_infer(&params->geometry, x, w, &state->geometry, call->outputs[0]));
    if (x->dims[1] % params->groups != 0 || x->dims[1] / params->groups != w->dims[1] ||
        w->dims[0] % params->groups != 0) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "the channels of input %s and weights %s do not match with group %" PRId64,
                       sl_tensor_text(x).text, sl_tensor_text(w).text, params->groups);
    }
    if (bias && (bias->rank != 1 || bias->dims[0] != w->dims[0])) {
        return sl_fail(SL_CODE_ARGUMENT, "the bias is %s; it must list %" PRId64 " channels",
                       sl_tensor_text(bias).text, w->dims[0]);
    }
    call->outputs[0]->dims[1] = w->dims[0];
    state->taps = sl_tensor_span(w, 2, w->rank);
    state->group_inputs = w->dims[1];
    state->group_outputs = w->dims[0] / params->groups;
    state->method = choose_method(state, params->groups);
    return SL_OK;
}

static sl_layout conv_layout(const sl_call *call, size_t input) {
    const conv_state *state = call->state;
    if (input == 0) {
        return state->method == CONV_BANDED ? SL_LAYOUT_ANY : SL_LAYOUT_CHANNELS_LAST;
    }
    return input == 1 ? SL_LAYOUT_PANELS : SL_LAYOUT_DENSE;
}

static void add_axis(sl_tensor *view, int64_t size, int64_t stride) {
    view->dims[view->rank] = size;
    view->strides[view->rank++] = stride;
}

static void conv_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const conv_params *params = call->params;
    const conv_state *state = call->state;
    const sl_tensor *w = call->inputs[input];
    bool batched = params->groups > 1 && state->method != CONV_DEPTHWISE;
    *packing = (sl_packing){.view = *w, .batch_rank = batched, .output_axis = 1, .batch_axis = 1};
    sl_tensor *view = &packing->view;
    view->rank = 0;
    if (batched) {
        add_axis(view, params->groups, state->group_outputs * w->strides[0]);
    }
    for (int axis = 2; axis < w->rank; axis++) {
        add_axis(view, w->dims[axis], w->strides[axis]);
    }
    if (state->method != CONV_DEPTHWISE) {
        add_axis(view, w->dims[1], w->strides[1]);
    }
    add_axis(view, batched ? state->group_outputs : w->dims[0], w->strides[0]);
}

static int64_t band_length(const sl_slide *slide, int64_t results, bool unfolds) {
    return unfolds ? results * slide->kernel
                   : (results - 1) * slide->stride + (slide->kernel - 1) * slide->dilation + 1;
}

/* About how much of the input one more result brings into a tile. */
static int64_t elements_per_result(const conv_state *state) {
    int64_t elements = state->group_inputs;
    for (int axis = 2; axis < state->geometry.rank; axis++) {
        const sl_slide *slide = &state->geometry.axes[axis];
        elements *= slide->dilation > 1 ? slide->kernel : sl_min(slide->kernel, slide->stride);
    }
    return elements;
}

/* A band is never larger than the tile's rows times the depth, and the cuts bound the rows. */
static void size_scratch(conv_state *state, sl_work *work) {
    bool banded = state->method == CONV_BANDED;
    size_t offsets = (size_t)(sl_product_tile_rows(work, 1) + (banded ? state->taps : 0));
    state->list_bytes = sl_round_up(offsets * sizeof(int64_t), SL_CACHE_LINE);
    int64_t band = banded ? state->group_inputs : 0;
    for (int axis = 0; axis < state->geometry.rank; axis++) {
        const sl_slide *slide = &state->geometry.axes[axis];
        if (axis != 1) {
            int64_t results = sl_work_extent(work, axis);
            state->unfolds[axis] =
                band_length(slide, results, true) < band_length(slide, results, false);
            band *= band_length(slide, results, state->unfolds[axis]);
        }
    }
    work->scratch_bytes = state->list_bytes + (size_t)band * sizeof(float);
}

static sl_status conv_prepare(sl_call *call, sl_work *work) {
    const conv_params *params = call->params;
    conv_state *state = call->state;
    state->bias = sl_input_of(call, 2) ? 2 : call->fused.bias;
    int64_t count = sl_tensor_count(call->outputs[0]);
    work->flops = 2 * (double)count * (double)(state->taps * state->group_inputs);
    if (state->method == CONV_DEPTHWISE) {
        sl_windows_prepare(&state->geometry, call->kernels, work);
        return SL_OK;
    }
    int64_t weights = sl_tensor_count(call->inputs[1]);
    int64_t width = call->kernels->panel_width;
    work->cost = work->flops + SL_COST_PER_ELEMENT * (double)(count + weights);
    bool whole_panels = params->groups == 1 || state->group_outputs % width == 0;
    sl_product product = {
        .column_axis = 1,
        .column_grain = whole_panels ? width : state->group_outputs,
        .row_elements = elements_per_result(state),
        .heavy_weights = weights > sl_tensor_count(call->inputs[0]) + count,
        .copies_input = state->method == CONV_BANDED,
    };
    sl_product_cut(&product, work);
    size_scratch(state, work);
    return SL_OK;
}

static sl_range groups_under(const conv_state *state, const sl_region *region) {
    int64_t first = region->start[1] / state->group_outputs;
    int64_t end = sl_divide_up(region->start[1] + region->count[1], state->group_outputs);
    return (sl_range){first, end - first};
}

static void conv_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed) {
    const conv_state *state = call->state;
    if (input == 0) {
        sl_range groups = groups_under(state, region);
        sl_geometry_footprint(&state->geometry, region, needed);
        needed->start[1] = groups.first * state->group_inputs;
        needed->count[1] = groups.count * state->group_inputs;
    } else if (!sl_footprint_fused(call, input, region, needed)) {
        needed->start[0] = region->start[1];
        needed->count[0] = region->count[1];
    }
}

/* The packed weights from an output channel that starts a panel. */
static const float *panels_at(const sl_job *job, int64_t channel) {
    const conv_state *state = job->call->state;
    const sl_kernels *kernels = job->call->kernels;
    int64_t depth = state->taps * state->group_inputs;
    int64_t group = state->method == CONV_DEPTHWISE ? 0 : channel / state->group_outputs;
    int64_t column =
        channel - group * state->group_outputs - job->first_panel * kernels->panel_width;
    return (const float *)job->inputs[1] +
           (group * sl_panels_size(kernels, depth, state->group_outputs) + column * depth);
}

static void convolve_depthwise(const sl_job *job, sl_window_run *run) {
    const conv_state *state = job->call->state;
    sl_window *window = &run->window;
    int64_t channel = job->region.start[1];
    window->panels = panels_at(job, channel);
    window->panel_stride = state->taps * job->call->kernels->panel_width;
    window->finish = sl_product_finish(job, state->bias, channel, run->y_offset, window->y_stride);
    job->call->kernels->depthwise(window);
}

/* Lists, in row-major order, the offsets of a box's points. Returns how many there are. */
static int64_t list_offsets(int64_t *offsets, const int64_t *counts, const int64_t *steps,
                            int rank) {
    int64_t listed = 1;
    offsets[0] = 0;
    for (int axis = rank - 1; axis >= 0; axis--) {
        int64_t total = listed * counts[axis];
        for (int64_t i = listed; i < total; i++) {
            offsets[i] = offsets[i - listed] + steps[axis];
        }
        listed = total;
    }
    return listed;
}

static sl_region pixels_of(const sl_region *region) {
    sl_region pixels = *region;
    pixels.start[1] = 0;
    pixels.count[1] = 1;
    return pixels;
}

/* Computes some channels of the job's pixels. `gemm` describes A, with an offset for each pixel. */
static void multiply(const sl_job *job, sl_gemm gemm, sl_range channels) {
    const conv_state *state = job->call->state;
    const sl_tensor *y = job->call->outputs[0];
    sl_region pixels = pixels_of(&job->region);
    gemm.columns = channels.count;
    gemm.panels = panels_at(job, channels.first);
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &pixels, &y, 1); more; more = sl_walk_next(&walk)) {
        int64_t offset = walk.offset[0] + channels.first;
        gemm.rows = walk.length;
        gemm.c = (float *)job->outputs[0] + offset;
        gemm.c_stride = walk.step[0];
        gemm.finish = sl_product_finish(job, state->bias, channels.first, offset, gemm.c_stride);
        job->call->kernels->gemm(&gemm);
        gemm.row_offsets += walk.length;
    }
}

static void convolve_pointwise(const sl_job *job) {
    const conv_state *state = job->call->state;
    const sl_tensor *x = job->call->inputs[0];
    sl_region pixels = pixels_of(&job->region);
    int64_t steps[SL_MAX_RANK] = {0};
    int64_t first = 0;
    for (int axis = 0; state->group_inputs > 0 && axis < x->rank; axis++) {
        const sl_slide *slide = &state->geometry.axes[axis];
        steps[axis] = sl_min(slide->stride, slide->input) * sl_tensor_stride_in(x, x->rank, axis);
        first += pixels.start[axis] * steps[axis];
    }
    list_offsets(job->scratch, pixels.count, steps, x->rank);
    sl_gemm gemm = {.tap_count = 1,
                    .tap_depth = state->group_inputs,
                    .a = (const float *)job->inputs[0] + first,
                    .row_offsets = job->scratch};
    multiply(job, gemm, (sl_range){job->region.start[1], job->region.count[1]});
}

/* One group's channels of the input under a tile, channels-last, with zeros for the padding. */
typedef struct band {
    sl_tensor tensor;
    float *data;
    bool cleared; /* the padding is in the same places for every group */
} band;

/* Copies what lies inside the input of one tap of the unfolded axes, and all of the others. */
static void copy_piece(const sl_job *job, band *into, int64_t group, const int64_t *tap) {
    const conv_state *state = job->call->state;
    const sl_tensor *x = job->call->inputs[0];
    sl_tensor to = into->tensor;
    sl_tensor from = *x;
    int64_t to_offset = 0;
    int64_t from_offset = group * state->group_inputs * sl_tensor_stride_in(x, x->rank, 1);
    from.dims[1] = state->group_inputs;
    for (int axis = 0; axis < x->rank; axis += axis == 0 ? 2 : 1) {
        const sl_slide *slide = &state->geometry.axes[axis];
        bool unfolds = state->unfolds[axis];
        int64_t step = unfolds ? slide->stride : 1;
        int64_t count = unfolds ? job->region.count[axis] : to.dims[axis];
        int64_t origin = job->region.start[axis] * slide->stride + tap[axis] * slide->dilation -
                         slide->pad_before;
        sl_range inside = sl_range_inside(origin, step, count, slide->input);
        if (inside.count == 0) {
            return;
        }
        int64_t x_stride = sl_tensor_stride_in(x, x->rank, axis);
        to_offset += tap[axis] * to.strides[axis];
        to.strides[axis] *= unfolds ? slide->kernel : 1;
        to_offset += inside.first * to.strides[axis];
        from_offset += (origin + inside.first * step) * x_stride;
        from.strides[axis] = sl_min(step, slide->input) * x_stride;
        to.dims[axis] = from.dims[axis] = inside.count;
    }
    sl_region whole = sl_region_whole(&to);
    sl_copy_region(job->call->kernels, &whole, &to, into->data + to_offset, &from,
                   (const float *)job->inputs[0] + from_offset);
}

static bool reaches_padding(const sl_geometry *geometry, const sl_region *region) {
    sl_region inside;
    sl_geometry_footprint(geometry, region, &inside);
    for (int axis = 2; axis < geometry->rank; axis++) {
        if (inside.count[axis] < band_length(&geometry->axes[axis], region->count[axis], false)) {
            return true;
        }
    }
    return false;
}

static void fill_band(const sl_job *job, band *into, int64_t group) {
    const conv_state *state = job->call->state;
    if (!into->cleared && reaches_padding(&state->geometry, &job->region)) {
        memset(into->data, 0, sl_tensor_bytes(&into->tensor));
    }
    into->cleared = true;
    int64_t tap[SL_MAX_WINDOW_RANK] = {0};
    int64_t pieces[SL_MAX_WINDOW_RANK] = {0};
    for (int axis = 0; axis < state->geometry.rank; axis++) {
        pieces[axis] = state->unfolds[axis] ? state->geometry.axes[axis].kernel : 1;
    }
    do {
        copy_piece(job, into, group, tap);
    } while (sl_next_index(tap, pieces, state->geometry.rank));
}

/* Describes the band as a GEMM's A, with its lists in scratch. */
static sl_gemm address_band(const sl_job *job, const band *from) {
    const conv_state *state = job->call->state;
    int last = state->geometry.rank - 1;
    int64_t result_steps[SL_MAX_WINDOW_RANK] = {0};
    int64_t tap_steps[SL_MAX_WINDOW_RANK] = {0};
    int64_t taps[SL_MAX_WINDOW_RANK] = {0};
    for (int axis = 0; axis <= last; axis++) {
        const sl_slide *slide = &state->geometry.axes[axis];
        bool unfolds = state->unfolds[axis];
        int64_t stride = from->tensor.strides[axis];
        int64_t step = unfolds ? slide->kernel : slide->stride;
        result_steps[axis] = job->region.count[axis] > 1 ? step * stride : 0;
        tap_steps[axis] = (unfolds ? 1 : slide->dilation) * stride;
        taps[axis] = slide->kernel;
    }
    sl_gemm gemm = {.tap_depth = state->group_inputs, .a = from->data};
    if (tap_steps[last] == gemm.tap_depth) { /* a row of the kernel is one run */
        gemm.tap_depth *= taps[last];
        taps[last] = 1;
    }
    sl_region pixels = pixels_of(&job->region);
    int64_t *row_offsets = job->scratch;
    int64_t *tap_offsets =
        row_offsets + list_offsets(row_offsets, pixels.count, result_steps, last + 1);
    gemm.row_offsets = row_offsets;
    gemm.tap_offsets = tap_offsets;
    gemm.tap_count = list_offsets(tap_offsets, taps, tap_steps, last + 1);
    return gemm;
}

static void convolve_banded(const sl_job *job) {
    const conv_state *state = job->call->state;
    const sl_region *region = &job->region;
    band padded = {.tensor = *job->call->inputs[0],
                   .data = (float *)job->scratch + state->list_bytes / sizeof(float)};
    for (int axis = 0; axis < state->geometry.rank; axis++) {
        padded.tensor.dims[axis] =
            band_length(&state->geometry.axes[axis], region->count[axis], state->unfolds[axis]);
    }
    padded.tensor.dims[1] = state->group_inputs;
    sl_tensor_set_channels_last(&padded.tensor);
    sl_gemm gemm = address_band(job, &padded);

    sl_range groups = groups_under(state, region);
    for (int64_t group = groups.first; group < groups.first + groups.count; group++) {
        int64_t first = sl_max(group * state->group_outputs, region->start[1]);
        int64_t end =
            sl_min((group + 1) * state->group_outputs, region->start[1] + region->count[1]);
        fill_band(job, &padded, group);
        multiply(job, gemm, (sl_range){first, end - first});
    }
}

static sl_status conv_run(const sl_job *job) {
    const conv_state *state = job->call->state;
    switch (state->method) {
    case CONV_POINTWISE: convolve_pointwise(job); break;
    case CONV_DEPTHWISE: sl_windows_visit(&state->geometry, job, convolve_depthwise); break;
    case CONV_BANDED: convolve_banded(job); break;
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "Conv",
    .since = 1,
    .min_inputs = 2,
    .max_inputs = 3,
    .traits = SL_OP_FINISHES | SL_OP_CHANNELS,
    .params_size = sizeof(conv_params),
    .state_size = sizeof(conv_state),
    .parse = conv_parse,
    .infer = conv_infer,
    .layout = conv_layout,
    .packing = conv_packing,
    .arrange = sl_arrange_channels_last,
    .prepare = conv_prepare,
    .footprint = conv_footprint,
    .run = conv_run,
}};

SL_OP_FAMILY(conv, rows);
