/* Matches inputs by name, type and fixed dimensions. The names of free dimensions are only hints.
 */
#include "graph/signature.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/names.h"
#include "base/value.h"

enum {
    FEW_INPUTS = 16
};

/* What does not fit is cut, and ends in "...". */
typedef struct text {
    char characters[2048];
    size_t length;
} text;

SL_PRINTF(2) static void append(text *to, const char *format, ...) {
    size_t room = sizeof to->characters - to->length;
    va_list arguments;
    va_start(arguments, format);
    size_t wanted =
        (size_t)sl_max(vsnprintf(to->characters + to->length, room, format, arguments), 0);
    va_end(arguments);
    to->length += sl_size_min(wanted, room - 1);
    if (wanted >= room) {
        memcpy(to->characters + to->length - 3, "...", 4);
    }
}

static void append_type(text *to, const sl_port *port) {
    append(to, "%s%s%s", port->optional ? "optional " : "",
           port->kind == SL_KIND_SEQUENCE ? "sequence of " : "", sl_dtype_name(port->dtype));
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dim_names ? port->dim_names[axis] : NULL;
        append(to, "%s", axis ? "," : " [");
        if (port->dims[axis] >= 0) {
            append(to, "%" PRId64, port->dims[axis]);
        } else {
            append(to, "%s", name ? name : "?");
        }
    }
    append(to, "%s", port->rank > 0 ? "]" : port->rank == 0 ? " []" : "");
}

static sl_status refuse_name(const sl_model_info *info, const char *name, const char *fault) {
    text taken = {.length = 0};
    for (size_t i = 0; i < info->input_count; i++) {
        append(&taken, "%s\"%s\" ", i ? ", " : "", info->inputs[i].name);
        append_type(&taken, &info->inputs[i]);
    }
    return sl_fail(SL_CODE_ARGUMENT, "input \"%s\" %s; the model takes %s", name, fault,
                   info->input_count ? taken.characters : "no inputs");
}

/* Old exporters declare no axes where they mean any, and callers give a scalar as a list of one. */
static bool has_shape(const sl_port *port, const sl_tensor *tensor) {
    bool fits = port->rank <= 0 || port->rank == tensor->rank;
    for (int axis = 0; fits && axis < port->rank; axis++) {
        fits = port->dims[axis] < 0 || port->dims[axis] == tensor->dims[axis];
    }
    return fits;
}

/* The shape that a sequence declares is only a hint: exporters write that of one item. */
static sl_status check_type(const sl_port *port, const sl_value *value) {
    if (port->kind == SL_KIND_OTHER) {
        return sl_fail(SL_CODE_UNSUPPORTED,
                       "input \"%s\" is neither a tensor nor a sequence of tensors", port->name);
    }
    const sl_tensor *tensor = &value->tensor;
    bool fits = value->kind == port->kind &&
                (port->dtype == SL_DTYPE_NONE || port->dtype == tensor->dtype) &&
                (port->kind == SL_KIND_SEQUENCE || has_shape(port, tensor));
    if (fits || (port->optional && value->kind == SL_KIND_NONE)) {
        return SL_OK;
    }
    text taken = {.length = 0};
    append_type(&taken, port);
    bool is_sequence = value->kind == SL_KIND_SEQUENCE;
    return sl_fail(SL_CODE_ARGUMENT, "input \"%s\" is %s%s; the model takes %s", port->name,
                   is_sequence ? "a sequence of " : "",
                   is_sequence                   ? sl_dtype_name(tensor->dtype)
                   : value->kind == SL_KIND_NONE ? "an empty optional"
                                                 : sl_tensor_text(tensor).text,
                   taken.characters);
}

static const sl_port *port_at(const sl_model_info *info, size_t index) {
    return index < info->input_count ? &info->inputs[index]
                                     : &info->overridable[index - info->input_count];
}

/* A few are searched for. Many are hashed, since callers give them in any order. */
static sl_status index_ports(const sl_model_info *info, size_t wanted, sl_arena *scratch,
                             sl_names *names) {
    size_t count = wanted > FEW_INPUTS ? info->input_count + info->overridable_count : 0;
    for (size_t i = 0; i < count; i++) {
        SL_TRY(sl_names_set(names, scratch, port_at(info, i)->name, (uint32_t)i));
    }
    return SL_OK;
}

static bool find(const sl_model_info *info, const sl_names *names, const char *name,
                 uint32_t *index) {
    if (names->count) {
        return sl_names_find(names, name, index);
    }
    for (*index = 0; *index < info->input_count + info->overridable_count; ++*index) {
        if (strcmp(port_at(info, *index)->name, name) == 0) {
            return true;
        }
    }
    return false;
}

sl_status sl_signature_match(const sl_model_info *info, const sl_input *inputs, size_t count,
                             sl_arena *scratch, sl_input *ordered) {
    sl_names names = {0};
    SL_TRY(index_ports(info, count, scratch, &names));
    for (size_t i = 0; i < count; i++) {
        uint32_t index = 0;
        if (!find(info, &names, inputs[i].name, &index)) {
            return refuse_name(info, inputs[i].name, "is unknown");
        }
        if (ordered[index].value) {
            return refuse_name(info, inputs[i].name, "is given twice");
        }
        SL_TRY(check_type(port_at(info, index), inputs[i].value));
        ordered[index] = inputs[i];
    }
    for (size_t i = 0; i < info->input_count; i++) {
        if (!ordered[i].value && !info->inputs[i].optional) {
            return refuse_name(info, info->inputs[i].name, "is missing");
        }
    }
    return SL_OK;
}
