/* A file that is written from start to end, and takes its name only once it is whole and on the
 * disk. One thread at a time. */
#ifndef SL_FORMATS_OUTPUT_H
#define SL_FORMATS_OUTPUT_H

#include "base/numbers.h"
#include "base/os/disk.h"
#include "memory/extent.h"
#include "memory/file.h"

/* Until it is opened, a zeroed one only counts what it is given. So the code that writes a file is
 * first run to measure it. */
typedef struct sl_output {
    uint64_t size;    /* so far */
    sl_status status; /* the first failure, after which nothing is written */

    bool is_open;
    sl_file_draft draft; /* its `path` may be changed to another in the same folder */
    sl_extent extent;
    size_t held; /* the last bytes of `size`, which are still in the buffer */
    char buffer[32 * SL_KIB];
} sl_output;

/* Claims the disk space for what has been counted, and starts again. `path` is borrowed. */
sl_status sl_output_open(sl_output *output, const char *path);

void sl_output_put(sl_output *output, const void *bytes, size_t count);
void sl_output_text(sl_output *output, const char *text);
void sl_output_copy(sl_output *output, sl_span span);

/* Adds bytes of `filler` until the size is a multiple of `alignment`. */
void sl_output_align(sl_output *output, size_t alignment, char filler);

/* Waits until it is all on the disk, and takes the failure if there was one. */
sl_status sl_output_finish(sl_output *output);

/* Finishes it and gives it its name; or, if `status` is an error, discards it. Passes `status` on,
 * and does no more if it is not open. */
sl_status sl_output_close(sl_output *output, sl_status status);

/* Writes the elements of a numbered tensor, in row-major order. It is not called for counting. */
typedef struct sl_element_source {
    sl_status (*write)(const void *context, size_t index, sl_output *to);
    const void *context;
} sl_element_source;

sl_status sl_output_elements(sl_output *output, sl_element_source source, size_t index,
                             uint64_t bytes);

#endif
