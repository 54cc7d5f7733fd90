/* Takes a call through its row's stages. Folding and planning both go through here. */
#ifndef SL_OPS_CALL_H
#define SL_OPS_CALL_H

#include "base/arena.h"
#include "ops/op.h"

/* Allocates `call`'s state and its arrays of inputs, known contents and outputs, all zeroed, from
 * its `op` and counts. */
sl_status sl_call_allocate(sl_call *call, sl_arena *arena);

/* An output's type, before any shape or contents are known; `call` needs no state. A user's `infer`
 * may choose another. SL_DTYPE_NONE if the input that it follows is left out. */
sl_dtype sl_call_output_type(const sl_call *call, size_t output);

/* Runs `infer`, checks the outputs and makes them row-major. May set `needs_float32`. */
sl_status sl_call_infer(sl_call *call);

enum {
    SL_MOST_WIDENED = 24 /* inputs, or outputs, of a call that is taken to float32 */
};

/* Whether a call has half-precision inputs that it needs, or would rather have, as float32. Before
 * it is inferred, this goes by its row's traits. */
bool sl_call_wants_float32(const sl_call *call);

/* Whether an input is one of those. Sizes and the like are left as they are. */
bool sl_call_widens(const sl_call *call, size_t input);

sl_layout sl_call_layout(const sl_call *call, size_t input);
bool sl_layout_holds(sl_layout layout, const sl_tensor *tensor); /* never for panels */

/* Gives a tensor strides, without gaps, for which a layout other than panels holds. */
void sl_layout_apply(sl_layout layout, sl_tensor *tensor);

/* False if every output is empty. The call then has no tiles, and must not be run. */
bool sl_call_has_work(const sl_call *call);

/* Runs `prepare`, or gives the default. */
sl_status sl_call_prepare(sl_call *call, unsigned threads, sl_work *work);

/* Whether an inferred call can be evaluated now: what it reads is known, and its results are small.
 */
bool sl_call_can_fold(const sl_call *call);

/* Evaluates such a call. `results` receives, for each output that is wanted, row-major contents:
 * in `arena`, or an input's own. All but a tiny call take from `allowance`, an element of work or a
 * byte of memory at a time. If that runs out, `results` is NULL and the call is as it was. */
sl_status sl_call_fold(sl_call *call, sl_arena *arena, int64_t *allowance, const void ***results);

#endif
