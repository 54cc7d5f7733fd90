/* The gates of recurrent cells, by the GEMM and element-wise kernels. */
#include "ops/recurrent/cell.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "ops/product/product.h"

enum {
    SLAB_ELEMENTS = 32 * 1024 /* a small share of the second cache */
};

static float affine(float x, float alpha, float beta) {
    return alpha * x + beta;
}

static float thresholded_relu(float x, float alpha, float beta) {
    (void)beta;
    return x > alpha ? x : 0;
}

static float scaled_tanh(float x, float alpha, float beta) {
    return alpha * tanhf(beta * x);
}

static float elu(float x, float alpha, float beta) {
    (void)beta;
    return x < 0 ? alpha * expm1f(x) : x;
}

static float softsign(float x, float alpha, float beta) {
    (void)alpha;
    (void)beta;
    return x / (1 + fabsf(x));
}

static float softplus(float x, float alpha, float beta) {
    (void)alpha;
    (void)beta;
    return x > 0 ? x + log1pf(expf(-x)) : log1pf(expf(x));
}

static const struct named_function {
    const char *name;
    int constants; /* that it takes from the attributes: alpha, then beta */
    sl_gate_function function;
} named_functions[] = {
    {"Sigmoid", 0, {.kernel = SL_SIGMOID}},
    {"Tanh", 0, {.kernel = SL_TANH}},
    {"Relu", 0, {.kernel = SL_CLAMP, .beta = INFINITY}},
    {"LeakyRelu", 1, {.kernel = SL_LEAKY_RELU, .alpha = 0.01F}},
    {"HardSigmoid", 2, {.kernel = SL_HARD_SIGMOID, .alpha = 0.2F, .beta = 0.5F}},
    {"Affine", 2, {.scalar = affine, .alpha = 1}},
    {"ThresholdedRelu", 1, {.scalar = thresholded_relu, .alpha = 1}},
    {"ScaledTanh", 2, {.scalar = scaled_tanh, .alpha = 1, .beta = 1}},
    {"Elu", 1, {.scalar = elu, .alpha = 1}},
    {"Softsign", 0, {.scalar = softsign}},
    {"Softplus", 0, {.scalar = softplus}},
};

/* A list from which each function that has such a constant takes the next. */
typedef struct supply {
    const sl_attribute *list;
    size_t taken;
} supply;

static void take(supply *from, float *constant) {
    if (from->list && from->taken < from->list->count) {
        *constant = from->list->reals[from->taken++];
    }
}

static sl_status find_function(const char *name, supply constants[2], sl_gate_function *function) {
    for (size_t i = 0; i < SL_COUNT_OF(named_functions); i++) {
        const struct named_function *known = &named_functions[i];
        if (strcasecmp(name, known->name) != 0) {
            continue;
        }
        *function = known->function;
        if (known->constants > 0) {
            take(&constants[0], &function->alpha);
        }
        if (known->constants > 1) {
            take(&constants[1], &function->beta);
        }
        return SL_OK;
    }
    return sl_fail(SL_CODE_UNSUPPORTED, "the activation \"%s\" is not supported", name);
}

sl_status sl_cell_parse(sl_attributes *attributes, const sl_cell_kind *kind, size_t directions,
                        sl_cell_params *params) {
    const sl_attribute *names = sl_attribute_find(attributes, "activations", SL_ATTRIBUTE_STRINGS);
    supply constants[] = {
        {.list = sl_attribute_find(attributes, "activation_alpha", SL_ATTRIBUTE_FLOATS)},
        {.list = sl_attribute_find(attributes, "activation_beta", SL_ATTRIBUTE_FLOATS)}};
    size_t each = kind->function_count;
    size_t given = names ? names->count : 0;
    bool is_default_length = kind == &sl_cell_rnn && given == 2; /* whatever the direction */
    if (given != 0 && given != directions * each && !is_default_length) {
        return sl_fail(SL_CODE_FORMAT, "attribute \"activations\" has %zu names; it needs %zu",
                       given, directions * each);
    }
    for (size_t i = 0; i < directions * each; i++) {
        SL_TRY(find_function(given ? names->strings[i] : kind->functions[i % each], constants,
                             &params->functions[i / each][i % each]));
    }
    params->clip = sl_attribute_float(attributes, "clip", INFINITY);
    return params->clip > 0 ? SL_OK
                            : sl_fail(SL_CODE_FORMAT, "attribute \"clip\" must be positive");
}

static void apply(const sl_cell_step *step, size_t which, float *y, const float *x, int64_t count) {
    const sl_gate_function *function = &step->functions[which];
    if (!function->scalar) {
        step->kernels->unary(function->kernel, y, x, count, function->alpha, function->beta);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        y[i] = function->scalar(x[i], function->alpha, function->beta);
    }
}

static void activate(const sl_cell_step *step, size_t which, float *gates, int64_t count) {
    float clip = step->params->clip;
    if (clip < INFINITY) {
        step->kernels->unary(SL_CLAMP, gates, gates, count, -clip, clip);
    }
    apply(step, which, gates, gates, count);
}

/* A state times one of R's matrices, plus its bias. The caller says where the results go. */
static sl_gemm product_with(const sl_cell_step *step, const float *state, int64_t matrix,
                            int64_t columns) {
    return (sl_gemm){.rows = step->rows,
                     .columns = columns,
                     .tap_count = 1,
                     .tap_depth = step->size,
                     .a = state,
                     .a_stride = step->size,
                     .panels =
                         step->panels + matrix * sl_panels_size(step->kernels, step->size, columns),
                     .finish.bias = step->bias ? step->bias + matrix * columns : NULL};
}

/* An R that is a little larger than a cache would always have just lost the part that comes next.
 * So every other step takes its slabs of columns from the last to the first. */
