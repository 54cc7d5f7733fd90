/* The inside of a run. */
#ifndef SL_RUNTIME_RUN_RUN_H
#define SL_RUNTIME_RUN_RUN_H

#include "net/net.h"
#include "runtime/model/model.h"
#include "runtime/run/ports.h"

typedef enum sl_run_phase {
    SL_RUN_NEW,
    SL_RUN_WAITING,
    SL_RUN_ACTIVE,
    SL_RUN_ENDING, /* out of the queue */
    SL_RUN_ENDED
} sl_run_phase;

struct sl_run {
    sl_schedule schedule;

    /* Immutable once accepted. */
    sl_runtime *runtime;
    sl_model *model; /* referenced until the run ends */
    sl_queue *queue; /* its model's device's */
    const sl_executor *executor;
    unsigned generation;
    int priority;
    bool is_blocking, warm;
    sl_run_callback *callback;
    void *context;
    sl_setting setting;

    /* Whoever holds one of the tasks may touch these. */
    sl_task first; /* starts the run; while it is in the pool's queue, the run can be taken back */
    sl_task task;  /* follows each segment, and at last calls back */
    sl_ports ports;
    sl_plan *plan; /* of the segment in progress */
    sl_frame frame;
    size_t next_node;
    int64_t start_time; /* of its last try at getting memory */

    sl_outcome outcome;
    atomic_int_least64_t keeping_time;
    sl_guest guest;         /* the caller of a blocking run */
    atomic_uint references; /* the handle or the caller; and the callback */

    /* Under the Runtime's lock. */
    sl_link link;
    sl_ticket ticket;
    sl_run_phase phase;
    __int128 turn;
};

/* Ends a run that is out of the queue: wakes those who wait for it, and posts its callback. */
void sl_run_end(sl_run *run);

/* What a run's `first` task does: plans and runs one segment after another, then ends the run. */
void sl_run_start(sl_task *task, unsigned seat);

/* Whether the calling thread is inside a blocking run, which cannot end until it returns there. */
bool sl_run_is_blocking_here(void);

#endif
