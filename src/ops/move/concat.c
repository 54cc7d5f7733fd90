/* Operators whose output is boxes copied from their inputs: Concat, Pad, Tile and Trilu. */
#include <inttypes.h>
#include <string.h>

#include "ops/backward/parts.h"
#include "ops/backward/spread.h"
#include "ops/operands.h"
#include "ops/support.h"

/* With more, a footprint spans the joined axis: finding each input's place takes quadratic time. */
enum {
    MOST_PLACED_INPUTS = 256
};

static sl_status concat_parse(sl_attributes *attributes, void *params) {
    const sl_attribute *axis = sl_attribute_find(attributes, "axis", SL_ATTRIBUTE_INT);
    if (!axis && attributes->opset >= 4) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"axis\" is missing");
    }
    *(int64_t *)params = axis ? axis->integer : 1;
    return SL_OK;
}

/* The state is the axis. */
static sl_status concat_infer(sl_call *call) {
    int *axis = call->state;
    sl_tensor *y = call->outputs[0];
    *y = *call->inputs[0];
    SL_TRY(sl_resolve_axis(*(const int64_t *)call->params, y->rank, axis));
    int64_t total = 0; /* at most 2^16 inputs of 2^40 */
    for (size_t i = 0; i < call->input_count; i++) {
        SL_TRY(sl_require_same_type(call, i, 0));
        const sl_tensor *x = call->inputs[i];
        y->dims[*axis] = x->rank == y->rank ? x->dims[*axis] : 0;
        if (!sl_tensor_same_dims(x, y)) {
            return sl_fail(SL_CODE_ARGUMENT, "%s and %s cannot be joined along axis %d",
                           sl_tensor_text(call->inputs[0]).text, sl_tensor_text(x).text, *axis);
        }
        total += x->dims[*axis];
    }
    y->dims[*axis] = total;
    return SL_OK;
}

static void concat_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    int axis = *(const int *)call->state;
    int64_t length = call->inputs[input]->dims[axis];
    int64_t first = 0;
    int64_t end = length;
    if (call->input_count <= MOST_PLACED_INPUTS) {
        first = region->start[axis];
        for (size_t i = 0; i < input; i++) {
            first -= call->inputs[i]->dims[axis];
        }
        end = first + region->count[axis];
    }
    *needed = *region;
    needed->start[axis] = sl_clamp(first, 0, length);
    needed->count[axis] = sl_clamp(end, 0, length) - needed->start[axis];
}

static sl_status concat_run(const sl_job *job) {
    const sl_call *call = job->call;
    int axis = *(const int *)call->state;
    const sl_tensor *y = call->outputs[0];
    int64_t bytes_along = y->strides[axis] * (int64_t)sl_dtype_bytes(y->dtype);
    int64_t first = job->region.start[axis];
    int64_t end = first + job->region.count[axis];
    sl_region part = job->region;
    int64_t place = 0;
    for (size_t i = 0; i < call->input_count && place < end; i++) {
        const sl_tensor *x = call->inputs[i];
        part.start[axis] = sl_max(first - place, 0);
        part.count[axis] = sl_min(end - place, x->dims[axis]) - part.start[axis];
        if (part.count[axis] > 0) {
            sl_copy_region(call->kernels, &part, y, (char *)job->outputs[0] + place * bytes_along,
                           x, job->inputs[i]);
        }
        place += x->dims[axis];
    }
    return SL_OK;
}

static void concat_gradient(sl_backward *b) {
    int axis = *(const int *)b->call->state;
    sl_ref dy = sl_seed(b, 0);
    int64_t place = 0;
    for (size_t i = 0; i < b->call->input_count; i++) {
        int64_t length = b->call->inputs[i]->dims[axis];
        if (sl_wants(b, i)) {
            sl_give(b, i, sl_ref_slice(b, dy, axis, place, length));
        }
        place += length;
    }
}

typedef enum pad_mode {
    CONSTANT,
    REFLECT,
    EDGE,
    WRAP
} pad_mode;

typedef struct pad_params {
    pad_mode mode;
    sl_ints pads;
    float value;
} pad_params;

