/* Checks window attributes, sizes outputs, and walks windows clipped to their input. */
#include "ops/convolution/geometry.h"

#include <inttypes.h>

/* A few such lengths can be added without overflow. */
#define LONGEST_WINDOW ((int64_t)1 << 60)

/* A tile's output, sized so that it and its input are still in L2 for fused operators. */
enum {
    TILE_ELEMENTS = 48 * 1024,
    LONGEST_RUN = 1 << 24 /* taps of one call of a kernel, during which a run cannot stop */
};

static sl_status read_list(sl_attributes *attributes, const char *name, int64_t least,
                           sl_ints *list) {
    *list = sl_attribute_ints(attributes, name);
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i] < least || list->items[i] > SL_MAX_ELEMENTS) {
            return sl_fail(SL_CODE_FORMAT,
                           "attribute \"%s\" holds %" PRId64 "; it must be from %" PRId64
                           " to 2^40",
                           name, list->items[i], least);
        }
    }
    return SL_OK;
}

sl_status sl_geometry_parse(sl_attributes *attributes, sl_geometry_params *params) {
    static const char *const modes[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
    params->auto_pad = (sl_auto_pad)sl_attribute_choice(attributes, "auto_pad", modes);
    SL_TRY(read_list(attributes, "kernel_shape", 1, &params->kernel_shape));
    SL_TRY(read_list(attributes, "strides", 1, &params->strides));
    SL_TRY(read_list(attributes, "dilations", 1, &params->dilations));
    SL_TRY(read_list(attributes, "pads", 0, &params->pads));
    if (params->transposed) {
        SL_TRY(read_list(attributes, "output_padding", 0, &params->output_padding));
        SL_TRY(read_list(attributes, "output_shape", 0, &params->output_shape));
    }
    for (size_t i = 0; params->auto_pad != SL_PAD_EXPLICIT && i < params->pads.count; i++) {
        if (params->pads.items[i] != 0) {
            return sl_fail(SL_CODE_FORMAT, "attributes \"pads\" and \"auto_pad\" are both set");
        }
    }
    return SL_OK;
}

static sl_status check_length(const char *name, sl_ints list, int wanted, const sl_tensor *x) {
    if (list.count != 0 && list.count != (size_t)wanted) {
        return sl_fail(SL_CODE_ARGUMENT, "attribute \"%s\" has %zu values; %s needs %d", name,
                       list.count, sl_tensor_text(x).text, wanted);
    }
    return SL_OK;
}

static sl_status check_ranks(const sl_geometry_params *params, const sl_tensor *x,
                             const sl_tensor *weights) {
    if (x->rank < 3 || x->rank > SL_MAX_WINDOW_RANK) {
        return sl_fail(x->rank < 3 ? SL_CODE_ARGUMENT : SL_CODE_UNSUPPORTED,
                       "the input is %s; it needs a batch, channels and 1 to 3 spatial axes",
                       sl_tensor_text(x).text);
    }
    if (weights && weights->rank != x->rank) {
        return sl_fail(SL_CODE_ARGUMENT, "the weights are %s; they need the rank of the input, %s",
                       sl_tensor_text(weights).text, sl_tensor_text(x).text);
    }
    SL_TRY(check_length("kernel_shape", params->kernel_shape, x->rank - 2, x));
    SL_TRY(check_length("strides", params->strides, x->rank - 2, x));
    SL_TRY(check_length("dilations", params->dilations, x->rank - 2, x));
    SL_TRY(check_length("output_padding", params->output_padding, x->rank - 2, x));
    SL_TRY(check_length("output_shape", params->output_shape, x->rank - 2, x));
    return check_length("pads", params->pads, 2 * (x->rank - 2), x);
}

static int64_t item_or(sl_ints list, int index, int64_t absent) {
    return list.count ? list.items[index] : absent;
}

/* Sets `output`, and the padding if it is automatic. */
static sl_status fit_windows(const sl_geometry_params *params, sl_slide *slide) {
    int64_t reach = 0;
    if (!sl_checked_multiply(slide->kernel - 1, slide->dilation, &reach) ||
        reach >= LONGEST_WINDOW) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the dilated window is past the limit of 2^60");
    }
    int64_t length = reach + 1;
    if (params->auto_pad == SL_PAD_SAME_UPPER || params->auto_pad == SL_PAD_SAME_LOWER) {
        slide->output = sl_divide_up(slide->input, slide->stride);
        int64_t total = sl_max((slide->output - 1) * slide->stride + length - slide->input, 0);
        slide->pad_before = (total + (params->auto_pad == SL_PAD_SAME_LOWER)) / 2;
        slide->pad_after = total - slide->pad_before;
        return SL_OK;
    }
    int64_t padded = slide->pad_before + slide->input + slide->pad_after;
    int64_t room = padded - length + (params->ceil_mode ? slide->stride - 1 : 0);
    if (room < 0 && slide->input > 0) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "a window of %" PRId64 " does not fit in a padded input of %" PRId64, length,
                       padded);
    }
    slide->output = room < 0 ? 0 : room / slide->stride + 1;
    if (params->ceil_mode &&
        (slide->output - 1) * slide->stride >= slide->pad_before + slide->input) {
        slide->output--; /* the last window would start in the padding after the input */
    }
    return SL_OK;
}

