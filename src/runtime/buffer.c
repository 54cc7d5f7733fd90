/* Buffers on devices and on the host, copies between them, and what each device's ledger says. */
#include "sluice/buffer.h"

#include "base/options.h"
#include "runtime/queue/turn.h"

struct sl_buffer {
    sl_held held;
    sl_runtime *runtime;
    size_t device;
    void *address;
    size_t bytes;
    unsigned generation;
    bool wrapped;
    void (*deleter)(void *context);
    void *context;
};

static sl_status find_place(sl_runtime *runtime, size_t device, sl_place **place) {
    if (device >= sl_runtime_device_count(runtime)) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no device %zu", device);
    }
    *place = runtime->places[device];
    return SL_OK;
}

static sl_status find_stream(sl_runtime *runtime, size_t device, unsigned index,
                             sl_stream **stream) {
    sl_place *place = NULL;
    SL_TRY(find_place(runtime, device, &place));
    if (index >= place->device.stream_count) {
        return sl_fail(SL_CODE_ARGUMENT, "device \"%s\" has no stream %u", place->device.name,
                       index);
    }
    *stream = &place->device.streams[index];
    return SL_OK;
}

sl_status sl_runtime_device_memory(sl_runtime *runtime, size_t device, sl_memory_info *info) {
    SL_REQUIRE(runtime);
    SL_REQUIRE(info);
    sl_place *place = NULL;
    SL_TRY(find_place(runtime, device, &place));
    sl_balance balance = sl_ledger_balance(place->ledger);
    size_t installed = place->device.info.memory;
    size_t total = balance.limit == SIZE_MAX && installed ? installed : balance.limit;
    *info = (sl_memory_info){.total = total,
                             .used = balance.used,
                             .releasing = balance.releasing,
                             .available = total - sl_size_min(balance.used, total),
                             .peak = balance.peak};
    return SL_OK;
}

static void dispose(sl_held *held) {
    sl_buffer *buffer = SL_CONTAINER_OF(held, sl_buffer, held);
    sl_runtime *runtime = buffer->runtime;
    if (buffer->deleter) {
        buffer->deleter(buffer->context);
    } else if (!buffer->wrapped && buffer->device == 0) {
        sl_heap_free_uncharged(buffer->address, buffer->bytes);
    } else if (!buffer->wrapped) {
        sl_device_free(&runtime->places[buffer->device]->device, buffer->address);
    }
    sl_release(&runtime->heap.lasting, buffer, sizeof *buffer);
}

static sl_status obtain(sl_buffer *buffer, sl_place *place) {
    if (buffer->wrapped) {
        return sl_device_check(&place->device);
    }
    return buffer->device == 0 ? sl_turn_allocate(buffer->runtime, buffer->bytes, &buffer->address)
                               : sl_place_allocate(place, buffer->bytes, &buffer->address);
}

static sl_status create(sl_buffer wanted, sl_buffer **buffer) {
    sl_runtime *runtime = wanted.runtime;
    sl_place *place = NULL;
    sl_buffer *made = NULL;
    SL_TRY(find_place(runtime, wanted.device, &place));
    SL_TRY(sl_allocate(&runtime->heap.lasting, sizeof *made, &made));
    *made = wanted;
    made->generation = atomic_load(&runtime->generation);
    size_t cost = made->device == 0 ? sl_heap_cost(made->bytes) : made->bytes;
    sl_status status = sl_held_init(&made->held, &runtime->releaser, place->ledger,
                                    made->wrapped ? 0 : cost, dispose);
    status = status ? status : obtain(made, place);
    if (status) {
        sl_release(&runtime->heap.lasting, made, sizeof *made);
        return status;
    }
    sl_runtime_hold(runtime);
    *buffer = made;
    return SL_OK;
}

