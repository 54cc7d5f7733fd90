/* The lifetime registry: order, threads, leaks and fork. */
#include <string.h>
#include <unistd.h>

#include "base/lifetime.h"
#include "support/check.h"
#include "support/latch.h"
#include "support/process.h"

static char ended[16]; /* unguarded: the registry must order those who write it */
static latch registered, may_exit, destroying, may_finish;

static int reset(void **state) {
    (void)state;
    memset(ended, 0, sizeof ended);
    latch_init(&registered);
    latch_init(&may_exit);
    latch_init(&destroying);
    latch_init(&may_finish);
    return 0;
}

static void note(void *letter) {
    ended[strlen(ended)] = *(const char *)letter;
}

static void note_slowly(void *letter) {
    latch_raise(&destroying);
    latch_await(&may_finish, 1);
    note(letter);
}

static sl_resource add(sl_scope scope, void (*destroy)(void *), void *context) {
    sl_resource resource = 0;
    REQUIRE(sl_resource_register(scope, destroy, context, &resource) == SL_OK);
    return resource;
}

static pthread_t start(const char *name, void *(*main)(void *), void *argument) {
    pthread_t thread;
    assert_ok(sl_thread_start(&thread, name, main, argument));
    return thread;
}

static void resources_end_in_reverse_and_threads_before_globals(void **state) {
    (void)state;
    add(SL_SCOPE_GLOBAL, note, "A");
    add(SL_SCOPE_THREAD, note, "a");
    add(SL_SCOPE_GLOBAL, note, "B");
    add(SL_SCOPE_THREAD, note, "b");
    add(SL_SCOPE_GLOBAL, note, "C");
    assert_fails(sl_resource_register(SL_SCOPE_GLOBAL, NULL, NULL, NULL), SL_CODE_ARGUMENT, "");
    sl_teardown();
    sl_teardown();
    assert_string_equal(ended, "baCBA");
}

static void a_released_resource_ends_once_and_a_leaked_one_never(void **state) {
    (void)state;
    sl_resource released = add(SL_SCOPE_GLOBAL, note, "R");
    sl_resource leaked = add(SL_SCOPE_THREAD, note, "L");
    sl_resource_release(released);
    sl_resource_leak(leaked);
    add(SL_SCOPE_GLOBAL, note, "K");
    sl_resource_release(released);
    sl_resource_release(leaked);
    sl_resource_release(0);
    assert_string_equal(ended, "R");
    sl_teardown();
    assert_string_equal(ended, "RK");
}

static void use_the_registry(void *own) {
    sl_resource_release(*(sl_resource *)own);
    add(SL_SCOPE_GLOBAL, note, "N");
    sl_teardown();
    note("U");
}

static void a_destroy_function_may_use_the_registry(void **state) {
    (void)state;
    sl_resource own = 0;
    add(SL_SCOPE_GLOBAL, note, "A");
    own = add(SL_SCOPE_GLOBAL, use_the_registry, &own);
    sl_teardown();
    assert_string_equal(ended, "NAU");
}

static void *own_two(void *unused) {
    add(SL_SCOPE_THREAD, note, "a");
    add(SL_SCOPE_GLOBAL, note, "G");
    add(SL_SCOPE_THREAD, note_slowly, "b");
    latch_raise(&registered);
    latch_await(&may_exit, 1);
    return unused;
}

static void *tear_down(void *unused) {
    sl_teardown();
    return unused;
}

static void a_thread_ends_its_own_resources_at_its_exit(void **state) {
    (void)state;
    add(SL_SCOPE_THREAD, note, "m");
    latch_raise(&may_exit);
    latch_raise(&may_finish);
    sl_thread_join(start("owner", own_two, NULL));
    assert_string_equal(ended, "ba");
    sl_teardown();
    assert_string_equal(ended, "bamG");
}

/* One of the two is held inside the newest resource's `destroy`; the other must not pass it. */
static void check_overlap(bool exit_first) {
    pthread_t owner = start("race-owner", own_two, NULL);
    latch_await(&registered, 1);
    if (exit_first) {
        latch_raise(&may_exit);
        latch_await(&destroying, 1);
    }
    pthread_t other = start("race-teardown", tear_down, NULL);
    latch_await(&destroying, 1);
    latch_raise(&may_exit);
    await_threads_asleep("race");
    assert_int_equal(count_threads("race"), 2);
    latch_raise(&may_finish);
    sl_thread_join(owner);
    sl_thread_join(other);
    assert_string_equal(ended, "baG");
}

static void teardown_waits_for_a_thread_that_is_exiting(void **state) {
    (void)state;
    check_overlap(true);
}

static void an_exiting_thread_waits_for_a_teardown_that_has_its_resource(void **state) {
    (void)state;
    check_overlap(false);
}

enum {
    RACERS = 4,
    EACH = 10
};

typedef struct racer {
    pthread_t thread;
    int left; /* unguarded, as `ended` is */
} racer;

static void count_down(void *context) {
    ((racer *)context)->left--;
}

static void *register_and_exit(void *context) {
    for (int i = 0; i < EACH; i++) {
        add(SL_SCOPE_THREAD, count_down, context);
    }
    latch_raise(&registered);
    latch_await(&may_exit, 1);
    return NULL;
}

static void check_all_ended(void *context) {
    for (size_t i = 0; i < RACERS; i++) {
        REQUIRE(((racer *)context)[i].left == 0);
    }
}

static void threads_that_race_with_teardown_end_each_resource_once(void **state) {
    for (int round = 0; round < 100; round++) {
        reset(state);
        racer racers[RACERS];
        for (size_t i = 0; i < RACERS; i++) {
            racers[i].left = EACH;
            racers[i].thread = start("racer", register_and_exit, &racers[i]);
        }
        add(SL_SCOPE_GLOBAL, check_all_ended, racers);
        latch_await(&registered, RACERS);
        latch_raise(&may_exit);
        sl_teardown();
        for (size_t i = 0; i < RACERS; i++) {
            sl_thread_join(racers[i].thread);
        }
        check_all_ended(racers);
    }
}

static void fork_here(void *child) {
    *(pid_t *)child = fork();
}

static void a_forked_child_inherits_none_even_from_inside_a_destroy(void **state) {
    (void)state;
    pid_t child = -1;
    add(SL_SCOPE_GLOBAL, note, "P");
    add(SL_SCOPE_THREAD, note, "p");
    sl_resource_release(add(SL_SCOPE_GLOBAL, fork_here, &child));
    if (child == 0) {
        limit_child_life();
        add(SL_SCOPE_THREAD, note, "c");
        sl_teardown();
        _exit(strcmp(ended, "c") != 0);
    }
    assert_int_equal(await_child(child), 0);
    sl_teardown();
    assert_string_equal(ended, "pP");
}

#define FRESH(test) cmocka_unit_test_setup(test, reset)

int main(void) {
    const struct CMUnitTest tests[] = {
        FRESH(resources_end_in_reverse_and_threads_before_globals),
        FRESH(a_released_resource_ends_once_and_a_leaked_one_never),
        FRESH(a_destroy_function_may_use_the_registry),
        FRESH(a_thread_ends_its_own_resources_at_its_exit),
        FRESH(teardown_waits_for_a_thread_that_is_exiting),
        FRESH(an_exiting_thread_waits_for_a_teardown_that_has_its_resource),
        FRESH(threads_that_race_with_teardown_end_each_resource_once),
        FRESH(a_forked_child_inherits_none_even_from_inside_a_destroy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
