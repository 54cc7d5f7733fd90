/* The inside of a model: a name and a state in front of a compiled graph. */
#ifndef SL_RUNTIME_MODEL_MODEL_H
#define SL_RUNTIME_MODEL_MODEL_H

#include "runtime/model/compiled.h"

typedef enum sl_model_state {
    SL_MODEL_LOADING,
    SL_MODEL_READY,
    SL_MODEL_FAILED,
    SL_MODEL_FORKED /* its load was in flight in the parent */
} sl_model_state;

struct sl_model {
    /* Immutable. */
    sl_runtime *runtime;
    const char *name; /* NULL for none; stored after the struct */
    size_t bytes;
    uint32_t device; /* whose queue takes its requests */

    /* Set under the Runtime's lock, once; whoever sees the state change may read the others. */
    _Atomic(sl_model_state) state;
    sl_compiled *compiled; /* when ready */
    sl_status failure;     /* when failed */

    /* Under the Runtime's lock. */
    sl_link link;
    size_t handles;    /* the user's */
    size_t references; /* handles, runs and requests */
    size_t busy;       /* accepted runs that have not ended, and its load */
    bool closed;       /* an evict has been accepted */
    bool evicted;
    sl_task *evict; /* goes to the work thread when nothing is busy */
};

/* Loads a model on the calling thread. */
sl_status sl_model_create(sl_runtime *runtime, const sl_origin *origin,
                          const sl_model_options *given, sl_model **model);

/* Fails unless it is ready, and can run. */
sl_status sl_model_check_runnable(sl_model *model);

/* With the Runtime's lock held: a run or its load has ended. */
void sl_model_leave(sl_model *model);

/* Gives up a reference, without the lock or with it. */
void sl_model_unreference(sl_model *model);
void sl_model_unreference_and_unlock(sl_model *model);

/* In a forked child, with the lock held. */
void sl_models_after_fork(sl_runtime *runtime);

/* The pieces of a load, for those that are queued. A model starts with one handle. */
sl_status sl_model_allocate(sl_runtime *runtime, const char *name, uint32_t device,
                            sl_model **model);
void sl_model_free(sl_model *model);
sl_status sl_model_enlist(sl_model *model); /* with the lock held; refuses a name that is taken */
sl_origin sl_origin_of_file(const char *path);

#endif
