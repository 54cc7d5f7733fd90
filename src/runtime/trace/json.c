/* Writes a trace in Chrome's Trace Event Format. Each device is a "process", and its threads or
 * streams are that one's "threads". Only integers are formatted, so the locale has no say. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/os/file.h"
#include "base/utf8.h"
#include "runtime/trace/trace.h"

/* Text goes to `buffer`. When that is full it is emptied into the file or, with none, cut off. */
typedef struct writer {
    const sl_trace *trace;
    char *buffer;
    size_t capacity, used;
    size_t length;  /* of all the text so far */
    int descriptor; /* or -1 */
    sl_status status;
} writer;

static void flush(writer *out) {
    if (!out->status) {
        out->status = sl_os_write(out->descriptor, out->buffer, out->used);
    }
    out->used = 0;
}

static void put(writer *out, const char *text, size_t length) {
    if (out->descriptor >= 0 && length > out->capacity - out->used) {
        flush(out);
    }
    size_t kept = sl_size_min(length, out->capacity - out->used);
    if (kept > 0) {
        memcpy(out->buffer + out->used, text, kept);
    }
    out->used += kept;
    out->length += length;
}

SL_PRINTF(2) static void print(writer *out, const char *format, ...) {
    char piece[160];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(piece, sizeof piece, format, arguments);
    va_end(arguments);
    put(out, piece, strlen(piece));
}

/* The inside of a string. */
static void escape(writer *out, const char *text) {
    while (*text) {
        unsigned byte = (unsigned char)*text;
        size_t length = sl_utf8_length(text);
        if (length == 0 || byte < 0x20 || byte == 0x7f) {
            print(out, "\\u%04x", length == 0 ? 0xfffdU : byte);
        } else {
            put(out, "\\", byte == '"' || byte == '\\');
            put(out, text, length);
        }
        text += sl_size_max(length, 1);
    }
}

static void print_microseconds(writer *out, const char *key, int64_t nanoseconds) {
    print(out, ",\"%s\":%" PRId64 ".%03" PRId64, key, nanoseconds / 1000, nanoseconds % 1000);
}

/* Leaves the event's object open. */
static void open_event(writer *out, const sl_record *record, char phase, const char *name,
                       int64_t time) {
    /* Viewers take 0 for the system's own process and thread. */
    print(out, ",\n{\"ph\":\"%c\",\"pid\":%" PRIu32 ",\"tid\":%" PRId64 ",\"name\":\"", phase,
          record->device + 1, record->track + (record->device != 0));
    escape(out, name);
    print(out, "\"");
    print_microseconds(out, "ts", time - out->trace->origin);
}

static void write_track(writer *out, const sl_record *track) {
    open_event(out, track, 'M', "thread_name", out->trace->origin);
    print(out, ",\"args\":{\"name\":\"");
    if (track->device == 0) {
        escape(out, track->text);
    } else {
        print(out, "stream %" PRId64, track->track);
    }
    print(out, "\"}}");
}

static void write_memory(writer *out, const sl_record *sample, int64_t time) {
    open_event(out, sample, 'C', "memory", time);
    print(out, ",\"args\":{\"bytes\":%" PRIu64 "}}", sample->amount);
}

static const char *ending_of(sl_code code) {
    switch (code) {
    case SL_CODE_OK: return "succeeded";
    case SL_CODE_CANCELLED: return "cancelled";
    case SL_CODE_DEADLINE: return "timed out";
    default: return "failed";
    }
}

/* Closes the event too. */
static void print_arguments(writer *out, const sl_record *span) {
    print(out, ",\"args\":{\"run\":%" PRIu64, span->run);
    if (span->kind == SL_RECORD_RUN) {
        print(out, ",\"outcome\":\"%s\"}}", ending_of((sl_code)span->code));
        return;
    }
    if (span->amount > 0) {
        print(out, ",\"flops\":%" PRIu64, span->amount);
    }
    print(out, ",\"node\":\"");
    escape(out, span->text + strlen(span->text) + 1);
    print(out, "\"}}");
}

