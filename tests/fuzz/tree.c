/* Reads, edits and writes a tree of ONNX's fields. */
#include "fuzz/tree.h"

#include <string.h>

#include "formats/wire.h"
#include "fuzz/target.h"

enum {
    MOST_DEPTH = 110 /* past ONNX's deepest subgraphs, and within what support/proto.h writes */
};

/* clang-format off */
static const role roles[NAME][26] = {
    [MODEL] = {[7] = GRAPH, [8] = OPSET, [25] = FUNCTION},
    [OPSET] = {[1] = DOMAIN, [2] = VERSION},
    [FUNCTION] = {[1] = OPERATOR, [4] = NAME, [5] = NAME, [7] = NODE, [9] = OPSET, [10] = DOMAIN,
                  [11] = ATTRIBUTE},
    [GRAPH] = {[1] = NODE, [5] = TENSOR, [11] = PORT, [12] = PORT, [13] = PORT, [15] = SPARSE},
    [NODE] = {[1] = NAME, [2] = NAME, [4] = OPERATOR, [5] = ATTRIBUTE, [7] = DOMAIN},
    [ATTRIBUTE] = {[2] = REAL, [3] = INTEGER, [4] = WORD, [5] = TENSOR, [6] = GRAPH, [7] = REAL,
                   [8] = INTEGER, [9] = WORD, [10] = TENSOR, [11] = GRAPH, [14] = TYPE,
                   [22] = SPARSE},
    [TENSOR] = {[1] = LENGTH, [2] = DTYPE, [8] = NAME, [9] = ELEMENTS},
    [SPARSE] = {[1] = TENSOR, [2] = TENSOR, [3] = LENGTH},
    [PORT] = {[1] = NAME, [2] = TYPE},
    [TYPE] = {[1] = TENSOR_TYPE, [4] = CONTAINER, [9] = CONTAINER},
    [CONTAINER] = {[1] = TYPE},
    [TENSOR_TYPE] = {[1] = DTYPE, [2] = SHAPE},
    [SHAPE] = {[1] = AXIS},
    [AXIS] = {[1] = LENGTH},
};
/* clang-format on */

static bool is_message(const field *each) {
    return each->role != OTHER && each->role < NAME;
}

static role role_of(role parent, uint32_t key) {
    role found = key >> 3 < SL_COUNT_OF(roles[0]) ? roles[parent][key >> 3] : OTHER;
    unsigned encoding = found == REAL ? SL_FIXED32(0) : found >= VERSION ? 0 : SL_BYTES(0);
    return (key & 7) == encoding ? found : OTHER;
}

field *tree_add(tree *self, field *parent, uint32_t key) {
    field *added = NULL;
    REQUIRE(!SL_NEW(&self->arena, added, 1));
    *added = (field){key, role_of(parent->role, key), .bytes = (uint8_t *)"", .parent = parent};
    REQUIRE(!SL_APPEND(&self->arena, &parent->children, &added));
    REQUIRE(!SL_APPEND(&self->arena, &self->fields, &added));
    return added;
}

void tree_fill(tree *self, field *leaf, const void *bytes, size_t count, size_t size) {
    REQUIRE(!SL_NEW(&self->arena, leaf->bytes, size + 1));
    leaf->size = size;
    for (size_t at = 0; count && at < size; at += count) {
        memcpy(leaf->bytes + at, bytes, sl_size_min(count, size - at));
    }
}

void tree_set_text(tree *self, field *leaf, const char *text) {
    tree_fill(self, leaf, text, strlen(text), strlen(text));
}

field *tree_copy(tree *self, field *parent, const field *original) {
    size_t count = original->children.count;
    field *copy = tree_add(self, parent, original->key);
    copy->value = original->value;
    tree_fill(self, copy, original->bytes, original->size, original->size);
    for (size_t i = 0; i < count; i++) {
        if (original->children.items[i]->parent) {
            tree_copy(self, copy, original->children.items[i]);
        }
    }
    return copy;
}

void tree_remove(field *child) {
    child->parent = NULL;
    for (size_t i = 0; i < child->children.count; i++) {
        tree_remove(child->children.items[i]);
    }
}

field *tree_child(const field *message, uint32_t key) {
    for (size_t i = 0; message && i < message->children.count; i++) {
        field *child = message->children.items[i];
        if (child->parent && child->key == key) {
            return child;
        }
    }
    return NULL;
}

field *tree_pick(const tree *self, role wanted, uint64_t *random) {
    field *picked = NULL;
    for (size_t i = 0, seen = 0; i < self->fields.count; i++) {
        field *each = self->fields.items[i];
        if (each->parent && (wanted == ANY || each->role == wanted) && draw(random, ++seen) == 0) {
            picked = each;
        }
    }
    return picked;
}

static bool parse(tree *self, sl_wire *wire, sl_range rest, field *message, int depth) {
    while (rest.at < rest.end) {
        sl_field read = {0};
        if (depth > MOST_DEPTH || !succeeded(sl_wire_next(wire, &rest, &read))) {
            return false;
        }
        field *added = tree_add(self, message, read.key);
        added->value = read.value;
        if (is_message(added) && !parse(self, wire, read.range, added, depth + 1)) {
            return false;
        }
        if (!is_message(added) && (read.key & 7) == SL_BYTES(0)) {
            size_t size = sl_range_size(read.range);
            tree_fill(self, added, wire->file->memory + read.range.at, size, size);
        }
    }
    return true;
}

bool tree_parse(tree *self, const uint8_t *bytes, size_t size) {
    *self = (tree){.arena.allocator = sl_system_allocator(), .model.role = MODEL};
    sl_file file;
    sl_file_wrap(&file, "input", bytes, size);
    return parse(self, &(sl_wire){.file = &file}, (sl_range){0, size}, &self->model, 0);
}

void tree_write(const field *message, proto *out) {
    for (size_t i = 0; i < message->children.count; i++) {
        const field *each = message->children.items[i];
        unsigned number = each->key >> 3, encoding = each->key & 7;
        if (!each->parent || out->depth > MOST_DEPTH) {
            continue;
        }
        if (is_message(each)) {
            proto_begin(out, number);
            tree_write(each, out);
            proto_end(out);
        } else if (encoding == SL_BYTES(0)) {
            proto_bytes(out, number, each->bytes, each->size);
        } else if (encoding == SL_VARINT(0)) {
            proto_int(out, number, (int64_t)each->value);
        } else {
            proto_varint(out, each->key);
            proto_raw(out, &each->value, encoding == SL_FIXED32(0) ? 4 : 8);
        }
    }
}
