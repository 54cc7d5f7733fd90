/* Values are used where they lie whenever they are row-major, and through a copy otherwise. */
#include "runtime/ports.h"

#include <string.h>

#include "base/value.h"
#include "runtime/signature.h"

/* A live value in the run's own memory. */
typedef struct sl_owned {
    sl_live live;
    sl_id id;
} owned;

void sl_ports_init(sl_ports *ports, sl_heap *heap) {
    *ports = (sl_ports){.heap = heap, .arena.allocator = &heap->working};
}

sl_status sl_ports_take(sl_ports *ports, const sl_submission *submission) {
    size_t count = submission->inputs ? submission->input_count : 0;
    SL_TRY(SL_NEW(&ports->arena, ports->inputs, count));
    ports->input_count = count;
    for (size_t i = 0; i < count; i++) {
        const sl_input *input = &submission->inputs[i];
        if (!input->name || !input->value) {
            return sl_fail(SL_CODE_ARGUMENT, "input %zu has no name, or no value", i);
        }
        ports->inputs[i].value = input->value;
        SL_TRY(sl_arena_copy(&ports->arena, input->name, strlen(input->name),
                             (void *)&ports->inputs[i].name));
    }
    ports->given = submission->output_count ? submission->outputs : NULL;
    ports->given_count = submission->output_count;
    if (!ports->given || ports->given_count == SL_ALL_OUTPUTS) {
        return SL_OK;
    }
    return sl_arena_copy(&ports->arena, submission->outputs,
                         ports->given_count * sizeof(sl_value *), (void *)&ports->given);
}

sl_status sl_ports_match(sl_ports *ports, const sl_compiled *compiled) {
    const sl_model_info *info = &compiled->info;
    sl_input *ordered = NULL;
    SL_TRY(SL_NEW(&ports->arena, ordered, info->input_count));
    sl_status status = sl_signature_match(info, ports->inputs, ports->input_count, ordered);
    if (!status && ports->given && ports->given_count != SL_ALL_OUTPUTS &&
        ports->given_count != info->output_count) {
        status = sl_fail(SL_CODE_ARGUMENT, "%zu outputs were given; the model has %zu",
                         ports->given_count, info->output_count);
    }
    SL_TRY(status);
    SL_TRY(SL_NEW(&ports->arena, ports->made, info->output_count));
    ports->inputs = ordered;
    ports->output_count = info->output_count;
    ports->compiled = compiled;
    return SL_OK;
}

static sl_status own(sl_ports *ports, sl_id id, const sl_tensor *tensor) {
    owned *added = NULL;
    SL_TRY(SL_NEW(&ports->arena, added, 1));
    *added = (owned){.live.tensor = *tensor, .id = id};
    SL_TRY(SL_APPEND(&ports->arena, &ports->owned, &added));
    ports->live[id] = &added->live;
    return sl_allocate(&ports->heap->working, sl_tensor_bytes(tensor), &added->live.data);
}

static sl_status open_input(sl_ports *ports, sl_id id, const sl_input *input,
                            bool shapes_are_enough) {
    const sl_value *value = input->value;
    if (!value->data && !shapes_are_enough) {
        return sl_fail(SL_CODE_ARGUMENT, "input \"%s\" is only a shape", input->name);
    }
    if (value->data && !sl_value_is_dense(value)) {
        SL_TRY(own(ports, id, &value->tensor));
        sl_value_gather(value, ports->live[id]->data);
        return SL_OK;
    }
    SL_TRY(SL_NEW(&ports->arena, ports->live[id], 1));
    *ports->live[id] = (sl_live){value->tensor, value->data};
    return SL_OK;
}

sl_status sl_ports_open(sl_ports *ports, bool shapes_are_enough) {
    const sl_graph *graph = ports->compiled->graph;
    SL_TRY(SL_NEW(&ports->arena, ports->live, graph->symbols.count));
    for (size_t i = 0; i < graph->inputs.count; i++) {
        SL_TRY(open_input(ports, graph->inputs.items[i], &ports->inputs[i], shapes_are_enough));
    }
    return SL_OK;
}

static sl_value *given_output(const sl_ports *ports, size_t index) {
    return ports->given ? ports->given[index] : NULL;
}

