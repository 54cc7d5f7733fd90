/* Works out whose turn it is, from the operators' footprints. */
#include "plan/fit/sweep.h"

#include "ops/support.h"

#define NOBODY UINT32_MAX

static const sl_cut *find_cut(const sl_work *work, int axis) {
    for (int i = 0; i < work->cut_count; i++) {
        if (work->cuts[i].axis == axis) {
            return &work->cuts[i];
        }
    }
    return NULL;
}

sl_rows sl_rows_cut(const sl_work *work, const int *order, int64_t rounds) {
    const sl_tensor *output = work->output;
    sl_rows rows = {.count = 1, .line = 1, .grain = 1};
    int64_t stride = sl_tensor_count(output);
    bool in_order = true;
    for (int i = 0; i < output->rank && rows.count < rounds && rows.grain == 1; i++) {
        int axis = order[i];
        const sl_cut *cut = find_cut(work, axis);
        if (output->dims[axis] == 1) {
            continue;
        }
        if (!cut) {
            break;
        }
        rows.axes[rows.depth++] = axis;
        rows.line = output->dims[axis];
        rows.count *= rows.line;
        rows.grain = cut->grain;
        stride /= rows.line;
        in_order = in_order && output->strides[axis] == stride;
    }
    rows.most = sl_divide_up(sl_divide_up(rows.count, rounds), rows.grain) * rows.grain;
    rows.bytes = in_order ? (size_t)stride * sl_dtype_bytes(output->dtype) : 0;
    return rows;
}

/* Where the band that starts at `row` ends, on the way to `goal`. */
static int64_t band_end(const sl_rows *rows, int64_t row, int64_t goal) {
    int64_t wanted = sl_divide_up(sl_min(goal - row, rows->most), rows->grain) * rows->grain;
    return row + sl_min(wanted, rows->line - row % rows->line);
}

static sl_region band_of(const sl_member *member, int64_t row, int64_t end) {
    const sl_rows *rows = &member->rows;
    const sl_tensor *output = member->call->outputs[0];
    sl_region band = sl_region_whole(output);
    int64_t count = end - row;
    for (int level = rows->depth - 1; level >= 0; level--) {
        int axis = rows->axes[level];
        band.start[axis] = row % output->dims[axis];
        band.count[axis] = count;
        row /= output->dims[axis];
        count = 1;
    }
    return band;
}

static sl_region footprint(const sl_call *call, const sl_draw *draw, const sl_region *region) {
    sl_region needed = sl_region_whole(draw->tensor);
    if (draw->operand >= call->input_count) {
        const sl_tensor *input = draw->tensor;
        sl_footprint_pointwise(&(sl_call){.inputs = &input, .outputs = call->outputs}, 0, region,
                               &needed);
    } else if (call->op->footprint) {
        call->op->footprint(call, draw->operand, region, &needed);
    }
    return needed;
}

sl_interval sl_draw_read(const sl_member *reader, const sl_draw *draw, const sl_region *region) {
    const sl_tensor *tensor = draw->tensor;
    sl_region needed = footprint(reader->call, draw, region);
    int64_t low = 0;
    int64_t high = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (needed.count[axis] <= 0) {
            return (sl_interval){SIZE_MAX, 0};
        }
        int64_t stride = sl_tensor_stride_in(tensor, tensor->rank, axis);
        int64_t first = needed.start[axis] * stride;
        int64_t last = first + (needed.count[axis] - 1) * stride;
        low += sl_min(first, last);
        high += sl_max(first, last);
    }
    int64_t size = (int64_t)sl_dtype_bytes(tensor->dtype);
    return (sl_interval){(size_t)(draw->offset + low * size),
                         (size_t)(draw->offset + (high + 1) * size)};
}

/* The rows from `row` on are at most one box for each axis: the rest of the line, then the rest of
 * the plane, and so on outwards. */
static size_t lowest_yet_to_read(const sl_member *reader, const sl_draw *draw, int64_t row) {
    const sl_rows *rows = &reader->rows;
    if (row == rows->count) {
        return SIZE_MAX;
    }
    sl_region box = band_of(reader, row, row + rows->line - row % rows->line);
    size_t lowest = sl_draw_read(reader, draw, &box).low;
    const int64_t *dims = reader->call->outputs[0]->dims;
    for (int level = rows->depth - 2; level >= 0; level--) {
        int axis = rows->axes[level];
        int inner = rows->axes[level + 1];
        box.start[inner] = 0;
        box.count[inner] = dims[inner];
        box.count[axis] = dims[axis] - ++box.start[axis];
        if (box.count[axis] > 0) {
            lowest = sl_size_min(lowest, sl_draw_read(reader, draw, &box).low);
        }
    }
    return lowest;
}

