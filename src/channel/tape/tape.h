/* The tape: a record of each operator that was applied to a tracked tensor.
 *
 * A tracked handle has a *variable*, which is one output of a record. Handles and later records
 * reference a record, so the tape holds just what some live tensor's gradient could need. What a
 * record saves is held as any tensor is, and so may be swapped or dropped. */
#ifndef SL_CHANNEL_TAPE_TAPE_H
#define SL_CHANNEL_TAPE_TAPE_H

#include "channel/routines/routine.h"

typedef struct sl_variable {
    struct sl_record *record;
    sl_view gradient; /* a parameter's; or the sum so far, while the tape is unwound */
} sl_variable;

typedef struct sl_record {
    size_t references;
    sl_routine *routine; /* NULL for a parameter, which has one variable and nothing else */
    sl_site site;
    uint64_t draw;
    bool is_spent; /* it has let go of its sources and of what it saved */

    sl_link link;           /* in the tape */
    bool is_due;            /* for whoever is unwinding the tape */
    struct sl_record *next; /* among those that are due, or those being freed */

    sl_variable **sources;   /* for each input; NULL unless it is tracked */
    sl_view *saved;          /* for each input, then each output; empty unless it is needed */
    sl_variable variables[]; /* for each output */
} sl_record;

typedef struct sl_tape {
    sl_link records; /* oldest first; no parameter is among them */
    size_t count;    /* with the parameters */
    bool is_unwinding;
} sl_tape;

static inline bool sl_variable_is_parameter(const sl_variable *variable) {
    return variable && !variable->record->routine;
}

static inline sl_variable *sl_variable_hold(sl_variable *variable) {
    if (variable) {
        variable->record->references++;
    }
    return variable;
}

void sl_variable_release(sl_channel *channel, sl_variable *variable); /* NULL does nothing */
void sl_record_release(sl_channel *channel, sl_record *record);       /* likewise */

/* Whether the calling thread records. Needs no lock. */
bool sl_tape_is_recording(void);

/* May unlock. */
sl_status sl_tape_add_parameter(sl_channel *channel, sl_variable **variable);

/* Makes a record, with one reference, of a call; or gives NULL if no gradient can pass through it.
 * It has saved nothing yet. `sources` are borrowed. May unlock. */
sl_status sl_tape_record(sl_channel *channel, sl_routine *routine, sl_variable *const *sources,
                         sl_record **record);

/* An output's variable, not held; NULL if no gradient passes through it, or `record` is NULL. */
sl_variable *sl_record_variable(sl_record *record, size_t output);

/* Lets go of its sources and of what it saved, once its gradient has been issued. */
void sl_record_spend(sl_channel *channel, sl_record *record);

#endif
