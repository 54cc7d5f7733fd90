/* The inside of a trace: records that are only ever appended, so that reading takes no lock. */
#ifndef SL_RUNTIME_TRACE_TRACE_H
#define SL_RUNTIME_TRACE_TRACE_H

#include "runtime/runtime.h"

typedef enum sl_record_kind {
    SL_RECORD_TRACK,  /* a thread, whose name is the text, or a device's stream */
    SL_RECORD_MEMORY, /* a device's ledger has changed */
    SL_RECORD_RUN,
    SL_RECORD_STEP,    /* on its track; the text is its type and then its node */
    SL_RECORD_DETACHED /* a step of the host that holds no thread, and so has no track */
} sl_record_kind;

/* Under the trace's lock until `end` is set, and immutable from then on but for `older`. */
typedef struct sl_record {
    struct sl_record *older; /* among the tracks, or the spans that have not ended */
    uint16_t bytes;          /* with its text and padding */
    uint8_t kind;
    uint8_t code; /* how a run ended */
    uint32_t device;
    int64_t track; /* a thread's number on the host; elsewhere a stream's */
    uint64_t run, step;
    uint64_t amount; /* a step's FLOPs, or the bytes in a ledger */
    int64_t start;
    atomic_int_least64_t end; /* 0 until then */
    char text[];
} sl_record;

typedef struct sl_trace_chunk {
    _Atomic(struct sl_trace_chunk *) newer;
    size_t bytes;       /* with this header */
    atomic_size_t used; /* of `records` */
    _Alignas(sl_record) char records[];
} sl_trace_chunk;

struct sl_trace {
    /* Immutable. */
    sl_runtime *runtime;
    unsigned generation;
    sl_observer observer;
    int64_t origin;
    sl_trace_chunk *first;

    atomic_uint_least64_t dropped;

    sl_mutex lock; /* guards what follows; only a ledger's is taken inside it */
    sl_trace_chunk *last;
    size_t room; /* bytes that further chunks may take */
    sl_record *tracks, *open;
    size_t sampled[SL_MAX_DEVICES];
};

#endif
