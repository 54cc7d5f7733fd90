/* The parts of NonMaxSuppression and Unique, whose results have a size that the data decides.
 *
 * The search runs once, into tensors that are large enough for any result. Only a count then
 * reaches the planner, so a plan is found again by that and not by the whole input. */
#ifndef SL_OPS_REDUCE_SELECTION_H
#define SL_OPS_REDUCE_SELECTION_H

#include "ops/op.h"

/* Internal: takes NonMaxSuppression's inputs and attribute. Gives how many boxes each class of each
 * batch keeps, as int64 [batch, class], and their numbers, as int32 [batch, class, most]. */
extern const sl_op sl_op_suppress;

/* Internal: from those two and the sum of the counts, gives NonMaxSuppression's result. */
extern const sl_op sl_op_list_boxes;

/* Internal: takes Unique's input and attributes, with "axis" 0 by default. Gives the number of
 * distinct slices, as int64 [1]; then Unique's other results, each as long as the axis. */
extern const sl_op sl_op_find_distinct;

#endif
