/* The observer that records a trace. */
#include "runtime/trace/trace.h"

#include <string.h>

#include "base/options.h"
#include "runtime/queue/turn.h"

#define DEFAULT_BYTES (64 * SL_MIB)
#define CHUNK_BYTES (16 * SL_KIB)
#define WHOLE_RUN UINT64_MAX /* in place of a step's number */

enum {
    SHARE_OF_LIMIT = 64,
    LONGEST_NAME = 1000 /* so that any record fits in a chunk */
};

static sl_trace_chunk *as_chunk(void *block, size_t bytes) {
    sl_trace_chunk *chunk = block;
    atomic_init(&chunk->newer, NULL);
    chunk->bytes = bytes;
    atomic_init(&chunk->used, 0);
    return chunk;
}

static bool make_room(sl_trace *trace, size_t bytes) {
    sl_trace_chunk *last = trace->last;
    if (sizeof *last + atomic_load(&last->used) + bytes <= last->bytes) {
        return true;
    }
    void *block = trace->room >= CHUNK_BYTES
                      ? sl_heap_allocate_if_room(&trace->runtime->heap, CHUNK_BYTES)
                      : NULL;
    if (block) {
        trace->room -= CHUNK_BYTES;
        trace->last = as_chunk(block, CHUNK_BYTES);
        atomic_store(&last->newer, trace->last);
    }
    return block != NULL;
}

static char *copy_text(char *to, const char *text, size_t length) {
    memcpy(to, text, length);
    to[length] = '\0';
    return to + length + 1;
}

/* NULL if the trace is full. */
static sl_record *append(sl_trace *trace, const sl_record *fields, const char *first,
                         const char *second) {
    SL_ASSERT_HELD(&trace->lock);
    size_t lengths[] = {strnlen(first, LONGEST_NAME), strnlen(second, LONGEST_NAME)};
    size_t bytes = sl_round_up(sizeof *fields + lengths[0] + lengths[1] + 2, _Alignof(sl_record));
    if (!make_room(trace, bytes)) {
        atomic_fetch_add(&trace->dropped, 1);
        return NULL;
    }
    size_t used = atomic_load(&trace->last->used);
    sl_record *record = memcpy(trace->last->records + used, fields, sizeof *fields);
    record->bytes = (uint16_t)bytes;
    copy_text(copy_text(record->text, first, lengths[0]), second, lengths[1]);
    atomic_store_explicit(&trace->last->used, used + bytes, memory_order_release);
    return record;
}

static void sample_memory(sl_trace *trace) {
    for (uint32_t i = 0; i < atomic_load(&trace->runtime->place_count); i++) {
        size_t used = sl_ledger_balance(trace->runtime->places[i]->ledger).used;
        if (used != trace->sampled[i]) {
            trace->sampled[i] = used;
            sl_record sample = {
                .kind = SL_RECORD_MEMORY, .device = i, .amount = used, .end = sl_now()};
            append(trace, &sample, "", "");
        }
    }
}

static bool share_a_track(const sl_record *a, const sl_record *b) {
    return a->device == b->device && a->track == b->track;
}

static void name_track(sl_trace *trace, const sl_record *step) {
    for (const sl_record *each = trace->tracks; each; each = each->older) {
        if (share_a_track(each, step)) {
            return;
        }
    }
    char name[16];
    sl_thread_name(name);
    sl_record fields = {.older = trace->tracks,
                        .kind = SL_RECORD_TRACK,
                        .device = step->device,
                        .track = step->track,
                        .end = sl_now()};
    sl_record *track = append(trace, &fields, name, "");
    trace->tracks = track ? track : trace->tracks;
}

/* In a forked child the lock may belong to a thread that is not there. */
static bool lock_unless_inherited(sl_trace *trace) {
    bool is_ours = trace->generation == atomic_load(&trace->runtime->generation);
    if (is_ours) {
        sl_lock(&trace->lock);
    }
    return is_ours;
}

/* A span is one record, so that a full trace never holds half of one. */
static void open_span(sl_trace *trace, const sl_record *fields, const char *type,
                      const char *node) {
    if (!lock_unless_inherited(trace)) {
        return;
    }
    sample_memory(trace);
    if (fields->kind == SL_RECORD_STEP) {
        name_track(trace, fields);
    }
    sl_record *span = append(trace, fields, type, node);
    if (span) {
        span->older = trace->open;
        span->start = sl_now();
        trace->open = span;
    }
    sl_unlock(&trace->lock);
}

