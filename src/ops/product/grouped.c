/* GroupedMatMul. A tile gathers the rows that chose each group into one product. float64
 * is untuned. */
#include <inttypes.h>
#include <string.h>

#include "ops/shapes.h"

enum {
    TOKENS,
    WEIGHTS,
    CHOICES,
    BIAS
};

enum {
    TILE_CHOICES = 1024, /* many, so that each group has rows enough to pay for its weights */
    BLOCK_ROWS = 16 * SL_GEMM_ROWS,
    DONE = -1
};

/* The parameter says whether each matrix is transposed. */
static sl_status grouped_parse(sl_attributes *attributes, void *params) {
    *(bool *)params = sl_attribute_int(attributes, "transB", 0) != 0;
    return SL_OK;
}

/* As [group, depth, column]. */
static sl_tensor matrices_of(const sl_call *call) {
    const sl_tensor *weights = call->inputs[WEIGHTS];
    sl_tensor view = *weights;
    for (int axis = 1; *(const bool *)call->params && axis < 3; axis++) {
        view.dims[axis] = weights->dims[3 - axis];
        view.strides[axis] = weights->strides[3 - axis];
    }
    return view;
}

static sl_status grouped_infer(sl_call *call) {
    sl_dtype dtype = call->inputs[TOKENS]->dtype;
    if (dtype != SL_FLOAT64) {
        SL_TRY(sl_require_float32_of_rank(call, TOKENS, "the input", 2));
    }
    SL_TRY(sl_require_same_type(call, WEIGHTS, TOKENS));
    SL_TRY(sl_require_axes(call, WEIGHTS, "the weight", 3));
    SL_TRY(sl_require_indices(call, CHOICES));
    SL_TRY(sl_require_axes(call, CHOICES, "group_indices", 2));
    sl_tensor matrices = matrices_of(call);
    const int64_t *choices = call->inputs[CHOICES]->dims;
    SL_TRY(SL_REQUIRE_SHAPE(call, TOKENS, "the input", dtype, choices[0], matrices.dims[1]));
    SL_TRY(SL_REQUIRE_SHAPE(call, BIAS, "the bias", dtype, matrices.dims[0], matrices.dims[2]));
    int64_t dims[] = {choices[0], choices[1], matrices.dims[2]};
    return sl_tensor_make(dtype, 3, dims, call->outputs[0]);
}

static bool has_kernel(const sl_call *call) {
    return call->inputs[TOKENS]->dtype == SL_FLOAT32;
}

static sl_layout grouped_layout(const sl_call *call, size_t input) {
    if (input != WEIGHTS) {
        return SL_LAYOUT_ROWS;
    }
    return has_kernel(call) ? SL_LAYOUT_PANELS : SL_LAYOUT_ANY;
}

/* Whether the matrices are the rows of one tall matrix, as they are unless transposed. */
static bool is_stacked(const sl_tensor *matrices) {
    return matrices->strides[0] == matrices->dims[1] * matrices->strides[1];
}

/* Which groups a region needs depends on the data. So only a stack can stream, by its columns. */
static void grouped_packing(const sl_call *call, size_t input, sl_packing *packing) {
    (void)input;
    sl_tensor view = matrices_of(call);
    *packing = (sl_packing){.view = view, .batch_rank = 1, .output_axis = -1};
    if (is_stacked(&view)) {
        *packing = (sl_packing){.view = {.dtype = view.dtype,
                                         .rank = 2,
                                         .dims = {view.dims[0] * view.dims[1], view.dims[2]},
                                         .strides = {view.strides[1], view.strides[2]}},
                                .output_axis = 2};
    }
}

static sl_status grouped_prepare(sl_call *call, sl_work *work) {
    const sl_tensor *y = work->output;
    int64_t width = call->kernels->panel_width;
    work->flops = 2 * (double)sl_tensor_count(y) * (double)call->inputs[TOKENS]->dims[1];
    work->cost += 4 * work->flops; /* a group has few rows, so the time goes into its weights */
    work->may_refuse = true;
    sl_work_limit(work, 1, 1, TILE_CHOICES);
    sl_work_limit(work, 0, 1, TILE_CHOICES / sl_work_extent(work, 1));
    sl_work_divide(work, 2, width);
    sl_work_divide(work, 0, 1);
    work->scratch_bytes =
        TILE_CHOICES * sizeof(int64_t) + (size_t)(BLOCK_ROWS * width) * sizeof(float);
    return SL_OK;
}

static void grouped_footprint(const sl_call *call, size_t input, const sl_region *region,
                              sl_region *needed) {
    if (input == TOKENS || input == CHOICES) {
        sl_follow_axis(needed, 0, region, 0);
    } else {
        sl_follow_axis(needed, input == BIAS || *(const bool *)call->params ? 1 : 2, region, 2);
    }
}

