/* Joins nodes to their operators' rows, and lists at once everything that is unsupported. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "graph/expand.h"
#include "ops/control.h"

/* The nodes of one operator that are unsupported for one reason. */
typedef struct refusal {
    const sl_node *first;
    const char *reason; /* empty if the operator itself is unknown */
    size_t count;
} refusal;

typedef struct binder {
    sl_graph *outermost;
    sl_arena scratch;
    sl_names use_numbers;        /* places in the graph's `operators`, and in `rows` */
    SL_LIST(const sl_op *) rows; /* what sl_op_find gave */
    sl_names refusal_numbers;
    SL_LIST(refusal) refusals;
    size_t node_count;
} binder;

SL_PRINTF(3) static sl_status print(sl_arena *arena, char **text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    size_t room = (size_t)sl_max(length, 0) + 1;
    SL_TRY(sl_arena_allocate(arena, room, 1, (void *)text));
    va_start(arguments, format);
    (void)vsnprintf(*text, room, format, arguments);
    va_end(arguments);
    return SL_OK;
}

static const char *domain_of(const sl_node *node) {
    return node->domain && node->domain[0] ? node->domain : "ai.onnx";
}

static size_t without_trailing_gaps(const sl_id *ids, size_t count) {
    while (count > 0 && ids[count - 1] == SL_NO_ID) {
        count--;
    }
    return count;
}

/* A variadic list is never trimmed, since its length has meaning. */
static sl_status check_counts(sl_node *node) {
    const sl_op *op = node->op;
    size_t required = sl_size_max(op->min_inputs, node->input_count);
    if (op->max_inputs != SL_VARIADIC) {
        required = op->min_inputs;
        node->input_count = without_trailing_gaps(node->inputs, node->input_count);
        if (node->input_count > op->max_inputs) {
            return sl_fail(SL_CODE_UNSUPPORTED, "has %zu inputs; the limit is %d",
                           node->input_count, op->max_inputs);
        }
    }
    for (size_t i = 0; i < required; i++) {
        if (i >= node->input_count || node->inputs[i] == SL_NO_ID) {
            return sl_fail(SL_CODE_FORMAT, "input %zu is required, but is missing", i);
        }
    }
    if (op->max_outputs != SL_VARIADIC) {
        size_t limit = sl_size_max(op->max_outputs, 1);
        node->output_count = without_trailing_gaps(node->outputs, node->output_count);
        if (node->output_count > limit) {
            return sl_fail(SL_CODE_UNSUPPORTED, "has %zu outputs; the limit is %zu",
                           node->output_count, limit);
        }
    }
    if (node->output_count == 0 || node->outputs[0] == SL_NO_ID) {
        return sl_fail(SL_CODE_FORMAT, "output 0 is required, but is missing");
    }
    return SL_OK;
}

static sl_status check_usable(const sl_constant *constant) {
    if (!constant || !sl_constant_is_placeholder(constant)) {
        return SL_OK;
    }
    SL_TRY(sl_tensor_check(&constant->tensor));
    return sl_fail(SL_CODE_UNSUPPORTED, "sparse tensors are not supported");
}

static sl_status parse_attributes(sl_node *node, sl_arena *arena) {
    for (size_t i = 0; i < node->attribute_count; i++) {
        const sl_attribute *attribute = &node->attributes[i];
        if (attribute->kind == SL_ATTRIBUTE_TENSOR) {
            SL_TRY(sl_status_within(check_usable(attribute->tensor), "attribute \"%s\"",
                                    attribute->name));
        }
    }
    void *params = NULL;
    if (node->op->parse || node->op->params_size) {
        SL_TRY(sl_arena_allocate(arena, 1, node->op->params_size, (void *)&params));
    }
    sl_attributes attributes = {
        .items = node->attributes, .count = node->attribute_count, .opset = node->opset};
    sl_status status = node->op->parse ? node->op->parse(&attributes, params) : SL_OK;
    if (status && !attributes.error) { /* it may have stopped before asking for them all */
        return status;
    }
    sl_status_release(status); /* a misread attribute is the cause of what `parse` then found */
    SL_TRY(sl_attributes_finish(&attributes));
    node->params = params;
    return SL_OK;
}

