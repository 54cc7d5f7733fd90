/* Values are used where they lie whenever they are row-major, and through a copy otherwise. */
#include "runtime/run/ports.h"

#include <string.h>

#include "base/size.h"
#include "formats/filed.h"
#include "graph/signature.h"

void sl_ports_init(sl_ports *ports, sl_heap *heap, sl_spill *spill) {
    *ports = (sl_ports){.heap = heap,
                        .record = {.allocator = sl_system_allocator(),
                                   .next = ports->first_chunk,
                                   .end = ports->first_chunk + sizeof ports->first_chunk}};
    sl_holder_init(&ports->holder, &heap->working, spill);
}

sl_status sl_ports_take(sl_ports *ports, const sl_submission *submission,
                        const sl_run_options *options) {
    ports->claim_outputs = options->claim_outputs;
    ports->claim_context = options->claim_context;
    const char *output_folder = options->output_folder;
    if (output_folder) {
        SL_TRY(sl_arena_copy(&ports->record, output_folder, strlen(output_folder),
                             (void *)&ports->output_folder));
    }
    size_t count = submission->inputs ? submission->input_count : 0;
    SL_TRY(SL_NEW(&ports->record, ports->inputs, count));
    ports->input_count = count;
    for (size_t i = 0; i < count; i++) {
        const sl_input *input = &submission->inputs[i];
        if (!input->name || !input->value) {
            return sl_fail(SL_CODE_ARGUMENT, "input %zu has no name, or no value", i);
        }
        ports->inputs[i].value = input->value;
        SL_TRY(sl_arena_copy(&ports->record, input->name, strlen(input->name),
                             (void *)&ports->inputs[i].name));
    }
    ports->given = submission->output_count ? submission->outputs : NULL;
    ports->given_count = submission->output_count;
    if (!ports->given || ports->given_count == SL_ALL_OUTPUTS) {
        return SL_OK;
    }
    return sl_arena_copy(&ports->record, submission->outputs,
                         ports->given_count * sizeof(sl_value *), (void *)&ports->given);
}

sl_status sl_ports_match(sl_ports *ports, const sl_compiled *compiled) {
    const sl_model_info *info = &compiled->info;
    sl_input *ordered = NULL;
    size_t count = info->input_count + info->overridable_count;
    SL_TRY(SL_NEW(&ports->record, ordered, count));
    sl_status status =
        sl_signature_match(info, ports->inputs, ports->input_count, &ports->record, ordered);
    if (!status && ports->given && ports->given_count != SL_ALL_OUTPUTS &&
        ports->given_count != info->output_count) {
        status = sl_fail(SL_CODE_ARGUMENT, "%zu outputs were given; the model has %zu",
                         ports->given_count, info->output_count);
    }
    SL_TRY(status);
    SL_TRY(SL_NEW(&ports->record, ports->made, info->output_count));
    ports->inputs = ordered;
    ports->input_count = count;
    ports->output_count = info->output_count;
    ports->compiled = compiled;
    return SL_OK;
}

static sl_status copy_input(sl_ports *ports, sl_carried *copy) {
    SL_TRY(sl_holder_give_memory(&ports->holder, copy));
    const sl_value *source = copy->source;
    copy->source = NULL;
    if (sl_value_is_filed(source)) {
        return sl_value_load(source, copy->live.data);
    }
    sl_value_gather(source, copy->live.data);
    return SL_OK;
}

static sl_status open_tensor(sl_ports *ports, const sl_input *input, bool shapes_are_enough,
                             sl_carried **held) {
    const sl_value *value = input->value;
    sl_live live = {value->tensor, value->data, sl_value_is_filed(value), SL_KIND_TENSOR};
    bool is_shape = !live.data && !live.in_file;
    if (is_shape && !shapes_are_enough) {
        return sl_fail(SL_CODE_ARGUMENT, "input \"%s\" is only a shape", input->name);
    }
    bool usable = !live.data || sl_value_is_dense(value);
    if (live.in_file) {
        live.data = sl_value_extent(value);
        usable = live.data != NULL;
    } else if (is_shape && ports->output_folder && sl_tensor_bytes(&live.tensor) > SL_LARGE_VALUE) {
        live.in_file = true;
    }
    SL_TRY(sl_holder_create(&ports->holder, SL_KIND_TENSOR, &value->tensor, held));
    if (usable) {
        (*held)->live = live;
        (*held)->is_borrowed = true;
        return SL_OK;
    }
    (*held)->source = value;
    bool may_decide_a_shape =
        !is_shape && (live.tensor.rank <= 1 || sl_tensor_bytes(&live.tensor) <= SL_SMALL_CONSTANT);
    return may_decide_a_shape ? copy_input(ports, *held) : SL_OK;
}

