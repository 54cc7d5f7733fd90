/* Folds an inference BatchNormalization into the weights and bias of the Conv before it. */
#include <math.h>

#include "graph/pass.h"

/* BatchNormalization's inputs. */
enum {
    GAIN = 1,
    SHIFT,
    MEAN,
    VARIANCE,
    INPUT_COUNT
};

typedef struct match {
    sl_node *conv, *norm;
    const sl_constant *weight;
    int64_t channels;
    const float *bias; /* the Conv's; may be NULL */
    const float *inputs[INPUT_COUNT];
    double epsilon;
} match;

static const float *channel_vector(const sl_pass *pass, sl_id id, int64_t channels) {
    const sl_constant *constant = sl_pass_constant(pass, id);
    bool fits = constant && constant->tensor.dtype == SL_FLOAT32 && constant->tensor.rank == 1 &&
                constant->tensor.dims[0] == channels;
    return fits ? constant->data : NULL;
}

static double scale_of(const match *found, int64_t channel) {
    return found->inputs[GAIN][channel] / sqrt(found->inputs[VARIANCE][channel] + found->epsilon);
}

static bool is_inference(const sl_node *norm) {
    return norm->opset >= 7 && norm->output_count == 1 && norm->input_count == INPUT_COUNT &&
           sl_node_int(norm, "training_mode", 0) == 0 && sl_node_int(norm, "spatial", 1) == 1;
}

static bool find_match(const sl_pass *pass, sl_node *norm, match *found) {
    if (!sl_pass_matches(pass, norm, "BatchNormalization") || !is_inference(norm)) {
        return false;
    }
    sl_node *conv = sl_pass_producer(pass, norm->inputs[0], 1);
    const sl_constant *weight =
        sl_pass_matches(pass, conv, "Conv") ? sl_pass_constant(pass, conv->inputs[1]) : NULL;
    if (!weight || weight->tensor.dtype != SL_FLOAT32 || weight->tensor.rank < 3) {
        return false;
    }
    const sl_attribute *epsilon = sl_node_attribute(norm, "epsilon");
    *found = (match){.conv = conv,
                     .norm = norm,
                     .weight = weight,
                     .channels = weight->tensor.dims[0],
                     .epsilon = epsilon ? epsilon->real : 1e-5F};
    bool fits = true;
    if (conv->input_count > 2) {
        found->bias = channel_vector(pass, conv->inputs[2], found->channels);
        fits = found->bias != NULL;
    }
    for (size_t i = GAIN; fits && i < INPUT_COUNT; i++) {
        found->inputs[i] = channel_vector(pass, norm->inputs[i], found->channels);
        fits = found->inputs[i] != NULL;
    }
    /* An infinite scale inside the sum would turn infinite results into NaN. */
    for (int64_t channel = 0; fits && channel < found->channels; channel++) {
        fits = isfinite((float)scale_of(found, channel));
    }
    return fits;
}

/* A copy, because other nodes may share the weight. One in a file stays unread. */
static sl_status scale_weight(const match *found, sl_arena *arena, sl_constant *scaled) {
    const sl_tensor *tensor = &found->weight->tensor;
    const float *data = found->weight->data;
    const float *before = data ? data : found->weight->scales;
    int64_t slice = data ? sl_tensor_span(tensor, 1, tensor->rank) : 1;
    float *after = NULL;
    SL_TRY(SL_NEW(arena, after, (size_t)(found->channels * slice)));
    for (int64_t channel = 0; channel < found->channels; channel++) {
        float scale = (float)scale_of(found, channel);
        for (int64_t i = channel * slice; i < (channel + 1) * slice; i++) {
            after[i] = before ? before[i] * scale : scale;
        }
    }
    *scaled = *found->weight;
    if (data) {
        scaled->data = after;
    } else {
        scaled->scales = after;
    }
    return SL_OK;
}

static sl_status make_bias(const match *found, sl_arena *arena, sl_constant *bias) {
    float *data = NULL;
    SL_TRY(SL_NEW(arena, data, (size_t)found->channels));
    for (int64_t channel = 0; channel < found->channels; channel++) {
        double centred = (found->bias ? found->bias[channel] : 0.0) - found->inputs[MEAN][channel];
        data[channel] = (float)(centred * scale_of(found, channel) + found->inputs[SHIFT][channel]);
    }
    *bias = (sl_constant){.data = data, .stored = SL_FLOAT32};
    return sl_tensor_make(SL_FLOAT32, 1, &found->channels, &bias->tensor);
}

static sl_status rewrite(sl_pass *pass, const match *found) {
    sl_graph *graph = pass->graph;
    sl_node *conv = found->conv;
    sl_constant weight, bias;
    SL_TRY(scale_weight(found, graph->arena, &weight));
    SL_TRY(make_bias(found, graph->arena, &bias));
    sl_id *inputs = NULL;
    SL_TRY(SL_NEW(graph->arena, inputs, 3));
    inputs[0] = conv->inputs[0];
    const char *weight_name = graph->symbols.items[conv->inputs[1]].name;
    const char *bias_name = graph->symbols.items[found->norm->inputs[SHIFT]].name;
    SL_TRY(sl_pass_add_constant(pass, weight_name, &weight, &inputs[1]));
    SL_TRY(sl_pass_add_constant(pass, bias_name, &bias, &inputs[2]));

    sl_id output = found->norm->outputs[0];
    sl_pass_detach(pass, found->norm);
    graph->symbols.items[conv->outputs[0]].producer = NULL;
    graph->symbols.items[output].producer = conv;
    conv->outputs[0] = output;
    conv->inputs = inputs;
    conv->input_count = 3;
    return SL_OK;
}

sl_status sl_pass_fold_batch_norms(sl_pass *pass) {
    for (size_t i = 0; i < pass->graph->nodes.count; i++) {
        match found;
        if (!find_match(pass, pass->graph->nodes.items[i], &found)) {
            continue;
        }
        size_t vector = (size_t)found.channels * sizeof(float);
        size_t scaled = found.weight->data ? sl_tensor_bytes(&found.weight->tensor) : vector;
        if (sl_pass_take_room(pass, vector + scaled)) {
            SL_TRY(rewrite(pass, &found));
        }
    }
    return SL_OK;
}