/* The same for a transposed convolution. Padding is cut from the output and is never negative: an
 * `output_shape` beyond the windows' reach adds positions at the end. */
static sl_status spread_windows(const sl_geometry_params *params, int spatial, sl_slide *slide) {
    int64_t reach = 0;
    int64_t strides = 0;
    if (!sl_checked_multiply(slide->kernel - 1, slide->dilation, &reach) ||
        !sl_checked_multiply(slide->input, slide->stride, &strides) ||
        sl_max(reach, strides) >= LONGEST_WINDOW) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the windows reach past the limit of 2^60");
    }
    int64_t full =
        strides - slide->stride + reach + 1 + item_or(params->output_padding, spatial, 0);
    if (params->output_shape.count || params->auto_pad == SL_PAD_SAME_UPPER ||
        params->auto_pad == SL_PAD_SAME_LOWER) {
        slide->output = item_or(params->output_shape, spatial, sl_clamp(full, 0, strides));
        int64_t total = sl_max(full - slide->output, 0);
        slide->pad_before = (total + (params->auto_pad != SL_PAD_SAME_UPPER)) / 2;
        slide->pad_after = total - slide->pad_before;
        return SL_OK;
    }
    slide->output = full - slide->pad_before - slide->pad_after;
    if (slide->output < 0) {
        return sl_fail(SL_CODE_ARGUMENT, "the padding leaves an output of length %" PRId64,
                       slide->output);
    }
    return SL_OK;
}

sl_status sl_geometry_infer(const sl_geometry_params *params, const sl_tensor *x,
                            const sl_tensor *weights, sl_geometry *geometry, sl_tensor *y) {
    SL_TRY(check_ranks(params, x, weights));
    *y = *x;
    geometry->rank = x->rank;
    geometry->window_inputs = geometry->window_outputs = 1;
    for (int axis = 0; axis < x->rank; axis++) {
        sl_slide *slide = &geometry->axes[axis];
        int64_t size = x->dims[axis];
        *slide = (sl_slide){.input = size, .output = size, .kernel = 1, .stride = 1, .dilation = 1};
        int spatial = axis - 2;
        if (spatial < 0) {
            continue;
        }
        slide->kernel = item_or(params->kernel_shape, spatial, weights ? weights->dims[axis] : 1);
        if (weights && (slide->kernel != weights->dims[axis] || slide->kernel == 0)) {
            return sl_fail(SL_CODE_ARGUMENT, "the weights are %s, %s", sl_tensor_text(weights).text,
                           slide->kernel ? "which \"kernel_shape\" contradicts"
                                         : "an empty kernel");
        }
        slide->stride = item_or(params->strides, spatial, 1);
        slide->dilation = slide->kernel > 1 ? item_or(params->dilations, spatial, 1) : 1;
        slide->pad_before = item_or(params->pads, spatial, 0);
        slide->pad_after = item_or(params->pads, spatial + x->rank - 2, 0);
        SL_TRY(sl_status_within(params->transposed ? spread_windows(params, spatial, slide)
                                                   : fit_windows(params, slide),
                                "axis %d", axis));
        y->dims[axis] = slide->output;
    }
    return SL_OK;
}

