/* What users add to a Runtime: devices, operators and executors. Entries are only ever added, under
 * the Runtime's lock, and published atomically; so finding one takes no lock. */
#include <string.h>

#include "base/options.h"
#include "net/net.h"
#include "runtime/budget.h"

static const sl_extension *find(sl_runtime *runtime, const char *domain, const char *name) {
    for (const sl_extension *each = atomic_load(&runtime->extensions); each; each = each->older) {
        bool same_domain =
            domain && each->domain ? strcmp(each->domain, domain) == 0 : each->domain == domain;
        if (same_domain && strcmp(each->name, name) == 0) {
            return each;
        }
    }
    return NULL;
}

/* Takes over the arena in `wanted` if it succeeds. */
static sl_status add(sl_runtime *runtime, sl_extension *wanted) {
    sl_extension *added = NULL;
    SL_TRY(SL_NEW(&wanted->arena, added, 1));
    *added = *wanted;
    sl_lock(&runtime->lock);
    bool is_new = !find(runtime, added->domain, added->name);
    if (is_new) {
        added->older = atomic_load(&runtime->extensions);
        atomic_store(&runtime->extensions, added);
    }
    sl_unlock(&runtime->lock);
    return is_new ? SL_OK
                  : sl_fail(SL_CODE_ARGUMENT, "%s named \"%s\" is already registered",
                            wanted->domain ? "an operator" : "an executor", wanted->name);
}

sl_status sl_runtime_add_operator(sl_runtime *runtime, const sl_operator *definition) {
    SL_REQUIRE(runtime);
    sl_extension wanted = {.arena.allocator = &runtime->heap.lasting};
    const sl_op *op = NULL;
    sl_status status = sl_user_op_create(definition, &wanted.arena, &op);
    if (!status) {
        wanted.domain = op->domain;
        wanted.name = op->name;
        wanted.item = op;
        status = add(runtime, &wanted);
    }
    if (status) {
        sl_arena_clear(&wanted.arena);
    }
    return status;
}

const sl_op *sl_runtime_find_operator(sl_runtime *runtime, const char *domain, const char *name) {
    const sl_extension *found = find(runtime, domain, name);
    return found ? found->item : NULL;
}

static const sl_executor *find_built_in(const char *name) {
    if (!name || strcmp(name, sl_executor_async.name) == 0) {
        return &sl_executor_async;
    }
    return strcmp(name, sl_executor_serial.name) == 0 ? &sl_executor_serial : NULL;
}

static sl_status copy_executor(const sl_executor *executor, sl_extension *wanted) {
    sl_executor *own = NULL;
    SL_TRY(SL_NEW(&wanted->arena, own, 1));
    SL_TRY(sl_options_read(own, sizeof *own, executor));
    if (!own->name || !own->start || !own->ended) {
        return sl_fail(SL_CODE_ARGUMENT, "an executor needs a name, `start` and `ended`");
    }
    if (find_built_in(own->name)) {
        return sl_fail(SL_CODE_ARGUMENT, "an executor named \"%s\" is already registered",
                       own->name);
    }
    SL_TRY(sl_arena_copy(&wanted->arena, own->name, strlen(own->name), (void *)&own->name));
    wanted->name = own->name;
    wanted->item = own;
    return SL_OK;
}

sl_status sl_runtime_add_executor(sl_runtime *runtime, const sl_executor *executor) {
    SL_REQUIRE(runtime);
    sl_extension wanted = {.arena.allocator = &runtime->heap.lasting};
    sl_status status = copy_executor(executor, &wanted);
    if (!status) {
        status = add(runtime, &wanted);
    }
    if (status) {
        sl_arena_clear(&wanted.arena);
    }
    return status;
}

sl_status sl_runtime_find_executor(sl_runtime *runtime, const char *name,
                                   const sl_executor **executor) {
    *executor = find_built_in(name);
    if (*executor) {
        return SL_OK;
    }
    const sl_extension *found = find(runtime, NULL, name);
    if (!found) {
        return sl_fail(SL_CODE_ARGUMENT, "no executor is named \"%s\"", name);
    }
    *executor = found->item;
    return SL_OK;
}

bool sl_runtime_has_device(sl_runtime *runtime, const char *name, uint32_t *index) {
    for (*index = 0; *index < atomic_load(&runtime->place_count); ++*index) {
        if (strcmp(runtime->places[*index]->device.name, name) == 0) {
            return true;
        }
    }
    return false;
}

static sl_status publish_device(sl_runtime *runtime, sl_place *place, size_t *index) {
    sl_status status = SL_OK;
    uint32_t next = 0;
    sl_lock(&runtime->lock);
    if (runtime->stopped) {
        status = sl_fail(SL_CODE_STATE, "the Runtime has been stopped");
    } else if (sl_runtime_has_device(runtime, place->device.name, &next)) {
        status = sl_fail(SL_CODE_ARGUMENT, "a device named \"%s\" is already registered",
                         place->device.name);
    } else if (next == SL_MAX_DEVICES) {
        status = sl_fail(SL_CODE_UNSUPPORTED, "a Runtime has at most %d devices", SL_MAX_DEVICES);
    } else {
        runtime->places[next] = place;
        atomic_store(&runtime->place_count, next + 1);
    }
    sl_unlock(&runtime->lock);
    if (!status && index) {
        *index = next;
    }
    return status;
}

sl_status sl_runtime_add_device(sl_runtime *runtime, const sl_device_interface *interface,
                                size_t *index) {
    SL_REQUIRE(runtime);
    sl_station *station = NULL;
    SL_TRY(sl_allocate(&runtime->heap.lasting, sizeof *station, &station));
    sl_place *place = &station->place;
    sl_status status = sl_device_open(&place->device, interface, &runtime->heap.lasting);
    if (!status) {
        size_t installed = place->device.info.memory ? place->device.info.memory : SIZE_MAX;
        sl_ledger_init(&place->own, sl_size_min(installed, runtime->device_memory));
        place->ledger = &place->own;
        place->reclaim = sl_budget_reclaim_device;
        sl_queue_init(&station->queue, runtime, &place->device.worker);
        status = publish_device(runtime, place, index);
        if (status) {
            sl_device_close(&place->device);
        }
    }
    if (status) {
        sl_release(&runtime->heap.lasting, station, sizeof *station);
    }
    return status;
}

size_t sl_runtime_device_count(sl_runtime *runtime) {
    return atomic_load(&runtime->place_count);
}

const sl_device_info *sl_runtime_device(sl_runtime *runtime, size_t index) {
    return index < sl_runtime_device_count(runtime) ? &runtime->places[index]->device.info : NULL;
}

void sl_runtime_abandon_device(sl_runtime *runtime, size_t device) {
    if (device > 0 && device < sl_runtime_device_count(runtime)) {
        atomic_store(&runtime->places[device]->device.lost, "has been abandoned");
    }
}
