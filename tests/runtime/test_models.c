/* Queued loads and evicts, names, shared weights, and what models cost a Runtime. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "support/check.h"
#include "support/lagging.h"
#include "support/process.h"
#include "support/stage.h"

static stage the;
static temporary product;
static lagging *slow;
static char asked_on[16];
static const sl_model_options on_slow = {.size = sizeof on_slow, .device = "slow"};

static int open_stage(void **state) {
    (void)state;
    stage_open(&the, (sl_runtime_options){0});
    product = stage_file(STAGE_PRODUCT);
    slow = NULL;
    return 0;
}

static int close_stage(void **state) {
    (void)state;
    stage_close(&the);
    return remove(product.path) || (slow && lagging_destroy(slow) > 0);
}

static bool decline_at_the_gate(void *context, const char *domain, const char *name, int opset) {
    (void)context, (void)domain, (void)name, (void)opset;
    pthread_getname_np(pthread_self(), asked_on, sizeof asked_on);
    latch_raise(&the.entered);
    latch_await(&the.gate, 1);
    return false;
}

/* A device that holds up every load until the gate is raised. */
static void add_slow_device(void) {
    slow = lagging_create((lagging_options){.name = "slow"});
    sl_device_interface interface = lagging_interface(slow);
    interface.supports = decline_at_the_gate;
    assert_ok(sl_runtime_add_device(the.runtime, &interface, NULL));
}

static sl_status load(const char *path, const char *name, sl_model **model) {
    sl_model_options options = {.size = sizeof options, .name = name};
    return sl_model_load(the.runtime, path, &options, model);
}

static void assert_unknown(const char *name) {
    sl_model *model = NULL;
    assert_fails(sl_runtime_find_model(the.runtime, name, &model), SL_CODE_ARGUMENT, "no model");
}

static void a_run_and_an_evict_may_be_queued_straight_after_the_load(void **state) {
    (void)state;
    add_slow_device();
    answer replies[3] = {ANSWER_INITIALIZER, ANSWER_INITIALIZER, ANSWER_INITIALIZER};
    sl_model *model = NULL;
    assert_ok(sl_runtime_load(the.runtime, &(sl_model_source){"m", product.path}, 1, &on_slow,
                              answer_record, &replies[0], &model));
    latch_await(&the.entered, 1);
    assert_string_equal(asked_on, "sluice-slow");
    assert_null(sl_model_describe(model));
    assert_ok(stage_submit(&the, model, STAGE_PLAIN, &replies[1], NULL));
    assert_ok(sl_model_evict(model, answer_record, &replies[2]));
    assert_true(stage_computes_product(&the, the.models[STAGE_PRODUCT])); /* in another queue */
    latch_raise(&the.gate);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(answer_await(&replies[i]), SL_CODE_OK);
        assert_int_equal(replies[i].order, replies[0].order + i);
    }
    assert_int_equal(sl_model_describe(model)->weight_bytes, STAGE_WEIGHT_BYTES);
    sl_model_release(model);
}

static void a_load_of_several_fails_as_a_whole_and_so_do_the_runs_behind_it(void **state) {
    (void)state;
    add_slow_device();
    size_t descriptors = count_descriptors();
    const sl_model_source sources[] = {{"good", product.path}, {"bad", "/nonexistent/m.onnx"}};
    answer loaded = ANSWER_INITIALIZER;
    answer ran = ANSWER_INITIALIZER;
    sl_model *models[2];
    assert_ok(sl_runtime_load(the.runtime, sources, 2, &on_slow, answer_record, &loaded, models));
    assert_ok(stage_submit(&the, models[0], STAGE_PLAIN, &ran, NULL));
    latch_raise(&the.gate);
    assert_int_equal(answer_await(&loaded), SL_CODE_IO);
    assert_int_equal(answer_await(&ran), SL_CODE_IO);
    assert_non_null(strstr(ran.message, sources[1].path));
    assert_int_equal(count_descriptors(), descriptors);
    for (size_t i = 0; i < 2; i++) {
        assert_fails(stage_run(&the, models[i], STAGE_PLAIN), SL_CODE_IO, sources[1].path);
        assert_unknown(sources[i].name);
        sl_model_release(models[i]);
    }
}

static void a_cancelling_stop_answers_the_loads_that_have_not_begun(void **state) {
    (void)state;
    add_slow_device();
    answer replies[3] = {ANSWER_INITIALIZER, ANSWER_INITIALIZER, ANSWER_INITIALIZER};
    sl_model *models[2];
    for (size_t i = 0; i < 2; i++) {
        assert_ok(sl_runtime_load(the.runtime, &(sl_model_source){.path = product.path}, 1,
                                  &on_slow, answer_record, &replies[i], &models[i]));
    }
    latch_await(&the.entered, 1);
    assert_ok(sl_runtime_stop(the.runtime, SL_STOP_CANCEL, answer_record, &replies[2]));
    latch_raise(&the.gate);
    assert_int_equal(answer_await(&replies[2]), SL_CODE_OK);
    assert_int_equal(latch_count(&replies[0].calls), 1);
    assert_int_equal(replies[1].code, SL_CODE_CANCELLED);
    sl_model_release(models[0]);
    sl_model_release(models[1]);
}

