/* A Runtime's list of channels. */
#ifndef SL_RUNTIME_CHANNELS_H
#define SL_RUNTIME_CHANNELS_H

#include "runtime/runtime.h"

/* Both are called with no lock. The first evicts about `bytes` of tensors from a device, those of
 * the channel that has been idle longest first, and says if it is worth trying to allocate again.
 */
bool sl_channels_make_room(sl_runtime *runtime, uint32_t device, size_t bytes);
void sl_channels_end_workers(sl_runtime *runtime);

#endif
