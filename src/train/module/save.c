/* Saving a module: its state goes from the channel into a copy of its file. */
#include "channel/channel.h"
#include "formats/onnx/edit.h"
#include "train/module/module.h"
#include "train/pieces.h"

typedef struct saver {
    const sl_module *module;
    const char *path;
    sl_arena arena;
    sl_onnx_weight *weights;
    sl_handle *handles; /* for each of them */
    sl_onnx_copy *copy;
} saver;

static sl_status plan(void *context, bool last) {
    (void)last;
    saver *self = context;
    const sl_module *module = self->module;
    sl_arena_clear(&self->arena);
    SL_TRY(SL_NEW(&self->arena, self->weights, module->initializers.count));
    SL_TRY(SL_NEW(&self->arena, self->handles, module->initializers.count));
    size_t count = 0;
    for (size_t i = 0; i < module->initializers.count; i++) {
        const sl_initializer *each = &module->initializers.items[i];
        if (each->role != SL_ROLE_CONSTANT || each->is_copy) {
            self->handles[count] = module->handles[each->id];
            self->weights[count++] =
                (sl_onnx_weight){module->graph->symbols.items[each->id].name,
                                 &each->constant->tensor, each->is_copy, each->reader, each->input};
        }
    }
    return sl_onnx_plan_copy(module->graph, self->weights, count, self->path, &self->arena,
                             &self->copy);
}

static sl_status write_weight(const void *context, size_t index, sl_output *to) {
    const saver *self = context;
    const sl_onnx_weight *weight = &self->weights[index];
    return sl_status_within(
        sl_write_tensor(self->module->channel, self->handles[index], weight->tensor, to),
        "%s: \"%s\"", self->path, weight->name);
}

sl_status sl_module_save(const sl_module *module, const char *path) {
    if (!module || !path) {
        return sl_fail(SL_CODE_ARGUMENT, "saving needs a module and a path");
    }
    saver self = {module, path, .arena.allocator = module->channel->records.source};
    sl_status status = sl_channel_enter_and_attempt(module->channel, plan, &self);
    if (!status) {
        status = sl_onnx_write_copy(self.copy, (sl_element_source){write_weight, &self});
    }
    sl_arena_clear(&self.arena);
    return status;
}
