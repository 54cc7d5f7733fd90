/* An open safetensors file, whose tensors are put on a channel by name. */
#include <stdlib.h>
#include <string.h>

#include "channel/channel.h"
#include "formats/identify.h"
#include "formats/safetensors.h"
#include "train/pieces.h"

/* Immutable once open. */
struct sl_checkpoint {
    sl_channel *channel; /* referenced */
    sl_arena arena;      /* holds the checkpoint too */
    sl_file file;
    sl_checkpoint_info info;
};

typedef struct opener {
    sl_checkpoint draft;
    sl_checkpoint *made;
} opener;

static sl_status read_header(void *context, bool last) {
    (void)last;
    opener *self = context;
    sl_arena *arena = &self->draft.arena;
    sl_arena_clear(arena);
    sl_status status = sl_safetensors_read(&self->draft.file, arena, &self->draft.info);
    SL_TRY(sl_status_join(sl_file_verify(&self->draft.file), status));
    SL_TRY(SL_NEW(arena, self->made, 1));
    return sl_arena_own_text(arena, &self->draft.file.path); /* last, as nothing can undo it */
}

sl_status sl_checkpoint_open(sl_channel *channel, const char *path, sl_checkpoint **checkpoint) {
    if (!channel || !path || !checkpoint) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "opening needs a channel, a path and a place for the checkpoint");
    }
    opener self = {.draft = {channel, .arena.allocator = channel->records.source}};
    SL_TRY(sl_file_open(&self.draft.file, path, NULL));
    sl_status status = sl_channel_enter_and_attempt(channel, read_header, &self);
    if (status) {
        sl_file_close(&self.draft.file);
        sl_arena_clear(&self.draft.arena);
        return sl_file_blame(path, status);
    }
    sl_channel_reference(channel);
    *self.made = self.draft;
    *checkpoint = self.made;
    return SL_OK;
}

void sl_checkpoint_release(sl_checkpoint *checkpoint) {
    if (!checkpoint) {
        return;
    }
    sl_channel *channel = checkpoint->channel;
    sl_file_close(&checkpoint->file);
    if (!sl_channel_is_inherited(channel)) {
        sl_arena arena = checkpoint->arena;
        sl_arena_clear(&arena);
    }
    sl_channel_unreference(channel);
}

const sl_checkpoint_info *sl_checkpoint_describe(const sl_checkpoint *checkpoint) {
    return &checkpoint->info;
}

static int compare_with_entry(const void *name, const void *entry) {
    return strcmp(name, ((const sl_checkpoint_entry *)entry)->name);
}

static sl_status put(const sl_checkpoint *checkpoint, const char *name, sl_handle *tensor) {
    const sl_checkpoint_entry *entry =
        bsearch(name, checkpoint->info.tensors, checkpoint->info.tensor_count, sizeof *entry,
                compare_with_entry);
    if (!entry) {
        return sl_fail(SL_CODE_ARGUMENT, "has no tensor \"%s\"", name);
    }
    sl_dtype dtype = entry->shape.dtype;
    sl_constant constant = {.tensor = sl_safetensors_tensor(entry),
                            .file = &checkpoint->file,
                            .offset = entry->offset,
                            .stored = dtype == SL_BOOL ? SL_UINT8 : dtype}; /* so it is 0 or 1 */
    sl_put_options options = {.size = sizeof options, .unshared = true};
    sl_handle made = 0;
    SL_TRY(sl_status_within(sl_put_constant(checkpoint->channel, &constant, &options, &made),
                            "\"%s\"", name));
    sl_status status = sl_file_verify(&checkpoint->file);
    if (status) {
        sl_channel_discard(checkpoint->channel, made);
        return status;
    }
    *tensor = made;
    return SL_OK;
}

sl_status sl_checkpoint_put(const sl_checkpoint *checkpoint, const char *name, sl_handle *tensor) {
    if (!checkpoint || !name || !tensor) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "putting needs a checkpoint, a name and a place for the handle");
    }
    return sl_file_blame(checkpoint->file.path, put(checkpoint, name, tensor));
}
