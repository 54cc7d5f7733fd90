/* Releases buffers that a copy has yet to read, on a toy device whose stream moves only when told.
 *
 *     cc releaser.c $(pkg-config --cflags --libs sluice) -o releaser && ./releaser
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <sluice/sluice.h>

/* A copy, or a notice. */
typedef struct work {
    void *to;
    const void *from;
    size_t bytes;
    void (*reached)(void *argument, sl_status status);
    void *argument;
} work;

/* Only the main thread queues work here. A real stream needs a lock. */
static work queued[8];
static size_t queued_count;

static sl_status enqueue(work item) {
    if (queued_count == sizeof queued / sizeof queued[0]) {
        return sl_status_create(SL_CODE_DEVICE, "the stream is full");
    }
    queued[queued_count++] = item;
    return SL_OK;
}

static void catch_up(void) {
    for (work *each = queued; each < queued + queued_count; each++) {
        if (each->reached) {
            each->reached(each->argument, SL_OK);
        } else {
            memcpy(each->to, each->from, each->bytes);
            printf("the stream copied \"%s\"\n", (const char *)each->to);
        }
    }
    queued_count = 0;
}

static sl_status toy_allocate(void *context, size_t bytes, void **address) {
    (void)context;
    *address = malloc(bytes);
    return *address ? SL_OK : sl_status_create(SL_CODE_DEVICE, "out of memory");
}

static void toy_free(void *context, void *address) {
    (void)context;
    free(address);
}

static sl_status toy_stream_create(void *context, void **stream) {
    *stream = context;
    return SL_OK;
}

static void toy_stream_destroy(void *context, void *stream) {
    (void)context, (void)stream;
}

static sl_status toy_copy(void *context, void *stream, sl_direction direction, void *to,
                          const void *from, size_t bytes) {
    (void)context, (void)stream, (void)direction;
    return enqueue((work){.to = to, .from = from, .bytes = bytes});
}

static sl_status toy_notify(void *context, void *stream, void (*reached)(void *, sl_status),
                            void *argument) {
    (void)context, (void)stream;
    return enqueue((work){.reached = reached, .argument = argument});
}

static bool toy_supports(void *context, const char *domain, const char *name, int opset) {
    (void)context, (void)domain, (void)name, (void)opset;
    return false;
}

static sl_status toy_launch(void *context, void *stream, const sl_operation *operation,
                            void *const *addresses) {
    (void)context, (void)stream, (void)operation, (void)addresses;
    return sl_status_create(SL_CODE_UNSUPPORTED, "this device only copies");
}

static const sl_device_interface toy = {
    .size = sizeof toy,
    .name = "toy",
    .streams = 1,
    .allocate = toy_allocate,
    .free = toy_free,
    .stream_create = toy_stream_create,
    .stream_destroy = toy_stream_destroy,
    .copy = toy_copy,
    .notify = toy_notify,
    .supports = toy_supports,
    .launch = toy_launch,
};

static void check(sl_status status) {
    if (status) {
        (void)fprintf(stderr, "%s\n", sl_status_message(status));
        exit(1);
    }
}

/* On the releaser's thread. */
static void wipe(void *text) {
    memset(text, 0, strlen(text));
    printf("the deleter ran\n");
}

static void show_memory(sl_runtime *runtime, size_t device) {
    sl_memory_info info;
    check(sl_runtime_device_memory(runtime, device, &info));
    printf("%zu bytes used, %zu releasing\n", info.used, info.releasing);
}

int main(void) {
    char text[16] = "still here";
    sl_runtime *runtime = NULL;
    sl_buffer *on_host = NULL;
    sl_buffer *on_device = NULL;
    size_t device = 0;
    check(sl_runtime_create(NULL, &runtime));
    check(sl_runtime_add_device(runtime, &toy, &device));
    check(sl_buffer_wrap(runtime, 0, text, sizeof text, wipe, text, &on_host));
    check(sl_buffer_allocate(runtime, device, sizeof text, &on_device));

    check(sl_buffer_copy(on_device, on_host, 0));
    sl_buffer_release(on_host); /* both return at once, and free nothing yet */
    sl_buffer_release(on_device);
    show_memory(runtime, device);

    catch_up();
    check(sl_runtime_stop(runtime, SL_STOP_DRAIN, NULL, NULL)); /* waits for the releases */
    show_memory(runtime, device);
    sl_runtime_release(runtime);
    return 0;
}
