/* Adding a device: one that has memory and streams of its own. */
#ifndef SLUICE_DEVICE_H
#define SLUICE_DEVICE_H

#include "sluice/operator.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum sl_direction {
    SL_HOST_TO_DEVICE = 0,
    SL_DEVICE_TO_HOST = 1,
    SL_DEVICE_TO_DEVICE = 2 /* within one device */
} sl_direction;

enum {
    SL_MAX_STREAMS = 32
};

/* A device's chance to work out a launch once, for every run of a plan. */
typedef struct sl_preparation sl_preparation;
struct sl_preparation {
    /* For each input, its row-major contents if they are known already, or else NULL. Those that
     * an output's shape follows from always are. Valid for the call. */
    const void *const *known;

    /* Gives zeroed memory that lasts as long as the operation, and is freed with it. */
    sl_status (*allocate)(sl_preparation *preparation, size_t bytes, void **memory);

    /* For the device to set. They start as zero. */
    bool declined;   /* the CPU is to run it */
    bool may_refuse; /* it may find an element wrong, such as an index out of range */
    const void *state;
    size_t scratch_bytes; /* of device memory, whose address follows the outputs' */
    uint64_t unread;      /* a bit for each of the first 64 inputs that need not be on the device */
};

/* What a back end implements. Any thread may call any function, with no lock held; a run's copies
 * and launches come from the device's work thread. A stream does its work in order, and the calls
 * that queue work on it return at once. If such a call fails, it has queued nothing. */
typedef struct sl_device_interface {
    size_t size;
    const char *name;   /* as the `device` options take it, such as "npu:0" */
    void *context;      /* passed to each function */
    unsigned streams;   /* how many to make; default 2 */
    bool uploads_apart; /* runs use the last stream for nothing but copies to the device */
    bool runs_programs; /* it is offered fused element-wise operators, as sluice.Elementwise */
    bool takes_strides; /* inputs may have any; it makes one row-major with sluice.Copy */

    /* Optional. `open` may set the description (borrowed) and the memory size, which is then the
     * device's limit. `close` comes last, after every stream has drained. */
    sl_status (*open)(void *context, sl_device_info *info);
    void (*close)(void *context);

    /* Sluice adds byte offsets to device addresses, and never reads through them. */
    sl_status (*allocate)(void *context, size_t bytes, void **address);
    void (*free)(void *context, void *address);

    sl_status (*stream_create)(void *context, void **stream);
    void (*stream_destroy)(void *context, void *stream);
    sl_status (*copy)(void *context, void *stream, sl_direction direction, void *to,
                      const void *from, size_t bytes);

    /* Whether it runs an operator at all. Asked at load, without types or shapes. */
    bool (*supports)(void *context, const char *domain, const char *name, int opset);

    /* Optional. Called while planning, also for launches that never come, so it should be quick.
     * `declined` and `unread` must not depend on the inputs' strides. */
    sl_status (*prepare)(void *context, const sl_operation *operation, sl_preparation *preparation);

    /* `addresses` holds the inputs' and then the outputs'. It and `operation` stay valid until the
     * stream has passed this work. */
    sl_status (*launch)(void *context, void *stream, const sl_operation *operation,
                        void *const *addresses);

    /* Calls `reached` exactly once, from any thread, when the stream has passed all that is queued
     * on it now. It hands over the first error since the last notice; a thread that has launched
     * always asks for one. `reached` does not block and does not call the device. Failing declares
     * the stream dead: it will touch no memory again. */
    sl_status (*notify)(void *context, void *stream, void (*reached)(void *argument, sl_status),
                        void *argument);

    /* Optional, all four or none. With them one stream can wait for another without the host. */
    sl_status (*event_create)(void *context, void **event);
    void (*event_destroy)(void *context, void *event);
    sl_status (*event_record)(void *context, void *stream, void *event);
    sl_status (*stream_wait)(void *context, void *stream, void *event);
} sl_device_interface;

/* Opens a device and gives it the next index. The struct and its name are copied. */
SL_API sl_status sl_runtime_add_device(sl_runtime *runtime, const sl_device_interface *interface,
                                       size_t *index);

/* For a device whose driver has already shut down: none of its functions is called again, what it
 * holds is leaked on purpose, and new work on it fails. Notices already asked for must still come.
 */
SL_API void sl_runtime_abandon_device(sl_runtime *runtime, size_t device);

#ifdef __cplusplus
}
#endif
#endif
