/* Runs `sluice bench` afresh at each budget, since a process's peak RSS never comes down. */
#include "sweep.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/json_writer.h"
#include "common/progress.h"
#include "common/system.h"
#include "common/text.h"
#include "invent.h"
#include "minimum.h"

enum {
    POINTS = 10,
    POINT_MS = 1000, /* of timed runs at each, without --runs */
    MOST_RUNS = 1000,
    OTHER_WORDS = 16 /* room in a command for all but what may be repeated */
};

typedef struct point {
    size_t memory; /* 0 for no limit */
    size_t runs;
    double median_ms, min_ms;
    uint64_t peak_bytes, resident_bytes;
} point;

typedef struct curve {
    sl_minimum least; /* its names are not kept */
    point points[POINTS];
    size_t count;
} curve;

/* A command's arguments, which it owns. */
typedef struct words {
    char **items;
    size_t count;
    bool failed;
} words;

__attribute__((format(printf, 2, 3))) static void add_word(words *list, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *word = NULL;
    if (vasprintf(&word, format, arguments) < 0) {
        list->failed = true;
    } else {
        list->items[list->count++] = word;
    }
    va_end(arguments);
}

static void add_runtime_words(words *list, const sl_runtime_options *options, size_t memory) {
    if (memory) {
        add_word(list, "--memory=%zu", memory);
    }
    if (options->threads) {
        add_word(list, "--threads=%u", options->threads);
    }
    if (options->device) {
        add_word(list, "--device=%s", options->device);
    }
    if (options->device_memory) {
        add_word(list, "--device-memory=%zu", options->device_memory);
    }
    if (options->spill) {
        add_word(list, "--spill=%s", options->spill);
    }
    if (options->direct_io) {
        add_word(list, "--direct-io");
    }
}

static void add_bench_words(words *list, const command_line *line, const point *at) {
    add_word(list, "sluice");
    add_word(list, "bench");
    add_word(list, "--json");
    add_word(list, "--runs=%zu", at->runs);
    add_runtime_words(list, &line->runtime, at->memory);
    for (size_t i = 0; i < line->input_count; i++) {
        const char *name = line->inputs[i].name;
        add_word(list, "--input=%s%s%s", name ? name : "", name ? "=" : "", line->inputs[i].path);
    }
    for (size_t i = 0; i < line->dim_count; i++) {
        add_word(list, "--dim=%s=%lld", line->dims[i].name, (long long)line->dims[i].length);
    }
    for (size_t i = 0; i < line->picture_flag_count; i++) {
        const given_option *flag = &line->picture_flags[i];
        add_word(list, "%s%s%s", flag->name, flag->value ? "=" : "",
                 flag->value ? flag->value : "");
    }
    add_word(list, "--");
    add_word(list, "%s", line->model);
}

static outcome run_words(const words *list, char **printed) {
    if (list->failed) {
        return FAIL_OUT_OF_MEMORY();
    }
    return run_again(list->items, printed);
}

/* `key` has its quotes and colon. The last is the real one: notes, which may hold anything, come
 * before the object. */
static double number_after(const char *text, const char *key) {
    double number = NAN;
    for (const char *found = strstr(text, key); found; found = strstr(found + 1, key)) {
        number = strtod(found + strlen(key), NULL);
    }
    return number;
}

static outcome read_point(const char *text, point *at) {
    at->median_ms = number_after(text, "\"median_ms\":");
    at->min_ms = number_after(text, "\"min_ms\":");
    double peak = number_after(text, "\"peak_rss_bytes\":");
    double resident = number_after(text, "\"weights_resident_bytes\":");
    if (isnan(at->median_ms + at->min_ms + peak + resident)) {
        return FAIL(OUTCOME_FAILED, "`sluice bench` gave no figures");
    }
    at->peak_bytes = (uint64_t)peak;
    at->resident_bytes = (uint64_t)resident;
    return OUTCOME_DONE;
}

/* Takes `at`'s budget and number of runs, and fills in the rest. */
static outcome measure(const command_line *line, point *at) {
    size_t most = line->input_count + line->dim_count + line->picture_flag_count + OTHER_WORDS;
    words list = {.items = calloc(most, sizeof(char *))};
    if (!list.items) {
        return FAIL_OUT_OF_MEMORY();
    }
    add_bench_words(&list, line, at);
    char *printed = NULL;
    outcome result = run_words(&list, &printed);
    if (result == OUTCOME_DONE) {
        result = read_point(printed, at);
    }
    free(printed);
    for (size_t i = 0; i < list.count; i++) {
        free(list.items[i]);
    }
    free(list.items);
    return result;
}

