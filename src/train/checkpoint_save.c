/* Saves named tensors from a channel to a safetensors file. */
#include "base/options.h"
#include "channel/channel.h"
#include "formats/identify.h"
#include "formats/safetensors.h"
#include "train/pieces.h"

typedef struct saver {
    sl_channel *channel;
    sl_checkpoint_contents contents;
    sl_arena arena;
    sl_checkpoint_entry *entries;
    sl_checkpoint_info info;
    sl_output *output;
} saver;

static sl_status allocate_tables(void *context, bool last) {
    (void)last;
    saver *self = context;
    sl_arena_clear(&self->arena);
    SL_TRY(SL_NEW(&self->arena, self->entries, self->contents.tensor_count));
    return SL_NEW(&self->arena, self->output, 1);
}

static sl_status check_contents(void *context, bool last) {
    (void)last;
    saver *self = context;
    sl_arena scratch = {.allocator = self->arena.allocator};
    sl_status status = sl_safetensors_check(&self->info, &scratch);
    sl_arena_clear(&scratch);
    return status;
}

static sl_status write_tensor(const void *context, size_t index, sl_output *to) {
    const saver *self = context;
    const sl_named_tensor *named = &self->contents.tensors[index];
    sl_tensor tensor = sl_safetensors_tensor(&self->entries[index]);
    return sl_status_within(sl_write_tensor(self->channel, named->tensor, &tensor, to), "\"%s\"",
                            named->name);
}

/* A shape may wait for the worker, so it is not asked for during a turn for memory. */
static sl_status save(saver *self, const char *path) {
    const sl_checkpoint_contents *contents = &self->contents;
    SL_TRY(sl_channel_enter_and_attempt(self->channel, allocate_tables, self));
    for (size_t i = 0; i < contents->tensor_count; i++) {
        const sl_named_tensor *named = &contents->tensors[i];
        if (!named->name) {
            return sl_fail(SL_CODE_ARGUMENT, "tensor %zu has no name", i);
        }
        self->entries[i].name = named->name;
        SL_TRY(sl_status_within(
            sl_channel_shape(self->channel, named->tensor, &self->entries[i].shape), "\"%s\"",
            named->name));
    }
    self->info = (sl_checkpoint_info){self->entries, contents->tensor_count, contents->metadata,
                                      contents->metadata_count};
    SL_TRY(sl_channel_enter_and_attempt(self->channel, check_contents, self));
    return sl_safetensors_write(&self->info, (sl_element_source){write_tensor, self}, self->output,
                                path);
}

sl_status sl_checkpoint_save(sl_channel *channel, const char *path,
                             const sl_checkpoint_contents *contents) {
    saver self = {.channel = channel};
    SL_TRY(sl_options_read(&self.contents, sizeof self.contents, contents));
    if (!channel || !path || !contents || (self.contents.tensor_count && !self.contents.tensors) ||
        (self.contents.metadata_count && !self.contents.metadata)) {
        return sl_fail(SL_CODE_ARGUMENT, "saving needs a channel, a path and the contents");
    }
    self.arena.allocator = channel->records.source;
    sl_status status = save(&self, path);
    sl_arena_clear(&self.arena);
    return sl_file_blame(path, status);
}
