/* Channels: tensor code one operation at a time. Calls return at once while a worker computes, and
 * the tensors may add up to far more than the memory limit. */
#ifndef SLUICE_CHANNEL_H
#define SLUICE_CHANNEL_H

#include "sluice/builder.h"
#include "sluice/observer.h"
#include "sluice/operator.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Any thread may use a channel. Inside an operator, a device or a deleter, the calls that may wait
 * fail instead: that is all but settings, describe, delete and the releases. In a forked child, a
 * channel of the parent's can only be closed and released. */
typedef struct sl_channel sl_channel;

/* A tensor on one channel. 0 is never one. A deleted, foreign or made-up handle is an error. */
typedef uint64_t sl_handle;

typedef struct sl_named_tensor {
    const char *name;
    sl_handle tensor;
} sl_named_tensor;

typedef struct sl_channel_options {
    size_t size;
    const char *name;   /* of its worker thread, cut to 15 bytes; default "sluice-chan-N" */
    const char *device; /* where values are put; default the Runtime's */
    uint64_t seed;      /* for random operators that have no seed of their own */

    /* A caller waits while this much is queued. */
    size_t max_commands; /* default 1024, at most 2^20 */
    size_t max_bytes;    /* of values put; default 64 MiB, or a quarter of the limit if less */

    /* Told of calls, operators, evictions and recomputes, with `node` saying which it is. It is
     * copied, and its context must last until the channel is closed. */
    const sl_observer *observer;
} sl_channel_options;

/* `options` may be NULL. The channel keeps its Runtime alive. */
SL_API sl_status sl_channel_create(sl_runtime *runtime, const sl_channel_options *options,
                                   sl_channel **channel);

/* Syncs, and whatever that reports, deletes every tensor and ends the worker. May be repeated. */
SL_API sl_status sl_channel_close(sl_channel *channel);

/* Closes it, without reporting, and gives up the handle. Where it cannot wait it returns at once.
 */
SL_API void sl_channel_release(sl_channel *channel);

/* To change some, get them all first. */
typedef struct sl_channel_settings {
    size_t size;

    /* Which errors sl_channel_apply reports itself, waiting if it has to. The others are kept on
     * its outputs and on what is computed from them.
     *     2  none; the default
     *     1  the caller's: types, shapes, attributes, indices
     *     0  all */
    int async_level;

    bool swap_enabled, drop_enabled; /* for commands and automatic eviction; default on */
    unsigned max_recomputes;         /* of one tensor, which is then swapped instead; default 8 */
} sl_channel_settings;

/* Fills the fields that fit in `settings->size`. */
SL_API sl_status sl_channel_get_settings(sl_channel *channel, sl_channel_settings *settings);
SL_API sl_status sl_channel_set_settings(sl_channel *channel, const sl_channel_settings *settings);

/* All that decides what the next random operators draw. */
typedef struct sl_random_state {
    uint64_t seed;
    uint64_t draws; /* how many have been issued */
} sl_random_state;

SL_API sl_status sl_channel_get_random(sl_channel *channel, sl_random_state *state);
SL_API sl_status sl_channel_set_random(sl_channel *channel, sl_random_state state);

typedef struct sl_put_options {
    size_t size;
    const char *device; /* default the channel's */
    bool unshared;      /* or else equal values of up to 256 bytes may share their memory */
} sl_put_options;

/* Takes a snapshot of a value. `options` may be NULL. */
SL_API sl_status sl_channel_put(sl_channel *channel, const sl_value *value,
                                const sl_put_options *options, sl_handle *tensor);

/* A tensor where it lies. */
typedef struct sl_array {
    sl_shape shape;
    int64_t strides[SL_MAX_RANK]; /* in elements, of any sign */
    size_t device;                /* index in the Runtime */
    void *data;                   /* element 0, aligned to its size */
} sl_array;

/* Puts memory without copying it. It is not charged, evicted or written to, and must not change
 * while commands that read it are queued. Off the CPU it must be row-major, with no work on it
 * pending. If this succeeds, the releaser's thread calls `deleter`, which may be NULL, once. */
SL_API sl_status sl_channel_wrap(sl_channel *channel, const sl_array *array,
                                 void (*deleter)(void *context), void *context, sl_handle *tensor);

