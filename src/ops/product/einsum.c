/* Einsum: reads the equation, and leaves the arithmetic to a contraction. */
#include "ops/product/einsum.h"

#include <string.h>

#include "ops/backward/einsum.h"
#include "ops/operands.h"
#include "ops/support.h"

enum {
    SUMMED = -1
};

typedef struct einsum_state {
    uint8_t labels[SL_MOST_FACTORS][SL_MAX_RANK]; /* of each input's axes */
    int64_t lengths[SL_LABEL_COUNT];
    bool used[SL_LABEL_COUNT];
    int output_axes[SL_LABEL_COUNT], term_axes[SL_LABEL_COUNT];
    sl_contraction contraction;
} einsum_state;

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* Stops at the first character that cannot be part of the term. */
static sl_status read_term(const char **text, sl_subscripts *result) {
    *result = (sl_subscripts){.count = 0};
    for (;; ++*text) {
        if (is_letter(**text)) {
            SL_TRY(sl_require_rank(result->count + 1));
            result->labels[result->count++] = (uint8_t)(*text)[0];
        } else if (!result->has_ellipsis && strncmp(*text, "...", 3) == 0) {
            result->has_ellipsis = true;
            result->before_ellipsis = result->count;
            *text += 2;
        } else if (**text != ' ') {
            return SL_OK;
        }
    }
}

/* The ellipsis, then the letters that appear once, in order. */
static sl_status imply_output(sl_equation *parsed) {
    int uses[SL_LABEL_COUNT] = {0};
    parsed->output.has_ellipsis = true;
    for (const sl_subscripts *input = parsed->inputs; input < parsed->inputs + parsed->input_count;
         input++) {
        for (int i = 0; i < input->count; i++) {
            uses[input->labels[i]]++;
        }
    }
    for (int letter = 0; letter < SL_LABEL_COUNT; letter++) {
        if (uses[letter] == 1) {
            SL_TRY(sl_require_rank(parsed->output.count + 1));
            parsed->output.labels[parsed->output.count++] = (uint8_t)letter;
        }
    }
    return SL_OK;
}

static sl_status einsum_parse(sl_attributes *attributes, void *params) {
    sl_equation *parsed = params;
    const sl_attribute *given = sl_attribute_find(attributes, "equation", SL_ATTRIBUTE_STRING);
    if (!given) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"equation\" is missing");
    }
    const char *text = given->string;
    for (bool more = true; more; text += more) {
        if (parsed->input_count == SL_MOST_FACTORS) {
            return sl_fail(SL_CODE_UNSUPPORTED, "the limit is %d operands", SL_MOST_FACTORS);
        }
        SL_TRY(read_term(&text, &parsed->inputs[parsed->input_count++]));
        more = *text == ',';
    }
    if (strncmp(text, "->", 2) == 0) {
        text += 2;
        SL_TRY(read_term(&text, &parsed->output));
    } else {
        SL_TRY(imply_output(parsed));
    }
    if (*text) {
        return sl_fail(SL_CODE_FORMAT, "the equation \"%s\" cannot be read from \"%s\" on",
                       given->string, text);
    }
    return SL_OK;
}

/* Labels each axis of a term whose ellipsis stands for `hidden` of them. */
static void spell_out(const sl_subscripts *source, int hidden, uint8_t *labels) {
    int before = source->has_ellipsis ? source->before_ellipsis : source->count;
    for (int axis = 0; axis < source->count + hidden; axis++) {
        labels[axis] = axis < before            ? source->labels[axis]
                       : axis < before + hidden ? (uint8_t)(before + hidden - 1 - axis)
                                                : source->labels[axis - hidden];
    }
}

/* As in NumPy, a length of 1 broadcasts between operands, but not along a diagonal. */
static sl_status measure_input(sl_call *call, size_t input) {
    einsum_state *state = call->state;
    const sl_subscripts *source = &((const sl_equation *)call->params)->inputs[input];
    const sl_tensor *x = call->inputs[input];
    int hidden = x->rank - source->count;
    if (hidden < 0 || (hidden > 0 && !source->has_ellipsis)) {
        return sl_fail(SL_CODE_ARGUMENT, "input %zu is %s, but the equation names %d of its axes",
                       input, sl_tensor_text(x).text, source->count);
    }
    uint8_t *labels = state->labels[input];
    spell_out(source, hidden, labels);
    for (int axis = 0; axis < x->rank; axis++) {
        int64_t *length = &state->lengths[labels[axis]];
        const uint8_t *first = memchr(labels, labels[axis], (size_t)x->rank);
        if (!state->used[labels[axis]] || *length == 1) {
            *length = x->dims[axis];
        }
        state->used[labels[axis]] = true;
        if ((x->dims[axis] != *length && x->dims[axis] != 1) ||
            x->dims[axis] != x->dims[first - labels]) {
            return sl_fail(SL_CODE_ARGUMENT,
                           "axis %d of input %zu, %s, differs from another with its label", axis,
                           input, sl_tensor_text(x).text);
        }
    }
    return SL_OK;
}

