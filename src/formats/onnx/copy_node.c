/* Copies a NodeProto: switched to inference, and wired to the initializers that are added. */
#include <string.h>

#include "formats/onnx/writer.h"

enum {
    INPUT = 1, /* NodeProto */
    OUTPUT = 2,
    OP_TYPE = 4,
    ATTRIBUTE = 5,
    DOMAIN = 7,
    ATTRIBUTE_NAME = 1, /* AttributeProto */
    ATTRIBUTE_INT = 3,
    ATTRIBUTE_TYPE = 20,
    TYPE_INT = 2
};

enum {
    LAST_OPSET_WITH_IS_TEST = 6,
    DROPOUT_MODE = 2, /* the input */
    NORM_MEAN = 3,    /* the input, before the variance */
    NORM_OUTPUTS = 5  /* at most: the result, and then a mean and a variance twice */
};

typedef struct node {
    sl_onnx_copy *copy;
    sl_onnx_scope scope;
    bool is_norm, is_dropout, is_constant;
    sl_range first_inputs[NORM_MEAN + 2], first_outputs[NORM_OUTPUTS];
    const sl_onnx_weight *weights; /* that it is the reader of */
    size_t weight_count;
    size_t inputs, outputs; /* so far */
} node;

static sl_status find_ends(node *self, sl_range message) {
    for (size_t inputs = 0, outputs = 0; message.at < message.end;) {
        sl_field field;
        SL_TRY(sl_wire_next(&self->copy->reader.wire, &message, &field));
        if (field.key == SL_BYTES(INPUT) && inputs < SL_COUNT_OF(self->first_inputs)) {
            self->first_inputs[inputs++] = field.range;
        } else if (field.key == SL_BYTES(OUTPUT) && outputs < NORM_OUTPUTS) {
            self->first_outputs[outputs++] = field.range;
        }
    }
    return SL_OK;
}

static sl_status find_type(node *self, sl_range message) {
    const char *text = NULL;
    SL_TRY(sl_onnx_peek_field(&self->copy->reader, message, SL_BYTES(DOMAIN), &text));
    if (!self->scope.is_training && (!text[0] || strcmp(text, "ai.onnx") == 0)) {
        SL_TRY(sl_onnx_peek_field(&self->copy->reader, message, SL_BYTES(OP_TYPE), &text));
        self->is_norm = strcmp(text, "BatchNormalization") == 0;
        self->is_dropout = strcmp(text, "Dropout") == 0;
        self->is_constant = strcmp(text, "Constant") == 0;
    }
    return SL_OK;
}

static sl_status find_weights(node *self, bool *is_replaced) {
    const sl_onnx_copy *copy = self->copy;
    const char *name = NULL;
    SL_TRY(sl_onnx_peek_name(&self->copy->reader, self->first_outputs[0], &name));
    uint32_t index = 0;
    *is_replaced = sl_names_find(&copy->by_name, name, &index);
    if (sl_names_find(&copy->by_reader, name, &index)) {
        self->weights = &copy->weights[index];
        for (; index < copy->weight_count && copy->weights[index].reader &&
               strcmp(copy->weights[index].reader, name) == 0;
             index++) {
            self->weight_count++;
        }
    }
    return SL_OK;
}

sl_status sl_onnx_is_unread_leftover(sl_onnx_copy *copy, sl_range name, bool *is) {
    const char *text = "";
    SL_TRY(copy->leftovers.count ? sl_onnx_peek_name(&copy->reader, name, &text) : SL_OK);
    uint32_t is_read = false;
    *is = sl_names_find(&copy->leftovers, text, &is_read) && !is_read;
    return SL_OK;
}

static sl_status learn(sl_onnx_copy *copy, sl_range name, bool is_read) {
    const char *kept = NULL;
    SL_TRY(sl_onnx_keep_name(&copy->reader, name, &kept));
    copy->has_learnt = true;
    return sl_names_set(&copy->leftovers, copy->reader.arena, kept, is_read);
}

sl_status sl_onnx_note_reader(sl_onnx_copy *copy, sl_range name) {
    bool is_news = false;
    SL_TRY(sl_onnx_is_unread_leftover(copy, name, &is_news));
    return is_news ? learn(copy, name, true) : SL_OK;
}

/* Says whether it is known to be read. */
static sl_status note_leftover(sl_onnx_copy *copy, sl_range name, uint32_t *is_read) {
    const char *text = NULL;
    SL_TRY(sl_onnx_peek_name(&copy->reader, name, &text));
    *is_read = false;
    return !text[0] || sl_names_find(&copy->leftovers, text, is_read) ? SL_OK
                                                                      : learn(copy, name, false);
}

