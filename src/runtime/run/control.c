/* An error ends the run, and closing the holder frees every value. So no path here that fails lets
 * go of what it holds. */
#include "runtime/run/control.h"

#include <inttypes.h>

#include "graph/jump.h"
#include "graph/pass.h"

/* One node being carried out. */
typedef struct action {
    sl_holder *holder;
    const sl_node *node;
    sl_carried **inputs; /* each with a reference; NULL where one is left out */
} action;

static bool is_refusal(sl_status status) {
    return sl_status_code(status) == SL_CODE_BUDGET;
}

sl_status sl_control_create_tensor(sl_holder *holder, const sl_tensor *tensor, sl_carried **value) {
    SL_TRY(sl_tensor_check(tensor));
    SL_TRY(sl_holder_create(holder, SL_KIND_TENSOR, tensor, value));
    sl_status status = sl_holder_give_memory(holder, *value);
    if (is_refusal(status)) {
        sl_status_release(status);
        SL_TRY(sl_holder_spill(holder));
        status = sl_holder_give_memory(holder, *value);
    }
    if (!is_refusal(status) || sl_tensor_bytes(tensor) <= SL_SMALL_CONSTANT) {
        return status;
    }
    sl_status filing = sl_holder_give_file(holder, *value);
    sl_status_release(filing ? filing : status);
    return filing ? status : SL_OK;
}

static sl_status copy_weight(sl_holder *holder, const sl_constant *weight, sl_carried **value) {
    SL_TRY(sl_control_create_tensor(holder, &weight->tensor, value));
    int64_t count = sl_tensor_count(&weight->tensor);
    if (!(*value)->live.in_file) {
        SL_TRY(sl_constant_read(weight, 0, count, (*value)->live.data));
    }
    _Alignas(SL_CACHE_LINE) char piece[4 * SL_KIB];
    size_t size = sl_dtype_bytes(weight->tensor.dtype);
    for (int64_t done = 0, taken = 0; (*value)->live.in_file && done < count; done += taken) {
        taken = sl_min(count - done, (int64_t)(sizeof piece / size));
        SL_TRY(sl_constant_read(weight, done, taken, piece));
        SL_TRY(sl_carried_write(*value, (size_t)done * size, piece, (size_t)taken * size));
    }
    return sl_file_verify(weight->file);
}

/* A new reference to a symbol's value. One that is not live is a constant. */
static sl_status take(sl_holder *holder, sl_id id, sl_carried **value) {
    *value = id == SL_NO_ID ? NULL : sl_holder_find(holder, id);
    if (id == SL_NO_ID || *value) {
        *value = *value ? sl_carried_retain(*value) : NULL;
        return SL_OK;
    }
    const sl_symbol *symbol = &holder->graph->symbols.items[id];
    const sl_constant *constant = symbol->constant ? symbol->constant : symbol->fallback;
    if (!constant->data) {
        return copy_weight(holder, constant, value);
    }
    SL_TRY(sl_holder_create(holder, SL_KIND_TENSOR, &constant->tensor, value));
    (*value)->live.data = (void *)constant->data;
    (*value)->is_borrowed = true;
    return SL_OK;
}

static const char *name_of(sl_kind kind) {
    return kind == SL_KIND_TENSOR     ? "a tensor"
           : kind == SL_KIND_SEQUENCE ? "a sequence"
                                      : "an empty optional";
}

static sl_status require(const sl_carried *value, size_t input, sl_kind kind) {
    if (value && value->live.kind != kind) {
        return sl_fail(SL_CODE_ARGUMENT, "input %zu is %s, not %s", input,
                       name_of(value->live.kind), name_of(kind));
    }
    return SL_OK;
}

static sl_carried *input_of(const action *self, size_t input) {
    return input < self->node->input_count ? self->inputs[input] : NULL;
}

static sl_status create_scalar(sl_holder *holder, sl_dtype dtype, int64_t number,
                               sl_carried **value) {
    SL_TRY(sl_control_create_tensor(holder, &(sl_tensor){.dtype = dtype}, value));
    sl_convert((*value)->live.data, dtype, 1, &number, SL_INT64, 1, 1);
    return SL_OK;
}

sl_status sl_control_read_index(const sl_carried *tensor, int64_t index, int64_t *number) {
    sl_dtype dtype = tensor->live.tensor.dtype;
    if (dtype != SL_INT32 && dtype != SL_INT64) {
        return sl_fail(SL_CODE_ARGUMENT, "%s is given where int32 or int64 is needed",
                       sl_tensor_text(&tensor->live.tensor).text);
    }
    int64_t element = 0;
    size_t size = sl_dtype_bytes(dtype);
    SL_TRY(sl_carried_read(tensor, (size_t)index * size, &element, size));
    *number = sl_element_as_int(&element, dtype, 0);
    return SL_OK;
}

