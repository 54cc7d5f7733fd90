/* Try, step back if others have the memory, and try a last time alone. */
#include "runtime/queue/turn.h"

bool sl_turn_take_once(sl_runtime *runtime, sl_ticket *ticket, sl_attempt *attempt, void *context,
                       sl_status *status) {
    *status = attempt(context, false);
    bool refused = sl_status_code(*status) == SL_CODE_BUDGET;
    sl_lock(&runtime->lock);
    bool waits = refused && ticket->wake && !sl_gate_has_been_alone(&runtime->gate, ticket);
    if (waits) {
        sl_status_release(*status);
        sl_gate_step_back(&runtime->gate, ticket);
    } else if (refused) {
        if (ticket->wake) { /* it is alone, and stays so for its last try */
            sl_gate_keep(&runtime->gate, ticket);
        }
        sl_unlock(&runtime->lock);
        sl_status_release(*status);
        *status = attempt(context, true);
        sl_lock(&runtime->lock);
    }
    if (!waits) {
        sl_gate_leave(&runtime->gate, ticket);
    }
    sl_unlock(&runtime->lock);
    return !waits;
}

static void wake_sleeper(sl_ticket *ticket) {
    sl_wake_all(&SL_CONTAINER_OF(ticket, sl_sleeper, ticket)->runtime->changed);
}

void sl_sleeper_init(sl_sleeper *self, sl_runtime *runtime) {
    self->runtime = runtime;
    sl_ticket_init(&self->ticket, sl_runtime_needs_this_thread(runtime) ? NULL : wake_sleeper);
}

void sl_sleeper_enter(sl_sleeper *self) {
    sl_runtime *runtime = self->runtime;
    sl_lock(&runtime->lock);
    while (self->ticket.wake && !sl_gate_may_enter(&runtime->gate, &self->ticket)) {
        sl_gate_join_line(&runtime->gate, &self->ticket);
        sl_wait(&runtime->changed, &runtime->lock, SL_NEVER);
    }
    sl_gate_enter(&runtime->gate, &self->ticket);
    sl_unlock(&runtime->lock);
}

sl_status sl_turn_take(sl_runtime *runtime, sl_attempt *attempt, void *context) {
    sl_sleeper self;
    sl_sleeper_init(&self, runtime);
    sl_status status = SL_OK;
    do {
        sl_sleeper_enter(&self);
    } while (!sl_turn_take_once(runtime, &self.ticket, attempt, context, &status));
    return status;
}

typedef struct allocation {
    sl_heap *heap;
    size_t bytes;
    void *pointer;
} allocation;

static sl_status attempt_allocation(void *context, bool last) {
    (void)last;
    allocation *self = context;
    return sl_allocate(&self->heap->lasting, self->bytes, self->pointer);
}

sl_status sl_turn_allocate(sl_runtime *runtime, size_t bytes, void *pointer) {
    allocation wanted = {&runtime->heap, bytes, pointer};
    return sl_turn_take(runtime, attempt_allocation, &wanted);
}
