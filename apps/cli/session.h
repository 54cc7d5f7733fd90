/* A Runtime, a model and its inputs, set up so that --memory caps the whole process. */
#ifndef SLUICE_CLI_SESSION_H
#define SLUICE_CLI_SESSION_H

#include "options.h"

typedef struct session {
    const command_line *line;
    sl_model_options model_options;
    size_t held_bytes; /* what the command holds, besides inputs and the executable's allowance */

    sl_runtime *runtime;
    sl_model *model;
    const sl_model_info *info;
    double load_ms; /* making the Runtime and loading the model, the first time */

    sl_input *inputs; /* names and values are owned */
    size_t input_count;
    sl_value **outputs; /* of the last run */
} session;

/* From --memory or SLUICE_MEMORY; 0 when neither gives one. */
size_t memory_limit(const command_line *line);

/* `line`, with a vast limit if it has none: with none at all the library plans for speed, and the
 * plan would not be the smallest. */
command_line with_some_limit(const command_line *line);

/* Makes a Runtime from the command line's options, with room set aside for the executable. */
outcome create_runtime(const command_line *line, size_t held_bytes, sl_runtime **runtime);

/* Reads the inputs and loads the model. Set the first three fields and zero the rest before, and
 * call session_close after, whatever the outcome. */
outcome session_open(session *self);
void session_close(session *self);

/* NULL if there is none of that name. */
const sl_value *session_find_input(const session *self, const char *name);

/* Takes over `value`, also on failure. Call session_reopen before giving it any memory. */
outcome session_add_input(session *self, const char *name, sl_value *value);

/* Loads the model again, into a Runtime that has room set aside for the inputs added since. */
outcome session_reopen(session *self);

typedef struct minimum {
    bool known, exact;
    size_t bytes;
} minimum;

/* The smallest limit with which session_run works. The session must have a limit. */
outcome session_minimum(session *self, minimum *needed);

/* Replaces `outputs`. Fills in `options.size`. */
outcome session_run(session *self, sl_run_options options, double *elapsed_ms);

/* As session_run, `runs` times, and writes the --trace file, also if a run fails. */
outcome session_trace(session *self, size_t runs, double *elapsed_ms);

#endif