/* A place in the sequence that is input 0: that of an item, or with `or_end` the one after them. By
 * default it is the last. */
static sl_status find_place(const action *self, size_t input, bool or_end, size_t *place) {
    const sl_carried *given = input_of(self, input);
    SL_TRY(require(self->inputs[0], 0, SL_KIND_SEQUENCE));
    SL_TRY(require(given, input, SL_KIND_TENSOR));
    int64_t length = (int64_t)self->inputs[0]->length;
    int64_t position = or_end ? length : -1;
    if (given && sl_tensor_count(&given->live.tensor) != 1) {
        return sl_fail(SL_CODE_ARGUMENT, "its position is %s; it must be one number",
                       sl_tensor_text(&given->live.tensor).text);
    }
    SL_TRY(given ? sl_control_read_index(given, 0, &position) : SL_OK);
    if (position < -length || position >= length + or_end) {
        return sl_fail(SL_CODE_ARGUMENT, "position %" PRId64 " is outside a sequence of %" PRId64,
                       position, length);
    }
    *place = (size_t)(position < 0 ? position + length : position);
    return SL_OK;
}

/* Input 0, with `item` put in at a place, or with NULL without the item there. */
static sl_status edit(const action *self, size_t position_input, sl_carried *item,
                      sl_carried **result) {
    size_t place = 0;
    SL_TRY(find_place(self, position_input, item != NULL, &place));
    SL_TRY(sl_holder_create(self->holder, SL_KIND_SEQUENCE, NULL, result));
    const sl_carried *before = self->inputs[0];
    sl_carried *after = *result;
    after->item_type = before->item_type;
    if (place > 0) {
        after->shelf = before->shelf;
        after->shelf->references++;
        after->length = place;
    }
    SL_TRY(item ? sl_holder_append(self->holder, after, item) : SL_OK);
    for (size_t i = place + !item; i < before->length; i++) {
        SL_TRY(sl_holder_append(self->holder, after, before->shelf->items[i]));
    }
    return SL_OK;
}

static sl_status construct(const action *self, sl_carried **result) {
    SL_TRY(sl_holder_create(self->holder, SL_KIND_SEQUENCE, NULL, result));
    const sl_sequence_params *params = self->node->params;
    (*result)->item_type = params ? params->dtype : SL_DTYPE_NONE;
    for (size_t i = 0; i < self->node->input_count; i++) {
        SL_TRY(sl_holder_append(self->holder, *result, self->inputs[i]));
    }
    return SL_OK;
}

static sl_status pick(const action *self, sl_carried **result) {
    size_t place = 0;
    SL_TRY(find_place(self, 1, false, &place));
    *result = sl_carried_retain(self->inputs[0]->shelf->items[place]);
    return SL_OK;
}

static sl_status measure(const action *self, sl_carried **result) {
    const sl_carried *first = self->inputs[0];
    SL_TRY(require(first, 0, SL_KIND_SEQUENCE));
    for (size_t i = 1; i < self->node->input_count; i++) {
        const sl_carried *other = self->inputs[i];
        if (other->live.kind == SL_KIND_SEQUENCE && other->length != first->length) {
            return sl_fail(SL_CODE_ARGUMENT, "input %zu has %zu items, but input 0 has %zu", i,
                           other->length, first->length);
        }
    }
    return create_scalar(self->holder, SL_INT64, (int64_t)first->length, result);
}

static sl_status pass_on(const action *self, sl_carried **result) {
    if (self->node->input_count == 0) {
        return sl_holder_create(self->holder, SL_KIND_NONE, NULL, result);
    }
    *result = sl_carried_retain(self->inputs[0]);
    return SL_OK;
}