static size_t runs_to_fill(double median_ms) {
    return (size_t)fmax(1, fmin(ceil(POINT_MS / median_ms), MOST_RUNS));
}

static void print_row(const curve *found) {
    const point *at = &found->points[found->count - 1];
    if (found->count == 1) {
        printf("%10s %12s %8s %12s %14s %6s\n", "budget", "median ms", "ratio", "peak RSS",
               "weights kept", "runs");
    }
    printf("%10s %12.3f %8.2f %12s %14s %6zu%s\n",
           at->memory ? format_size(at->memory).text : "none", at->median_ms,
           at->median_ms / found->points[0].median_ms, format_size(at->peak_bytes).text,
           format_size(at->resident_bytes).text, at->runs,
           at->memory == found->least.bytes ? "  the minimum" : "");
    (void)fflush(stdout); /* the next row may be long in coming */
}

static outcome add_point(const command_line *line, size_t memory, curve *found) {
    progress_show("timing budget");
    progress_count(found->count + 1, POINTS);
    point at = {.memory = memory, .runs = line->runs};
    if (!line->runs) { /* go by the point before, or by a trial */
        point guide = found->count ? found->points[found->count - 1] : (point){memory, .runs = 1};
        if (found->count == 0) {
            TRY(measure(line, &guide));
        }
        at.runs = runs_to_fill(guide.median_ms);
    }
    TRY(measure(line, &at));
    found->points[found->count++] = at;
    progress_hide();
    if (!line->json) {
        print_row(found);
    }
    return OUTCOME_DONE;
}

/* Equal ratios from `top` down to `least`, in round figures. */
static size_t rung(double top, size_t least, int step) {
    if (step == POINTS - 1) {
        return least;
    }
    double bytes = top * pow((double)least / top, (double)step / (POINTS - 1));
    double unit = exp2(floor(log2(bytes)) - 3);
    return (size_t)fmax(round(bytes / unit) * unit, (double)least);
}

static outcome descend(const command_line *line, curve *found) {
    size_t limit = memory_limit(line);
    TRY(add_point(line, limit, found));
    double top = fmax(limit ? (double)limit : (double)found->points[0].peak_bytes,
                      (double)found->least.bytes);
    for (int step = 1; step < POINTS; step++) {
        size_t memory = rung(top, found->least.bytes, step);
        size_t above = found->points[found->count - 1].memory;
        outcome result = !above || memory < above ? add_point(line, memory, found) : OUTCOME_DONE;
        if (result == OUTCOME_BUDGET && !found->least.exact) {
            note("the sweep ends there, as the model is planned in segments");
            break;
        }
        TRY(result);
    }
    return OUTCOME_DONE;
}

static void print_json(const curve *found) {
    json_writer writer = {.stream = stdout};
    emit_open(&writer, NULL, '{');
    emit_unsigned(&writer, "minimum_memory_bytes", found->least.bytes);
    emit_bool(&writer, "minimum_memory_is_lower_bound", !found->least.exact);
    emit_open(&writer, "points", '[');
    for (const point *at = found->points; at < found->points + found->count; at++) {
        emit_open(&writer, NULL, '{');
        if (at->memory) {
            emit_unsigned(&writer, "memory_bytes", at->memory);
        } else {
            emit_literal(&writer, "memory_bytes", "null");
        }
        emit_real(&writer, "median_ms", at->median_ms, 6);
        emit_real(&writer, "min_ms", at->min_ms, 6);
        emit_unsigned(&writer, "runs", at->runs);
        emit_unsigned(&writer, "weights_resident_bytes", at->resident_bytes);
        emit_unsigned(&writer, "peak_rss_bytes", at->peak_bytes);
        emit_close(&writer, '}');
    }
    emit_close(&writer, ']');
    emit_close(&writer, '}');
}

static outcome find_least(session *self, sl_minimum *least) {
    bool complete = false;
    TRY(session_open(self));
    TRY(invent_shapes(self, true, &complete));
    return require_minimum(self, least);
}

outcome sweep(const command_line *line) {
    if (line->profile || line->trace_path) {
        return FAIL(OUTCOME_USAGE, "--sweep does not go with --profile or --trace");
    }
    command_line limited = with_some_limit(line);
    session self = {.line = &limited, .repeats = true};
    curve found = {0};
    outcome result = find_least(&self, &found.least);
    session_close(&self);
    TRY(result);
    TRY(descend(line, &found));
    if (line->json) {
        print_json(&found);
    }
    return OUTCOME_DONE;
}
