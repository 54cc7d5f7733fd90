/* The table of options, and the parser that reads it. */
#include "options.h"

#include <stdlib.h>
#include <string.h>

#include "common/flags.h"
#include "common/system.h"
#include "literal.h"
#include "picture.h"
#include "picture_options.h"

enum {
    MOST_RUNS = 100 * 1000 * 1000,
    MOST_CLASSES = 1000 /* shown by --top */
};

/* Names and paths may both contain '=', so the reading that gives an existing file wins. */
static char *find_separator(char *text) {
    for (char *sign = strchr(text, '='); sign; sign = strchr(sign + 1, '=')) {
        if (path_exists(sign + 1)) {
            return sign;
        }
    }
    return path_exists(text) ? NULL : strchr(text, '=');
}

static outcome set_input(command_line *line, char *value) {
    input_option input = {.path = value};
    char *separator = find_separator(value);
    if (separator) {
        if (separator == value || !separator[1]) {
            return FAIL(OUTCOME_USAGE, "-i takes NAME=FILE, not \"%s\"", value);
        }
        *separator = '\0';
        input = (input_option){.name = value, .path = separator + 1};
    }
    for (size_t i = 0; i < line->input_count; i++) {
        if (!input.name || !line->inputs[i].name) {
            return FAIL(OUTCOME_USAGE, "with more than one -i, each takes NAME=FILE");
        }
        if (strcmp(input.name, line->inputs[i].name) == 0) {
            return FAIL(OUTCOME_USAGE, "input \"%s\" is given twice", input.name);
        }
    }
    if (is_picture(input.path)) {
        input.kind = INPUT_PICTURE;
    } else if (!path_exists(input.path) && is_literal(input.path)) {
        input.kind = INPUT_LITERAL;
    }
    line->inputs[line->input_count++] = input;
    return OUTCOME_DONE;
}

static outcome set_dim(command_line *line, char *value) {
    char *separator = strrchr(value, '=');
    if (!separator || separator == value) {
        return FAIL(OUTCOME_USAGE, "--dim takes NAME=N, not \"%s\"", value);
    }
    *separator = '\0';
    dim_option dim = {.name = value};
    TRY(parse_number("--dim", separator + 1, 0, INT64_MAX, &dim.length));
    for (size_t i = 0; i < line->dim_count; i++) {
        if (strcmp(dim.name, line->dims[i].name) == 0) {
            return FAIL(OUTCOME_USAGE, "dimension \"%s\" is given twice", dim.name);
        }
    }
    line->dims[line->dim_count++] = dim;
    return OUTCOME_DONE;
}

static outcome set_output(command_line *line, char *value) {
    line->output_folder = value;
    return OUTCOME_DONE;
}

static outcome set_top(command_line *line, char *value) {
    int64_t top = 0;
    TRY(parse_number("--top", value, 1, MOST_CLASSES, &top));
    line->top = (size_t)top;
    return OUTCOME_DONE;
}

static outcome set_labels(command_line *line, char *value) {
    line->labels_path = value;
    return OUTCOME_DONE;
}

static outcome set_runs(command_line *line, char *value) {
    int64_t runs = 0;
    TRY(parse_number("--runs", value, 1, MOST_RUNS, &runs));
    line->runs = (size_t)runs;
    return OUTCOME_DONE;
}

static outcome set_profile(command_line *line, char *value) {
    (void)value;
    line->profile = true;
    return OUTCOME_DONE;
}

static outcome set_sweep(command_line *line, char *value) {
    (void)value;
    line->sweep = true;
    return OUTCOME_DONE;
}

static outcome set_trace(command_line *line, char *value) {
    line->trace_path = value;
    return check_trace_path(value);
}

static outcome set_json(command_line *line, char *value) {
    (void)value;
    line->json = true;
    return OUTCOME_DONE;
}

static outcome set_help(command_line *line, char *value) {
    (void)value;
    line->help = true;
    return OUTCOME_DONE;
}

typedef struct option {
    flag flag;
    unsigned needs; /* TAKES_*; 0 for every command */
    outcome (*set)(command_line *line, char *value);
} option;

