/* Queued loads and evicts. Each is a barrier for its model: runs queued after a load wait for it,
 * and an evict waits for the runs before it. */
#include <string.h>

#include "base/options.h"
#include "runtime/model/lineup.h"
#include "runtime/model/model.h"
#include "runtime/queue/request.h"
#include "runtime/queue/turn.h"

typedef struct load_entry {
    sl_model *model;
    const char *path;
    sl_compiled *compiled;
} load_entry;

/* The line-up and the paths follow the entries. */
typedef struct load_request {
    sl_request request;
    sl_ticket ticket;
    bool is_posted; /* under the Runtime's lock, once it is in line */
    bool allow_unsupported;
    const char *lineup;
    size_t count;
    load_entry entries[];
} load_request;

static sl_status load_each(load_request *load, bool last) {
    sl_runtime *runtime = load->request.runtime;
    for (load_entry *entry = load->entries; entry < load->entries + load->count; entry++) {
        if (atomic_load(&runtime->cancelling)) {
            return sl_fail(SL_CODE_CANCELLED, "the Runtime was stopped");
        }
        sl_origin origin = sl_origin_of_file(entry->path);
        sl_load one = {&origin, load->lineup, load->allow_unsupported};
        SL_TRY(sl_compiled_load(runtime, &one, last, &entry->compiled));
    }
    return SL_OK;
}

static sl_status load_all(void *context, bool last) {
    load_request *load = context;
    sl_status status = load_each(load, last);
    for (size_t i = 0; status && i < load->count && load->entries[i].compiled; i++) {
        sl_compiled_release(load->entries[i].compiled, false);
        load->entries[i].compiled = NULL;
    }
    return status;
}

/* Its task is posted once, however often it is woken before that has run. */
static void wake_load(sl_ticket *ticket) {
    load_request *load = SL_CONTAINER_OF(ticket, load_request, ticket);
    if (!load->is_posted) {
        load->is_posted = true;
        sl_runtime *runtime = load->request.runtime;
        sl_worker_post(&runtime->places[load->entries[0].model->device]->device.worker,
                       &load->request.task);
    }
}

static bool enter_or_join_line(load_request *load) {
    sl_runtime *runtime = load->request.runtime;
    sl_lock(&runtime->lock);
    load->is_posted = false;
    bool enters = sl_gate_may_enter(&runtime->gate, &load->ticket);
    (enters ? sl_gate_enter : sl_gate_join_line)(&runtime->gate, &load->ticket);
    sl_unlock(&runtime->lock);
    return enters;
}

/* On the work thread, which it never holds up while it waits for memory. All the models change
 * state in one step. */
static void do_load(sl_task *task, unsigned seat) {
    (void)seat;
    load_request *load = SL_CONTAINER_OF(task, load_request, request.task);
    sl_runtime *runtime = load->request.runtime;
    load_entry *end = load->entries + load->count;
    sl_status status = SL_OK;
    if (!enter_or_join_line(load) ||
        !sl_turn_take_once(runtime, &load->ticket, load_all, load, &status)) {
        return;
    }
    sl_lock(&runtime->lock);
    for (load_entry *entry = load->entries; entry < end; entry++) {
        entry->model->compiled = status ? NULL : entry->compiled;
        entry->model->failure = sl_status_copy(status);
        entry->model->state = status ? SL_MODEL_FAILED : SL_MODEL_READY;
        sl_model_leave(entry->model);
    }
    sl_queue_review(&sl_station_at(runtime, load->entries[0].model->device)->queue);
    sl_unlock(&runtime->lock);
    for (load_entry *entry = load->entries; entry < end; entry++) {
        sl_model_unreference(entry->model);
    }
    sl_request_answer(&load->request, status);
}

static sl_status fill_entries(load_request *load, const sl_model_source *sources, size_t count,
                              uint32_t device) {
    char *text = (char *)(load->entries + count);
    size_t lineup_bytes = strlen(load->lineup) + 1;
    load->lineup = memcpy(text, load->lineup, lineup_bytes);
    text += lineup_bytes;
    for (; load->count < count; load->count++) {
        const sl_model_source *source = &sources[load->count];
        load_entry *entry = &load->entries[load->count];
        size_t bytes = strlen(source->path) + 1;
        entry->path = memcpy(text, source->path, bytes);
        text += bytes;
        SL_TRY(sl_model_allocate(load->request.runtime, source->name, device, &entry->model));
        entry->model->references++;
        entry->model->busy++;
    }
    return SL_OK;
}

