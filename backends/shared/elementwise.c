/* Element-wise programs in float32, and the operators on masks and indices that go around them. */
#include <string.h>

#include "shared/map.h"

/* Over the operands `a` and `b`, and the constants `alpha` and `beta`. */
static const struct function {
    const char *name, *text;
} functions[] = {
    {"add", "a + b"},
    {"subtract", "a - b"},
    {"multiply", "a * b"},
    {"divide", "a / b"},
    {"minimum", "lesser(a, b)"},
    {"maximum", "greater(a, b)"},
    {"prelu", "a < 0 ? a * b : a"},
    {"gate", "b > 0 ? a : 0"},
    {"clamp", "bounded(a, alpha, beta)"},
    {"negate", "-a"},
    {"absolute", "fabs(a)"},
    {"square", "a * a"},
    {"square_root", "sqrt(a)"},
    {"reciprocal", "1 / a"},
    {"exp", "exp(a)"},
    {"log", "log(a)"},
    {"sine", "sin(a)"},
    {"cosine", "cos(a)"},
    {"arcsine", "asin(a)"},
    {"arccosine", "acos(a)"},
    {"arctangent", "atan(a)"},
    {"power", "pow(a, alpha)"},
    {"softplus", "softplus(a)"},
    {"mish", "a * tanh(softplus(a))"},
    {"selu", "beta * (a < 0 ? alpha * expm1(a) : a)"},
    {"celu", "a < 0 ? alpha * expm1(a / alpha) : a"},
    {"erf", "erf(a)"},
    {"tanh", "tanh(a)"},
    {"sigmoid", "logistic(a)"},
    {"gelu", "gelu(a)"},
    {"gelu_tanh", "gelu_tanh(a)"},
    {"leaky_relu", "a < 0 ? alpha * a : a"},
    {"hard_sigmoid", "bounded(alpha * a + beta, 0, 1)"},
    {"hard_swish", "a * bounded(a / 6 + 0.5f, 0, 1)"},
    {"softsign", "a / (1 + fabs(a))"},
    {"sign", "a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a"},
    {"floor", "floor(a)"},
    {"ceiling", "ceil(a)"},
    {"round", "rint(a)"},
};

static const char *text_of(const char *function) {
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        if (strcmp(functions[i].name, function) == 0) {
            return functions[i].text;
        }
    }
    return NULL;
}

/* A program's operands, as the numbers of the kernel's variables. Results follow the inputs. */
typedef struct registers {
    size_t inputs[MOST_MAPPED - 1]; /* 0 until it has been read */
} registers;

static size_t operand(author *self, mapping *map, registers *read, size_t number) {
    size_t input_count = self->operation->input_count;
    if (number >= input_count) {
        return MOST_MAPPED + number - input_count;
    }
    view tensor = input(self, number);
    if (!read->inputs[number] && require(self, tensor.dtype == SL_FLOAT32)) {
        read->inputs[number] = map_read(map, tensor);
    }
    return read->inputs[number];
}

static void write_program(author *self, const rule *own) {
    (void)own;
    const sl_operation *operation = self->operation;
    if (!require(self, operation->input_count < MOST_MAPPED &&
                           operation->program_length <= MOST_FORMULAS)) {
        return;
    }
    mapping map = {.tensors = {output(self)}, .count = 1};
    registers read = {{0}};
    map_write(&map, "float a, b, alpha, beta; ");
    for (size_t i = 0; i < operation->program_length; i++) {
        const sl_instruction *step = &operation->program[i];
        const char *text = text_of(step->function);
        size_t a = operand(self, &map, &read, step->a);
        size_t b = operand(self, &map, &read, step->b);
        map.arguments.reals[2 * i] = step->alpha;
        map.arguments.reals[2 * i + 1] = step->beta;
        map_write(&map, "a = v%zu; b = v%zu; alpha = p.reals[%zu]; beta = p.reals[%zu]; ", a, b,
                  2 * i, 2 * i + 1);
        map_write(&map, "float v%zu = %s; ", MOST_MAPPED + i, require(self, text) ? text : "");
    }
    map_write(&map, "AS(float, y)[at[0]] = v%zu;", MOST_MAPPED + operation->program_length - 1);
    map_finish(self, &map);
}