static sl_status read_choices(const sl_job *job, int64_t *groups) {
    const sl_tensor *choices = job->call->inputs[CHOICES];
    const sl_region *region = &job->region;
    int64_t count = job->call->inputs[WEIGHTS]->dims[0];
    for (int64_t token = region->start[0]; token < sl_region_end(region, 0); token++) {
        for (int64_t i = region->start[1]; i < sl_region_end(region, 1); i++, groups++) {
            *groups = sl_element_as_int(job->inputs[CHOICES], choices->dtype,
                                        token * choices->strides[0] + i);
            if (*groups < 0 || *groups >= count) {
                return sl_fail(SL_CODE_ARGUMENT,
                               "group_indices holds %" PRId64 "; there are %" PRId64 " groups",
                               *groups, count);
            }
        }
    }
    return SL_OK;
}

/* Choices of one group. */
typedef struct block {
    int64_t group, rows;
    int64_t from[BLOCK_ROWS], to[BLOCK_ROWS]; /* offsets in the input and the output */
} block;

static void multiply_block(const sl_job *job, const block *chosen, float *results) {
    const sl_call *call = job->call;
    int64_t width = call->kernels->panel_width;
    sl_tensor matrices = matrices_of(call);
    int64_t depth = matrices.dims[1];
    const sl_tensor *bias = sl_input_of(call, BIAS);
    int64_t end = sl_region_end(&job->region, 2);
    sl_gemm gemm = {.rows = chosen->rows,
                    .tap_count = 1,
                    .tap_depth = depth,
                    .a = job->inputs[TOKENS],
                    .row_offsets = chosen->from,
                    .c = results,
                    .c_stride = width};
    for (int64_t column = job->region.start[2]; column < end; column += width) {
        int64_t panel = column / width - job->first_panel;
        panel = is_stacked(&matrices)
                    ? panel * matrices.dims[0] + chosen->group
                    : chosen->group * sl_divide_up(matrices.dims[2], width) + panel;
        gemm.columns = sl_min(width, end - column);
        gemm.panels = (const float *)job->inputs[WEIGHTS] + panel * depth * width;
        if (bias) {
            gemm.finish.bias =
                (const float *)job->inputs[BIAS] + (chosen->group * bias->strides[0] + column);
        }
        call->kernels->gemm(&gemm);
        for (int64_t row = 0; row < chosen->rows; row++) {
            memcpy((float *)job->outputs[0] + (chosen->to[row] + column), results + row * width,
                   (size_t)gemm.columns * sizeof(float));
        }
    }
}

static void multiply_float64(const sl_job *job, const block *chosen) {
    sl_tensor matrices = matrices_of(job->call);
    const sl_tensor *bias = sl_input_of(job->call, BIAS);
    const double *x = job->inputs[TOKENS];
    const double *weights = job->inputs[WEIGHTS];
    const double *addends = bias ? job->inputs[BIAS] : NULL;
    for (int64_t n = job->region.start[2]; n < sl_region_end(&job->region, 2); n++) {
        int64_t column = chosen->group * matrices.strides[0] + n * matrices.strides[2];
        for (int64_t row = 0; row < chosen->rows; row++) {
            double sum = bias ? addends[chosen->group * bias->strides[0] + n] : 0;
            for (int64_t k = 0; k < matrices.dims[1]; k++) {
                sum += x[chosen->from[row] + k] * weights[column + k * matrices.strides[1]];
            }
            ((double *)job->outputs[0])[chosen->to[row] + n] = sum;
        }
    }
}

static sl_status grouped_run(const sl_job *job) {
    const sl_region *region = &job->region;
    const int64_t *strides = job->call->outputs[0]->strides;
    int64_t *groups = job->scratch;
    int64_t count = region->count[0] * region->count[1];
    SL_TRY(read_choices(job, groups));
    block chosen;
    for (int64_t first = 0; first < count; first++) {
        if (groups[first] == DONE) {
            continue;
        }
        chosen.group = groups[first];
        chosen.rows = 0;
        for (int64_t i = first; i < count && chosen.rows < BLOCK_ROWS; i++) {
            if (groups[i] == chosen.group) {
                int64_t token = region->start[0] + i / region->count[1];
                chosen.from[chosen.rows] = token * job->call->inputs[TOKENS]->strides[0];
                chosen.to[chosen.rows++] =
                    token * strides[0] + (region->start[1] + i % region->count[1]) * strides[1];
                groups[i] = DONE;
            }
        }
        if (has_kernel(job->call)) {
            multiply_block(job, &chosen, (void *)(groups + TILE_CHOICES));
        } else {
            multiply_float64(job, &chosen);
        }
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "GroupedMatMul",
    .since = 29,
    .min_inputs = 3,
    .max_inputs = 4,
    .params_size = sizeof(bool),
    .parse = grouped_parse,
    .infer = grouped_infer,
    .layout = grouped_layout,
    .packing = grouped_packing,
    .prepare = grouped_prepare,
    .footprint = grouped_footprint,
    .run = grouped_run,
}};

SL_OP_FAMILY(grouped, rows);
