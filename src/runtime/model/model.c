/* Models' handles and names, and loading on the calling thread. */
#include "runtime/model/model.h"

#include <string.h>

#include "base/options.h"
#include "base/os/machine.h"
#include "formats/onnx/onnx.h"
#include "runtime/model/lineup.h"
#include "runtime/queue/turn.h"

sl_status sl_model_allocate(sl_runtime *runtime, const char *name, uint32_t device,
                            sl_model **model) {
    size_t name_bytes = name ? strlen(name) + 1 : 0;
    sl_model *made = NULL;
    SL_TRY(sl_allocate(sl_system_allocator(), sizeof *made + name_bytes, &made));
    *made = (sl_model){.runtime = runtime,
                       .name = name ? memcpy(made + 1, name, name_bytes) : NULL,
                       .bytes = sizeof *made + name_bytes,
                       .device = device,
                       .handles = 1,
                       .references = 1};
    sl_link_init(&made->link);
    *model = made;
    return SL_OK;
}

void sl_model_free(sl_model *model) {
    if (model->compiled) {
        sl_compiled_release(model->compiled, model->evicted);
    }
    sl_status_release(model->failure);
    sl_release(sl_system_allocator(), model, model->bytes);
}

static sl_model *find(sl_runtime *runtime, const char *name) {
    SL_ASSERT_HELD(&runtime->lock);
    SL_EACH_LINK(link, &runtime->models) {
        sl_model *each = SL_CONTAINER_OF(link, sl_model, link);
        bool usable = each->handles > 0 && !each->closed && each->state <= SL_MODEL_READY;
        if (usable && each->name && strcmp(each->name, name) == 0) {
            return each;
        }
    }
    return NULL;
}

sl_status sl_model_enlist(sl_model *model) {
    sl_runtime *runtime = model->runtime;
    if (runtime->stopped) {
        return sl_fail(SL_CODE_STATE, "the Runtime has been stopped");
    }
    if (model->name && find(runtime, model->name)) {
        return sl_fail(SL_CODE_ARGUMENT, "a model named \"%s\" is already loaded", model->name);
    }
    sl_link_insert_before(&runtime->models, &model->link);
    return SL_OK;
}

typedef struct loading {
    sl_model *model;
    sl_load load;
} loading;

static sl_status attempt_load(void *context, bool last) {
    loading *self = context;
    return sl_compiled_load(self->model->runtime, &self->load, last, &self->model->compiled);
}

sl_status sl_model_create(sl_runtime *runtime, const sl_origin *origin,
                          const sl_model_options *given, sl_model **model) {
    sl_model_options options;
    uint32_t device = 0;
    sl_model *made = NULL;
    SL_TRY(sl_options_read(&options, sizeof options, given));
    const char *lineup = sl_lineup_or_default(runtime, options.device);
    SL_TRY(sl_lineup_open(runtime, lineup, &device));
    SL_TRY(sl_model_allocate(runtime, options.name, device, &made));
    loading job = {made, {origin, lineup, options.allow_unsupported}};
    sl_status status = sl_turn_take(runtime, attempt_load, &job);
    if (!status) {
        made->state = SL_MODEL_READY;
        sl_lock(&runtime->lock);
        status = sl_model_enlist(made);
        sl_unlock(&runtime->lock);
    }
    if (status) {
        sl_model_free(made);
        return status;
    }
    sl_runtime_hold(runtime);
    *model = made;
    return SL_OK;
}

static sl_status read_file(const sl_origin *origin, sl_runtime *runtime, sl_allocator *allocator,
                           sl_graph **graph) {
    return sl_onnx_load(origin->path, allocator, &runtime->bytes_read, graph);
}

sl_origin sl_origin_of_file(const char *path) {
    return (sl_origin){.label = path, .path = path, .make = read_file};
}