static sl_status open_input(sl_ports *ports, sl_id id, const sl_input *input,
                            bool shapes_are_enough) {
    sl_holder *holder = &ports->holder;
    const sl_value *value = input->value;
    sl_kind kind = value ? value->kind : SL_KIND_NONE;
    sl_carried *held = NULL;
    SL_TRY(kind == SL_KIND_TENSOR ? open_tensor(ports, input, shapes_are_enough, &held)
                                  : sl_holder_create(holder, kind, NULL, &held));
    if (kind == SL_KIND_SEQUENCE) {
        held->item_type = value->tensor.dtype;
        for (size_t i = 0; i < sl_value_count(value); i++) {
            sl_carried *item = NULL;
            SL_TRY(open_tensor(ports, &(sl_input){input->name, value->items[i]}, shapes_are_enough,
                               &item));
            SL_TRY(sl_holder_append(holder, held, item));
            sl_holder_release(holder, item);
        }
    }
    return sl_holder_name(holder, id, held);
}

sl_status sl_ports_open(sl_ports *ports, bool shapes_are_enough) {
    const sl_graph *graph = ports->compiled->graph;
    SL_TRY(sl_holder_open(&ports->holder, graph));
    for (size_t i = 0; i < graph->inputs.count; i++) {
        SL_TRY(open_input(ports, graph->inputs.items[i], &ports->inputs[i], shapes_are_enough));
    }
    const sl_input *overrides = ports->inputs + graph->inputs.count;
    for (size_t i = 0; i < graph->overridable.count; i++) {
        if (overrides[i].value) {
            SL_TRY(
                open_input(ports, graph->overridable.items[i], &overrides[i], shapes_are_enough));
        }
    }
    return SL_OK;
}

static sl_value *given_output(const sl_ports *ports, size_t index) {
    return ports->given ? ports->given[index] : NULL;
}

bool sl_ports_may_file(const sl_ports *ports) {
    bool may = ports->output_folder != NULL;
    for (size_t i = 0; may && i < ports->output_count; i++) {
        may = !given_output(ports, i);
    }
    return may;
}

const char *sl_ports_output_folder(const sl_ports *ports) {
    return ports->output_folder && ports->output_folder[0] ? ports->output_folder : NULL;
}

/* Whether an input is the cache that an output extends, in the very memory given for that. */
static bool grows_in_place(const sl_ports *ports, const sl_plan *plan, size_t output,
                           size_t input) {
    const sl_graph *graph = ports->compiled->graph;
    size_t import = plan->exports[output].appends_to;
    const sl_value *old = ports->inputs[input].value;
    return import && input < graph->inputs.count &&
           graph->inputs.items[input] == plan->imports[import - 1].id &&
           old->data == given_output(ports, output)->data && sl_value_is_dense(old);
}

/* Whether an output can be computed straight into the caller's value. */
static bool is_direct(const sl_ports *ports, const sl_plan *plan, size_t index) {
    const sl_value *value = given_output(ports, index);
    bool direct = value && value->kind == SL_KIND_TENSOR && sl_value_is_dense(value);
    for (size_t i = 0; direct && i < ports->input_count; i++) {
        direct = !ports->inputs[i].value || !sl_values_overlap(value, ports->inputs[i].value) ||
                 grows_in_place(ports, plan, index, i);
    }
    for (size_t i = 0; direct && i < ports->output_count; i++) {
        direct = i == index || !ports->given[i] || !sl_values_overlap(value, ports->given[i]);
    }
    return direct;
}

static size_t cost_of(const sl_plan_port *port) {
    return port->in_file ? 0 : sl_heap_cost(sl_tensor_bytes(&port->tensor));
}

/* An output that is a sequence or an empty optional, or else NULL. No plan makes one. */
static const sl_carried *other_output(const sl_ports *ports, const sl_plan_port *port) {
    const sl_carried *held = sl_holder_find(&ports->holder, port->id);
    return held && held->live.kind != SL_KIND_TENSOR ? held : NULL;
}

static size_t cost_of_items(const sl_carried *sequence) {
    size_t cost = 0;
    for (size_t i = 0; sequence && i < sequence->length; i++) {
        cost += sl_heap_cost(sizeof(sl_value) +
                             sl_tensor_bytes(&sequence->shelf->items[i]->live.tensor));
    }
    return cost;
}

size_t sl_ports_cost(const sl_ports *ports, const sl_plan *plan) {
    size_t cost = 0;
    for (size_t i = 0; i < plan->export_count; i++) {
        cost += plan->is_last && is_direct(ports, plan, i) ? 0 : cost_of(&plan->exports[i]);
        cost += plan->is_last ? cost_of_items(other_output(ports, &plan->exports[i])) : 0;
    }
    for (sl_link *link = ports->holder.values.next;
         !ports->has_copied && link != &ports->holder.values; link = link->next) {
        const sl_carried *each = sl_carried_of(link);
        cost += each->source ? sl_heap_cost(sl_tensor_bytes(&each->live.tensor)) : 0;
    }
    return cost + (plan->is_last ? 0 : sl_holder_table_growth(&ports->holder, plan->export_count));
}

static sl_status charge(sl_ports *ports, size_t bytes) {
    SL_TRY(sl_heap_charge(ports->heap, bytes));
    ports->charged += bytes;
    return SL_OK;
}

