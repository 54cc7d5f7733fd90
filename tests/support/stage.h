/* A Runtime with small models whose runs a test can hold, and a record of callbacks. */
#ifndef SL_TESTS_STAGE_H
#define SL_TESTS_STAGE_H

#include <stdatomic.h>

#include "sluice/sluice.h"
#include "support/latch.h"
#include "support/proto.h"

enum {
    STAGE_WIDTH = 128, /* every model takes "x" and gives "y", both float32 [1,STAGE_WIDTH] */
    STAGE_WEIGHT_BYTES = STAGE_WIDTH * STAGE_WIDTH * 4,
    STAGE_MOST_PENDING = 16
};

typedef enum stage_kind {
    STAGE_PRODUCT, /* a MatMul that reverses x, by a weight that stays in the file */
    STAGE_HOOK,    /* calls `hook` on a compute thread, and fails with it */
    STAGE_BLOCK,   /* raises `entered`, and keeps its thread until `gate` is raised */
    STAGE_PENDING, /* raises `entered`, and holds no thread until stage_finish */
    STAGE_KINDS
} stage_kind;

/* A new file, which the caller removes. */
temporary stage_file(stage_kind kind);

typedef struct stage {
    sl_runtime *runtime;
    sl_model *models[STAGE_KINDS];
    sl_value *x; /* 0, 1, 2 and so on */
    sl_status (*hook)(struct stage *self);
    latch entered, gate;

    pthread_mutex_t lock; /* guards what follows */
    sl_completion *pending[STAGE_MOST_PENDING];
    size_t pending_count, finished_count;
} stage;

/* `options` need not have its size set, here or below. Ends the process if it fails. */
void stage_open(stage *self, sl_runtime_options options);

/* Releases the handles that are not NULL, and sets them so. Closing also frees `x`. */
void stage_release_handles(stage *self);
void stage_close(stage *self);

/* Ends the oldest operator that is pending. */
void stage_finish(stage *self);

/* A blocking run. */
sl_status stage_run(const stage *self, sl_model *model, sl_run_options options);

/* Runs a STAGE_PRODUCT model with `warm` set, and checks its output. */
bool stage_computes_product(const stage *self, sl_model *model);

sl_stats stage_stats(const stage *self);

/* What a callback was told. Read it once `calls` has been raised; a second call is fatal. */
typedef struct answer {
    void (*then)(struct answer *self, sl_run *run); /* optional; called first */
    void *context;                                  /* for `then` */
    latch calls;
    size_t order; /* among all answers in the process */
    sl_code code;
    uint64_t run_id;
    char message[400], thread[16];
} answer;

#define ANSWER_INITIALIZER \
    { .calls = LATCH_INITIALIZER }

/* An sl_callback, whose context is an answer. */
void answer_record(void *context, sl_status status);
void answer_deletion(void *context); /* likewise, a deleter */

/* Waits for the callback, and returns its code. */
sl_code answer_await(answer *self);

/* `reply` and `run` may be NULL. */
sl_status stage_submit(const stage *self, sl_model *model, sl_run_options options, answer *reply,
                       sl_run **run);

#define STAGE_PLAIN ((sl_run_options){0})

/* Releases a status and gives its code: for checks where cmocka's cannot be used. */
sl_code code_of(sl_status status);

#endif
