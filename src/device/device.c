/* Opens and closes devices. Every call into a back end goes through this file or stream.c. */
#include "device/device.h"

#include <stdio.h>
#include <string.h>

#include "base/options.h"
#include "base/os/machine.h"

enum {
    DEFAULT_STREAMS = 2
}; /* one can copy while the other computes */

static void init(sl_device *device, const char *name) {
    memset(device, 0, sizeof *device);
    (void)snprintf(device->name, sizeof device->name, "%s", name);
    device->info = (sl_device_info){.name = device->name, .description = "", .kernels = ""};
    char thread[sizeof device->name + 8];
    (void)snprintf(thread, sizeof thread, "sluice-%s", device->name);
    sl_worker_init(&device->worker, thread);
    sl_mutex_init(&device->lock);
}

void sl_device_open_cpu(sl_device *device, sl_pool *pool, const char *kernels) {
    init(device, "cpu");
    device->pool = pool;
    sl_os_processor_name(device->description, sizeof device->description);
    device->info.description = device->description;
    device->info.kernels = kernels;
    device->info.memory = sl_os_installed_memory();
}

static sl_status check_interface(const sl_device_interface *backend, size_t name_capacity) {
    if (!backend->name || !backend->name[0] || strlen(backend->name) >= name_capacity) {
        return sl_fail(SL_CODE_ARGUMENT, "a device needs a name of 1 to %zu bytes",
                       name_capacity - 1);
    }
    if (!backend->allocate || !backend->free || !backend->stream_create ||
        !backend->stream_destroy || !backend->copy || !backend->supports || !backend->launch ||
        !backend->notify) {
        return sl_fail(SL_CODE_ARGUMENT, "device \"%s\" lacks a function that is not optional",
                       backend->name);
    }
    int event_functions = !!backend->event_create + !!backend->event_destroy +
                          !!backend->event_record + !!backend->stream_wait;
    if (event_functions % 4 != 0) {
        return sl_fail(SL_CODE_ARGUMENT, "device \"%s\" must have all four event functions or none",
                       backend->name);
    }
    if (backend->streams > SL_MAX_STREAMS) {
        return sl_fail(SL_CODE_ARGUMENT, "device \"%s\" asks for %u streams; the limit is %d",
                       backend->name, backend->streams, SL_MAX_STREAMS);
    }
    return SL_OK;
}

static sl_status create_streams(sl_device *device) {
    const sl_device_interface *backend = &device->backend;
    for (unsigned i = 0; i < (backend->streams ? backend->streams : DEFAULT_STREAMS); i++) {
        sl_stream *stream = &device->streams[i];
        stream->device = device;
        stream->index = i;
        SL_TRY(backend->stream_create(backend->context, &stream->native));
        device->stream_count++;
    }
    bool apart = backend->uploads_apart && device->stream_count > 1;
    device->compute_streams = device->stream_count - apart;
    return SL_OK;
}

sl_status sl_device_open(sl_device *device, const sl_device_interface *backend,
                         sl_allocator *allocator) {
    sl_device_interface own;
    SL_TRY(sl_options_read(&own, sizeof own, backend));
    SL_TRY(check_interface(&own, sizeof device->name));
    init(device, own.name);
    device->backend = own;
    device->allocator = allocator;
    if (own.open) {
        SL_TRY(sl_status_within(own.open(own.context, &device->info), "device \"%s\"", own.name));
        device->info.name = device->name;
    }
    sl_status status = create_streams(device);
    if (!status) {
        status = sl_worker_start(&device->worker);
    }
    if (status) {
        sl_device_close(device);
    }
    return sl_status_within(status, "device \"%s\"", own.name);
}

void sl_device_close(sl_device *device) {
    sl_worker_stop(&device->worker);
    const sl_device_interface *backend = &device->backend;
    bool callable = !device->pool && !atomic_exchange(&device->lost, "has been closed");
    sl_lock(&device->lock);
    sl_marker *markers = device->free_markers;
    device->free_markers = NULL;
    sl_unlock(&device->lock);
    while (markers) {
        sl_marker *marker = markers;
        markers = marker->next;
        if (callable && backend->event_destroy) {
            backend->event_destroy(backend->context, marker->native);
        }
        sl_release(device->allocator, marker, sizeof *marker);
    }
    for (unsigned i = device->stream_count; i-- > 0;) {
        sl_status_release(atomic_exchange(&device->streams[i].unreported, SL_OK));
        if (callable) {
            backend->stream_destroy(backend->context, device->streams[i].native);
        }
    }
    if (callable && backend->close) {
        backend->close(backend->context);
    }
}

void sl_device_after_fork(sl_device *device) {
    sl_worker_init(&device->worker, device->worker.name);
    sl_mutex_init(&device->lock);
    device->free_markers = NULL; /* another thread may have been changing the list */
    if (!device->pool) {
        atomic_store(&device->lost, "was inherited over a fork, and works only in the parent");
    }
}

sl_status sl_device_check(sl_device *device) {
    const char *reason = atomic_load(&device->lost);
    return reason ? sl_fail(SL_CODE_STATE, "device \"%s\" %s", device->name, reason) : SL_OK;
}

void sl_device_post(sl_device *device, sl_task *task) {
    if (device->pool) {
        sl_pool_submit(device->pool, task);
    } else {
        sl_worker_post(&device->worker, task);
    }
}

sl_status sl_device_allocate(sl_device *device, size_t bytes, void **address) {
    SL_TRY(sl_device_check(device));
    return sl_status_within(device->backend.allocate(device->backend.context, bytes, address),
                            "device \"%s\"", device->name);
}

void sl_device_free(sl_device *device, void *address) {
    if (!atomic_load(&device->lost)) {
        device->backend.free(device->backend.context, address);
    }
}