void sl_geometry_footprint(const sl_geometry *geometry, const sl_region *region,
                           sl_region *needed) {
    for (int axis = 0; axis < geometry->rank; axis++) {
        const sl_slide *slide = &geometry->axes[axis];
        int64_t first = region->start[axis] * slide->stride - slide->pad_before;
        int64_t last = first + (region->count[axis] - 1) * slide->stride +
                       (slide->kernel - 1) * slide->dilation;
        needed->start[axis] = sl_clamp(first, 0, slide->input);
        needed->count[axis] = sl_clamp(last + 1, 0, slide->input) - needed->start[axis];
    }
}

sl_range sl_range_inside(int64_t origin, int64_t step, int64_t count, int64_t size) {
    if (origin >= 0 && origin + (count - 1) * step < size) { /* usual, and saves two divisions */
        return (sl_range){0, count};
    }
    int64_t first = origin < 0 ? sl_divide_up(-origin, step) : 0;
    int64_t end = origin < size ? sl_min(sl_divide_up(size - origin, step), count) : 0;
    return first < end ? (sl_range){first, end - first} : (sl_range){0, 0};
}

bool sl_next_index(int64_t *index, const int64_t *counts, int rank) {
    for (int axis = rank - 1; axis >= 0; axis--) {
        if (++index[axis] < counts[axis]) {
            return true;
        }
        index[axis] = 0;
    }
    return false;
}

void sl_arrange_channels_last(sl_call *call) {
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) {
            sl_tensor_set_channels_last(call->outputs[i]);
        }
    }
}

int64_t sl_geometry_most_taps(const sl_geometry *geometry) {
    int64_t taps = 1;
    for (int axis = 2; axis < geometry->rank; axis++) {
        taps *= sl_clamp(geometry->axes[axis].input, 1, geometry->axes[axis].kernel);
    }
    return taps;
}

void sl_windows_prepare(const sl_geometry *geometry, const sl_kernels *kernels, sl_work *work) {
    int64_t taps = sl_geometry_most_taps(geometry);
    int last = geometry->rank - 1;
    /* A tap is a load from L1, which costs a fraction of a trip through the cache. */
    double loads = (double)taps * (double)geometry->window_inputs;
    work->cost = SL_COST_PER_ELEMENT * (1 + loads / 4) * (double)sl_tensor_count(work->output);
    work->scratch_bytes = 2 * (size_t)taps * sizeof(int64_t);
    sl_work_divide(work, 0, 1);
    for (int axis = 2; axis <= last; axis++) {
        if (axis < last || sl_work_tile_count(work) < work->threads) {
            sl_work_divide(work, axis, 1);
        }
    }
    int64_t pixels = TILE_ELEMENTS / work->output->dims[1];
    for (int axis = last; axis >= 0; axis--) {
        if (axis != 1) {
            sl_work_limit(work, axis, 1, pixels);
            pixels /= sl_work_extent(work, axis);
        }
    }
    if (sl_work_tile_count(work) < work->threads) {
        sl_work_divide(work, 1, kernels->panel_width);
    }
    sl_work_limit(work, 1, kernels->panel_width, INT64_MAX);
}