sl_status sl_node_bind(sl_node *node, sl_arena *arena) {
    SL_TRY(check_counts(node));
    return node->params ? SL_OK : parse_attributes(node, arena);
}

static sl_status check_constant_inputs(const sl_graph *graph, const sl_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] != SL_NO_ID) {
            const sl_constant *constant = graph->symbols.items[node->inputs[i]].constant;
            SL_TRY(sl_status_within(check_usable(constant), "input %zu", i));
        }
    }
    return SL_OK;
}

static sl_status add_use(binder *self, const sl_operator_use *use, const sl_op *row) {
    SL_TRY(SL_APPEND(self->outermost->arena, &self->outermost->operators, use));
    return SL_APPEND(&self->scratch, &self->rows, &row);
}

/* Counts a node in `operators`. The registry is searched once for each entry there. */
static sl_status count_use(binder *self, const sl_node *node, uint32_t *number) {
    const char *domain = domain_of(node);
    char *key = NULL;
    SL_TRY(print(&self->scratch, &key, "%d %zu %s%s", node->opset, strlen(domain), domain,
                 node->type));
    if (!sl_names_find(&self->use_numbers, key, number)) {
        *number = (uint32_t)self->rows.count;
        sl_operator_use use = {.name = node->type,
                               .domain = domain,
                               .version = node->opset,
                               .first_node = node->name,
                               .supported = true};
        SL_TRY(add_use(self, &use, sl_op_find(domain, node->type, node->opset)));
        SL_TRY(sl_names_set(&self->use_numbers, &self->scratch, key, *number));
    }
    self->outermost->operators.items[*number].count++;
    return SL_OK;
}

static sl_status refuse(binder *self, sl_node *node, uint32_t use_number, const char *reason) {
    node->op = NULL;
    sl_operator_use *use = &self->outermost->operators.items[use_number];
    if (use->supported) { /* the node worth showing is one that has the problem */
        use->supported = false;
        use->first_node = node->name;
    }
    char *key = NULL;
    SL_TRY(print(&self->scratch, &key, "%u %s", use_number, reason));
    uint32_t number = (uint32_t)self->refusals.count;
    if (!sl_names_find(&self->refusal_numbers, key, &number)) {
        refusal added = {.first = node, .reason = strchr(key, ' ') + 1};
        SL_TRY(SL_APPEND(&self->scratch, &self->refusals, &added));
        SL_TRY(sl_names_set(&self->refusal_numbers, &self->scratch, key, number));
    }
    self->refusals.items[number].count++;
    return SL_OK;
}

static const char *why_unknown(const sl_node *node) {
    if (node->opset == 0) {
        return "the model does not import its domain";
    }
    bool too_new = strcmp(domain_of(node), "ai.onnx") == 0 && node->opset > SL_NEWEST_OPSET;
    return too_new ? "the opset is newer than this version of Sluice" : "";
}

/* A node may want only its later outputs, as an LSTM may. Operators always compute the first. */
static sl_status supply_first_output(sl_graph *graph, sl_node *node) {
    if (without_trailing_gaps(node->outputs, node->output_count) == 0 ||
        node->outputs[0] != SL_NO_ID) {
        return SL_OK;
    }
    node->outputs[0] = (sl_id)graph->symbols.count;
    return SL_APPEND(graph->arena, &graph->symbols,
                     (&(sl_symbol){.name = node->name, .producer = node}));
}

static sl_status bind_node(binder *self, sl_graph *graph, sl_node *node, bool *expanded) {
    uint32_t use = 0;
    SL_TRY(count_use(self, node, &use));
    node->op = node->op ? node->op : self->rows.items[use];
    const sl_expansion *expansion =
        node->op ? NULL : sl_expansion_find(node->domain, node->type, node->opset);
    if (!node->op && !expansion) {
        return refuse(self, node, use, why_unknown(node));
    }
    SL_TRY(expansion ? SL_OK : supply_first_output(graph, node));
    sl_status status = expansion ? SL_OK : sl_node_bind(node, graph->arena);
    status = status ? status : check_constant_inputs(graph, node);
    if (!status && expansion) {
        status = sl_expand(graph, node, expansion);
        *expanded = !status;
    }
    if (sl_status_code(status) != SL_CODE_UNSUPPORTED) {
        return sl_node_blame(node, status);
    }
    sl_status noted = refuse(self, node, use, sl_status_message(status));
    sl_status_release(status);
    return noted;
}