static const option options[] = {
    {{"--input", "-i", "NAME=FILE", ".npy, .pb, PNG, JPEG or numbers; a lone one: -i FILE"},
     TAKES_MODEL,
     set_input},
    {{"--resize", NULL, "N|WxH", "a picture's shorter side, or both sides"},
     TAKES_PICTURES,
     set_resize},
    {{"--crop", NULL, "N|WxH", "then keep the centre (default: the model's size)"},
     TAKES_PICTURES,
     set_crop},
    {{"--range", NULL, "N", "white's value (default: 1, or 255 for integers)"},
     TAKES_PICTURES,
     set_range},
    {{"--mean", NULL, "R,G,B", "subtracted from each pixel"}, TAKES_PICTURES, set_mean},
    {{"--std", NULL, "R,G,B", "then divided by"}, TAKES_PICTURES, set_deviation},
    {{"--bgr", NULL, NULL, "blue first, also in --mean and --std"}, TAKES_PICTURES, set_bgr},
    {{"--top", NULL, "N", "print the N likeliest classes"}, TAKES_OUTPUT, set_top},
    {{"--labels", NULL, "FILE", "their names, one to a line"}, TAKES_OUTPUT, set_labels},
    {{"--output", "-o", "DIR", "write each output to DIR/NAME.npy"}, TAKES_OUTPUT, set_output},
    {{"--dim", NULL, "NAME=N", "the length of a free dimension"}, TAKES_DIMS, set_dim},
    {{"--runs", NULL, "N", "timed runs (default: a second's worth)"}, TAKES_RUNS, set_runs},
    {{"--profile", NULL, NULL, "add each operator's time and GFLOP/s"}, TAKES_RUNS, set_profile},
    {{"--sweep", NULL, NULL, "time each budget down to the minimum"}, TAKES_RUNS, set_sweep},
    {{"--trace", NULL, "FILE", "write a Chrome trace, for Perfetto"}, TAKES_TRACE, set_trace},
    {{"--json", NULL, NULL, "print one JSON object"}, 0, set_json},
    {{"--help", "-h", NULL, "print this help"}, 0, set_help},
    {.set = NULL},
};

void print_options(unsigned takes) {
    for (const option *each = options; each->set; each++) {
        if (each->set == set_json) { /* the first of those that every command takes */
            print_runtime_flags();
        }
        if ((each->needs & takes) == each->needs) {
            flag_print(&each->flag);
        }
    }
}

static outcome parse_option(const command *chosen, argument_cursor *cursor, command_line *line) {
    const char *argument = *cursor->at;
    if (is_runtime_flag(argument)) {
        return parse_runtime_flag(cursor, &line->runtime);
    }
    const option *found = options;
    while (found->set && !flag_matches(&found->flag, argument)) {
        found++;
    }
    if (!found->set || (found->needs & chosen->takes) != found->needs) {
        return FAIL(OUTCOME_USAGE, "%s has no option %s; see `sluice %s --help`", chosen->name,
                    argument, chosen->name);
    }
    char *value = NULL;
    TRY(flag_take_value(&found->flag, cursor, &value));
    if (found->needs == TAKES_PICTURES) {
        line->picture_flags[line->picture_flag_count++] = (given_option){found->flag.name, value};
    }
    return found->set(line, value);
}

outcome command_line_parse(const command *chosen, char **arguments, size_t count,
                           command_line *line) {
    *line = (command_line){.inputs = calloc(count + 1, sizeof *line->inputs),
                           .dims = calloc(count + 1, sizeof *line->dims),
                           .pictures.deviation = {1, 1, 1},
                           .picture_flags = calloc(count + 1, sizeof *line->picture_flags),
                           .runtime.size = sizeof line->runtime};
    if (!line->inputs || !line->dims || !line->picture_flags) {
        return FAIL_OUT_OF_MEMORY();
    }
    bool options_ended = false;
    argument_cursor cursor = {arguments, arguments + count};
    for (; cursor.at < cursor.end && !line->help; cursor.at++) {
        const char *argument = *cursor.at;
        if (!options_ended && strcmp(argument, "--") == 0) {
            options_ended = true;
        } else if (!options_ended && argument[0] == '-') {
            TRY(parse_option(chosen, &cursor, line));
        } else if ((chosen->takes & TAKES_MODEL) && !line->model) {
            line->model = argument;
        } else {
            return FAIL(OUTCOME_USAGE, "unexpected argument \"%s\"\nusage: sluice %s%s", argument,
                        chosen->name, chosen->synopsis);
        }
    }
    if ((chosen->takes & TAKES_MODEL) && !line->model && !line->help) {
        return FAIL(OUTCOME_USAGE, "%s needs a model\nusage: sluice %s%s", chosen->name,
                    chosen->name, chosen->synopsis);
    }
    return line->help ? OUTCOME_DONE : check_picture_flags(line);
}

void command_line_release(command_line *line) {
    free(line->inputs);
    free(line->dims);
    free(line->picture_flags);
}