sl_status sl_model_load(sl_runtime *runtime, const char *path, const sl_model_options *options,
                        sl_model **model) {
    if (!runtime || !path || !model) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "loading needs a Runtime, a path and a place for the model");
    }
    sl_origin origin = sl_origin_of_file(path);
    return sl_model_create(runtime, &origin, options, model);
}

static sl_status read_memory(const sl_origin *origin, sl_runtime *runtime, sl_allocator *allocator,
                             sl_graph **graph) {
    (void)runtime;
    return sl_onnx_load_memory(origin->label, origin->data, origin->size, allocator, graph);
}

sl_status sl_model_load_memory(sl_runtime *runtime, const void *bytes, size_t byte_count,
                               const sl_model_options *options, sl_model **model) {
    if (!runtime || (!bytes && byte_count) || !model) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "loading needs a Runtime, bytes and a place for the model");
    }
    sl_origin origin = {.label = "model", .make = read_memory, .data = bytes, .size = byte_count};
    return sl_model_create(runtime, &origin, options, model);
}

sl_status sl_runtime_find_model(sl_runtime *runtime, const char *name, sl_model **model) {
    SL_REQUIRE(runtime);
    SL_REQUIRE(model);
    sl_lock(&runtime->lock);
    sl_model *found = name ? find(runtime, name) : NULL;
    if (found) {
        found->handles++;
        found->references++;
    }
    sl_unlock(&runtime->lock);
    if (!found) {
        return sl_fail(SL_CODE_ARGUMENT, "no model is named \"%s\"", name ? name : "");
    }
    sl_runtime_hold(runtime);
    *model = found;
    return SL_OK;
}

sl_status sl_model_check_runnable(sl_model *model) {
    switch (atomic_load(&model->state)) {
    case SL_MODEL_READY: return sl_status_copy(model->compiled->unsupported);
    case SL_MODEL_FAILED: return sl_status_copy(model->failure);
    case SL_MODEL_LOADING: return sl_fail(SL_CODE_STATE, "the model is still being loaded");
    default: return sl_fail(SL_CODE_STATE, "the model was being loaded at a fork; load it again");
    }
}

const sl_model_info *sl_model_describe(const sl_model *model) {
    return atomic_load(&model->state) == SL_MODEL_READY ? &model->compiled->info : NULL;
}

void sl_model_trim(sl_model *model) {
    if (sl_model_describe(model)) {
        sl_compiled_trim(model->compiled);
        sl_os_trim_heap();
    }
}

void sl_model_leave(sl_model *model) {
    SL_ASSERT_HELD(&model->runtime->lock);
    if (--model->busy == 0 && model->evict) {
        sl_worker_post(&model->runtime->places[model->device]->device.worker, model->evict);
        model->evict = NULL;
    }
}

void sl_model_unreference_and_unlock(sl_model *model) {
    sl_runtime *runtime = model->runtime;
    SL_ASSERT_HELD(&runtime->lock);
    bool last = --model->references == 0;
    if (last) {
        sl_link_remove(&model->link);
    }
    sl_unlock(&runtime->lock);
    if (last) {
        sl_model_free(model);
    }
}

void sl_model_unreference(sl_model *model) {
    sl_lock(&model->runtime->lock);
    sl_model_unreference_and_unlock(model);
}

void sl_model_release(sl_model *model) {
    if (!model) {
        return;
    }
    sl_runtime *runtime = model->runtime;
    sl_lock(&runtime->lock);
    model->handles--;
    sl_model_unreference_and_unlock(model);
    sl_runtime_drop(runtime);
}

void sl_models_after_fork(sl_runtime *runtime) {
    SL_EACH_LINK(link, &runtime->models) {
        sl_model *each = SL_CONTAINER_OF(link, sl_model, link);
        each->references = each->handles; /* the rest were for work that stays with the parent */
        each->busy = 0;
        each->evict = NULL;
        if (each->state == SL_MODEL_LOADING) {
            each->state = SL_MODEL_FORKED;
        }
    }
}
