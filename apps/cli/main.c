/* The sluice executable: chooses a command and runs it. */
#include <stdio.h>
#include <string.h>

#include "common/flags.h"
#include "common/progress.h"
#include "common/system.h"
#include "options.h"

static const command *const commands[] = {&run_command,     &bench_command, &inspect_command,
                                          &devices_command, &serve_command, NULL};

static void print_overview(void) {
    printf("Sluice runs ONNX models inside a memory limit.\n\nUsage:\n");
    for (const command *const *each = commands; *each; each++) {
        printf("  sluice %s%s\n      %s\n", (*each)->name, (*each)->synopsis, (*each)->summary);
    }
    printf("  sluice COMMAND --help\n      Shows a command's own options, with more examples.\n"
           "  sluice --version\n\nOptions for every command:\n");
    print_options(0);
    printf("\nExamples:\n");
    for (const command *const *each = commands; *each; each++) {
        printf("%.*s\n", (int)strcspn((*each)->examples, "\n"), (*each)->examples);
    }
    print_help_ending();
}

static void print_help(const command *chosen) {
    printf("Usage: sluice %s%s\n\n%s\n\n%s\nOptions:\n", chosen->name, chosen->synopsis,
           chosen->summary, chosen->details);
    print_options(chosen->takes);
    printf("\nExamples:\n%s", chosen->examples);
    print_help_ending();
}

static outcome run_chosen(const command *chosen, char **arguments, size_t count) {
    command_line line;
    outcome result = command_line_parse(chosen, arguments, count, &line);
    if (result == OUTCOME_DONE && line.help) {
        print_help(chosen);
    } else if (result == OUTCOME_DONE) {
        progress_show("loading");
        result = chosen->run(&line);
        progress_hide();
    }
    command_line_release(&line);
    return result;
}

static outcome dispatch(int count, char **arguments) {
    if (count < 2) {
        return FAIL(OUTCOME_USAGE, "give a command: run, bench, inspect, devices or serve; "
                                   "see `sluice --help`");
    }
    if (count == 3 && strcmp(arguments[1], "help") == 0 && strcmp(arguments[2], "help") != 0) {
        return dispatch(count, (char *[]){arguments[0], arguments[2], "--help", NULL});
    }
    const char *name = arguments[1];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_overview();
        return OUTCOME_DONE;
    }
    if (strcmp(name, "--version") == 0) {
        printf("sluice %s\n", sl_version());
        return OUTCOME_DONE;
    }
    for (const command *const *each = commands; *each; each++) {
        if (strcmp(name, (*each)->name) == 0) {
            return (*each)->hand_over ? (*each)->hand_over(arguments + 1)
                                      : run_chosen(*each, arguments + 2, (size_t)count - 2);
        }
    }
    return FAIL(OUTCOME_USAGE, "\"%s\" is not a command; see `sluice --help`", name);
}

int main(int count, char **arguments) {
    trim_variables();
    if (open_streams() != OUTCOME_DONE) {
        return OUTCOME_FAILED;
    }
    outcome result = dispatch(count, arguments);
    outcome closed = close_streams();
    return (int)(result == OUTCOME_DONE ? closed : result);
}
