/* The rig's operators, and the reader of its graphs. */
#include "support/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void write_down(rig *self, const sl_operation *operation) {
    pthread_mutex_lock(&self->lock);
    size_t length = strlen(self->journal);
    (void)snprintf(self->journal + length, sizeof self->journal - length, "%s ", operation->node);
    pthread_mutex_unlock(&self->lock);
}

static void add_one(const sl_operation *operation, void *const *addresses) {
    const float *x = addresses[0];
    float *y = addresses[operation->input_count];
    for (size_t i = 0; i < RIG_WIDTH; i++) {
        y[i] = x[i] + 1;
    }
}

static bool is(const sl_operation *operation, const char *name) {
    return strcmp(operation->name, name) == 0;
}

static sl_status run_operator(void *context, const sl_operation *operation,
                              void *const *addresses) {
    rig *self = context;
    write_down(self, operation);
    if (is(operation, "Meet") || is(operation, "Clash")) {
        size_t arrival = latch_raise(&self->entered);
        latch_await(&self->entered, arrival + arrival % 2);
    } else if (is(operation, "Block")) {
        latch_await(&self->released, latch_raise(&self->entered));
    }
    if (is(operation, "Fail") || is(operation, "Clash")) {
        return sl_status_create(SL_CODE_DEVICE, "it was told to fail");
    }
    add_one(operation, addresses);
    return SL_OK;
}

static void start_operator(void *context, const sl_operation *operation, void *const *addresses,
                           sl_completion *completion) {
    rig *self = context;
    rig_parked parked = {operation, addresses, completion};
    write_down(self, operation);
    if (is(operation, "Quick")) {
        rig_finish_taken(parked, SL_OK);
        return;
    }
    pthread_mutex_lock(&self->lock);
    rig_parked *place = self->waiting;
    while (place->completion) {
        place++;
    }
    *place = parked;
    pthread_mutex_unlock(&self->lock);
    latch_raise(&self->parked);
}

rig_parked rig_take(rig *self, const char *node) {
    for (;;) {
        size_t seen = latch_count(&self->parked);
        rig_parked found = {0};
        pthread_mutex_lock(&self->lock);
        for (size_t i = 0; i < RIG_MOST && !found.completion; i++) {
            rig_parked *each = &self->waiting[i];
            if (each->completion && strcmp(each->operation->node, node) == 0) {
                found = *each;
                each->completion = NULL;
            }
        }
        pthread_mutex_unlock(&self->lock);
        if (found.completion) {
            return found;
        }
        latch_await(&self->parked, seen + 1);
    }
}

void rig_finish_taken(rig_parked parked, sl_status status) {
    add_one(parked.operation, parked.addresses);
    sl_completion_finish(parked.completion, status);
}

void rig_finish(rig *self, const char *node, sl_status status) {
    rig_finish_taken(rig_take(self, node), status);
}

rig_text rig_journal(rig *self) {
    rig_text copy;
    pthread_mutex_lock(&self->lock);
    memcpy(copy.text, self->journal, sizeof copy.text);
    pthread_mutex_unlock(&self->lock);
    return copy;
}

static void add_operators(rig *self) {
    static const char *const names[] = {"Park", "Quick", "Note", "Fail", "Meet", "Clash", "Block"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        sl_operator definition = {.size = sizeof definition,
                                  .name = names[i],
                                  .domain = "test",
                                  .context = self,
                                  .run = i < 2 ? NULL : run_operator,
                                  .start = i < 2 ? start_operator : NULL};
        assert_ok(sl_runtime_add_operator(self->runtime, &definition));
    }
    assert_ok(lagging_add_operators(self->runtime));
}

rig *rig_create(unsigned threads) {
    rig *self = calloc(1, sizeof *self);
    if (!self) {
        abort();
    }
    *self = (rig){.x = {1, -2, 3, -4},
                  .entered = LATCH_INITIALIZER,
                  .released = LATCH_INITIALIZER,
                  .parked = LATCH_INITIALIZER,
                  .called_back = LATCH_INITIALIZER,
                  .lock = PTHREAD_MUTEX_INITIALIZER};
    sl_runtime_options options = {.size = sizeof options, .threads = threads, .max_active = 64};
    assert_ok(sl_runtime_create(&options, &self->runtime));
    add_operators(self);

    int64_t width = RIG_WIDTH;
    sl_value *x = NULL;
    assert_ok(sl_value_wrap(SL_FLOAT32, 1, &width, NULL, self->x, &x));
    self->input = (sl_input){"x", x};
    assert_ok(sl_builder_create(self->runtime, &self->builder));
    assert_ok(sl_builder_add_input(self->builder, "x", SL_FLOAT32, 1, &width));
    return self;
}

