/* A piece at a time: read it into the frame's staging memory, queue its copy, and go on when the
 * stream has passed that. */
#include "frame/stock.h"

#include "frame/frame.h"

static void advance(sl_task *task, unsigned seat);

static sl_frame *frame_of(sl_task *task) {
    return SL_CONTAINER_OF(task, sl_frame, stocking.task);
}

static void resume(sl_task *task, unsigned seat) {
    (void)seat;
    task->run = advance;
    sl_pool_submit(frame_of(task)->pool, task);
}

/* If it leaves a marker, that is to be placed, whatever it returns. */
static sl_status send_piece(sl_frame *frame, const sl_replica *replica) {
    sl_stocking *self = &frame->stocking;
    const sl_constant *constant = replica->constant;
    size_t size = sl_dtype_bytes(constant->tensor.dtype);
    int64_t count = sl_tensor_count(&constant->tensor) - self->sent;
    const void *from = constant->data;
    if (!from) {
        count = sl_min(count, (int64_t)(frame->plan->staging_bytes / size));
        SL_TRY(sl_constant_read(constant, self->sent, count, frame->staging));
        from = frame->staging;
    }
    sl_device *device = &replica->place->device;
    sl_stream *stream = sl_device_pick_upload_stream(device);
    char *to = (char *)sl_frame_replica_bases(frame)[self->next] + (size_t)self->sent * size;
    self->sent += count;
    sl_status status = sl_marker_take(stream, &self->marker);
    status =
        status ? status : sl_stream_copy(stream, SL_HOST_TO_DEVICE, to, from, (size_t)count * size);
    return sl_status_within(status, "device \"%s\"", device->name);
}

static void collect_piece(sl_frame *frame) {
    sl_marker *marker = frame->stocking.marker;
    sl_outcome_fail(frame->setting->outcome, sl_status_within(marker->status, "device \"%s\"",
                                                              marker->stream->device->name));
    marker->status = SL_OK;
    sl_marker_return(marker);
    frame->stocking.marker = NULL;
}

static void end_claim(sl_frame *frame, sl_replica *replica, bool is_whole) {
    sl_outcome *outcome = frame->setting->outcome;
    if (is_whole && !replica->constant->data) {
        sl_outcome_fail(outcome, sl_file_verify(replica->constant->file));
    }
    sl_tasks waiting = sl_replica_publish(frame->setting->replicas, replica,
                                          is_whole && !sl_outcome_has_error(outcome));
    for (sl_task *task; (task = sl_tasks_take(&waiting, NULL));) {
        resume(task, SL_NO_SEAT);
    }
    frame->stocking.has_claim = false;
    frame->stocking.sent = 0;
}

/* False if the task has been handed on, to a stream or to another run. */
static bool fill(sl_frame *frame, sl_replica *replica) {
    sl_stocking *self = &frame->stocking;
    sl_outcome *outcome = frame->setting->outcome;
    if (!self->has_claim) {
        sl_claim claim = sl_outcome_should_stop(outcome)
                             ? SL_CLAIM_NEEDLESS
                             : sl_replica_claim(frame->setting->replicas, replica, &self->task);
        if (claim != SL_CLAIM_GRANTED) {
            return claim == SL_CLAIM_NEEDLESS;
        }
        self->has_claim = true;
    }
    bool is_whole = self->sent == sl_tensor_count(&replica->constant->tensor);
    if (!is_whole && !sl_outcome_should_stop(outcome)) {
        sl_outcome_fail(outcome, send_piece(frame, replica));
    }
    if (self->marker) {
        self->task.run = resume;
        sl_marker_place(self->marker, &self->task);
        return false;
    }
    end_claim(frame, replica, is_whole);
    return true;
}

static void advance(sl_task *task, unsigned seat) {
    sl_frame *frame = frame_of(task);
    sl_stocking *self = &frame->stocking;
    if (self->marker) {
        collect_piece(frame);
    }
    for (; self->next < frame->plan->replicas.count; self->next++) {
        if (!fill(frame, frame->plan->replicas.items[self->next])) {
            return;
        }
    }
    self->then->run(self->then, seat);
}

void sl_frame_stock(sl_frame *frame, sl_task *then, unsigned seat) {
    frame->stocking = (sl_stocking){.task.owner = frame->setting->owner, .then = then};
    advance(&frame->stocking.task, seat);
}
