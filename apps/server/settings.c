/* The table of the server's options, and how its memory is divided. */
#include "settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/allowance.h"
#include "common/flags.h"
#include "common/system.h"
#include "common/text.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* What the server has resident beyond the command line's allowance: the code and tables of
 * libmicrohttpd, GnuTLS and Jansson, two threads' stacks, and a JSON tree on each of two threads.
 */
#define SERVER_ALLOWANCE (7 * MIB)

/* libmicrohttpd's buffer, a short request and response, and a run's handle; then GnuTLS's session
 * with the largest handshake that it takes. */
#define CONNECTION_BYTES (64 * KIB)
#define TLS_CONNECTION_BYTES (CONNECTION_BYTES + 160 * KIB)

#define DEFAULT_BODY (64 * MIB)
#define UNLIMITED_BODY_MEMORY (1024 * MIB)
#define LARGEST_SIZE (SIZE_MAX / 8) /* so that sums of sizes do not overflow */

enum {
    DEFAULT_PORT = 8000,
    DEFAULT_CONNECTIONS = 256,
    FEWEST_DEFAULT_CONNECTIONS = 16,
    MOST_CONNECTIONS = 65536,
    DEFAULT_IDLE_SECONDS = 30,
    DEFAULT_TRIM_SECONDS = 60,
    DAY_SECONDS = 24 * 3600,
    MOST_BATCH_ROWS = 65536,
    DEFAULT_BATCH_WAIT_MS = 2,
    LONGEST_BATCH_WAIT_MS = 60 * 1000,
    /* By default, bodies and connections have one in so many of the limit's bytes. */
    BODY_SHARE = 4,
    CONNECTION_SHARE = 8
};

static const char synopsis[] = "sluice serve FOLDER [--host 127.0.0.1] [--port 8000]";

static outcome parse_count(const char *name, const char *text, int64_t least, int64_t most,
                           unsigned *count) {
    int64_t number = 0;
    TRY(parse_number(name, text, least, most, &number));
    *count = (unsigned)number;
    return OUTCOME_DONE;
}

static outcome parse_bounded_size(const char *name, const char *text, size_t *bytes) {
    TRY(parse_size(name, text, bytes));
    return *bytes <= LARGEST_SIZE ? OUTCOME_DONE : FAIL(OUTCOME_USAGE, "%s is too large", name);
}

static outcome set_host(settings *self, char *value) {
    self->host = value;
    return OUTCOME_DONE;
}

static outcome set_port(settings *self, char *value) {
    return parse_count("--port", value, 0, UINT16_MAX, &self->port);
}

static outcome set_certificate(settings *self, char *value) {
    self->certificate_path = value;
    return OUTCOME_DONE;
}

static outcome set_key(settings *self, char *value) {
    self->key_path = value;
    return OUTCOME_DONE;
}

static outcome set_allow_control(settings *self, char *value) {
    (void)value;
    self->allow_control = true;
    return OUTCOME_DONE;
}

static outcome set_batch(settings *self, char *value) {
    char *rows = strrchr(value, '=');
    if (!rows || rows == value) {
        return FAIL(OUTCOME_USAGE, "--batch takes NAME=N or NAME=N,MS, not \"%s\"", value);
    }
    *rows++ = '\0';
    char *wait = strchr(rows, ',');
    int64_t wait_ms = DEFAULT_BATCH_WAIT_MS;
    if (wait) {
        *wait++ = '\0';
        TRY(parse_number("--batch's MS", wait, 0, LONGEST_BATCH_WAIT_MS, &wait_ms));
    }
    batch_rule rule = {.model = value, .wait_ms = (double)wait_ms};
    TRY(parse_number("--batch's N", rows, 2, MOST_BATCH_ROWS, &rule.most_rows));
    if (settings_batch_rule(self, value)) {
        return FAIL(OUTCOME_USAGE, "--batch is given twice for \"%s\"", value);
    }
    self->batch_rules[self->batch_rule_count++] = rule;
    return OUTCOME_DONE;
}

static outcome set_body(settings *self, char *value) {
    return parse_bounded_size("--max-body", value, &self->given.body);
}

static outcome set_body_memory(settings *self, char *value) {
    return parse_bounded_size("--body-memory", value, &self->given.body_memory);
}

