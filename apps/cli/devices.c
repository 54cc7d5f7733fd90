/* sluice devices: where models can run. */
#include "json.h"
#include "session.h"
#include "text.h"

static void print_devices(sl_runtime *runtime, unsigned threads) {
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
}

static void print_json(sl_runtime *runtime, unsigned threads) {
    json writer = {0};
    json_open(&writer, NULL, '{');
    json_open(&writer, "devices", '[');
    for (size_t i = 0; i < sl_runtime_device_count(runtime); i++) {
        const sl_device_info *device = sl_runtime_device(runtime, i);
        json_open(&writer, NULL, '{');
        json_string(&writer, "name", device->name);
        json_string(&writer, "description", device->description);
        json_string(&writer, "kernels", device->kernels);
        json_unsigned(&writer, "memory_bytes", device->memory);
        json_close(&writer, '}');
    }
    json_close(&writer, ']');
    json_unsigned(&writer, "threads", threads);
    json_close(&writer, '}');
}

static outcome devices(const command_line *line) {
    sl_runtime *runtime = NULL;
    TRY(create_runtime(line, &runtime));
    sl_stats stats = {.size = sizeof stats};
    sl_runtime_stats(runtime, &stats);
    (line->json ? print_json : print_devices)(runtime, stats.threads);
    sl_runtime_release(runtime);
    return OUTCOME_DONE;
}

const command devices_command = {
    .name = "devices",
    .synopsis = "",
    .summary = "Lists the devices that models can run on.",
    .examples = "  sluice devices --json\n",
    .run = devices,
};
