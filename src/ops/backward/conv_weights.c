/* ConvWeightGradient: for each weight, the sum over the results of the input under it times the
 * result's gradient.
 *
 * That is a product whose depth is the results. It goes a slice of them at a time: their gradients
 * are packed as panels, and a band of the input is read where it lies as a transposed A. */
#include <string.h>

#include "base/subnormals.h"
#include "ops/convolution/convolution.h"
#include "ops/gradient.h"
#include "ops/product/pack.h"
#include "ops/product/product.h"
#include "ops/support.h"

enum {
    X,
    DY
};

/* A block's band, panels and sums come to about 800 KiB. */
enum {
    SLICE_RESULTS = 256,
    BLOCK_ROWS = 288, /* of taps by input channels */
    BLOCK_COLUMNS = 256
};

typedef struct weights_state {
    sl_conv conv;
    sl_work slices; /* cuts of DY, by its shape alone */
    int64_t block_outputs;
    size_t panels, sums, band; /* in scratch, after the lists */
} weights_state;

static sl_status weights_infer(sl_call *call) {
    const sl_conv_params *params = call->params;
    weights_state *state = call->state;
    const sl_tensor *x = call->inputs[X];
    const sl_tensor *dy = call->inputs[DY];
    sl_ints kernel = params->geometry.kernel_shape;
    SL_TRY(sl_require_float32(call));
    if (x->rank < 3 || dy->rank != x->rank || dy->dims[0] != x->dims[0] ||
        kernel.count != (size_t)x->rank - 2) {
        return sl_fail(SL_CODE_ARGUMENT, "input %s, gradient %s and \"kernel_shape\" do not match",
                       sl_tensor_text(x).text, sl_tensor_text(dy).text);
    }
    sl_tensor w = {.dtype = SL_FLOAT32, .rank = x->rank, .dims = {dy->dims[1]}};
    w.dims[1] = x->dims[1] / params->groups;
    memcpy(w.dims + 2, kernel.items, kernel.count * sizeof *kernel.items);
    SL_TRY(sl_tensor_check(&w));
    SL_TRY(sl_conv_infer(call, &w, NULL));
    for (int axis = 2; axis < x->rank; axis++) {
        if (dy->dims[axis] > state->conv.geometry.axes[axis].output) {
            return sl_fail(SL_CODE_ARGUMENT, "the gradient %s has more results than %s has windows",
                           sl_tensor_text(dy).text, sl_tensor_text(x).text);
        }
    }
    *call->outputs[0] = w;
    return SL_OK;
}

static sl_layout weights_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == X ? SL_LAYOUT_ANY : SL_LAYOUT_CHANNELS_LAST;
}

static int64_t cut_slices(weights_state *state, const sl_tensor *dy) {
    sl_work *slices = &state->slices;
    *slices = (sl_work){.output = dy};
    int64_t room = SLICE_RESULTS;
    for (int axis = 0; axis < dy->rank; axis += axis == 0 ? 2 : 1) {
        sl_work_limit(slices, axis, 1, INT64_MAX);
    }
    for (int axis = dy->rank - 1; axis >= 0; axis -= axis == 2 ? 2 : 1) {
        sl_work_limit(slices, axis, 1, room);
        room /= sl_max(sl_work_extent(slices, axis), 1);
    }
    return sl_product_tile_rows(slices, 1);
}

static size_t reserve(sl_work *work, int64_t count, size_t size) {
    size_t offset = work->scratch_bytes;
    work->scratch_bytes += sl_round_up((size_t)count * size, SL_CACHE_LINE);
    return offset;
}

