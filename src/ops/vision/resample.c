/* Resizes a line at a time: the input's lines under it are blended into one, which is then sampled
 * along its length. */
#include "ops/vision/resample.h"

#include <string.h>

/* Sized so that a tile is still in L2 for fused operators, and a blended line in L1. */
enum {
    TILE_ELEMENTS = 64 * 1024,
    LINE_ELEMENTS = 6 * 1024,
    MOST_WINDOWS = 1024, /* along one axis of a tile; bounds the tables */
    PIXEL_GRAIN = 64
};

static bool has_channels_last(const sl_tensor *x) {
    return x->rank > 2 && x->dims[1] > 1 && x->strides[1] == 1;
}

sl_layout sl_resample_layout(const sl_call *call, size_t input) {
    if (input > 0) {
        return SL_LAYOUT_UNREAD;
    }
    return has_channels_last(call->inputs[0]) ? SL_LAYOUT_CHANNELS_LAST : SL_LAYOUT_DENSE;
}

void sl_resample_arrange(sl_call *call) {
    if (has_channels_last(call->inputs[0])) {
        sl_tensor_set_channels_last(call->outputs[0]);
    }
}

/* The axis at `depth` in memory, where 0 is outermost. */
static int axis_at(const sl_tensor *x, int depth) {
    if (!has_channels_last(x) || depth == 0) {
        return depth;
    }
    return depth == x->rank - 1 ? 1 : depth + 1;
}

static int64_t most_results(const sl_resample *state, int axis, int64_t pixel) {
    const sl_sampled_axis *sampled = &state->axes[axis];
    if (axis == state->pixel_axis) {
        return LINE_ELEMENTS / state->most_taps[state->line_axis];
    }
    int64_t results = sl_min(MOST_WINDOWS, LINE_ELEMENTS / state->most_taps[axis]);
    bool blends = axis == state->line_axis && state->sampling.filter != SL_FILTER_NEAREST;
    while (blends && results > 1 &&
           sl_sampling_most_inputs(&state->sampling, sampled, results) * pixel > LINE_ELEMENTS) {
        results /= 2;
    }
    return results;
}

static int64_t pixel_extent(const sl_resample *state, const sl_work *work) {
    return state->pixel_axis < 0 ? 1 : sl_work_extent(work, state->pixel_axis);
}

static void cut_tiles(const sl_resample *state, const sl_tensor *x, sl_work *work) {
    for (int depth = 0; depth < x->rank; depth++) {
        int axis = axis_at(x, depth);
        sl_work_limit(work, axis, axis == state->pixel_axis ? PIXEL_GRAIN : 1, INT64_MAX);
    }
    int64_t room = TILE_ELEMENTS;
    for (int depth = x->rank - 1; depth >= 0; depth--) {
        int axis = axis_at(x, depth);
        sl_work_limit(work, axis, 1,
                      sl_min(room, most_results(state, axis, pixel_extent(state, work))));
        room /= sl_work_extent(work, axis);
    }
    for (int depth = 0; depth < x->rank && sl_work_tile_count(work) < work->threads; depth++) {
        sl_work_divide(work, axis_at(x, depth), 1);
    }
}

static size_t take_scratch(sl_work *work, int64_t count, size_t size) {
    size_t at = work->scratch_bytes;
    work->scratch_bytes += sl_round_up((size_t)count * size, SL_CACHE_LINE);
    return at;
}

sl_status sl_resample_prepare(sl_call *call, sl_work *work) {
    sl_resample *state = call->state;
    const sl_tensor *x = call->inputs[0];
    bool blends = state->sampling.filter != SL_FILTER_NEAREST;
    int innermost = axis_at(x, x->rank - 1);
    state->pixel_axis = x->rank > 1 && !state->axes[innermost].resized ? innermost : -1;
    state->line_axis = state->pixel_axis < 0 ? innermost : axis_at(x, x->rank - 2);
    double taps = 1;
    for (int axis = 0; axis < x->rank; axis++) {
        state->most_taps[axis] =
            blends ? sl_sampling_most_inputs(&state->sampling, &state->axes[axis], 1) : 1;
        taps *= (double)state->most_taps[axis];
    }
    work->cost = SL_COST_PER_ELEMENT * (1 + taps / 4) * (double)sl_tensor_count(work->output);
    cut_tiles(state, x, work);
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t results = axis == state->pixel_axis ? 0 : sl_work_extent(work, axis);
        state->windows_at[axis] = take_scratch(work, results, sizeof(sl_range));
        state->weights_at[axis] =
            take_scratch(work, results * state->most_taps[axis], sizeof(float));
    }
    int64_t pixels = sl_sampling_most_inputs(&state->sampling, &state->axes[state->line_axis],
                                             sl_work_extent(work, state->line_axis));
    state->line_at =
        take_scratch(work, blends ? pixels * pixel_extent(state, work) : 0, sizeof(float));
    return SL_OK;
}

