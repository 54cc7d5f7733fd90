/* Accounts for the executable's own memory, and owns the library's objects. */
#include "session.h"

#include <stdlib.h>
#include <string.h>

#include "common/allowance.h"
#include "common/progress.h"
#include "common/system.h"
#include "convert.h"
#include "inputs.h"
#include "minimum.h"

/* What a Runtime charges for the library's code, which stays resident after the Runtime is gone. */
#define LIBRARY_CODE ((size_t)1 << 20)

#define VAST_LIMIT (SIZE_MAX / 2)

size_t memory_limit(const command_line *line) {
    return process_limit(&line->runtime);
}

const char *spill_folder(const command_line *line) {
    const char *folder = line->runtime.spill ? line->runtime.spill : getenv("SLUICE_SPILL");
    return folder && *folder ? folder : NULL;
}

command_line with_some_limit(const command_line *line) {
    command_line limited = *line;
    if (memory_limit(line) == 0) {
        limited.runtime.memory = VAST_LIMIT;
    }
    return limited;
}

static void release_outputs(session *self) {
    for (size_t i = 0; self->outputs && i < self->info->output_count; i++) {
        sl_value_release(self->outputs[i]);
        self->outputs[i] = NULL;
    }
}

void session_unload(session *self) {
    release_outputs(self);
    free(self->outputs);
    progress_watch(NULL);
    sl_model_release(self->model);
    sl_runtime_release(self->runtime);
    self->outputs = NULL;
    self->info = NULL;
    self->model = NULL;
    self->runtime = NULL;
}

static outcome load(session *self) {
    sl_runtime_options options = self->line->runtime;
    options.memory = self->refusal ? VAST_LIMIT : options.memory;
    self->model_options.size = sizeof self->model_options;
    sl_status status = create_runtime(options, add_sizes(self->held_bytes, inputs_held_bytes(self)),
                                      &self->runtime);
    if (!status) {
        progress_watch(self->runtime);
        status =
            sl_model_load(self->runtime, self->line->model, &self->model_options, &self->model);
    }
    if (is_refusal(status) && !self->refusal) {
        return session_lift_limit(self, status);
    }
    TRY(self->runtime ? report(status) : report_creation(status));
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
        return_freed_memory((size_t)64 << 10);
    }
    TRY(inputs_open(self, limit ? limit - (limit < PROCESS_ALLOWANCE ? limit : PROCESS_ALLOWANCE)
                                : SIZE_MAX));
    double start = now_ms();
    TRY(load(self));
    self->load_ms = now_ms() - start;
    TRY(self->input_count == 1 && !line->inputs[0].name ? name_lone_input(self) : OUTCOME_DONE);
    return convert_inputs(self);
}

size_t session_idle_bytes(const session *self) {
    return add_sizes(PROCESS_ALLOWANCE + LIBRARY_CODE + self->held_bytes, inputs_held_bytes(self));
}

outcome session_reopen(session *self) {
    session_unload(self);
    return load(self);
}

outcome session_lift_limit(session *self, sl_status refusal) {
    sl_status_release(self->refusal);
    self->refusal = refusal;
    return session_reopen(self);
}

const char *session_output_folder(const session *self) {
    return self->line->output_folder ? self->line->output_folder : "";
}

static sl_status run_once(session *self, sl_run_options options, double *elapsed_ms) {
    release_outputs(self); /* first: the limit has room for one set of them */
    options.size = sizeof options;
    options.output_folder = session_output_folder(self);
    double start = now_ms();
    sl_status status =
        sl_model_run(self->model, self->inputs, self->input_count, self->outputs, &options);
    *elapsed_ms = now_ms() - start;
    return status;
}

static outcome report_run(session *self, sl_status status) {
    /* With no limit on the process, a refusal is a device's. */
    if (!is_refusal(status) || process_limit(&self->line->runtime) == 0) {
        return report(status);
    }
    TRY(session_lift_limit(self, status));
    return refuse(self);
}

outcome session_run(session *self, sl_run_options options, double *elapsed_ms) {
    return report_run(self, run_once(self, options, elapsed_ms));
}

outcome session_trace(session *self, size_t runs, double *elapsed_ms) {
    sl_trace *trace = NULL;
    TRY(report_run(self, sl_trace_create(self->runtime, NULL, &trace)));
    sl_run_options options = {.observers = sl_trace_observer(trace), .observer_count = 1};
    sl_status status = SL_OK;
    for (size_t i = 0; i < runs && !status; i++) {
        status = run_once(self, options, elapsed_ms);
    }
    outcome written = report(sl_trace_write(trace, self->line->trace_path));
    sl_trace_release(trace);
    TRY(report_run(self, status));
    return written;
}

void session_close(session *self) {
    session_unload(self);
    inputs_release(self);
    sl_status_release(self->refusal);
}