static void a_name_is_unique_and_lasts_until_evict_or_the_last_handle(void **state) {
    (void)state;
    sl_model *first = NULL;
    sl_model *found = NULL;
    sl_model *pair[2] = {0};
    answer refused = ANSWER_INITIALIZER;
    assert_ok(load(product.path, "a", &first));
    assert_fails(load(product.path, "a", &found), SL_CODE_ARGUMENT, "\"a\" is already loaded");
    for (size_t i = 0; i < 2; i++) {
        const sl_model_source sources[] = {{"b", product.path}, {i ? "a" : "b", product.path}};
        assert_fails(sl_runtime_load(the.runtime, sources, 2, NULL, answer_record, &refused, pair),
                     SL_CODE_ARGUMENT, "already loaded");
        assert_null(pair[0]);
        assert_unknown("b");
    }
    assert_ok(sl_runtime_find_model(the.runtime, "a", &found));
    assert_ptr_equal(found, first);
    sl_model_release(first);
    assert_true(stage_computes_product(&the, found));
    assert_ok(sl_model_evict(found, NULL, NULL));
    assert_unknown("a");
    assert_ok(load(product.path, "a", &first));
    sl_model_release(first);
    assert_unknown("a");
    sl_model_release(found);
    assert_ok(sl_runtime_stop(the.runtime, SL_STOP_DRAIN, NULL, NULL));
    assert_int_equal(latch_count(&refused.calls), 0);
}

static void an_evict_waits_for_earlier_runs_and_refuses_later_ones(void **state) {
    (void)state;
    sl_model *model = the.models[STAGE_PENDING];
    answer ran = ANSWER_INITIALIZER;
    answer evicted = ANSWER_INITIALIZER;
    assert_ok(stage_submit(&the, model, STAGE_PLAIN, &ran, NULL));
    assert_ok(sl_model_evict(model, answer_record, &evicted));
    assert_fails(stage_submit(&the, model, STAGE_PLAIN, NULL, NULL), SL_CODE_STATE, "closed");
    assert_fails(stage_run(&the, model, STAGE_PLAIN), SL_CODE_STATE, "closed");
    assert_fails(sl_model_evict(model, NULL, NULL), SL_CODE_STATE, "already");
    sl_model_release(model);
    the.models[STAGE_PENDING] = NULL;
    latch_await(&the.entered, 1);
    await_threads_asleep("sluice");
    assert_int_equal(latch_count(&evicted.calls), 0);
    stage_finish(&the);
    assert_int_equal(answer_await(&evicted), SL_CODE_OK);
    assert_int_equal(answer_await(&ran), SL_CODE_OK);
    assert_true(ran.order < evicted.order);
}

static void evict(sl_model *model) {
    answer evicted = ANSWER_INITIALIZER;
    assert_ok(sl_model_evict(model, answer_record, &evicted));
    assert_int_equal(answer_await(&evicted), SL_CODE_OK);
}

static void models_from_one_file_share_weights_until_none_can_run(void **state) {
    (void)state;
    char other_path[sizeof product.path + 8];
    (void)snprintf(other_path, sizeof other_path, "%s.link", product.path);
    assert_int_equal(symlink(product.path, other_path), 0);
    const sl_model_source sources[] = {{"a", product.path}, {"b", other_path}};
    sl_model *models[3];
    assert_ok(sl_runtime_load(the.runtime, sources, 2, NULL, NULL, NULL, models));
    assert_true(stage_computes_product(&the, models[0]));
    assert_ok(load(product.path, NULL, &models[2]));
    sl_stats one = stage_stats(&the);
    assert_in_range(one.weights_resident, STAGE_WEIGHT_BYTES, STAGE_WEIGHT_BYTES * 3 / 2);
    for (size_t i = 1; i < 3; i++) {
        evict(models[i - 1]);
        assert_true(stage_computes_product(&the, models[i]));
        assert_int_equal(stage_stats(&the).weights_resident, one.weights_resident);
        assert_int_equal(stage_stats(&the).bytes_read, one.bytes_read);
    }
    sl_model_release(models[2]);
    assert_int_equal(stage_stats(&the).weights_resident, 0);
    sl_model_release(models[1]);
    sl_model_release(models[0]);
    assert_int_equal(remove(other_path), 0);
}

