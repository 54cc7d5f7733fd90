/* libFuzzer's mutations for ONNX. Changing bytes rarely leaves a model that loads, so most of these
 * change a number, a type, an operator or an edge, and keep the rest in agreement. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/numbers.h"
#include "formats/wire.h"
#include "fuzz/target.h"
#include "fuzz/tree.h"
#include "graph/expand.h"

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *result, size_t room, unsigned seed);

/* The keys of the fields that are asked for by name. */
enum {
    MODEL_GRAPH = SL_BYTES(7),
    GRAPH_NODE = SL_BYTES(1),
    GRAPH_INITIALIZER = SL_BYTES(5),
    GRAPH_INPUT = SL_BYTES(11),
    GRAPH_OUTPUT = SL_BYTES(12),
    NODE_INPUT = SL_BYTES(1),
    NODE_OUTPUT = SL_BYTES(2),
    NODE_TYPE = SL_BYTES(4),
    NODE_DOMAIN = SL_BYTES(7),
    PORT_NAME = SL_BYTES(1),
    OPSET_DOMAIN = SL_BYTES(1),
    PORT_TYPE = SL_BYTES(2),
    TYPE_TENSOR = SL_BYTES(1),
    DIMS = SL_BYTES(2),
    FIRST_LENGTH = SL_VARINT(1), /* of an axis or a tensor */
    TENSOR_DTYPE = SL_VARINT(2),
    TENSOR_NAME = SL_BYTES(8),
    TENSOR_ELEMENTS = SL_BYTES(9)
};

#define MOST_ELEMENT_BYTES (2 * SL_SMALL_CONSTANT) /* so that some weights stay in the file */

typedef struct editor {
    tree tree;
    uint64_t random;
} editor;

static field *pick(editor *self, role wanted) {
    return tree_pick(&self->tree, wanted, &self->random);
}

static bool one_in(editor *self, uint64_t count) {
    return draw(&self->random, count) == 0;
}

static uint64_t other_integer(editor *self, uint64_t old) {
    uint64_t nudge = draw(&self->random, 3) - 1;
    switch (draw(&self->random, 10)) {
    case 0: return old + 1;
    case 1: return old - 1;
    case 2: return old << draw(&self->random, 8);
    case 3: return -draw(&self->random, 10);
    case 4: return draw(&self->random, 300);
    case 5: return (UINT64_C(1) << draw(&self->random, 42)) + nudge;
    case 6: return (UINT64_C(1) << (one_in(self, 2) ? 63 : 31 + draw(&self->random, 33))) + nudge;
    case 7: return -(UINT64_C(1) << draw(&self->random, 63));
    default: return draw(&self->random, 5);
    }
}

static float other_real(editor *self) {
    static const float reals[] = {0, 0.5F, 1, 2, 1e-3F, 1e-40F, 3e38F, INFINITY, NAN};
    float real = one_in(self, 2) ? reals[draw(&self->random, SL_COUNT_OF(reals))]
                                 : ldexpf(1.5F, (int)draw(&self->random, 70) - 4);
    return one_in(self, 3) ? -real : real;
}

static sl_dtype dtype_of(const field *tensor) {
    const field *dtype = tree_child(tensor, TENSOR_DTYPE);
    return dtype && dtype->value < 32 ? (sl_dtype)dtype->value : SL_DTYPE_NONE;
}

/* Gives a tensor as many elements as it declares. */
static void refill(editor *self, field *elements) {
    const field *tensor = elements->parent;
    double bits = (double)sl_dtype_width(dtype_of(tensor));
    for (size_t i = 0; i < tensor->children.count; i++) {
        const field *each = tensor->children.items[i];
        bits *= each->parent && each->role == LENGTH ? (double)each->value : 1;
    }
    if (bits / 8 <= MOST_ELEMENT_BYTES) {
        tree_fill(&self->tree, elements, elements->bytes, elements->size, (size_t)ceil(bits / 8));
    }
}

/* Changes a field, and often those with its role that agreed with it. */
static void set_number(editor *self, field *chosen, uint64_t value) {
    uint64_t old = chosen->value, spread = draw(&self->random, 3);
    for (size_t i = 0; i < self->tree.fields.count; i++) {
        field *each = self->tree.fields.items[i];
        if (each->role == chosen->role && each->value == old && draw(&self->random, 2) < spread) {
            each->value = value;
        }
    }
    chosen->value = value;
}