static sl_range inputs_under(const sl_resample *state, const sl_region *region, int axis) {
    return sl_sampling_inputs(&state->sampling, &state->axes[axis],
                              (sl_range){region->start[axis], region->count[axis]});
}

void sl_resample_footprint(const sl_call *call, size_t input, const sl_region *region,
                           sl_region *needed) {
    for (int axis = 0; input == 0 && axis < call->inputs[0]->rank; axis++) {
        sl_range inputs = inputs_under(call->state, region, axis);
        needed->start[axis] = inputs.first;
        needed->count[axis] = inputs.count;
    }
}

/* A job's windows along each axis, and what all its lines have in common. */
typedef struct tables {
    const sl_range *windows[SL_MAX_RANK];
    const float *weights[SL_MAX_RANK]; /* `most_taps` for each window */
    int64_t x_strides[SL_MAX_RANK];
    int64_t results, pixel; /* pixels in a line, and elements in a pixel */
    int64_t x_step, y_step; /* between pixels */
    sl_range inputs;        /* along the line */
    uint64_t extrapolation; /* in the tensor's type */
} tables;

static void fill_tables(const sl_job *job, tables *made) {
    const sl_resample *state = job->call->state;
    const sl_tensor *x = job->call->inputs[0];
    const sl_region *region = &job->region;
    int line = state->line_axis;
    *made = (tables){.results = region->count[line],
                     .pixel = state->pixel_axis < 0 ? 1 : region->count[state->pixel_axis],
                     .x_step = sl_tensor_stride_in(x, x->rank, line),
                     .y_step = sl_tensor_stride_in(job->call->outputs[0], x->rank, line),
                     .inputs = inputs_under(state, region, line)};
    sl_convert(&made->extrapolation, x->dtype, 1, &state->sampling.extrapolation, SL_FLOAT32, 1, 1);
    for (int axis = 0; axis < x->rank; axis++) {
        sl_range *windows = (sl_range *)job->scratch + state->windows_at[axis] / sizeof(sl_range);
        float *weights = (float *)job->scratch + state->weights_at[axis] / sizeof(float);
        for (int64_t i = 0; axis != state->pixel_axis && i < region->count[axis]; i++) {
            windows[i] =
                sl_sampling_window(&state->sampling, &state->axes[axis], region->start[axis] + i,
                                   weights + i * state->most_taps[axis]);
        }
        made->windows[axis] = windows;
        made->weights[axis] = weights;
        made->x_strides[axis] = sl_tensor_stride_in(x, x->rank, axis);
    }
}

/* The lines of the input under one line of the output: a box over the other resized axes. */
typedef struct sources {
    int64_t offset; /* of pixel 0 of the first */
    bool outside;   /* of a crop, so there are none */
    int rank;
    int64_t counts[SL_MAX_RANK], strides[SL_MAX_RANK];
    const float *weights[SL_MAX_RANK];
} sources;

/* `line` counts from the region's start. */
static void find_sources(const sl_job *job, const tables *table, const int64_t *line,
                         sources *found) {
    const sl_resample *state = job->call->state;
    found->offset = state->pixel_axis < 0 ? 0 : job->region.start[state->pixel_axis];
    found->outside = false;
    found->rank = 0;
    for (int axis = 0; axis < job->call->inputs[0]->rank; axis++) {
        if (axis == state->line_axis || axis == state->pixel_axis) {
            continue;
        }
        sl_range window = table->windows[axis][line[axis]];
        found->offset += window.first * table->x_strides[axis];
        found->outside |= window.count == 0;
        if (state->axes[axis].resized) {
            found->counts[found->rank] = window.count;
            found->strides[found->rank] = table->x_strides[axis];
            found->weights[found->rank++] =
                table->weights[axis] + line[axis] * state->most_taps[axis];
        }
    }
}

static void extrapolate(const tables *table, char *to, int64_t size) {
    for (int64_t i = 0; i < table->pixel; i++) {
        memcpy(to + i * size, &table->extrapolation, (size_t)size);
    }
}

static inline void pick_pixels(const tables *table, const sl_range *windows, char *to,
                               const char *from, int64_t size, int64_t pixel) {
    int64_t x_step = table->x_step * size;
    int64_t y_step = table->y_step * size;
    for (const sl_range *end = windows + table->results; windows < end; windows++, to += y_step) {
        if (windows->count > 0) {
            memcpy(to, from + windows->first * x_step, (size_t)(pixel * size));
        } else {
            extrapolate(table, to, size);
        }
    }
}

static void pick_line(const tables *table, const sl_range *windows, char *to, const char *from,
                      int64_t size) {
    switch (table->pixel == 1 ? size : 0) { /* a constant size makes each memcpy one move */
    case 1: pick_pixels(table, windows, to, from, 1, 1); break;
    case 2: pick_pixels(table, windows, to, from, 2, 1); break;
    case 4: pick_pixels(table, windows, to, from, 4, 1); break;
    case 8: pick_pixels(table, windows, to, from, 8, 1); break;
    default: pick_pixels(table, windows, to, from, size, table->pixel); break;
    }
}

