/* The command line, parsed. */
#ifndef SLUICE_CLI_OPTIONS_H
#define SLUICE_CLI_OPTIONS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/report.h"
#include "sluice/sluice.h"

typedef enum input_kind {
    INPUT_TENSOR_FILE,
    INPUT_PICTURE,
    INPUT_LITERAL
} input_kind;

/* -i NAME=FILE. The name is NULL for a lone -i FILE. */
typedef struct input_option {
    const char *name;
    const char *path; /* or the literal */
    input_kind kind;
} input_option;

/* --dim NAME=N */
typedef struct dim_option {
    const char *name;
    int64_t length;
} dim_option;

/* Both are 0 when not given. */
typedef struct extent {
    size_t width, height;
} extent;

/* How pictures become tensors. */
typedef struct picture_options {
    extent resize; /* with no height, `width` is the length of the shorter side */
    extent crop;
    double range; /* white's value; 0 when not given */
    double mean[3], deviation[3];
    bool bgr;
} picture_options;

/* An option as it was given. The value is NULL for a switch. */
typedef struct given_option {
    const char *name, *value;
} given_option;

/* Strings point into the program's arguments. */
typedef struct command_line {
    const char *model;
    input_option *inputs;
    size_t input_count;
    dim_option *dims;
    size_t dim_count;
    picture_options pictures;
    given_option *picture_flags; /* those that set `pictures` */
    size_t picture_flag_count;
    size_t top; /* 0 when not given */
    const char *labels_path;
    const char *output_folder;
    const char *trace_path;
    size_t runs; /* 0 when not given */
    sl_runtime_options runtime;
    bool profile;
    bool sweep;
    bool json;
    bool help;
} command_line;

/* What a command takes, besides the options that all of them do. */
enum {
    TAKES_MODEL = 1 << 0, /* and its inputs */
    TAKES_OUTPUT = 1 << 1,
    TAKES_DIMS = 1 << 2,
    TAKES_RUNS = 1 << 3,
    TAKES_TRACE = 1 << 4,
    TAKES_PICTURES = 1 << 5
};

typedef struct command {
    const char *name;
    const char *synopsis;
    const char *summary;
    const char *details;  /* whole lines, for its own help */
    const char *examples; /* one to a line; the overview shows the first */
    unsigned takes;
    outcome (*run)(const command_line *line);
    /* In place of `run`, for a command that reads its own arguments. The first is its name. */
    outcome (*hand_over)(char **arguments);
} command;

extern const command run_command, bench_command, inspect_command, devices_command, serve_command;

/* `arguments` are those after the command's name, and are cut up in place. Release `line` whatever
 * the outcome. */
outcome command_line_parse(const command *chosen, char **arguments, size_t count,
                           command_line *line);
void command_line_release(command_line *line);

/* Lists the options that go with `takes`. */
void print_options(unsigned takes);

#endif