static outcome set_connections(settings *self, char *value) {
    unsigned count = 0;
    TRY(parse_count("--max-connections", value, 2, MOST_CONNECTIONS, &count));
    self->given.connections = count;
    return OUTCOME_DONE;
}

static outcome set_queue(settings *self, char *value) {
    unsigned count = 0;
    TRY(parse_count("--max-queue", value, 1, MOST_CONNECTIONS / 2, &count));
    self->given.queue = count;
    return OUTCOME_DONE;
}

static outcome set_idle(settings *self, char *value) {
    return parse_count("--idle-timeout", value, 1, DAY_SECONDS, &self->idle_seconds);
}

static outcome set_trim(settings *self, char *value) {
    return parse_count("--trim-after", value, 0, DAY_SECONDS, &self->trim_seconds);
}

static outcome set_trace(settings *self, char *value) {
    self->trace_path = value;
    return check_trace_path(value);
}

static outcome set_json(settings *self, char *value) {
    (void)value;
    self->json = true;
    return OUTCOME_DONE;
}

static outcome set_help(settings *self, char *value) {
    (void)value;
    self->help = true;
    return OUTCOME_DONE;
}

typedef struct option {
    flag flag;
    outcome (*set)(settings *self, char *value);
} option;

static const option options[] = {
    {{"--host", NULL, "ADDRESS", "where to listen (default: 127.0.0.1)"}, set_host},
    {{"--port", NULL, "N", "0 takes any free one (default: 8000)"}, set_port},
    {{"--tls-cert", NULL, "FILE", "serve HTTPS with this PEM certificate chain"}, set_certificate},
    {{"--tls-key", NULL, "FILE", "and this PEM key"}, set_key},
    {{"--allow-control", NULL, NULL, "let clients load and unload models"}, set_allow_control},
    {{"--batch", NULL, "NAME=N,MS", "join up to N rows, waiting up to MS (default: 2)"}, set_batch},
    {{"--max-body", NULL, "SIZE", "the largest request (default: 64M, if it fits)"}, set_body},
    {{"--body-memory", NULL, "SIZE", "for all bodies (default: a quarter of --memory)"},
     set_body_memory},
    {{"--max-connections", NULL, "N", "open at once (default: 256, if they fit)"}, set_connections},
    {{"--max-queue", NULL, "N", "requests in progress (default: half as many)"}, set_queue},
    {{"--idle-timeout", NULL, "S", "seconds that a client may stall (default: 30)"}, set_idle},
    {{"--trim-after", NULL, "S", "free an unused model's weights (default: 60)"}, set_trim},
    {{"--trace", NULL, "FILE", "write a Chrome trace of the runs on exit"}, set_trace},
    {{"--json", NULL, NULL, "announce the address as a line of the log"}, set_json},
    {{"--help", "-h", NULL, "print this help"}, set_help},
    {.set = NULL},
};

void print_server_help(void) {
    printf("Usage: %s\n\n"
           "Serves a folder of NAME.onnx or NAME/VERSION/model.onnx over HTTP, with the Open\n"
           "Inference Protocol that Triton's and KServe's clients speak.\n\nOptions:\n",
           synopsis);
    print_runtime_flags();
    for (const option *each = options; each->set; each++) {
        flag_print(&each->flag);
    }
    printf("\nWith SLUICE_API_KEY set, everything but health needs it as a bearer token.\n"
           "SIGHUP reads the folder again. SIGTERM finishes the accepted requests and exits.\n"
           "\nExamples:\n"
           "  sluice serve models --memory 512M\n"
           "  sluice serve models --port 8080 --batch minilm=16,2\n"
           "  sluice serve models --host 0.0.0.0 --tls-cert chain.pem --tls-key key.pem\n");
    print_help_ending();
}

static outcome parse_option(argument_cursor *cursor, settings *parsed) {
    if (is_runtime_flag(*cursor->at)) {
        return parse_runtime_flag(cursor, &parsed->runtime);
    }
    for (const option *each = options; each->set; each++) {
        if (flag_matches(&each->flag, *cursor->at)) {
            char *value = NULL;
            TRY(flag_take_value(&each->flag, cursor, &value));
            return each->set(parsed, value);
        }
    }
    return FAIL(OUTCOME_USAGE, "serve has no option %s; see `sluice serve --help`", *cursor->at);
}

