/* Runs an operator's definition, and puts the parts that it emits in place of the node. */
#include "graph/expand.h"

#include <string.h>

#define FAMILY(name) extern const sl_expansion_family sl_expansions_##name;
#include "expansions.inc"
#undef FAMILY

#define FAMILY(name) &sl_expansions_##name,
const sl_expansion_family *const sl_expansion_families[] = {
#include "expansions.inc"
    NULL};

/* A value that the definition has made. They are numbered on from the graph's symbols, but join
 * those only once the whole definition has succeeded. */
typedef struct made_value {
    const sl_constant *constant; /* NULL for a part's output */
    sl_id symbol;                /* SL_NO_ID until it has one */
    bool read;
} made_value;

struct sl_expander {
    sl_graph *graph;
    sl_arena scratch;
    sl_status error;
    sl_id first_made;
    SL_LIST(made_value) made;
    SL_LIST(sl_node *) parts;

    /* The node being defined: the file's, or a part that is itself an expansion. */
    const sl_node *node;
    const sl_expansion *row;
    sl_id *results; /* for each of its outputs */
};

static const char *canonical(const char *domain) {
    return !domain || strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

const sl_expansion *sl_expansion_find(const char *domain, const char *name, int opset) {
    domain = canonical(domain);
    if (!domain[0] && opset > SL_NEWEST_OPSET) {
        return NULL;
    }
    const sl_expansion *found = NULL;
    for (const sl_expansion_family *const *family = sl_expansion_families; *family; family++) {
        for (size_t i = 0; i < (*family)->count; i++) {
            const sl_expansion *row = &(*family)->rows[i];
            if (strcmp(row->name, name) == 0 && strcmp(canonical(row->domain), domain) == 0 &&
                row->since <= opset && (!found || row->since > found->since)) {
                found = row;
            }
        }
    }
    return found;
}

const void *sl_expand_data(const sl_expander *x) {
    return x->row->data;
}

size_t sl_expand_input_count(const sl_expander *x) {
    return x->node->input_count;
}

sl_id sl_expand_input(const sl_expander *x, size_t input) {
    return input < x->node->input_count ? x->node->inputs[input] : SL_NO_ID;
}

static sl_status missing(size_t input) {
    return sl_fail(SL_CODE_FORMAT, "input %zu is required, but is missing", input);
}

sl_id sl_expand_required(sl_expander *x, size_t input) {
    sl_id value = sl_expand_input(x, input);
    sl_expand_fail(x, value == SL_NO_ID ? missing(input) : SL_OK);
    return value;
}

bool sl_expand_wants(const sl_expander *x, size_t output) {
    return output < x->node->output_count && x->node->outputs[output] != SL_NO_ID;
}

static made_value *find_made(const sl_expander *x, sl_id value) {
    bool is_made = value >= x->first_made && value - x->first_made < x->made.count;
    return is_made ? &x->made.items[value - x->first_made] : NULL;
}

void sl_expand_output(sl_expander *x, size_t output, sl_id value) {
    if (sl_expand_wants(x, output)) {
        x->results[output] = value;
    }
}

void sl_expand_fail(sl_expander *x, sl_status status) {
    if (x->error) {
        sl_status_release(status);
    } else {
        x->error = status;
    }
}

static sl_status check_inputs(const sl_node *node, const sl_expansion *row) {
    size_t required = row->min_inputs;
    if (row->max_inputs == SL_VARIADIC) {
        required = sl_size_max(required, node->input_count);
    }
    for (size_t i = 0; i < sl_size_max(required, node->input_count); i++) {
        bool given = i < node->input_count && node->inputs[i] != SL_NO_ID;
        if (!given && i < required) {
            return missing(i);
        }
        if (given && i >= row->max_inputs) {
            return sl_fail(SL_CODE_UNSUPPORTED, "has %zu inputs; the limit is %d", i + 1,
                           row->max_inputs);
        }
    }
    return SL_OK;
}

/* A misread attribute is the cause of whatever the definition found after it. */
static sl_status run_definition(sl_expander *x) {
    const sl_node *node = x->node;
    sl_attributes attributes = {
        .items = node->attributes, .count = node->attribute_count, .opset = node->opset};
    x->row->expand(x, &attributes);
    sl_status status = x->error;
    x->error = SL_OK;
    if (status && !attributes.error) {
        return status;
    }
    sl_status_release(status);
    SL_TRY(sl_attributes_finish(&attributes));
    for (size_t i = 0; i < node->output_count; i++) {
        bool given = x->results[i] != SL_NO_ID && i < sl_size_max(x->row->max_outputs, 1);
        if (node->outputs[i] != SL_NO_ID && !given) {
            return sl_fail(SL_CODE_UNSUPPORTED, "output %zu is not supported", i);
        }
    }
    return SL_OK;
}

static sl_status add_part(sl_expander *x, const sl_part *part, const sl_id *outputs);

/* Gives a result the number of the output that it is. Only a part's output can take another number,
 * and only once. */
static sl_status deliver(sl_expander *x, sl_id result, sl_id output) {
    made_value *made = find_made(x, result);
    if (made && !made->constant && made->symbol == SL_NO_ID && output < x->first_made) {
        made->symbol = output;
        return SL_OK;
    }
    return add_part(x, &(sl_part){.type = "Identity", SL_INPUTS(result)}, &output);
}

/* Definitions nest only as they are written here, never as a file says. */
static sl_status define(sl_expander *x, const sl_node *node, const sl_expansion *row) {
    SL_TRY(check_inputs(node, row));
    sl_id *results = NULL;
    SL_TRY(SL_NEW(&x->scratch, results, node->output_count));
    for (size_t i = 0; i < node->output_count; i++) {
        results[i] = SL_NO_ID;
    }
    sl_expander outer = *x;
    x->node = node;
    x->row = row;
    x->results = results;
    sl_status status = run_definition(x);
    for (size_t i = 0; !status && i < node->output_count; i++) {
        status = results[i] == SL_NO_ID ? SL_OK : deliver(x, results[i], node->outputs[i]);
    }
    x->node = outer.node;
    x->row = outer.row;
    x->results = outer.results;
    return status;
}

static sl_status copy_attributes(sl_expander *x, const sl_part *part, sl_node *node) {
    sl_attribute *named = NULL;
    SL_TRY(SL_NEW(&x->scratch, named, part->attribute_count));
    for (size_t i = 0; i < part->attribute_count; i++) {
        if (part->attributes[i].name) {
            named[node->attribute_count++] = part->attributes[i];
        }
    }
    return sl_attributes_copy(named, node->attribute_count, x->graph->arena, &node->attributes);
}

static sl_status make_node(sl_expander *x, const sl_part *part, const sl_id *outputs,
                           sl_node **made) {
    sl_arena *arena = x->graph->arena;
    sl_node node = {.name = x->node->name,
                    .type = part->op ? part->op->name : part->type,
                    .domain = canonical(part->op ? part->op->domain : part->domain),
                    .opset = part->opset ? part->opset : SL_PART_OPSET,
                    .op = part->op,
                    .inputs = (sl_id *)part->inputs,
                    .input_count = part->input_count,
                    .outputs = (sl_id *)outputs,
                    .output_count = sl_size_max(part->output_count, 1),
                    .after = x->node->after,
                    .after_count = x->node->after_count,
                    .device = x->node->device,
                    .placed = x->node->placed};
    SL_TRY(SL_OWN(arena, node.inputs, node.input_count));
    SL_TRY(SL_OWN(arena, node.outputs, node.output_count));
    SL_TRY(copy_attributes(x, part, &node));
    if (!part->op) {
        SL_TRY(sl_arena_own_text(arena, &node.type));
        node.op = sl_op_find(node.domain, node.type, node.opset);
    } else if (part->params) {
        SL_TRY(sl_arena_copy(arena, part->params, part->op->params_size, (void *)&node.params));
    }
    return sl_arena_copy(arena, &node, sizeof node, (void *)made);
}

static sl_status add_part(sl_expander *x, const sl_part *part, const sl_id *outputs) {
    sl_node *node = NULL;
    SL_TRY(make_node(x, part, outputs, &node));
    if (!node->op) {
        const sl_expansion *row = sl_expansion_find(node->domain, node->type, node->opset);
        return row ? define(x, node, row)
                   : sl_fail(SL_CODE_UNSUPPORTED, "needs %s, which is not supported", node->type);
    }
    SL_TRY(sl_node_bind(node, x->graph->arena));
    for (size_t i = 0; i < node->input_count; i++) {
        made_value *made = find_made(x, node->inputs[i]);
        if (made) {
            made->read = true;
        }
    }
    return SL_APPEND(&x->scratch, &x->parts, &node);
}

static sl_status add_value(sl_expander *x, const sl_constant *constant, sl_id *value) {
    if (x->first_made + x->made.count >= INT32_MAX) {
        return sl_fail(SL_CODE_UNSUPPORTED, "a graph has more than 2^31 values");
    }
    *value = x->first_made + (sl_id)x->made.count;
    made_value made = {.constant = constant, .symbol = SL_NO_ID};
    return SL_APPEND(&x->scratch, &x->made, &made);
}

static sl_status emit(sl_expander *x, const sl_part *part, sl_id *first) {
    size_t count = sl_size_max(part->output_count, 1);
    sl_id *outputs = NULL;
    SL_TRY(SL_NEW(&x->scratch, outputs, count));
    for (size_t i = 0; i < count; i++) {
        SL_TRY(add_value(x, NULL, &outputs[i]));
    }
    SL_TRY(add_part(x, part, outputs));
    *first = outputs[0];
    return SL_OK;
}

sl_id sl_emit(sl_expander *x, const sl_part *part) {
    sl_id first = SL_NO_ID;
    sl_expand_fail(x, x->error ? SL_OK : emit(x, part, &first));
    return first;
}

static sl_status add_constant(sl_expander *x, sl_dtype dtype, int rank, const int64_t *dims,
                              const void *elements, sl_id *value) {
    sl_arena *arena = x->graph->arena;
    sl_constant *constant = NULL;
    SL_TRY(SL_NEW(arena, constant, 1));
    SL_TRY(sl_tensor_make(dtype, rank, dims, &constant->tensor));
    constant->stored = dtype;
    size_t bytes = sl_tensor_bytes(&constant->tensor);
    SL_TRY(sl_arena_copy(arena, elements, bytes, (void *)&constant->data));
    return add_value(x, constant, value);
}

sl_id sl_emit_constant(sl_expander *x, sl_dtype dtype, int rank, const int64_t *dims,
                       const void *elements) {
    sl_id value = SL_NO_ID;
    sl_expand_fail(x, x->error ? SL_OK : add_constant(x, dtype, rank, dims, elements, &value));
    return value;
}

/* Replaces a made value's number by its symbol's. The name of that serves only for messages. */
static sl_status renumber(sl_expander *x, const sl_node *part, sl_id *value) {
    made_value *made = find_made(x, *value);
    if (made && made->symbol == SL_NO_ID) {
        sl_symbol symbol = {.name = part->name, .constant = made->constant};
        made->symbol = (sl_id)x->graph->symbols.count;
        SL_TRY(SL_APPEND(x->graph->arena, &x->graph->symbols, &symbol));
    }
    *value = made ? made->symbol : *value;
    return SL_OK;
}

static sl_status commit_part(sl_expander *x, sl_node *part) {
    for (size_t i = 0; i < part->input_count; i++) {
        SL_TRY(renumber(x, part, &part->inputs[i]));
    }
    for (size_t i = 0; i < part->output_count; i++) {
        const made_value *made = find_made(x, part->outputs[i]);
        bool optional = i > 0 && part->op->max_outputs != SL_VARIADIC;
        if (optional && made && !made->read && made->symbol == SL_NO_ID) {
            part->outputs[i] = SL_NO_ID;
        }
        SL_TRY(renumber(x, part, &part->outputs[i]));
    }
    return sl_graph_add_node(x->graph, part);
}

static sl_status commit(sl_expander *x, const sl_node *node) {
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] != SL_NO_ID) {
            x->graph->symbols.items[node->outputs[i]].producer = NULL;
        }
    }
    for (size_t i = 0; i < x->parts.count; i++) {
        SL_TRY(commit_part(x, x->parts.items[i]));
    }
    return SL_OK;
}

sl_status sl_expand(sl_graph *graph, const sl_node *node, const sl_expansion *row) {
    sl_expander x = {.graph = graph,
                     .scratch = {.allocator = graph->arena->allocator},
                     .first_made = (sl_id)graph->symbols.count};
    sl_status status = define(&x, node, row);
    status = status ? status : commit(&x, node);
    sl_arena_clear(&x.scratch);
    return status;
}
