/* What a forked child keeps, and what stays with the parent. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/runtime.h"
#include "support/check.h"
#include "support/lagging.h"
#include "support/process.h"
#include "support/stage.h"

static stage the;

/* The child ends with a teardown, as at its exit. */
static pid_t fork_to(void (*in_child)(void *), void *argument) {
    pid_t child = fork();
    if (child == 0) {
        limit_child_life();
        if (!UNDER_THREAD_SANITIZER) { /* which cannot start threads after such a fork */
            in_child(argument);
            sl_teardown();
            REQUIRE(count_threads("sluice") == 0);
        }
        _exit(0);
    }
    return child;
}

/* A sanitizer's allocator is not ready for a fork, so no other thread may be inside it. */
static void check_child(void (*in_child)(void *), void *argument) {
    await_threads_asleep("sluice");
    assert_int_equal(await_child(fork_to(in_child, argument)), 0);
}

static void run_both_ways(void *unused) {
    (void)unused;
    answer reply = ANSWER_INITIALIZER;
    REQUIRE(stage_computes_product(&the, the.models[STAGE_PRODUCT]));
    REQUIRE(!stage_submit(&the, the.models[STAGE_PRODUCT], STAGE_PLAIN, &reply, NULL));
    REQUIRE(answer_await(&reply) == SL_CODE_OK);
}

static void run_on_the_parents_weights(void *parents_stats) {
    const sl_stats *parents = parents_stats;
    REQUIRE(count_threads("sluice") == 0);
    run_both_ways(NULL);
    REQUIRE(count_threads("sluice-pool") > 0);
    sl_stats stats = stage_stats(&the);
    REQUIRE(stats.weights_resident >= STAGE_WEIGHT_BYTES);
    REQUIRE(stats.bytes_read == parents->bytes_read && stats.plans == parents->plans);
    await_threads_asleep("sluice");
    REQUIRE(await_child(fork_to(run_both_ways, NULL)) == 0); /* as a daemon does */
    stage_close(&the);
    REQUIRE(count_threads("sluice") == 0);
}

static void a_child_runs_a_loaded_model_on_its_own_threads_with_the_packed_weights(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){0});
    run_both_ways(NULL);
    sl_stats stats = stage_stats(&the);
    check_child(run_on_the_parents_weights, &stats);
    run_both_ways(NULL);
    stage_close(&the);
}

typedef struct pending {
    sl_run *runs[2]; /* one active, one waiting */
    answer replies[3];
    size_t used_before;
} pending;

static void find_the_work_failed(void *context) {
    pending *work = context;
    REQUIRE(stage_stats(&the).memory_used == work->used_before);
    for (size_t i = 0; i < 2; i++) {
        sl_status status = sl_run_wait(work->runs[i], -1);
        REQUIRE(strstr(sl_status_message(status), "pending at a fork"));
        REQUIRE(code_of(status) == SL_CODE_STATE && !sl_run_cancel(work->runs[i]));
        sl_run_release(work->runs[i]);
    }
    run_both_ways(NULL); /* the cap is not taken by the parent's runs */
    stage_close(&the);
    for (size_t i = 0; i < 3; i++) {
        REQUIRE(latch_count(&work->replies[i].calls) == 0);
    }
}

static void pending_work_fails_in_the_child_and_completes_in_the_parent(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){.max_active = 1});
    sl_model *model = the.models[STAGE_BLOCK];
    latch_raise(&the.gate);
    assert_ok(stage_run(&the, model, STAGE_PLAIN)); /* makes the plan, which the child keeps */
    latch_init(&the.gate);
    pending work = {.replies = {ANSWER_INITIALIZER, ANSWER_INITIALIZER, ANSWER_INITIALIZER},
                    .used_before = stage_stats(&the).memory_used};
    for (size_t i = 0; i < 2; i++) {
        assert_ok(stage_submit(&the, model, STAGE_PLAIN, &work.replies[i], &work.runs[i]));
    }
    assert_ok(sl_model_evict(model, answer_record, &work.replies[2]));
    latch_await(&the.entered, 2);
    check_child(find_the_work_failed, &work);
    latch_raise(&the.gate);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(answer_await(&work.replies[i]), SL_CODE_OK);
    }
    sl_run_release(work.runs[0]);
    sl_run_release(work.runs[1]);
    stage_close(&the);
}

static bool decline_at_the_gate(void *context, const char *domain, const char *name, int opset) {
    (void)context, (void)domain, (void)name, (void)opset;
    latch_raise(&the.entered);
    latch_await(&the.gate, 1);
    return false;
}

typedef struct on_device {
    sl_model *loading;
    sl_buffer *host, *own;
} on_device;

static void find_the_device_lost(void *context) {
    on_device *work = context;
    sl_status status = stage_run(&the, work->loading, STAGE_PLAIN);
    REQUIRE(strstr(sl_status_message(status), "being loaded at a fork"));
    sl_status_release(status);
    status = sl_buffer_copy(work->own, work->host, 0);
    REQUIRE(strstr(sl_status_message(status), "inherited over a fork"));
    sl_status_release(status);
    run_both_ways(NULL);
    sl_buffer_release(work->host);
    sl_buffer_release(work->own);
    sl_model_release(work->loading);
    stage_close(&the);
}

