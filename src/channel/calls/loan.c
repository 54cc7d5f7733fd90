/* Lending a tensor's own memory to the user. */
#include <string.h>

#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "channel/steps/restore.h"
#include "ops/user.h"

struct sl_loan {
    sl_channel *channel; /* referenced */
    sl_cell *cell;       /* held and pinned */
};

static sl_status lend(sl_channel *channel, sl_view *view, sl_array *array, sl_loan *loan) {
    sl_cell *cell = view->cell;
    SL_TRY(sl_failure_report(&channel->failures, sl_view_await(channel, view)));
    SL_TRY(sl_cell_fetch(channel, cell, true));
    SL_TRY(sl_failure_report(&channel->failures, cell->failure));
    *loan = (sl_loan){channel, cell};
    cell->holds++;
    sl_cell_expose(channel, cell);
    sl_channel_reference(channel);
    *array = (sl_array){.shape = sl_shape_of(&view->form->tensor),
                        .device = cell->device,
                        .data = sl_cell_room(cell, cell->device)->address + view->offset};
    memcpy(array->strides, view->form->tensor.strides, sizeof array->strides);
    return SL_OK;
}

sl_status sl_channel_borrow(sl_channel *channel, sl_handle tensor, sl_array *array,
                            sl_loan **loan) {
    if (!array || !loan) {
        return sl_fail(SL_CODE_ARGUMENT, "there is no place for the array, or for the loan");
    }
    SL_TRY(sl_channel_enter(channel, SL_TO_WAIT));
    sl_view view = {0};
    sl_loan *made = NULL;
    sl_status status = sl_handles_copy(&channel->handles, tensor, &view);
    status = status ? status : sl_allocate(sl_system_allocator(), sizeof *made, (void *)&made);
    status = status ? status : lend(channel, &view, array, made);
    sl_view_release(channel, &view);
    sl_channel_leave(channel);
    if (status) {
        sl_release(sl_system_allocator(), made, sizeof *made);
        return status;
    }
    *loan = made;
    return SL_OK;
}

void sl_loan_release(sl_loan *loan) {
    if (!loan) {
        return;
    }
    sl_channel *channel = loan->channel;
    if (!sl_channel_is_inherited(channel)) {
        sl_lock(&channel->lock);
        loan->cell->pins--;
        sl_cell_release(channel, loan->cell);
        sl_channel_unlock(channel);
    }
    sl_release(sl_system_allocator(), loan, sizeof *loan);
    sl_channel_unreference(channel);
}
