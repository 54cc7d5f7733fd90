/* Gathers small writes in a buffer. The extent beneath keeps few pages dirty. */
#include "formats/output.h"

#include <string.h>

sl_status sl_output_open(sl_output *output, const char *path) {
    SL_TRY(sl_file_blame(path, sl_os_begin_durable_draft(path, &output->draft)));
    output->is_open = true;
    output->extent = (sl_extent){.descriptor = output->draft.descriptor,
                                 .bytes = output->size,
                                 .name = (char *)path}; /* only lent: this is never closed */
    output->size = 0;
    sl_status status = sl_os_reserve(output->draft.descriptor, output->extent.bytes);
    return status ? sl_output_close(output, sl_file_blame(path, status)) : SL_OK;
}

static sl_status mismeasured(const sl_output *output) {
    return sl_fail(SL_CODE_IO, "%s: cannot be written: its source has changed meanwhile",
                   output->extent.name);
}

/* They are the last `count` of `size`. */
static void write_last(sl_output *output, const void *bytes, size_t count) {
    if (!output->status) {
        output->status = output->size > output->extent.bytes
                             ? mismeasured(output)
                             : sl_extent_write(&output->extent, output->size - count, bytes, count);
    }
}

static void flush(sl_output *output) {
    write_last(output, output->buffer, output->held);
    output->held = 0;
}

void sl_output_put(sl_output *output, const void *bytes, size_t count) {
    if (count > sizeof output->buffer - output->held && output->held) {
        flush(output);
    }
    output->size += count;
    if (output->is_open && count > sizeof output->buffer) {
        write_last(output, bytes, count);
    } else if (output->is_open) {
        memcpy(output->buffer + output->held, bytes, count);
        output->held += count;
    }
}

void sl_output_text(sl_output *output, const char *text) {
    sl_output_put(output, text, strlen(text));
}

void sl_output_copy(sl_output *output, sl_span span) {
    uint64_t done = 0;
    while (output->is_open && !output->status && done < span.bytes) {
        size_t part = sl_size_min(span.bytes - done, sizeof output->buffer - output->held);
        output->status =
            sl_file_read(span.file, span.offset + done, output->buffer + output->held, part);
        output->held += part;
        output->size += part;
        done += part;
        if (output->held == sizeof output->buffer) {
            flush(output);
        }
    }
    output->size += span.bytes - done;
}

void sl_output_align(sl_output *output, size_t alignment, char filler) {
    while (output->size % alignment) {
        sl_output_put(output, &filler, 1);
    }
}

sl_status sl_output_elements(sl_output *output, sl_element_source source, size_t index,
                             uint64_t bytes) {
    if (output->is_open && !output->status) {
        return source.write(source.context, index, output);
    }
    output->size += bytes;
    return SL_OK;
}

sl_status sl_output_finish(sl_output *output) {
    flush(output);
    sl_status status = output->status;
    output->status = SL_OK;
    SL_TRY(status);
    SL_TRY(output->size == output->extent.bytes ? SL_OK : mismeasured(output));
    return sl_file_blame(output->extent.name, sl_os_sync(output->draft.descriptor));
}

sl_status sl_output_close(sl_output *output, sl_status status) {
    if (!output->is_open) {
        return status;
    }
    output->is_open = false;
    status = status ? sl_status_join(output->status, status) : sl_output_finish(output);
    output->status = SL_OK;
    return status ? sl_os_end_draft(&output->draft, status)
                  : sl_file_blame(output->draft.path, sl_os_end_draft(&output->draft, SL_OK));
}
