/* Buffers: memory on a device, which is freed only when its streams have finished with it. */
#ifndef SLUICE_BUFFER_H
#define SLUICE_BUFFER_H

#include "sluice/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Memory on a device, or on the host (device 0). It keeps its Runtime alive. Any thread. */
typedef struct sl_buffer sl_buffer;

/* Charges the device's ledger. If that is full, waits for pending releases before it fails. On the
 * host it takes its turn at the limit as a load does, and so may wait for runs. */
SL_API sl_status sl_buffer_allocate(sl_runtime *runtime, size_t device, size_t bytes,
                                    sl_buffer **buffer);

/* Takes over the caller's memory. `deleter` may be NULL; it runs on the releaser's thread. */
SL_API sl_status sl_buffer_wrap(sl_runtime *runtime, size_t device, void *address, size_t bytes,
                                void (*deleter)(void *context), void *context, sl_buffer **buffer);

SL_API void *sl_buffer_address(const sl_buffer *buffer);

/* Queues a copy of all of `from` on a stream of the device that one or both are on. */
SL_API sl_status sl_buffer_copy(sl_buffer *to, sl_buffer *from, unsigned stream);

/* Returns at once. The memory is freed when each stream that has used it has passed the work that
 * is queued on it now. */
SL_API void sl_buffer_release(sl_buffer *buffer);

/* Waits until a stream has passed the work that is queued on it now, and reports its error. */
SL_API sl_status sl_runtime_sync_stream(sl_runtime *runtime, size_t device, unsigned stream);

#ifdef __cplusplus
}
#endif
#endif