/* What is kept of an axis after negative pads, and where that begins in the output. */
typedef struct pad_axis {
    int64_t first, length, before;
} pad_axis;

typedef struct pad_state {
    pad_mode mode;
    pad_axis axes[SL_MAX_RANK];
    sl_element value; /* unless an input gives it */
} pad_state;

static sl_status pad_parse(sl_attributes *attributes, void *params) {
    const char *const modes[] = {"constant", "reflect", "edge",
                                 attributes->opset >= 19 ? "wrap" : NULL, NULL};
    pad_params *pad = params;
    pad->mode = (pad_mode)sl_attribute_choice(attributes, "mode", modes);
    if (attributes->opset < 11) {
        pad->pads = sl_attribute_ints(attributes, "pads");
        pad->value = sl_attribute_float(attributes, "value", 0);
    }
    return SL_OK;
}

static sl_status pad_one_axis(sl_call *call, int axis, int64_t before, int64_t after) {
    pad_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    int64_t size = x->dims[axis];
    if (sl_min(before, after) < -SL_MAX_ELEMENTS || sl_max(before, after) > SL_MAX_ELEMENTS ||
        size + before + after < 0) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "axis %d of %s cannot be padded by %" PRId64 " and %" PRId64, axis,
                       sl_tensor_text(x).text, before, after);
    }
    int64_t length = sl_max(size + sl_min(before, 0) + sl_min(after, 0), 0);
    state->axes[axis] = (pad_axis){sl_clamp(-before, 0, size), length, sl_max(before, 0)};
    call->outputs[0]->dims[axis] = size + before + after;
    if (state->mode != CONSTANT && length == 0 && size + before + after > 0) {
        return sl_fail(SL_CODE_ARGUMENT, "axis %d of %s has no elements to pad with", axis,
                       sl_tensor_text(x).text);
    }
    return SL_OK;
}

static sl_status pad_infer(sl_call *call) {
    const pad_params *params = call->params;
    pad_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    sl_int_list pads;
    sl_int_list axes;
    uint32_t listed = 0;
    SL_TRY(sl_int_list_read(call, params->pads, 1, &pads));
    SL_TRY(sl_require_scalar(call, 2, x->dtype));
    SL_TRY(sl_int_list_read(call, (sl_ints){0}, 3, &axes));
    SL_TRY(sl_int_list_to_axes(&axes, x->rank, &listed));
    int count = axes.given ? axes.count : x->rank;
    if (pads.count != 2 * count) {
        return sl_fail(SL_CODE_ARGUMENT, "%d pads are given for %d axes; each needs two",
                       pads.count, count);
    }
    state->mode = params->mode;
    sl_convert(&state->value, x->dtype, 1, &params->value, SL_FLOAT32, 1, 1);
    *call->outputs[0] = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        state->axes[axis].length = x->dims[axis];
    }
    for (int i = 0; i < count; i++) {
        int axis = axes.given ? (int)axes.items[i] : i;
        SL_TRY(pad_one_axis(call, axis, pads.items[i], pads.items[count + i]));
    }
    return SL_OK;
}

/* Tiling is padding the end of each axis by wrapping around. */
static sl_status tile_infer(sl_call *call) {
    pad_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    sl_tensor *y = call->outputs[0];
    sl_int_list repeats;
    SL_TRY(sl_int_list_read(call, (sl_ints){0}, 1, &repeats));
    if (repeats.count != x->rank) {
        return sl_fail(SL_CODE_ARGUMENT, "%d repeats are given for %s", repeats.count,
                       sl_tensor_text(x).text);
    }
    state->mode = WRAP;
    *y = *x;
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t times = repeats.items[axis];
        state->axes[axis].length = x->dims[axis];
        if (times < 0 || !sl_checked_multiply(x->dims[axis], times, &y->dims[axis])) {
            return sl_fail(SL_CODE_ARGUMENT, "axis %d of %s cannot be repeated %" PRId64 " times",
                           axis, sl_tensor_text(x).text, times);
        }
    }
    return SL_OK;
}

