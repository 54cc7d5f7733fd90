/* A call that is one kernel function goes to a device as a program, so the device need not know
 * the dozens of operators that come to those. */
#include "plan/launch.h"

#include <string.h>

#include "ops/elementwise/program.h"
#include "ops/support.h"

sl_description sl_node_describe(const sl_node *node) {
    return (sl_description){.operation = {.input_count = node->input_count,
                                          .output_count = node->output_count,
                                          .name = node->type,
                                          .domain = node->domain,
                                          .node = node->name,
                                          .opset = node->opset},
                            .attributes = node->attributes,
                            .attribute_count = node->attribute_count};
}

sl_status sl_operation_create(const sl_node *node, const sl_call *call, sl_arena *arena,
                              sl_operation **operation) {
    sl_description *description = NULL;
    sl_shape *shapes = NULL;
    SL_TRY(SL_NEW(arena, description, 1));
    SL_TRY(SL_NEW(arena, shapes, call->input_count + call->output_count));
    for (size_t i = 0; i < call->input_count; i++) {
        shapes[i] = sl_shape_of(call->inputs[i]);
    }
    for (size_t i = 0; i < call->output_count; i++) {
        shapes[call->input_count + i] = sl_shape_of(call->outputs[i]);
    }
    *description = sl_node_describe(node);
    description->operation.input_count = call->input_count;
    description->operation.output_count = call->output_count;
    description->operation.inputs = shapes;
    description->operation.outputs = shapes + call->input_count;
    *operation = &description->operation;
    return SL_OK;
}

static const char *const function_names[] = {
    [SL_ADD] = "add",
    [SL_SUBTRACT] = "subtract",
    [SL_MULTIPLY] = "multiply",
    [SL_DIVIDE] = "divide",
    [SL_MINIMUM] = "minimum",
    [SL_MAXIMUM] = "maximum",
    [SL_PRELU] = "prelu",
    [SL_GATE] = "gate",
    [SL_CLAMP] = "clamp",
    [SL_NEGATE] = "negate",
    [SL_ABSOLUTE] = "absolute",
    [SL_SQUARE] = "square",
    [SL_SQUARE_ROOT] = "square_root",
    [SL_RECIPROCAL] = "reciprocal",
    [SL_EXP] = "exp",
    [SL_LOG] = "log",
    [SL_SINE] = "sine",
    [SL_COSINE] = "cosine",
    [SL_ARCSINE] = "arcsine",
    [SL_ARCCOSINE] = "arccosine",
    [SL_ARCTANGENT] = "arctangent",
    [SL_POWER] = "power",
    [SL_SOFTPLUS] = "softplus",
    [SL_MISH] = "mish",
    [SL_SELU] = "selu",
    [SL_CELU] = "celu",
    [SL_ERF] = "erf",
    [SL_TANH] = "tanh",
    [SL_SIGMOID] = "sigmoid",
    [SL_GELU] = "gelu",
    [SL_GELU_TANH] = "gelu_tanh",
    [SL_LEAKY_RELU] = "leaky_relu",
    [SL_HARD_SIGMOID] = "hard_sigmoid",
    [SL_HARD_SWISH] = "hard_swish",
    [SL_SOFTSIGN] = "softsign",
    [SL_SIGN] = "sign",
    [SL_FLOOR] = "floor",
    [SL_CEILING] = "ceiling",
    [SL_ROUND] = "round",
    [SL_NEAREST_FLOAT16] = "nearest_float16",
    [SL_NEAREST_BFLOAT16] = "nearest_bfloat16",
};
_Static_assert(SL_COUNT_OF(function_names) == SL_FUNCTION_COUNT, "devices know functions by name");

static bool supports(const sl_device *device, const sl_node *node) {
    return device->backend.supports(device->backend.context, node->domain, node->type, node->opset);
}

bool sl_device_may_run(const sl_device *device, const sl_node *node) {
    return (device->backend.runs_programs && node->op->formula) || supports(device, node);
}

