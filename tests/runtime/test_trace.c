/* Traces, fed by real runs and by calling their observer directly. */
#include <locale.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sluice/sluice.h"
#include "support/check.h"
#include "support/lagging.h"

typedef struct fixture {
    sl_runtime *runtime;
    sl_trace *trace;
    const sl_observer *observer;
    char *text;
} fixture;

static fixture open_trace(size_t limit, size_t capacity) {
    fixture self = {0};
    sl_runtime_options options = {.size = sizeof options, .memory = limit, .threads = 2};
    assert_ok(sl_runtime_create(&options, &self.runtime));
    sl_trace_options bounds = {.size = sizeof bounds, .memory = capacity};
    assert_ok(sl_trace_create(self.runtime, &bounds, &self.trace));
    self.observer = sl_trace_observer(self.trace);
    return self;
}

static void close_trace(fixture *self) {
    free(self->text);
    sl_runtime_release(self->runtime);
    sl_trace_release(self->trace);
}

static const char *text_of(fixture *self) {
    size_t capacity = sl_trace_format(self->trace, NULL, 0) + 1;
    free(self->text);
    self->text = malloc(capacity);
    assert_non_null(self->text);
    sl_trace_format(self->trace, self->text, capacity);
    return self->text;
}

static size_t count_of(const char *text, const char *part) {
    size_t count = 0;
    for (size_t length = strlen(part); *text; text++) {
        count += *text == *part && strncmp(text, part, length) == 0;
    }
    return count;
}

/* The number after `key` on the first line that has `part`, with any point taken out. */
static int64_t number_of(const char *text, const char *part, const char *key) {
    const char *line = strstr(text, part);
    assert_non_null(line);
    while (line > text && line[-1] != '\n') {
        line--;
    }
    const char *found = strstr(line, key);
    assert_non_null(found);
    char *end = NULL;
    int64_t whole = strtoll(found + strlen(key) + strlen("\":"), &end, 10);
    return *end == '.' ? 1000 * whole + strtoll(end + 1, NULL, 10) : whole;
}

static size_t memory_used(sl_runtime *runtime) {
    sl_stats stats = {.size = sizeof stats};
    sl_runtime_stats(runtime, &stats);
    return stats.memory_used;
}

static void start(const fixture *self, const sl_observed *step) {
    self->observer->operator_start(self->observer->context, step);
}

static void end(const fixture *self, const sl_observed *step) {
    self->observer->operator_end(self->observer->context, step);
}

static void record_steps(const fixture *self, uint64_t run, const char *node, uint64_t count) {
    for (uint64_t i = 0; i < count; i++) {
        sl_observed step = {.run = run, .step = i, .node = node, .type = "Step"};
        start(self, &step);
        end(self, &step);
    }
}

static void add_node(sl_builder *builder, const char *type, const char *input, const char *output,
                     const char *device) {
    sl_node_spec node = {.size = sizeof node,
                         .type = type,
                         .inputs = &input,
                         .input_count = 1,
                         .outputs = &output,
                         .output_count = 1,
                         .device = device};
    assert_ok(sl_builder_add_node(builder, &node));
}

/* Softmax on the host, then Neg on the device "lag". */
static sl_model *load_split_model(sl_runtime *runtime) {
    sl_builder *builder = NULL;
    sl_model *model = NULL;
    assert_ok(sl_builder_create(runtime, &builder));
    assert_ok(sl_builder_add_input(builder, "x", SL_FLOAT32, 1, (int64_t[]){4}));
    add_node(builder, "Softmax", "x", "here", "cpu");
    add_node(builder, "Neg", "here", "there", "lag");
    assert_ok(sl_builder_add_output(builder, "there"));
    assert_ok(sl_builder_load(builder, NULL, &model));
    sl_builder_release(builder);
    return model;
}

