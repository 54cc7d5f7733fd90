/* Typed access to attributes. */
#include "ops/attributes.h"

#include <string.h>

const sl_attribute *sl_attribute_find(sl_attributes *attributes, const char *name,
                                      sl_attribute_kind kind) {
    for (size_t i = 0; i < attributes->count && i < SL_MAX_ATTRIBUTES; i++) {
        const sl_attribute *item = &attributes->items[i];
        if (strcmp(item->name, name) != 0) {
            continue;
        }
        attributes->asked |= UINT64_C(1) << i;
        if (item->kind == kind) {
            return item;
        }
        if (!attributes->error) {
            attributes->error =
                sl_fail(SL_CODE_FORMAT, "attribute \"%s\" has the wrong type", name);
        }
    }
    return NULL;
}

int64_t sl_attribute_int(sl_attributes *attributes, const char *name, int64_t absent) {
    const sl_attribute *item = sl_attribute_find(attributes, name, SL_ATTRIBUTE_INT);
    return item ? item->integer : absent;
}

float sl_attribute_float(sl_attributes *attributes, const char *name, float absent) {
    const sl_attribute *item = sl_attribute_find(attributes, name, SL_ATTRIBUTE_FLOAT);
    return item ? item->real : absent;
}

sl_ints sl_attribute_ints(sl_attributes *attributes, const char *name) {
    static const int64_t none[1];
    const sl_attribute *item = sl_attribute_find(attributes, name, SL_ATTRIBUTE_INTS);
    if (!item) {
        return (sl_ints){0};
    }
    return (sl_ints){.items = item->count ? item->integers : none, .count = item->count};
}

int sl_attribute_choice(sl_attributes *attributes, const char *name, const char *const *choices) {
    const sl_attribute *item = sl_attribute_find(attributes, name, SL_ATTRIBUTE_STRING);
    for (int i = 0; item && choices[i]; i++) {
        if (strcmp(item->string, choices[i]) == 0) {
            return i;
        }
    }
    if (item && item->string[0] && !attributes->error) {
        attributes->error =
            sl_fail(SL_CODE_UNSUPPORTED, "attribute \"%s\" cannot be \"%s\"", name, item->string);
    }
    return 0;
}

sl_status sl_attributes_finish(sl_attributes *attributes) {
    sl_status error = attributes->error;
    attributes->error = SL_OK;
    for (size_t i = 0; !error && i < attributes->count; i++) {
        const char *name = attributes->items[i].name;
        bool asked = i < SL_MAX_ATTRIBUTES && (attributes->asked >> i & 1);
        /* ONNX reserves names with two leading underscores for tools' own notes. */
        if (!asked && strncmp(name, "__", 2) != 0) {
            error = sl_fail(SL_CODE_UNSUPPORTED, "attribute \"%s\" is not supported", name);
        }
    }
    return error;
}
