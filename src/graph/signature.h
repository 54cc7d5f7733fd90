/* Checks the caller's inputs against those that a model declares. */
#ifndef SL_GRAPH_SIGNATURE_H
#define SL_GRAPH_SIGNATURE_H

#include "base/arena.h"
#include "sluice/run.h"

/* Puts the inputs into `ordered`, which is zeroed, in the model's order and followed by its
 * overridable initializers. One that is not given keeps no value. An error shows what the model
 * takes. */
sl_status sl_signature_match(const sl_model_info *info, const sl_input *inputs, size_t count,
                             sl_arena *scratch, sl_input *ordered);

#endif
