/* The forms that a flag takes, and the table of the Runtime's flags. */
#include "flags.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "system.h"

static bool has_long_name(const flag *self, const char *argument) {
    size_t length = strcspn(argument, "=");
    return strlen(self->name) == length && strncmp(argument, self->name, length) == 0;
}

bool flag_matches(const flag *self, const char *argument) {
    return has_long_name(self, argument) ||
           (self->short_name && strncmp(argument, self->short_name, 2) == 0);
}

/* `--memory 64 MiB`, without quotes, is two arguments. A file named as a unit is left a file. */
static char *join_unit(char *number, argument_cursor *cursor) {
    static char joined[64];
    if (cursor->at + 1 == cursor->end || path_exists(cursor->at[1]) || !*cursor->at[1] ||
        snprintf(joined, sizeof joined, "%s %s", number, cursor->at[1]) >= (int)sizeof joined) {
        return number;
    }
    size_t bytes = 0;
    sl_status status = sl_size_parse(joined, &bytes);
    bool is_size = !status;
    sl_status_release(status);
    cursor->at += is_size;
    return is_size ? joined : number;
}

outcome flag_take_value(const flag *self, argument_cursor *cursor, char **value) {
    char *argument = *cursor->at;
    char *rest = argument + (has_long_name(self, argument) ? strlen(self->name) : 2);
    *value = *rest ? rest + (*rest == '=') : NULL;
    if (!self->value) {
        return *value ? FAIL(OUTCOME_USAGE, "%s takes no value", self->name) : OUTCOME_DONE;
    }
    if (!*value && cursor->at + 1 < cursor->end && strncmp(cursor->at[1], "--", 2) != 0) {
        *value = *++cursor->at;
    }
    if (!*value || !**value) {
        return FAIL(OUTCOME_USAGE, "%s needs a value: %s", argument, self->value);
    }
    if (strcmp(self->value, "SIZE") == 0) {
        *value = join_unit(*value, cursor);
    }
    return OUTCOME_DONE;
}

void flag_print(const flag *self) {
    int width = printf("  %2s%c %s %s", self->short_name ? self->short_name : "",
                       self->short_name ? ',' : ' ', self->name, self->value ? self->value : "");
    printf("%*s%s\n", 27 - width, "", self->help);
}

void print_help_ending(void) {
    printf("\nExit status: 0 done, 1 failed, 2 wrong usage, 3 the memory limit is too small.\n"
           "The manual: man sluice\n");
}

outcome parse_number(const char *name, const char *text, int64_t least, int64_t most,
                     int64_t *number) {
    char *end = NULL;
    errno = 0;
    *number = strtoll(text, &end, 10);
    if (text[0] < '0' || text[0] > '9' || end[strspn(end, " \r\n")] || errno || *number < least ||
        *number > most) {
        return FAIL(OUTCOME_USAGE,
                    "%s takes a whole number from %" PRId64 " to %" PRId64 ", not \"%s\"", name,
                    least, most, text);
    }
    return OUTCOME_DONE;
}

outcome parse_size(const char *name, const char *text, size_t *bytes) {
    sl_status status = sl_size_parse(text, bytes);
    if (status) {
        note("%s: %s", name, sl_status_message(status));
        sl_status_release(status);
        return OUTCOME_USAGE;
    }
    /* In options, zero means the default. */
    return *bytes ? OUTCOME_DONE : FAIL(OUTCOME_USAGE, "%s cannot be 0", name);
}

static outcome set_memory(sl_runtime_options *options, const char *value) {
    return parse_size("--memory", value, &options->memory);
}

static outcome set_threads(sl_runtime_options *options, const char *value) {
    int64_t threads = 0;
    TRY(parse_number("--threads", value, 1, INT32_MAX, &threads));
    options->threads = (unsigned)threads;
    return OUTCOME_DONE;
}

static outcome set_device(sl_runtime_options *options, const char *value) {
    options->device = value;
    return OUTCOME_DONE;
}

static outcome set_device_memory(sl_runtime_options *options, const char *value) {
    return parse_size("--device-memory", value, &options->device_memory);
}

static outcome set_spill(sl_runtime_options *options, const char *value) {
    options->spill = value;
    return OUTCOME_DONE;
}

static outcome set_direct_io(sl_runtime_options *options, const char *value) {
    (void)value;
    options->direct_io = true;
    return OUTCOME_DONE;
}

typedef struct runtime_flag {
    flag flag;
    outcome (*set)(sl_runtime_options *options, const char *value);
} runtime_flag;

static const runtime_flag runtime_flags[] = {
    {{"--memory", NULL, "SIZE", "cap the process: 64M, 1.5G (SLUICE_MEMORY)"}, set_memory},
    {{"--threads", NULL, "N", "how many compute at once (SLUICE_THREADS)"}, set_threads},
    {{"--device", NULL, "NAME", "one of `sluice devices` (SLUICE_DEVICE)"}, set_device},
    {{"--device-memory", NULL, "SIZE", "cap each device (SLUICE_DEVICE_MEMORY)"},
     set_device_memory},
    {{"--spill", NULL, "DIR", "a folder for what does not fit (SLUICE_SPILL)"}, set_spill},
    {{"--direct-io", NULL, NULL, "bypass the page cache (SLUICE_DIRECT_IO=1)"}, set_direct_io},
    {.set = NULL},
};

static const runtime_flag *find_runtime_flag(const char *argument) {
    const runtime_flag *each = runtime_flags;
    while (each->set && !flag_matches(&each->flag, argument)) {
        each++;
    }
    return each;
}

bool is_runtime_flag(const char *argument) {
    return find_runtime_flag(argument)->set != NULL;
}

outcome parse_runtime_flag(argument_cursor *cursor, sl_runtime_options *options) {
    const runtime_flag *found = find_runtime_flag(*cursor->at);
    char *value = NULL;
    TRY(flag_take_value(&found->flag, cursor, &value));
    return found->set(options, value);
}

void print_runtime_flags(void) {
    for (const runtime_flag *each = runtime_flags; each->set; each++) {
        flag_print(&each->flag);
    }
}
