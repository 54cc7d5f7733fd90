/* The lagging device's life, its memory, and what tests may ask of it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/lagging_state.h"

#define FIRST_ADDRESS ((uintptr_t)1 << 54) /* far above anything that the host maps */
#define POISON 0xff                        /* a NaN in every floating-point type */

enum {
    ADDRESS_GAP = 4096 /* so that running off one block does not land in the next */
};

void *lagging_must(void *pointer) {
    if (!pointer) {
        abort();
    }
    return pointer;
}

void lagging_misuse(lagging *device, const char *what) {
    (void)fprintf(stderr, "device \"%s\" was misused: %s\n", device->options.name, what);
    device->counts.misuses++;
}

sl_status lagging_strike(lagging *device, lagging_fault fault) {
    bool strikes = device->faults[fault] == 1;
    device->faults[fault] -= device->faults[fault] > 0;
    return strikes ? sl_status_create(SL_CODE_DEVICE, "injected fault") : SL_OK;
}

void *lagging_resolve(lagging *device, const void *address, size_t bytes) {
    uintptr_t start = (uintptr_t)address;
    pthread_mutex_lock(&device->lock);
    const lagging_block *block = device->blocks;
    while (block && (start < block->address || start + bytes > block->address + block->bytes)) {
        block = block->next;
    }
    void *memory = block ? block->memory + (start - block->address) : NULL;
    if (!block) {
        lagging_misuse(device, "a stream touched memory that is not allocated");
    }
    pthread_mutex_unlock(&device->lock);
    return memory;
}

static void *add_block(lagging *device, size_t bytes) {
    lagging_block *block = lagging_must(malloc(sizeof *block));
    *block = (lagging_block){.next = device->blocks,
                             .address = device->next_address,
                             .bytes = bytes,
                             .memory = memset(lagging_must(malloc(bytes + 1)), POISON, bytes)};
    device->blocks = block;
    device->next_address += (bytes / ADDRESS_GAP + 2) * ADDRESS_GAP;
    device->counts.allocations++;
    device->counts.bytes += bytes;
    return (void *)block->address; // NOLINT(performance-no-int-to-ptr)
}

static void remove_block(lagging *device, lagging_block **place) {
    lagging_block *block = *place;
    *place = block->next;
    device->counts.allocations--;
    device->counts.bytes -= block->bytes;
    memset(block->memory, POISON, block->bytes);
    __asm__ volatile("" : : "r"(block->memory) : "memory"); /* or the poison is a dead store */
    free(block->memory);
    free(block);
}

static sl_status allocate(void *context, size_t bytes, void **address) {
    lagging *device = context;
    size_t limit = device->options.memory;
    pthread_mutex_lock(&device->lock);
    sl_status status = lagging_strike(device, LAGGING_FAULT_ALLOCATE);
    if (!status && limit && bytes > limit - device->counts.bytes) {
        status = sl_status_create(SL_CODE_DEVICE, "out of device memory");
    }
    if (!status) {
        *address = add_block(device, bytes);
    }
    pthread_mutex_unlock(&device->lock);
    return status;
}

static void release(void *context, void *address) {
    lagging *device = context;
    pthread_mutex_lock(&device->lock);
    lagging_block **place = &device->blocks;
    while (*place && (*place)->address != (uintptr_t)address) {
        place = &(*place)->next;
    }
    if (*place) {
        remove_block(device, place);
    } else {
        lagging_misuse(device, "memory that is not allocated was freed");
    }
    pthread_cond_broadcast(&device->changed);
    pthread_mutex_unlock(&device->lock);
}

static void set_open(lagging *device, bool open) {
    pthread_mutex_lock(&device->lock);
    if (device->counts.open == open || device->counts.streams > 0) {
        lagging_misuse(device, "it was opened or closed out of turn");
    }
    device->counts.open = open;
    pthread_mutex_unlock(&device->lock);
}

static sl_status open_device(void *context, sl_device_info *info) {
    lagging *device = context;
    info->description = "a device that lags";
    info->memory = device->options.memory;
    set_open(device, true);
    return SL_OK;
}

static void close_device(void *context) {
    set_open(context, false);
}

static const char *const test_operators[] = {"Copy", "Refuse", "Break", NULL};

