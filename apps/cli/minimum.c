/* Works out the minimum for the inputs as they would be placed, without placing them. */
#include "minimum.h"

#include <stdlib.h>

#include "common/text.h"
#include "inputs.h"

/* A trace takes a 64th of the limit, and at least 16 KiB. These cover that, and the stacks that
 * grow with the limit. */
enum {
    TRACE_SHARE = 48,
    TRACE_EXTRA = 32 * 1024
};

/* `inputs` is a copy of the session's. One that could be copied to a file that can stream is
 * replaced by its shape, which counts as such a file. */
static sl_status ask_library(const session *self, sl_input *inputs, sl_minimum *needed) {
    sl_status status = SL_OK;
    for (size_t i = 0; !status && i < self->input_count; i++) {
        if (input_is_unplaced(inputs[i].value) && can_spill(self->line)) {
            status = make_shape(inputs[i].value, (sl_value **)&inputs[i].value);
        }
    }
    sl_run_options options = {.size = sizeof options,
                              .output_folder =
                                  self->holds_made_up ? NULL : session_output_folder(self)};
    if (!status) {
        status = sl_model_minimum_memory(self->model, inputs, self->input_count, &options, needed);
    }
    for (size_t i = 0; i < self->input_count; i++) {
        sl_value_release(inputs[i].value == self->inputs[i].value ? NULL
                                                                  : (sl_value *)inputs[i].value);
    }
    return status;
}

outcome find_minimum(session *self, sl_minimum *needed) {
    sl_input *inputs = calloc(self->input_count + 1, sizeof *inputs);
    if (!inputs) {
        return FAIL_OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < self->input_count; i++) {
        inputs[i] = self->inputs[i];
    }
    sl_status status = ask_library(self, inputs, needed);
    free(inputs);
    if (is_refusal(status) && !self->refusal) {
        TRY(session_lift_limit(self, status));
        return find_minimum(self, needed);
    }
    if (!status && needed->bytes < self->decoding_bytes) {
        needed->bytes = self->decoding_bytes;
        needed->node = self->decoding_path;
        needed->node_type = NULL;
    }
    return report(status);
}

static outcome explain(session *self, const sl_minimum *needed) {
    size_t limit = memory_limit(self->line);
    size_t bytes = needed->bytes;
    if (self->line->trace_path) {
        bytes += bytes / TRACE_SHARE + TRACE_EXTRA;
    }
    if (bytes <= limit) { /* it was refused later, for a shape that depends on data */
        return FAIL(OUTCOME_BUDGET, "%s", sl_status_message(self->refusal));
    }
    if (!needed->node_type) {
        return FAIL(OUTCOME_BUDGET,
                    "decoding %s needs at least %s (%zu bytes); the memory limit is %s",
                    needed->node, format_size(bytes).text, bytes, format_size(limit).text);
    }
    sl_status no_spill = check_spill_folder(self->line);
    note("%s needs at least %s (%zu bytes) for these shapes (node \"%s\", %s)%s; "
         "the memory limit is %s%s%s",
         self->line->model, format_size(bytes).text, bytes, needed->node, needed->node_type,
         needed->exact ? "" : ", and maybe more, as it is planned in segments",
         format_size(limit).text, no_spill ? ", and nothing can be spilled: " : "",
         sl_status_message(no_spill));
    sl_status_release(no_spill);
    return OUTCOME_BUDGET;
}

outcome require_minimum(session *self, sl_minimum *needed) {
    TRY(find_minimum(self, needed));
    bool fits = !self->refusal && needed->bytes <= memory_limit(self->line);
    return fits ? OUTCOME_DONE : explain(self, needed);
}

outcome refuse(session *self) {
    sl_minimum needed;
    TRY(find_minimum(self, &needed));
    return explain(self, &needed);
}
