/* A small input is always in memory. A large one is read from its file as the run needs it; if
 * that cannot be done, or would be done many times, it goes to memory or to a private file. */
#include "inputs.h"

#include <stdlib.h>
#include <string.h>

#include "common/system.h"
#include "invent.h"
#include "minimum.h"

enum {
    /* Large inputs are held if they take at most this share of what the limit has to spare. */
    HELD_SHARE = 8,
    /* An input of up to this many bytes may decide a shape, so its elements are always kept. */
    TINY_BYTES = 64 * 1024
};

size_t bytes_of(const sl_value *value) {
    return sl_value_count(value) * sl_dtype_bytes(sl_value_dtype(value));
}

bool is_large(const sl_value *value) {
    return bytes_of(value) > SL_LARGE_VALUE;
}

static bool is_made_up(const session *self, size_t index) {
    return index >= self->line->input_count;
}

bool input_is_unplaced(const sl_value *value) {
    return is_large(value) && !sl_value_data(value) && !sl_value_can_stream(value);
}

size_t inputs_held_bytes(const session *self) {
    size_t page = page_bytes();
    size_t total = 0;
    for (size_t i = 0; i < self->input_count; i++) {
        const sl_value *value = self->inputs[i].value;
        bool held = !is_large(value) || sl_value_data(value) ||
                    (self->holds_made_up && is_made_up(self, i));
        size_t bytes = held ? bytes_of(value) : 0;
        total = add_sizes(total, (bytes / page + 2) * page); /* with its header, in whole pages */
    }
    return total;
}

sl_status make_shape(const sl_value *value, sl_value **shape) {
    return sl_value_wrap(sl_value_dtype(value), sl_value_rank(value), sl_value_dims(value), NULL,
                         NULL, shape);
}

outcome make_filled(const session *self, const sl_value *shape, bool in_file, sl_value_filler *fill,
                    void *context, sl_value **value) {
    sl_dtype dtype = sl_value_dtype(shape);
    int rank = sl_value_rank(shape);
    const int64_t *dims = sl_value_dims(shape);
    if (in_file) {
        const char *folder = spill_folder(self->line);
        return report(sl_value_create_in_file(dtype, rank, dims, folder, fill, context, value));
    }
    TRY(report(sl_value_create(dtype, rank, dims, value)));
    fill(context, sl_value_count(*value), sl_value_data(*value));
    return OUTCOME_DONE;
}

static void fill_nothing(void *context, size_t count, void *elements) {
    (void)context, (void)count, (void)elements;
}

sl_status check_spill_folder(const command_line *line) {
    sl_value *empty = NULL;
    sl_status status = sl_value_create_in_file(SL_UINT8, 1, (int64_t[]){0}, spill_folder(line),
                                               fill_nothing, NULL, &empty);
    sl_value_release(empty);
    return status;
}

bool can_spill(const command_line *line) {
    sl_status obstacle = check_spill_folder(line);
    sl_status_release(obstacle);
    return !obstacle;
}

outcome inputs_add(session *self, const char *name, sl_value *value) {
    sl_input *inputs = reallocarray(self->inputs, self->input_count + 1, sizeof *inputs);
    self->inputs = inputs ? inputs : self->inputs;
    char *copy = inputs ? strdup(name) : NULL;
    if (!copy) {
        sl_value_release(value);
        return FAIL_OUT_OF_MEMORY();
    }
    inputs[self->input_count++] = (sl_input){.name = copy, .value = value};
    return OUTCOME_DONE;
}

const sl_value *inputs_find(const session *self, size_t among, const char *name) {
    for (size_t i = 0; i < among; i++) {
        if (strcmp(self->inputs[i].name, name) == 0) {
            return self->inputs[i].value;
        }
    }
    return NULL;
}

void input_replace(sl_input *input, sl_value *value) {
    sl_value_release((sl_value *)input->value);
    input->value = value;
}

outcome inputs_open(session *self, size_t room) {
    for (size_t i = 0; i < self->line->input_count; i++) {
        const input_option *given = &self->line->inputs[i];
        sl_value *value = NULL;
        TRY(report(given->kind == INPUT_TENSOR_FILE ? sl_value_open(given->path, &value)
                                                    : sl_value_create(SL_UINT8, 0, NULL, &value)));
        TRY(inputs_add(self, given->name ? given->name : "", value));
        if (sl_value_data(value) && bytes_of(value) > TINY_BYTES &&
            inputs_held_bytes(self) > room) {
            sl_value *shape = NULL;
            TRY(report(make_shape(value, &shape)));
            input_replace(&self->inputs[i], shape);
        }
    }
    return OUTCOME_DONE;
}

void inputs_release(session *self) {
    for (size_t i = 0; i < self->input_count; i++) {
        free((char *)self->inputs[i].name);
        input_replace(&self->inputs[i], NULL);
    }
    free(self->inputs);
}

/* Whether a large input would be better somewhere else. */
static bool may_move(const session *self, const sl_value *value) {
    return input_is_unplaced(value) || (self->repeats && sl_value_can_stream(value));
}

static outcome read_whole(sl_input *input) {
    const sl_value *filed = input->value;
    sl_value *value = NULL;
    TRY(report(sl_value_create(sl_value_dtype(filed), sl_value_rank(filed), sl_value_dims(filed),
                               &value)));
    sl_status status = sl_value_get(filed, 0, sl_value_count(filed), sl_value_data(value));
    input_replace(input, value);
    return report(status);
}

/* With nowhere to spill it stays as it is, and the run makes its own copy in memory. */
static outcome make_streamable(const session *self, sl_input *input) {
    if (sl_value_can_stream(input->value) || !can_spill(self->line)) {
        return OUTCOME_DONE;
    }
    sl_value *copy = NULL;
    TRY(report(sl_value_copy_to_file(input->value, spill_folder(self->line), &copy)));
    input_replace(input, copy);
    return OUTCOME_DONE;
}

static outcome place_each(session *self, bool hold) {
    uint64_t seed = 0;
    for (size_t i = 0; i < self->input_count; i++) {
        sl_input *input = &self->inputs[i];
        if (is_made_up(self, i)) {
            bool in_file = is_large(input->value) && !hold && !self->holds_made_up;
            sl_value *value = NULL;
            TRY(invent_elements(self, input, in_file, &seed, &value));
            input_replace(input, value);
        } else if (may_move(self, input->value)) {
            TRY(hold ? read_whole(input) : make_streamable(self, input));
        }
    }
    return OUTCOME_DONE;
}

outcome inputs_place(session *self) {
    size_t movable = 0;
    for (size_t i = 0; i < self->input_count; i++) {
        const sl_value *value = self->inputs[i].value;
        movable = add_sizes(movable, may_move(self, value) ? bytes_of(value) : 0);
    }
    size_t limit = memory_limit(self->line);
    if (!self->refusal && (!limit || (!movable && self->decoding_bytes <= limit))) {
        return place_each(self, true);
    }
    sl_minimum needed;
    TRY(require_minimum(self, &needed));
    bool hold = movable <= (limit - needed.bytes) / HELD_SHARE;
    TRY(place_each(self, hold));
    TRY(hold ? session_reopen(self) : OUTCOME_DONE);
    return self->refusal ? refuse(self) : OUTCOME_DONE;
}
