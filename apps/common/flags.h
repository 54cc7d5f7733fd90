/* Reading a command line's flags, and those that every command takes. */
#ifndef SLUICE_COMMON_FLAGS_H
#define SLUICE_COMMON_FLAGS_H

#include <stdbool.h>
#include <stdint.h>

#include "report.h"
#include "sluice/runtime.h"

typedef struct flag {
    const char *name;
    const char *short_name; /* or NULL */
    const char *value;      /* what the help calls it; NULL for a switch */
    const char *help;
} flag;

/* The program's arguments, from the one that is being read. */
typedef struct argument_cursor {
    char **at, **end;
} argument_cursor;

/* Whether the argument is this flag, alone or as --name=value or -nvalue. */
bool flag_matches(const flag *self, const char *argument);

/* For a flag that matches the argument at the cursor. Moves on to the value if that is the next
 * argument. A switch's value is NULL, and a SIZE lasts only until the next call. */
outcome flag_take_value(const flag *self, argument_cursor *cursor, char **value);

/* Its line of the help. */
void flag_print(const flag *self);

/* What every help ends with. */
void print_help_ending(void);

/* --memory, --threads and the others that configure a Runtime. */
bool is_runtime_flag(const char *argument);
outcome parse_runtime_flag(argument_cursor *cursor, sl_runtime_options *options);
void print_runtime_flags(void);

/* `name` is the flag's, for the message. A size is never 0. */
outcome parse_number(const char *name, const char *text, int64_t least, int64_t most,
                     int64_t *number);
outcome parse_size(const char *name, const char *text, size_t *bytes);

#endif
