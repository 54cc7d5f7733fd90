/* What the operators that reduce axes share: Reduce*, ArgMax and ArgMin. */
#ifndef SL_OPS_REDUCE_REDUCTION_H
#define SL_OPS_REDUCE_REDUCTION_H

#include "base/walk.h"
#include "ops/operands.h"
#include "ops/support.h"

typedef struct sl_reduction_params {
    sl_ints axes;
    bool keeps_axes;
    bool empty_means_none;
    int64_t axis;    /* ArgMax and ArgMin */
    bool takes_last; /* of equal elements */
} sl_reduction_params;

/* Every row's state is a bit for each of the input's axes that it reduces. */
static inline uint32_t sl_reduced_axes(const sl_call *call) {
    return *(const uint32_t *)call->state;
}

/* For `infer`, once the state is set. The output gets the input's type. */
void sl_reduction_shape(sl_call *call);

/* For `prepare`: sets the cost and the cuts. */
void sl_reduction_divide(const sl_call *call, sl_work *work, double term_cost);

void sl_reduction_footprint(const sl_call *call, size_t input, const sl_region *region,
                            sl_region *needed);

/* Begins to walk a job's results (operand 0) and the first term of each (operand 1). */
bool sl_reduction_walk(const sl_job *job, sl_walk *walk);

#define SL_REDUCTION_FIELDS(op_name, first_opset, inputs)                                         \
    .name = (op_name), .since = (first_opset), .min_inputs = 1, .max_inputs = (inputs),           \
    .params_size = sizeof(sl_reduction_params), .state_size = sizeof(uint32_t),                   \
    .traits = SL_OP_IN_FLOAT32, .layout = sl_layout_first_only, .arrange = sl_arrange_like_input, \
    .footprint = sl_reduction_footprint

#endif
