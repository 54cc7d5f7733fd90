/* Putting values on a channel: as a snapshot, or where they lie. */
#include <stdlib.h>

#include "base/options.h"
#include "base/value.h"
#include "channel/cells/levels.h"
#include "channel/channel.h"

/* For a value that goes to the file in pieces. It is on the caller's stack. */
#define PIECE_BYTES (32 * SL_KIB)

typedef struct putter {
    sl_channel *channel;
    const sl_value *value;
    sl_view view;
} putter;

/* A cell with nothing in it yet, and its form. May unlock. */
static sl_status make_view(sl_channel *channel, const sl_tensor *tensor, sl_view *view) {
    SL_TRY(sl_cell_create(channel, tensor->dtype, tensor->device, sl_tensor_bytes(tensor),
                          &view->cell));
    return sl_form_create(channel, tensor, &view->form);
}

/* Takes over the view, and the result of making it. May unlock. */
static sl_status hand_over(sl_channel *channel, sl_view *view, sl_status status,
                           sl_handle *tensor) {
    status = status ? status : sl_handles_reserve(channel, 1);
    if (!status) {
        *tensor = sl_handles_add(&channel->handles, view);
    }
    sl_view_release(channel, view);
    return status;
}

static sl_status copy_to_memory(void *context, bool last) {
    (void)last;
    putter *self = context;
    sl_channel *channel = self->channel;
    sl_cell *cell = self->view.cell;
    sl_room room = {0};
    SL_TRY(sl_room_take(channel, 0, cell->bytes, &room));
    sl_channel_unlock(channel);
    sl_status status = sl_value_get(self->value, 0, sl_value_count(self->value), room.address);
    sl_lock(&channel->lock);
    if (status) {
        sl_room_give(channel, cell->bytes, &room);
    } else {
        sl_cell_move_in(channel, cell, 0, room);
    }
    return status;
}

/* Without the lock. */
static sl_status write_value(const sl_value *value, sl_extent *file, uint64_t at) {
    if (value->data && sl_value_is_dense(value)) {
        return sl_extent_write(file, at, value->data, sl_tensor_bytes(&value->tensor));
    }
    _Alignas(max_align_t) char piece[PIECE_BYTES];
    size_t size = sl_dtype_bytes(value->tensor.dtype);
    for (size_t first = 0, total = sl_value_count(value); first < total;) {
        size_t count = sl_size_min(total - first, sizeof piece / size);
        SL_TRY(sl_value_get(value, first, count, piece));
        SL_TRY(sl_extent_write(file, at + first * size, piece, count * size));
        first += count;
    }
    return SL_OK;
}

static sl_status copy_to_file(putter *self) {
    sl_channel *channel = self->channel;
    sl_cell *cell = self->view.cell;
    SL_TRY(sl_slots_take(&channel->slots, &cell->slot, cell->bytes));
    cell->is_filed = true; /* so that the slot goes with the cell, which nobody else has yet */
    sl_channel_unlock(channel);
    sl_status status = write_value(self->value, &channel->slots.file, cell->slot.offset);
    sl_lock(&channel->lock);
    return status;
}

static sl_status take_snapshot(putter *self, const sl_tensor *tensor) {
    sl_channel *channel = self->channel;
    size_t bytes = sl_tensor_bytes(tensor);
    sl_commands_admit(channel, bytes);
    SL_TRY(make_view(channel, tensor, &self->view));
    self->view.cell->is_constant = tensor->device == 0 && bytes <= SL_LARGEST_CONSTANT;
    sl_status status = bytes <= SL_LARGEST_SLAB_BLOCK
                           ? copy_to_memory(self, true)
                           : sl_channel_attempt(channel, copy_to_memory, self);
    if (sl_status_code(status) == SL_CODE_BUDGET && channel->settings.swap_enabled &&
        bytes > SL_LARGEST_CONSTANT) {
        sl_status_release(status);
        return sl_status_within(copy_to_file(self), "there is no room in memory");
    }
    return status || tensor->device == 0
               ? status
               : sl_commands_issue(channel, SL_COMMAND_SWAP_IN, self->view.cell);
}

