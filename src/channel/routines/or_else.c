/* The operator always copies its first input, and the channel puts the second in that one's place.
 * Both are row-major and of one type and shape, so the routine fits either. */
#include "channel/routines/or_else.h"

#include "ops/gradient.h"
#include "ops/support.h"

enum {
    NEW,
    OLD,
    INPUT_COUNT
};

static sl_status or_else_infer(sl_call *call) {
    const sl_tensor *newer = call->inputs[NEW];
    const sl_tensor *older = call->inputs[OLD];
    if (newer->dtype != older->dtype || !sl_tensor_same_dims(newer, older)) {
        return sl_fail(SL_CODE_ARGUMENT, "the new value is %s; the old one is %s",
                       sl_tensor_text(newer).text, sl_tensor_text(older).text);
    }
    return sl_infer_same(call);
}

static sl_status or_else_run(const sl_job *job) {
    return sl_op_copy.run(job);
}

/* Opaque, so that no update keeps the history of the one before. */
const sl_op sl_op_or_else = {
    .name = "OrElse",
    .domain = SL_TRAINING_DOMAIN,
    .since = 1,
    .min_inputs = INPUT_COUNT,
    .max_inputs = INPUT_COUNT,
    .traits = SL_OP_OPAQUE,
    .infer = or_else_infer,
    .prepare = sl_prepare_pointwise,
    .footprint = sl_footprint_pointwise,
    .run = or_else_run,
};

void sl_or_else_choose_at_call(sl_channel *channel, sl_order *order, sl_view *inputs) {
    if (order->op == &sl_op_or_else && order->input_count == INPUT_COUNT && inputs[NEW].cell &&
        inputs[NEW].cell->failure && inputs[OLD].cell) {
        sl_view_release(channel, &inputs[NEW]);
        inputs[NEW] = sl_view_copy(&inputs[OLD]);
        order->inputs[NEW] = order->inputs[OLD];
    }
}

void sl_or_else_choose(sl_channel *channel, sl_cell_recipe *recipe) {
    if (recipe->routine->call.op == &sl_op_or_else && recipe->inputs[NEW].cell->failure) {
        sl_edge_redirect(channel, &recipe->inputs[NEW], &recipe->inputs[OLD]);
    }
}