/* The list of nodes is made anew, so that an expanded node's parts take its place. The loader
 * bounds how deeply graphs nest. */
static sl_status bind_graph(binder *self, sl_graph *graph, bool is_inlined) {
    sl_node **written = graph->nodes.items;
    size_t count = graph->nodes.count;
    SL_TRY(sl_arena_own(&self->scratch, (void *)&written, count, sizeof(sl_node *)));
    graph->nodes.count = 0;
    for (size_t i = 0; i < count; i++) {
        sl_node *node = written[i];
        bool expanded = false;
        size_t nodes_before = graph->nodes.count, bytes_before = graph->arena->bytes;
        SL_TRY(bind_node(self, graph, node, &expanded));
        SL_TRY(expanded ? SL_OK : SL_APPEND(graph->arena, &graph->nodes, &node));
        self->node_count += graph->nodes.count - nodes_before;
        self->outermost->inlined_bytes += is_inlined ? graph->arena->bytes - bytes_before : 0;
        SL_TRY(sl_check_node_count(self->node_count));
        SL_TRY(sl_graph_check_inlined(self->outermost, 0));
        size_t next = 0;
        for (sl_graph *body; (body = sl_node_next_body(node, &next));) {
            SL_TRY(bind_graph(self, body, is_inlined || node->op == &sl_op_call));
        }
    }
    return SL_OK;
}

static sl_status describe_refusal(const refusal *each, sl_arena *arena, char **line) {
    char others[48] = "";
    if (each->count > 1) {
        (void)snprintf(others, sizeof others, " and %zu more", each->count - 1);
    }
    return print(arena, line, "\n  %s (%s, opset %d) at node \"%s\"%s%s%s", each->first->type,
                 domain_of(each->first), each->first->opset, each->first->name, others,
                 each->reason[0] ? ": " : "", each->reason);
}

static sl_status list_refusals(binder *self) {
    char **lines = NULL;
    SL_TRY(SL_NEW(&self->scratch, lines, self->refusals.count));
    size_t length = 0;
    for (size_t i = 0; i < self->refusals.count; i++) {
        SL_TRY(describe_refusal(&self->refusals.items[i], &self->scratch, &lines[i]));
        length += strlen(lines[i]);
    }
    char *text = NULL;
    SL_TRY(SL_NEW(&self->scratch, text, length + 1));
    char *end = text;
    for (size_t i = 0; i < self->refusals.count; i++) {
        end = stpcpy(end, lines[i]);
    }
    return sl_fail(SL_CODE_UNSUPPORTED, "has unsupported operators:%s", text);
}

static sl_status check_outputs(const sl_graph *graph) {
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const sl_symbol *output = &graph->symbols.items[graph->outputs.items[i]];
        SL_TRY(sl_status_within(check_usable(output->constant), "output \"%s\"", output->name));
    }
    for (size_t i = 0; i < graph->nodes.count; i++) {
        size_t next = 0;
        for (const sl_graph *body; (body = sl_node_next_body(graph->nodes.items[i], &next));) {
            SL_TRY(check_outputs(body));
        }
    }
    return SL_OK;
}

static sl_status bind_all(binder *self) {
    sl_graph *graph = self->outermost;
    graph->operators.count = 0;
    if (graph->constant_nodes.count) {
        SL_TRY(add_use(self, &graph->constant_nodes, NULL));
    }
    SL_TRY(sl_graph_find_captures(graph));
    SL_TRY(bind_graph(self, graph, false));
    if (self->refusals.count) {
        return list_refusals(self);
    }
    return check_outputs(graph);
}

sl_status sl_graph_bind(sl_graph *graph) {
    binder self = {.outermost = graph, .scratch = {.allocator = graph->arena->allocator}};
    sl_status status = bind_all(&self);
    sl_arena_clear(&self.scratch);
    return status;
}
