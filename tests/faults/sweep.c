/* Fails each call that a scenario makes, and interrupts it at each moment, in turn, each time in a
 * process of its own.
 *
 *     fault_sweep SCENARIO MODEL INPUT.npy MEMORY SAMPLE [KIND]
 *
 * SAMPLE is how many calls or moments of each kind to try, chosen by a fixed seed, or 0 for all.
 * Every trial must succeed or give an error of its kind. Either way, what it got must have the
 * right bits, the saved files must be those of its last save that succeeded, the same Runtime (or a
 * new one, if that was ended) must then do the work right, and nothing may be left. After a kill,
 * the files must be those of some save. It writes in the current folder, and prints JSON. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "faults/digest.h"
#include "faults/faults.h"
#include "faults/interruptions.h"
#include "faults/scenarios.h"
#include "support/check.h"
#include "support/process.h"

enum {
    HANG_SECONDS = 60,
    KINDS = FAULT_KINDS + MEANS_COUNT
};

typedef struct trial {
    int kind;   /* a fault_kind; or FAULT_KINDS and a means */
    long nth;   /* 0 for none */
    bool lasts; /* see fault_arm */
} trial;

/* What a child tells its parent. */
typedef struct findings {
    long calls;
    bool has_failed;
    size_t unused_files;
    transcript first, again;
    holdings left;
    sl_stats stats;
} findings;

typedef struct sweep {
    scenario *work;
    scene setting;
    sl_runtime_options options;
    findings *shared;
    findings clean;
} sweep;

static bool is_fault(int kind) {
    return kind < FAULT_KINDS;
}

static means means_of(int kind) {
    return is_fault(kind) ? MEANS_COUNT : (means)(kind - FAULT_KINDS);
}

static const char *name_of(int kind) {
    return is_fault(kind) ? fault_names[kind] : means_names[means_of(kind)];
}

static void require(bool holds, const char *what, sl_status status) {
    if (!holds) {
        (void)fprintf(stderr, "%s. %s\n", what, sl_status_message(status));
        _exit(1);
    }
}

static bool is_of_kind(sl_status status, int kind) {
    sl_code code = sl_status_code(status);
    switch (kind) {
    case FAULT_MEMORY:
    case FAULT_ARENA:
    case FAULT_THREAD: return code == SL_CODE_SYSTEM;
    case FAULT_READ: return code == SL_CODE_IO;
    case FAULT_WRITE: /* with no disk to swap to, the limit may be too small */
        return code == SL_CODE_IO || code == SL_CODE_BUDGET;
    default: return code == SL_CODE_CANCELLED || code == SL_CODE_STATE;
    }
}

static sl_status perform(const sweep *self, scene *at) {
    reset_saved();
    at->saved = survey_saved().digest;
    sl_status status = at->runtime ? SL_OK : sl_runtime_create(&self->options, &at->runtime);
    target_offer(TARGET_RUNTIME, at->runtime);
    status = status ? status : self->work(at);
    require(at->saved == survey_saved().digest, "the files are not those of the last save", status);
    return status;
}

/* Gives the Runtime, unless it has been ended. */
static sl_runtime *perform_with_trouble(const sweep *self, trial what) {
    findings *found = self->shared;
    means how = means_of(what.kind);
    scene first = self->setting;
    if (is_fault(what.kind)) {
        fault_arm((fault_kind)what.kind, what.nth, what.lasts);
    } else {
        interruption_arm(how, what.nth);
    }
    sl_status status = perform(self, &first);
    found->calls = is_fault(what.kind) ? fault_disarm() : interruption_disarm();
    found->has_failed = status != SL_OK;
    found->first = first.got;
    found->unused_files = survey_saved().unused;
    require(!status || (what.nth > 0 && is_of_kind(status, what.kind)), "an error of another kind",
            status);
    sl_status_release(status);
    if (how == MEANS_ABANDON) {
        sl_teardown();
    }
    if (how == MEANS_ABANDON || how == MEANS_STOP || how == MEANS_TEARDOWN) {
        sl_runtime_release(first.runtime);
        return NULL;
    }
    return first.runtime;
}

static void attempt(const sweep *self, trial what) {
    findings *found = self->shared;
    scene again = self->setting;
    again.runtime = perform_with_trouble(self, what);
    sl_status status = perform(self, &again);
    require(!status, "the Runtime does not work afterwards", status);
    found->again = again.got;
    found->stats.size = sizeof found->stats;
    sl_runtime_stats(again.runtime, &found->stats);
    sl_runtime_release(again.runtime);
    found->left = fault_holdings();
}

