/* RNN, GRU and LSTM. A region is some directions of some sequences, from their start to their end.
 * The input's share of the gates is one product for many steps; the state's is one for each. */
#include <inttypes.h>
#include <string.h>

#include "ops/product/product.h"
#include "ops/recurrent/cell.h"
#include "ops/shapes.h"

enum {
    X,
    W,
    R,
    BIAS,
    LENGTHS,
    FIRST_HIDDEN,
    FIRST_CELL,
    PEEPHOLES
};

enum {
    Y,
    LAST_HIDDEN,
    LAST_CELL
};

enum {
    /* Steps times sequences in one product with W: enough to pay for reading W, and R again. */
    BLOCK_ROWS = 20 * SL_GEMM_ROWS,
    GATE_COST = 4 * (int)SL_COST_PER_ELEMENT
};

typedef enum direction {
    FORWARD,
    REVERSE,
    BIDIRECTIONAL
} direction;

typedef struct recurrent_params {
    sl_cell_params cell;
    direction direction;
    int64_t hidden_size; /* -1 to follow R */
    bool batch_first;
} recurrent_params;

typedef struct recurrent_state {
    int64_t steps, directions, batch, depth, size;
    int time_axis, direction_axis, batch_axis; /* of Y; X and the states have the batch at 0 or 1 */
} recurrent_state;

static sl_status parse_kind(sl_attributes *attributes, const sl_cell_kind *kind,
                            recurrent_params *params) {
    static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};
    params->direction = (direction)sl_attribute_choice(attributes, "direction", directions);
    params->hidden_size = sl_attribute_int(attributes, "hidden_size", -1);
    if (attributes->opset < 7) { /* it only permits leaving Y out */
        (void)sl_attribute_int(attributes, "output_sequence", 0);
    }
    int64_t layout = attributes->opset >= 14 ? sl_attribute_int(attributes, "layout", 0) : 0;
    if (layout != 0 && layout != 1) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"layout\" must be 0 or 1");
    }
    params->batch_first = layout;
    return sl_cell_parse(attributes, kind, params->direction == BIDIRECTIONAL ? 2 : 1,
                         &params->cell);
}

static sl_status rnn_parse(sl_attributes *attributes, void *params) {
    return parse_kind(attributes, &sl_cell_rnn, params);
}

static sl_status gru_parse(sl_attributes *attributes, void *params) {
    ((recurrent_params *)params)->cell.linear_before_reset =
        sl_attribute_int(attributes, "linear_before_reset", 0) != 0;
    return parse_kind(attributes, &sl_cell_gru, params);
}

static sl_status lstm_parse(sl_attributes *attributes, void *params) {
    ((recurrent_params *)params)->cell.input_forget =
        sl_attribute_int(attributes, "input_forget", 0) != 0;
    return parse_kind(attributes, &sl_cell_lstm, params);
}

static int batch_axis_of_x(const sl_call *call) {
    return ((const recurrent_params *)call->params)->batch_first ? 0 : 1;
}

static sl_tensor state_shape(const sl_call *call) {
    const recurrent_state *state = call->state;
    sl_tensor shape = {.dtype = SL_FLOAT32, .rank = 3, .dims[2] = state->size};
    shape.dims[batch_axis_of_x(call)] = state->batch;
    shape.dims[1 - batch_axis_of_x(call)] = state->directions;
    return shape;
}

static sl_status check_operands(const sl_call *call) {
    const recurrent_state *state = call->state;
    int64_t directions = state->directions;
    int64_t width = ((const sl_cell_kind *)call->op->data)->gates * state->size;
    sl_tensor carried = state_shape(call);
    SL_TRY(SL_REQUIRE_SHAPE(call, R, "R", SL_FLOAT32, directions, width, state->size));
    SL_TRY(SL_REQUIRE_SHAPE(call, W, "W", SL_FLOAT32, directions, width, state->depth));
    SL_TRY(SL_REQUIRE_SHAPE(call, BIAS, "B", SL_FLOAT32, directions, 2 * width));
    SL_TRY(SL_REQUIRE_SHAPE(call, LENGTHS, "sequence_lens", SL_INT32, state->batch));
    SL_TRY(sl_require_shape(call, FIRST_HIDDEN, "initial_h", &carried));
    SL_TRY(sl_require_shape(call, FIRST_CELL, "initial_c", &carried));
    return SL_REQUIRE_SHAPE(call, PEEPHOLES, "P", SL_FLOAT32, directions, 3 * state->size);
}

