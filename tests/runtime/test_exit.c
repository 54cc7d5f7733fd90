/* Exit and unloading. Each scene plays in a new process, and prints what ended, in order. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "support/check.h"
#include "support/process.h"
#include "support/stage.h"

static stage the;

static void say(void *text) {
    REQUIRE(write(STDOUT_FILENO, text, strlen(text)) > 0);
}

static void say_whether_threads_ended(void *unused) {
    (void)unused;
    say(count_threads("sluice") ? "threads left" : "threads ended");
}

/* The resource is older than the Runtime, so it ends after it. */
static void open_stage(void) {
    REQUIRE(!sl_resource_register(SL_SCOPE_GLOBAL, say_whether_threads_ended, NULL, NULL));
    stage_open(&the, (sl_runtime_options){.max_active = 1});
}

static void submit(stage_kind kind, sl_run_callback *callback) {
    sl_submission submission = {.size = sizeof submission,
                                .inputs = &(sl_input){"x", the.x},
                                .input_count = 1,
                                .callback = callback};
    REQUIRE(!sl_model_submit(the.models[kind], &submission, NULL, NULL));
}

static void say_how_it_ended(void *context, sl_run *run, sl_status status) {
    (void)context, (void)run;
    say(sl_status_code(status) == SL_CODE_CANCELLED ? "cancelled, " : "other, ");
    latch_raise(&the.gate);
}

static void leave_handles(void) {
    static sl_run *run;
    static sl_buffer *buffer;
    open_stage();
    REQUIRE(!sl_resource_register(SL_SCOPE_THREAD, say, "thread's, ", NULL));
    REQUIRE(!sl_buffer_allocate(the.runtime, 0, 64, &buffer));
    REQUIRE(!stage_submit(&the, the.models[STAGE_PRODUCT], STAGE_PLAIN, NULL, &run));
    REQUIRE(!sl_run_wait(run, -1));
}

/* The first run's operator returns once the second has been cancelled. */
static void leave_work(void) {
    open_stage();
    submit(STAGE_BLOCK, say_how_it_ended);
    submit(STAGE_PRODUCT, say_how_it_ended);
    latch_await(&the.entered, 1);
}

static void leave_stuck_work(void) {
    open_stage();
    submit(STAGE_PENDING, say_how_it_ended);
    submit(STAGE_PRODUCT, say_how_it_ended);
    latch_await(&the.entered, 1);
}

static void *keep_running(void *unused) {
    for (;;) {
        sl_status_release(stage_run(&the, the.models[STAGE_PRODUCT], STAGE_PLAIN));
        latch_raise(&the.entered);
    }
    return unused;
}

static void leave_a_caller(void) {
    open_stage();
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, keep_running, NULL) == 0);
    latch_await(&the.entered, 10);
}

static void call_exit(void *context, sl_run *run, sl_status status) {
    (void)context, (void)run, (void)status;
    exit(0);
}

static void exit_in_a_callback(void) {
    open_stage();
    submit(STAGE_PRODUCT, call_exit);
    latch_await(&the.gate, 1);
}

static void *library;

static void *look_up(const char *name) {
    void *function = dlsym(library, name);
    REQUIRE(function);
    return function;
}

/* The function of that name in the opened library, not the one linked into this program. */
#define OPENED(name) ((__typeof__(&(name)))look_up(#name))

static void *own_a_resource_and_outlive_the_library(void *unused) {
    REQUIRE(!OPENED(sl_resource_register)(SL_SCOPE_THREAD, say, "t", NULL));
    latch_raise(&the.entered);
    latch_await(&the.gate, 1);
    return unused;
}

/* `model` is the last handle, or NULL. */
static void say_called_and_release(void *model, sl_run *run, sl_status status) {
    (void)run, (void)status;
    latch_await(&the.entered, 2);
    say("c");
    OPENED(sl_model_release)(model);
    latch_raise(&the.entered);
}

