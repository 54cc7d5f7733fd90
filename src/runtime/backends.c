/* Finds and loads plug-ins, and opens their devices by name. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/options.h"
#include "base/os/file.h"
#include "base/os/library.h"
#include "base/os/machine.h"
#include "runtime/runtime.h"
#include "sluice/backend.h"

static const struct known_backend {
    const char *name, *needs;
} known_backends[] = {{"opencl", "OpenCL's loader and CLBlast"}, {"cuda", "the CUDA toolkit"}};

/* From the folder of the library, module or executable. */
static const char *const folders[] = {".", "sluice", SL_BACKENDS_FROM_PROGRAMS};

static const sl_backend_host host = {.status_create = sl_status_create,
                                     .status_release = sl_status_release,
                                     .operation_int = sl_operation_int,
                                     .operation_float = sl_operation_float,
                                     .operation_string = sl_operation_string,
                                     .operation_ints = sl_operation_ints};

const char *sl_backend_name(size_t index) {
    return index < SL_COUNT_OF(known_backends) ? known_backends[index].name : NULL;
}

static const struct known_backend *find_known(const char *name, size_t length) {
    for (size_t i = 0; i < SL_COUNT_OF(known_backends); i++) {
        const char *each = known_backends[i].name;
        if (strlen(each) == length && memcmp(each, name, length) == 0) {
            return &known_backends[i];
        }
    }
    return NULL;
}

/* `path` has room for PATH_MAX bytes. */
static sl_status locate(const struct known_backend *known, char *path) {
    const char *chosen = sl_os_variable("SLUICE_BACKENDS");
    char own[PATH_MAX / 2] = "";
    bool has_folder = chosen || sl_os_own_folder(own, sizeof own);
    for (size_t i = 0; has_folder && i < (chosen ? 1 : SL_COUNT_OF(folders)); i++) {
        sl_file_stamp stamp;
        int length = snprintf(path, PATH_MAX, "%s/%s/libsluice-%s.so", chosen ? chosen : own,
                              folders[i], known->name);
        if (length < PATH_MAX && sl_os_stamp_path(path, &stamp)) {
            return SL_OK;
        }
    }
    return sl_fail(SL_CODE_UNSUPPORTED, "libsluice-%s.so is not in %s; building it takes %s",
                   known->name, chosen ? chosen : own, known->needs);
}

static sl_status load(const struct known_backend *known, const sl_backend **backend) {
    char path[PATH_MAX];
    SL_TRY(locate(known, path));
    SL_TRY(sl_status_within(sl_os_load_symbol(path, "sl_backend_entry", (const void **)backend),
                            "its plug-in cannot be loaded"));
    return (*backend)->version <= SL_BACKEND_VERSION
               ? SL_OK
               : sl_fail(SL_CODE_UNSUPPORTED, "%s needs a newer version of Sluice", path);
}

sl_status sl_backend_count_devices(const char *name, size_t *count) {
    const struct known_backend *known = name ? find_known(name, strlen(name)) : NULL;
    if (!known) {
        return sl_fail(SL_CODE_ARGUMENT, "no back end is named \"%s\"", name ? name : "");
    }
    const sl_backend *backend = NULL;
    SL_TRY(load(known, &backend));
    return backend->count_devices(&host, count);
}

/* A plug-in's device, as "NAME" or "NAME:N". */
typedef struct address {
    const struct known_backend *known;
    size_t number;
    char name[32]; /* in full */
} address;

static bool parse(const char *name, address *parsed) {
    size_t length = strcspn(name, ":");
    const char *digits = name[length] ? name + length + 1 : "0";
    size_t digit_count = strspn(digits, "0123456789");
    parsed->known = find_known(name, length);
    if (!parsed->known || digit_count == 0 || digit_count > 4 || digits[digit_count]) {
        return false;
    }
    parsed->number = strtoul(digits, NULL, 10);
    (void)snprintf(parsed->name, sizeof parsed->name, "%s:%zu", parsed->known->name,
                   parsed->number);
    return true;
}

static bool look_up(sl_runtime *runtime, const char *name, uint32_t *index) {
    address parsed;
    return sl_runtime_has_device(runtime, name, index) ||
           (parse(name, &parsed) && sl_runtime_has_device(runtime, parsed.name, index));
}

sl_status sl_runtime_find_device(sl_runtime *runtime, const char *name, uint32_t *index) {
    address parsed;
    if (!name || !name[0]) {
        *index = runtime->default_device;
    } else if (!look_up(runtime, name, index)) {
        return parse(name, &parsed)
                   ? sl_fail(SL_CODE_ARGUMENT, "device \"%s\" has not been opened", parsed.name)
                   : sl_fail(SL_CODE_ARGUMENT,
                             "no device is named \"%s\"; `sluice devices` lists them", name);
    }
    return SL_OK;
}

/* A driver shuts down in exit handlers, which come before the library's own end. Handlers run in
 * reverse order, so this one drains the streams while the driver still works. */
static void end_before_driver(const struct known_backend *known) {
    static atomic_bool is_arranged[SL_COUNT_OF(known_backends)];
    if (!atomic_exchange(&is_arranged[known - known_backends], true) && atexit(sl_teardown) != 0) {
        atomic_store(&is_arranged[known - known_backends], false);
    }
}

static sl_status create(const address *wanted, sl_device_interface *interface) {
    const sl_backend *backend = NULL;
    size_t count = 0;
    SL_TRY(load(wanted->known, &backend));
    SL_TRY(backend->count_devices(&host, &count));
    if (wanted->number >= count) {
        return sl_fail(SL_CODE_UNSUPPORTED, "the last is \"%s:%zu\"", wanted->known->name,
                       count - 1);
    }
    SL_TRY(backend->create_device(&host, wanted->number, interface));
    end_before_driver(wanted->known);
    interface->name = wanted->name;
    return SL_OK;
}

sl_status sl_runtime_reach_device(sl_runtime *runtime, const char *name, uint32_t *index) {
    address parsed;
    if (name && !look_up(runtime, name, index) && parse(name, &parsed)) {
        sl_device_interface interface = {0};
        SL_TRY(sl_status_within(create(&parsed, &interface), "device \"%s\" is not available",
                                parsed.name));
        sl_status status = sl_runtime_add_device(runtime, &interface, NULL);
        if (!look_up(runtime, name, index)) { /* another thread may have been first */
            return status;
        }
        sl_status_release(status);
    }
    return sl_runtime_find_device(runtime, name, index);
}

sl_status sl_runtime_open_device(sl_runtime *runtime, const char *name, size_t *index) {
    SL_REQUIRE(runtime);
    uint32_t found = 0;
    SL_TRY(sl_runtime_reach_device(runtime, name, &found));
    if (index) {
        *index = found;
    }
    return SL_OK;
}
