/* Builds a graph with an asynchronous operator and a control edge, and watches it run on one
 * thread.
 *
 *     x -> Fetch -> fetched -> Add -> y        "doubled" is computed while Fetch is away, and
 *     x -> Add   -> doubled ---^               "negated" is held back until Fetch has ended
 *     x -> Neg   -> negated
 *
 *     cc scheduler.c $(pkg-config --cflags --libs sluice) -pthread -o scheduler
 */
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include <sluice/sluice.h>

static void check(sl_status status) {
    if (status) {
        (void)fprintf(stderr, "%s\n", sl_status_message(status));
        exit(1);
    }
}

/* Stands for a request to a disk or a server. The main thread answers it. */
typedef struct request {
    sem_t progress;
    void *const *addresses;
    sl_completion *completion;
} request;

static void start_fetch(void *context, const sl_operation *operation, void *const *addresses,
                        sl_completion *completion) {
    (void)operation;
    request *pending = context;
    pending->addresses = addresses;
    pending->completion = completion;
    sem_post(&pending->progress); /* and the worker is free again */
}

static void print_end(void *context, const sl_observed *step) {
    printf("ended: %s (%s)\n", step->node, step->type);
    sem_post(&((request *)context)->progress);
}

static void add_node(sl_builder *builder, const char *output, sl_node_spec node) {
    node.size = sizeof node;
    node.outputs = &output;
    node.output_count = 1;
    check(sl_builder_add_node(builder, &node));
}

static sl_model *build(sl_runtime *runtime) {
    const char *x[] = {"x", "x"};
    const char *parts[] = {"fetched", "doubled"};
    sl_builder *builder = NULL;
    check(sl_builder_create(runtime, &builder));
    check(sl_builder_add_input(builder, "x", SL_FLOAT32, 0, NULL));
    add_node(builder, "fetched",
             (sl_node_spec){.type = "Fetch", .domain = "example", .inputs = x, .input_count = 1});
    add_node(builder, "doubled", (sl_node_spec){.type = "Add", .inputs = x, .input_count = 2});
    add_node(builder, "negated",
             (sl_node_spec){
                 .type = "Neg", .inputs = x, .input_count = 1, .after = parts, .after_count = 1});
    add_node(builder, "y", (sl_node_spec){.type = "Add", .inputs = parts, .input_count = 2});
    check(sl_builder_add_output(builder, "y"));
    check(sl_builder_add_output(builder, "doubled"));
    check(sl_builder_add_output(builder, "negated"));
    sl_model *model = NULL;
    check(sl_builder_load(builder, NULL, &model));
    sl_builder_release(builder);
    return model;
}

int main(void) {
    request pending;
    sem_init(&pending.progress, 0, 0);
    sl_runtime *runtime = NULL;
    sl_runtime_options settings = {.size = sizeof settings, .threads = 1};
    check(sl_runtime_create(&settings, &runtime));
    sl_operator fetch = {.size = sizeof fetch,
                         .name = "Fetch",
                         .domain = "example",
                         .context = &pending,
                         .start = start_fetch};
    check(sl_runtime_add_operator(runtime, &fetch));
    sl_model *model = build(runtime);

    float x = 1;
    sl_value *value = NULL;
    check(sl_value_wrap(SL_FLOAT32, 0, NULL, NULL, &x, &value));
    sl_submission submission = {
        .size = sizeof submission, .inputs = &(sl_input){"x", value}, .input_count = 1};
    sl_observer observer = {
        .size = sizeof observer, .context = &pending, .operator_end = print_end};
    sl_run_options options = {.size = sizeof options, .observers = &observer, .observer_count = 1};
    sl_run *run = NULL;
    check(sl_model_submit(model, &submission, &options, &run));

    sem_wait(&pending.progress); /* Fetch has started, */
    sem_wait(&pending.progress); /* and "doubled" has ended */
    *(float *)pending.addresses[1] = 40 * *(const float *)pending.addresses[0];
    sl_completion_finish(pending.completion, SL_OK);

    check(sl_run_wait(run, -1));
    sl_value *y = sl_run_take_output(run, 0);
    float result = *(const float *)sl_value_data(y);
    printf("y = %g\n", result);

    sl_value_release(y);
    sl_value_release(value);
    sl_run_release(run);
    sl_model_release(model);
    sl_runtime_release(runtime);
    sem_destroy(&pending.progress);
    return result == 42 ? 0 : 1;
}