static bool supports(void *context, const char *domain, const char *name, int opset) {
    static const char *const standard[] = {"Add", "Mul", "Relu", "Neg", "Identity", NULL};
    (void)context;
    (void)opset;
    if (domain[0] && strcmp(domain, "test") != 0) {
        return false;
    }
    const char *const *each = domain[0] ? test_operators : standard;
    while (*each && strcmp(*each, name) != 0) {
        each++;
    }
    return *each != NULL;
}

sl_status lagging_add_operators(sl_runtime *runtime) {
    sl_status status = SL_OK;
    for (const char *const *each = test_operators; !status && *each; each++) {
        sl_operator definition = {.size = sizeof definition, .name = *each, .domain = "test"};
        status = sl_runtime_add_operator(runtime, &definition);
    }
    return status;
}

lagging *lagging_create(lagging_options options) {
    lagging *device = lagging_must(calloc(1, sizeof *device));
    device->options = options;
    device->options.name = options.name ? options.name : "lag";
    device->next_address = FIRST_ADDRESS;
    pthread_mutex_init(&device->lock, NULL);
    pthread_cond_init(&device->changed, NULL);
    for (unsigned i = 0; i < SL_MAX_STREAMS; i++) {
        device->streams[i].device = device;
        device->streams[i].random = options.jitter * SL_MAX_STREAMS + i;
        pthread_cond_init(&device->streams[i].stirred, NULL);
    }
    return device;
}

sl_device_interface lagging_interface(lagging *device) {
    sl_device_interface interface = {.size = sizeof interface,
                                     .name = device->options.name,
                                     .context = device,
                                     .streams = device->options.streams,
                                     .open = open_device,
                                     .close = close_device,
                                     .allocate = allocate,
                                     .free = release,
                                     .supports = supports};
    lagging_offer_streams(device, &interface);
    return interface;
}

lagging *lagging_add(sl_runtime *runtime, lagging_options options, size_t *index) {
    lagging *device = lagging_create(options);
    sl_device_interface interface = lagging_interface(device);
    sl_status status = sl_runtime_add_device(runtime, &interface, index);
    if (status) {
        (void)fprintf(stderr, "%s\n", sl_status_message(status));
        abort();
    }
    return device;
}

size_t lagging_destroy(lagging *device) {
    lagging_counts left = lagging_count(device);
    for (unsigned i = 0; i < SL_MAX_STREAMS; i++) {
        if (device->streams[i].alive) {
            lagging_stop_stream(&device->streams[i]);
        }
    }
    while (device->blocks) {
        remove_block(device, &device->blocks);
    }
    while (device->events) {
        lagging_event *event = device->events;
        device->events = event->older;
        free(event);
    }
    free(device->log);
    free(device);
    return left.misuses + left.allocations + left.events + left.streams;
}

void lagging_inject(lagging *device, lagging_fault fault, size_t nth) {
    pthread_mutex_lock(&device->lock);
    device->faults[fault] = nth;
    pthread_mutex_unlock(&device->lock);
}

lagging_counts lagging_count(lagging *device) {
    pthread_mutex_lock(&device->lock);
    lagging_counts counts = device->counts;
    pthread_mutex_unlock(&device->lock);
    return counts;
}

static void await_between(lagging *device, const size_t *count, size_t least, size_t most) {
    pthread_mutex_lock(&device->lock);
    while (*count < least || *count > most) {
        wait_or_abort(&device->changed, &device->lock, device->options.name);
    }
    pthread_mutex_unlock(&device->lock);
}

void lagging_await_queued(lagging *device, lagging_work work, size_t count) {
    await_between(device, &device->counts.queued[work], count, SIZE_MAX);
}

void lagging_await_done(lagging *device, lagging_work work, size_t count) {
    await_between(device, &device->counts.done[work], count, SIZE_MAX);
}

void lagging_await_allocations(lagging *device, size_t count) {
    await_between(device, &device->counts.allocations, 0, count);
}

bool lagging_log(lagging *device, size_t index, lagging_entry *entry) {
    pthread_mutex_lock(&device->lock);
    bool exists = index < device->log_count;
    if (exists) {
        *entry = device->log[index];
    }
    pthread_mutex_unlock(&device->lock);
    return exists;
}

bool lagging_find(lagging *device, const char *node, lagging_entry *entry) {
    bool found = false;
    lagging_entry each;
    for (size_t i = 0; lagging_log(device, i, &each); i++) {
        if (each.work == LAGGING_LAUNCH && strcmp(each.node, node) == 0) {
            *entry = each;
            found = true;
        }
    }
    return found;
}