typedef struct sl_apply {
    size_t size;
    const char *type;   /* the operator */
    const char *domain; /* default ONNX's own */
    int opset;          /* default the newest that Sluice knows, or 1 in another domain */

    const sl_handle *inputs; /* 0 leaves out an optional one */
    size_t input_count;
    size_t output_count; /* default 1 */
    const sl_attribute_spec *attributes;
    size_t attribute_count;

    /* Where the outputs live; default the first input's that is not on the CPU. What a device
     * cannot compute, the CPU does for it. */
    const char *device;

    /* The `outputs` are existing handles, which take the results in place of their values. Their
     * memory is reused if nothing else needs the old values; no other tensor ever changes. */
    bool update;

    /* For errors: where the call was made. `file` may be NULL, and must outlast the channel. */
    const char *file;
    int line;
} sl_apply;

/* Queues an operator. A bad handle or an unknown operator is reported at every level. */
SL_API sl_status sl_channel_apply(sl_channel *channel, const sl_apply *apply, sl_handle *outputs);

/* The memory is freed, or reused, once the commands before this have read it. */
SL_API sl_status sl_channel_delete(sl_channel *channel, sl_handle tensor);

typedef enum sl_residence {
    SL_RESIDENCE_PENDING = 0,  /* its producer has not run yet */
    SL_RESIDENCE_RESIDENT = 1, /* in its device's memory */
    SL_RESIDENCE_ON_HOST = 2,  /* swapped out of another device */
    SL_RESIDENCE_ON_DISK = 3,
    SL_RESIDENCE_DROPPED = 4,
    SL_RESIDENCE_FAILED = 5
} sl_residence;

typedef struct sl_tensor_info {
    size_t size;
    sl_dtype dtype;
    size_t device;                 /* index in the Runtime */
    bool has_shape;                /* sl_channel_shape would not wait */
    sl_residence residence;        /* at this moment */
    bool is_tracked, is_parameter; /* see gradient.h */
} sl_tensor_info;

/* Never waits. Fills the fields that fit in `info->size`. */
SL_API sl_status sl_channel_describe(sl_channel *channel, sl_handle tensor, sl_tensor_info *info);

/* Waits only if the shape depends on data. */
SL_API sl_status sl_channel_shape(sl_channel *channel, sl_handle tensor, sl_shape *shape);

/* Copies a tensor into a new value, which is the caller's. Waits for nothing issued after its
 * producer: if it has been evicted, the calling thread gets it back. */
SL_API sl_status sl_channel_get(sl_channel *channel, sl_handle tensor, sl_value **value);

/* A tensor's own memory, kept in place for reading. It may outlast the tensor and the channel. */
typedef struct sl_loan sl_loan;

/* Waits as sl_channel_get does. */
SL_API sl_status sl_channel_borrow(sl_channel *channel, sl_handle tensor, sl_array *array,
                                   sl_loan **loan);
SL_API void sl_loan_release(sl_loan *loan);

/* These queue commands that change where a tensor is, and never its value. They act on all tensors
 * that are views of the same memory, and do nothing while their switch is off. Swapping out goes
 * down one level: from a device to the host, or from the host to the spill file. */
SL_API sl_status sl_channel_swap_out(sl_channel *channel, sl_handle tensor);
SL_API sl_status sl_channel_swap_in(sl_channel *channel, sl_handle tensor);

/* Frees a tensor's memory, and keeps its recipe. `dropped`, which may be NULL, is set false if it
 * has no recipe, or has been recomputed `max_recomputes` times and is swapped out instead. */
SL_API sl_status sl_channel_drop(sl_channel *channel, sl_handle tensor, bool *dropped);

/* Waits for a tensor's producer, or with 0 for every command so far, and reports no failure of
 * theirs. SL_CODE_BUSY if `timeout` seconds pass first; a negative one never does. */
SL_API sl_status sl_channel_wait(sl_channel *channel, sl_handle tensor, double timeout);

/* Waits for every command so far, and reports the first failure that no call has reported yet. */
SL_API sl_status sl_channel_sync(sl_channel *channel);

#ifdef __cplusplus
}
#endif
#endif