static void trim_and_evict_give_memory_back(void **state) {
    (void)state;
    sl_model *model = the.models[STAGE_PRODUCT];
    for (int round = 0; round < 2; round++) {
        assert_true(stage_computes_product(&the, model));
        size_t used = stage_stats(&the).memory_used;
        round ? evict(model) : sl_model_trim(model);
        assert_int_equal(stage_stats(&the).weights_resident, 0);
        assert_true(stage_stats(&the).memory_used <= used - STAGE_WEIGHT_BYTES);
    }
}

static void memory_can_be_queried_with_and_without_a_limit(void **state) {
    (void)state;
    sl_memory_info info;
    assert_ok(sl_runtime_device_memory(the.runtime, 0, &info));
    assert_int_equal(info.total, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    assert_int_equal(stage_stats(&the).memory_available, SIZE_MAX);
    assert_fails(sl_runtime_device_memory(the.runtime, 1, &info), SL_CODE_ARGUMENT, "no device 1");
    stage_close(&the);
    stage_open(&the, (sl_runtime_options){.memory = 8 * SL_MIB, .reserved = 3 * SL_MIB});
    assert_ok(sl_runtime_device_memory(the.runtime, 0, &info));
    assert_int_equal(info.total, 8 * SL_MIB);
    assert_in_range(info.used - SL_MIB, 3 * SL_MIB, 4 * SL_MIB); /* less code */
    assert_int_equal(info.used + info.available, info.total);
    sl_stats stats = stage_stats(&the);
    assert_int_equal(stats.memory_available, info.available + stats.memory_kept);
}

static void an_idle_runtime_sleeps_and_more_models_add_no_threads(void **state) {
    (void)state;
    sl_model *models[40];
    for (size_t i = 0; i < SL_COUNT_OF(models); i++) {
        temporary file = stage_file(STAGE_PRODUCT);
        assert_ok(load(file.path, NULL, &models[i]));
        assert_ok(stage_submit(&the, models[i], (sl_run_options){.timeout = 3600}, NULL, NULL));
        assert_int_equal(remove(file.path), 0);
    }
    await_threads_asleep("sluice");
    assert_int_equal(stage_stats(&the).runs, SL_COUNT_OF(models));
    assert_in_range(count_threads("sluice"), 3, 4); /* work, callbacks, and two seats at most */
    uint64_t switches = count_switches("sluice");
    usleep(250000); /* not a wait for anything: the time in which nothing must happen */
    await_threads_asleep("sluice");
    assert_int_equal(count_switches("sluice"), switches);
    for (size_t i = 0; i < SL_COUNT_OF(models); i++) {
        sl_model_release(models[i]);
    }
}

static void load_run_and_close(bool queued) {
    sl_model *model = NULL;
    assert_ok(queued ? sl_runtime_load(the.runtime, &(sl_model_source){"m", product.path}, 1, NULL,
                                       NULL, NULL, &model)
                     : load(product.path, "m", &model));
    assert_ok(stage_submit(&the, model, STAGE_PLAIN, NULL, NULL));
    assert_true(stage_computes_product(&the, model));
    evict(model);
    sl_model_release(model);
}

static void a_thousand_cycles_leave_memory_descriptors_and_threads_flat(void **state) {
    (void)state;
    size_t used = stage_stats(&the).memory_used;
    size_t descriptors = count_descriptors();
    for (int cycle = 0; cycle < 1000; cycle++) {
        load_run_and_close(cycle % 2);
    }
    assert_ok(sl_runtime_stop(the.runtime, SL_STOP_DRAIN, NULL, NULL));
    assert_int_equal(stage_stats(&the).memory_used, used);
    assert_int_equal(count_descriptors(), descriptors);
    assert_in_range(count_threads("sluice"), 3, 4);
}

#define ON_STAGE(test) cmocka_unit_test_setup_teardown(test, open_stage, close_stage)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_STAGE(a_run_and_an_evict_may_be_queued_straight_after_the_load),
        ON_STAGE(a_load_of_several_fails_as_a_whole_and_so_do_the_runs_behind_it),
        ON_STAGE(a_cancelling_stop_answers_the_loads_that_have_not_begun),
        ON_STAGE(a_name_is_unique_and_lasts_until_evict_or_the_last_handle),
        ON_STAGE(an_evict_waits_for_earlier_runs_and_refuses_later_ones),
        ON_STAGE(models_from_one_file_share_weights_until_none_can_run),
        ON_STAGE(trim_and_evict_give_memory_back),
        ON_STAGE(memory_can_be_queried_with_and_without_a_limit),
        ON_STAGE(an_idle_runtime_sleeps_and_more_models_add_no_threads),
        ON_STAGE(a_thousand_cycles_leave_memory_descriptors_and_threads_flat),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
