/* A run's values: the caller's inputs and outputs, and those that pass between segments. */
#ifndef SL_RUNTIME_PORTS_H
#define SL_RUNTIME_PORTS_H

#include "runtime/compiled.h"

/* As a submission's `output_count`: the array has an entry for every output, and outlives the run.
 */
#define SL_ALL_OUTPUTS SIZE_MAX

/* One thread at a time. */
typedef struct sl_ports {
    sl_heap *heap;
    sl_arena arena;   /* for the run's tables */
    sl_input *inputs; /* in the model's order, once matched */
    size_t input_count;
    sl_value *const *given; /* the caller's outputs; NULL, or NULL entries, for none */
    size_t given_count;

    /* Once matched. */
    const sl_compiled *compiled;
    size_t output_count;
    sl_value **made; /* outputs that the run allocated, and that nobody has taken */

    /* While open. */
    sl_live **live; /* by symbol */
    SL_LIST(struct sl_owned *) owned;
    size_t charged; /* for `made` */
} sl_ports;

void sl_ports_init(sl_ports *ports, sl_heap *heap);

/* Copies the submission's arrays and names, but not its values. */
sl_status sl_ports_take(sl_ports *ports, const sl_submission *submission);

/* Checks the inputs against what the model takes. */
sl_status sl_ports_match(sl_ports *ports, const sl_compiled *compiled);

/* Makes the inputs live, copying those that are not row-major. */
sl_status sl_ports_open(sl_ports *ports, bool shapes_are_enough);

/* What sl_ports_bind will be charged. */
size_t sl_ports_cost(const sl_ports *ports, const sl_plan *plan);

/* Finds memory for a plan's exports, and writes the addresses of its imports and then its exports.
 */
sl_status sl_ports_bind(sl_ports *ports, const sl_plan *plan, void **addresses);

/* Frees the values that nothing after `plan` reads. */
void sl_ports_drop_dead(sl_ports *ports, const sl_plan *plan);

/* Fills the caller's outputs if the run succeeded, and gives back all that it was charged for. */
void sl_ports_close(sl_ports *ports, bool succeeded);

sl_value *sl_ports_take_output(sl_ports *ports, size_t index);
void sl_ports_destroy(sl_ports *ports);

#endif