static sl_status recurrent_infer(sl_call *call) {
    const recurrent_params *params = call->params;
    recurrent_state *state = call->state;
    const sl_tensor *x = call->inputs[X];
    SL_TRY(sl_require_float32_of_rank(call, X, "X", 3));
    SL_TRY(sl_require_float32_of_rank(call, R, "R", 3));
    *state = (recurrent_state){.steps = x->dims[1 - batch_axis_of_x(call)],
                               .directions = params->direction == BIDIRECTIONAL ? 2 : 1,
                               .batch = x->dims[batch_axis_of_x(call)],
                               .depth = x->dims[2],
                               .size = call->inputs[R]->dims[2],
                               .time_axis = params->batch_first ? 1 : 0,
                               .direction_axis = params->batch_first ? 2 : 1,
                               .batch_axis = params->batch_first ? 0 : 2};
    if (params->hidden_size != -1 && params->hidden_size != state->size) {
        return sl_fail(SL_CODE_ARGUMENT, "R is %s, but \"hidden_size\" is %" PRId64,
                       sl_tensor_text(call->inputs[R]).text, params->hidden_size);
    }
    SL_TRY(check_operands(call));
    sl_tensor *y = call->outputs[Y];
    *y = (sl_tensor){.dtype = SL_FLOAT32, .rank = 4, .dims[3] = state->size};
    y->dims[state->time_axis] = state->steps;
    y->dims[state->direction_axis] = state->directions;
    y->dims[state->batch_axis] = state->batch;
    for (size_t i = LAST_HIDDEN; i < call->output_count; i++) {
        if (call->outputs[i]) {
            *call->outputs[i] = state_shape(call);
        }
    }
    return SL_OK;
}

static sl_layout recurrent_layout(const sl_call *call, size_t input) {
    (void)call;
    return input == W || input == R ? SL_LAYOUT_PANELS : SL_LAYOUT_ROWS;
}

/* Every step needs every column, so a direction's weights cannot be taken in passes. */
static void recurrent_packing(const sl_call *call, size_t input, sl_packing *packing) {
    const sl_tensor *weights = call->inputs[input];
    int64_t matrices = input == R ? ((const sl_cell_kind *)call->op->data)->matrices : 1;
    int64_t columns = weights->dims[1] / matrices;
    const int64_t *strides = weights->strides;
    *packing = (sl_packing){
        .view = {.dtype = SL_FLOAT32,
                 .rank = 4,
                 .dims = {weights->dims[0], matrices, weights->dims[2], columns},
                 .strides = {strides[0], columns * strides[1], strides[2], strides[1]}},
        .batch_rank = 2,
        .output_axis = -1};
}

/* Exporters go on to join the directions' results side by side, which is then a view. */
static void recurrent_arrange(sl_call *call) {
    if (!((const recurrent_params *)call->params)->batch_first) {
        sl_tensor_set_order(call->outputs[Y], (const int[]){0, 2, 1, 3});
    }
}

static sl_status recurrent_prepare(sl_call *call, sl_work *work) {
    const recurrent_state *state = call->state;
    int64_t gates = ((const sl_cell_kind *)call->op->data)->gates;
    double sums = (double)gates * (double)sl_tensor_count(work->output);
    work->flops = 2 * sums * (double)(state->depth + state->size);
    work->cost =
        work->flops + GATE_COST * sums +
        SL_COST_PER_ELEMENT * (double)state->steps * (double)sl_tensor_count(call->inputs[R]);
    work->may_refuse = sl_input_of(call, LENGTHS) != NULL;

    /* Each tile reads all of R at every step, so the batch is cut finely only to fill threads. */
    int64_t share = sl_divide_up(state->batch * state->directions, sl_max(work->threads, 1));
    int64_t grain = sl_min(share, SL_GEMM_ROWS);
    sl_work_divide(work, state->direction_axis, 1);
    sl_work_divide(work, state->batch_axis, grain);
    sl_work_limit(work, state->batch_axis, grain, BLOCK_ROWS);
    int64_t rows = sl_work_extent(work, state->batch_axis);
    int64_t block_rows = sl_min(BLOCK_ROWS, rows * state->steps);
    work->scratch_bytes = (size_t)((2 * rows + block_rows * gates) * state->size) * sizeof(float);
    return SL_OK;
}

