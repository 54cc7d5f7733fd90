/* The Runtime: one memory limit and one pool of threads, shared by any number of models. */
#ifndef SLUICE_RUNTIME_H
#define SLUICE_RUNTIME_H

#include <stdbool.h>
#include <stdint.h>

#include "sluice/status.h"
#include "sluice/version.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Reads a size: bytes, or a number with K, M or G (powers of 1024), such as "64m" or "1.5 GiB". */
SL_API sl_status sl_size_parse(const char *text, size_t *bytes);

/* Every function on a Runtime may be called from any thread. */
typedef struct sl_runtime sl_runtime;

/* In every option struct, set `size` to its sizeof; a field left zero takes its default. */
typedef struct sl_runtime_options {
    size_t size;
    size_t memory;      /* the limit in bytes; default SLUICE_MEMORY, or none */
    size_t reserved;    /* the part of the limit that the host program uses for itself */
    unsigned threads;   /* how many compute at once; default SLUICE_THREADS, or the usable CPUs */
    const char *device; /* where models run; default SLUICE_DEVICE, or "cpu" */
    const char *spill;  /* a folder for spilled tensors; default SLUICE_SPILL */
    bool direct_io; /* keep model and spill files out of the page cache; or SLUICE_DIRECT_IO=1 */

    /* For each device's queue. */
    unsigned max_active;  /* runs in progress at once; default twice `threads` */
    unsigned max_waiting; /* more are refused with SL_CODE_BUSY; default 1024 */
    double ageing;        /* seconds of waiting that are worth one step of priority; default 1 */

    /* The limit on each device but the CPU; default SLUICE_DEVICE_MEMORY, or all that it has. */
    size_t device_memory;
} sl_runtime_options;

/* `options` may be NULL. */
SL_API sl_status sl_runtime_create(const sl_runtime_options *options, sl_runtime **runtime);

/* Gives up the handle. The Runtime ends when its models, runs and buffers have been released too:
 * the last release waits for the work in flight and its callbacks, unless it is made in one. */
SL_API void sl_runtime_release(sl_runtime *runtime);

/* Changes the limit; 0 is none. A higher one holds at once. Any other waits for the runs in
 * progress, while new ones wait for it, and returns when the memory above it is back with the
 * system. It fails and changes nothing if the loaded models' graphs do not fit, or where
 * sl_model_run would. */
SL_API sl_status sl_runtime_set_memory(sl_runtime *runtime, size_t memory);

/* Reports the end of a request. If the request was accepted this is called exactly once, otherwise
 * never. It runs on the Runtime's callback thread, one at a time and with no lock held, and may
 * call the API. `status` is borrowed. */
typedef void sl_callback(void *context, sl_status status);

typedef enum sl_stop_mode {
    SL_STOP_DRAIN = 0, /* let accepted requests finish */
    SL_STOP_CANCEL = 1
} sl_stop_mode;

/* Refuses new requests from now on. With a callback it returns at once, and the callback comes
 * after all the others. Without one it waits for them, which is an error on the Runtime's own
 * threads. */
SL_API sl_status sl_runtime_stop(sl_runtime *runtime, sl_stop_mode mode, sl_callback *callback,
                                 void *context);

typedef struct sl_stats {
    size_t size;
    size_t memory_limit; /* 0 when there is none */
    size_t memory_used;  /* now, `reserved` included */
    size_t memory_kept; /* besides: freed pages, charged until they are reused, needed or trimmed */
    size_t memory_peak; /* the most that was charged; since the limit went below it, if it has */
    size_t memory_available; /* limit less used; SIZE_MAX when there is no limit */
    size_t weights_resident; /* bytes of weights kept packed in memory */
    uint64_t bytes_read;     /* from model files */
    uint64_t bytes_spilled;  /* written to spill files */
    uint64_t runs;           /* that have ended, in any way */
    uint64_t plans;          /* made; a run whose shapes have a cached plan makes none */
    uint64_t evictions;      /* times that a model has given up resident weights, to make room */
    uint64_t swapped_out, swapped_in, dropped; /* times that channels' tensors have been */
    uint64_t recomputed;                       /* operators that channels have run again */
    unsigned threads;
    unsigned runs_active, runs_waiting;
} sl_stats;

/* Fills the fields that fit in `stats->size`. */
SL_API void sl_runtime_stats(sl_runtime *runtime, sl_stats *stats);

enum {
    SL_MAX_DEVICES = 16 /* in one Runtime, the CPU included */
};

typedef struct sl_device_info {
    const char *name;        /* as the `device` option takes it */
    const char *description; /* the processor's own name */
    const char *kernels;     /* the instruction set in use, such as "avx2" */
    size_t memory;           /* installed, in bytes */
} sl_device_info;

SL_API size_t sl_runtime_device_count(sl_runtime *runtime);

/* Borrowed from the Runtime; NULL past the last device. Device 0 is the CPU. */
SL_API const sl_device_info *sl_runtime_device(sl_runtime *runtime, size_t index);

typedef struct sl_memory_info {
    size_t total;     /* the limit, or else what is installed */
    size_t used;      /* `releasing` included */
    size_t releasing; /* released, and waiting for a stream */
    size_t available;
    size_t peak; /* the most that has been used */
} sl_memory_info;

SL_API sl_status sl_runtime_device_memory(sl_runtime *runtime, size_t device, sl_memory_info *info);

/* Gives the index of a device, such as "opencl:1", which its plug-in opens if this is its first
 * use. Naming it for a Runtime, a model or a channel does the same. `index` may be NULL. */
SL_API sl_status sl_runtime_open_device(sl_runtime *runtime, const char *name, size_t *index);

/* The plug-ins that Sluice knows of, whether installed or not: "opencl", "cuda", and then NULL. */
SL_API const char *sl_backend_name(size_t index);

/* Loads a plug-in and counts its devices. If there are none it fails, and says why. */
SL_API sl_status sl_backend_count_devices(const char *backend, size_t *count);

#ifdef __cplusplus
}
#endif
#endif
