/* Writes one JSON value to standard output. */
#ifndef SLUICE_CLI_JSON_H
#define SLUICE_CLI_JSON_H

#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. Everywhere, `key` is NULL except inside an object. */
typedef struct json {
    int depth;
    bool needs_comma;
} json;

/* `bracket` is one of {[ or ]}. Closing the outermost ends the line. */
void json_open(json *writer, const char *key, char bracket);
void json_close(json *writer, char bracket);

void json_string(json *writer, const char *key, const char *text); /* NULL gives null */
void json_unsigned(json *writer, const char *key, uint64_t value);
void json_bool(json *writer, const char *key, bool value);

/* JSON has no NaN or infinity, so those give null. */
void json_real(json *writer, const char *key, double value, int digits);

/* `text` must already be JSON. */
void json_literal(json *writer, const char *key, const char *text);

#endif
