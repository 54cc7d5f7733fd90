/* Asking about a tensor, and getting a copy of it. */
#include <string.h>

#include "base/value.h"
#include "channel/cells/levels.h"
#include "channel/cells/read.h"
#include "channel/channel.h"
#include "ops/user.h"

static sl_residence residence_of(const sl_channel *channel, sl_cell *cell) {
    if (cell->failure) {
        return SL_RESIDENCE_FAILED;
    }
    if (sl_cell_room(cell, cell->device)->address) {
        return SL_RESIDENCE_RESIDENT;
    }
    if (sl_cell_has_copy(cell)) {
        return cell->host.address ? SL_RESIDENCE_ON_HOST : SL_RESIDENCE_ON_DISK;
    }
    return cell->ticket > channel->queue.done ? SL_RESIDENCE_PENDING : SL_RESIDENCE_DROPPED;
}

sl_status sl_channel_describe(sl_channel *channel, sl_handle tensor, sl_tensor_info *info) {
    if (!info) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no place for the description");
    }
    SL_TRY(sl_channel_enter(channel, SL_TO_LOOK));
    sl_view *view = NULL;
    sl_status status = sl_handles_find(&channel->handles, tensor, &view);
    if (!status) {
        const sl_variable *variable = *sl_handles_variable(&channel->handles, tensor);
        sl_tensor_info all = {.size = info->size,
                              .dtype = view->cell->dtype,
                              .device = view->cell->device,
                              .has_shape = view->form || view->cell->ticket <= channel->queue.done,
                              .residence = residence_of(channel, view->cell),
                              .is_tracked = variable != NULL,
                              .is_parameter = sl_variable_is_parameter(variable)};
        memcpy(info, &all, sl_size_min(all.size, sizeof all));
    }
    sl_channel_leave(channel);
    return status;
}

/* Only here does a handle learn a shape that depended on data. Were it to do so whenever the worker
 * got there, timing would decide the layout of what is applied to it, and so the last bits. */
static sl_status find_shape(sl_channel *channel, sl_handle tensor, sl_view *view) {
    SL_TRY(sl_handles_copy(&channel->handles, tensor, view));
    if (view->form) {
        return SL_OK;
    }
    SL_TRY(sl_failure_report(&channel->failures, sl_view_await(channel, view)));
    sl_view *own = NULL;
    SL_TRY(sl_handles_find(&channel->handles, tensor, &own));
    if (own->cell == view->cell && !own->form) {
        own->form = sl_form_hold(view->form);
    }
    return SL_OK;
}

sl_status sl_channel_shape(sl_channel *channel, sl_handle tensor, sl_shape *shape) {
    if (!shape) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no place for the shape");
    }
    SL_TRY(sl_channel_enter(channel, SL_TO_WAIT));
    sl_view view = {0};
    sl_status status = find_shape(channel, tensor, &view);
    if (!status) {
        *shape = sl_shape_of(&view.form->tensor);
    }
    sl_view_release(channel, &view);
    sl_channel_leave(channel);
    return status;
}

static sl_status get(sl_channel *channel, sl_view *view, sl_value **value) {
    SL_TRY(sl_failure_report(&channel->failures, sl_view_await(channel, view)));
    sl_tensor dense = view->form->tensor;
    sl_tensor_set_dense(&dense);
    dense.device = 0;
    sl_value *made = NULL;
    SL_TRY(sl_value_allocate(&dense, &made));
    sl_status status =
        sl_cell_read(channel, view->cell, &view->form->tensor, view->offset, made->data);
    if (status) {
        sl_value_release(made);
        return status;
    }
    *value = made;
    return SL_OK;
}

sl_status sl_channel_get(sl_channel *channel, sl_handle tensor, sl_value **value) {
    if (!value) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no place for the value");
    }
    SL_TRY(sl_channel_enter(channel, SL_TO_WAIT));
    sl_view view = {0};
    sl_status status = sl_handles_copy(&channel->handles, tensor, &view);
    if (!status) {
        sl_observed span;
        sl_channel_begin_span(channel, &span, "Get", "call", 0);
        status = get(channel, &view, value);
        sl_channel_end_span(channel, &span);
    }
    sl_view_release(channel, &view);
    sl_channel_leave(channel);
    return status;
}
