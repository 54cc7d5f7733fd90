/* Queues runs with priorities, cancels one, evicts the model and stops, all without waiting.
 *
 *     cc device_queue.c $(pkg-config --cflags --libs sluice) -o device_queue && ./device_queue
 */
#include <inttypes.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

#include <sluice/sluice.h>

static sem_t started, may_go;

static void check(sl_status status) {
    if (status) {
        (void)fprintf(stderr, "%s\n", sl_status_message(status));
        exit(1);
    }
}

/* Keeps the first run active until the others are queued. A real observer should not block. */
static void hold_up(void *context, uint64_t run) {
    (void)context, (void)run;
    sem_post(&started);
    sem_wait(&may_go);
}

/* Callbacks come one at a time, on the Runtime's callback thread. */
static void run_ended(void *label, sl_run *run, sl_status status) {
    printf("run %" PRIu64 " (%s): %s\n", sl_run_id(run), (const char *)label,
           status ? sl_status_message(status) : "done");
}

static void request_ended(void *label, sl_status status) {
    printf("%s: %s\n", (const char *)label, status ? sl_status_message(status) : "done");
}

/* y = Relu(x). A file would come through sl_runtime_load, with runs queued straight after it. */
static sl_model *make_model(sl_runtime *runtime) {
    sl_builder *builder = NULL;
    sl_model *model = NULL;
    check(sl_builder_create(runtime, &builder));
    check(sl_builder_add_input(builder, "x", SL_FLOAT32, 1, (int64_t[]){4}));
    check(sl_builder_add_node(builder, &(sl_node_spec){.size = sizeof(sl_node_spec),
                                                       .type = "Relu",
                                                       .inputs = (const char *[]){"x"},
                                                       .input_count = 1,
                                                       .outputs = (const char *[]){"y"},
                                                       .output_count = 1}));
    check(sl_builder_add_output(builder, "y"));
    check(sl_builder_load(builder, NULL, &model));
    sl_builder_release(builder);
    return model;
}

static void submit(sl_model *model, const sl_value *x, sl_run_options options, char *label,
                   sl_run **run) {
    options.size = sizeof options;
    sl_submission submission = {.size = sizeof submission,
                                .inputs = &(sl_input){"x", x},
                                .input_count = 1,
                                .callback = run_ended,
                                .context = label};
    check(sl_model_submit(model, &submission, &options, run));
}

int main(void) {
    sl_runtime_options options = {.size = sizeof options, .max_active = 1, .ageing = 60};
    sl_runtime *runtime = NULL;
    sl_value *x = NULL;
    sem_init(&started, 0, 0);
    sem_init(&may_go, 0, 0);
    check(sl_runtime_create(&options, &runtime));
    check(sl_value_create(SL_FLOAT32, 1, (int64_t[]){4}, &x));
    sl_model *model = make_model(runtime);

    sl_observer slow = {.size = sizeof slow, .run_start = hold_up};
    submit(model, x, (sl_run_options){.observers = &slow, .observer_count = 1}, "first", NULL);
    sem_wait(&started);

    sl_run *unwanted = NULL;
    submit(model, x, (sl_run_options){.priority = 5}, "background", NULL);
    submit(model, x, (sl_run_options){.priority = -5}, "urgent", NULL);
    submit(model, x, (sl_run_options){0}, "unwanted", &unwanted);
    sl_run_cancel(unwanted);
    sl_run_release(unwanted);

    /* The evict waits for the runs before it, and the stop for everything. */
    check(sl_model_evict(model, request_ended, "evict"));
    check(sl_runtime_stop(runtime, SL_STOP_DRAIN, request_ended, "stop"));
    sem_post(&may_go);

    sl_model_release(model);
    sl_runtime_release(runtime); /* the last handle: waits for the callbacks */
    sl_value_release(x);         /* borrowed until the runs had ended */
    return 0;
}
