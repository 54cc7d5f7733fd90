/* Convolutions of 8-bit integers: ConvInteger and QLinearConv. */
#include "base/walk.h"
#include "ops/convolution/convolution.h"
#include "ops/product/product.h"
#include "ops/quantized/operands.h"
#include "ops/support.h"

enum {
    /* A depthwise convolution uses the float32 kernel, whose sums are exact below 2^24: this many
     * products of 255 by 255. */
    MOST_FLOAT_TAPS = 256
};

typedef struct integer_state {
    sl_conv conv;
    bool is_depthwise;
    int64_t band_channels; /* whole groups of the panels' rows; or a panel's width, if depthwise */
    int64_t panel_rows;

    /* In scratch. */
    size_t lists, band, staged, weights, column_zeros, column_floats, sums;
} integer_state;

static sl_status require_channels(const sl_call *call, size_t input) {
    const sl_tensor *given = sl_role(call, input);
    int64_t channels = call->outputs[0]->dims[1];
    if (!sl_role_is_single(call, input) && (given->rank != 1 || given->dims[0] != channels)) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "input %zu is %s; it must have one element, or list %" PRId64 " channels",
                       input, sl_tensor_text(given).text, channels);
    }
    return SL_OK;
}

static sl_status conv_infer(sl_call *call) {
    integer_state *state = call->state;
    const sl_roles *roles = sl_roles_of(call);
    SL_TRY(sl_quantized_check(call));
    SL_TRY(sl_conv_infer(call, call->inputs[roles->b], sl_role(call, roles->offset)));
    if (!sl_role_is_single(call, roles->a_zero) || !sl_role_is_single(call, roles->a_scale)) {
        return sl_fail(SL_CODE_ARGUMENT, "the input's zero point and scale must have one element");
    }
    SL_TRY(require_channels(call, roles->b_zero));
    SL_TRY(require_channels(call, roles->b_scale));
    call->outputs[0]->dtype = sl_quantized_type(call, 0);
    state->is_depthwise = sl_conv_is_depthwise(&state->conv) && state->conv.taps <= MOST_FLOAT_TAPS;
    return SL_OK;
}

static sl_layout conv_layout(const sl_call *call, size_t input) {
    if (input == 0) {
        return SL_LAYOUT_ANY;
    }
    return input == sl_roles_of(call)->b ? SL_LAYOUT_PANELS : SL_LAYOUT_DENSE;
}

static void conv_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const integer_state *state = call->state;
    *packing = sl_conv_packing(&state->conv, call->inputs[input], state->is_depthwise);
    packing->format = state->is_depthwise ? SL_PANELS_QUADS : call->kernels->integer_format;
}

static int64_t kernel_width(const sl_conv *conv) {
    return conv->geometry.axes[conv->geometry.rank - 1].kernel;
}

static void reserve_scratch(sl_call *call, sl_work *work) {
    integer_state *state = call->state;
    sl_conv *conv = &state->conv;
    int64_t width = call->kernels->panel_width;
    int64_t group = state->is_depthwise ? 1 : sl_panel_group(call->kernels->integer_format);
    int64_t rows = sl_product_tile_rows(work, 1);
    int64_t columns =
        state->is_depthwise ? width : sl_min(sl_work_extent(work, 1), conv->group_outputs);
    bool has_depth = conv->group_inputs > 0; /* if not, nothing bounds the taps */
    int64_t band = has_depth ? sl_band_plan(conv, work) * state->band_channels : 0;
    int64_t offsets = has_depth ? rows + conv->taps * (1 + state->is_depthwise) : 0;
    bool has_sums = state->is_depthwise || !sl_sums_fit_output(call);
    state->lists = sl_reserve_words(work, 2 * offsets);
    state->band = sl_reserve_words(work, sl_divide_up(band, 4));
    state->staged = sl_reserve_words(work, band / group);
    state->weights = sl_reserve_words(work, state->is_depthwise ? state->panel_rows * width : 0);
    state->column_zeros = sl_reserve_words(work, columns);
    state->column_floats = sl_reserve_words(work, columns);
    state->sums = sl_reserve_words(work, has_sums ? rows * columns : 0);
}