static sl_status accept_load(load_request *load) {
    sl_runtime *runtime = load->request.runtime;
    sl_status status = SL_OK;
    sl_lock(&runtime->lock);
    for (size_t i = 0; !status && i < load->count; i++) {
        status = sl_model_enlist(load->entries[i].model);
    }
    if (!status) {
        status = sl_requests_accept(runtime);
    }
    for (size_t i = 0; status && i < load->count; i++) {
        sl_link_remove(&load->entries[i].model->link);
    }
    sl_unlock(&runtime->lock);
    return status;
}

static sl_status measure(const sl_model_source *sources, size_t count, size_t *bytes) {
    *bytes = sizeof(load_request);
    for (size_t i = 0; i < count; i++) {
        if (!sources[i].path) {
            return sl_fail(SL_CODE_ARGUMENT, "model %zu of the load has no path", i);
        }
        *bytes += sizeof(load_entry) + strlen(sources[i].path) + 1;
    }
    return SL_OK;
}

sl_status sl_runtime_load(sl_runtime *runtime, const sl_model_source *sources, size_t count,
                          const sl_model_options *given, sl_callback *callback, void *context,
                          sl_model **models) {
    if (!runtime || !sources || count == 0 || !models) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "loading needs a Runtime, sources and a place for each model");
    }
    sl_model_options options;
    uint32_t device = 0;
    size_t bytes = 0;
    load_request *load = NULL;
    SL_TRY(sl_options_read(&options, sizeof options, given));
    const char *lineup = sl_lineup_or_default(runtime, options.device);
    SL_TRY(sl_lineup_open(runtime, lineup, &device));
    SL_TRY(measure(sources, count, &bytes));
    sl_worker *worker = &runtime->places[device]->device.worker;
    SL_TRY(sl_worker_start(worker));
    SL_TRY(sl_request_create(runtime, bytes + strlen(lineup) + 1, callback, context, &load));
    load->request.task.run = do_load;
    sl_ticket_init(&load->ticket, wake_load);
    load->allow_unsupported = options.allow_unsupported;
    load->lineup = lineup;

    sl_status status = fill_entries(load, sources, count, device);
    status = status ? status : accept_load(load);
    for (size_t i = 0; i < load->count; i++) {
        if (status) {
            sl_model_free(load->entries[i].model);
        } else {
            sl_runtime_hold(runtime);
            models[i] = load->entries[i].model;
        }
    }
    if (status) {
        sl_request_destroy(&load->request);
    } else {
        sl_worker_post(worker, &load->request.task);
    }
    return status;
}

typedef struct evict_request {
    sl_request request;
    sl_model *model;
} evict_request;

/* On the work thread, once the model's runs have ended. */
static void do_evict(sl_task *task, unsigned seat) {
    (void)seat;
    evict_request *evict = SL_CONTAINER_OF(task, evict_request, request.task);
    sl_model *model = evict->model;
    sl_compiled *compiled = model->compiled;
    sl_lock(&model->runtime->lock);
    model->evicted = true;
    bool unused = compiled && ++compiled->evicted == compiled->references;
    sl_unlock(&model->runtime->lock);
    if (unused) { /* else another model from the same file still runs on these weights */
        sl_compiled_trim(compiled);
    }
    sl_model_unreference(model);
    sl_request_answer(&evict->request, SL_OK);
}

sl_status sl_model_evict(sl_model *model, sl_callback *callback, void *context) {
    SL_REQUIRE(model);
    sl_runtime *runtime = model->runtime;
    evict_request *evict = NULL;
    SL_TRY(sl_worker_start(&runtime->places[model->device]->device.worker));
    SL_TRY(sl_request_create(runtime, sizeof *evict, callback, context, &evict));
    evict->request.task.run = do_evict;
    evict->model = model;

    sl_lock(&runtime->lock);
    sl_status status = model->closed ? sl_fail(SL_CODE_STATE, "the model has been evicted already")
                                     : sl_requests_accept(runtime);
    if (!status) {
        model->closed = true;
        model->references++;
        model->evict = &evict->request.task;
        model->busy++; /* for a moment, so that it goes at once if nothing else is */
        sl_model_leave(model);
    }
    sl_unlock(&runtime->lock);
    if (status) {
        sl_request_destroy(&evict->request);
    }
    return status;
}