static void change_integer(editor *self, field *chosen) {
    set_number(self, chosen, other_integer(self, chosen->value));
}

static void change_choice(editor *self, field *chosen) { /* of a type or an opset */
    set_number(self, chosen, draw(&self->random, SL_NEWEST_OPSET + 1));
}

static void change_real(editor *self, field *chosen) {
    float real = other_real(self);
    memcpy(&chosen->value, &real, sizeof real);
}

static void change_element(editor *self, field *elements) {
    sl_dtype dtype = dtype_of(elements->parent);
    size_t size = sl_size_max(sl_dtype_bytes(dtype), 1), count = elements->size / size;
    size_t index = draw(&self->random, sl_size_max(count, 1));
    uint64_t integer = 0;
    if (index == count) {
        return;
    }
    if (is_storable_type(dtype) && is_float_type(dtype)) {
        store_number(elements->bytes, dtype, index, other_real(self));
    } else {
        memcpy(&integer, elements->bytes + index * size, size);
        integer = other_integer(self, integer);
        memcpy(elements->bytes + index * size, &integer, size);
    }
    if (one_in(self, 6)) {
        tree_fill(&self->tree, elements, elements->bytes + index * size, size, elements->size);
    }
}

static void change_bytes(editor *self, field *chosen) {
    size_t size = chosen->size;
    tree_fill(&self->tree, chosen, chosen->bytes, size, size + 32);
    chosen->size = LLVMFuzzerMutate(chosen->bytes, size, size + 32);
    chosen->bytes[chosen->size] = 0;
    chosen->value ^= UINT64_C(1) << draw(&self->random, 6);
}

static void set_operator(editor *self, field *node, const char *name, const char *domain) {
    tree_set_text(&self->tree, tree_add(&self->tree, node, NODE_TYPE), name);
    tree_set_text(&self->tree, tree_add(&self->tree, node, NODE_DOMAIN), domain ? domain : "");
}

static size_t count_children(const field *message, uint32_t key) {
    size_t count = 0;
    for (size_t i = 0; i < message->children.count; i++) {
        count += message->children.items[i]->parent && message->children.items[i]->key == key;
    }
    return count;
}

/* To one that takes as many inputs. */
static void change_operator(editor *self, field *node) {
    size_t inputs = count_children(node, NODE_INPUT), seen = 0;
    const char *name = "Identity", *domain = NULL;
    for (const sl_op_family *const *family = sl_op_families; *family; family++) {
        for (const sl_op *op = (*family)->ops; op < (*family)->ops + (*family)->count; op++) {
            if (op->min_inputs <= inputs && inputs <= op->max_inputs && one_in(self, ++seen)) {
                name = op->name;
                domain = op->domain;
            }
        }
    }
    bool keeps_attributes = one_in(self, 2);
    for (size_t i = 0; i < node->children.count; i++) {
        field *each = node->children.items[i];
        if (each->role != NAME && !(each->role == ATTRIBUTE && keeps_attributes)) {
            tree_remove(each);
        }
    }
    set_operator(self, node, name, domain);
}

static void rewire(editor *self, field *name) {
    const char *other = (const char *)pick(self, NAME)->bytes;
    tree_set_text(&self->tree, name, one_in(self, 5) ? "" : other);
}

static void name_anew(editor *self, field *name) {
    char text[16];
    (void)snprintf(text, sizeof text, "v%u", (unsigned)draw(&self->random, 100000));
    tree_set_text(&self->tree, name, text);
}

/* Puts a new node before a node's first input, or after its first output. */
static void insert_node(editor *self, field *node) {
    bool is_before = one_in(self, 2);
    field *name = tree_child(node, is_before ? NODE_INPUT : NODE_OUTPUT);
    if (!name) {
        return;
    }
    field *added = tree_add(&self->tree, node->parent, node->key);
    tree_copy(&self->tree, added, name);
    name_anew(self, name);
    tree_copy(&self->tree, added, name)->key = is_before ? NODE_OUTPUT : NODE_INPUT;
    if (one_in(self, 3)) {
        rewire(self, tree_add(&self->tree, added, NODE_INPUT));
    }
    change_operator(self, added);
}

