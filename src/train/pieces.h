/* Moves tensors between files and a channel, within the memory limit. Without the lock. */
#ifndef SL_TRAIN_PIECES_H
#define SL_TRAIN_PIECES_H

#include "channel/host.h"
#include "formats/output.h"

/* As sl_channel_put. `options` may be NULL. */
sl_status sl_put_constant(sl_channel *channel, const sl_constant *constant,
                          const sl_put_options *options, sl_handle *tensor);

/* Writes a tensor's elements in row-major order, a small piece at a time. It fails unless the
 * tensor has the type and dimensions of `expected`. */
sl_status sl_write_tensor(sl_channel *channel, sl_handle tensor, const sl_tensor *expected,
                          sl_output *to);

#endif