static void recurrent_footprint(const sl_call *call, size_t input, const sl_region *region,
                                sl_region *needed) {
    const recurrent_state *state = call->state;
    if (input == X || input == FIRST_HIDDEN || input == FIRST_CELL) {
        needed->start[batch_axis_of_x(call)] = region->start[state->batch_axis];
        needed->count[batch_axis_of_x(call)] = region->count[state->batch_axis];
    }
}

/* One direction of a job's sequences. */
typedef struct pass {
    const sl_job *job;
    const recurrent_state *state;
    int64_t direction;
    bool reversed;
    int64_t first;               /* sequence of the batch */
    int64_t lengths[BLOCK_ROWS]; /* of each */
    sl_cell_step step;
} pass;

static size_t row_bytes(const pass *at) {
    return (size_t)at->state->size * sizeof(float);
}

static sl_status read_lengths(pass *at) {
    const int32_t *given = sl_input_of(at->job->call, LENGTHS) ? at->job->inputs[LENGTHS] : NULL;
    for (int64_t row = 0; row < at->step.rows; row++) {
        int64_t length = at->lengths[row] = given ? given[at->first + row] : at->state->steps;
        if (length < 0 || length > at->state->steps) {
            return sl_fail(SL_CODE_ARGUMENT,
                           "sequence_lens holds %" PRId64 "; X has %" PRId64 " steps", length,
                           at->state->steps);
        }
    }
    return SL_OK;
}

static int64_t state_offset(const pass *at, const sl_tensor *tensor, int64_t row) {
    int axis = batch_axis_of_x(at->job->call);
    return (at->first + row) * tensor->strides[axis] + at->direction * tensor->strides[1 - axis];
}

static void load_state(const pass *at, size_t input, float *rows) {
    const sl_tensor *tensor = sl_input_of(at->job->call, input);
    for (int64_t row = 0; row < at->step.rows; row++, rows += at->state->size) {
        if (tensor) {
            memcpy(rows, (const float *)at->job->inputs[input] + state_offset(at, tensor, row),
                   row_bytes(at));
        } else {
            memset(rows, 0, row_bytes(at));
        }
    }
}

/* Zeros if there are no `rows`. */
static void store_state(const pass *at, size_t output, int64_t row, const float *rows) {
    const sl_tensor *tensor = sl_output_of(at->job->call, output);
    if (!tensor) {
        return;
    }
    float *to = (float *)at->job->outputs[output] + state_offset(at, tensor, row);
    if (rows) {
        memcpy(to, rows + row * at->state->size, row_bytes(at));
    } else {
        memset(to, 0, row_bytes(at));
    }
}

static float *y_at(const pass *at, int64_t row, int64_t time) {
    const recurrent_state *state = at->state;
    const int64_t *strides = at->job->call->outputs[Y]->strides;
    return (float *)at->job->outputs[Y] +
           (time * strides[state->time_axis] + at->direction * strides[state->direction_axis] +
            (at->first + row) * strides[state->batch_axis]);
}

/* Sequences all start at step 0, so in reverse they are at different times. One that has ended
 * idles on, and what it computes is not kept. */
static int64_t time_of(const pass *at, int64_t row, int64_t step) {
    return at->reversed ? sl_max(at->lengths[row] - 1 - step, 0) : step;
}

/* This direction's row of an optional input, from `column` on. */
static const float *row_of(const pass *at, size_t input, int64_t column) {
    const sl_tensor *tensor = sl_input_of(at->job->call, input);
    return tensor ? (const float *)at->job->inputs[input] +
                        (at->direction * tensor->strides[0] + column)
                  : NULL;
}

/* Starts the gates of `count` steps from their input. */
static void project(const pass *at, int64_t first, int64_t count, float *gates) {
    const sl_call *call = at->job->call;
    const int64_t *strides = call->inputs[X]->strides;
    int axis = batch_axis_of_x(call);
    int64_t width = call->inputs[W]->dims[1];
    int64_t offsets[BLOCK_ROWS];
    for (int64_t i = 0; i < count; i++) {
        for (int64_t row = 0; row < at->step.rows; row++) {
            offsets[i * at->step.rows + row] =
                (at->first + row) * strides[axis] + time_of(at, row, first + i) * strides[1 - axis];
        }
    }
    call->kernels->gemm(
        &(sl_gemm){.rows = count * at->step.rows,
                   .columns = width,
                   .tap_count = 1,
                   .tap_depth = at->state->depth,
                   .a = at->job->inputs[X],
                   .row_offsets = offsets,
                   .panels = (const float *)at->job->inputs[W] +
                             at->direction * sl_panels_size(call->kernels, at->state->depth, width),
                   .c = gates,
                   .c_stride = width,
                   .finish.bias = row_of(at, BIAS, 0)});
}

