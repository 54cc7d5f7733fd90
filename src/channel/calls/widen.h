/* A half-precision call as several: Casts to float32, the operator, and Casts back. */
#ifndef SL_CHANNEL_CALLS_WIDEN_H
#define SL_CHANNEL_CALLS_WIDEN_H

#include "ops/call.h"
#include "sluice/channel.h"

typedef struct sl_widening {
    uint32_t inputs; /* a bit for each that is to be cast; 0 if the call runs as it is */
    sl_dtype outputs[SL_MOST_WIDENED];
} sl_widening;

/* `call` wants float32, and its outputs have their types. */
void sl_widening_describe(const sl_call *call, sl_widening *widening);

/* As sl_channel_apply. The caller has left the channel. */
sl_status sl_widening_apply(sl_channel *channel, const sl_apply *apply, const sl_widening *widening,
                            sl_handle *outputs);

#endif
