/* An ONNX file as a tree of fields that know what they mean, for mutations to edit. */
#ifndef SL_TESTS_FUZZ_TREE_H
#define SL_TESTS_FUZZ_TREE_H

#include "base/arena.h"
#include "base/numbers.h"
#include "support/proto.h"

typedef enum role {
    OTHER,

    /* Messages. */
    MODEL,
    OPSET,
    FUNCTION,
    GRAPH,
    NODE,
    ATTRIBUTE,
    TENSOR,
    SPARSE,
    PORT,
    TYPE,
    CONTAINER,
    TENSOR_TYPE,
    SHAPE,
    AXIS,

    /* Leaves. */
    NAME, /* of a value */
    OPERATOR,
    DOMAIN,
    WORD,
    ELEMENTS,
    VERSION,
    DTYPE,
    LENGTH,
    INTEGER,
    REAL,
    ANY
} role;

typedef struct field {
    uint32_t key; /* as in formats/wire.h */
    role role;
    uint64_t value;
    uint8_t *bytes; /* of a leaf; they end in a zero */
    size_t size;
    struct field *parent; /* NULL once it is removed */
    SL_LIST(struct field *) children;
} field;

typedef struct tree {
    sl_arena arena;
    field model;
    SL_LIST(field *) fields; /* all that have been added */
} tree;

/* False if the bytes are not protobuf. Either way, clear the arena afterwards. */
bool tree_parse(tree *self, const uint8_t *bytes, size_t size);
void tree_write(const field *message, proto *out);

/* Each appends a field to `parent`. The original may be of another tree. */
field *tree_add(tree *self, field *parent, uint32_t key);
field *tree_copy(tree *self, field *parent, const field *original);

void tree_remove(field *child);

/* Repeats the bytes given, or else zeros, to make `size` of them. */
void tree_fill(tree *self, field *leaf, const void *bytes, size_t count, size_t size);
void tree_set_text(tree *self, field *leaf, const char *text);

/* The first child with this key, or NULL. */
field *tree_child(const field *message, uint32_t key);

/* A random field with this role, or NULL. */
field *tree_pick(const tree *self, role wanted, uint64_t *random);

#endif
