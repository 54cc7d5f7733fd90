/* Appending steps to a draft, and getting items into the forms that steps need. */
#ifndef SL_PLAN_LOWER_EMIT_H
#define SL_PLAN_LOWER_EMIT_H

#include "plan/draft.h"

/* Gives an item a new block of a device's arena, which the next step will write. */
sl_status sl_emit_block(sl_draft *draft, sl_item *item, uint32_t device);

/* Gives an item that was folded a block for its contents, and reads one that is in a file. Does
 * nothing to others. */
sl_status sl_emit_in_memory(sl_draft *draft, const sl_node *node, sl_item *item);

/* Replaces an operand that is a weight by one that its step reads for itself. */
sl_status sl_emit_leave_stored(sl_draft *draft, sl_item **operand);

/* Appends a step whose operands have blocks. */
sl_status sl_emit_step(sl_draft *draft, const sl_draft_step *step);

/* Makes a compute in the plan from an inferred call. It gets copies of the state and the outputs,
 * and room for `input_count` inputs, which the caller fills. */
sl_status sl_emit_compute_begin(sl_draft *draft, const sl_call *call, size_t input_count,
                                sl_compute **compute);
sl_status sl_emit_compute_input(sl_draft *draft, sl_compute *compute, size_t input,
                                const sl_item *item);

/* Prepares the compute, and appends `step` for it unless its outputs are empty. */
sl_status sl_emit_compute_end(sl_draft *draft, sl_compute *compute, sl_draft_step *step);

/* A new copy of a host item, with the strides of `layout`. */
sl_status sl_emit_copy(sl_draft *draft, const sl_node *node, sl_item *item, const sl_tensor *layout,
                       sl_item **copy);

/* The same by one of the operators in ops/transfer.h. If it writes, the caller puts the copy's
 * block in its file. */
sl_status sl_emit_transfer(sl_draft *draft, const sl_node *node, const sl_op *op, sl_item *item,
                           const sl_tensor *layout, sl_item **copy);

/* Moves a row-major item between the host and a device, on that device's stream. */
sl_status sl_emit_move(sl_draft *draft, const sl_node *node, sl_item *item, uint32_t device,
                       sl_item **moved);

/* Appends a launch of `call`, whose tensors become those of `operands`: its inputs as they lie on
 * the device, or NULL, and then its outputs, which are given blocks. */
sl_status sl_emit_launch(sl_draft *draft, const sl_node *node, uint32_t device, const sl_call *call,
                         sl_item *const *operands);

/* The item, row-major: where it lies if its device can do that, and otherwise on the host. */
sl_status sl_emit_dense(sl_draft *draft, const sl_node *node, sl_item *item, sl_item **form);

/* The item in host memory, in a layout other than panels. Copies are shared between readers. */
sl_status sl_emit_in_layout(sl_draft *draft, const sl_node *node, sl_item *item, sl_layout layout,
                            sl_item **form);

/* The item on a device: row-major, unless that takes any strides. */
sl_status sl_emit_on_device(sl_draft *draft, const sl_node *node, sl_item *item, uint32_t device,
                            sl_item **form);

/* A host item in panels: a weight's storage, or packed now if it is known, or packed by a step. */
sl_status sl_emit_panels(sl_draft *draft, const sl_node *node, sl_item *item, sl_packing *packing,
                         sl_item **panels);

#endif
