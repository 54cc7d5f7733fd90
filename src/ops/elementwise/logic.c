/* Comparisons, tests of floats, Boolean operators and Where. */
#include <math.h>
#include <string.h>

#include "base/walk.h"
#include "ops/backward/pointwise.h"
#include "ops/elementwise/strips.h"

/* A comparison is an sl_relation, perhaps with this. */
enum {
    SWAPPED = 1 << 2
};

/* A Boolean operator is a truth table, with bit 2a + b holding its result. */
enum {
    AND = 0x8,
    OR = 0xe,
    XOR = 0x6,
    SAME = 0x9,
    NOT = 0x1 /* of one input, taken as both operands */
};

/* A test is the set of special values for which it holds. */
enum {
    MINUS_INFINITY = 1 << 0,
    NOT_A_NUMBER = 1 << 1,
    PLUS_INFINITY = 1 << 2
};

enum {
    LONGEST_STRIP = SL_NUMBER_STRIP * sizeof(sl_number)
};

/* Some elements of a walk's row, and a buffer for each operand. */
typedef struct strip {
    sl_walk walk;
    int64_t first, count;
    sl_number buffers[2][SL_NUMBER_STRIP];
} strip;

/* The results may take the place of a Boolean input. */
typedef void strip_function(const sl_job *job, strip *at, unsigned table, uint8_t *results);

typedef struct predicate {
    sl_types types;
    strip_function *apply;
    unsigned table; /* unless the row's attributes give it */
} predicate;

static size_t last_input(const sl_job *job) {
    return job->call->input_count - 1;
}

/* The type itself if the kernel can compare it, or else the widest of its kind. */
static sl_dtype operand_type(const sl_job *job) {
    sl_dtype dtype = job->call->inputs[0]->dtype;
    switch (dtype) {
    case SL_BOOL: return SL_UINT8;
    case SL_UINT8:
    case SL_INT32:
    case SL_UINT64:
    case SL_FLOAT32: return dtype;
    default: return sl_dtype_is_float(dtype) ? SL_FLOAT64 : SL_INT64;
    }
}

/* In the operand's type. */
static const void *fetch(const sl_job *job, strip *at, size_t input) {
    sl_operand x = sl_operand_input(job, input);
    sl_dtype dtype = x.tensor->dtype;
    if (dtype == SL_BOOL || dtype == operand_type(job)) {
        return sl_strip_next(x, &at->walk, input + 1, at->first, at->count, at->buffers[input]);
    }
    int64_t step = at->walk.step[input + 1];
    sl_numbers_load(at->buffers[input], sl_dtype_is_float(dtype), x.data, dtype,
                    at->walk.offset[input + 1] + at->first * step, step, at->count);
    return at->buffers[input];
}

static void combine(const sl_job *job, strip *at, unsigned table, uint8_t *results) {
    const uint8_t *a = fetch(job, at, 0);
    const uint8_t *b = last_input(job) ? fetch(job, at, 1) : a;
    int64_t count = at->count;
    uint8_t neither = table & 1;
    uint8_t one = table >> 1 & 1; /* every table is symmetric */
    uint8_t both = table >> 3 & 1;
    for (int64_t i = 0; i < count; i++) {
        uint8_t left = a[i] != 0;
        uint8_t right = b[i] != 0;
        results[i] =
            (uint8_t)((left & right & both) | ((left ^ right) & one) | (~(left | right) & neither));
    }
}

static void compare(const sl_job *job, strip *at, unsigned table, uint8_t *results) {
    if (job->call->inputs[0]->dtype == SL_BOOL) { /* only Equal takes them */
        combine(job, at, SAME, results);
        return;
    }
    const void *sides[] = {fetch(job, at, 0), fetch(job, at, 1)};
    bool is_swapped = table & SWAPPED;
    job->call->kernels->compare((sl_relation)(table & (SWAPPED - 1)), operand_type(job), results,
                                sides[is_swapped], sides[!is_swapped], at->count);
}

/* Exporters test every attention weight for NaN, so these loops are kept fit to vectorise. An
 * infinity that is not looked for is replaced by NaN, which equals nothing. */
