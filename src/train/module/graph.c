/* Turns an ONNX file into a list of nodes that a channel can take one by one. */
#include <string.h>

#include "channel/channel.h"
#include "formats/onnx/edit.h"
#include "formats/onnx/onnx.h"
#include "graph/jump.h"
#include "train/module/module.h"

enum {
    OLDEST_OPSET = 7, /* of Dropout, and of a BatchNormalization that has no "is_test" */
    BOOL_MASK_OPSET = 10
};

/* For what is folded: the shape arithmetic that needs no input. */
#define FOLDING_ROOM SL_MIB

static sl_status refuse(const sl_node *node, const char *reason) {
    return sl_node_blame(node, sl_fail(SL_CODE_UNSUPPORTED, "%s", reason));
}

static void remove_attribute(sl_node *node, const char *name) {
    sl_attribute *found = (sl_attribute *)sl_node_attribute(node, name);
    if (found) {
        *found = node->attributes[--node->attribute_count];
    }
}

static bool is_written_as(const sl_node *node, const char *type) {
    return !node->op && !node->domain[0] && node->opset > 0 && node->opset <= SL_NEWEST_OPSET &&
           strcmp(node->type, type) == 0;
}

/* A seed would give every step the same mask. */
static void forget_mode(sl_node *node) {
    static const char *const names[] = {"training_mode", "is_test", "consumed_inputs", "seed"};
    bool is_norm = is_written_as(node, "BatchNormalization");
    if (!is_norm && !is_written_as(node, "Dropout")) {
        return;
    }
    for (size_t i = 0; i < SL_COUNT_OF(names); i++) {
        remove_attribute(node, names[i]);
    }
    node->opset = (int)sl_max(node->opset, OLDEST_OPSET);
    if (is_norm && sl_node_int(node, "spatial", 1) != 0) {
        remove_attribute(node, "spatial");
        node->opset = SL_NORM_OPSET;
    } else if (!is_norm && node->input_count == 3) {
        node->input_count = 2;
    }
}

/* The loader bounds how deeply graphs nest. */
static void adapt_nodes(const sl_host *host, const sl_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        sl_node *node = graph->nodes.items[i];
        if (!node->op) {
            node->op = host->calls->find_operator(host->runtime, node->domain, node->type);
            node->params = node->op ? node : NULL; /* the channel reads a user's attributes */
        }
        forget_mode(node);
        size_t next = 0;
        for (const sl_graph *body; (body = sl_node_next_body(node, &next));) {
            adapt_nodes(host, body);
        }
    }
}

static sl_status check_control(const sl_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const sl_node *node = graph->nodes.items[i];
        if ((node->op->traits & SL_OP_CONTROL) && sl_control_of(node->op) != SL_CONTROL_CALL &&
            sl_control_of(node->op) != SL_CONTROL_IF) {
            return refuse(node, "a module cannot have loops, sequences or optionals");
        }
        size_t next = 0;
        for (const sl_graph *body; (body = sl_node_next_body(node, &next));) {
            SL_TRY(check_control(body));
        }
    }
    return SL_OK;
}

static sl_status check_ports(const sl_port *ports, size_t count, const char *what) {
    for (size_t i = 0; i < count; i++) {
        if (ports[i].kind != SL_KIND_TENSOR || ports[i].optional) {
            return sl_fail(SL_CODE_UNSUPPORTED, "%s \"%s\" is not a tensor, as a module's must be",
                           what, ports[i].name);
        }
    }
    return SL_OK;
}

/* One that the file also lists as an input is treated as any other. */
static sl_status add_initializer(void *context, const char *name) {
    sl_module *module = context;
    sl_graph *graph = module->graph;
    sl_initializer added = {0};
    if (!sl_names_find(&graph->ids, name, &added.id)) {
        return sl_fail(SL_CODE_IO, "has changed while it was read");
    }
    sl_symbol *symbol = &graph->symbols.items[added.id];
    added.constant = symbol->constant = symbol->constant ? symbol->constant : symbol->fallback;
    symbol->fallback = NULL;
    return added.constant && sl_dtype_is_float(added.constant->tensor.dtype)
               ? SL_APPEND(graph->arena, &module->initializers, &added)
               : SL_OK;
}

