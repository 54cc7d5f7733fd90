/* The gate: who may take memory now, and who is next. Everything here is under the Runtime's lock.
 *
 * Runs and loads come inside, and try to take all that they need. One that finds no room lets go of
 * everything and steps back into the line, and from then on nobody gets in before it. It tries
 * again each time another leaves, and may be refused only after trying alone. So none fails because
 * of another, none waits while holding memory, and none is overtaken. */
#ifndef SL_RUNTIME_QUEUE_GATE_H
#define SL_RUNTIME_QUEUE_GATE_H

#include <stdint.h>

#include "base/link.h"
#include "base/numbers.h"

typedef struct sl_ticket sl_ticket;
struct sl_ticket {
    void (*wake)(sl_ticket *ticket); /* it is first in line, and may enter; called with the lock */
    bool wants_all;                  /* it enters only when nobody is inside, and lets nobody in */

    sl_link link; /* in the line, where it stays while it tries again */
    bool is_inside, has_stepped_back;
    uint64_t number;          /* from 1, in order of first arrival */
    uint64_t entry;           /* the gate's `entries` once it had entered; 0 if it had company */
    uint64_t departures_seen; /* by others, up to its last try */
};

typedef struct sl_gate sl_gate;
struct sl_gate {
    void (*opened)(sl_gate *gate); /* those who are not in line may enter again */
    sl_link line;                  /* by number */
    size_t inside;
    const sl_ticket *keeper; /* the one inside that wants all, or NULL */
    uint64_t arrivals, entries, departures;
};

/* In a forked child, this is also how the parent's tickets are forgotten. */
void sl_gate_init(sl_gate *gate, void (*opened)(sl_gate *gate));
void sl_ticket_init(sl_ticket *ticket, void (*wake)(sl_ticket *ticket));

bool sl_gate_may_enter(const sl_gate *gate, const sl_ticket *ticket);

/* Usually once it may; but one that must not wait goes in regardless. */
void sl_gate_enter(sl_gate *gate, sl_ticket *ticket);

/* For one that may not enter, and wants to be woken when it may. */
void sl_gate_join_line(sl_gate *gate, sl_ticket *ticket);

/* Whether nobody else has been inside since it entered. */
bool sl_gate_has_been_alone(const sl_gate *gate, const sl_ticket *ticket);

/* From now on it wants all. False if it has company, and so has to step back for that. */
bool sl_gate_keep(sl_gate *gate, sl_ticket *ticket);

/* It found no room, and holds nothing. */
void sl_gate_step_back(sl_gate *gate, sl_ticket *ticket);

/* It has its memory, so the next may try. Needed only after it has stepped back. */
void sl_gate_pass(sl_gate *gate, sl_ticket *ticket);

/* There is more memory than when the first in line last tried. */
void sl_gate_widen(sl_gate *gate);

/* From inside, or the line, or neither. */
void sl_gate_leave(sl_gate *gate, sl_ticket *ticket);

#endif
