/* Running models: on the calling thread, or by submitting and waiting. */
#ifndef SLUICE_RUN_H
#define SLUICE_RUN_H

#include "sluice/model.h"
#include "sluice/observer.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sl_input {
    const char *name;
    const sl_value *value;
} sl_input;

typedef struct sl_run_options {
    size_t size;
    bool warm; /* keep every packed weight that the limit has room for, however long that takes */
    int priority;   /* among waiting runs, the smaller goes first */
    double timeout; /* seconds from the call, waiting included; default none */

    const char *executor; /* "async" (the default), "serial", or one that you have added */
    bool queue_ahead; /* queue each chain once its parents are scheduled, and let it wait there */

    /* With this set, an output that the limit has no room for is computed into a private file in
     * this folder ("" for the spill folder), and is handed over as a value in a file. */
    const char *output_folder;

    const sl_observer *observers; /* an array; copied */
    size_t observer_count;

    /* For sl_model_run: asked on the calling thread about 50 times a second. True cancels the run.
     */
    bool (*interrupted)(void *context);
    void *interrupted_context;

    /* For a host that counts outputs once they have left the limit. Before the run computes them,
     * it is asked, on any thread, for room for all those that the run allocates. It may be asked
     * again, with the new total, and must not block. False fails the run with SL_CODE_BUSY. */
    bool (*claim_outputs)(void *context, size_t bytes);
    void *claim_context;
} sl_run_options;

/* Runs the model on the calling thread, with the pool's help. `outputs` has one entry for each of
 * the model's outputs. A NULL entry receives a new value that the caller owns; any other is filled,
 * and must have the output's exact type and shape (a run that fails may have written to it).
 * It may overlap an input; a GroupQueryAttention's cache that is given as both grows in place.
 * `options` may be NULL. Inside an operator, an observer or a deleter, where it could deadlock,
 * it fails. */
SL_API sl_status sl_model_run(sl_model *model, const sl_input *inputs, size_t input_count,
                              sl_value **outputs, const sl_run_options *options);

/* A submitted run. Any thread may use it. */
typedef struct sl_run sl_run;

/* As sl_callback. `run` is borrowed, and has ended. */
typedef void sl_run_callback(void *context, sl_run *run, sl_status status);

typedef struct sl_submission {
    size_t size;
    const sl_input *inputs; /* the array is copied; the values are borrowed until the run ends */
    size_t input_count;
    sl_value *const *outputs; /* optional: as for sl_model_run, and borrowed likewise */
    size_t output_count;
    sl_run_callback *callback; /* optional */
    void *context;
} sl_submission;

/* Queues a run and returns at once. `options` and `run` may be NULL. */
SL_API sl_status sl_model_submit(sl_model *model, const sl_submission *submission,
                                 const sl_run_options *options, sl_run **run);

/* Unique in its Runtime, and the same as observers see. */
SL_API uint64_t sl_run_id(const sl_run *run);

/* Asks the run to end, even inside an operator. True if it will end as cancelled; false if it had
 * already ended or failed. */
SL_API bool sl_run_cancel(sl_run *run);

/* Waits for the end and returns a copy of the run's errors; its callback may not have run yet.
 * Gives SL_CODE_BUSY if `timeout` seconds pass first. A negative timeout is none. */
SL_API sl_status sl_run_wait(sl_run *run, double timeout);

/* Hands over an output of a run that has succeeded. NULL if it was given a value to fill, or has
 * been taken already. */
SL_API sl_value *sl_run_take_output(sl_run *run, size_t index);

/* Does not cancel it. */
SL_API void sl_run_release(sl_run *run);

#ifdef __cplusplus
}
#endif
#endif
