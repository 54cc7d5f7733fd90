/* Turns at the gate for all that takes memory and is not a run: loads, channels' work, buffers. */
#ifndef SL_RUNTIME_QUEUE_TURN_H
#define SL_RUNTIME_QUEUE_TURN_H

#include "runtime/runtime.h"

/* Makes attempts inside the gate, until one succeeds or is refused though it was alone. On a thread
 * that must not wait, there is only one. */
sl_status sl_turn_take(sl_runtime *runtime, sl_attempt *attempt, void *context);

/* One such attempt, for a ticket that is inside. False if it has stepped back, to be woken. */
bool sl_turn_take_once(sl_runtime *runtime, sl_ticket *ticket, sl_attempt *attempt, void *context,
                       sl_status *status);

/* As sl_allocate, for lasting memory that the user asks for: it takes its turn as a load does. */
sl_status sl_turn_allocate(sl_runtime *runtime, size_t bytes, void *pointer);

/* A ticket whose thread sleeps while it is in line. One that runs depend on goes in at once. */
typedef struct sl_sleeper {
    sl_ticket ticket;
    sl_runtime *runtime;
} sl_sleeper;

void sl_sleeper_init(sl_sleeper *self, sl_runtime *runtime);
void sl_sleeper_enter(sl_sleeper *self);

#endif