static sl_layout pad_layout(const sl_call *call, size_t input) {
    return input == 2 ? SL_LAYOUT_ANY : sl_layout_first_only(call, input);
}

/* Consecutive places along an output axis that come from evenly spaced ones in the input. */
typedef struct stretch {
    int64_t count, source, step;
    bool is_constant;
} stretch;

/* The stretch that starts `place` after the first of `length` kept elements. */
static stretch stretch_at(pad_mode mode, int64_t length, int64_t place) {
    if (mode == CONSTANT || mode == EDGE) {
        if (place >= 0 && place < length) {
            return (stretch){length - place, place, 1, false};
        }
        return place < 0 ? (stretch){-place, 0, 0, mode == CONSTANT}
                         : (stretch){INT64_MAX, length - 1, 0, mode == CONSTANT};
    }
    if (length == 1) {
        return (stretch){INT64_MAX, 0, 0, false};
    }
    int64_t period = mode == WRAP ? length : 2 * (length - 1);
    int64_t phase = (place % period + period) % period;
    return phase < length ? (stretch){length - phase, phase, 1, false}
                          : (stretch){period - phase, period - phase, -1, false};
}

/* Narrows one axis to the kept elements that `count` places from `first` on are copied from. */
static void narrow_to_sources(pad_mode mode, pad_axis kept, int64_t first, int64_t count,
                              int64_t *start, int64_t *length) {
    int64_t low = kept.length;
    int64_t high = -1;
    int64_t end = first + sl_min(count, mode == CONSTANT || mode == EDGE ? count : 2 * kept.length);
    for (int64_t at = first; at < end;) { /* past one period, stretches only repeat */
        stretch next = stretch_at(mode, kept.length, at);
        int64_t taken = sl_min(next.count, end - at);
        int64_t last = next.source + (taken - 1) * next.step;
        if (!next.is_constant) {
            low = sl_min(low, sl_min(next.source, last));
            high = sl_max(high, sl_max(next.source, last));
        }
        at += taken;
    }
    *start = kept.first + (high < 0 ? sl_clamp(first, 0, kept.length) : low);
    *length = sl_max(high + 1 - low, 0);
}

static void pad_footprint(const sl_call *call, size_t input, const sl_region *region,
                          sl_region *needed) {
    const pad_state *state = call->state;
    for (int axis = 0; input == 0 && axis < call->inputs[0]->rank; axis++) {
        pad_axis kept = state->axes[axis];
        narrow_to_sources(state->mode, kept, region->start[axis] - kept.before, region->count[axis],
                          &needed->start[axis], &needed->count[axis]);
    }
}

/* A box of the output, with the input as seen from it along the axes dealt with so far. */
typedef struct pad_box {
    sl_region region;
    sl_tensor source;
    int64_t source_offset;
} pad_box;

/* Copies a region of the output from `distance` elements before it. */
static void repeat_output(const sl_job *job, const sl_region *region, int64_t distance) {
    const sl_tensor *y = job->call->outputs[0];
    int64_t size = (int64_t)sl_dtype_bytes(y->dtype);
    char *to = (char *)job->outputs[0] + sl_region_offset(region, y) * size;
    sl_region at_origin = *region;
    memset(at_origin.start, 0, sizeof at_origin.start);
    sl_copy_region(job->call->kernels, &at_origin, y, to, y, to - distance * size);
}

