/* Creating a Runtime from its options and the environment, and its statistics. */
#include "runtime/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "base/os/machine.h"
#include "base/size.h"
#include "runtime/budget.h"
#include "runtime/model/lineup.h"
#include "runtime/run/run.h"

enum {
    DEFAULT_MAX_WAITING = 1024
};

#define QUOTED(token) #token
#define TEXT(macro) QUOTED(macro)

const char *sl_version(void) {
    return TEXT(SL_VERSION_MAJOR) "." TEXT(SL_VERSION_MINOR) "." TEXT(SL_VERSION_PATCH);
}

static sl_status read_environment(sl_runtime_options *options) {
    const char *memory = sl_os_variable("SLUICE_MEMORY");
    if (!options->memory && memory) {
        SL_TRY(sl_status_within(sl_size_parse(memory, &options->memory), "SLUICE_MEMORY"));
    }
    const char *device_memory = sl_os_variable("SLUICE_DEVICE_MEMORY");
    if (!options->device_memory && device_memory) {
        SL_TRY(sl_status_within(sl_size_parse(device_memory, &options->device_memory),
                                "SLUICE_DEVICE_MEMORY"));
    }
    const char *threads = sl_os_variable("SLUICE_THREADS");
    if (!options->threads && threads) {
        char *end = NULL;
        long count = strtol(threads, &end, 10);
        if (end == threads || end[strspn(end, " \t\r\n")] || count < 0 || count > SL_MAX_THREADS) {
            return sl_fail(SL_CODE_ARGUMENT, "SLUICE_THREADS is \"%s\"; it must be from 1 to %d",
                           threads, SL_MAX_THREADS);
        }
        options->threads = (unsigned)count;
    }
    const char *direct = sl_os_variable("SLUICE_DIRECT_IO");
    if (direct && strcmp(direct, "0") != 0 && strcmp(direct, "1") != 0) {
        return sl_fail(SL_CODE_ARGUMENT, "SLUICE_DIRECT_IO is \"%s\"; it must be 0 or 1", direct);
    }
    options->direct_io |= direct && direct[0] == '1';
    options->spill = options->spill ? options->spill : sl_os_variable("SLUICE_SPILL");
    options->device = options->device ? options->device : sl_os_variable("SLUICE_DEVICE");
    return SL_OK;
}

static sl_status settle_options(const sl_runtime_options *given, sl_runtime_options *options) {
    SL_TRY(sl_options_read(options, sizeof *options, given));
    SL_TRY(read_environment(options));
    if (options->threads > SL_MAX_THREADS) {
        return sl_fail(SL_CODE_ARGUMENT, "%u threads were asked for; the limit is %d",
                       options->threads, SL_MAX_THREADS);
    }
    if (!(options->ageing >= 0 && options->ageing <= 1e9)) {
        return sl_fail(SL_CODE_ARGUMENT, "`ageing` must be from 0 to 1e9 seconds");
    }
    if (!options->threads) {
        options->threads = (unsigned)sl_min(sl_os_usable_cpus(), SL_MAX_THREADS);
    }
    return SL_OK;
}

static void init(sl_runtime *runtime, const sl_runtime_options *options) {
    sl_reader_init(&runtime->reader, options->direct_io, sl_os_memory_room(""));
    sl_budget_init(runtime, options->memory ? options->memory : SIZE_MAX);
    sl_pool_init(&runtime->pool, options->threads);
    sl_releaser_init(&runtime->releaser, &runtime->heap.lasting);
    sl_worker_init(&runtime->callbacks, "sluice-callback");
    runtime->max_active = options->max_active ? options->max_active : 2 * options->threads;
    runtime->max_waiting = options->max_waiting ? options->max_waiting : DEFAULT_MAX_WAITING;
    runtime->ageing = (int64_t)((options->ageing > 0 ? options->ageing : 1) * 1e9);
    runtime->device_memory = options->device_memory ? options->device_memory : SIZE_MAX;

    sl_device_open_cpu(&runtime->cpu.place.device, &runtime->pool, runtime->kernels->name);
    runtime->cpu.place.ledger = &runtime->heap.ledger;
    sl_queue_init(&runtime->cpu.queue, runtime, &runtime->cpu.place.device.worker);
    runtime->places[0] = &runtime->cpu.place;
    atomic_init(&runtime->place_count, 1);
    atomic_init(&runtime->handles, 1);
    sl_mutex_init(&runtime->lock);
    sl_condition_init(&runtime->changed);
    sl_link_init(&runtime->models);
    sl_link_init(&runtime->compiled);
    sl_link_init(&runtime->channels);
}

