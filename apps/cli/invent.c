/* Makes up inputs from a model's declarations. */
#include "invent.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/numbers.h"
#include "inputs.h"

static const char *dim_name(const sl_port *port, int axis) {
    return port->dim_names ? port->dim_names[axis] : NULL;
}

/* Whether `name` is this free dimension's own name, or its place written as INPUT:AXIS. */
static bool names_dim(const char *name, const sl_port *port, int axis) {
    if (port->dims[axis] >= 0) {
        return false;
    }
    if (dim_name(port, axis)) {
        return strcmp(name, dim_name(port, axis)) == 0;
    }
    size_t length = strlen(port->name);
    if (strncmp(name, port->name, length) != 0 || name[length] != ':' || !name[length + 1]) {
        return false;
    }
    char *end = NULL;
    return strtol(name + length + 1, &end, 10) == axis && !*end;
}

/* The length of dimension `name` in the inputs held; -1 if none has it. `declared` is set if the
 * model has such a dimension at all. */
static int64_t length_in_inputs(const session *self, const char *name, bool *declared) {
    for (size_t i = 0; i < self->info->input_count; i++) {
        const sl_port *port = &self->info->inputs[i];
        for (int axis = 0; axis < port->rank; axis++) {
            if (names_dim(name, port, axis)) {
                *declared = true;
                const sl_value *value = inputs_find(self, self->input_count, port->name);
                if (value && sl_value_rank(value) == port->rank) {
                    return sl_value_dims(value)[axis];
                }
            }
        }
    }
    return -1;
}

static outcome check_dim_options(const session *self) {
    for (size_t i = 0; i < self->line->dim_count; i++) {
        const dim_option *dim = &self->line->dims[i];
        bool declared = false;
        int64_t length = length_in_inputs(self, dim->name, &declared);
        if (!declared) {
            return FAIL(OUTCOME_USAGE,
                        "%s has no free dimension \"%s\"; `sluice inspect` shows its inputs",
                        self->line->model, dim->name);
        }
        if (length >= 0 && length != dim->length) {
            return FAIL(OUTCOME_USAGE,
                        "--dim %s=%" PRId64 " disagrees with an input, where it is %" PRId64,
                        dim->name, dim->length, length);
        }
    }
    return OUTCOME_DONE;
}

/* -1 if nothing says. */
static int64_t find_length(const session *self, const sl_port *port, int axis) {
    if (port->dims[axis] >= 0) {
        return port->dims[axis];
    }
    for (size_t i = 0; i < self->line->dim_count; i++) {
        if (names_dim(self->line->dims[i].name, port, axis)) {
            return self->line->dims[i].length;
        }
    }
    bool declared = false;
    return dim_name(port, axis) ? length_in_inputs(self, dim_name(port, axis), &declared) : -1;
}

static bool fill_dims(const session *self, const sl_port *port, bool guess, int64_t *dims) {
    for (int axis = 0; axis < port->rank; axis++) {
        dims[axis] = find_length(self, port, axis);
        if (dims[axis] >= 0) {
            continue;
        }
        if (!guess) {
            return false;
        }
        dims[axis] = 1;
        if (dim_name(port, axis)) {
            note("using --dim %s=1, as none was given", dim_name(port, axis));
        } else {
            note("using --dim %s:%d=1, as none was given", port->name, axis);
        }
    }
    return true;
}

static outcome add_shape(session *self, const sl_port *port, const int64_t *dims) {
    sl_value *shape = NULL;
    sl_status status = sl_value_wrap(port->dtype, port->rank, dims, NULL, NULL, &shape);
    if (status) {
        note("cannot make up input \"%s\": %s", port->name, sl_status_message(status));
        sl_status_release(status);
        return OUTCOME_FAILED;
    }
    return inputs_add(self, port->name, shape);
}

static outcome invent_shape(session *self, const sl_port *port, bool guess, bool *complete) {
    if (port->kind != SL_KIND_TENSOR || port->rank < 0 || sl_dtype_bytes(port->dtype) == 0) {
        *complete = false;
        return !guess ? OUTCOME_DONE
                      : FAIL(OUTCOME_FAILED,
                             "input \"%s\" is not declared as a tensor of numbers with a rank, so "
                             "it cannot be made up; give it with -i",
                             port->name);
    }
    int64_t *dims = calloc((size_t)port->rank + 1, sizeof *dims);
    if (!dims) {
        return FAIL_OUT_OF_MEMORY();
    }
    bool known = fill_dims(self, port, guess, dims);
    *complete = *complete && known;
    outcome result = known ? add_shape(self, port, dims) : OUTCOME_DONE;
    free(dims);
    return result;
}

outcome invent_shapes(session *self, bool guess, bool *complete) {
    TRY(check_dim_options(self));
    *complete = true;
    for (size_t i = 0, given = self->input_count; i < self->info->input_count; i++) {
        const sl_port *port = &self->info->inputs[i];
        if (!inputs_find(self, given, port->name)) {
            TRY(invent_shape(self, port, guess, complete));
        }
    }
    self->holds_made_up = self->repeats && memory_limit(self->line) && !can_spill(self->line);
    bool added = self->input_count > self->line->input_count;
    return added && *complete ? session_reopen(self) : OUTCOME_DONE;
}

/* In (0, 1], where logarithms, roots and quotients are all finite. Knuth's MMIX generator. */
static float next_float(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (float)((*state >> 52) + 1) / 4096;
}

typedef struct filling {
    sl_dtype dtype;
    uint64_t *state; /* NULL if every element is `constant` */
    float constant;
} filling;

/* Integers are 1: an index into any vocabulary, and a mask that hides nothing. Token types are 0,
 * since their table may have a single row. */
static filling choose_filling(const char *name, sl_dtype dtype, uint64_t *state) {
    bool is_float = is_float_type(dtype);
    bool is_type = !is_float && (strcasestr(name, "type") || strcasestr(name, "segment"));
    return (filling){.dtype = dtype,
                     .state = is_float && !strcasestr(name, "mask") ? state : NULL,
                     .constant = is_type ? 0 : 1};
}

static void fill(void *context, size_t count, void *elements) {
    const filling *with = context;
    /* Narrower types stay zero. */
    for (size_t i = 0; is_storable_type(with->dtype) && i < count; i++) {
        store_number(elements, with->dtype, i,
                     with->state ? next_float(with->state) : with->constant);
    }
}

outcome invent_elements(const session *self, const sl_input *shape, bool in_file, uint64_t *state,
                        sl_value **value) {
    filling with = choose_filling(shape->name, sl_value_dtype(shape->value), state);
    return make_filled(self, shape->value, in_file, fill, &with, value);
}