/* `first_result` is the operand that stands for the first formula's result. */
static sl_status write_program(const sl_formula *formulas, size_t length, size_t first_result,
                               sl_arena *arena, sl_operation *operation) {
    sl_instruction *program = NULL;
    SL_TRY(SL_NEW(arena, program, length));
    for (size_t i = 0; i < length; i++) {
        const sl_formula *formula = &formulas[i];
        size_t operands[] = {formula->a,
                             formula->function < SL_BINARY_COUNT ? formula->b : formula->a};
        for (size_t side = 0; side < 2; side++) {
            if (operands[side] >= first_result) {
                operands[side] = operands[side] - first_result + operation->input_count;
            }
        }
        program[i] = (sl_instruction){function_names[formula->function], (unsigned)operands[0],
                                      (unsigned)operands[1], formula->alpha, formula->beta};
    }
    operation->program = program;
    operation->program_length = length;
    return SL_OK;
}

static sl_status describe_as(const sl_op *op, const sl_node *node, const sl_call *call,
                             sl_arena *arena, sl_operation **operation) {
    sl_node internal = {
        .name = node ? node->name : "", .type = op->name, .domain = op->domain, .opset = 1};
    return sl_operation_create(&internal, call, arena, operation);
}

/* Leaves `operation` NULL if the device does not support it. */
static sl_status describe(const sl_device *device, const sl_node *node, const sl_call *call,
                          sl_arena *arena, sl_operation **operation) {
    const sl_op *op = call->op;
    sl_formula formula;
    if (op == &sl_op_copy) {
        return device->backend.takes_strides ? describe_as(op, node, call, arena, operation)
                                             : SL_OK;
    }
    if (op == &sl_op_program) {
        const sl_program *program = call->params;
        SL_TRY(describe_as(op, node, call, arena, operation));
        return write_program(program->formulas, program->length, SL_PROGRAM_INPUTS, arena,
                             *operation);
    }
    if (device->backend.runs_programs && op->formula && op->formula(call, &formula)) {
        SL_TRY(describe_as(&sl_op_program, node, call, arena, operation));
        return write_program(&formula, 1, call->input_count, arena, *operation);
    }
    return supports(device, node) ? sl_operation_create(node, call, arena, operation) : SL_OK;
}

static sl_status add_strides(const sl_call *call, sl_arena *arena, sl_operation *operation) {
    int64_t(*strides)[SL_MAX_RANK] = NULL;
    SL_TRY(SL_NEW(arena, strides, call->input_count));
    for (size_t i = 0; i < call->input_count; i++) {
        if (call->inputs[i]) {
            memcpy(strides[i], call->inputs[i]->strides, sizeof strides[i]);
        }
    }
    operation->strides = (const int64_t(*)[SL_MAX_RANK])strides;
    return SL_OK;
}

typedef struct offer {
    sl_preparation preparation;
    sl_arena *arena;
} offer;

static sl_status allocate(sl_preparation *preparation, size_t bytes, void **memory) {
    return sl_arena_allocate(SL_CONTAINER_OF(preparation, offer, preparation)->arena, 1, bytes,
                             (void *)memory);
}

sl_status sl_launch_prepare(sl_device *device, const sl_node *node, const sl_call *call,
                            sl_arena *arena, sl_launch *launch) {
    const sl_device_interface *backend = &device->backend;
    sl_operation *operation = NULL;
    *launch = (sl_launch){0};
    SL_TRY(sl_device_check(device));
    SL_TRY(describe(device, node, call, arena, &operation));
    if (!operation) {
        return SL_OK;
    }
    SL_TRY(add_strides(call, arena, operation));
    offer made = {{.known = call->known, .allocate = allocate}, arena};
    if (backend->prepare) {
        SL_TRY(sl_status_within(backend->prepare(backend->context, operation, &made.preparation),
                                "device \"%s\"", device->name));
    }
    if (!made.preparation.declined) {
        operation->prepared = made.preparation.state;
        *launch = (sl_launch){operation, made.preparation.scratch_bytes, made.preparation.unread,
                              made.preparation.may_refuse};
    }
    return SL_OK;
}
