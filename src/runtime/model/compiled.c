/* Takes a graph from its origin to the point where it can be planned. */
#include "runtime/model/compiled.h"

#include <string.h>

#include "base/size.h"
#include "ops/control.h"
#include "plan/launch.h"
#include "runtime/budget.h"
#include "runtime/model/lineup.h"

/* Enough for some dozens of shapes of a base-sized transformer. */
#define PLAN_CACHE_BYTES (16 * SL_MIB)

/* What a run takes before it can work out its own minimum. */
#define ROOM_TO_START (16 * SL_KIB)

/* The loader bounds how deeply graphs nest. */
static sl_status bind_user_operators(sl_compiled *compiled, sl_graph *graph) {
    for (size_t i = 0; compiled->extensions && i < graph->nodes.count; i++) {
        sl_node *node = graph->nodes.items[i];
        const sl_op *op = sl_runtime_find_operator(compiled->runtime, node->domain, node->type);
        size_t next = 0;
        for (sl_graph *body; (body = sl_node_next_body(node, &next));) {
            SL_TRY(bind_user_operators(compiled, body));
        }
        if (op && node->op != &sl_op_call) {
            sl_description description = sl_node_describe(node);
            node->op = op;
            SL_TRY(sl_arena_copy(graph->arena, &description, sizeof description,
                                 (void *)&node->params));
        }
    }
    return SL_OK;
}

static sl_status compile(sl_compiled *compiled, bool *uses_devices) {
    sl_runtime *runtime = compiled->runtime;
    SL_TRY(bind_user_operators(compiled, compiled->graph));
    SL_TRY(sl_graph_bind(compiled->graph));
    SL_TRY(sl_graph_compile(compiled->graph, runtime->kernels));
    SL_TRY(sl_lineup_assign(runtime, compiled->lineup, compiled->graph, uses_devices));
    compiled->planner = (sl_planner){.graph = compiled->graph,
                                     .weights = &compiled->weights,
                                     .kernels = runtime->kernels,
                                     .allocator = &runtime->heap.cached,
                                     .threads = runtime->pool.threads,
                                     .places = runtime->places,
                                     .replicas = *uses_devices ? &compiled->replicas : NULL};
    return SL_OK;
}

static const char *or_empty(const char *text) {
    return text ? text : "";
}

static void describe(sl_compiled *compiled) {
    const sl_graph *graph = compiled->graph;
    compiled->info = (sl_model_info){.inputs = graph->input_ports.items,
                                     .input_count = graph->input_ports.count,
                                     .outputs = graph->output_ports.items,
                                     .output_count = graph->output_ports.count,
                                     .metadata = graph->metadata.items,
                                     .metadata_count = graph->metadata.count,
                                     .operators = graph->operators.items,
                                     .operator_count = graph->operators.count,
                                     .weight_bytes = graph->weight_bytes,
                                     .overridable = graph->overridable_ports.items,
                                     .overridable_count = graph->overridable_ports.count,
                                     .producer_version = or_empty(graph->about.producer_version),
                                     .producer_name = or_empty(graph->about.producer_name),
                                     .domain = or_empty(graph->about.domain),
                                     .description = or_empty(graph->about.description),
                                     .graph_name = or_empty(graph->about.graph_name),
                                     .graph_description = or_empty(graph->about.graph_description),
                                     .version = graph->about.version};
}

static sl_status build(sl_compiled *compiled, const sl_origin *origin, bool allow_unsupported) {
    SL_TRY(origin->make(origin, compiled->runtime, &compiled->meter.allocator, &compiled->graph));
    sl_graph *graph = compiled->graph;
    SL_TRY(sl_arena_copy(graph->arena, origin->label, strlen(origin->label),
                         (void *)&compiled->label));
    SL_TRY(sl_arena_own_text(graph->arena, &compiled->lineup));
    bool uses_devices = false;
    sl_status status = sl_status_within(compile(compiled, &uses_devices), "%s", origin->label);
    if (status && !(allow_unsupported && sl_status_code(status) == SL_CODE_UNSUPPORTED)) {
        return status;
    }
    compiled->unsupported = status;
    if (origin->path && graph->files.count > 0) {
        compiled->stamp = graph->files.items[0]->stamp;
    }
    describe(compiled);
    SL_TRY(sl_replicas_init(&compiled->replicas, compiled->heap, &compiled->runtime->releaser,
                            uses_devices ? graph->symbols.count : 0));
    return sl_weights_init(&compiled->weights, compiled->heap, graph);
}

static void destroy(sl_compiled *compiled) {
    sl_plan_cache_clear(&compiled->plans, false);
    sl_weights_destroy(&compiled->weights);
    sl_replicas_destroy(&compiled->replicas);
    if (compiled->graph) {
        sl_graph_destroy(compiled->graph);
    }
    sl_status_release(compiled->unsupported);
    sl_release(&compiled->heap->lasting, compiled, sizeof *compiled);
}

