/* Parses and prints sizes, without the locale's help: the decimal mark is always a point. */
#include "base/size.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

/* Also the no-break and thin spaces of text that was copied from a page, and a byte order mark. */
static size_t blank_length(const char *text) {
    static const char *const blanks[] = {" ",      "\t",     "\r",     "\n",
                                         "\u00a0", "\u2009", "\u202f", "\ufeff"};
    for (size_t i = 0; i < SL_COUNT_OF(blanks); i++) {
        if (strncmp(text, blanks[i], strlen(blanks[i])) == 0) {
            return strlen(blanks[i]);
        }
    }
    return 0;
}

static const char *skip_blanks(const char *text) {
    while (blank_length(text)) {
        text += blank_length(text);
    }
    return text;
}

/* The power of two that a unit stands for, or -1. */
static int unit_shift(const char *unit, size_t length) {
    static const char *const units[][3] = {
        {"", "b", "bytes"}, {"k", "kb", "kib"}, {"m", "mb", "mib"},
        {"g", "gb", "gib"}, {"t", "tb", "tib"},
    };
    for (size_t power = 0; power < SL_COUNT_OF(units); power++) {
        for (size_t form = 0; form < SL_COUNT_OF(units[0]); form++) {
            const char *known = units[power][form];
            bool kubernetes = form == 2 && power > 0 && length == 2; /* "Mi" */
            if ((strlen(known) == length || kubernetes) && strncasecmp(unit, known, length) == 0) {
                return 10 * (int)power;
            }
        }
    }
    return -1;
}

sl_status sl_size_parse(const char *text, size_t *bytes) {
    if (!text || !bytes) {
        return sl_fail(SL_CODE_ARGUMENT, "a size needs its text and a place for the result");
    }
    enum {
        MOST_DIGITS = 19
    }; /* so that they fit 64 bits */
    const char *at = skip_blanks(text);
    unsigned __int128 digits = 0;
    uint64_t divisor = 1;
    int count = 0;
    for (bool in_fraction = false; count < MOST_DIGITS; at++) {
        if (is_digit(*at)) {
            digits = digits * 10 + (unsigned)(*at - '0');
            divisor *= in_fraction ? 10 : 1;
            count++;
        } else if (*at == '.' && !in_fraction) {
            in_fraction = true;
        } else {
            break;
        }
    }
    at = skip_blanks(at);
    size_t length = 0;
    while (at[length] && !blank_length(at + length)) {
        length++;
    }
    int shift = unit_shift(at, length);
    bool ends = !*skip_blanks(at + length);
    if (count == 0 || shift < 0 || !ends || (shift == 0 && digits % divisor != 0)) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "\"%s\" is not a size; write bytes, or a number with K, M or G, such as "
                       "64M or 1.5G",
                       text);
    }
    unsigned __int128 total = ((digits << shift) + divisor - 1) / divisor;
    if (total > SIZE_MAX / 2) {
        return sl_fail(SL_CODE_ARGUMENT, "the size \"%s\" is too large", text);
    }
    *bytes = (size_t)total;
    return SL_OK;
}

sl_short_text sl_size_text(size_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    size_t power = 0;
    while (power + 1 < SL_COUNT_OF(units) && bytes >> (10 * (power + 1))) {
        power++;
    }
    unsigned __int128 unit = (unsigned __int128)1 << (10 * power);
    size_t tenths = (size_t)(((unsigned __int128)bytes * 10 + unit - 1) / unit);
    sl_short_text out;
    if (tenths % 10) {
        (void)snprintf(out.text, sizeof out.text, "%zu.%zu %s", tenths / 10, tenths % 10,
                       units[power]);
    } else {
        (void)snprintf(out.text, sizeof out.text, "%zu %s", tenths / 10, units[power]);
    }
    return out;
}