/* Whether an output can be computed straight into the caller's value. */
static bool is_direct(const sl_ports *ports, size_t index) {
    const sl_value *value = given_output(ports, index);
    bool direct = value && sl_value_is_dense(value);
    for (size_t i = 0; direct && i < ports->input_count; i++) {
        direct = !sl_values_overlap(value, ports->inputs[i].value);
    }
    for (size_t i = 0; direct && i < ports->output_count; i++) {
        direct = i == index || !ports->given[i] || !sl_values_overlap(value, ports->given[i]);
    }
    return direct;
}

static size_t cost_of(const sl_plan_port *port) {
    return sl_heap_cost(sl_tensor_bytes(&port->tensor));
}

size_t sl_ports_cost(const sl_ports *ports, const sl_plan *plan) {
    size_t cost = 0;
    for (size_t i = 0; i < plan->export_count; i++) {
        cost += plan->is_last && is_direct(ports, i) ? 0 : cost_of(&plan->exports[i]);
    }
    return cost;
}

static sl_status bind_output(sl_ports *ports, size_t index, const sl_plan_port *port,
                             void **address) {
    sl_value *given = given_output(ports, index);
    if (given && (!given->data || given->tensor.dtype != port->tensor.dtype ||
                  !sl_tensor_same_dims(&given->tensor, &port->tensor))) {
        return sl_fail(SL_CODE_ARGUMENT, "output \"%s\" is %s; the value given for it is %s%s",
                       ports->compiled->info.outputs[index].name,
                       sl_tensor_text(&port->tensor).text, given->data ? "" : "only a shape, ",
                       sl_tensor_text(&given->tensor).text);
    }
    if (given && is_direct(ports, index)) {
        *address = given->data;
        return SL_OK;
    }
    SL_TRY(sl_heap_charge(ports->heap, cost_of(port)));
    ports->charged += cost_of(port);
    SL_TRY(sl_value_allocate(&port->tensor, &ports->made[index]));
    *address = ports->made[index]->data;
    return SL_OK;
}

sl_status sl_ports_bind(sl_ports *ports, const sl_plan *plan, void **addresses) {
    for (size_t i = 0; i < plan->import_count; i++) {
        *addresses++ = ports->live[plan->imports[i].id]->data;
    }
    for (size_t i = 0; i < plan->export_count; i++) {
        const sl_plan_port *port = &plan->exports[i];
        if (plan->is_last) {
            SL_TRY(bind_output(ports, i, port, &addresses[i]));
        } else {
            SL_TRY(own(ports, port->id, &port->tensor));
            addresses[i] = ports->live[port->id]->data;
        }
    }
    return SL_OK;
}

static void free_read_before(sl_ports *ports, size_t end_node) {
    size_t kept = 0;
    for (size_t i = 0; i < ports->owned.count; i++) {
        owned *each = ports->owned.items[i];
        if (end_node != SIZE_MAX && ports->compiled->planner.last_reader[each->id] > end_node) {
            ports->owned.items[kept++] = each;
        } else {
            sl_release(&ports->heap->working, each->live.data, sl_tensor_bytes(&each->live.tensor));
        }
    }
    ports->owned.count = kept;
}

void sl_ports_drop_dead(sl_ports *ports, const sl_plan *plan) {
    free_read_before(ports, plan->end_node);
}

void sl_ports_close(sl_ports *ports, bool succeeded) {
    for (size_t i = 0; i < ports->output_count; i++) {
        sl_value *given = succeeded && ports->made[i] ? given_output(ports, i) : NULL;
        if (given) {
            sl_value_scatter(given, ports->made[i]->data);
        }
        if (given || !succeeded) {
            sl_value_release(sl_ports_take_output(ports, i));
        }
    }
    free_read_before(ports, SIZE_MAX);
    if (ports->charged) {
        sl_heap_refund(ports->heap, ports->charged);
        ports->charged = 0;
    }
}

sl_value *sl_ports_take_output(sl_ports *ports, size_t index) {
    sl_value *output = index < ports->output_count ? ports->made[index] : NULL;
    if (output) {
        ports->made[index] = NULL;
    }
    return output;
}

void sl_ports_destroy(sl_ports *ports) {
    sl_ports_close(ports, false);
    sl_arena_clear(&ports->arena);
}
