/* Tables for spectrograms: windows that are sums of cosines, and the bank of mel filters. */
#include <math.h>
#include <string.h>

#include "ops/elementwise/pointwise.h"
#include "ops/shapes.h"

typedef struct table_params {
    sl_dtype dtype;
    bool periodic;
    double terms[3]; /* a window's constant, and its factors of the first two harmonics */
} table_params;

static sl_status table_parse(sl_attributes *attributes, void *params) {
    table_params *table = params;
    SL_TRY(sl_parse_dtype(attributes, "output_datatype", &table->dtype));
    table->dtype = table->dtype ? table->dtype : SL_FLOAT32;
    return SL_OK;
}

static sl_dtype table_type(const sl_call *call, size_t output) {
    (void)output;
    return ((const table_params *)call->params)->dtype;
}

static void store(const sl_job *job, int64_t offset, double value) {
    sl_numbers_store(&(sl_number){.real = value}, true, job->outputs[0],
                     job->call->outputs[0]->dtype, offset, 1, 1);
}

static sl_status window_parse(sl_attributes *attributes, void *params, double constant,
                              double first, double second) {
    *(table_params *)params =
        (table_params){.periodic = sl_attribute_int(attributes, "periodic", 1) != 0,
                       .terms = {constant, first, second}};
    return table_parse(attributes, params);
}

static sl_status hann_parse(sl_attributes *attributes, void *params) {
    return window_parse(attributes, params, 0.5, -0.5, 0);
}

static sl_status hamming_parse(sl_attributes *attributes, void *params) {
    if (attributes->opset < 29) {
        return window_parse(attributes, params, 25.0 / 46, -21.0 / 46, 0);
    }
    return window_parse(attributes, params, sl_attribute_float(attributes, "alpha", 0.54F),
                        -sl_attribute_float(attributes, "beta", 0.46F), 0);
}

static sl_status blackman_parse(sl_attributes *attributes, void *params) {
    return window_parse(attributes, params, 0.42, -0.5, 0.08);
}

static sl_status window_infer(sl_call *call) {
    int64_t size = 0;
    SL_TRY(sl_known_size(call, 0, "the size", 0, &size));
    return sl_tensor_make(table_type(call, 0), 1, &size, call->outputs[0]);
}

/* A symmetric window of one element has no period, and is taken at its peak. */
static sl_status window_run(const sl_job *job) {
    const table_params *params = job->call->params;
    const double *terms = params->terms;
    int64_t size = job->call->outputs[0]->dims[0];
    int64_t period = size - !params->periodic;
    for (int64_t i = 0; i < size; i++) {
        double angle = period ? 2 * M_PI * (double)i / (double)period : M_PI;
        store(job, i, terms[0] + terms[1] * cos(angle) + terms[2] * cos(2 * angle));
    }
    return SL_OK;
}

enum {
    MEL_BINS,
    MEL_DFT_LENGTH,
    MEL_RATE,
    MEL_LOW,
    MEL_HIGH,
    MEL_INPUTS
};

typedef struct mel_state {
    int64_t bands, length, rate;
    double low, step; /* in mels */
} mel_state;

static sl_status read_mels(const sl_call *call, size_t input, double *mels) {
    SL_TRY(sl_require_types(call, input, SL_FLOATS));
    SL_TRY(sl_require_scalar(call, input, call->inputs[input]->dtype));
    double hertz = sl_element_as_double(call->known[input], call->inputs[input]->dtype, 0);
    *mels = 2595 * log10(1 + hertz / 700);
    return SL_OK;
}

/* The bin of the spectrum at which filter `edge` starts, and the one before it peaks. */
static double bin_of_edge(const mel_state *state, int64_t edge) {
    double hertz = 700 * (pow(10, (state->low + (double)edge * state->step) / 2595) - 1);
    return floor((double)(state->length + 1) * hertz / (double)state->rate);
}

static sl_status mel_infer(sl_call *call) {
    mel_state *state = call->state;
    double high = 0;
    SL_TRY(sl_known_size(call, MEL_BINS, "num_mel_bins", 0, &state->bands));
    SL_TRY(sl_known_size(call, MEL_DFT_LENGTH, "dft_length", 0, &state->length));
    SL_TRY(sl_known_size(call, MEL_RATE, "sample_rate", 1, &state->rate));
    SL_TRY(read_mels(call, MEL_LOW, &state->low));
    SL_TRY(read_mels(call, MEL_HIGH, &high));
    state->step = (high - state->low) / (double)(state->bands + 2);
    int64_t dims[] = {state->length / 2 + 1, state->bands};
    if (!(state->low >= 0 && state->step >= 0 &&
          bin_of_edge(state, state->bands + 1) <= (double)dims[0])) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "the edges must be in order, from 0 to half the sample rate");
    }
    return sl_tensor_make(table_type(call, 0), 2, dims, call->outputs[0]);
}

static sl_status mel_run(const sl_job *job) {
    const mel_state *state = job->call->state;
    const sl_tensor *y = job->call->outputs[0];
    memset(job->outputs[0], 0, sl_tensor_bytes(y));
    for (int64_t band = 0; band < state->bands; band++) {
        int64_t left = (int64_t)bin_of_edge(state, band);
        int64_t peak = (int64_t)bin_of_edge(state, band + 1);
        int64_t right = (int64_t)bin_of_edge(state, band + 2);
        for (int64_t bin = left; bin <= right && bin < y->dims[0]; bin++) {
            int64_t foot = bin < peak ? left : right;
            double height = bin == peak ? 1 : (double)(bin - foot) / (double)(peak - foot);
            store(job, bin * state->bands + band, fabs(height));
        }
    }
    return SL_OK;
}

#define TABLE(op_name, inputs)                                                                    \
    .name = (op_name), .since = 17, .min_inputs = (inputs), .max_inputs = (inputs),               \
    .shape_inputs = (1 << (inputs)) - 1, .params_size = sizeof(table_params), .type = table_type, \
    .layout = sl_layout_unread

#define WINDOW(op_name) TABLE(op_name, 1), .infer = window_infer, .run = window_run

static const sl_op rows[] = {
    {WINDOW("HannWindow"), .parse = hann_parse},
    {WINDOW("HammingWindow"), .parse = hamming_parse},
    {WINDOW("BlackmanWindow"), .parse = blackman_parse},
    {TABLE("MelWeightMatrix", MEL_INPUTS), .state_size = sizeof(mel_state), .parse = table_parse,
     .infer = mel_infer, .footprint = sl_footprint_unread, .run = mel_run},
};

SL_OP_FAMILY(windows, rows);
