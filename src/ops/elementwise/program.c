/* Interprets element-wise programs. Each formula is one kernel call on a strip that stays in L1. */
#include "ops/elementwise/program.h"

#include <string.h>

#include "ops/support.h"

enum {
    /* Floats on the stack, which a program's operands share. They stay in the first cache. */
    BUFFERS = 5 * 1024,
    LONGEST_STRIP = 1024,
    LINE = SL_CACHE_LINE / sizeof(float),
    SHORT_ROW = 32, /* below this, gathering rows into one strip beats a kernel call for each */
    SQUARE = 16,    /* the length of a strip, if an input lies the other way round */
    SLOTS = SL_PROGRAM_INPUTS + SL_PROGRAM_LENGTH
};

typedef struct operand {
    const float *data;
    int64_t step; /* 1, or 0 for one repeated element */
} operand;

/* A piece of a long row, or several whole rows. */
typedef struct strip {
    int64_t rows, length;
} strip;

/* Uses an input where it lies if it can, and gathers it into `buffer` otherwise. */
static operand fetch(const sl_kernels *kernels, const float *data, int64_t row_step, int64_t step,
                     strip shape, float *buffer) {
    if ((step == 0 || step == 1) && (shape.rows == 1 || row_step == step * shape.length)) {
        return (operand){data, step};
    }
    if (row_step == 1 && step > 1) {
        kernels->transpose(buffer, shape.length, data, step, shape.length, shape.rows);
        return (operand){buffer, 1};
    }
    for (int64_t row = 0; row < shape.rows; row++) {
        const float *from = data + row * row_step;
        float *to = buffer + row * shape.length;
        if (step == 1 && shape.length >= SHORT_ROW) {
            memcpy(to, from, (size_t)shape.length * sizeof(float));
            continue;
        }
        for (int64_t i = 0; i < shape.length; i++) {
            to[i] = from[i * step];
        }
    }
    return (operand){buffer, 1};
}

static void scatter(float *data, int64_t row_step, int64_t step, strip shape, operand result) {
    for (int64_t row = 0; row < shape.rows; row++) {
        for (int64_t i = 0; i < shape.length; i++) {
            data[row * row_step + i * step] = result.data[(row * shape.length + i) * result.step];
        }
    }
}

static operand apply(const sl_formula *formula, const sl_kernels *kernels, const operand *slots,
                     int64_t count, float *result) {
    operand a = slots[formula->a];
    if (formula->function >= SL_BINARY_COUNT) {
        kernels->unary(formula->function, result, a.data, a.step ? count : 1, formula->alpha,
                       formula->beta);
        return (operand){result, a.step};
    }
    operand b = slots[formula->b];
    int64_t step = a.step | b.step;
    kernels->binary(formula->function, result, a.data, a.step, b.data, b.step, step ? count : 1);
    return (operand){result, step};
}

typedef struct plane {
    const sl_program *program;
    const sl_kernels *kernels;
    const sl_walk *walk;
    struct sl_walk_loop rows;
    float *output;
    const void *const *inputs;
    float *buffers;   /* one for each input, then one for each formula */
    int64_t capacity; /* of each */
    operand slots[SLOTS];
} plane;

/* Of a walk's operand, such as a value for each channel. */
static bool repeats_its_row(const plane *at, size_t index) {
    return at->rows.step[index] == 0;
}

/* A row that repeats is fetched for the first strip only, unless strips are pieces of it. */
static void fetch_inputs(plane *at, int64_t row, int64_t first, strip shape) {
    const sl_walk *walk = at->walk;
    for (size_t i = 0; i < at->program->input_count; i++) {
        if (row > 0 && shape.length == walk->length && repeats_its_row(at, i + 1)) {
            continue;
        }
        int64_t row_step = at->rows.step[i + 1];
        const float *data = (const float *)at->inputs[i] + walk->offset[i + 1] + row * row_step +
                            first * walk->step[i + 1];
        at->slots[i] = fetch(at->kernels, data, row_step, walk->step[i + 1], shape,
                             at->buffers + (int64_t)i * at->capacity);
    }
}

static void run_strip(plane *at, int64_t row, int64_t first, strip shape) {
    const sl_program *program = at->program;
    const sl_walk *walk = at->walk;
    fetch_inputs(at, row, first, shape);
    float *output = at->output + walk->offset[0] + row * at->rows.step[0] + first * walk->step[0];
    bool direct = walk->step[0] == 1 && (shape.rows == 1 || at->rows.step[0] == shape.length);
    operand result = {0};
    for (size_t i = 0; i < program->length; i++) {
        float *buffer = at->buffers + (int64_t)(program->input_count + i) * at->capacity;
        result = apply(&program->formulas[i], at->kernels, at->slots, shape.rows * shape.length,
                       direct && i + 1 == program->length ? output : buffer);
        at->slots[SL_PROGRAM_INPUTS + i] = result;
    }
    if (result.data && (!direct || result.step == 0)) {
        scatter(output, at->rows.step[0], walk->step[0], shape, result);
    }
}