static void keep_results(const pass *at, int64_t step) {
    for (int64_t row = 0; row < at->step.rows; row++) {
        if (step < at->lengths[row]) {
            memcpy(y_at(at, row, time_of(at, row, step)), at->step.hidden + row * at->state->size,
                   row_bytes(at));
        }
        if (step == at->lengths[row] - 1) {
            store_state(at, LAST_HIDDEN, row, at->step.hidden);
            store_state(at, LAST_CELL, row, at->step.carried);
        }
    }
}

/* Zeroes what no step writes. Returns the number of steps. */
static int64_t clear_padding(const pass *at) {
    int64_t longest = 0;
    for (int64_t row = 0; row < at->step.rows; row++) {
        longest = sl_max(longest, at->lengths[row]);
        for (int64_t time = at->lengths[row]; time < at->state->steps; time++) {
            memset(y_at(at, row, time), 0, row_bytes(at));
        }
        if (at->lengths[row] == 0) {
            store_state(at, LAST_HIDDEN, row, NULL);
            store_state(at, LAST_CELL, row, NULL);
        }
    }
    return longest;
}

static void run_pass(pass *at) {
    const sl_call *call = at->job->call;
    const sl_cell_kind *kind = call->op->data;
    sl_cell_step *step = &at->step;
    int64_t width = kind->gates * step->size;
    int64_t packed = sl_panels_size(call->kernels, step->size, width / kind->matrices);
    step->functions = step->params->functions[at->direction];
    step->panels = (const float *)at->job->inputs[R] + at->direction * kind->matrices * packed;
    step->bias = row_of(at, BIAS, width);
    step->peepholes = row_of(at, PEEPHOLES, 0);
    load_state(at, FIRST_HIDDEN, step->hidden);
    load_state(at, FIRST_CELL, step->carried);

    float *gates = step->carried + step->rows * step->size;
    int64_t steps = clear_padding(at);
    int64_t block = BLOCK_ROWS / step->rows;
    int64_t weights = width * (at->state->depth + step->size);
    for (int64_t first = 0; first < steps && sl_job_goes_on(at->job, weights); first += block) {
        int64_t count = sl_min(block, steps - first);
        project(at, first, count, gates);
        for (int64_t i = 0; i < count; i++) {
            step->gates = gates + i * step->rows * width;
            step->is_odd = (first + i) % 2;
            kind->advance(step);
            keep_results(at, first + i);
        }
    }
}

static sl_status recurrent_run(const sl_job *job) {
    const recurrent_params *params = job->call->params;
    const recurrent_state *state = job->call->state;
    int64_t rows = job->region.count[state->batch_axis];
    pass at = {.job = job,
               .state = state,
               .first = job->region.start[state->batch_axis],
               .step = {.kernels = job->call->kernels,
                        .params = &params->cell,
                        .rows = rows,
                        .size = state->size,
                        .hidden = job->scratch,
                        .carried = (float *)job->scratch + rows * state->size}};
    SL_TRY(read_lengths(&at));
    for (int64_t i = 0; i < job->region.count[state->direction_axis]; i++) {
        at.direction = job->region.start[state->direction_axis] + i;
        at.reversed = at.direction == 1 || params->direction == REVERSE;
        run_pass(&at);
    }
    return SL_OK;
}

#define RECURRENT(op_name, kind, inputs, outputs)                                                  \
    .name = (op_name), .since = 1, .min_inputs = 3, .max_inputs = (inputs),                        \
    .max_outputs = (outputs), .traits = SL_OP_RUNS_EMPTY, .params_size = sizeof(recurrent_params), \
    .state_size = sizeof(recurrent_state), .data = &(kind), .infer = recurrent_infer,              \
    .layout = recurrent_layout, .packing = recurrent_packing, .arrange = recurrent_arrange,        \
    .prepare = recurrent_prepare, .footprint = recurrent_footprint, .run = recurrent_run

static const sl_op rows[] = {
    {RECURRENT("RNN", sl_cell_rnn, 6, 2), .parse = rnn_parse},
    {RECURRENT("GRU", sl_cell_gru, 6, 2), .parse = gru_parse},
    {RECURRENT("LSTM", sl_cell_lstm, 8, 3), .parse = lstm_parse},
};

SL_OP_FAMILY(recurrent, rows);
