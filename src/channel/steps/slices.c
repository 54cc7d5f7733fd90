/* A step that is too large to run whole goes through its output in bands of rows. Each band is
 * written to the spill file, and each large input is read from there into a window that holds just
 * what the band needs. The bits are the same, since operators compute any region alike. */
#include "channel/steps/slices.h"

#include "channel/cells/levels.h"
#include "channel/channel.h"
#include "ops/call.h"
#include "ops/move/transfer.h"
#include "ops/support.h"
#include "plan/fit/sweep.h"

/* Narrower bands would be mostly system calls. */
enum {
    MOST_ROUNDS = 4096
};

typedef struct window {
    size_t bytes; /* 0 if the input is used whole */
    char *memory;
    sl_interval held;
    bool is_pinned;
} window;

typedef struct slicer {
    sl_step_state *step;
    sl_member member; /* the step, as a sweep of one */
    window *windows;  /* for each input, and then for output 0 */
    size_t need;      /* of the whole step */
    sl_slot slot;     /* for output 0, if that has a window */

    /* In place of a copy's own. Its input then needs no memory at all. */
    sl_routine reading;
    sl_transfer transfer;
} slicer;

static const sl_routine *routine_of(const slicer *self) {
    return self->step->computation.routine;
}

static bool reads_file(const slicer *self) {
    return routine_of(self) == &self->reading;
}

/* The bytes of an input's cell that a band reads. */
static sl_interval interval_of(const slicer *self, size_t input, const sl_region *band) {
    sl_draw draw = {.operand = (uint32_t)input,
                    .tensor = self->member.call->inputs[input],
                    .offset = self->step->recipe->inputs[input].offset};
    sl_interval read = sl_draw_read(&self->member, &draw, band);
    read.low -= read.low % SL_CACHE_LINE;
    return read.low < read.high ? read : (sl_interval){0};
}

/* Footprints say nothing of panels, and the user's memory costs nothing. */
static bool can_slide(const slicer *self, size_t input) {
    const sl_cell *cell = self->step->recipe->inputs[input].cell;
    return cell && !cell->is_constant && !sl_room_is_foreign(&cell->host) && !reads_file(self) &&
           sl_call_layout(self->member.call, input) != SL_LAYOUT_PANELS;
}

typedef sl_status band_function(slicer *self, const sl_turn *turn);

static sl_status for_each_band(slicer *self, band_function *function) {
    sl_sweep sweep = {.members = &self->member, .member_count = 1};
    sl_cursor cursor;
    sl_sweeper sweeper = sl_sweep_begin(&sweep, &cursor);
    for (sl_turn turn; !self->step->error && sl_sweep_next(&sweeper, &turn);) {
        SL_TRY(function(self, &turn));
    }
    return SL_OK;
}

static sl_status widen_windows(slicer *self, const sl_turn *turn) {
    for (size_t i = 0; i < self->member.call->input_count; i++) {
        sl_interval read =
            can_slide(self, i) ? interval_of(self, i, &turn->band) : (sl_interval){0};
        self->windows[i].bytes = sl_size_max(self->windows[i].bytes, read.high - read.low);
    }
    return SL_OK;
}

static void measure(slicer *self, int64_t rounds) {
    const sl_routine *routine = routine_of(self);
    const sl_call *call = &routine->call;
    int order[SL_MAX_RANK];
    sl_tensor_order(call->outputs[0], order);
    sl_rows rows = sl_rows_cut(&routine->work, order, rounds);
    size_t band_bytes = rows.depth ? rows.bytes * (size_t)sl_min(rows.most, rows.line) : 0;
    self->member =
        (sl_member){.call = call, .rows = rows, .must_finish = true, .window_bytes = band_bytes};
    for (size_t i = 0; i < call->input_count; i++) {
        self->windows[i] = (window){0};
    }
    self->windows[call->input_count] = (window){.bytes = band_bytes};
    (void)for_each_band(self, widen_windows); /* it cannot fail */

    self->need = sl_heap_cost(sl_scratch_bytes(routine, self->step->computation.seats));
    for (size_t i = 0; !reads_file(self) && i < call->input_count; i++) {
        const sl_cell *cell = self->step->recipe->inputs[i].cell;
        size_t whole = cell && !sl_room_is_foreign(&cell->host) ? cell->bytes : 0;
        window *each = &self->windows[i];
        each->bytes = each->bytes <= whole / 2 ? each->bytes : 0;
        self->need += sl_heap_cost(each->bytes ? each->bytes : whole);
    }
    for (size_t i = 0; i < call->output_count; i++) {
        self->need += sl_heap_cost(i == 0 && band_bytes ? band_bytes : routine->outputs[i].bytes);
    }
}

