/* sluice run: one run, a summary of each output, and optionally their files. */
#include <stdlib.h>

#include "filenames.h"
#include "inputs.h"
#include "summary.h"
#include "system.h"
#include "text.h"

static void print_outputs(const session *self, char *const *paths, const summary *found) {
    for (size_t i = 0; i < self->info->output_count; i++) {
        print_text(self->info->outputs[i].name);
        printf(": ");
        print_type(self->outputs[i]);
        if (paths[i]) {
            printf(" -> ");
            print_text(paths[i]);
        }
        putchar('\n');
        print_elements(&found[i]);
    }
}

static void print_json(const session *self, char *const *paths, const summary *found,
                       double run_ms) {
    json writer = {0};
    json_open(&writer, NULL, '{');
    json_open(&writer, "outputs", '[');
    for (size_t i = 0; i < self->info->output_count; i++) {
        json_open(&writer, NULL, '{');
        json_string(&writer, "name", self->info->outputs[i].name);
        json_type(&writer, self->outputs[i]);
        json_elements(&writer, &found[i]);
        json_string(&writer, "file", paths[i]);
        json_close(&writer, '}');
    }
    json_close(&writer, ']');
    json_real(&writer, "load_ms", self->load_ms, 6);
    json_real(&writer, "run_ms", run_ms, 6);
    json_unsigned(&writer, "peak_rss_bytes", peak_resident_bytes());
    json_close(&writer, '}');
}

static outcome run_and_write(session *self, char **paths, summary *found) {
    const char *folder = self->line->output_folder;
    size_t count = self->info->output_count;
    if (folder) { /* before the run, which may be long */
        TRY(make_folder(folder));
        TRY(choose_paths(folder, self->info->outputs, count, paths));
    }
    TRY(inputs_place(self));
    double run_ms = 0;
    TRY(self->line->trace_path ? session_trace(self, 1, &run_ms)
                               : session_run(self, (sl_run_options){0}, &run_ms));
    for (size_t i = 0; i < count; i++) {
        TRY(summarise_value(self->outputs[i], &found[i]));
        TRY(folder ? report(sl_value_write(self->outputs[i], paths[i])) : OUTCOME_DONE);
    }
    if (self->line->json) {
        print_json(self, paths, found, run_ms);
    } else {
        print_outputs(self, paths, found);
    }
    return OUTCOME_DONE;
}

static outcome run_session(session *self) {
    TRY(session_open(self));
    size_t count = self->info->output_count;
    char **paths = calloc(count + 1, sizeof *paths);
    summary *found = calloc(count + 1, sizeof *found);
    outcome result = OUTCOME_FAILED;
    if (paths && found) {
        result = run_and_write(self, paths, found);
    } else {
        note("out of memory");
    }
    for (size_t i = 0; paths && i < count; i++) {
        free(paths[i]);
    }
    free(paths);
    free(found);
    return result;
}

static outcome run(const command_line *line) {
    session self = {.line = line};
    outcome result = run_session(&self);
    session_close(&self);
    return result;
}

const command run_command = {
    .name = "run",
    .synopsis = " MODEL [-i NAME=FILE]... [-o DIR]",
    .summary = "Runs a model once and prints a summary of each output.",
    .examples = "  sluice run resnet50.onnx -i image.npy\n"
                "  sluice run bert.onnx -i input_ids=ids.npy -i attention_mask=mask.npy -o out\n",
    .takes = TAKES_MODEL | TAKES_OUTPUT | TAKES_TRACE,
    .run = run,
};
