/* A swapped cell comes back into memory if there is room to spare. Otherwise it is read straight
 * from the file, so a read evicts nothing, and works on a tensor larger than the limit. */
#include "channel/cells/read.h"

#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "channel/steps/compute.h"
#include "channel/steps/restore.h"
#include "ops/call.h"
#include "ops/move/transfer.h"
#include "ops/support.h"

typedef struct reader {
    sl_channel *channel;
    sl_cell *cell;
    const sl_tensor *tensor;
    intptr_t offset;
    sl_tensor dense;
    void *to;
} reader;

/* Without the lock. Its scratch is the caller's, like the result. */
static sl_status read_file(reader *self) {
    sl_transfer transfer = {self->cell->slot.offset + (uint64_t)self->offset};
    sl_routine routine = {.call = {.op = &sl_op_read,
                                   .params = &transfer,
                                   .kernels = self->channel->host.kernels,
                                   .input_count = 1,
                                   .output_count = 1,
                                   .inputs = &self->tensor,
                                   .outputs = (sl_tensor *[]){&self->dense}},
                          .whole = sl_region_whole(&self->dense)};
    SL_TRY(sl_call_prepare(&routine.call, 1, &routine.work));
    routine.tile_count = sl_work_tile_count(&routine.work);
    sl_computation computation = {.routine = &routine,
                                  .addresses = (void *[]){&self->channel->slots.file, self->to}};
    size_t scratch_bytes = sl_scratch_bytes(&routine, 1);
    SL_TRY(sl_allocate(sl_system_allocator(), scratch_bytes, (void *)&computation.scratch));
    sl_status status = sl_computation_run_here(&computation);
    sl_release(sl_system_allocator(), computation.scratch, scratch_bytes);
    return status;
}

static sl_status read_host(void *context, bool last) {
    (void)last;
    reader *self = context;
    sl_channel *channel = self->channel;
    SL_TRY(sl_cell_pin(channel, self->cell, 0));
    const char *from = self->cell->host.address + self->offset;
    sl_region whole = sl_region_whole(&self->dense);
    sl_channel_begin_copying(channel);
    sl_channel_unlock(channel);
    sl_copy_region(channel->host.kernels, &whole, &self->dense, self->to, self->tensor, from);
    sl_lock(&channel->lock);
    self->cell->pins--;
    sl_channel_end_copying(channel);
    return SL_OK;
}

static bool has_room_for(sl_heap *heap, size_t bytes) {
    return sl_ledger_balance(&heap->ledger).used + sl_heap_cost(bytes) <= heap->aim;
}

static sl_status read_made(reader *self) {
    sl_channel *channel = self->channel;
    sl_cell *cell = self->cell;
    if (cell->failure || sl_tensor_count(self->tensor) == 0) {
        return sl_failure_report(&channel->failures, cell->failure);
    }
    if (cell->host.address) {
        return read_host(self, true);
    }
    if (!cell->is_filed || has_room_for(channel->host.heap, cell->bytes)) {
        sl_status status = sl_channel_attempt(channel, read_host, self);
        if (!status || !cell->is_filed) {
            return status;
        }
        sl_status_release(status);
    }
    sl_channel_unlock(channel);
    sl_status status = read_file(self);
    sl_lock(&channel->lock);
    return status;
}

sl_status sl_cell_read(sl_channel *channel, sl_cell *cell, const sl_tensor *tensor, intptr_t offset,
                       void *to) {
    reader self = {channel, cell, tensor, offset, *tensor, to};
    sl_tensor_set_dense(&self.dense);
    SL_TRY(sl_cell_restore(channel, cell));
    cell->wants++;
    sl_status status = read_made(&self);
    cell->wants--;
    return status;
}
