/* A run's inputs and outputs, and how values get into and out of each of its segments. */
#ifndef SL_RUNTIME_RUN_PORTS_H
#define SL_RUNTIME_RUN_PORTS_H

#include "runtime/model/compiled.h"
#include "runtime/run/holder.h"

/* As a submission's `output_count`: the array has an entry for every output, and outlives the run.
 */
#define SL_ALL_OUTPUTS SIZE_MAX

/* One thread at a time. It is not moved once initialised. */
typedef struct sl_ports {
    sl_heap *heap;

    /* What the caller gave. It is part of the run's handle, and so outside the ledger: a run that
     * waits takes nothing from those before it. */
    sl_arena record;
    _Alignas(16) char first_chunk[512]; /* of `record`; enough for most models */
    sl_input *inputs;                   /* once matched: see sl_signature_match */
    size_t input_count;
    sl_value *const *given; /* the caller's outputs; NULL, or NULL entries, for none */
    size_t given_count;
    const char *output_folder; /* this and the next two: see sl_run_options */
    bool (*claim_outputs)(void *context, size_t bytes);
    void *claim_context;

    /* Once matched. */
    const sl_compiled *compiled;
    size_t output_count;
    sl_value **made; /* outputs that the run allocated, and that nobody has taken */

    /* While open. */
    sl_holder holder;
    bool has_copied; /* every input that needs it */
    size_t charged;  /* for `made` */
} sl_ports;

void sl_ports_init(sl_ports *ports, sl_heap *heap, sl_spill *spill);

/* Copies the submission's arrays and names, but not its values. */
sl_status sl_ports_take(sl_ports *ports, const sl_submission *submission,
                        const sl_run_options *options);

/* Checks the inputs against what the model takes. */
sl_status sl_ports_match(sl_ports *ports, const sl_compiled *compiled);

/* Makes the inputs live. Those that are not row-major are copied, the large ones when bound. */
sl_status sl_ports_open(sl_ports *ports, bool shapes_are_enough);

/* Whether outputs may be made in files; and in which folder, as sl_spill_create takes it. */
bool sl_ports_may_file(const sl_ports *ports);
const char *sl_ports_output_folder(const sl_ports *ports);

/* What sl_ports_bind will be charged. */
size_t sl_ports_cost(const sl_ports *ports, const sl_plan *plan);

/* Finds memory for all of a plan's exports or for none, and writes the addresses of its imports and
 * then its exports. */
sl_status sl_ports_bind(sl_ports *ports, const sl_plan *plan, void **addresses);

/* Fails if an input's file has been written to. */
sl_status sl_ports_verify(const sl_ports *ports);

/* Fills the caller's outputs if the run succeeded, and gives back all that it was charged for.
 * After a failure it can be opened again. */
void sl_ports_close(sl_ports *ports, bool succeeded);

sl_value *sl_ports_take_output(sl_ports *ports, size_t index);
void sl_ports_destroy(sl_ports *ports);

#endif
