/* Adapts the public operator interface to a row. Callers use `run` and `start` directly. */
#include "ops/user.h"

#include <string.h>

#include "base/options.h"

sl_shape sl_shape_of(const sl_tensor *tensor) {
    sl_shape shape = {0};
    if (tensor) {
        shape.dtype = tensor->dtype;
        shape.rank = tensor->rank;
        memcpy(shape.dims, tensor->dims, (size_t)tensor->rank * sizeof shape.dims[0]);
    }
    return shape;
}

static sl_status user_infer(sl_call *call) {
    const sl_operator *definition = call->op->data;
    sl_shape inputs[SL_USER_OPERANDS];
    sl_shape outputs[SL_USER_OPERANDS];
    for (size_t i = 0; i < call->input_count; i++) {
        inputs[i] = sl_shape_of(call->inputs[i]);
    }
    const sl_tensor *first = sl_input_of(call, 0);
    for (size_t i = 0; i < call->output_count; i++) {
        outputs[i] = sl_shape_of(definition->infer ? NULL : first);
    }
    if (definition->infer) {
        sl_description description = *(const sl_description *)call->params;
        description.operation.inputs = inputs;
        SL_TRY(definition->infer(definition->context, &description.operation, outputs));
    } else if (!first) {
        return sl_fail(SL_CODE_ARGUMENT, "an operator with no inputs needs an `infer` function");
    }
    for (size_t i = 0; i < call->output_count; i++) {
        if (call->outputs[i]) {
            SL_TRY(sl_tensor_make(outputs[i].dtype, outputs[i].rank, outputs[i].dims,
                                  call->outputs[i]));
        }
    }
    return SL_OK;
}

const sl_operator *sl_user_op_definition(const sl_op *op) {
    return op->infer == user_infer ? op->data : NULL;
}

sl_status sl_user_op_create(const sl_operator *definition, sl_arena *arena, const sl_op **op) {
    sl_operator *own = NULL;
    SL_TRY(SL_NEW(arena, own, 1));
    SL_TRY(sl_options_read(own, sizeof *own, definition));
    if (!own->name || !own->name[0]) {
        return sl_fail(SL_CODE_ARGUMENT, "an operator needs a name");
    }
    if (own->run && own->start) {
        return sl_fail(SL_CODE_ARGUMENT, "operator \"%s\" sets both `run` and `start`", own->name);
    }
    const char *domain = !own->domain || strcmp(own->domain, "ai.onnx") == 0 ? "" : own->domain;
    SL_TRY(sl_arena_copy(arena, domain, strlen(domain), (void *)&own->domain));
    SL_TRY(sl_arena_copy(arena, own->name, strlen(own->name), (void *)&own->name));
    sl_op row = {.name = own->name,
                 .domain = own->domain,
                 .max_inputs = SL_USER_OPERANDS,
                 .max_outputs = SL_USER_OPERANDS,
                 .traits = SL_OP_OPAQUE,
                 .data = own,
                 .infer = user_infer};
    return sl_arena_copy(arena, &row, sizeof row, (void *)op);
}

void sl_completion_finish(sl_completion *completion, sl_status status) {
    completion->kind->finish(completion, status);
}

bool sl_completion_is_abandoned(sl_completion *completion) {
    return completion->kind->is_abandoned(completion);
}

static const sl_attribute *find(const sl_operation *operation, const char *name,
                                sl_attribute_kind kind) {
    const sl_description *description = (const sl_description *)operation;
    for (size_t i = 0; i < description->attribute_count; i++) {
        const sl_attribute *item = &description->attributes[i];
        if (item->kind == kind && strcmp(item->name, name) == 0) {
            return item;
        }
    }
    return NULL;
}

int64_t sl_operation_int(const sl_operation *operation, const char *name, int64_t absent) {
    const sl_attribute *item = find(operation, name, SL_ATTRIBUTE_INT);
    return item ? item->integer : absent;
}

float sl_operation_float(const sl_operation *operation, const char *name, float absent) {
    const sl_attribute *item = find(operation, name, SL_ATTRIBUTE_FLOAT);
    return item ? item->real : absent;
}

const char *sl_operation_string(const sl_operation *operation, const char *name) {
    const sl_attribute *item = find(operation, name, SL_ATTRIBUTE_STRING);
    return item ? item->string : NULL;
}

const int64_t *sl_operation_ints(const sl_operation *operation, const char *name, size_t *count) {
    const sl_attribute *item = find(operation, name, SL_ATTRIBUTE_INTS);
    *count = item ? item->count : 0;
    return item ? item->integers : NULL;
}

const float *sl_operation_floats(const sl_operation *operation, const char *name, size_t *count) {
    const sl_attribute *item = find(operation, name, SL_ATTRIBUTE_FLOATS);
    *count = item ? item->count : 0;
    return item ? item->reals : NULL;
}