static sl_status open_default_devices(sl_runtime *runtime, const char *lineup) {
    if (!lineup || !lineup[0] || strcmp(lineup, "cpu") == 0) {
        return SL_OK;
    }
    char *copy = NULL;
    SL_TRY(sl_allocate(&runtime->heap.lasting, strlen(lineup) + 1, (void *)&copy));
    runtime->lineup = memcpy(copy, lineup, strlen(lineup) + 1);
    sl_status status = sl_lineup_open(runtime, lineup, &runtime->default_device);
    if (sl_status_code(status) != SL_CODE_ARGUMENT) {
        return status;
    }
    /* The caller has had no chance to add a device, so the name is one that this build lacks. */
    sl_status absence = sl_fail(SL_CODE_UNSUPPORTED, "%s", sl_status_message(status));
    sl_status_release(status);
    return absence;
}

sl_status sl_runtime_create(const sl_runtime_options *given, sl_runtime **runtime) {
    if (!runtime) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no place for the Runtime");
    }
    sl_runtime_options options;
    const sl_kernels *kernels = NULL;
    SL_TRY(settle_options(given, &options));
    SL_TRY(sl_kernels_select(&kernels));
    sl_runtime *made = NULL;
    SL_TRY(sl_allocate_zeroed(sl_system_allocator(), sizeof *made, &made));
    made->kernels = kernels;
    init(made, &options);

    sl_status status = sl_spill_init(&made->spill, options.spill, options.direct_io);
    status = status ? status : sl_budget_open(made, options.reserved);
    if (!status) {
        status = sl_runtime_register(made);
    }
    if (status) {
        sl_runtime_free(made);
        return status;
    }
    status = open_default_devices(made, options.device);
    if (status) {
        sl_runtime_release(made);
        return status;
    }
    *runtime = made;
    return SL_OK;
}

void sl_runtime_free(sl_runtime *runtime) {
    for (sl_extension *each = atomic_load(&runtime->extensions); each;) {
        sl_extension *older = each->older;
        sl_arena_clear(&each->arena);
        each = older;
    }
    for (size_t i = 1; i < atomic_load(&runtime->place_count); i++) {
        sl_release(&runtime->heap.lasting, sl_station_at(runtime, i), sizeof(sl_station));
    }
    if (runtime->lineup) {
        sl_release(&runtime->heap.lasting, (void *)runtime->lineup, strlen(runtime->lineup) + 1);
    }
    sl_heap_trim(&runtime->heap);
    sl_spill_destroy(&runtime->spill);
    sl_release(sl_system_allocator(), runtime, sizeof *runtime);
}

bool sl_runtime_needs_this_thread(sl_runtime *runtime) {
    const sl_worker *worker = sl_worker_current();
    /* An allocation may wait for the releaser, and so any run may. */
    bool needed =
        sl_pool_is_computing() || sl_run_is_blocking_here() || worker == &runtime->releaser.worker;
    for (size_t i = 0; i < atomic_load(&runtime->place_count); i++) {
        needed = needed || worker == &runtime->places[i]->device.worker;
    }
    return needed;
}

sl_status sl_runtime_check_may_block(sl_runtime *runtime) {
    return sl_runtime_needs_this_thread(runtime)
               ? sl_fail(SL_CODE_STATE, "waiting inside a run, a device or a deleter could "
                                        "deadlock; submit with a callback instead")
               : SL_OK;
}

void sl_runtime_stats(sl_runtime *runtime, sl_stats *stats) {
    size_t kept = 0;
    sl_balance balance = sl_heap_balance(&runtime->heap, &kept);
    size_t used = balance.used - kept;
    bool limited = runtime->heap.limited;
    sl_stats all = {.size = stats->size,
                    .memory_limit = limited ? balance.limit : 0,
                    .memory_used = used,
                    .memory_kept = kept,
                    .memory_peak = balance.peak,
                    .memory_available = limited ? balance.limit - used : SIZE_MAX,
                    .weights_resident = sl_runtime_resident_bytes(runtime),
                    .bytes_read = atomic_load(&runtime->bytes_read),
                    .bytes_spilled = atomic_load(&runtime->spill.bytes_written),
                    .plans = atomic_load(&runtime->plans),
                    .swapped_out = atomic_load(&runtime->evictions.swapped_out),
                    .swapped_in = atomic_load(&runtime->evictions.swapped_in),
                    .dropped = atomic_load(&runtime->evictions.dropped),
                    .recomputed = atomic_load(&runtime->evictions.recomputed),
                    .threads = runtime->pool.threads};
    sl_lock(&runtime->lock);
    all.runs = runtime->runs_ended;
    all.evictions = runtime->weight_evictions;
    for (size_t i = 0; i < atomic_load(&runtime->place_count); i++) {
        all.runs_active += (unsigned)sl_station_at(runtime, i)->queue.active_count;
        all.runs_waiting += (unsigned)sl_station_at(runtime, i)->queue.waiting_count;
    }
    sl_unlock(&runtime->lock);
    memcpy(stats, &all, sl_size_min(stats->size, sizeof all));
}
