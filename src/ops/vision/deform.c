/* DeformConv: each tile samples its displaced windows into rows, which the GEMM kernel multiplies.
 */
#include <inttypes.h>
#include <string.h>

#include "ops/convolution/geometry.h"
#include "ops/normalize/standardize.h"
#include "ops/product/product.h"
#include "ops/shapes.h"
#include "ops/vision/taps.h"

enum {
    X,
    W,
    OFFSETS,
    BIAS,
    MASK
};

enum {
    BLOCK_PIXELS = 8 * SL_GEMM_ROWS /* sampled for one product: enough to pay for its weights */
};

typedef struct deform_params {
    sl_geometry_params geometry;
    int64_t groups, offset_groups;
} deform_params;

typedef struct deform_state {
    sl_geometry geometry;
    int64_t taps, group_inputs, group_outputs;
} deform_state;

static sl_status deform_parse(sl_attributes *attributes, void *params) {
    deform_params *deform = params;
    deform->groups = sl_attribute_int(attributes, "group", 1);
    deform->offset_groups = sl_attribute_int(attributes, "offset_group", 1);
    if (deform->groups < 1 || deform->offset_groups < 1) {
        return sl_fail(SL_CODE_FORMAT, "\"group\" and \"offset_group\" must be positive");
    }
    return sl_geometry_parse(attributes, &deform->geometry);
}

/* `each` values for every tap of every group of offsets, at every position of the output. */
static sl_status check_field(const sl_call *call, size_t input, const char *name, int64_t each) {
    const deform_params *params = call->params;
    sl_tensor wanted = *call->outputs[0];
    if (!sl_checked_multiply(((const deform_state *)call->state)->taps * each,
                             params->offset_groups, &wanted.dims[1])) {
        return sl_fail(SL_CODE_ARGUMENT, "there are too many groups of offsets");
    }
    return sl_require_shape(call, input, name, &wanted);
}

static sl_status deform_infer(sl_call *call) {
    const deform_params *params = call->params;
    deform_state *state = call->state;
    const sl_tensor *x = call->inputs[X];
    const sl_tensor *w = call->inputs[W];
    SL_TRY(sl_require_float32(call));
    SL_TRY(sl_geometry_infer(&params->geometry, x, w, &state->geometry, call->outputs[0]));
    if (x->dims[1] % params->groups != 0 || x->dims[1] / params->groups != w->dims[1] ||
        w->dims[0] % params->groups != 0 || x->dims[1] % params->offset_groups != 0) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "the channels of input %s and weights %s do not match with group %" PRId64
                       " and offset_group %" PRId64,
                       sl_tensor_text(x).text, sl_tensor_text(w).text, params->groups,
                       params->offset_groups);
    }
    call->outputs[0]->dims[1] = w->dims[0];
    state->taps = sl_tensor_span(w, 2, w->rank);
    state->group_inputs = w->dims[1];
    state->group_outputs = w->dims[0] / params->groups;
    SL_TRY(SL_REQUIRE_SHAPE(call, BIAS, "B", SL_FLOAT32, w->dims[0]));
    SL_TRY(check_field(call, OFFSETS, "offset", x->rank - 2));
    return check_field(call, MASK, "mask", 1);
}

static sl_layout deform_layout(const sl_call *call, size_t input) {
    (void)call;
    switch (input) {
    case X: return SL_LAYOUT_CHANNELS_LAST;
    case W: return SL_LAYOUT_PANELS;
    case BIAS: return SL_LAYOUT_DENSE;
    default: return SL_LAYOUT_ANY;
    }
}

/* A matrix for each group, whose depth is the taps and then the channels. */
static void deform_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const deform_state *state = call->state;
    const sl_tensor *w = call->inputs[input];
    *packing = (sl_packing){.view = *w, .batch_rank = 1, .output_axis = 1, .batch_axis = 1};
    sl_tensor *view = &packing->view;
    view->rank = w->rank + 1;
    view->dims[0] = ((const deform_params *)call->params)->groups;
    view->strides[0] = state->group_outputs * w->strides[0];
    for (int axis = 1; axis <= w->rank; axis++) {
        int own = axis < w->rank - 1 ? axis + 1 : w->rank - axis;
        view->dims[axis] = own == 0 ? state->group_outputs : w->dims[own];
        view->strides[axis] = w->strides[own];
    }
}

static sl_status deform_prepare(sl_call *call, sl_work *work) {
    const deform_state *state = call->state;
    const sl_tensor *y = work->output;
    int64_t depth = state->taps * state->group_inputs;
    bool grouped = state->group_outputs < y->dims[1];
    work->flops = 2 * (double)sl_tensor_count(y) * (double)depth;
    work->cost += work->flops * (1 + 2 * SL_COST_PER_ELEMENT / (double)state->group_outputs);
    sl_work_divide(work, 0, 1);
    for (int axis = 2; axis < y->rank; axis++) {
        sl_work_divide(work, axis, axis == y->rank - 1 ? BLOCK_PIXELS : 1);
    }
    /* A cut of the channels samples the input again, so it is left for streaming to make. */
    sl_work_limit(work, 1, grouped ? state->group_outputs : call->kernels->panel_width,
                  SL_MAX_ELEMENTS);
    work->scratch_bytes =
        (size_t)(sl_min(BLOCK_PIXELS, y->dims[y->rank - 1]) * depth) * sizeof(float);
    return SL_OK;
}