static bool fits_a_header(const char *text) {
    for (const char *each = text; *each; each++) {
        if (*each <= ' ' || *each > '~') {
            return false;
        }
    }
    return *text != '\0';
}

static outcome check(const settings *self) {
    if (!self->folder) {
        return FAIL(OUTCOME_USAGE, "serve needs a folder of models\nusage: %s", synopsis);
    }
    if (!self->certificate_path != !self->key_path) {
        return FAIL(OUTCOME_USAGE, "--tls-cert and --tls-key go together");
    }
    /* An empty one is more likely a secret that went missing than a wish for none. */
    if (self->api_key && !fits_a_header(self->api_key)) {
        return FAIL(OUTCOME_USAGE,
                    "SLUICE_API_KEY must be printable ASCII with no blanks, and not be empty");
    }
    limits settled = settings_limits(self, process_limit(&self->runtime));
    if (settled.queue >= settled.connections) {
        return FAIL(OUTCOME_USAGE, "--max-queue must be less than --max-connections, so that a "
                                   "health check can always connect");
    }
    if (settled.body > settled.body_memory / 2) {
        return FAIL(OUTCOME_USAGE, "--max-body can be half of --body-memory at most, which is %s",
                    format_size(settled.body_memory).text);
    }
    return OUTCOME_DONE;
}

outcome settings_parse(char **arguments, size_t count, settings *parsed) {
    *parsed = (settings){.host = "127.0.0.1",
                         .port = DEFAULT_PORT,
                         .api_key = getenv("SLUICE_API_KEY"),
                         .batch_rules = calloc(count + 1, sizeof *parsed->batch_rules),
                         .idle_seconds = DEFAULT_IDLE_SECONDS,
                         .trim_seconds = DEFAULT_TRIM_SECONDS,
                         .runtime.size = sizeof parsed->runtime};
    if (!parsed->batch_rules) {
        return FAIL_OUT_OF_MEMORY();
    }
    bool options_ended = false;
    argument_cursor cursor = {arguments, arguments + count};
    for (; cursor.at < cursor.end && !parsed->help; cursor.at++) {
        const char *argument = *cursor.at;
        if (!options_ended && strcmp(argument, "--") == 0) {
            options_ended = true;
        } else if (!options_ended && argument[0] == '-') {
            TRY(parse_option(&cursor, parsed));
        } else if (!parsed->folder) {
            parsed->folder = argument;
        } else {
            return FAIL(OUTCOME_USAGE, "unexpected argument \"%s\"\nusage: %s", argument, synopsis);
        }
    }
    return parsed->help ? OUTCOME_DONE : check(parsed);
}

void settings_release(settings *self) {
    free(self->batch_rules);
}

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

limits settings_limits(const settings *self, size_t memory) {
    limits settled = self->given;
    size_t each = self->certificate_path ? TLS_CONNECTION_BYTES : CONNECTION_BYTES;
    if (!settled.connections) {
        size_t fitting = memory ? memory / CONNECTION_SHARE / each : SIZE_MAX;
        settled.connections = larger(smaller(fitting, DEFAULT_CONNECTIONS),
                                     larger(FEWEST_DEFAULT_CONNECTIONS, 2 * settled.queue));
    }
    if (!settled.queue) {
        settled.queue = settled.connections / 2;
    }
    if (!settled.body_memory) { /* a body of JSON also needs room for its tensors */
        settled.body_memory = memory ? larger(memory / BODY_SHARE, 2 * settled.body)
                                     : larger(UNLIMITED_BODY_MEMORY, 4 * settled.body);
    }
    if (!settled.body) {
        settled.body = smaller(DEFAULT_BODY, settled.body_memory / 2);
    }
    settled.held_bytes =
        SERVER_ALLOWANCE + settled.body_memory + (settled.connections + SPARE_CONNECTIONS) * each;
    return settled;
}

const batch_rule *settings_batch_rule(const settings *self, const char *model) {
    for (size_t i = 0; i < self->batch_rule_count; i++) {
        if (strcmp(self->batch_rules[i].model, model) == 0) {
            return &self->batch_rules[i];
        }
    }
    return NULL;
}