static void one_trace_watches_many_runs_over_threads_and_streams(void **state) {
    (void)state;
    fixture self = open_trace(0, 0);
    lagging *device = lagging_add(self.runtime, (lagging_options){.streams = 1}, NULL);
    sl_model *model = load_split_model(self.runtime);
    sl_value *x = NULL;
    assert_ok(sl_value_create(SL_FLOAT32, 1, (int64_t[]){4}, &x));
    sl_submission submission = {
        .size = sizeof submission, .inputs = &(sl_input){"x", x}, .input_count = 1};
    sl_run_options options = {
        .size = sizeof options, .observers = self.observer, .observer_count = 1};
    for (int i = 0; i < 20; i++) {
        assert_ok(sl_model_submit(model, &submission, &options, NULL));
    }
    assert_ok(sl_runtime_stop(self.runtime, SL_STOP_DRAIN, NULL, NULL));

    const char *text = text_of(&self);
    assert_int_equal(count_of(text, "\"outcome\":\"succeeded\""), 20);
    assert_int_equal(count_of(text, "\"pid\":2,\"tid\":1,\"name\":\"Neg\""), 20);
    assert_int_equal(count_of(text, "\"name\":\"Softmax\""), 20);
    assert_int_equal(number_of(text, "\"name\":\"Softmax\"", "pid"), 1);
    assert_int_equal(number_of(text, "{\"name\":\"sluice-", "pid"), 1);
    assert_int_equal(number_of(text, "{\"name\":\"lag\"}", "pid"), 2);
    assert_int_equal(number_of(text, "{\"name\":\"stream 0\"}", "tid"), 1);
    assert_true(number_of(text, "\"ph\":\"C\",\"pid\":2", "bytes") > 0);
    sl_value_release(x);
    sl_model_release(model);
    close_trace(&self);
    assert_int_equal(lagging_destroy(device), 0);
}

static void chains_that_overlap_on_a_stream_are_shown_one_after_the_other(void **state) {
    (void)state;
    fixture self = open_trace(0, 0);
    sl_observed steps[3];
    for (uint64_t i = 0; i < 3; i++) {
        const char *names[] = {"ahead", "behind", "beside"};
        steps[i] = (sl_observed){.step = i,
                                 .node = "",
                                 .type = names[i],
                                 .device = 1,
                                 .stream = i == 2,
                                 .asynchronous = true};
        start(&self, &steps[i]);
    }
    for (size_t i = 0; i < 3; i++) {
        end(&self, &steps[i]);
    }
    const char *text = text_of(&self);
    int64_t passed = number_of(text, "ahead", "ts") + number_of(text, "ahead", "dur");
    assert_int_equal(number_of(text, "behind", "ts"), passed);
    assert_true(number_of(text, "beside", "ts") < passed);
    close_trace(&self);
}

static void asynchronous_operators_are_pairs_with_ids_and_appear_once_ended(void **state) {
    (void)state;
    fixture self = open_trace(0, 0);
    sl_observed first = {.run = 1, .step = 7, .node = "", .type = "Fetch", .asynchronous = true};
    sl_observed second = first;
    second.run = 2;
    start(&self, &first);
    start(&self, &second);
    end(&self, &first);
    assert_int_equal(count_of(text_of(&self), "\"1.7\""), 2);
    assert_int_equal(count_of(self.text, "\"2.7\""), 0);
    end(&self, &second);
    assert_int_equal(count_of(text_of(&self), "\"ph\":\"b\""), 2);
    assert_int_equal(count_of(self.text, "\"ph\":\"e\""), 2);
    assert_int_equal(count_of(self.text, "\"ph\":\"X\""), 0);
    close_trace(&self);
}

static void names_are_copied_and_escaped(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"a\"b\\c%s", "\"a\\\"b\\\\c%s\""},
        {"\n\x1b\x7f", "\"\\u000a\\u001b\\u007f\""},
        {"é€😀", "\"é€😀\""},
        {"stray \xff\x80", "\"stray \\ufffd\\ufffd\""},
        {"cut \xe2\x82", "\"cut \\ufffd\\ufffd\""},
        {"overlong \xe0\x80\xaf", "\"overlong \\ufffd\\ufffd\\ufffd\""},
        {"surrogate \xed\xa0\x80", "\"surrogate \\ufffd\\ufffd\\ufffd\""},
        {"high \xf4\x90\x80\x80", "\"high \\ufffd\\ufffd\\ufffd\\ufffd\""},
    };
    fixture self = open_trace(0, 0);
    static char name[100000];
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        (void)snprintf(name, sizeof name, "%s", cases[i][0]);
        record_steps(&self, 1, name, 1);
        memset(name, '#', sizeof name - 1);
        assert_int_equal(count_of(text_of(&self), cases[i][1]), 1);
    }
    record_steps(&self, 1, name, 1);
    assert_int_equal(count_of(text_of(&self), "#"), 1000);
    close_trace(&self);
}

