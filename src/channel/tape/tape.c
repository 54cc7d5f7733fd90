/* Makes and frees records. */
#include "channel/tape/tape.h"

#include <string.h>

#include "channel/channel.h"
#include "sluice/gradient.h"

static _Thread_local bool is_paused;

bool sl_tape_is_recording(void) {
    return !is_paused;
}

bool sl_gradient_record(bool records) {
    bool recorded = !is_paused;
    is_paused = !records;
    return recorded;
}

static size_t input_count(const sl_routine *routine) {
    return routine ? routine->call.input_count : 0;
}

static size_t output_count(const sl_routine *routine) {
    return routine ? routine->call.output_count : 1;
}

static size_t record_bytes(const sl_routine *routine) {
    return sizeof(sl_record) + output_count(routine) * (sizeof(sl_variable) + sizeof(sl_view)) +
           input_count(routine) * (sizeof(sl_variable *) + sizeof(sl_view));
}

static sl_status create_record(sl_channel *channel, sl_routine *routine, sl_record **record) {
    sl_record *made = NULL;
    SL_TRY(sl_store_take(channel, &channel->records, record_bytes(routine), (void *)&made));
    memset(made, 0, record_bytes(routine));
    made->references = 1;
    made->routine = routine ? sl_routine_hold(routine) : NULL;
    made->saved = (sl_view *)(made->variables + output_count(routine));
    made->sources = (sl_variable **)(made->saved + input_count(routine) + output_count(routine));
    sl_link_init(&made->link);
    for (size_t i = 0; i < output_count(routine); i++) {
        made->variables[i].record = made;
    }
    channel->tape.count++;
    *record = made;
    return SL_OK;
}

/* Sources that nobody else references are added to `unused`. */
static void let_go(sl_channel *channel, sl_record *record, sl_record **unused) {
    size_t inputs = input_count(record->routine);
    sl_views_release(channel, record->saved, inputs + output_count(record->routine));
    for (size_t i = 0; i < inputs; i++) {
        sl_record *source = record->sources[i] ? record->sources[i]->record : NULL;
        record->sources[i] = NULL;
        if (source && --source->references == 0) {
            source->next = *unused;
            *unused = source;
        }
    }
}

static void free_records(sl_channel *channel, sl_record *unused) {
    while (unused) {
        sl_record *record = unused;
        sl_routine *routine = record->routine;
        unused = record->next;
        let_go(channel, record, &unused);
        for (size_t i = 0; i < output_count(routine); i++) {
            sl_view_release(channel, &record->variables[i].gradient);
        }
        sl_link_remove(&record->link);
        channel->tape.count--;
        sl_store_give(&channel->records, record, record_bytes(routine));
        sl_routine_release(channel, routine);
    }
}

void sl_record_release(sl_channel *channel, sl_record *record) {
    if (record && --record->references == 0) {
        record->next = NULL;
        free_records(channel, record);
    }
}

void sl_variable_release(sl_channel *channel, sl_variable *variable) {
    sl_record_release(channel, variable ? variable->record : NULL);
}

void sl_record_spend(sl_channel *channel, sl_record *record) {
    sl_record *unused = NULL;
    record->is_spent = true;
    let_go(channel, record, &unused);
    free_records(channel, unused);
}

sl_status sl_tape_add_parameter(sl_channel *channel, sl_variable **variable) {
    sl_record *record = NULL;
    SL_TRY(create_record(channel, NULL, &record));
    *variable = record->variables;
    return SL_OK;
}

static bool is_source(const sl_routine *routine, sl_variable *const *sources, size_t input) {
    return sources[input] &&
           (routine->kind == SL_ROUTINE_VIEW ? input == 0 : routine->inputs[input].is_read);
}

static bool passes_gradients(const sl_routine *routine, sl_variable *const *sources) {
    bool takes = false;
    bool gives = false;
    for (size_t i = 0; i < routine->call.input_count; i++) {
        takes = takes || is_source(routine, sources, i);
    }
    for (size_t i = 0; i < routine->call.output_count; i++) {
        gives = gives || sl_dtype_is_float(routine->call.outputs[i]->dtype);
    }
    return takes && gives;
}

sl_status sl_tape_record(sl_channel *channel, sl_routine *routine, sl_variable *const *sources,
                         sl_record **record) {
    *record = NULL;
    if (!passes_gradients(routine, sources)) {
        return SL_OK;
    }
    SL_TRY(create_record(channel, routine, record));
    for (size_t i = 0; i < routine->call.input_count; i++) {
        (*record)->sources[i] =
            is_source(routine, sources, i) ? sl_variable_hold(sources[i]) : NULL;
    }
    sl_link_insert_before(&channel->tape.records, &(*record)->link);
    return SL_OK;
}

sl_variable *sl_record_variable(sl_record *record, size_t output) {
    const sl_call *call = record ? &record->routine->call : NULL;
    bool has = call && sl_dtype_is_float(call->outputs[output]->dtype) &&
               (output == 0 || !(call->op->traits & SL_OP_REPORTS));
    return has ? &record->variables[output] : NULL;
}
