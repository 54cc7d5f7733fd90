/* sluice inspect: what a model takes, gives, uses and needs, without running it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/json_writer.h"
#include "common/progress.h"
#include "common/text.h"
#include "invent.h"
#include "minimum.h"
#include "split.h"

static const char *kind_name(sl_kind kind) {
    switch (kind) {
    case SL_KIND_TENSOR: return "tensor";
    case SL_KIND_SEQUENCE: return "sequence";
    default: return "other";
    }
}

static size_t count_unsupported(const sl_model_info *info) {
    size_t count = 0;
    for (size_t i = 0; i < info->operator_count; i++) {
        count += !info->operators[i].supported;
    }
    return count;
}

static void print_port(const sl_port *port) {
    printf("  ");
    print_text(port->name);
    printf(": %s", port->optional ? "optional " : "");
    if (port->kind != SL_KIND_TENSOR) {
        printf("%s of ", kind_name(port->kind));
    }
    printf("%s %s", sl_dtype_name(port->dtype), port->rank < 0 ? "of any shape" : "[");
    for (int axis = 0; axis < port->rank; axis++) {
        printf("%s", axis ? "," : "");
        if (port->dims[axis] >= 0) {
            printf("%" PRId64, port->dims[axis]);
        } else {
            print_text(port->dim_names && port->dim_names[axis] ? port->dim_names[axis] : "?");
        }
    }
    printf("%s\n", port->rank < 0 ? "" : "]");
}

static void print_ports(const char *heading, const sl_port *ports, size_t count) {
    printf("%s:\n", heading);
    for (size_t i = 0; i < count; i++) {
        print_port(&ports[i]);
    }
}

static void print_operators(const char *heading, const sl_model_info *info, bool supported) {
    printf("%s:\n", heading);
    for (size_t i = 0; i < info->operator_count; i++) {
        const sl_operator_use *use = &info->operators[i];
        if (use->supported != supported) {
            continue;
        }
        printf("  %5zu  ", use->count);
        print_padded(use->name, 23);
        putchar(' ');
        print_text(use->domain);
        printf(" %d", use->version);
        if (!supported) {
            printf(", first at node \"");
            print_text(use->first_node);
            putchar('"');
        }
        putchar('\n');
    }
}

static void print_description(const sl_model_info *info, const sl_minimum *needed) {
    if (info->producer_name[0]) {
        printf("producer: ");
        print_text(info->producer_name);
        (void)fputs(info->producer_version[0] ? " " : "", stdout);
        print_text(info->producer_version);
        putchar('\n');
    }
    print_ports("inputs", info->inputs, info->input_count);
    print_ports("outputs", info->outputs, info->output_count);
    for (size_t i = 0; i < info->metadata_count; i++) {
        printf("%s  ", i ? "" : "metadata:\n");
        print_text(info->metadata[i].key);
        printf(": ");
        print_text(info->metadata[i].value);
        putchar('\n');
    }
    print_operators("operators", info, true);
    if (count_unsupported(info) > 0) {
        print_operators("unsupported operators", info, false);
    }
    printf("weights: %s\n", format_size(info->weight_bytes).text);
    if (needed->bytes) {
        printf("minimum memory: %s (%zu bytes)%s\n", format_size(needed->bytes).text, needed->bytes,
               needed->exact ? "" : ", a lower bound: the model is planned in segments");
        printf("  set by %s \"", needed->node_type ? "node" : "decoding");
        print_text(needed->node);
        printf("\"%s", needed->node_type ? ", " : "");
        print_text(needed->node_type ? needed->node_type : "");
        putchar('\n');
    }
}

static void json_ports(json_writer *writer, const char *key, const sl_port *ports, size_t count) {
    emit_open(writer, key, '[');
    for (const sl_port *port = ports; count > 0; port++, count--) {
        emit_open(writer, NULL, '{');
        emit_string(writer, "name", port->name);
        emit_string(writer, "kind", kind_name(port->kind));
        emit_string(writer, "dtype", sl_dtype_name(port->dtype));
        if (port->rank < 0) {
            emit_literal(writer, "shape", "null");
        } else {
            emit_open(writer, "shape", '[');
            for (int axis = 0; axis < port->rank; axis++) {
                if (port->dims[axis] >= 0) {
                    emit_unsigned(writer, NULL, (uint64_t)port->dims[axis]);
                } else {
                    emit_string(writer, NULL, port->dim_names ? port->dim_names[axis] : NULL);
                }
            }
            emit_close(writer, ']');
        }
        emit_close(writer, '}');
    }
    emit_close(writer, ']');
}

static int compare_uses(const void *a, const void *b) {
    const sl_operator_use *first = a;
    const sl_operator_use *second = b;
    int order = strcmp(first->domain, second->domain);
    return order ? order : strcmp(first->name, second->name);
}

/* An operator used at two opsets has two entries, but must be one key. */
static outcome json_sorted_uses(json_writer *writer, sl_operator_use *uses, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (i + 1 < count && compare_uses(&uses[i], &uses[i + 1]) == 0) {
            uses[i + 1].count += uses[i].count;
            continue;
        }
        char *qualified = NULL;
        if (strcmp(uses[i].domain, "ai.onnx") != 0 &&
            asprintf(&qualified, "%s.%s", uses[i].domain, uses[i].name) < 0) {
            return FAIL_OUT_OF_MEMORY();
        }
        emit_unsigned(writer, qualified ? qualified : uses[i].name, uses[i].count);
        free(qualified);
    }
    return OUTCOME_DONE;
}

