/* The driver. All streams share one queue, which is an order that any of their waits allows. */
#include <elf.h>
#include <pthread.h>
#include <string.h>

#include "mock.h"

#define DEVICE_BIT (1ULL << 62)

typedef struct work {
    struct work *next;
    void (*run)(const void *data); /* NULL for a callback */
    _Alignas(16) char data[256];
} work;

typedef struct works {
    work *first, *last;
} works;

struct CUstream_st {
    works *capture; /* or NULL; a graph is such a list too */
    pthread_t capturer;
};

typedef struct callback {
    CUstreamCallback function;
    CUstream stream;
    void *argument;
} callback;

typedef struct function_state {
    char name[48];
    long calls;
    unsigned result;
} function_state;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static function_state functions[128];
static works queue;
static CUresult loss;
static void *pinned[16];
static size_t pinned_count;

static _Thread_local int contexts;
static _Thread_local bool is_in_callback, is_capturing;

static function_state *state_of(const char *function) {
    function_state *each = functions;
    while (each->name[0] && strcmp(each->name, function) != 0) {
        each++;
    }
    (void)snprintf(each->name, sizeof each->name, "%s", function);
    return each;
}

void mock_fail(const char *function, unsigned result) {
    pthread_mutex_lock(&lock);
    state_of(function)->result = result;
    pthread_mutex_unlock(&lock);
}

long mock_count(const char *function) {
    pthread_mutex_lock(&lock);
    long calls = state_of(function)->calls;
    pthread_mutex_unlock(&lock);
    return calls;
}

unsigned mock_enter(const char *function, bool needs_context) {
    REQUIRE(!is_in_callback);
    REQUIRE(!needs_context || contexts > 0);
    pthread_mutex_lock(&lock);
    function_state *state = state_of(function);
    state->calls++;
    unsigned result = needs_context && loss ? loss : state->result;
    pthread_mutex_unlock(&lock);
    return result;
}

static void append(works *list, const work *item) {
    work *copy = malloc(sizeof *copy);
    REQUIRE(copy);
    *copy = *item;
    copy->next = NULL;
    *(list->first ? &list->last->next : &list->first) = copy;
    list->last = copy;
}

static void *serve(void *unused) {
    is_in_callback = true;
    for (pthread_mutex_lock(&lock);; pthread_cond_broadcast(&changed)) {
        while (!queue.first) {
            pthread_cond_wait(&changed, &lock);
        }
        work *item = queue.first;
        CUresult result = loss = (CUresult)state_of("work")->result;
        pthread_mutex_unlock(&lock);
        const callback *call = (const void *)item->data;
        if (!item->run) {
            call->function(call->stream, result, call->argument);
        } else if (!result) {
            item->run(item->data);
        }
        pthread_mutex_lock(&lock);
        queue.first = item->next;
        free(item);
    }
    return unused;
}

void mock_queue(CUstream stream, void (*run)(const void *), const void *data, size_t bytes) {
    work item = {.run = run};
    REQUIRE(stream && bytes <= sizeof item.data);
    REQUIRE(!stream->capture || (run && pthread_equal(stream->capturer, pthread_self())));
    memcpy(item.data, data, bytes);
    pthread_mutex_lock(&lock);
    append(stream->capture ? stream->capture : &queue, &item);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static void start(void) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, serve, NULL) == 0);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, performance-no-int-to-ptr)

CUresult cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    REQUIRE(flags == 0);
    pthread_once(&once, start);
    return mock_enter(__func__, false);
}

/* NVRTC asks, in order to reach the driver's cache of kernels. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    *table = NULL;
    return id ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
    (void)snprintf(name, (size_t)capacity, "mock %d", device);
    return CUDA_SUCCESS;
}

/* Its compute capability is 8.0, or has the major number in MOCK_CUDA_MAJOR. */
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    const char *given = getenv("MOCK_CUDA_MAJOR");
    int major = given ? (int)strtol(given, NULL, 10) : 8;
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? major : 0;
    return device == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = (CUcontext)&functions[device];
    return mock_enter(__func__, false);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(context && contexts == 0); /* more would mean that a pop was missed */
    unsigned result = mock_enter(__func__, false);
    contexts += !result;
    return result;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(contexts-- > 0);
    *context = NULL;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
    ENTER();
    *available = *total = (size_t)4 << 30;
    return CUDA_SUCCESS;
}

