/* Values are used where they lie whenever they are row-major, and through a copy otherwise. */
#include "runtime/ports.h"

#include <string.h>

#include "formats/filed.h"
#include "runtime/signature.h"

/* A smaller value is not worth a file. */
#define LEAST_SPILLED (64 * SL_KIB)

/* A live value in the run's own memory, or in its own file. */
typedef struct sl_owned {
    sl_live live;
    sl_id id;
    const sl_value *source; /* the input that it has yet to be copied from, or NULL */
    sl_extent file;
} owned;

void sl_ports_init(sl_ports *ports, sl_heap *heap, sl_spill *spill) {
    *ports = (sl_ports){.heap = heap,
                        .spill = spill,
                        .record = {.allocator = sl_system_allocator(),
                                   .next = ports->first_chunk,
                                   .end = ports->first_chunk + sizeof ports->first_chunk},
                        .tables.allocator = &ports->meter.allocator};
    sl_meter_init(&ports->meter, &heap->working);
}

sl_status sl_ports_take(sl_ports *ports, const sl_submission *submission,
                        const char *output_folder) {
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
    SL_TRY(SL_NEW(&ports->record, ordered, info->input_count));
    sl_status status = sl_signature_match(info, ports->inputs, ports->input_count, ordered);
    if (!status && ports->given && ports->given_count != SL_ALL_OUTPUTS &&
        ports->given_count != info->output_count) {
        status = sl_fail(SL_CODE_ARGUMENT, "%zu outputs were given; the model has %zu",
                         ports->given_count, info->output_count);
    }
    SL_TRY(status);
    SL_TRY(SL_NEW(&ports->record, ports->made, info->output_count));
    ports->inputs = ordered;
    ports->output_count = info->output_count;
    ports->compiled = compiled;
    return SL_OK;
}

static sl_status own(sl_ports *ports, sl_id id, const sl_tensor *tensor, owned **added) {
    SL_TRY(SL_NEW(&ports->tables, *added, 1));
    **added = (owned){.live.tensor = *tensor, .id = id};
    ports->live[id] = &(*added)->live;
    return SL_APPEND(&ports->tables, &ports->owned, added);
}

static sl_status give_memory(sl_ports *ports, owned *value) {
    return sl_allocate(&ports->meter.allocator, sl_tensor_bytes(&value->live.tensor),
                       &value->live.data);
}

static void free_memory(sl_ports *ports, owned *value) {
    sl_release(&ports->meter.allocator, value->live.in_file ? NULL : value->live.data,
               sl_tensor_bytes(&value->live.tensor));
}

static sl_status create_file(sl_ports *ports, owned *value) {
    return sl_spill_create(ports->spill, NULL, sl_tensor_bytes(&value->live.tensor), &value->file);
}

static void move_to_file(sl_ports *ports, owned *value) {
    free_memory(ports, value);
    value->live.data = &value->file;
    value->live.in_file = true;
}

static sl_status copy_input(sl_ports *ports, owned *copy) {
    SL_TRY(give_memory(ports, copy));
    const sl_value *source = copy->source;
    copy->source = NULL;
    if (sl_value_is_filed(source)) {
        return sl_value_load(source, copy->live.data);
    }
    sl_value_gather(source, copy->live.data);
    return SL_OK;
}

static sl_status open_input(sl_ports *ports, sl_id id, const sl_input *input,
                            bool shapes_are_enough) {
    const sl_value *value = input->value;
    sl_live live = {value->tensor, value->data, sl_value_is_filed(value)};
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
    if (usable) {
        return sl_arena_copy(&ports->tables, &live, sizeof live, (void *)&ports->live[id]);
    }
    owned *copy = NULL;
    SL_TRY(own(ports, id, &value->tensor, &copy));
    copy->source = value;
    bool may_decide_a_shape =
        !is_shape && (live.tensor.rank <= 1 || sl_tensor_bytes(&live.tensor) <= SL_SMALL_CONSTANT);
    return may_decide_a_shape ? copy_input(ports, copy) : SL_OK;
}

