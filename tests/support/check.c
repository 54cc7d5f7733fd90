/* Assertions about statuses, and random numbers for tests. */
#include "support/check.h"

#include <string.h>

void check_status(sl_status status, sl_code code, const char *text, const char *file, int line) {
    int as_expected = sl_status_code(status) == code && strstr(sl_status_message(status), text);
    if (!as_expected) {
        print_error("expected code %d with \"%s\"; got code %d: %s\n", code, text,
                    sl_status_code(status), sl_status_message(status));
    }
    sl_status_release(status);
    if (!as_expected) {
        _fail(file, line);
    }
}

uint64_t random_next(uint64_t *state) {
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

float random_float(uint64_t *state) {
    return (float)(random_next(state) >> 40) * 0x1p-23F - 1;
}