/* Cuts a box into stretches along `axis` and those after it. Recurses once for each axis. */
static void pad_from(const sl_job *job, const pad_box *box, int axis) {
    const sl_call *call = job->call;
    const pad_state *state = call->state;
    const sl_tensor *y = call->outputs[0];
    if (axis == y->rank) {
        int64_t size = (int64_t)sl_dtype_bytes(y->dtype);
        sl_region at_origin = box->region;
        for (int i = 0; i < y->rank; i++) {
            at_origin.start[i] = 0;
        }
        sl_copy_region(call->kernels, &at_origin, y,
                       (char *)job->outputs[0] + sl_region_offset(&box->region, y) * size,
                       &box->source, (const char *)job->inputs[0] + box->source_offset * size);
        return;
    }
    pad_axis kept = state->axes[axis];
    int64_t stride = call->inputs[0]->strides[axis];
    int64_t end = box->region.start[axis] + box->region.count[axis];
    pad_box part = *box;
    for (int64_t at = box->region.start[axis]; at < end; at += part.region.count[axis]) {
        stretch next = stretch_at(state->mode, kept.length, at - kept.before);
        part.region.start[axis] = at;
        part.region.count[axis] = sl_min(next.count, end - at);
        int64_t done = at - box->region.start[axis];
        if (state->mode == WRAP && kept.length > 1 && done >= kept.length) {
            int64_t periods = done - done % kept.length;
            part.region.count[axis] = sl_min(periods, end - at);
            repeat_output(job, &part.region, periods * y->strides[axis]);
        } else if (next.is_constant) {
            const void *value = sl_input_of(call, 2) ? job->inputs[2] : &state->value;
            sl_fill_region(call->kernels, &part.region, y, job->outputs[0], value);
        } else {
            part.source.strides[axis] = next.step * stride;
            part.source_offset = box->source_offset + (kept.first + next.source) * stride;
            pad_from(job, &part, axis + 1);
        }
    }
}

static sl_status pad_run(const sl_job *job) {
    pad_from(job, &(pad_box){job->region, *job->call->inputs[0], 0}, 0);
    return SL_OK;
}

/* Pads, in the call's own way, a tensor that has the input's length along each of `count` axes. */
static sl_ref pad_again(sl_backward *b, sl_ref x, int first, int count, sl_ref value) {
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap"};
    const pad_state *state = b->call->state;
    int64_t pads[2 * SL_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        pad_axis kept = state->axes[first + i];
        x = sl_ref_slice(b, x, i, kept.first, kept.length);
        pads[i] = sl_min(kept.before, b->call->outputs[0]->dims[first + i]);
        pads[count + i] = b->call->outputs[0]->dims[first + i] - pads[i] - kept.length;
    }
    return SL_ISSUE_WITH(b, "Pad", SL_REFS(x, sl_ref_ints(b, pads, 2 * count), value),
                         SL_SPECS(sl_string_spec("mode", modes[state->mode])));
}

/* Padding a list of an axis's places tells where each element of the output came from. */
static sl_ref unpad(sl_backward *b, sl_ref dy) {
    const pad_state *state = b->call->state;
    const sl_tensor *x = b->call->inputs[0];
    int64_t pads[2 * SL_MAX_RANK] = {0};
    for (int axis = 0; axis < x->rank; axis++) {
        pad_axis kept = state->axes[axis];
        int64_t length = b->call->outputs[0]->dims[axis];
        if (kept.length == 0) {
            return 0;
        }
        if (state->mode == CONSTANT || length == kept.length) {
            pads[axis] = kept.first - kept.before;
            pads[x->rank + axis] = x->dims[axis] - length - pads[axis];
        } else {
            sl_ref places = pad_again(b, sl_ref_range(b, 0, x->dims[axis], 1), axis, 1, 0);
            dy = sl_ref_spread(b, dy, axis, x->dims[axis], places, 0);
        }
    }
    for (int i = 0; i < 2 * x->rank; i++) {
        if (pads[i] != 0) {
            return SL_ISSUE(b, "Pad", dy, sl_ref_ints(b, pads, 2 * x->rank));
        }
    }
    return dy;
}

/* And Tile's. */
static void pad_gradient(sl_backward *b) {
    const sl_tensor *x = b->call->inputs[0];
    sl_ref dy = sl_seed(b, 0);
    bool is_empty = sl_tensor_count(b->call->outputs[0]) == 0;
    if (sl_wants(b, 0)) {
        sl_give(b, 0, is_empty ? 0 : unpad(b, dy));
    }
    if (sl_wants(b, 2)) {
        const sl_tensor *value = b->call->inputs[2];
        sl_ref border = pad_again(b, sl_ref_zeros(b, x), 0, x->rank, sl_ref_real(b, 1));
        sl_ref sum = SL_ISSUE(b, "ReduceSum", sl_ref_unless(b, sl_ref_is_zero(b, border), dy));
        sl_give(b, 2, sl_ref_reshape(b, sum, value->dims, value->rank));
    }
}