/* Lists the taps of the window at `position` that lie inside the input, from its `channel` on. */
static void clip_window(const sl_geometry *geometry, const sl_job *job, const int64_t *position,
                        int64_t channel, sl_window_run *run) {
    const sl_tensor *x = job->call->inputs[0];
    bool weighted = job->call->input_count > 1; /* a pool's kernel may be too large to number */
    int64_t *offsets = job->scratch;
    int64_t *rows = offsets + sl_geometry_most_taps(geometry);
    int64_t count = 1;
    offsets[0] = rows[0] = 0;
    run->x_offset = position[0] * sl_tensor_stride_in(x, x->rank, 0) + channel;
    run->padded_taps = 1;
    for (int axis = 2; axis < geometry->rank; axis++) {
        const sl_slide *slide = &geometry->axes[axis];
        int64_t stride = sl_tensor_stride_in(x, x->rank, axis);
        int64_t start = position[axis] * slide->stride;
        int64_t origin = start - slide->pad_before;
        int64_t padded = slide->pad_before + slide->input + slide->pad_after;
        sl_range taps = sl_range_inside(origin, slide->dilation, slide->kernel, slide->input);
        run->padded_taps *=
            (double)sl_range_inside(start, slide->dilation, slide->kernel, padded).count;
        if (taps.count > 0) {
            run->x_offset += (origin + taps.first * slide->dilation) * stride;
        }
        for (int64_t i = count - 1; i >= 0; i--) { /* backwards, to grow the lists in place */
            int64_t offset = offsets[i];
            int64_t row = weighted ? rows[i] * slide->kernel + taps.first : 0;
            for (int64_t tap = 0; tap < taps.count; tap++) {
                offsets[i * taps.count + tap] = offset + tap * slide->dilation * stride;
                rows[i * taps.count + tap] = row + tap;
            }
        }
        count *= taps.count;
    }
    run->x_offset = count > 0 ? run->x_offset : 0;
    run->window.x = (const float *)job->inputs[0] + run->x_offset;
    run->window.tap_count = count;
    run->window.tap_offsets = offsets;
    run->window.tap_rows = rows;
}

void sl_windows_visit(const sl_geometry *geometry, const sl_job *job,
                      void (*visit)(const sl_job *job, sl_window_run *run)) {
    const sl_tensor *y = job->call->outputs[0];
    const sl_region *region = &job->region;
    int last = geometry->rank - 1;
    const sl_slide *slide = &geometry->axes[last];
    int64_t end = region->start[last] + region->count[last];
    /* The results whose windows are whole along the last axis. The rest go one at a time. */
    sl_range inner = sl_range_inside(-slide->pad_before, slide->stride, slide->output,
                                     slide->input - (slide->kernel - 1) * slide->dilation);
    int64_t inner_end = sl_min(inner.first + inner.count, end);

    int64_t x_stride = sl_min(slide->stride, slide->input) * geometry->axes[1].input;
    int64_t channel = region->start[1] / geometry->window_outputs * geometry->window_inputs;
    sl_window_run run = {.window = {.channels = region->count[1],
                                    .x_stride = x_stride,
                                    .y_stride = y->dims[1],
                                    .group_inputs = geometry->window_inputs,
                                    .group_outputs = geometry->window_outputs,
                                    .first_in_group = region->start[1] % geometry->window_outputs}};
    int64_t pixel_work = sl_geometry_most_taps(geometry) *
                         sl_min(region->count[1] * geometry->window_inputs, TILE_ELEMENTS);
    int64_t most_pixels = sl_max(LONGEST_RUN / pixel_work, 1);
    sl_region lines = *region;
    lines.count[1] = 1;
    int64_t line[SL_MAX_RANK] = {0};
    do {
        sl_region at = *region;
        for (int axis = 0; axis < last; axis++) {
            at.start[axis] += line[axis];
        }
        for (int64_t *i = &at.start[last]; *i < end; *i += run.window.pixels) {
            run.window.pixels = *i >= inner.first && *i < inner_end ? inner_end - *i : 1;
            run.window.pixels = sl_min(run.window.pixels, most_pixels);
            if (!sl_job_goes_on(job, run.window.pixels * pixel_work)) {
                return;
            }
            run.y_offset = sl_region_offset(&at, y);
            run.window.y = (float *)job->outputs[0] + run.y_offset;
            clip_window(geometry, job, at.start, channel, &run);
            visit(job, &run);
        }
    } while (sl_next_index(line, lines.count, last));
}
