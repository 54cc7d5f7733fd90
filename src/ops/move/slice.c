/* Views of part of a tensor: Slice and Split. */
#include <inttypes.h>

#include "ops/backward/parts.h"
#include "ops/backward/spread.h"
#include "ops/operands.h"
#include "ops/support.h"

/* Slice's lists, in the order of its inputs. */
enum {
    STARTS,
    ENDS,
    AXES,
    STEPS,
    LIST_COUNT
};

typedef struct slice_params {
    sl_ints lists[LIST_COUNT];
} slice_params;

typedef struct slice_state {
    int64_t starts[SL_MAX_RANK], steps[SL_MAX_RANK];
} slice_state;

static sl_status slice_parse(sl_attributes *attributes, void *params) {
    sl_ints *lists = ((slice_params *)params)->lists;
    lists[STARTS] = sl_attribute_ints(attributes, "starts");
    lists[ENDS] = sl_attribute_ints(attributes, "ends");
    lists[AXES] = sl_attribute_ints(attributes, "axes");
    if (!lists[STARTS].items || !lists[ENDS].items) {
        return sl_fail(SL_CODE_FORMAT, "attributes \"starts\" and \"ends\" are both needed");
    }
    return SL_OK;
}

static sl_status read_lists(const sl_call *call, sl_int_list *lists) {
    const slice_params *params = call->params;
    for (size_t i = 0; i < LIST_COUNT; i++) {
        SL_TRY(sl_int_list_read(call, params->lists[i], i + 1, &lists[i]));
        if (lists[i].given && lists[i].count != lists[STARTS].count) {
            return sl_fail(SL_CODE_ARGUMENT,
                           "starts, ends, axes and steps must have one length, not %d and %d",
                           lists[STARTS].count, lists[i].count);
        }
        for (; lists[i].count < lists[STARTS].count; lists[i].count++) {
            lists[i].items[lists[i].count] = i == AXES ? lists[i].count : 1;
        }
    }
    uint32_t listed = 0;
    return sl_int_list_to_axes(&lists[AXES], call->inputs[0]->rank, &listed);
}

static sl_status slice_infer(sl_call *call) {
    slice_state *state = call->state;
    sl_tensor *y = call->outputs[0];
    sl_int_list lists[LIST_COUNT];
    SL_TRY(read_lists(call, lists));
    *y = *call->inputs[0];
    for (int axis = 0; axis < y->rank; axis++) {
        state->steps[axis] = 1;
    }
    for (int i = 0; i < lists[STARTS].count; i++) {
        int64_t axis = lists[AXES].items[i];
        int64_t size = y->dims[axis];
        if (lists[STEPS].items[i] == 0) {
            return sl_fail(SL_CODE_ARGUMENT, "the step along axis %" PRId64 " is 0", axis);
        }
        if (size == 0) {
            continue;
        }
        /* A longer step picks the same single element, and could overflow a stride. */
        int64_t step = sl_clamp(lists[STEPS].items[i], -size, size);
        int64_t start = lists[STARTS].items[i];
        int64_t end = lists[ENDS].items[i];
        int64_t back = step < 0;
        start = sl_clamp(start < 0 ? start + size : start, 0, size - back);
        end = sl_clamp(end < 0 ? end + size : end, -back, size - back);
        y->dims[axis] = sl_divide_up(sl_max(back ? start - end : end - start, 0), imaxabs(step));
        state->starts[axis] = start;
        state->steps[axis] = y->dims[axis] > 1 ? step : 1;
    }
    return SL_OK;
}

static bool slice_view(sl_call *call, size_t output, int64_t *offset) {
    const slice_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    *offset = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        *offset += state->starts[axis] * x->strides[axis];
        call->outputs[output]->strides[axis] = state->steps[axis] * x->strides[axis];
    }
    return true;
}

/* Axes with steps are spread out first, while the gradient is small; one Pad does the rest. */
static void slice_gradient(sl_backward *b) {
    const slice_state *state = b->call->state;
    const sl_tensor *x = b->call->inputs[0];
    const sl_tensor *y = b->call->outputs[0];
    if (sl_tensor_count(y) == 0) {
        sl_give(b, 0, 0);
        return;
    }
    sl_ref dx = sl_seed(b, 0);
    int64_t pads[2 * SL_MAX_RANK] = {0};
    bool is_short = false;
    for (int axis = 0; axis < x->rank; axis++) {
        if (state->steps[axis] != 1) {
            sl_ref places = sl_ref_range(b, state->starts[axis], y->dims[axis], state->steps[axis]);
            dx = sl_ref_spread(b, dx, axis, x->dims[axis], places, 0);
        } else if (y->dims[axis] < x->dims[axis]) {
            pads[axis] = state->starts[axis];
            pads[x->rank + axis] = x->dims[axis] - y->dims[axis] - state->starts[axis];
            is_short = true;
        }
    }
    sl_give(b, 0, is_short ? SL_ISSUE(b, "Pad", dx, sl_ref_ints(b, pads, 2 * x->rank)) : dx);
}

typedef struct split_params {
    int64_t axis;
    sl_ints sizes;
    const sl_attribute *part_count;
} split_params;

typedef struct split_state {
    int axis;
    size_t reached; /* the output that `start` belongs to; keeps viewing them all linear */
    int64_t start;
} split_state;

