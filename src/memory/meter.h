/* An allocator that passes through to a heap and remembers the most it held. One thread at a time.
 */
#ifndef SL_MEMORY_METER_H
#define SL_MEMORY_METER_H

#include "base/allocator.h"

typedef struct sl_meter {
    sl_allocator allocator;
    sl_allocator *source;
    size_t used, peak; /* as a ledger with a limit counts them */
} sl_meter;

void sl_meter_init(sl_meter *meter, sl_allocator *source);

#endif
