/* sluice run: one run, a summary of each output, and optionally their files. */
#include <stdlib.h>

#include "classes.h"
#include "common/progress.h"
#include "common/system.h"
#include "common/text.h"
#include "filenames.h"
#include "inputs.h"
#include "sequence.h"
#include "summary.h"

enum {
    DEFAULT_TOP = 5,
    SMALL_LABELS = 64 * 1024 /* bytes that the executable's own allowance has room for */
};

/* What is said of the outputs. Each array has an entry for each. */
typedef struct findings {
    char **paths;
    summary *summaries;
    const labels *names;
    size_t top; /* 0 for no classes */
} findings;

static bool is_tensor(const sl_value *value) {
    return sl_value_kind(value) == SL_KIND_TENSOR;
}

static bool is_sequence(const sl_value *value) {
    return sl_value_kind(value) == SL_KIND_SEQUENCE;
}

/* Without labels to tell which outputs are classes, the first is taken to be. */
static bool shows_classes(const session *self, const findings *found, size_t index) {
    size_t count = class_count(self->outputs[index]);
    return found->top && is_tensor(self->outputs[index]) &&
           (found->names->count ? count == found->names->count : index == 0);
}

static outcome check_labels(const session *self, const findings *found) {
    for (size_t i = 0; i < self->info->output_count; i++) {
        if (!found->names->count || shows_classes(self, found, i)) {
            return OUTCOME_DONE;
        }
    }
    return self->info->output_count == 0 || !is_tensor(self->outputs[0])
               ? OUTCOME_DONE
               : FAIL(OUTCOME_FAILED,
                      "%s has %zu line%s, but output \"%s\" has %zu classes; give plain text with "
                      "one label to a line, and no heading",
                      self->line->labels_path, found->names->count,
                      found->names->count == 1 ? "" : "s", self->info->outputs[0].name,
                      class_count(self->outputs[0]));
}

static outcome print_outputs(const session *self, const findings *found) {
    for (size_t i = 0; i < self->info->output_count; i++) {
        print_text(self->info->outputs[i].name);
        printf(": ");
        print_type(self->outputs[i]);
        if (found->paths[i]) {
            printf(" -> ");
            print_text(found->paths[i]);
        }
        putchar('\n');
        if (shows_classes(self, found, i)) {
            TRY(show_classes(self->outputs[i], found->top, found->names, NULL));
        } else if (is_sequence(self->outputs[i])) {
            TRY(print_items(self->outputs[i]));
        } else if (is_tensor(self->outputs[i])) {
            print_elements(&found->summaries[i]);
        }
    }
    return OUTCOME_DONE;
}

static outcome print_json(const session *self, const findings *found, double run_ms) {
    json_writer writer = {.stream = stdout};
    emit_open(&writer, NULL, '{');
    emit_open(&writer, "outputs", '[');
    for (size_t i = 0; i < self->info->output_count; i++) {
        emit_open(&writer, NULL, '{');
        emit_string(&writer, "name", self->info->outputs[i].name);
        if (is_tensor(self->outputs[i])) {
            emit_string(&writer, "kind", "tensor");
            json_type(&writer, self->outputs[i]);
            json_elements(&writer, &found->summaries[i]);
        } else if (is_sequence(self->outputs[i])) {
            emit_string(&writer, "kind", "sequence");
            TRY(json_items(&writer, self->outputs[i]));
        } else {
            emit_string(&writer, "kind", "none");
        }
        emit_string(&writer, "file", found->paths[i]);
        if (shows_classes(self, found, i)) {
            TRY(show_classes(self->outputs[i], found->top, found->names, &writer));
        }
        emit_close(&writer, '}');
    }
    emit_close(&writer, ']');
    emit_real(&writer, "load_ms", self->load_ms, 6);
    emit_real(&writer, "run_ms", run_ms, 6);
    emit_unsigned(&writer, "peak_rss_bytes", peak_resident_bytes());
    emit_close(&writer, '}');
    return OUTCOME_DONE;
}

/* An empty optional has no file, and so loses its path. */
static outcome write_output(const sl_value *value, char **path) {
    if (is_tensor(value)) {
        return report(sl_value_write(value, *path));
    }
    if (is_sequence(value)) {
        return write_items(value, *path);
    }
    free(*path);
    *path = NULL;
    return OUTCOME_DONE;
}

static outcome run_and_write(session *self, const findings *found) {
    const char *folder = self->line->output_folder;
    size_t count = self->info->output_count;
    if (folder) { /* before the run, which may be long */
        TRY(make_folder(folder));
        TRY(choose_paths(folder, self->info->outputs, count, found->paths));
    }
    TRY(inputs_place(self));
    progress_show("running");
    double run_ms = 0;
    TRY(self->line->trace_path ? session_trace(self, 1, &run_ms)
                               : session_run(self, (sl_run_options){0}, &run_ms));
    progress_show(folder ? "writing the outputs" : "summarising the outputs");
    for (size_t i = 0; i < count; i++) {
        const sl_value *value = self->outputs[i];
        TRY(is_tensor(value) ? summarise_value(value, &found->summaries[i]) : OUTCOME_DONE);
        TRY(folder ? write_output(value, &found->paths[i]) : OUTCOME_DONE);
    }
    progress_hide();
    TRY(check_labels(self, found));
    return self->line->json ? print_json(self, found, run_ms) : print_outputs(self, found);
}

static outcome run_session(session *self, const labels *names) {
    TRY(session_open(self));
    size_t count = self->info->output_count;
    findings found = {.paths = calloc(count + 1, sizeof *found.paths),
                      .summaries = calloc(count + 1, sizeof *found.summaries),
                      .names = names,
                      .top = names->count && !self->line->top ? DEFAULT_TOP : self->line->top};
    outcome result =
        found.paths && found.summaries ? run_and_write(self, &found) : FAIL_OUT_OF_MEMORY();
    for (size_t i = 0; found.paths && i < count; i++) {
        free(found.paths[i]);
    }
    free(found.paths);
    free(found.summaries);
    return result;
}

static outcome run(const command_line *line) {
    labels names = {0};
    outcome result = line->labels_path ? labels_read(line->labels_path, &names) : OUTCOME_DONE;
    session self = {.line = line, .held_bytes = names.bytes > SMALL_LABELS ? names.bytes : 0};
    result = result == OUTCOME_DONE ? run_session(&self, &names) : result;
    session_close(&self);
    labels_release(&names);
    return result;
}

const command run_command = {
    .name = "run",
    .synopsis = " MODEL [-i NAME=FILE]... [-o DIR]",
    .summary = "Runs a model once and prints a summary of each output.",
    .details = "Pictures and numbers take the type and layout that the model declares. Inputs\n"
               "and outputs may be larger than --memory.\n",
    .examples = "  sluice run resnet50.onnx -i image.npy --memory 32M\n"
                "  sluice run vit.onnx -i cat.jpg --mean 0.5 --std 0.5 --labels imagenet.txt\n"
                "  sluice run vad.onnx -i input=sound.npy -i state=0 -i sr=16000\n"
                "  sluice run bert.onnx -i input_ids=101,2023,102 -i attention_mask=1,1,1 -o out\n",
    .takes = TAKES_MODEL | TAKES_PICTURES | TAKES_OUTPUT | TAKES_TRACE,
    .run = run,
};
