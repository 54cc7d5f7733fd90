/* Tensors are put straight from their file, and read a box at a time. */
#include "train/pieces.h"

#include <errno.h>
#include <fcntl.h>

#include "channel/cells/read.h"
#include "channel/channel.h"
#include "formats/filed.h"

/* Enough that a system call for each costs little, and a small part of any workable limit. */
#define PIECE_BYTES (128 * SL_KIB)

static sl_status allocate(sl_channel *channel, size_t bytes, void **block) {
    SL_TRY(sl_channel_enter(channel, SL_TO_WAIT));
    sl_status status = sl_channel_allocate(channel, channel->records.source, bytes, (void *)block);
    sl_channel_leave(channel);
    return status;
}

static sl_status open_in_place(const sl_constant *constant, sl_value **value) {
    sl_file file = *constant->file;
    file.descriptor = fcntl(file.descriptor, F_DUPFD_CLOEXEC, 0);
    if (file.descriptor < 0) {
        return sl_fail_errno(SL_CODE_SYSTEM, errno, "%s: cannot be opened again", file.path);
    }
    sl_encoding encoding = {.tensor = constant->tensor, .data_at = constant->offset};
    sl_status status = sl_value_adopt_file(&file, &encoding, value);
    if (status) {
        sl_os_close(file.descriptor);
    }
    return status;
}

typedef struct decoding {
    const sl_constant *constant;
    int64_t done;
    sl_status status;
} decoding;

static void decode_next(void *context, size_t count, void *elements) {
    decoding *self = context;
    if (!self->status) {
        self->status = sl_constant_read(self->constant, self->done, (int64_t)count, elements);
    }
    self->done += (int64_t)count;
}

static sl_status put_through_file(sl_channel *channel, const sl_constant *constant,
                                  const sl_put_options *options, sl_handle *tensor) {
    const sl_tensor *shape = &constant->tensor;
    decoding self = {.constant = constant};
    sl_value *value = NULL;
    sl_status status =
        sl_constant_is_as_stored(constant)
            ? open_in_place(constant, &value)
            : sl_value_create_in_file(shape->dtype, shape->rank, shape->dims,
                                      channel->host.spill->folder, decode_next, &self, &value);
    status = sl_status_join(self.status, status);
    status = status ? status : sl_channel_put(channel, value, options, tensor);
    sl_value_release(value);
    return status;
}

/* Varints are decoded from their start for each piece, so one piece is best. */
static sl_status put_through_memory(sl_channel *channel, const sl_constant *constant,
                                    const sl_put_options *options, sl_handle *tensor) {
    size_t bytes = sl_size_max(sl_tensor_bytes(&constant->tensor), 1);
    void *block = NULL;
    SL_TRY(allocate(channel, bytes, &block));
    sl_value value = sl_value_over(&constant->tensor, block);
    sl_status status = sl_constant_read(constant, 0, sl_tensor_count(&constant->tensor), block);
    status = status ? status : sl_channel_put(channel, &value, options, tensor);
    sl_release(channel->records.source, block, bytes);
    return status;
}

sl_status sl_put_constant(sl_channel *channel, const sl_constant *constant,
                          const sl_put_options *options, sl_handle *tensor) {
    if (constant->data) {
        sl_value value = sl_value_over(&constant->tensor, (void *)constant->data);
        return sl_channel_put(channel, &value, options, tensor);
    }
    if (!sl_constant_is_as_stored(constant)) {
        sl_status status = put_through_memory(channel, constant, options, tensor);
        if (sl_status_code(status) != SL_CODE_BUDGET) {
            return status;
        }
        sl_status_release(status);
    }
    return put_through_file(channel, constant, options, tensor);
}

/* With the lock. May unlock. */
static sl_status read_pieces(sl_channel *channel, sl_view *view, const sl_tensor *expected,
                             void *piece, sl_output *to) {
    SL_TRY(sl_failure_report(&channel->failures, sl_view_await(channel, view)));
    const sl_tensor *whole = &view->form->tensor;
    if (whole->dtype != expected->dtype || !sl_tensor_same_dims(whole, expected)) {
        return sl_fail(SL_CODE_ARGUMENT, "has become %s; it must be %s", sl_tensor_text(whole).text,
                       sl_tensor_text(expected).text);
    }
    int64_t size = (int64_t)sl_dtype_bytes(whole->dtype);
    for (int64_t first = 0, total = sl_tensor_count(expected); first < total && !to->status;) {
        sl_region box;
        int64_t most = sl_min(total - first, (int64_t)PIECE_BYTES / size);
        int64_t count = sl_leading_box(expected, first, most, &box);
        sl_tensor part = *whole;
        for (int axis = 0; axis < part.rank; axis++) {
            part.dims[axis] = box.count[axis];
        }
        SL_TRY(sl_cell_read(channel, view->cell, &part,
                            view->offset + sl_region_offset(&box, whole) * size, piece));
        sl_channel_unlock(channel);
        sl_output_put(to, piece, (size_t)(count * size));
        sl_lock(&channel->lock);
        first += count;
    }
    return SL_OK;
}

sl_status sl_write_tensor(sl_channel *channel, sl_handle tensor, const sl_tensor *expected,
                          sl_output *to) {
    size_t bytes = sl_size_min(sl_tensor_bytes(expected) + 1, PIECE_BYTES);
    void *piece = NULL;
    SL_TRY(sl_channel_enter(channel, SL_TO_WAIT));
    sl_view view = {0};
    sl_status status = sl_handles_copy(&channel->handles, tensor, &view);
    status = status ? status
                    : sl_channel_allocate(channel, channel->records.source, bytes, (void *)&piece);
    status = status ? status : read_pieces(channel, &view, expected, piece, to);
    sl_release(channel->records.source, piece, bytes);
    sl_view_release(channel, &view);
    sl_channel_leave(channel);
    return status;
}