/* A new reference to what loading `path` again would give, or NULL. */
static sl_compiled *find_shared(sl_runtime *runtime, const char *path, const char *lineup) {
    sl_file_stamp stamp;
    if (!path || !sl_os_stamp_path(path, &stamp)) {
        return NULL;
    }
    sl_compiled *found = NULL;
    sl_lock(&runtime->lock);
    SL_EACH_LINK(link, &runtime->compiled) {
        sl_compiled *each = sl_compiled_of(link);
        /* External data is found from the path, so another path to the file may lead to other data.
         */
        if (sl_stamps_equal(&each->stamp, &stamp) &&
            (each->graph->files.count == 1 || strcmp(each->label, path) == 0) &&
            strcmp(each->lineup, lineup) == 0 && !each->unsupported &&
            each->extensions == atomic_load(&runtime->extensions)) {
            found = each;
        }
    }
    if (found) {
        found->references++;
    }
    sl_unlock(&runtime->lock);

    for (size_t i = 1; found && i < found->graph->files.count; i++) { /* its external data */
        const sl_file *file = found->graph->files.items[i];
        if (!sl_os_stamp_path(file->path, &stamp) || !sl_stamps_equal(&file->stamp, &stamp)) {
            sl_compiled_release(found, false);
            found = NULL;
        }
    }
    return found;
}

static sl_status create(sl_runtime *runtime, sl_heap *heap, const sl_load *load,
                        sl_compiled **compiled) {
    sl_compiled *made = NULL;
    SL_TRY(sl_allocate(&heap->lasting, sizeof *made, &made));
    *made = (sl_compiled){.runtime = runtime,
                          .heap = heap,
                          .lineup = load->lineup,
                          .extensions = atomic_load(&runtime->extensions),
                          .references = 1};
    sl_meter_init(&made->meter, &heap->lasting);
    sl_plan_cache_init(&made->plans);
    sl_status status = build(made, load->origin, load->allow_unsupported);
    if (status) {
        destroy(made);
        return status;
    }
    *compiled = made;
    return SL_OK;
}

/* Takes over a refusal, which says only how far the load got, and gives the whole figure if it can.
 */
static sl_status explain_refusal(sl_runtime *runtime, const sl_load *load, sl_status refusal) {
    sl_heap overdraft;
    sl_compiled *trial = NULL;
    sl_budget_overdraft(runtime, &overdraft);
    sl_status_release(create(runtime, &overdraft, load, &trial));
    if (trial) {
        size_t passing = sl_size_max(trial->meter.peak - trial->meter.used, ROOM_TO_START);
        size_t minimum = sl_budget_limit_for(runtime, overdraft.lasting_bytes + passing);
        destroy(trial);
        sl_status_release(refusal);
        refusal = sl_fail_budget(
            minimum, "%s: needs at least %s to load, and more to run; the memory limit is %s",
            load->origin->label, sl_size_text(minimum).text,
            sl_size_text(sl_ledger_balance(&runtime->heap.ledger).limit).text);
    }
    sl_heap_trim(&overdraft);
    return refusal;
}

sl_status sl_compiled_load(sl_runtime *runtime, const sl_load *load, bool explain,
                           sl_compiled **compiled) {
    sl_compiled *made = find_shared(runtime, load->origin->path, load->lineup);
    if (made) {
        *compiled = made;
        return SL_OK;
    }
    sl_status status = create(runtime, &runtime->heap, load, &made);
    if (status) {
        bool refused = explain && sl_status_code(status) == SL_CODE_BUDGET;
        return refused ? explain_refusal(runtime, load, status) : status;
    }
    sl_lock(&runtime->lock);
    sl_link_insert_before(&runtime->compiled, &made->link);
    sl_unlock(&runtime->lock);
    *compiled = made;
    return SL_OK;
}

void sl_compiled_release(sl_compiled *compiled, bool was_evicted) {
    sl_runtime *runtime = compiled->runtime;
    sl_lock(&runtime->lock);
    compiled->evicted -= was_evicted;
    bool last = --compiled->references == 0;
    /* Under the lock: out of the list, its weights could not be made to give way to a run. */
    if (last || (!was_evicted && compiled->evicted == compiled->references)) {
        sl_compiled_trim(compiled); /* it was the last that could run */
    }
    if (last) {
        sl_link_remove(&compiled->link);
    }
    sl_unlock(&runtime->lock);
    if (last) {
        destroy(compiled);
    }
}

void sl_compiled_keep_plan(sl_compiled *compiled, sl_plan *plan) {
    atomic_fetch_add_explicit(&compiled->runtime->plans, 1, memory_order_relaxed);
    if (plan->reusable) {
        sl_plan_cache_add(&compiled->plans, plan,
                          sl_size_min(PLAN_CACHE_BYTES, compiled->heap->aim / 16));
    }
}

sl_status sl_compiled_verify(const sl_compiled *compiled) {
    for (size_t i = 0; i < compiled->graph->files.count; i++) {
        SL_TRY(sl_file_verify(compiled->graph->files.items[i]));
    }
    return SL_OK;
}

void sl_compiled_trim(sl_compiled *compiled) {
    sl_weights_trim(&compiled->weights);
    sl_replicas_trim(&compiled->replicas);
    sl_plan_cache_clear(&compiled->plans, false);
    sl_heap_trim(&compiled->runtime->heap);
}

size_t sl_runtime_resident_bytes(sl_runtime *runtime) {
    size_t bytes = 0;
    sl_lock(&runtime->lock);
    SL_EACH_LINK(link, &runtime->compiled) {
        bytes += sl_weights_resident_bytes(&sl_compiled_of(link)->weights);
    }
    sl_unlock(&runtime->lock);
    return bytes;
}

bool sl_runtime_drop_plans(sl_runtime *runtime) {
    bool dropped = false;
    sl_lock(&runtime->lock);
    SL_EACH_LINK(link, &runtime->compiled) {
        dropped |= sl_plan_cache_clear(&sl_compiled_of(link)->plans, true);
    }
    sl_unlock(&runtime->lock);
    return dropped;
}