static void classify(const sl_job *job, strip *at, unsigned table, uint8_t *results) {
    const float *floats = fetch(job, at, 0);
    const double *doubles = (const void *)floats;
    float plus = table & PLUS_INFINITY ? INFINITY : NAN;
    float minus = table & MINUS_INFINITY ? -INFINITY : NAN;
    int64_t count = at->count;
    if (operand_type(job) == SL_FLOAT64) {
        for (int64_t i = 0; i < count; i++) {
            results[i] = (table == NOT_A_NUMBER && isnan(doubles[i])) || doubles[i] == plus ||
                         doubles[i] == minus;
        }
    } else if (table == NOT_A_NUMBER) {
        for (int64_t i = 0; i < count; i++) {
            results[i] = (bool)isnan(floats[i]);
        }
    } else {
        for (int64_t i = 0; i < count; i++) {
            results[i] = (floats[i] == plus) | (floats[i] == minus);
        }
    }
}

static sl_status is_inf_parse(sl_attributes *attributes, void *params) {
    *(unsigned *)params =
        (sl_attribute_int(attributes, "detect_negative", 1) ? MINUS_INFINITY : 0U) |
        (sl_attribute_int(attributes, "detect_positive", 1) ? PLUS_INFINITY : 0U);
    return SL_OK;
}

static sl_dtype predicate_type(const sl_call *call, size_t output) {
    (void)call;
    (void)output;
    return SL_BOOL;
}

static sl_status predicate_infer(sl_call *call) {
    const predicate *row = call->op->data;
    size_t last = call->input_count - 1;
    SL_TRY(sl_require_types(call, 0, row->types));
    SL_TRY(sl_require_same_type(call, last, 0));
    *call->outputs[0] = *call->inputs[0];
    SL_TRY(sl_tensor_broadcast(call->outputs[0], call->inputs[last]));
    call->outputs[0]->dtype = SL_BOOL;
    return SL_OK;
}

static sl_status predicate_run(const sl_job *job) {
    const sl_call *call = job->call;
    const predicate *row = call->op->data;
    unsigned table = call->op->parse ? *(const unsigned *)call->params : row->table;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[0], call->inputs[last_input(job)]};
    int64_t most = sl_strip_length(operand_type(job));
    uint8_t results[LONGEST_STRIP];
    strip at;
    for (bool more = sl_walk_begin(&at.walk, &job->region, tensors, 3); more;
         more = sl_walk_next(&at.walk)) {
        int64_t step = at.walk.step[0];
        for (at.first = 0; at.first < at.walk.length; at.first += most) {
            at.count = sl_min(most, at.walk.length - at.first);
            uint8_t *y = (uint8_t *)job->outputs[0] + at.walk.offset[0] + at.first * step;
            row->apply(job, &at, table, step == 1 ? y : results);
            for (int64_t i = 0; step != 1 && i < at.count; i++) {
                y[i * step] = results[i];
            }
        }
    }
    return SL_OK;
}

static sl_status where_infer(sl_call *call) {
    SL_TRY(sl_require_types(call, 0, SL_BOOLS));
    SL_TRY(sl_require_same_type(call, 2, 1));
    *call->outputs[0] = *call->inputs[1];
    SL_TRY(sl_tensor_broadcast(call->outputs[0], call->inputs[2]));
    return sl_tensor_broadcast(call->outputs[0], call->inputs[0]);
}

typedef struct choice {
    char *result;
    const uint8_t *condition;
    const char *yes, *no;
} choice;

/* With constant steps this has no branches and is vectorised. Going through a buffer lets the
 * compiler do that although the result may be an operand. */
static inline void choose_words(choice row, int64_t length, int64_t yes_step, int64_t no_step) {
    enum {
        WORD = sizeof(uint32_t),
        STRIP = 256
    };
    uint32_t chosen[STRIP];
    for (int64_t first = 0; first < length; first += STRIP) {
        int64_t count = sl_min(STRIP, length - first);
        for (int64_t i = 0; i < count; i++) {
            uint32_t yes;
            uint32_t no;
            memcpy(&yes, row.yes + (first + i) * yes_step * WORD, WORD);
            memcpy(&no, row.no + (first + i) * no_step * WORD, WORD);
            uint32_t mask = 0U - (row.condition[first + i] != 0);
            chosen[i] = (yes & mask) | (no & ~mask);
        }
        memcpy(row.result + first * WORD, chosen, (size_t)count * WORD);
    }
}

