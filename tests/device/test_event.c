/* Events: their states, and the tasks that wait for them. */
#include "base/numbers.h"
#include "device/event.h"
#include "support/check.h"
#include "support/latch.h"

typedef struct waiter {
    sl_task task;
    sl_event *event;
    int runs;
    sl_event_state seen;
} waiter;

static void wake(sl_task *task, unsigned seat) {
    (void)seat;
    waiter *self = SL_CONTAINER_OF(task, waiter, task);
    self->runs++;
    self->seen = sl_event_query(self->event);
    task->next = NULL; /* a task that runs may join another queue at once */
}

static void states_go_from_initial_through_scheduled_to_an_end(void **state) {
    (void)state;
    for (int succeeded = 0; succeeded < 2; succeeded++) {
        sl_event event;
        sl_event_init(&event);
        assert_int_equal(sl_event_query(&event), SL_EVENT_INITIAL);
        sl_event_schedule(&event);
        assert_int_equal(sl_event_query(&event), SL_EVENT_SCHEDULED);
        sl_event_complete(&event, succeeded);
        assert_int_equal(sl_event_query(&event), succeeded ? SL_EVENT_SUCCEEDED : SL_EVENT_FAILED);
    }
}

static void waiters_run_once_at_the_end_and_see_it(void **state) {
    (void)state;
    sl_event event;
    sl_event_init(&event);
    waiter early = {.task.run = wake, .event = &event};
    waiter late = early;
    assert_true(sl_event_await(&event, &early.task));
    assert_int_equal(sl_event_query(&event), SL_EVENT_INITIAL);
    sl_event_schedule(&event);
    assert_true(sl_event_await(&event, &late.task));
    assert_int_equal(sl_event_query(&event), SL_EVENT_SCHEDULED);
    assert_int_equal(early.runs + late.runs, 0);

    sl_event_complete(&event, false);
    assert_int_equal(early.runs, 1);
    assert_int_equal(late.runs, 1);
    assert_int_equal(early.seen, SL_EVENT_FAILED);
}

static void an_event_that_has_ended_takes_no_waiter(void **state) {
    (void)state;
    sl_event event;
    sl_event_init(&event);
    sl_event_complete(&event, true);
    waiter late = {.task.run = wake, .event = &event};
    assert_false(sl_event_await(&event, &late.task));
    assert_int_equal(late.runs, 0);
}

enum {
    RACES = 20000
};

static struct {
    sl_event events[RACES];
    waiter waiters[RACES];
    latch started;
} race = {.started = LATCH_INITIALIZER};

/* It goes the other way, so that the two threads cross. */
static void *complete_all(void *argument) {
    latch_await(&race.started, 2 * ((latch_raise(&race.started) + 1) / 2));
    for (size_t i = RACES; i-- > 0;) {
        sl_event_schedule(&race.events[i]);
        sl_event_complete(&race.events[i], true);
    }
    return argument;
}

static void no_wake_up_is_lost_when_waiting_races_with_the_end(void **state) {
    (void)state;
    static bool joined[RACES];
    for (int round = 0; round < 20; round++) {
        for (size_t i = 0; i < RACES; i++) {
            sl_event_init(&race.events[i]);
            race.waiters[i] = (waiter){.task.run = wake, .event = &race.events[i]};
        }
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, complete_all, NULL), 0);
        latch_await(&race.started, 2 * ((latch_raise(&race.started) + 1) / 2));
        for (size_t i = 0; i < RACES; i++) {
            joined[i] = sl_event_await(&race.events[i], &race.waiters[i].task);
        }
        pthread_join(thread, NULL);
        for (size_t i = 0; i < RACES; i++) {
            assert_int_equal(race.waiters[i].runs, joined[i]);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(states_go_from_initial_through_scheduled_to_an_end),
        cmocka_unit_test(waiters_run_once_at_the_end_and_see_it),
        cmocka_unit_test(an_event_that_has_ended_takes_no_waiter),
        cmocka_unit_test(no_wake_up_is_lost_when_waiting_races_with_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