static sl_status weights_prepare(sl_call *call, sl_work *work) {
    weights_state *state = call->state;
    sl_conv *conv = &state->conv;
    bool depthwise = sl_conv_is_depthwise(conv);
    int64_t width = call->kernels->panel_width;
    int64_t results = sl_tensor_count(call->inputs[DY]);
    work->flops = 2 * (double)results * (double)(conv->taps * conv->group_inputs);
    work->cost =
        work->flops + SL_COST_PER_ELEMENT * (double)(results + sl_tensor_count(call->inputs[X]));
    sl_work_limit(work, 0, conv->groups == 1 || depthwise ? width : conv->group_outputs,
                  BLOCK_COLUMNS);
    sl_work_limit(work, 1, 1, BLOCK_ROWS / conv->taps);
    sl_work_even_out(work);

    int64_t block_inputs = sl_work_extent(work, 1);
    state->block_outputs = sl_min(sl_work_extent(work, 0), BLOCK_COLUMNS);
    int64_t depth = cut_slices(state, call->inputs[DY]);
    int64_t rows = conv->taps * block_inputs;
    int64_t band_channels = depthwise ? state->block_outputs : block_inputs;
    reserve(work, 2 * depth + rows, sizeof(int64_t));
    state->panels =
        reserve(work, sl_panels_size(call->kernels, depth, state->block_outputs), sizeof(float));
    state->sums = reserve(work, rows * state->block_outputs, sizeof(float));
    state->band =
        reserve(work, sl_max(sl_band_plan(conv, &state->slices), 0) * band_channels, sizeof(float));
    return SL_OK;
}

static void weights_footprint(const sl_call *call, size_t input, const sl_region *region,
                              sl_region *needed) {
    const sl_conv *conv = call->state;
    if (input == DY || conv->groups == 1) {
        needed->start[1] = region->start[input == X];
        needed->count[1] = region->count[input == X];
    }
}

static void *scratch_at(const sl_job *job, size_t offset) {
    return (char *)job->scratch + offset;
}

static void pack_gradients(const sl_job *slice, sl_range outputs) {
    const weights_state *state = slice->call->state;
    const sl_tensor *dy = slice->call->inputs[DY];
    sl_packing packing = {.view = {.dtype = SL_FLOAT32}};
    sl_tensor *view = &packing.view;
    for (int axis = 0; axis < dy->rank; axis += axis == 0 ? 2 : 1) {
        view->dims[view->rank] = slice->region.count[axis];
        view->strides[view->rank++] = dy->strides[axis];
    }
    view->dims[view->rank] = outputs.count;
    view->strides[view->rank++] = 1;
    const float *from = (const float *)slice->inputs[DY] + sl_region_offset(&slice->region, dy);
    sl_pack_columns(&packing, slice->call->kernels, from + outputs.first, outputs.count,
                    scratch_at(slice, state->panels));
}

/* The taps along the last axis are the window kernel's pixels, and the results are its taps. */
static void add_depthwise(const sl_job *slice, const sl_gemm *gemm, const sl_band_steps *steps) {
    int last = slice->call->inputs[X]->rank - 1;
    int64_t *numbers = (int64_t *)gemm->row_offsets + gemm->rows;
    for (int64_t i = 0; i < gemm->tap_count; i++) {
        numbers[i] = i;
    }
    sl_window window = {.pixels = steps->tap_counts[last],
                        .channels = gemm->columns,
                        .tap_count = gemm->tap_count,
                        .x_stride = steps->taps[last],
                        .tap_offsets = gemm->tap_offsets,
                        .y_stride = gemm->c_stride,
                        .panels = gemm->panels,
                        .panel_stride = gemm->tap_count * slice->call->kernels->panel_width,
                        .tap_rows = numbers,
                        .finish = gemm->finish};
    for (int64_t row = 0; row < gemm->rows; row += window.pixels) {
        window.x = gemm->a + gemm->row_offsets[row];
        window.finish.residual = window.y = gemm->c + row * gemm->c_stride;
        slice->call->kernels->depthwise(&window);
    }
}

/* Each slice is summed apart and then added, which keeps the error of a long sum low. `inputs` are
 * the image's own channels. */
