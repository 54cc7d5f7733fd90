/* Shapes, cuts and bands of convolutions in one to three dimensions, channels-last. */
#include "ops/convolution/convolution.h"

#include <inttypes.h>
#include <string.h>

#include "ops/product/product.h"
#include "ops/support.h"

sl_status sl_conv_parse(sl_attributes *attributes, void *params) {
    sl_conv_params *conv = params;
    conv->groups = sl_attribute_int(attributes, "group", 1);
    if (conv->groups < 1) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"group\" is %" PRId64 "; it must be positive",
                       conv->groups);
    }
    return sl_geometry_parse(attributes, &conv->geometry);
}

sl_status sl_conv_infer(sl_call *call, const sl_tensor *weights, const sl_tensor *bias) {
    const sl_conv_params *params = call->params;
    sl_conv *conv = call->state;
    const sl_tensor *x = call->inputs[0];
    SL_TRY(sl_geometry_infer(&params->geometry, x, weights, &conv->geometry, call->outputs[0]));
    if (x->dims[1] % params->groups != 0 || x->dims[1] / params->groups != weights->dims[1] ||
        weights->dims[0] % params->groups != 0) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "the channels of input %s and weights %s do not match with group %" PRId64,
                       sl_tensor_text(x).text, sl_tensor_text(weights).text, params->groups);
    }
    if (bias && (bias->rank != 1 || bias->dims[0] != weights->dims[0])) {
        return sl_fail(SL_CODE_ARGUMENT, "the bias is %s; it must list %" PRId64 " channels",
                       sl_tensor_text(bias).text, weights->dims[0]);
    }
    call->outputs[0]->dims[1] = weights->dims[0];
    conv->taps = sl_tensor_span(weights, 2, weights->rank);
    conv->group_inputs = weights->dims[1];
    conv->group_outputs = weights->dims[0] / params->groups;
    conv->groups = params->groups;
    return SL_OK;
}

static void add_axis(sl_tensor *view, int64_t size, int64_t stride) {
    view->dims[view->rank] = size;
    view->strides[view->rank++] = stride;
}

sl_packing sl_conv_packing(const sl_conv *conv, const sl_tensor *weights, bool abreast) {
    bool batched = conv->groups > 1 && !abreast;
    sl_packing packing = {
        .view = *weights, .batch_rank = batched, .output_axis = 1, .batch_axis = 1};
    sl_tensor *view = &packing.view;
    view->rank = 0;
    if (batched) {
        add_axis(view, conv->groups, conv->group_outputs * weights->strides[0]);
    }
    for (int axis = 2; axis < weights->rank; axis++) {
        add_axis(view, weights->dims[axis], weights->strides[axis]);
    }
    if (!abreast || conv->group_inputs > 1) {
        add_axis(view, weights->dims[1], weights->strides[1]);
    }
    add_axis(view, batched ? conv->group_outputs : weights->dims[0], weights->strides[0]);
    return packing;
}

/* About how much of the input one more result brings into a tile. */
static int64_t elements_per_result(const sl_conv *conv) {
    int64_t elements = conv->group_inputs;
    for (int axis = 2; axis < conv->geometry.rank; axis++) {
        const sl_slide *slide = &conv->geometry.axes[axis];
        elements *= slide->dilation > 1 ? slide->kernel : sl_min(slide->kernel, slide->stride);
    }
    return elements;
}

void sl_conv_cut(const sl_call *call, const sl_tensor *weights, sl_conv_method method,
                 sl_work *work) {
    const sl_conv *conv = call->state;
    int64_t count = sl_tensor_count(call->outputs[0]);
    int64_t width = call->kernels->panel_width;
    work->cost = work->flops + SL_COST_PER_ELEMENT * (double)(count + sl_tensor_count(weights));
    bool depthwise = method == SL_CONV_DEPTHWISE; /* a panel of channels at a time */
    bool whole_panels = conv->groups == 1 || depthwise || conv->group_outputs % width == 0;
    sl_product product = {
        .column_axis = 1,
        .column_grain = whole_panels ? width : conv->group_outputs,
        .row_elements = elements_per_result(conv) * (depthwise ? width : 1),
        .heavy_weights = sl_tensor_count(weights) > sl_tensor_count(call->inputs[0]) + count,
        .copies_input = method != SL_CONV_POINTWISE && method != SL_CONV_CLIPPED,
    };
    sl_product_cut(&product, work);
}

int64_t sl_conv_panels_at(const sl_job *job, int64_t channel, int64_t rows, bool abreast) {
    const sl_conv *conv = job->call->state;
    const sl_kernels *kernels = job->call->kernels;
    int64_t group = abreast ? 0 : channel / conv->group_outputs;
    int64_t column =
        channel - group * conv->group_outputs - job->first_panel * kernels->panel_width;
    return group * sl_panels_size(kernels, rows, conv->group_outputs) + column * rows;
}

sl_range sl_conv_groups_under(const sl_conv *conv, const sl_region *region) {
    int64_t first = region->start[1] / conv->group_outputs;
    int64_t end = sl_divide_up(region->start[1] + region->count[1], conv->group_outputs);
    return (sl_range){first, end - first};
}

sl_range sl_conv_channels_in(const sl_conv *conv, const sl_region *region, int64_t group) {
    int64_t first = sl_max(group * conv->group_outputs, region->start[1]);
    int64_t end = sl_min((group + 1) * conv->group_outputs, region->start[1] + region->count[1]);
    return (sl_range){first, end - first};
}