static sl_status conv_prepare(sl_call *call, sl_work *work) {
    integer_state *state = call->state;
    const sl_conv *conv = &state->conv;
    if (state->is_depthwise) {
        int64_t line = kernel_width(conv);
        state->band_channels = call->kernels->panel_width;
        state->panel_rows = conv->taps / line * sl_panel_rows(SL_PANELS_QUADS, line);
    } else {
        state->band_channels = sl_panel_rows(call->kernels->integer_format, conv->group_inputs);
        state->panel_rows = conv->taps * state->band_channels;
    }
    int64_t count = sl_tensor_count(call->outputs[0]);
    work->flops = 2 * (double)count * (double)(conv->taps * conv->group_inputs);
    sl_conv_cut(call, call->inputs[sl_roles_of(call)->b],
                state->is_depthwise ? SL_CONV_DEPTHWISE : SL_CONV_BANDED, work);
    reserve_scratch(call, work);
    return SL_OK;
}

static void conv_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed) {
    if (input == 0) {
        sl_conv_image_footprint(call->state, region, needed);
    } else if (input == sl_roles_of(call)->b) {
        needed->start[0] = region->start[1];
        needed->count[0] = region->count[1];
    }
}

static sl_elements from_channel(const sl_call *call, size_t input, int64_t channel) {
    bool is_single = sl_role_is_single(call, input);
    return (sl_elements){input, is_single ? 0 : channel, !is_single};
}

static const int32_t *read_weight_zeros(const sl_job *job, sl_range channels) {
    const integer_state *state = job->call->state;
    const sl_roles *roles = sl_roles_of(job->call);
    int32_t *zeros = sl_words_at(job, state->column_zeros);
    sl_read_zeros(job, roles->b, from_channel(job->call, roles->b_zero, channels.first),
                  channels.count, zeros);
    return zeros;
}

/* Its sums are in scratch, until the caller says otherwise. */
static sl_rescale rescale_for(const sl_job *job, sl_range channels) {
    const integer_state *state = job->call->state;
    const sl_roles *roles = sl_roles_of(job->call);
    sl_rescale rescale = sl_rescale_columns(
        job, from_channel(job->call, roles->b_scale, channels.first), channels.first,
        channels.count, 1, sl_words_at(job, state->column_floats));
    rescale.sums = sl_words_at(job, state->sums);
    rescale.sum_stride = channels.count;
    if (sl_role(job->call, roles->offset)) {
        rescale.offsets = (const int32_t *)job->inputs[roles->offset] + channels.first;
        rescale.offset_step = 1;
    }
    return rescale;
}

/* The packed weights from an output channel that starts a panel. */
static const uint8_t *panels_at(const sl_job *job, int64_t channel) {
    const integer_state *state = job->call->state;
    return (const uint8_t *)job->inputs[sl_roles_of(job->call)->b] +
           sl_conv_panels_at(job, channel, state->panel_rows, state->is_depthwise);
}

static bool is_signed(const sl_job *job) {
    return job->call->inputs[0]->dtype == SL_INT8;
}

/* Padding has the zero point's value, so it adds nothing. */
static sl_band make_band(const sl_job *job, int64_t channels, int32_t zero) {
    const integer_state *state = job->call->state;
    sl_band band = sl_band_make(job, channels, sl_words_at(job, state->band));
    band.padding = sl_level((uint8_t)zero, is_signed(job)); /* it is its own inverse */
    return band;
}

