/* Errors: a code and a message in one allocation. */
#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct sl_error {
    sl_code code;
    int number; /* as in errno, or 0 */
    size_t minimum_bytes;
    const char *message; /* stored just after the struct */
    sl_status next;      /* owned */
};

/* Shared by every thread, so never written. */
static struct sl_error out_of_memory = {.code = SL_CODE_SYSTEM, .message = "out of memory"};

/* An error whose message is the formatted text, then ": " and `tail` if there is one. */
__attribute__((format(printf, 3, 0))) static sl_status
compose(sl_code code, const char *tail, const char *format, va_list arguments) {
    va_list measured;
    va_copy(measured, arguments);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    size_t head = length < 0 ? 0 : (size_t)length;
    size_t room = head + (tail ? strlen(tail) + 2 : 0) + 1;

    sl_status error = malloc(sizeof *error + room);
    if (!error) {
        return &out_of_memory;
    }
    char *text = (char *)(error + 1);
    text[0] = '\0';
    (void)vsnprintf(text, head + 1, format, arguments);
    if (tail) {
        (void)snprintf(text + head, room - head, ": %s", tail);
    }
    *error = (struct sl_error){.code = code, .message = text};
    return error;
}

sl_status sl_fail(sl_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    sl_status error = compose(code, NULL, format, arguments);
    va_end(arguments);
    return error;
}

sl_status sl_fail_errno(sl_code code, int number, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    sl_status error = compose(code, strerror(number), format, arguments);
    va_end(arguments);
    if (error != &out_of_memory) {
        error->number = number;
    }
    return error;
}

sl_status sl_fail_budget(size_t minimum_bytes, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    sl_status error = compose(SL_CODE_BUDGET, NULL, format, arguments);
    va_end(arguments);
    if (error != &out_of_memory) {
        error->minimum_bytes = minimum_bytes;
    }
    return error;
}

/* Puts `error` in the place of `status`, with all of it but the message. */
static sl_status reword(sl_status status, sl_status error) {
    if (error == &out_of_memory) {
        return status; /* the cause matters more than the wording */
    }
    const char *message = error->message;
    *error = *status;
    error->message = message;
    if (status != &out_of_memory) {
        free(status);
    }
    return error;
}

sl_status sl_status_within(sl_status status, const char *format, ...) {
    if (!status) {
        return SL_OK;
    }
    va_list arguments;
    va_start(arguments, format);
    sl_status error = compose(status->code, status->message, format, arguments);
    va_end(arguments);
    return reword(status, error);
}

sl_status sl_status_advise(sl_status status, const char *advice) {
    return status ? reword(status, sl_fail(status->code, "%s; %s", status->message, advice))
                  : SL_OK;
}

sl_status sl_status_join(sl_status first, sl_status later) {
    if (!first) {
        return later;
    }
    sl_status last = first;
    while (last->next) {
        last = last->next;
    }
    if (last == &out_of_memory) {
        sl_status_release(later);
    } else {
        last->next = later;
    }
    return first;
}

sl_status sl_status_copy(sl_status status) {
    if (!status) {
        return SL_OK;
    }
    sl_status copy = sl_fail(status->code, "%s", status->message);
    if (copy != &out_of_memory) {
        copy->number = status->number;
        copy->minimum_bytes = status->minimum_bytes;
    }
    return copy;
}

sl_status sl_status_create(sl_code code, const char *message) {
    return sl_fail(code == SL_CODE_OK ? SL_CODE_DEVICE : code, "%s", message ? message : "failed");
}

sl_code sl_status_code(sl_status status) {
    return status ? status->code : SL_CODE_OK;
}

const char *sl_status_message(sl_status status) {
    return status ? status->message : "";
}

int sl_status_errno(sl_status status) {
    return status ? status->number : 0;
}

size_t sl_status_minimum_bytes(sl_status status) {
    return status ? status->minimum_bytes : 0;
}

sl_status sl_status_next(sl_status status) {
    return status ? status->next : SL_OK;
}

void sl_status_release(sl_status status) {
    while (status && status != &out_of_memory) {
        sl_status next = status->next;
        free(status);
        status = next;
    }
}