static sl_status share_constant(putter *self, const sl_tensor *tensor) {
    _Alignas(max_align_t) char contents[SL_LARGEST_CONSTANT];
    SL_TRY(sl_value_get(self->value, 0, sl_value_count(self->value), contents));
    sl_view *entry = NULL;
    if (sl_cache_find_constant(&self->channel->cache, tensor, contents, &entry)) {
        self->view = sl_view_copy(entry);
        return SL_OK;
    }
    SL_TRY(take_snapshot(self, tensor));
    sl_view_release(self->channel, entry);
    *entry = sl_view_copy(&self->view);
    return SL_OK;
}

static sl_status put(putter *self, const sl_put_options *options) {
    const sl_host *host = &self->channel->host;
    sl_tensor tensor = self->value->tensor;
    SL_TRY(sl_tensor_check(&tensor));
    tensor.device = self->channel->device;
    if (options->device) {
        SL_TRY(host->calls->find_device(host->runtime, options->device, &tensor.device));
    }
    bool shares =
        !options->unshared && tensor.device == 0 && sl_tensor_bytes(&tensor) <= SL_LARGEST_CONSTANT;
    return shares ? share_constant(self, &tensor) : take_snapshot(self, &tensor);
}

sl_status sl_channel_put(sl_channel *channel, const sl_value *value, const sl_put_options *given,
                         sl_handle *tensor) {
    sl_put_options options;
    SL_TRY(sl_options_read(&options, sizeof options, given));
    if (!value || !tensor) {
        return sl_fail(SL_CODE_ARGUMENT, "putting needs a value, and a place for its handle");
    }
    SL_TRY(sl_value_require_tensor(value));
    SL_TRY(sl_status_within(sl_channel_reach(channel, options.device), "put"));
    SL_TRY(sl_channel_enter(channel, SL_TO_ISSUE));
    putter self = {channel, value, {0}};
    sl_observed span;
    sl_channel_begin_span(channel, &span, "Put", "call", 0);
    sl_status status = hand_over(channel, &self.view, put(&self, &options), tensor);
    sl_channel_end_span(channel, &span);
    sl_channel_leave(channel);
    return sl_status_within(status, "put");
}

static sl_status describe_array(const sl_channel *channel, const sl_array *array,
                                sl_tensor *tensor) {
    SL_TRY(sl_tensor_make(array->shape.dtype, array->shape.rank, array->shape.dims, tensor));
    if (array->device >= sl_runtime_device_count(channel->host.runtime)) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no device %zu", array->device);
    }
    tensor->device = (uint32_t)array->device;
    if (sl_tensor_count(tensor) == 0) {
        return SL_OK;
    }
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t stride = array->strides[axis];
        if (tensor->dims[axis] > 1 && (stride < -SL_MAX_ELEMENTS || stride > SL_MAX_ELEMENTS)) {
            return sl_fail(SL_CODE_ARGUMENT, "a stride is past the limit of 2^40 elements");
        }
        tensor->strides[axis] = tensor->dims[axis] > 1 ? stride : tensor->strides[axis];
    }
    if (!array->data || (uintptr_t)array->data % sl_dtype_bytes(tensor->dtype) != 0) {
        return sl_fail(SL_CODE_ARGUMENT, "the array has no address, or one that is not aligned");
    }
    return tensor->device == 0 || sl_tensor_is_dense(tensor)
               ? SL_OK
               : sl_fail(SL_CODE_UNSUPPORTED, "an array on a device must be row-major");
}

static sl_status wrap(sl_channel *channel, const sl_array *array, sl_view *view) {
    sl_tensor tensor;
    sl_room room = {0};
    SL_TRY(describe_array(channel, array, &tensor));
    SL_TRY(make_view(channel, &tensor, view));
    SL_TRY(sl_room_wrap(channel, array->data, &room));
    view->cell->is_exposed = true;
    sl_cell_move_in(channel, view->cell, tensor.device, room);
    return SL_OK;
}

sl_status sl_channel_wrap(sl_channel *channel, const sl_array *array, void (*deleter)(void *),
                          void *context, sl_handle *tensor) {
    if (!array || !tensor) {
        return sl_fail(SL_CODE_ARGUMENT, "wrapping needs an array, and a place for its handle");
    }
    SL_TRY(sl_channel_enter(channel, SL_TO_ISSUE));
    sl_view view = {0};
    sl_status status = wrap(channel, array, &view);
    sl_parcel *parcel = status ? NULL : sl_cell_room(view.cell, view.cell->device)->parcel;
    status = hand_over(channel, &view, status, tensor);
    if (!status && parcel) {
        parcel->deleter = deleter;
        parcel->context = context;
    }
    sl_channel_leave(channel);
    return status;
}
