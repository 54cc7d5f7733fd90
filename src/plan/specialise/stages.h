/* For passes that put several stages in the place of one, by listing the draft's stages anew. */
#ifndef SL_PLAN_SPECIALISE_STAGES_H
#define SL_PLAN_SPECIALISE_STAGES_H

#include "plan/draft.h"

/* Empties the list, and then has `rewrite` keep or replace each stage that has not been removed. */
sl_status sl_stages_rewrite(sl_draft *draft, sl_status (*rewrite)(sl_draft *, sl_stage *));
sl_status sl_stage_keep(sl_draft *draft, sl_stage *stage);

/* A stage of the same node as `model`, which does as `call` says: its row, opset, parameters and
 * counts. The caller sets its operands. */
sl_status sl_stage_create(sl_draft *draft, const sl_stage *model, sl_call call, sl_stage **stage);
sl_status sl_stage_infer(sl_stage *stage);

/* Lists an inferred stage, as a reader of its inputs and the producer of its outputs. */
sl_status sl_stage_add(sl_draft *draft, sl_stage *stage);

/* All three, for a call with one input and one output. A NULL `*output` is given a new item. */
sl_status sl_stage_add_unary(sl_draft *draft, const sl_stage *model, sl_call call, sl_item *input,
                             sl_item **output);

void sl_stage_remove(sl_stage *stage);

#endif
