/* A module's life: loading its weights onto the channel, and letting them go. */
#include "train/module/module.h"

#include "base/options.h"
#include "channel/channel.h"
#include "sluice/gradient.h"
#include "train/pieces.h"

typedef struct loading {
    sl_channel *channel;
    const char *path;
    sl_module_options options;
    sl_module *made;
} loading;

static sl_status prepare(void *context, bool last) {
    (void)last;
    loading *self = context;
    return sl_module_prepare(self->channel, self->path, self->options.trainable, &self->made);
}

/* Shapes can be worked out only from what is on the CPU. */
static sl_status put_value(sl_module *module, sl_id id, const sl_constant *constant) {
    bool changes = module->roles[id] != SL_ROLE_CONSTANT;
    bool is_small = sl_tensor_bytes(&constant->tensor) <= SL_LARGEST_CONSTANT;
    sl_put_options options = {sizeof options, is_small && !changes ? "cpu" : NULL, changes};
    return sl_status_within(
        sl_put_constant(module->channel, constant, &options, &module->handles[id]), "\"%s\"",
        module->graph->symbols.items[id].name);
}

static void list_state(sl_module *module, sl_role role) {
    sl_named_tensor *state = (sl_named_tensor *)module->info.state;
    for (size_t i = 0; i < module->initializers.count; i++) {
        sl_id id = module->initializers.items[i].id;
        if (module->roles[id] == role) {
            state[module->info.state_count++] =
                (sl_named_tensor){module->graph->symbols.items[id].name, module->handles[id]};
        }
    }
}

static sl_status put_weights(sl_module *module, bool trainable) {
    const sl_graph *graph = module->graph;
    for (size_t i = 0; i < module->initializers.count; i++) {
        const sl_initializer *each = &module->initializers.items[i];
        if (each->role != SL_ROLE_CONSTANT || each->is_copy) {
            SL_TRY(put_value(module, each->id, each->constant));
        }
        if (each->role == SL_ROLE_PARAMETER && trainable) {
            SL_TRY(sl_gradient_require(module->channel, module->handles[each->id], true));
        }
    }
    for (sl_id id = 0; id < graph->symbols.count; id++) {
        const sl_constant *constant = graph->symbols.items[id].constant;
        SL_TRY(constant && !module->handles[id] ? put_value(module, id, constant) : SL_OK);
    }
    for (size_t i = 0; i < graph->files.count; i++) {
        SL_TRY(sl_file_verify(graph->files.items[i]));
    }
    list_state(module, SL_ROLE_PARAMETER);
    module->info.parameter_count = module->info.state_count;
    list_state(module, SL_ROLE_STATISTIC);
    return SL_OK;
}

static void destroy(sl_module *module, bool with_state) {
    sl_channel *channel = module->channel;
    if (!sl_channel_is_inherited(channel)) {
        for (size_t id = 0; id < module->graph->symbols.count; id++) {
            if (with_state || module->roles[id] == SL_ROLE_CONSTANT) {
                sl_channel_discard(channel, module->handles[id]);
            }
        }
        sl_graph_destroy(module->graph);
    }
    sl_channel_unreference(channel);
}

sl_status sl_module_load(sl_channel *channel, const char *path, const sl_module_options *options,
                         sl_module **module) {
    if (!channel || !path || !module) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "loading needs a channel, a path and a place for the module");
    }
    loading self = {.channel = channel, .path = path};
    SL_TRY(sl_options_read(&self.options, sizeof self.options, options));
    SL_TRY(sl_channel_enter_and_attempt(channel, prepare, &self));
    sl_channel_reference(channel);
    sl_status status = put_weights(self.made, self.options.trainable);
    if (status) {
        destroy(self.made, true);
        return sl_status_within(status, "%s", path);
    }
    *module = self.made;
    return SL_OK;
}

void sl_module_release(sl_module *module) {
    if (module) {
        destroy(module, false);
    }
}

const sl_module_info *sl_module_describe(const sl_module *module) {
    return &module->info;
}