/* The next two round alike, so a sum's bits do not depend on which of them made it. */
static inline void add_weighted(float *restrict to, const float *restrict from, int64_t count,
                                float weight, bool starts) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = starts ? from[i] * weight : to[i] + from[i] * weight;
    }
}

static inline void blend_two(float *restrict to, const float *restrict from, int64_t count,
                             const float *weights) {
    float a = weights[0];
    float b = weights[1];
    for (int64_t i = 0; i < count; i++) {
        to[i] = from[i] * a + from[count + i] * b;
    }
}

/* Leaves the pixels of `blended` without gaps. */
static void blend_lines(const tables *table, const sources *lines, const float *x, float *blended) {
    bool joined = table->x_step == table->pixel;
    int64_t runs = joined ? 1 : table->inputs.count;
    int64_t length = joined ? table->inputs.count * table->pixel : table->pixel;
    int64_t tap[SL_MAX_RANK] = {0};
    bool starts = true;
    do {
        int64_t offset = lines->offset + table->inputs.first * table->x_step;
        float weight = 1;
        for (int axis = 0; axis < lines->rank; axis++) {
            offset += tap[axis] * lines->strides[axis];
            weight *= lines->weights[axis][tap[axis]];
        }
        for (int64_t run = 0; run < runs; run++) {
            add_weighted(blended + run * length, x + (offset + run * table->x_step), length, weight,
                         starts);
        }
        starts = false;
    } while (sl_next_index(tap, lines->counts, lines->rank));
}

static inline void sample_line(const sl_resample *state, const tables *table, const float *blended,
                               float *to, int64_t pixel) {
    const sl_range *windows = table->windows[state->line_axis];
    const float *weights = table->weights[state->line_axis];
    int64_t most_taps = state->most_taps[state->line_axis];
    for (int64_t i = 0; i < table->results; i++, weights += most_taps, to += table->y_step) {
        sl_range window = windows[i];
        int64_t first = (window.first - table->inputs.first) * pixel;
        if (window.count == 2) {
            blend_two(to, blended + first, pixel, weights);
        } else if (window.count == 0) {
            extrapolate(table, (char *)to, sizeof(float));
        } else {
            for (int64_t tap = 0; tap < window.count; tap++) {
                add_weighted(to, blended + (first + tap * pixel), pixel, weights[tap], tap == 0);
            }
        }
    }
}

static void make_line(const sl_job *job, const tables *table, const sources *lines, char *to,
                      int64_t size) {
    const sl_resample *state = job->call->state;
    if (lines->outside) {
        for (int64_t i = 0; i < table->results; i++) {
            extrapolate(table, to + i * table->y_step * size, size);
        }
    } else if (state->sampling.filter == SL_FILTER_NEAREST) {
        pick_line(table, table->windows[state->line_axis], to,
                  (const char *)job->inputs[0] + lines->offset * size, size);
    } else {
        float *blended = (float *)job->scratch + state->line_at / sizeof(float);
        blend_lines(table, lines, job->inputs[0], blended);
        if (table->pixel == 1) { /* a constant takes the loops out of each pixel */
            sample_line(state, table, blended, (void *)to, 1);
        } else {
            sample_line(state, table, blended, (void *)to, table->pixel);
        }
    }
}

sl_status sl_resample_run(const sl_job *job) {
    const sl_resample *state = job->call->state;
    const sl_tensor *y = job->call->outputs[0];
    int64_t size = (int64_t)sl_dtype_bytes(y->dtype);
    tables table;
    fill_tables(job, &table);
    sl_region all = job->region;
    all.count[state->line_axis] = 1;
    if (state->pixel_axis >= 0) {
        all.count[state->pixel_axis] = 1;
    }
    int64_t origin = sl_region_offset(&job->region, y);
    bool can_repeat = state->sampling.filter == SL_FILTER_NEAREST && table.y_step == table.pixel;
    const char *previous = NULL; /* the last line made, if a line with its source may copy it */
    int64_t previous_source = 0;
    sl_region line = {0};
    do {
        sources lines;
        find_sources(job, &table, line.start, &lines);
        char *to = (char *)job->outputs[0] + (origin + sl_region_offset(&line, y)) * size;
        if (previous && !lines.outside && lines.offset == previous_source) {
            memcpy(to, previous, (size_t)(table.results * table.pixel * size));
        } else {
            make_line(job, &table, &lines, to, size);
        }
        previous = can_repeat && !lines.outside ? to : NULL;
        previous_source = lines.offset;
    } while (sl_next_index(line.start, all.count, y->rank));
    return SL_OK;
}