sl_status sl_ports_open(sl_ports *ports, bool shapes_are_enough) {
    const sl_graph *graph = ports->compiled->graph;
    SL_TRY(SL_NEW(&ports->tables, ports->live, graph->symbols.count));
    for (size_t i = 0; i < graph->inputs.count; i++) {
        SL_TRY(open_input(ports, graph->inputs.items[i], &ports->inputs[i], shapes_are_enough));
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
    return port->in_file ? 0 : sl_heap_cost(sl_tensor_bytes(&port->tensor));
}

/* At most what `count` more owned values add to the tables: themselves, their list as it doubles,
 * and the unused end of a chunk. */
static size_t table_growth(const sl_ports *ports, size_t count) {
    size_t list = 4 * sizeof(owned *) * (ports->owned.count + count + 8);
    return sl_heap_cost(2 * (count * sizeof(owned) + list) + 64 * SL_KIB);
}

size_t sl_ports_cost(const sl_ports *ports, const sl_plan *plan) {
    size_t cost = 0;
    for (size_t i = 0; i < plan->export_count; i++) {
        cost += plan->is_last && is_direct(ports, i) ? 0 : cost_of(&plan->exports[i]);
    }
    for (size_t i = 0; i < ports->owned.count; i++) {
        const owned *each = ports->owned.items[i];
        cost += each->source ? sl_heap_cost(sl_tensor_bytes(&each->live.tensor)) : 0;
    }
    return cost + (plan->is_last ? 0 : table_growth(ports, plan->export_count));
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
    if (port->in_file) {
        SL_TRY(sl_value_create_filed(ports->spill, sl_ports_output_folder(ports), &port->tensor,
                                     &ports->made[index]));
        *address = sl_value_extent(ports->made[index]);
        return SL_OK;
    }
    SL_TRY(sl_heap_charge(ports->heap, cost_of(port)));
    ports->charged += cost_of(port);
    SL_TRY(sl_value_allocate(&port->tensor, &ports->made[index]));
    *address = ports->made[index]->data;
    return SL_OK;
}

static sl_status bind_export(sl_ports *ports, const sl_plan_port *port, void **address) {
    owned *value = NULL;
    SL_TRY(own(ports, port->id, &port->tensor, &value));
    SL_TRY(port->in_file ? create_file(ports, value) : give_memory(ports, value));
    if (port->in_file) {
        move_to_file(ports, value);
    }
    *address = value->live.data;
    return SL_OK;
}

sl_status sl_ports_bind(sl_ports *ports, const sl_plan *plan, void **addresses) {
    for (size_t i = 0; i < ports->owned.count; i++) {
        SL_TRY(ports->owned.items[i]->source ? copy_input(ports, ports->owned.items[i]) : SL_OK);
    }
    for (size_t i = 0; i < plan->import_count; i++) {
        *addresses++ = ports->live[plan->imports[i].id]->data;
    }
    for (size_t i = 0; i < plan->export_count; i++) {
        const sl_plan_port *port = &plan->exports[i];
        SL_TRY(plan->is_last ? bind_output(ports, i, port, &addresses[i])
                             : bind_export(ports, port, &addresses[i]));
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
            free_memory(ports, each);
            sl_extent_close(&each->file);
        }
    }
    ports->owned.count = kept;
}

void sl_ports_drop_dead(sl_ports *ports, const sl_plan *plan) {
    free_read_before(ports, plan->end_node);
}

sl_status sl_ports_spill(sl_ports *ports) {
    sl_status impossible = sl_spill_check(ports->spill, NULL);
    sl_status_release(impossible);
    for (size_t i = 0; !impossible && i < ports->owned.count; i++) {
        owned *each = ports->owned.items[i];
        size_t bytes = sl_tensor_bytes(&each->live.tensor);
        if (each->live.data && !each->live.in_file && bytes > LEAST_SPILLED) {
            SL_TRY(create_file(ports, each));
            SL_TRY(sl_extent_write(&each->file, 0, each->live.data, bytes));
            move_to_file(ports, each);
        }
    }
    return SL_OK;
}

sl_status sl_ports_verify(const sl_ports *ports) {
    for (size_t i = 0; i < ports->input_count; i++) {
        SL_TRY(sl_value_verify(ports->inputs[i].value));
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
    free_read_before(ports, SIZE_MAX);
    sl_arena_clear(&ports->tables);
    memset(&ports->owned, 0, sizeof ports->owned);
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
    sl_arena_clear(&ports->record);
}
