/* sluice bench: times the load, the first run and the steady state. */
#include <stdlib.h>

#include "common/progress.h"
#include "common/system.h"
#include "common/text.h"
#include "inputs.h"
#include "invent.h"
#include "profile.h"
#include "summary.h"
#include "sweep.h"

/* Without --runs. The most is also how many times fit in the executable's allowance. */
enum {
    FEWEST_RUNS = 10,
    MOST_RUNS = 1000,
    TARGET_MS = 1000
};

/* Enough to tell the usual from the accidental, and few enough to read. */
enum {
    TRACED_RUNS = 3
};

typedef struct timings {
    double first_run_ms, warm_ms, min_ms, median_ms, p99_ms;
    size_t runs;
    profile profile;
} timings;

static int compare_times(const void *a, const void *b) {
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
}

static outcome time_runs(session *self, double *times, size_t most, timings *found) {
    progress_show("first run");
    TRY(session_run(self, (sl_run_options){0}, &found->first_run_ms));
    progress_show("warming");
    TRY(session_run(self, (sl_run_options){.warm = true}, &found->warm_ms));
    size_t fewest = self->line->runs ? most : FEWEST_RUNS;
    size_t runs = 0;
    double total_ms = 0;
    progress_show("timing run");
    while (runs < fewest || (runs < most && total_ms < TARGET_MS)) {
        progress_count(runs + 1, runs < fewest ? fewest : most);
        TRY(session_run(self, (sl_run_options){0}, &times[runs]));
        total_ms += times[runs++];
    }
    qsort(times, runs, sizeof *times, compare_times);
    found->runs = runs;
    found->min_ms = times[0];
    found->median_ms = (times[(runs - 1) / 2] + times[runs / 2]) / 2;
    found->p99_ms = times[(runs * 99 + 99) / 100 - 1]; /* by nearest rank */
    return OUTCOME_DONE;
}

static void print_table(const session *self, const timings *found, const sl_stats *stats) {
    for (size_t i = 0; i < self->input_count; i++) {
        print_text(self->inputs[i].name);
        printf(": ");
        print_type(self->inputs[i].value);
        printf("%s\n", i < self->line->input_count ? "" : ", made up");
    }
    printf("load       %10.3f ms\n", self->load_ms);
    printf("first run  %10.3f ms\n", found->first_run_ms);
    printf("warming    %10.3f ms\n", found->warm_ms);
    printf("median     %10.3f ms\n", found->median_ms);
    printf("min        %10.3f ms\n", found->min_ms);
    printf("p99        %10.3f ms\n", found->p99_ms);
    printf("runs       %10zu\n", found->runs);
    printf("threads    %10u\n", stats->threads);
    printf("peak RSS   %14s\n", format_size(peak_resident_bytes()).text);
    if (self->line->profile) {
        profile_print(&found->profile);
    }
}

static void print_json(const session *self, const timings *found, const sl_stats *stats) {
    json_writer writer = {.stream = stdout};
    emit_open(&writer, NULL, '{');
    emit_open(&writer, "inputs", '[');
    for (size_t i = 0; i < self->input_count; i++) {
        emit_open(&writer, NULL, '{');
        emit_string(&writer, "name", self->inputs[i].name);
        json_type(&writer, self->inputs[i].value);
        emit_bool(&writer, "made_up", i >= self->line->input_count);
        emit_close(&writer, '}');
    }
    emit_close(&writer, ']');
    emit_real(&writer, "load_ms", self->load_ms, 6);
    emit_real(&writer, "first_run_ms", found->first_run_ms, 6);
    emit_real(&writer, "warm_ms", found->warm_ms, 6);
    emit_real(&writer, "median_ms", found->median_ms, 6);
    emit_real(&writer, "min_ms", found->min_ms, 6);
    emit_real(&writer, "p99_ms", found->p99_ms, 6);
    emit_unsigned(&writer, "runs", found->runs);
    emit_unsigned(&writer, "threads", stats->threads);
    emit_unsigned(&writer, "weights_resident_bytes", stats->weights_resident);
    emit_unsigned(&writer, "peak_rss_bytes", peak_resident_bytes());
    if (self->line->profile) {
        json_profile(&writer, &found->profile);
    }
    emit_close(&writer, '}');
}

/* In runs of their own, so that observers do not slow the timed ones. */
static outcome observe_runs(session *self, timings *found) {
    if (self->line->profile) {
        TRY(profile_gather(self, found->runs < MOST_RUNS ? found->runs : MOST_RUNS,
                           &found->profile));
    }
    if (!self->line->trace_path) {
        return OUTCOME_DONE;
    }
    progress_show("tracing");
    double elapsed_ms = 0;
    return session_trace(self, TRACED_RUNS, &elapsed_ms);
}

static outcome bench_session(session *self, double *times, size_t most, timings *found) {
    bool complete = false;
    TRY(session_open(self));
    TRY(invent_shapes(self, true, &complete));
    TRY(inputs_place(self));
    TRY(time_runs(self, times, most, found));
    sl_stats stats = {.size = sizeof stats};
    sl_runtime_stats(self->runtime, &stats);
    TRY(observe_runs(self, found));
    progress_hide();
    (self->line->json ? print_json : print_table)(self, found, &stats);
    return OUTCOME_DONE;
}

static outcome bench(const command_line *line) {
    if (line->sweep) {
        return sweep(line);
    }
    size_t most = line->runs ? line->runs : MOST_RUNS;
    double *times = malloc(most * sizeof *times);
    if (!times) {
        return FAIL_OUT_OF_MEMORY();
    }
    /* Twice over, since qsort may make a copy. */
    session self = {.line = line,
                    .repeats = true,
                    .held_bytes = most > MOST_RUNS ? 2 * most * sizeof *times : 0};
    self.held_bytes += line->profile ? PROFILE_ALLOWANCE : 0;
    timings found = {0};
    outcome result = bench_session(&self, times, most, &found);
    profile_release(&found.profile);
    session_close(&self);
    free(times);
    return result;
}

const command bench_command = {
    .name = "bench",
    .synopsis = " MODEL [-i NAME=FILE]... [--dim NAME=N]... [--runs N]",
    .summary = "Times loading, the first run and warm runs.",
    .details = "Inputs that are not given are made up, and a free dimension that nothing sets\n"
               "is 1. Give real inputs where the work depends on their values.\n",
    .examples = "  sluice bench bert.onnx --dim batch=1 --dim length=128 --memory 64M\n"
                "  sluice bench resnet50.onnx --dim batch=1 --profile\n"
                "  sluice bench resnet50.onnx --dim batch=1 --sweep --runs 20\n",
    .takes = TAKES_MODEL | TAKES_PICTURES | TAKES_DIMS | TAKES_RUNS | TAKES_TRACE,
    .run = bench,
};