static void write_step(writer *out, const sl_record *step, int64_t end) {
    open_event(out, step, 'X', step->text, step->start);
    print_microseconds(out, "dur", end - step->start);
    print(out, ",\"cat\":\"operator\"");
    print_arguments(out, step);
}

/* These overlap freely, so each is a pair of events with an id, and the viewer finds it a row. */
static void write_without_track(writer *out, const sl_record *span, int64_t end) {
    bool is_run = span->kind == SL_RECORD_RUN;
    for (const char *phase = "be"; *phase; phase++) {
        open_event(out, span, *phase, is_run ? "run" : span->text,
                   *phase == 'b' ? span->start : end);
        print(out, ",\"cat\":\"%s\",\"id2\":{\"local\":\"%" PRIu64 ".%" PRIx64 "\"}",
              is_run ? "run" : "operator", span->run, is_run ? 0 : span->step);
        if (*phase == 'b') {
            print_arguments(out, span);
        } else {
            print(out, "}");
        }
    }
}

static void write_record(writer *out, const sl_record *record) {
    int64_t end = atomic_load_explicit(&record->end, memory_order_acquire);
    if (end == 0) {
        return;
    }
    switch (record->kind) {
    case SL_RECORD_TRACK: write_track(out, record); break;
    case SL_RECORD_MEMORY: write_memory(out, record, end); break;
    case SL_RECORD_STEP: write_step(out, record, end); break;
    default: write_without_track(out, record, end); break;
    }
}

/* A viewer shows nothing of "otherData" unless asked, so the host's name tells of drops too. */
static void write_devices(writer *out, uint64_t dropped) {
    sl_runtime *runtime = out->trace->runtime;
    for (size_t i = 0; i < sl_runtime_device_count(runtime); i++) {
        print(out, "%s\n{\"ph\":\"M\",\"pid\":%zu,\"name\":\"process_name\",\"args\":{\"name\":\"",
              i == 0 ? "" : ",", i + 1);
        escape(out, sl_runtime_device(runtime, i)->name);
        if (i == 0 && dropped > 0) {
            print(out, " (the trace was full: %" PRIu64 " events were dropped)", dropped);
        }
        print(out, "\"}}");
    }
}

static void write_trace(writer *out) {
    uint64_t dropped = atomic_load(&out->trace->dropped);
    print(out, "{\"otherData\":{\"dropped_events\":%" PRIu64 "},\"traceEvents\":[", dropped);
    write_devices(out, dropped);
    for (const sl_trace_chunk *chunk = out->trace->first; chunk && !out->status;
         chunk = atomic_load(&chunk->newer)) {
        size_t used = atomic_load_explicit(&chunk->used, memory_order_acquire);
        for (size_t offset = 0; offset < used;) {
            const sl_record *record = (const void *)(chunk->records + offset);
            write_record(out, record);
            offset += record->bytes;
        }
    }
    print(out, "\n]}\n");
}

size_t sl_trace_format(const sl_trace *trace, char *text, size_t capacity) {
    writer out = {
        .trace = trace, .buffer = text, .capacity = capacity - (capacity > 0), .descriptor = -1};
    write_trace(&out);
    if (capacity > 0) {
        text[out.used] = '\0';
    }
    return out.length;
}

sl_status sl_trace_write(const sl_trace *trace, const char *path) {
    if (!trace || !path) {
        return sl_fail(SL_CODE_ARGUMENT, "writing a trace needs the trace and a path");
    }
    char buffer[8 * SL_KIB];
    writer out = {.trace = trace, .buffer = buffer, .capacity = sizeof buffer};
    out.status = sl_os_create(path, &out.descriptor);
    if (!out.status) {
        write_trace(&out);
        flush(&out);
        sl_os_close(out.descriptor);
    }
    return sl_status_within(out.status, "%s", path);
}