/* Computes some channels of the job's pixels. `gemm` describes A. */
static void multiply(const sl_job *job, sl_integer_gemm gemm, sl_range channels) {
    const integer_state *state = job->call->state;
    const sl_tensor *y = job->call->outputs[0];
    bool in_place = sl_sums_fit_output(job->call);
    sl_rescale rescale = rescale_for(job, channels);
    gemm.columns = channels.count;
    gemm.panels = panels_at(job, channels.first);
    gemm.b_zeros = read_weight_zeros(job, channels);
    sl_region pixels = sl_conv_pixels(&job->region);
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &pixels, &y, 1); more; more = sl_walk_next(&walk)) {
        int64_t offset = walk.offset[0] + channels.first;
        rescale.rows = gemm.rows = walk.length;
        rescale.sums = gemm.c =
            in_place ? (int32_t *)job->outputs[0] + offset : sl_words_at(job, state->sums);
        rescale.sum_stride = gemm.c_stride = in_place ? walk.step[0] : channels.count;
        rescale.y_stride = walk.step[0];
        job->call->kernels->integer_gemm(&gemm);
        sl_rescale_into_output(job, rescale, offset);
        gemm.row_offsets = gemm.row_offsets ? gemm.row_offsets + walk.length : NULL;
    }
}

/* Addresses the staged copy of a band. */
static void address_words(const sl_job *job, const sl_band *band, sl_integer_gemm *gemm) {
    const integer_state *state = job->call->state;
    sl_tensor words = band->tensor;
    words.dims[1] /= sl_panel_group(job->call->kernels->integer_format);
    sl_tensor_set_channels_last(&words);
    sl_gemm addresses = sl_band_address(job, &words, sl_words_at(job, state->lists));
    gemm->tap_count = addresses.tap_count;
    gemm->tap_depth = addresses.tap_depth;
    gemm->row_offsets = addresses.row_offsets;
    gemm->tap_offsets = addresses.tap_offsets;
}

static void convolve_groups(const sl_job *job, int32_t zero) {
    const integer_state *state = job->call->state;
    const sl_conv *conv = &state->conv;
    uint32_t *words = sl_words_at(job, state->staged);
    sl_integer_gemm gemm = {.a = words, .a_zeros = &zero};
    sl_band band = {0};
    if (conv->group_inputs > 0) {
        band = make_band(job, state->band_channels, zero);
        address_words(job, &band, &gemm);
    }
    sl_range groups = sl_conv_groups_under(conv, &job->region);
    for (int64_t group = groups.first; group < groups.first + groups.count; group++) {
        if (conv->group_inputs > 0) {
            sl_band_fill(job, &band, (sl_range){group * conv->group_inputs, conv->group_inputs});
            job->call->kernels->stage(words, band.data, sl_tensor_count(&band.tensor),
                                      is_signed(job), zero);
        }
        multiply(job, gemm, sl_conv_channels_in(conv, &job->region, group));
    }
}

/* Widens one panel of weights less their zero points, and lists each tap's row in it. */
static void widen_weights(const sl_job *job, sl_range channels, int64_t *tap_rows) {
    const integer_state *state = job->call->state;
    const sl_kernels *kernels = job->call->kernels;
    const int32_t *levels = read_weight_zeros(job, channels);
    float *zeros = sl_words_at(job, state->column_floats);
    for (int64_t i = 0; i < kernels->panel_width; i++) {
        zeros[i] = i < channels.count ? (float)levels[i] : 0;
    }
    sl_narrow weights = {
        .values = {.format = SL_PANELS_QUADS, .data = (const char *)panels_at(job, channels.first)},
        .bits = 8,
        .block = state->panel_rows * SL_LEAST_BLOCK,
        .zeros = {.format = SL_PANELS_FLOAT32, .data = (const char *)zeros}};
    kernels->widen(&weights, 0, 0, state->panel_rows, sl_words_at(job, state->weights));
    int64_t line = kernel_width(&state->conv);
    int64_t counts[] = {state->conv.taps / line, line};
    int64_t steps[] = {sl_panel_rows(SL_PANELS_QUADS, line), 1};
    sl_list_offsets(tap_rows, counts, steps, 2);
}

