/* The Runtime: one memory limit and one pool of threads, shared by any number of models. */
#ifndef SLUICE_RUNTIME_H
#define SLUICE_RUNTIME_H

#include <stdint.h>

#include "sluice/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The library's version, such as "0.1.0". Static. */
SL_API const char *sl_version(void);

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
} sl_runtime_options;

/* `options` may be NULL. */
SL_API sl_status sl_runtime_create(const sl_runtime_options *options, sl_runtime **runtime);

/* Gives up the handle. The Runtime ends when its models have been released too. */
SL_API void sl_runtime_release(sl_runtime *runtime);

typedef struct sl_stats {
    size_t size;
    size_t memory_limit;     /* 0 when there is none */
    size_t memory_used;      /* everything charged now, `reserved` included */
    size_t memory_peak;      /* the most that was ever charged */
    size_t memory_available; /* limit less used; SIZE_MAX when there is no limit */
    size_t weights_resident; /* bytes of weights kept packed in memory */
    uint64_t bytes_read;     /* from model files */
    uint64_t runs;           /* that have ended, in any way */
    uint64_t plans;          /* made; a run whose shapes have a cached plan makes none */
    unsigned threads;
} sl_stats;

/* Fills the fields that fit in `stats->size`. */
SL_API void sl_runtime_stats(sl_runtime *runtime, sl_stats *stats);

typedef struct sl_device_info {
    const char *name;        /* as the `device` option takes it */
    const char *description; /* the processor's own name */
    const char *kernels;     /* the instruction set in use, such as "avx2" */
    size_t memory;           /* installed, in bytes */
} sl_device_info;

SL_API size_t sl_runtime_device_count(sl_runtime *runtime);

/* Borrowed from the Runtime; NULL past the last device. Device 0 is the CPU. */
SL_API const sl_device_info *sl_runtime_device(sl_runtime *runtime, size_t index);

#ifdef __cplusplus
}
#endif
#endif