/* Whether several rows make a strip with nothing to gather for each strip. */
static bool rows_adjoin(const plane *at) {
    bool adjoin = true;
    for (size_t i = 0; adjoin && i <= at->program->input_count; i++) {
        adjoin = repeats_its_row(at, i) ||
                 (at->walk->step[i] == 1 && at->rows.step[i] == at->walk->length);
    }
    return adjoin;
}

static strip largest_strip(const plane *at) {
    int64_t length = sl_min(at->walk->length, at->capacity);
    for (size_t i = 1; i <= at->program->input_count; i++) {
        if (at->walk->step[i] >= SQUARE && at->rows.step[i] == 1 && at->rows.count >= SQUARE) {
            length = sl_min(length, SQUARE);
        }
    }
    return (strip){length < SHORT_ROW || rows_adjoin(at) ? at->capacity / length : 1, length};
}

void sl_program_run(const sl_program *program, const sl_kernels *kernels, const sl_region *region,
                    const sl_tensor *output, void *output_data, const sl_tensor *const *inputs,
                    const void *const *input_data) {
    const sl_tensor *tensors[SL_WALK_OPERANDS] = {output};
    for (size_t i = 0; i < program->input_count; i++) {
        tensors[i + 1] = inputs[i];
    }
    sl_walk walk;
    if (!sl_walk_begin(&walk, region, tensors, program->input_count + 1)) {
        return;
    }
    _Alignas(SL_CACHE_LINE) float buffers[BUFFERS];
    int64_t share = BUFFERS / (int64_t)(program->input_count + program->length);
    plane at = {.program = program,
                .kernels = kernels,
                .walk = &walk,
                .rows = sl_walk_take_loop(&walk),
                .output = output_data,
                .inputs = input_data,
                .buffers = buffers,
                .capacity = sl_min(share - share % LINE, LONGEST_STRIP)};
    strip most = largest_strip(&at);
    do {
        for (int64_t row = 0; row < at.rows.count; row += most.rows) {
            for (int64_t first = 0; first < walk.length; first += most.length) {
                strip shape = {sl_min(most.rows, at.rows.count - row),
                               sl_min(most.length, walk.length - first)};
                run_strip(&at, row, first, shape);
            }
        }
    } while (sl_walk_next(&walk));
}

double sl_program_cost(const sl_program *program) {
    double cost = SL_COST_PER_ELEMENT;
    for (size_t i = 0; i < program->length; i++) {
        sl_function function = program->formulas[i].function;
        bool transcendental = function >= SL_EXP && function <= SL_GELU_TANH;
        cost += SL_COST_PER_ELEMENT * (transcendental ? 3.0 : 0.25);
    }
    return cost;
}

void sl_formula_run(const sl_formula *formula, const sl_job *job) {
    const sl_call *call = job->call;
    size_t second = formula->function < SL_BINARY_COUNT ? formula->b : formula->a;
    const sl_tensor *inputs[] = {call->inputs[formula->a], call->inputs[second]};
    const void *data[] = {job->inputs[formula->a], job->inputs[second]};
    sl_program program = {.input_count = 2, .length = 1, .formulas = {*formula}};
    program.formulas[0].a = 0;
    program.formulas[0].b = 1;
    sl_program_run(&program, call->kernels, &job->region, call->outputs[0], job->outputs[0], inputs,
                   data);
}

static sl_status program_infer(sl_call *call) {
    *call->outputs[0] = *call->inputs[0];
    for (size_t i = 1; i < call->input_count; i++) {
        SL_TRY(sl_tensor_broadcast(call->outputs[0], call->inputs[i]));
    }
    return SL_OK;
}

static sl_status program_prepare(sl_call *call, sl_work *work) {
    work->cost = sl_program_cost(call->params) * (double)sl_tensor_count(call->outputs[0]);
    sl_divide_pointwise(call, work);
    return SL_OK;
}

static sl_status program_run(const sl_job *job) {
    const sl_call *call = job->call;
    sl_program_run(call->params, call->kernels, &job->region, call->outputs[0], job->outputs[0],
                   call->inputs, job->inputs);
    return SL_OK;
}

const sl_op sl_op_program = {
    .name = "Elementwise",
    .domain = "sluice",
    .min_inputs = 1,
    .max_inputs = SL_PROGRAM_INPUTS,
    .traits = SL_OP_IN_PLACE,
    .params_size = sizeof(sl_program),
    .infer = program_infer,
    .layout = sl_layout_any,
    .arrange = sl_arrange_like_input,
    .prepare = program_prepare,
    .footprint = sl_footprint_pointwise,
    .run = program_run,
};
