/* Messages on standard error. */
#include "report.h"

#include <stdarg.h>
#include <stdlib.h>

#include "progress.h"
#include "text.h"

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = NULL;
    int length = vasprintf(&message, format, arguments);
    va_end(arguments);
    progress_suspend();
    (void)fputs("sluice: ", stderr);
    write_lines(stderr, length < 0 ? "out of memory" : message);
    (void)fputc('\n', stderr);
    (void)fflush(stderr);
    progress_resume();
    if (length >= 0) {
        free(message);
    }
}

void note_status(sl_status status) {
    for (sl_status each = status; each; each = sl_status_next(each)) {
        note("%s%s", each == status ? "" : "and later: ", sl_status_message(each));
    }
    sl_status_release(status);
}