/* Leaves float32 sums in scratch for one panel of channels, pixel by pixel. */
static void sum_depthwise(const sl_job *job, sl_range channels, int32_t zero) {
    const integer_state *state = job->call->state;
    const sl_kernels *kernels = job->call->kernels;
    int last = state->conv.geometry.rank - 1;
    float *image = sl_words_at(job, state->staged);
    sl_band band = make_band(job, channels.count, zero);
    sl_band_fill(job, &band, channels);
    kernels->dequantize(image, band.data, sl_tensor_count(&band.tensor), is_signed(job),
                        zero - sl_level(0, is_signed(job)), 1);

    int64_t *tap_rows = sl_words_at(job, state->lists);
    int64_t *tap_offsets = tap_rows + state->conv.taps;
    int64_t *line_offsets = tap_offsets + state->conv.taps;
    sl_band_steps steps = sl_band_measure(job, &band.tensor);
    sl_region pixels = sl_conv_pixels(&job->region);
    widen_weights(job, channels, tap_rows);
    sl_window window = {
        .pixels = pixels.count[last],
        .channels = channels.count,
        .tap_count = sl_list_offsets(tap_offsets, steps.tap_counts, steps.taps, last + 1),
        .x_stride = steps.results[last],
        .tap_offsets = tap_offsets,
        .y = sl_words_at(job, state->sums),
        .y_stride = channels.count,
        .panels = sl_words_at(job, state->weights),
        .tap_rows = tap_rows,
    };
    int64_t lines = sl_list_offsets(line_offsets, pixels.count, steps.results, last);
    for (int64_t line = 0; line < lines; line++, window.y += window.pixels * channels.count) {
        window.x = image + line_offsets[line];
        kernels->depthwise(&window);
    }
}

static void convolve_depthwise(const sl_job *job, int32_t zero) {
    const sl_tensor *y = job->call->outputs[0];
    int64_t width = job->call->kernels->panel_width;
    int64_t end = job->region.start[1] + job->region.count[1];
    sl_region pixels = sl_conv_pixels(&job->region);
    for (int64_t first = job->region.start[1]; first < end; first += width) {
        sl_range channels = {first, sl_min(end - first, width)};
        sum_depthwise(job, channels, zero);
        sl_rescale rescale = rescale_for(job, channels);
        rescale.sum_type = SL_FLOAT32;
        sl_walk walk;
        for (bool more = sl_walk_begin(&walk, &pixels, &y, 1); more; more = sl_walk_next(&walk)) {
            rescale.rows = walk.length;
            rescale.y_stride = walk.step[0];
            sl_rescale_into_output(job, rescale, walk.offset[0] + first);
            rescale.sums = (const float *)rescale.sums + walk.length * channels.count;
        }
    }
}

static sl_status conv_run(const sl_job *job) {
    const integer_state *state = job->call->state;
    int32_t zero = 0;
    sl_read_zeros(job, 0, (sl_elements){.input = sl_roles_of(job->call)->a_zero}, 1, &zero);
    if (state->is_depthwise) {
        convolve_depthwise(job, zero);
    } else {
        convolve_groups(job, zero);
    }
    return SL_OK;
}

#define CONVOLUTION(least, most, ...)                                                          \
    .since = 10, .min_inputs = (least), .max_inputs = (most), .traits = SL_OP_CHANNELS,        \
    .params_size = sizeof(sl_conv_params), .state_size = sizeof(integer_state),                \
    .data = &(const sl_roles){__VA_ARGS__}, .parse = sl_conv_parse, .type = sl_quantized_type, \
    .infer = conv_infer, .layout = conv_layout, .packing = conv_packing,                       \
    .arrange = sl_arrange_channels_last, .prepare = conv_prepare, .footprint = conv_footprint, \
    .run = conv_run

static const sl_op rows[] = {
    {.name = "ConvInteger", CONVOLUTION(2, 4, .b = 1, .a_zero = 2, .b_zero = 3)},
    {.name = "QLinearConv",
     CONVOLUTION(8, 9, .a_scale = 1, .a_zero = 2, .b = 3, .b_scale = 4, .b_zero = 5, .y_scale = 6,
                 .y_zero = 7, .offset = 8)},
};

SL_OP_FAMILY(quantized_conv, rows);

const sl_op sl_op_conv_integer_cast = {
    .name = "ConvIntegerCast",
    .domain = "sluice",
    CONVOLUTION(2, 4, .b = 1, .a_zero = 2, .b_zero = 3, .casts = true),
};
