/* Traces: what ran where and when, as Chrome trace JSON for Perfetto (ui.perfetto.dev). */
#ifndef SLUICE_TRACE_H
#define SLUICE_TRACE_H

#include "sluice/observer.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Records the runs that are given its observer: one, or any number at once. It has a track for each
 * thread and each device stream, a span for each run, and a counter for each device's memory. Any
 * thread may use it, also while it records. In a forked child it records nothing more. */
typedef struct sl_trace sl_trace;

typedef struct sl_trace_options {
    size_t size;
    /* The most bytes that it holds; a step takes about 128. Later events are dropped, and counted
     * in the JSON. Default 64 MiB, or under a memory limit a 64th of that limit. */
    size_t memory;
} sl_trace_options;

/* Its memory is charged to the Runtime. Under a limit all of it is taken here, so that recording
 * never competes with a run; for that it waits its turn, as a load does. `options` may be NULL. */
SL_API sl_status sl_trace_create(sl_runtime *runtime, const sl_trace_options *options,
                                 sl_trace **trace);

/* For sl_run_options.observers, in runs of the trace's own Runtime. Borrowed from the trace. */
SL_API const sl_observer *sl_trace_observer(const sl_trace *trace);

/* Writes the JSON of what has ended so far, as snprintf would: at most `capacity` bytes, the last
 * of them a zero. Returns the length of the whole text. */
SL_API size_t sl_trace_format(const sl_trace *trace, char *text, size_t capacity);

/* The same to a file, a few kilobytes at a time. */
SL_API sl_status sl_trace_write(const sl_trace *trace, const char *path);

/* Only once the runs that it watches have ended. Like a model, it is a handle to its Runtime. */
SL_API void sl_trace_release(sl_trace *trace);

#ifdef __cplusplus
}
#endif
#endif