static sl_status shape_output(sl_call *call) {
    einsum_state *state = call->state;
    const sl_subscripts *output = &((const sl_equation *)call->params)->output;
    int hidden = 0;
    while (output->has_ellipsis && state->used[hidden]) {
        hidden++;
    }
    SL_TRY(sl_require_rank(output->count + hidden));
    uint8_t labels[SL_MAX_RANK];
    spell_out(output, hidden, labels);
    sl_tensor *y = call->outputs[0];
    *y = *call->inputs[0];
    y->rank = output->count + hidden;
    for (int label = 0; label < SL_LABEL_COUNT; label++) {
        state->output_axes[label] = SUMMED;
    }
    for (int axis = 0; axis < y->rank; axis++) {
        if (!state->used[labels[axis]] || state->output_axes[labels[axis]] != SUMMED) {
            return sl_fail(SL_CODE_ARGUMENT, "the output's '%c' is repeated, or is in no input",
                           labels[axis]);
        }
        state->output_axes[labels[axis]] = axis;
        y->dims[axis] = state->lengths[labels[axis]];
    }
    return SL_OK;
}

static sl_status shape_terms(sl_call *call) {
    einsum_state *state = call->state;
    int64_t dims[SL_MAX_RANK];
    int rank = 0;
    for (int label = 0; label < SL_LABEL_COUNT; label++) {
        if (!state->used[label] || state->output_axes[label] != SUMMED) {
            continue;
        }
        if (rank == SL_MAX_RANK) {
            return sl_fail(SL_CODE_UNSUPPORTED, "the limit is %d summed axes", SL_MAX_RANK);
        }
        state->term_axes[label] = rank;
        dims[rank++] = state->lengths[label];
    }
    return sl_status_within(
        sl_tensor_make(call->inputs[0]->dtype, rank, dims, &state->contraction.terms),
        "summed axes");
}

static sl_status einsum_infer(sl_call *call) {
    const sl_equation *parsed = call->params;
    if (parsed->input_count != call->input_count) {
        return sl_fail(SL_CODE_ARGUMENT, "the equation has %zu operands, but there are %zu inputs",
                       parsed->input_count, call->input_count);
    }
    SL_TRY(sl_require_types(call, 0, SL_NUMBERS));
    *(einsum_state *)call->state = (einsum_state){0};
    for (size_t i = 0; i < call->input_count; i++) {
        SL_TRY(sl_require_same_type(call, i, 0));
        SL_TRY(measure_input(call, i));
    }
    SL_TRY(shape_output(call));
    return shape_terms(call);
}

sl_equation sl_einsum_spelled_out(const sl_call *call) {
    const sl_equation *parsed = call->params;
    sl_equation spelled = {.input_count = call->input_count};
    for (size_t i = 0; i < call->input_count; i++) {
        spelled.inputs[i].count = call->inputs[i]->rank;
        memcpy(spelled.inputs[i].labels, ((const einsum_state *)call->state)->labels[i],
               SL_MAX_RANK);
    }
    spelled.output.count = call->outputs[0]->rank;
    spell_out(&parsed->output, spelled.output.count - parsed->output.count, spelled.output.labels);
    return spelled;
}

int64_t sl_einsum_length(const sl_call *call, int label) {
    return ((const einsum_state *)call->state)->lengths[label];
}

static sl_tensor standing_still(const sl_tensor *shape) {
    sl_tensor view = *shape;
    for (int axis = 0; axis < view.rank; axis++) {
        view.dims[axis] = 1;
        view.strides[axis] = 0;
    }
    return view;
}

static sl_status einsum_prepare(sl_call *call, sl_work *work) {
    einsum_state *state = call->state;
    sl_contraction *contraction = &state->contraction;
    contraction->factor_count = call->input_count;
    contraction->alpha = 1;
    for (size_t i = 0; i < call->input_count; i++) {
        const sl_tensor *x = call->inputs[i];
        contraction->kept[i] = standing_still(call->outputs[0]);
        contraction->summed[i] = standing_still(&contraction->terms);
        for (int axis = 0; axis < x->rank; axis++) { /* a diagonal moves along several at once */
            int label = state->labels[i][axis];
            bool is_summed = state->output_axes[label] == SUMMED;
            sl_tensor *view = is_summed ? &contraction->summed[i] : &contraction->kept[i];
            int place = is_summed ? state->term_axes[label] : state->output_axes[label];
            view->dims[place] = x->dims[axis];
            view->strides[place] += sl_tensor_stride_in(x, x->rank, axis);
        }
    }
    sl_contraction_cut(contraction, work);
    return SL_OK;
}

static void einsum_footprint(const sl_call *call, size_t input, const sl_region *region,
                             sl_region *needed) {
    const einsum_state *state = call->state;
    for (int axis = 0; axis < call->inputs[input]->rank; axis++) {
        int output_axis = state->output_axes[state->labels[input][axis]];
        if (output_axis != SUMMED && call->inputs[input]->dims[axis] != 1) {
            needed->start[axis] = region->start[output_axis];
            needed->count[axis] = region->count[output_axis];
        }
    }
}

static sl_status einsum_run(const sl_job *job) {
    sl_contraction_run(&((const einsum_state *)job->call->state)->contraction, job);
    return SL_OK;
}

static const sl_op rows[] = {{
    .name = "Einsum",
    .traits = SL_OP_IN_FLOAT32,
    .since = 12,
    .min_inputs = 1,
    .max_inputs = SL_VARIADIC,
    .params_size = sizeof(sl_equation),
    .state_size = sizeof(einsum_state),
    .parse = einsum_parse,
    .infer = einsum_infer,
    .layout = sl_layout_any,
    .prepare = einsum_prepare,
    .footprint = einsum_footprint,
    .run = einsum_run,
    .gradient = sl_einsum_gradient,
}};

SL_OP_FAMILY(einsum, rows);

const sl_op *const sl_op_einsum = rows;