/* Asks a node for one more output, or the graph for one of its values. */
static void add_output(editor *self, field *node) {
    field *name = tree_child(node, NODE_OUTPUT);
    if (!name || one_in(self, 2)) {
        name_anew(self, name = tree_add(&self->tree, node, NODE_OUTPUT));
    }
    field *port = tree_add(&self->tree, node->parent, GRAPH_OUTPUT);
    if (port->role == PORT) {
        tree_copy(&self->tree, port, name)->key = PORT_NAME;
    }
}

/* Makes an input of the graph into an Expand, which can be huge and take no memory. */
static void expand_input(editor *self, field *port) {
    tree *edited = &self->tree;
    field *name = tree_child(port, PORT_NAME);
    const field *shape = tree_child(tree_child(tree_child(port, PORT_TYPE), TYPE_TENSOR), DIMS);
    if (!name || !shape || shape->children.count > SL_MAX_RANK) {
        return;
    }
    uint64_t dims[SL_MAX_RANK];
    size_t rank = 0;
    for (size_t i = 0; i < shape->children.count; i++) {
        field *length = tree_child(shape->children.items[i], FIRST_LENGTH);
        if (length) {
            dims[rank++] = length->value;
            length->value = 1;
        }
    }
    field *node = tree_add(edited, port->parent, GRAPH_NODE);
    set_operator(self, node, "Expand", NULL);
    tree_copy(edited, node, name)->key = NODE_OUTPUT;
    name_anew(self, name);
    tree_copy(edited, node, name);
    field *sizes = tree_add(edited, node, NODE_INPUT);
    name_anew(self, sizes);

    field *tensor = tree_add(edited, port->parent, GRAPH_INITIALIZER);
    tree_add(edited, tensor, FIRST_LENGTH)->value = rank;
    tree_add(edited, tensor, TENSOR_DTYPE)->value = SL_INT64;
    tree_copy(edited, tensor, sizes)->key = TENSOR_NAME;
    size_t bytes = rank * sizeof *dims;
    tree_fill(edited, tree_add(edited, tensor, TENSOR_ELEMENTS), dims, bytes, bytes);
}

static void inflate(editor *self, field *length) {
    set_number(self, length, one_in(self, 4) ? length->value : 1UL << draw(&self->random, 40));
    for (size_t i = self->tree.fields.count; i-- > 0;) {
        field *each = self->tree.fields.items[i];
        if (each->parent && each->role == PORT && each->key == GRAPH_INPUT) {
            expand_input(self, each);
        }
    }
}

static void repeat(editor *self, field *chosen) {
    tree_copy(&self->tree, chosen->parent, chosen);
}

static void drop(editor *self, field *chosen) {
    (void)self;
    tree_remove(chosen);
}

/* clang-format off */
static const struct {
    role role;
    void (*apply)(editor *self, field *chosen);
    unsigned weight;
} mutations[] = {
    {LENGTH, change_integer, 8}, {INTEGER, change_integer, 8}, {ELEMENTS, change_element, 8},
    {REAL, change_real, 2},      {DTYPE, change_choice, 3},    {VERSION, change_choice, 1},
    {WORD, change_bytes, 1},     {ANY, change_bytes, 2},       {NAME, rewire, 2},
    {NODE, change_operator, 2},  {NODE, insert_node, 2},       {NODE, add_output, 1},
    {ANY, repeat, 1},  {AXIS, repeat, 1}, {LENGTH, repeat, 1}, {INTEGER, repeat, 1},
    {NAME, repeat, 1}, {ANY, drop, 1},    {AXIS, drop, 1},     {LENGTH, drop, 1},
    {INTEGER, drop, 1}, {ATTRIBUTE, drop, 1}, {NODE, drop, 1}, {LENGTH, inflate, 1},
};
/* clang-format on */

static void mutate(editor *self) {
    for (int attempt = 0; attempt < 1000; attempt++) {
        size_t index = draw(&self->random, SL_COUNT_OF(mutations));
        field *chosen = draw(&self->random, 8) < mutations[index].weight
                            ? pick(self, mutations[index].role)
                            : NULL;
        if (chosen) {
            mutations[index].apply(self, chosen);
            return;
        }
    }
}

