/* The part of `sluice inspect` that --device adds. */
#include "split.h"

#include <stdlib.h>

#include "common/text.h"

outcome find_split(const session *self, sl_split *split) {
    if (sl_runtime_device_count(self->runtime) == 1) {
        return OUTCOME_DONE;
    }
    TRY(report(sl_model_split(self->model, self->inputs, self->input_count, split)));
    split->stretches = calloc(split->stretch_count + 1, sizeof *split->stretches);
    split->capacity = split->stretches ? split->stretch_count : 0;
    return split->stretches
               ? report(sl_model_split(self->model, self->inputs, self->input_count, split))
               : FAIL_OUT_OF_MEMORY();
}

static void print_stretch(const sl_stretch *stretch) {
    printf("  %5zu  ", stretch->node_count);
    print_padded(stretch->device_name, 10);
    printf(" \"");
    print_text(stretch->first_node);
    printf("\" (");
    print_text(stretch->first_type);
    printf(")");
    if (stretch->node_count > 1) {
        printf(" to \"");
        print_text(stretch->last_node);
        putchar('"');
    }
    putchar('\n');
}

void print_split(const session *self, const sl_split *split) {
    if (!split->stretches) {
        return;
    }
    printf("nodes by device%s:%s\n", split->whole ? "" : ", until a shape depends on data",
           split->capacity ? "" : " all on the CPU");
    for (size_t i = 0; i < split->capacity; i++) {
        print_stretch(&split->stretches[i]);
    }
    for (size_t i = 1; i < sl_runtime_device_count(self->runtime); i++) {
        const sl_share *share = &split->shares[i];
        print_text(sl_runtime_device(self->runtime, i)->name);
        printf(": %s to work in, %s of weights resident, %s streamed in each run\n",
               format_size(share->working).text, format_size(share->resident).text,
               format_size(share->streamed).text);
    }
}

void json_split(json_writer *writer, const session *self, const sl_split *split) {
    if (!split->stretches) {
        return;
    }
    emit_open(writer, "split", '[');
    for (size_t i = 0; i < split->capacity; i++) {
        emit_open(writer, NULL, '{');
        emit_string(writer, "device", split->stretches[i].device_name);
        emit_unsigned(writer, "nodes", split->stretches[i].node_count);
        emit_string(writer, "first_node", split->stretches[i].first_node);
        emit_string(writer, "last_node", split->stretches[i].last_node);
        emit_close(writer, '}');
    }
    emit_close(writer, ']');
    emit_bool(writer, "split_is_partial", !split->whole);
    emit_open(writer, "devices", '{');
    for (size_t i = 1; i < sl_runtime_device_count(self->runtime); i++) {
        emit_open(writer, sl_runtime_device(self->runtime, i)->name, '{');
        emit_unsigned(writer, "working_bytes", split->shares[i].working);
        emit_unsigned(writer, "resident_bytes", split->shares[i].resident);
        emit_unsigned(writer, "streamed_bytes", split->shares[i].streamed);
        emit_close(writer, '}');
    }
    emit_close(writer, '}');
}