enum {
    ANY_TYPE,
    INTEGERS, /* in float32 they come as programs */
    FLOATS
};

/* Reads every input, if kernels can compute in their types. */
static bool read_inputs(author *self, mapping *map, int types) {
    bool can = type_name(map->tensors[0].dtype) && self->operation->input_count < MOST_MAPPED;
    for (size_t i = 0; can && i < self->operation->input_count; i++) {
        view each = input(self, i);
        can = type_name(each.dtype) &&
              (types == ANY_TYPE || (each.dtype == SL_FLOAT32) == (types == FLOATS));
        if (can) {
            map_read(map, each);
        }
    }
    return require(self, can);
}

static void write_expression(author *self, const rule *own) {
    mapping map = {.tensors = {output(self)}, .count = 1};
    if (read_inputs(self, &map, own->kind)) {
        const char *type = type_name(map.tensors[0].dtype);
        map_write(&map, "AS(%s, y)[at[0]] = (%s)(%s);", type, type, own->text);
        map_finish(self, &map);
    }
}

static void write_cast(author *self, const rule *own) {
    sl_dtype to = output(self).dtype;
    bool truncates = input(self, 0).dtype == SL_FLOAT32 && to != SL_FLOAT32;
    rule cast = *own;
    cast.text = to == SL_BOOL ? "v1 != 0" : truncates ? "to_i64(v1)" : "v1";
    write_expression(self, &cast);
}

/* Its other inputs have an element for each channel. */
static void write_batch_normalization(author *self, const rule *own) {
    (void)own;
    view x = input(self, 0);
    if (!require_floats(self) ||
        !require(self, x.rank >= 2 && int_attribute(self, "training_mode", 0) == 0)) {
        return;
    }
    mapping map = {.tensors = {output(self)}, .count = 1};
    map_read(&map, x);
    for (size_t i = 1; i <= 4; i++) {
        view channels = input(self, i);
        while (channels.rank < x.rank - 1) {
            channels.dims[channels.rank++] = 1;
        }
        map_read(&map, channels);
    }
    map.arguments.reals[0] = float_attribute(self, "epsilon", 1e-5F);
    map_write(&map, "AS(float, y)[at[0]] = (v1 - v4) / sqrt(v5 + p.reals[0]) * v2 + v3;");
    map_finish(self, &map);
}

/* Integers wrap around, which only unsigned ones may be asked to do. */
const rule elementwise_rules[] = {
    {"Elementwise", 1, write_program, 0, NULL},
    {"Add", 7, write_expression, INTEGERS, "(u64)v1 + (u64)v2"},
    {"Sub", 7, write_expression, INTEGERS, "(u64)v1 - (u64)v2"},
    {"Mul", 7, write_expression, INTEGERS, "(u64)v1 * (u64)v2"},
    {"Pow", 7, write_expression, FLOATS, "pow(v1, v2)"},
    {"Equal", 7, write_expression, ANY_TYPE, "v1 == v2"},
    {"Less", 7, write_expression, ANY_TYPE, "v1 < v2"},
    {"Greater", 7, write_expression, ANY_TYPE, "v1 > v2"},
    {"LessOrEqual", 12, write_expression, ANY_TYPE, "v1 <= v2"},
    {"GreaterOrEqual", 12, write_expression, ANY_TYPE, "v1 >= v2"},
    {"And", 7, write_expression, ANY_TYPE, "v1 & v2"},
    {"Or", 7, write_expression, ANY_TYPE, "v1 | v2"},
    {"Xor", 7, write_expression, ANY_TYPE, "v1 ^ v2"},
    {"Not", 1, write_expression, ANY_TYPE, "!v1"},
    {"IsNaN", 9, write_expression, FLOATS, "v1 != v1"},
    {"Where", 9, write_expression, ANY_TYPE, "v1 ? v2 : v3"},
    {"Cast", 6, write_cast, ANY_TYPE, NULL},
    {"BatchNormalization", 9, write_batch_normalization, 0, NULL},
    {0},
};
