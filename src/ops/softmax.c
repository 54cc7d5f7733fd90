/* Softmax, along one axis or (before opset 13) over everything from that axis on. */
#include "ops/softmax.h"
#include "base/walk.h"
#include "ops/support.h"

typedef struct softmax_params {
    int64_t axis;
} softmax_params;

typedef struct softmax_state {
    int first, end; /* the axes that make one row */
} softmax_state;

static sl_status softmax_parse(sl_attributes *attributes, void *params) {
    *(softmax_params *)params =
        (softmax_params){sl_attribute_int(attributes, "axis", attributes->opset < 13 ? 1 : -1)};
    return SL_OK;
}

static sl_status softmax_infer(sl_call *call) {
    const softmax_params *params = call->params;
    softmax_state *state = call->state;
    SL_TRY(sl_require_float32(call));
    SL_TRY(sl_resolve_axis(params->axis, call->inputs[0]->rank, &state->first));
    state->end = call->opset < 13 ? call->inputs[0]->rank : state->first + 1;
    return sl_infer_same(call);
}

bool sl_is_softmax_of_rows(const sl_call *call) {
    const softmax_state *state = call->state;
    return call->op->infer == softmax_infer && state->first == call->outputs[0]->rank - 1;
}

static sl_layout softmax_layout(const sl_call *call, size_t input) {
    (void)input;
    const softmax_state *state = call->state;
    return state->end - state->first > 1 ? SL_LAYOUT_DENSE : SL_LAYOUT_ANY;
}

static sl_status softmax_prepare(sl_call *call, sl_work *work) {
    const softmax_state *state = call->state;
    const sl_tensor *y = call->outputs[0];
    work->cost = 4 * SL_COST_PER_ELEMENT * (double)sl_tensor_count(y);
    work->scratch_bytes = (size_t)y->dims[state->first] * sizeof(float);
    sl_work_divide_outer(work, (1U << state->end) - (1U << state->first));
    return SL_OK;
}

static sl_status softmax_run(const sl_job *job) {
    const sl_call *call = job->call;
    const softmax_state *state = call->state;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[0]};
    int64_t count = sl_tensor_span(tensors[0], state->first, state->end);
    bool one_axis = state->end - state->first == 1;
    int64_t y_step = one_axis ? tensors[0]->strides[state->first] : 1;
    int64_t x_step = one_axis ? tensors[1]->strides[state->first] : 1;
    sl_region rows = job->region;
    for (int axis = state->first; axis < state->end; axis++) {
        rows.count[axis] = 1;
    }

    float *row = job->scratch;
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &rows, tensors, 2); more; more = sl_walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            float *y = (float *)job->outputs[0] + walk.offset[0] + i * walk.step[0];
            const float *x = (const float *)job->inputs[0] + walk.offset[1] + i * walk.step[1];
            for (int64_t k = 0; x_step != 1 && k < count; k++) {
                row[k] = x[k * x_step];
            }
            call->kernels->softmax(y_step == 1 ? y : row, x_step == 1 ? x : row, count, 1, NULL);
            for (int64_t k = 0; y_step != 1 && k < count; k++) {
                y[k * y_step] = row[k];
            }
        }
    }
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "Softmax",
    .since = 1,
    .min_inputs = 1,
    .max_inputs = 1,
    .traits = SL_OP_IN_PLACE,
    .params_size = sizeof(softmax_params),
    .state_size = sizeof(softmax_state),
    .parse = softmax_parse,
    .infer = softmax_infer,
    .layout = softmax_layout,
    .arrange = sl_arrange_like_input,
    .prepare = softmax_prepare,
    .footprint = sl_footprint_pointwise,
    .run = softmax_run,
}};

SL_OP_FAMILY(softmax, rows);