static sl_status trilu_parse(sl_attributes *attributes, void *params) {
    *(bool *)params = sl_attribute_int(attributes, "upper", 1) != 0;
    return SL_OK;
}

static sl_status trilu_infer(sl_call *call) {
    if (call->inputs[0]->rank < 2) {
        return sl_fail(SL_CODE_ARGUMENT, "the input is %s; it must hold matrices",
                       sl_tensor_text(call->inputs[0]).text);
    }
    SL_TRY(sl_require_scalar(call, 1, SL_INT64));
    return sl_infer_same(call);
}

static sl_status trilu_run(const sl_job *job) {
    static const sl_element zero = {.bits64 = 0};
    const sl_call *call = job->call;
    const sl_tensor *y = call->outputs[0];
    bool upper = *(const bool *)call->params;
    int64_t diagonal = sl_input_of(call, 1) ? *(const int64_t *)job->inputs[1] : 0;
    diagonal = sl_clamp(diagonal, -SL_MAX_ELEMENTS, SL_MAX_ELEMENTS);
    sl_copy_region(call->kernels, &job->region, y, job->outputs[0], call->inputs[0],
                   job->inputs[0]);

    int down = y->rank - 2;
    int across = y->rank - 1;
    int64_t first = job->region.start[across];
    int64_t end = first + job->region.count[across];
    sl_region cleared = job->region;
    cleared.count[down] = 1;
    for (int64_t i = 0; i < job->region.count[down]; i++, cleared.start[down]++) {
        int64_t edge = sl_clamp(cleared.start[down] + diagonal + !upper, first, end);
        cleared.start[across] = upper ? first : edge;
        cleared.count[across] = upper ? edge - first : end - edge;
        sl_fill_region(call->kernels, &cleared, y, job->outputs[0], &zero);
    }
    return SL_OK;
}

static void trilu_gradient(sl_backward *b) {
    sl_give(b, 0,
            SL_ISSUE_WITH(b, "Trilu", SL_REFS(sl_seed(b, 0), sl_saved_input(b, 1)),
                          SL_SPECS(sl_int_spec("upper", *(const bool *)b->call->params))));
}

#define COPIES(op_name, first_opset, least, most)                                           \
    .name = (op_name), .since = (first_opset), .min_inputs = (least), .max_inputs = (most), \
    .arrange = sl_arrange_like_input, .prepare = sl_prepare_pointwise

#define PADS                                                                           \
    .state_size = sizeof(pad_state), .layout = pad_layout, .footprint = pad_footprint, \
    .run = pad_run, .gradient = pad_gradient

#define PAD PADS, .params_size = sizeof(pad_params), .parse = pad_parse, .infer = pad_infer

static const sl_op rows[] = {
    {COPIES("Concat", 1, 1, SL_VARIADIC), .params_size = sizeof(int64_t), .state_size = sizeof(int),
     .parse = concat_parse, .infer = concat_infer, .layout = sl_layout_any,
     .footprint = concat_footprint, .run = concat_run, .gradient = concat_gradient},
    {COPIES("Pad", 2, 1, 1), PAD},
    {COPIES("Pad", 11, 2, 3), PAD, .shape_inputs = 1 << 1},
    {COPIES("Pad", 18, 2, 4), PAD, .shape_inputs = 1 << 1 | 1 << 3},
    {COPIES("Tile", 6, 2, 2), PADS, .shape_inputs = 1 << 1, .infer = tile_infer},
    {COPIES("Trilu", 14, 1, 2), .params_size = sizeof(bool), .parse = trilu_parse,
     .infer = trilu_infer, .layout = sl_layout_any, .footprint = sl_footprint_pointwise,
     .run = trilu_run, .gradient = trilu_gradient},
};

SL_OP_FAMILY(concat, rows);