static sl_status evaluate(const action *self, sl_carried **result) {
    const sl_node *node = self->node;
    const sl_carried *first = input_of(self, 0);
    bool is_present = first && first->live.kind != SL_KIND_NONE;
    switch (node->op->traits & SL_OP_CONTROL ? sl_control_of(node->op) : SL_CONTROL_WRAP) {
    case SL_CONTROL_UNWRAP:
        return is_present ? pass_on(self, result)
                          : sl_fail(SL_CODE_ARGUMENT, "the optional is empty");
    case SL_CONTROL_HAS_ELEMENT: return create_scalar(self->holder, SL_BOOL, is_present, result);
    case SL_CONTROL_CONSTRUCT: return construct(self, result);
    case SL_CONTROL_INSERT: return edit(self, 2, self->inputs[1], result);
    case SL_CONTROL_ERASE: return edit(self, 1, NULL, result);
    case SL_CONTROL_AT: return pick(self, result);
    case SL_CONTROL_AT_OR_SELF:
        return self->inputs[0]->live.kind == SL_KIND_TENSOR ? pass_on(self, result)
                                                            : pick(self, result);
    case SL_CONTROL_LENGTH: return measure(self, result);
    case SL_CONTROL_SPLIT:
        SL_TRY(require(first, 0, SL_KIND_TENSOR));
        SL_TRY(require(input_of(self, 1), 1, SL_KIND_TENSOR));
        return sl_control_split(self->holder, node->params, first, input_of(self, 1), result);
    case SL_CONTROL_JOIN:
        SL_TRY(require(first, 0, SL_KIND_SEQUENCE));
        return sl_control_join(self->holder, node->params, first, result);
    default: return pass_on(self, result);
    }
}

/* Every value has been taken before any target is named, since a loop may swap two. */
static sl_status take_jump(const action *self, size_t *position, uint64_t *laps) {
    const sl_jump *jump = sl_jump_of(self->node);
    size_t first_value = sl_jump_has_condition(jump);
    const sl_carried *condition = first_value ? self->inputs[0] : NULL;
    const sl_tensor *tensor = condition ? &condition->live.tensor : NULL;
    unsigned char truth = 0;
    SL_TRY(require(condition, 0, SL_KIND_TENSOR));
    SL_TRY(tensor && sl_tensor_count(tensor) > 0 ? sl_carried_read(condition, 0, &truth, 1)
                                                 : SL_OK);
    size_t destination = 0;
    SL_TRY(sl_jump_choose(jump, tensor, &truth, &destination));
    sl_holder_drop_dead(self->holder, *position + 1);
    const sl_id *targets = sl_jump_targets(self->holder->graph, destination);
    for (size_t i = first_value; i < self->node->input_count; i++) {
        SL_TRY(sl_holder_name(self->holder, *targets++, sl_carried_retain(self->inputs[i])));
    }
    *laps += destination < *position;
    *position = destination + 1;
    return SL_OK;
}

static sl_status carry_out(const action *self, size_t *position, uint64_t *laps) {
    const sl_node *node = self->node;
    for (size_t i = 0; i < node->input_count; i++) {
        SL_TRY(take(self->holder, node->inputs[i], &self->inputs[i]));
    }
    if (sl_jump_of(node)) {
        SL_TRY(take_jump(self, position, laps));
    } else {
        sl_carried *result = NULL;
        SL_TRY(evaluate(self, &result));
        SL_TRY(sl_holder_name(self->holder, node->outputs[0], result));
        ++*position;
    }
    for (size_t i = 0; i < node->input_count; i++) {
        sl_holder_release(self->holder, self->inputs[i]);
    }
    sl_holder_drop_dead(self->holder, *position);
    return SL_OK;
}

/* Of the other operators, only Identity takes what is not a tensor. */
static sl_status is_for_the_run(const sl_holder *holder, const sl_node *node, bool *is) {
    *is = node->op->traits & SL_OP_CONTROL;
    for (size_t i = 0; !*is && i < node->input_count; i++) {
        const sl_carried *value =
            node->inputs[i] == SL_NO_ID ? NULL : sl_holder_find(holder, node->inputs[i]);
        *is = value && value->live.kind != SL_KIND_TENSOR;
        SL_TRY(sl_node_is(node, "Identity") ? SL_OK : require(value, i, SL_KIND_TENSOR));
    }
    return SL_OK;
}

sl_status sl_control_advance(sl_holder *holder, size_t *position, uint64_t *laps) {
    const sl_graph *graph = holder->graph;
    sl_holder_drop_dead(holder, *position);
    while (*position < graph->nodes.count) {
        action self = {.holder = holder, .node = graph->nodes.items[*position]};
        bool is_ours = false;
        SL_TRY(sl_node_blame(self.node, is_for_the_run(holder, self.node, &is_ours)));
        if (!is_ours) {
            break;
        }
        SL_STACK_ARENA(tables, 256);
        sl_status status = SL_NEW(&tables, self.inputs, self.node->input_count);
        status = status ? status : carry_out(&self, position, laps);
        sl_arena_clear(&tables);
        SL_TRY(sl_node_blame(self.node, status));
    }
    return SL_OK;
}