void *mock_memory(const void *address) {
    REQUIRE((uintptr_t)address & DEVICE_BIT);
    return (void *)((uintptr_t)address ^ DEVICE_BIT);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    ENTER();
    REQUIRE(bytes > 0 && !is_capturing);
    *address = (uintptr_t)calloc(bytes, 1) | DEVICE_BIT;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    ENTER();
    free(mock_memory((void *)address));
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    ENTER();
    pthread_mutex_lock(&lock);
    REQUIRE(!flags && pinned_count < sizeof pinned / sizeof *pinned);
    *address = pinned[pinned_count++] = malloc(bytes);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

static bool is_pinned(const void *address) {
    bool is = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < pinned_count; i++) {
        is = is || pinned[i] == address;
    }
    pthread_mutex_unlock(&lock);
    return is;
}

typedef struct move {
    void *to;
    const void *from;
    size_t bytes;
} move;

static void copy(const void *data) {
    const move *self = data;
    if (self->bytes) {
        memcpy(self->to, self->from, self->bytes);
    }
}

static CUresult queue_copy(CUstream stream, move wanted) {
    mock_queue(stream, copy, &wanted, sizeof wanted);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    ENTER();
    REQUIRE(is_pinned(from));
    return queue_copy(stream, (move){mock_memory((void *)to), from, bytes});
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER();
    REQUIRE(is_pinned(to));
    return queue_copy(stream, (move){to, mock_memory((void *)from), bytes});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER();
    return queue_copy(stream, (move){mock_memory((void *)to), mock_memory((void *)from), bytes});
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER();
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    *stream = calloc(1, sizeof **stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    ENTER();
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER();
    REQUIRE(!stream->capture);
    pthread_mutex_lock(&lock);
    while (queue.first) {
        pthread_cond_wait(&changed, &lock);
    }
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback function, void *argument,
                             unsigned flags) {
    ENTER();
    REQUIRE(flags == 0);
    mock_queue(stream, NULL, &(callback){function, stream, argument}, sizeof(callback));
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER();
    REQUIRE(flags == CU_EVENT_DISABLE_TIMING);
    *event = malloc(1);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER();
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER();
    REQUIRE(event && !stream->capture);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER();
    REQUIRE(event && !stream->capture && flags == 0);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER();
    bool is_machine_code = memcmp(image, ELFMAG, SELFMAG) == 0;
    REQUIRE(is_machine_code || strstr(image, ".entry run("));
    (void)mock_enter(is_machine_code ? "cubin" : "ptx", false);
    *module = (CUmodule)functions;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    return module ? mock_enter(__func__, true) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER();
    *function = (CUfunction)module;
    return strcmp(name, "run") == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    ENTER();
    REQUIRE(function && grid_x > 0 && grid_y * grid_z == 1 && block_x * block_y * block_z <= 1024);
    REQUIRE(!shared_bytes && !extra && mock_memory(*(void **)parameters[0]));
    return queue_copy(stream, (move){0});
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER();
    REQUIRE(!stream->capture && mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    *stream = (struct CUstream_st){calloc(1, sizeof(works)), pthread_self()};
    is_capturing = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    REQUIRE(stream->capture && pthread_equal(stream->capturer, pthread_self()));
    unsigned result = mock_enter(__func__, true);
    *graph = result ? NULL : (CUgraph)stream->capture;
    stream->capture = NULL;
    is_capturing = false;
    return result;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *runnable, CUgraph graph,
                                     unsigned long long flags) {
    ENTER();
    works *made = calloc(1, sizeof *made);
    REQUIRE(made && flags == 0);
    for (const work *each = ((const works *)graph)->first; each; each = each->next) {
        append(made, each);
    }
    *runnable = (CUgraphExec)made;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec runnable, CUstream stream) {
    ENTER();
    for (const work *each = ((const works *)runnable)->first; each; each = each->next) {
        mock_queue(stream, each->run, each->data, sizeof each->data);
    }
    return CUDA_SUCCESS;
}

static CUresult destroy(works *list) {
    for (work *each; (each = list->first); free(each)) {
        list->first = each->next;
    }
    free(list);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER();
    return destroy((works *)graph);
}

CUresult cuGraphExecDestroy(CUgraphExec runnable) {
    ENTER();
    return destroy((works *)runnable);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, performance-no-int-to-ptr)