/* Ends with a live handle, or with a Runtime that is ending itself on its own thread. */
static void use_opened_library(const char *path, sl_model **kept) {
    sl_runtime *runtime = NULL;
    sl_model *model = NULL;
    REQUIRE(!OPENED(sl_runtime_create)(NULL, &runtime));
    REQUIRE(!OPENED(sl_model_load)(runtime, path, NULL, &model));
    OPENED(sl_runtime_release)(runtime);
    sl_submission submission = {.size = sizeof submission,
                                .inputs = &(sl_input){"x", the.x},
                                .input_count = 1,
                                .callback = say_called_and_release,
                                .context = kept ? NULL : model};
    REQUIRE(!OPENED(sl_model_submit)(model, &submission, NULL, NULL));
    if (kept) {
        *kept = model;
    }
    latch_raise(&the.entered);
    latch_await(&the.entered, 3);
}

static void open_and_close_the_library(void) {
    static sl_model *kept[4];
    temporary file = stage_file(STAGE_PRODUCT);
    REQUIRE(!sl_value_create(SL_FLOAT32, 2, (int64_t[]){1, STAGE_WIDTH}, &the.x));
    for (size_t round = 0; round < 2 * SL_COUNT_OF(kept); round++) {
        library = dlopen(SHARED_LIBRARY, RTLD_NOW);
        latch_init(&the.entered);
        latch_init(&the.gate);
        pthread_t owner;
        REQUIRE(library);
        REQUIRE(!pthread_create(&owner, NULL, own_a_resource_and_outlive_the_library, NULL));
        latch_await(&the.entered, 1);
        use_opened_library(file.path, round % 2 ? &kept[round / 2] : NULL);
        REQUIRE(dlclose(library) == 0 && !dlopen(SHARED_LIBRARY, RTLD_NOW | RTLD_NOLOAD));
        REQUIRE(count_threads("sluice") == 0);
        latch_raise(&the.gate);
        pthread_join(owner, NULL);
    }
    REQUIRE(remove(file.path) == 0);
}

static void create_runtimes_again(void) {
    size_t descriptors = count_descriptors();
    for (int round = 0; round < 50; round++) {
        stage_open(&the, (sl_runtime_options){0});
        submit(STAGE_HOOK, NULL);
        REQUIRE(stage_computes_product(&the, the.models[STAGE_PRODUCT]));
        if (round % 2) {
            sl_teardown();
        }
        stage_close(&the);
        REQUIRE(count_threads("sluice") == 0 && count_descriptors() == descriptors);
    }
}

typedef struct scene {
    const char *name;
    void (*play)(void);
    const char *output;
} scene;

static scene scenes[] = {
    {"exit_with_live_handles_ends_the_threads", leave_handles, "thread's, threads ended"},
    {"exit_cancels_and_answers_work_in_flight", leave_work, "cancelled, cancelled, threads ended"},
    {"exit_gives_up_on_an_operator_that_never_ends", leave_stuck_work, "cancelled, threads left"},
    {"exit_is_safe_while_another_thread_runs_models", leave_a_caller, "threads ended"},
    {"exit_in_a_callback_does_not_wait_for_itself", exit_in_a_callback, "threads left"},
    {"dlclose_leaves_no_thread_and_no_hook", open_and_close_the_library, "ctctctctctctctct"},
    {"runtimes_can_be_made_again_also_after_teardown", create_runtimes_again, ""},
};

static void check_scene(void **state) {
    const scene *self = *state;
    char output[200];
    assert_int_equal(run_self(self->name, output, sizeof output), 0);
    assert_string_equal(output, self->output);
}

int main(int count, char **arguments) {
    struct CMUnitTest tests[SL_COUNT_OF(scenes)];
    for (size_t i = 0; i < SL_COUNT_OF(scenes); i++) {
        if (count == 2 && strcmp(arguments[1], scenes[i].name) == 0) {
            limit_child_life();
            scenes[i].play();
            return 0;
        }
        tests[i] = (struct CMUnitTest){
            .name = scenes[i].name, .test_func = check_scene, .initial_state = &scenes[i]};
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