static outcome json_operators(json_writer *writer, const sl_model_info *info) {
    sl_operator_use *uses = calloc(info->operator_count + 1, sizeof *uses);
    if (!uses) {
        return FAIL_OUT_OF_MEMORY();
    }
    for (size_t i = 0; i < info->operator_count; i++) {
        uses[i] = info->operators[i];
    }
    qsort(uses, info->operator_count, sizeof *uses, compare_uses);
    emit_open(writer, "operators", '{');
    outcome result = json_sorted_uses(writer, uses, info->operator_count);
    emit_close(writer, '}');
    free(uses);
    return result;
}

static void json_unsupported(json_writer *writer, const sl_model_info *info) {
    emit_open(writer, "unsupported", '[');
    for (size_t i = 0; i < info->operator_count; i++) {
        const sl_operator_use *use = &info->operators[i];
        if (!use->supported) {
            emit_open(writer, NULL, '{');
            emit_string(writer, "name", use->name);
            emit_string(writer, "domain", use->domain);
            emit_real(writer, "version", use->version, 10);
            emit_unsigned(writer, "count", use->count);
            emit_string(writer, "first_node", use->first_node);
            emit_close(writer, '}');
        }
    }
    emit_close(writer, ']');
}

static outcome print_json(const session *self, const sl_minimum *needed, const sl_split *split) {
    const sl_model_info *info = self->info;
    json_writer writer = {.stream = stdout};
    emit_open(&writer, NULL, '{');
    emit_string(&writer, "producer_name", info->producer_name);
    emit_string(&writer, "producer_version", info->producer_version);
    json_ports(&writer, "inputs", info->inputs, info->input_count);
    json_ports(&writer, "outputs", info->outputs, info->output_count);
    emit_open(&writer, "metadata", '{');
    for (size_t i = 0; i < info->metadata_count; i++) {
        emit_string(&writer, info->metadata[i].key, info->metadata[i].value);
    }
    emit_close(&writer, '}');
    TRY(json_operators(&writer, info));
    json_unsupported(&writer, info);
    emit_unsigned(&writer, "weight_bytes", info->weight_bytes);
    if (needed->bytes) {
        emit_unsigned(&writer, "minimum_memory_bytes", needed->bytes);
        emit_bool(&writer, "minimum_memory_is_lower_bound", !needed->exact);
        emit_string(&writer, "minimum_memory_node", needed->node);
    }
    json_split(&writer, self, split);
    emit_close(&writer, '}');
    return OUTCOME_DONE;
}

static outcome inspect_session(session *self, sl_split *split) {
    bool complete = false;
    TRY(session_open(self));
    TRY(invent_shapes(self, false, &complete));

    /* A model that cannot be planned is still described. */
    progress_show("planning");
    sl_minimum needed = {0};
    bool supported = count_unsupported(self->info) == 0;
    outcome planned = complete && supported ? find_minimum(self, &needed) : OUTCOME_DONE;
    if (self->refusal && needed.bytes) {
        return refuse(self);
    }
    if (self->refusal) {
        return FAIL(OUTCOME_BUDGET, "%s; what a run needs depends on the inputs' shapes",
                    sl_status_message(self->refusal));
    }
    planned = needed.bytes && planned == OUTCOME_DONE ? find_split(self, split) : planned;
    progress_hide();
    if (self->line->json) {
        TRY(print_json(self, &needed, split));
        return planned;
    }
    print_description(self->info, &needed);
    print_split(self, split);
    if (supported && !complete) {
        printf("minimum memory: depends on the inputs' shapes; give them with --dim or -i\n");
    }
    return planned;
}

static outcome inspect(const command_line *line) {
    command_line limited = with_some_limit(line);
    session self = {.line = &limited, .model_options.allow_unsupported = true};
    sl_split split = {0};
    outcome result = inspect_session(&self, &split);
    free(split.stretches);
    session_close(&self);
    return result;
}

const command inspect_command = {
    .name = "inspect",
    .synopsis = " MODEL [-i NAME=FILE]... [--dim NAME=N]...",
    .summary = "Shows a model's inputs, outputs and operators, and the memory it needs.",
    .details = "The model is not run. The least --memory is shown once every input's shape is\n"
               "known, from the model, -i or --dim.\n",
    .examples = "  sluice inspect bert.onnx --dim batch=1 --dim length=128\n"
                "  sluice inspect resnet50.onnx -i image.npy --json\n",
    .takes = TAKES_MODEL | TAKES_PICTURES | TAKES_DIMS,
    .run = inspect,
};