/* Also without branches, which a random mask would defeat. */
static inline void choose_elements(choice row, const sl_walk *walk, int64_t size) {
    int64_t step[] = {walk->step[0], walk->step[1], walk->step[2], walk->step[3]};
    for (int64_t i = 0, length = walk->length; i < length; i++) {
        uint64_t yes = 0;
        uint64_t no = 0;
        memcpy(&yes, row.yes + i * step[2] * size, (size_t)size);
        memcpy(&no, row.no + i * step[3] * size, (size_t)size);
        uint64_t mask = 0 - (uint64_t)(row.condition[i * step[1]] != 0);
        uint64_t chosen = (yes & mask) | (no & ~mask);
        memcpy(row.result + i * step[0] * size, &chosen, (size_t)size);
    }
}

static void choose_row(choice row, const sl_walk *walk, int64_t size) {
    const int64_t *step = walk->step;
    bool words = size == 4 && step[0] == 1 && step[1] == 1;
    if (words && step[2] == 1 && step[3] == 1) {
        choose_words(row, walk->length, 1, 1);
    } else if (words && step[2] == 0 && step[3] == 1) {
        choose_words(row, walk->length, 0, 1);
    } else if (words && step[2] == 1 && step[3] == 0) {
        choose_words(row, walk->length, 1, 0);
    } else if (words && step[2] == 0 && step[3] == 0) {
        choose_words(row, walk->length, 0, 0);
    } else {
        switch (size) { /* a constant size makes each memcpy one move */
        case 1: choose_elements(row, walk, 1); break;
        case 2: choose_elements(row, walk, 2); break;
        case 4: choose_elements(row, walk, 4); break;
        default: choose_elements(row, walk, 8); break;
        }
    }
}

static sl_status where_run(const sl_job *job) {
    const sl_call *call = job->call;
    const sl_tensor *tensors[] = {call->outputs[0], call->inputs[0], call->inputs[1],
                                  call->inputs[2]};
    int64_t size = (int64_t)sl_dtype_bytes(tensors[0]->dtype);
    sl_walk walk;
    for (bool more = sl_walk_begin(&walk, &job->region, tensors, 4); more;
         more = sl_walk_next(&walk)) {
        choice row = {(char *)job->outputs[0] + walk.offset[0] * size,
                      (const uint8_t *)job->inputs[0] + walk.offset[1],
                      (const char *)job->inputs[1] + walk.offset[2] * size,
                      (const char *)job->inputs[2] + walk.offset[3] * size};
        choose_row(row, &walk, size);
    }
    return SL_OK;
}

#define FIELDS(op_name, first_opset, inputs)                                                   \
    .name = (op_name), .since = (first_opset), .min_inputs = (inputs), .max_inputs = (inputs), \
    .traits = SL_OP_IN_PLACE | SL_OP_IN_FLOAT32, .layout = sl_layout_any,                      \
    .arrange = sl_arrange_like_input, .prepare = sl_prepare_pointwise,                         \
    .footprint = sl_footprint_pointwise

#define PREDICATE(op_name, first_opset, inputs, types, apply, table)                        \
    FIELDS(op_name, first_opset, inputs), .data = &(const predicate){types, apply, table},  \
                                          .type = predicate_type, .infer = predicate_infer, \
                                          .run = predicate_run

static const sl_op rows[] = {
    {PREDICATE("Equal", 1, 2, SL_ALL_TYPES, compare, SL_IS_EQUAL)},
    {PREDICATE("Less", 1, 2, SL_NUMBERS, compare, SL_IS_LESS)},
    {PREDICATE("LessOrEqual", 12, 2, SL_NUMBERS, compare, SL_IS_AT_MOST)},
    {PREDICATE("Greater", 1, 2, SL_NUMBERS, compare, SL_IS_LESS | SWAPPED)},
    {PREDICATE("GreaterOrEqual", 12, 2, SL_NUMBERS, compare, SL_IS_AT_MOST | SWAPPED)},
    {PREDICATE("And", 1, 2, SL_BOOLS, combine, AND)},
    {PREDICATE("Or", 1, 2, SL_BOOLS, combine, OR)},
    {PREDICATE("Xor", 1, 2, SL_BOOLS, combine, XOR)},
    {PREDICATE("Not", 1, 1, SL_BOOLS, combine, NOT)},
    {PREDICATE("IsNaN", 9, 1, SL_FLOATS, classify, NOT_A_NUMBER)},
    {PREDICATE("IsInf", 10, 1, SL_FLOATS, classify, 0), .params_size = sizeof(unsigned),
     .parse = is_inf_parse},
    {FIELDS("Where", 9, 3), .type = sl_type_of_second_input, .infer = where_infer, .run = where_run,
     .gradient = sl_where_gradient},
};

SL_OP_FAMILY(logic, rows);