sl_status sl_buffer_allocate(sl_runtime *runtime, size_t device, size_t bytes, sl_buffer **buffer) {
    SL_REQUIRE(runtime);
    SL_REQUIRE(buffer);
    return create((sl_buffer){.runtime = runtime, .device = device, .bytes = bytes}, buffer);
}

sl_status sl_buffer_wrap(sl_runtime *runtime, size_t device, void *address, size_t bytes,
                         void (*deleter)(void *), void *context, sl_buffer **buffer) {
    SL_REQUIRE(runtime);
    SL_REQUIRE(buffer);
    return create((sl_buffer){.runtime = runtime,
                              .device = device,
                              .address = address,
                              .bytes = bytes,
                              .wrapped = true,
                              .deleter = deleter,
                              .context = context},
                  buffer);
}

void *sl_buffer_address(const sl_buffer *buffer) {
    return buffer->address;
}

sl_status sl_buffer_copy(sl_buffer *to, sl_buffer *from, unsigned index) {
    SL_REQUIRE(to);
    SL_REQUIRE(from);
    size_t device = to->device ? to->device : from->device;
    if (to->runtime != from->runtime || device == 0 || (from->device && from->device != device)) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "a copy goes between the host and a device, or within one device");
    }
    if (from->bytes > to->bytes) {
        return sl_fail(SL_CODE_ARGUMENT, "%zu bytes cannot be copied into %zu", from->bytes,
                       to->bytes);
    }
    sl_stream *stream = NULL;
    SL_TRY(find_stream(to->runtime, device, index, &stream));
    SL_TRY(sl_held_use(&to->held, stream));
    SL_TRY(sl_held_use(&from->held, stream));
    sl_direction inward = from->device ? SL_DEVICE_TO_DEVICE : SL_HOST_TO_DEVICE;
    return sl_stream_copy(stream, to->device ? inward : SL_DEVICE_TO_HOST, to->address,
                          from->address, from->bytes);
}

void sl_buffer_release(sl_buffer *buffer) {
    if (!buffer) {
        return;
    }
    sl_runtime *runtime = buffer->runtime;
    bool is_parents =
        buffer->device != 0 && buffer->generation != atomic_load(&runtime->generation);
    bool is_in_heap = buffer->device == 0 && !buffer->wrapped;
    size_t bytes = buffer->bytes;
    if (!is_parents) {
        sl_held_release(&buffer->held);
    }
    if (is_in_heap) {
        sl_heap_disown(&runtime->heap, bytes);
    }
    sl_runtime_drop(runtime);
}

typedef struct stream_waiter {
    sl_task task;
    sl_runtime *runtime;
    bool reached; /* under the Runtime's lock */
} stream_waiter;

static void wake_sync(sl_task *task, unsigned seat) {
    (void)seat;
    stream_waiter *waiter = SL_CONTAINER_OF(task, stream_waiter, task);
    sl_runtime *runtime = waiter->runtime;
    sl_lock(&runtime->lock);
    waiter->reached = true;
    sl_wake_all(&runtime->changed);
    sl_unlock(&runtime->lock);
}

sl_status sl_runtime_sync_stream(sl_runtime *runtime, size_t device, unsigned index) {
    SL_REQUIRE(runtime);
    sl_stream *stream = NULL;
    sl_marker *marker = NULL;
    SL_TRY(sl_runtime_check_may_block(runtime));
    SL_TRY(find_stream(runtime, device, index, &stream));
    SL_TRY(sl_marker_take(stream, &marker));
    stream_waiter waiter = {.task.run = wake_sync, .runtime = runtime};
    sl_marker_place(marker, &waiter.task);
    sl_lock(&runtime->lock);
    while (!waiter.reached) {
        sl_wait(&runtime->changed, &runtime->lock, SL_NEVER);
    }
    sl_unlock(&runtime->lock);
    sl_marker_leave_error(marker);
    sl_marker_return(marker);
    return sl_status_within(atomic_exchange(&stream->unreported, SL_OK), "device \"%s\"",
                            stream->device->name);
}