static sl_status flatten(sl_loader *loader) {
    sl_graph *graph = loader->pass.graph;
    SL_TRY(check_ports(graph->input_ports.items, graph->input_ports.count, "input"));
    SL_TRY(check_ports(graph->output_ports.items, graph->output_ports.count, "output"));
    SL_TRY(sl_onnx_list_initializers(graph, add_initializer, loader->module));
    loader->written_count = graph->symbols.count;
    SL_TRY(SL_NEW(loader->pass.scratch, loader->written, loader->written_count));
    for (size_t id = 0; id < loader->written_count; id++) {
        loader->written[id] = graph->symbols.items[id].producer;
    }
    adapt_nodes(&loader->module->channel->host, graph);
    SL_TRY(sl_graph_bind(graph));
    SL_TRY(check_control(graph));
    SL_TRY(sl_pass_inline(&loader->pass));
    sl_pass_prune(&loader->pass);
    return SL_OK;
}

/* Optional outputs that nothing reads are not computed. */
static sl_status trim_outputs(sl_graph *graph, sl_node *node) {
    while (node->op->max_outputs != SL_VARIADIC && !(node->op->traits & SL_OP_OPAQUE) &&
           node->output_count > 1) {
        sl_id last = node->outputs[node->output_count - 1];
        if (last != SL_NO_ID && graph->symbols.items[last].readers) {
            break;
        }
        node->output_count--;
    }
    if (node->output_count > 1 && sl_node_is(node, "BatchNormalization")) {
        return refuse(node, "its statistics are used as outputs, which inference does not have");
    }
    if (node->output_count > 1 && sl_node_is(node, "Dropout") && node->opset < BOOL_MASK_OPSET) {
        return refuse(node, "its mask is used, which needs opset 10");
    }
    return SL_OK;
}

/* A channel works out shapes only from small puts and from other shapes, so what is computed from
 * constants alone has to be a put too. What training changes is hidden first. */
static sl_status fold(sl_loader *loader) {
    const sl_module *module = loader->module;
    sl_graph *graph = module->graph;
    for (size_t i = 0; i < module->initializers.count; i++) {
        const sl_initializer *each = &module->initializers.items[i];
        if (each->role != SL_ROLE_CONSTANT) {
            graph->symbols.items[each->id].constant = NULL;
        }
    }
    bool *awaited = NULL;
    SL_TRY(SL_NEW(loader->pass.scratch, awaited, graph->symbols.count));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const sl_node *node = graph->nodes.items[i];
        awaited[node->outputs[0]] = sl_node_is(node, "Dropout"); /* which keeps it */
    }
    sl_arena scratch = {.allocator = graph->arena->allocator};
    sl_pass pass = {graph, loader->pass.kernels, &scratch, FOLDING_ROOM, 8 * FOLDING_ROOM, awaited};
    sl_status status = sl_pass_fold(&pass);
    sl_pass_prune(&pass);
    status = status ? status : sl_pass_find_liveness(&pass);
    sl_arena_clear(&scratch);
    return status;
}

static sl_status prepare(sl_loader *loader) {
    sl_graph *graph = loader->pass.graph;
    SL_TRY(flatten(loader));
    for (size_t i = 0; i < graph->nodes.count; i++) {
        SL_TRY(trim_outputs(graph, graph->nodes.items[i]));
    }
    SL_TRY(sl_module_separate(loader));
    SL_TRY(sl_module_choose_parameters(loader));
    SL_TRY(fold(loader));
    return sl_module_make_tables(loader);
}

sl_status sl_module_prepare(sl_channel *channel, const char *path, bool trainable,
                            sl_module **module) {
    sl_graph *graph = NULL;
    SL_TRY(sl_onnx_load(path, channel->records.source, NULL, &graph));
    sl_arena scratch = {.allocator = graph->arena->allocator};
    sl_loader loader = {
        .pass = {.graph = graph, .kernels = channel->host.kernels, .scratch = &scratch},
        .trainable = trainable};
    sl_status status = SL_NEW(graph->arena, loader.module, 1);
    if (!status) {
        *loader.module = (sl_module){.channel = channel, .graph = graph};
        status = prepare(&loader);
    }
    sl_arena_clear(&scratch);
    if (status) {
        sl_graph_destroy(graph);
        return sl_status_within(status, "%s", path);
    }
    *module = loader.module;
    return SL_OK;
}