/* Once it is in the file, it is the first to be evicted for the windows. */
static sl_status file_input(sl_channel *channel, sl_cell *cell) {
    if (cell->is_filed) {
        return SL_OK;
    }
    SL_TRY(sl_cell_pin(channel, cell, 0));
    sl_status status = sl_cell_file(channel, cell);
    cell->pins--;
    return status;
}

static sl_status take_memory(slicer *self) {
    sl_step_state *step = self->step;
    sl_channel *channel = step->channel;
    size_t input_count = self->member.call->input_count;
    for (size_t i = 0; i < input_count; i++) {
        if (self->windows[i].bytes || reads_file(self)) {
            SL_TRY(file_input(channel, step->recipe->inputs[i].cell));
        }
    }
    for (size_t i = 0; i <= input_count; i++) {
        window *each = &self->windows[i];
        const sl_edge *edge = i < input_count ? &step->recipe->inputs[i] : NULL;
        if (each->bytes) {
            SL_TRY(sl_channel_allocate(channel, &channel->host.heap->working, each->bytes,
                                       (void *)&each->memory));
        } else if (edge && reads_file(self)) {
            self->transfer.offset = edge->cell->slot.offset + (uint64_t)edge->offset;
            step->computation.addresses[i] = &channel->slots.file;
        } else if (edge && edge->cell) {
            SL_TRY(sl_cell_pin(channel, edge->cell, 0));
            each->is_pinned = true;
            step->computation.addresses[i] = edge->cell->host.address + edge->offset;
        }
    }
    return sl_step_take_memory(step, self->member.window_bytes ? 1 : 0);
}

static void give_memory(slicer *self) {
    sl_step_state *step = self->step;
    for (size_t i = 0; i <= self->member.call->input_count; i++) {
        window *each = &self->windows[i];
        sl_release(&step->channel->host.heap->working, each->memory, each->bytes);
        if (each->is_pinned) {
            step->recipe->inputs[i].cell->pins--;
        }
    }
    sl_step_give_memory(step);
}