/* As await_child. */
static int run_child(const sweep *self, trial what) {
    pid_t child = fork();
    if (child == 0) {
        alarm(HANG_SECONDS);
        attempt(self, what);
        _exit(0);
    }
    return await_child(child);
}

static bool agrees(const transcript *got, const transcript *right, bool is_whole) {
    return (is_whole ? got->count == right->count : got->count <= right->count) &&
           memcmp(got->results, right->results, got->count * sizeof *got->results) == 0;
}

static const char *judge_kill(const sweep *self) {
    saved_files left = survey_saved();
    *self->shared = (findings){.has_failed = true, .unused_files = left.unused};
    reset_saved();
    bool is_whole = left.digest == survey_saved().digest;
    for (size_t i = 0; i < self->clean.again.count; i++) {
        is_whole = is_whole || left.digest == self->clean.again.results[i];
    }
    return is_whole ? NULL : "the files are not those of any save";
}

/* NULL if nothing is wrong. */
static const char *judge(const sweep *self, trial what) {
    int ending = run_child(self, what);
    if (means_of(what.kind) == MEANS_KILL && ending == 128 + SIGKILL) {
        return judge_kill(self);
    }
    if (ending != 0) {
        return "it failed, crashed or hung";
    }
    const findings *found = self->shared;
    /* A save that cannot read the model it replaces cannot tell which data file was that one's. */
    if (found->unused_files > (what.kind == FAULT_READ && !found->has_failed)) {
        return "a file that nothing uses";
    }
    if (!agrees(&found->first, &self->clean.again, !found->has_failed)) {
        return "a wrong value or file";
    }
    if (!agrees(&found->again, &self->clean.again, true)) {
        return "a wrong value or file afterwards";
    }
    return memcmp(&found->left, &self->clean.left, sizeof found->left) != 0 ? "a leak" : NULL;
}

/* Returns how many trials went wrong. */
static long sweep_kind(sweep *self, int kind, long sample) {
    require(run_child(self, (trial){.kind = kind}) == 0, "it fails with no fault", SL_OK);
    self->clean = *self->shared;
    long calls = self->clean.calls;
    sample += sample > 0 && !is_fault(kind);
    long chosen = sample > 0 && sample < calls ? sample : calls;
    long variants = is_fault(kind) ? 2 : 1;
    long errors = 0;
    long strays = 0;
    long wrong = 0;
    uint64_t seed = 1;
    for (long i = 0; i < chosen; i++) {
        long start = i * calls / chosen;
        long nth = 1 + start + (long)(random_next(&seed) >> 1) % ((i + 1) * calls / chosen - start);
        nth = i == 0 && !is_fault(kind) ? 1 : nth; /* whether a later one is in time may vary */
        for (long lasts = 0; lasts < variants; lasts++) {
            const char *problem = judge(self, (trial){kind, nth, lasts});
            errors += self->shared->has_failed;
            strays += self->shared->unused_files > 0;
            wrong += problem != NULL;
            if (problem) {
                (void)fprintf(stderr, "%s %ld%s: %s\n", name_of(kind), nth, lasts ? " and on" : "",
                              problem);
            }
        }
    }
    printf("\"%s\": {\"calls\": %ld, \"trials\": %ld, \"errors\": %ld, \"strays\": %ld}, ",
           name_of(kind), calls, variants * chosen, errors, strays);
    (void)fflush(stdout);
    return wrong;
}

int main(int count, char **arguments) {
    require((count == 6 || count == 7) && scenario_find(arguments[1]),
            "usage: fault_sweep load|run|channel|train|save MODEL INPUT.npy MEMORY SAMPLE [KIND]",
            SL_OK);
    sl_value *x = NULL;
    sl_status status = sl_value_read(arguments[3], &x);
    sweep self = {.work = scenario_find(arguments[1]),
                  .setting = {.model = arguments[2], .x = x},
                  .options = {sizeof self.options, .threads = 2, .spill = "."}};
    status = status ? status : sl_size_parse(arguments[4], &self.options.memory);
    self.shared =
        mmap(NULL, sizeof *self.shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(!status && self.shared != MAP_FAILED, "it cannot start", status);
    printf("{");
    (void)fflush(stdout); /* or a child might print it too */
    long wrong = 0;
    for (int kind = 0; kind < KINDS; kind++) {
        if (count == 6 || strcmp(arguments[6], name_of(kind)) == 0) {
            wrong += sweep_kind(&self, kind, strtol(arguments[5], NULL, 10));
        }
    }
    printf("\"bytes_spilled\": %llu}\n", (unsigned long long)self.clean.stats.bytes_spilled);
    sl_value_release(x);
    return wrong > 0;
}
