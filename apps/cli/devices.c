/* sluice devices: where models can run. */
#include "common/allowance.h"
#include "common/json_writer.h"
#include "common/progress.h"
#include "common/text.h"
#include "options.h"

enum {
    MOST_BACKENDS = 8
};

/* For each back end, SL_OK or why some device of it is missing. */
typedef struct absences {
    sl_status reasons[MOST_BACKENDS];
} absences;

static sl_status open_all_of(sl_runtime *runtime, const char *backend) {
    size_t count = 0;
    sl_status first = sl_backend_count_devices(backend, &count);
    for (size_t i = 0; i < count; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "%s:%zu", backend, i);
        sl_status status = sl_runtime_open_device(runtime, name, NULL);
        sl_status_release(first ? status : SL_OK);
        first = first ? first : status;
    }
    return first;
}

static void print_devices(sl_runtime *runtime, unsigned threads, const absences *absent) {
    for (size_t i = 0; i < sl_runtime_device_count(runtime); i++) {
        const sl_device_info *device = sl_runtime_device(runtime, i);
        print_padded(device->name, 10);
        print_text(device->description);
        printf(", %s, %s kernels", format_size(device->memory).text, device->kernels);
        if (i == 0) {
            printf(", %u thread%s", threads, threads == 1 ? "" : "s");
        }
        putchar('\n');
    }
    for (size_t i = 0; i < MOST_BACKENDS; i++) {
        if (absent->reasons[i]) {
            print_padded(sl_backend_name(i), 10);
            printf("not available: ");
            print_text(sl_status_message(absent->reasons[i]));
            putchar('\n');
        }
    }
}

static void print_json(sl_runtime *runtime, unsigned threads, const absences *absent) {
    json_writer writer = {.stream = stdout};
    emit_open(&writer, NULL, '{');
    emit_open(&writer, "devices", '[');
    for (size_t i = 0; i < sl_runtime_device_count(runtime); i++) {
        const sl_device_info *device = sl_runtime_device(runtime, i);
        emit_open(&writer, NULL, '{');
        emit_string(&writer, "name", device->name);
        emit_string(&writer, "description", device->description);
        emit_string(&writer, "kernels", device->kernels);
        emit_unsigned(&writer, "memory_bytes", device->memory);
        emit_close(&writer, '}');
    }
    emit_close(&writer, ']');
    emit_open(&writer, "unavailable", '{');
    for (size_t i = 0; i < MOST_BACKENDS; i++) {
        if (absent->reasons[i]) {
            emit_string(&writer, sl_backend_name(i), sl_status_message(absent->reasons[i]));
        }
    }
    emit_close(&writer, '}');
    emit_unsigned(&writer, "threads", threads);
    emit_close(&writer, '}');
}

static outcome devices(const command_line *line) {
    sl_runtime *runtime = NULL;
    TRY(report_creation(create_runtime(line->runtime, 0, &runtime)));
    sl_stats stats = {.size = sizeof stats};
    sl_runtime_stats(runtime, &stats);
    absences absent = {{SL_OK}};
    for (size_t i = 0; !line->runtime.device && i < MOST_BACKENDS && sl_backend_name(i); i++) {
        absent.reasons[i] = open_all_of(runtime, sl_backend_name(i));
    }
    progress_hide();
    (line->json ? print_json : print_devices)(runtime, stats.threads, &absent);
    for (size_t i = 0; i < MOST_BACKENDS; i++) {
        sl_status_release(absent.reasons[i]);
    }
    sl_runtime_release(runtime);
    return OUTCOME_DONE;
}

const command devices_command = {
    .name = "devices",
    .synopsis = "",
    .summary = "Lists the devices that models can run on, and why others are missing.",
    .details = "Every driver is started, unless --device says which to open.\n",
    .examples = "  sluice devices\n"
                "  sluice devices --device cpu --json\n",
    .run = devices,
};