void sl_conv_image_footprint(const sl_conv *conv, const sl_region *region, sl_region *needed) {
    sl_range groups = sl_conv_groups_under(conv, region);
    sl_geometry_footprint(&conv->geometry, region, needed);
    needed->start[1] = groups.first * conv->group_inputs;
    needed->count[1] = groups.count * conv->group_inputs;
}

int64_t sl_list_offsets(int64_t *offsets, const int64_t *counts, const int64_t *steps, int rank) {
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

sl_region sl_conv_pixels(const sl_region *region) {
    sl_region pixels = *region;
    pixels.start[1] = 0;
    pixels.count[1] = 1;
    return pixels;
}

static int64_t band_length(const sl_slide *slide, int64_t results, bool unfolds) {
    return unfolds ? results * slide->kernel
                   : (results - 1) * slide->stride + (slide->kernel - 1) * slide->dilation + 1;
}

int64_t sl_band_plan(sl_conv *conv, const sl_work *work) {
    int64_t pixels = 1;
    for (int axis = 0; axis < conv->geometry.rank; axis++) {
        const sl_slide *slide = &conv->geometry.axes[axis];
        if (axis != 1) {
            int64_t results = sl_work_extent(work, axis);
            conv->unfolds[axis] =
                band_length(slide, results, true) < band_length(slide, results, false);
            pixels *= band_length(slide, results, conv->unfolds[axis]);
        }
    }
    return pixels;
}

sl_band sl_band_make(const sl_job *job, int64_t channels, void *data) {
    const sl_conv *conv = job->call->state;
    sl_band band = {.tensor = *job->call->inputs[0], .data = data};
    for (int axis = 0; axis < conv->geometry.rank; axis++) {
        band.tensor.dims[axis] =
            band_length(&conv->geometry.axes[axis], job->region.count[axis], conv->unfolds[axis]);
    }
    band.tensor.dims[1] = channels;
    sl_tensor_set_channels_last(&band.tensor);
    return band;
}

/* Copies what lies inside the input of one tap of the unfolded axes, and all of the others. */
static void copy_piece(const sl_job *job, const sl_band *into, sl_range channels,
                       const int64_t *tap) {
    const sl_conv *conv = job->call->state;
    const sl_tensor *x = job->call->inputs[0];
    sl_tensor to = into->tensor;
    sl_tensor from = *x;
    int64_t to_offset = 0;
    int64_t from_offset = channels.first * sl_tensor_stride_in(x, x->rank, 1);
    to.dims[1] = from.dims[1] = channels.count;
    for (int axis = 0; axis < x->rank; axis += axis == 0 ? 2 : 1) {
        const sl_slide *slide = &conv->geometry.axes[axis];
        bool unfolds = conv->unfolds[axis];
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
    int64_t size = (int64_t)sl_dtype_bytes(x->dtype);
    sl_region whole = sl_region_whole(&to);
    sl_copy_region(job->call->kernels, &whole, &to, (char *)into->data + to_offset * size, &from,
                   (const char *)job->inputs[0] + from_offset * size);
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

void sl_band_fill(const sl_job *job, sl_band *band, sl_range channels) {
    const sl_conv *conv = job->call->state;
    bool has_gaps = channels.count < band->tensor.dims[1];
    if (!band->cleared && (has_gaps || reaches_padding(&conv->geometry, &job->region))) {
        memset(band->data, band->padding, sl_tensor_bytes(&band->tensor));
    }
    band->cleared = true;
    int64_t tap[SL_MAX_WINDOW_RANK] = {0};
    int64_t pieces[SL_MAX_WINDOW_RANK] = {0};
    for (int axis = 0; axis < conv->geometry.rank; axis++) {
        pieces[axis] = conv->unfolds[axis] ? conv->geometry.axes[axis].kernel : 1;
    }
    do {
        copy_piece(job, band, channels, tap);
    } while (sl_next_index(tap, pieces, conv->geometry.rank));
}

sl_band_steps sl_band_measure(const sl_job *job, const sl_tensor *band) {
    const sl_conv *conv = job->call->state;
    sl_band_steps steps = {0};
    for (int axis = 0; axis < conv->geometry.rank; axis++) {
        const sl_slide *slide = &conv->geometry.axes[axis];
        bool unfolds = conv->unfolds[axis];
        int64_t step = unfolds ? slide->kernel : slide->stride;
        steps.results[axis] = job->region.count[axis] > 1 ? step * band->strides[axis] : 0;
        steps.taps[axis] = (unfolds ? 1 : slide->dilation) * band->strides[axis];
        steps.tap_counts[axis] = slide->kernel;
    }
    return steps;
}

sl_gemm sl_band_address(const sl_job *job, const sl_tensor *band, int64_t *lists) {
    int last = band->rank - 1;
    sl_band_steps steps = sl_band_measure(job, band);
    sl_gemm gemm = {.tap_depth = band->dims[1], .row_offsets = lists};
    if (steps.taps[last] == gemm.tap_depth) { /* a row of the kernel is one run */
        gemm.tap_depth *= steps.tap_counts[last];
        steps.tap_counts[last] = 1;
    }
    sl_region pixels = sl_conv_pixels(&job->region);
    int64_t *tap_offsets = lists + sl_list_offsets(lists, pixels.count, steps.results, band->rank);
    gemm.tap_offsets = tap_offsets;
    gemm.tap_count = sl_list_offsets(tap_offsets, steps.tap_counts, steps.taps, band->rank);
    return gemm;
}