static sl_status split_parse(sl_attributes *attributes, void *params) {
    split_params *split = params;
    split->axis = sl_attribute_int(attributes, "axis", 0);
    if (attributes->opset < 13) {
        split->sizes = sl_attribute_ints(attributes, "split");
    } else if (attributes->opset >= 18) {
        split->part_count = sl_attribute_find(attributes, "num_outputs", SL_ATTRIBUTE_INT);
    }
    return SL_OK;
}

/* How many sizes are listed; 0 means equal parts. */
static int64_t listed_sizes(const sl_call *call) {
    const sl_tensor *sizes = sl_input_of(call, 1);
    return sizes ? sl_tensor_count(sizes)
                 : (int64_t)((const split_params *)call->params)->sizes.count;
}

static int64_t part_size(const sl_call *call, size_t part) {
    if (listed_sizes(call) == 0) {
        int64_t whole = call->inputs[0]->dims[((const split_state *)call->state)->axis];
        int64_t each = sl_divide_up(whole, (int64_t)call->output_count);
        return part + 1 < call->output_count ? each : whole - each * (int64_t)part;
    }
    const sl_tensor *sizes = sl_input_of(call, 1);
    return sizes ? sl_element_as_int(call->known[1], sizes->dtype, (int64_t)part)
                 : ((const split_params *)call->params)->sizes.items[part];
}

static sl_status check_part_count(const sl_call *call, int64_t whole) {
    const sl_attribute *asked = ((const split_params *)call->params)->part_count;
    int64_t parts = (int64_t)call->output_count;
    int64_t listed = listed_sizes(call);
    SL_TRY(sl_input_of(call, 1) ? sl_require_types(call, 1, SL_SIGNED) : SL_OK);
    if (asked && listed) {
        return sl_fail(SL_CODE_FORMAT, "sizes and num_outputs cannot both be given");
    }
    int64_t given = asked ? asked->integer : listed ? listed : parts;
    if (given != parts) {
        return sl_fail(SL_CODE_ARGUMENT, "%" PRId64 " parts do not match %" PRId64 " outputs",
                       given, parts);
    }
    if (!asked && !listed && whole % parts != 0) {
        return sl_fail(SL_CODE_ARGUMENT, "%" PRId64 " cannot be split into %" PRId64 " equal parts",
                       whole, parts);
    }
    return SL_OK;
}

static sl_status split_infer(sl_call *call) {
    split_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    SL_TRY(sl_resolve_axis(((const split_params *)call->params)->axis, x->rank, &state->axis));
    int64_t left = x->dims[state->axis];
    SL_TRY(check_part_count(call, left));
    for (size_t i = 0; i < call->output_count; i++) {
        int64_t size = part_size(call, i);
        if (size < 0 || size > left || (i + 1 == call->output_count && size != left)) {
            return sl_fail(SL_CODE_ARGUMENT, "the parts do not add up to axis %d of %s",
                           state->axis, sl_tensor_text(x).text);
        }
        left -= size;
        if (call->outputs[i]) {
            *call->outputs[i] = *x;
            call->outputs[i]->dims[state->axis] = size;
        }
    }
    return SL_OK;
}

static bool split_view(sl_call *call, size_t output, int64_t *offset) {
    split_state *state = call->state;
    const sl_tensor *x = call->inputs[0];
    if (state->reached > output) {
        *state = (split_state){.axis = state->axis};
    }
    for (; state->reached < output; state->reached++) {
        state->start += part_size(call, state->reached);
    }
    for (int axis = 0; axis < x->rank; axis++) {
        call->outputs[output]->strides[axis] = x->strides[axis];
    }
    *offset = state->start * x->strides[state->axis];
    return true;
}

static sl_ref join(sl_backward *b, const sl_ref *parts, size_t count) {
    int axis = ((const split_state *)b->call->state)->axis;
    return count == 1 ? parts[0]
                      : SL_ISSUE_WITH(b, "Concat", .inputs = parts, .input_count = count,
                                      SL_SPECS(sl_int_spec("axis", axis)));
}

static void split_gradient(sl_backward *b) {
    enum {
        GROUP = 256 /* joining groups of groups reaches the most outputs that there can be */
    };
    sl_ref groups[GROUP] = {0};
    size_t group_count = 0;
    for (size_t first = 0; first < b->call->output_count; first += GROUP) {
        sl_ref parts[GROUP];
        size_t count = sl_size_min(GROUP, b->call->output_count - first);
        for (size_t i = 0; i < count; i++) {
            parts[i] = sl_seed(b, first + i);
        }
        groups[group_count++] = join(b, parts, count);
    }
    sl_give(b, 0, join(b, groups, group_count));
}

#define SLICE                                                                                \
    .name = "Slice", .params_size = sizeof(slice_params), .state_size = sizeof(slice_state), \
    .infer = slice_infer, .view = slice_view, .gradient = slice_gradient

#define SPLIT                                                                                     \
    .name = "Split", .min_inputs = 1, .max_outputs = SL_VARIADIC,                                 \
    .params_size = sizeof(split_params), .state_size = sizeof(split_state), .parse = split_parse, \
    .infer = split_infer, .view = split_view, .gradient = split_gradient

static const sl_op rows[] = {
    {SLICE, .since = 1, .min_inputs = 1, .max_inputs = 1, .parse = slice_parse},
    {SLICE, .since = 10, .min_inputs = 3, .max_inputs = 5,
     .shape_inputs = 1 << 1 | 1 << 2 | 1 << 3 | 1 << 4},
    {SPLIT, .since = 2, .max_inputs = 1},
    {SPLIT, .since = 13, .max_inputs = 2, .shape_inputs = 1 << 1},
};

SL_OP_FAMILY(slice, rows);