/* Takes a field of the donor's to a message of the same kind. */
static void graft(editor *self, const tree *donor) {
    static const role wanted[] = {ATTRIBUTE, ATTRIBUTE, WORD, TENSOR, SHAPE, NODE, OPERATOR, ANY};
    role kind = wanted[draw(&self->random, SL_COUNT_OF(wanted))];
    const field *given = tree_pick(donor, kind, &self->random);
    field *host = given ? pick(self, given->parent->role) : NULL;
    if (host) {
        field *old = tree_child(host, given->key);
        if (old && !one_in(self, 3)) {
            tree_remove(old);
        }
        tree_copy(&self->tree, host, given);
    }
}

/* Gives the donor's values names of their own, but for its first input, which becomes `source`. */
static void rename_values(editor *self, tree *donor, const field *source) {
    field *port = tree_child(tree_child(&donor->model, MODEL_GRAPH), GRAPH_INPUT);
    const field *input = tree_child(port, PORT_NAME);
    const char *joined = input ? (const char *)input->bytes : "";
    unsigned prefix = (unsigned)draw(&self->random, 1000);
    for (size_t i = 0; i < donor->fields.count; i++) {
        field *each = donor->fields.items[i];
        const char *old = (const char *)each->bytes;
        char text[64];
        if (each->role == NAME && each->size) {
            (void)snprintf(text, sizeof text, "%u%s", prefix, old);
            tree_set_text(donor, each, strcmp(old, joined) ? text : (const char *)source->bytes);
        }
    }
    if (port) {
        tree_remove(port);
    }
}

/* Makes the donor's graph a part of one of ours. */
static void join(editor *self, tree *donor) {
    const field *source = pick(self, NAME);
    field *graph = pick(self, GRAPH);
    const field *given = tree_child(&donor->model, MODEL_GRAPH);
    if (!source || !graph || !given) {
        return;
    }
    rename_values(self, donor, source);
    bool is_outermost = graph->parent == &self->tree.model;
    for (size_t i = 0; i < donor->fields.count; i++) {
        const field *each = donor->fields.items[i];
        const field *domain = each->role == OPSET ? tree_child(each, OPSET_DOMAIN) : NULL;
        if (each->parent == given && (is_outermost || each->role != PORT)) {
            tree_copy(&self->tree, graph, each);
        } else if (each->parent == &donor->model &&
                   (each->role == FUNCTION || (domain && domain->size))) {
            tree_copy(&self->tree, &self->tree.model, each);
        }
    }
}

/* Ends the editor. Returns 0 if the result does not fit. */
static size_t finish(editor *self, uint8_t *result, size_t room) {
    bool mends = !one_in(self, 32);
    for (size_t i = 0; mends && i < self->tree.fields.count; i++) {
        field *each = self->tree.fields.items[i];
        if (each->parent && each->role == ELEMENTS) {
            refill(self, each);
        }
    }
    proto out = {0};
    tree_write(&self->tree.model, &out);
    size_t size = out.size <= room ? out.size : 0;
    if (size) {
        memcpy(result, out.bytes, size);
    }
    proto_free(&out);
    sl_arena_clear(&self->tree.arena);
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    editor self = {.random = seed};
    if (one_in(&self, 12) || !tree_parse(&self.tree, bytes, size)) {
        sl_arena_clear(&self.tree.arena);
        return LLVMFuzzerMutate(bytes, size, room);
    }
    do {
        mutate(&self);
    } while (one_in(&self, 4));
    return finish(&self, bytes, room);
}

/* libFuzzer asks for this half of the time, which is more than it is worth. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *result, size_t room, unsigned seed) {
    editor self = {.random = seed};
    if (!one_in(&self, 5)) {
        return 0;
    }
    tree donor;
    bool are_trees = tree_parse(&donor, second, second_size);
    are_trees = tree_parse(&self.tree, first, first_size) && are_trees;
    if (are_trees && one_in(&self, 3)) {
        join(&self, &donor);
    } else if (are_trees) {
        graft(&self, &donor);
    }
    sl_arena_clear(&donor.arena);
    return finish(&self, result, room);
}