/* A stream works in order, so steps queued behind one that ends now have only been waiting. This
 * also keeps the spans of a track nested, as the format requires. */
static void put_off_later_steps(sl_trace *trace, const sl_record *ended, int64_t now) {
    for (sl_record *later = trace->open; later != ended; later = later->older) {
        if (ended->device != 0 && share_a_track(later, ended)) {
            later->start = now;
        }
    }
}

static void close_span(sl_trace *trace, uint64_t run, uint64_t step, sl_code code) {
    if (!lock_unless_inherited(trace)) {
        return;
    }
    int64_t now = sl_now();
    sl_record **link = &trace->open;
    while (*link && ((*link)->run != run || (*link)->step != step)) {
        link = &(*link)->older;
    }
    sl_record *span = *link;
    if (span) {
        put_off_later_steps(trace, span, now);
        *link = span->older;
        span->code = (uint8_t)code;
        atomic_store_explicit(&span->end, now, memory_order_release);
    }
    sample_memory(trace);
    sl_unlock(&trace->lock);
}

static void run_start(void *trace, uint64_t run) {
    open_span(trace, &(sl_record){.kind = SL_RECORD_RUN, .run = run, .step = WHOLE_RUN}, "", "");
}

static void run_end(void *trace, uint64_t run, sl_status status) {
    close_span(trace, run, WHOLE_RUN, sl_status_code(status));
}

static void operator_start(void *trace, const sl_observed *step) {
    bool on_host = step->device == 0;
    sl_record fields = {.kind = on_host && step->asynchronous ? SL_RECORD_DETACHED : SL_RECORD_STEP,
                        .device = (uint32_t)step->device,
                        .track = on_host ? sl_thread_number() : step->stream,
                        .run = step->run,
                        .step = step->step,
                        .amount = step->flops < 0x1p63 ? (uint64_t)step->flops : INT64_MAX};
    open_span(trace, &fields, step->type, step->node);
}

static void operator_end(void *trace, const sl_observed *step) {
    close_span(trace, step->run, step->step, SL_CODE_OK);
}

static size_t capacity_of(sl_heap *heap, const sl_trace_options *options) {
    size_t share = sl_ledger_balance(&heap->ledger).limit / SHARE_OF_LIMIT;
    return sl_size_max(options->memory ? options->memory : sl_size_min(share, DEFAULT_BYTES),
                       CHUNK_BYTES);
}

sl_status sl_trace_create(sl_runtime *runtime, const sl_trace_options *given, sl_trace **trace) {
    if (!runtime || !trace) {
        return sl_fail(SL_CODE_ARGUMENT, "a trace needs a Runtime, and a place for it");
    }
    sl_trace_options options;
    SL_TRY(sl_options_read(&options, sizeof options, given));
    size_t capacity = capacity_of(&runtime->heap, &options);
    size_t bytes = runtime->heap.limited ? capacity : CHUNK_BYTES;
    sl_trace *made = NULL;
    SL_TRY(sl_status_within(sl_turn_allocate(runtime, bytes, &made), "the trace"));
    sl_trace_chunk *first = as_chunk(made + 1, bytes - sizeof *made);
    *made = (sl_trace){
        .runtime = runtime,
        .generation = atomic_load(&runtime->generation),
        .observer = {sizeof(sl_observer), made, run_start, run_end, operator_start, operator_end},
        .origin = sl_now(),
        .first = first,
        .last = first,
        .room = capacity - bytes};
    sl_mutex_init(&made->lock);
    sl_runtime_hold(runtime);
    *trace = made;
    return SL_OK;
}

const sl_observer *sl_trace_observer(const sl_trace *trace) {
    return &trace->observer;
}

void sl_trace_release(sl_trace *trace) {
    if (!trace) {
        return;
    }
    sl_runtime *runtime = trace->runtime;
    for (sl_trace_chunk *chunk = atomic_load(&trace->first->newer); chunk;) {
        sl_trace_chunk *newer = atomic_load(&chunk->newer);
        sl_heap_discard(&runtime->heap, chunk, chunk->bytes);
        chunk = newer;
    }
    sl_release(&runtime->heap.lasting, trace, sizeof *trace + trace->first->bytes);
    sl_runtime_drop(runtime);
}