sl_interval sl_draw_interval(const sl_member *reader, const sl_draw *draw, int64_t row) {
    sl_region band = band_of(reader, row, band_end(&reader->rows, row, reader->rows.count));
    return (sl_interval){lowest_yet_to_read(reader, draw, row),
                         sl_draw_read(reader, draw, &band).high};
}

sl_sweeper sl_sweep_begin(const sl_sweep *sweep, sl_cursor *cursors) {
    for (uint32_t i = 0; i < sweep->member_count; i++) {
        cursors[i] = (sl_cursor){0};
    }
    return (sl_sweeper){sweep, cursors, NOBODY};
}

static void ask(sl_sweeper *sweeper, uint32_t member, int64_t goal) {
    sweeper->cursors[member].goal = goal;
    sweeper->cursors[member].asker = sweeper->current;
    sweeper->current = member;
}

/* Asks for a band from the member that must finish and would then still be furthest behind, so that
 * those which share a source keep abreast. False if all have finished. */
static bool ask_the_slowest(sl_sweeper *sweeper) {
    uint32_t slowest = NOBODY;
    int64_t goal = 0;
    double least = 2;
    for (uint32_t i = sweeper->sweep->member_count; i-- > 0;) {
        const sl_member *member = &sweeper->sweep->members[i];
        int64_t done = sweeper->cursors[i].done;
        if (!member->must_finish || done == member->rows.count) {
            continue;
        }
        int64_t end = band_end(&member->rows, done, member->rows.count);
        double progress = (double)end / (double)member->rows.count;
        if (progress < least) {
            least = progress;
            slowest = i;
            goal = end;
        }
    }
    if (slowest != NOBODY) {
        ask(sweeper, slowest, goal);
    }
    return slowest != NOBODY;
}

static int64_t rows_needed(const sl_member *reader, const sl_draw *draw, const sl_rows *source,
                           const sl_region *band) {
    if (!draw->tensor || !source->bytes) {
        return source->count;
    }
    return (int64_t)((sl_draw_read(reader, draw, band).high + source->bytes - 1) / source->bytes);
}

/* Asks the first source that has not yet made what the band reads. False if all have. */
static bool ask_a_source(sl_sweeper *sweeper, const sl_member *member, const sl_region *band) {
    for (const sl_draw *draw = member->draws; draw < member->draws + member->draw_count; draw++) {
        int64_t needed =
            rows_needed(member, draw, &sweeper->sweep->members[draw->source].rows, band);
        if (sweeper->cursors[draw->source].done < needed) {
            ask(sweeper, draw->source, needed);
            return true;
        }
    }
    return false;
}

static sl_interval still_needed(const sl_sweeper *sweeper, const sl_member *member, int64_t done) {
    size_t made = (size_t)done * member->rows.bytes;
    size_t lowest = made;
    for (const sl_draw *draw = member->first_reader; draw; draw = draw->next_from_source) {
        lowest = sl_size_min(lowest, lowest_yet_to_read(&sweeper->sweep->members[draw->reader],
                                                        draw, sweeper->cursors[draw->reader].done));
    }
    return (sl_interval){lowest - lowest % SL_CACHE_LINE, made};
}

bool sl_sweep_next(sl_sweeper *sweeper, sl_turn *turn) {
    while (sweeper->current != NOBODY || ask_the_slowest(sweeper)) {
        const sl_member *member = &sweeper->sweep->members[sweeper->current];
        sl_cursor *cursor = &sweeper->cursors[sweeper->current];
        if (cursor->done >= cursor->goal) {
            sweeper->current = cursor->asker;
            continue;
        }
        int64_t end = band_end(&member->rows, cursor->done, cursor->goal);
        turn->band = band_of(member, cursor->done, end);
        if (ask_a_source(sweeper, member, &turn->band)) {
            continue;
        }
        turn->member = sweeper->current;
        turn->share = (double)(end - cursor->done) / (double)member->rows.count;
        if (member->window_bytes) {
            turn->kept = still_needed(sweeper, member, cursor->done);
            turn->end = (size_t)end * member->rows.bytes;
        }
        cursor->done = end;
        return true;
    }
    return false;
}