static void deform_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    if (input == W || input == BIAS) {
        sl_follow_axis(needed, 0, region, 1);
        return;
    }
    sl_follow_axis(needed, 0, region, 0);
    for (int axis = 2; input != X && axis < call->outputs[0]->rank; axis++) {
        sl_follow_axis(needed, axis, region, axis);
    }
}

static float field_at(const sl_job *job, size_t input, const sl_region *pixel, int64_t channel) {
    const sl_tensor *field = job->call->inputs[input];
    return ((const float *)
                job->inputs[input])[sl_region_offset(pixel, field) + channel * field->strides[1]];
}

/* `tap` counts through the groups of offsets, and then through the kernel. */
static void displace(const sl_job *job, const sl_region *pixel, int64_t tap, sl_taps *taps) {
    const deform_state *state = job->call->state;
    const sl_tensor *x = job->call->inputs[X];
    sl_taps_begin(taps, pixel->start[0] * x->strides[0],
                  sl_input_of(job->call, MASK) ? field_at(job, MASK, pixel, tap) : 1);
    int64_t rest = tap;
    for (int axis = x->rank - 1; axis >= 2; axis--) {
        const sl_slide *slide = &state->geometry.axes[axis];
        int64_t undisplaced = pixel->start[axis] * slide->stride - slide->pad_before +
                              rest % slide->kernel * slide->dilation;
        float shift = field_at(job, OFFSETS, pixel, tap * (x->rank - 2) + axis - 2);
        sl_taps_spread(taps, x, axis, (float)undisplaced + shift, SL_TAPS_LINEAR, SL_TAPS_ZEROS);
        rest /= slide->kernel;
    }
}

/* One group's window at one pixel. Groups of offsets need not line up with it. */
static void sample_window(const sl_job *job, const sl_region *pixel, int64_t group, float *row) {
    const deform_params *params = job->call->params;
    const deform_state *state = job->call->state;
    int64_t sharing = job->call->inputs[X]->dims[1] / params->offset_groups;
    int64_t first = group * state->group_inputs;
    memset(row, 0, (size_t)(state->taps * state->group_inputs) * sizeof *row);
    for (int64_t done = 0; done < state->group_inputs;) {
        int64_t channel = first + done;
        int64_t count = sl_min(sharing - channel % sharing, state->group_inputs - done);
        for (int64_t tap = 0; tap < state->taps; tap++) {
            sl_taps taps;
            displace(job, pixel, channel / sharing * state->taps + tap, &taps);
            sl_taps_add(&taps, (const float *)job->inputs[X] + channel,
                        row + tap * state->group_inputs + done, count);
        }
        done += count;
    }
}

/* `block` is a few pixels along the last axis, and channels of one group. */
static void compute_block(const sl_job *job, const sl_region *block) {
    const sl_call *call = job->call;
    const deform_state *state = call->state;
    const sl_tensor *y = call->outputs[0];
    int last = y->rank - 1;
    int64_t depth = state->taps * state->group_inputs;
    int64_t group = block->start[1] / state->group_outputs;
    sl_region pixel = *block;
    pixel.start[1] = 0;
    for (int64_t i = 0; i < block->count[last]; i++, pixel.start[last]++) {
        sample_window(job, &pixel, group, (float *)job->scratch + i * depth);
    }
    int64_t column =
        block->start[1] % state->group_outputs - job->first_panel * call->kernels->panel_width;
    int64_t skipped =
        group * sl_panels_size(call->kernels, depth, state->group_outputs) + column * depth;
    const float *bias = sl_input_of(call, BIAS) ? job->inputs[BIAS] : NULL;
    call->kernels->gemm(&(sl_gemm){.rows = block->count[last],
                                   .columns = block->count[1],
                                   .tap_count = 1,
                                   .tap_depth = depth,
                                   .a = job->scratch,
                                   .a_stride = depth,
                                   .panels = (const float *)job->inputs[W] + skipped,
                                   .c = (float *)job->outputs[0] + sl_region_offset(block, y),
                                   .c_stride = y->strides[last],
                                   .finish.bias = bias ? bias + block->start[1] : NULL});
}

static void compute_line(const sl_job *job, const sl_region *line, int last) {
    int64_t group_outputs = ((const deform_state *)job->call->state)->group_outputs;
    sl_region block = *line;
    for (; block.start[last] < sl_region_end(line, last); block.start[last] += BLOCK_PIXELS) {
        block.count[last] = sl_min(BLOCK_PIXELS, sl_region_end(line, last) - block.start[last]);
        for (block.start[1] = line->start[1]; block.start[1] < sl_region_end(line, 1);
             block.start[1] += block.count[1]) {
            block.count[1] = sl_min(group_outputs - block.start[1] % group_outputs,
                                    sl_region_end(line, 1) - block.start[1]);
            compute_block(job, &block);
        }
    }
}

static sl_status deform_run(const sl_job *job) {
    int rank = job->call->outputs[0]->rank;
    uint32_t whole = 1U << 1 | 1U << (rank - 1);
    sl_region line = sl_group_first(&job->region, rank, whole);
    do {
        compute_line(job, &line, rank - 1);
    } while (sl_group_next(&job->region, rank, whole, &line));
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "DeformConv",
    .since = 19,
    .min_inputs = 3,
    .max_inputs = 5,
    .params_size = sizeof(deform_params),
    .state_size = sizeof(deform_state),
    .parse = deform_parse,
    .infer = deform_infer,
    .layout = deform_layout,
    .packing = deform_packing,
    .arrange = sl_arrange_channels_last,
    .prepare = deform_prepare,
    .footprint = deform_footprint,
    .run = deform_run,
}};

SL_OP_FAMILY(deform, rows);
