/* An observer that times each step, and its tables. The serial executor calls it for one step at a
 * time, so it needs no lock and the times add up. */
#include "profile.h"

#include <stdlib.h>
#include <string.h>

#include "common/progress.h"
#include "common/system.h"
#include "common/text.h"

enum {
    TYPE_WIDTH = 22
};

/* Runs repeat their order, so the search starts from the latest step. */
static profile_row *find_step(profile *found, const sl_observed *step) {
    for (size_t i = 0; i < found->step_count; i++) {
        size_t index = (found->latest + i) % found->step_count;
        if (found->steps[index].step == step->step &&
            strcmp(found->steps[index].type, step->type) == 0) {
            found->latest = index;
            return &found->steps[index];
        }
    }
    return NULL;
}

static bool grow(profile *found) {
    size_t capacity = 2 * found->capacity + 64;
    profile_row *steps = reallocarray(found->steps, capacity, sizeof *steps);
    if (steps) {
        found->steps = steps;
        found->capacity = capacity;
    }
    return steps != NULL;
}

static profile_row *add_step(profile *found, const sl_observed *step) {
    size_t type_bytes = strlen(step->type) + 1;
    size_t node_bytes = strlen(step->node) + 1;
    size_t cost =
        3 * sizeof(profile_row) + type_bytes + node_bytes; /* with room to grow and sort */
    bool fits = cost <= found->room && (found->step_count < found->capacity || grow(found));
    char *names = fits ? malloc(type_bytes + node_bytes) : NULL;
    if (!names) {
        found->overflowed = true;
        return NULL;
    }
    found->room -= cost;
    found->latest = found->step_count++;
    found->steps[found->latest] =
        (profile_row){.step = step->step,
                      .type = memcpy(names, step->type, type_bytes),
                      .node = memcpy(names + type_bytes, step->node, node_bytes)};
    return &found->steps[found->latest];
}

static void operator_start(void *found, const sl_observed *step) {
    profile_row *row = find_step(found, step);
    row = row ? row : add_step(found, step);
    if (row) {
        row->started_ms = now_ms();
    }
}

static void operator_end(void *found, const sl_observed *step) {
    double now = now_ms();
    profile_row *row = find_step(found, step);
    if (row) {
        row->calls++;
        row->total_ms += now - row->started_ms;
        row->flops += step->flops;
    }
}

static int slowest_first(const void *a, const void *b) {
    double first = ((const profile_row *)a)->total_ms;
    double second = ((const profile_row *)b)->total_ms;
    return (first < second) - (first > second);
}

static outcome summarise(profile *found) {
    found->types = calloc(found->step_count + 1, sizeof *found->types);
    if (!found->types) {
        return FAIL_OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < found->step_count; i++) {
        const profile_row *step = &found->steps[i];
        profile_row *type = found->types;
        while (type->type && strcmp(type->type, step->type) != 0) {
            type++;
        }
        found->type_count += !type->type;
        type->type = step->type;
        type->calls += step->calls;
        type->total_ms += step->total_ms;
        type->flops += step->flops;
        found->step_ms += step->total_ms;
    }
    if (found->step_count > 0) {
        qsort(found->steps, found->step_count, sizeof *found->steps, slowest_first);
        qsort(found->types, found->type_count, sizeof *found->types, slowest_first);
    }
    return OUTCOME_DONE;
}

outcome profile_gather(session *self, size_t runs, profile *found) {
    sl_observer observer = {.size = sizeof observer,
                            .context = found,
                            .operator_start = operator_start,
                            .operator_end = operator_end};
    sl_run_options options = {.executor = "serial", .observers = &observer, .observer_count = 1};
    found->room = memory_limit(self->line) ? PROFILE_ALLOWANCE : SIZE_MAX;
    progress_show("profiling run");
    for (; found->runs < runs; found->runs++) {
        progress_count(found->runs + 1, runs);
        double elapsed_ms = 0;
        TRY(session_run(self, options, &elapsed_ms));
        if (found->overflowed) {
            return FAIL(OUTCOME_FAILED, "there is no room to profile more than %zu steps%s",
                        found->step_count, memory_limit(self->line) ? " under a memory limit" : "");
        }
        found->run_ms += elapsed_ms;
    }
    return summarise(found);
}

void profile_release(profile *found) {
    for (size_t i = 0; i < found->step_count; i++) {
        free(found->steps[i].type);
    }
    free(found->steps);
    free(found->types);
}

static double per_run(const profile *found, double sum) {
    return sum / (double)found->runs;
}

static double share_of(const profile *found, const profile_row *row) {
    return found->step_ms > 0 ? row->total_ms / found->step_ms : 0;
}

static bool has_rate(const profile_row *row) {
    return row->flops > 0 && row->total_ms > 0;
}

static double gigaflops_of(const profile_row *row) {
    return row->flops / row->total_ms / 1e6;
}

static void print_rows(const profile *found, const profile_row *rows, size_t count,
                       const char *last_heading) {
    printf("\n%10s %7s %8s  %-*s %s\n", "ms", "share", "GFLOP/s", TYPE_WIDTH, "type", last_heading);
    for (const profile_row *row = rows; count-- > 0; row++) {
        printf("%10.4f %6.1f%% ", per_run(found, row->total_ms), 100 * share_of(found, row));
        if (has_rate(row)) {
            printf("%8.1f  ", gigaflops_of(row));
        } else {
            printf("%8s  ", "-");
        }
        print_padded(row->type, TYPE_WIDTH);
        putchar(' ');
        if (row->node) {
            print_text(row->node);
        } else {
            printf("%g", per_run(found, (double)row->calls));
        }
        putchar('\n');
    }
}

void profile_print(const profile *found) {
    print_rows(found, found->steps, found->step_count, "node");
    print_rows(found, found->types, found->type_count, "steps");
    printf("\n%10.4f ms in %zu steps, of %.4f ms a run; means of %zu runs, one step at a time\n",
           per_run(found, found->step_ms), found->step_count, per_run(found, found->run_ms),
           found->runs);
}

static void json_rows(json_writer *writer, const char *key, const profile *found,
                      const profile_row *rows, size_t count) {
    emit_open(writer, key, '[');
    for (const profile_row *row = rows; count-- > 0; row++) {
        emit_open(writer, NULL, '{');
        emit_string(writer, "type", row->type);
        if (row->node) {
            emit_string(writer, "node", row->node);
        } else {
            emit_real(writer, "steps", per_run(found, (double)row->calls), 9);
        }
        emit_real(writer, "mean_ms", per_run(found, row->total_ms), 6);
        emit_real(writer, "share", share_of(found, row), 6);
        if (has_rate(row)) {
            emit_real(writer, "gflops", gigaflops_of(row), 6);
        } else {
            emit_literal(writer, "gflops", "null");
        }
        emit_close(writer, '}');
    }
    emit_close(writer, ']');
}

void json_profile(json_writer *writer, const profile *found) {
    emit_open(writer, "profile", '{');
    emit_unsigned(writer, "runs", found->runs);
    emit_real(writer, "run_ms", per_run(found, found->run_ms), 6);
    emit_real(writer, "step_ms", per_run(found, found->step_ms), 6);
    json_rows(writer, "steps", found, found->steps, found->step_count);
    json_rows(writer, "types", found, found->types, found->type_count);
    emit_close(writer, '}');
}