static void emit_name(sl_onnx_copy *copy, uint32_t key, sl_range name) {
    sl_emit_number(copy, key, sl_range_size(name));
    sl_emit_as_read(copy, name);
}

static sl_status emit_input(const node *self, size_t input, sl_range name) {
    for (size_t i = 0; i < self->weight_count; i++) {
        if (self->weights[i].input == input) {
            sl_emit_text(self->copy, SL_BYTES(INPUT), self->weights[i].name);
            return SL_OK;
        }
    }
    emit_name(self->copy, SL_BYTES(INPUT), name);
    return sl_onnx_note_reader(self->copy, name);
}

static sl_status copy_attribute(const node *self, const sl_field *field) {
    const char *name = "";
    if (self->is_norm || self->is_dropout) {
        SL_TRY(
            sl_onnx_peek_field(&self->copy->reader, field->range, SL_BYTES(ATTRIBUTE_NAME), &name));
    }
    return strcmp(name, "training_mode") == 0 || strcmp(name, "is_test") == 0
               ? SL_OK
               : sl_onnx_copy_attribute(self->copy, field, self->scope);
}

static sl_status add_is_test(sl_onnx_copy *copy) {
    sl_nested attribute;
    SL_TRY(sl_emit_begin(copy, SL_BYTES(ATTRIBUTE), &attribute));
    sl_emit_text(copy, SL_BYTES(ATTRIBUTE_NAME), "is_test");
    sl_emit_number(copy, SL_VARINT(ATTRIBUTE_INT), 1);
    sl_emit_number(copy, SL_VARINT(ATTRIBUTE_TYPE), TYPE_INT);
    sl_emit_end(copy, &attribute);
    return SL_OK;
}

static sl_status copy_fields(node *self, sl_range message) {
    sl_onnx_copy *copy = self->copy;
    while (message.at < message.end) {
        uint64_t start = message.at;
        sl_field field;
        SL_TRY(sl_wire_next(&copy->reader.wire, &message, &field));
        if (field.key == SL_BYTES(ATTRIBUTE)) {
            SL_TRY(copy_attribute(self, &field));
        } else if (field.key == SL_BYTES(INPUT)) {
            size_t input = self->inputs++;
            SL_TRY(self->is_dropout && input == DROPOUT_MODE
                       ? note_leftover(copy, field.range, &(uint32_t){0})
                       : emit_input(self, input, field.range));
        } else if (field.key != SL_BYTES(OUTPUT) || self->outputs++ == 0 || !self->is_norm) {
            sl_emit_as_read(copy, (sl_range){start, message.at});
        }
    }
    bool has_mode = self->is_norm || self->is_dropout;
    return has_mode && self->scope.opset <= LAST_OPSET_WITH_IS_TEST ? add_is_test(copy) : SL_OK;
}

/* A module has no use for the statistics that training gives, but a function may still return them,
 * or a dead node read them. An Identity of the running one then keeps the file valid. */
static sl_status stand_in_for(const node *self, uint32_t key, size_t output) {
    sl_onnx_copy *copy = self->copy;
    uint32_t is_read = false;
    SL_TRY(note_leftover(copy, self->first_outputs[output], &is_read));
    if (is_read) {
        size_t input = NORM_MEAN + (output - 1) % 2;
        sl_nested identity;
        SL_TRY(sl_emit_begin(copy, key, &identity));
        SL_TRY(emit_input(self, input, self->first_inputs[input]));
        emit_name(copy, SL_BYTES(OUTPUT), self->first_outputs[output]);
        sl_emit_text(copy, SL_BYTES(OP_TYPE), "Identity");
        sl_emit_end(copy, &identity);
    }
    return SL_OK;
}

sl_status sl_onnx_copy_node(sl_onnx_copy *copy, const sl_field *field, sl_onnx_scope scope) {
    node self = {.copy = copy, .scope = scope};
    bool is_replaced = false;
    SL_TRY(find_ends(&self, field->range));
    SL_TRY(find_type(&self, field->range));
    SL_TRY(scope.is_outermost ? find_weights(&self, &is_replaced) : SL_OK);
    bool is_unread = false;
    SL_TRY(self.is_constant ? sl_onnx_is_unread_leftover(copy, self.first_outputs[0], &is_unread)
                            : SL_OK);
    if (is_replaced || is_unread) {
        return SL_OK;
    }
    sl_nested nested;
    SL_TRY(sl_emit_begin(copy, field->key, &nested));
    SL_TRY(copy_fields(&self, field->range));
    sl_emit_end(copy, &nested);
    for (size_t output = 1; self.is_norm && output < NORM_OUTPUTS; output++) {
        SL_TRY(stand_in_for(&self, field->key, output));
    }
    return SL_OK;
}
