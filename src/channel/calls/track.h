/* What issuing an operator has to do when some of its tensors are tracked. */
#ifndef SL_CHANNEL_CALLS_TRACK_H
#define SL_CHANNEL_CALLS_TRACK_H

#include "channel/tape/tape.h"

/* Whether the call is to be recorded. It fails if it would update a parameter while recording. */
sl_status sl_track_decide(sl_channel *channel, const sl_apply *apply, const sl_handle *outputs,
                          bool *is_tracked);

/* Gives a handle that has just been given a result that result's variable, which may be NULL. A
 * parameter stays one. */
void sl_track_result(sl_channel *channel, sl_handle handle, sl_variable *variable);

#endif