static void a_full_trace_counts_what_it_drops_and_stays_in_its_bounds(void **state) {
    (void)state;
    fixture self = open_trace(0, 0);
    sl_trace_release(self.trace);
    size_t before = memory_used(self.runtime);
    sl_trace_options options = {.size = sizeof options, .memory = 100000};
    assert_ok(sl_trace_create(self.runtime, &options, &self.trace));
    self.observer = sl_trace_observer(self.trace);
    record_steps(&self, 1, "node", 5000);
    assert_in_range(memory_used(self.runtime) - before, 80000, 100000);

    size_t kept = count_of(text_of(&self), "\"ph\":\"X\"");
    assert_in_range(kept, 500, 4999);
    assert_int_equal(number_of(self.text, "otherData", "dropped_events"), 5000 - kept);
    assert_int_equal(count_of(self.text, "the trace was full"), 1);
    sl_trace_release(self.trace);
    self.trace = NULL;
    assert_int_equal(memory_used(self.runtime), before);
    close_trace(&self);
}

static void under_a_limit_recording_takes_no_more_memory(void **state) {
    (void)state;
    fixture self = open_trace((size_t)8 << 20, 0);
    size_t before = memory_used(self.runtime);
    record_steps(&self, 1, "node", 5000);
    assert_int_equal(memory_used(self.runtime), before);
    assert_in_range(count_of(text_of(&self), "\"ph\":\"X\""), 1000, 4999);
    assert_int_equal(number_of(self.text, "\"ph\":\"C\"", "bytes"), before);

    sl_trace *large = NULL;
    sl_trace_options options = {.size = sizeof options, .memory = (size_t)8 << 20};
    assert_fails(sl_trace_create(self.runtime, &options, &large), SL_CODE_BUDGET, "the trace");
    close_trace(&self);
}

static void *record_on_a_named_thread(void *self) {
    pthread_setname_np(pthread_self(), "recorder");
    record_steps(self, (uint64_t)gettid(), "node", 1000);
    return NULL;
}

static void a_trace_can_be_read_while_threads_record(void **state) {
    (void)state;
    fixture self = open_trace(0, 0);
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, record_on_a_named_thread, &self), 0);
    }
    for (size_t i = 0; i < 3; i++) {
        sl_trace_format(self.trace, NULL, 0);
        pthread_join(threads[i], NULL);
    }
    assert_int_equal(count_of(text_of(&self), "\"ph\":\"X\""), 3000);
    assert_int_equal(count_of(self.text, "{\"name\":\"recorder\"}"), 3);
    close_trace(&self);
}

static void a_file_and_a_short_buffer_get_the_same_text(void **state) {
    (void)state;
    fixture self = open_trace(0, 0);
    record_steps(&self, 1, "node", 300);
    size_t length = strlen(text_of(&self));
    static char text[100000];
    assert_int_equal(sl_trace_format(self.trace, text, 20), length);
    assert_int_equal(strlen(text), 19);
    assert_memory_equal(text, self.text, 19);

    char path[] = "/tmp/sluice-trace-XXXXXX";
    int descriptor = mkstemp(path);
    assert_ok(sl_trace_write(self.trace, path));
    assert_int_equal(read(descriptor, text, sizeof text), length);
    assert_memory_equal(text, self.text, length);
    assert_int_equal(close(descriptor) | unlink(path), 0);
    assert_fails(sl_trace_write(self.trace, "/tmp"), SL_CODE_IO, "/tmp: cannot be written");
    close_trace(&self);
}

static void a_forked_child_reads_a_trace_but_adds_nothing(void **state) {
    (void)state;
    fixture self = open_trace(0, 0);
    record_steps(&self, 1, "node", 3);
    pid_t child = fork();
    if (child == 0) {
        static char text[4096];
        record_steps(&self, 2, "node", 2);
        sl_trace_format(self.trace, text, sizeof text);
        _exit((int)count_of(text, "\"ph\":\"X\""));
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), 3);
    close_trace(&self);
}

int main(void) {
    (void)setlocale(LC_ALL, ""); /* none of this may depend on it */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_trace_watches_many_runs_over_threads_and_streams),
        cmocka_unit_test(chains_that_overlap_on_a_stream_are_shown_one_after_the_other),
        cmocka_unit_test(asynchronous_operators_are_pairs_with_ids_and_appear_once_ended),
        cmocka_unit_test(names_are_copied_and_escaped),
        cmocka_unit_test(a_full_trace_counts_what_it_drops_and_stays_in_its_bounds),
        cmocka_unit_test(under_a_limit_recording_takes_no_more_memory),
        cmocka_unit_test(a_trace_can_be_read_while_threads_record),
        cmocka_unit_test(a_file_and_a_short_buffer_get_the_same_text),
        cmocka_unit_test(a_forked_child_reads_a_trace_but_adds_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
