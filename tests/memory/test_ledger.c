/* The ledger: its limit, and waiting for releases. */
#include "memory/ledger.h"
#include "support/check.h"
#include "support/process.h"

static void a_charge_fits_exactly_or_says_what_it_needs(void **state) {
    (void)state;
    sl_ledger ledger;
    sl_ledger_init(&ledger, 100);
    assert_ok(sl_ledger_charge(&ledger, 60));
    assert_false(sl_ledger_try_charge(&ledger, 41, SIZE_MAX));
    sl_status status = sl_ledger_charge(&ledger, 41);
    assert_int_equal(sl_status_minimum_bytes(status), 101);
    assert_fails(status, SL_CODE_BUDGET, "needs at least 101 bytes; the memory limit is 100 bytes");
    assert_fails(sl_ledger_charge(&ledger, SIZE_MAX - 10), SL_CODE_BUDGET, "");
    assert_true(sl_ledger_try_charge(&ledger, 40, SIZE_MAX));
    sl_ledger_refund(&ledger, 70);
    assert_int_equal(sl_ledger_balance(&ledger).used, 30);
    assert_int_equal(sl_ledger_balance(&ledger).peak, 100);
}

static void *charge_70(void *ledger) {
    return sl_ledger_charge(ledger, 70);
}

static void *charge_70_as_releaser(void *ledger) {
    sl_ledger_never_wait_here();
    return charge_70(ledger);
}

static sl_status join(pthread_t thread) {
    void *status = NULL;
    pthread_join(thread, &status);
    return status;
}

static void a_charge_waits_only_for_releases_that_would_make_room(void **state) {
    (void)state;
    sl_ledger ledger;
    pthread_t thread;
    sl_ledger_init(&ledger, 100);
    assert_ok(sl_ledger_charge(&ledger, 90));
    sl_ledger_begin_release(&ledger, 30);
    sl_ledger_begin_release(&ledger, 30);
    assert_fails(sl_ledger_charge(&ledger, 71), SL_CODE_BUDGET, "101 bytes");
    assert_ok(sl_thread_start(&thread, "releaser", charge_70_as_releaser, &ledger));
    assert_fails(join(thread), SL_CODE_BUDGET, "160 bytes");

    assert_ok(sl_thread_start(&thread, "waiter", charge_70, &ledger));
    for (int i = 0; i < 2; i++) {
        await_threads_asleep("waiter");
        assert_int_equal(count_threads("waiter"), 1);
        sl_ledger_end_release(&ledger, 30);
    }
    assert_ok(join(thread));
    assert_int_equal(sl_ledger_balance(&ledger).used, 100);
    assert_int_equal(sl_ledger_balance(&ledger).releasing, 0);
}

static void *charge_and_release(void *ledger) {
    for (int i = 0; i < 5000; i++) {
        if (sl_ledger_try_charge(ledger, 40, SIZE_MAX)) {
            sl_ledger_begin_release(ledger, 40);
            sl_ledger_end_release(ledger, 40);
        }
    }
    return NULL;
}

static void threads_never_pass_the_limit_together(void **state) {
    (void)state;
    sl_ledger ledger;
    pthread_t threads[4];
    sl_ledger_init(&ledger, 100);
    for (size_t i = 0; i < 4; i++) {
        assert_ok(sl_thread_start(&threads[i], "charger", charge_and_release, &ledger));
    }
    for (size_t i = 0; i < 4; i++) {
        sl_thread_join(threads[i]);
    }
    assert_in_range(sl_ledger_balance(&ledger).peak, 40, 80);
    assert_int_equal(sl_ledger_balance(&ledger).used, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_charge_fits_exactly_or_says_what_it_needs),
        cmocka_unit_test(a_charge_waits_only_for_releases_that_would_make_room),
        cmocka_unit_test(threads_never_pass_the_limit_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
