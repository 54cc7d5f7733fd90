/* Accounts for the executable's own memory, and owns the library's objects. */
#include "session.h"

#include <stdlib.h>
#include <string.h>

#include "system.h"
#include "text.h"

/* What the process has resident that the Runtime does not count: its code, libc, the main stack
 * and the command's small tables. docs/cli.md has the measurement behind it. */
#define PROCESS_ALLOWANCE ((size_t)3 << 20)

static size_t add_sizes(size_t a, size_t b) {
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

/* Depends on shapes alone, so that `inspect` arrives at the same figure as `run`. */
static size_t input_bytes(const session *self) {
    size_t page = page_bytes();
    size_t total = 0;
    for (size_t i = 0; i < self->input_count; i++) {
        const sl_value *value = self->inputs[i].value;
        size_t bytes = sl_value_count(value) * ((sl_dtype_bits(sl_value_dtype(value)) + 7) / 8);
        total = add_sizes(total, (bytes / page + 2) * page); /* with its header, in whole pages */
    }
    return total;
}

outcome create_runtime(const command_line *line, size_t held_bytes, sl_runtime **runtime) {
    sl_runtime_options options = line->runtime;
    options.reserved = add_sizes(PROCESS_ALLOWANCE, held_bytes);
    sl_status status = sl_runtime_create(&options, runtime);
    bool misused = sl_status_code(status) == SL_CODE_ARGUMENT;
    outcome result = report(status);
    return misused ? OUTCOME_USAGE : result;
}

size_t memory_limit(const command_line *line) {
    size_t limit = line->runtime.memory;
    const char *text = getenv("SLUICE_MEMORY");
    if (limit == 0 && text) {
        sl_status_release(sl_size_parse(text, &limit));
    }
    return limit;
}

command_line with_some_limit(const command_line *line) {
    command_line limited = *line;
    if (memory_limit(line) == 0) {
        limited.runtime.memory = SIZE_MAX / 2;
    }
    return limited;
}

/* Inputs are read before there is a Runtime to refuse them, and reading must not break the limit.
 * Only a .npy file's size tells how much memory it will take. */
static outcome check_room_for_inputs(const command_line *line, size_t limit) {
    size_t total = 0;
    for (size_t i = 0; i < line->input_count; i++) {
        const char *suffix = strrchr(line->inputs[i].path, '.');
        if (suffix && strcmp(suffix, ".npy") == 0) {
            total = add_sizes(total, file_bytes(line->inputs[i].path));
        }
    }
    if (limit > PROCESS_ALLOWANCE && total > limit - PROCESS_ALLOWANCE) {
        return FAIL(OUTCOME_BUDGET, "%s needs at least %s just to hold its inputs; the limit is %s",
                    line->model, format_size(add_sizes(total, PROCESS_ALLOWANCE)).text,
                    format_size(limit).text);
    }
    return OUTCOME_DONE;
}

outcome session_add_input(session *self, const char *name, sl_value *value) {
    sl_input *inputs = reallocarray(self->inputs, self->input_count + 1, sizeof *inputs);
    self->inputs = inputs ? inputs : self->inputs;
    char *copy = inputs ? strdup(name) : NULL;
    if (!copy) {
        sl_value_release(value);
        return FAIL_OUT_OF_MEMORY();
    }
    inputs[self->input_count++] = (sl_input){.name = copy, .value = value};
    return OUTCOME_DONE;
}

const sl_value *session_find_input(const session *self, const char *name) {
    for (size_t i = 0; i < self->input_count; i++) {
        if (strcmp(self->inputs[i].name, name) == 0) {
            return self->inputs[i].value;
        }
    }
    return NULL;
}

static void release_outputs(session *self) {
    for (size_t i = 0; self->outputs && i < self->info->output_count; i++) {
        sl_value_release(self->outputs[i]);
        self->outputs[i] = NULL;
    }
}

static void unload(session *self) {
    release_outputs(self);
    free(self->outputs);
    sl_model_release(self->model);
    sl_runtime_release(self->runtime);
    self->outputs = NULL;
    self->info = NULL;
    self->model = NULL;
    self->runtime = NULL;
}

static outcome load(session *self) {
    self->model_options.size = sizeof self->model_options;
    TRY(create_runtime(self->line, add_sizes(self->held_bytes, input_bytes(self)), &self->runtime));
    TRY(report(
        sl_model_load(self->runtime, self->line->model, &self->model_options, &self->model)));
    self->info = sl_model_describe(self->model);
    self->outputs = calloc(self->info->output_count + 1, sizeof *self->outputs);
    return self->outputs ? OUTCOME_DONE : FAIL_OUT_OF_MEMORY();
}

static outcome name_lone_input(session *self) {
    if (self->info->input_count != 1) {
        return FAIL(OUTCOME_USAGE,
                    "%s takes %zu inputs, so -i needs NAME=FILE; `sluice inspect` lists them",
                    self->line->model, self->info->input_count);
    }
    char *name = strdup(self->info->inputs[0].name);
    if (!name) {
        return FAIL_OUT_OF_MEMORY();
    }
    free((char *)self->inputs[0].name);
    self->inputs[0].name = name;
    return OUTCOME_DONE;
}

outcome session_open(session *self) {
    const command_line *line = self->line;
    size_t limit = memory_limit(line);
    if (limit) {
        return_freed_memory();
        TRY(check_room_for_inputs(line, limit));
    }
    for (size_t i = 0; i < line->input_count; i++) {
        sl_value *value = NULL;
        TRY(report(sl_value_read(line->inputs[i].path, &value)));
        TRY(session_add_input(self, line->inputs[i].name ? line->inputs[i].name : "", value));
    }
    double start = now_ms();
    outcome loaded = load(self);
    self->load_ms = now_ms() - start;
    if (loaded == OUTCOME_BUDGET) {
        note("that is only to get this far; `sluice inspect`, with no limit, gives the minimum");
    }
    TRY(loaded);
    return self->input_count == 1 && !line->inputs[0].name ? name_lone_input(self) : OUTCOME_DONE;
}

outcome session_reopen(session *self) {
    unload(self);
    return load(self);
}

outcome session_minimum(session *self, minimum *needed) {
    TRY(report(sl_model_minimum_memory(self->model, self->inputs, self->input_count, NULL,
                                       &needed->bytes, &needed->exact)));
    needed->known = true;
    return OUTCOME_DONE;
}

outcome session_run(session *self, sl_run_options options, double *elapsed_ms) {
    release_outputs(self); /* first: the limit has room for one set of them */
    options.size = sizeof options;
    double start = now_ms();
    sl_status status =
        sl_model_run(self->model, self->inputs, self->input_count, self->outputs, &options);
    *elapsed_ms = now_ms() - start;
    return report(status);
}

outcome session_trace(session *self, size_t runs, double *elapsed_ms) {
    sl_trace *trace = NULL;
    TRY(report(sl_trace_create(self->runtime, NULL, &trace)));
    sl_run_options options = {.observers = sl_trace_observer(trace), .observer_count = 1};
    outcome result = OUTCOME_DONE;
    for (size_t i = 0; i < runs && result == OUTCOME_DONE; i++) {
        result = session_run(self, options, elapsed_ms);
    }
    outcome written = report(sl_trace_write(trace, self->line->trace_path));
    sl_trace_release(trace);
    return result == OUTCOME_DONE ? written : result;
}

void session_close(session *self) {
    unload(self);
    for (size_t i = 0; i < self->input_count; i++) {
        free((char *)self->inputs[i].name);
        sl_value_release((sl_value *)self->inputs[i].value);
    }
    free(self->inputs);
}