/* The address that element 0 would have. Operators touch only what is in the window. */
static void *aim_at(const window *at, intptr_t offset) {
    uintptr_t address = (uintptr_t)at->memory + (uintptr_t)offset - at->held.low;
    return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

/* Without the lock: the inputs are wanted, so their slots stay where they are. */
static sl_status read_band(slicer *self, const sl_region *band) {
    for (size_t i = 0; i < self->member.call->input_count; i++) {
        window *each = &self->windows[i];
        const sl_edge *edge = &self->step->recipe->inputs[i];
        sl_interval read = each->bytes ? interval_of(self, i, band) : each->held;
        if (read.low != each->held.low || read.high != each->held.high) {
            each->held = read;
            SL_TRY(sl_extent_read(&self->step->channel->slots.file,
                                  edge->cell->slot.offset + read.low, each->memory,
                                  read.high - read.low));
        }
        if (each->bytes) {
            self->step->computation.addresses[i] = aim_at(each, edge->offset);
        }
    }
    return SL_OK;
}

static sl_status run_band(slicer *self, const sl_turn *turn) {
    sl_step_state *step = self->step;
    sl_channel *channel = step->channel;
    size_t input_count = self->member.call->input_count;
    window *output = &self->windows[input_count];
    if (atomic_load(channel->host.cancelling)) {
        return sl_fail(SL_CODE_CANCELLED, "the Runtime was stopped");
    }
    if (output->bytes) {
        output->held = (sl_interval){turn->kept.high, turn->end};
        step->computation.addresses[input_count] = aim_at(output, 0);
    }
    sl_channel_unlock(channel);
    sl_status status = read_band(self, &turn->band);
    sl_lock(&channel->lock);
    SL_TRY(status);
    step->computation.band = &turn->band;
    sl_step_compute(step);
    step->computation.band = NULL;
    if (output->bytes && !step->error) {
        sl_channel_unlock(channel);
        status = sl_extent_write(&channel->slots.file, self->slot.offset + output->held.low,
                                 output->memory, output->held.high - output->held.low);
        sl_lock(&channel->lock);
    }
    return status;
}

static void publish_from_file(slicer *self, bool succeeded) {
    sl_channel *channel = self->step->channel;
    sl_cell *cell = self->step->recipe->outputs[0];
    if (!succeeded || !sl_cell_is_awaited(cell)) {
        sl_slots_give(&channel->slots, &self->slot);
        return;
    }
    sl_slots_move(&channel->slots, &self->slot, &cell->slot);
    cell->is_filed = true;
    cell->recomputes += self->step->recipe->has_run;
    sl_cell_settle(channel, cell);
}

static sl_status run_bands(slicer *self) {
    sl_step_state *step = self->step;
    bool files = self->member.window_bytes > 0;
    SL_TRY(files ? sl_slots_take(&step->channel->slots, &self->slot,
                                 routine_of(self)->outputs[0].bytes)
                 : SL_OK);
    sl_status status = for_each_band(self, run_band);
    if (files) {
        publish_from_file(self, !status && !step->error);
    }
    if (!status) {
        sl_step_publish(step);
    }
    return status;
}

/* Ever narrower bands; and at last, scratch for one thread. */
static sl_status try_each_width(slicer *self, sl_status status) {
    size_t least = SIZE_MAX;
    for (int64_t rounds = 2; sl_status_code(status) == SL_CODE_BUDGET; rounds *= 2) {
        if (rounds > MOST_ROUNDS && self->step->computation.seats == 1) {
            return sl_step_refuse(self->step, least, ", even in slices", status);
        }
        if (rounds > MOST_ROUNDS) {
            self->step->computation.seats = 1;
            rounds = 2;
        }
        measure(self, rounds);
        least = sl_size_min(least, self->need);
        if (sl_step_could_fit(self->step, self->need)) {
            sl_status_release(status);
            status = take_memory(self);
            status = status ? status : run_bands(self);
            give_memory(self);
        }
    }
    return status;
}

/* A band of a copy may gather from all over its input, as a transposition does. So it reads the
 * file itself, unless it is spreading out an input that is smaller than its output. */
static sl_status read_in_place_of_copying(slicer *self) {
    const sl_routine *copy = routine_of(self);
    if (copy->call.op != &sl_op_copy || !can_slide(self, 0) ||
        self->step->recipe->inputs[0].cell->bytes < copy->outputs[0].bytes) {
        return SL_OK;
    }
    sl_routine *reading = &self->reading;
    *reading =
        (sl_routine){.kind = SL_ROUTINE_COMPUTE, .call = copy->call, .outputs = copy->outputs};
    reading->call.op = &sl_op_read;
    reading->call.params = &self->transfer;
    self->step->computation.routine = reading;
    return sl_call_prepare(&reading->call, self->step->computation.seats, &reading->work);
}

sl_status sl_step_run_in_slices(sl_step_state *step, sl_status refusal) {
    const sl_routine *routine = step->computation.routine;
    slicer self = {.step = step, .member.call = &routine->call};
    size_t bytes = (routine->call.input_count + 1) * sizeof *self.windows;
    sl_status status = sl_allocate(sl_system_allocator(), bytes, (void *)&self.windows);
    status = status ? status : read_in_place_of_copying(&self);
    if (status) {
        sl_status_release(refusal);
    } else {
        status = try_each_width(&self, refusal);
    }
    step->computation.routine = routine;
    sl_release(sl_system_allocator(), self.windows, bytes);
    return status;
}