static void a_device_and_a_load_in_progress_stay_with_the_parent(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){0});
    lagging *device = lagging_create((lagging_options){0});
    sl_device_interface interface = lagging_interface(device);
    interface.supports = decline_at_the_gate;
    assert_ok(sl_runtime_add_device(the.runtime, &interface, NULL));
    on_device work;
    assert_ok(sl_buffer_allocate(the.runtime, 0, 64, &work.host));
    assert_ok(sl_buffer_allocate(the.runtime, 1, 64, &work.own));
    lagging_hold(device, 0);
    assert_ok(sl_buffer_copy(work.own, work.host, 0));
    temporary file = stage_file(STAGE_PRODUCT);
    sl_model_options options = {.size = sizeof options, .device = "lag"};
    assert_ok(sl_runtime_load(the.runtime, &(sl_model_source){.path = file.path}, 1, &options, NULL,
                              NULL, &work.loading));
    latch_await(&the.entered, 1);
    await_threads_asleep("lag");
    check_child(find_the_device_lost, &work);

    latch_raise(&the.gate);
    lagging_let_go(device, 0);
    assert_true(stage_computes_product(&the, work.loading));
    sl_buffer_release(work.host);
    sl_buffer_release(work.own);
    sl_model_release(work.loading);
    stage_close(&the);
    assert_int_equal(lagging_destroy(device), 0);
    assert_int_equal(remove(file.path), 0);
}

static void *hold_the_locks_that_a_fork_does_not_take(void *unused) {
    sl_runtime *runtime = the.runtime;
    sl_device *cpu = &runtime->cpu.place.device;
    sl_mutex *locks[] = {&runtime->pool.lock,     &runtime->callbacks.lock,
                         &runtime->releaser.lock, &runtime->releaser.worker.lock,
                         &cpu->worker.lock,       &cpu->lock};
    for (size_t i = 0; i < SL_COUNT_OF(locks); i++) {
        sl_lock(locks[i]);
    }
    latch_raise(&the.entered);
    latch_await(&the.gate, 1);
    for (size_t i = SL_COUNT_OF(locks); i-- > 0;) {
        sl_unlock(locks[i]);
    }
    return unused;
}

static void a_child_waits_for_no_lock_that_another_thread_held(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){0});
    run_both_ways(NULL);
    sl_thread holder;
    assert_ok(
        sl_thread_start(&holder, "sluice-holder", hold_the_locks_that_a_fork_does_not_take, NULL));
    latch_await(&the.entered, 1);
    check_child(run_both_ways, NULL);
    latch_raise(&the.gate);
    sl_thread_join(holder);
    stage_close(&the);
}

static temporary product;

static void load_and_run(void) {
    sl_model *model = NULL;
    REQUIRE(!sl_runtime_load(the.runtime, &(sl_model_source){.path = product.path}, 1, NULL, NULL,
                             NULL, &model));
    REQUIRE(stage_computes_product(&the, model));
    REQUIRE(!sl_model_evict(model, NULL, NULL));
    sl_model_release(model);
}

static void run_and_trim(void) {
    run_both_ways(NULL);
    sl_model_trim(the.models[STAGE_PRODUCT]);
}

static void use_the_registry(void) {
    sl_resource resource = 0;
    sl_runtime *runtime = NULL;
    sl_buffer *buffer = NULL;
    REQUIRE(!sl_resource_register(SL_SCOPE_THREAD, free, NULL, &resource));
    REQUIRE(!sl_runtime_create(NULL, &runtime) && !sl_buffer_allocate(runtime, 0, 1, &buffer));
    sl_runtime_release(runtime);
    sl_buffer_release(buffer);
    sl_resource_release(resource);
}

static void (*chores[])(void) = {load_and_run, run_and_trim, use_the_registry};
static atomic_bool enough;

static void *hammer(void *chore) {
    while (!enough) {
        (*(void (**)(void))chore)();
    }
    return NULL;
}

static void do_every_chore(void *unused) {
    (void)unused;
    for (size_t i = 0; i < SL_COUNT_OF(chores); i++) {
        chores[i]();
    }
}

static void forks_are_safe_while_other_threads_load_run_and_register(void **state) {
    (void)state;
    if (UNDER_SANITIZER) {
        skip(); /* see check_child */
    }
    if (UNDER_EMULATOR) {
        skip(); /* a child of qemu inherits qemu's own locks as the other threads held them */
    }
    stage_open(&the, (sl_runtime_options){0});
    product = stage_file(STAGE_PRODUCT);
    sl_thread threads[SL_COUNT_OF(chores)];
    for (size_t i = 0; i < SL_COUNT_OF(chores); i++) {
        assert_ok(sl_thread_start(&threads[i], "hammer", hammer, (void *)&chores[i]));
    }
    int failures = 0;
    for (int round = 0; round < 100 && !failures; round++) {
        failures += await_child(fork_to(do_every_chore, NULL)) != 0;
    }
    enough = true;
    for (size_t i = 0; i < SL_COUNT_OF(chores); i++) {
        sl_thread_join(threads[i]);
    }
    stage_close(&the);
    assert_int_equal(remove(product.path), 0);
    assert_int_equal(failures, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_runs_a_loaded_model_on_its_own_threads_with_the_packed_weights),
        cmocka_unit_test(pending_work_fails_in_the_child_and_completes_in_the_parent),
        cmocka_unit_test(a_device_and_a_load_in_progress_stay_with_the_parent),
        cmocka_unit_test(a_child_waits_for_no_lock_that_another_thread_held),
        cmocka_unit_test(forks_are_safe_while_other_threads_load_run_and_register),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