void rig_destroy(rig *self) {
    sl_builder_release(self->builder);
    sl_model_release(self->model);
    assert_ok(sl_runtime_stop(self->runtime, SL_STOP_DRAIN, NULL, NULL));
    sl_runtime_release(self->runtime);
    sl_value_release((sl_value *)self->input.value);
    for (size_t i = 0; i < 2 && self->devices[i]; i++) {
        assert_int_equal(lagging_destroy(self->devices[i]), 0);
    }
    free(self);
}

lagging *rig_add_device(rig *self, lagging_options options) {
    return self->devices[self->devices[0] != NULL] = lagging_add(self->runtime, options, NULL);
}

static sl_status add_line(sl_builder *builder, char *line) {
    static const char own[] = " Park Quick Note Fail Meet Clash Block Copy Refuse Break ";
    const char *inputs[8];
    const char *after[8];
    char *rest = NULL;
    const char *output = strtok_r(line, " =", &rest);
    sl_node_spec node = {.size = sizeof node,
                         .type = strtok_r(NULL, " =", &rest),
                         .inputs = inputs,
                         .outputs = &output,
                         .output_count = 1,
                         .after = after};
    char spaced[32];
    (void)snprintf(spaced, sizeof spaced, " %s ", node.type);
    node.domain = strstr(own, spaced) ? "test" : NULL;
    for (const char *word; (word = strtok_r(NULL, " ", &rest));) {
        if (word[0] == '@') {
            node.device = word + 1;
        } else if (word[0] == '^') {
            after[node.after_count++] = word + 1;
        } else {
            inputs[node.input_count++] = word;
        }
    }
    return sl_builder_add_node(builder, &node);
}

sl_status rig_try_nodes(rig *self, const char *lines) {
    rig_text copy;
    (void)snprintf(copy.text, sizeof copy.text, "%s", lines);
    sl_status status = SL_OK;
    char *rest = copy.text;
    for (char *line; !status && (line = strtok_r(rest, ";", &rest));) {
        status = add_line(self->builder, line);
    }
    return status;
}

void rig_load(rig *self, const char *lines, const char *outputs) {
    assert_ok(rig_try_nodes(self, lines));
    rig_text copy;
    (void)snprintf(copy.text, sizeof copy.text, "%s", outputs);
    char *rest = copy.text;
    for (const char *name; (name = strtok_r(rest, " ", &rest));) {
        assert_ok(sl_builder_add_output(self->builder, name));
    }
    assert_ok(sl_builder_load(self->builder, NULL, &self->model));
}

static void call_back(void *context, sl_run *run, sl_status status) {
    (void)run;
    (void)status;
    latch_raise(&((rig *)context)->called_back);
}

sl_run *rig_submit(rig *self, sl_run_options options) {
    sl_submission submission = {.size = sizeof submission,
                                .inputs = &self->input,
                                .input_count = 1,
                                .callback = call_back,
                                .context = self};
    options.size = sizeof options;
    sl_run *run = NULL;
    assert_ok(sl_model_submit(self->model, &submission, &options, &run));
    return run;
}

#define PATIENCE_SECONDS 120.0

sl_status rig_end(sl_run *run) {
    sl_status status = sl_run_wait(run, PATIENCE_SECONDS);
    sl_run_release(run);
    return status;
}

void rig_expect(rig *self, sl_run *run, float scale, float shift) {
    assert_ok(sl_run_wait(run, PATIENCE_SECONDS));
    sl_value *output = sl_run_take_output(run, 0);
    assert_non_null(output);
    float expected[RIG_WIDTH];
    for (size_t i = 0; i < RIG_WIDTH; i++) {
        expected[i] = scale * self->x[i] + shift;
    }
    assert_int_equal(sl_value_count(output), RIG_WIDTH);
    assert_memory_equal(sl_value_data(output), expected, sizeof expected);
    sl_value_release(output);
    sl_run_release(run);
}

void rig_flush(rig *self) {
    sl_builder *builder = NULL;
    sl_model *model = NULL;
    sl_run *run = NULL;
    assert_ok(sl_builder_create(self->runtime, &builder));
    assert_ok(sl_builder_load(builder, NULL, &model));
    assert_ok(sl_model_submit(model, &(sl_submission){.size = sizeof(sl_submission)}, NULL, &run));
    assert_ok(rig_end(run));
    sl_model_release(model);
    sl_builder_release(builder);
}