static void add_slice(const sl_job *slice, sl_range outputs, sl_range inputs) {
    const weights_state *state = slice->call->state;
    bool depthwise = sl_conv_is_depthwise(&state->conv);
    int rank = slice->call->inputs[X]->rank;
    sl_band band = sl_band_make(slice, inputs.count, scratch_at(slice, state->band));
    sl_band_fill(slice, &band, inputs);
    pack_gradients(slice, outputs);

    sl_band_steps steps = sl_band_measure(slice, &band.tensor);
    steps.tap_counts[1] = depthwise ? 1 : inputs.count;
    steps.taps[1] = 1;
    int64_t *lists = slice->scratch;
    float *sums = scratch_at(slice, state->sums);
    sl_gemm gemm = {.columns = outputs.count,
                    .tap_count = sl_list_offsets(lists, slice->region.count, steps.results, rank),
                    .tap_depth = 1,
                    .a = band.data,
                    .tap_offsets = lists,
                    .panels = scratch_at(slice, state->panels),
                    .c = sums,
                    .c_stride = outputs.count,
                    .finish = {.residual = sums, .residual_stride = outputs.count}};
    gemm.row_offsets = lists + gemm.tap_count;
    gemm.rows = sl_list_offsets(lists + gemm.tap_count, steps.tap_counts, steps.taps, rank);
    if (depthwise) {
        add_depthwise(slice, &gemm, &steps);
    } else {
        slice->call->kernels->gemm(&gemm);
    }
}

/* The sums have a row for each of the job's weights of one output channel. */
static void compute_block(const sl_job *job, sl_range outputs, sl_range inputs) {
    const weights_state *state = job->call->state;
    const sl_tensor *dy = job->call->inputs[DY];
    int64_t taps = state->conv.taps;
    int64_t rows = job->region.count[1] * taps;
    float *sums = scratch_at(job, state->sums);
    memset(sums, 0, (size_t)(rows * outputs.count) * sizeof(float));
    sl_region whole = sl_region_whole(dy);
    whole.count[1] = 1;
    sl_job slice = *job;
    for (size_t i = 0; sl_tensor_count(dy) > 0 && i < sl_work_tile_count(&state->slices); i++) {
        if (sl_work_tile(&state->slices, &whole, i, &slice.region)) {
            add_slice(&slice, outputs, inputs);
        }
    }
    int64_t stride = state->conv.group_inputs * taps;
    float *to = (float *)job->outputs[0] + outputs.first * stride + job->region.start[1] * taps;
    job->call->kernels->transpose(to, stride, sums, outputs.count, rows, outputs.count);
}

static sl_status weights_run(const sl_job *job) {
    const weights_state *state = job->call->state;
    const sl_conv *conv = &state->conv;
    bool depthwise = sl_conv_is_depthwise(conv);
    int64_t end = job->region.start[0] + job->region.count[0];
    unsigned before = sl_subnormals_flush();
    for (sl_range outputs = {job->region.start[0], 0}; outputs.first < end;
         outputs.first += outputs.count) {
        int64_t group = outputs.first / conv->group_outputs;
        int64_t last = depthwise ? end : sl_min(end, (group + 1) * conv->group_outputs);
        outputs.count = sl_min(last - outputs.first, state->block_outputs);
        sl_range inputs = {group * conv->group_inputs + job->region.start[1], job->region.count[1]};
        compute_block(job, outputs, depthwise ? outputs : inputs);
    }
    sl_subnormals_restore(before);
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "ConvWeightGradient",
    .domain = SL_TRAINING_DOMAIN,
    .since = 1,
    .min_inputs = 2,
    .max_inputs = 2,
    .params_size = sizeof(sl_conv_params),
    .state_size = sizeof(weights_state),
    .parse = sl_conv_parse,
    .infer = weights_infer,
    .layout = weights_layout,
    .prepare = weights_prepare,
    .footprint = weights_footprint,
    .run = weights_run,
}};

SL_OP_FAMILY(conv_weight_gradient, rows);
