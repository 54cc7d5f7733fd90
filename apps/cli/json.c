/* A JSON writer whose output is valid whatever it is given. */
#include "json.h"

#include <inttypes.h>
#include <math.h>

#include "text.h"

static void quote(const char *text) {
    putchar('"');
    while (*text) {
        size_t length = character_length(text);
        if (length == 0) {
            printf("\\ufffd");
        } else if ((unsigned char)*text < 0x20 || *text == 0x7f) {
            printf("\\u%04x", (unsigned char)*text);
        } else {
            printf("%s%.*s", *text == '"' || *text == '\\' ? "\\" : "", (int)length, text);
        }
        text += length ? length : 1;
    }
    putchar('"');
}

static void begin_value(json *writer, const char *key) {
    if (writer->needs_comma) {
        printf(", ");
    }
    writer->needs_comma = true;
    if (key) {
        quote(key);
        printf(": ");
    }
}

void json_open(json *writer, const char *key, char bracket) {
    begin_value(writer, key);
    putchar(bracket);
    writer->depth++;
    writer->needs_comma = false;
}

void json_close(json *writer, char bracket) {
    putchar(bracket);
    writer->needs_comma = true;
    if (--writer->depth == 0) {
        putchar('\n');
    }
}

void json_literal(json *writer, const char *key, const char *text) {
    begin_value(writer, key);
    printf("%s", text);
}

void json_string(json *writer, const char *key, const char *text) {
    begin_value(writer, key);
    if (text) {
        quote(text);
    } else {
        printf("null");
    }
}

void json_unsigned(json *writer, const char *key, uint64_t value) {
    begin_value(writer, key);
    printf("%" PRIu64, value);
}

void json_bool(json *writer, const char *key, bool value) {
    json_literal(writer, key, value ? "true" : "false");
}

void json_real(json *writer, const char *key, double value, int digits) {
    begin_value(writer, key);
    if (isfinite(value)) {
        printf("%.*g", digits, value);
    } else {
        printf("null");
    }
}