static void add_to_gates(const sl_cell_step *step, const sl_cell_kind *kind, const float *state,
                         int64_t matrix) {
    int64_t columns = kind->gates / kind->matrices * step->size;
    int64_t width = step->kernels->panel_width;
    int64_t slab = sl_divide_up(SLAB_ELEMENTS, step->size * width) * width;
    int64_t slabs = sl_divide_up(columns, slab);
    for (int64_t i = 0; i < slabs; i++) {
        int64_t first = (step->is_odd ? slabs - 1 - i : i) * slab;
        sl_gemm gemm = product_with(step, state, matrix, columns);
        gemm.columns = sl_min(slab, columns - first);
        gemm.panels += first * step->size;
        gemm.finish.bias = step->bias ? gemm.finish.bias + first : NULL;
        gemm.partial = gemm.c = step->gates + matrix * columns + first;
        gemm.partial_stride = gemm.c_stride = kind->gates * step->size;
        step->kernels->gemm(&gemm);
    }
}

static void add_product(float *restrict y, const float *a, const float *b, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        y[i] += a[i] * b[i];
    }
}

static void rnn_advance(const sl_cell_step *step) {
    int64_t count = step->rows * step->size;
    add_to_gates(step, &sl_cell_rnn, step->hidden, 0);
    activate(step, 0, step->gates, count);
    memcpy(step->hidden, step->gates, (size_t)count * sizeof(float));
}

enum {
    GRU_UPDATE,
    GRU_RESET,
    GRU_CANDIDATE,
    GRU_GATES
};

/* Adds the state's share to the candidate, through the reset gate. */
static void add_through_reset(const sl_cell_step *step) {
    int64_t size = step->size;
    bool multiplies_first = step->params->linear_before_reset;
    if (multiplies_first) {
        sl_gemm gemm = product_with(step, step->hidden, GRU_CANDIDATE, size);
        gemm.c = step->carried;
        gemm.c_stride = size;
        step->kernels->gemm(&gemm);
    }
    for (int64_t row = 0; row < step->rows; row++) {
        float *gates = step->gates + row * GRU_GATES * size;
        float *room = step->carried + row * size;
        if (multiplies_first) {
            add_product(gates + GRU_CANDIDATE * size, gates + GRU_RESET * size, room, size);
        } else {
            step->kernels->binary(SL_MULTIPLY, room, gates + GRU_RESET * size, 1,
                                  step->hidden + row * size, 1, size);
        }
    }
    if (!multiplies_first) {
        add_to_gates(step, &sl_cell_gru, step->carried, GRU_CANDIDATE);
    }
}

static void gru_advance(const sl_cell_step *step) {
    int64_t size = step->size;
    add_to_gates(step, &sl_cell_gru, step->hidden, GRU_UPDATE);
    add_to_gates(step, &sl_cell_gru, step->hidden, GRU_RESET);
    for (int64_t row = 0; row < step->rows; row++) {
        activate(step, 0, step->gates + row * GRU_GATES * size, 2 * size);
    }
    add_through_reset(step);
    for (int64_t row = 0; row < step->rows; row++) {
        float *update = step->gates + row * GRU_GATES * size;
        float *candidate = update + GRU_CANDIDATE * size;
        float *hidden = step->hidden + row * size;
        activate(step, 1, candidate, size);
        for (int64_t i = 0; i < size; i++) {
            hidden[i] = (1 - update[i]) * candidate[i] + update[i] * hidden[i];
        }
    }
}

/* The first three are also the order of the peepholes. */
enum {
    LSTM_INPUT,
    LSTM_OUTPUT,
    LSTM_FORGET,
    LSTM_CANDIDATE,
    LSTM_GATES
};

static const float *open_gate(const sl_cell_step *step, float *gates, int64_t which,
                              const float *cell) {
    float *gate = gates + which * step->size;
    if (step->peepholes) {
        add_product(gate, step->peepholes + which * step->size, cell, step->size);
    }
    activate(step, 0, gate, step->size);
    return gate;
}

static void lstm_advance_row(const sl_cell_step *step, float *gates, float *hidden, float *cell) {
    int64_t size = step->size;
    float *candidate = gates + LSTM_CANDIDATE * size;
    const float *input = open_gate(step, gates, LSTM_INPUT, cell);
    float *forget = gates + LSTM_FORGET * size;
    if (step->params->input_forget) {
        step->kernels->binary(SL_SUBTRACT, forget, &(float){1}, 0, input, 1, size);
    } else {
        open_gate(step, gates, LSTM_FORGET, cell);
    }
    activate(step, 1, candidate, size);
    for (int64_t i = 0; i < size; i++) {
        cell[i] = forget[i] * cell[i] + input[i] * candidate[i];
    }
    const float *output = open_gate(step, gates, LSTM_OUTPUT, cell);
    apply(step, 2, hidden, cell, size);
    step->kernels->binary(SL_MULTIPLY, hidden, hidden, 1, output, 1, size);
}

static void lstm_advance(const sl_cell_step *step) {
    add_to_gates(step, &sl_cell_lstm, step->hidden, 0);
    for (int64_t at = 0; at < step->rows * step->size; at += step->size) {
        lstm_advance_row(step, step->gates + LSTM_GATES * at, step->hidden + at,
                         step->carried + at);
    }
}

const sl_cell_kind sl_cell_rnn = {1, 1, 1, {"Tanh"}, rnn_advance};
const sl_cell_kind sl_cell_gru = {GRU_GATES, GRU_GATES, 2, {"Sigmoid", "Tanh"}, gru_advance};
const sl_cell_kind sl_cell_lstm = {LSTM_GATES, 1, 3, {"Sigmoid", "Tanh", "Tanh"}, lstm_advance};