static sl_status copy_other_output(sl_ports *ports, size_t index, const sl_carried *held) {
    const sl_port *port = &ports->compiled->info.outputs[index];
    if (given_output(ports, index)) {
        return sl_fail(SL_CODE_ARGUMENT,
                       "output \"%s\" is not a tensor, so none can be given for it", port->name);
    }
    SL_TRY(charge(ports, cost_of_items(held)));
    SL_TRY(sl_value_allocate_other(held->live.kind, held->item_type ? held->item_type : port->dtype,
                                   held->length, &ports->made[index]));
    sl_value **items = ports->made[index]->items;
    for (size_t i = 0; i < held->length; i++) {
        const sl_carried *item = held->shelf->items[i];
        SL_TRY(sl_value_allocate(&item->live.tensor, &items[i]));
        SL_TRY(sl_carried_read(item, 0, items[i]->data, sl_tensor_bytes(&item->live.tensor)));
    }
    return SL_OK;
}

static sl_status bind_output(sl_ports *ports, const sl_plan *plan, size_t index, void **address) {
    const sl_plan_port *port = &plan->exports[index];
    if (other_output(ports, port)) {
        *address = NULL;
        return copy_other_output(ports, index, other_output(ports, port));
    }
    sl_value *given = given_output(ports, index);
    if (given && (!given->data || given->tensor.dtype != port->tensor.dtype ||
                  !sl_tensor_same_dims(&given->tensor, &port->tensor))) {
        return sl_fail(SL_CODE_ARGUMENT, "output \"%s\" is %s; the value given for it is %s%s",
                       ports->compiled->info.outputs[index].name,
                       sl_tensor_text(&port->tensor).text, given->data ? "" : "only a shape, ",
                       sl_tensor_text(&given->tensor).text);
    }
    if (given && is_direct(ports, plan, index)) {
        *address = given->data;
        return SL_OK;
    }
    if (port->in_file) {
        SL_TRY(sl_value_create_filed(ports->holder.spill, sl_ports_output_folder(ports),
                                     &port->tensor, &ports->made[index]));
        *address = sl_value_extent(ports->made[index]);
        return SL_OK;
    }
    SL_TRY(charge(ports, cost_of(port)));
    SL_TRY(sl_value_allocate(&port->tensor, &ports->made[index]));
    *address = ports->made[index]->data;
    return SL_OK;
}

static sl_status bind_export(sl_ports *ports, const sl_plan_port *port, void **address) {
    sl_holder *holder = &ports->holder;
    sl_carried *value = NULL;
    SL_TRY(sl_holder_create(holder, SL_KIND_TENSOR, &port->tensor, &value));
    SL_TRY(sl_holder_name(holder, port->id, value));
    SL_TRY(port->in_file ? sl_holder_give_file(holder, value)
                         : sl_holder_give_memory(holder, value));
    *address = value->live.data;
    return SL_OK;
}

static sl_status copy_inputs(sl_ports *ports) {
    SL_EACH_LINK(link, &ports->holder.values) {
        SL_TRY(sl_carried_of(link)->source ? copy_input(ports, sl_carried_of(link)) : SL_OK);
    }
    ports->has_copied = true;
    return SL_OK;
}

static sl_status bind_ports(sl_ports *ports, const sl_plan *plan, void **addresses) {
    SL_TRY(ports->has_copied ? SL_OK : copy_inputs(ports));
    for (size_t i = 0; i < plan->import_count; i++) {
        *addresses++ = ports->holder.live[plan->imports[i].id]->data;
    }
    for (size_t i = 0; i < plan->export_count; i++) {
        const sl_plan_port *port = &plan->exports[i];
        SL_TRY(plan->is_last ? bind_output(ports, plan, i, &addresses[i])
                             : bind_export(ports, port, &addresses[i]));
    }
    if (plan->is_last && ports->claim_outputs &&
        !ports->claim_outputs(ports->claim_context, ports->charged)) {
        return sl_fail(SL_CODE_BUSY, "the caller has no room for %s of outputs",
                       sl_size_text(ports->charged).text);
    }
    return SL_OK;
}

static void refund(sl_ports *ports) {
    if (ports->charged) {
        sl_heap_refund(ports->heap, ports->charged);
        ports->charged = 0;
    }
}

sl_status sl_ports_bind(sl_ports *ports, const sl_plan *plan, void **addresses) {
    sl_status status = bind_ports(ports, plan, addresses);
    for (size_t i = 0; status && i < plan->export_count; i++) {
        if (plan->is_last) {
            sl_value_release(sl_ports_take_output(ports, i));
        } else {
            sl_holder_forget(&ports->holder, plan->exports[i].id);
        }
    }
    if (status) {
        refund(ports);
    }
    return status;
}

sl_status sl_ports_verify(const sl_ports *ports) {
    for (size_t i = 0; i < ports->input_count; i++) {
        const sl_value *value = ports->inputs[i].value;
        SL_TRY(value ? sl_value_verify(value) : SL_OK);
        for (size_t k = 0; value && sl_value_item(value, k); k++) {
            SL_TRY(sl_value_verify(sl_value_item(value, k)));
        }
    }
    return SL_OK;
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
    sl_holder_close(&ports->holder);
    ports->has_copied = false;
    refund(ports);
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
    sl_arena_clear(&ports->record);
}
