/* A Runtime, a graph written as text, and operators that tests can watch and hold up.
 *
 * A line is a node: "y = Add a b ^earlier @lag" reads a and b, follows a control edge from
 * `earlier` and is placed on "lag". The node is named after its output. The graph's input is "x",
 * of RIG_WIDTH floats. These operators, and the lagging device's, are in the domain "test":
 *
 *   Note   adds 1 to its first input        Fail   fails
 *   Meet   a Note that waits for a second   Clash  a Meet that then fails
 *   Block  a Note that waits for `released` Park   an asynchronous Note; see rig_finish
 *   Quick  an asynchronous Note that ends before it returns
 *
 * The functions that assert are for the main thread. */
#ifndef SL_TESTS_RIG_H
#define SL_TESTS_RIG_H

#include "support/check.h"
#include "support/lagging.h"
#include "support/latch.h"

enum {
    RIG_WIDTH = 4,
    RIG_MOST = 32 /* parked operators, and outputs */
};

typedef struct rig_parked {
    const sl_operation *operation;
    void *const *addresses;
    sl_completion *completion;
} rig_parked;

typedef struct rig {
    sl_runtime *runtime;
    sl_builder *builder;
    sl_model *model;
    lagging *devices[2];
    float x[RIG_WIDTH]; /* 1, -2, 3, -4 */
    sl_input input;

    latch entered;  /* by Meet, Clash and Block */
    latch released; /* by the test */
    latch parked;
    latch called_back;

    pthread_mutex_t lock; /* guards what follows */
    char journal[1024];   /* the names of the nodes above as they start, each with a space after */
    rig_parked waiting[RIG_MOST];
} rig;

rig *rig_create(unsigned threads);

/* Releases everything, and asserts that the devices were used properly. */
void rig_destroy(rig *self);

lagging *rig_add_device(rig *self, lagging_options options);

/* Adds lines, separated by ";", to the graph. */
sl_status rig_try_nodes(rig *self, const char *lines);

/* Adds the lines and the outputs, separated by spaces, and loads `model`. */
void rig_load(rig *self, const char *lines, const char *outputs);

/* Submits a run on `input`, whose callback raises `called_back`. `options.size` may be left out. */
sl_run *rig_submit(rig *self, sl_run_options options);

/* Waits for a run and releases it. */
sl_status rig_end(sl_run *run);

/* The same, asserting that it succeeded and that its first output is `scale * x + shift`. */
void rig_expect(rig *self, sl_run *run, float scale, float shift);

/* Waits until a Park node of this name has started, and takes it. Any thread. */
rig_parked rig_take(rig *self, const char *node);

/* Takes such a node, and only now computes its output and ends it. Any thread. */
void rig_finish(rig *self, const char *node, sl_status status);
void rig_finish_taken(rig_parked parked, sl_status status);

/* Runs a second model to its end. With one free seat, whatever the pool had queued has then run. */
void rig_flush(rig *self);

#define assert_journal(self, expected) assert_string_equal(rig_journal(self).text, expected)

typedef struct rig_text {
    char text[1024];
} rig_text;

rig_text rig_journal(rig *self);

#endif
